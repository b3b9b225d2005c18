"""AnnData, in HDF5 or Zarr."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpucycle.errors import GpucycleError
from gpucycle.io.arrays import Node, child
from gpucycle.io.csr import StoredCsr
from gpucycle.io.damage import damaged, reading
from gpucycle.io.dense import stored_dense
from gpucycle.io.formats.contents import KINDS, Contents
from gpucycle.io.frames import stored_frame
from gpucycle.io.members import mapping_members
from gpucycle.io.transposed import from_columns
from gpucycle.io.types import Matrix


def open_matrix(name: str, node: Node) -> Matrix:
    """A dense or sparse AnnData element."""
    if node.shape is not None:
        return stored_dense(name, node.array())
    encoding = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if encoding not in ("csr_matrix", "csc_matrix"):
        raise damaged(node.name, "it is marked neither as a CSR nor as a CSC matrix")
    with reading(node.name):
        shape = node.attrs["h5sparse_shape" if "h5sparse_shape" in node.attrs else "shape"]
        matrix = StoredCsr(name, node, shape, by_gene=encoding == "csc_matrix")
    return matrix if encoding == "csr_matrix" else from_columns(matrix, node.name, matrix.shape)


def open_anndata(root: Node, format: str) -> Contents:
    obs, var = root.get("obs"), root.get("var")
    if obs is None or var is None:
        raise GpucycleError(
            f"{root.name} has no {'obs' if obs is None else 'var'}, so it is no whole AnnData. {KINDS}"
        )
    if root.get("mod"):
        raise GpucycleError(f"{root.name} holds MuData. Save its RNA modality as h5ad or Zarr.")
    nodes = {"X": root.get("X"), "raw/X": root.get("raw/X") or root.get("raw.X")}
    if layers := root.get("layers"):
        nodes |= {f"layers/{name}": layers.get(key) for name, key in mapping_members(layers).items()}
    matrices: dict[str, Callable[[], Matrix]] = {
        name: partial(open_matrix, name, node)
        for name, node in nodes.items()
        if node is not None and node.attrs.get("encoding-type") != "null"
    }
    raw_var = (
        stored_frame(root.get("raw.var") or child(root, "raw/var"), root) if "raw/X" in matrices else None
    )
    frames = stored_frame(obs, root), stored_frame(var, root)
    return Contents(root.name, format, *frames, matrices, raw_var, root)
