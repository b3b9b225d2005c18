"""The controls that every data set carries: marker genes and total counts along θ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucycle import stats
from gpucycle.engine import Panel
from gpucycle.errors import warn
from gpucycle.genes import canonical
from gpucycle.stats._loess import rough_fit

MARKERS = {
    "G1/S": ("CCNE2", "DTL", "MCM6", "PCNA"),
    "S": ("RRM2", "ESCO2", "ATAD2"),
    "G2": ("CDK1", "TOP2A", "UBE2C"),
    "M": ("CCNB1", "CDC20", "CCNB2"),
}
"""Well-known genes, in the order in which they should peak."""
_SAMPLE, _FEWEST, _CURVE_POINTS = 4_000, 30, 49
_DEPTH_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def diagnose(
    panel: Panel, genes: Sequence[str], cells: Mapping[str, Any], *, published: bool
) -> dict[str, Any]:
    """The ``diagnostics`` of ``run.json``. θ is judged on cycling cells, or on all if ``published``."""
    theta, totals = cells["cc_theta"], cells["cc_total_counts"]
    scored = theta == theta
    judged = scored if published else cells["cc_cycling"] >= 0.5
    chosen = np.flatnonzero(judged)
    depths = totals[:: len(totals) // 100_000 + 1]
    depths = np.sort(depths[scored[:: len(totals) // 100_000 + 1]])
    total_umi = stats.diagnose_total_umi(theta, totals, cells=judged)
    if published and total_umi and (total_umi["weak_fall"] or total_umi["crowded"]):
        warn(
            "tricycle's own check of total counts along θ fails. If most cells rest, θ is the angle of noise "
            "and the index is too high: use the default preset."
        )
    sample = chosen[:: len(chosen) // _SAMPLE + 1]
    return {
        "n_scored": int(np.count_nonzero(scored)),
        "n_cycling": None if published else len(chosen),
        "depth_quantiles": {
            str(q): float(depths[int(q * len(depths))]) for q in _DEPTH_QUANTILES if len(depths)
        },
        "total_umi": total_umi,
        "markers": _marker_curves(panel, genes, sample, theta, totals) if len(sample) >= _FEWEST else [],
    }


def _marker_curves(
    panel: Panel, genes: Sequence[str], sample: NDArray[np.intp], theta: NDArray[Any], totals: NDArray[Any]
) -> list[dict[str, Any]]:
    """Each marker's periodic fit of log2 counts at the median depth, at angles from 0 to 2π inclusive."""
    markers = [(phase, gene) for phase, names in MARKERS.items() for gene in names]
    number = {gene: i for i, (_, gene) in enumerate(markers)}
    marker_of = np.array([number.get(canonical(gene), len(markers)) for gene in genes])
    rows = panel.take(sample)
    counts = np.zeros((len(sample), len(markers) + 1))
    counts[np.repeat(np.arange(len(sample)), np.diff(rows.indptr)), marker_of[rows.slots]] = rows.values
    depth = totals[sample]
    levels = np.log2(counts[:, :-1] * (np.sort(depth)[len(depth) // 2] / depth)[:, None] + 1)
    fit = rough_fit(theta[sample].astype(float), levels, _CURVE_POINTS)
    return [
        {
            "gene": gene,
            "phase": phase,
            "peak": round(float(fit.peak[i]), 4),
            "r2": round(float(fit.r2[i]), 4),
            "curve": fit.curve[:, i].round(4).tolist(),
        }
        for i, (phase, gene) in enumerate(markers)
        if np.count_nonzero(counts[:, i]) >= 10 and np.isfinite(fit.r2[i])
    ]
