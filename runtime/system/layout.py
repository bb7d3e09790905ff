"""Checking that objects lie in memory as the direct route reads them.

Each test reads a sample's words and compares them with what Python says of it. A pointer is followed only after the
words around it have proved right, so the check cannot itself crash.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any

import numpy as np

from satgrad.runtime.ir.exports import address_in
from satgrad.runtime.system.cpython import CODES, DATA, DESCR, FLAGS, FLOAT_VALUE, NDIM, SHAPE, STRIDES, TYPE

UFUNC_LOOPS, UFUNC_DATA = 4, 5  # Words of NumPy's `PyUFuncObject`.
_UFUNC_OPERANDS, _UFUNC_TYPE_COUNT = 2, 6  # The words on either side of those.
_NUMPY_ABI = 2  # The places in NumPy's table of functions are fixed for each of its major versions.


def _at(address: int, word: int, kind: Any = ctypes.c_int64) -> Any:
    return kind.from_address(address + 8 * word).value


def numpy_function(place: int) -> int:
    """The address of a function in NumPy's table."""
    return int(_at(address_in(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API), place))


def _objects_fit() -> bool:
    if sys.implementation.name != "cpython" or _at(id(real := 0.1), TYPE) != id(float):
        return False
    return bool(_at(id(real), FLOAT_VALUE, ctypes.c_double) == real)


def _arrays_fit() -> bool:
    array = np.zeros((3, 10))[:, ::2]
    words = _at(id(array), DATA), _at(id(array), NDIM, ctypes.c_int), _at(id(array), DESCR)
    flags = _at(id(array), FLAGS, ctypes.c_int)
    if (*words, flags) != (array.ctypes.data, array.ndim, id(array.dtype), array.flags.num):
        return False
    shape, strides = (tuple(_at(_at(id(array), word), axis) for axis in range(2)) for word in (SHAPE, STRIDES))
    return (shape, strides) == (array.shape, array.strides)


def _dtypes_fit() -> bool:
    def fits(dtype: np.dtype[Any]) -> bool:
        codes = ctypes.string_at(id(dtype) + 8 * CODES, 8)
        return codes[:3] == f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode() and codes[4] == dtype.num

    return all(fits(np.dtype(name)) for name in ("float64", "int64", "bool", ">f8"))


def _ufuncs_fit() -> bool:
    counts = (_at(id(np.hypot), word, ctypes.c_int) for word in (_UFUNC_OPERANDS, _UFUNC_TYPE_COUNT))
    return tuple(counts) == (np.hypot.nin, np.hypot.ntypes)


def _table_fits() -> bool:
    version = ctypes.CFUNCTYPE(ctypes.c_uint)(numpy_function(0))  # The first is `PyArray_GetNDArrayCVersion`.
    return bool(version() >> 24 == _NUMPY_ABI)


def unlike_objects() -> str | None:
    """What lies otherwise in this process, if anything does."""
    tests = {
        "Python's objects": _objects_fit,
        "NumPy's arrays": _arrays_fit,
        "NumPy's dtypes": _dtypes_fit,
        "NumPy's ufuncs": _ufuncs_fit,
        "NumPy's table of functions": _table_fits,
    }
    return next((name for name, fits in tests.items() if not fits()), None)
