from pathlib import Path

from click import IntRange, option

import gpucycle
from gpucycle.cli import options
from gpucycle.cli.commands.annotate import annotate_and_show
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command
from gpucycle.errors import GpucycleError
from gpucycle.io.write.places import Url, place


@command
@option("-o", "--out", metavar="OUT", type=place, required=True, help="The local folder to write.")
@setting("--cells", type=IntRange(100), default=12_000, help="Cells to simulate.")
@options.report
@options.device
def demo(out: Path | Url, cells: int, report: bool, device: str) -> None:
    """Simulate a small atlas as OUT/atlas.zarr, annotate it, and print the table of tissues.

    OUT/screen.zarr is a simulated drug screen, on which to try `gpucycle compare`.
    """
    from gpucycle.backends import choose_device
    from gpucycle.io.write.scratch import replacing
    from gpucycle.results.folder import check_out

    if isinstance(out, Url):
        raise GpucycleError(f"The demo writes its atlas to a local folder, not to {out}. Change -o.")
    folder = Path(check_out(out, report=report))
    store, screen = folder / "atlas.zarr", folder / "screen.zarr"
    choose_device(device, 0, False)
    for path in (store, screen):
        if path.exists() and not (path / "uns" / "gpucycle_simulation").exists():
            raise GpucycleError(f"{path} exists and is not from an earlier demo. Give -o another folder.")
    for path, adata in ((store, gpucycle.simulate.atlas(cells)), (screen, gpucycle.simulate.screen())):
        with replacing(path) as scratch:
            adata.write_zarr(scratch)
            if path.exists():
                path.rename(scratch.with_name("earlier"))  # in one step, so that a kill leaves no half of it
    annotate_and_show(out, report, inputs=store, groupby="tissue", replicate="donor", device=device)
