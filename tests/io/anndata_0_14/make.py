"""Write files.zip. Run it with anndata 0.14, which needs a newer Python than the tests do."""

import shutil
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse


def example():
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(1, (12, 30)).astype(np.float32))
    obs = pd.DataFrame(
        {"tissue": pd.Categorical(["gut", "lung", None] * 4), "dose mg/kg": np.arange(12) / 2},
        pd.Index([f"c{k}" for k in range(12)], name="barcode"),
    )
    return anndata.AnnData(
        -counts,
        obs=obs,
        var=pd.DataFrame(index=[f"g{k}" for k in range(30)]),
        layers={"spliced/all": 2 * counts, "counts": counts},
        obsm={"X_pca": np.arange(24.0).reshape(12, 2)},
        uns={"a/b": {"n": 1}},
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        example().write_h5ad(Path(folder, "atlas.h5ad"), compat="0.14")
        example().write_zarr(Path(folder, "atlas.zarr"), compat="0.14")
        shutil.make_archive(str(Path(__file__).with_name("files")), "zip", folder)
