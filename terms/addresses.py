"""The functions that `foreign` and externs call.

Note [Addresses]. A term names such a function by an integer. A positive one is the address of a C function of doubles.
A negative one stands for a Python callable that takes numbers and gives a float. What that raises ends the kernel, and
reaches its caller. A ctypes callback would not do, since it swallows a KeyboardInterrupt that comes as it starts.

A false rule could change such an integer, so each function is noted here for as long as it lives. A defensive kernel
(Note [Defensive kernels]) looks an address up before it calls it, by calling the address `CHECKER`. A cached
kernel asks it in the same way for the address of a function that it knows only by a key.
"""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.terms.support.errors import RuleError

CHECKER = 0  # It stands for `checked_address`, and is the same in every process.
BY_KEY = -2  # In place of a count of arguments, it tells `CHECKER` that it is given a key.
_KEYED: dict[int, Callable[..., Any]] = {}
_KNOWN: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def address_of(function: Callable[..., Any]) -> int:
    """The caller must keep this very object alive. It must allow weak references."""
    _KNOWN[-id(function)] = function
    return -id(function)


def address_of_cfunc(function: Any) -> int:
    """The address of a C function of doubles that Numba made."""
    address: int = function.address
    _KNOWN.setdefault(address, function)
    return address


def keep_under_key(key: int, function: Callable[..., Any]) -> None:
    """The first function under a key is kept for good, since a running kernel may hold its address."""
    _KEYED.setdefault(key, function)


def _unknown(*_: float) -> float:
    cause = "the rules have changed the address or the arguments of a function that the program calls"
    raise RuleError(cause, "correct the false rule; `saturate-and-extract --check-rules` finds which it is")


def checked_address(address: float, count: float) -> int:
    """The address, if a function there takes so many numbers; and else that of one that raises."""
    if count == BY_KEY:
        return address_of(_KEYED[int(address)])
    function = _KNOWN.get(int(address))
    is_known = function is not None and (address < 0 or len(function.ctypes.argtypes) == count)
    return int(address) if is_known else address_of(_unknown)


def python_function_at(address: int) -> Callable[..., Any]:
    function: Callable[..., Any] = _KNOWN.get(address, _unknown) if address < 0 else _unknown
    return function


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A view of a kernel's memory, which is valid only until the call returns."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _bytes(size).from_address(address)) if size else np.empty(shape, dtype)


@functools.lru_cache(maxsize=256)
def _bytes(count: int) -> Any:
    return ctypes.c_char * count


def _plain(x: Any) -> Any:
    """An operand as machine code passes it: an array is the address of its data."""
    return x.ctypes.data if isinstance(x, np.ndarray) else x.item() if isinstance(x, np.generic) else x


def called_at(address: int, numbers: Sequence[Any]) -> float:
    if address == CHECKER:
        return float(checked_address(*numbers))
    if address < 0:
        return float(python_function_at(address)(*map(_plain, numbers)))
    return float(ctypes.CFUNCTYPE(*[ctypes.c_double] * (len(numbers) + 1))(address)(*numbers))
