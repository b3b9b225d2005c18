"""tricycle's method as published (Zheng et al. 2022): ``--preset tricycle``."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpucycle.engine import Engine, Panel
from gpucycle.io.types import Labels
from gpucycle.model.method import PHASES, WINDOW, Batches, Placement, batch_sums, project, summarise
from gpucycle.references import Reference

_RULE_OF_THUMB = np.array([0.5, 1.0, 1.75]) * np.pi
_AS_PROJECTED = np.array([[1.0, 0, 0, 0, 1, 0, 1, 0]])
"""The one frame of all cells."""


class Published:
    """Log-normalise within each batch, project, and centre on the batch's mean."""

    least_weight = 0.2

    def __init__(
        self, reference: Reference, center: tuple[float, float] | None, *, exact: bool = True
    ) -> None:
        self.exact = exact
        self.reference_name, self.genes, self.ids = reference.name, reference.genes, reference.ids
        self._weights = np.ascontiguousarray(reference.weights, float)
        self._center = np.array(center or (0.0, 0.0))

    def weight_found(self, present: NDArray[np.bool_]) -> float:
        return float(np.sum(self._weights[present] ** 2) / np.sum(self._weights**2))

    def place(
        self, engine: Engine, panel: Panel, batches: Batches, library: NDArray[np.float64]
    ) -> Placement:
        codes = batches.codes
        n_cells, total = batch_sums(codes, len(batches.names), None, library).T
        normalised = (codes >= 0) & (np.array(batches.kinds) != "logged")[codes]
        mean = total / np.maximum(n_cells, 1)
        scale = np.divide(mean[codes], library, out=np.ones(len(codes)), where=normalised)
        frame, cycling = np.zeros(len(codes), np.int32), np.ones(len(codes), np.float32)
        x, y = project(panel, scale, frame, weights=self._weights, frames=_AS_PROJECTED)
        origins = batch_sums(codes, len(n_cells), x, y) / np.maximum(n_cells, 1)[:, None] + self._center
        (x, y, theta, _), phase = summarise(
            engine, x, y, codes, frame, cycling, origins=origins, frames=_AS_PROJECTED, cuts=_RULE_OF_THUMB
        )
        in_window = (theta > WINDOW[0]) & (theta < WINDOW[1])
        columns = {
            "cc_theta": theta,
            "cc_x": x,
            "cc_y": y,
            "cc_cycling": np.full(len(codes), np.nan, np.float32),
            "cc_phase": Labels(phase, PHASES),
            "cc_proliferating": np.where(codes < 0, -1, in_window).astype(np.int8),
        }
        record = [
            {"batch": name, "n_scored": int(n), "origin": origin, "origin_from": "mean of the batch"}
            for name, n, origin in zip(batches.names, n_cells.tolist(), origins.tolist(), strict=True)
            if n
        ]
        return Placement(columns, {"batches": record})
