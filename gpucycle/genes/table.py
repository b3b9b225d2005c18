"""The names of a matrix's columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Genes:
    """The names of a matrix's columns."""

    names: dict[str, list[str]]
    """Columns of ``var`` that may hold identifiers, the index first, with any genome prefix removed."""
    counted: NDArray[np.bool_] | None = None
    """The features that enter a cell's total, if not all do."""
    foreign: NDArray[np.bool_] | None = None
    """In a mixed reference, the genes of the genomes that were not chosen."""
