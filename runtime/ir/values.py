"""The values that a kernel's expressions have while its source is translated to LLVM.

A number is an LLVM value, an array is an `Array`, and a tuple is a Python tuple of values. Any other object is a
compile-time constant, and represents itself.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import BIT, DOUBLE, INT64

Value = Any
Type = Any
POINTER, BYTE, INT32, VOID = ir.PointerType(), ir.IntType(8), ir.IntType(32), ir.VoidType()
NULL = POINTER(None)
NUMBERS = {BIT: np.dtype(np.bool_), INT64: np.dtype(np.int64), DOUBLE: np.dtype(np.float64)}  # Narrowest first.


class Untranslatable(Exception):
    """The text is outside Note [The kernels' Python]."""


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    rank: int
    is_dense: bool = True


@dataclasses.dataclass(frozen=True)
class Known:
    """The type of something that is known while translating, such as a module or a function."""

    value: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """A function's syntax tree, and its globals."""

    tree: ast.FunctionDef
    namespace: Mapping[str, Any]
    # A kernel, or a chunk or a piece of one, fails by giving None, and leaves its last arrays for the context to free.
    is_kernel: bool = False


class Family:
    """The arrays of one function that may ever be the same memory: Note [Freeing without counting]."""

    def __init__(self) -> None:
        self._parent = self
        self.stays = True  # Whether it is one array, which goes through no join and no `return`.

    @property
    def head(self) -> Family:
        family = self
        while family._parent is not family:
            family._parent = family._parent._parent
            family = family._parent
        return family

    def join(self, other: Family) -> None:
        self.stays = other.stays = False
        other.head._parent = self.head


@dataclasses.dataclass(eq=False)
class Array:
    dtype: np.dtype[Any]
    data: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...] = ()  # In bytes; none if it is in C order.
    family: Family = dataclasses.field(default_factory=Family)
    base: Array | None = None  # The array that owns the memory, if this is a view.

    @property
    def whole(self) -> Array:
        return self.base or self


def literal(obj: Any) -> Value:
    if isinstance(obj, tuple) and not hasattr(obj, "_fields"):
        return tuple(map(literal, obj))
    if isinstance(obj, bool | int):
        return BIT(obj) if isinstance(obj, bool) else INT64(int(obj))
    return DOUBLE(float(obj)) if isinstance(obj, float) else obj


def type_of(value: Value) -> Type:
    if isinstance(value, ir.Value):
        return value.type
    if isinstance(value, Array):
        return ArrayType(value.dtype, len(value.shape), not value.strides)
    return tuple(map(type_of, value)) if type(value) is tuple else Known(value)


def common(a: Type, b: Type) -> Type | None:
    """The type that holds both."""
    if a == b:
        return a
    if a in NUMBERS and b in NUMBERS:
        return max(a, b, key=list(NUMBERS).index)
    if isinstance(a, ArrayType) and isinstance(b, ArrayType) and a[:2] == b[:2]:
        return a._replace(is_dense=False)
    if type(a) is type(b) is tuple and len(a) == len(b):
        items = tuple(map(common, a, b))
        return None if None in items else items
    return None


def parts(value: Value) -> list[Any]:
    """The values of LLVM that hold a value at run time."""
    if isinstance(value, Array):
        return [value.data, *value.shape, *value.strides]
    if type(value) is tuple:
        return [part for item in value for part in parts(item)]
    return [value] if isinstance(value, ir.Value) else []


def part_types(kind: Type) -> list[Any]:
    if isinstance(kind, ArrayType):
        return [POINTER, *[INT64] * kind.rank * (1 if kind.is_dense else 2)]
    if type(kind) is tuple:
        return [part for item in kind for part in part_types(item)]
    return [] if isinstance(kind, Known) else [kind]


def assembled(kind: Type, remaining: Iterator[Any]) -> Value:
    """The inverse of `parts`."""
    if isinstance(kind, ArrayType):
        data, *numbers = [next(remaining) for _ in part_types(kind)]
        return Array(kind.dtype, data, tuple(numbers[: kind.rank]), tuple(numbers[kind.rank :]))
    if type(kind) is tuple:
        return tuple([assembled(item, remaining) for item in kind])
    return kind.value if isinstance(kind, Known) else next(remaining)


def arrays_in(value: Value) -> list[Array]:
    if type(value) is tuple:
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, Array) else []
