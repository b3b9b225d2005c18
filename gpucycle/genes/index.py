"""A matrix's columns by every name that they have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gpucycle.genes.identifiers import rows_by
from gpucycle.genes.names import as_entrez, keys, read_names, sample, tidy
from gpucycle.genes.orthologs import Pairs, built_in, particular_symbols
from gpucycle.genes.recognition import recognise
from gpucycle.genes.species import FLY, HUMAN, LOOKALIKES, MOUSE, OTHER, SPECIES, Species


@cache
def _known_symbols() -> frozenset[str]:
    return frozenset(rows_by("human_symbol")).union(*particular_symbols().values())


def is_known(name: str) -> bool:
    """Whether a name is the symbol of a known gene, in any built-in species."""
    return name.upper() in rows_by("human_symbol") or name in _known_symbols()


def _knowing(orthologs: Pairs | None) -> Callable[[str], bool]:
    if orthologs is None:
        return is_known
    return {name for column in orthologs.own for name in column if name}.__contains__


class Index:
    """Made once for a list of genes, however many others are then matched to it.

    Attributes
    ----------
    species
        The one that the user named, or else the one that the names show.
    recognised
        What the names show.
    pairs
        The orthologs to match through. None for human and mouse, and for an unknown species.
    """

    def __init__(
        self,
        lists: list[list[str]],
        counted: NDArray[np.bool_] | None,
        species: Species | None,
        orthologs: Pairs | None,
    ) -> None:
        self.n_columns = len(lists[0])
        if counted is not None:
            kept = counted.tolist()
            lists = [[name if k else "" for name, k in zip(names, kept, strict=True)] for names in lists]
        self._lists = lists = [tidy(names) for names in lists]
        readings = [read_names(names, _knowing(orthologs)) for names in lists]
        numbers = [found for reading in readings if (found := as_entrez(reading.symbols))]
        self.recognised = recognise(readings, numbers)
        self.species = species or self.recognised.species
        self.has_entrez = bool(numbers)
        self._ids = [reading.ids for reading in readings if reading.ids]
        # The fly has genes such as Dl and dl, which only their case tells apart.
        some = "".join(name for reading in readings for name in sample(reading.symbols))
        self._keep_case = self.species == FLY and not (some.isupper() or some.islower())

        self._first: dict[str, int] = {}
        self._others: dict[str, list[int]] = {}
        derived = [names for reading in readings for names in reading if names and names not in lists]
        for names in (*lists, *derived, *numbers):
            self._add(self.keys(names))
        self.pairs = self._best_kind(orthologs) if orthologs else None
        if orthologs is None and self.species in SPECIES and self.species not in (HUMAN, MOUSE):
            self.pairs = built_in(self.species)
        if orthologs is not None and species is None and self.species in LOOKALIKES.values():
            self.species = OTHER

    def keys(self, names: list[str]) -> list[str]:
        """Names in the form that :meth:`columns` takes."""
        return keys(names, keep_case=self._keep_case)

    def __contains__(self, key: str) -> bool:
        return key in self._first

    def columns(self, key: str) -> list[int]:
        """The columns with this name, in order."""
        return [self._first[key], *self._others.get(key, ())] if key in self._first else []

    def repeats(self, key: str) -> Iterator[str]:
        """The names that ``var_names_make_unique`` or R's ``make.unique`` gave to repeats of a name."""
        k = 1
        while f"{key}-{k}" in self._first:
            yield f"{key}-{k}"
            k += 1

    def stable_id(self, column: int) -> str:
        """A column's Ensembl id or the like, if it has one."""
        return next((ids[column] for ids in self._ids if ids[column]), "")

    def spelled_as(self, names: list[str]) -> set[str]:
        """Those of the names that a column has, letter for letter."""
        wanted = set(names) - {""}
        return {name for own in self._lists for name in wanted.intersection(own)}

    def _add(self, names: list[str]) -> None:
        own = dict(zip(reversed(names), range(len(names) - 1, -1, -1), strict=True))
        own.pop("", None)
        extra = [(key, own.pop(key)) for key in own.keys() & self._first.keys()]
        if len(own) + len(extra) < len(names) - names.count(""):
            first = own | dict(extra)
            later = np.fromiter(map(first.get, names, range(len(names))), int) != np.arange(len(names))
            extra += compress(zip(names, range(len(names)), strict=True), later.tolist())
        self._first.update(own)
        for key, column in extra:
            if column != self._first[key] and column not in self._others.get(key, ()):
                self._others.setdefault(key, []).append(column)

    def _best_kind(self, orthologs: Pairs) -> Pairs:
        """The column of the user's table that names most genes, in the rows where it does."""
        found = [[key in self for key in self.keys(_bare(names))] for names in orthologs.own]
        names, kept = max(zip(orthologs.own, found, strict=True), key=lambda one: len({*compress(*one)}))
        return Pairs(list(compress(orthologs.human, kept)), [list(compress(_bare(names), kept))])


def _bare(names: list[str]) -> list[str]:
    """Ids without their versions, and other names as they are."""
    names = tidy(names)
    ids = read_names(names, bool).ids
    return [found or name for found, name in zip(ids, names, strict=True)] if ids else names
