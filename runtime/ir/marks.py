"""The decorators by which a function tells the compiler of kernels what to make of a call of it.

Every function that a kernel calls is plain Python, so that a kernel can also run uncompiled. In machine code a
`jitable` one is translated from its source, and a `lowered` one is replaced by instructions that it supplies.
`cli/emit/numba_forms.py` has the same names for modules that run without satgrad.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir

F = TypeVar("F", bound=Callable[..., Any])
BIT, DOUBLE, INT64 = ir.IntType(1), ir.DoubleType(), ir.IntType(64)


class Signature(NamedTuple):
    result: Any
    parameters: tuple[Any, ...]


class Scalar(NamedTuple):
    """A type of number. Calling one makes a signature, as in Numba: `f64(f64, i64)`."""

    type: Any

    def __call__(self, *parameters: Scalar) -> Signature:
        return Signature(self.type, tuple(parameter.type for parameter in parameters))


f64, i64, boolean = Scalar(DOUBLE), Scalar(INT64), Scalar(BIT)
LOWERED: dict[Any, tuple[Signature | None, Callable[..., Any]]] = {}
_JITABLE: set[Any] = set()


def lowered(signature: Signature | None, emit: Callable[..., Any]) -> Callable[[F], F]:
    """In machine code, `emit(code, *args)` stands for a call. Without a signature, arguments are not converted."""

    def register(function: F) -> F:
        LOWERED[function] = signature, emit
        return function

    return register


def jitable(function: F) -> F:
    """Its source is compiled with each kernel that calls it, so it must keep to Note [The kernels' Python]."""
    _JITABLE.add(function)
    return function


def offered(namespace: dict[str, Any]) -> list[str]:
    """The names that a module offers to kernels: its own public functions that are `jitable` or `lowered`."""
    own = (f for f in (*_JITABLE, *LOWERED) if f.__module__ == namespace["__name__"])
    return sorted(f.__name__ for f in own if not f.__name__.startswith("_"))


def call(code: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an intrinsic of LLVM or a C function."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return code.call(code.module.globals.get(name) or ir.Function(code.module, signature, name), args)


def hidden(code: Any, real: Any) -> Any:
    """Pass a number through empty assembly that LLVM cannot see into."""
    nothing = ir.InlineAsm(ir.FunctionType(INT64, [INT64]), "", "=r,0")
    return code.bitcast(code.call(nothing, [code.bitcast(real, INT64)]), DOUBLE)


def exported(module: str, name: str) -> str:
    """The symbol for what a Cython module exports. Any process can link it, so machine code can be cached."""
    return f"{module}:{name}"


def address_in(capsule: Any) -> int:
    """The pointer that a capsule holds."""
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


def address_of_export(module: str, name: str) -> int:
    return address_in(importlib.import_module(module).__pyx_capi__[name])
