"""What SC1CC gives, in memory and on disk."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpucycle.results.columns import write_parquet
from gpucycle.results.csv import write_csv
from gpucycle.results.folder import write_run, writing

FILES = ("cells.parquet", "clusters.csv", "run.json")


@dataclass(frozen=True, repr=False, eq=False)
class Sc1ccResult:
    """The three files of ``gpucycle sc1cc``."""

    table: pa.Table
    clusters: dict[str, list[Any]]
    run: dict[str, Any]

    def write(self, out: str | os.PathLike[str]) -> None:
        """Save to a folder. An earlier result of SC1CC there is replaced."""
        with writing(out, "sc1cc") as folder:
            write_parquet(folder / "cells.parquet", self.table)
            write_csv(folder / "clusters.csv", self.clusters)
            write_run(folder, self.run, "sc1cc")
