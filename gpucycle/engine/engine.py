"""One atlas, one scheduler and one device, for the length of a run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from gpucycle import progress
from gpucycle.backends import Device, choose_device
from gpucycle.backends.rows import Rows
from gpucycle.engine.panel import Panel
from gpucycle.engine.scan import Columns, Tap, plan_scan, reduced_of, scan_block, sums_of
from gpucycle.engine.spill import Shelf
from gpucycle.engine.threads import Arrays, Call, Scheduler, Threads
from gpucycle.errors import GpucycleError
from gpucycle.io.types import Block
from gpucycle.machine import usable_cores

if TYPE_CHECKING:
    from gpucycle.atlas import Atlas, Source

logger = logging.getLogger("gpucycle")

# In stored entries. A block costs a task and its two edge chunks, so it should not be small; the last one
# keeps the other cores waiting, so there should be several for each.
_SMALLEST_BLOCK, _LARGEST_BLOCK, _BLOCKS_PER_THREAD = 2**23, 2**25, 12
_CELLS_PER_TASK = 2**17
_PEEK_PLACES = 16


class Engine:
    """Reads an atlas in blocks and runs kernels on them. Use it in a ``with`` statement.

    Parameters
    ----------
    device
        ``"auto"``, ``"cpu"`` or ``"gpu"``.
    scheduler
        The address of a Dask scheduler, or a client. By default, threads on this machine.
    threads
        By default, as many as this process has cores.
    block_size
        Stored entries in a block. Results do not depend on it.
    """

    def __init__(
        self,
        atlas: Atlas,
        *,
        device: str = "auto",
        scheduler: Any = None,
        threads: int | None = None,
        block_size: int | None = None,
    ) -> None:
        for flag, value in (("--threads", threads), ("--block-size", block_size)):
            if value is not None and value < 1:
                raise GpucycleError(f"{flag} must be at least 1, not {value}.")
        self.atlas = atlas
        self.threads = Threads(threads or usable_cores())
        self.scheduler: Scheduler = self.threads
        self._shelf: Shelf | None = Shelf()
        if scheduler is not None:
            from gpucycle.engine.cluster import Cluster

            self.scheduler, self._shelf = Cluster(scheduler), None  # Dask's workers spill for themselves
        n_stored = sum(source.matrix.n_stored for source in atlas.sources)
        n_threads = self.scheduler.n_threads  # Each gets as many blocks as the others.
        waves = max(_BLOCKS_PER_THREAD, -(-n_stored // (_LARGEST_BLOCK * n_threads)))
        self.block_size = block_size or max(n_stored // (waves * n_threads), _SMALLEST_BLOCK)
        try:
            self.device = self._choose_device(device, n_stored)
        except BaseException:
            self.close()
            raise
        logger.info("Device: %s (%s)", self.device.name, self.device.reason)
        self.local_device = self.device.kind if scheduler is None else "cpu"

    def _choose_device(self, requested: str, n_stored: int) -> Device:
        on_device = any(source.matrix.on_device for source in self.atlas.sources)
        choices = self.scheduler.everywhere(partial(choose_device, requested, n_stored, on_device))
        return min(choices, key=lambda choice: choice.kind != "cpu")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.scheduler.close()
        self.threads.close()
        if self._shelf:
            self._shelf.close()

    def scan(self, columns: Columns, taps: Sequence[Tap] = ()) -> Panel:
        """Read the atlas once, and keep the genes in ``columns``."""
        taps = [Tap(columns), *taps]
        calls, spans = self._plan(taps, self._blocks)
        handles = self.scheduler.keep(calls, "Reading")
        totals, detected = np.empty(self.atlas.n_cells), np.empty(self.atlas.n_cells, np.int32)
        self.scheduler.fill(
            [(totals[span], detected[span]) for span in spans], [(sums_of, h) for h in handles]
        )
        device = self.device.kind
        results: list[Any] = [
            self.scheduler.run([(reduced_of, handle, number) for handle in handles])
            if tap.reduce
            else Panel(totals, detected, len(tap.columns[0]), spans, handles, number, self.scheduler, device)
            for number, tap in enumerate(taps)
        ]
        panel, panel.tapped = results[0], results[1:]
        return panel

    def stream(self, tap: Tap, fold: Callable[[Any], object]) -> None:
        """Read the atlas again and keep nothing: ``fold`` gets each block's result, in order."""
        calls, _ = self._plan([tap], self._blocks)
        with progress.bar("Reading", len(calls)) as advance:
            for scanned in self.scheduler.stream(calls):
                fold(scanned.reduced[0])
                advance()

    def peek(self, columns: Columns, n_cells: int) -> Rows:
        """About ``n_cells`` of the selected cells, in runs spread evenly over them; all if they are fewer."""
        selected = self.atlas.selected
        cells = np.arange(self.atlas.n_cells) if selected is None else np.flatnonzero(selected)
        runs = [run[: -(-n_cells // _PEEK_PLACES)] for run in np.array_split(cells, _PEEK_PLACES) if len(run)]
        bounds = np.array([(run[0], run[-1] + 1) for run in runs])

        def blocks(source: Source) -> list[Block]:
            step = max(self.block_size * source.matrix.shape[0] // max(source.matrix.n_stored, 1), 1)
            return [
                source.matrix.rows(first, min(first + step, stop))
                for start, stop in np.clip(bounds - source.start, 0, source.matrix.shape[0]).tolist()
                for first in range(start, stop, step)
            ]

        tap = Tap(columns, _selected_rows, [] if selected is None else [selected])
        calls, _ = self._plan([tap], blocks)
        return Rows.concatenate([scanned.reduced[0] for scanned in self.scheduler.run(calls)])

    def sum_cells(self, function: Callable[..., NDArray[Any]], *per_cell: NDArray[Any]) -> Any:
        """Add up ``function(*parts of per_cell)`` over fixed ranges of cells, on this machine's threads."""
        return sum(self.threads.run(_by_range(function, per_cell)[1]))

    def fill(self, targets: Arrays, function: Callable[..., Arrays], *per_cell: NDArray[Any]) -> None:
        """The same for a function that returns arrays for ``targets``, whose last axis is the cells."""
        spans, calls = _by_range(function, per_cell)
        self.threads.fill([[target[..., span] for target in targets] for span in spans], calls)

    def _blocks(self, source: Source) -> list[Block]:
        return source.matrix.blocks(self.block_size)

    def _plan(
        self, taps: Sequence[Tap], blocks: Callable[[Source], list[Block]]
    ) -> tuple[list[Call], list[slice]]:
        calls: list[Call] = []
        spans = []
        for number, source in enumerate(self.atlas.sources):
            plan = plan_scan(source, [tap.columns[number] for tap in taps])
            for block in blocks(source):
                span = slice(source.start + block.start, source.start + block.stop)
                reducers = [tap.reduce and (tap.reduce, [a[span] for a in tap.per_cell]) for tap in taps]
                calls.append((scan_block, self.device.kind, block, plan, reducers, self._shelf))
                spans.append(span)
        return calls, spans


def _by_range(function: Callable[..., Any], per_cell: Arrays) -> tuple[list[slice], list[Call]]:
    spans = [slice(first, first + _CELLS_PER_TASK) for first in range(0, len(per_cell[0]), _CELLS_PER_TASK)]
    return spans, [(function, *(array[span] for array in per_cell)) for span in spans]


def _selected_rows(rows: Rows, selected: NDArray[np.bool_] | None = None) -> Rows:
    return rows if selected is None else rows.take(np.flatnonzero(selected))
