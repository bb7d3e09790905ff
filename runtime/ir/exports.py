"""The C functions that SciPy's Cython modules export.

Machine code names one by a symbol, never by its address. Any process can link that, so the code can be cached.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import Any, NamedTuple

from llvmlite import binding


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


def linked(module: str, name: str) -> Export:
    """One function of a module. From here on, Numba's code may call it by its symbol."""
    capsule = importlib.import_module(module).__pyx_capi__[name]
    parameters = _name_of(capsule).decode().partition("(")[2].removesuffix(")").split(", ")
    export = Export(f"{module}:{name}", address_in(capsule), parameters)
    binding.add_symbol(export.symbol, export.address)
    return export
