import shutil
from pathlib import Path

from click import IntRange

import gpucycle
from gpucycle.cli import options
from gpucycle.cli.commands.annotate import annotate_and_show
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command
from gpucycle.errors import GpucycleError


@command
@options.out
@setting("--cells", type=IntRange(100), default=12_000, help="Cells to simulate.")
@options.report
@options.device
def demo(out: Path, cells: int, report: bool, device: str) -> None:
    """Simulate a small atlas as OUT/atlas.zarr, annotate it, and print the table of tissues."""
    from gpucycle.backends import choose_device
    from gpucycle.io.write.scratch import replacing
    from gpucycle.results.folder import check_out

    store = check_out(out) / "atlas.zarr"
    choose_device(device, 0, False)
    if store.exists() and not (store / "uns" / "gpucycle_simulation").exists():
        raise GpucycleError(f"{store} exists and is not from an earlier demo. Give -o another folder.")
    with replacing(store) as scratch:
        gpucycle.simulate.atlas(cells).write_zarr(scratch)
        if store.exists():
            shutil.rmtree(store)
    annotate_and_show(out, report, inputs=store, groupby="tissue", replicate="donor", device=device)
