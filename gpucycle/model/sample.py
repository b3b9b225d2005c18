"""A bounded sample of the cycling cells, which does not depend on the order of cells."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.engine import Rows
from gpucycle.model.moments import moments

_SIZE = 2_000
LEAST_WEIGHT = 0.02
_STEPS_PER_OCTAVE = 6
_PRIOR_CELLS = 3
"""The reference's level of a gene counts as this many cells."""


def depth_grid(depth: NDArray[np.float32]) -> NDArray[np.float64]:
    """The depths that tables are made for: steps from the shallowest cell to the deepest."""
    first, last = _nearest_step(np.array([depth.min(), depth.max()]))
    return 2 ** (np.arange(first, last + 1) / _STEPS_PER_OCTAVE)


def to_steps(depth: NDArray[np.float32], grid: NDArray[np.float64]) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """Each cell's step of the grid, and the factor that takes its molecules there."""
    step = np.clip(_nearest_step(depth) - _nearest_step(grid[:1]), 0, len(grid) - 1)
    return step, grid.astype(np.float32)[step] / depth


def _nearest_step(depth: NDArray[Any]) -> NDArray[np.int32]:
    return np.rint(np.log2(depth) * _STEPS_PER_OCTAVE).astype(np.int32)


def draw(weight: NDArray[np.float32], *traits: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Priority sampling, by a hash of each cell's 32-bit ``traits``. Returns cells and their weights.

    Copies of a cell are drawn as one. The weights sum to no more than the cells that were drawn.
    """
    cells = np.flatnonzero(weight >= LEAST_WEIGHT)
    if len(cells) <= _SIZE:
        return cells, weight[cells].astype(float)
    key = np.zeros(len(cells), np.uint32)
    for trait in traits:
        key += trait[cells].view(np.uint32)
        for _ in range(2):
            key ^= key >> 15
            key *= np.uint32(0x9E3779B1)
    own = weight[cells]
    priority = key.astype(np.float32) / own
    limit = 2.0**32 * _SIZE / own.sum(dtype=float)
    while True:
        drawn = np.flatnonzero(priority <= limit)
        _, first, copies = np.unique(key[drawn], return_index=True, return_counts=True)
        if 2 * len(first) >= _SIZE or len(drawn) == len(cells):
            break
        limit *= 2
    order = np.argsort(first)
    drawn, copies = drawn[first[order]], copies[order]
    stands_for = np.maximum(own[drawn], 2.0**32 / limit) * copies
    return cells[drawn], stands_for * min(len(drawn) / stands_for.sum(), 1)


class Sample(NamedTuple):
    """Cells by slots, less what each gene's level leads one to expect at the cell's depth."""

    residuals: NDArray[np.float64]
    weight: NDArray[np.float64]
    """Of each cell."""
    measured: NDArray[np.float64]
    """Cells by slots: how far the value counts."""
    level: NDArray[np.float64]
    """Each gene's share of these cells' molecules."""
    slope: NDArray[np.float64]
    """Each gene's moments, averaged over the cells."""
    variance: NDArray[np.float64]


def logged(rows: Rows, scale: NDArray[Any]) -> NDArray[np.float64]:
    """Cells by slots: the values that are projected. ``scale`` is ``SCALE`` times molecules per count."""
    values = np.zeros((len(rows), rows.n_slots))
    cell = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
    values[cell, rows.slots] = np.log2(rows.values * scale.astype(float)[cell] + 1)
    return values


def describe(
    values: NDArray[np.float64],
    weight: NDArray[np.float64],
    measured: NDArray[np.float64],
    step: NDArray[Any],
    depths: NDArray[np.float64],
    prior: NDArray[np.float64],
) -> Sample:
    """Fit each gene's level, starting from ``prior``, to cells whose depths are ``depths[step]``."""
    used, step = np.unique(step, return_inverse=True)
    at_step = np.zeros((len(used), len(step)))
    at_step[step, np.arange(len(step))] = weight
    cells = at_step @ measured
    share = at_step.sum(axis=1, keepdims=True) / weight.sum() if len(used) else 1.0
    log_depth = np.log(depths[used] if len(used) else depths[len(depths) // 2 :][:1])[:, None]
    cells = (cells if len(used) else np.zeros((1, len(prior)))) + _PRIOR_CELLS * share
    log_level = np.log(prior)
    expected = moments(log_depth + log_level)
    total = weight @ (values * measured) + _PRIOR_CELLS * (share * expected.mean).sum(axis=0)
    for _ in range(5):  # Newton's method on the log of the mean, which is close to linear
        mean, slope = ((cells * moment).sum(axis=0) for moment in expected[:2])
        log_level += np.log(total / mean) * mean / slope
        expected = moments(log_depth + log_level)
    slope, variance = ((cells * moment).sum(axis=0) / cells.sum(axis=0) for moment in expected[1:])
    residuals = (values - expected.mean[step]) * measured
    return Sample(residuals, weight, measured, np.exp(log_level), slope, variance)
