"""HDF5 writes are not atomic, so a copy of the file is edited and then renamed over it."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from gpucycle.errors import GpucycleError
from gpucycle.io.write.guards import Elements, check_fit, listed_with, replace
from gpucycle.io.write.locks import sole_writer

_FICLONE = 0x40049409
_COPY_STEP = 2**26
_METADATA_ROOM = 2**20


def check(path: Path) -> None:
    with _editing(path) as (_, copy), path.open("rb") as source:
        size = path.stat().st_size
        if not _clone(source, copy) and shutil.disk_usage(path.parent).free < size:
            raise OSError(errno.ENOSPC, f"a safe edit needs room for a copy of {size / 1e9:.1f} GB beside it")


def write(path: Path, elements: Elements) -> None:
    from anndata.io import write_elem

    with _editing(path) as (scratch, copy):
        with h5py.File(path, "r") as file:
            check_fit(path, file["obs"], elements)
        with path.open("rb") as source:
            if not _clone(source, copy):
                while content := source.read(_COPY_STEP):
                    copy.write(content)
                    os.fsync(copy.fileno())  # in steps, because Ctrl-C cannot interrupt it
        # HDF5 can crash on a full disk. Take the room first: it gives back what it does not use.
        room = sum(getattr(values, "nbytes", 0) for part in elements.values() for values in part.values())
        copy.seek(0, os.SEEK_END)
        copy.write(bytes(room + _METADATA_ROOM))
        copy.close()
        with h5py.File(scratch, "r+") as file:
            order = listed_with(file["obs"].attrs["column-order"], elements["obs"])
            for part, entries in elements.items():
                if entries and part not in file:
                    write_elem(file, part, {})
                for name, values in entries.items():
                    write_elem(file[part], name, values)
            file["obs"].attrs["column-order"] = np.array(order, h5py.string_dtype())
        replace(scratch, path)


@contextmanager
def _editing(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Lock the file and open a scratch file beside it, in place of any that a killed run left."""
    with sole_writer(path):
        with h5py.File(path, "r") as file:
            if not isinstance(file.get("obs"), h5py.Group) or "_index" not in file["obs"].attrs:
                raise GpucycleError(
                    f"--inplace cannot write to {path}, which is not an h5ad file of anndata 0.7 or later. "
                    "Leave out --inplace, or make a store that can take them with `gpucycle convert`."
                )
        scratch = path.with_name(f".{path.name[:200]}.gpucycle-partial")
        try:
            scratch.unlink(missing_ok=True)
            scratch.touch(mode=0o600, exist_ok=False)
            with scratch.open("r+b") as copy:
                yield scratch, copy
        finally:
            with suppress(OSError):
                scratch.unlink()


def _clone(source: BinaryIO, copy: BinaryIO) -> bool:
    """Make a reflink, which takes no time and no room, if the file system has them."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, source.fileno())
            return True
    return False
