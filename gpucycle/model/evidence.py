"""The first pass over the panel: each cell's depth and marker count, and the genes that were measured."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import Backend
from gpucycle.engine import Engine, Panel, Rows
from gpucycle.model.method import batch_sums
from gpucycle.model.moments import DEEPEST
from gpucycle.model.profile import Profile

_TINY = np.float32(1e-20)
_LOUDEST = 4.0
"""A marker counts for at most one molecule plus this many times its count in an average cycling cell, so
that a resting cell type that makes one marker in bulk does not pass for cycling."""


class Evidence(NamedTuple):
    counts: NDArray[np.float32]
    """Each cell's marker molecules, or NaN if it is not scored."""
    expected: NDArray[np.float32]
    """Those of an average cycling cell of its depth."""
    fingerprint: NDArray[np.float32]
    """Differs between most cells that differ in the genes they have."""
    gene_set: NDArray[np.int32]
    """For each batch, its row of ``measured``."""
    measured: NDArray[np.float64]
    """Gene sets by slots: the probability that a gene's count, even if 0, was measured."""


def is_targeted(panel: Panel, cells: slice) -> bool:
    """Whether an input is a small panel of cycle genes. Its richest cells tell; columns may be padding."""
    most = panel.detected[cells].max(initial=0)
    if not 0 < most < 1_000:
        return False
    rows = panel.take(np.flatnonzero(panel.detected[cells] == most)[:100] + cells.start)
    return bool(len(rows.slots) > 0.2 * most * len(rows))


def to_molecules(
    totals: NDArray[Any], detected: NDArray[Any], library: NDArray[Any], *, targeted: bool = False
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The factor that turns each cell's values into molecules, and the cell's depth in molecules.

    It is 1 for UMI counts up to ``DEEPEST``. Reads and normalised values are judged by the genes detected: a
    cell has at least one molecule for each, and seldom more than the bound here. A targeted panel runs out
    of genes to detect, so its bound is far higher.
    """
    genes, library = detected.astype(np.float32), np.fmax(library.astype(np.float32), _TINY)
    least = genes / np.maximum(totals.astype(np.float32), _TINY)
    scale = np.clip(1, least, least * (2 + genes / 1_000) * (30 if targeted else 1))
    scale = np.minimum(scale, DEEPEST / library)
    return scale, library * scale


def gather(
    engine: Engine,
    panel: Panel,
    profile: Profile,
    codes: NDArray[np.int32],
    present: NDArray[np.bool_],
    scale: NDArray[np.float32],
    depth: NDArray[np.float32],
) -> Evidence:
    """``scale`` turns values into molecules, of which a cell has ``depth``. It is 0 if the code is -1."""
    level = profile.cycling * profile.marker
    salt = np.arange(1, len(level) + 1) ** 3 % 16_381
    table = np.stack([profile.marker, _LOUDEST * level, salt], axis=1, dtype=float)
    sums, seen_in_block = (
        np.empty((2, len(codes)), np.float32),
        np.empty((len(panel.spans), len(level)), bool),
    )
    targets = [(sums[:, span], slots) for span, slots in zip(panel.spans, seen_in_block, strict=True)]
    panel.fill(targets, partial(_count, table=table), scale, depth)
    counts, fingerprint = sums

    numbers: dict[bytes, int] = {}
    gene_set = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in present], np.int32)
    seen = np.zeros((len(numbers), len(level)), bool)
    for span, slots in zip(panel.spans, seen_in_block, strict=True):
        if slots.any():  # a block lies in one input, so all its batches have the same genes
            seen[gene_set[codes[span].max()]] |= slots
    by_set = partial(_sum_by_set, gene_set=gene_set)
    measured = _measured(profile, seen, *engine.sum_cells(by_set, codes, counts, depth))
    shares = (measured * level).sum(axis=1).astype(np.float32)[gene_set]
    expected = np.empty_like(depth)
    engine.fill((counts, expected), partial(_expect, shares=shares), codes, counts, depth)
    return Evidence(counts, expected, fingerprint, gene_set, measured)


def _sum_by_set(codes: Any, counts: Any, depth: Any, gene_set: NDArray[np.int32]) -> NDArray[np.float64]:
    """Two rows: the marker counts and the depths of each gene set's scored cells."""
    if gene_set.any():
        return batch_sums(np.where(codes >= 0, gene_set[codes], -1), int(gene_set.max()) + 1, counts, depth).T
    return np.array([[counts.sum(dtype=float)], [(depth * (codes >= 0)).sum(dtype=float)]])


def _expect(codes: Any, counts: Any, depth: Any, shares: NDArray[np.float32]) -> tuple[Any, Any]:
    expected = depth * np.append(shares, np.float32(np.nan)).take(codes)
    return np.where(codes >= 0, counts, np.float32(np.nan)), expected


def _measured(profile: Profile, seen: NDArray[np.bool_], counts: Any, depth: Any) -> NDArray[np.float64]:
    """A gene without counts is silent, or was dropped, whether or not the matrix has a column for it.

    Filters remove silent genes, and joins fill dropped ones with zeros, so only the counts can tell. The
    markers that were seen predict how many counts the others would have had; the more, the likelier they were
    dropped.
    """
    marker, measured, dropped = profile.marker, np.ones(seen.shape), np.full((len(seen), 1), 0.1)
    for _ in range(25):
        resting, cycling = (
            measured[:, marker] @ level[marker] for level in (profile.resting, profile.cycling)
        )
        at_rest = np.minimum(counts, depth * resting)
        predicted = np.outer(at_rest / (resting + 1e-12), profile.resting)
        predicted += np.outer((counts - at_rest) / (cycling + 1e-12), profile.cycling)
        silent = (1 - dropped) / (1 + predicted / 2) ** 2
        measured = np.where(seen, 1, silent / (silent + dropped))
        dropped = ((1 - measured[:, marker]).sum(axis=1, keepdims=True) + 0.2) / (marker.sum() + 10)
    return measured


def _count(backend: Backend, rows: Rows, scale: Any, depth: Any, table: Any) -> Any:
    return backend.count_markers(rows, scale, depth, table)
