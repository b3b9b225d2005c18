"""HDF5's variable-length strings, straight from its global heap into Arrow.

h5py makes a Python object of each string and holds the GIL meanwhile, which for millions of cell names stalls
the threads that read the matrix. The layout is that of the HDF5 file format specification, "Global Heap".
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from gpucycle.io.arrow import text_array
from gpucycle.io.files import Files

REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("index", "<u4")])
"""What a dataset holds for each string."""
_SIGNATURE = int.from_bytes(b"GCOL\x01\0\0\0", "little")
_LARGEST_SPAN = 1 << 26


def read_strings(files: Files, references: NDArray[Any]) -> pa.Array | None:
    """The strings, or None if they are scattered or not as expected, which leaves them to h5py."""
    lengths, addresses, indices = (
        references[key].astype(np.int64) for key in ("length", "collection", "index")
    )
    offsets, used = np.concatenate([[0], lengths.cumsum()]), addresses[lengths > 0]
    if not len(used):
        return text_array(offsets, b"")
    first, last = int(used.min()), int(used.max())
    if first < 0 or last >= files.size(""):
        return None
    span = last - first + int.from_bytes((files.read("", last, 16) or b"")[8:], "little")
    if not offsets[-1] <= span <= _LARGEST_SPAN:
        return None
    heap, data = np.frombuffer(files.read("", first, span) or b"", np.uint8), np.empty(offsets[-1], np.uint8)
    starts = np.full(1 << 16, -1, np.int64)  # Each object's header, in the collection last listed.
    found = _gather(heap, addresses - first, indices, offsets, starts, data)
    return text_array(offsets, data) if found else None


@njit(cache=True, nogil=True, forceinline=True)
def _integer(heap: NDArray[np.uint8], at: int, width: int) -> int:
    value = 0
    for k in range(width):
        value |= int(heap[np.uint64(at + k)]) << (8 * k)
    return value


@njit(cache=True, nogil=True)
def _gather(heap: Any, addresses: Any, indices: Any, offsets: Any, starts: Any, data: Any) -> bool:
    begin = end = -1
    for i in range(len(addresses)):
        length = offsets[i + 1] - offsets[i]
        if not length:
            continue
        if addresses[i] != begin:
            begin = addresses[i]
            if begin + 16 > len(heap) or _integer(heap, begin, 8) != _SIGNATURE:
                return False
            at, end = begin + 16, min(begin + _integer(heap, begin + 8, 7), len(heap))
            while at + 16 <= end and _integer(heap, at, 2):  # Object 0 is the free space.
                starts[_integer(heap, at, 2)] = at
                at += 16 + (_integer(heap, at + 8, 7) + 7) // 8 * 8
        at = starts[indices[i]] if indices[i] < len(starts) else -1
        if at < begin or at + 16 + length > end or _integer(heap, at + 8, 7) != length:
            return False
        for k in range(length):
            data[np.uint64(offsets[i] + k)] = heap[np.uint64(at + 16 + k)]
    return True
