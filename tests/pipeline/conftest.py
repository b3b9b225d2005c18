import anndata
import numpy as np
import pytest

from gpucycle.genes import gene_list
from tests.small import assert_same, cells, child, expected  # noqa: F401


@pytest.fixture(scope="session")
def samples(cells):  # noqa: F811
    """Three samples: of two studies, with empty cells, without some cycle genes, and of spots."""
    a, b, spots = (
        cells[part].copy() for part in np.split(np.random.default_rng(0).permutation(1_500), [700, 1_400])
    )
    a.obs["study"], b.obs["study"], spots.obs["study"] = np.resize(["one", "two"], 700), "two", "three"
    a.X.data[: a.X.indptr[5]] = 0
    b = b[:, ~b.var_names.isin(gene_list("tirosh2016")["symbol"][::3])].copy()
    spots.obs[["in_tissue", "array_row", "array_col"]] = 1
    return {
        name: anndata.AnnData(own.X, own.obs, own.var)
        for name, own in {"a": a, "b": b, "spots": spots}.items()
    }
