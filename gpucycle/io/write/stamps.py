"""Tell whether a store is still the one that was read. Results are written back by position."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpucycle.errors import GpucycleError

SCRATCH = ".gpucycle-partial"
_CELLS = ("X", "obs", "layers", "raw")
"""The parts of a Zarr store that results come from."""
_COMPARED = ("st_ino", "st_size", "st_mtime_ns")


class Stamp(NamedTuple):
    """The status of a store's files at one moment."""

    location: Path
    files: dict[Path, os.stat_result]

    def check(self) -> None:
        """Raise if any file has been replaced, changed, added or removed since."""
        now = stamp(self.location).files
        if now.keys() != self.files.keys() or not all(_same(self.files[file], now[file]) for file in now):
            raise GpucycleError(
                f"{self.location} was changed or replaced during the run, so the results may not fit its "
                "cells, and were not written into it. Run again when no other program is writing to it."
            )


def stamp(location: str | os.PathLike[str]) -> Stamp:
    """Take it before the store is opened. It has no files if there is no local store."""
    path = Path(location).expanduser().absolute()
    files = {}
    for file in _files(path):
        try:
            files[file] = file.stat()
        except OSError:  # The reader explains it, if it matters.
            continue
    return Stamp(path, files)


def _files(path: Path) -> Iterator[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises without permission)
        yield path
    for part in _CELLS:
        for folder, folders, names in os.walk(path / part, followlinks=True):
            folders[:] = (name for name in folders if name != SCRATCH)
            yield from (Path(folder, name) for name in names)


def _same(then: os.stat_result, now: os.stat_result) -> bool:
    # A copy can bring an old mtime with it, but not an old ctime. That also moves when another hard link to
    # the file is replaced, as it is when two inputs of one run are links to each other.
    untouched = then.st_ctime_ns == now.st_ctime_ns or then.st_nlink != now.st_nlink
    return untouched and all(getattr(then, key) == getattr(now, key) for key in _COMPARED)
