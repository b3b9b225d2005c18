"""Cell Ranger's h5 files."""

from __future__ import annotations

from functools import partial

from gpucycle.io.arrays import Node, as_integers, child
from gpucycle.io.csr import StoredCsr
from gpucycle.io.damage import reading
from gpucycle.io.formats.contents import Contents
from gpucycle.io.frames import frame_of_arrays


def open_cell_ranger(group: Node) -> Contents:
    """CSC of features by barcodes has the same arrays as CSR of cells. Columns get scanpy's names."""
    with reading(group.name):
        shape = as_integers(child(group, "shape").array())
        if shape.shape != (2,):
            raise ValueError("its shape does not have two entries")
        n_genes, n_cells = shape.read().tolist()
    if features := group.get("features"):
        index = child(features, "name")
        nodes = {
            "gene_ids": features.get("id"),
            "feature_types": features.get("feature_type"),
            "genome": features.get("genome"),
        }
    else:
        index, nodes = child(group, "gene_names"), {"gene_ids": group.get("genes")}
    obs = frame_of_arrays(n_cells, child(group, "barcodes"), {})
    var = frame_of_arrays(n_genes, index, {key: node for key, node in nodes.items() if node})
    return Contents(
        group.name, "cellranger", obs, var, {"X": partial(StoredCsr, "X", group, (n_cells, n_genes))}
    )
