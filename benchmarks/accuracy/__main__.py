"""Print the tables of ``docs/accuracy.md``."""

from __future__ import annotations

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

from benchmarks.accuracy.bench import Bench
from benchmarks.accuracy.tables import TABLES


def markdown(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [
        [str(v) if isinstance(v, str | int) else f"{v:z.3f}".replace("nan", "blank") for v in row.values()]
        for row in rows
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of: {', '.join(TABLES)}; by default all")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("GPUCYCLE_TEST_DATA", Path(__file__).parents[3] / "shared"),
        help="holds data/NAME.h5ad and tricycle/neuroRef.csv; by default GPUCYCLE_TEST_DATA",
    )
    parser.add_argument(
        "--quick", action="store_true", help="use the built-in reference where a set is left out"
    )
    arguments = parser.parse_args()
    if not (arguments.data / "data").is_dir():
        parser.error(f"{arguments.data} does not hold the public data sets: name their folder with --data")
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no table {', '.join(unknown)}: choose from {', '.join(TABLES)}")
    warnings.simplefilter("ignore")
    bench = Bench(arguments.data, leave_out=not arguments.quick)
    if arguments.quick:
        print("With --quick, no set is left out of learning.\n")
    for name in arguments.tables or TABLES:
        print(f"### {TABLES[name].__doc__}\n\n{markdown(TABLES[name](bench))}\n", flush=True)


if __name__ == "__main__":
    main()
