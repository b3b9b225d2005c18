"""A finished annotation, in memory and on disk."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpucycle.errors import GpucycleError
from gpucycle.progress import Stopwatch
from gpucycle.results.columns import Column, from_arrow, write_parquet
from gpucycle.results.csv import read_csv, write_csv
from gpucycle.results.folder import FORMAT_VERSION, write_run, writing

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """What :func:`gpucycle.annotate` returns.

    Attributes
    ----------
    table
        ``cells.parquet`` as an Arrow table: one row per input cell, in input order.
    group_columns
        ``groups.csv`` as lists of labels and arrays of numbers.
    run
        ``run.json``: versions, parameters, device, inputs, diagnostics, warnings and times.
    """

    table: pa.Table
    group_columns: dict[str, Any]
    run: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"<gpucycle.Result: {len(self.table):,} cells, {len(self.group_columns['groupby']) - 1:,} groups>"
        )

    @cached_property
    def cells(self) -> pd.DataFrame:
        """``cells.parquet`` as a data frame."""
        import pandas as pd

        return self.table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """``groups.csv`` as a data frame."""
        import pandas as pd

        return pd.DataFrame(self.group_columns)

    def column(self, name: str) -> Column:
        """One column of ``cells.parquet`` in NumPy, with NaN or -1 for null."""
        return from_arrow(self.table[name])

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Some columns of ``cells.parquet``, a bounded number of rows at a time."""
        for first in range(0, len(self.table), 2**17):
            yield self.table.select(names).slice(first, 2**17)

    def write(self, out: str | os.PathLike[str], *, report: bool = True) -> None:
        """Save to a folder. An earlier result there is replaced, and other files are left alone."""
        with saving(self.table, out, report=report) as finish:
            finish(self)


@contextmanager
def saving(
    table: pa.Table, out: str | os.PathLike[str], *, report: bool
) -> Iterator[Callable[[Result], None]]:
    """Write the cells on another thread, and give the function that adds the rest of their result."""
    with writing(out) as folder, ThreadPoolExecutor(1) as writer:
        cells = writer.submit(write_parquet, folder / "cells.parquet", table)

        def finish(result: Result) -> None:
            stopwatch = Stopwatch()
            if report:
                from gpucycle.report import write_report

                with stopwatch("report"):
                    write_report(result, folder / "report.html")
            with stopwatch("write"):
                write_csv(folder / "groups.csv", result.group_columns)
                cells.result()
            write_run(folder, {**result.run, "seconds": result.run["seconds"] | stopwatch.seconds})

        yield finish


def read_result(out: str | os.PathLike[str]) -> Result:
    """Open the folder that ``gpucycle annotate`` or :meth:`Result.write` saved."""
    import pyarrow.parquet as pq

    folder = Path(out).expanduser()
    try:
        run = json.loads((folder / "run.json").read_bytes())
        if run["command"] != "annotate":
            raise ValueError(f"it is from `gpucycle {run['command']}`")
        if run["format_version"] <= FORMAT_VERSION:
            groups: dict[str, Any] = read_csv(folder / "groups.csv")
            names = list(groups)
            for name in names[names.index("n_cells") :]:
                numbers = np.array([text or "nan" for text in groups[name]], float)
                groups[name] = numbers.astype(np.int64) if name.startswith("n_") else numbers
            with pq.ParquetFile(folder / "cells.parquet") as cells:
                return Result(cells.read(), groups, run)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise GpucycleError(
            f"{out} is not a whole result of `gpucycle annotate`: {error}. Give the folder that it wrote."
        ) from error
    raise GpucycleError(
        f"{out} is from a newer gpucycle (format {run['format_version']}). Upgrade to read it."
    )
