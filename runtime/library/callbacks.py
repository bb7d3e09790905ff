"""Calling a function by its address, whether it is C's or Python's: see Note [Addresses]."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64, f64, i64, jitable, offered
from satgrad.runtime.system import c
from satgrad.runtime.system.interpreter import caught
from satgrad.runtime.system.raw import c_string, instruction
from satgrad.terms.addresses import CHECKER, called_at, checked_address

RAISED = math.inf  # As the number of a fault, it says that the next number is the address of Python's exception.
_OBJECT = ir.IntType(8).as_pointer()


def _reals(code: Any, numbers: tuple[Any, ...]) -> list[Any]:
    """Only `foreign` calls C, and it passes doubles. Anything else is for a path that is never taken."""
    return [x if x.type == DOUBLE else DOUBLE(0) for x in numbers]


def _emit_call_c(code: Any, address: Any, numbers: tuple[Any, ...]) -> Any:
    function = code.inttoptr(address, ir.FunctionType(DOUBLE, [DOUBLE] * len(numbers)).as_pointer())
    return code.call(function, _reals(code, numbers))


def _emit_call_object(code: Any, function: Any, numbers: tuple[Any, ...]) -> Any:
    name, prototype = "PyObject_CallFunction", ir.FunctionType(_OBJECT, [_OBJECT, _OBJECT], var_arg=True)
    declared = code.module.globals.get(name) or ir.Function(code.module, prototype, name)
    codes = "".join("d" if x.type == DOUBLE else "L" for x in numbers)
    pointers = [code.inttoptr(x, _OBJECT) for x in (function, c_string(code, codes))]
    words = [
        x if x.type in (DOUBLE, INT64) else (code.zext if x.type == BIT else code.ptrtoint)(x, INT64) for x in numbers
    ]
    return code.ptrtoint(code.call(declared, [*pointers, *words]), INT64)


_call_c, _call_object = instruction(f64(...), _emit_call_c), instruction(i64(...), _emit_call_object)
_checker_module = instruction(i64(), lambda code: c_string(code, checked_address.__module__))
_checker_name = instruction(i64(), lambda code: c_string(code, checked_address.__name__))


@jitable
def _checker() -> Any:
    """The object that `CHECKER` stands for. It is null if Python has raised."""
    module = c.PyImport_ImportModule(_checker_module())
    function = c.PyObject_GetAttrString(module, _checker_name()) if module else 0
    c.Py_DecRef(function)  # Its module keeps it alive.
    c.Py_DecRef(module)
    return function


def _call_address(address: int, numbers: tuple[float, ...], fault: Any) -> Any:
    if address > 0:
        return _call_c(address, numbers)
    gil = c.PyGILState_Ensure()
    function = _checker() if address == CHECKER else -address
    result = _call_object(function, numbers) if function else 0
    number = c.PyFloat_AsDouble(result) if result else 0.0
    if c.PyErr_Occurred():
        fault[0], fault[1] = RAISED, caught()
    c.Py_DecRef(result)
    c.PyGILState_Release(gil)
    return number


@functools.partial(jitable, source=_call_address)
def call_address(address: int, numbers: tuple[float, ...], fault: Any) -> Any:
    """In machine code, an exception is left in `fault`."""
    return np.float64(called_at(int(address), numbers))


__all__ = offered(globals())
