"""Read and set an AnnData's columns, whether they are in memory or lazy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from anndata import AnnData


def set_var(adata: AnnData, name: str, values: NDArray[Any]) -> None:
    adata.var[name] = values if hasattr(adata.var, "insert") else (adata.var.index_dim, values)


def places_in_var(adata: AnnData, matrix: str, columns: NDArray[np.integer]) -> NDArray[np.integer]:
    """The rows of ``var`` for these columns of the matrix, or -1 for a gene that is only in ``raw``."""
    if matrix != "raw/X" or adata.raw.var_names.equals(adata.var_names):
        return columns
    place_of = {name: place for place, name in enumerate(adata.var_names)}
    return np.array([place_of.get(name, -1) for name in adata.raw.var_names[columns]], np.intp)
