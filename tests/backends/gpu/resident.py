"""AnnData on the device, in a process of their own: anndata looks for CuPy on import."""

import cupy as cp
import dask.array as da
import numpy as np
from anndata import AnnData
from cupyx.scipy import sparse

import gpucycle
from gpucycle.backends.agreement import compare_cells


def on_device(host):
    """As ``rapids_singlecell.get.X_to_GPU`` does it."""
    kind = getattr(sparse, f"{host.format}_matrix")
    return kind(tuple(map(cp.asarray, (host.data, host.indices, host.indptr))), shape=host.shape)


def in_dask(host, step=150):
    starts = range(0, host.shape[0], step)
    graph = {("counts", i, 0): (on_device, host[start : start + step]) for i, start in enumerate(starts)}
    return da.Array(graph, "counts", ((step,) * len(starts), host.shape[1:]), meta=on_device(host[:1, :1]))


def main():
    atlas = gpucycle.simulate.atlas(300, n_genes=7_000, depth=1_000, n_tissues=2)
    counts, logged = atlas.X, atlas.X.copy()
    logged.data = np.log1p(logged.data * np.repeat(1e4 / counts.sum(axis=1), np.diff(counts.indptr)).A1)
    expected = gpucycle.annotate(atlas, device="cpu").cells
    dense = cp.asarray(counts.toarray())
    for matrix in (on_device(counts), on_device(counts.tocsc()), on_device(logged), dense, in_dask(counts)):
        adata = AnnData(matrix, obs=atlas.obs.copy(), var=atlas.var)
        gpucycle.tl.cell_cycle(adata)
        assert adata.X is matrix
        assert compare_cells(expected, adata.obs).agrees, matrix
    print("All agree.")


if __name__ == "__main__":
    main()
