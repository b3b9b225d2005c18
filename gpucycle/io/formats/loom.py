"""Loom files."""

from __future__ import annotations

from functools import partial

from gpucycle.io.arrays import Node, child
from gpucycle.io.damage import damaged
from gpucycle.io.dense import stored_dense
from gpucycle.io.formats.contents import Contents
from gpucycle.io.frames import Frame, frame_of_arrays
from gpucycle.io.types import Matrix

_LOOM_CELLS = ("CellID", "obs_names", "cell_names", "cell_id", "CellName", "barcode", "Barcode", "sample")
_LOOM_GENES = ("Gene", "var_names", "gene_names", "gene_short_name", "Accession", "ensembl_ids", "gene_id")


def open_loom(root: Node) -> Contents:
    main = child(root, "matrix")
    if main.shape is None or len(main.shape) != 2:
        raise damaged(main.name, "it is not a matrix")

    def frame(group: Node, length: int, names: tuple[str, ...]) -> Frame:
        nodes = {key: child(group, key) for key in group.keys()}  # noqa: SIM118
        columns = {key: node for key, node in nodes.items() if node.shape == (length,)}
        index = next((key for key in names if key in columns and columns[key].is_text), "")
        return frame_of_arrays(length, columns.get(index), columns)

    def matrix(name: str, node: Node) -> Matrix:
        return stored_dense(name, node.array(), by_gene=True)

    nodes = {"X": main}
    if layers := root.get("layers"):
        nodes |= {f"layers/{key}": child(layers, key) for key in layers.keys()}  # noqa: SIM118
    obs = frame(child(root, "col_attrs"), main.shape[1], _LOOM_CELLS)
    var = frame(child(root, "row_attrs"), main.shape[0], _LOOM_GENES)
    return Contents(
        root.name, "loom", obs, var, {name: partial(matrix, name, node) for name, node in nodes.items()}
    )
