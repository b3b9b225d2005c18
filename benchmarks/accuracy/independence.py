"""Does a cell's answer depend on what else is in the run?"""

from __future__ import annotations

from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks.accuracy import data, scores
from benchmarks.accuracy.bench import HELA, LINES, PARTLY, SORTED, Bench, figures

Rows = list[dict[str, Any]]


def _calls(result: Any) -> Any:
    return result.cells["cc_phase"].to_numpy(object)


def _in_parts(bench: Bench, adata: AnnData, labels: Any, **options: Any) -> tuple[Any, dict[str, float]]:
    """Each cell's phase, and each part's index, with the cells of each label annotated on their own."""
    calls, index = np.empty(adata.n_obs, object), {}
    for label in sorted(set(labels)):
        result = bench.gpucycle(adata[labels == label].copy(), **options)
        calls[labels == label], index[label] = _calls(result), figures(result)[0, 1]
    return calls, index


def alone(bench: Bench) -> Rows:
    """Sorted cells with each phase annotated alone, and each set left out of all learning"""
    rows = []
    for name in SORTED:
        adata = bench.read(name)
        truth = adata.obs["phase_truth"].to_numpy(object)
        calls, index = _in_parts(bench, adata, truth, reference=bench.without(name))
        learned = _in_parts(bench, adata, truth)[0]
        rows.append(
            {
                "set": name,
                "phase accuracy": scores.phase_accuracy(calls, truth),
                **{f"index of {phase}": index[phase] for phase in scores.SORTED_PHASES},
                "accuracy, set not left out": scores.phase_accuracy(learned, truth),
            }
        )
    return [*rows, {"set": "mean", **pd.DataFrame(rows).mean(numeric_only=True)}]


def cut_lines(bench: Bench) -> Rows:
    """A line cut into its own called phases: the share of calls that each part keeps when it is run alone"""
    rows = []
    for name in [*LINES, HELA, PARTLY[0]]:
        adata = bench.read(name)
        calls = _calls(whole := bench.gpucycle(adata))
        kept = [np.mean(_in_parts(bench, adata, calls, calibration=c)[0] == calls) for c in (None, whole)]
        rows.append({"set": name, "kept": kept[0], "with --calibration": kept[1]})
    return rows


def arms(bench: Bench) -> Rows:
    """The move of a control's index beside an arm four times as large, arrested in one phase"""
    rows, rng = [], np.random.default_rng(0)
    for name in [*SORTED, *LINES]:
        adata = bench.read(name)
        whole = bench.gpucycle(adata)
        phases = adata.obs["phase_truth"].to_numpy(object) if name in SORTED else _calls(whole)
        row, worst = {"set": name, "index": figures(whole)[0, 1]}, 0.0
        for phase in scores.SORTED_PHASES:
            arrested = data.resample(adata[phases == phase], 4 * adata.n_obs, rng)
            both = data.stack({"control": AnnData(adata.X, var=adata.var), "drug": arrested}, "arm")
            plain, controlled = (
                figures(bench.gpucycle(both, groupby="arm", control=control))[1, 1] - row["index"]
                for control in (None, "arm == 'control'")
            )
            row[f"arrest in {phase}"], worst = plain, max(worst, abs(controlled))
        rows.append(row | {"largest with --control": worst})
    return rows


def studies(bench: Bench) -> Rows:
    """Cycling fraction and index, less those of the same cells alone and with all genes"""
    sets = {name: bench.read(name) for name in (PARTLY[0], HELA, PARTLY[3], SORTED[0])}
    for adata in sets.values():
        adata.var_names_make_unique()
    rows = {name: {"cells": name} for name in sets}
    apart = np.array([figures(bench.gpucycle(adata))[0] for adata in sets.values()])
    for join in ("outer", "inner"):
        joined = anndata.concat(sets, join=join, label="dataset_id", index_unique="-")
        moves = figures(bench.gpucycle(joined, groupby="dataset_id"))[1:] - apart
        for row, (cycling, index) in zip(rows.values(), moves, strict=True):
            row |= {f"cycling, {join} join": cycling, f"index, {join} join": index}

    # A file for a third of each sorted phase, without the genes that fewer than three of its cells have.
    leng, third = sets[SORTED[0]], np.arange(sets[SORTED[0]].n_obs) % 3
    parts = [
        leng[(leng.obs["phase_truth"] == p) & (third == k)] for p in scores.SORTED_PHASES for k in range(3)
    ]
    filtered = [part[:, np.asarray((part.X > 0).sum(axis=0)).ravel() >= 3].copy() for part in parts]
    whole, cut = (bench.annotate(own, groupby="phase_truth") for own in ([p.copy() for p in parts], filtered))
    cycling, index = np.abs(figures(cut) - figures(whole)).max(axis=0)
    moves = {name: cycling if name.startswith("cycling") else index for name in list(rows[HELA])[1:]}
    return [*rows.values(), {"cells": "nine filtered files of leng2015_fucci (largest)", **moves}]
