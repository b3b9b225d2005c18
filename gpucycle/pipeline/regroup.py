"""New group tables from a finished result, without the counts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpucycle.atlas.annotations import read_annotations
from gpucycle.errors import GpucycleError, recording_warnings, unknown
from gpucycle.io.arrow import to_labels
from gpucycle.io.limits import check_limit
from gpucycle.io.types import Labels
from gpucycle.pipeline.grouping import GroupBy, Groupings, free_name, parse_groupby
from gpucycle.results.columns import to_arrow
from gpucycle.results.folder import check_out
from gpucycle.results.result import Result, read_result

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def regroup(
    result: Result | PathLike,
    *,
    groupby: GroupBy,
    obs: PathLike | pd.DataFrame | None = None,
    replicate: str | None = None,
    out: PathLike | None = None,
    report: bool = True,
) -> Result:
    """Summarise a finished result by other groups, as :func:`gpucycle.annotate` would have.

    Parameters
    ----------
    result
        What ``annotate`` returned, or the folder that it wrote.
    groupby
        Columns of ``obs``, or labels that the result has kept. Each gives a table, and ``"a,b"`` crosses two.
    obs
        Annotations, joined by cell name: a CSV, TSV or Parquet table, a data frame, or an h5ad file or
        Zarr store, whose ``obs`` is read.
    replicate
        A column of donors or samples. By default, the result's own.
    out, report
        Save to this folder, which may be the result's own, with or without ``report.html``.

    Returns
    -------
    A result with the new groups in place of the old. Its cells keep their values, and gain the new labels.
    """
    if groupby is None or not len(groupby):
        raise GpucycleError("Name the new groups with --groupby.")
    result = result if isinstance(result, Result) else read_result(result)
    if out is not None:
        check_out(out)
    table, parameters = result.table, result.run["parameters"]
    own_replicate = None if replicate else parameters.get("replicate")
    replicate = replicate or own_replicate
    own = [name for name in table.column_names if name == "cell" or name.startswith("cc_")]
    several = len(result.run["inputs"]) > 1
    with recording_warnings() as warnings:
        kept = {name: table[name] for name in table.column_names if name not in own}
        kept = {name[4:]: kept[name] for name in kept if free_name(name[4:], own) == name} | kept
        joined: Mapping[str, pa.ChunkedArray] = {}
        if obs is not None:
            joined = read_annotations(
                _table_of(obs), table["cell"], to_labels(table["source"]) if several else None
            )

        def labels_of(key: str) -> Labels:
            if key not in joined and key not in kept:
                raise unknown("column", key, [*joined, *kept])
            stays = (several and key == "source") or (key == own_replicate and key not in named)
            labels = to_labels(kept[key] if key in kept and (stays or key not in joined) else joined[key])
            check_limit("groups", len(labels.categories), f"The column {key!r}")
            return labels

        try:
            tables = parse_groupby(groupby, [*joined, *kept])
        except GpucycleError as error:
            raise (
                error if obs is not None else GpucycleError(f"{error} Give other columns with --obs.")
            ) from None
        named = [key for keys in tables for key in keys]
        keys = [*named, replicate] if replicate else named
        labels = {key: labels_of(key) for key in dict.fromkeys(keys)}
        cells: dict[str, Any] = {name: result.column(name) for name in own if name != "cell"}
        selected = cells.pop("cc_selected") > 0 if "cc_selected" in cells else None
        groups = Groupings(tables, labels, selected).table(cells, labels[replicate] if replicate else None)

    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {free_name(key, own): to_arrow(column) for key, column in labels.items()}
    origin = os.fspath(obs) if isinstance(obs, str | os.PathLike) else None if obs is None else "a data frame"
    run = result.run | {
        "parameters": parameters | {"groupby": tables, "replicate": replicate},
        "regrouped": [*result.run.get("regrouped", []), {"obs": origin, "groupby": tables}],
        "warnings": list(dict.fromkeys([*result.run["warnings"], *warnings])),
    }
    regrouped = Result(pa.Table.from_arrays(list(columns.values()), list(columns)), groups, run)
    if out is not None:
        regrouped.write(out, report=report)
    return regrouped


def _table_of(obs: PathLike | pd.DataFrame) -> Any:
    """The ``obs`` of a store. Anything else is a table already."""
    if not isinstance(obs, str | os.PathLike) or not (Path(obs).is_dir() or Path(obs).suffix == ".h5ad"):
        return obs
    from gpucycle.io.formats import open_contents

    frames = [contents.obs for contents in open_contents(os.fspath(obs), None)]
    tables = [
        pa.table({"_index": f.index(), **{key: read() for key, read in f.columns.items()}}) for f in frames
    ]
    return pa.concat_tables(tables, promote_options="permissive").replace_schema_metadata({"path": str(obs)})
