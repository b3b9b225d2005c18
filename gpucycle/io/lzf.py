"""A decoder for LZF, which h5py runs under its global lock.

A token starts with one byte. If its top three bits are 0, the others count the literal bytes that follow,
less 1. Otherwise they are a length less 2, to which a further byte is added if they are 7. The low five bits
and the next byte then say how far back to copy from, less 1.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

_SLACK = 64
"""Spare bytes after the input and the output, as copies are of whole words."""


def lzf_into(chunk: Any, out: NDArray[np.uint8]) -> None:
    """Fill ``out`` exactly, or raise."""
    stored = np.frombuffer(chunk, np.uint8)
    if stored.size == out.size:  # HDF5 stores a chunk as it is if it does not shrink.
        out[:] = stored
        return
    # With both in one buffer, a literal and a match are the same copy, and need no branch to tell them apart.
    both = np.empty(stored.size + out.size + 2 * _SLACK, np.uint8)
    words = np.ndarray(both.size - 7, np.uint64, both, strides=(1,))
    if not _decode(stored, both, words, out):
        raise ValueError("a chunk is cut short, changed or has the wrong size")


@njit(cache=True, nogil=True)
def _decode(stored: Any, both: Any, words: Any, out: Any) -> Any:
    for k in range(len(stored)):
        both[k] = stored[k]
    i, n = np.int64(0), np.int64(len(stored) + _SLACK)
    first, last = n, n + len(out)
    while i < len(stored):
        control, second = np.int64(both[np.uint64(i)]), np.int64(both[np.uint64(i + 1)])
        literal = -np.int64(control < 32)  # All bits, or none.
        length, used = (control >> 5) + 2, 2
        if control >= 224:
            length, second, used = length + second, np.int64(both[np.uint64(i + 2)]), 3
        match = n - ((control & 31) << 8 | second) - 1
        source = match + ((i + 1 - match) & literal)
        length += (control - 1) & literal
        i += used + (control & literal)
        if (n + length > last) | ((match < first) & (literal == 0)):
            return False
        if n - source < length:
            for k in range(length):
                both[np.uint64(n + k)] = both[np.uint64(source + k)]
        else:
            k = 0
            while k < length:
                words[np.uint64(n + k)] = words[np.uint64(source + k)]
                k += 8
        n += length
    for k in range(len(out)):
        out[k] = both[np.uint64(first + k)]
    return i == len(stored) and n == last
