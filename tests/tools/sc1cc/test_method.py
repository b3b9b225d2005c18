"""The whole of SC1CC on real cells: the paper's results, and landmarks."""

import anndata
import numpy as np
import pandas as pd
import pytest

import gpucycle
from benchmarks.papers.sc1cc import mixture
from gpucycle.stats import gss, micro_accuracy

pytestmark = pytest.mark.filterwarnings("ignore::gpucycle.GpucycleWarning")


def run(adata, **options):
    """Run the method, and check what holds of every result."""
    gpucycle.tl.sc1cc(adata, **options)
    clusters = adata.uns["sc1cc"]["clusters"]
    cells = adata.obs.dropna(subset="sc1cc_order").sort_values("sc1cc_order")
    assert cells["sc1cc_order"].tolist() == list(range(len(cells)))
    for column, values in (("cluster", clusters.index), *((c, clusters[c]) for c in ("phase", "dividing"))):
        assert cells[f"sc1cc_{column}"].tolist() == np.repeat(values, clusters["n_cells"]).tolist()
    assert len(clusters) <= 7
    assert clusters["n_cells"].min() >= 25
    assert ((clusters["phase"] == "G0") != clusters["dividing"]).all()
    return adata.obs, clusters


def assert_found(obs, recall=0.9, precision=0.9):
    found, truth = obs["sc1cc_dividing"].fillna(False).astype(bool), obs["cycling"]
    assert found[truth].mean() >= recall
    assert truth[found].mean() >= precision


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"random_state": 1},
        {"random_state": 2, "marker_check": False},
        {"genes": "cyclebase"},
        {"second_genes": "cyclebase"},
        {"linkage": "ward"},
        {"gap_statistic": True},
        {"n_landmarks": 180},
    ],
    ids=str,
)
def test_sorted_stem_cells(real, options):
    adata = real("leng2015_fucci")
    obs, clusters = run(adata, **options)
    assert adata.uns["sc1cc"]["gss"] > 0.05
    assert (clusters["gss"] > 0.05).all()
    assert clusters["dividing"].all()
    assert micro_accuracy(obs["phase_truth"], obs["sc1cc_cluster"]) >= 0.80

    phases = pd.crosstab(obs["sc1cc_phase"], obs["phase_truth"]).idxmax()
    assert phases["G1"] in ("M", "G1")
    assert phases["S"] in ("G1/S", "S")
    assert phases["G2M"] in ("G2", "G2/M", "M")


def test_the_order_runs_forwards(real):
    """The tree now and then splits a phase in two, and then the order has no clear direction."""
    adata, forwards = real("leng2015_fucci"), 0
    for seed in range(8):
        obs, _ = run(adata, genes="cyclebase", random_state=seed)
        middles = obs["sc1cc_order"].groupby(obs["phase_truth"], observed=True).median().sort_values()
        forwards += " ".join(middles.index) in "G1 S G2M G1 S"
    assert forwards >= 7


def test_reported_gss_is_that_of_all_expressed_genes_of_the_list(real):
    adata = real("leng2015_fucci")
    genes = adata.var_names[adata.var_names.isin(gpucycle.genes.gene_list("go")["symbol"])]
    obs, clusters = run(adata, genes=genes)
    counts = adata.X.toarray().astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    expressed = adata.var_names.isin(genes) & (np.count_nonzero(counts, axis=0) >= 10)
    logged = np.log2(counts * np.median(totals) / totals + 1)[:, expressed]
    assert adata.uns["sc1cc"]["gss"] == pytest.approx(gss(logged, obs["sc1cc_order"]), abs=2e-4)
    for name, reported in clusters["gss"].items():
        own = obs["sc1cc_order"].where(obs["sc1cc_cluster"] == name)
        assert reported == pytest.approx(gss(logged, own, min_cells=1), abs=5e-4)


@pytest.mark.parametrize("name", ["pbmc8k", "census_retina", "baron2016_mouse"])
def test_resting_tissue(real, name):
    obs, _ = run(real(name))
    assert obs["sc1cc_dividing"].mean() < 0.02


def test_gss_alone_is_the_papers_rule(real):
    _, clusters = run(real("census_retina"), marker_check=False, second_stage=False)
    assert clusters["dividing"].tolist() == (clusters["gss"] > 0.05).tolist()
    assert (clusters["gss_random"] > 0.05).all()  # which is why the markers check it
    _, clusters = run(real("census_retina"), marker_check=False, gss_threshold=0.5)
    assert not clusters["dividing"].any()


def test_a_shallow_cell_line_is_dividing(real):
    obs, _ = run(real("schwabe2020_hela"))
    assert obs.dropna(subset="sc1cc_order")["sc1cc_dividing"].mean() > 0.9


@pytest.mark.parametrize(
    ("line", "n_landmarks"), [("tian2019_celseq2_5cl", 2000), ("tian2019_celseq2_3cl", 500)]
)
def test_a_tenth_of_cycling_cells_is_found(shared, line, n_landmarks):
    obs, clusters = run(mixture(shared, line), n_landmarks=n_landmarks)
    assert_found(obs)
    assert clusters["dividing"].tolist() == (clusters["gss"] > 0.05).tolist()
    assert clusters["dividing"].sum() >= 2


def test_landmarks_keep_one_cycling_cell_in_two_hundred(shared):
    """Of 1,000 landmarks drawn evenly, five would be cycling: too few for a cluster."""
    mixed = mixture(shared, n_cycling=100)
    rng = np.random.default_rng(0)
    cells = np.append(rng.choice(1900, 19_900), np.arange(1900, 2000))
    atlas = anndata.AnnData(mixed.X[cells], var=mixed.var)
    atlas.obs["cycling"] = cells >= 1900
    atlas.X.data = rng.binomial(atlas.X.data.astype(int), 0.8).astype(np.float32)
    obs, clusters = run(atlas, n_landmarks=1000)
    assert_found(obs, recall=0.8, precision=0.5)  # a few of the blood cells do cycle, and each has copies
    assert clusters["dividing"].tolist() == (clusters["gss"] > 0.05).tolist()


def test_cycling_cells_of_a_shallow_atlas_are_found():
    """At 665 molecules a cell, no two genes correlate well and the first clusters are all mixed."""
    atlas = gpucycle.simulate.atlas(10_000, depth=665, n_tissues=15)
    atlas.obs["cycling"] = atlas.obs["theta_truth"].notna()
    obs, _ = run(atlas, min_genes=100, n_landmarks=1000)
    assert_found(obs, recall=0.6, precision=0.8)


def test_gss_does_not_fall_with_the_size_of_the_atlas():
    """Simulated, since copies of real cells would be smooth along any order that keeps them together."""
    atlas = gpucycle.simulate.atlas(16_000, n_genes=8_000, depth=2_000, seed=2)
    small = atlas[::8].copy()
    (_, few), (obs, many) = run(small, n_landmarks=400), run(atlas, n_landmarks=400)
    assert atlas.uns["sc1cc"]["gss"] == pytest.approx(small.uns["sc1cc"]["gss"], rel=0.2)
    name = many["n_cells"].idxmax()
    assert many["gss"][name] == pytest.approx(few["gss"][few["n_cells"].idxmax()], rel=0.2)

    listed = atlas[:, atlas.var_names.isin(gpucycle.genes.gene_list("go")["symbol"])].X.log1p()
    # Taken on all the cluster's cells, it would fall out of that band.
    assert gss(listed, obs["sc1cc_order"].where(obs["sc1cc_cluster"] == name)) < 0.8 * many["gss"][name]
