"""``--groupby``: cross the keys, and stack the tables of ``groups.csv``."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpucycle.backends import load_backend
from gpucycle.errors import GpucycleError, unknown, warn
from gpucycle.io.types import Labels
from gpucycle.model.groups import GroupFigures

GroupBy = str | Sequence[str | Sequence[str]] | None
MOST_GROUPS = 200_000


def parse_groupby(groupby: GroupBy, known: Collection[str]) -> list[list[str]]:
    """The keys of each table. ``"a,b"`` and ``["a", "b"]`` inside the list cross two keys."""
    tables: list[list[str]] = []
    for entry in [] if groupby is None else _listed(groupby):
        if isinstance(entry, str) and entry not in known:
            entry = [key.strip() for key in entry.split(",")]
        entry = [str(key) for key in _listed(entry)]
        for key in entry:
            if key.lower() not in {name.lower() for name in known}:
                raise unknown("column of obs", key, known)
        if (keys := list(dict.fromkeys(entry))) and keys not in tables:
            tables.append(keys)
    return tables


def _listed(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def cross(
    labels: Sequence[Labels], selected: NDArray[np.bool_] | None = None
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Number the combinations that occur, with missing labels last.

    Returns each cell's group (-1 if not selected) and, groups by keys, the codes of each group.
    """
    group: NDArray[Any] = np.zeros(1, np.int32)
    codes = np.zeros((1, 0), np.int64)
    for key in labels:
        width = len(key.categories) + 1
        size = len(codes) * width
        pair = key.codes if key.codes.min() >= 0 else np.where(key.codes < 0, width - 1, key.codes)
        if len(codes) > 1:
            pair = group.astype(np.int64) * width + pair
        chosen = pair if selected is None else pair[selected]
        if size <= 2**24:
            occurs = np.zeros(size, bool)
            occurs[chosen] = True
            used = np.flatnonzero(occurs)
            group = pair if len(used) == size else np.maximum(np.cumsum(occurs, dtype=np.int32) - 1, 0)[pair]
        else:
            used = np.unique(chosen)
            group = np.minimum(np.searchsorted(used, pair), len(used) - 1)
        codes = np.column_stack([codes[used // width], (used + 1) % width - 1])
    return (group if selected is None else np.where(selected, group, -1)).astype(np.int32, copy=False), codes


class Groupings:
    """The groups of each table, settled before the counts are read."""

    def __init__(
        self,
        tables: Sequence[Sequence[str]],
        labels: Mapping[str, Labels],
        selected: NDArray[np.bool_] | None,
    ) -> None:
        self._labels, self._selected = labels, selected
        self._tables = [(keys, *cross([labels[key] for key in keys], selected)) for keys in tables]
        self._keys = list(dict.fromkeys(key for keys in tables for key in keys))
        for keys, _, codes in self._tables:
            if len(codes) > MOST_GROUPS:
                raise GpucycleError(
                    f"--groupby {','.join(keys)} gives {len(codes):,} groups, and the limit is "
                    f"{MOST_GROUPS:,}. Group by a column of labels, not of measurements or cell names."
                )
        for key in self._keys:
            own = labels[key].codes
            if n_missing := np.count_nonzero((own if selected is None else own[selected]) < 0):
                warn(f"{n_missing:,} cells have no {key}. They are counted in rows where it is blank.")

    def table(
        self, cells: Mapping[str, Any], replicate: Labels | None, device: str = "cpu"
    ) -> dict[str, Any]:
        """The columns of ``groups.csv``, from the ``cc_`` columns of ``cells.parquet``."""
        figures = GroupFigures(cells, replicate, load_backend(device))
        everyone = np.zeros(len(cells["cc_theta"]), np.int32)
        if self._selected is not None:
            everyone[~self._selected] = -1
        parts = [figures(everyone, 1), *(figures(group, len(codes)) for _, group, codes in self._tables)]
        groupby = ["all"]
        names: dict[str, list[str | None]] = {key: [None] for key in self._keys}
        for keys, _, codes in self._tables:
            groupby += [",".join(keys)] * len(codes)
            for key, column in names.items():
                own = codes[:, keys.index(key)].tolist() if key in keys else [-1] * len(codes)
                column += [self._labels[key].categories[code] if code >= 0 else None for code in own]
        numbers = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        taken = {"groupby", *numbers}
        return {"groupby": groupby, **{free_name(key, taken): names[key] for key in names}, **numbers}


def free_name(key: str, taken: Collection[str]) -> str:
    """The name of a user's column in an output table that has columns of its own."""
    return f"obs_{key}" if key in taken or key.startswith("cc_") else key
