"""Time each layout beside scanpy on the same file: ``python -m benchmarks.layouts bench-data``.

The peer reads the file with its usual reader. scanpy normalises, logs, projects on 500 genes and saves
the same two tables as the peers of ``benchmarks.speed``. Dense layouts get a fifth of the cells, so that it
has room.
"""

from __future__ import annotations

import argparse
import gzip
import json
import shutil
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import measure
from gpucycle.io.write.scratch import replacing


def _zarr(adata: Any, path: Path, version: int = 3) -> None:
    import anndata

    with anndata.settings.override(zarr_write_format=version):
        adata.write_zarr(path)


def _zip(adata: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, zipfile.ZipFile(path, "w") as archive:
        _zarr(adata, Path(folder, "store"))
        for file in Path(folder, "store").rglob("*"):
            if file.is_file():
                archive.write(file, file.relative_to(Path(folder, "store")))


def _annbatch(adata: Any, path: Path) -> None:
    import zarr
    from anndata.io import write_elem

    root = zarr.open_group(path, mode="w", attributes={"encoding-type": "annbatch-preshuffled"})
    chunk = 64 * adata.X.nnz // adata.n_obs
    layout = {
        "chunks": (chunk,),
        "shards": (256 * chunk,),
        "compressors": zarr.codecs.BloscCodec(cname="lz4"),
    }
    for number, cells in enumerate(np.array_split(np.arange(adata.n_obs), 2)):
        part = adata[cells].copy()
        write_elem(root, f"dataset_{number}", part)
        for key, values in (("data", part.X.data), ("indices", part.X.indices.astype(np.uint16))):
            root[f"dataset_{number}/X"].create_array(key, data=values, overwrite=True, **layout)
    zarr.consolidate_metadata(path)


def _converted(adata: Any, path: Path) -> None:
    import gpucycle

    gpucycle.convert(adata, path)


def _h5ad(adata: Any, path: Path, **options: Any) -> None:
    adata.write_h5ad(path, **options)


def _bytes(names: Any) -> np.ndarray:
    return np.array([str(name).encode() for name in names])


def _cell_ranger(adata: Any, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for key, dtype in (("data", np.int32), ("indices", np.int64), ("indptr", np.int64)):
            values = getattr(adata.X, key).astype(dtype)
            layout = {"chunks": (min(80_000, len(values)),), "compression": "gzip", "shuffle": True}
            file.create_dataset(f"matrix/{key}", data=values, **layout)
        file["matrix/shape"], file["matrix/barcodes"] = adata.shape[::-1], _bytes(adata.obs_names)
        file["matrix/features/name"] = file["matrix/features/id"] = _bytes(adata.var_names)
        file["matrix/features/feature_type"] = _bytes(["Gene Expression"] * adata.n_vars)
        file["matrix/features/genome"] = _bytes(["GRCh38"] * adata.n_vars)


def _mtx(adata: Any, path: Path) -> None:
    from scipy.io import mmwrite

    path.mkdir()
    with gzip.open(path / "matrix.mtx.gz", "wb", compresslevel=1) as file:
        mmwrite(file, adata.X.T.astype(np.int32))
    features = (f"{gene}\t{gene}\tGene Expression" for gene in adata.var_names)
    for name, lines in (("barcodes", adata.obs_names), ("features", features)):
        (path / f"{name}.tsv.gz").write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode()))


def _parse(adata: Any, path: Path) -> None:
    import pandas as pd
    from scipy.io import mmwrite

    path.mkdir()
    mmwrite(path / "count_matrix.mtx", adata.X.astype(np.int32))
    genes = pd.DataFrame({"gene_id": adata.var_names, "gene_name": adata.var_names, "genome": "hg38"})
    genes.to_csv(path / "all_genes.csv", index=False)
    adata.obs.to_csv(path / "cell_metadata.csv", index_label="bc_wells")


def _table(adata: Any, path: Path) -> None:
    with gzip.open(path, "wt", compresslevel=1) as file:
        print("gene", *adata.obs_names, sep="\t", file=file)
        for gene, counts in zip(adata.var_names, adata.X.T, strict=True):
            print(gene, "\t".join(map(str, counts.astype(int).tolist())), sep="\t", file=file)


def _mudata(adata: Any, path: Path, method: str) -> None:
    from mudata import MuData

    getattr(MuData({"rna": adata.copy()}), method)(path)


def _spatialdata(adata: Any, path: Path) -> None:
    from spatialdata import SpatialData
    from spatialdata.models import TableModel

    SpatialData(tables={"table": TableModel.parse(adata.copy())}).write(path)


def _soma(adata: Any, path: Path) -> None:
    from tiledbsoma.io import from_anndata

    from_anndata(str(path), adata, "RNA")


def _loom(adata: Any, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=adata.X.T, chunks=(64, 64), compression="gzip", compression_opts=2)
        file["row_attrs/Gene"], file["col_attrs/CellID"] = _bytes(adata.var_names), _bytes(adata.obs_names)
        for group in ("layers", "row_graphs", "col_graphs"):
            file.create_group(group)


LAYOUTS: dict[str, tuple[str, Callable[[Any, Path], None]]] = {
    "v3.zarr": ("csr", _zarr),
    "v2.zarr": ("csr", partial(_zarr, version=2)),
    "converted.zarr": ("csr", _converted),
    "annbatch.zarr": ("csr", _annbatch),
    "zarr.zip": ("csr", _zip),
    "csc.zarr": ("csc", _zarr),
    "dense.zarr": ("dense", _zarr),
    "plain.h5ad": ("csr", _h5ad),
    "gzip.h5ad": ("csr", partial(_h5ad, compression="gzip")),
    "lzf.h5ad": ("csr", partial(_h5ad, compression="lzf")),
    "csc.h5ad": ("csc", _h5ad),
    "dense.h5ad": ("dense", _h5ad),
    "cellranger.h5": ("csr", _cell_ranger),
    "cellranger-mtx": ("csr", _mtx),
    "parse-mtx": ("csr", _parse),
    "dense.loom": ("dense", _loom),
    "table.tsv.gz": ("dense", _table),
    "mudata.h5mu": ("csr", partial(_mudata, method="write")),
    "mudata.zarr": ("csr", partial(_mudata, method="write_zarr")),
    "spatialdata.zarr": ("csr", _spatialdata),
    "experiment.soma": ("csr", _soma),
}
"""By file name: how the matrix is held, and its writer."""
PACKAGES = {
    "dense.loom": "loompy",
    "mudata.h5mu": "mudata",
    "mudata.zarr": "mudata",
    "spatialdata.zarr": "spatialdata",
    "experiment.soma": "tiledbsoma",
}
"""A layout is left out unless the package that writes or reads it is installed."""
LEFT_OUT = {name: package for name, package in PACKAGES.items() if not find_spec(package)}
LAYOUTS = {name: layout for name, layout in LAYOUTS.items() if name not in LEFT_OUT}


@cache
def _simulated(n_cells: int) -> Any:
    from benchmarks.atlas import ATLASES
    from gpucycle.simulate import atlas

    shape = ATLASES["benchmark"]
    return atlas(n_cells, n_genes=shape.n_genes, depth=shape.depth, n_tissues=15)


def ensure(name: str, folder: Path, n_cells: int) -> Path:
    """The first ``n_cells`` cells of a benchmark atlas in one layout, written if they are not there."""
    from anndata import AnnData

    path, (form, write) = folder / f"layouts-{n_cells}" / name, LAYOUTS[name]
    if not path.exists():
        adata = _simulated(n_cells)
        with replacing(path) as scratch:
            write(
                AnnData(
                    adata.X.toarray() if form == "dense" else adata.X.asformat(form), adata.obs, adata.var
                ),
                scratch,
            )
    return path


def _read_soma(path: Path) -> Any:
    import tiledbsoma.io

    with tiledbsoma.open(str(path)) as experiment:
        return tiledbsoma.io.to_anndata(experiment, "RNA", X_layer_name="data")


def _read(path: Path) -> Any:
    """Load a layout as its users do."""
    import anndata
    import pandas as pd
    import scanpy as sc

    from benchmarks import peers

    if path.name == "annbatch.zarr":
        root = peers.open_store(str(path))
        return anndata.concat([anndata.io.read_elem(root[key]) for key in sorted(root)])
    if path.stem == "mudata":
        import mudata

        return (mudata.read_zarr if path.suffix == ".zarr" else mudata.read_h5mu)(path)["rna"]
    if path.stem == "spatialdata":
        import spatialdata

        return spatialdata.read_zarr(path, selection=("tables",))["table"]
    if path.name == "parse-mtx":
        adata = sc.read_mtx(path / "count_matrix.mtx")
        adata.obs = pd.read_csv(path / "cell_metadata.csv", index_col="bc_wells")
        adata.var = pd.read_csv(path / "all_genes.csv", index_col="gene_name")
        return adata
    if path.stem == "table.tsv":
        table = pd.read_csv(path, sep="\t", index_col=0).T
        return anndata.AnnData(np.array(table, np.float32), table.iloc[:, :0], table.iloc[:0].T)
    if path.suffix == ".zarr":
        return anndata.read_zarr(peers.open_store(str(path)))
    if path.suffix == ".zip":
        from zarr.storage import ZipStore

        return anndata.read_zarr(ZipStore(path))
    readers = {
        ".h5ad": sc.read_h5ad,
        ".h5": sc.read_10x_h5,
        ".loom": anndata.io.read_loom,
        ".soma": _read_soma,
        "": sc.read_10x_mtx,
    }
    return readers[path.suffix](path)


def scanpy(path: Path, out: Path) -> None:
    """The peer's whole job."""
    import pandas as pd
    import scanpy as sc

    from benchmarks import peers

    adata = _read(path)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    columns, weights = peers.reference(adata.var)
    peers.save(adata.X[:, columns] @ weights, pd.DataFrame({"groupby": "all"}, index=adata.obs_names), out)


def main() -> None:
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--peer"]:
        scanpy(*map(Path, sys.argv[2:]))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("bench-data"), help="keeps the files")
    parser.add_argument("--cells", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), metavar="LAYOUT")
    options = parser.parse_args()
    folder, rows, records = options.folder.resolve(), [], {}
    for name, package in LEFT_OUT.items():
        print(f"{name} is left out: it needs {package}.", file=sys.stderr)
    for name in options.only:
        n_cells = options.cells // 5 if LAYOUTS[name][0] == "dense" else options.cells
        path = ensure(name, folder, n_cells)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            out = Path(scratch, "out")
            commands = {
                "gpucycle": measure.gpucycle("annotate", path, "-o", out, "--no-report"),
                "scanpy": measure.module("layouts", "--peer", path, out),
            }
            clear = partial(shutil.rmtree, out, ignore_errors=True)
            if rows:  # The file is in the page cache after this, and its kernels are compiled.
                measure.run(commands["gpucycle"])
            timings = measure.side_by_side(commands, options.repeats, warm_up=not rows, before=clear)
        records[name] = {"n_cells": n_cells, **{key: timing.record() for key, timing in timings.items()}}
        figures = [f"{timing.median:.2f} s, {timing.peak_bytes / 1e9:.2f} GB" for timing in timings.values()]
        ratio = f"{timings['scanpy'].median / timings['gpucycle'].median:.1f}×"
        rows.append([name, f"{n_cells:,}", *figures, ratio])
        print(*rows[-1], sep="  ", file=sys.stderr)
    (folder / "layouts.json").write_text(
        json.dumps({"machine": measure.machine(), "layouts": records}, indent=1)
    )
    print(measure.markdown(["Layout", "Cells", "gpucycle", "scanpy", "Speed-up"], rows))


if __name__ == "__main__":
    main()
