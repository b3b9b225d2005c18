import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

from gpucycle.genes import canonical


@pytest.fixture(scope="session")
def expected(shared):
    """One of R's results."""
    return lambda name: pd.read_csv(shared / "tricycle" / "expected" / f"{name}.csv")


@pytest.fixture(scope="session")
def published(shared):
    """The keywords for tricycle's own method and reference."""
    return {"preset": "tricycle", "reference": shared / "tricycle" / "neuroRef.csv"}


@pytest.fixture(scope="session")
def _simulated():
    from gpucycle.simulate import atlas

    return atlas(3000)


@pytest.fixture
def simulated(_simulated):
    return _simulated.copy()


@pytest.fixture(scope="session")
def _mixed(real):
    """Real cycling cells, then real resting ones, on the genes that both sets have."""
    parts = {"cycling": real("tian2019_celseq2_3cl"), "resting": real("pbmc8k")[:800]}
    mixed = anndata.concat(parts, label="origin", index_unique="-")
    return anndata.AnnData(csr_matrix(mixed.X), mixed.obs[["origin"]], mixed.var[[]])


@pytest.fixture
def mixed(_mixed):
    return _mixed.copy()


@pytest.fixture(scope="session")
def foreign(real):
    """A cell line as if of an unknown species, and the human symbol of each of its genes."""
    adata = real("tian2019_celseq2_3cl")
    human = [canonical(name) for name in adata.var_names]
    names = [f"XSP{number:06d}" for number in np.random.default_rng(0).permutation(adata.n_vars)]
    return anndata.AnnData(adata.X, adata.obs, pd.DataFrame(index=names)), dict(
        zip(names, human, strict=True)
    )
