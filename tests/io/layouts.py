"""The same cells, saved in each way that atlases are published. Each writer takes an AnnData and a folder."""

import gzip
import shutil
import zipfile

import anndata
import dask.array as da
import h5py
import numcodecs
import numpy as np
import zarr
from anndata.io import write_elem
from scipy import io, sparse
from zarr import codecs

from gpucycle.atlas import open_atlas
from gpucycle.io.transposed import join


def read_matrix(inputs, block_size=5_000, **options):
    """All that storage hands to the engine, as one SciPy matrix."""
    parts = []
    for source in open_atlas(inputs, **options).sources:
        indptr, indices, data = join(p for block in source.matrix.blocks(block_size) for p in block.pieces())
        parts.append(sparse.csr_array((data, indices, indptr), shape=source.matrix.shape))
    return sparse.vstack(parts, format="csr")


def holding(adata, x):
    return anndata.AnnData(x, obs=adata.obs.copy(), var=adata.var.copy())


def to_zarr(adata, folder, version=3, **arrays):
    """With keywords, the three arrays of X are written by zarr with those settings."""
    path = folder / "atlas.zarr"
    root = zarr.open_group(path, mode="w", zarr_format=version)
    write_elem(root, "/", adata)
    for key in ("data", "indices", "indptr") if arrays else ():
        root["X"].create_array(key, data=getattr(adata.X, key), overwrite=True, **arrays)
    zarr.consolidate_metadata(path)
    return path


def to_h5ad(adata, folder, **datasets):
    path = folder / "atlas.h5ad"
    adata.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for key in ("data", "indices", "indptr") if datasets else ():
            del file["X"][key]
            file["X"].create_dataset(key, data=getattr(adata.X, key), **datasets)
    return path


def retyped(adata, folder, **types):
    path = to_zarr(adata, folder, version=2)
    group = zarr.open_group(path / "X", mode="r+")
    for key, dtype in types.items():
        group.create_array(key, data=getattr(adata.X, key).astype(dtype), overwrite=True)
    return path


def dense_zarr(adata, folder, chunks):
    path = folder / "atlas.zarr"
    holding(adata, adata.X.toarray()).write_zarr(path, chunks=chunks)
    return path


def not_canonical(adata, folder):
    """Each count of 2 or more as two entries, a stored zero for each count of 1, and rows in reverse."""
    x = adata.X
    order = np.concatenate([np.arange(a, b)[::-1] for a, b in zip(x.indptr, x.indptr[1:], strict=False)])
    data = np.column_stack([np.ones(x.nnz, x.dtype), x.data[order] - 1]).ravel()
    return to_zarr(
        holding(adata, sparse.csr_matrix((data, x.indices[order].repeat(2), 2 * x.indptr), x.shape)), folder
    )


def zipped(adata, folder, compression=zipfile.ZIP_STORED, inside="", version=3):
    store, path = to_zarr(adata, folder, version), folder / "atlas.zarr.zip"
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(store.rglob("*")):
            archive.write(file, inside + file.relative_to(store).as_posix())
    shutil.rmtree(store)
    return path


def annbatch(adata, folder, n_parts=2):
    path = folder / "collection.zarr"
    root = zarr.open_group(path, mode="w", attributes={"encoding-type": "annbatch-preshuffled"})
    for number, cells in enumerate(np.array_split(np.arange(adata.n_obs), n_parts)):
        part = adata[cells].copy()
        part.obs["src_path"] = np.where(cells % 2, "odd.h5ad", "even.h5ad")
        write_elem(root, f"dataset_{number}", part)
        for key, values in (("data", part.X.data), ("indices", part.X.indices.astype(np.uint16))):
            settings = {"chunks": (16384,), "shards": (65536,), "compressors": codecs.BloscCodec(cname="lz4")}
            root[f"dataset_{number}/X"].create_array(key, data=values, overwrite=True, **settings)
    zarr.consolidate_metadata(path)
    return path


def _fixed(values):
    return np.array([str(value).encode() for value in values])


def _csc_of_features(group, adata):
    for key in ("data", "indices", "indptr"):
        values = getattr(adata.X, key).astype(np.int32 if key == "data" else np.int64)
        group.create_dataset(key, data=values, compression="gzip", shuffle=True)
    group["shape"], group["barcodes"] = np.array(adata.shape[::-1], np.int32), _fixed(adata.obs_names)


def cell_ranger(adata, folder):
    path = folder / "filtered_feature_bc_matrix.h5"
    with h5py.File(path, "w") as file:
        _csc_of_features(file.create_group("matrix"), adata)
        file["matrix/features/name"] = _fixed(adata.var_names)
        file["matrix/features/id"] = _fixed(adata.var.get("gene_ids", adata.var_names))
        file["matrix/features/feature_type"] = _fixed(
            adata.var.get("feature_types", ["Gene Expression"] * adata.n_vars)
        )
        file["matrix/features/genome"] = _fixed(adata.var.get("genome", ["GRCh38"] * adata.n_vars))
    return path


def cell_ranger_2(adata, folder, genomes=("GRCh38",)):
    path = folder / "filtered_gene_bc_matrices_h5.h5"
    with h5py.File(path, "w") as file:
        for genome in genomes:
            group = file.create_group(genome)
            _csc_of_features(group, adata)
            prefix = f"{genome}_" * (len(genomes) > 1)
            group["genes"] = group["gene_names"] = _fixed(prefix + adata.var_names)
    return path


def mtx(adata, folder, prefix="", compressed=True):
    path = folder / "matrices"
    path.mkdir(exist_ok=True)
    io.mmwrite(path / f"{prefix}matrix.mtx", adata.X.T.astype(np.int32), comment="metadata_json: {}")
    (path / f"{prefix}barcodes.tsv").write_text("".join(f"{name}\n" for name in adata.obs_names))
    kind, name = ("\tGene Expression", "features") if compressed else ("", "genes")
    (path / f"{prefix}{name}.tsv").write_text("".join(f"{gene}\t{gene}{kind}\n" for gene in adata.var_names))
    for file in list(path.glob("*.[mt][ts][xv]")) if compressed else ():
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 1))
        file.unlink()
    return path


def loom(adata, folder, cells="CellID", genes="Gene"):
    path = folder / "atlas.loom"
    with h5py.File(path, "w") as file:
        settings = {
            "chunks": (min(64, adata.n_vars), min(64, adata.n_obs)),
            "compression": "gzip",
            "compression_opts": 1,
        }
        for key, x in {
            "matrix": adata.X,
            **{f"layers/{k}": adata.layers[k] for k in adata.layers if k},
        }.items():
            file.create_dataset(key, data=x.T.toarray(), **settings)
        for group, index, table in (("col_attrs", cells, adata.obs), ("row_attrs", genes, adata.var)):
            file[f"{group}/{index}"] = _fixed(table.index)
            for key in table:
                file[f"{group}/{key}"] = _fixed(table[key])
    return path


def h5ad_before_0_7(adata, folder):
    path = folder / "old.h5ad"
    with h5py.File(path, "w") as file:
        group = file.create_group("raw.X")
        group.attrs.update(h5sparse_format="csr", h5sparse_shape=adata.shape)
        for key in ("data", "indices", "indptr"):
            group[key] = getattr(adata.X, key)
        file["X"] = np.random.default_rng(0).normal(size=(adata.n_obs, 3))
        file["var"] = np.rec.fromarrays([_fixed(adata.var_names[:3])], names="index")
        file["raw.var"] = np.rec.fromarrays([_fixed(adata.var_names)], names="index")
        tissue = adata.obs["tissue"].cat
        file["obs"] = np.rec.fromarrays([_fixed(adata.obs_names), tissue.codes], names="index,tissue")
        file["uns/tissue_categories"] = _fixed(tissue.categories)
    return path


def h5ad_0_7(adata, folder):
    path = to_h5ad(adata, folder)
    with h5py.File(path, "r+") as file:
        obs = file["obs"]
        obs.move("tissue/categories", "__categories/tissue")
        obs.move("tissue/codes", "codes")
        del obs["tissue"]
        obs.move("codes", "tissue")
        obs["tissue"].attrs["categories"] = obs["__categories/tissue"].ref
        obs.attrs.update({"encoding-version": "0.1.0", "column-order": ["tissue"]})
    return path


def _padded(adata):
    """More cells and genes, in another order, and the selections that undo it."""
    rng = np.random.default_rng(0)
    cells, genes = rng.permutation(adata.n_obs + 20) % adata.n_obs, rng.permutation(adata.n_vars)
    larger = anndata.AnnData(
        adata.X[cells][:, genes], obs=adata.obs.iloc[cells].reset_index(drop=True), var=adata.var.iloc[genes]
    )
    wanted = np.unique(cells, return_index=True)[1]
    names = np.array([f"extra{k}" for k in range(len(cells))], object)
    names[wanted] = adata.obs_names
    larger.obs_names = names
    return larger, (wanted, np.argsort(genes))


def view(adata, folder, backed=False):
    larger, selection = _padded(adata)
    return (anndata.read_h5ad(to_h5ad(larger, folder), backed="r") if backed else larger)[selection]


def in_dask(adata, x, chunks):
    return holding(adata, da.from_array(x, chunks=chunks, asarray=False))


def lazy_matrix(adata, folder):
    return holding(
        adata, anndata.experimental.read_elem_lazy(zarr.open(to_zarr(adata, folder) / "X", mode="r"))
    )


def as_csc(adata):
    return holding(adata, adata.X.tocsc())


def as_dense(adata, order="C"):
    return holding(adata, adata.X.toarray(order=order))


LAYOUTS = {
    "zarr 3": to_zarr,
    "zarr 3 sharded": lambda a, f: to_zarr(a, f, chunks=(997,), shards=(9970,)),
    "zarr 3 plain bytes": lambda a, f: to_zarr(a, f, chunks=(20_000,), shards=(40_000,), compressors=None),
    "zarr 3 other codec": lambda a, f: to_zarr(
        a, f, chunks=(9000,), compressors=[codecs.GzipCodec(level=1), codecs.ZstdCodec()]
    ),
    "zarr 2": lambda a, f: to_zarr(a, f, 2),
    "zarr 2 other codec": lambda a, f: to_zarr(a, f, 2, chunks=(9000,), compressors=numcodecs.LZ4()),
    "narrow types": lambda a, f: retyped(a, f, data="u2", indices="u2", indptr="i8"),
    "int64 indptr, int32 indices": lambda a, f: retyped(a, f, indices="i4", indptr="i8"),
    "big-endian": lambda a, f: retyped(a, f, data=">f4", indices=">i4", indptr=">u4"),
    "unsorted, duplicates and zeros": not_canonical,
    "zarr csc": lambda a, f: to_zarr(as_csc(a), f),
    "zarr dense": lambda a, f: dense_zarr(a, f, (70, 900)),
    "zip": zipped,
    "zip of a folder, deflated": lambda a, f: zipped(a, f, zipfile.ZIP_DEFLATED, "atlas.zarr/", 2),
    "annbatch": annbatch,
    "h5ad": to_h5ad,
    "h5ad gzip": lambda a, f: to_h5ad(a, f, compression="gzip"),
    "h5ad gzip shuffled": lambda a, f: to_h5ad(a, f, compression="gzip", shuffle=True, chunks=(100,)),
    "h5ad contiguous": lambda a, f: to_h5ad(a, f, chunks=None),
    "h5ad lzf": lambda a, f: to_h5ad(a, f, compression="lzf"),
    "h5ad through h5py": lambda a, f: to_h5ad(a, f, compression="lzf", fletcher32=True),
    "h5ad csc": lambda a, f: to_h5ad(as_csc(a), f),
    "h5ad dense": lambda a, f: to_h5ad(as_dense(a), f),
    "h5ad 0.7": h5ad_0_7,
    "h5ad before 0.7": h5ad_before_0_7,
    "loom": loom,
    "cell ranger": cell_ranger,
    "cell ranger 2": cell_ranger_2,
    "mtx": mtx,
    "mtx 2 from GEO": lambda a, f: mtx(a, f, "GSM1_", compressed=False),
    "memory csc": lambda a, f: as_csc(a),
    "memory dense": lambda a, f: as_dense(a),
    "memory dense by column": lambda a, f: as_dense(a, "F"),
    "view": view,
    "backed": lambda a, f: anndata.read_h5ad(to_h5ad(a, f), backed="r"),
    "backed dense": lambda a, f: anndata.read_h5ad(to_h5ad(as_dense(a), f), backed="r"),
    "backed view": lambda a, f: view(a, f, backed=True),
    "backed zarr": lambda a, f: holding(
        a, anndata.io.sparse_dataset(zarr.open(to_zarr(a, f) / "X", mode="r"))
    ),
    "dask csr": lambda a, f: in_dask(a, a.X, (77, -1)),
    "dask csc": lambda a, f: in_dask(a, a.X.tocsc(), (-1, 999)),
    "dask dense": lambda a, f: in_dask(a, a.X.toarray(), (150, 2000)),
    "read_elem_lazy": lazy_matrix,
    "read_lazy": lambda a, f: anndata.experimental.read_lazy(to_zarr(a, f)),
}
