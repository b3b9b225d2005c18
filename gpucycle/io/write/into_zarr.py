"""New elements are written where readers do not look, and then moved into place by renames."""

from __future__ import annotations

import errno
import json
import os
import shutil
import warnings
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore

from gpucycle.io.write.guards import Elements, check_fit, listed_with, replace, zarr_at_rest
from gpucycle.io.write.locks import sole_writer

_SCRATCH = ".gpucycle-partial"
"""Lies in ``obs``, the one group whose readers go by a list and ignore all else."""


def check(path: Path) -> None:
    with _editing(path):
        pass


def write(path: Path, elements: Elements) -> None:
    from anndata.io import write_elem

    with _editing(path) as scratch, zarr_at_rest(), warnings.catch_warnings():
        # Notes on Zarr's format, and on files that are not its own.
        warnings.filterwarnings("ignore", ".*([Cc]onsolidated metadata|autosharding|Zarr hierarchy|Zarr V3)")
        root = zarr.open_group(path, mode="r", use_consolidated=False)
        check_fit(path, root["obs"], elements)
        order = listed_with(root["obs"].attrs["column-order"], [])

        staged = zarr.open_group(scratch / "new", mode="w", zarr_format=root.metadata.zarr_format)
        moves = []
        for part, entries in elements.items():
            if entries:
                write_elem(staged, part, entries)
                moves += [f"{part}/{name}" for name in entries] if part in root else [part]
        for file in (scratch / "new").rglob("*"):
            if file.is_file():
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())

        # Stale metadata would decode a replaced array with its old type, so readers first forget it.
        if replaced := [path / key for key in moves if (path / key).exists()]:
            _list_columns(path, [name for name in order if name not in elements["obs"]], scratch)
            _consolidate(path, scratch, without=replaced)
        for number, old in enumerate(replaced):
            old.rename(scratch / f"old-{number}")
        for key in moves:
            (scratch / "new" / key).rename(path / key)
        _list_columns(path, listed_with(order, elements["obs"]), scratch)
        _consolidate(path, scratch)


@contextmanager
def _editing(path: Path) -> Iterator[Path]:
    """Lock the store and make a scratch folder in it, in the place of any that a killed run left."""
    scratch = path / "obs" / _SCRATCH
    for folder in (*_consolidated(path), path, path / "obsm", path / "uns"):
        if folder.exists() and not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, f"{folder} is read-only")
    with sole_writer(path):
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _save(file: Path, content: bytes, scratch: Path) -> None:
    (scratch / "next").write_bytes(content)
    replace(scratch / "next", file)


def _list_columns(path: Path, order: list[str], scratch: Path) -> None:
    file = path / "obs" / "zarr.json"
    file = file if file.exists() else file.with_name(".zattrs")
    metadata = json.loads(file.read_bytes())
    (metadata["attributes"] if file.name == "zarr.json" else metadata)["column-order"] = order
    _save(file, json.dumps(metadata, indent=2).encode(), scratch)


def _consolidated(path: Path) -> Iterator[Path]:
    """The groups that keep a copy of this store's metadata: itself, and any collection that it is part of."""
    for group in takewhile(
        lambda p: (p / "zarr.json").exists() or (p / ".zgroup").exists(), [path, *path.parents]
    ):
        file = group / "zarr.json"
        if (group / ".zmetadata").exists() or (
            file.exists() and json.loads(file.read_bytes()).get("consolidated_metadata")
        ):
            yield group


def _consolidate(path: Path, scratch: Path, without: Collection[Path] = ()) -> None:
    hidden = {scratch, *without}

    class Store(LocalStore):
        """Hides some elements, and writes each file in one step."""

        async def list_dir(self, prefix: str) -> AsyncIterator[str]:
            async for name in super().list_dir(prefix):
                if self.root / prefix / name not in hidden:
                    yield name

        async def set(self, key: str, value: Any) -> None:
            _save(self.root / key, value.to_bytes(), scratch)

    for group in _consolidated(path):
        zarr.consolidate_metadata(Store(group))
