"""The chosen genes' counts for the whole atlas, left in blocks where they were made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Backend, load_backend
from gpucycle.backends.rows import Rows
from gpucycle.engine.scan import Scanned
from gpucycle.engine.spill import fetch
from gpucycle.engine.threads import Arrays, Call, Scheduler


@dataclass
class Panel:
    """Every analysis reads this, not the store. It lasts as long as its engine."""

    totals: NDArray[np.float64]
    """Each cell's sum over all genes."""
    detected: NDArray[np.int32]
    """Each cell's number of genes with counts."""
    n_slots: int
    spans: Sequence[slice]
    """The cells of each block."""
    _handles: Sequence[Any]
    _tap: int
    _scheduler: Scheduler
    _device: str
    tapped: list[Any] = field(default_factory=list)
    """For each further tap of the read: its results by block, or its own panel."""

    def fill(
        self, targets: Sequence[Arrays], function: Callable[..., Arrays], *per_cell: NDArray[Any]
    ) -> None:
        """Call ``function(backend, rows, *parts of per_cell)`` on each block, where its rows are.

        The arrays that it returns are copied into that block's ``targets``.
        """
        self._scheduler.fill(targets, self._calls(function, per_cell))

    def map(self, function: Callable[..., Any], *per_cell: NDArray[Any]) -> list[Any]:
        """Call ``function(rows, *parts of per_cell)`` on each block, with the rows in NumPy arrays."""
        return self._scheduler.run(self._calls(_OnHost(function), per_cell))

    def _calls(self, function: Callable[..., Any], per_cell: Arrays) -> list[Call]:
        return [
            (_on_block, function, self._device, handle, self._tap, *(array[span] for array in per_cell))
            for handle, span in zip(self._handles, self.spans, strict=True)
        ]

    def blocks(self) -> Iterator[Rows]:
        """Bring each block's rows to the host in turn."""
        for handle in self._handles:
            yield self._scheduler.run([(_on_block, _take, self._device, handle, self._tap, None)])[0]

    def take(self, cells: NDArray[np.integer]) -> Rows:
        """Copy the rows of some cells, given in rising order, to the host."""
        edges = np.searchsorted(cells, [span.start for span in self.spans] + [len(self.totals)])
        calls = [
            (_on_block, _take, self._device, handle, self._tap, cells[first:last] - span.start)
            for handle, span, first, last in zip(self._handles, self.spans, edges, edges[1:], strict=False)
            if first < last or span.start == 0
        ]
        return Rows.concatenate(self._scheduler.run(calls))


@dataclass(frozen=True)
class _OnHost:
    function: Callable[..., Any]

    def __call__(self, backend: Backend, rows: Rows, *per_cell: Any) -> Any:
        return self.function(backend.to_host(rows), *per_cell)


def _take(backend: Backend, rows: Rows, cells: NDArray[np.integer] | None) -> Rows:
    return backend.to_host(rows, cells)


def _on_block(function: Callable[..., Any], device: str, scanned: Scanned, tap: int, *rest: Any) -> Any:
    kept = scanned.kept[tap]
    assert kept is not None
    return function(load_backend(device), fetch(kept), *rest)
