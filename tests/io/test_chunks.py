"""The chunk reader against zarr and h5py, and against files changed at random."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from zarr import codecs

from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from gpucycle.io.arrays import LibraryArray, StoredArray
from gpucycle.io.codecs import Codecs
from gpucycle.io.damage import reading
from gpucycle.io.files import open_files
from gpucycle.io.formats import open_matrix
from gpucycle.io.hdf5_nodes import open_hdf5
from gpucycle.io.transposed import join
from gpucycle.io.zarr_nodes import open_zarr
from tests.io import layouts

TYPES = st.sampled_from(["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
COMPRESSORS_2 = [None, numcodecs.Blosc(), numcodecs.Zstd(checksum=True), numcodecs.GZip(), numcodecs.Zlib()]
COMPRESSORS_3 = [[], [codecs.ZstdCodec()], [codecs.GzipCodec()], [codecs.BloscCodec(shuffle="bitshuffle")]]


@st.composite
def zarr_settings(draw, n_axes, text=False):
    """Keywords of ``zarr.create_array`` that the fast path should know."""
    chunks = tuple(draw(st.integers(1, 12) if n_axes == 1 else st.integers(3, 12)) for _ in range(n_axes))
    separator = draw(st.sampled_from("./"))
    if draw(st.integers(0, 2)) == 0:
        keys = {"name": "v2", "separator": separator}
        return {
            "zarr_format": 2,
            "chunks": chunks,
            "compressors": draw(st.sampled_from(COMPRESSORS_2)),
            "chunk_key_encoding": keys,
        }
    settings = {
        "chunks": chunks,
        "serializer": codecs.VLenUTF8Codec()
        if text
        else codecs.BytesCodec(endian=draw(st.sampled_from(["little", "big"]))),
        "compressors": draw(st.sampled_from(COMPRESSORS_3)) + [codecs.Crc32cCodec()] * draw(st.booleans()),
        "chunk_key_encoding": {"name": draw(st.sampled_from(["default", "v2"])), "separator": separator},
    }
    if draw(st.booleans()):
        shape = tuple(n * draw(st.integers(1, 4)) for n in chunks)
        settings["shards"] = {"shape": shape, "index_location": draw(st.sampled_from(["start", "end"]))}
    return settings


@st.composite
def arrays(draw):
    """Values with a stretch of zeros, which writers leave out, and a range to read."""
    shape = draw(st.lists(st.integers(1, 30), min_size=1, max_size=2))
    values = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 100, shape).astype(draw(TYPES))
    values[draw(st.slices(shape[0]))] = 0
    return values, [tuple(sorted(draw(st.tuples(st.integers(0, n), st.integers(0, n))))) for n in shape]


@given(arrays(), st.sampled_from([0, 1]), st.data())
def test_numbers_are_those_that_zarr_reads(case, fill, data):
    values, ranges = case
    with tempfile.TemporaryDirectory() as folder:
        theirs = zarr.create_array(
            folder, data=values, fill_value=values.dtype.type(fill), **data.draw(zarr_settings(values.ndim))
        )
        ours = open_zarr(open_files(folder)).array()
        assert isinstance(ours, StoredArray)
        np.testing.assert_array_equal(ours.read(), theirs[:], strict=True)
        np.testing.assert_array_equal(ours.read(*ranges), theirs[tuple(slice(*span) for span in ranges)])


@given(
    st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=9), max_size=30),
    zarr_settings(1, text=True),
)
def test_strings_are_those_that_zarr_reads(strings, settings):
    with tempfile.TemporaryDirectory() as folder:
        theirs = zarr.create_array(folder, shape=(len(strings),), dtype=str, **settings)
        theirs[:] = np.array(strings, np.dtypes.StringDType())
        assert open_zarr(open_files(folder)).text().to_pylist() == theirs[:].tolist() == strings


@given(arrays(), st.sampled_from([None, "gzip"]), st.booleans(), st.booleans(), st.integers(0, 12))
def test_numbers_are_those_that_h5py_reads(case, compression, shuffle, big_endian, chunk):
    values, ranges = case
    settings = {
        "compression": compression,
        "shuffle": shuffle,
        "chunks": tuple(min(chunk, n) for n in values.shape),
    }
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := f"{folder}/a.h5", "w") as file:
            file.create_dataset(
                "a",
                data=values,
                dtype=values.dtype.newbyteorder(">" if big_endian else "<"),
                **settings if chunk else {},
            )
        ours = open_hdf5(open_files(path), "a").array()
        at_edge = chunk and any(n % min(chunk, n) for n in values.shape)  # It may look unfiltered.
        assert isinstance(ours, StoredArray) or (at_edge and (shuffle or compression))
        np.testing.assert_array_equal(ours.read(), values, strict=True)
        np.testing.assert_array_equal(
            ours.part(*ranges[0]).read(*ranges), values[tuple(slice(*span) for span in ranges)]
        )


@given(
    st.lists(st.integers(0, 25), min_size=1, max_size=12), st.integers(1, 60), st.integers(1, 30), st.data()
)
def test_rows_cross_chunk_edges_anywhere(lengths, block_size, piece, data):
    indptr = np.cumsum([0, *lengths])
    indices = np.concatenate([np.arange(n, dtype=np.uint16) for n in lengths])
    values = np.arange(1, indptr[-1] + 1, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpucycle.io.csr.PIECE", piece)
        group = zarr.open_group(
            folder, attributes={"encoding-type": "csr_matrix", "shape": [len(lengths), 25]}
        )
        group.create_array("indptr", data=indptr)
        for key, array in (("indices", indices), ("data", values)):
            chunk = data.draw(st.integers(1, 40))
            group.create_array(key, data=array, chunks=(chunk,), shards=(16 * chunk,))
        blocks = open_matrix("X", open_zarr(open_files(folder))).blocks(block_size)
        found = join(piece for block in blocks for piece in block.pieces())
    for ours, theirs in zip(found, (indptr, indices, values), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "settings",
    [
        {"filters": [codecs.TransposeCodec(order=(1, 0))]},
        {"zarr_format": 2, "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Delta("i8")]},
        {"serializer": codecs.ShardingCodec(chunk_shape=(2, 2)), "compressors": [codecs.ZstdCodec()]},
    ],
)
@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
def test_unusual_codecs_go_through_zarr(settings, tmp_path):
    values = np.arange(70).reshape(7, 10)
    zarr.create_array(tmp_path, data=values, chunks=(4, 4), **settings)
    ours = open_zarr(open_files(str(tmp_path))).array()
    assert isinstance(ours, LibraryArray)
    np.testing.assert_array_equal(ours.read((1, 6), (3, 10)), values[1:6, 3:10])


def lzf_dataset(path, **settings):
    """Chunks of counts, of rising indices, of one value, of short periods, and of noise."""
    rng = np.random.default_rng(0)
    periodic = [np.resize(rng.integers(0, 256, n, np.uint8), 12_000).view("<i4") for n in (3, 7, 9, 33, 300)]
    noise = rng.integers(0, 2**31, 3000)
    parts = rng.geometric(0.6, 3000), rng.geometric(0.1, 3000).cumsum(), np.ones(3000), *periodic, noise
    values = np.concatenate([*parts, noise[:700]]).astype("<i4")
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("a", data=values, chunks=(3000,), compression="lzf", **settings)
        return values, [dataset.id.read_direct_chunk((k,)) for k in range(0, len(values), 3000)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_lzf_is_decoded_without_h5py(shuffle, tmp_path):
    values, chunks = lzf_dataset(tmp_path / "a.h5", shuffle=shuffle)
    assert {bool(skipped) for skipped, _ in chunks} == {False, True}
    array = open_hdf5(open_files(str(tmp_path / "a.h5")), "a").array()
    assert not isinstance(array, LibraryArray)
    np.testing.assert_array_equal(array.read(), values)


def test_lzf_that_is_cut_short_is_refused(tmp_path):
    for skipped, chunk in lzf_dataset(tmp_path / "a.h5")[1]:
        for cut in () if skipped else (1, 2, len(chunk) // 2):
            with pytest.raises(GpucycleError, match="damaged"), reading("a"):
                Codecs(compressor="lzf").decode(chunk[:-cut], np.empty(12_000, np.uint8))


def test_unusual_codecs_in_a_zip(tiny, tmp_path):
    store = layouts.LAYOUTS["zarr 3 other codec"](tiny, tmp_path)
    assert (layouts.read_matrix(shutil.make_archive(tmp_path / "atlas", "zip", store)) != tiny.X).nnz == 0


def mutate(content, is_metadata, rng):
    if is_metadata and rng.random() < 0.8:
        document = parent = json.loads(content)
        document.pop("consolidated_metadata", None)
        while parent:
            key = rng.choice(list(parent)) if isinstance(parent, dict) else rng.integers(len(parent))
            if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.2:
                odd = [None, -1, 0, 1, 7, 2**31 - 1, 2**40, 2**70, 1.5, "", "x", [], [3], {}, True]
                parent[key] = odd[rng.integers(len(odd))]
                break
            parent = parent[key]
        return json.dumps(document).encode()
    if rng.random() < 0.25:
        return content[: rng.integers(len(content))]
    changed = bytearray(content)
    for _ in range(rng.integers(1, 4)):  # Headers and shard indexes lie at the ends.
        reach = min(len(changed), rng.choice([24, len(changed)]))
        changed[rng.integers(-reach, reach)] = rng.integers(256)
    return bytes(changed)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "layout",
    ["zarr 3", "zarr 2", "zarr 3 sharded", "zarr 3 plain bytes", "zarr csc", "zarr dense", "zip", "mtx"],
)
def test_random_damage_gives_our_error_or_sound_rows(tiny, layout, tmp_path):
    """GPUCYCLE_FUZZ sets the number of changes to each layout, for a long run."""
    path = Path(layouts.LAYOUTS[layout](tiny, tmp_path))
    files = sorted(file for file in path.rglob("*") if file.is_file()) or [path]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(int(os.environ.get("GPUCYCLE_FUZZ", "40"))):
        file = files[rng.integers(len(files))]
        content = file.read_bytes()
        file.write_bytes(mutate(content, file.name[0] == "." or file.suffix == ".json", rng))
        try:
            atlas = open_atlas(path)
            assert len(atlas.cell_names()) == atlas.n_cells
            assert all(len(atlas.labels(key).codes) == atlas.n_cells for key in atlas.columns())
            for block in atlas.sources[0].matrix.blocks(2000):
                n_rows = 0
                for indptr, indices, data in block.pieces():
                    assert indptr[0] >= 0
                    assert (np.diff(indptr) >= 0).all()
                    assert indptr[-1] <= len(indices) == len(data)
                    n_rows += len(indptr) - 1
                assert n_rows == block.stop - block.start
        except GpucycleError:
            refused += 1
        file.write_bytes(content)
    assert refused
    assert (layouts.read_matrix(path) != sparse.csr_array(tiny.X)).nnz == 0
