"""The task that reads one block, and what may be taken from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Device, working_on
from gpucycle.backends.rows import Rows, ScanPlan, Selection
from gpucycle.engine.scheduler import Call
from gpucycle.engine.spill import Shelf
from gpucycle.io.types import Block, Piece

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

Columns = Sequence[NDArray[np.integer] | Selection]
"""For each source of the atlas, the column of each chosen gene or -1, or else a selection of its columns."""


class Span(NamedTuple):
    """The cells of one block."""

    source: int
    cells: slice
    """Rows of the atlas."""


class Reader(Protocol):
    """Takes something from each block of a read."""

    @property
    def columns(self) -> Columns: ...

    def step(self, span: Span) -> Call:
        """A function and its further arguments, to call as ``function(backend, rows, ...)``.

        It returns a pair: what stays with the block, and what comes back to the driver.
        """


@dataclass(frozen=True)
class Tap:
    """Genes to take from a read.

    With ``reduce``, each block's rows go to ``reduce(rows, *per_cell)`` on the host, with that block's part
    of each array, and only its result is kept. Without, they are kept as a panel.
    """

    columns: Columns
    reduce: Callable[..., Any] | None = None
    per_cell: Sequence[NDArray[Any]] = ()

    def step(self, span: Span) -> Call:
        return (_reduce, self.reduce, *(a[span.cells] for a in self.per_cell)) if self.reduce else (_keep,)


def _keep(backend: Backend, rows: Rows) -> tuple[Rows, None]:
    return backend.keep(rows), None


def _reduce(backend: Backend, rows: Rows, reduce: Callable[..., Any], *per_cell: object) -> tuple[None, Any]:
    return None, reduce(backend.to_host(rows), *per_cell)


@dataclass
class Skipped:
    """Stands for a block without a selected cell. It has no entries, and reads nothing."""

    start: int
    stop: int

    def pieces(self) -> Iterator[Piece]:
        yield Piece(
            np.zeros(self.stop - self.start + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)
        )


def scan_block(
    device: Device, block: Block, plan: ScanPlan, steps: Sequence[Call], shelf: Shelf | None
) -> tuple[list[object], list[Any]]:
    """For each reader, what stays with the block, and what goes back to the driver."""
    with working_on(device) as backend:
        pairs = [
            step(backend, rows, *rest)
            for rows, (step, *rest) in zip(backend.scan(block, plan), steps, strict=True)
        ]
    return [shelf.put(kept) if shelf else kept for kept, _ in pairs], [summary for _, summary in pairs]
