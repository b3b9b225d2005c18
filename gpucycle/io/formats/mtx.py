"""Matrix Market folders, as Cell Ranger and STARsolo write them and as GEO keeps them."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip
from numba import njit
from numpy.typing import NDArray

from gpucycle.errors import GpucycleError, listing
from gpucycle.io.arrow import from_strings
from gpucycle.io.csr import check_shape
from gpucycle.io.damage import reading
from gpucycle.io.files import Files, RemoteFiles
from gpucycle.io.frames import Column, Frame, held
from gpucycle.io.transposed import Entries, Transposed, reused

_TEXT = 1 << 22
"""Bytes parsed at a time. A huge file takes up to four times this, to leave the sort fewer runs."""
_LONGEST_LINE = 1 << 12
_SPACE, _NEWLINE, _ZERO, _POINT, _PLUS, _SMALL_E, _CAPITAL_E = b" \n0.+eE"
_ONE = np.uint64(1)
_MOST = 10**9 - 1


def _find(files: Files, *stems: str) -> str | None:
    names = (stem + suffix for stem in stems for suffix in (".gz", ""))
    return next((name for name in names if files.read(name, 0, 1) is not None), None)


@contextmanager
def _opened(files: Files, key: str) -> Iterator[Any]:
    with reading(f"{files.location}/{key}"), files.open(key) as stream:
        yield igzip.IGzipFile(fileobj=stream) if key.endswith(".gz") else stream


def _header(stream: Any) -> tuple[bytes, list[int]]:
    banner = stream.readline(1024).strip()
    if not re.fullmatch(
        rb"%%MatrixMarket\s+matrix\s+coordinate\s+(integer|real|double)\s+general", banner, re.I
    ):
        raise ValueError(
            f"it starts with {banner[:60].decode(errors='replace')!r}, not as a sparse matrix of counts"
        )
    line = next((line for line in stream if line.strip() and not line.startswith(b"%")), b"")
    return banner, [int(word) for word in line.split()]


@njit(cache=True, nogil=True, forceinline=True)
def _number(text: NDArray[np.uint8], at: Any, end: int) -> tuple[Any, Any]:
    """The number at ``at`` and the place after it, or -1 if it is not 1 to 9 digits followed by ``end``."""
    start, number = at, 0
    while np.uint8(text[at] - _ZERO) <= 9:
        number = 10 * number + (text[at] - _ZERO)
        at += _ONE
    return number if text[at] == end and at - start - _ONE < np.uint64(9) else -1, at + _ONE


@njit(cache=True, nogil=True)
def _whole_real(text: NDArray[np.uint8], at: Any) -> tuple[Any, Any]:
    """The same for a line's end such as ``12.0`` or ``1.20e+01``, as counts are saved from floats."""
    number = zeros = power = n_digits = in_fraction = 0  # Zeros are multiplied in when another digit follows.
    while np.uint8(text[at] - _ZERO) <= 9 or (text[at] == _POINT and not in_fraction):
        if text[at] == _POINT:
            in_fraction = 1
        else:
            zeros, power, n_digits = zeros + 1, power - in_fraction, n_digits + 1
            if text[at] != _ZERO:
                number, zeros = _times_ten(number, zeros) + (text[at] - _ZERO), 0
        at += _ONE
    if text[at] == _SMALL_E or text[at] == _CAPITAL_E:
        exponent, at = _number(text, at + _ONE + np.uint64(text[at + _ONE] == _PLUS), _NEWLINE)
    else:
        exponent, at = 0 if text[at] == _NEWLINE else -1, at + _ONE
    power += zeros + exponent
    number = _times_ten(number, power)
    return number if n_digits and exponent >= 0 and power >= 0 and number <= _MOST else -1, at


@njit(cache=True, nogil=True, forceinline=True)
def _times_ten(number: Any, times: int) -> Any:
    """Stops once the number is too large, so that it cannot overflow."""
    while times > 0 and 0 < number <= _MOST:
        number, times = 10 * number, times - 1
    return number


@njit(cache=True, nogil=True)
def _parse_counts(text: NDArray[np.uint8], n_rows: int, n_columns: int, out: NDArray[np.int32]) -> Any:
    """Parse lines of counts with single spaces, and return their number, or -1 if any line is otherwise.

    ``text`` must end with a newline, at which every loop stops.
    """
    at, n = np.uint64(0), np.uint64(0)
    while at < np.uint64(len(text)):
        row, at = _number(text, at, _SPACE)
        if not 0 < row <= n_rows:
            return -1
        column, at = _number(text, at, _SPACE)
        if not 0 < column <= n_columns:
            return -1
        value, end = _number(text, at, _NEWLINE)
        value, at = (value, end) if value >= 0 else _whole_real(text, at)
        if value < 0:
            return -1
        out[0, n], out[1, n], out[2, n] = row - 1, column - 1, value
        n += _ONE
    return np.int64(n)


def _parse(text: NDArray[np.uint8], banner: bytes, n_rows: int, n_columns: int) -> tuple[Any, ...]:
    """The rows, columns and values in whole lines of the body."""
    out = reused("entries", len(text) // len(b"1 1 1\n") * 3, np.int32).reshape(3, -1)
    if (count := _parse_counts(text, n_rows, n_columns, out)) >= 0:
        return tuple(out[:, :count])
    from scipy.io import mmread  # It does not stream, so it is given these lines as a file of their own.

    lines = text.tobytes().strip()
    header = b"%s\n%d %d %d\n" % (banner, n_rows, n_columns, lines.count(b"\n") + bool(lines))
    whole = b"".join([header, lines, b"\n"])
    try:
        part = mmread(io.BytesIO(whole), spmatrix=False)
    except (ValueError, OverflowError) as error:
        if not (found := re.match(r"Line (\d+): (.*)", str(error))):
            raise
        line = whole.split(b"\n")[int(found[1]) - 1]  # SciPy's number is of no use outside these lines.
        raise ValueError(
            f"the line {line[:60].decode('latin-1')!r} is wrong or cut short ({found[2].rstrip('.')})"
        ) from error
    return part.row, part.col, part.data


def _whole_lines(stream: Any, step: int) -> Iterator[NDArray[np.uint8]]:
    while size := stream.readinto((text := np.empty(step + _LONGEST_LINE, np.uint8))[:step]):
        rest = stream.readline(_LONGEST_LINE)
        if len(rest) == _LONGEST_LINE:
            raise ValueError(f"a line is longer than {_LONGEST_LINE:,} bytes")
        if (rest[-1] if rest else text[size - 1]) != _NEWLINE:
            rest += b"\n"
        text[size : size + len(rest)] = np.frombuffer(rest, np.uint8)
        yield text[: size + len(rest)]


def _table(files: Files, prefix: str, *stems: str) -> list[list[str]]:
    key = _find(files, *(prefix + stem for stem in stems))
    if key is None:
        raise GpucycleError(
            f"There is no {prefix}{stems[0]}(.gz) in {files.location}. Put it beside the matrix."
        )
    with _opened(files, key) as stream:
        return [line.split("\t") for line in stream.read().decode("utf-8-sig").splitlines() if line]


def _column(rows: list[list[str]], k: int) -> Column:
    column = pa.chunked_array([from_strings(row[k] if k < len(row) else "" for row in rows)])
    return held(lambda: column)


def open_mtx(files: Files, key: str | None) -> tuple[Transposed, Frame, Frame] | None:
    """The matrix, cells and genes of a folder, or None if it holds no matrix."""
    key = key or _find(files, "matrix.mtx")
    if key is None:
        keys = (
            []
            if isinstance(files, RemoteFiles)
            else [k for k in files.list("") if k.endswith((".mtx", ".mtx.gz"))]
        )
        if len(keys) > 1:
            raise GpucycleError(
                f"{files.location} holds several matrices: {listing(keys)}. Give these files as inputs."
            )
        if not keys:
            return None
        key = keys[0]
    name = f"{files.location}/{key}"
    if files.read(key, 0, 1) is None:
        raise GpucycleError(f"There is no file {name}. Check the path.")
    prefix = key.rpartition("matrix.mtx")[0]
    with _opened(files, key) as stream:
        banner, (n_rows, n_columns, n_stored) = _header(stream)
    cells, genes = _table(files, prefix, "barcodes.tsv"), _table(files, prefix, "features.tsv", "genes.tsv")
    by_gene = (n_rows, n_columns) == (len(genes), len(cells))
    if not by_gene and (n_rows, n_columns) != (len(cells), len(genes)):
        raise GpucycleError(
            f"{name} is {n_rows:,} × {n_columns:,}, but the files beside it list {len(genes):,} features "
            f"and {len(cells):,} barcodes. Use the three files of one run, with no header lines."
        )

    def parse(text: NDArray[np.uint8]) -> Entries:
        with reading(name):
            rows, columns, values = _parse(text, banner, n_rows, n_columns)
        return Entries(columns, rows, values) if by_gene else Entries(rows, columns, values)

    def batches() -> Iterator[Callable[[], Entries]]:
        with _opened(files, key) as stream:
            _header(stream)
            for text in _whole_lines(stream, min(max(n_stored // 32, _TEXT), 4 * _TEXT)):
                yield partial(parse, text)

    width = len(genes[0]) if genes else 1
    columns = {
        key: _column(genes, k)
        for key, k, least in (("gene_ids", 0, 2), ("feature_types", 2, 3))
        if width >= least
    }
    shape = check_shape((len(cells), len(genes)), np.dtype(np.float64), name)
    var = Frame(len(genes), _column(genes, min(width - 1, 1)), columns)
    matrix = Transposed("X", name, shape, n_stored, batches, declared=True)
    return matrix, Frame(len(cells), _column(cells, 0), {}), var
