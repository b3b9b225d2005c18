"""The names of a matrix's columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpucycle.genes.index import Index
from gpucycle.genes.orthologs import Pairs
from gpucycle.genes.species import Species

if TYPE_CHECKING:
    from gpucycle.genes.matching import Match


@dataclass(frozen=True)
class Genes:
    """The names of a matrix's columns."""

    names: dict[str, list[str]]
    """Columns of ``var`` that may hold identifiers, the index first, with any genome prefix removed."""
    counted: NDArray[np.bool_] | None = None
    """The features that enter a cell's total, if not all do."""
    foreign: NDArray[np.bool_] | None = None
    """In a mixed reference, the genes of the genomes that were not chosen."""
    species: Species | None = None
    """The species, if the user named it."""
    orthologs: Pairs | None = None
    """The user's orthologs, which are used in place of the built-in ones."""
    matches: dict[object, Match] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The matches that have been checked and logged, by what was asked for."""

    @cached_property
    def index(self) -> Index:
        """The columns by name, and the species. It is built when it is first asked for."""
        return Index(list(self.names.values()), self.counted, self.species, self.orthologs)
