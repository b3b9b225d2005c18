"""The names in a stored AnnData's mappings and data frames, and the keys that they are stored under.

A name is its own key, unless anndata wrote with ``compat="0.14"``. Then the members are numbered, as
``item_0`` or ``column_0``, and an attribute or an array beside them holds their names.
"""

from __future__ import annotations

from typing import NamedTuple

from gpucycle.io.arrays import Node, child
from gpucycle.io.damage import reading


class FrameMembers(NamedTuple):
    index_name: str
    """``_index`` if the index has no name."""
    index_key: str | None
    """None if the rows are only numbered."""
    columns: dict[str, str]
    """Each column's key, by its name."""


def is_numbered(group: Node) -> bool:
    """Whether the members of a mapping or data frame are stored under numbers."""
    encoding = group.attrs.get("encoding-type"), group.attrs.get("encoding-version")
    return encoding in (("dict", "0.2.0"), ("dataframe", "0.3.0"))


def _numbered(group: Node, attribute: str, prefix: str) -> list[tuple[str, str]]:
    with reading(group.name):
        names = group.attrs.get(attribute)
        if names is None:
            array = child(group, attribute.partition(":")[2])
            names = array.text(complete=array.shape != (1,)).to_pylist()  # A lone name may be empty.
        return [(str(name), f"{prefix}_{k}") for k, name in enumerate(names)]


def mapping_members(group: Node) -> dict[str, str]:
    """Each member's key, by its name."""
    if is_numbered(group):
        return dict(_numbered(group, "dict:keys", "item"))
    return {key: key for key in group.keys()}  # noqa: SIM118


def frame_members(group: Node) -> FrameMembers:
    """The index and the columns of a data frame."""
    with reading(group.name):
        if not is_numbered(group):
            order = group.attrs.get("column-order", [])
            keys = [str(key) for key in ([order] if isinstance(order, str) else order)]
            return FrameMembers(group.attrs["_index"], group.attrs["_index"], {key: key for key in keys})
        columns, place = _numbered(group, "df:columns", "column"), group.attrs.get("df:index")
        name, key = ("", None) if place is None else columns.pop(int(place))
        return FrameMembers(name or "_index", key, dict(columns))
