"""``obs`` and ``var``: tables whose columns are read only when they are asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpucycle.errors import GpucycleError
from gpucycle.io.arrays import Node, child
from gpucycle.io.arrow import TEXT, categorical, from_numpy, from_strings, to_strings, with_missing
from gpucycle.io.damage import damaged, reading
from gpucycle.io.limits import check_limit

Column = Callable[[], pa.ChunkedArray]


@dataclass(frozen=True)
class Frame:
    """A table of cells or genes."""

    length: int
    index: Column
    """The names of the rows, as text."""
    columns: dict[str, Column]
    index_name: str = "_index"
    may_be_text: Callable[[str], bool] = lambda key: True
    """Rules a column out without reading it, where that is possible."""


def as_names(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as plain text with no nulls."""
    if column.type == TEXT and not column.null_count:
        return column
    return pa.chunked_array([from_strings(to_strings(column))])


def _one(column: pa.ChunkedArray) -> pa.Array:
    return (
        column.chunk(0)
        if column.num_chunks == 1
        else pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])
    )


def _member(node: Node) -> Node:
    """The array that is as long as the column."""
    return node if node.shape is not None else node.get("codes") or child(node, "values")


def read_column(node: Node, length: int | None, *, complete: bool = False) -> pa.ChunkedArray:
    """Decode a plain, categorical or nullable column of ``length`` entries."""
    with reading(node.name):
        if node.shape is not None:
            if len(node.shape) != 1 or length not in (None, node.shape[0]):
                raise damaged(node.name, f"its shape is {node.shape}, not ({length},)")
            check_limit("cells", node.shape[0], node.name)
            return (
                node.text(complete) if node.is_text else pa.chunked_array([from_numpy(node.array().read())])
            )
        encoding = node.attrs.get("encoding-type", "")
        if encoding == "categorical":
            codes = child(node, "codes")
            if codes.shape != (length,):
                raise damaged(codes.name, f"its shape is {codes.shape}, not ({length},)")
            names = child(node, "categories")
            categories = read_column(names, None, complete=_member(names).shape != (1,))
            return pa.chunked_array([categorical(codes.array().read(), _one(categories))])
        if encoding.startswith("nullable-"):
            values, mask = read_column(child(node, "values"), length, complete=complete), child(node, "mask")
            if mask.shape != (len(values),):
                raise damaged(mask.name, f"its shape is {mask.shape}, not ({len(values)},)")
            missing = mask.array().read().astype(bool, copy=False)
            return pa.chunked_array([with_missing(_one(values), missing)]) if missing.any() else values
        values = _read_with_anndata(node)
        if getattr(values, "ndim", 0) != 1 or length not in (None, len(values)):
            raise damaged(node.name, f"it is not a column of {length} entries")
        return from_pandas(values)


def _read_with_anndata(node: Node) -> Any:
    from anndata.io import read_elem

    with reading(node.name), node.opened() as element:
        return read_elem(element)


def stored_frame(node: Node, root: Node) -> Frame:
    """An AnnData data frame, in the encoding of any release."""
    if node.shape is not None:
        return _compound_frame(node, root)
    with reading(node.name):
        index_name = node.attrs["_index"]
        order = node.attrs.get("column-order", [])
        keys = [str(key) for key in ([order] if isinstance(order, str) else order)]
        index = child(node, index_name)
        (length,) = _member(index).shape or ()
    old = node.get("__categories") if node.attrs.get("encoding-version") != "0.2.0" else None

    def column(key: str) -> pa.ChunkedArray:
        element = child(node, key)
        if old and (categories := old.get(key)):
            with reading(element.name):
                return pa.chunked_array(
                    [categorical(element.array().read(), _one(read_column(categories, None)))]
                )
        return read_column(element, length)

    def may_be_text(key: str) -> bool:
        element = node.get(key)
        return element is not None and (element.is_text or element.shape is None or old is not None)

    columns: dict[str, Column] = {key: partial(column, key) for key in keys}
    return Frame(
        length, lambda: as_names(read_column(index, length, complete=True)), columns, index_name, may_be_text
    )


def _compound_frame(node: Node, root: Node) -> Frame:
    """Before anndata 0.7: an array of records, whose first field is the index, with categories in ``uns``."""
    with reading(node.name), node.opened() as records:
        (index_name, *keys), (length,) = records.dtype.names, records.shape

    def column(key: str) -> pa.ChunkedArray:
        categories = root.get(f"uns/{key}_categories")
        with reading(node.name), node.opened() as records:
            values = records[key]
            if categories is None or values.dtype.kind not in "iu":
                return pa.chunked_array([from_numpy(values)])
            with categories.opened() as names:
                return pa.chunked_array([categorical(values, from_numpy(np.atleast_1d(names[()])))])

    return Frame(
        length, lambda: as_names(column(index_name)), {key: partial(column, key) for key in keys}, index_name
    )


def frame_of_arrays(length: int, index: Node | None, columns: dict[str, Node]) -> Frame:
    """A table of loose arrays, as loom and Cell Ranger keep them. Without an index, rows are numbered."""

    def names() -> pa.ChunkedArray:
        return as_names(
            read_column(index, length) if index else pa.chunked_array([from_numpy(np.arange(length))])
        )

    return Frame(
        length,
        names,
        {key: partial(read_column, node, length) for key, node in columns.items()},
        may_be_text=lambda key: columns[key].is_text,
    )


def from_pandas(values: Any) -> pa.ChunkedArray:
    """A series, index or array as a column. Objects of mixed types become text."""
    import pandas as pd

    series = pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return pa.chunked_array(
            [categorical(series.cat.codes.to_numpy(), _one(from_pandas(series.cat.categories)))]
        )
    try:
        column = pa.array(series, from_pandas=True)
    except pa.ArrowException:
        column = pa.array(series.map(str, na_action="ignore"), from_pandas=True)
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.ExtensionType):  # pd.cut's intervals
        return from_pandas(series.astype(object).map(str, na_action="ignore"))
    return column.cast(TEXT) if column.type in (pa.string(), pa.binary(), pa.null()) else column


def table_frame(table: pa.Table, index: str) -> Frame:
    """An Arrow table in memory, whose column ``index`` names the rows."""
    columns: dict[str, Column] = {
        key: partial(table.column, key) for key in table.column_names if key != index
    }
    return Frame(len(table), lambda: as_names(table[index]), columns)


def memory_frame(table: Any) -> Frame:
    """A pandas data frame, or the lazy one of ``anndata.experimental.read_lazy``."""

    def column(key: Any) -> pa.ChunkedArray:
        if list(table.columns).count(key) > 1:
            raise GpucycleError(f"Several columns are named {key!r}. Rename or drop all but one.")
        lazy = hasattr(table, "to_memory")
        return from_pandas(table[[key]].to_memory()[key] if lazy else table[key])

    columns: dict[str, Column] = {str(key): partial(column, key) for key in table.columns}
    return Frame(
        table.shape[0], lambda: as_names(from_pandas(table.index)), columns, str(table.index.name or "_index")
    )
