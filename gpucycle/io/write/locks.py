"""Locks that the system releases when their holder dies, however it dies."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Raise ``BlockingIOError`` if the path is in use, and keep writers out. HDF5 takes the same lock."""
    if sys.platform == "win32":
        try:
            path.rename(path)  # Windows refuses this while a program has the file open.
        except PermissionError as error:
            raise BlockingIOError from error
        yield
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        for kind in (fcntl.LOCK_EX, fcntl.LOCK_SH):
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:  # a file system without locks
                break
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise BlockingIOError
        yield
    finally:
        os.close(descriptor)
