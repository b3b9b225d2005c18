"""Tell the species from the names of its genes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from gpucycle.genes.identifiers import gene_list
from gpucycle.genes.names import STABLE_ID, Reading, sample
from gpucycle.genes.orthologs import built_in, particular_symbols
from gpucycle.genes.species import HUMAN, LOOKALIKES, LOWER, MOUSE, OTHER, SPECIES, TITLE, UPPER, Species

_FEWEST_SIGNS = 3
"""One or two symbols that look like another species' occur by chance."""
_MOST_MARKS = 20
"""Marks tell apart species that spell alike. They must not outweigh the genes that can be matched."""
_FEWEST_DOUBLED = 20


class Sighting(NamedTuple):
    """The known genes that one list names in one species' way."""

    species: Species
    genes: set[str]
    """Their human symbols."""


class Recognised(NamedTuple):
    species: Species
    n_known: int
    """About how many of the names are those of known genes."""
    joined: tuple[Sighting, Sighting] | None
    """Two species that name the same genes in different columns of the matrix."""


@cache
def _spellings() -> dict[str, dict[str, str]]:
    """The human symbol for each shared symbol, in each spelling."""
    table = gene_list("identifiers")
    human, mouse = table["human_symbol"], table["mouse_symbol"]
    spellings = {UPPER: human, TITLE: mouse, LOWER: list(map(str.lower, human))}
    return {key: _to_human(names, human) for key, names in spellings.items()}


def _to_human(names: Sequence[str], human: Sequence[str]) -> dict[str, str]:
    return {name: symbol or name for name, symbol in zip(names, human, strict=True) if name}


@cache
def _ids(species: Species, entrez: bool) -> dict[str, str]:
    table = gene_list("identifiers")
    if species == HUMAN and entrez:
        return _to_human([name and f"LOC{name}" for name in table["human_entrez"]], table["human_symbol"])
    if species in (HUMAN, MOUSE) and not entrez:
        return _to_human(table[f"{species.name}_ensembl"], table["human_symbol"])
    pairs = built_in(species)
    return _to_human(pairs.own[entrez], pairs.human)


def _seen(names: set[str], human: dict[str, str]) -> set[str]:
    return {symbol for name, symbol in human.items() if name in names}


def recognise(readings: Sequence[Reading], numbers: Sequence[list[str]]) -> Recognised:
    """The species in whose way most known genes are named. ``numbers`` are lists that may be Entrez ids."""
    spelled = dict.fromkeys(LOOKALIKES, 0)
    signs = dict.fromkeys(SPECIES, 0)
    certain, joined, strange_ids = set(), None, False
    for reading in readings:
        sightings, symbols, some_ids = [], set(reading.symbols), "\n".join(sample(reading.ids))
        for spelling, human in _spellings().items() if symbols else ():
            sightings.append(Sighting(LOOKALIKES[spelling], _seen(symbols, human)))
            spelled[spelling] = max(spelled[spelling], len(sightings[-1].genes))
        with_ids = [species for species in SPECIES if some_ids and re.search(species.ids, some_ids)]
        strange_ids |= bool(some_ids) and not with_ids
        for species in with_ids:
            sightings.append(Sighting(species, _seen(set(reading.ids), _ids(species, False))))
            signs[species] += len(sightings[-1].genes) + min(len(STABLE_ID.findall(some_ids)), _MOST_MARKS)
            certain.add(species)
        for species in SPECIES if symbols else ():
            own = symbols & particular_symbols().get(species.name, frozenset())
            signs[species] += len(own)
            if not species.spelling and 10 * len(own) > max(spelled.values()):
                pairs = built_in(species)
                sightings.append(Sighting(species, _seen(own, _to_human(pairs.own[2], pairs.human))))
        # An id that is joined to another species' symbol still names one column.
        if 2 * sum(map(all, zip(*reading, strict=False))) <= len(reading.ids):
            joined = joined or _join(sightings)
    for names in map(set, numbers):
        for species in SPECIES:
            # Entrez ids are unique across species. A whole transcriptome has 4% of known genes or more.
            if 100 * (n_seen := len(_seen(names, _ids(species, True)))) > len(names):
                signs[species] += n_seen
                certain.add(species)
                break

    def score(species: Species) -> int:
        return signs[species] + spelled.get(species.spelling, 0)

    best = max(SPECIES, key=score)
    if best not in certain:
        text = "\n" + "\n".join(name for reading in readings for name in reading.symbols)
        for species in SPECIES:
            if species.marks and (species.spelling == best.spelling or not score(best)):
                signs[species] += min(len(re.findall(f"\n(?:{species.marks})", text)), _MOST_MARKS)
        best = max(SPECIES, key=score)
    if best in certain or (signs[best] >= _FEWEST_SIGNS and not (strange_ids and best.spelling)):
        return Recognised(best, score(best), joined)
    spelling = max(spelled, key=spelled.__getitem__)
    return Recognised(LOOKALIKES[spelling] if spelled[spelling] else OTHER, spelled[spelling], joined)


def _join(sightings: list[Sighting]) -> tuple[Sighting, Sighting] | None:
    for one, other in combinations(sightings, 2):
        # Shared symbols may be those of any species that spells so.
        alike = one.species.spelling == other.species.spelling and not one.species.latin
        both = len(one.genes & other.genes)
        if not alike and both > max(_FEWEST_DOUBLED, len(one.genes) / 4, len(other.genes) / 4):
            return one, other
    return None
