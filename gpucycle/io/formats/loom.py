"""Loom files."""

from __future__ import annotations

import html
import re
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gpucycle.io.arrays import Node, child
from gpucycle.io.arrow import TEXT, from_strings, to_strings
from gpucycle.io.damage import damaged
from gpucycle.io.dense import stored_dense
from gpucycle.io.formats.contents import Contents
from gpucycle.io.frames import ALL, Column, Frame, frame_of_arrays
from gpucycle.io.types import Matrix

_LOOM_CELLS = ("CellID", "obs_names", "cell_names", "cell_id", "CellName", "barcode", "Barcode", "sample")
_LOOM_GENES = ("Gene", "var_names", "gene_names", "gene_short_name", "Accession", "ensembl_ids", "gene_id")
_REFERENCE = re.compile(r"&(#\d+|#x[\da-fA-F]+|amp|lt|gt|quot|apos);")


def _unescaped(column: Column) -> Column:
    """Loom 2 keeps text as ASCII, with XML references for other letters: ``&#947;`` is γ."""

    def read(rows: slice = ALL, /) -> pa.ChunkedArray:
        values = column(rows)
        texts = to_strings(values) if values.type == TEXT else []
        if "&" not in "".join(texts):
            return values
        plain = (_REFERENCE.sub(lambda found: html.unescape(found[0]), text) for text in texts)
        return pa.chunked_array([from_strings(plain)])

    return read


def open_loom(root: Node) -> Contents:
    """Genes are a loom's rows. Its attributes of one dimension are the annotations."""
    main = child(root, "matrix")
    if main.shape is None or len(main.shape) != 2:
        raise damaged(main.name, "it is not a matrix")

    def frame(group: Node, length: int, names: tuple[str, ...]) -> Frame:
        nodes = {key: child(group, key) for key in group.keys()}  # noqa: SIM118
        columns = {key: node for key, node in nodes.items() if node.shape == (length,)}
        index = next((key for key in names if key in columns and columns[key].is_text), "")
        stored = frame_of_arrays(length, columns.get(index), columns)
        decoded = {key: _unescaped(column) for key, column in stored.columns.items()}
        return replace(stored, index=_unescaped(stored.index), columns=decoded)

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
