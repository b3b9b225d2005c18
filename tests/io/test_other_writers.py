"""Valid files that anndata's defaults do not produce."""

import ctypes
import gzip
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numcodecs import GZip

from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from gpucycle.io.arrays import StoredArray
from gpucycle.io.files import open_files
from gpucycle.io.hdf5_nodes import open_hdf5
from tests.io import layouts
from tests.io.anndata_0_14.make import example
from tests.io.layouts import read_matrix


@pytest.mark.parametrize("name", ["atlas.h5ad", "atlas.zarr"])
def test_numbered_members_of_anndata_0_14(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "anndata_0_14" / "files.zip", tmp_path)
    atlas, expected = open_atlas(tmp_path / name), example()
    assert atlas.sources[0].matrix.name == "layers/counts"
    assert atlas.sources[0].obs.index_name == "barcode"
    assert atlas.sources[0].var.index().to_pylist() == expected.var_names.tolist()
    assert atlas.cell_names().to_pylist() == expected.obs_names.tolist()
    assert atlas.columns() == ["tissue", "dose mg/kg", "source"]
    assert atlas.column("tissue").to_pylist() == ["gut", "lung", None] * 4
    assert atlas.numbers("dose mg/kg").tolist() == expected.obs["dose mg/kg"].tolist()
    assert (read_matrix(tmp_path / name, layer="spliced/all") != expected.layers["spliced/all"]).nnz == 0


def test_a_numbered_frame_needs_no_index(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "anndata_0_14" / "files.zip", tmp_path)
    with h5py.File(tmp_path / "atlas.h5ad", "r+") as file:
        del file["obs"].attrs["df:index"]
    atlas = open_atlas(tmp_path / "atlas.h5ad")
    assert atlas.cell_names(slice(10, 12)).to_pylist() == ["10", "11"]
    assert atlas.columns() == ["barcode", "tissue", "dose mg/kg", "source"]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("written", [np.s_[:], np.s_[2:4, :4]])
def test_hdf5_whose_second_axis_can_grow(libver, user_block, written, tmp_path):
    values = np.zeros((6, 12), int)
    values[written] = np.arange(1, 73).reshape(6, 12)[written]
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver, userblock_size=user_block) as file:
        file.create_dataset("a", (6, 12), int, chunks=(2, 4), maxshape=(6, None))[written] = values[written]
        file.create_dataset("plain", data=values)
    for key in ("a", "plain"):
        array = open_hdf5(open_files(str(path)), key).array()
        np.testing.assert_array_equal(array.read(), values)
        assert isinstance(array, StoredArray) or libver == "latest" or user_block


@pytest.mark.skipif(sys.platform == "win32", reason="h5py's modules do not expose HDF5's functions there")
@pytest.mark.parametrize("code", ["FILTER_DEFLATE", "FILTER_LZF", "FILTER_SHUFFLE"])
def test_hdf5_whose_edge_chunks_are_unfiltered(code, tmp_path):
    settings, values = h5py.h5p.create(h5py.h5p.DATASET_CREATE), np.arange(250) // 9
    settings.set_chunk((100,))
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2) >= 0
    settings.set_filter(getattr(h5py.h5z, code), h5py.h5z.FLAG_OPTIONAL, (4,))
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(values.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"a", h5py.h5t.STD_I64LE, space, settings))[:] = values
    with h5py.File(path) as file:
        assert file["a"].id.read_direct_chunk((200,))[1][:400] == values[200:].tobytes()
    np.testing.assert_array_equal(open_hdf5(open_files(str(path)), "a").array().read(), values)


def rewrite(path, key, values, **settings):
    zarr.create_array(path, name=key, data=values, overwrite=True, **settings)


def test_gzip_chunks_of_several_members(tiny, tmp_path):
    path = layouts.to_zarr(tiny, tmp_path, 2, compressors=GZip())
    names = tiny.obs_names.to_numpy(np.dtypes.StringDType())
    rewrite(path, "obs/_index", names, compressors=GZip(), zarr_format=2)
    for chunk in [*path.glob("X/*/[0-9]*"), *path.glob("obs/_index/[0-9]*")]:
        plain = gzip.decompress(chunk.read_bytes())
        chunk.write_bytes(b"".join(map(gzip.compress, (plain[:101], b"", plain[101:]))))
    assert (read_matrix(path) != tiny.X).nnz == 0
    assert open_atlas(path).cell_names().to_pylist() == tiny.obs_names.tolist()


def test_a_fill_value_of_one_is_told_from_a_lost_chunk(tiny, tmp_path):
    path = layouts.to_zarr(tiny, tmp_path)
    rewrite(path, "X/data", tiny.X.data, chunks=(8,), shards=(4096,), fill_value=1)
    assert (tiny.X.data[: tiny.X.nnz // 8 * 8].reshape(-1, 8) == 1).all(axis=1).any()
    assert (read_matrix(path) != tiny.X).nnz == 0
    rewrite(path, "X/data", tiny.X.data, chunks=(1000,), fill_value=1)
    (path / "X/data/c/2").unlink()
    with pytest.raises(GpucycleError, match="chunk 2 is missing"):
        read_matrix(path)


@pytest.mark.parametrize(("dtype", "fill"), [(np.float64, np.nan), (np.float32, 0)])
def test_shapes_indices_and_codes_stored_as_floats(tiny, dtype, fill, tmp_path):
    path = layouts.to_zarr(tiny, tmp_path)
    zarr.open_group(path / "X").attrs["shape"] = [120.0, 200.0]
    stored = {"X/indptr": tiny.X.indptr, "X/indices": tiny.X.indices, "obs/tissue/codes": np.arange(120) % 3}
    for key, values in stored.items():
        rewrite(path, key, values.astype(dtype), chunks=(999,), fill_value=fill)
    assert (read_matrix(path) != tiny.X).nnz == 0
    assert open_atlas(path).column("tissue").to_pylist() == tiny.obs["tissue"].tolist()
    rewrite(path, "X/indices", (tiny.X.indices / 2).astype(dtype))
    with pytest.raises(GpucycleError, match=r"X/indices .* must hold integers"):
        read_matrix(path)


def test_an_h5ad_of_floats_only(tiny, tmp_path):
    with h5py.File(path := layouts.to_h5ad(tiny, tmp_path), "r+") as file:
        file["X"].attrs["shape"] = np.array([120.0, 200.0])
        for key in ("indptr", "indices"):
            file["X"][key] = file["X"].pop(key)[:].astype(float)
    assert (read_matrix(path) != tiny.X).nnz == 0
