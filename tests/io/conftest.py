import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse


@pytest.fixture(scope="session")
def cells(simulated):
    """A few hundred simulated cells, with one annotation. Copy them before changing them."""
    part = simulated[::5].copy()
    obs = part.obs[["tissue"]].copy()
    obs["tissue"] = obs["tissue"].astype(str).astype("category")
    return anndata.AnnData(part.X.astype(np.float32), obs=obs, var=part.var[[]])


@pytest.fixture
def tiny():
    """Counts of 120 cells and 200 nameless genes, for tests that stop short of the model."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(-0.7, 1.2, 200) * rng.lognormal(0, 0.4, (120, 1))
    obs = pd.DataFrame(
        {"tissue": pd.Categorical(["gut", "lung", "skin"] * 40)}, [f"c{k}" for k in range(120)]
    )
    var = pd.DataFrame(index=[f"g{k}" for k in range(200)])
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(means).astype(np.float32)), obs=obs, var=var)
