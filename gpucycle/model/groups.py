"""Each group's figures, from the per-cell columns alone."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Backend
from gpucycle.io.types import Labels
from gpucycle.model import mixture
from gpucycle.model.method import CUTS, PHASES, WINDOW

_Z = 1.959964
_CELLS_AT_ONCE = 2**15
"""Few enough for NumPy's temporaries to stay in cache."""
_N_ANGLES, _N_SPREADS, _WIDEST = 256, 64, np.pi / np.sqrt(3)


class GroupFigures:
    """Prepares the ``cc_`` columns once, for any number of groupings.

    With the marker columns, each group's cycling fraction is fitted to its own cells, and its index adds up
    their probabilities. Without them, as under ``--preset tricycle``, the index is the paper's count.
    """

    def __init__(self, cells: Mapping[str, Any], replicate: Labels | None, backend: Backend) -> None:
        theta = cells["cc_theta"]
        in_window = (theta > WINDOW[0]) & (theta < WINDOW[1])
        self._state = ((cells["cc_phase"].codes + 1) * 2 + in_window).astype(np.int16)
        self._backend, self._replicate = backend, replicate
        self._evidence = None
        if "cc_marker_counts" in cells:
            bins, marks = self._evidence = np.empty(len(theta), np.int16), np.empty((len(theta), 2), np.uint8)
            for first in range(0, len(theta), _CELLS_AT_ONCE):
                own = slice(first, first + _CELLS_AT_ONCE)
                bins[own] = mixture.encode(cells["cc_marker_counts"][own], cells["cc_marker_expected"][own])
                marks[own, 0] = _past_g1(theta[own], cells["cc_theta_sd"][own])
                marks[own, 1] = np.fmax(cells["cc_cycling"][own] * 255 + 0.5, 0)

    def __call__(self, group: NDArray[np.int32], n_groups: int) -> dict[str, NDArray[Any]]:
        """The numeric columns of ``groups.csv``. Cells of group -1 count in nothing."""
        with np.errstate(invalid="ignore", divide="ignore"):
            counts, n, cycling, index, doubt = self._estimate(group, n_groups)
            low, high = _wilson(index, n, _Z)
            low, high = index - np.hypot(index - low, _Z * doubt), index + np.hypot(high - index, _Z * doubt)
            replicates = {}
            if self._replicate is not None:
                wide_low, wide_high, replicates["n_replicates"] = self._by_replicate(
                    group, n_groups, index, n
                )
                low, high = np.minimum(low, wide_low), np.maximum(high, wide_high)
            shares = counts[:, 1:].sum(axis=2).T / n
            return {
                "n_cells": counts.sum(axis=(1, 2)),
                "n_scored": n,
                "cycling_fraction": cycling,
                "proliferative_index": index,
                "ci_low": np.maximum(low, 0),
                "ci_high": np.minimum(high, 1),
                "theta_window_fraction": counts[:, :, 1].sum(axis=1) / n,
                **{f"fraction_{phase}": share for phase, share in zip(PHASES, shares, strict=True)},
                **replicates,
            }

    def _estimate(self, group: NDArray[np.int32], n_groups: int) -> tuple[NDArray[Any], ...]:
        """Counts by phase and window, cells scored, cycling fraction, index, and its non-binomial error."""
        counts = self._backend.count_groups(group, self._state, n_groups, 10).reshape(n_groups, 5, 2)
        n = counts[:, 1:].sum(axis=(1, 2))
        if self._evidence is None:
            return counts, n, np.full(n_groups, np.nan), counts[:, :, 1].sum(axis=1) / n, np.zeros(n_groups)
        fit = mixture.fit(group, n_groups, *self._evidence)
        return (
            counts,
            n,
            fit.cycling,
            fit.proliferating,
            np.sqrt(fit.doubt) * fit.proliferating / (fit.cycling + 1e-300),
        )

    def _by_replicate(self, group: NDArray[np.int32], n_groups: int, index: Any, n: Any) -> tuple[Any, ...]:
        """The interval of Korn and Graubard's kind, and each group's replicates. One replicate gives none.

        The spread of the replicates' indices says how many independent cells a group is worth.
        """
        from scipy.special import stdtrit

        assert self._replicate is not None
        width, counted = len(self._replicate.categories), (group >= 0) & (self._replicate.codes >= 0)
        keys = (group.astype(np.int64) * width + self._replicate.codes)[counted]
        pair = np.full(len(group), -1, np.int32)
        if n_groups * width <= 2**24:
            occurs = np.bincount(keys, minlength=1) > 0
            pairs, pair[counted] = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[keys]
        else:
            pairs, pair[counted] = np.unique(keys, return_inverse=True)
        _, size, _, own, _ = self._estimate(pair, len(pairs))
        owner, own, size = (values[size > 0] for values in (pairs // max(width, 1), own, size))
        k, cells, total = (np.bincount(owner, values, n_groups) for values in (None, size, size * own))
        squares = np.bincount(owner, (size * (own - (total / cells)[owner])) ** 2, n_groups)
        worth = np.fmin(index * (1 - index) / (squares / cells**2 * k / (k - 1)), n)
        return *_wilson(index, np.maximum(worth, np.minimum(k, n)), stdtrit(k - 1, 0.975)), k


def _wilson(share: Any, n: Any, z: Any) -> tuple[Any, Any]:
    z2 = z**2 / n
    middle, half = share + z2 / 2, np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return np.minimum((middle - half) / (1 + z2), share), np.maximum((middle + half) / (1 + z2), share)


def _past_g1(theta: NDArray[np.float32], spread: NDArray[np.float32]) -> NDArray[np.uint8]:
    """255 times the probability that a cell, if it cycles, is in S, G2 or M."""
    row = np.fmin(spread * np.float32(_N_SPREADS / _WIDEST), _N_SPREADS - 1).astype(np.int16)
    column = np.fmin(theta * np.float32(_N_ANGLES / (2 * np.pi)), _N_ANGLES - 1).astype(np.int16)
    return _window_table().ravel()[(row * _N_ANGLES + column).astype(np.intp)]


@cache
def _window_table() -> NDArray[np.uint8]:
    """Spreads by angles. The error of θ is taken as von Mises, matched to the angle of a noisy point."""
    angles = (np.arange(_N_ANGLES) + 0.5) * 2 * np.pi / _N_ANGLES
    clarity = ((np.arange(_N_SPREADS)[:, None] + 0.5) * _WIDEST / _N_SPREADS) ** -2 - _WIDEST**-2
    error = np.exp(np.sqrt(clarity * (clarity + 1)) * (np.cos(angles - angles[0]) - 1))
    start, _, end = CUTS
    inside = (angles >= start) & (angles < end)
    shifted = inside[(np.arange(_N_ANGLES)[:, None] + np.arange(_N_ANGLES)) % _N_ANGLES]
    return np.rint(255 * (error @ shifted) / error.sum(axis=1, keepdims=True)).astype(np.uint8)
