"""Find the middle of the ring that a batch's cycling cells lie on.

Cells may crowd anywhere on the ring, so an arrest does not move its middle. A whole ring fixes the middle
well, and an arc hardly at all, which leaves it at the reference's. The fit is the mode of a posterior, found
by expectation-maximisation on the batch's histogram.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends.tables import ERROR_VARIANCES, REACH, SIDE
from gpucycle.model.moments import Floats

OFFSET = 0.35
"""The standard deviation of a protocol's offset from the reference's origin, along each axis."""
RADIUS, RADIUS_SD = 0.9, 0.3
"""The usual radius, and its standard deviation between kinds of cell."""
THICKNESS = 0.45
"""The standard deviation of cells' true places about the ring, as a share of its radius."""
WORTH = 20
"""Against the prior, no batch weighs more than this many cells without noise. No cycle is exactly a circle,
so a great many cells on one arc must not be allowed to move the middle far."""
EVEN = 0.05
"""The share of cells that are taken to be spread evenly round the ring, whatever the rest do."""
ROUNDS = 40
_POINTS = np.exp(2j * np.pi * np.arange(16) / 16)
_COS, _SIN = _POINTS.real, _POINTS.imag
_BINS = REACH[:, None, None] * ((np.arange(SIDE)[:, None] + 0.5) * 2 / SIDE - 1)


def fit_rings(places: NDArray[np.integer], stretch: float) -> Floats:
    """A row for each batch, with the x and y of its ring's middle, and the radius.

    ``places`` has the batches' histograms, as in ``Survey``. The ring is a mixture of Gaussians at 16 evenly
    spaced points, whose shares are fitted too.
    """
    counts = places.astype(float)
    precise = counts.sum(axis=(2, 3)) @ (1 / (1 + ERROR_VARIANCES / RADIUS**2))
    counts /= (1 + precise / WORTH)[:, None, None, None]
    prior, prior_precision = np.array([0, 0, RADIUS]), np.array([OFFSET, OFFSET, RADIUS_SD]) ** -2.0
    ring = np.tile(prior, (len(counts), 1))
    shares = np.full((len(counts), 1, 1, len(_POINTS)), 1 / len(_POINTS))
    for _ in range(ROUNDS):
        # Axes: batch, error class, bin, point of the ring. A Gaussian is the product of its two marginals.
        x, y, radius = ring.T[..., None, None, None]
        noise = ERROR_VARIANCES[:, None, None]
        var_x, var_y = (
            (THICKNESS * radius) ** 2 + noise * stretch,
            (THICKNESS * radius) ** 2 + noise / stretch,
        )
        along_x = shares * np.exp(-0.5 * (_BINS - x - radius * _COS) ** 2 / var_x)
        along_y = np.exp(-0.5 * (_BINS - y - radius * _SIN) ** 2 / var_y)
        ratio = counts / (along_x @ along_y.swapaxes(2, 3) + 1e-12)
        cells_x, cells_y = along_x * (ratio @ along_y), along_y * (ratio.swapaxes(2, 3) @ along_x)

        # With the cells shared among the points, the middle and the radius follow by weighted least squares.
        normal, target = np.tile(np.diag(prior_precision), (len(ring), 1, 1)), prior_precision * prior
        for axis, (weight, wave) in enumerate([(cells_x / var_x, _COS), (cells_y / var_y, _SIN)]):
            design = np.zeros((len(wave), 3))
            design[:, axis], design[:, 2] = 1, wave
            normal += design.T @ (weight.sum(axis=(1, 2))[..., None] * design)
            target = target + (weight * _BINS).sum(axis=(1, 2)) @ design
        ring = np.linalg.solve(normal, target[..., None])[..., 0]
        ring[:, 2] = np.maximum(ring[:, 2], RADIUS - 2 * RADIUS_SD)
        at_points = cells_x.sum(axis=(1, 2), keepdims=True) + 1e-12
        shares = (1 - EVEN) * at_points / at_points.sum(axis=3, keepdims=True) + EVEN / len(_POINTS)
    return ring
