"""Files and folders that are written under a scratch name, and appear whole or not at all."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpucycle.errors import GpucycleError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch name, which is renamed to ``path`` if the block ends well."""
    with scratch_beside(path) as scratch:
        yield scratch
        scratch.replace(path)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    scratch = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
    except OSError as error:
        raise GpucycleError(
            f"Cannot write to {path.parent}: {error.strerror or error}. Make room or get permission there, "
            "or choose another place."
        ) from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()
