"""Sizes above any real atlas. A store that claims more is refused before memory is taken."""

from __future__ import annotations

from gpucycle.errors import GpucycleError

LIMITS = {
    "cells": 1_000_000_000,
    "genes": 5_000_000,
    "entries in one cell": 1 << 26,
    "bytes in one chunk": 1 << 31,
    "chunks": 1 << 28,
    "groups": 1_000_000,
}


def check_limit(what: str, claimed: int, name: str) -> None:
    """Refuse ``name`` if it claims more of ``what`` than gpucycle takes."""
    if claimed > LIMITS[what]:
        fix = {
            "groups": "Choose a column with fewer distinct values.",
            "bytes in one chunk": "If it is not damaged, save it again with smaller chunks.",
        }.get(what, "It is probably damaged: copy or download it again.")
        raise GpucycleError(f"{name} claims {claimed:,} {what}, and the limit is {LIMITS[what]:,}. {fix}")
