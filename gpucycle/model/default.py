"""The default method: call the cycling cells, then place every cell about the middle of those."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.engine import Engine, Panel
from gpucycle.errors import GpucycleError, warn
from gpucycle.genes import canonical
from gpucycle.io.types import Labels
from gpucycle.model import evidence, mixture, sample
from gpucycle.model.axes import fit_axes, tabulate
from gpucycle.model.method import CUTS, PHASES, Batches, Placement, batch_sums, project, summarise
from gpucycle.model.moments import SCALE
from gpucycle.model.profile import Profile
from gpucycle.model.published import Published
from gpucycle.references import Reference

LEAST_DEPTH, _LEAST_TARGETED = 100, 20
"""Cells with fewer molecules are not scored."""
_DIM = 0.2
"""A cycling cell with this share of the usual marker count has half the weight in the fit."""
_AMPLE = 15
"""The expected marker count that parts shallow cells from deep ones: about 1,400 molecules."""
_ORIGIN_CELLS = 8
"""In a batch's origin that of the whole input counts as this many cells, as does the reference's in that."""


class Default:
    """``reference`` gives the axes, if the profile is not to; the profile still says which cells cycle."""

    exact = False
    least_weight = 0.1

    def __init__(
        self, profile: Profile, reference: Reference | None, center: tuple[float, float] | None
    ) -> None:
        self._center = np.array(center or (0.0, 0.0))
        self.reference_name, self.ids = (reference.name, reference.ids) if reference else ("builtin", None)
        self._given: NDArray[np.float64] | None = None
        self._published: Published | None = None
        if reference:
            profile, self._given = _join(profile, reference)
            self._published = Published(replace(reference, weights=self._given), center)
        self._profile, self.genes = profile, profile.genes

    def weight_found(self, present: NDArray[np.bool_]) -> float:
        """Both directions count: a panel of G2/M genes alone has no weight."""
        if self._published:
            return self._published.weight_found(present)
        information = self._profile.information(self._profile.cycling, self._profile.waves)
        part, whole = (np.linalg.det(information[slots].sum(axis=0)) for slots in (present, ...))
        return min(float(np.sqrt(max(part, 0) / whole)), float(self._markers_found(present)))

    def _markers_found(self, present: NDArray[np.bool_]) -> Any:
        level = self._profile.cycling * self._profile.marker
        return (present * level).sum(axis=-1) / level.sum()

    def place(
        self, engine: Engine, panel: Panel, batches: Batches, library: NDArray[np.float64]
    ) -> Placement:
        if self._published and self._markers_found(batches.present).min() < self.least_weight:
            warn(
                "The input lacks the human or mouse genes that tell cycling cells from resting ones, so "
                "every cell is taken to cycle, as in tricycle. The index is too high if many cells rest."
            )
            return self._published.place(engine, panel, batches, library)
        profile, n_batches = self._profile, len(batches.names)
        inputs = [slice(s.start, s.start + s.matrix.shape[0]) for s in engine.atlas.sources]
        targeted = [evidence.is_targeted(panel, cells) for cells in inputs]
        codes, scale, depth = _scored(
            engine, panel, batches.codes, library, zip(inputs, targeted, strict=True)
        )
        found = evidence.gather(engine, panel, profile, codes, batches.present, scale, depth)
        bins, frame, depths = np.empty(len(codes), np.int16), np.empty_like(codes), sample.depth_grid(depth)
        engine.fill(
            (bins, frame, scale), partial(_bin, grid=depths), found.counts, found.expected, depth, scale
        )
        fit, cycling = mixture.call(codes, n_batches, bins)

        clear = np.empty_like(cycling)
        engine.fill((cycling, clear), _clearly_cycling, cycling, found.counts, found.expected)
        cells, weight = sample.draw(clear, found.fingerprint, depth, panel.detected)
        del bins, depth  # Later arrays take their pages, which costs less than new ones.
        values = sample.logged(panel.take(cells), scale[cells])
        measured = found.measured[found.gene_set[codes[cells]]]
        described = sample.describe(values, weight, measured, frame[cells], depths, profile.cycling)
        partial_totals = all(targeted) and np.array_equal(library[cells], panel.totals[cells])
        axes = fit_axes(described, codes[cells], profile, self._given, sizes_in_doubt=partial_totals)
        frames = tabulate(axes, depths, found.measured).reshape(-1, 8)
        if len(found.measured) > 1:
            frame += (found.gene_set * np.int32(len(depths)))[codes]

        frames[:, [2, 5]] -= self._center
        x, y = project(panel, scale, frame, weights=axes.weights, frames=frames)
        origins, n_cycling, n_scored = self._origins(
            engine, frames[:, 6], n_batches, codes, clear, x, y, frame
        )
        del scale, clear
        (x, y, theta, spread), phase = summarise(
            engine, x, y, codes, frame, cycling, origins=origins, frames=frames, cuts=CUTS
        )
        if n_cycling.sum() < min(_ORIGIN_CELLS, 0.02 * sum(n_scored)):
            warn("Next to no cells cycle. θ is taken about the reference's origin, and means little at rest.")
        columns = {
            "cc_theta": theta,
            "cc_x": x,
            "cc_y": y,
            "cc_cycling": cycling,
            "cc_phase": Labels(phase, PHASES),
            "cc_proliferating": np.minimum(phase, phase >= PHASES.index("S"), dtype=np.int8),
            "cc_theta_sd": spread,
            "cc_marker_counts": found.counts,
            "cc_marker_expected": found.expected,
        }
        return Placement(columns, self._record(batches, fit, origins, n_cycling, n_scored))

    def _origins(self, engine: Engine, shrink: Any, n_batches: int, *per_cell: Any) -> Any:
        """The mean place of each batch's cycling cells, and their number. Shallow cells count for less."""
        sums = engine.sum_cells(partial(_sum_places, shrink=shrink, n_batches=n_batches), *per_cell)
        n_cycling, worth, places = sums[:, 0], sums[:, 1:2], sums[:, 2:4] + sums[:, :1] * self._center
        prior = _ORIGIN_CELLS * (worth.sum() / n_cycling.sum() if n_cycling.any() else 1)
        shared = places.sum(axis=0) / (worth.sum() + prior)
        return (places + prior * shared) / (worth + prior), n_cycling, sums[:, 4].astype(int).tolist()

    def _record(self, batches: Batches, fit: mixture.Fit, origins: Any, n_cycling: Any, n_scored: Any) -> Any:
        elsewhere = "other batches" if n_cycling.sum() >= _ORIGIN_CELLS else "reference"
        per_batch = {
            "batch": batches.names,
            "n_scored": n_scored,
            "origin": (origins + self._center).tolist(),
            "origin_from": ["cycling cells" if n >= _ORIGIN_CELLS else elsewhere for n in n_cycling],
            "cycling_fraction": fit.cycling.round(5).tolist(),
            "resting_level": fit.resting_level.round(3).tolist(),
            "active_level": fit.active_level.round(3).tolist(),
        }
        rows = [dict(zip(per_batch, row, strict=True)) for row in zip(*per_batch.values(), strict=True)]
        return {
            "batches": [row for row in rows if row["n_scored"]],
            "n_near_empty": int(np.count_nonzero(batches.codes >= 0)) - sum(n_scored),
            "phase_cuts": dict(zip(("S", "G2M", "G1"), CUTS.tolist(), strict=True)),
        }


def _bin(counts: Any, expected: Any, depth: Any, scale: Any, grid: Any) -> tuple[Any, Any, Any]:
    """Each cell's bin of the mixture, its step of depth, and the scale that takes its values to that step."""
    step, to_step = sample.to_steps(depth, grid)
    return mixture.encode(counts, expected), step, scale * to_step * SCALE


def _clearly_cycling(cycling: Any, counts: Any, expected: Any) -> tuple[Any, Any]:
    """Each cell's probability of cycling, and its weight in the axes and origins; NaN if it is not scored.

    Whether the dimmest cells are called cycling depends on the resting cells around them, and they lie far
    out. So they count for little, or the origin would follow those calls. Doubt about a shallow cell is the
    noise of counting, and its probability is a fair weight. A deep cell in doubt is more often of a resting
    type with high markers, so its probability is squared.
    """
    dimness = _DIM * (expected + 1) / (counts + 1)
    power = 2 - 1 / (1 + np.square(expected / _AMPLE))
    weight = cycling**power / (1 + np.square(np.square(dimness)))
    return np.where(np.isnan(counts), counts, cycling), weight


def _sum_places(codes: Any, clear: Any, x: Any, y: Any, frame: Any, shrink: Any, n_batches: int) -> Any:
    """By batch: the weighted sums of 1, shrinkage, x and y, and the number of scored cells."""
    cells = np.flatnonzero(clear >= sample.LEAST_WEIGHT)
    weight = clear[cells].astype(float)
    weighted = (weight * values for values in (1, shrink[frame[cells]], x[cells], y[cells]))
    return np.hstack([batch_sums(codes[cells], n_batches, *weighted), batch_sums(codes, n_batches, None)])


def _scored(
    engine: Engine, panel: Panel, codes: NDArray[np.int32], library: Any, inputs: Iterable[tuple[slice, bool]]
) -> tuple[Any, Any, Any]:
    """The batches without near-empty cells, each cell's molecules per count, and its depth in molecules."""
    scale, depth = np.empty(len(codes), np.float32), np.empty(len(codes), np.float32)
    for cells, targeted in inputs:
        own = (values[cells] for values in (codes, panel.totals, panel.detected, library))
        engine.fill((scale[cells], depth[cells]), partial(_to_molecules, targeted=targeted), *own)
    scored = scale > 0
    if scored.all():
        return codes, scale, depth
    if not scored.any():
        raise GpucycleError(
            f"No selected cell has the {LEAST_DEPTH} counts that it takes to be scored. Use the matrix of "
            "cells, not of empty droplets, with all its genes; or name the cells' whole totals with "
            "--library-size."
        )
    return np.where(scored, codes, np.int32(-1)), scale, np.where(scored, depth, depth[scored].min())


def _to_molecules(codes: Any, totals: Any, detected: Any, library: Any, targeted: bool) -> tuple[Any, Any]:
    scale, depth = evidence.to_molecules(totals, detected, library, targeted=targeted)
    scored = (codes >= 0) & (depth >= (_LEAST_TARGETED if targeted else LEAST_DEPTH))
    return np.where(scored, scale, np.float32(0)), depth


def _join(profile: Profile, reference: Reference) -> tuple[Profile, NDArray[np.float64]]:
    """A panel of the reference's genes and then the other markers, with the weights for all its slots."""
    row_of = {gene: row for row, gene in enumerate(profile.genes)}
    own_name = {canonical(human): own for own, human in reversed(reference.orthologs.items())}
    rows = [row_of.pop(canonical(reference.orthologs.get(gene, gene)), -1) for gene in reference.genes]
    added = [gene for gene, row in row_of.items() if profile.marker[row]]
    joined = profile.take(np.array(rows + [row_of[gene] for gene in added]))
    known = np.append(np.array(rows) >= 0, np.ones(len(added), bool))
    usual = np.median(profile.cycling)
    joined = replace(
        joined,
        genes=[*reference.genes, *(own_name.get(gene, gene) for gene in added)],
        cycling=np.where(known, joined.cycling, usual),
        resting=np.where(known, joined.resting, usual),
        waves=joined.waves * known[:, None],
        marker=joined.marker & known,
    )
    return joined, np.vstack([reference.weights, np.zeros((len(added), 2))])
