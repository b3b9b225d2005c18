"""Cells' totals: whether a column of ``obs`` can stand for them, and what they show after the read."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.atlas.values import FEW_GENES, judge, sample_entries
from gpucycle.errors import GpucycleError, warn

if TYPE_CHECKING:
    from gpucycle.atlas.atlas import Atlas, Source

_USUAL_COLUMNS = ("total_counts", "n_counts", "nCount_RNA")
"""Where scanpy and Seurat keep the totals from before genes were dropped."""
_MOLECULES = ("counts", "binary", "recoverable")
_LARGEST_TOTAL = 1e9


class Library(NamedTuple):
    """The column of ``obs`` with the cells' whole totals. Both are None where the matrix's own serve."""

    key: str | None = None
    sizes: NDArray[np.float64] | None = None


def find_library(atlas: Atlas, key: str | None, *, as_given: bool = False) -> Library:
    """The column that was named, if it applies to the values; or one that mends partial totals.

    With ``as_given``, as in tricycle, a named column always applies and no other is looked for.
    """
    if key is None:
        return Library() if as_given else _kept_totals(atlas)
    sizes = atlas.numbers(key)
    if not (sizes > 0).any():
        raise GpucycleError(f"--library-size {key} has no positive number. Name a column of total counts.")
    for source in () if as_given else atlas.sources:
        if source.values.kind not in _MOLECULES and _are_normalised(*_sampled(source, sizes)):
            warn(
                f"{_described(source)} is normalised already: its totals do not follow {key!r}. So "
                "--library-size is not used."
            )
            return Library()
    return Library(key, sizes)


def _kept_totals(atlas: Atlas) -> Library:
    """For counts of only some genes, a usual column that behaves as the totals of all genes."""
    if any(s.matrix.shape[1] > FEW_GENES or s.values.kind not in _MOLECULES for s in atlas.sources):
        return Library()
    for key in _USUAL_COLUMNS:
        if not all(key in source.obs.columns for source in atlas.sources):
            continue
        try:
            sizes = atlas.numbers(key)
        except GpucycleError:
            continue
        totals, whole = np.hstack([_sampled(source, sizes) for source in atlas.sources])
        larger = (sizes >= 0).all() and np.all(whole >= totals) and whole.sum() > 1.02 * totals.sum()
        if larger and np.ptp(whole) > 0.1 * whole.mean() and not _are_normalised(totals, whole):
            warn(
                "The matrix has only some genes, so its totals are partial. The whole totals are taken from "
                f"obs[{key!r}]; --library-size names another column."
            )
            return Library(key, sizes)
    return Library()


def _sampled(source: Source, sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Two rows: the totals of a few cells, and their ``sizes``."""
    cells, genes, values = sample_entries(source.matrix)
    counted = slice(None) if source.genes.counted is None else source.genes.counted[genes]
    cells, starts, place = np.unique(cells[counted], return_index=True, return_inverse=True)
    values = values[counted].astype(np.float64)
    if source.values.log_scale:
        values = np.expm1(values * source.values.log_scale)
    if source.values.kind == "recoverable":
        values = np.rint(values / np.minimum.reduceat(values, starts)[place])
    pairs = np.stack([np.bincount(place, values), sizes[source.start + cells]])
    return pairs[:, pairs[1] > 0]


def _are_normalised(totals: NDArray[np.float64], sizes: NDArray[np.float64]) -> bool:
    """Counts rise in step with the library size, and normalised values do not."""
    if len(sizes) < 8 or np.log(sizes).std() < 0.05:
        return False
    covariance = np.cov(np.log([totals, sizes]))
    return bool(covariance[0, 1] < 0.5 * covariance[1, 1])


def check_totals(atlas: Atlas, totals: NDArray[np.float64]) -> None:
    """The values were judged by a few cells. Look again at those whose totals do not fit the verdict."""
    for source in atlas.sources:
        span = slice(source.start, source.start + source.matrix.shape[0])
        own, logged = totals[span], bool(source.values.log_scale)
        chosen = True if atlas.selected is None else atlas.selected[span]
        if source.matrix.name.startswith("layers/") and (n_empty := np.count_nonzero((own == 0) & chosen)):
            warn(
                f"{n_empty:,} cells have no counts in {_described(source)}, and are not scored. If data sets "
                "were joined and only some had this layer, use --layer X or give them as separate inputs."
            )
        if source.values.kind == "fractional":
            continue
        parts = np.array_split(own, len(own) // 2**16 + 1)  # keeps the temporaries in cache
        unfit = np.concatenate([part > _LARGEST_TOTAL if logged else part != np.rint(part) for part in parts])
        odd = np.flatnonzero(unfit & chosen)
        found = judge(source.matrix, _described(source), odd).values if len(odd) else None
        if found and bool(found.log_scale) != logged:
            raise GpucycleError(
                f"{_described(source)} holds counts in some cells and logs in others: row {odd[0]:,} is the "
                "first that differs. Give the data sets that were joined as separate inputs, or choose a "
                "matrix of counts with --layer."
            )


def _described(source: Source) -> str:
    return f"{source.matrix.name} of {source.location or 'the AnnData'}"
