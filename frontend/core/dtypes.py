"""NumPy's dtypes, over terms that have only three kinds of number.

Note [Narrow numbers]. Terms know float64, int64 and bool. A number or a buffer of any other dtype is held in one
of those, and is marked with its `narrow` class. Each operation computes in the wide type and then rounds or wraps,
which for + - * / and sqrt gives the very bits of float32 arithmetic. A uint64 is held as its 64 bits.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from satgrad.frontend.core.values import Hole, Narrow, Scalar
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, NUMBERS, REAL, Atom, Type, promote

DType = np.dtype[Any]
WIDE: dict[Type, type] = {BOOL: np.bool_, INT: np.int64, REAL: np.float64}
PYTHON_TYPES: dict[Type, type] = {BOOL: bool, INT: int, REAL: float}
_CLASSES: dict[tuple[str, int], type] = {
    (dtype.kind, dtype.itemsize): dtype.type
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split())  # noqa: SIM905
}
_ELEMENTS = {"b": BOOL, "i": INT, "u": INT, "f": REAL}
_WEAK: dict[Type, Any] = {BOOL: False, INT: 0, REAL: 0.0}
# NumPy has a second class for each 64-bit integer, which is C's `long long`.
CLASSES: tuple[type, ...] = (*_CLASSES.values(), np.longlong, np.ulonglong)


def is_supported(dtype: DType) -> bool:
    return (dtype.kind, dtype.itemsize) in _CLASSES


def remedy_for(dtype: DType) -> str:
    """What to do about a dtype that is not supported."""
    remedies = {
        "c": "keep the real and imaginary parts in two arrays",
        "f": "convert it with `.astype(np.float32)` or `.astype(np.float64)`",
        "V": "pass its fields as separate arrays",
    }
    return remedies.get(dtype.kind, "convert it to floats or integers before the call")


def element_of(dtype: DType) -> Atom:
    return _ELEMENTS[dtype.kind]


def narrow_of(dtype: DType) -> Narrow:
    cls = _CLASSES[dtype.kind, dtype.itemsize]
    return None if cls in WIDE.values() else cls


def dtype_for(element: Type, narrow: Narrow) -> DType:
    return np.dtype(narrow or WIDE[element])


def is_wide(leaf: Any) -> bool:
    return (leaf.dtype if isinstance(leaf, np.ndarray) else np.result_type(leaf)) in map(np.dtype, WIDE.values())


def widened(leaf: Any) -> Any:
    """A number or an array of a narrow dtype, converted to the wide one that a kernel takes."""
    return leaf.astype(WIDE[element_of(leaf.dtype)], subok=False)


@functools.singledispatch
def restored(number: Any, narrow: Any) -> Any:
    """A kernel's number as one of a narrow class. An int that met such numbers, and is too large, stays as it was."""
    with np.errstate(over="ignore"):
        made = np.asarray(number).astype(narrow)[()]
    return made if narrow in (np.float32, np.float64, np.uint64) or made == number else number


def _type(number: Scalar | Hole) -> Type:
    return number.type if isinstance(number, Hole) else number.node.type


def common(*numbers: Scalar | Hole) -> DType:
    """The dtype of an operation on some numbers. Python's own take that of the others, if they can."""
    return np.result_type(*(_WEAK[_type(x)] if x.python else dtype_for(_type(x), x.narrow) for x in numbers))


def joined(*numbers: Scalar | Hole) -> Hole:
    """The type that can hold each of some numbers, by NumPy's promotion. It is used where paths meet."""
    origins = frozenset().union(*(x.origins for x in numbers))
    if any(x.narrow for x in numbers):
        dtype = common(*numbers)
        return Hole(element_of(dtype), False, narrow_of(dtype), origins)
    types = [type for type in map(_type, numbers) if isinstance(type, Atom) and type in NUMBERS]
    return Hole(promote(*types) if types else _type(numbers[0]), all(x.python for x in numbers), None, origins)


def placed(build: Builder, x: Scalar, place: Hole) -> Node:
    """The term for a number in a place that `joined` gave. An integer is not wrapped, so -1 among bytes stays -1."""
    if place.type is not REAL:
        return build.convert(x.node, place.type)
    return cast(build, x, dtype_for(REAL, place.narrow)).node


def narrowed(build: Builder, node: Node, narrow: Narrow) -> Node:
    """Round or wrap a term of the wide type, so that it holds a value of the narrow class."""
    if narrow is np.float32:
        if node.is_constant:
            with np.errstate(over="ignore"):
                return build.constant(float(np.float32(node.value)))
        return node if node.op == "single" else build("single", node)
    if narrow in (None, np.uint64):
        return node
    least, most = limits(narrow)
    return build("iadd", build("iand", build("isub", node, least), most - least), least)


def limits(integers: Any) -> tuple[int, int]:
    """The least and the greatest integer that both this dtype and an int64 can hold."""
    info = np.iinfo(integers)
    return int(info.min), min(int(info.max), 2**63 - 1)


def cast(build: Builder, x: Scalar, dtype: DType) -> Scalar:
    """NumPy's `astype`, which checks nothing."""
    element, narrow, node = element_of(dtype), narrow_of(dtype), x.node
    if x.narrow is np.uint64 and element is REAL:
        high, low = (build("real", build("iand", half, 2**32 - 1)) for half in (build("ishift", node, 32), node))
        node = build("add", build("mul", high, 2.0**32), low)
    elif narrow is np.uint64 and node.type is REAL:
        node = build("select", build("lt", node, 2.0**63), node, build("sub", node, 2.0**64))
    node = build.convert(node, element)
    return Scalar(node if x.narrow is narrow else narrowed(build, node, narrow), False, narrow)


# ---- Where the sign bit matters


def ordered(build: Builder, a: Scalar, b: Scalar) -> list[Node]:
    """Two int64s that compare as the two integers do, even if either of those is a uint64."""
    nodes = [build.convert(x.node, INT) for x in (a, b)]
    beyond = (build("ishift", node, 63) for node in nodes)
    ranks = [build("isub", 0, sign) if x.narrow is np.uint64 else sign for x, sign in zip((a, b), beyond, strict=True)]
    return [build("select", build("eq", *ranks), node, rank) for node, rank in zip(nodes, ranks, strict=True)]


def modular(build: Builder, name: str, a: Node, b: Node) -> Node:
    """A sum, a difference, a negative or a product, modulo 2**64."""
    if name in ("neg", "mul"):
        return build("wrapping_product", a, -1 if name == "neg" else b)
    return build("wrapping_sum", a, build("wrapping_product", b, -1) if name == "sub" else b)


def on_unsigned(build: Builder, name: str, a: Node, b: Node) -> Node | None:
    """An operation on uint64s, if it differs from that on int64s."""

    def less(x: Node, y: Node) -> Node:
        return build("lt", build("ixor", x, -(2**63)), build("ixor", y, -(2**63)))

    def rest(quotient: Node) -> Node:
        return build("wrapping_sum", a, build("wrapping_product", build("wrapping_product", quotient, b), -1))

    select, half = functools.partial(build, "select"), build("iand", build("ishift", a, 1), 2**63 - 1)
    match name:
        case "add" | "sub" | "neg" | "mul":
            return modular(build, name, a, b)
        case "rshift" if b.is_constant and 0 < b.value < 64:
            return build("iand", build("ishift", a, b), 2 ** (64 - b.value) - 1)
        case "rshift":
            rest_of_count = select(build("lt", b, 0), 63, build("isub", b, 1))
            return select(build("eq", b, 0), a, build("ishift", half, rest_of_count))
        case "floor_divide" | "mod" | "fmod":
            # Half of `a` divides as a signed number, and leaves the quotient at most one short.
            rough = select(build("lt", b, 0), 0, build("shifted_left", build("idiv", half, b), 1))
            quotient = select(less(rest(rough), b), rough, build("ior", rough, 1))
            wanted = quotient if name == "floor_divide" else rest(quotient)
            return select(build("eq", b, 0), 0, wanted)
        case "maximum" | "fmax":
            return select(less(a, b), b, a)
        case "minimum" | "fmin":
            return select(less(b, a), b, a)
        case "abs":
            return a
        case "sign":
            return build("integer", build("ne", a, 0))
    return None
