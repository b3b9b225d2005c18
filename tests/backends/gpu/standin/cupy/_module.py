"""``RawModule``: compile CUDA source with g++, and launch it through the shim."""

import ctypes
import hashlib
import itertools
import os
import random
import subprocess
from pathlib import Path

import numpy as np

from . import cuda

_SHIM = (Path(__file__).parents[1] / "shim.h").read_text()
_FLAGS = (
    "-std=c++20 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE"
)
_orders = random.Random(0)


class _Parameter(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("is_pointer", "kind", "size", "alignment"))


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code, self._names = code, name_expressions

    def get_function(self, name):
        assert name in self._names
        code = f"{_SHIM}\n{self._code}\nSHIM_EXPORT({name})\n"
        flags = [*_FLAGS.split(), *os.environ.get("STANDIN_CXXFLAGS", "").split()]
        built = Path(os.environ["STANDIN_CACHE"], hashlib.sha1(f"{flags}{code}".encode()).hexdigest() + ".so")
        if not built.exists():
            scratch = built.with_suffix(f".{os.getpid()}")
            subprocess.run(["g++", *flags, "-xc++", "-", "-o", scratch], input=code.encode(), check=True)
            scratch.replace(built)
        return _Kernel(name, ctypes.CDLL(str(built)))


class _Kernel:
    def __init__(self, name, library):
        self._name, self._launch = name, library.launch
        library.parameters.restype, library.launch.restype = ctypes.POINTER(_Parameter), ctypes.c_char_p
        self._parameters = list(itertools.takewhile(lambda parameter: parameter.size, library.parameters()))

    def __call__(self, grid, block, arguments):
        (n_blocks,), (n_threads,) = grid, block
        if not isinstance(arguments, tuple) or len(arguments) != len(self._parameters):
            raise TypeError(f"{self._name} takes a tuple of {len(self._parameters)} arguments")
        values = [self._checked(number, argument) for number, argument in enumerate(arguments)]
        memory = [getattr(argument, "_values", None) for argument in arguments]
        cuda.traffic["launches"] += 1
        cuda.get_current_stream().queue(self._run, n_blocks, n_threads, values, memory)

    def _checked(self, number, argument):
        from . import ndarray

        parameter = self._parameters[number]
        kind, size = chr(parameter.kind), parameter.size
        if not parameter.is_pointer:
            if isinstance(argument, np.generic) and argument.dtype == f"{kind}{size}":
                return np.array(argument)
        elif argument is None:
            return np.zeros((), np.uintp)
        elif isinstance(argument, ndarray) and argument.flags.c_contiguous:
            row = argument.itemsize * np.prod(argument.shape[1:])
            fits = row == size if kind == "V" else argument.dtype == f"{kind}{size}"
            aligned = argument.data.ptr % parameter.alignment == 0
            if fits and aligned and argument.device.id == cuda.runtime.getDevice():
                return np.array(argument.data.ptr, np.uintp)
        wanted = f"{kind}{size}{'*' * parameter.is_pointer}"
        found = f"{type(argument)} of {getattr(argument, 'dtype', None)}"
        raise TypeError(f"Argument {number} of {self._name} must be {wanted} on this device, not {found}")

    def _run(self, n_blocks, n_threads, values, _memory):
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        if failure := self._launch(n_blocks, n_threads, _orders.randrange(8), addresses):
            raise RuntimeError(f"{self._name}: {failure.decode()}")
