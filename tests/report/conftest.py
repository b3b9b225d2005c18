import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import gpucycle
from gpucycle.results.fields import fields_of, fill

mpl.use("agg")

AWKWARD = [
    "<script>window.ran = 1</script>",
    "=1+1",
    '"><img src=x onerror="window.ran = 1">',
    r"$\frac$ {{ 7 * 7 }} &amp;",
    "_γδ T cell",
    "long" * 200,
]


@pytest.fixture(scope="session")
def atlas():
    """A small simulated atlas, not annotated. ``odd`` relabels its tissues."""
    adata = gpucycle.simulate.atlas(3_000, n_genes=7_000, depth=2_000)
    rng = np.random.default_rng(0)
    adata.obs["odd"] = adata.obs["tissue"].cat.rename_categories(AWKWARD)
    adata.obs["clone"] = pd.Categorical([f"clone{i % 2_500}" for i in range(adata.n_obs)])
    adata.obsm["X_umap"] = rng.normal(size=(adata.n_obs, 2))
    return adata


@pytest.fixture(scope="session")
def result(atlas):
    return gpucycle.annotate(atlas, groupby=["tissue", "tissue,cell_type"], replicate="donor")


@pytest.fixture
def adata(atlas, result):
    annotated = atlas.copy()
    fill(annotated, *fields_of(result))
    return annotated


@pytest.fixture
def altered(result):
    """The result, with some entries of its run record or of its diagnostics replaced."""

    def alter(diagnostics=(), **run):
        merged = result.run["diagnostics"] | dict(diagnostics)
        return gpucycle.Result(result.table, result.group_columns, result.run | run | {"diagnostics": merged})

    return alter


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD
