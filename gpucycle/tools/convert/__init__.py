"""``gpucycle.convert``: rewrite any input as the Zarr layout that annotates fastest."""

from __future__ import annotations

import logging
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gpucycle._version import __version__
from gpucycle.atlas import open_atlas
from gpucycle.errors import GpucycleError, GpucycleWarning
from gpucycle.io.write.places import Url, place
from gpucycle.io.write.scratch import replacing
from gpucycle.machine import usable_cores
from gpucycle.tools.convert.copying import copy_annotations, encoded_as
from gpucycle.tools.convert.counts import write_counts

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger("gpucycle")

FORMAT_VERSION = 1


def convert(
    data: str | os.PathLike[str] | AnnData,
    out: str | os.PathLike[str],
    *,
    layer: str | None = None,
    genome: str | None = None,
    threads: int | None = None,
) -> Path:
    """Write an input as a Zarr store that annotates faster, and that anndata opens.

    The counts become ``X``: CSR, with no value changed. ``obs``, ``var``, ``obsm``, ``varm``, ``obsp``,
    ``varp`` and ``uns`` are kept. Other matrices are left out, and named in the log. The store appears whole
    or not at all.

    Parameters
    ----------
    data
        A path, a URL or an AnnData, in any layout that :func:`gpucycle.annotate` reads.
    out
        The new store. Nothing may be there yet.
    layer
        ``"X"``, ``"raw"`` or a layer's name. By default, the matrix whose values are counts.
    genome
        The genome to use from a mixed reference.
    threads
        By default, as many as this process has cores.

    Returns
    -------
    The path of the new store.
    """
    import zarr

    from gpucycle.io.write.new_zarr import new_group

    if isinstance(data, list | tuple | dict):
        raise GpucycleError("convert takes one input. Convert each, and give annotate all the new stores.")
    if threads is not None and threads < 1:
        raise GpucycleError(f"--threads must be at least 1, not {threads}.")
    path = _check_out(out)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "is_primary_data", GpucycleWarning)  # advice for annotate
        atlas = open_atlas(data, layer=layer, genome=genome)
    first = atlas.sources[0]
    is_store = first.group is not None or first.format == "soma"
    if is_store and first.location and path.is_relative_to(first.location):
        raise GpucycleError(f"{out} lies inside the input. Give a path outside it.")
    if any(source.genes.names != first.genes.names for source in atlas.sources):
        raise GpucycleError(
            f"The parts of {first.location} have different genes. Convert each part by itself."
        )
    record = {"format_version": FORMAT_VERSION, "version": __version__, "matrix": first.matrix.name}
    attributes = {**encoded_as("anndata", "0.1.0"), "gpucycle": record}
    with replacing(path) as scratch, new_group(scratch, 3, attributes) as root:
        copy_annotations(data, atlas, root)
        value_type = write_counts(atlas, root, scratch, threads or usable_cores())
        zarr.consolidate_metadata(root.store)
    logger.info("X holds the values of %s as %s", first.matrix.name, value_type)
    return path


def _check_out(out: str | os.PathLike[str]) -> Path:
    path = Path(place(out)).expanduser().resolve()
    if isinstance(place(out), Url) or path.suffix.lower() in (".h5ad", ".h5", ".loom", ".zip"):
        raise GpucycleError(f"convert writes a local Zarr folder, not {out}. Give a path that ends in .zarr.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise GpucycleError(f"{out} exists, and convert never overwrites. Remove it, or give a new path.")
    return path
