import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix, hstack
from scipy.stats import false_discovery_control

import gpucycle
from gpucycle import GpucycleError, stats, tl
from gpucycle.cli import app
from gpucycle.errors import GpucycleWarning

GENES = ["TOP2A", "MCM6", "CDC20"]


def test_top2a_matches_r(shared, expected, published):
    fitted = tl.gene_dynamics(shared / "data" / "zheng2022_neurosphere.h5ad", **published)
    direct = expected("loess_top2a")["direct"]
    np.testing.assert_allclose(fitted.curve("ENSMUSG00000020914"), direct, atol=1e-3 * np.ptp(direct))
    r2 = expected("scalars").set_index("name")["value"]["loess_top2a_r2_direct"]
    assert fitted.genes.set_index("gene").r2["ENSMUSG00000020914"] == pytest.approx(r2, abs=1e-4)


def test_each_group_equals_the_fit_of_its_cycling_cells_in_memory(simulated):
    tl.cell_cycle(simulated)
    simulated = simulated[:, np.argsort(-simulated.X.sum(axis=0).A1)[:3000]].copy()
    simulated.obs["cc_total_counts"] = simulated.X.sum(axis=1).A1
    fitted = tl.gene_dynamics(simulated, groupby="condition", block_size=200_000)
    totals = simulated.X.sum(axis=1).A1
    levels = np.log2(simulated.X.toarray() * (totals.mean() / totals)[:, None] + 1)
    assert (
        list(fitted.fits)
        == simulated.uns["cc_dynamics"]["groups"]
        == [*simulated.obs.condition.cat.categories]
    )
    for number, (group, fit) in enumerate(fitted.fits.items()):
        cells = ((simulated.obs.condition == group) & (simulated.obs.cc_cycling >= 0.5)).to_numpy()
        direct = stats.periodic_loess(simulated.obs.cc_theta[cells], levels[cells])
        assert fitted.n_cells[group] == cells.sum()
        np.testing.assert_allclose(fit.curve, direct.curve, atol=3e-3)
        np.testing.assert_allclose(simulated.varm["cc_dynamics_r2"][:, number], direct.r2, atol=1e-3)


def test_markers_peak_in_order_and_resting_cells_do_not_flatten_them(mixed):
    diluted = tl.gene_dynamics(mixed, genes=GENES).genes
    assert diluted.peak[1] < diluted.peak[0] < diluted.peak[2]
    alone = tl.gene_dynamics(mixed, genes=GENES, where="origin == 'cycling'").genes
    np.testing.assert_allclose(diluted.r2, alone.r2, atol=0.06)
    assert tl.gene_dynamics(mixed, genes=GENES, all_cells=True).n_cells == {"all": mixed.n_obs}


def test_a_difference_between_batches_is_not_taken_for_the_cycle(simulated):
    """One batch is mostly in the second half of the cycle, and alone makes a gene."""
    rng, late = np.random.default_rng(0), simulated.obs.theta_truth > np.pi
    second = rng.random(simulated.n_obs) < np.where(late, 0.9, 0.1)
    own = anndata.AnnData(
        csr_matrix(1.0 * rng.poisson(20 * second)[:, None]), var=pd.DataFrame(index=["OWN"])
    )
    own.obs_names = simulated.obs_names
    adata = anndata.concat([simulated, own], axis=1, merge="first")
    tl.cell_cycle(adata)
    together = tl.gene_dynamics(adata, genes=["OWN", "TOP2A"]).genes.set_index("gene")
    adata.obs["cc_batch"] = pd.Categorical(second.astype(str))
    apart = tl.gene_dynamics(adata, genes=["OWN", "TOP2A"], block_size=300_000).genes.set_index("gene")
    assert apart.r2.OWN < 0.03 < 0.2 < together.r2.OWN
    assert max(together.p_adjusted.OWN, apart.p_adjusted.TOP2A) < 1e-9 < 0.01 < apart.p_value.OWN
    assert pytest.approx(together.amplitude.TOP2A, rel=0.1) == apart.amplitude.TOP2A
    del adata.obs["cc_theta"], adata.obs["cc_batch"]
    adata.obs["study"] = second.astype(str)  # which is found unasked
    assert tl.gene_dynamics(adata, genes=["OWN"]).genes.r2[0] < 0.03


@pytest.mark.parametrize("batches", [1, 3])
def test_with_theta_shuffled_at_most_one_gene_in_twenty_passes(real, batches):
    adata, rng = real("tian2019_celseq2_3cl"), np.random.default_rng(0)
    tl.cell_cycle(adata, batch_key="cell_type" if batches > 1 else None)
    genes = tl.gene_dynamics(adata).genes.dropna(subset="p_value")
    assert adata.var.cc_dynamics_p_adjusted["ENSG00000131747"] < 1e-9  # TOP2A
    np.testing.assert_allclose(genes.p_adjusted, false_discovery_control(genes.p_value))
    strata = [adata.obs.cc_phase == "G0", *[adata.obs.cell_type] * (batches > 1)]
    adata.obs["cc_theta"] = adata.obs.groupby(strata, observed=True).cc_theta.transform(rng.permutation)
    assert 0.02 < (tl.gene_dynamics(adata).genes.p_value.dropna() < 0.05).mean() <= 0.05


def test_genes_of_raw_land_on_their_rows_of_var_and_survive_saving(simulated, tmp_path):
    simulated.raw = simulated
    adata = simulated[:, GENES[::-1]].copy()
    tl.gene_dynamics(adata, use_raw=True, groupby="condition")
    fitted = tl.gene_dynamics(adata, use_raw=True)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = anndata.read_h5ad(tmp_path / "saved.h5ad")
    assert list(saved.varm) == ["cc_dynamics_curve"]
    np.testing.assert_array_equal(saved.varm["cc_dynamics_curve"][2], fitted.curve("TOP2A"))
    np.testing.assert_allclose(saved.var.cc_dynamics_r2, fitted.genes.set_index("gene").r2[GENES[::-1]], 1e-6)


def test_inputs_with_other_gene_orders_are_lined_up(simulated):
    tl.cell_cycle(simulated)
    halves = [simulated[:1500].copy(), simulated[1500:, ::-1].copy()]
    split, whole = (tl.gene_dynamics(inputs).genes for inputs in (halves, simulated))
    np.testing.assert_allclose(split.r2, whole.r2, atol=1e-6)


def test_the_command_writes_its_tables_and_checks_the_result(simulated, tmp_path):
    store, out = tmp_path / "atlas.h5ad", tmp_path / "out"
    simulated.obs["label"] = pd.Categorical(np.where(np.arange(simulated.n_obs) < 5, "few", "=many"))
    simulated.write_h5ad(store)
    gpucycle.annotate(store, out=tmp_path / "result", report=False)
    arguments = ["dynamics", str(store), "-o", str(out), "--result", str(tmp_path / "result")]
    done = CliRunner().invoke(app, [*arguments, "--genes", ",".join(GENES), "--groupby", "label"])
    assert done.exit_code == 0, done.output
    assert "'few'" in done.stderr
    genes, curves = pd.read_csv(out / "genes.csv"), pd.read_parquet(out / "curves.parquet")
    assert (genes.group.tolist(), curves.gene.tolist()) == (["'=many"] * 3, GENES)
    np.testing.assert_allclose(curves.iloc[:, 2:].idxmax(axis=1).astype(float), genes.peak, atol=1e-4)
    with pytest.raises(GpucycleError, match="same order"):
        tl.gene_dynamics(simulated[::-1].copy(), result=tmp_path / "result")


def test_a_named_genes_columns_are_added_in_the_fit_and_in_its_plot(simulated):
    tl.cell_cycle(simulated)
    counts, column = simulated.X.tolil(), simulated.var_names.get_loc("TOP2A")
    moved = simulated.X[:, column].multiply(np.arange(simulated.n_obs)[:, None] % 2).tocsr()
    counts[:, column] = simulated.X[:, column] - moved
    var = pd.DataFrame(index=[*simulated.var_names, "TOP2A-1"])
    split = anndata.AnnData(hstack([counts, moved], "csr"), simulated.obs, var, uns=simulated.uns)
    curves = [tl.gene_dynamics(own, genes=["TOP2A"]).curve("TOP2A") for own in (simulated, split)]
    np.testing.assert_allclose(*curves, atol=1e-5)
    drawn = [
        gpucycle.pl.genes(own, ax=Figure().subplots()).lines[0].get_ydata() for own in (simulated, split)
    ]
    np.testing.assert_allclose(*drawn, atol=1e-5)


def test_missing_genes_are_named(simulated):
    with pytest.warns(GpucycleWarning, match="'TOP2AA'"):
        assert tl.gene_dynamics(simulated, genes=["TOP2AA", "CDK1"]).names["gene"] == ["CDK1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genes": ["nothing"]}, "none of the genes"),
        ({"genes": "absent.csv"}, "Cannot read"),
        ({"groupby": "tisue"}, "Did you mean 'tissue'"),
        ({"where": "theta_truth < 0.05"}, "cycling cells"),
        ({"n_points": 10**9}, "memory"),
        ({"bach": "donor"}, "Did you mean 'batch'"),
        ({"key": "other"}, "no positions"),
    ],
)
def test_bad_requests_are_refused(simulated, options, message):
    with pytest.raises(GpucycleError, match=message):
        tl.gene_dynamics(simulated, **options)
    assert "cc_dynamics" not in simulated.uns
