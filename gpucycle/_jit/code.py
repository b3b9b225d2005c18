"""What the compiler makes and the linker takes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

ENTRY = "entry"
"""The function in the machine code: ``int32 entry(void *result, ...)``, which is 0 unless the loop raised.

The loop's arguments follow, out of their tuples: numbers as in C, and arrays as ``PyArrayObject *``.
"""


Kinds = tuple[Any, ...]
"""For each argument an :class:`ArrayKind`, a number's type, or a tuple of kinds."""


class ArrayKind:
    def __init__(self, dtype: np.dtype[Any], ndim: int, contiguous: bool) -> None:
        self.dtype, self.ndim = dtype, ndim
        self.layout: Literal["C", "A"] = "C" if contiguous else "A"

    def __repr__(self) -> str:
        return f"{self.dtype}[{self.ndim}{self.layout}]"


def leaves(nested: tuple[Any, ...]) -> Iterator[Any]:
    """Arguments or their kinds, out of their tuples."""
    for item in nested:
        if isinstance(item, tuple):
            yield from leaves(item)
        else:
            yield item


class Code(NamedTuple):
    """One loop, for one kind of arguments and one kind of processor."""

    machine_code: bytes
    """An object file."""
    imports: list[str]
    """The symbols that it takes from the process."""
    returns: str
    """The result's format, as for :mod:`struct`."""
    compiler: str
    """numba's version."""


@cache
def processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features of this processor."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> Any:
    from llvmlite.binding import Target

    triple, name, features = processor()
    return Target.from_triple(triple).create_target_machine(name, features, opt=3, jit=True)
