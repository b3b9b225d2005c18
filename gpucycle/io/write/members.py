"""Change the members of a stored ``obs``, ``obsm`` or ``uns``, in either of anndata's layouts.

Usually a member is stored under its name, and a frame lists its columns in an attribute. With anndata's
``compat="0.14"``, members are numbered without gaps, as ``column_3`` or ``item_0``, beside a list of names.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import h5py
    import zarr

    Group: TypeAlias = h5py.Group | zarr.Group


class Numbering(NamedTuple):
    prefix: str
    attribute: str
    """The names are in this attribute, or else in ``array``."""
    array: str


_NUMBERINGS = {
    ("dataframe", "0.3.0"): Numbering("column", "df:columns", "columns"),
    ("dict", "0.2.0"): Numbering("item", "dict:keys", "keys"),
}


def numbering_of(attributes: Mapping[str, object]) -> Numbering | None:
    return _NUMBERINGS.get((str(attributes.get("encoding-type")), str(attributes.get("encoding-version"))))


class Listing(NamedTuple):
    """Set these attributes. If they list numbered members, any array of names gives way to them."""

    attributes: Mapping[str, object]
    numbering: Numbering | None


class Put(NamedTuple):
    """Store the new member ``name`` under ``key``, in the place of what is there."""

    key: str
    name: str


class Copy(NamedTuple):
    """Store the member under ``source`` under ``key`` too, in the place of what is there."""

    key: str
    source: str


class Delete(NamedTuple):
    key: str


Step = Listing | Put | Copy | Delete


@dataclass(frozen=True)
class Members:
    """The members of one group, in order."""

    names: list[str]
    """A numbered frame's include its index."""
    attributes: Mapping[str, object]
    numbering: Numbering | None

    @classmethod
    def of(cls, group: Group) -> Members:
        from anndata.io import read_elem

        attributes = dict(group.attrs)
        numbering = numbering_of(attributes)
        if numbering is None:
            names = attributes["column-order"] if "_index" in attributes else list(group.keys())
        elif (names := attributes.get(numbering.attribute)) is None:
            names = read_elem(group[numbering.array])
        names = [names] if isinstance(names, str | bytes) else names
        return cls([n.decode() if isinstance(n, bytes) else str(n) for n in names], attributes, numbering)

    @property
    def index_name(self) -> str | None:
        if self.numbering is None:
            return str(self.attributes["_index"]) if "_index" in self.attributes else None
        return None if self._index is None else self.names[self._index]

    @property
    def _index(self) -> int | None:
        position = self.attributes.get("df:index")
        return None if position is None else int(str(position))

    def key(self, name: str) -> str:
        """Where a member is stored."""
        return self._numbered(self.names.index(name)) if self.numbering else name

    def _numbered(self, position: int) -> str:
        assert self.numbering is not None
        return f"{self.numbering.prefix}_{position}"

    def steps(self, written: Collection[str], removed: Collection[str]) -> Iterator[Step]:
        """How to add or replace some members and remove others. No step loses any other member.

        The first steps, up to one that changes a member, only hide what is about to change.
        """
        ours = {*written, *removed}
        if self.numbering:
            yield from self._numbered_steps(written, ours)
            return
        if is_frame := "_index" in self.attributes:
            yield Listing({"column-order": [name for name in self.names if name not in ours]}, None)
        yield from map(Delete, removed)
        yield from (Put(name, name) for name in written)
        if is_frame:
            kept = [name for name in self.names if name not in removed]
            yield Listing({"column-order": list(dict.fromkeys([*kept, *written]))}, None)

    def _numbered_steps(self, written: Collection[str], ours: Collection[str]) -> Iterator[Step]:
        names, index = list(self.names), self._index

        def listing() -> Listing:
            assert self.numbering is not None
            attributes: dict[str, object] = {self.numbering.attribute: list(names)}
            if "df:shape" in self.attributes:
                attributes["df:shape"] = [n_rows(self.attributes), len(names)]
            return Listing(attributes | ({} if index is None else {"df:index": index}), self.numbering)

        while True:
            while names and names[-1] in ours:  # Only the last members can be hidden.
                names.pop()
            yield listing()
            gap = next((n for n, name in enumerate(names) if name in ours and name not in written), None)
            if gap is None:
                break
            names[gap] = names[-1]  # The last member fills the gap that a removed one leaves.
            names.pop()
            index = gap if index == len(names) else index
            yield Copy(self._numbered(gap), self._numbered(len(names)))
        yield from (Delete(self._numbered(position)) for position in range(len(names), len(self.names)))
        names += [name for name in written if name not in names]
        yield from (Put(self._numbered(names.index(name)), name) for name in written)
        yield listing()


def storable(names: Iterable[str]) -> list[str]:
    """The names, changed where HDF5, Zarr or a common file system could not store members under them."""
    safe: dict[str, str] = {}
    for name in names:
        key = re.sub(r'[/\\:*?"<>|\x00-\x1f]', "_", name)
        if re.fullmatch(r"_index|zarr\.json|__.*|\.*|\.z.*", key):  # reserved by anndata or Zarr
            key = f"obs_{key}"
        while key.lower() in safe:  # Some file systems ignore the case of letters.
            key += "_"
        safe[key.lower()] = key
    return list(safe.values())


def n_rows(attributes: Mapping[str, object]) -> int:
    """The length of a numbered frame."""
    import numpy as np

    return int(np.asarray(attributes["df:shape"])[0])
