"""numba loops whose machine code is kept on disk, and runs without the GIL and without importing numba.

That import and numba's own cache take a third of a small run. Here numba only compiles, once for each loop
and set of argument types; later runs hand the machine code to LLVM's linker.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial, update_wrapper
from typing import Any

import numpy as np

from gpucycle._jit import cache
from gpucycle._jit.code import ENTRY, ArrayKind, Code, Kinds, leaves, target_machine

versions: dict[str, str] = {}
"""The version of numba that compiled the loops, once one has run."""
_loading = threading.Lock()
_array_kind = lru_cache(None)(ArrayKind)  # one object for each kind, which is quick to hash


def loop(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``numba.njit`` with these options.

    Python passes a loop arrays, numbers and tuples of them, and gets back None, a number or a tuple of
    numbers. A loop may call the other loops of its file; a change to any other file does not recompile it.
    One that allocates an array needs numba's runtime, and so the import.
    """
    return partial(Loop, options=options)


class Loop:
    """A function that is compiled or loaded when it is first called with arguments of a kind."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options
        self._source = cache.digest(function.__code__.co_filename)  # now: the file may change as we run
        self._linked: dict[Kinds, _Linked] = {}

    def __call__(self, *arguments: Any) -> Any:
        kinds = _kinds(arguments)
        return (self._linked.get(kinds) or self._load(kinds))(arguments)

    def _load(self, kinds: Kinds) -> _Linked:
        with _loading:
            if kinds not in self._linked:
                name = cache.name_of(self._function.__name__, self._source, kinds)
                if (code := cache.read(name)) is None:
                    from gpucycle._jit.compiler import compile_code

                    code = compile_code(self._dispatcher, kinds)
                    cache.write(name, code)
                self._linked[kinds] = _Linked(code, kinds, self._function.__name__)
        return self._linked[kinds]

    @cached_property
    def _dispatcher(self) -> Any:
        from gpucycle._jit.compiler import dispatcher

        return dispatcher(self._function, self._options)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for when another loop calls it."""
        return self._dispatcher._numba_type_


def _kinds(arguments: Iterable[Any]) -> Kinds:
    return tuple(
        [
            _array_kind(argument.dtype, argument.ndim, argument.flags.c_contiguous)
            if isinstance(argument, np.ndarray)
            else _kinds(argument)
            if isinstance(argument, tuple)
            else type(argument)
            for argument in arguments
        ]
    )


class _Linked:
    """Machine code in this process."""

    def __init__(self, code: Code, kinds: Kinds, name: str) -> None:
        import llvmlite.binding as llvm

        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        if not all(map(llvm.address_of_symbol, code.imports)):
            from gpucycle._jit.compiler import start_runtime

            start_runtime()
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.machine_code))
        self._engine.finalize_object()
        types = [
            ctypes.py_object if isinstance(kind, ArrayKind) else np.ctypeslib.as_ctypes_type(kind)
            for kind in leaves(kinds)
        ]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *types)
        self._entry = prototype(self._engine.get_function_address(ENTRY))
        self._name, self._result = name, struct.Struct(code.returns)
        self._nested = any(isinstance(kind, tuple) for kind in kinds)
        self._room = ctypes.c_int64 * (len(code.returns) + 1)
        versions["numba"] = code.compiler

    def __call__(self, arguments: tuple[Any, ...]) -> Any:
        result = self._room()
        if self._entry(result, *(leaves(arguments) if self._nested else arguments)):
            raise RuntimeError(f"The compiled loop {self._name} ran out of memory or raised an error.")
        numbers = self._result.unpack_from(result)
        return numbers if len(numbers) > 1 else numbers[0] if numbers else None
