"""Tell the species from the names of its genes.

Each list of names is searched for known genes in every way that a species may name them: by its ids, by the
symbols that vertebrates share, in each spelling, and by symbols that are its alone. The species under which
most genes are found wins. Many vertebrates spell alike, so one of them is named only on a sign of its own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, combinations
from typing import Literal, NamedTuple

from gpucycle.genes.identifiers import gene_list
from gpucycle.genes.names import Reading, sample
from gpucycle.genes.orthologs import built_in, particular_symbols
from gpucycle.genes.species import HUMAN, LOOKALIKES, LOWER, MOUSE, OTHER, SPECIES, TITLE, Species

Kind = Literal["id", "entrez", "symbol"]

_FEWEST_SIGNS = 3
"""One or two symbols that look like another species' occur by chance."""
_MOST_MARKS = 20
"""Marks tell apart species that spell alike. They must not outweigh the genes that can be matched."""
_LEAST_SHARE = 0.005
"""Known genes are 4% of a vertebrate's names or more. A plant, say, spells a few of them by chance."""
_FEWEST_DOUBLED = 20


class Sighting(NamedTuple):
    """The known genes that one list names in one species' way."""

    species: Species
    kind: Kind
    genes: set[str]
    """Their human symbols."""
    n_shared: int = 0
    """Further genes of an invertebrate or a yeast, whose symbols a vertebrate has too."""


class Recognised(NamedTuple):
    """What a matrix's names show."""

    species: Species
    n_known: int
    """About how many of the names are those of known genes."""
    by_entrez: bool
    """Whether numbers among the names are Entrez ids."""
    joined: tuple[Sighting, Sighting] | None
    """Two species that name the same genes in different columns of the matrix."""


def recognise(readings: Sequence[Reading]) -> Recognised:
    """The species in whose way most known genes are named."""
    by_list = [list(_sightings(reading)) for reading in readings]
    sightings = list(chain(*by_list))
    found: Counter[Species] = Counter()
    for one in sightings:
        found[one.species] = max(found[one.species], len(one.genes) + one.n_shared)
    with_ids = {one.species for one in sightings if one.kind != "symbol"}

    def n_known(species: Species) -> int:
        return found[species] + found[LOOKALIKES.get(species.spelling, OTHER)]

    # Ids settle which of the species that spell alike it is, even if none of them is of a known gene.
    best = max(SPECIES, key=lambda species: n_known(species) + _MOST_MARKS * (species in with_ids))
    if best not in with_ids and (best.spelling or not n_known(best)):
        alike = [species for species in SPECIES if species.spelling == best.spelling or not n_known(best)]
        text = "\n".join(["", *chain(*(reading.symbols for reading in readings))])
        signs = {species: found[species] + _count_marks(species, text) for species in alike}
        named, has_other_ids = max(signs, key=signs.__getitem__), any(reading.ids for reading in readings)
        if signs[named] < _FEWEST_SIGNS or (has_other_ids and not with_ids):
            is_vertebrate = n_known(best) > _LEAST_SHARE * max(len(own.symbols) for own in readings)
            named = LOOKALIKES[best.spelling] if is_vertebrate else OTHER
    else:
        named = best
    joins = (_join(own) for own, reading in zip(by_list, readings, strict=True) if not _has_both(reading))
    by_entrez = any(one.kind == "entrez" for one in sightings)
    return Recognised(named, n_known(best), by_entrez, next(filter(None, joins), None))


def _sightings(reading: Reading) -> Iterator[Sighting]:
    def sight(species: Species, kind: Kind, names: set[str]) -> Sighting:
        genes = {human for name, human in _human_symbols(species, kind).items() if name in names}
        return Sighting(species, kind, genes)

    if symbols := set(reading.symbols):
        shared = [sight(species, "symbol", symbols) for species in LOOKALIKES.values()]
        yield from shared
        for species in SPECIES:
            own = symbols & particular_symbols().get(species.name, frozenset())
            if species.spelling and own:
                yield Sighting(species, "symbol", own)
            # A few human symbols are also those of a yeast or of the fly.
            elif len(own) >= max(_FEWEST_SIGNS, *(len(one.genes) / 10 for one in shared)):
                alone, every = (sight(species, "symbol", names) for names in (set(own), symbols))
                yield alone._replace(n_shared=len(every.genes - alone.genes))
    if some_ids := "\n".join(sample(list(filter(None, reading.ids)))):
        yield from (sight(one, "id", set(reading.ids)) for one in SPECIES if re.search(one.ids, some_ids))
    if numbers := set(reading.entrez) - {""}:
        # Entrez ids are unique across species. Of a whole transcriptome's, 4% or more are those of known
        # genes; of other numbers, under 2% are.
        tried = (sight(species, "entrez", numbers) for species in SPECIES)
        if enough := next((one for one in tried if len(one.genes) > 0.03 * len(numbers)), None):
            yield enough


@cache
def _human_symbols(species: Species, kind: Kind) -> dict[str, str]:
    """The human symbol for each of a species' names of one kind."""
    table = gene_list("identifiers")
    human = names = table["human_symbol"]
    if species in LOOKALIKES.values():
        if species.spelling == TITLE:
            names = table["mouse_symbol"]
        elif species.spelling == LOWER:
            names = list(map(str.lower, human))
    elif species == HUMAN and kind == "entrez":
        names = [name and f"LOC{name}" for name in table["human_entrez"]]
    elif species in (HUMAN, MOUSE) and kind == "id":
        names = table[f"{species.name}_ensembl"]
    else:
        pairs = built_in(species)
        human, names = pairs.human, pairs.own[("id", "entrez", "symbol").index(kind)]
    return {name: symbol or name for name, symbol in zip(names, human, strict=True) if name}


def _count_marks(species: Species, text: str) -> int:
    return min(len(re.findall(f"\n(?:{species.marks})", text)), _MOST_MARKS) if species.marks else 0


def _has_both(reading: Reading) -> bool:
    """Whether most names join an id to a symbol, which may be another species' and still name one column."""
    both = [name for name, symbol in zip(reading.ids, reading.symbols, strict=False) if name and symbol]
    return 2 * len(both) > len(reading.ids)


def _join(sightings: list[Sighting]) -> tuple[Sighting, Sighting] | None:
    for one, other in combinations(sightings, 2):
        # Shared symbols may be those of any species that spells so.
        alike = one.species in (other.species, LOOKALIKES.get(other.species.spelling))
        both = len(one.genes & other.genes)
        if not alike and both > max(_FEWEST_DOUBLED, len(one.genes) / 4, len(other.genes) / 4):
            return one, other
    return None
