"""The one pass over all stored entries, by ``kernels/scan.cu``."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.gpu import nvcomp
from gpucycle.backends.gpu.feed import Batch, batches
from gpucycle.backends.gpu.kernels import BLOCK, WARP, blocks_for, launch
from gpucycle.backends.gpu.memory import within_memory
from gpucycle.backends.gpu.streams import lane
from gpucycle.backends.rows import Rows, ScanPlan, Selection
from gpucycle.io.types import Block

Scanned = tuple[list[Rows], NDArray[np.float64], NDArray[np.int32]]

_N_HITS, _STATUS, _FAULTY_ROW = 1, 2, 3  # the fields of a Report
_ENTRIES_PER_THREAD = 64  # at least, on average


def scan(block: Block, plan: ScanPlan) -> Scanned:
    """Read a block and check it. Return the rows of each selection, and each cell's total and gene count."""
    if nvcomp.is_wanted() and nvcomp.can_decode(block):
        with suppress(nvcomp.UnusualChunk):
            return within_memory(partial(_scan, block, plan, compressed=True))
    return within_memory(partial(_scan, block, plan, compressed=False))


def _scan(block: Block, plan: ScanPlan, n_parts: int, compressed: bool) -> Scanned:
    n_rows = block.stop - block.start
    pieces = iter(() if compressed else block.pieces())
    head = list(islice(pieces, 1))  # shows which device the matrix is on, if any
    with lane(head[0].data if head else None) as lent:
        pieces = nvcomp.pieces(block, lent, n_parts) if compressed else chain(head, pieces)
        totals, detected = cp.empty(n_rows, np.float64), cp.empty(n_rows, np.int32)
        counted = None if plan.counted is None else _bits(plan.counted)
        panels = [_GrowingPanel(selection, n_rows, on_host=n_parts > 1) for selection in plan.selections]
        row = 0
        for batch in batches(pieces, lent, n_parts):
            rows = slice(row, row + len(batch.indptr) - 1)
            _scan_batch(batch, plan, counted, panels, rows, totals[rows], detected[rows], block.start)
            row = rows.stop
        start = plan.first_cell + block.start
        return [panel.finish(start, totals) for panel in panels], totals.get(), detected.get()


def _scan_batch(
    batch: Batch,
    plan: ScanPlan,
    counted: Any,
    panels: list[_GrowingPanel],
    rows: slice,
    totals: Any,
    detected: Any,
    block_start: int,
) -> None:
    indptr, indices, data = cp.asarray(batch.indptr), batch.indices, batch.data
    n_rows, n_genes = np.uint32(len(totals)), np.uint32(plan.n_genes)
    n_threads = min(int(batch.indptr[-1]) // _ENTRIES_PER_THREAD + len(totals), WARP * len(totals))
    width = indices.itemsize + (data.itemsize if plan.stored_as_counted else 4)
    n_blocks = blocks_for(n_threads, 4 if width <= 8 else 3)  # RESIDENT in scan.cu: all run at once
    n_shares = n_blocks * BLOCK // WARP
    if not plan.stored_as_counted:
        linear = cp.empty(len(data), np.float32)
        undo = counted, np.float64(plan.values.log_scale), np.bool_(plan.values.kind == "recoverable")
        types = indices.dtype, data.dtype
        launch("linearise", types, n_blocks, indptr, indices, data, n_rows, n_genes, *undo, linear)
        data = linear
    types = indices.dtype, data.dtype
    step = 2**22 if len(data) > 2**22 else 1  # large batches of about one size share a block of the pool
    hits, hit_ends = cp.empty(-(-len(data) // step) * step, np.uint64), cp.empty(len(totals), np.uint32)
    reports = cp.empty((n_shares, 4), np.uint32)
    for panel in panels:
        arguments = indptr, indices, data, n_rows, n_genes, panel.wanted, totals, detected, hits, hit_ends
        launch("scan", types, n_blocks, *arguments, reports)
        found = reports.get()
        if found[:, _STATUS].any():
            seen = cp.empty(n_shares * len(panel.wanted), np.uint32)
            launch("rescan", types, n_blocks, *arguments, reports, seen)
            found = reports.get()
            if len(faults := found[found[:, _STATUS] != 0]):
                row = block_start + rows.start + int(faults[0, _FAULTY_ROW])
                raise plan.error(int(faults[0, _STATUS]), row)
        panel.add(rows, found[:, _N_HITS], indptr, n_rows, hits, hit_ends, reports)


class _GrowingPanel:
    def __init__(self, selection: Selection, n_rows: int, on_host: bool) -> None:
        self.selection, self.on_host = selection, on_host
        self.wanted = _bits(selection.slot_of >= 0)
        self.slot_of = cp.asarray(selection.slot_of)
        self.indptr = cp.zeros(n_rows + 1, np.int64)
        self.slots: list[Any] = []
        self.values: list[Any] = []
        self.used = 0

    def add(self, rows: slice, hits_by_share: NDArray[np.uint32], *scanned: Any) -> None:
        ends = np.cumsum(hits_by_share, dtype=np.uint32)
        slots, values = cp.empty(int(ends[-1]), self.selection.slot_type), cp.empty(int(ends[-1]), np.float32)
        places = cp.asarray(ends - hits_by_share), self.slot_of, np.int64(self.used), self.indptr[1:][rows]
        launch("pack", [slots.dtype], len(ends), *scanned, *places, slots, values)
        self.slots.append(slots.get() if self.on_host else slots)
        self.values.append(values.get() if self.on_host else values)
        self.used += len(slots)

    def finish(self, start: int, totals: Any) -> Rows:
        n_slots, slot_type = self.selection.n_slots, self.selection.slot_type
        if self.on_host and self.slots:
            slots, values = np.concatenate(self.slots), np.concatenate(self.values)
            return Rows(start, self.indptr.get(), slots, values, totals.get(), n_slots)
        slots, values = _joined(self.slots, slot_type), _joined(self.values, np.float32)
        return Rows(start, self.indptr, slots, values, totals, n_slots)


def _bits(flags: NDArray[np.bool_]) -> Any:
    packed = np.packbits(flags, bitorder="little")
    return cp.asarray(np.concatenate([packed, np.zeros(-len(packed) % 4, np.uint8)]).view(np.uint32))


def _joined(parts: list[Any], dtype: type) -> Any:
    """``cupy.concatenate`` by plain copies, which need no kernel compiled or loaded."""
    if len(parts) == 1:
        return parts[0]
    whole = cp.empty(sum(len(part) for part in parts), dtype)
    offset = 0
    for part in parts:
        (whole.data + offset).copy_from_device_async(part.data, part.nbytes)
        offset += part.nbytes
    return whole
