import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.sparse import csr_matrix

from benchmarks.screens import REMOVAL, removal
from gpucycle import GpucycleError, tl
from gpucycle.backends import find_gpu


@pytest.fixture(scope="module")
def _placed(_simulated):
    """The first cell is empty. The embedding has a ring, a step from resting to cycling, and noise."""
    adata = _simulated.copy()
    adata.X.data[: adata.X.indptr[1]] = 0
    tl.cell_cycle(adata)
    theta, cycling = (adata.obs[name].fillna(0).to_numpy() for name in ("cc_theta", "cc_cycling"))
    noise = np.random.default_rng(0).normal(5, 0.1, (adata.n_obs, 3))
    adata.obsm["X_pca"] = (noise + (cycling * [np.cos(theta), np.sin(2 * theta), 1 + 0 * theta]).T).astype(
        "f4"
    )
    return adata


@pytest.fixture
def placed(_placed):
    return _placed.copy()


def test_the_place_in_the_cycle_goes_and_cycling_stays_unless_asked(placed):
    before, cycling = placed.obsm["X_pca"], placed.obs.cc_cycling.to_numpy() > 0.9
    tl.remove_cycle(placed)
    after = placed.obsm["X_pca_no_cc"]
    design = np.column_stack([placed.obsm["cc_covariates"], placed.obs.cc_cycling, np.ones(placed.n_obs)])[1:]
    slopes = np.linalg.lstsq(design, before[1:], rcond=None)[0]
    np.testing.assert_allclose(after[1:], before[1:] - design[:, :-2] @ slopes[:-2], atol=1e-3)
    assert after[cycling].std(axis=0).max() < 0.12 < 0.5 < before[cycling, :2].std(axis=0).min()
    assert after[cycling, 2].mean() - after[~cycling, 2].mean() > 0.9
    merged = tl.remove_cycle(placed, keep_cycling=False, key_added="flat", copy=True).obsm["flat"]
    assert merged[1:].std(axis=0).max() < 0.12
    assert "flat" not in placed.obsm
    np.testing.assert_array_equal([after[0], merged[0]], [before[0]] * 2)


@pytest.mark.parametrize("kind", ["dask", "frame", "float64", "cupy", "dask of cupy"])
def test_every_kind_of_array_gives_the_same(placed, kind):
    values, host = placed.obsm["X_pca"], np.asarray
    if "cupy" in kind:
        if isinstance(found := find_gpu(), str) or "standin" in found["cupy"]:
            pytest.skip("needs a GPU")
        cupy = pytest.importorskip("cupy")
        values, host = cupy.asarray(values), cupy.asnumpy
    if "dask" in kind:
        values = da.from_array(values, (700, 2), asarray=False)
    elif "cupy" not in kind:
        values = pd.DataFrame(values, placed.obs_names) if kind == "frame" else values.astype(kind)
    placed.obsm["other"] = values
    tl.remove_cycle(placed)
    tl.remove_cycle(placed, "other")
    ours = placed.obsm["other_no_cc"]
    assert type(ours) is (np.ndarray if kind == "frame" else type(values))
    assert ours.dtype == ("f8" if kind == "float64" else "f4")
    ours = ours.compute() if "dask" in kind else ours
    np.testing.assert_allclose(host(ours), placed.obsm["X_pca_no_cc"], atol=1e-3)


def test_a_view_and_a_lazy_store_are_corrected(placed, tmp_path):
    placed[:, :50].copy().write_h5ad(tmp_path / "saved.h5ad")
    lazy, view = anndata.experimental.read_lazy(tmp_path / "saved.h5ad"), placed[::2]
    for adata in (lazy, placed):
        tl.remove_cycle(adata)
    np.testing.assert_allclose(lazy.obsm["X_pca_no_cc"].compute(), placed.obsm["X_pca_no_cc"], atol=1e-3)
    half = tl.remove_cycle(view, copy=True).obsm["X_pca_no_cc"]
    np.testing.assert_allclose(half, placed.obsm["X_pca_no_cc"][::2], atol=0.2)


def test_cells_of_which_none_was_scored_stay_where_they_are(placed):
    placed.obs["cc_theta"] = np.nan
    tl.remove_cycle(placed, keep_cycling=False)
    np.testing.assert_array_equal(placed.obsm["X_pca_no_cc"], placed.obsm["X_pca"])


def test_the_covariates_are_finite_survive_saving_and_suit_regress_out(placed, tmp_path):
    placed[:, placed.var.cc_gene].copy().write_h5ad(tmp_path / "saved.h5ad")
    adata = anndata.read_h5ad(tmp_path / "saved.h5ad")
    covariates = adata.obsm["cc_covariates"]
    assert adata.obs.cc_theta.isna().sum() == 1
    assert not {*covariates} & {*adata.obs}
    adata.obs[covariates.columns] = covariates
    sc.pp.regress_out(adata, list(covariates))
    assert np.isfinite(adata.X).all()
    assert abs(np.corrcoef(adata[:, "TOP2A"].X.ravel(), covariates.cc_cos)[0, 1]) < 1e-3


def test_cycle_genes_are_marked_in_var_also_when_raw_has_the_counts(simulated):
    simulated.raw = simulated
    adata = simulated[:, ["ACTB", "TOP2A", "GENE1", "MCM6"]].copy()
    tl.cell_cycle(adata, use_raw=True, key_added="other")
    assert adata.var.other_gene.tolist() == [False, True, False, True]
    assert "obsm/other_covariates" in adata.uns["other"]["fields"]


def test_cycle_genes_are_marked_under_other_names(real):
    adata = real("tang2017_zebrafish_marrow")
    tl.cell_cycle(adata)
    assert adata.var.cc_gene["ENSDARG00000024488"]  # top2a
    assert 200 < adata.var.cc_gene.sum() < 500


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["leng2015_fucci", "bastidas2019_pancreas", "tian2019_celseq2_3cl"])
def test_real_cells_lose_their_phase_and_keep_their_type(real, name):
    before, peer, ours, _ = removal(real(name), REMOVAL[name])
    assert ours <= min(peer - 0.05, 0.42) if name == "leng2015_fucci" else ours >= before - 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_rep": "X_scvi"}, "Run sc.pp.pca first"),
        ({"use_rep": "sparse"}, "not a dense table"),
        ({"use_rep": "X_cc"}, "missing or infinite"),
        ({"key": "other"}, r"Run gpucycle\.tl\.cell_cycle"),
    ],
)
def test_a_mistake_names_its_fix(placed, options, message):
    placed.obsm["sparse"] = csr_matrix(placed.obsm["X_pca"])
    with pytest.raises(GpucycleError, match=message):
        tl.remove_cycle(placed, **options)
