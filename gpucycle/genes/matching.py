"""Find wanted genes among a matrix's columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from gpucycle.errors import listing, warn
from gpucycle.genes.identifiers import KINDS, gene_list, names_of, row_of
from gpucycle.genes.table import Genes

# An Ensembl id with a version, or joined to a symbol, and RaceID's "Top2a__chr11".
_DECORATED = re.compile(r"^(?:.*[_|:])?(ENS[A-Z]*G\d{11}).*$|__CHR.*$", re.MULTILINE)


@dataclass(frozen=True)
class Match:
    """Where the wanted genes are."""

    columns: NDArray[np.int32]
    """For each wanted gene its column, or -1. No column is given twice, even for two names of one gene."""
    species: str
    """``human``, ``mouse`` or ``other``."""
    identifier: str
    """The kind of name that found most genes: ``ensembl``, ``symbol``, or ``none``."""
    missing: list[str]
    doubled: list[str]
    """The wanted genes that a second column names too, by any kind of name of either species."""


def match(
    genes: Genes, wanted: Sequence[str], *, exact: bool = False, ids: Sequence[str] | None = None
) -> Match:
    """Match by Ensembl id, then current symbol, then former names, ignoring case.

    Of several columns with one name the first is taken. ``ids`` are second names for the wanted genes, tried
    first. With ``exact``, as in tricycle, a symbol matches only itself.
    """
    names = [_plain(column) for column in genes.names.values()]
    usable = np.ones(len(names[0]), bool) if genes.counted is None else genes.counted
    kept, backwards = usable[::-1].tolist(), np.flatnonzero(usable)[::-1].tolist()
    column_of: dict[str, int] = {}
    for column in reversed(names):
        column_of.update(zip(compress(reversed(column), kept), backwards, strict=True))
    column_of.pop("", None)
    species = _species(genes, column_of)

    columns = [-1] * len(wanted)
    found_as: dict[int, str] = {}
    rows = [row_of(given) for given in wanted]
    rows = [row_of(name) if row is None else row for row, name in zip(rows, _plain(wanted), strict=True)]
    for slot, name in _candidates(wanted, rows, ids, species, exact, columns):
        at = column_of.get(name)
        if at is not None and at not in found_as and columns[slot] < 0:
            columns[slot], found_as[at] = at, name
    repeated = _repeats(names, found_as, usable)
    doubled = [
        given
        for given, row, at in zip(wanted, rows, columns, strict=True)
        if at >= 0
        and (found_as[at] in repeated or any(column_of.get(name, at) != at for name in _current_names(row)))
    ]
    n_ids = sum(name.startswith("ENS") and name[-1].isdigit() for name in found_as.values())
    identifier = "none" if not found_as else "ensembl" if 2 * n_ids > len(found_as) else "symbol"
    missing = [name for name, at in zip(wanted, columns, strict=True) if at < 0]
    return Match(np.array(columns, np.int32), species, identifier, missing, doubled)


def _plain(names: Sequence[str]) -> list[str]:
    """Upper case, without decoration. R writes a hyphen as a dot, so the two count as one."""
    text = "\n".join(map(str.strip, names)).upper()
    if text.count("\n") >= len(names) > 0:
        return _plain([name.replace("\n", " ") for name in names])
    if "__CHR" in text or ("ENS" in text and re.search(r"G\d{11}[^\n]|[_|:]ENS", text)):
        text = _DECORATED.sub(r"\1", text)
    return text.replace(".", "-").split("\n") if names else []


def _species(genes: Genes, column_of: dict[str, int]) -> str:
    """Whose ids and symbols occur most. Only letter case parts human symbols from mouse ones."""
    table = gene_list("identifiers")
    symbols = {name.partition("__")[0] if "__" in name else name for name in chain(*genes.names.values())}
    symbols.discard("")
    votes = {
        species: len(symbols.intersection(table[kind["symbol"]])) + len(column_of.keys() & table[kind["id"]])
        for species, kind in KINDS.items()
    }
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else "other"


def _candidates(
    wanted: Sequence[str],
    rows: list[int | None],
    ids: Sequence[str] | None,
    species: str,
    exact: bool,
    columns: list[int],
) -> Iterator[tuple[int, str]]:
    """Names to try for the genes not yet found. Every gene's better names come before any gene's worse."""
    plain = _plain(wanted)
    yield from enumerate(_plain(ids or []))
    only_ids = all(name.startswith("ENS") for name in plain)
    for kind, column in KINDS.get(species, KINDS["human"]).items():
        if (
            not exact
            or (kind == "id" and not (ids and species == "mouse"))
            or (kind == "symbol" and only_ids)
        ):
            for slot, row in enumerate(rows):
                if row is not None and columns[slot] < 0:
                    yield from ((slot, name.replace(".", "-")) for name in names_of(row, column))
        if kind == "symbol":
            yield from enumerate(plain)


def _current_names(row: int | None) -> Iterator[str]:
    if row is not None:
        for columns in KINDS.values():
            yield from (name for kind in ("id", "symbol") for name in names_of(row, columns[kind]))


def _repeats(names: list[list[str]], found_as: dict[int, str], usable: NDArray[np.bool_]) -> set[str]:
    """The names found that a second column has too, with a warning."""
    used = set(found_as.values())
    repeated = {
        name
        for column in names
        for at, name in enumerate(column)
        if name in used and at not in found_as and usable[at]
    }
    if repeated:
        warn(f"Several columns are named {listing(sorted(repeated))}. The first of each is used.")
    return repeated
