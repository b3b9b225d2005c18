"""The table of groups, as the terminal shows it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpucycle.cli.terminal import MOST_ROWS, say, show_table


def show_groups(groups: Mapping[str, Any]) -> None:
    """Print the main columns of ``groups.csv``."""
    names = list(groups)
    keys = names[1 : names.index("n_cells")]
    tables = groups["groupby"]
    used = {(table, key) for key in keys for table, label in zip(tables, groups[key], strict=True) if label}
    labels = [
        " / ".join(groups[key][row] or "(no label)" for key in keys if (table, key) in used)
        or ("(no label)" if row else "all")
        for row, table in enumerate(tables)
    ]
    bounds = zip(groups["ci_low"], groups["ci_high"], strict=True)
    cautions = groups.get("caution", [])
    notes = {text: f"[{k}]" for k, text in enumerate(dict.fromkeys(filter(None, cautions[:MOST_ROWS])), 1)}
    show_table(
        {
            " / ".join(keys) or "group": labels,
            "cells": groups["n_cells"],
            "scored": groups["n_scored"],
            "cycling": groups["cycling_fraction"],
            "proliferative index": groups["proliferative_index"],
            "95% interval": [f"{low:.3f}–{high:.3f}" if low == low else "" for low, high in bounds],
            **({"caution": [notes.get(text, "") for text in cautions]} if notes else {}),
        }
    )
    for text, mark in notes.items():
        say(f" {mark} {text}")
