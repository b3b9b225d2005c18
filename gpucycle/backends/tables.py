"""What the per-cell kernels are given and return. ``docs/method.md`` has their equations.

A *unit* is a set of cells of one input that were measured in one way, so that they share a list of genes and
a batch. Within a block, units are numbered from 0, and unit -1 marks a cell that is not scored.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.rows import DeviceArray

ONE = 2**16
"""Sums over cells are integers, in steps of 1 / ONE, so that the order of adding changes nothing."""


class Role(IntEnum):
    """Which of a cell's counts a gene adds to."""

    NONE = 0
    STEADY = 1
    MARKER = 2
    MEIOTIC = 3


class Weighing(NamedTuple):
    """How to reduce a cell's counts of the reference's genes to a few sums."""

    role: NDArray[np.uint8]
    """The :class:`Role` of each slot."""
    weights: NDArray[np.float64]
    """Slots by 3: what a gene's logged count adds to the cell's ``LEVEL``, ``U`` and ``V``."""
    most_per_gene: float
    """A cell is scaled down until its detected genes have at most this many molecules on average."""
    largest_share: float
    """No gene counts for more than one molecule plus this share of its role's count."""
    meiotic_share: float
    """A cell is meiotic if it has this many meiotic molecules for each marker molecule."""
    least_total: float
    least_known: float
    """A cell is scored if it has ``least_total`` molecules, or ``least_known`` of the reference's genes."""


class Sum(IntEnum):
    """The rows of a block's sums, which have a column for each cell."""

    STEADY = 0
    MARKERS = 1
    DEPTH = 2
    """The cell's total, or its given library size, in molecules."""
    LEVEL = 3
    U = 4
    V = 5


class UnitSum(IntEnum):
    """The columns of the totals that weighing gives for each unit."""

    N_SCORED = 0
    N_NEAR_EMPTY = 1
    N_FOREIGN = 2
    STEADY = 3
    MARKERS = 4
    DEPTH = 5


class PerCell(NamedTuple):
    """Numbers that stay with their block."""

    values: DeviceArray
    """Float32, with a column for each cell, and the rows of :class:`Sum` or of :class:`Evidence`."""
    unit: DeviceArray
    """Int32."""


class Weighed(NamedTuple):
    sums: PerCell
    totals: NDArray[np.int64]
    """Units by :class:`UnitSum`. Molecules are rounded to whole numbers for each cell."""
    seen: NDArray[np.bool_]
    """Units by slots: whether any scored cell has a count."""


FIRST_LEVEL, LEVELS_PER_OCTAVE, N_LEVELS = -2, 2, 28
"""The rows of a frame are for a ``LEVEL`` of ``2 ** (FIRST_LEVEL + row / LEVELS_PER_OCTAVE)``."""


class Frames(NamedTuple):
    """For each unit, how its cells' sums become evidence, given the genes that it measured."""

    expected: NDArray[np.float64]
    """Units by 3: the expected marker count is ``e[0] * STEADY + e[1] * DEPTH + e[2]``."""
    maps: NDArray[np.float64]
    """Units by levels by 7. With ``m`` interpolated at the cell's level, ``u = U / LEVEL`` and
    ``v = V / LEVEL``, x is ``m[0] * u + m[1] * v + m[2]``, y is ``m[3] * u + m[4] * v + m[5]``, and their
    error is ``m[6]``."""


class Evidence(IntEnum):
    """The rows of a block's evidence, which has a column for each cell."""

    MARKERS = 0
    EXPECTED = 1
    X = 2
    Y = 3
    ERROR = 4


FIRST_EXPECTED, EXPECTED_PER_OCTAVE = -2, 4
"""Row ``r`` of the activity table is for an expected count of
``2 ** (FIRST_EXPECTED + r / EXPECTED_PER_OCTAVE)``, and column ``c`` for a marker count of ``c``."""


class Rules(NamedTuple):
    """How evidence becomes a cell's calls. They are the same for all cells of a run."""

    activity: NDArray[np.float64]
    """Rows by columns by 2: the log likelihood ratio of cycling to resting, and the cycling score."""
    clear: float
    """The log likelihood ratio from which a cell takes part in finding its batch's origin."""
    fixed_log_odds: float
    """The prior log odds of cycling in the index score, which are the same in every batch."""
    stretch: float
    """The variance of x is the squared error times this, and that of y the squared error over it."""
    precision: tuple[float, float]
    """One over the variance of cycling cells' true x and y. With 0, cells are not drawn to the origin."""
    lean: float
    dim: tuple[float, float, float]
    """A cell's x is drawn to ``lean * log(usual / a)``, where ``a`` is its activity kept between ``least``
    and ``most``. These three are ``least``, ``usual`` and ``most``."""
    cuts: tuple[float, float, float]
    """The angles at which S, G2M and G1 begin."""
    window: tuple[float, float]
    """The angles between which tricycle calls a cell proliferating."""
    shift: tuple[float, float] = (0.0, 0.0)
    """The user's move of the origin, which is taken from x and y last."""


class Verdict(IntEnum):
    """How much the data of a unit can say."""

    ANGLE = 0
    """Only θ."""
    PHASE = 1
    """Also a phase from θ, in which G1 includes G0."""
    CYCLING = 2
    """Also whether the cell cycles."""


SIDE, N_ERRORS = 24, 5
ERROR_VARIANCES = 0.03 * 4.0 ** np.arange(N_ERRORS)
REACH = 2.4 + 2 * np.sqrt(ERROR_VARIANCES)
"""A batch's histogram has a square of SIDE by SIDE bins for each class of error. A cell's class is that of
the nearest variance on a log scale. The square reaches this far from (0, 0), and its edges take the rest."""


class BatchSum(IntEnum):
    """The columns of the sums that calibrate a batch."""

    N_JUDGED = 0
    SCORE = 1
    N_CLEAR = 2
    X = 3
    Y = 4


class Survey(NamedTuple):
    sums: NDArray[np.int64]
    """Batches by :class:`BatchSum`."""
    places: NDArray[np.int32]
    """Batches by error classes by x by y: the clearly cycling cells."""


class Placing(NamedTuple):
    """For each unit, its batch's calibration."""

    origin: NDArray[np.float64]
    log_odds: NDArray[np.float64]
    """Of cycling, before a cell's own markers are seen."""
    verdict: NDArray[np.uint8]


class Call(IntEnum):
    """The rows of a block's calls, which have a column for each cell."""

    THETA = 0
    X = 1
    Y = 2
    CYCLING = 3
    THETA_SD = 4
    SCORE = 5
    INDEX = 6
    """The index score: the probability of cycling under fixed odds if θ is in S, G2 or M, and else 0."""


class GroupSum(IntEnum):
    """The columns of a group's sums. Those that are not counts of cells are in steps of 1 / ONE."""

    N_CELLS = 0
    N_SCORED = 1
    N_WINDOW = 2
    N_G0 = 3
    N_G1 = 4
    N_S = 5
    N_G2M = 6
    N_JUDGED = 7
    SCORE = 8
    INDEX = 9
    INDEX_SQUARED = 10
    MARKERS = 11
    EXPECTED = 12
    X = 13
    """Over the cells called G1, S or G2M, as is Y."""
    Y = 14


class Finished(NamedTuple):
    """A block's results, on the host. A cell that is not scored has NaN and phase -1."""

    evidence: NDArray[np.float32]
    calls: NDArray[np.float32]
    phase: NDArray[np.int8]
    sums: NDArray[np.int64]
    """Groups by :class:`GroupSum`."""
