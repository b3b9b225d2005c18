"""The task that reads one block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import load_backend
from gpucycle.backends.rows import Rows, ScanPlan, Selection
from gpucycle.engine.spill import Shelf, Spilled
from gpucycle.io.types import Block

if TYPE_CHECKING:
    from gpucycle.atlas import Source

Columns = Sequence[NDArray[np.integer]]
"""For each source of the atlas, the column of each chosen gene, or -1."""


@dataclass(frozen=True)
class Tap:
    """Genes to take from a read.

    With ``reduce``, each block's rows go to ``reduce(rows, *per_cell)`` on the host, with that block's part
    of each array, and only its result is kept. Without, they are kept as a panel.
    """

    columns: Columns
    reduce: Callable[..., Any] | None = None
    per_cell: Sequence[NDArray[Any]] = ()


class Scanned(NamedTuple):
    """A block's scan. For each tap, either its result is in ``reduced`` or its rows are in ``kept``."""

    totals: NDArray[np.float64]
    detected: NDArray[np.int32]
    reduced: list[Any]
    kept: list[Rows | Spilled | None]


def plan_scan(source: Source, columns: Sequence[NDArray[np.integer]]) -> ScanPlan:
    selections = [Selection.of(np.asarray(chosen), source.matrix.shape[1]) for chosen in columns]
    where = source.location or "the AnnData"
    return ScanPlan(where, source.matrix.name, source.start, source.values, source.genes.counted, selections)


def scan_block(
    device: str, block: Block, plan: ScanPlan, reducers: Sequence[Any], shelf: Shelf | None
) -> Scanned:
    """``reducers`` has, for each selection, None to keep its rows, or a function and its other arguments."""
    backend = load_backend(device)
    selected, totals, detected = backend.scan(block, plan)
    scanned = Scanned(totals, detected, [None] * len(reducers), [None] * len(reducers))
    for tap, (rows, reducer) in enumerate(zip(selected, reducers, strict=True)):
        if reducer:
            reduce, per_cell = reducer
            scanned.reduced[tap] = reduce(backend.to_host(rows), *per_cell)
        else:
            rows = backend.keep(rows)
            scanned.kept[tap] = shelf.put(rows) if shelf else rows
    return scanned


def sums_of(scanned: Scanned) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    return scanned.totals, scanned.detected


def reduced_of(scanned: Scanned, tap: int) -> Any:
    return scanned.reduced[tap]
