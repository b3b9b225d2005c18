"""Recognise an input by its contents, and find its matrices and tables."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpucycle.atlas.features import choose_genome
from gpucycle.errors import GpucycleError, listing
from gpucycle.io.arrays import Node, child
from gpucycle.io.csr import StoredCsr
from gpucycle.io.damage import damaged, reading
from gpucycle.io.dense import stored_dense
from gpucycle.io.files import Files, LocalFiles, ZipFiles, open_files
from gpucycle.io.frames import Frame, frame_of_arrays, stored_frame
from gpucycle.io.transposed import from_columns
from gpucycle.io.types import Matrix
from gpucycle.io.zarr_nodes import open_zarr

_SINGLE_FILE = re.compile(r"\.(h5ad|h5|hdf5|loom|zip)(\?.*)?$", re.IGNORECASE)
_MTX = re.compile(r"\.mtx(\.gz)?$", re.IGNORECASE)
_LOOM_CELLS = ("CellID", "obs_names", "cell_names", "cell_id", "CellName", "barcode", "Barcode", "sample")
_LOOM_GENES = ("Gene", "var_names", "gene_names", "gene_short_name", "Accession", "ensembl_ids", "gene_id")
_KINDS = "Give an AnnData Zarr store or zip, an h5ad or loom file, or Cell Ranger's h5 file or mtx folder."


@dataclass(frozen=True)
class Contents:
    """What one AnnData, loom or Cell Ranger matrix holds. Little has been read yet."""

    described: str
    format: str
    obs: Frame
    var: Frame
    matrices: dict[str, Callable[[], Matrix]]
    """By name: ``X``, ``raw/X``, ``layers/counts``."""
    raw_var: Frame | None = None
    group: Node | None = None
    """The stored AnnData, if it is one."""

    def var_of(self, matrix: str) -> Frame:
        """The table of a matrix's own genes."""
        return self.raw_var if matrix == "raw/X" and self.raw_var else self.var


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
                f"The folder {location} holds {listing(files.list(''), 5)}, and is no store. {_KINDS}"
            )
    signature = files.read("", 0, 8)
    if signature is None:
        raise GpucycleError(f"There is nothing at {location}. Check the address.")
    if signature.startswith(b"PK") and (found := _open_folder(ZipFiles(files))):
        return found
    if signature.startswith(b"\x89HDF") or (isinstance(files, LocalFiles) and _has_user_block(files)):
        return [_open_hdf5(files, genome)]
    if files.location.lower().endswith((".gz", ".tgz", ".tar", ".bz2", ".xz")):
        raise GpucycleError(f"{location} is packed, and cannot be read in parts. Unpack it first. {_KINDS}")
    if files.location.lower().endswith((".rds", ".rda", ".rdata", ".qs")):
        raise GpucycleError(
            f"{location} is an R object. Save it from R as h5ad, with anndataR or zellkonverter."
        )
    raise GpucycleError(
        f"{location} is {'not in a format that gpucycle reads' if signature else 'empty'}. {_KINDS}"
    )


def _has_user_block(files: LocalFiles) -> bool:
    import h5py

    return h5py.is_hdf5(files.location)


def _open_folder(files: Files) -> list[Contents]:
    root = open_zarr(files)
    if root is None:
        return _matrix_market(files, None)
    if root.attrs.get("encoding-type") != "annbatch-preshuffled":
        return [_anndata(root, "zarr")]
    numbers = sorted(int(key[8:]) for key in root.keys() if re.fullmatch(r"dataset_\d+", key))  # noqa: SIM118
    if not numbers or numbers != list(range(len(numbers))):
        raise damaged(root.name, f"dataset_{min(set(range(len(numbers) + 1)) - set(numbers))} is missing")
    return [_anndata(child(root, f"dataset_{number}"), "annbatch") for number in numbers]


def _matrix_market(files: Files, name: str | None) -> list[Contents]:
    from gpucycle.io.mtx import open_mtx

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
        return _anndata(root, "h5ad")
    if "matrix" in keys and "row_attrs" in keys:
        return _loom(root)
    if root.get("matrix/barcodes"):
        return _cell_ranger(child(root, "matrix"))
    if genomes := [key for key in keys if root.get(f"{key}/barcodes") and root.get(f"{key}/indptr")]:
        return _cell_ranger(child(root, choose_genome(genomes, genome, root.name)))
    if "mod" in keys:
        raise GpucycleError(f"{root.name} is a MuData file. Save its RNA modality as h5ad.")
    raise GpucycleError(f"{root.name} is an HDF5 file that holds {listing(keys, 5)}. {_KINDS}")


def open_matrix(name: str, node: Node) -> Matrix:
    """A dense or sparse AnnData element."""
    if node.shape is not None:
        return stored_dense(name, node.array())
    encoding = node.attrs.get("encoding-type") or f"{node.attrs.get('h5sparse_format')}_matrix"
    if encoding not in ("csr_matrix", "csc_matrix"):
        raise damaged(node.name, "it is marked neither as a CSR nor as a CSC matrix")
    with reading(node.name):
        shape = node.attrs["h5sparse_shape" if "h5sparse_shape" in node.attrs else "shape"]
        matrix = StoredCsr(name, node, shape, by_gene=encoding == "csc_matrix")
    return matrix if encoding == "csr_matrix" else from_columns(matrix, node.name, matrix.shape)


def _anndata(root: Node, format: str) -> Contents:
    obs, var = root.get("obs"), root.get("var")
    if obs is None or var is None:
        raise GpucycleError(
            f"{root.name} has no {'obs' if obs is None else 'var'}, so it is no whole AnnData. {_KINDS}"
        )
    if root.get("mod"):
        raise GpucycleError(f"{root.name} holds MuData. Save its RNA modality as h5ad or Zarr.")
    nodes = {"X": root.get("X"), "raw/X": root.get("raw/X") or root.get("raw.X")}
    if layers := root.get("layers"):
        nodes |= {f"layers/{key}": layers.get(key) for key in layers.keys()}  # noqa: SIM118
    matrices: dict[str, Callable[[], Matrix]] = {
        name: partial(open_matrix, name, node)
        for name, node in nodes.items()
        if node is not None and node.attrs.get("encoding-type") != "null"
    }
    raw_var = (
        stored_frame(root.get("raw.var") or child(root, "raw/var"), root) if "raw/X" in matrices else None
    )
    frames = stored_frame(obs, root), stored_frame(var, root)
    return Contents(root.name, format, *frames, matrices, raw_var, root)


def _loom(root: Node) -> Contents:
    main = child(root, "matrix")
    if main.shape is None or len(main.shape) != 2:
        raise damaged(main.name, "it is not a matrix")

    def frame(group: Node, length: int, names: tuple[str, ...]) -> Frame:
        nodes = {key: child(group, key) for key in group.keys()}  # noqa: SIM118
        columns = {key: node for key, node in nodes.items() if node.shape == (length,)}
        index = next((key for key in names if key in columns and columns[key].is_text), "")
        return frame_of_arrays(length, columns.get(index), columns)

    def matrix(name: str, node: Node) -> Matrix:
        return stored_dense(name, node.array(), by_gene=True)

    nodes = {"X": main}
    if layers := root.get("layers"):
        nodes |= {f"layers/{key}": child(layers, key) for key in layers.keys()}  # noqa: SIM118
    obs = frame(child(root, "col_attrs"), main.shape[1], _LOOM_CELLS)
    var = frame(child(root, "row_attrs"), main.shape[0], _LOOM_GENES)
    return Contents(
        root.name, "loom", obs, var, {name: partial(matrix, name, node) for name, node in nodes.items()}
    )


def _cell_ranger(group: Node) -> Contents:
    """CSC of features by barcodes has the same arrays as CSR of cells. Columns get scanpy's names."""
    with reading(group.name):
        shape = child(group, "shape").array()
        if shape.shape != (2,):
            raise ValueError("its shape does not have two entries")
        n_genes, n_cells = shape.read().tolist()
    if features := group.get("features"):
        index = child(features, "name")
        nodes = {
            "gene_ids": features.get("id"),
            "feature_types": features.get("feature_type"),
            "genome": features.get("genome"),
        }
    else:
        index, nodes = child(group, "gene_names"), {"gene_ids": group.get("genes")}
    obs = frame_of_arrays(n_cells, child(group, "barcodes"), {})
    var = frame_of_arrays(n_genes, index, {key: node for key, node in nodes.items() if node})
    return Contents(
        group.name, "cellranger", obs, var, {"X": partial(StoredCsr, "X", group, (n_cells, n_genes))}
    )
