"""Whether a cell cycles, from its marker count.

A cell's *activity* is its true level of the markers, where 1 is that of an average cycling cell. It cycles if
its activity is above a fixed threshold. Counts are few, so two tables say what a count means at each depth.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from gpucycle.backends.tables import EXPECTED_PER_OCTAVE, FIRST_EXPECTED
from gpucycle.model.moments import Floats

THRESHOLD = 0.3
_RESTING, _CYCLING = (0.04, 0.9), (0.9, 0.65)
"""The median activity on each side of the threshold, and the standard deviation of its natural log."""
_MARKERS_PER_STEADY = 0.15
"""The expected count is itself counted, from steady genes, and is as noisy as this ratio implies."""
_GROUP = 100
"""The number of cells for which the score is tuned, and for which the gene list's own error is allowed."""
_N_ROWS, _N_COUNTS = 37, 97


@cache
def activity_table() -> Floats:
    """Expected counts by marker counts by 2: the log likelihood ratio of cycling to resting, and the score.

    A mean of probabilities is drawn towards their prior, and more so in shallow cells. The *score* is made to
    be averaged: of all functions of the count, its mean over a group has the least squared error as an
    estimate of the share that cycle. One cell's score can lie a little outside 0 to 1.
    """
    activity = THRESHOLD * np.exp(np.arange(-39.5, 30) / 10)
    cycles = activity > THRESHOLD
    prior = np.where(cycles, _log_normal(activity, *_CYCLING), _log_normal(activity, *_RESTING))
    prior /= 2 * np.where(cycles, prior[cycles].sum(), prior[~cycles].sum())

    mass = _count_probabilities(activity)
    weighted = mass * prior[:, None]
    if_cycling, if_resting = weighted[:, cycles].sum(axis=1), weighted[:, ~cycles].sum(axis=1)
    overall = if_cycling + if_resting
    probability = if_cycling / overall
    # Minimise the squared bias at each activity, plus the variance of a mean over _GROUP cells. The unknown
    # is the change from the probability, and each equation is divided by its count's frequency.
    normal = weighted.transpose(0, 2, 1) @ mass / overall[..., None]
    bias = cycles - (mass @ probability[..., None])[..., 0]
    pull = (bias[:, None] @ weighted)[:, 0] / overall
    change = np.linalg.solve((_GROUP - 1) * normal + np.eye(_N_COUNTS), (_GROUP - 1) * pull[..., None])
    return np.stack([np.log(if_cycling / if_resting), probability + change[..., 0]], axis=2)


def _log_normal(activity: Floats, median: float, spread: float) -> Floats:
    return np.exp(-0.5 * (np.log(activity / median) / spread) ** 2)


def _count_probabilities(activity: Floats) -> Floats:
    """Expected counts by activities by marker counts: negative binomials, with the tail in the last."""
    expected = 2 ** (FIRST_EXPECTED + np.arange(_N_ROWS) / EXPECTED_PER_OCTAVE)[:, None, None]
    mean, size = expected * activity[:, None], 1 / (_MARKERS_PER_STEADY / expected + 1 / _GROUP)
    count = np.arange(1, _N_COUNTS)
    steps = (count - 1 + size) / count * (mean / (mean + size))
    mass = np.cumprod(np.concatenate([(size / (mean + size)) ** size, steps], axis=2), axis=2)
    tail = 1 - mass.sum(axis=2)
    mass[..., -1] += np.where(tail > 1e-9, tail, 0)
    return np.maximum(mass, 1e-200)
