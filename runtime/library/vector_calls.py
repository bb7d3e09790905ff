"""sin, cos and power: within 3 ULP without a branch for common arguments, and from the C library for the others.

A branch to the library would stop a loop from being vectorised. So each is a function, with a variant for a
whole vector that LLVM calls in its place.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.host import lanes
from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import DOUBLE, f64, lowered, offered
from satgrad.runtime.library.vector_math import (
    LN2,
    LOG_SERIES,
    bits_of,
    holds,
    intrinsic,
    is_positive_and_finite,
    multiply_add,
    polynomial,
    remainder,
    scaled_exp,
    split,
)

Common = Callable[..., tuple[Any, Any]]  # Gives a result, and whether it can be trusted.
# In parts of 33 bits but the last, so that their products with a count of 20 bits are exact.
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32
_SMALL_ANGLE, _LARGEST_ANGLE = 0.78, 1.6e6
_LARGEST_EXPONENT = 32.0
_SIN_SERIES = [(-1.0) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COS_SERIES = [(-1.0) ** k / math.factorial(2 * k) for k in range(2, 9)]


def _sin_near_zero(code: Any, r: Any) -> Any:
    z = code.fmul(r, r)
    return intrinsic(code, "copysign", multiply_add(code, code.fmul(r, z), polynomial(code, z, _SIN_SERIES), r), r)


def _cos_near_zero(code: Any, r: Any) -> Any:
    z = code.fmul(r, r)
    return multiply_add(code, z, multiply_add(code, z, polynomial(code, z, _COS_SERIES), -0.5), 1.0)


def _wave(quarters_ahead: int, code: Any, x: Any) -> tuple[Any, Any]:
    """The sine of an angle that is some quarter turns ahead of x, and whether x is small enough to trust that."""
    if x.type == DOUBLE:  # A small angle is its own remainder. This gives the same bits sooner, for recurrences.
        with code.if_then(holds(code, intrinsic(code, "fabs", x), "<", _SMALL_ANGLE)):
            code.ret((_cos_near_zero if quarters_ahead else _sin_near_zero)(code, x))
    quarters, r = remainder(code, x, _HALF_PI)
    word = quarters.type
    quarters = code.add(quarters, word(quarters_ahead))
    is_odd, is_negative = (code.icmp_unsigned("!=", code.and_(quarters, word(bit)), word(0)) for bit in (1, 2))
    result = code.select(is_odd, _cos_near_zero(code, r), _sin_near_zero(code, r))
    is_common = holds(code, intrinsic(code, "fabs", x), "<", _LARGEST_ANGLE)
    return code.select(is_negative, code.fneg(result), result), is_common


def _head(code: Any, x: Any) -> Any:
    """The first 26 bits. The product of two such numbers is exact."""
    bits = bits_of(code, x)
    return code.bitcast(code.and_(bits, bits.type(-(2**27))), x.type)


def _long_log(code: Any, x: Any) -> tuple[Any, Any]:
    """The head of the logarithm and the rest, by the series of `vector_log`."""
    (n, f), two = split(code, x), x.type(2.0)
    divisor = code.fadd(f, two)
    inverse, divisor_head = code.fdiv(x.type(1.0), divisor), _head(code, divisor)
    s_head = _head(code, code.fmul(f, inverse))
    left = multiply_add(code, code.fneg(s_head), divisor_head, f)
    left = multiply_add(code, code.fneg(s_head), code.fadd(code.fsub(two, divisor_head), f), left)
    s_rest = code.fmul(left, inverse)
    s = code.fadd(s_head, s_rest)
    z = code.fmul(s, s)
    small = multiply_add(code, s_rest, 2.0, code.fmul(n, x.type(LN2[1])))
    small = multiply_add(code, code.fmul(s, z), polynomial(code, z, LOG_SERIES), small)
    whole = code.fmul(n, x.type(LN2[0]))
    head = _head(code, code.fadd(multiply_add(code, s_head, 2.0, whole), small))
    return head, code.fadd(multiply_add(code, s_head, 2.0, code.fsub(whole, head)), small)


def _power(code: Any, x: Any, y: Any) -> tuple[Any, Any]:
    (log_head, log_rest), y_head = _long_log(code, x), _head(code, y)
    product = code.fmul(y_head, log_head)
    rest = multiply_add(code, code.fsub(y, y_head), log_head, code.fmul(y, log_rest))
    n, r = remainder(code, product, LN2)
    # A whole or half exponent often has an exact result, which programs count on.
    fraction = remainder(code, y, [0.5])[1]
    tests = is_positive_and_finite(code, x), holds(code, fraction, "!=", 0.0)
    limits = zip((y, product), (_LARGEST_EXPONENT, 700.0), strict=True)
    sizes = (holds(code, intrinsic(code, "fabs", number), "<", limit) for number, limit in limits)
    return scaled_exp(code, n, code.fadd(r, rest)), functools.reduce(code.and_, (*tests, *sizes))


def _mark(attributes: Any, *names: str) -> None:
    set.update(attributes, names)  # llvmlite accepts only those that it knows.


def _define(module: Any, name: str, common: Common, count: int, real: Any) -> Any:
    """Define the function for a number or for a vector. It calls the library where `common` cannot be trusted."""
    function = ir.Function(module, ir.FunctionType(real, [real] * count), f"{name}.{getattr(real, 'count', 1)}")
    _mark(function.attributes, "noinline", "nounwind", "willreturn", "speculatable", "readnone")
    function.linkage = "weak_odr"  # Numba may link several modules that define it.
    code = ir.IRBuilder(function.append_basic_block())
    result, is_common = common(code, *function.args)
    mask = is_common if real == DOUBLE else code.bitcast(is_common, ir.IntType(real.count))
    with code.if_then(code.icmp_unsigned("!=", code.not_(mask), mask.type(0)), likely=False):
        code.ret(code.select(is_common, result, intrinsic(code, name, *function.args)))
    code.ret(result)
    return function


def _emit(name: str, common: Common, code: Any, *args: Any) -> Any:
    if f"{name}.1" not in code.module.globals:
        for real in (DOUBLE, ir.VectorType(DOUBLE, lanes())):
            _define(code.module, name, common, len(args), real)
    result = call(code, f"{name}.1", DOUBLE, *args)
    variant = f"_ZGV_LLVM_N{lanes()}{'v' * len(args)}_{name}.1({name}.{lanes()})"
    _mark(result.attributes, f'"vector-function-abi-variant"="{variant}"')
    return result


def _emit_power(code: Any, x: Any, y: Any) -> Any:
    if isinstance(y, ir.Constant) and y.constant % 0.5 == 0:  # LLVM knows better forms for some of these.
        return intrinsic(code, "pow", x, y)
    return _emit("pow", _power, code, x, y)


@lowered(f64(f64), functools.partial(_emit, "sin", functools.partial(_wave, 0)))
def vector_sin(x: float) -> Any:
    return np.sin(x)


@lowered(f64(f64), functools.partial(_emit, "cos", functools.partial(_wave, 1)))
def vector_cos(x: float) -> Any:
    return np.cos(x)


@lowered(f64(f64, f64), _emit_power)
def vector_power(x: float, y: float) -> Any:
    return np.power(x, y)


__all__ = offered(globals())
