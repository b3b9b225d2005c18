"""The fitted curves, and their files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.errors import unknown
from gpucycle.io.arrow import from_strings
from gpucycle.results.columns import to_table, write_parquet
from gpucycle.results.csv import write_csv
from gpucycle.results.folder import write_run, writing
from gpucycle.stats import PeriodicFit

if TYPE_CHECKING:
    import pandas as pd

FIGURES = ("r2", "peak", "amplitude", "p_value", "p_adjusted")


@dataclass(frozen=True)
class TestedFit(PeriodicFit):
    """With each gene's p-value, and its false discovery rate among the group's genes. NaN for a constant."""

    p_value: NDArray[np.float64]
    p_adjusted: NDArray[np.float64]


@dataclass(frozen=True, repr=False, eq=False)
class Dynamics:
    """What :func:`gpucycle.tl.gene_dynamics` returns.

    Attributes
    ----------
    fits
        For each group, or for ``"all"``: the curves as grid by genes, and ``r2``, ``peak``, ``amplitude``,
        ``p_value`` and ``p_adjusted``.
    n_cells
        The cells fitted in each group.
    names
        The genes as ``gene``, and their other names in ``var``.
    columns
        The genes' places in the first input's matrix.
    run
        Parameters and warnings.
    """

    fits: dict[str, TestedFit]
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
