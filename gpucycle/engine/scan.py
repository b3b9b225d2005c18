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
"""Where the chosen genes are, in each input of the atlas. An item is either an array with each gene's column
(or -1 if it is missing), or a :class:`Selection`, in which a gene can have several columns."""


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
        """What to do with this block: a tuple of a function and its further arguments.

        The block's task calls ``function(backend, rows, *arguments)``. That returns a pair: what stays with
        the block, and what comes back to the driver.
        """


@dataclass(frozen=True)
class Tap:
    """Some genes to take from a read, so that several analyses can share one pass over the counts.

    Without ``reduce``, their counts are kept as a :class:`Panel`. With it, each block's task calls
    ``reduce(rows, *parts)`` on the host, where ``parts`` has the block's cells of each array in ``per_cell``.
    Only the result is kept.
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
    """Read one block, and run each reader's step on it.

    Returns two lists with an item for each reader: what stays with the block, and what goes to the driver.
    """
    with working_on(device) as backend:
        pairs = [
            step(backend, rows, *rest)
            for rows, (step, *rest) in zip(backend.scan(block, plan), steps, strict=True)
        ]
    return [shelf.put(kept) if shelf else kept for kept, _ in pairs], [summary for _, summary in pairs]
