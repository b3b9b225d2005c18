"""Where output goes: a local path, or a URL."""

from __future__ import annotations

import os
import re
from pathlib import Path

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+):[/\\]{1,2}")


class Url(str):
    """The address of a remote folder or file. ``/`` joins a name to it, as it does to a path."""

    def __truediv__(self, name: str) -> Url:
        return Url(f"{self.rstrip('/')}/{name}")


def place(where: str | os.PathLike[str]) -> Path | Url:
    """Tell a URL from a path, even after pathlib has made ``s3:/bucket`` of ``s3://bucket``."""
    text = os.fspath(where)
    scheme = _SCHEME.match(text)
    if scheme is None:
        return Path(text)
    if scheme[1] == "file":
        from fsspec.core import strip_protocol

        return Path(strip_protocol(text))
    return Url(f"{scheme[1]}://{text[scheme.end() :]}".replace(os.sep, "/"))
