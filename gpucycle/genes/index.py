"""A matrix's columns by every name that they have."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import chain, compress, count

import numpy as np
from numpy.typing import NDArray

from gpucycle.genes.identifiers import rows_by
from gpucycle.genes.names import keys, read_names, sample, tidy
from gpucycle.genes.orthologs import Pairs, built_in, particular_symbols
from gpucycle.genes.recognition import recognise
from gpucycle.genes.species import FLY, HUMAN, LOOKALIKES, MOUSE, OTHER, SPECIES, Species

_AS_WRITTEN = "\t"
"""Starts a key that stands for a column's whole name. No other key does, as names are stripped."""


@cache
def _other_symbols() -> frozenset[str]:
    return frozenset().union(*particular_symbols().values())


def is_known(name: str) -> bool:
    """Whether a name is the symbol of a known gene, in any built-in species."""
    return name.upper() in rows_by("human_symbol") or name in _other_symbols()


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
        self._lists = [tidy(names) for names in lists]
        known = is_known if orthologs is None else (set(chain(*orthologs.own)) - {""}).__contains__
        readings = [read_names(names, known) for names in self._lists]
        self.recognised = recognise(readings)
        self.species = species or self.recognised.species
        if not self.recognised.by_entrez:
            readings = [reading._replace(entrez=[]) for reading in readings]
        self._ids = [reading.ids for reading in readings if reading.ids]
        self._decorated = [own for own, parts in zip(self._lists, readings, strict=True) if own not in parts]
        # The fly has genes such as Dl and dl, which only their case tells apart.
        some = "".join(name for reading in readings for name in sample(reading.symbols))
        self._keep_case = self.species == FLY and not (some.isupper() or some.islower())
        self._keys = [self.keys(names) for names in chain(*readings) if names]

        self.pairs = None
        if orthologs is not None:
            self.pairs = self._best_kind(orthologs)
            if species is None and self.species in LOOKALIKES.values():
                self.species = OTHER
        elif self.species in SPECIES and self.species not in (HUMAN, MOUSE):
            self.pairs = built_in(self.species)

    def keys(self, names: list[str]) -> list[str]:
        """Names in the form that :meth:`find` takes."""
        return keys(names, keep_case=self._keep_case)

    def keys_as_written(self, names: list[str]) -> list[str]:
        """Like :meth:`keys`, but a name may have the matrix's own decoration, as ``hg38-TOP2A`` has."""
        whole = _among(names, self._decorated)
        pairs = zip(names, self.keys(names), strict=True)
        return [_AS_WRITTEN + name if name in whole else key for name, key in pairs]

    def find(self, wanted: Iterable[str]) -> dict[str, list[int]]:
        """The columns of each of these keys that any has."""
        wanted = set(wanted) - {""}
        whole = {key[1:] for key in wanted if key[0] == _AS_WRITTEN}
        found: dict[str, list[int]] = {}
        for start, sought, lists in (("", wanted, self._keys), (_AS_WRITTEN, whole, self._decorated)):
            for names in lists if sought else ():
                for at in compress(count(), map(sought.__contains__, names)):
                    if at not in (columns := found.setdefault(start + names[at], [])):
                        columns.append(at)
        return found

    def stable_id(self, column: int) -> str:
        """A column's Ensembl id or the like, if it has one."""
        return next((ids[column] for ids in self._ids if ids[column]), "")

    def spelled_as(self, names: list[str]) -> set[str]:
        """Those of the names that a column has, letter for letter."""
        return _among(names, self._lists)

    def _best_kind(self, orthologs: Pairs) -> Pairs:
        """The column of the user's table that names most genes, in the rows where it does."""
        best: list[tuple[str, str]] = []
        for names in map(_bare, orthologs.own):
            own = self.keys_as_written(names)
            found = self.find(own)
            pairs = list(compress(zip(orthologs.human, names, strict=True), map(found.__contains__, own)))
            best = max(best, pairs, key=lambda kept: len({name for _, name in kept}))
        return Pairs([human for human, _ in best], [[name for _, name in best]])


def _among(names: list[str], lists: list[list[str]]) -> set[str]:
    wanted = set(names) - {""}
    return {name for own in lists for name in wanted.intersection(own)}


def _bare(names: list[str]) -> list[str]:
    """Ids without their versions, and other names as they are."""
    names = tidy(names)
    ids = read_names(names, bool).ids
    return [found or name for found, name in zip(ids, names, strict=True)] if ids else names
