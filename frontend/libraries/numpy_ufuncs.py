"""NumPy's ufuncs, and the functions that act on each element as they do."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core import dtypes, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import NONE, Hole, Scalar, Static, Tuple, Value, Vector, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import builtins_in_python, iteration
from satgrad.frontend.libraries.numpy_creation import dtype_from
from satgrad.frontend.libraries.special_intrinsics import on_elements
from satgrad.frontend.prelude.numpy import integers
from satgrad.terms.hosts import imported
from satgrad.terms.types import BOOL, INT, REAL

# The ufuncs that are operators, or that keep integers. A rule file names all the others.
OPERATOR_UFUNCS: dict[Any, str] = {
    **{np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge"},
    **{np.equal: "eq", np.not_equal: "ne", np.square: "square", np.reciprocal: "reciprocal"},
    **{np.positive: "pos", np.conjugate: "pos"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.invert: "invert"},
    **{np.left_shift: "lshift", np.right_shift: "rshift"},
    **{getattr(np, name): name for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
}
_ALWAYS_REAL = (np.fabs, np.float_power)
_ON_INTEGERS: dict[Any, Callable[..., Any]] = {
    np.gcd: builtins_in_python.gcd,
    np.lcm: integers.lcm,
    np.bitwise_count: integers.bitwise_count,
}


def ufunc_operation(m: Machine, ufunc: Any) -> str | None:
    # SciPy may have been imported only since tracing began.
    named = (p.name for p in reversed([*m.build.primitives.values()]) if ufunc in map(imported, p.spellings))
    return OPERATOR_UFUNCS.get(ufunc) or m.context.spelled.get(ufunc) or next(named, None)


def _integer(m: Machine, x: Scalar, name: str) -> Scalar:
    if x.node.type is REAL:
        raise scalars.needs_integers(m, f"ufunc '{name}' takes only integers")
    return Scalar(m.build.convert(x.node, INT), python=False)


def _in_prelude(function: Callable[..., Any], m: Machine, *args: Scalar) -> Scalar:
    result = m.call(m.context.prelude_function(function), *(_integer(m, x, function.__name__) for x in args))
    assert isinstance(result, Scalar)
    return result


def _action(m: Machine, ufunc: Any) -> Callable[..., Scalar]:
    """What a ufunc does to one element of each operand."""
    if ufunc in _ON_INTEGERS:
        return functools.partial(_in_prelude, _ON_INTEGERS[ufunc], m)
    apply = scalars.primitive if ufunc in _ALWAYS_REAL else scalars.apply
    return functools.partial(apply, m, ufunc_operation(m, ufunc) or "")


def call_ufunc(
    ufunc: np.ufunc, m: Machine, *args: Value, out: Value = NONE, where: Value | None = None, dtype: Value = NONE
) -> Value:
    m.require(ufunc.nin <= len(args) <= ufunc.nin + 1, TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands")
    operands, out = args[: ufunc.nin], args[ufunc.nin] if args[ufunc.nin :] else out
    if NONE in operands and not ufunc.__name__.startswith(("equal", "not_equal", "logical")):
        raise m.throw(TypeError, f"ufunc '{ufunc.__name__}' does not support an operand that is None")
    if dtype != NONE:
        operands = tuple(arrays.cast(m, x, _loop_dtype(m, ufunc, operands, dtype)) for x in operands)
    elif all(_holds_bools(m, x) for x in operands):
        operands = _from_bools(m, ufunc, operands)
    result = arrays.elementwise(m, _action(m, ufunc), *operands)
    if where is not None:
        target = _target(m, out)
        if target is None:
            raise m.refuse("`where=` without `out=` leaves elements undefined", "pass `out=`, or use `np.where`")
        m.require(arrays.operand(m, where).element is BOOL, TypeError, "`where` must be an array of booleans")
        return into(m, target, _where(m, where, result, target))
    return into(m, out, result)


def _holds_bools(m: Machine, value: Value) -> bool:
    contents = m.contents(value)
    if isinstance(contents, Tuple):
        return bool(contents.parts) and all(_holds_bools(m, part) for part in contents.parts)
    if isinstance(contents, Vector):
        return isinstance(contents.form, Hole) and contents.form.type is BOOL
    return (isinstance(value, Scalar) or arrays.is_array(value)) and arrays.operand(m, value).element is BOOL


def _from_bools(m: Machine, ufunc: np.ufunc, operands: Sequence[Value]) -> tuple[Value, ...]:
    """A function of real numbers takes bools as its narrowest floats. float16 will do only if it rounds nothing."""
    cases = np.indices((2,) * ufunc.nin)
    with np.errstate(all="ignore"), contextlib.suppress(TypeError):
        results = ufunc(*cases.astype(bool))
        if results.dtype == np.float32:
            return tuple(arrays.cast(m, x, results.dtype) for x in operands)
        if results.dtype == np.float16 and not np.array_equal(results, ufunc(*cases.astype(float)), equal_nan=True):
            cause = f"`{ufunc.__name__}` gives float16 for bools, which cannot be compiled"
            raise m.refuse(cause, "convert its argument with `.astype(float)`")
    return tuple(operands)


def _loop_dtype(m: Machine, ufunc: np.ufunc, operands: Sequence[Value], dtype: Value) -> np.dtype[Any]:
    wanted = dtype_from(m, dtype, None)
    if wanted.kind == "b" or f"{wanted.char * ufunc.nin}->{wanted.char}" not in ufunc.types:
        raise m.refuse(f"`{ufunc.__name__}` cannot be compiled with this `dtype`", "use `.astype` on its operands")
    is_allowed = all(np.can_cast(arrays.operand(m, x).dtype, wanted, "same_kind") for x in operands)
    m.require(is_allowed, TypeError, f"Cannot cast the input of `{ufunc.__name__}` to {wanted}")
    return wanted


def _target(m: Machine, out: Value) -> Array | None:
    if out in (NONE, tuple_of([NONE])):
        return None
    out = out.settled(m)
    (target,) = [out] if isinstance(out, Array | Scalar) else iteration.unpacked(m, out, 1)
    if not isinstance(target, Array):
        raise m.throw(TypeError, "return arrays must be of ArrayType")
    return target


def into(m: Machine, out: Value, result: Value) -> Value:
    target = _target(m, out)
    return result if target is None else arrays.write_result(m, target, result)


for _ufunc in _ON_INTEGERS:
    implements(_ufunc)(functools.partial(call_ufunc, _ufunc))


@method(np.ndarray, "conj", "conjugate")
def _conjugate(m: Machine, a: Value, /) -> Value:
    return a


@method(np.ufunc, "at")
def _at(m: Machine, ufunc: Static, array: Value, indices: Value, /, *values: Value) -> Value:
    name = ufunc_operation(m, ufunc.obj)
    if name is None or not isinstance(array, Array) or len(values) != ufunc.obj.nin - 1:
        raise m.refuse(f"this use of `{ufunc.obj.__name__}.at` is not supported", "write it as a loop")
    indexing.apply_at(m, name, array, indices, *values)
    return NONE


def _chosen(m: Machine, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    place = dtypes.joined(a, b)
    nodes = (dtypes.placed(m.build, x, place) for x in (a, b))
    return place.filled(m.build("select", scalars.truth(m, condition), *nodes))


@implements(np.where)
def _where(m: Machine, condition: Value, x: Value | None = None, y: Value | None = None, /) -> Value:
    if x is None or y is None:
        return _nonzero(m, condition)
    return arrays.elementwise(m, lambda c, a, b: _chosen(m, c, a, b), condition, x, y)


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def _nonzero(m: Machine, a: Value, /) -> Value:
    return tuple_of(arrays.nonzero(m, arrays.operand(m, a)))


@implements(np.clip)
@method(np.ndarray, "clip")
def _clip(
    m: Machine,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    m.require(NONE in (a_min, min) and NONE in (a_max, max), ValueError, "a bound of `clip` is given twice")
    a = arrays.elementwise(m, lambda x: x, a)
    for ufunc, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound == NONE else call_ufunc(ufunc, m, a, bound)
    return into(m, out, a)


@implements(np.round, np.around)
@method(np.ndarray, "round")
def _round(m: Machine, a: Value, decimals: Value | None = None, out: Value = NONE) -> Value:
    places = known_integer(m, decimals, "`decimals`") if decimals else 0
    if abs(places) > 22:
        raise m.refuse("this number of decimals is not supported", "write `np.round(x * 1e30) / 1e30` or the like")
    scale, (there, back) = 10.0 ** abs(places), ("mul", "div") if places >= 0 else ("div", "mul")

    def rounded(x: Scalar) -> Scalar:
        if x.node.type is not REAL and places >= 0:
            return x
        node = m.build(back, m.build("rint", m.build(there, scalars.real(m, x), scale)), scale)
        return Scalar(m.build.convert(node, x.node.type), python=False)

    return into(m, out, arrays.elementwise(m, rounded, a))


@implements(np.fix)
def _fix(m: Machine, x: Value, out: Value = NONE) -> Value:
    return call_ufunc(np.trunc, m, x, out=out)


def _spelled(function: Any, m: Machine, x: Value) -> Value:
    return on_elements(m, m.context.spelled[function], x)


for _function in (np.sinc, np.i0):
    implements(_function)(functools.partial(_spelled, _function))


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
    exponent = on_elements(m, "binary_exponent", x).settled(m)
    mantissa = _ldexp(m, x, call_ufunc(np.negative, m, exponent))
    return tuple_of([mantissa.settled(m), arrays.cast(m, exponent, np.dtype(np.int32)).settled(m)])


@implements(np.ldexp)
def _ldexp(m: Machine, x: Value, exponent: Value, /, out: Value = NONE) -> Value:
    return into(m, out, on_elements(m, "ldexp", x, exponent))
