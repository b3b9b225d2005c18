"""Each group's figures, from its sums.

Every share is a plain mean over cells, so the groups of a table average to the figure for all cells.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.tables import ONE, GroupSum
from gpucycle.model.moments import Floats
from gpucycle.model.rules import PHASES

Sums = NDArray[np.int64]
"""A row for each group, with the columns of :class:`GroupSum`. Further columns are ignored."""
_Z = 1.959964


class Index(NamedTuple):
    value: Floats
    """The mean of the cells' index scores."""
    n: NDArray[np.int64]
    """The number of cells in that mean."""
    variance: Floats
    """The variance of the cells' scores."""


@np.errstate(invalid="ignore", divide="ignore")
def proliferative_index(sums: Sums, *, counted: bool) -> Index:
    """Each group's index. With ``counted``, it is tricycle's: the share of cells in the window of θ."""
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
    """Each group's 95% interval over its replicates, and their number. One replicate gives no interval.

    As in Korn and Graubard's interval for surveys, the spread of the replicates says how many independent
    cells a group is worth. ``whole`` has a value for each group, ``replicates`` one for each replicate in a
    group, and ``owner`` the group of each of those.
    """
    from scipy.special import stdtrit

    filled = replicates.n > 0
    owner, own, size = owner[filled], replicates.value[filled], replicates.n[filled]
    k, cells, total = (np.bincount(owner, values, len(index)) for values in (None, size, size * own))
    squares = np.bincount(owner, (size * (own - (total / cells)[owner])) ** 2, len(index))
    worth = np.fmin(index * (1 - index) / (squares / cells**2 * k / (k - 1)), whole.n)
    return *_wilson(index, np.maximum(worth, np.minimum(k, whole.n)), stdtrit(k - 1, 0.975)), k


def _within_bounds(scores: Floats, n: NDArray[np.int64]) -> Floats:
    """Each group's mean score, brought within 0 to 1 without changing the total over all groups.

    ``scores`` has each group's sum, and ``n`` its number of cells. The mean score of a few shallow cells can
    fall outside 0 to 1, and clipping it would change the total. So the same number of cells is taken from
    every group, or added to it, until the total is right. That hardly moves a large group.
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
