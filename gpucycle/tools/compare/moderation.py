"""How much replicates differ, learned from all conditions at once.

Two or three replicates say little of their own variance. So each condition's is drawn towards that of the
others, as in limma (Smyth 2004), after allowing for the number of cells in each replicate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from gpucycle.model.moments import Floats
from gpucycle.tools.compare.sums import Measured

Numbers = NDArray[np.intp]
_PRIOR_FREEDOM = 2.0 ** np.arange(1, 9)
"""How many replicates the other conditions may be worth. The likeliest of these is taken."""
_ROUNDS, _TINY = 12, 1e-12


class Spread(NamedTuple):
    """A replicate of ``n`` cells has the variance ``ratio * (per_cell / n + between)``."""

    per_cell: Floats
    """Conditions by measures, as are ``ratio`` and ``freedom``."""
    between: Floats
    """For each measure, what a replicate usually adds of its own: the effect of a well or a donor."""
    ratio: Floats
    freedom: Floats
    """The degrees of freedom of ``ratio``: the condition's own, and those that it borrows."""
    most_freedom: float
    """Those of all conditions together."""


def sum_by(codes: Numbers, values: Floats, n: int) -> Floats:
    return np.column_stack([np.bincount(codes, column, n) for column in values.T])


def _mean_of(codes: Numbers, values: Floats) -> Floats:
    """For each row, the mean of the rows that share its code."""
    return sum_by(codes, values, 0)[codes] / np.bincount(codes)[codes, None]


def without_replicate_effects(values: Floats, condition: Numbers, replicate: Numbers) -> tuple[Floats, float]:
    """Take out what a donor or plate adds to all its conditions. Also, the share of freedom that is left."""
    for _ in range(_ROUNDS):
        values = values - _mean_of(replicate, values - _mean_of(condition, values))
    within = len(values) - len(np.unique(condition))
    return values, (within - len(np.unique(replicate)) + 1) / within


@np.errstate(invalid="ignore", divide="ignore")
def moderated(own: Measured, condition: Numbers, n_conditions: int, share_of_freedom: float) -> Spread:
    def total(values: Floats) -> Floats:
        return sum_by(condition, values, n_conditions)

    sizes, k = own.n[:, None].astype(np.float64), np.bincount(condition, minlength=n_conditions)[:, None]
    per_cell = total(sizes * own.variance) / total(sizes)
    sampling, freedom = per_cell * total(1 / sizes) / k, np.maximum(k - 1, 0) * share_of_freedom
    observed = np.nan_to_num(total((own.value - _mean_of(condition, own.value)) ** 2) / freedom, posinf=0)
    some, most = freedom[:, 0] > 0, float(freedom.sum())
    between = np.maximum((freedom * (observed - sampling))[some].sum(axis=0) / most, 0)
    ratio = np.nan_to_num(observed / (sampling + between + _TINY))
    scale, borrowed = _fit_prior(ratio[some], freedom[some], most - most / some.sum())
    posterior = (borrowed * scale + freedom * ratio) / (borrowed + freedom)
    return Spread(per_cell, between, posterior, borrowed + freedom, most)


def _fit_prior(ratio: Floats, freedom: Floats, most: float) -> tuple[Floats, Floats]:
    """For each measure, the likeliest scale and denominator's freedom of an F distribution of the ratios."""
    prior, squares = np.minimum(_PRIOR_FREEDOM, most)[:, None, None], freedom * ratio
    scale = np.ones((len(prior), 1, ratio.shape[1]))
    for _ in range(_ROUNDS):
        weighted = squares * (prior + freedom) / (prior + squares / scale)
        scale = np.maximum(weighted.sum(axis=1, keepdims=True) / freedom.sum(), _TINY)
    likelihood = (
        -betaln(freedom / 2, prior / 2)
        - freedom / 2 * np.log(prior * scale)
        - (prior + freedom) / 2 * np.log1p(squares / (prior * scale))
    )
    best = likelihood.sum(axis=1).argmax(axis=0)
    return scale[best, 0, np.arange(len(best))], prior[best, 0, 0]
