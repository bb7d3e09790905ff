"""Calling SciPy's BLAS and LAPACK.

`fortran(name, arguments)` goes through ctypes when a kernel runs as Python. In machine code it is a direct call of the
symbol that SciPy's Cython modules export, so that satgrad links no library of its own.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import DOUBLE, INT64, address_of_export, call, exported, lowered
from satgrad.runtime.ir.values import INT32, VOID, Array

ALL, LOWER, NO, RIGHT, THIN, TRANSPOSE, UNIT, UPPER, VECTORS = b"ALNRSTUUV"  # The letters that choose options.


@functools.cache
def library_of(name: str) -> str:
    blas = importlib.import_module("scipy.linalg.cython_blas")
    return blas.__name__ if name in blas.__pyx_capi__ else "scipy.linalg.cython_lapack"


def _pointer(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.ctypes.data_as(ctypes.c_void_p)
    return ctypes.byref(ctypes.c_double(x) if isinstance(x, float) else ctypes.c_int(x))


def through_ctypes(name: str, arguments: tuple[Any, ...]) -> int:
    """Call a routine with every argument by address, and give its `info`. A letter is passed as its code."""
    info = ctypes.c_int(0)
    pointers = list(map(_pointer, arguments))
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(pointers) + 1))
    routine(address_of_export(library_of(name), name))(*pointers, ctypes.byref(info))
    return info.value


def _emit_fortran(code: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    def address(value: Any) -> Any:
        if isinstance(value, Array):
            return value.data
        room = code.words(1)
        code.store(value if value.type == DOUBLE else code.trunc(code.converted(value, INT64), INT32), room)
        return room

    info = address(INT64(0))
    call(code, exported(library_of(name), name), VOID, *map(address, arguments), info)
    return code.sext(code.load(info, typ=INT32), INT64)


fortran = lowered(None, _emit_fortran)(through_ctypes)
