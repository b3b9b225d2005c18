"""Every gene's periodic loess curve, from one streamed pass that keeps only sums."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from gpucycle.atlas.totals import find_library
from gpucycle.engine import Engine, Rows, Tap
from gpucycle.errors import GpucycleError, listing, unknown, warn
from gpucycle.io.arrow import from_strings
from gpucycle.io.types import Labels
from gpucycle.pipeline.crossing import cross
from gpucycle.pipeline.grouping import parse_groupby
from gpucycle.results.columns import to_table, write_parquet
from gpucycle.results.csv import write_csv
from gpucycle.results.folder import write_run, writing
from gpucycle.results.schema import free_name
from gpucycle.stats import PeriodicFit
from gpucycle.stats._inputs import wrap
from gpucycle.stats._loess import FEWEST_NEIGHBOURS, Smoother, check_smoothing, neighbours
from gpucycle.tools.all_genes import chosen_genes, shared_genes
from gpucycle.tools.positions import Cells, Positions, cycling

if TYPE_CHECKING:
    import pandas as pd

N_KNOTS = 128
"""Curves then differ from the exact fit by a few ten-thousandths of their range."""
FEWEST_CELLS = 30
"""The fit has about five degrees of freedom, so in fewer cells noise alone gives an R² of over 0.15."""
FIGURES = ("r2", "peak", "amplitude")


@dataclass(frozen=True, repr=False, eq=False)
class Dynamics:
    """What :func:`gpucycle.tl.gene_dynamics` returns.

    Attributes
    ----------
    fits
        For each group, or for ``"all"``: the curves as grid by genes, and ``r2``, ``peak`` and ``amplitude``.
    n_cells
        The cells fitted in each group.
    names
        The genes as ``gene``, and their other names in ``var``.
    columns
        The genes' places in the first input's matrix.
    run
        Parameters and warnings.
    """

    fits: dict[str, PeriodicFit]
    n_cells: dict[str, int]
    names: dict[str, list[str]]
    columns: NDArray[np.int32]
    run: dict[str, Any]

    def __repr__(self) -> str:
        return f"<gpucycle.Dynamics: {len(self.columns):,} genes, {len(self.fits):,} groups>"

    @property
    def grid(self) -> NDArray[np.float64]:
        """The angles of every curve."""
        return next(iter(self.fits.values())).grid

    @cached_property
    def table(self) -> dict[str, Any]:
        """The columns of ``genes.csv``."""
        return {
            "group": [group for group in self.fits for _ in self.columns],
            **{column: names * len(self.fits) for column, names in self.names.items()},
            "n_cells": np.repeat(list(self.n_cells.values()), len(self.columns)),
            **{name: np.concatenate([getattr(fit, name) for fit in self.fits.values()]) for name in FIGURES},
        }

    @cached_property
    def genes(self) -> pd.DataFrame:
        """``genes.csv`` as a data frame: a row for each group and gene."""
        import pandas as pd

        return pd.DataFrame(self.table)

    def curve(self, gene: str, group: str = "all") -> NDArray[np.float64]:
        """One gene's log2 expression on the grid, by any of its ``names``."""
        if group not in self.fits:
            raise unknown("group", group, self.fits)
        for names in self.names.values():
            if gene in names:
                return self.fits[group].curve[:, names.index(gene)]
        raise unknown("gene", gene, (name for names in self.names.values() for name in names))

    def write(self, out: str | os.PathLike[str]) -> None:
        """Save ``genes.csv``, ``curves.parquet`` and ``run.json`` to a folder."""
        import pyarrow as pa

        curves = to_table(
            {
                **{
                    name: pa.chunked_array([from_strings(self.table[name]).cast(pa.string())])
                    for name in ("group", "gene")
                },
                **{
                    f"{angle:.5f}": np.concatenate([fit.curve[point] for fit in self.fits.values()])
                    for point, angle in enumerate(self.grid)
                },
            }
        )
        with writing(out, "dynamics") as folder:
            write_csv(folder / "genes.csv", self.table)
            write_parquet(folder / "curves.parquet", curves)
            write_run(folder, {**self.run, "n_cells": self.n_cells}, "dynamics")


def fit_dynamics(
    positions: Positions, groupby: Any, genes: Any, span: float, n_points: int, all_cells: bool
) -> Dynamics:
    """See :func:`gpucycle.tl.gene_dynamics`."""
    check_smoothing(span, n_points)
    atlas = positions.atlas
    keys = [key for keys in parse_groupby(groupby, atlas.columns()) for key in keys]
    labels = [atlas.labels(key) for key in keys]
    columns = shared_genes(atlas) if genes is None else chosen_genes(atlas, genes)[0]
    with positions.reading() as (engine, cells):
        groups = _groups(labels, cycling(cells, all_cells=all_cells), span)
        _check_memory(len(columns[0]), len(groups), n_points)
        fits = _fit(engine, columns, cells, _scale(positions, cells), list(groups.values()), span, n_points)
    (_, index), *others = atlas.sources[0].genes.names.items()
    taken = {"group", "gene", "n_cells", *FIGURES}
    names = {"gene": index} | {free_name(column, taken): names for column, names in others}
    parameters = {"groupby": ",".join(keys), "span": span, "n_points": n_points, "all_cells": all_cells}
    return Dynamics(
        dict(zip(groups, fits, strict=True)),
        {group: len(members) for group, members in groups.items()},
        {column: [own[at] for at in columns[0]] for column, own in names.items()},
        columns[0],
        {"parameters": parameters | positions.options.record(), "matrix": atlas.sources[0].matrix.name},
    )


def _groups(labels: Sequence[Labels], used: NDArray[np.bool_], span: float) -> dict[str, NDArray[np.intp]]:
    """The cells of each group that has enough of them."""
    labelled = used.copy()
    for key in labels:
        labelled &= key.codes >= 0
    if n_unlabelled := np.count_nonzero(used & ~labelled):
        warn(f"{n_unlabelled:,} cells have no group, and are left out of the fits.")
    members = {"all": np.flatnonzero(labelled)}
    if labels and labelled.any():
        group, codes = cross(labels, labelled)
        names = [" / ".join(key.categories[c] for key, c in zip(labels, row, strict=True)) for row in codes]
        order = members["all"][np.argsort(group[labelled], kind="stable")]
        members = dict(zip(names, np.split(order, np.cumsum(np.bincount(group[labelled]))[:-1]), strict=True))
    enough = {
        name: cells
        for name, cells in members.items()
        if len(cells) >= FEWEST_CELLS and neighbours(len(cells), span) >= FEWEST_NEIGHBOURS
    }
    if not enough:
        raise GpucycleError(
            f"A fit needs {FEWEST_CELLS} cycling cells, or more at a low span, and the most in a group is "
            f"{max(map(len, members.values()))}. Use coarser groups, or --all-cells, though a resting "
            "cell's θ is noise."
        )
    if few := [name for name in members if name not in enough]:
        warn(f"These groups have too few cycling cells for a fit, and are left out: {listing(few)}.")
    return enough


def _check_memory(n_genes: int, n_groups: int, n_points: int) -> None:
    needed = n_genes * n_groups * (8 * N_KNOTS + 4 * n_points)
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2:
        raise GpucycleError(
            f"Curves of {n_genes:,} genes in {n_groups:,} groups take {needed / 1e9:.0f} GB, over half of "
            "this machine's memory. Choose genes with --genes, or fewer groups with --groupby or --where."
        )


def _scale(positions: Positions, cells: Cells) -> tuple[NDArray[np.float64], float]:
    """Each cell's library size, or NaN for the total of its counts; and the size that all are scaled to."""
    atlas, options = positions.atlas, positions.options
    library = find_library(atlas, options.library_size, as_given=options.published)
    given = atlas.numbers(library) if library else None
    target = float(np.mean(cells["cc_total_counts"][np.isfinite(cells["cc_theta"])]))
    sizes = np.full(atlas.n_cells, np.nan) if given is None else given
    for source in atlas.sources:
        if source.values.kind == "logged":  # normalised already
            sizes[source.start : source.start + source.matrix.shape[0]] = target
    return sizes, target


def _fit(
    engine: Engine,
    columns: Sequence[NDArray[np.int32]],
    cells: Cells,
    scale: tuple[NDArray[np.float64], float],
    groups: Sequence[NDArray[np.intp]],
    span: float,
    n_points: int,
) -> list[PeriodicFit]:
    theta, (sizes, target), n_genes = cells["cc_theta"], scale, len(columns[0])
    smoothers = [Smoother(wrap(theta[members].astype(np.float64)), span, N_KNOTS) for members in groups]
    knot, share = np.full(len(theta), -1), np.zeros(len(theta))
    for number, (members, smoother) in enumerate(zip(groups, smoothers, strict=True)):
        knot[members], share[members] = number * N_KNOTS + smoother.left, smoother.share
    sums, squares = np.zeros((len(groups), N_KNOTS, n_genes)), np.zeros((len(groups), n_genes))
    tap = Tap(columns, partial(_block_sums, target=target), (knot, share, sizes))
    engine.fold(tap, lambda block: _fold(block[0], block[1], sums, squares))
    fits = []
    for smoother, own_sums, own_squares in zip(smoothers, sums, squares, strict=True):
        fit = smoother.fit(own_sums[: len(smoother.knots)], own_squares, n_points)
        fits.append(replace(fit, curve=fit.curve.astype(np.float32)))
    return fits


def _block_sums(
    rows: Rows, knot: NDArray[np.intp], share: NDArray[np.float64], sizes: NDArray[np.float64], target: float
) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """For each pair of a left knot and a gene that occurs: the sums for both knots, and of squares."""
    sizes = np.where(sizes > 0, sizes, rows.totals)
    scale, n_genes = target / np.where(sizes > 0, sizes, np.inf), rows.n_slots
    cells = np.argsort(knot, kind="stable")[np.count_nonzero(knot < 0) :]
    room = min(len(np.unique(knot[cells])) * n_genes, np.diff(rows.indptr)[cells].sum())
    pairs, sums = np.empty((room, 2), np.int32), np.empty((room, 3))
    running = np.zeros((n_genes, 3))
    n = _add_by_knot(rows.indptr, rows.slots, rows.values, cells, knot, share, scale, running, pairs, sums)
    return pairs[:n], sums[:n]


@njit(cache=True, nogil=True)
def _add_by_knot(
    indptr: Any,
    slots: Any,
    values: Any,
    cells: Any,
    knot: Any,
    share: Any,
    scale: Any,
    running: Any,
    pairs: Any,
    sums: Any,
) -> int:
    n = 0
    for place, cell in enumerate(cells):
        once, right = math.log2(scale[cell] + 1), share[cell]
        for k in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            level = once if values[k] == 1 else math.log2(values[k] * scale[cell] + 1)
            running[slots[k], 0] += level * (1 - right)
            running[slots[k], 1] += level * right
            running[slots[k], 2] += level * level
        if place + 1 == len(cells) or knot[cells[place + 1]] != knot[cell]:
            for gene in range(len(running)):
                if running[gene, 2] > 0:
                    pairs[n, 0], pairs[n, 1] = knot[cell], gene
                    for part in range(3):
                        sums[n, part], running[gene, part] = running[gene, part], 0
                    n += 1
    return n


@njit(cache=True, nogil=True)
def _fold(pairs: Any, block: Any, sums: Any, squares: Any) -> None:
    for n in range(len(pairs)):
        group, left, gene = pairs[n, 0] // N_KNOTS, pairs[n, 0] % N_KNOTS, pairs[n, 1]
        sums[group, left, gene] += block[n, 0]
        sums[group, left + 1, gene] += block[n, 1]
        squares[group, gene] += block[n, 2]
