"""A text table of counts, with genes in its rows or in its columns.

It is read twice, a few lines at a time: once for the names of its rows, and once for its values.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpucycle.errors import GpucycleError
from gpucycle.io.csr import check_shape
from gpucycle.io.files import Files
from gpucycle.io.formats import text
from gpucycle.io.formats.axes import Columns, cell_frame, gene_frame, gene_likeness, is_heading
from gpucycle.io.formats.contents import KINDS, Contents
from gpucycle.io.transposed import Entries, Transposed

_HEAD_SIZE = 1 << 16
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?|na|nan|", re.IGNORECASE)
_MOST_STRAY = 20
"""Columns of numbers that may be annotations, because a column of text parts them from the counts."""
_DENSITY = 8
"""One value in this many is taken to be a non-zero until the table has been read."""


@dataclass(frozen=True)
class _Layout:
    name: str
    separator: str
    decimal: str
    header: list[str]
    skipped: int
    """Lines before the first row of values."""
    values: range
    """The columns that hold counts. The others name and describe the rows."""
    padded: bool
    """Whether rows end with a separator."""

    @cached_property
    def _lead(self) -> re.Pattern[str]:
        return re.compile(
            rf'(?:(?:"(?:[^"]|"")*"|[^"{self.separator}]*){self.separator}){{{self.values.start}}}'
        )

    def rows(self, stream: IO[str]) -> Iterator[tuple[list[str], str]]:
        """Each row's labels, and the text of its counts."""
        separator, width, values = self.separator, len(self.header), self.values
        for number, line in enumerate(islice(stream, self.skipped, None), self.skipped + 1):
            if _is_blank(line):
                continue
            line = line.rstrip("\n").removesuffix(separator * self.padded)
            lead = self._lead.match(line)
            if lead and values.stop == width and line.find('"', lead.end()) < 0:
                labels, counts = _split(lead[0], separator)[:-1], line[lead.end() :]
            else:
                fields = _split(line, separator)
                labels = fields[: values.start] + fields[values.stop :]
                counts = separator.join(fields[values.start : values.stop])
            if (found := len(labels) + counts.count(separator) + 1) != width:
                raise ValueError(f"line {number:,} has {found:,} fields, and the header has {width:,}")
            yield labels, counts

    def parse(self, rows: Sequence[str]) -> NDArray[np.float64]:
        """The counts of some rows. They are parsed as one long column, however wide the table is."""
        column = "\n".join(rows).replace(self.separator, "\n").replace(" ", "\t").encode()
        (values,) = text.parse_numbers(column, [pa.float64()], self.decimal)
        if len(values) != column.count(b"\n") + 1 or not np.isfinite(values).all():
            raise ValueError("a value is missing")
        return values


def _is_blank(line: str) -> bool:
    return not line.lstrip(' \t,;"\n')


def _split(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=separator), [])]


def _head(stream: IO[str]) -> list[str]:
    """The first lines, and several even of a table so wide that one line is megabytes long."""
    lines, size = [], 0
    for line in stream:
        lines.append(line)
        if (size := size + len(line)) > _HEAD_SIZE:
            break
    return [*lines, *islice(stream, 4)]


def _read_layout(lines: list[str], name: str) -> _Layout:
    filled = {number: line for number, line in enumerate(lines) if not _is_blank(line)}
    plain = [line for line in filled.values() if not line.startswith("#")] or [""]
    middle = plain[len(plain) // 2]
    # Commas may be decimal marks, so another separator wins unless there are many more of them.
    separator = next((mark for mark in "\t;, " if len(_split(middle, mark)) > middle.count(",") / 2 + 1), ",")
    rows = {number: _split(line, separator) for number, line in filled.items()}
    widths = [len(row) for row in rows.values() if not row[0].startswith("#")]
    width = Counter(widths[:-1][::-1] + widths[-1:]).most_common(1)[0][0] if widths else 0
    fits = [n for n, row in rows.items() if len(row) >= width - 1 and 2 * sum(map(bool, row)) >= width]
    body = [row for number, row in rows.items() if fits and number > fits[0] and len(row) == width]
    if width < 2 or not body:
        raise GpucycleError(f"{name} is text, but not a table of counts. {KINDS}")
    header = rows[fits[0]]
    if padded := not any(row[-1] for row in body):
        width, header = width - 1, header if header[-1] else header[:-1]
    if len(header) > width:
        raise ValueError(f"its header has {len(header):,} fields, and its rows have {width:,}")
    header = [""] * (width - len(header)) + header  # R gives its row names no heading.
    values = _count_columns(header, body, name)
    names = header[values.start : values.stop]
    if all(map(_NUMBER.fullmatch, names)) and 2 * len(set(names)) <= len(names):
        raise GpucycleError(f"{name} starts with a row of counts. Add a row that names its columns.")
    decimal = _decimal_mark(
        [field for row in body for field in row[values.start : values.stop]], separator, name
    )
    return _Layout(name, separator, decimal, header, fits[0] + 1, values, padded)


def _count_columns(header: list[str], body: list[list[str]], name: str) -> range:
    """The longest run of columns of numbers, less those at its start with headings such as ``Length``."""
    numeric = [
        2 * sum(bool(_NUMBER.fullmatch(row[k])) for row in body) >= len(body) for k in range(len(header))
    ]
    runs = [list(run) for is_numeric, run in groupby(range(len(header)), numeric.__getitem__) if is_numeric]
    run = max(runs, key=len, default=[])
    start = next((k for k in run if not is_heading(header[k])), None)
    if start is None:
        raise GpucycleError(f"{name} is a table, but it has no columns of counts. {KINDS}")
    if sum(numeric) - len(run) > _MOST_STRAY:
        text_column = run[0] - 1 if any(numeric[: run[0]]) else run[-1] + 1
        raise GpucycleError(
            f"The column {header[text_column]!r} of {name} holds text among the counts. Remove it, or move "
            "it to the left of them."
        )
    return range(start, run[-1] + 1)


def _decimal_mark(fields: list[str], separator: str, name: str) -> str:
    marked = [field for field in fields if ("," in field or "." in field) and _NUMBER.fullmatch(field)]
    if not marked:
        return "," if separator == ";" else "."
    if separator == ";" or any("," in field for field in marked):
        from gpucycle.io.tables import as_numbers

        as_numbers(pa.chunked_array([marked]), name, separator.encode())  # It refuses a doubtful 1,234.
    return "," if "," in marked[0] else "."


def _read_labels(layout: _Layout, stream: IO[str]) -> Columns:
    headings = layout.header[: layout.values.start] + layout.header[layout.values.stop :]
    rows = [labels for labels, _ in layout.rows(stream)]
    columns = [(heading, [row[k] for row in rows]) for k, heading in enumerate(headings)]
    if len(layout.values) <= len(columns) and all(2 * len(set(texts)) < len(rows) for _, texts in columns):
        raise GpucycleError(
            f"The names in the rows of {layout.name} repeat, as in a table with a line for each count. "
            "Save it with a row for each gene and a column for each cell, or as Matrix Market."
        )
    return columns or [("", [str(number) for number in range(len(rows))])]


def _entries(layout: _Layout, rows: list[str], first: int, row_names: list[str]) -> Entries:
    try:
        values = layout.parse(rows)
    except ValueError:
        row = text.first_fault(rows, layout.parse)
        fields = rows[row].split(layout.separator)
        column = text.first_fault(fields, layout.parse)
        raise GpucycleError(
            f"{layout.name} has {fields[column][:40]!r} in the row {row_names[first + row]!r} and the column "
            f"{layout.header[layout.values[column]]!r}, where a count should be. Correct it, write 0 for no "
            "counts, or remove the row if it is not of counts."
        ) from None
    places = np.flatnonzero(values)
    within, columns = np.divmod(places, len(layout.values))
    return Entries(within + first, columns, text.narrowed(values[places]))


def open_table(files: Files, key: str) -> Contents:
    """The table ``key`` of a folder. Unless the names show otherwise, its rows are the genes."""
    name = text.name_of(files, key)
    with text.open_text(files, key) as stream:
        layout = _read_layout(_head(stream), name)
    with text.open_text(files, key) as stream:
        down = _read_labels(layout, stream)
    across = [("", layout.header[layout.values.start : layout.values.stop])]
    by_gene = gene_likeness(down) >= gene_likeness(across)

    def job(rows: list[str], first: int) -> Entries:
        row, column, values = _entries(layout, rows, first, down[0][1])
        return Entries(column, row, values) if by_gene else Entries(row, column, values)

    def batches() -> Iterator[Callable[[], Entries]]:
        step, first = max(1, text.BATCH // (2 * len(layout.values))), 0
        with text.open_text(files, key) as stream:
            counts = (counts for _, counts in layout.rows(stream))
            while rows := list(islice(counts, step)):
                yield partial(job, rows, first)
                first += len(rows)

    obs, var = cell_frame(across if by_gene else down), gene_frame(down if by_gene else across)
    shape = check_shape((obs.length, var.length), np.dtype(np.float64), name)
    matrix = Transposed("X", name, shape, shape[0] * shape[1] // _DENSITY, batches)
    return Contents(name, "table", obs, var, {"X": lambda: matrix})
