"""What users count on from the default method, on simulated cells."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, concat
from gpucycle.model.method import PHASES
from scipy.sparse import csr_matrix, diags
from scipy.stats import binomtest, t

import gpucycle
from benchmarks.accuracy import data, scores
from gpucycle.backends import cpu
from gpucycle.io.types import Labels
from gpucycle.model.groups import GroupFigures
from gpucycle.model.profile import load_profile
from gpucycle.references import Reference
from gpucycle.stats import agreement

pytestmark = pytest.mark.filterwarnings("ignore::gpucycle.GpucycleWarning")
NUMBERS = ["cc_x", "cc_y", "cc_cycling", "cc_theta_sd"]


@pytest.fixture(scope="module")
def result(run, simulated):
    return run(simulated, groupby="tissue")


@pytest.fixture(scope="module")
def cycling(simulated):
    return simulated.obs["theta_truth"].notna().to_numpy()


def test_planted_cells_and_angles_are_found(result, simulated, cycling):
    assert scores.auroc(result.column("cc_cycling"), cycling) > 0.99
    assert agreement(result.column("cc_theta")[cycling], simulated.obs["theta_truth"][cycling]) > 0.85
    planted = pd.Series(cycling).groupby(simulated.obs["tissue"].to_numpy(), sort=False).mean()
    found = result.groups.set_index("tissue")["cycling_fraction"]
    np.testing.assert_allclose(found[planted.index], planted, atol=0.05)


def test_columns_and_figures_agree(result):
    cells, everyone = result.cells, result.groups.iloc[0]
    assert ((cells["cc_phase"] == "G0") == (cells["cc_cycling"] < 0.5)).all()
    assert (cells["cc_proliferating"] == cells["cc_phase"].isin(["S", "G2M"])).all()
    np.testing.assert_allclose(
        np.arctan2(cells["cc_y"], cells["cc_x"]) % (2 * np.pi), cells["cc_theta"], atol=1e-5
    )
    assert everyone["cycling_fraction"] == pytest.approx(cells["cc_cycling"].mean(), abs=0.002)
    assert everyone["proliferative_index"] == pytest.approx(cells["cc_proliferating"].mean(), abs=0.01)
    index = result.groups["proliferative_index"]
    assert index.between(result.groups["ci_low"], result.groups["ci_high"]).all()
    assert (index <= result.groups["cycling_fraction"]).all()


def test_blocks_and_threads_change_nothing(run, result, simulated):
    again = run(simulated, groupby="tissue", block_size=50_000, threads=3)
    assert again.table.equals(result.table)
    assert again.groups.equals(result.groups)


def test_order_changes_nothing_even_where_cells_are_sampled(run):
    adata = gpucycle.simulate.atlas(7_000, n_genes=3_000, depth=600, n_tissues=1)
    order = np.random.default_rng(0).permutation(adata.n_obs)
    cells = run(adata).cells
    assert (cells["cc_cycling"] > 0.5).sum() > 2_000
    np.testing.assert_allclose(run(adata[order].copy()).cells[NUMBERS], cells[NUMBERS].iloc[order], atol=1e-4)


def test_near_empty_droplets_are_not_scored_and_change_nothing(run, result, simulated):
    droplets = data.thin(simulated, np.resize([0, 5, 60], simulated.n_obs), np.random.default_rng(0))
    both = run(concat([simulated, droplets], index_unique="-"), groupby="tissue")
    assert (
        both.cells.filter(like="cc_")
        .drop(columns="cc_total_counts")
        .iloc[simulated.n_obs :]
        .isna()
        .all()
        .all()
    )
    np.testing.assert_allclose(both.cells[NUMBERS][: simulated.n_obs], result.cells[NUMBERS], atol=1e-6)
    pd.testing.assert_frame_equal(both.groups.drop(columns="n_cells"), result.groups.drop(columns="n_cells"))
    assert both.run["n_near_empty"] == np.count_nonzero(data.totals(droplets))
    with pytest.raises(gpucycle.GpucycleError, match="empty droplets"):
        run(droplets)


def test_a_gene_of_zeros_is_the_same_as_none(run, simulated):
    gone = simulated.var_names.isin(load_profile().genes[::2])
    zeroed = AnnData(simulated.X @ diags(1.0 * ~gone), obs=simulated.obs, var=simulated.var)
    with_zeros, without = run(zeroed), run(simulated[:, ~gone].copy())
    np.testing.assert_allclose(with_zeros.cells[NUMBERS], without.cells[NUMBERS], atol=1e-4)
    assert without.groups["cycling_fraction"][0] == pytest.approx(
        simulated.obs["theta_truth"].notna().mean(), abs=0.03
    )


def test_inputs_with_different_genes_share_one_circle(run, result, simulated, cycling):
    fewer = simulated[:, ~simulated.var_names.isin(load_profile().genes[::3])].copy()
    both = run([simulated, fewer], groupby="source")
    first, second = both.column("cc_theta").reshape(2, -1)[:, cycling]
    assert scores.median_shift(first, result.column("cc_theta")[cycling]) < 0.01
    assert scores.median_shift(first, second) < 0.06
    np.testing.assert_allclose(both.groups["cycling_fraction"], cycling.mean(), atol=0.03)


def test_origins_of_batches_with_few_cycling_cells_or_none(run, simulated, cycling):
    by_tissue = {b["batch"]: b for b in run(simulated, batch="tissue").run["batches"]}
    assert by_tissue["thymus"]["origin_from"] == "cycling cells"
    assert by_tissue["cerebellum"]["origin_from"] == "other batches"
    assert np.hypot(*by_tissue["cerebellum"]["origin"]) < 0.1

    few = np.append(np.flatnonzero(cycling)[:3], np.flatnonzero(~cycling))
    with pytest.warns(gpucycle.GpucycleWarning, match="Next to no cells cycle"):
        alone = run(simulated[few].copy())
    assert alone.run["batches"][0]["origin_from"] == "reference"
    assert (
        scores.median_shift(alone.column("cc_theta")[:3], simulated.obs["theta_truth"].iloc[few[:3]]) < 0.15
    )
    assert alone.groups["theta_window_fraction"][0] < 0.02


@pytest.mark.parametrize("n", [1, 20])
def test_a_handful_of_cells(run, simulated, cycling, n):
    for cells, share in ((cycling, 1), (~cycling, 0)):
        few = run(simulated[np.flatnonzero(cells)[:n]].copy())
        assert np.isfinite(few.cells[NUMBERS].to_numpy()).all()
        assert few.groups["cycling_fraction"][0] == pytest.approx(share, abs=0.1)


def test_a_batch_for_every_cell(run, result, simulated, cycling):
    adata = AnnData(simulated.X, obs=simulated.obs.assign(own=simulated.obs_names), var=simulated.var)
    split = run(adata, batch="own")
    assert scores.auroc(split.column("cc_cycling"), cycling) > 0.99
    assert scores.median_shift(split.column("cc_theta")[cycling], result.column("cc_theta")[cycling]) < 0.02


def test_one_marker_made_in_bulk_is_not_cycling(run, simulated, cycling):
    resting = simulated[~cycling]
    extra = np.outer(np.arange(resting.n_obs) < 300, 30 * (resting.var_names == "TOP2A"))
    assert run(AnnData(resting.X + csr_matrix(extra), var=resting.var)).groups["cycling_fraction"][0] < 0.02


def test_center_moves_the_origin(run, result, simulated):
    moved = run(simulated, center=np.array([0.25, -0.5])).cells
    np.testing.assert_allclose(
        moved[["cc_x", "cc_y"]] + [0.25, -0.5], result.cells[["cc_x", "cc_y"]], atol=1e-5
    )


@pytest.mark.parametrize("center", [(1,), (np.nan, 0), 3, "ab"])
def test_a_center_that_is_no_point_is_refused(run, simulated, center):
    with pytest.raises(gpucycle.GpucycleError, match="two finite numbers"):
        run(simulated, center=center)


def test_g2m_genes_alone_are_refused(run, simulated):
    profile = load_profile()
    peak = np.angle(profile.waves @ [1, 1j]) % (2 * np.pi) / np.pi
    others = np.array(profile.genes)[abs(peak - 1.25) > 0.05]
    with pytest.raises(gpucycle.GpucycleError, match="too few reference genes"):
        run(simulated[:, ~simulated.var_names.isin(others)].copy())


def test_a_users_reference_gives_the_axes_and_the_model_the_calls(run, result, simulated, cycling):
    builtin = load_profile().as_reference()
    mirrored = run(simulated, reference=Reference("own", builtin.genes[::2], builtin.weights[::2] * [1, -1]))
    assert agreement(-mirrored.column("cc_theta")[cycling], result.column("cc_theta")[cycling]) > 0.85
    np.testing.assert_allclose(mirrored.column("cc_cycling"), result.column("cc_cycling"), atol=1e-4)


def test_another_species_is_called_through_its_orthologs(run, result, simulated):
    builtin, adata = load_profile().as_reference(), simulated.copy()
    adata.var_names = [f"Xx-{name}" for name in adata.var_names]
    genes = [f"Xx-{name}" for name in builtin.genes]
    known = Reference(
        "own", genes[:200], builtin.weights[:200], orthologs=dict(zip(genes, builtin.genes, strict=True))
    )
    np.testing.assert_allclose(
        run(adata, reference=known).column("cc_cycling"), result.column("cc_cycling"), atol=1e-4
    )
    with pytest.warns(gpucycle.GpucycleWarning, match="every cell is taken to cycle"):
        unknown = run(adata, reference=Reference("own", genes, builtin.weights))
    assert np.isnan(unknown.column("cc_cycling")).all()
    assert np.isfinite(unknown.column("cc_theta")).all()


def test_the_builtin_reference_under_the_published_method(run, simulated, cycling):
    theta = run(simulated[cycling].copy(), preset="tricycle", reference="builtin").column("cc_theta")
    assert scores.median_shift(theta, simulated.obs["theta_truth"][cycling]) < 0.15


def counted_figures(proliferating, group, replicate=None):
    theta = np.where(proliferating, np.pi, 0).astype(np.float32)
    cells = {"cc_theta": theta, "cc_phase": Labels(np.ones(len(theta), np.int32), PHASES)}
    return GroupFigures(cells, replicate, cpu)(np.int32(group), max(group) + 1)


def test_intervals_are_wilsons():
    figures = counted_figures(np.arange(50) < 7, [0] * 50)
    expected = binomtest(7, 50).proportion_ci(method="wilson")
    np.testing.assert_allclose([figures["ci_low"][0], figures["ci_high"][0]], expected, rtol=1e-6)


def test_replicates_give_the_interval_of_their_spread():
    shares = np.array([0.42, 0.5, 0.58, 0.45, 0.55, 0.5, 0.3])
    proliferating = (np.arange(2_000) < 2_000 * shares[:, None]).ravel()
    donors = Labels(np.repeat(np.arange(7, dtype=np.int32), 2_000), list("abcdefg"))
    figures = counted_figures(proliferating, np.repeat([0] * 6 + [1], 2_000), donors)
    expected = t.interval(0.95, 5, 0.5, shares[:6].std(ddof=1) / np.sqrt(6))
    np.testing.assert_allclose([figures["ci_low"][0], figures["ci_high"][0]], expected, atol=0.002)
    assert figures["n_replicates"].tolist() == [6, 1]
    assert np.isnan([figures["ci_low"][1], figures["ci_high"][1]]).all()


def test_intervals_cover_the_index_of_the_population(run):
    adata = gpucycle.simulate.atlas(12_000, n_genes=3_000, depth=800, n_tissues=1)
    adata.obs["part"] = (np.arange(adata.n_obs) % 60).astype(str)
    groups = run(adata, groupby="part").groups
    truth = adata.obs["theta_truth"].between(0.5 * np.pi, 1.625 * np.pi).mean()
    assert ((groups["ci_low"] < truth) & (truth < groups["ci_high"])).mean() > 0.88
