"""What Matrix Market files and tables of counts share: opening text, and turning it into numbers."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TypeVar, cast

import numpy as np
import pyarrow as pa
from isal import igzip
from numpy.typing import NDArray
from pyarrow import csv

from gpucycle.errors import GpucycleError
from gpucycle.io.damage import reading
from gpucycle.io.files import Files

T = TypeVar("T")
GZIP = b"\x1f\x8b"
BATCH = 1 << 22
"""Bytes of text that one thread parses at a time."""


def name_of(files: Files, key: str) -> str:
    """A file, for messages."""
    return f"{key} in {files.location}" if key else files.location


@contextmanager
def open_bytes(files: Files, key: str) -> Iterator[IO[bytes]]:
    """A file that may be gzipped. A ``ValueError`` raised while it is open is reported as damage to it."""
    if (start := files.read(key, 0, len(GZIP))) is None:
        raise GpucycleError(f"There is no file {name_of(files, key)}. Check the path.")
    with reading(name_of(files, key)), files.open(key) as stream:
        yield cast(IO[bytes], igzip.IGzipFile(fileobj=stream)) if start == GZIP else stream


@contextmanager
def open_text(files: Files, key: str) -> Iterator[IO[str]]:
    """The same, as UTF-8 text."""
    with open_bytes(files, key) as stream:
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig")
        except UnicodeDecodeError:
            raise GpucycleError(f"{name_of(files, key)} is not UTF-8 text. Save it as UTF-8.") from None


def parse_numbers(text: bytes, types: Sequence[pa.DataType], decimal: str = ".") -> list[NDArray[Any]]:
    """The columns of lines that hold one number of each type, with single spaces between them.

    Empty lines are skipped. Anything else is a ``ValueError``.
    """
    columns = {str(k): kind for k, kind in enumerate(types)}
    table = csv.read_csv(
        pa.py_buffer(text or b"\n"),
        csv.ReadOptions(column_names=list(columns), use_threads=False, block_size=1 << 18),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=columns, null_values=[], decimal_point=decimal),
    )
    return [np.from_dlpack(column.combine_chunks()) for column in table.columns]


def first_fault(items: Sequence[T], parse: Callable[[Sequence[T]], object]) -> int:
    """The place of the first item that ``parse`` refuses with a ``ValueError``, for a message."""

    def refuses(last: int) -> bool:
        try:
            parse(items[: last + 1])
        except ValueError:
            return True
        return False

    return bisect_left(range(len(items)), True, key=refuses)


def narrowed(values: NDArray[np.float64]) -> NDArray[Any]:
    """Counts as 32-bit integers, which take less scratch space. Other values stay as they are."""
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int32)
    return whole if (whole == values).all() else values
