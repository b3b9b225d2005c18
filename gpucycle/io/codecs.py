"""Decoders for the common codec chains. All release the GIL, and all check the decoded size."""

from __future__ import annotations

import struct
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

import deflate
import numpy as np
import zstandard
from numba import njit
from numpy.typing import NDArray

from gpucycle.io.limits import LIMITS
from gpucycle.io.lzf import lzf_into

COMPRESSORS = ("zstd", "blosc", "gzip", "zlib")
_WRONG_SIZE = "a chunk is cut short or has the wrong size"
_thread = threading.local()


@dataclass(frozen=True)
class Codecs:
    """What was done to a chunk's bytes, in this order."""

    shuffle: int = 0
    """The width of the items whose bytes were shuffled, if they were."""
    compressor: str | None = None
    crc32c: bool = False

    def decode(self, chunk: Any, out: NDArray[np.uint8]) -> None:
        """Fill ``out`` exactly, or raise."""
        if self.crc32c:
            chunk = strip_crc32c(chunk)
        if into := _INTO.get(self.compressor):
            target = np.empty_like(out) if self.shuffle > 1 else out
            into(chunk, target)
            if target is out:
                return
            chunk = target
        elif self.compressor:
            inflate = deflate.gzip_decompress if self.compressor == "gzip" else deflate.zlib_decompress
            chunk = inflate(chunk, out.size)
        plain = np.frombuffer(chunk, np.uint8)
        if plain.size != out.size:
            raise ValueError(_WRONG_SIZE)
        if self.shuffle > 1:
            _unshuffle(plain, out.view(f"<u{self.shuffle}"))
        else:
            out[:] = plain

    def expand(self, chunk: Any) -> Any:
        """Decode a chunk of text, whose size is not known beforehand."""
        most = LIMITS["bytes in one chunk"]
        if self.crc32c:
            chunk = strip_crc32c(chunk)
        if self.compressor == "zstd":
            reader, step = _zstd_reader(chunk), min(max(zstandard.frame_content_size(chunk), 1 << 20), most)
            return b"".join(islice(iter(lambda: reader.read(step), b""), most // step))
        if self.compressor == "blosc":
            out = np.empty(min(_blosc_size(chunk), most), np.uint8)
            _blosc_into(chunk, out)
            return out
        if self.compressor:
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(chunk, most)
        return chunk


def inflate_all(chunks: list[Any], size: int) -> NDArray[np.uint8]:
    """Decode zlib chunks of one size, end to end. Python runs no code between them, as they may be tiny."""
    plain = bytearray().join(map(deflate.zlib_decompress, chunks, repeat(size)))
    if len(plain) != len(chunks) * size:
        raise ValueError(_WRONG_SIZE)
    return np.frombuffer(plain, np.uint8)


def strip_crc32c(chunk: Any) -> memoryview:
    """Check and remove a trailing checksum."""
    import google_crc32c

    body = memoryview(chunk)[:-4]
    # The library refuses a memoryview, but takes an array without a copy.
    if google_crc32c.value(np.frombuffer(body, np.uint8)).to_bytes(4, "little") != bytes(chunk[-4:]):
        raise ValueError("a checksum is wrong, so a file was changed or cut short")
    return body


def _zstd_reader(chunk: Any) -> Any:
    if not hasattr(_thread, "zstd"):
        _thread.zstd = zstandard.ZstdDecompressor()
    return _thread.zstd.stream_reader(chunk, read_across_frames=True)


def _zstd_into(chunk: Any, out: NDArray[np.uint8]) -> None:
    reader = _zstd_reader(chunk)
    if reader.readinto(out) != out.size or reader.read(1):
        raise ValueError(_WRONG_SIZE)


def _blosc_size(chunk: Any) -> int:
    # Blosc trusts the length in its header, and would read past the end of a short chunk.
    if len(chunk) < 16 or struct.unpack_from("<I", chunk, 12)[0] != len(chunk):
        raise ValueError(_WRONG_SIZE)
    return struct.unpack_from("<I", chunk, 4)[0]


def _blosc_into(chunk: Any, out: NDArray[np.uint8]) -> None:
    from numcodecs import blosc

    if _blosc_size(chunk) != out.size:
        raise ValueError(_WRONG_SIZE)
    blosc.decompress(chunk, out)


_INTO: dict[str | None, Callable[[Any, NDArray[np.uint8]], None]] = {
    "zstd": _zstd_into,
    "blosc": _blosc_into,
    "lzf": lzf_into,
}


@njit(cache=True, nogil=True)
def _unshuffle(planes: NDArray[np.uint8], out: NDArray[Any]) -> None:
    n = out.size
    for i in range(n):
        out[i] = planes[i]
    for k in range(1, out.itemsize):
        plane, shift = planes[k * n : (k + 1) * n], np.uint64(8 * k)
        for i in range(n):
            out[i] |= np.uint64(plane[i]) << shift
