"""What the writers have in common, to leave no store damaged and no scratch behind."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpucycle.errors import GpucycleError

Elements = dict[str, dict[str, Any]]
"""What to write, by ``obs``, ``obsm`` and ``uns``, and then by name."""


@contextmanager
def zarr_at_rest() -> Iterator[None]:
    """After an error or Ctrl-C, let zarr's own thread end its writes, which would remake a removed folder."""
    import asyncio

    from zarr.core.sync import sync

    async def others() -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            if (await asyncio.wait(tasks, timeout=10))[1]:
                break

    try:
        yield
    except BaseException:
        sync(others())
        raise


def check_fit(path: Path, obs: Any, elements: Elements) -> None:
    """One column of the wrong length would make the whole store unreadable."""
    index_name = obs.attrs["_index"]
    index = obs[index_name]
    n_cells = (index if hasattr(index, "shape") else index["codes" if "codes" in index else "values"]).shape[
        0
    ]
    if index_name in elements["obs"]:
        raise GpucycleError(f"The index of obs in {path} is named {index_name!r}. Rename it, and run again.")
    for part in ("obs", "obsm"):
        for name, values in elements[part].items():
            if len(values) != n_cells:
                raise GpucycleError(
                    f"{path} has {n_cells:,} cells, but {part}[{name!r}] has {len(values):,}, so nothing was "
                    "written. If it changed during the run, run again."
                )


def listed_with(order: Any, names: Any) -> list[str]:
    """The columns of a frame, each exactly once."""
    return list(
        dict.fromkeys(name.decode() if isinstance(name, bytes) else str(name) for name in [*order, *names])
    )


def replace(new: Path, old: Path) -> None:
    """Put one file in the place of another in one step, with the old one's permissions and owner."""
    with new.open("r+b") as handle:
        os.fsync(handle.fileno())
    if old.exists():
        if sys.platform != "win32":
            status = old.stat()
            for owner in (status.st_uid, -1):
                with suppress(OSError):
                    os.chown(new, owner, status.st_gid)
        shutil.copystat(old, new)
        os.utime(new)
    new.replace(old)
