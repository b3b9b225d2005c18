"""Another species' genes and their human orthologs: from a shipped table, or from the user's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpucycle.errors import GpucycleError, listing
from gpucycle.genes.identifiers import DATA, canonical, gene_list, read_columns, row_of
from gpucycle.genes.lists import gene_table
from gpucycle.genes.species import LOWER, TITLE, Species

SAME = "="
"""In a shipped table, a symbol that is the human one in the species' spelling."""


class Pairs(NamedTuple):
    """Pairs of orthologs, the surest first. A gene of either species may be in several."""

    human: list[str]
    own: list[list[str]]
    """For each kind of name, that of the species' gene in each pair, or an empty text."""


def file_of(species: Species) -> Path:
    return DATA / "orthologs" / f"{species.name.replace(' ', '_')}.tsv.bz2"


def spelled(symbol: str, spelling: str) -> str:
    """A human symbol as another vertebrate spells it."""
    return symbol.lower() if spelling == LOWER else symbol.capitalize() if spelling == TITLE else symbol


@cache
def built_in(species: Species) -> Pairs:
    """The shipped pairs, with the species' stable ids, its Entrez ids as ``LOC7153``, and its symbols."""
    table = read_columns(file_of(species))
    rows = sorted(
        zip(*(table[key] for key in ("human", "ensembl", "entrez", "symbol", "support")), strict=True),
        key=lambda row: (row[3] != SAME, -int(row[4])),
    )
    return Pairs(
        [row[0] for row in rows],
        [
            [row[1] for row in rows],
            [row[2] and f"LOC{row[2]}" for row in rows],
            [spelled(row[0], species.spelling) if row[3] == SAME else row[3] for row in rows],
        ],
    )


@cache
def particular_symbols() -> dict[str, frozenset[str]]:
    """For each species by name, the symbols of its table that no other species has."""
    table = read_columns(DATA / "particular_symbols.tsv")
    return {name: frozenset(own.split("|")) for name, own in zip(*table.values(), strict=True)}


def read_orthologs(table: object) -> Pairs:
    """The pairs of a file, a data frame or a mapping whose human or mouse gene is a known one.

    The columns are told by their contents, so their order and headers do not matter. Pairs are returned as
    they are, so that a file can be read once for many inputs.
    """
    if isinstance(table, Pairs):
        return table
    columns, identifiers = gene_table(table), gene_list("identifiers")
    if len(columns) < 2:
        raise GpucycleError(
            "--orthologs needs a table with two columns: the input's genes, and their human or mouse "
            "orthologs."
        )
    known = {
        name
        for species in ("human", "mouse")
        for kind in ("symbol", "ensembl")
        for name in identifiers[f"{species}_{kind}"]
    } - {""}
    # Of a mammal's symbols and the human ones, the human column names more known genes.
    human = max(columns[::-1], key=lambda column: len(known.intersection(_unversioned(column))))
    names = _unversioned(human)
    rows = [k for k, name in enumerate(names) if row_of(name) is not None]
    if not rows:
        raise GpucycleError(
            "No row of --orthologs names a known human or mouse gene. Its last row is "
            f"{listing(column[-1] for column in columns if column)}. Give symbols (TOP2A) or Ensembl gene "
            "ids (ENSG00000131747)."
        )
    own = [[column[k] for k in rows] for column in columns if column is not human]
    return Pairs([canonical(names[k]) for k in rows], own)


def _unversioned(names: Sequence[str]) -> list[str]:
    return [name.partition(".")[0] if name.startswith("ENS") else name for name in names]
