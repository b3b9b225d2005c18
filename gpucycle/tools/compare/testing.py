"""Test each condition of one group against its baseline, over cells or over replicates."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import xlogy

from gpucycle.model.moments import Floats
from gpucycle.tools.compare.moderation import Spread, moderated, sum_by, without_replicate_effects
from gpucycle.tools.compare.sums import Measured

FEWEST_CELLS = 10
"""A sample with fewer cells (cycling cells, for θ) is left out of that test."""
FEWEST_CONDITIONS = 5
"""It takes this many conditions with replicates to learn how much replicates usually differ."""
_EQUAL = 1e-12
Numbers = NDArray[np.intp]


class Tests(NamedTuple):
    """A row for each condition. Those from ``mean_baseline`` on have a column for each measure."""

    test: NDArray[np.object_]
    n_baseline: NDArray[np.int64]
    n_condition: NDArray[np.int64]
    mean_baseline: Floats
    mean_condition: Floats
    ci_low: Floats
    ci_high: Floats
    p_value: Floats

    @classmethod
    def blank(cls, n_conditions: int, n_measures: int) -> Tests:
        counts, figures = (
            np.zeros((2, n_conditions), np.int64),
            np.full((5, n_conditions, n_measures), np.nan),
        )
        return cls(np.full(n_conditions, None), *counts, *figures)

    @property
    def difference(self) -> Floats:
        return self.mean_condition - self.mean_baseline

    @np.errstate(invalid="ignore", divide="ignore")
    def conclude(self, rows: Numbers, variance: Floats, freedom: Floats) -> None:
        """Fill in the intervals and p-values of some rows, from the variances of their differences."""
        difference, error = self.difference[rows], np.sqrt(variance)
        reach = error * stats.t.isf(0.025, freedom)
        self.ci_low[rows], self.ci_high[rows] = difference - reach, difference + reach
        p = 2 * stats.t.sf(np.abs(difference) / error, freedom)
        self.p_value[rows] = np.where(np.abs(difference) < _EQUAL, 1, p)


def over_cells(own: Measured, baseline: Measured) -> Tests:
    """Each sample is a whole condition, and has its ``baseline`` in the same row."""
    tests = Tests.blank(*own.value.shape)
    tests.n_baseline[:], tests.n_condition[:] = baseline.n, own.n
    tests.mean_baseline[:], tests.mean_condition[:] = baseline.value, own.value
    rows = np.flatnonzero(np.minimum(own.n, baseline.n) >= FEWEST_CELLS)
    a, b = baseline.take(rows), own.take(rows)
    n_a, n_b = a.n[:, None], b.n[:, None]
    # Welch's variance is too low where a small sample happens to lack a rare phase, and Student's where it
    # happens to have several such cells. The larger of the two is safe in both cases.
    pooled = ((n_a - 1) * a.variance + (n_b - 1) * b.variance) / (n_a + n_b - 2)
    variance = np.maximum(pooled / n_a + pooled / n_b, a.variance / n_a + b.variance / n_b)
    tests.test[rows] = "cells"
    tests.conclude(rows, variance, n_a + n_b - 2.0)
    return tests


@np.errstate(invalid="ignore", divide="ignore")
def g_test(shares: Tests) -> Floats:
    """The likelihood-ratio test of two rows of counts. Pearson's is misled by one cell in a rare phase."""
    sizes = np.stack([shares.n_baseline, shares.n_condition])[:, :, None]
    counts = sizes * np.stack([shares.mean_baseline, shares.mean_condition])
    expected = sizes * counts.sum(axis=0) / sizes.sum(axis=0)
    statistic = 2 * (xlogy(counts, counts) - xlogy(counts, expected)).sum(axis=(0, 2))
    p = stats.chi2.sf(statistic, np.maximum(np.count_nonzero(counts.sum(axis=0), axis=1) - 1, 1))
    return np.where(shares.test == "cells", p, np.nan)


def simes(p: Floats) -> Floats:
    """One p-value for each row of tests. A joint test would need more replicates than measures."""
    joined = stats.false_discovery_control(np.nan_to_num(p, nan=1), axis=1).min(axis=1)
    return np.where(np.isnan(p).all(axis=1), np.nan, joined)


@np.errstate(invalid="ignore", divide="ignore")
def over_replicates(
    measured: Measured, condition: Numbers, replicate: Numbers, baseline: int, *, paired: bool
) -> Tests:
    """Test one group's samples. Their conditions rise from 0, and ``baseline`` is -1 if it is absent."""
    n_conditions, kept = int(condition[-1]) + 1, np.flatnonzero(measured.n >= FEWEST_CELLS)
    own, condition = measured.take(kept), condition[kept]
    replicate = np.unique(replicate[kept] if paired else kept, return_inverse=True)[1]
    in_baseline = np.flatnonzero(condition == baseline)
    partner = np.full(len(kept), -1)
    partner[replicate[in_baseline]] = in_baseline
    partner = partner[replicate]

    n_own, n_both = (
        np.bincount(some, minlength=n_conditions) for some in (condition, condition[partner >= 0])
    )
    n_single = n_own + len(in_baseline) - 2 * n_both
    borrowing = np.count_nonzero(n_own >= 2) >= FEWEST_CONDITIONS
    pairs = (n_both > 0) & ((n_single == 0) | (n_both >= np.maximum(3, n_single)))
    if borrowing:  # as where every plate has the baseline, and a condition is on a few of them
        pairs |= (n_both == n_own) & (n_own >= 2)
    used = ~pairs[condition] | (partner >= 0)

    def mean(values: Floats) -> Floats:
        return sum_by(condition[used], values[used], n_conditions) / tests.n_condition[:, None]

    def baseline_mean(values: Floats) -> Floats:
        whole = values[in_baseline].sum(axis=0) / len(in_baseline)
        return np.where(pairs[:, None], mean(values[partner]), whole)

    tests = Tests.blank(n_conditions, own.value.shape[1])
    tests.n_condition[:] = np.where(pairs, n_both, n_own)
    tests.n_baseline[:] = np.where(pairs, n_both, len(in_baseline))
    tests.mean_condition[:], tests.mean_baseline[:] = mean(own.value), baseline_mean(own.value)
    testable = (np.minimum(tests.n_baseline, tests.n_condition) >= 2) & (np.arange(n_conditions) != baseline)
    tests.test[testable] = np.where(pairs, "paired", "Welch")[testable]

    for kind in (True, False) if borrowing else ():
        rows = np.flatnonzero(testable & (pairs == kind))
        if not len(rows):
            continue
        values, freedom = (
            without_replicate_effects(own.value, condition, replicate) if kind else (own.value, 1)
        )
        if freedom <= 0:
            continue
        spread = moderated(own._replace(value=values), condition, n_conditions, freedom)
        # If nothing changed, the condition's cells vary as the baseline's do, whatever these few show.
        per_cell = np.fmax(spread.per_cell[rows], spread.per_cell[baseline])
        inverse = 1 / own.n[:, None]
        a = _of_mean(spread, baseline, spread.per_cell[baseline], baseline_mean(inverse)[rows])
        b = _of_mean(spread, rows, per_cell, mean(inverse)[rows])
        a, b = a / tests.n_baseline[rows, None], b / tests.n_condition[rows, None]
        welch = (a + b) ** 2 / (a**2 / spread.freedom[baseline] + b**2 / spread.freedom[rows])
        tests.conclude(rows, a + b, np.fmin(welch, spread.most_freedom))
        tests.test[rows], testable[rows] = "moderated paired" if kind else "moderated", False

    for row in np.flatnonzero(testable):
        samples = np.flatnonzero((condition == row) & used)
        first = own.value[partner[samples] if pairs[row] else in_baseline]
        tests.ci_low[row], tests.ci_high[row], tests.p_value[row] = _t_test(
            first, own.value[samples], pairs[row]
        )
    return tests


def _of_mean(spread: Spread, rows: Numbers | int, per_cell: Floats, inverse_size: Floats) -> Floats:
    """The variance of one replicate's value. It is never less than the choice of cells alone would give."""
    sampling = per_cell * inverse_size
    return np.maximum(spread.ratio[rows] * (sampling + spread.between), sampling)


def _t_test(first: Floats, second: Floats, paired: bool) -> tuple[Floats, Floats, Floats]:
    """The interval and the p-value. Replicates that are all alike give none, unless nothing changed."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        done = stats.ttest_rel(second, first) if paired else stats.ttest_ind(second, first, equal_var=False)
        low, high = done.confidence_interval()
    alike = (np.ptp(second - first, 0) if paired else np.ptp(first, 0) + np.ptp(second, 0)) < _EQUAL
    unchanged = np.where(np.abs(second[0] - first[0]) < _EQUAL, 1, np.nan)
    return (
        np.where(alike, np.nan, low),
        np.where(alike, np.nan, high),
        np.where(alike, unchanged, done.pvalue),
    )
