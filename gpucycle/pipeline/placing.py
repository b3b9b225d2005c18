"""The steps of a run, in their order: plan the batches, gather the evidence, calibrate, and finish."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from gpucycle.atlas import Condition
from gpucycle.backends import tables
from gpucycle.engine import Engine, Tap, Workers
from gpucycle.errors import warn
from gpucycle.io.types import Labels
from gpucycle.model.calibration import Calibration
from gpucycle.model.cautions import CAUTIONS
from gpucycle.model.moments import Floats
from gpucycle.model.rules import PHASES, WINDOW
from gpucycle.pipeline.calibrating import Earlier, calibrate, verdicts
from gpucycle.pipeline.counts import Opened, open_counts, read_counts
from gpucycle.pipeline.crossing import Codes
from gpucycle.pipeline.evidence import Gathered, Loaded
from gpucycle.pipeline.grouping import Context, Groupings
from gpucycle.pipeline.options import Options
from gpucycle.pipeline.stored import Joined
from gpucycle.pipeline.units import ONE_BATCH, Batches, TooManyUnits, Units, spot_columns, study_columns
from gpucycle.results import schema
from gpucycle.results.columns import Column

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

logger = logging.getLogger("gpucycle")
T = TypeVar("T")


class Placing:
    """The plan for placing some cells in the cycle, and the steps that carry it out.

    Making it finds the units and the batches. It checks the options then, so that a mistake is found before
    any counts are read.
    """

    def __init__(self, source: Opened | Joined, options: Options) -> None:
        self.source, self._options = source, options
        selected: Condition | None
        if isinstance(source, Joined):
            self.cells, self.method, selected = source.cells, source.method, source.selected
            sizes, own_keys, finds_batches = source.sizes, source.keys, True
        else:
            self.cells, self.method, selected = source.atlas, source.reading.method, source.atlas.where
            sizes = [own.matrix.shape[0] for own in source.atlas.sources]
            finds_batches = source.reading.finds_batches
            own_keys = []
        self._control = (
            None if options.control is None else self.cells.condition(options.control, "--control")
        )
        earlier = (
            None if options.calibration is None else Earlier(options.calibration, self.method, self.cells)
        )
        studies = study_columns(self.cells) if finds_batches else []
        together = options.batch == ONE_BATCH and ONE_BATCH not in self.cells.columns()
        keys = earlier.keys if earlier else [] if together else [options.batch] if options.batch else studies
        self.label_keys = list(dict.fromkeys([*keys, *studies]))
        """The columns that a result keeps, so that it can be joined with others."""
        own_keys = [*own_keys, *(spot_columns(self.cells) if finds_batches else [])]
        try:
            self.units = Units(self.cells, sizes, [*self.label_keys, *own_keys], selected)
        except TooManyUnits:
            if keys == self.label_keys:
                raise
            # The user chose other batches, so the studies need not be told apart.
            self.units = Units(self.cells, sizes, [*keys, *own_keys], selected)
        if isinstance(source, Joined):
            protocols = source.protocols(self.units)
        else:
            by_source = source.reading.protocols(source.atlas)
            protocols = [by_source[number] for number in self.units.source]
        self._fixed: list[Calibration] | None = None
        if earlier:
            self.batches, self._fixed = earlier.for_units(self.units, protocols)
        else:
            protocols = [""] * len(protocols) if together and finds_batches else protocols
            self.batches = self.units.batches(keys, protocols, chosen=options.batch is not None)

    @classmethod
    def of_counts(cls, inputs: object, options: Options) -> Placing:
        """``inputs`` may also be an atlas that is open already."""
        return cls(open_counts(inputs, options), options)

    def gather(self, workers: Workers, taps: Sequence[Tap] = ()) -> Gathered:
        if isinstance(self.source, Joined):
            return self.source.gather(workers, self.units)
        assert isinstance(workers, Engine)
        return read_counts(self.source, workers, self.units, self.batches, taps)

    def calibrate(self, gathered: Gathered) -> Placed:
        found = self._fixed or calibrate(gathered, self.units, self.batches, self._control)
        x, y = (0, 0) if self._options.center is None else self._options.center
        rules = gathered.method.rules._replace(shift=(float(x), float(y)))
        gathered = gathered._replace(method=gathered.method._replace(rules=rules))
        return Placed(gathered, self.units, self.batches, found)

    def run(self, workers: Workers, taps: Sequence[Tap] = ()) -> Placed:
        """Gather the evidence, and calibrate it. ``taps`` share the one read of the counts."""
        return self.calibrate(self.gather(workers, taps))


class Block(NamedTuple):
    """A block's results, on the driver."""

    cells: slice
    columns: dict[str, Column]
    """The ``cc_`` columns of ``cells.parquet``."""
    labels: dict[str, Codes]
    """Each cell's code in each column that the run groups by."""
    batch: Codes


class Placed:
    """Calibrated evidence. It is turned into each cell's columns a block at a time."""

    def __init__(self, gathered: Gathered, units: Units, batches: Batches, found: list[Calibration]) -> None:
        self.gathered, self.batches, self._units = gathered, batches, units
        of_unit, n_scored = batches.of_unit, gathered.n_scored
        origin, log_odds = np.array([own.origin for own in found]), np.array([own.log_odds for own in found])
        self._placing = tables.Placing(origin[of_unit], log_odds[of_unit], verdicts(gathered))
        self._weight = gathered.weight.round(4).astype(np.float32)
        present = np.unique(gathered.caution[gathered.caution >= 0])
        self._caution = np.where(gathered.caution < 0, -1, np.searchsorted(present, gathered.caution))
        for number in present:
            caution, n = CAUTIONS[number], n_scored[gathered.caution == number].sum()
            warn(f"Figures are left blank for {n:,} cells, because {caution.label}. {caution.advice}")
        if n_foreign := gathered.record.get("n_other_genome"):
            logger.info("Not scored: %s cells that belong mostly to another genome", f"{n_foreign:,}")
        weight = np.bincount(of_unit, n_scored * self._weight) / np.maximum(np.bincount(of_unit, n_scored), 1)
        records = [
            {"batch": name, "labels": labels, **own._asdict(), "weight_found": round(share, 4)}
            for name, labels, own, share in zip(
                batches.names, batches.labels, found, weight.tolist(), strict=True
            )
        ]
        self.context = Context(gathered.method.name, records, [CAUTIONS[number].label for number in present])
        self._names = [own["batch"] for own in records]

    @property
    def tapped(self) -> Sequence[Any]:
        return self.gathered.tapped

    def blocks(
        self, groupings: Groupings, then: Callable[[Block], T], title: str | None = None
    ) -> Iterator[T]:
        """Finish each block, add it to ``groupings``, and give what ``then`` makes of it, in order."""
        blocks = range(len(self.gathered.spans))
        return self.gathered.workers.stream(lambda block: then(self._finish(block, groupings)), blocks, title)

    def cells(self) -> tuple[dict[str, Any], Codes]:
        """The ``cc_`` columns of all cells at once, and their batches, for the analyses that need them so."""
        blocks = list(self.blocks(Groupings(self._units.cells, [], None), lambda block: block))
        columns: dict[str, Any] = {}
        for name, first in blocks[0].columns.items():
            parts: list[Any] = [block.columns[name] for block in blocks]
            if isinstance(first, Labels):
                columns[name] = Labels(np.concatenate([part.codes for part in parts]), first.categories)
            else:
                columns[name] = np.concatenate(parts)
        return columns, np.concatenate([block.batch for block in blocks])

    def _finish(self, block: int, groupings: Groupings) -> Block:
        span, cells, method = self.gathered.spans[block], self._units.cells, self.gathered.method
        local = self._units.of(span)
        selected = None if self._units.selected is None else local.unit >= 0
        batch, caution = (
            np.append(by_unit[local.numbers], -1).astype(np.int32)[local.unit]
            for by_unit in (self.batches.of_unit, self._caution)
        )
        labels = {key: cells.codes(key, span.cells) for key in groupings.keys}
        finest = groupings.finest(batch, caution, labels, selected)
        placing = tables.Placing._make(by_unit[local.numbers] for by_unit in self._placing)
        done, totals = self.gathered.call(
            block, local, _finish, finest.group, len(finest.keys), placing, method.rules
        )
        theta = done.calls[tables.Call.THETA]
        scored = theta == theta
        weights = np.where(scored, self._weight[np.append(local.numbers, -1)][local.unit], np.float32(np.nan))
        stored = weights if method.name == schema.DEFAULT else None
        groupings.add(finest, done.sums, np.where(scored, totals, 0), self.context, stored)

        active = (
            (theta > WINDOW[0]) & (theta < WINDOW[1]) if method.name == schema.PUBLISHED else done.phase > 1
        )
        known: dict[str, Column] = {
            **{name: done.calls[row] for name, row in schema.CALLS.items()},
            **{name: done.evidence[row] for name, row in schema.EVIDENCE.items()},
            schema.TOTAL: totals,
            schema.WEIGHT: weights,
            schema.PHASE: Labels(done.phase, PHASES),
            schema.PROLIFERATING: np.minimum(done.phase, active, dtype=np.int8),
        }
        columns = {name: known[name] for name in schema.CELL_COLUMNS[method.name]}
        if len(self._names) > 1:
            columns[schema.BATCH] = Labels(batch, self._names)
        if self.context.cautions:
            columns[schema.CAUTION] = Labels(
                np.where(scored, caution, np.int32(-1)), list(self.context.cautions)
            )
        if selected is not None:
            columns[schema.SELECTED] = selected.view(np.int8)
        return Block(span.cells, columns, labels, batch)


def _finish(
    backend: Backend,
    loaded: Loaded,
    group: Codes,
    n_groups: int,
    placing: tables.Placing,
    rules: tables.Rules,
) -> tuple[tables.Finished, Floats]:
    return backend.finish(loaded.evidence, group, n_groups, placing, rules), loaded.totals
