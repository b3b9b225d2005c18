"""Compile a loop with numba into an object file that C can call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.np.numpy_support import as_dtype

from gpucycle._jit.code import ENTRY, ArrayKind, Code, Kinds, leaves, target_machine

_WORD = ir.IntType(64)
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ // 8 + word for word in (0, 2, 3))
"""Words of ``PyArrayObject``. They are part of NumPy's binary interface."""
_FREE = "NRT_MemInfo_call_dtor"


def dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **options}
    return numba.njit(**options)(function)


def start_runtime() -> None:
    """Give the linker numba's allocator and helpers."""
    rtsys.initialize(cpu_target.target_context)


def compile_code(function: Any, kinds: Kinds) -> Code:
    """``function`` is a :func:`dispatcher`."""
    signature = tuple(map(_numba_type, kinds))
    function.compile(signature)
    compiled = function.overloads[signature]
    if compiled.library.has_dynamic_globals:
        raise TypeError(f"{function.__name__} holds an address in this process. Pass large arrays to it.")
    module = llvm.parse_assembly(function.inspect_llvm(signature))
    symbols = [*module.functions, *module.global_variables]
    imports = [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]

    wrapper = ir.Module()
    wrapper.triple, wrapper.data_layout = module.triple, module.data_layout
    _add_entry(wrapper, compiled, kinds)
    if [name for name in imports if name.startswith("NRT_")] == [_FREE]:  # Nothing is allocated to be freed.
        free = ir.Function(wrapper, ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer()]), _FREE)
        ir.IRBuilder(free.append_basic_block()).ret_void()
        imports.remove(_FREE)
    module.link_in(llvm.parse_assembly(str(wrapper)))
    module.verify()

    returned = compiled.signature.return_type
    numbers: Any = (
        returned if isinstance(returned, types.BaseTuple) else [returned] * (returned != types.none)
    )
    returns = "".join(as_dtype(types.unliteral(number)).char for number in numbers)
    return Code(target_machine().emit_object(module), imports, returns, numba.__version__)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, ArrayKind):
        return types.Array(numba.from_dtype(kind.dtype), kind.ndim, kind.layout)
    if isinstance(kind, tuple):
        return types.Tuple(tuple(map(_numba_type, kind)))
    return numba.from_dtype(np.dtype(kind))


def _add_entry(module: ir.Module, compiled: Any, kinds: Kinds) -> None:
    context, returned = cpu_target.target_context, compiled.signature.return_type
    parameters = [
        _WORD if isinstance(kind, ArrayKind) else context.get_argument_type(_numba_type(kind))
        for kind in leaves(kinds)
    ]
    place = context.get_data_type(returned).as_pointer()
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [place, *parameters]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    result, *rest = entry.args

    def take(kind: Any) -> ir.Value:
        if isinstance(kind, ArrayKind):
            return _borrow(builder, kind, rest.pop(0))
        if isinstance(kind, tuple):
            return context.make_tuple(builder, _numba_type(kind), list(map(take, kind)))
        return context.get_argument_value(builder, _numba_type(kind), rest.pop(0))

    native = context.declare_function(module, compiled.fndesc)
    arguments = list(map(take, kinds))
    status, value = context.call_conv.call_function(
        builder, native, returned, compiled.signature.args, arguments
    )
    context.pack_value(builder, returned, value, result)
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))


def _borrow(builder: ir.IRBuilder, kind: ArrayKind, address: ir.Value) -> ir.Value:
    """numba's view of the NumPy array at an address. The caller keeps it alive."""

    def word(start: ir.Value, number: int) -> ir.Value:
        return builder.load(builder.inttoptr(builder.add(start, _WORD(8 * number)), _WORD.as_pointer()))

    context = cpu_target.target_context
    array = context.make_array(_numba_type(kind))(context, builder)
    data = builder.inttoptr(word(address, _DATA), array.data.type)
    shape, strides = (
        [word(word(address, at), axis) for axis in range(kind.ndim)] for at in (_SHAPE, _STRIDES)
    )
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=kind.dtype.itemsize, meminfo=None
    )
    return array._getvalue()
