"""What a further small input costs: ``python -m benchmarks.many_inputs``.

The same cells are annotated as many files and as one. The difference is divided by the further files.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.atlas import Shape, generate
from benchmarks.measure import gpucycle, machine, side_by_side


def write(folder: Path, suffix: str, n_inputs: int, n_cells: int) -> tuple[Path, list[Path]]:
    """One file of all cells, and the same cells in ``n_inputs`` files. Each lists 33,000 genes."""
    import anndata

    whole = generate(Shape(n_inputs * n_cells, 3_350), folder / f"whole{suffix}")
    adata = (anndata.read_h5ad if suffix == ".h5ad" else anndata.read_zarr)(whole)
    paths = [folder / f"sample{k}{suffix}" for k in range(n_inputs)]
    for k, path in enumerate(paths):
        part = adata[k * n_cells : (k + 1) * n_cells].copy()
        (part.write_h5ad if suffix == ".h5ad" else part.write_zarr)(path)
    return whole, paths


def measure(inputs: int, cells: int, repeats: int) -> dict[str, object]:
    record: dict[str, object] = {"machine": machine(), "inputs": inputs, "cells_in_each": cells}
    for suffix in (".h5ad", ".zarr"):
        with tempfile.TemporaryDirectory() as scratch:
            whole, paths = write(Path(scratch), suffix, inputs, cells)
            commands = {
                name: gpucycle("annotate", *given, "-o", Path(scratch, name), "--groupby", "tissue")
                for name, given in {"one": [whole], "many": paths}.items()
            }
            timings = side_by_side(commands, repeats)
        further = (timings["many"].median - timings["one"].median) / (inputs - 1)
        record[suffix[1:]] = {
            **{name: timing.record() for name, timing in timings.items()},
            "further_input_ms": round(1000 * further, 1),
        }
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=200)
    parser.add_argument("--cells", type=int, default=200, help="in each input")
    parser.add_argument("--repeats", type=int, default=3)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
