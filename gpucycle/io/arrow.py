"""Between NumPy and Arrow through their buffers, since Arrow's own conversions import pandas."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from gpucycle.io.types import Labels

TEXT = pa.large_string()


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(buffer: pa.Buffer, array: pa.Array) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)


def from_numpy(values: NDArray[Any], missing: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers, booleans or text as an Arrow array. NaN becomes null."""
    if values.dtype.kind == "S":
        lengths = np.strings.str_len(values)
        padded = np.ascontiguousarray(values).view(np.uint8).reshape(-1, values.itemsize)
        data = padded[np.arange(values.itemsize) < lengths[:, None]]
        return with_missing(text_array(np.concatenate([[0], lengths.cumsum()]), data), missing)
    if values.dtype.kind in "OUT":
        return with_missing(from_strings(values.tolist()), missing)
    values = np.ascontiguousarray(
        values, np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
    )
    if values.dtype.kind == "f":
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    data = _bits(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    return with_missing(
        pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data]), missing
    )


def from_strings(strings: Iterable[str | bytes]) -> pa.Array:
    """Python text or UTF-8 bytes as an Arrow array."""
    encoded = [text if type(text) is bytes else str(text).encode() for text in strings]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    return text_array(offsets, b"".join(encoded))


def text_array(offsets: NDArray[np.int64], data: Any) -> pa.Array:
    """Strings from their end-to-end bytes, checked to be UTF-8."""
    array = pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    array.validate(full=True)
    return array


def from_vlen_utf8(chunk: Any, count: int) -> pa.Array:
    """The first ``count`` strings of a Zarr chunk: their number, then each one's length and bytes."""
    source = np.frombuffer(chunk, np.uint8)
    if source.size < 4 + 4 * count or int(source[:4].view("<u4")[0]) < count:
        raise ValueError("a chunk holds too few strings")
    offsets, data = np.zeros(count + 1, np.int64), np.empty(source.size - 4 * count, np.uint8)
    if not _split_strings(source, offsets, data):
        raise ValueError("a string runs past the end of its chunk")
    return text_array(offsets, data[: offsets[-1]])


@njit(cache=True, nogil=True)
def _split_strings(source: NDArray[np.uint8], offsets: NDArray[np.int64], data: NDArray[np.uint8]) -> bool:
    at, end = 4, 0
    for i in range(1, offsets.size):
        if at + 4 > source.size:
            return False
        length = 0
        for k in range(4):
            length |= int(source[at + k]) << (8 * k)
        at += 4
        if at + length > source.size or end + length > data.size:
            return False
        for k in range(length):
            data[np.uint64(end + k)] = source[np.uint64(at + k)]
        at += length
        end += length
        offsets[i] = end
    return True


def with_missing(array: pa.Array, missing: NDArray[np.bool_] | None) -> pa.Array:
    """Make entries of a newly built array null."""
    if missing is None or not missing.any():
        return array
    if array.null_count:
        missing = missing | ~_flags(array.buffers()[0], array)
    return pa.Array.from_buffers(array.type, len(array), [_bits(~missing), *array.buffers()[1:]])


def to_numpy(array: pa.Array | pa.ChunkedArray, dtype: Any, missing: Any) -> NDArray[Any]:
    """A copy of numbers or booleans, with ``missing`` for nulls."""
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([np.empty(0, dtype), *(to_numpy(c, dtype, missing) for c in array.chunks)])
    if array.null_count == len(array):
        return np.full(len(array), missing, dtype)
    validity, data = array.buffers()
    if pa.types.is_boolean(array.type):
        values = _flags(data, array).astype(dtype)
    else:
        kind = (
            "f"
            if pa.types.is_floating(array.type)
            else "i"
            if pa.types.is_signed_integer(array.type)
            else "u"
        )
        stored = np.frombuffer(data, f"{kind}{array.type.byte_width}", array.offset + len(array))
        values = stored[array.offset :].astype(dtype)
    if array.null_count:
        values[~_flags(validity, array)] = missing
    return values


def to_strings(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Each entry as a label would show it. Missing ones are empty."""
    if isinstance(column, pa.ChunkedArray):
        return [text for chunk in column.chunks for text in to_strings(chunk)]
    if pa.types.is_dictionary(column.type):
        names = [*to_strings(column.dictionary), ""]
        return [names[code] for code in to_numpy(column.indices, np.int64, -1).tolist()]
    if column.type == TEXT and len(column) and not column.null_count:  # Several times as fast as to_pylist.
        _, offsets, data = column.buffers()
        if (text := data.to_pybytes()).isascii():
            edges = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset).tolist()
            whole = text.decode()
            return [whole[start:stop] for start, stop in pairwise(edges)]
    if pa.types.is_floating(column.type):  # 1.0 is the label 1: one missing value makes integers floats.
        values = to_numpy(column, f"f{column.type.byte_width}", np.nan)
        return ["" if v != v else str(int(v)) if abs(v) < 2**53 and v == int(v) else str(v) for v in values]
    return ["" if value is None else str(value) for value in column.to_pylist()]


def is_text(kind: pa.DataType) -> bool:
    """Whether a column holds strings, plain or as categories."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def natural_order(text: str) -> list[Any]:
    """A sort key that puts ``2`` before ``10``."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", text))]


def to_labels(column: pa.Array | pa.ChunkedArray) -> Labels:
    """Turn any column into labels, joining its chunks by label and not by code.

    Categoricals keep the order of their categories. Other text is sorted naturally, and numbers by value.
    Nulls, NaN and empty text are missing.
    """
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    categorical = pa.types.is_dictionary(column.type)
    numbering, sort = {"": -1}, not categorical or len(chunks) > 1
    codes, at = np.empty(len(column), np.int32), 0
    for chunk in chunks:
        encoded = chunk if categorical else chunk.dictionary_encode()
        names = to_strings(encoded.dictionary)
        if sort and categorical:  # Sorted lists stay sorted when they are joined.
            sort = names == sorted(names, key=natural_order)
        own = [numbering.setdefault(name, len(numbering) - 1) for name in names]
        part = to_numpy(encoded.indices, np.int32, -1)
        codes[at : at + len(chunk)] = (
            part if own == list(range(len(own))) else np.array([*own, -1], np.int32)[part]
        )
        at += len(chunk)
    categories = list(numbering)[1:]
    if sort:
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        categories.sort(key=float if numeric else natural_order)
        rank = np.full(len(categories) + 1, -1, np.int32)
        rank[[numbering[name] for name in categories]] = np.arange(len(categories))
        codes = rank[codes]
    return Labels(codes, categories)


def from_labels(labels: Labels) -> pa.Array:
    """Labels as an Arrow dictionary array, with codes of the same type."""
    codes = from_numpy(labels.codes, labels.codes < 0)
    return pa.DictionaryArray.from_arrays(codes, from_strings(labels.categories), safe=False)


def categorical(codes: NDArray[Any], categories: pa.Array) -> pa.Array:
    """A dictionary array from codes, of which negative ones are missing."""
    if codes.dtype.kind not in "iu" or codes.max(initial=0) >= max(len(categories), 1):
        raise ValueError("a code has no category")
    return pa.DictionaryArray.from_arrays(from_numpy(codes.astype(np.int32), codes < 0), categories)
