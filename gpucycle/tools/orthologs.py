"""Another species' genes under their human names."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from gpucycle.atlas import Atlas
from gpucycle.errors import GpucycleError, listing
from gpucycle.genes import canonical, gene_list, match
from gpucycle.genes.identifiers import row_of
from gpucycle.tools.all_genes import gene_table


def read_orthologs(atlas: Atlas, table: Any) -> dict[str, str]:
    """The human symbol of each of the atlas's genes that is the ortholog of a known cell-cycle gene.

    The two columns are told by their contents, so their order and headers do not matter.
    """
    columns, identifiers = gene_table(table), gene_list("identifiers")
    known = {
        name
        for species in ("human", "mouse")
        for kind in ("symbol", "ensembl")
        for name in identifiers[f"{species}_{kind}"]
    } - {""}
    genes = atlas.sources[0].genes
    own_names = {name for names in genes.names.values() for name in names}
    human = max(columns, key=lambda column: len(known & {name.partition(".")[0] for name in column}))
    others = [column for column in columns if column is not human]
    if not others:
        raise GpucycleError(
            "--orthologs needs a table with two columns: the input's genes, and their human or mouse "
            "orthologs."
        )

    def pairs(own: list[str]) -> dict[str, str]:
        wanted: dict[str, str] = {}
        for name, other in zip(own, human, strict=True):
            if name and row_of(other := other.partition(".")[0]) is not None:
                wanted.setdefault(name, canonical(other))
        found = match(genes, list(wanted), exact=True).columns
        return {name: other for (name, other), at in zip(wanted.items(), found, strict=True) if at >= 0}

    best = max(map(pairs, others), key=lambda found: (len(own_names & found.keys()), len(found)))
    if not best:
        raise GpucycleError(
            "No row of --orthologs pairs a gene of the input with a human or mouse cell-cycle gene. Its "
            f"last row is {listing(column[-1] for column in columns if column)}, and the input's names are "
            f"like {listing(names[0] for names in genes.names.values())}."
        )
    return best


def renamed(atlas: Atlas, human: Mapping[str, str]) -> Atlas:
    """The atlas with only human names. Of several orthologs of one gene, the first listed stands for it."""
    own_of = {symbol: own for own, symbol in reversed(list(human.items()))}
    atlas = copy(atlas)
    sources = []
    for source in atlas.sources:
        found = match(source.genes, list(own_of.values()), exact=True).columns
        symbol_at = dict(zip(found.tolist(), own_of, strict=True))
        names = [symbol_at.get(column, "") for column in range(source.matrix.shape[1])]
        sources.append(replace(source, genes=replace(source.genes, names={"ortholog": names})))
    atlas.sources = sources
    return atlas
