"""Apply a method to an atlas: find its genes, batches and library sizes, read it, and place its cells."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas import Atlas, Source
from gpucycle.atlas.totals import check_totals, find_library
from gpucycle.engine import Engine, Panel, Tap
from gpucycle.errors import GpucycleError, listing, warn
from gpucycle.genes import Genes, Match, match
from gpucycle.io.arrow import to_strings
from gpucycle.io.types import Labels
from gpucycle.model import Batches, Method
from gpucycle.model.published import Published
from gpucycle.pipeline.grouping import cross

logger = logging.getLogger("gpucycle")

# Published whole-transcriptome matrices keep more genes than this, even after filtering.
_WHOLE_TRANSCRIPTOME = 7_000


class Placed(NamedTuple):
    panel: Panel
    batches: Batches
    cells: dict[str, Any]
    """The ``cc_`` columns of ``cells.parquet``."""
    record: dict[str, Any]
    """What the method has to say in ``run.json``."""


class Placing:
    """Checks all that it can when made, before the counts are read."""

    def __init__(self, atlas: Atlas, method: Method, batch: str | None, library_size: str | None) -> None:
        self.method = method
        self.batch = None if batch is None else atlas.labels(batch)
        self._library_size, self.library = find_library(
            atlas, library_size, as_given=isinstance(method, Published)
        )
        has_library = library_size is not None or self.library is not None
        self._matches = _match_all(atlas, method)
        self.inputs = [
            _check_genes(source, found, method, has_library=has_library)
            for source, found in zip(atlas.sources, self._matches, strict=True)
        ]

    def run(self, engine: Engine, taps: Sequence[Tap] = ()) -> Placed:
        """Read the atlas once, also for ``taps``, and place its cells."""
        return self.place(engine, self.read(engine, taps))

    def read(self, engine: Engine, taps: Sequence[Tap]) -> Panel:
        return engine.scan([found.columns for found in self._matches], taps)

    def place(self, engine: Engine, panel: Panel) -> Placed:
        atlas = engine.atlas
        check_totals(atlas, panel.totals)
        library, usable = panel.totals, panel.totals > 0
        if atlas.selected is not None:
            usable &= atlas.selected
        if self.library is not None:
            library = self.library
            _check_library(atlas, str(self._library_size), library, panel.totals)
            usable &= np.isfinite(library) & (library > 0)
        if not usable.any():
            raise GpucycleError("No selected cell has any counts. Check the input, --layer and --where.")
        batches = _make_batches(atlas, self._matches, self.batch, usable)
        placement = self.method.place(engine, panel, batches, library)
        record = placement.record | {"totals_from": self._library_size}
        return Placed(panel, batches, placement.columns | {"cc_total_counts": library}, record)


def _match_all(atlas: Atlas, method: Method) -> list[Match]:
    """Inputs that share a list of genes are matched once."""
    lists = {id(source.genes): source.genes for source in atlas.sources}
    found = {key: match(own, method.genes, exact=method.exact, ids=method.ids) for key, own in lists.items()}
    return [found[id(source.genes)] for source in atlas.sources]


def _check_genes(source: Source, found: Match, method: Method, *, has_library: bool) -> dict[str, Any]:
    """Refuse an input that lacks the method's genes, or return its record for ``run.json``."""
    present = found.columns >= 0
    weight, n_found = method.weight_found(present), int(present.sum())
    where, n_genes = source.location or "The AnnData", source.matrix.shape[1]
    if not n_found or (weight < method.least_weight and found.species == "other"):
        cell_names = to_strings(source.obs.index()[:100_000])
        if np.count_nonzero(match(Genes({"": cell_names}), method.genes).columns >= 0) > n_found + 10:
            raise GpucycleError(
                f"{where} has genes as its rows and cells as its columns. Transpose it, as with adata.T."
            )
        seen = "; ".join(f"{column}: {listing(names[:3])}" for column, names in source.genes.names.items())
        raise GpucycleError(
            f"{where} has {n_found} of the reference's {len(present)} genes. Its names are like {seen}. "
            "Expected are human or mouse symbols (TOP2A, Top2a) or Ensembl ids (ENSG…, ENSMUSG…). Name the "
            "right column of var with --gene-column, or for another species make a reference with "
            "`gpucycle learn`."
        )
    if weight < method.least_weight:
        raise GpucycleError(
            f"{where} has too few reference genes: {n_found} of {len(present)}, with {weight:.0%} of the "
            f"weight where {method.least_weight:.0%} is needed. It lacks {listing(found.missing, 6)}. Use "
            "the matrix with all genes, from before any selection of variable genes (try --layer raw)."
        )
    if len(found.doubled) > max(20, n_found / 2):
        raise GpucycleError(
            f"{where} has two columns for most reference genes, such as {found.doubled[0]}. That comes of "
            "joining data sets of two species, or with two kinds of gene name, and would leave one's cells "
            "without counts. Give them as separate inputs, or keep one set of genes. If two columns of "
            "var disagree, name the right one with --gene-column."
        )
    if found.species == "other" and method.reference_name in ("builtin", "tricycle"):
        warn(
            f"{where} has gene names unlike human or mouse ones, which were matched by their "
            "letters alone. For another species, `gpucycle learn` makes a reference of its own."
        )
    if n_genes < _WHOLE_TRANSCRIPTOME and not has_library and source.values.kind != "logged":
        warn(
            f"{where} has only {n_genes:,} genes, so its totals may be partial. If obs has the whole "
            "totals, name that column with --library-size."
        )
    logger.info(
        "Genes: %d of %d (%s, by %s), with %.0f%% of the weight",
        *(n_found, len(present), found.species, found.identifier, 100 * weight),
    )
    return {
        "source": source.label,
        "location": source.location,
        "matrix": source.matrix.name,
        "values": source.values.kind,
        "n_cells": source.matrix.shape[0],
        "n_genes": n_genes,
        "species": found.species,
        "identifier": found.identifier,
        "genes_found": n_found,
        "genes_wanted": len(present),
        "weight_found": weight,
        "genes_missing": found.missing,
    }


def _make_batches(
    atlas: Atlas, matches: Sequence[Match], batch: Labels | None, usable: NDArray[np.bool_]
) -> Batches:
    """The user's batches, split between inputs that cannot be normalised together."""
    kinds = [source.values.kind.replace("recoverable", "counts") for source in atlas.sources]
    traits = [(kind, (found.columns >= 0).tobytes()) for kind, found in zip(kinds, matches, strict=True)]
    first_alike = np.array([traits.index(trait) for trait in traits], np.int32)
    sizes = [source.matrix.shape[0] for source in atlas.sources]
    labels, several = [source.label for source in atlas.sources], bool(first_alike.any())
    if batch is None and not several:
        codes, keys = np.zeros(atlas.n_cells, np.int32), np.zeros((1, 1), int)
    else:
        alike = Labels(np.repeat(first_alike, sizes), labels)
        codes, keys = cross([alike] if batch is None else [alike, batch])
    names = []
    for source, *own in keys.tolist():
        parts = [batch.categories[own[0]] if own[0] >= 0 else "(no label)"] if batch else []
        names.append(" in ".join(parts + [labels[source]] * several) or "all")
    present = np.array([found.columns >= 0 for found in matches])[keys[:, 0]]
    codes = codes if usable.all() else np.where(usable, codes, np.int32(-1))
    return Batches(codes, names, present, [kinds[source] for source in keys[:, 0]])


def _check_library(atlas: Atlas, key: str, library: NDArray[np.float64], totals: NDArray[np.float64]) -> None:
    """Refuse a column that cannot be the cells' totals, such as size factors or logs."""
    for source in atlas.sources:
        own = slice(source.start, source.start + source.matrix.shape[0])
        if (
            source.values.kind in ("counts", "binary", "recoverable")
            and np.mean(library[own] < 0.5 * totals[own]) > 0.5
        ):
            raise GpucycleError(
                f"--library-size {key} is far below the counts in {source.matrix.name} for most cells. "
                "Name a column of total counts per cell, or leave the option out."
            )
