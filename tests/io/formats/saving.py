"""Small helpers for the tests of formats."""

import gzip

import numpy as np
from scipy import io

from gpucycle.atlas import open_atlas
from tests.io.layouts import read_matrix


def write(path, content):
    """Text, or lines of it. A name that ends in ``.gz`` is gzipped."""
    data = (content if isinstance(content, str) else "".join(f"{line}\n" for line in content)).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def write_mtx(path, x, dtype=np.int32):
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        io.mmwrite(file, x.astype(dtype))
    return path


def ten_x(adata, folder, prefix=""):
    write_mtx(folder / f"{prefix}matrix.mtx.gz", adata.X.T)
    write(folder / f"{prefix}barcodes.tsv.gz", adata.obs_names)
    write(folder / f"{prefix}features.tsv.gz", (f"id{g}\t{g}\tGene Expression" for g in adata.var_names))
    return folder


def assert_reads_as(path, adata):
    """The input holds exactly these counts, cells and genes. Returns its atlas."""
    atlas = open_atlas(path)
    (source,) = atlas.sources
    assert atlas.cell_names().to_pylist() == adata.obs_names.tolist()
    columns = [source.var.index, *source.var.columns.values()]
    assert adata.var_names.tolist() in [column().to_pylist() for column in columns]
    assert (read_matrix(path) != adata.X).nnz == 0
    return atlas
