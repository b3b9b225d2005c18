import numpy as np
import pandas as pd
import pytest

import gpucycle
from gpucycle import GpucycleError
from gpucycle.errors import GpucycleWarning
from gpucycle.genes import canonical, gene_list

SCORES = ["cc_s_score", "cc_g2m_score"]


def stages(adata, **options):
    return (
        gpucycle.annotate(adata, stages=True, **options)
        .cells["cc_stage"]
        .astype(object)
        .fillna("")
        .to_numpy()
    )


@pytest.mark.filterwarnings("ignore:tricycle's own check")
@pytest.mark.parametrize(
    "name",
    [
        "friedman2018_ipsc_day2",
        "friedman2018_ipsc_day2.by_sample",
        "gao2021_tnbc",
        "hochgerner2018_dentate",
        "leng2015_fucci",
        "zheng2017_jurkat_293t",
    ],
)
def test_stages_equal_rs(real, expected, published, name):
    data, _, by_sample = name.partition(".")
    ours = stages(real(data), batch="sample" if by_sample else None, **published)
    assert np.mean(ours == expected(name)["stage"].fillna("")) >= 0.995


def test_stages_and_scores_do_not_depend_on_blocks_or_on_each_other(simulated):
    options = {"batch": "donor", "stages": True, "scores": True}
    whole, split = (gpucycle.annotate(simulated, block_size=n, **options).cells for n in (None, 100_000))
    pd.testing.assert_frame_equal(
        whole[["cc_stage", *SCORES]], split[["cc_stage", *SCORES]], check_exact=True
    )
    assert whole["cc_stage"].notna().any()
    pd.testing.assert_frame_equal(whole[SCORES], gpucycle.annotate(simulated, scores=True).cells[SCORES])


def test_resting_cells_get_no_stage_and_move_no_other(mixed):
    line = (mixed.obs["origin"] == "cycling").to_numpy()
    together, alone = stages(mixed), stages(mixed[line].copy())
    assert np.mean(together[~line] != "") < 0.02
    both = (together[line] != "") & (alone != "")
    assert both.mean() > 0.4
    assert np.mean(together[line][both] == alone[both]) > 0.95


def test_no_cycling_cells_means_no_stages(real):
    with pytest.warns(GpucycleWarning, match="No stages"):
        assert not stages(real("pbmc8k")[:500].copy()).any()


def test_a_tiny_batch_follows_the_largest_or_stops_the_published_method(real, published):
    adata = real("friedman2018_ipsc_day2")
    adata.obs["batch"] = ["tiny"] + ["large"] * (adata.n_obs - 1)
    assert np.mean(stages(adata, batch="batch")[1:] == stages(adata[1:].copy())) > 0.99
    with pytest.raises(GpucycleError, match=r"'tiny'.*coarser --batch"):
        stages(adata, batch="batch", **published)


def test_many_small_batches_are_called_together(real):
    adata = real("tian2019_celseq2_3cl")
    adata.obs["well"] = (np.arange(adata.n_obs) // 3).astype(str)
    assert np.mean(stages(adata, batch="well") == stages(adata)) > 0.85


def test_a_matrix_without_the_lists_is_refused(real, published):
    adata = real("friedman2018_ipsc_day2")
    table = pd.DataFrame(gene_list("whitfield2002"))
    without = adata[:, ~adata.var_names.isin(table.published_symbol[table.stage == "M.G1"])].copy()
    with pytest.raises(GpucycleError, match=r"0 for M\.G1"):
        stages(without, **published)
    without = adata[:, ~adata.var_names.map(canonical).isin(markers("S"))].copy()
    with pytest.raises(GpucycleError, match="leave out --scores"):
        gpucycle.annotate(without, scores=True, **published)


def test_scores_do_not_depend_on_the_order_of_cells(simulated):
    """There are more cells than any sample would take."""
    import anndata

    thinned = simulated.copy()
    thinned.X.data = np.random.default_rng(0).binomial(thinned.X.data.astype(int), 0.5).astype(np.float32)
    cells = anndata.concat([simulated, thinned], index_unique="-")
    order, names = np.random.default_rng(1).permutation(cells.n_obs), [*SCORES, "cc_seurat_phase"]
    shuffled = gpucycle.annotate(cells[order].copy(), scores=True, block_size=300_000).cells[names]
    expected = gpucycle.annotate(cells, scores=True).cells[names].iloc[order].reset_index(drop=True)
    pd.testing.assert_frame_equal(shuffled, expected, check_exact=True)


def markers(phase):
    table = pd.DataFrame(gene_list("tirosh2016"))
    return table.symbol[table.phase == phase]


@pytest.mark.parametrize("name", ["friedman2018_ipsc_day2", "leng2015_fucci"])
def test_scores_agree_with_scanpys(real, name):
    import scanpy as sc

    adata = real(name)
    ours = gpucycle.annotate(adata, scores=True).cells
    adata.X = np.log1p(adata.X.toarray() * (1e4 / adata.X.sum(axis=1).A))
    s, g2m = (adata.var_names[adata.var_names.map(canonical).isin(markers(phase))] for phase in ("S", "G2M"))
    sc.tl.score_genes_cell_cycle(adata, s_genes=s, g2m_genes=g2m)
    for own, theirs in zip(SCORES, ["S_score", "G2M_score"], strict=True):
        assert np.corrcoef(ours[own], adata.obs[theirs])[0, 1] > 0.96
        assert ours[own].mean() == pytest.approx(adata.obs[theirs].mean(), abs=0.06)  # controls are random
    assert np.mean(ours["cc_seurat_phase"].astype(str).to_numpy() == adata.obs["phase"]) > 0.93


def test_scores_ignore_empty_genes_empty_cells_and_unselected_cells(mixed):
    mixed.X.data[: mixed.X.indptr[1]] = 0
    everything = gpucycle.annotate(mixed, scores=True, where="origin == 'cycling'").cells[SCORES]
    kept = (mixed.obs["origin"] == "cycling").to_numpy() & (np.arange(mixed.n_obs) > 0)
    subset = mixed[kept, mixed[kept].X.sum(axis=0).A1 > 0].copy()
    np.testing.assert_allclose(
        everything[kept], gpucycle.annotate(subset, scores=True).cells[SCORES], atol=1e-6
    )
    assert everything[~kept].isna().all(axis=None)
