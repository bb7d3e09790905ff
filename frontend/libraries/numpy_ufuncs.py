"""NumPy's ufuncs, and the functions that act on each element as they do.

Most ufuncs need no entry here: a rule file says which primitive each one stands for, and `call_ufunc` applies it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core import dtypes, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import implements, in_prelude, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, DynamicList, Hole, Scalar, Static, Tuple, Value, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import builtins_in_python, iteration
from satgrad.frontend.libraries import numpy_integers
from satgrad.frontend.libraries.numpy_creation import dtype_from
from satgrad.frontend.libraries.special_intrinsics import on_elements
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
    np.lcm: numpy_integers.lcm,
    np.bitwise_count: numpy_integers.bitwise_count,
}


def ufunc_operation(tracer: Tracer, ufunc: Any) -> str | None:
    # SciPy may have been imported only since tracing began.
    named = (p.name for p in reversed([*tracer.build.primitives.values()]) if ufunc in map(imported, p.spellings))
    return tracer.context.spelled.get(ufunc) or OPERATOR_UFUNCS.get(ufunc) or next(named, None)


def _integer(tracer: Tracer, x: Scalar, name: str) -> Scalar:
    if x.node.type is REAL:
        raise scalars.needs_integers(tracer, f"ufunc '{name}' takes only integers")
    return Scalar(tracer.build.convert(x.node, INT), python=False)


def _on_integers(function: Callable[..., Any], tracer: Tracer, *args: Scalar) -> Scalar:
    result = in_prelude(tracer, function, *(_integer(tracer, x, function.__name__) for x in args))
    assert isinstance(result, Scalar)
    return result


def _action(tracer: Tracer, ufunc: Any) -> Callable[..., Scalar]:
    """What a ufunc does to one element of each operand."""
    if ufunc in _ON_INTEGERS:
        return functools.partial(_on_integers, _ON_INTEGERS[ufunc], tracer)
    apply = scalars.primitive if ufunc in _ALWAYS_REAL else scalars.apply
    return functools.partial(apply, tracer, ufunc_operation(tracer, ufunc) or "")


def call_ufunc(
    ufunc: np.ufunc, tracer: Tracer, *args: Value, out: Value = NONE, where: Value | None = None, dtype: Value = NONE
) -> Value:
    tracer.require(ufunc.nin <= len(args) <= ufunc.nin + 1, TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands")
    operands, out = args[: ufunc.nin], args[ufunc.nin] if args[ufunc.nin :] else out
    if NONE in operands and not ufunc.__name__.startswith(("equal", "not_equal", "logical")):
        raise tracer.throw(TypeError, f"ufunc '{ufunc.__name__}' does not support an operand that is None")
    if dtype != NONE:
        operands = tuple(arrays.cast(tracer, x, _loop_dtype(tracer, ufunc, operands, dtype)) for x in operands)
    elif all(_holds_bools(tracer, x) for x in operands):
        operands = _from_bools(tracer, ufunc, operands)
    result = arrays.elementwise(tracer, _action(tracer, ufunc), *operands)
    if where is not None:
        target = _target(tracer, out)
        if target is None:
            raise tracer.refuse("`where=` without `out=` leaves elements undefined", "pass `out=`, or use `np.where`")
        tracer.require(arrays.operand(tracer, where).element is BOOL, TypeError, "`where` must be an array of booleans")
        return into(tracer, target, _where(tracer, where, result, target))
    return into(tracer, out, result)


def _holds_bools(tracer: Tracer, value: Value) -> bool:
    contents = tracer.contents(value)
    if isinstance(contents, Tuple):
        return bool(contents.parts) and all(_holds_bools(tracer, part) for part in contents.parts)
    if isinstance(contents, DynamicList):
        return isinstance(contents.structure, Hole) and contents.structure.type is BOOL
    return arrays.is_numeric(value) and arrays.operand(tracer, value).element is BOOL


def _from_bools(tracer: Tracer, ufunc: np.ufunc, operands: Sequence[Value]) -> tuple[Value, ...]:
    """A function of real numbers takes bools as its narrowest floats. float16 will do only if it rounds nothing."""
    cases = np.indices((2,) * ufunc.nin)
    with np.errstate(all="ignore"), contextlib.suppress(TypeError):
        results = ufunc(*cases.astype(bool))
        if results.dtype == np.float32:
            return tuple(arrays.cast(tracer, x, results.dtype) for x in operands)
        if results.dtype == np.float16 and not np.array_equal(results, ufunc(*cases.astype(float)), equal_nan=True):
            cause = f"`{ufunc.__name__}` gives float16 for bools, which cannot be compiled"
            raise tracer.refuse(cause, "convert its argument with `.astype(float)`")
    return tuple(operands)


def _loop_dtype(tracer: Tracer, ufunc: np.ufunc, operands: Sequence[Value], dtype: Value) -> np.dtype[Any]:
    wanted = dtype_from(tracer, dtype, None)
    if wanted.kind == "b" or f"{wanted.char * ufunc.nin}->{wanted.char}" not in ufunc.types:
        raise tracer.refuse(f"`{ufunc.__name__}` cannot be compiled with this `dtype`", "use `.astype` on its operands")
    is_allowed = all(np.can_cast(arrays.operand(tracer, x).dtype, wanted, "same_kind") for x in operands)
    tracer.require(is_allowed, TypeError, f"Cannot cast the input of `{ufunc.__name__}` to {wanted}")
    return wanted


def _target(tracer: Tracer, out: Value) -> Array | None:
    if out in (NONE, tuple_of([NONE])):
        return None
    out = out.settled(tracer)
    (target,) = [out] if isinstance(out, Array | Scalar) else iteration.unpacked(tracer, out, 1)
    if not isinstance(target, Array):
        raise tracer.throw(TypeError, "return arrays must be of ArrayType")
    return target


def into(tracer: Tracer, out: Value, result: Value) -> Value:
    target = _target(tracer, out)
    return result if target is None else arrays.write_result(tracer, target, result)


for _ufunc in _ON_INTEGERS:
    implements(_ufunc)(functools.partial(call_ufunc, _ufunc))


@method(np.ndarray, "conj", "conjugate")
def _conjugate(tracer: Tracer, a: Value, /) -> Value:
    return a


@method(np.ufunc, "at")
def _at(tracer: Tracer, ufunc: Static, array: Value, indices: Value, /, *values: Value) -> Value:
    name = ufunc_operation(tracer, ufunc.obj)
    if name is None or not isinstance(array, Array) or len(values) != ufunc.obj.nin - 1:
        raise tracer.refuse(f"this use of `{ufunc.obj.__name__}.at` is not supported", "write it as a loop")
    indexing.apply_at(tracer, name, array, indices, *values)
    return NONE


def _chosen(tracer: Tracer, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    place = dtypes.joined(a, b)
    nodes = (dtypes.placed(tracer.build, x, place) for x in (a, b))
    return place.filled(tracer.build("select", scalars.truth(tracer, condition), *nodes))


@implements(np.where)
def _where(tracer: Tracer, condition: Value, x: Value | None = None, y: Value | None = None, /) -> Value:
    if x is None or y is None:
        return _nonzero(tracer, condition)
    return arrays.elementwise(tracer, lambda c, a, b: _chosen(tracer, c, a, b), condition, x, y)


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def _nonzero(tracer: Tracer, a: Value, /) -> Value:
    return tuple_of(arrays.nonzero(tracer, arrays.operand(tracer, a)))


@implements(np.clip)
@method(np.ndarray, "clip")
def _clip(
    tracer: Tracer,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    tracer.require(NONE in (a_min, min) and NONE in (a_max, max), ValueError, "a bound of `clip` is given twice")
    a = arrays.elementwise(tracer, lambda x: x, a)
    for ufunc, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound == NONE else call_ufunc(ufunc, tracer, a, bound)
    return into(tracer, out, a)


@implements(np.round, np.around)
@method(np.ndarray, "round")
def _round(tracer: Tracer, a: Value, decimals: Value | None = None, out: Value = NONE) -> Value:
    places = known_integer(tracer, decimals, "`decimals`") if decimals else 0
    if abs(places) > 22:
        raise tracer.refuse("this number of decimals is not supported", "write `np.round(x * 1e30) / 1e30` or the like")
    scale, (there, back) = 10.0 ** abs(places), ("mul", "div") if places >= 0 else ("div", "mul")

    def rounded(x: Scalar) -> Scalar:
        if x.node.type is not REAL and places >= 0:
            return x
        node = tracer.build(back, tracer.build("rint", tracer.build(there, scalars.real(tracer, x), scale)), scale)
        return Scalar(tracer.build.convert(node, x.node.type), python=False)

    return into(tracer, out, arrays.elementwise(tracer, rounded, a))


@implements("numpy.fix")  # By name, since NumPy has deprecated it and may remove it.
def _fix(tracer: Tracer, x: Value, out: Value = NONE) -> Value:
    return call_ufunc(np.trunc, tracer, x, out=out)


def _spelled(function: Any, tracer: Tracer, x: Value) -> Value:
    return on_elements(tracer, tracer.context.spelled[function], x)


for _function in (np.sinc, np.i0):
    implements(_function)(functools.partial(_spelled, _function))


@implements(np.modf)
def _modf(tracer: Tracer, x: Value, /) -> Value:

    parts = functools.partial(scalars.fraction, tracer), functools.partial(scalars.primitive, tracer, "trunc")
    return tuple_of(arrays.elementwise(tracer, part, x).settled(tracer) for part in parts)


@implements(np.divmod)
def _divmod(tracer: Tracer, a: Value, b: Value, /) -> Value:
    return tuple_of(call_ufunc(ufunc, tracer, a, b).settled(tracer) for ufunc in (np.floor_divide, np.remainder))


@implements(np.frexp)
def _frexp(tracer: Tracer, x: Value, /) -> Value:
    exponent = on_elements(tracer, "binary_exponent", x).settled(tracer)
    mantissa = _ldexp(tracer, x, call_ufunc(np.negative, tracer, exponent))
    return tuple_of([mantissa.settled(tracer), arrays.cast(tracer, exponent, np.dtype(np.int32)).settled(tracer)])


@implements(np.ldexp)
def _ldexp(tracer: Tracer, x: Value, exponent: Value, /, out: Value = NONE) -> Value:
    return into(tracer, out, on_elements(tracer, "ldexp", x, exponent))
