"""The C functions that SciPy's Cython modules export, and the inner loops of its ufuncs.

Machine code names one by a symbol, never by its address. Any process can link that, so the code can be cached.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import Any, NamedTuple

from llvmlite import binding

from satgrad.terms.support.scipy_ufuncs import double_loop

UFUNCS = "scipy.special._ufuncs"  # For each ufunc, it counts as exporting `loop_name` and that loop's `data_name`.


def _name_of(capsule: Any) -> bytes:
    name: bytes = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return name


def address_in(capsule: Any) -> int:
    """The pointer that a capsule holds."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _name_of(capsule)))


class Export(NamedTuple):
    symbol: str
    address: int
    parameters: list[str]  # Their types in C.


class _UfuncHead(ctypes.Structure):
    """The start of NumPy's `PyUFuncObject`, after the header that all objects have."""

    _fields_ = (("counts", ctypes.c_int * 4), *((name, ctypes.POINTER(ctypes.c_size_t)) for name in ("loop", "data")))


def _of_ufunc(name: str) -> int:
    part, _, own = name.partition("_")
    ufunc = getattr(importlib.import_module(UFUNCS), own)
    head = _UfuncHead.from_address(id(ufunc) + object.__basicsize__)
    if head.counts[:3] != [ufunc.nin, ufunc.nout, ufunc.nargs]:
        raise ImportError(f"the loop of `{own}` cannot be found in this release of NumPy")
    return int(getattr(head, part)[ufunc.types.index(double_loop(ufunc))])


def linked(module: str, name: str) -> Export:
    """One function of a module. From here on, Numba's code may call it by its symbol."""
    if module == UFUNCS:
        export = Export(f"{module}:{name}", _of_ufunc(name), [])
    else:
        capsule = importlib.import_module(module).__pyx_capi__[name]
        parameters = _name_of(capsule).decode().partition("(")[2].removesuffix(")").split(", ")
        export = Export(f"{module}:{name}", address_in(capsule), parameters)
    binding.add_symbol(export.symbol, export.address)
    return export
