"""A whole comparison: find the samples, sum their cells, test, and lay out ``comparison.csv``."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import false_discovery_control

from gpucycle._version import __version__
from gpucycle.backends.tables import GroupSum
from gpucycle.errors import GpucycleError, listing, recording_warnings, warn
from gpucycle.model.moments import Floats
from gpucycle.model.rules import PHASES
from gpucycle.pipeline.grouping import parse_groupby
from gpucycle.pipeline.options import Options
from gpucycle.pipeline.stored import has_results
from gpucycle.results.schema import free_name
from gpucycle.tools.compare.calls import call_changes
from gpucycle.tools.compare.design import Design, Samples
from gpucycle.tools.compare.sources import open_source
from gpucycle.tools.compare.sums import Measured, Sums
from gpucycle.tools.compare.testing import FEWEST_CELLS, Tests, g_test, over_cells, over_replicates, simes
from gpucycle.tools.positions import Earlier

logger = logging.getLogger("gpucycle")

CELLS_AS_UNITS = (
    "Without replicates, cells are the units of each test. That suits a pooled screen, whose conditions "
    "shared one dish. If each condition had its own wells or donors, their differences count as effects: "
    "name that column with --replicate."
)
_FIGURES = ("mean_baseline", "mean_condition", "difference", "ci_low", "ci_high", "p_value")
Columns = dict[str, NDArray[Any]]


class Comparison(NamedTuple):
    table: Columns
    """``comparison.csv``."""
    run: dict[str, Any]
    """``run.json``."""


def compare_inputs(inputs: object, design: Design, result: Earlier, key: str, options: Options) -> Comparison:
    """See :func:`gpucycle.tl.compare_groups`."""
    with recording_warnings() as warnings:
        source = open_source(inputs, result, key, options, design.condition)
        try:
            parse_groupby(design.groupby, known := source.labels.columns())
            parse_groupby([[design.condition, *filter(None, [design.replicate])]], known)
        except GpucycleError as error:
            advice = (
                " A result keeps only the labels that it was grouped by. Give the atlas as the input, and"
            )
            raise GpucycleError(
                f"{error}{f'{advice} this result as --result.' * has_results(inputs)}"
            ) from None
        samples = Samples(source.labels, source.selected, design)
        logger.info("Calibration: on %s", source.calibration)
        sums = Sums(source, samples, all_cells=design.all_cells)
        if not design.all_cells and not sums.shares().n.any():
            raise GpucycleError(
                "Nothing can be tested: no cell has a phase. `gpucycle annotate` says why. If you know that "
                "the cells divide, --all-cells compares their θ."
            )
        table = _table(samples, sums, design)
    run = {
        "versions": {"gpucycle": __version__},
        "parameters": design._asdict() | options.record_given(),
        "method": source.method,
        "baseline": samples.conditions[samples.baseline],
        "units": "replicates" if design.replicate else "cells",
        "calibration": source.calibration,
        "n_cells": int(sums.groups[:, GroupSum.N_SCORED].sum()),
        "warnings": warnings,
    }
    return Comparison(table, run)


def _table(samples: Samples, sums: Sums, design: Design) -> Columns:
    """An *arm* is one condition in one group. Each but the baselines gets a row for each measure."""
    first = np.flatnonzero(np.diff(samples.group, prepend=-1) | np.diff(samples.condition, prepend=-1))
    group, condition = samples.group[first], samples.condition[first]
    scored = np.add.reduceat(sums.groups[:, GroupSum.N_SCORED], first) > 0
    bases = np.flatnonzero((condition == samples.baseline) & scored)
    arms = np.flatnonzero((condition != samples.baseline) & scored)
    if not len(bases) or not len(arms):
        raise GpucycleError(
            "A comparison needs scored cells of two conditions, of which one is the baseline, "
            f"{samples.conditions[samples.baseline]!r}. Check --condition, --baseline and --where."
        )
    base_of = np.full(group[-1] + 1, -1)
    base_of[group[bases]] = bases
    if len(lacking := np.unique(group[arms][base_of[group[arms]] < 0])):
        names = (" / ".join(str(own[number]) for own in samples.groups.values()) for number in lacking)
        warn(f"The groups {listing(names)} have no cells of the baseline, so nothing is tested in them.")
    base = base_of[group[arms]]

    def test(measured: Measured) -> Tests:
        if not design.replicate:
            return over_cells(
                measured.take(arms), measured.take(base)._replace(n=measured.n[base] * (base >= 0))
            )
        arm = np.searchsorted(first, np.arange(len(samples)), "right") - 1
        parts = [
            over_replicates(
                measured.take(own),
                arm[own] - arm[own[0]],
                samples.replicate[own],
                max(base_of[number] - arm[own[0]], -1),
                paired=design.paired,
            )
            for number, own in enumerate(
                np.split(np.arange(len(arm)), np.flatnonzero(np.diff(samples.group)) + 1)
            )
        ]
        return Tests(*(np.concatenate(column)[arms] for column in zip(*parts, strict=True)))

    index, angles, shares = test(sums.index()), test(sums.angles()), test(sums.shares())
    for tests in (index, angles, shares):
        tests.mean_baseline[base < 0] = np.nan
    measures = _measures(index, angles, shares, simes(shares.p_value) if design.replicate else g_test(shares))
    judged = np.add.reduceat(sums.groups[:, GroupSum.N_JUDGED], first) > 0
    for name in _FIGURES:  # Where no cell could be judged, G1 includes G0.
        measures["fraction_G0"][name] = np.where(
            judged[arms] & judged[base], measures["fraction_G0"][name], np.nan
        )
    _adjust(measures, design)

    call = call_changes(shares.mean_baseline, shares.mean_condition, measures["phase_shares"]["p_adjusted"])
    by_arm = np.add.reduceat(sums.arcs, first).tolist()
    arcs = np.array([*(" ".join(map(str, own)) for own in by_arm), None], object)
    measures["theta_distribution"] |= {"theta_baseline": arcs[base], "theta_condition": arcs[arms]}

    def repeated(labels: list[Any], codes: NDArray[np.integer]) -> NDArray[np.object_]:
        return np.array(labels, object)[codes].repeat(len(measures))

    def interleaved(name: str) -> NDArray[Any]:
        blank = np.full(len(arms), np.nan if name in _FIGURES else None)
        return np.column_stack([own.pop(name, blank) for own in measures.values()]).ravel()

    table = {
        "baseline": repeated(samples.conditions, np.full(len(arms), samples.baseline)),
        "condition": repeated(samples.conditions, condition[arms]),
        "measure": np.tile(np.array(list(measures), object), len(arms)),
        **{name: interleaved(name) for name in (*Tests._fields[:3], *_FIGURES, "p_adjusted")},
        "call": call.repeat(len(measures)),
        **{name: interleaved(name) for name in ("theta_baseline", "theta_condition")},
    }
    return {free_name(key, table): repeated(own, group[arms]) for key, own in samples.groups.items()} | table


def _measures(index: Tests, angles: Tests, shares: Tests, p_shares: Floats) -> dict[str, Columns]:
    def counted(tests: Tests) -> Columns:
        return {name: getattr(tests, name) for name in Tests._fields[:3]}

    def one(tests: Tests, column: int) -> Columns:
        return counted(tests) | {name: getattr(tests, name)[:, column] for name in _FIGURES}

    distance, moved = (
        np.linalg.norm(angles.difference[:, 1:], axis=1),
        np.abs(shares.difference).sum(axis=1) / 2,
    )
    return {
        "proliferative_index": one(index, 0),
        "theta_spread": one(angles, 0),
        "theta_distribution": counted(angles)
        | {"difference": distance, "p_value": simes(angles.p_value[:, 1:])},
        "phase_shares": counted(shares) | {"difference": moved, "p_value": p_shares},
        **{f"fraction_{phase}": one(shares, column) for column, phase in enumerate(PHASES)},
    }


def _adjust(measures: dict[str, Columns], design: Design) -> None:
    """Add ``p_adjusted``: Benjamini and Hochberg's, over all groups and conditions of each measure."""
    if all(np.isnan(own["p_value"]).all() for own in measures.values()):
        if not design.replicate:
            raise GpucycleError(
                f"Nothing can be tested: the baseline and a condition each need {FEWEST_CELLS} cells with a "
                "phase in one group. Use coarser groups."
            )
        raise GpucycleError(
            f"Nothing can be tested: each condition needs two replicates of {FEWEST_CELLS} scored cells or "
            "more, and replicates that differ. Give --replicate a column of donors or samples. If all "
            "conditions shared one dish, as in a pooled screen, leave it out."
        )
    for own in measures.values():
        tested = ~np.isnan(own["p_value"])
        own["p_adjusted"] = np.full(len(tested), np.nan)
        own["p_adjusted"][tested] = false_discovery_control(own["p_value"][tested])
