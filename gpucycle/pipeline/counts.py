"""Read counts into evidence, by the default method or by the published one."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas import Atlas
from gpucycle.atlas.totals import Oddities, check_totals, find_library, find_oddities
from gpucycle.backends.rows import Rows, Selection
from gpucycle.engine import Engine, Tap
from gpucycle.engine.scan import Span
from gpucycle.engine.scheduler import Call
from gpucycle.errors import GpucycleError
from gpucycle.io.types import Values
from gpucycle.model.moments import Floats
from gpucycle.pipeline.crossing import Codes
from gpucycle.pipeline.diagnostics import probed_cells, probed_genes
from gpucycle.pipeline.evidence import Gathered, Loaded
from gpucycle.pipeline.methods import Reading, Tallies, choose_reading
from gpucycle.pipeline.options import Options
from gpucycle.pipeline.units import Batches, Local, Units

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

logger = logging.getLogger("gpucycle")
T = TypeVar("T")


class Opened(NamedTuple):
    """Inputs that are open, and whose genes have been checked. No counts have been read yet."""

    atlas: Atlas
    reading: Reading
    library: str | None
    """The column of ``obs`` with each cell's total over all genes, if one is to be used."""

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """For ``run.json``."""
        return [self.reading.describe(source) for source in self.atlas.sources]


def open_counts(inputs: object, options: Options) -> Opened:
    reading = choose_reading(options)
    if reading.orthologs and options.orthologs is None:
        options = replace(options, orthologs=reading.orthologs)
    atlas = inputs if isinstance(inputs, Atlas) else options.open(inputs, reading.check)
    reading = reading.suited_to(atlas)
    return Opened(atlas, reading, find_library(atlas, options.library_size, as_given=reading.totals_as_given))


class _Summary(NamedTuple):
    tallies: Tallies
    oddities: Oddities
    probed: NDArray[np.float32]


class _Reader:
    """The main reader of the counts.

    It leaves each cell's sums with its block. It brings back each unit's tallies, any odd totals, and the
    counts of a few markers in a sample of cells, for the report.
    """

    def __init__(self, opened: Opened, units: Units) -> None:
        self._atlas, self._reading, self._library, self._units = *opened, units
        n_slots = len(self._reading.genes)
        matches = [self._reading.check(source) for source in self._atlas.sources]
        selections = {id(found): Selection(found.slot_of, n_slots) for found in matches}
        self.columns = [selections[id(found)] for found in matches]
        self._probed_genes = probed_genes(self._reading.genes)
        self.tallies = self._reading.no_tallies(len(units))
        self.oddities: list[dict[int, Oddities]] = [{} for _ in matches]
        self.probed: dict[int, NDArray[np.float32]] = {}
        self._numbers: dict[int, NDArray[np.intp]] = {}
        self._lock = threading.Lock()

    def step(self, span: Span) -> Call:
        unit, numbers = self._units.of(span)
        self._numbers[span.cells.start] = numbers
        library = self._atlas.numbers(self._library, span.cells) if self._library else None
        probe = probed_cells(span.cells, self._atlas.n_cells), *self._probed_genes
        values = self._atlas.sources[span.source].values
        return _first_pass, self._reading.reduce, unit, len(numbers), library, values, probe

    def fold(self, span: Span, summary: _Summary) -> None:
        first = span.cells.start
        self.oddities[span.source][first - self._atlas.sources[span.source].start] = summary.oddities
        self.probed[first], numbers = summary.probed, self._numbers.pop(first)
        with self._lock:
            self.tallies.totals[numbers] += summary.tallies.totals
            self.tallies.seen[numbers] |= summary.tallies.seen


def _first_pass(
    backend: Backend,
    rows: Rows,
    reduce: Callable[..., tuple[object, Tallies]],
    unit: Codes,
    n_units: int,
    library: Floats | None,
    values: Values,
    probe: tuple[NDArray[np.int64], Codes, int],
) -> tuple[tuple[object, Floats], _Summary]:
    totals = backend.get(rows.totals)
    kept, tallies = reduce(backend, rows, unit, n_units, library, totals)
    summary = _Summary(tallies, find_oddities(totals, unit >= 0, values), backend.pick(rows, *probe))
    return (kept, np.where(unit >= 0, totals if library is None else library, np.nan)), summary


def read_counts(
    opened: Opened, engine: Engine, units: Units, batches: Batches, taps: Sequence[Tap]
) -> Gathered:
    """Read the atlas once, and work out what each unit measured. ``taps`` share that read."""
    atlas, reading, library = opened
    reader = _Reader(opened, units)
    kept, spans, tapped = engine.read(reader, reader.fold, taps)
    for source, oddities in zip(atlas.sources, reader.oddities, strict=True):
        check_totals(source, oddities)
    settled = reading.settle(reader.tallies, atlas, units, batches, has_library=library is not None)
    if not settled.n_scored.any():
        raise GpucycleError(
            "No selected cell has enough counts to be scored. Check --layer and --where, and use the matrix "
            "of cells, not of empty droplets, with all its genes."
        )

    def call(block: int, local: Local, function: Callable[..., T], *arguments: object) -> T:
        return kept.call(block, _on_evidence, settled.loader(local), function, *arguments)

    inputs = opened.inputs
    for number, own in enumerate(inputs):
        cells = settled.n_scored * (units.source == number)
        own["weight_found"] = round(float(cells @ settled.weight / cells.sum()), 4) if cells.any() else 0.0
    _log_genes(inputs)
    probe = np.concatenate([reader.probed[first] for first in sorted(reader.probed)])
    record = {"inputs": inputs, **settled.record, "totals_from": library}
    per_unit = settled.n_scored, settled.weight, settled.caution
    return Gathered(engine, reading.method, spans, call, *per_unit, record, probe, tapped)


def _on_evidence(
    backend: Backend,
    kept: tuple[object, Floats],
    loader: Call,
    function: Callable[..., T],
    *arguments: object,
) -> T:
    load, *tables = loader
    return function(backend, Loaded(load(backend, *kept, *tables), kept[1]), *arguments)


def _log_genes(inputs: list[dict[str, Any]]) -> None:
    least = min(inputs, key=lambda own: own["weight_found"])
    where = f" in {least['source']}, which has the least" if len(inputs) > 1 else ""
    counts = least["genes_found"], least["genes_wanted"], 100 * least["weight_found"]
    logger.info("Cell-cycle genes: %d of %d, with %.0f%% of the information%s", *counts, where)
