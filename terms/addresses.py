"""The functions that `foreign` and `perform` call.

Note [Addresses]. A term names such a function by an integer. A positive one is the address of a C function of doubles.
A negative one stands for a Python callable that takes floats and gives one. What that raises ends the kernel at once,
and reaches its caller. A ctypes callback would not do, since it swallows a KeyboardInterrupt that comes as it starts.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any


def address_of(function: Callable[..., Any]) -> int:
    """The caller must keep this very object alive."""
    return -id(function)


def python_function_at(address: int) -> Callable[..., Any]:
    function: Callable[..., Any] = ctypes.cast(-address, ctypes.py_object).value
    return function


def called_at(address: int, numbers: Sequence[float]) -> float:
    if address < 0:
        return float(python_function_at(address)(*map(float, numbers)))
    return float(ctypes.CFUNCTYPE(*[ctypes.c_double] * (len(numbers) + 1))(address)(*numbers))
