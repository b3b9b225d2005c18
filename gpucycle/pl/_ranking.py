"""The rows of ``groups.csv``, put in order for a reader. The report uses this too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_LABEL = "(no label)"
FEWEST_CELLS = 20
"""With fewer cells, an index is too unsure to head a ranking."""
Rows = NDArray[np.intp]


def short(label: object, most: int = 100) -> str:
    """A user's label, cut in the middle if it is too long: labels often differ only at their ends."""
    text = str(label)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


@dataclass(frozen=True)
class GroupTable:
    """One ``--groupby``: its keys, and its rows among the columns of ``groups.csv``."""

    keys: list[str]
    labels: list[Any]
    columns: Mapping[str, Any]
    rows: Rows

    def label(self, row: int, skip: int = 0) -> str:
        """The group's name, without its first ``skip`` keys."""
        return " / ".join(column[row] or NO_LABEL for column in self.labels[skip:])

    def ranked(self, rows: Rows) -> Rows:
        """From the highest index to the lowest, then the groups that have none."""
        return rows[np.argsort(-self.columns["proliferative_index"][rows], kind="stable")]

    def largest(self, rows: Rows, most: int) -> Rows:
        return rows[np.argsort(-self.columns["n_scored"][rows], kind="stable")[:most]]

    def sizeable(self, rows: Rows) -> Rows:
        """The groups with enough cells to rank, or all that have an index if none has enough."""
        sizes = self.columns["n_scored"][rows]
        return rows[sizes >= (FEWEST_CELLS if (sizes >= FEWEST_CELLS).any() else 1)]

    def leading(self, most: int) -> Rows:
        """All groups in order or, of too many, the sizeable ones with the highest index."""
        return self.ranked(self.rows if len(self.rows) <= most else self.sizeable(self.rows))[:most]

    def facets(self, most: int) -> dict[str, Rows]:
        """For each label of the first key, its largest groups in order. The most proliferative come first."""
        members: dict[str, list[int]] = {}
        for row in self.rows[self.columns["n_scored"][self.rows] > 0].tolist():
            members.setdefault(self.labels[0][row] or NO_LABEL, []).append(row)
        sizes, index = self.columns["n_scored"], self.columns["proliferative_index"]
        pooled = {name: sizes[rows] @ index[rows] / sizes[rows].sum() for name, rows in members.items()}
        return {
            name: self.ranked(self.largest(np.array(members[name]), most))
            for name in sorted(pooled, key=lambda name: -pooled[name])
        }

    def axis_end(self, rows: Rows) -> float:
        """A round share above the indices and their intervals. It is never so low that noise fills a bar."""
        index, high = (self.columns[name][rows] for name in ("proliferative_index", "ci_high"))
        top = np.fmax.reduce(np.fmax(index, high), initial=0)
        return next(end for end in (0.1, 0.2, 0.4, 0.6, 0.8, 1.0) if top <= end or end == 1)


def group_tables(columns: Mapping[str, Any], groupby: Sequence[Sequence[str]]) -> list[GroupTable]:
    """Split ``groups.csv`` into the tables that ``groupby`` asked for."""
    # Key columns are found by position, since one whose name was taken has been renamed.
    keys = dict.fromkeys(key for keys in groupby for key in keys)
    labels = dict(zip(keys, list(columns.values())[1:], strict=False))
    of_row = np.array(columns["groupby"][1:], object)
    return [
        GroupTable(
            [*keys], [labels[key] for key in keys], columns, 1 + np.flatnonzero(of_row == ",".join(keys))
        )
        for keys in groupby
    ]
