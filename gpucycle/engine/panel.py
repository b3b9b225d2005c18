"""What a read leaves with its blocks, and how to reach it afterwards."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Device, working_on
from gpucycle.backends.rows import Rows
from gpucycle.engine.scheduler import Handle
from gpucycle.engine.spill import fetch
from gpucycle.engine.workers import Workers

if TYPE_CHECKING:
    from gpucycle.backends.protocol import Backend

T = TypeVar("T")


@dataclass(frozen=True)
class Kept:
    """What one reader left with each block. It can be used until the workers are closed."""

    workers: Workers
    spans: Sequence[slice]
    """The cells of each block."""
    handles: Sequence[Handle]
    reader: int

    def call(self, block: int, function: Callable[..., T], *arguments: object) -> T:
        """Run ``function(backend, kept, *arguments)`` where that block is."""
        where = self.workers.device, self.handles[block], self.reader
        return self.workers.scheduler.call(_on_block, function, *where, *arguments)


def _on_block(
    function: Callable[..., T], device: Device, kept: list[object], reader: int, *rest: object
) -> T:
    with working_on(device) as backend:
        return function(backend, fetch(kept[reader]), *rest)


@dataclass
class Panel:
    """The counts of some chosen genes in every cell, left in their blocks.

    An analysis that needs those counts again takes them from here, and does not read the store again.
    """

    kept: Kept
    n_slots: int
    tapped: list[Any] = field(default_factory=list)
    """For each further tap of the same read, a list of its results by block, or its own panel."""

    @property
    def spans(self) -> Sequence[slice]:
        return self.kept.spans

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """Each cell's sum over all genes."""
        return np.concatenate(list(self._each(_per_cell, lambda _: ("totals",))))

    @cached_property
    def detected(self) -> NDArray[np.int32]:
        """Each cell's number of genes with counts."""
        return np.concatenate(list(self._each(_per_cell, lambda _: ("detected",))))

    def map(self, function: Callable[..., T], *per_cell: NDArray[Any]) -> list[T]:
        """Call ``function(rows, *parts)`` on each block, and list the results.

        ``rows`` is in NumPy arrays, and ``parts`` has the block's cells of each array in ``per_cell``.
        """
        return list(self._each(_on_host, lambda span: (function, *(array[span] for array in per_cell))))

    def blocks(self) -> Iterator[Rows]:
        """Bring each block's rows to the host in turn."""
        return self._each(_take, lambda _: (None,))

    def take(self, cells: NDArray[np.integer]) -> Rows:
        """Copy the rows of some cells, given in rising order, to the host."""

        def within(span: slice) -> tuple[NDArray[np.integer]]:
            return (cells[slice(*np.searchsorted(cells, [span.start, span.stop]))] - span.start,)

        return Rows.concatenate(list(self._each(_take, within)))

    def _each(
        self, function: Callable[..., T], arguments: Callable[[slice], tuple[object, ...]]
    ) -> Iterator[T]:
        def one(block: int) -> T:
            return self.kept.call(block, function, *arguments(self.spans[block]))

        return self.kept.workers.stream(one, range(len(self.spans)))


def _per_cell(backend: Backend, rows: Rows, name: str) -> NDArray[Any]:
    return backend.get(rows.arrays[name])


def _on_host(backend: Backend, rows: Rows, function: Callable[..., T], *per_cell: object) -> T:
    return function(backend.to_host(rows), *per_cell)


def _take(backend: Backend, rows: Rows, cells: NDArray[np.integer] | None) -> Rows:
    return backend.to_host(rows, cells)
