"""Damage is an error that names the array, and never a silent run of zeros."""

import json
import shutil
import struct
import subprocess
import sys
import tracemalloc

import google_crc32c
import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from scipy import sparse
from zarr import codecs

import gpucycle
from gpucycle import GpucycleError
from gpucycle.atlas import open_atlas
from tests.io import layouts
from tests.io.layouts import read_matrix, to_h5ad, to_zarr

STORES = {
    "v3": ({"chunks": (1000,)}, "c/{}"),
    "sharded": ({"chunks": (250,), "shards": (1000,)}, "c/{}"),
    "plain": ({"chunks": (1000,), "compressors": None}, "c/{}"),
    "gzip": ({"chunks": (1000,), "compressors": codecs.GzipCodec()}, "c/{}"),
    "v2": ({"version": 2, "chunks": (1000,)}, "{}"),
    "through zarr": ({"version": 2, "chunks": (1000,), "compressors": numcodecs.BZ2()}, "{}"),
}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("array", ["data", "indices"])
@pytest.mark.parametrize("kind", STORES)
def test_any_lost_or_truncated_chunk(tiny, kind, array, tmp_path):
    settings, key = STORES[kind]
    path = to_zarr(tiny, tmp_path, **settings)
    for number in (0, 3, tiny.X.nnz // 1000):
        chunk = path / "X" / array / key.format(number)
        content = chunk.read_bytes()
        for damage in (None, b"", content[: len(content) // 2], content[:-1]):
            chunk.unlink(missing_ok=True) if damage is None else chunk.write_bytes(damage)
            with pytest.raises(GpucycleError, match=f"X/{array} of .* is damaged"):
                read_matrix(path)
        chunk.write_bytes(content)


def test_a_lost_chunk_whose_edges_are_those_of_cells(tiny, tmp_path):
    path = to_zarr(layouts.holding(tiny, sparse.csr_matrix(tiny.X.toarray() + 1)), tmp_path, chunks=(1000,))
    (path / "X/data/c/7").unlink()
    with pytest.raises(GpucycleError, match=r"X/data .* chunk 7 is missing"):
        read_matrix(path)


@pytest.mark.parametrize("number", [0, 1, 3])
def test_a_lost_chunk_of_indptr(tiny, number, tmp_path):
    path = to_zarr(tiny, tmp_path)
    zarr.open_group(path / "X").create_array("indptr", data=tiny.X.indptr, chunks=(40,), overwrite=True)
    (path / f"X/indptr/c/{number}").unlink()
    with pytest.raises(GpucycleError, match="indptr"):
        read_matrix(path)


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("zeroed", [slice(0, 50), slice(30, 80), slice(70, 120)])
def test_a_run_of_stored_zeros_has_no_chunks_and_is_not_damage(tiny, kind, zeroed, tmp_path):
    tiny.X.data[tiny.X.indptr[zeroed.start] : tiny.X.indptr[zeroed.stop]] = 0
    path = to_zarr(tiny, tmp_path, **STORES[kind][0])
    assert not (path / "X/data" / STORES[kind][1].format(tiny.X.indptr[zeroed.start + 25] // 1000)).exists()
    assert (read_matrix(path, 1500) != tiny.X).nnz == 0


def test_a_tiny_last_chunk_of_zeros_is_not_damage(tiny, tmp_path):
    tiny.X.data[-1] = tiny.X.indices[-1] = 0
    path = to_zarr(tiny, tmp_path, chunks=(tiny.X.nnz - 1,))
    assert not [*path.glob("X/data/c/1"), *path.glob("X/indices/c/1")]
    assert (read_matrix(path) != tiny.X).nnz == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"compressors": codecs.ZstdCodec(checksum=True)},
        {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()]},
        {"compressors": codecs.GzipCodec()},
        {"shards": (4000,)},
    ],
)
def test_a_bad_checksum(tiny, settings, tmp_path):
    chunk = (path := to_zarr(tiny, tmp_path, chunks=(1000,), **settings)) / "X/data/c/1"
    content = bytearray(chunk.read_bytes())
    content[-6 if "shards" in settings else len(content) // 2] ^= 4
    chunk.write_bytes(content)
    with pytest.raises(GpucycleError, match=r"X/data of .* is damaged"):
        read_matrix(path)


def test_a_chunk_that_decodes_to_too_much(tiny, tmp_path):
    path = to_zarr(tiny, tmp_path, chunks=(1000,))
    (path / "X/data/c/1").write_bytes(numcodecs.Zstd().encode(np.ones(1001, np.float32)))
    with pytest.raises(GpucycleError, match=r"X/data .* wrong size"):
        read_matrix(path)


def test_chunks_may_lie_in_any_order_in_a_shard(tiny, tmp_path):
    shard = (path := to_zarr(tiny, tmp_path, chunks=(500,), shards=(2000,))) / "X/data/c/0"
    content, body, index = shard.read_bytes(), b"", b""
    for offset, length in reversed(list(struct.iter_unpack("<QQ", content[-68:-4]))):
        index, body = struct.pack("<QQ", len(body), length) + index, body + content[offset : offset + length]
    shard.write_bytes(body + index + struct.pack("<I", google_crc32c.value(index)))
    assert (read_matrix(path) != tiny.X).nnz == 0


@pytest.mark.parametrize(
    ("array", "at", "value", "message"),
    [
        ("indptr", 0, 1, "X of .* indptr runs from 1 to"),
        ("indptr", 50, 3, "X of .* indptr falls at entry 50"),
        ("indptr", -1, 10**8, "X of .* indptr runs from 0 to 100,000,000"),
        ("indptr", slice(200, None), -(2**31) + 5, "X of .* is damaged: .* 32-bit offsets"),
        *[
            case
            for at in (3, 25_000)  # Among the cells that are looked at first, and not.
            for case in [
                ("indices", at, 10**6, "X.* (range|outside)"),
                ("indices", at, -1, "X.* (range|outside)"),
                ("data", at, -1, "X.* negative"),
                ("data", at, np.nan, "X.*finite"),
                ("data", at, np.inf, "X.*finite"),
            ]
        ],
    ],
)
def test_impossible_entries(cells, array, at, value, message, tmp_path):
    with h5py.File(path := to_h5ad(cells, tmp_path), "r+") as file:
        file["X"][array][at] = value
    with pytest.raises(GpucycleError, match=message):
        gpucycle.annotate(path)


def test_a_cell_index_out_of_range_in_csc(tiny, tmp_path):
    with h5py.File(path := to_h5ad(layouts.as_csc(tiny), tmp_path), "r+") as file:
        file["X/indices"][900] = 120
    with pytest.raises(GpucycleError, match=r"X of .* out of range"):
        open_atlas(path)


def test_a_damaged_matrix_in_memory(tiny):
    tiny.X.indptr[5] = 10**6
    with pytest.raises(GpucycleError, match=r"X is damaged: its indptr falls"):
        open_atlas(tiny)


@pytest.mark.parametrize(
    ("element", "changes", "message"),
    [
        ("X", {"attributes": {"encoding-type": "csr_matrix", "shape": [10**12, 200]}}, "claims .* cells"),
        ("X", {"attributes": {"encoding-type": "csr_matrix", "shape": [120, 10**9]}}, "claims .* genes"),
        ("X", {"attributes": {"encoding-type": "csr_matrix", "shape": [10**8, 200]}}, "shape of its indptr"),
        (
            "X",
            {"attributes": {"encoding-type": "csr_matrix", "shape": [120, 201]}},
            "names for 120 cells and 200 genes",
        ),
        (
            "X/data",
            {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**33]}}},
            "X/data .* bytes in one chunk",
        ),
        ("X/data", {"shape": [10**17]}, "X/data .* claims .* chunks"),
        ("X/data", {"shape": [5]}, "X of .* damaged"),
        ("obs/tissue/codes", {"shape": [10**8]}, "obs/tissue/codes .* damaged"),
        ("obs/tissue/categories", {"shape": [10**8]}, "obs/tissue/categories .* damaged"),
    ],
)
def test_false_claims_are_refused_before_memory_is_taken(tiny, element, changes, message, tmp_path):
    path = to_zarr(tiny, tmp_path, chunks=(1000,))
    open_atlas(path).labels("tissue")
    edit_json(path / element / "zarr.json", **changes)
    tracemalloc.start()
    try:
        with pytest.raises(GpucycleError, match=message):
            open_atlas(path).labels("tissue")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_lost_names_and_columns(tiny, tmp_path):
    path = to_zarr(tiny, tmp_path)
    shutil.rmtree(path / "obs/tissue")
    next((path / "obs/_index").rglob("c/0")).unlink()
    atlas = open_atlas(path)
    with pytest.raises(GpucycleError, match=r"obs/_index.* chunk 0 is missing"):
        atlas.cell_names()
    with pytest.raises(GpucycleError, match=r"obs of .* has no 'tissue'"):
        atlas.column("tissue")


@pytest.mark.parametrize("layout", ["h5ad", "loom", "cell ranger", "zip"])
def test_a_download_cut_short(tiny, layout, tmp_path):
    path = layouts.LAYOUTS[layout](tiny, tmp_path)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(GpucycleError, match=f"{path.name} is damaged"):
        read_matrix(path)


def test_a_changed_gzip_chunk_in_h5ad(tiny, tmp_path):
    with h5py.File(path := to_h5ad(tiny, tmp_path, compression="gzip")) as file:
        chunk = file["X/indices"].id.get_chunk_info(1)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\x55" * 8)
    with pytest.raises(GpucycleError, match=r"X/indices of .* is damaged"):
        read_matrix(path)


@pytest.mark.parametrize("size", [16_000, 17_000])
def test_a_loom_chunk_of_the_wrong_size(tiny, size, tmp_path):
    with h5py.File(path := layouts.loom(tiny, tmp_path), "r+") as file:
        file["matrix"].id.write_direct_chunk((64, 0), numcodecs.Zlib().encode(bytes(size)))
    with pytest.raises(GpucycleError, match=r"matrix of .* is damaged"):
        read_matrix(path)


@pytest.mark.parametrize("cell", [-1, 120])
def test_a_csc_index_out_of_range(tiny, cell, tmp_path):
    with h5py.File(path := to_h5ad(layouts.as_csc(tiny), tmp_path), "r+") as file:
        file["X/indices"][500] = cell
    with pytest.raises(GpucycleError, match=r"X of .* out of range for 120 cells"):
        read_matrix(path)


def test_what_is_not_an_atlas(tiny, tmp_path):
    for name, content in (("counts.csv", "a,b"), ("empty.h5ad", ""), ("atlas.rds", "x")):
        (tmp_path / name).write_text(content)
    for inputs, message in [
        (tmp_path / "nothing.h5ad", "no file or folder"),
        (tmp_path, "holds several matrices"),
        (tmp_path / "counts.csv", "not a table of counts"),
        (tmp_path / "empty.h5ad", "is empty"),
        (tmp_path / "atlas.rds", "R object"),
        (shutil.make_archive(tmp_path / "atlas", "gztar", tmp_path, "counts.csv"), "Unpack it"),
        (to_zarr(tiny, tmp_path) / "X", "no whole AnnData"),
        (tiny[:0], "no cells"),
        (tiny.X, "Give a path, a URL or an AnnData"),
        ([], "No input"),
    ]:
        with pytest.raises(GpucycleError, match=message):
            open_atlas(inputs)


def test_a_file_that_another_program_is_writing(tiny, tmp_path):
    path = to_h5ad(tiny, tmp_path)
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(GpucycleError, match="open for writing"):
            open_atlas(path)
