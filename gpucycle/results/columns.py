"""Per-cell columns to and from Arrow and Parquet, without importing pandas.

A column is a float array with NaN for null, an int8 array for a boolean with -1 for null, another
integer array with negative numbers for null, or :class:`Labels`.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpucycle.io import arrow
from gpucycle.io.types import Labels

Column = NDArray[Any] | Labels


def to_table(columns: Mapping[str, Column | pa.ChunkedArray]) -> pa.Table:
    arrays = [c if isinstance(c, pa.ChunkedArray) else to_arrow(c) for c in columns.values()]
    return pa.Table.from_arrays(arrays, names=list(columns))


def to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Labels):
        return arrow.from_labels(column)
    if column.dtype.kind == "f":
        return arrow.from_numpy(column)
    return arrow.from_numpy(column > 0 if column.dtype == np.int8 else column, column < 0)


def from_arrow(column: pa.ChunkedArray) -> Column:
    """The inverse of :func:`to_arrow`."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return arrow.to_labels(column)
    dtype, null = (f"f{kind.byte_width}", np.nan) if pa.types.is_floating(kind) else ("i8", -1)
    dtype = "i1" if pa.types.is_boolean(kind) else dtype
    parts = [arrow.to_numpy(chunk, dtype, null) for chunk in column.chunks]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def write_parquet(path: Path, table: pa.Table) -> None:
    """Only labels are encoded. Measurements hardly compress, and trying would double the time."""
    import pyarrow.parquet as pq

    labels = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    options = {"compression": "none", "write_statistics": False, "write_batch_size": 2**14}
    with pa.OSFile(str(path), "wb") as file:
        pq.write_table(table, file, use_dictionary=labels, **options)
