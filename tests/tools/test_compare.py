import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_matrix
from scipy.stats import false_discovery_control, ttest_ind, ttest_rel

import gpucycle
from gpucycle import GpucycleError, tl
from gpucycle.cli import app
from gpucycle.errors import GpucycleWarning
from gpucycle.tools.compare import benjamini_hochberg, t_test

KEYS = {"condition": "arm", "replicate": "mouse"}


def design(samples):
    """Positions in obs: 300 cells for each (arm, mouse, share cycling, how strongly they gather at π)."""
    rng, parts = np.random.default_rng(0), []
    for arm, mouse, share, arrest in samples:
        cycling = rng.random(300) < share
        theta = np.where(cycling, rng.vonmises(np.pi, arrest, 300) % (2 * np.pi), 0.1)
        phase = np.select([~cycling, theta < 2, theta < 4], ["G0", "G1", "S"], "G2M")
        columns = {"cc_theta": theta, "cc_cycling": 1.0 * cycling, "cc_phase": phase, "cc_total_counts": 2.0}
        parts.append(pd.DataFrame(columns).assign(arm=arm, mouse=mouse))
    obs = pd.concat(parts, ignore_index=True).rename(index=str)
    return anndata.AnnData(csr_matrix(np.ones((len(obs), 2))), obs)


def p_values(adata, **options):
    return tl.compare_groups(adata, **KEYS, **options).set_index("measure").p_value


def test_replicates_are_paired_where_most_span_both_conditions():
    a, b = np.random.default_rng(0).normal(0, [[1], [3]], (2, 5))
    gaps = [np.nan] * 3
    for ours, theirs in (
        (t_test(a, b), ttest_rel(b, a)),
        (t_test(a, np.r_[b[:4], np.nan]), ttest_rel(b[:4], a[:4])),
        (t_test(np.r_[a, gaps], np.r_[gaps, b]), ttest_ind(b, a, equal_var=False)),
    ):
        assert (ours.p_value, ours.ci_low, ours.ci_high) == pytest.approx(
            (theirs.pvalue, *theirs.confidence_interval())
        )
    assert t_test(np.zeros(3), np.zeros(3)).p_value == 1


@pytest.mark.parametrize("n", [0, 1, 50])
def test_adjusted_p_values_equal_scipys(n):
    p = np.random.default_rng(0).random(n).round(1) ** 4  # with ties
    np.testing.assert_allclose(benjamini_hochberg(p), false_discovery_control(p))


def test_replicates_that_differ_are_not_an_effect_of_the_condition():
    shares = {"a": (0.1, 0.3, 0.5), "b": (0.2, 0.4, 0.7)}
    samples = [(arm, f"{arm}{share}", share, 0) for arm in shares for share in shares[arm]]
    assert p_values(design(samples)).min() > 0.1


def test_pairing_finds_a_change_that_donors_would_hide():
    arms = {"a": 0, "b": 0.15}
    adata = design([(arm, m, 0.1 * m + arms[arm], 0) for arm in arms for m in range(1, 8)])
    assert (
        p_values(adata).proliferative_index < 0.002 < 0.05 < p_values(adata, paired=False).proliferative_index
    )


def test_an_arrest_shows_in_theta_against_each_baseline():
    arms = {"drug": 3, "sham": 0, "vehicle": 0}
    adata = design([(arm, f"{arm}{m}", 0.5, arms[arm]) for arm in arms for m in range(3)])
    table = tl.compare_groups(adata, baseline="vehicle", **KEYS).set_index(["condition", "measure"])
    assert set(table.test) == {"Welch"}
    assert table.p_adjusted["drug"][1:].max() < 0.01 < table.p_adjusted["sham"].min()
    assert table.ci_high["drug", "theta_spread"] < 0


def test_spread_is_not_biased_by_the_number_of_cycling_cells():
    arms = {"few": 0.05, "many": 0.9}
    found = p_values(design([(arm, f"{arm}{m}", arms[arm], 0) for arm in arms for m in range(40)]))
    assert found.proliferative_index < 1e-10 < 0.01 < found.theta_spread


def test_a_store_a_result_and_an_anndata_give_the_means_of_annotates_indices(simulated, tmp_path):
    store, result = tmp_path / "atlas.h5ad", tmp_path / "result"
    simulated.write_h5ad(store)
    groups = gpucycle.annotate(store, groupby="cell_type,condition,donor", out=result, report=False).groups
    keys = ["--condition", "condition", "--replicate", "donor", "--groupby", "cell_type"]
    table = tl.compare_groups(simulated, condition="condition", replicate="donor", groupby="cell_type")
    for inputs in ([store], [result], [store, "--result", result]):
        done = CliRunner().invoke(app, ["compare", *map(str, inputs), "-o", str(tmp_path / "out"), *keys])
        assert done.exit_code == 0, done.output
        np.testing.assert_allclose(pd.read_csv(tmp_path / "out/comparison.csv").p_value, table.p_value, 1e-5)
    means = groups.groupby(["cell_type", "condition"]).proliferative_index.mean()
    for row in table[table.measure == "proliferative_index"].itertuples():
        assert row.mean_condition == pytest.approx(means[row.cell_type, row.condition])
    with pytest.raises(GpucycleError, match="as --result"):
        tl.compare_groups(result, condition="tissue", replicate="donor")


def test_batches_that_would_hide_the_effect_are_pointed_out(simulated):
    result = gpucycle.annotate(simulated, batch="condition", replicate="donor")
    with pytest.warns(GpucycleWarning, match="without --batch"):
        tl.compare_groups(result, condition="condition", replicate="donor")


def test_designs_that_cannot_be_tested_are_refused():
    adata = design([("a", "1", 0.3, 0), ("b", "2", 0.3, 0), ("b", "3", 0.3, 0), (None, "4", 0.3, 0)])
    with (
        pytest.warns(GpucycleWarning, match="300 cells"),
        pytest.raises(GpucycleError, match="two replicates"),
    ):
        p_values(adata)
    for options, message in (
        ({"baseline": "B"}, "Did you mean 'b'"),
        ({"where": "arm == 'b'"}, "two conditions"),
        ({"groupby": "arm"}, "different columns"),
    ):
        with pytest.raises(GpucycleError, match=message):
            p_values(adata, **options)
