"""Compiled loops on disk. A file's name is a hash of all that its code depends on."""

from __future__ import annotations

import hashlib
import marshal
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpucycle import __version__
from gpucycle._jit.code import Code, Kinds, processor
from gpucycle.errors import GpucycleError
from gpucycle.output.folder import replacing

_HERE = Path(__file__).parent


def digest(source: str | Path) -> bytes:
    return hashlib.sha256(Path(source).read_bytes()).digest()


def name_of(loop: str, source_digest: bytes, kinds: Kinds) -> str:
    facts = source_digest, kinds, _compiler()
    return f"{loop}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.loop"


@cache
def _compiler() -> tuple[Any, ...]:
    numba: Any = find_spec("numba")
    sources = Path(numba.origin).with_name("_version.py"), _HERE / "code.py", _HERE / "compiler.py"
    checked = os.environ.get("NUMBA_BOUNDSCHECK")
    return __version__, *map(digest, sources), processor(), sys.implementation.cache_tag, checked


def _folders() -> Iterator[Path]:
    """As for numba's own cache: the folder that was named, or else the package's, then the user's."""
    if named := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(named, "gpucycle")
    else:
        yield _HERE / "__pycache__"
    from platformdirs import user_cache_path

    yield user_cache_path("gpucycle") / "loops"


def read(name: str) -> Code | None:
    """A damaged file fails zlib's checksum, and counts as absent."""
    for folder in _folders():
        with suppress(OSError, zlib.error):
            return Code(*marshal.loads(zlib.decompress((folder / name).read_bytes())))
    return None


def write(name: str, code: Code) -> None:
    """If no folder can be written, each run compiles."""
    for folder in _folders():
        with suppress(OSError, GpucycleError):
            with replacing(folder / name) as scratch:
                scratch.write_bytes(zlib.compress(marshal.dumps(tuple(code))))
            return
