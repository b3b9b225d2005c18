"""Recognise an input by its contents, and find its matrices and tables."""

from __future__ import annotations

import re
from pathlib import Path

from gpucycle.errors import GpucycleError, listing
from gpucycle.io.arrays import child
from gpucycle.io.damage import damaged
from gpucycle.io.files import Files, LocalFiles, ZipFiles, open_files
from gpucycle.io.formats.anndata import open_anndata, open_matrix
from gpucycle.io.formats.cell_ranger import open_cell_ranger
from gpucycle.io.formats.contents import KINDS, Contents
from gpucycle.io.formats.loom import open_loom
from gpucycle.io.genomes import choose_genome
from gpucycle.io.zarr_nodes import open_zarr

__all__ = ["Contents", "open_contents", "open_matrix"]

_SINGLE_FILE = re.compile(r"\.(h5ad|h5|hdf5|loom|zip)(\?.*)?$", re.IGNORECASE)
_MTX = re.compile(r"\.mtx(\.gz)?$", re.IGNORECASE)


def open_contents(location: str, genome: str | None) -> list[Contents]:
    """Open a path or URL. Only a collection gives more than one."""
    files = open_files(location)
    if _MTX.search(files.location):
        folder, _, name = files.location.rpartition("/")
        return _matrix_market(open_files(folder), name)
    if isinstance(files, LocalFiles):
        is_file = not Path(files.location).is_dir()
    else:
        is_file = bool(_SINGLE_FILE.search(files.location))
    if not is_file:
        if found := _open_folder(files):
            return found
        if isinstance(files, LocalFiles):
            raise GpucycleError(
                f"The folder {location} holds {listing(files.list(''), 5)}, and is no store. {KINDS}"
            )
    signature = files.read("", 0, 8)
    if signature is None:
        raise GpucycleError(f"There is nothing at {location}. Check the address.")
    if signature.startswith(b"PK") and (found := _open_folder(ZipFiles(files))):
        return found
    if signature.startswith(b"\x89HDF") or (isinstance(files, LocalFiles) and _has_user_block(files)):
        return [_open_hdf5(files, genome)]
    if files.location.lower().endswith((".gz", ".tgz", ".tar", ".bz2", ".xz")):
        raise GpucycleError(f"{location} is packed, and cannot be read in parts. Unpack it first. {KINDS}")
    if files.location.lower().endswith((".rds", ".rda", ".rdata", ".qs")):
        raise GpucycleError(
            f"{location} is an R object. Save it from R as h5ad, with anndataR or zellkonverter."
        )
    raise GpucycleError(
        f"{location} is {'not in a format that gpucycle reads' if signature else 'empty'}. {KINDS}"
    )


def _has_user_block(files: LocalFiles) -> bool:
    import h5py

    return h5py.is_hdf5(files.location)


def _open_folder(files: Files) -> list[Contents]:
    root = open_zarr(files)
    if root is None:
        return _matrix_market(files, None)
    if root.attrs.get("encoding-type") != "annbatch-preshuffled":
        return [open_anndata(root, "zarr")]
    numbers = sorted(int(key[8:]) for key in root.keys() if re.fullmatch(r"dataset_\d+", key))  # noqa: SIM118
    if not numbers or numbers != list(range(len(numbers))):
        raise damaged(root.name, f"dataset_{min(set(range(len(numbers) + 1)) - set(numbers))} is missing")
    return [open_anndata(child(root, f"dataset_{number}"), "annbatch") for number in numbers]


def _matrix_market(files: Files, name: str | None) -> list[Contents]:
    from gpucycle.io.formats.mtx import open_mtx

    found = open_mtx(files, name)
    if found is None:
        return []
    matrix, obs, var = found
    return [Contents(files.location, "mtx", obs, var, {"X": lambda: matrix})]


def _open_hdf5(files: Files, genome: str | None) -> Contents:
    from gpucycle.io.hdf5_nodes import open_hdf5

    root = open_hdf5(files)
    keys = root.keys()
    if "obs" in keys:
        return open_anndata(root, "h5ad")
    if "matrix" in keys and "row_attrs" in keys:
        return open_loom(root)
    if root.get("matrix/barcodes"):
        return open_cell_ranger(child(root, "matrix"))
    if genomes := [key for key in keys if root.get(f"{key}/barcodes") and root.get(f"{key}/indptr")]:
        return open_cell_ranger(child(root, choose_genome(genomes, genome, root.name)))
    if "mod" in keys:
        raise GpucycleError(f"{root.name} is a MuData file. Save its RNA modality as h5ad.")
    raise GpucycleError(f"{root.name} is an HDF5 file that holds {listing(keys, 5)}. {KINDS}")
