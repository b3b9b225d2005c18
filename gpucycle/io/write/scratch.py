"""Files and folders that are written under a scratch name, and appear whole or not at all.

A run holds a lock in its scratch folder. A folder whose lock is free was left by a run that was killed, and
the next run that writes to the same place removes it.
"""

from __future__ import annotations

import errno
import glob
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpucycle.errors import GpucycleError
from gpucycle.io.write.locks import sole_writer
from gpucycle.io.write.places import Url, place

_LOCK = ".lock"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch name, which is renamed to ``path`` if the block ends well."""
    if isinstance(url := place(path), Url):
        raise GpucycleError(f"Cannot write {url}. Give a local path, and upload from there.")
    sweep(path)
    with scratch_beside(path) as scratch:
        yield scratch / path.name
        if not (scratch / _LOCK).exists():  # Zarr makes lost folders again, so the rest could be incomplete.
            raise OSError(errno.ENOENT, "its scratch folder was removed during the run")
        if path.is_dir():
            path.rmdir()  # Windows does not replace even an empty folder.
        (scratch / path.name).replace(path)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Give a hidden folder, which is removed at the end of the block."""
    scratch = path.with_name(f".{_stem(path)}.{secrets.token_hex(4)}.partial")
    try:
        scratch.mkdir(parents=True)
        (scratch / _LOCK).touch()
        # On Windows, being open is the lock.
        with sole_writer(scratch / _LOCK), (scratch / _LOCK).open("rb"):
            yield scratch
    except OSError as error:
        raise GpucycleError(
            f"Cannot write to {path.parent}: {error.strerror or error}. Make room or get permission there, "
            "or choose another place."
        ) from error
    finally:
        remove(scratch)


def abandoned(path: Path) -> Iterator[Path]:
    """What :func:`scratch_beside` made for runs that are no longer alive."""
    for scratch in sorted(path.parent.glob(f".{glob.escape(_stem(path))}.{'[0-9a-f]' * 8}.partial")):
        try:
            if (scratch / _LOCK).exists():
                with sole_writer(scratch / _LOCK):
                    pass
        except OSError:  # in use, or another user's
            continue
        yield scratch


def sweep(path: Path) -> None:
    """Remove what killed runs left beside ``path``."""
    for scratch in abandoned(path):
        remove(scratch)


def remove(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    with suppress(OSError):
        scratch.unlink()


def _stem(path: Path) -> str:
    """Short enough for any file system, and different for different names."""
    name = path.name
    return name if len(name) <= 40 else f"{name[:40]}-{zlib.crc32(name.encode(errors='replace')):x}"
