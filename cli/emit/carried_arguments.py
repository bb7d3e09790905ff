# mypy: allow-untyped-decorators
"""How a standalone module checks its arguments and writes into them. See Note [Modules under Numba]."""

from __future__ import annotations

import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from satgrad.driver.numba.callers import extent


def as_float(value: Any, name: str) -> float:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiub":
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


@overload(as_float, prefer_literal=True, strict=False)
def as_float_in_numba(value: Any, name: Any) -> Any:
    if not isinstance(value, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"{name.literal_value} must be a real number, not {value}")
    return lambda value, name: np.float64(value)


def as_int(value: Any, dtype: Any, name: str) -> int:
    if not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = int(np.int64(operator.index(value)))
    return int(np.array(number, dtype))  # Each conversion raises if the number does not fit.


@overload(as_int, prefer_literal=True, strict=False)
def as_int_in_numba(value: Any, dtype: Any, name: Any) -> Any:
    if not isinstance(value, types.Integer | types.Boolean):
        raise TypeError(f"{name.literal_value} must be an integer, not {value}")
    if types.unliteral(value) == dtype.dtype == types.int64:
        return lambda value, dtype, name: value

    def convert(value: Any, dtype: Any, name: Any) -> Any:
        if np.int64(value) != value or dtype(value) != value:
            with numba.objmode():
                as_int(value, dtype, name)
        return np.int64(value)

    return convert


def as_bool(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a bool, not {type(value).__name__}")
    return bool(value)


@overload(as_bool, prefer_literal=True, strict=False)
def as_bool_in_numba(value: Any, name: Any) -> Any:
    if not isinstance(value, types.Boolean):
        raise TypeError(f"{name.literal_value} must be a bool, not {value}")
    return lambda value, name: bool(value)


def as_array(value: Any, dtype: Any, rank: int, name: str) -> Any:
    array = np.asarray(value)
    fits = np.can_cast(array.dtype, dtype, "same_kind") or not array.size
    if array.dtype != dtype and array.dtype.kind in "iu" and np.dtype(dtype).kind in "iu":
        fits = np.array_equal(array.astype(dtype), array)
    if array.ndim != rank or not fits:
        wanted, found = f"{rank}-D array of {np.dtype(dtype)}", f"{array.ndim}-D array of {array.dtype}"
        raise TypeError(f"{name} must be a {wanted}, not a {found}")
    return np.require(array, dtype, ["C", "A", "W"])


@overload(as_array, prefer_literal=True, strict=False)
def as_array_in_numba(value: Any, dtype: Any, rank: Any, name: Any) -> Any:
    if not isinstance(value, types.Array):
        raise TypeError(f"{name.literal_value} must be an array, not {value}")
    given, wanted = np.dtype(value.dtype.name), np.dtype(dtype.dtype.name)
    as_array(np.zeros((1,) * value.ndim, given), wanted, rank.literal_value, name.literal_value)  # This may raise.
    if given == wanted:
        return lambda value, dtype, rank, name: np.ascontiguousarray(value)
    may_wrap = wanted.kind != "f" and not np.can_cast(given, wanted)

    def convert(value: Any, dtype: Any, rank: Any, name: Any) -> Any:
        array = np.ascontiguousarray(value).astype(dtype)
        if may_wrap and (array != value).any():
            with numba.objmode():
                as_array(value, dtype, rank, name)
        return array

    return convert


def require_as_compiled(found: Any, compiled: Any, name: str) -> None:
    if np.shape(found) != np.shape(compiled) or found != compiled:
        raise ValueError(f"this module was generated for {name} = {compiled!r}, not {found!r}")


@overload(require_as_compiled, prefer_literal=True, strict=False)
def require_as_compiled_in_numba(found: Any, compiled: Any, name: Any) -> Any:
    if found == compiled and isinstance(found, types.Literal | types.NoneType | types.EllipsisType):
        return lambda found, compiled, name: None

    def require(found: Any, compiled: Any, name: Any) -> None:
        if found != compiled:
            with numba.objmode():
                require_as_compiled(found, compiled, name)

    return require


def require_apart(written: Any, others: tuple[Any, ...]) -> None:
    if any(np.shares_memory(written, other) for other in others):
        raise ValueError("the function writes into an array that overlaps another input; pass a copy")


@overload(require_apart, strict=False)
def require_apart_in_numba(written: Any, others: Any) -> Any:
    def require(written: Any, others: Any) -> None:
        (start, end), (other_start, other_end) = extent(written), extent(others[0])
        if start < other_end and other_start < end:  # NumPy can tell whether they only interleave.
            with numba.objmode():
                require_apart(written, others)
        require_apart(written, others[1:])

    return require if len(others) else lambda written, others: None


def write_back(target: Any, final: Any) -> None:
    if isinstance(target, list):
        target[:] = final.tolist()
    elif final is not target and (target.flags.writeable or not np.array_equal(final, target, equal_nan=True)):
        target[...] = final


@overload(write_back, strict=False)
def write_back_in_numba(target: Any, final: Any) -> Any:
    def write(target: Any, final: Any) -> None:
        if final.ctypes.data != target.ctypes.data:
            for index in np.ndindex(target.shape):
                target[index] = final[index]

    return write
