"""Count the panel's markers; normalise, log and project it. Twin of ``kernels/project.cu``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from gpucycle.backends.rows import Rows


def count_markers(
    rows: Rows, scale: NDArray[np.float32], depth: NDArray[np.float32], table: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each cell's marker count and fingerprint as two rows, and the slots that any cell has counts in.

    With ``t = table[slot]``, the count is ``sum(min(count * scale, t[0] + t[1] * depth))`` and the
    fingerprint ``sum(t[2])``. A cell of scale 0 gets zeros and counts in nothing.
    """
    out, seen = np.zeros((2, len(rows)), np.float32), np.zeros(rows.n_slots, bool)
    _count_markers(rows.indptr, rows.slots, rows.values, scale, depth, table, out, seen)
    return out, seen


def project(
    rows: Rows,
    scale: NDArray[np.float64],
    weights: NDArray[np.float64],
    frame: NDArray[np.int32],
    frames: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Each cell's x and y, as two rows.

    With ``(u, v) = sum(log2(count * scale + 1) * weights[slot])`` and ``f = frames[frame]``, they are
    ``f[0] * u + f[1] * v + f[2]`` and ``f[3] * u + f[4] * v + f[5]``. ``frames`` has eight columns.
    """
    out = np.empty((2, len(rows)))
    _project(rows.indptr, rows.slots, rows.values, scale, weights, frame, frames, out)
    return out


@njit(cache=True, nogil=True)
def _count_markers(
    indptr: Any, slots: Any, values: Any, scale: Any, depth: Any, table: Any, out: Any, seen: Any
) -> None:
    for cell in range(len(scale)):
        own_scale, own_depth = np.float64(scale[cell]), np.float64(depth[cell])
        if own_scale == 0:
            continue
        count = fingerprint = 0.0
        for k in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            slot = slots[k]
            count += min(values[k] * own_scale, table[slot, 0] + table[slot, 1] * own_depth)
            fingerprint += table[slot, 2]
            seen[slot] = True
        out[0, cell], out[1, cell] = count, fingerprint


@njit(cache=True, nogil=True)
def _project(
    indptr: Any, slots: Any, values: Any, scale: Any, weights: Any, frame: Any, frames: Any, out: Any
) -> None:
    for cell in range(len(scale)):
        u = v = 0.0
        once = math.log2(scale[cell] + 1)  # most counts are 1
        for k in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            level = once if values[k] == 1 else math.log2(values[k] * scale[cell] + 1)
            u += level * weights[slots[k], 0]
            v += level * weights[slots[k], 1]
        f = frame[cell]
        out[0, cell] = frames[f, 0] * u + frames[f, 1] * v + frames[f, 2]
        out[1, cell] = frames[f, 3] * u + frames[f, 4] * v + frames[f, 5]
