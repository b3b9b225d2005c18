"""The analyses add up a gene's columns, as the main scan does."""

import anndata
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import gpucycle
from gpucycle.genes import gene_list


@pytest.fixture(scope="module")
def whole():
    return gpucycle.simulate.atlas(600, n_tissues=2, depth=6_000)


def split(adata, genes):
    """Move about half of these genes' molecules to a second column, named as anndata would name it."""
    chosen = np.flatnonzero(adata.var_names.isin(genes))
    moved = adata.X[:, chosen]
    moved.data = np.random.default_rng(0).binomial(moved.data.astype(int), 0.5).astype(np.float32)
    rest = adata.X - moved @ sparse.eye(adata.n_vars, dtype=np.float32, format="csr")[chosen]
    var = pd.DataFrame(index=[*adata.var_names, *(f"{name}-1" for name in adata.var_names[chosen])])
    counts = sparse.hstack([rest, moved], format="csr")
    counts.eliminate_zeros()
    return anndata.AnnData(counts, adata.obs, var)


@pytest.fixture(scope="module")
def halved(whole):
    return split(whole, gene_list("tirosh2016")["symbol"])


def test_stages_and_scores(whole, halved):
    found, wanted = (gpucycle.annotate(own, stages=True, scores=True).cells for own in (halved, whole))
    assert wanted["cc_stage"].notna().sum() > 50
    assert_frame_equal(found, wanted, atol=1e-5)


def test_inputs_that_split_different_genes(whole, halved):
    found, wanted = (
        gpucycle.annotate([whole[:250].copy(), second[250:].copy()], stages=True, scores=True).cells
        for second in (halved, whole)
    )
    assert_frame_equal(found, wanted, atol=1e-5)


def test_learning(whole, halved):
    found, wanted = (gpucycle.tl.learn_reference(own, batch="cell_type") for own in (halved, whole))
    assert found.genes == wanted.genes
    np.testing.assert_allclose(found.weights, wanted.weights, atol=1e-6)


def test_sc1cc(whole, halved):
    found, wanted = (gpucycle.tl.sc1cc(own, min_genes=1, copy=True).obs for own in (halved, whole))
    assert_frame_equal(found, wanted, atol=1e-5)


@pytest.mark.filterwarnings("ignore:tricycle's own check")
def test_the_published_method_takes_the_first_column(halved):
    options = {"preset": "tricycle", "reference": "builtin", "stages": True, "scores": True}
    renamed = halved.copy()
    renamed.var_names = [*halved.var_names[:12_000], *(f"OTHER{k}" for k in range(12_000, halved.n_vars))]
    found, wanted = (gpucycle.annotate(own, **options).cells for own in (halved, renamed))
    assert found["cc_stage"].equals(wanted["cc_stage"])
