"""Calling SciPy's BLAS and LAPACK.

`fortran(routine, arguments)` goes through ctypes when a kernel runs as Python. In machine code it is a direct call of
the symbol that SciPy's Cython modules export, so that satgrad links no library of its own.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.exports import Export, linked
from satgrad.runtime.ir.instructions import by_address, call
from satgrad.runtime.ir.marks import BIT, DOUBLE, FLOAT, INT64, Kind, boolean, i64, jitable, lowered

# The letters that choose options.
ALL = ord("A")
LEFT = ord("L")
LOWER = ord("L")
NO = ord("N")
RIGHT = ord("R")
THIN = ord("S")
TRANSPOSE = ord("T")
UNIT = ord("U")
UPPER = ord("U")
VECTORS = ord("V")

BEYOND_32_BITS = "a matrix, or the workspace for it, is too large for LAPACK's 32-bit ints; split it into blocks"
_INTEGERS = {"char *": ctypes.c_int8, "int *": ctypes.c_int32}
_TO_FLOATS, _TO_DOUBLES = "_s *", "_d *"  # How the types of the other parameters end.


@functools.cache
def link_fortran(name: str) -> Export:
    """A routine is found on first use, since SciPy's linear algebra is slow to import."""
    blas = importlib.import_module("scipy.linalg.cython_blas")
    export = linked(blas.__name__ if name in blas.__pyx_capi__ else "scipy.linalg.cython_lapack", name)
    if not all(
        parameter in _INTEGERS or parameter.endswith((_TO_FLOATS, _TO_DOUBLES)) for parameter in export.parameters
    ):
        raise ImportError(f"SciPy's {name} has parameters of unknown types; install a SciPy with 32-bit LAPACK")
    return export


def _through_ctypes(name: str, arguments: tuple[Any, ...]) -> int:
    def pointer(x: Any, parameter: str) -> Any:
        if isinstance(x, np.ndarray):
            return x.ctypes.data_as(ctypes.c_void_p)
        real = ctypes.c_float if parameter.endswith(_TO_FLOATS) else ctypes.c_double
        return ctypes.byref(_INTEGERS.get(parameter, real)(x))

    (_, address, parameters), info = link_fortran(name), ctypes.c_int32(0)
    pointers = [*map(pointer, arguments, parameters), ctypes.byref(info)][: len(parameters)]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(parameters))(address)(*pointers)
    return info.value


def _emit_call(name: str, code: Any, arguments: tuple[Any, ...]) -> Any:
    def pointer(x: Any, parameter: str) -> Any:
        if x.type == INT64:
            x = code.trunc(x, ir.IntType(8 * ctypes.sizeof(_INTEGERS[parameter])))
        elif x.type == DOUBLE and parameter.endswith(_TO_FLOATS):
            x = code.fptrunc(x, FLOAT)
        return x if isinstance(x.type, ir.PointerType) else by_address(code, x)

    (symbol, _, parameters), info = link_fortran(name), by_address(code, ir.IntType(32)(0))
    pointers = [*map(pointer, arguments, parameters), info][: len(parameters)]
    call(code, symbol, ir.VoidType(), *(code.bitcast(x, ir.IntType(8).as_pointer()) for x in pointers))
    return code.sext(code.load(info), INT64)


def fortran_routine(name: str) -> Any:
    """A routine for `fortran` to call."""
    return lowered(i64(...), functools.partial(_emit_call, name))(lambda arguments: _through_ctypes(name, arguments))


_REALS = Kind("float64", DOUBLE.as_pointer(), is_pointer=True)


@lowered(_REALS(...), lambda code, data, count: code.gep(data, [count], source_etype=DOUBLE))
def beyond(a: Any, count: int) -> Any:
    """The entries of a dense array after so many, as a pointer. It does not keep the array alive."""
    return a.reshape(-1)[count:]


def _emit_fit(code: Any, arguments: tuple[Any, ...]) -> Any:
    tests = [code.icmp_signed("<", x, INT64(2**31)) for x in arguments if x.type == INT64]
    return functools.reduce(code.and_, tests, BIT(True))


@lowered(boolean(...), _emit_fit)
def _fit(arguments: tuple[Any, ...]) -> bool:
    return all(x < 2**31 for x in arguments if isinstance(x, int | np.integer))


@jitable
def require_32_bits(arguments: tuple[Any, ...]) -> None:
    if not _fit(arguments):
        raise OverflowError(BEYOND_32_BITS)


@jitable
def fortran(routine: Any, arguments: tuple[Any, ...]) -> Any:
    """Call a routine with every argument by address, and give its `info` if it has one. A letter goes as its code."""
    require_32_bits(arguments)
    return routine(arguments)
