"""A stand-in for nvCOMP's batched LZ4 calls. They are C functions, with the signatures of its ``lz4.h``."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char, c_int, c_size_t, c_void_p
from types import SimpleNamespace

from cupy.cuda import streams
from numcodecs import lz4

__version__ = "6.0.0.12"
"""Set it to 5.3's before loading, and the functions are that version's."""
_INVALID_VALUE, _CANNOT_DECOMPRESS, _CUDA_BACKEND = 10, 12, 2
_Addresses, _Sizes = POINTER(c_void_p), POINTER(c_size_t)


class _Options(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("backend", "sort_before_hw_decompress", "data_type", "bitshuffle_mode")),
        ("reserved", c_char * 48),
    )


@CFUNCTYPE(c_int, c_size_t, c_size_t, _Options, _Sizes, c_size_t)
def _temp_size_5(n, largest, options, temp_bytes, total):
    temp_bytes[0] = 0
    return 0 if n * largest >= total else _INVALID_VALUE


@CFUNCTYPE(c_int, c_size_t, c_size_t, _Options, _Sizes, c_size_t, c_void_p)
def _temp_size_6(n, largest, options, temp_bytes, total, stream):
    return _temp_size_5(n, largest, options, temp_bytes, total) if stream in streams else _INVALID_VALUE


@CFUNCTYPE(
    *(c_int, _Addresses, _Sizes, _Sizes, _Sizes, c_size_t, c_void_p, c_size_t, _Addresses),
    *(_Options, POINTER(c_int), c_void_p),
)
def _decompress(sources, lengths, rooms, sizes, n, temp, temp_bytes, targets, options, statuses, stream):
    def decode():
        for i in range(n):
            try:
                plain = lz4.decompress(
                    rooms[i].to_bytes(4, "little") + ctypes.string_at(sources[i], lengths[i])
                )
            except RuntimeError:
                statuses[i], sizes[i] = _CANNOT_DECOMPRESS, 0
            else:
                ctypes.memmove(targets[i], plain, len(plain))
                statuses[i], sizes[i] = 0, len(plain)

    if bytes(options) != _CUDA_BACKEND.to_bytes(64, "little"):
        return _INVALID_VALUE
    streams[stream].queue(decode)
    return 0


def load_library():
    own = {"GetTempSize": _temp_size_6} if __version__[0] == "6" else {"GetTempSizeAsync": _temp_size_5}
    return SimpleNamespace(
        **{
            f"nvcompBatchedLZ4Decompress{name}": ctypes.cast(function, CFUNCTYPE(c_int))
            for name, function in (own | {"Async": _decompress}).items()
        }
    )
