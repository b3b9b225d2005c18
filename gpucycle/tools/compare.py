"""Do conditions differ in proliferation? A donor's cells are not independent, so replicates are tested."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit  # importing scipy.stats takes as long as a small run

from gpucycle.backends import load_backend
from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.io.types import Labels
from gpucycle.model.groups import GroupFigures
from gpucycle.pipeline.grouping import cross, free_name, parse_groupby
from gpucycle.results.result import Result, read_result
from gpucycle.tools.positions import Cells, Earlier, Options, cells_of, cycling, find_positions

Floats = NDArray[np.float64]

FEWEST_CELLS = 10
"""A replicate with fewer cells in a group (cycling cells, for θ) is left out of that test."""
MEASURES = ("proliferative_index", "theta_spread", "theta_distribution")


class Row(NamedTuple):
    """One test."""

    measure: str
    test: str | None
    n_baseline: int
    n_condition: int
    mean_baseline: float = np.nan
    mean_condition: float = np.nan
    difference: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    p_value: float = np.nan


def compare_inputs(
    inputs: Any,
    *,
    condition: str,
    replicate: str,
    baseline: Any,
    groupby: str | Sequence[str] | None,
    paired: bool,
    all_cells: bool,
    result: Earlier,
    key: str = "cc",
    **options: Any,
) -> dict[str, Any]:
    """The columns of :func:`gpucycle.tl.compare_groups`."""
    settings = Options(options)
    if isinstance(inputs, str | os.PathLike) and (Path(inputs) / "cells.parquet").is_file():
        inputs = read_result(inputs)
    positions = None if isinstance(inputs, Result) else find_positions(inputs, result, key, settings)
    labels_of: Callable[[str], Labels]
    if positions is None:
        if given := [*sorted(settings.keys() - {"device", "threads"}), *["result"] * (result is not None)]:
            raise GpucycleError(
                f"With {listing(given)}, give the atlas as the input, and its result as --result."
            )
        known, labels_of = inputs.table.column_names, partial(_kept_labels, inputs)
    else:
        known, labels_of = positions.atlas.columns(), positions.atlas.labels
    keys = [name for names in parse_groupby(groupby, known) for name in names]
    if len({condition, replicate, *keys}) < 2 + len(keys):
        raise GpucycleError("--condition, --replicate and --groupby must name different columns.")
    conditions, replicates, *labels = map(labels_of, (condition, replicate, *keys))
    batch = inputs.run["parameters"]["batch"] if positions is None else settings["batch"]
    if batch in known:
        _check_batches(batch, labels_of(batch), conditions)
    if positions is None:
        cells = cells_of(inputs)
    else:
        with positions.reading() as (_, cells):
            pass

    group, codes = cross(labels) if labels else (np.zeros(len(conditions.codes), np.int32), np.zeros((1, 0)))
    baseline = None if baseline is None else str(baseline)
    table = _compare(
        cells, conditions, replicates, group, baseline=baseline, paired=paired, all_cells=all_cells
    )
    rows = codes[table.pop("group")].T
    groups = {
        free_name(name, table): [own.categories[code] if code >= 0 else None for code in row]
        for name, own, row in zip(keys, labels, rows, strict=True)
    }
    return groups | table


def _check_batches(key: str, batches: Labels, conditions: Labels) -> None:
    pairs = cross([batches, conditions], conditions.codes >= 0)[1]
    if len(pairs) == len(np.unique(pairs[:, 0])) > 1:
        warn(
            f"No batch of {key!r} holds two conditions, and each is centred on its own. That hides "
            "differences in θ between the conditions: to test those, place the cells without --batch."
        )


def _kept_labels(result: Result, key: str) -> Labels:
    if key in result.table.column_names and key != "cell" and isinstance(kept := result.column(key), Labels):
        return kept
    raise GpucycleError(
        f"The result does not hold the labels {key!r}. Give the atlas as the input, and this result as "
        "--result."
    )


def _compare(
    cells: Cells,
    condition: Labels,
    replicate: Labels,
    group: NDArray[np.int32],
    *,
    baseline: str | None = None,
    paired: bool = True,
    all_cells: bool = False,
) -> dict[str, Any]:
    """Test each condition against the baseline, in each group.

    ``group`` is each cell's group. Returns columns with a row for each group, condition and measure, in
    which ``group`` holds the group's number. See :func:`gpucycle.tl.compare_groups` for the rest.
    """
    scored = np.isfinite(cells["cc_theta"])
    used = scored & (condition.codes >= 0) & (replicate.codes >= 0)
    if n_unlabelled := np.count_nonzero(scored & ~used):
        warn(f"{n_unlabelled:,} cells have no condition or no replicate, and are left out of the comparison.")
    present = [condition.categories[code] for code in np.unique(condition.codes[used])]
    if len(present) < 2:
        raise GpucycleError(
            f"A comparison needs scored cells of two conditions, but they are of {len(present)}. Name "
            "another column with --condition."
        )
    baseline = present[0] if baseline is None else baseline
    if baseline not in present:
        raise unknown("condition", baseline, present)

    keys = [Labels(group, [""] * (group.max() + 1)), condition, replicate]
    sample, codes = cross(keys, used)
    values = _per_sample(cells, sample, len(codes), used & cycling(cells, all_cells=all_cells))
    base = condition.categories.index(baseline)
    table: list[tuple[Any, ...]] = []
    for own in np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes[:, 0])) + 1):
        replicates, place = np.unique(codes[own, 2] if paired else own, return_inverse=True)
        by_replicate = np.full((len(condition.categories), len(replicates), values.shape[1]), np.nan)
        by_replicate[codes[own, 1], place] = values[own]
        for name in present:
            if name != baseline:
                rows = _tests(by_replicate[base], by_replicate[condition.categories.index(name)])
                table += [(int(codes[own[0], 0]), baseline, name, *row) for row in rows]
    names = ["group", "baseline", "condition", *Row._fields]
    columns: dict[str, Any] = dict(zip(names, map(list, zip(*table, strict=True)), strict=True))

    p = np.array(columns["p_value"])
    if np.isnan(p).all():
        raise GpucycleError(
            f"Nothing can be tested: each condition needs two replicates of {FEWEST_CELLS} scored cells or "
            "more, and replicates that differ. Give --replicate a column of donors or samples. With one "
            "sample per condition, report the indices from `gpucycle annotate --groupby`, without a test."
        )
    columns["p_adjusted"] = np.full(len(p), np.nan)
    for measure in MEASURES:
        tested = (np.array(columns["measure"]) == measure) & ~np.isnan(p)
        columns["p_adjusted"][tested] = benjamini_hochberg(p[tested])
    return columns


def benjamini_hochberg(p: Floats) -> Floats:
    """For each p-value, the least false discovery rate at which it is accepted."""
    falling = np.argsort(-p)
    return np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))[np.argsort(falling)]


def _per_sample(cells: Cells, sample: NDArray[np.int32], n_samples: int, angled: NDArray[np.bool_]) -> Floats:
    """Samples by the index, the spread, and the means of cos θ, sin θ, cos 2θ and sin 2θ."""
    figures = GroupFigures(cells, None, load_backend("cpu"))(sample, n_samples)
    index = np.where(figures["n_scored"] >= FEWEST_CELLS, figures["proliferative_index"], np.nan)
    sample, theta = sample[angled], cells["cc_theta"][angled].astype(np.float64)
    counts = np.bincount(sample, minlength=n_samples)
    n = np.where(counts >= FEWEST_CELLS, counts, np.nan)
    moments = [
        np.bincount(sample, wave(k * theta), n_samples) / n for k in (1, 2) for wave in (np.cos, np.sin)
    ]
    # The mean of 1 - cos(θi - θj) over pairs. The usual circular variance is too low in a small sample, and
    # would tell conditions apart by their numbers of cycling cells.
    spread = (1 - moments[0] ** 2 - moments[1] ** 2) * n / (n - 1)
    return np.column_stack([index, spread, *moments])


def _tests(first: Floats, second: Floats) -> Iterator[Row]:
    index, spread, *moments = (t_test(a, b) for a, b in zip(first.T, second.T, strict=True))
    yield index._replace(measure=MEASURES[0])
    yield spread._replace(measure=MEASURES[1])
    # A test of the four moments at once would need six replicates or more, so Simes's rule joins four tests.
    p = np.sort([moment.p_value for moment in moments])
    distance = float(np.linalg.norm([moment.difference for moment in moments]))
    yield Row(MEASURES[2], *spread[1:4], difference=distance, p_value=np.min(p * 4 / np.arange(1, 5)))


def t_test(first: Floats, second: Floats) -> Row:
    """Compare two values per replicate, of which either may be NaN.

    If every replicate has both, or at least three and half of them do, those pairs are tested. Otherwise
    Welch's test takes all values, which is cautious about the few that are paired.
    """
    both = ~np.isnan(first + second)
    n_single = np.count_nonzero(np.isnan(first) != np.isnan(second))
    paired = both.any() and (not n_single or both.sum() >= max(3, n_single))
    a, b = (values[both if paired else ~np.isnan(values)] for values in (first, second))
    mean_a, mean_b = (float(values.mean()) if len(values) else np.nan for values in (a, b))
    row = Row("", None, len(a), len(b), mean_a, mean_b, mean_b - mean_a)
    if min(len(a), len(b)) < 2:
        return row
    row = row._replace(test="paired" if paired else "Welch")
    if (np.ptp(b - a) if paired else np.ptp(a) + np.ptp(b)) < 1e-12:
        return row._replace(p_value=1.0 if abs(row.difference) < 1e-12 else np.nan)
    samples = [b - a] if paired else [a, b]
    variances, sizes = np.array([(own.var(ddof=1) / len(own), len(own)) for own in samples]).T
    error, freedom = np.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    reach, p = error * stdtrit(freedom, 0.975), 2 * stdtr(freedom, -abs(row.difference) / error)
    return row._replace(ci_low=row.difference - reach, ci_high=row.difference + reach, p_value=p)
