"""NumPy's ufuncs, and the functions that act on each element as they do."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from satgrad.frontend import arrays, indexing, iteration, scalars
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.numpy_creation import converted
from satgrad.frontend.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.views import Array
from satgrad.terms.types import INT, REAL

# The ufuncs that are operators, or that keep integers. A rule file names all the others.
OPERATOR_UFUNCS: dict[Any, str] = {
    **{np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge"},
    **{np.equal: "eq", np.not_equal: "ne", np.positive: "pos", np.square: "square", np.reciprocal: "reciprocal"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.invert: "invert"},
    **{np.left_shift: "lshift", np.right_shift: "rshift"},
    **{getattr(np, name): name for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
}
_ALWAYS_REAL = (np.fabs, np.float_power)


def ufunc_operation(m: Machine, ufunc: Any) -> str | None:
    return OPERATOR_UFUNCS.get(ufunc) or m.context.spelled.get(ufunc)


def call_ufunc(ufunc: np.ufunc, m: Machine, *args: Value, out: Value = NONE) -> Value:
    name = ufunc_operation(m, ufunc) or ""
    m.require(ufunc.nin <= len(args) <= ufunc.nin + 1, TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands")
    action = functools.partial(scalars.primitive if ufunc in _ALWAYS_REAL else scalars.apply, m, name)
    return into(m, args[ufunc.nin] if args[ufunc.nin :] else out, arrays.elementwise(m, action, *args[: ufunc.nin]))


def into(m: Machine, out: Value, result: Value) -> Value:
    if out in (NONE, tuple_of([NONE])):
        return result
    (target,) = [out] if isinstance(out, Array | Scalar) else iteration.unpacked(m, out.settled(m), 1)
    if not isinstance(target, Array):
        raise m.throw(TypeError, "return arrays must be of ArrayType")
    return arrays.write_result(m, target, result)


@method(np.ufunc, "at")
def _at(m: Machine, ufunc: Static, array: Value, indices: Value, /, *values: Value) -> Value:
    name = ufunc_operation(m, ufunc.obj)
    if name is None or not isinstance(array, Array) or len(values) != ufunc.obj.nin - 1:
        raise m.refuse(f"this use of `{ufunc.obj.__name__}.at` is not supported", "write it as a loop")
    indexing.apply_at(m, name, array, indices, *values)
    return NONE


@implements(np.where)
def _where(m: Machine, condition: Value, x: Value | None = None, y: Value | None = None, /) -> Value:
    if x is None or y is None:
        return _nonzero(m, condition)
    return arrays.elementwise(m, lambda c, a, b: scalars.choose(m, scalars.truth(m, c), a, b), condition, x, y)


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def _nonzero(m: Machine, a: Value, /) -> Value:
    return tuple_of(arrays.nonzero(m, arrays.operand(m, a)))


@implements(np.clip)
@method(np.ndarray, "clip")
def _clip(m: Machine, a: Value, a_min: Value = NONE, a_max: Value = NONE, out: Value = NONE) -> Value:
    a = arrays.elementwise(m, lambda x: x, a)
    for ufunc, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        a = a if bound == NONE else call_ufunc(ufunc, m, a, bound)
    return into(m, out, a)


@implements(np.round, np.around)
@method(np.ndarray, "round")
def _round(m: Machine, a: Value, decimals: Value | None = None) -> Value:
    places = known_integer(m, decimals, "`decimals`") if decimals else 0
    if not 0 <= places <= 22:
        raise m.refuse("this number of decimals is not supported", "write `np.round(x / 100) * 100` or the like")
    scale = m.scalar(10.0**places)

    def rounded(x: Scalar) -> Scalar:
        return scalars.apply(m, "div", scalars.primitive(m, "rint", scalars.apply(m, "mul", x, scale)), scale)

    return arrays.elementwise(m, lambda x: rounded(x) if x.node.type is REAL else x, a)


@implements(np.modf)
def _modf(m: Machine, x: Value, /) -> Value:
    def fraction(x: Scalar) -> Scalar:
        node = scalars.real(m, x)
        return Scalar(m.build("select", m.build("isinf", node), 0.0, m.build("sub", node, m.build("trunc", node))))

    parts = fraction, functools.partial(scalars.primitive, m, "trunc")
    return tuple_of(arrays.elementwise(m, part, x).settled(m) for part in parts)


@implements(np.divmod)
def _divmod(m: Machine, a: Value, b: Value, /) -> Value:
    return tuple_of(call_ufunc(ufunc, m, a, b).settled(m) for ufunc in (np.floor_divide, np.remainder))


@implements(np.frexp)
def _frexp(m: Machine, x: Value, /) -> Value:
    exponent = arrays.elementwise(m, functools.partial(scalars.primitive, m, "binary_exponent"), x).settled(m)
    mantissa = _ldexp(m, x, call_ufunc(np.negative, m, exponent))
    return tuple_of([mantissa.settled(m), converted(INT, m, exponent).settled(m)])


@implements(np.ldexp)
def _ldexp(m: Machine, x: Value, exponent: Value, /, out: Value = NONE) -> Value:
    return into(m, out, arrays.elementwise(m, functools.partial(scalars.primitive, m, "ldexp"), x, exponent))
