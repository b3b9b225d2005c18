"""Decoding on the device. Without a GPU, liblz4 stands in for nvCOMP."""

import struct

import google_crc32c
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

import gpucycle
from gpucycle.atlas import open_atlas
from tests.backends.gpu.matrices import assert_same_rows, plan

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
CHUNK = 2**15


@pytest.fixture(autouse=True)
def decoded(gpu, monkeypatch):
    """Turns nvCOMP on, and lists the streams of each call."""
    pytest.importorskip("nvidia.libnvcomp")
    monkeypatch.setenv("GPUCYCLE_NVCOMP", "1")
    calls, decompress = [], gpu.nvcomp._decompress
    monkeypatch.setattr(
        gpu.nvcomp, "_decompress", lambda *given: (calls.append(given[0]), decompress(*given))
    )
    return calls


def rechunked(atlas, path, shuffle="shuffle", level=5):
    """The converted codecs, with each chunk in a file of its own."""
    gpucycle.convert(atlas, path)
    matrix = zarr.open_group(path, mode="r+", use_consolidated=False)["X"]
    codecs = [BloscCodec(cname="lz4", shuffle=shuffle, clevel=level), Crc32cCodec()]
    for name in ("indices", "data"):
        matrix.create_array(name, data=matrix[name][:], chunks=(CHUNK,), compressors=codecs, overwrite=True)
    zarr.consolidate_metadata(path)
    return path


def scan_both_ways(gpu, monkeypatch, path, start=0, stop=600):
    block, results = open_atlas(path).sources[0].matrix.rows(start, stop), []
    for setting in ("1", "0"):
        monkeypatch.setenv("GPUCYCLE_NVCOMP", setting)
        (rows,) = gpu.backend.scan(block, plan(7_000))
        results.append(gpu.backend.to_host(rows))
    assert_same_rows(*results)


@pytest.mark.parametrize(("start", "stop"), [(0, 600), (333, 590), (7, 8)])
def test_a_converted_store_is_decoded_on_the_device(gpu, monkeypatch, decoded, atlas, tmp_path, start, stop):
    scan_both_ways(gpu, monkeypatch, gpucycle.convert(atlas, tmp_path / "converted.zarr"), start, stop)
    assert decoded


def test_version_5_3_serves_too_and_others_are_refused(gpu, monkeypatch, decoded, atlas, tmp_path):
    if gpu.is_real:
        pytest.skip("only the stand-in can change its version")
    path, library = gpucycle.convert(atlas, tmp_path / "converted.zarr"), gpu.nvcomp.library.__wrapped__
    monkeypatch.setattr(gpu.nvcomp, "library", library)
    monkeypatch.setattr("nvidia.libnvcomp.__version__", "5.3.0.16")
    scan_both_ways(gpu, monkeypatch, path, stop=50)
    assert decoded
    monkeypatch.setattr("nvidia.libnvcomp.__version__", "5.0.0.6")
    with pytest.raises(gpucycle.GpucycleError, match=r"needs nvCOMP 5\.3 or 6"):
        library()


def test_a_huge_store_has_narrow_indices_that_are_not_shuffled(gpu, monkeypatch, decoded, atlas, tmp_path):
    monkeypatch.setattr("gpucycle.tools.convert.counts._HUGE", 0)
    path = gpucycle.convert(atlas, tmp_path / "converted.zarr")
    assert zarr.open_array(path / "X/indices").dtype == np.uint16
    scan_both_ways(gpu, monkeypatch, path)
    assert decoded


@pytest.mark.parametrize(
    ("shuffle", "level"), [("shuffle", 5), ("noshuffle", 5), ("shuffle", 0), ("bitshuffle", 5)]
)
def test_only_unknown_layouts_are_left_to_the_host(
    gpu, monkeypatch, decoded, atlas, tmp_path, shuffle, level
):
    """At level 0, Blosc stores a chunk as it does one that will not compress."""
    scan_both_ways(gpu, monkeypatch, rechunked(atlas, tmp_path / "atlas.zarr", shuffle, level))
    assert bool(decoded) == (shuffle != "bitshuffle")


def test_a_block_is_decoded_in_parts_when_memory_is_short(gpu, monkeypatch, decoded, atlas, tmp_path):
    monkeypatch.setattr(gpu.nvcomp, "LARGEST_BATCH", 2**16)
    scan_both_ways(gpu, monkeypatch, rechunked(atlas, tmp_path / "atlas.zarr"))
    assert len(decoded) > 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("lost", "chunk 1 is missing"),
        ("bit", "checksum"),
        ("stream", "cannot decode a chunk of X/data"),
        ("offset", "damaged"),
    ],
)
def test_damage_is_an_error(gpu, atlas, tmp_path, damage, message):
    path = rechunked(atlas, tmp_path / "atlas.zarr")
    block, chunk = open_atlas(path).sources[0].matrix.rows(0, 600), path / "X/data/c/1"
    body, checksum = bytearray(chunk.read_bytes()[:-4]), chunk.read_bytes()[-4:]
    (first_stream,) = struct.unpack_from("<I", body, 16)
    if damage == "bit":
        body[100] ^= 1
    else:  # A faulty writer, whose checksum is right.
        at = 16 if damage == "offset" else first_stream + 4
        body[at : at + 4] = np.uint32(2**30 if damage == "offset" else 0x00FFFF00).tobytes()
        checksum = google_crc32c.value(bytes(body)).to_bytes(4, "little")
    chunk.unlink() if damage == "lost" else chunk.write_bytes(body + checksum)
    with pytest.raises(gpucycle.GpucycleError, match=message):
        gpu.backend.scan(block, plan(7_000))
