"""``gpucycle.annotate`` and ``tl.cell_cycle`` with default settings."""

import anndata
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import gpucycle
from gpucycle.engine import spill
from gpucycle.genes import gene_list


@pytest.fixture(scope="module")
def result(store):
    return gpucycle.annotate(store, groupby=["tissue"])


def assert_same_cells(cells, expected):
    columns = [name for name in expected if name.startswith("cc_")]
    assert_frame_equal(cells[columns].reset_index(drop=True), expected[columns], atol=1e-5, rtol=1e-5)


def test_the_planted_cycle_is_found():
    simulated = gpucycle.simulate.atlas(1_500, depth=6_000)  # In shallower cells, counting noise blurs θ.
    result = gpucycle.annotate(simulated, groupby="tissue")
    planted = simulated.obs["theta_truth"].to_numpy()
    assert gpucycle.stats.agreement(planted, result.cells["cc_theta"]) > 0.85
    shares = simulated.obs["theta_truth"].notna().groupby(simulated.obs["tissue"], observed=True).mean()
    np.testing.assert_allclose(result.groups["cycling_fraction"][1:], shares, atol=0.05)
    np.testing.assert_array_equal(result.cells["cc_total_counts"], simulated.X.sum(axis=1).A1)


@pytest.mark.parametrize(("threads", "block_size"), [(1, 40_000), (3, 111_111), (2, 10**9)])
def test_blocks_and_threads_change_nothing(store, result, threads, block_size):
    other = gpucycle.annotate(store, groupby=["tissue"], threads=threads, block_size=block_size)
    assert other.table.equals(result.table)
    assert_frame_equal(other.groups, result.groups, check_exact=True)


def test_spilling_changes_nothing(store, result, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY", 50_000)
    assert gpucycle.annotate(store, groupby=["tissue"], block_size=100_000).table.equals(result.table)


@pytest.mark.parametrize("column", ["human_ensembl", "human_previous"])
def test_other_names_give_the_same_result(simulated, result, column):
    table = gene_list("identifiers")
    renamed = {
        a: b.split("|")[0] for a, b in zip(table["human_symbol"], table[column], strict=True) if a and b
    }
    adata = simulated.copy()
    adata.var_names = [renamed.get(name, name) for name in adata.var_names]
    assert_same_cells(gpucycle.annotate(adata).cells, result.cells)


def test_empty_cells_and_genes_change_nothing_else(simulated, result):
    n_cells, n_genes = simulated.shape
    counts = sparse.block_diag([simulated.X, sparse.csr_matrix((900, 3_000), dtype=np.float32)], format="csr")
    var = pd.DataFrame(
        index=[*simulated.var_names, *(f"SILENT{i}" for i in range(counts.shape[1] - n_genes))]
    )
    padded = gpucycle.annotate(anndata.AnnData(counts, var=var))
    assert_same_cells(padded.cells[:n_cells], result.cells)
    assert (
        padded.cells[n_cells:][["cc_theta", "cc_cycling", "cc_phase", "cc_proliferating"]]
        .isna()
        .all(axis=None)
    )
    assert padded.groups.loc[0, ["n_cells", "n_scored"]].tolist() == [
        n_cells + 900,
        result.groups["n_scored"][0],
    ]
    assert padded.groups["proliferative_index"][0] == pytest.approx(result.groups["proliferative_index"][0])


def test_where_equals_a_subset(simulated):
    chosen = (simulated.obs["condition"] == "control").to_numpy()
    selected = gpucycle.annotate(simulated, where="condition == 'control'", groupby="donor")
    subset = gpucycle.annotate(simulated[chosen].copy(), groupby="donor")
    assert_same_cells(selected.cells[chosen], subset.cells)
    assert selected.cells["cc_theta"][~chosen].isna().all()
    assert_frame_equal(selected.groups, subset.groups)


def test_tables_are_crossed_and_stacked(simulated):
    adata = simulated.copy()
    adata.obs.loc[adata.obs_names[:25], "cell_type"] = np.nan
    with pytest.warns(gpucycle.GpucycleWarning, match="25 cells have no cell_type"):
        result = gpucycle.annotate(adata, groupby=["tissue,cell_type", "donor"])
    groups = result.groups
    assert list(groups.columns[:6]) == ["groupby", "tissue", "cell_type", "donor", "n_cells", "n_scored"]
    assert groups["groupby"].unique().tolist() == ["all", "tissue,cell_type", "donor"]
    crossed = groups[groups["groupby"] == "tissue,cell_type"]
    sizes = adata.obs.groupby(["tissue", "cell_type"], observed=True, dropna=False).size()
    assert crossed["n_cells"].tolist() == sizes.tolist()
    assert crossed["cell_type"].fillna("").tolist() == [t if t == t else "" for _, t in sizes.index]
    assert crossed["donor"].isna().all()
    assert groups["proliferative_index"].between(groups["ci_low"], groups["ci_high"]).all()
    assert result.run["warnings"] == [
        "25 cells have no cell_type. They are counted in rows where it is blank."
    ]


def test_keys_named_like_outputs_are_kept_apart(simulated):
    adata = simulated.copy()
    adata.obs["n_cells"] = adata.obs["cell"] = adata.obs["condition"]
    result = gpucycle.annotate(adata, groupby=["n_cells", "cell"])
    assert result.groups["obs_n_cells"].dropna().tolist() == ["control", "treated"]
    assert result.cells["cell"].tolist() == adata.obs_names.tolist()


def test_inputs_that_lack_different_genes_share_a_batch(simulated):
    first, second = simulated[::2].copy(), simulated[1::2, simulated.var_names != "TOP2A"].copy()
    result = gpucycle.annotate([first, second], groupby="source")
    assert len(result.run["batches"]) == 1
    assert [source["genes_missing"].count("TOP2A") for source in result.run["inputs"]] == [0, 1]
    assert result.groups["n_cells"].tolist() == [1500, 750, 750]


def test_a_choice_of_genes_needs_no_totals(simulated, result):
    adata = simulated[:, simulated.var_names.isin(gene_list("identifiers")["human_symbol"])].copy()
    found = gpucycle.annotate(adata).groups
    assert found["cycling_fraction"][0] == pytest.approx(result.groups["cycling_fraction"][0], abs=0.02)
    adata.obs["size_factor"] = 1.0
    with pytest.raises(gpucycle.GpucycleError, match="--library-size size_factor"):
        gpucycle.annotate(adata, library_size="size_factor")


def test_cell_cycle_fills_fields_that_survive_saving(simulated, result, tmp_path):
    adata = simulated.copy()
    counts = adata.X
    assert gpucycle.tl.cell_cycle(adata, groupby=["tissue", "donor,condition"]) is None
    assert adata.X is counts
    assert (counts != simulated.X).nnz == 0
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = anndata.read_h5ad(tmp_path / "saved.h5ad")
    np.testing.assert_array_equal(saved.obs["cc_theta"], result.cells["cc_theta"])
    np.testing.assert_array_equal(saved.obsm["X_cc"], result.cells[["cc_x", "cc_y"]])
    assert saved.obs["cc_phase"].tolist() == result.cells["cc_phase"].tolist()
    assert saved.uns["cc"]["params"]["preset"] == "default"
    assert len(saved.uns["cc"]["groups"]) == 1 + 6 + 8


def test_cell_cycle_copies_and_renames(simulated):
    changed = gpucycle.tl.cell_cycle(simulated, key_added="cycle", copy=True)
    assert "cycle_theta" in changed.obs
    assert "cycle_theta" not in simulated.obs
    assert (list(changed.obsm), "cycle" in changed.uns) == (["X_cycle", "cycle_covariates"], True)
    with pytest.raises(gpucycle.GpucycleError, match="not both"):
        gpucycle.tl.cell_cycle(simulated, layer="counts", use_raw=True)


def test_cell_cycle_after_scanpy_recovers_the_counts(simulated):
    import scanpy as sc

    adata = simulated.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    gpucycle.tl.cell_cycle(adata)
    assert_same_cells(adata.obs, gpucycle.tl.cell_cycle(simulated, copy=True).obs.reset_index(drop=True))


def test_a_second_run_leaves_no_evidence_of_the_first(simulated):
    adata = simulated.copy()
    gpucycle.tl.cell_cycle(adata, where="condition == 'control'")
    with pytest.warns(gpucycle.GpucycleWarning, match="tricycle's own check"):
        gpucycle.tl.cell_cycle(adata, preset="tricycle", reference="builtin")
    assert not {"cc_theta_sd", "cc_marker_counts", "cc_cycling_score", "cc_selected"} & {*adata.obs}
    assert adata.obs["cc_cycling"].isna().all()
