from pathlib import Path
from typing import Any

from click import argument, option

import gpucycle
from gpucycle.cli import options
from gpucycle.cli.groups import show_groups
from gpucycle.cli.terminal import command, say
from gpucycle.io.write.places import Url, place


@command
@argument("result", metavar="OUT", type=place)
@options.groupby()
@option("--obs", metavar="FILE", type=options.PATH, help="Annotations: CSV, TSV, Parquet, h5ad or Zarr.")
@options.replicate
@option("-o", "--out", metavar="FOLDER", type=place, help="Write here, and leave OUT as it is.")
@options.report
def regroup(result: Path | Url, out: Path | Url | None, **arguments: Any) -> None:
    """Summarise a finished result by other groups, without reading the counts."""
    out = out or result
    regrouped = gpucycle.regroup(result, out=out, **arguments)
    show_groups(regrouped.group_columns)
    say(f"Wrote {out}")
