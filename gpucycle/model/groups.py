"""Each group's figures, from its sums. Every share is a plain mean over cells, so groups add up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.tables import ONE, GroupSum
from gpucycle.model.moments import Floats
from gpucycle.model.rules import PHASES

Sums = NDArray[np.int64]
"""Groups by :class:`GroupSum`. Further columns are ignored."""
_Z = 1.959964


class Index(NamedTuple):
    value: Floats
    """The mean of the cells' index scores."""
    n: NDArray[np.int64]
    """The cells that it is a mean over."""
    variance: Floats
    """Of one cell's score."""


@np.errstate(invalid="ignore", divide="ignore")
def proliferative_index(sums: Sums, *, counted: bool) -> Index:
    """With ``counted``, as in tricycle, it is the share of cells in the paper's window of θ."""
    if counted:
        share = sums[:, GroupSum.N_WINDOW] / sums[:, GroupSum.N_SCORED]
        return Index(share, sums[:, GroupSum.N_SCORED], share * (1 - share))
    n = sums[:, GroupSum.N_JUDGED]
    mean = sums[:, GroupSum.INDEX] / (ONE * n)
    return Index(mean, n, np.maximum(sums[:, GroupSum.INDEX_SQUARED] / (ONE * n) - mean**2, 0))


@np.errstate(invalid="ignore", divide="ignore")
def figures(sums: Sums, *, counted: bool) -> dict[str, NDArray[np.number]]:
    """The columns of ``groups.csv`` that follow from the kernels' sums, for the rows of one table."""
    own = proliferative_index(sums, counted=counted)
    cycling = _within_bounds(sums[:, GroupSum.SCORE] / ONE, sums[:, GroupSum.N_JUDGED])
    index = np.minimum(own.value, np.fmin(cycling, 1))
    low, high = _wilson(index, own.n, _Z)
    phases = sums[:, GroupSum.N_G0 : GroupSum.N_G2M + 1]
    n_placed = phases[:, 1:].sum(axis=1)
    shares = phases.T / phases.sum(axis=1)
    if not counted:  # Where no cell could be judged, G1 includes G0.
        shares[0, own.n == 0] = np.nan
    return {
        "n_cells": sums[:, GroupSum.N_CELLS],
        "n_scored": sums[:, GroupSum.N_SCORED],
        "cycling_fraction": cycling,
        "proliferative_index": index,
        "ci_low": np.maximum(low, 0),
        "ci_high": np.minimum(high, 1),
        "theta_window_fraction": sums[:, GroupSum.N_WINDOW] / sums[:, GroupSum.N_SCORED],
        **{f"fraction_{phase}": share for phase, share in zip(PHASES, shares, strict=True)},
        "marker_activity": sums[:, GroupSum.MARKERS] / sums[:, GroupSum.EXPECTED],
        "mean_x": sums[:, GroupSum.X] / (ONE * n_placed),
        "mean_y": sums[:, GroupSum.Y] / (ONE * n_placed),
    }


@np.errstate(invalid="ignore", divide="ignore")
def over_replicates(
    index: Floats, whole: Index, replicates: Index, owner: NDArray[np.integer]
) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """An interval of Korn and Graubard's kind, and each group's number of replicates. One gives no interval.

    The spread of its replicates says how many independent cells a group is worth. ``owner`` has the group
    of each replicate.
    """
    from scipy.special import stdtrit

    filled = replicates.n > 0
    owner, own, size = owner[filled], replicates.value[filled], replicates.n[filled]
    k, cells, total = (np.bincount(owner, values, len(index)) for values in (None, size, size * own))
    squares = np.bincount(owner, (size * (own - (total / cells)[owner])) ** 2, len(index))
    worth = np.fmin(index * (1 - index) / (squares / cells**2 * k / (k - 1)), whole.n)
    return *_wilson(index, np.maximum(worth, np.minimum(k, whole.n)), stdtrit(k - 1, 0.975)), k


def _within_bounds(scores: Floats, n: NDArray[np.int64]) -> Floats:
    """The shares from 0 to 1 that are nearest to the groups' mean scores, and have the same total.

    The mean score of a few shallow cells can fall outside 0 to 1. What clipping adds is taken back as the
    same number of cells from every group, which hardly moves a large one.
    """
    total, low, high = np.clip(scores.sum(), 0, n.sum()), -float(n.sum()), float(n.sum())
    if np.all((scores >= 0) & (scores <= n)):
        return scores / n
    for _ in range(60):
        shift = (low + high) / 2
        low, high = (shift, high) if np.clip(scores - shift, 0, n).sum() > total else (low, shift)
    return np.clip(scores - high, 0, n) / n


def _wilson(share: Floats, n: NDArray[np.number], z: Floats | float) -> tuple[Floats, Floats]:
    z2 = z**2 / n
    middle, half = share + z2 / 2, np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return np.minimum((middle - half) / (1 + z2), share), np.maximum((middle + half) / (1 + z2), share)
