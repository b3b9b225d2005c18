"""Centre, take the angle, call the phase and count by group. Twin of ``kernels/summarise.cu``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray


def summarise(
    x: NDArray[np.float64],
    y: NDArray[np.float64],
    batch: NDArray[np.int32],
    frame: NDArray[np.int32],
    cycling: NDArray[np.float32],
    origins: NDArray[np.float64],
    frames: NDArray[np.float64],
    cuts: NDArray[np.float64],
) -> tuple[NDArray[np.float32], NDArray[np.int8]]:
    """Return x, y, θ and its standard deviation as four rows, and the phase code.

    With ``f = frames[frame]``, the origin is ``f[6] * origins[batch]``, and at a distance r from it θ has the
    variance ``1 / (f[7] * r² + 3 / π²)``. ``cuts`` are the angles where S, G2M and G1 begin, and a cell with
    ``cycling`` under a half is G0. A cell of batch -1 gets NaN and -1.
    """
    placed, phase = np.empty((4, len(x)), np.float32), np.empty(len(x), np.int8)
    _summarise(x, y, batch, frame, cycling, origins, frames, cuts, placed, phase)
    return placed, phase


def count_groups(group: NDArray[np.int32], state: NDArray[np.int16], n_groups: int, n_states: int) -> Any:
    """Count the cells of each group in each state. Group -1 is left out."""
    counts = np.zeros((n_groups, n_states), np.int64)
    _count_groups(group, state, counts)
    return counts


@njit(cache=True, nogil=True)
def _summarise(
    x: Any,
    y: Any,
    batch: Any,
    frame: Any,
    cycling: Any,
    origins: Any,
    frames: Any,
    cuts: Any,
    placed: Any,
    phase: Any,
) -> None:
    for cell in range(len(x)):
        b, f = batch[cell], frame[cell]
        if b < 0:
            placed[0, cell] = placed[1, cell] = placed[2, cell] = placed[3, cell] = np.nan
            phase[cell] = -1
            continue
        dx, dy = x[cell] - frames[f, 6] * origins[b, 0], y[cell] - frames[f, 6] * origins[b, 1]
        theta = math.atan2(dy, dx)
        theta += 2 * math.pi * (theta < 0)
        if np.float32(theta) >= 2 * math.pi:
            theta = 0.0
        placed[0, cell], placed[1, cell], placed[2, cell] = dx, dy, theta
        placed[3, cell] = 1 / math.sqrt(frames[f, 7] * (dx * dx + dy * dy) + 3 / math.pi**2)
        past_g1 = (theta < cuts[2]) * ((theta >= cuts[0]) + (theta >= cuts[1]))
        phase[cell] = (cycling[cell] >= 0.5) * (1 + past_g1)


@njit(cache=True, nogil=True)
def _count_groups(group: Any, state: Any, counts: Any) -> None:
    for cell in range(len(group)):
        if group[cell] >= 0:
            counts[group[cell], state[cell]] += 1
