"""The share of a group's cells that cycle, from each cell's marker count.

A cell's count is Poisson, with the count expected of an average cycling cell of its depth times the cell's
*activity*. Activity is log-normal and low in resting cells. In cycling cells it has two log-normal parts: one
about 1, and a dim one for G1. A *shape* fixes the three levels and the share of dim cells. The cycling share
is fitted under every shape of a grid, and the fits are averaged by their posterior weight. No shape depends
on depth, so the share does not either.
"""

from __future__ import annotations

import math
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

# For each part: its grid, the middle and width of the prior on that, and the spread of its log activity.
_RESTING, _RESTING_PRIOR, _RESTING_SPREAD = (
    (0.03, 0.04, 0.054, 0.073, 0.098, 0.15, 0.22),
    (0.047, 0.25),
    0.6,
)
_ACTIVE, _ACTIVE_PRIOR, _ACTIVE_SPREAD = (0.55, 0.8, 1.05, 1.4, 2.2, 3.6), (1.15, 0.28), 0.34
_DIM_SHARES, _DIM_PRIOR, _DIM_SPREAD = (0.015, 0.19, 0.4, 0.65), (0.18, 0.11), 0.47
_DIM_LEVEL, _DIM_POWER = 0.25, 0.5
_HIGHEST_RESTING = 0.11
"""Against the active level, where that is over 1, as it is when totals leave out most genes."""
_PURE = 0.2
"""The prior probability that no cell of a group cycles, and again that all do."""
_CELLS_FOR_SHAPE = 600
"""More cells than this do not sharpen the choice of shape: no shape is exactly right."""
_TILT = -0.2, 5.5
"""The origin is the mean of the cycling cells, so a tail of dim cells leaves more than half of them on its
S, G2 and M side. The prior log odds of that side are a line in the share of cells above the mean log
activity, less a half. They matter for cells too shallow to show their own side."""
_SURE = 0.75, 0.9
"""A group of dim cells alone, such as a cell line's G1 cluster, looks like a resting one with much ambient
RNA. Only its batch can tell. So as its cells' mean probability of cycling rises through this range, that
takes over from a lower fit."""
_EDGE = 1e-6

_COUNT_EDGES = np.append(np.arange(12), np.round(12 * 1.13 ** np.arange(36)))
_COUNT_BIN = np.searchsorted(_COUNT_EDGES, np.arange(_COUNT_EDGES[-1] + 1), "right").astype(np.int16) - 1
_LEAST_EXPECTED, _BINS_PER_OCTAVE, _N_EXPECTED = 1 / 8, 3, 31
_HIGHEST_ACTIVITY = 6


class Fit(NamedTuple):
    """One value for each group; NaN where it has no cells."""

    cycling: NDArray[np.float64]
    proliferating: NDArray[np.float64]
    """The mean of its cells' probabilities of cycling and being past G1."""
    doubt: NDArray[np.float64]
    """The variance of ``cycling`` beyond the binomial, from cells and shapes that cannot be told apart."""
    resting_level: NDArray[np.float64]
    active_level: NDArray[np.float64]


def encode(counts: NDArray[np.float32], expected: NDArray[np.float32]) -> NDArray[np.int16]:
    """Each cell's bin of marker count and expected count, or -1 where these are NaN."""
    octaves = np.log2(np.fmax(expected / _LEAST_EXPECTED, 1))
    row = np.minimum(octaves * _BINS_PER_OCTAVE + 0.5, _N_EXPECTED - 1).astype(np.int16)
    column = _COUNT_BIN.take(np.fmin(counts + 0.5, len(_COUNT_BIN) - 1).astype(np.intp))
    return np.where(np.isnan(counts), -1, row * len(_COUNT_EDGES) + column)


def fit(group: NDArray[np.int32], n_groups: int, bins: NDArray[np.int16], marks: NDArray[np.uint8]) -> Fit:
    """Fit each group on its own. Group or bin -1 is left out.

    A cell's two marks are 255 times its probability of being past G1 if it cycles, and of cycling as
    :func:`call` gave it.
    """
    return _run(group, n_groups, bins, marks, np.empty(0, np.float32))


def call(group: NDArray[np.int32], n_groups: int, bins: NDArray[np.int16]) -> tuple[Fit, NDArray[np.float32]]:
    """As :func:`fit`, with each cell's probability of cycling given its group; 0 if it is left out."""
    probability = np.zeros(len(bins), np.float32)
    return _run(group, n_groups, bins, np.zeros((len(bins), 2), np.uint8), probability), probability


def _run(group: Any, n_groups: int, bins: Any, marks: Any, probability: Any) -> Fit:
    figures = np.full((len(Fit._fields), n_groups), np.nan)
    tables = _tables()
    n_bins, n_shapes = tables[0].shape
    sorting = np.zeros(n_groups + 2, np.int64), np.empty(len(group), np.uint32)
    by_bin = np.zeros((n_bins, 3), np.int64), np.empty(n_bins, np.int64), np.empty(n_bins)
    by_shape = np.empty((3, n_shapes), np.float32), np.empty((4, n_shapes))
    _fit_groups(group, bins, marks, tables, sorting, by_bin, by_shape, figures, probability)
    return Fit(*figures)


@cache
def _tables() -> tuple[Any, ...]:
    """Bins by shapes: the cycling to resting likelihood ratio, the resting log likelihood, and the shapes."""
    rest, active, dim = np.array(
        [s for s in product(_RESTING, _ACTIVE, _DIM_SHARES) if s[0] <= _HIGHEST_RESTING * max(s[1], 1)]
    ).T
    distance = np.log(active / _ACTIVE_PRIOR[0]) / _ACTIVE_PRIOR[1]
    log_prior = -0.5 * (
        (np.log(rest / _RESTING_PRIOR[0] / np.maximum(active / 1.4, 1)) / _RESTING_PRIOR[1]) ** 2
        + np.minimum(distance**2, 6)
        + ((dim - _DIM_PRIOR[0]) / _DIM_PRIOR[1]) ** 2
    )
    log_activity = np.arange(-6, 2.5, 0.06)[:, None]

    def log_normal(mean: Any, spread: float) -> Any:
        density = np.exp(-0.5 * ((log_activity - np.log(mean)) / spread + spread / 2) ** 2)
        return density / density.sum(axis=0)

    resting = log_normal(rest, _RESTING_SPREAD)
    cycling = (1 - dim) * log_normal(active, _ACTIVE_SPREAD)
    cycling += dim * log_normal(_DIM_LEVEL * active**_DIM_POWER, _DIM_SPREAD)
    above_mean = 1 / (1 + np.exp(((log_activity * cycling).sum(axis=0) - log_activity) / 0.1))
    tilt = _TILT[0] + _TILT[1] * ((above_mean * cycling).sum(axis=0) - 0.5)
    expected = _LEAST_EXPECTED * 2 ** (np.arange(_N_EXPECTED) / _BINS_PER_OCTAVE)[:, None]
    middles = (_COUNT_EDGES + np.append(_COUNT_EDGES[1:] - 1, _COUNT_EDGES[-1])) / 2
    counts = np.minimum(middles, _HIGHEST_ACTIVITY * expected + 4)
    log_mass = counts[..., None] * log_activity.T - expected[..., None] * np.exp(log_activity.T)
    log_mass = log_mass.reshape(counts.size, -1)
    mass = np.exp(np.maximum(log_mass - log_mass.max(axis=1, keepdims=True), -100))
    if_cycling = mass @ cycling
    ratio = np.clip(if_cycling / (mass @ resting), 1e-12, 1e12)
    # Resting activity is the more spread, so far out it would win again. More markers must not mean rest.
    ratio = np.maximum.accumulate(ratio.reshape(*counts.shape, -1), axis=1).reshape(ratio.shape)
    return (
        ratio.astype(np.float32),
        np.log(if_cycling / ratio),
        np.stack([log_prior, np.log(rest), np.log(active), tilt]),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _fit_groups(
    group: Any,
    bins: Any,
    marks: Any,
    tables: Any,
    sorting: Any,
    by_bin: Any,
    by_shape: Any,
    figures: Any,
    probability: Any,
) -> None:
    (ends, by_group), (tally, used, posterior) = sorting, by_bin
    n_groups, n_bins = figures.shape[1], len(used)
    for cell in range(len(group)):
        if group[cell] >= 0 and bins[cell] >= 0:
            ends[group[cell] + 2] += 1
    for g in range(n_groups):
        ends[g + 2] += ends[g + 1]
    for cell in range(len(group)):
        if group[cell] >= 0 and bins[cell] >= 0:
            by_group[ends[group[cell] + 1]] = cell
            ends[group[cell] + 1] += 1

    for g in range(n_groups):
        cells = by_group[ends[g] : ends[g + 1]]
        if not len(cells):
            continue
        called = called_past_g1 = np.int64(0)
        for cell in cells:
            b, mark, chance = bins[cell], np.int64(marks[cell, 0]), np.int64(marks[cell, 1])
            called += chance
            called_past_g1 += chance * mark
            tally[b, 0] += 1
            tally[b, 1] += mark
            tally[b, 2] += mark * (255 - mark)
        n_used = 0
        for b in range(n_bins):
            used[n_used] = b
            n_used += tally[b, 0] > 0
        _fit_group(used[:n_used], tally, len(cells), tables, by_shape, figures[:, g], posterior)
        in_batch = called / (255 * len(cells))
        if in_batch > figures[0, g]:
            trust = min(max((in_batch - _SURE[0]) / (_SURE[1] - _SURE[0]), 0.0), 1.0)
            missed, past_g1 = in_batch - figures[0, g], called_past_g1 / (255**2 * len(cells))
            figures[0, g] += trust * missed
            figures[1, g] += trust * min(max(past_g1 - figures[1, g], 0.0), missed)
            figures[2, g] *= 1 - trust
        if len(probability):
            for cell in cells:
                probability[cell] = posterior[bins[cell]]
        for b in used[:n_used]:
            tally[b, 0] = tally[b, 1] = tally[b, 2] = 0


@njit(cache=True, nogil=True, error_model="numpy")
def _fit_group(
    used: Any, tally: Any, n: int, tables: Any, by_shape: Any, figures: Any, posterior: Any
) -> None:
    """Every inner loop runs over the shapes, so that it is vectorised."""
    (ratio, log_resting, shapes), (narrow, wide) = tables, by_shape
    n_shapes, one = ratio.shape[1], np.float32(1)
    share, slope, bend = narrow[0], narrow[1], narrow[2]
    share[:] = 0.3
    for _ in range(30):  # Newton's method, kept inside (0, 1); the log likelihood is concave in the share
        slope[:], bend[:] = 0, 1e-9
        for b in used:
            cells = np.float32(tally[b, 0])
            for s in range(n_shapes):
                score = (ratio[b, s] - one) / (one - share[s] + share[s] * ratio[b, s])
                slope[s] += cells * score
                bend[s] += cells * score * score
        gain = 0.0
        for s in range(n_shapes):
            old = np.float64(share[s])
            new = min(max(old + slope[s] / bend[s], old / 10, _EDGE), 1 - (1 - old) / 10, 1 - _EDGE)
            gain = max(gain, slope[s] * (new - old))
            share[s] = new
        if gain < 0.03:
            break

    wide[:] = 0
    none, every, mixed, weight = wide[0], wide[1], wide[2], wide[3]
    for b in used:
        for s in range(n_shapes):
            none[s] += tally[b, 0] * log_resting[b, s]
            every[s] += tally[b, 0] * _log(ratio[b, s])
            mixed[s] += tally[b, 0] * _log(one - share[s] + share[s] * ratio[b, s])
    best = -np.inf
    for s in range(n_shapes):
        width = 1 / (1 + math.sqrt(bend[s] / (2 * math.pi)) + abs(slope[s]))  # of the likelihood's peak
        top = max(mixed[s], every[s], 0.0)
        as_mixed = (1 - 2 * _PURE) * width * math.exp(mixed[s] - top)
        as_every = _PURE * math.exp(every[s] - top)
        total = as_mixed + as_every + _PURE * math.exp(-top)
        weight[s] = (none[s] + top + math.log(total)) * min(1, _CELLS_FOR_SHAPE / n) + shapes[0, s]
        mixed[s], every[s], best = as_mixed / total, as_every / total, max(best, weight[s])
    total = 0.0
    for s in range(n_shapes):
        weight[s] = math.exp(weight[s] - best)
        total += weight[s]

    cycling = square = all_cycle = log_rest = log_active = tilt = marked = 0.0
    for s in range(n_shapes):
        w, p = weight[s] / total, np.float64(share[s])
        binomial = p * (1 - p) / n
        variance = min(1 / bend[s], 10 * (binomial + 1 / n**2))
        cycling += w * (mixed[s] * p + every[s])
        square += w * (mixed[s] * (p * p + max(variance - binomial, 0.0)) + every[s])
        all_cycle += w * every[s]
        log_rest += w * shapes[1, s]
        log_active += w * shapes[2, s]
        tilt += w * shapes[3, s]
        mixed[s] *= w
    for b in used:
        for s in range(n_shapes):
            part = share[s] * ratio[b, s]
            weight[s] = mixed[s] * (part / (one - share[s] + part))
        posterior[b] = min(all_cycle + _sum(weight), 1.0)
        marked += posterior[b] * (tally[b, 1] + tilt * tally[b, 2] / 255)
    figures[0], figures[1] = cycling, min(marked / (255 * n), cycling)
    figures[2], figures[3], figures[4] = (
        max(square - cycling**2, 0.0),
        math.exp(log_rest),
        math.exp(log_active),
    )


@njit(cache=True, nogil=True, forceinline=True, error_model="numpy")
def _log(x: Any) -> Any:
    """The natural log of a positive float32, to 1e-6, in a form that is vectorised as ``math.log`` is not."""
    bits = np.float32(x).view(np.int32)
    power = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # leaves a factor between √½ and √2
    rest = np.int32(bits - (power << np.int32(23))).view(np.float32)
    z = (rest - np.float32(1)) / (rest + np.float32(1))
    series = np.float32(2) + z * z * (np.float32(2 / 3) + z * z * np.float32(2 / 5))
    return np.float32(power) * np.float32(math.log(2)) + z * series


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _sum(values: Any) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
