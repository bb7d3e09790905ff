"""Numba versions of some of the functions that kernels call.

A standalone module is compiled by Numba and cannot import satgrad. It gets these definitions in place of those with
the same names in `satgrad.runtime`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from satgrad.runtime.ir.marks import address_of_export
from satgrad.runtime.library.lapack import library_of, through_ctypes

f64, i64, boolean = numba.float64, numba.int64, numba.boolean


def lowered(signature: Any, emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """Have Numba emit instructions in place of a call."""

    def register(function: Any) -> Any:
        type_callable(function)(lambda context: functools.wraps(function)(lambda *_: signature))
        lower_builtin(function, numba.types.VarArg(numba.types.Any))(lambda context, code, _, args: emit(code, *args))
        return function

    return register


def exported(module: str, name: str) -> str:
    symbol = f"{module}.{name}"
    binding.add_symbol(symbol, address_of_export(module, name))
    return symbol


def fortran(name: str, arguments: tuple[Any, ...]) -> int:
    return through_ctypes(name, arguments)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _call_fortran(_: Any, name: Any, arguments: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, given: Any) -> Any:
        def address(type: Any, value: Any) -> Any:
            if isinstance(type, numba.types.Array):
                return context.make_array(type)(context, code, value).data
            wanted = numba.float64 if isinstance(type, numba.types.Float) else numba.intc
            return cgutils.alloca_once_value(code, context.cast(code, value, type, wanted))

        info = cgutils.alloca_once_value(code, context.get_constant(numba.intc, 0))
        pointers = [*map(address, arguments, cgutils.unpack_tuple(code, given[1])), info]
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        symbol = exported(library_of(name.literal_value), name.literal_value)
        routine = cgutils.get_or_insert_function(code.module, prototype, symbol)
        code.call(routine, [code.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
        return code.load(info)

    return numba.intc(name, arguments), emit


@overload(fortran, prefer_literal=True, strict=False)  # type: ignore[untyped-decorator]
def _compiled_fortran(name: Any, arguments: Any) -> Any:
    return lambda name, arguments: _call_fortran(name, arguments)
