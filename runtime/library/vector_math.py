"""Exponentials and logarithms without branches or calls, so that a loop over them can be vectorised.

They keep NaN, infinities and subnormals, and stay within 3 ULP with or without fused multiply-add.
The helpers work on a double or on a vector of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.host import has_fma
from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import INT64, f64, lowered, offered

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, and leaves it in the low bits.
_ONE_BITS, _SQRT_HALF_BITS, _TWO_TO_52_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD, 0x4330000000000000
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2 = 0.6931471803691238, 1.9082149292705877e-10
_EXPM1_SERIES = [1.0 / math.factorial(k) for k in range(2, 14)]
# A Chebyshev fit of (2 atanh(s) / s - 2) / z, with z = s**2 in [0, 0.02944].
LOG_SERIES = [
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
]


def intrinsic(code: Any, name: str, x: Any, *args: Any) -> Any:
    suffix = f"v{x.type.count}f64" if isinstance(x.type, ir.VectorType) else "f64"
    return call(code, f"llvm.{name}.{suffix}", x.type, x, *(x.type(y) if isinstance(y, float) else y for y in args))


def multiply_add(code: Any, x: Any, factor: Any, term: Any) -> Any:
    """Rounded in the same way everywhere. Left to choose, LLVM decides differently where operands are constants."""
    if has_fma():
        return intrinsic(code, "fma", x, factor, term)
    factor, term = (x.type(y) if isinstance(y, float) else y for y in (factor, term))
    return code.fadd(code.fmul(x, factor), term)


def holds(code: Any, x: Any, comparison: str, bound: float) -> Any:
    return code.fcmp_ordered(comparison, x, x.type(bound))


def bits_of(code: Any, x: Any) -> Any:
    return code.bitcast(x, ir.VectorType(INT64, x.type.count) if isinstance(x.type, ir.VectorType) else INT64)


def _clamp(code: Any, x: Any, comparison: str, bound: float) -> Any:
    return code.select(holds(code, x, comparison, bound), x.type(bound), x)


def _power_of_two(code: Any, biased_exponent: Any, real: Any) -> Any:
    return code.bitcast(code.shl(biased_exponent, biased_exponent.type(_MANTISSA_BITS)), real)


def polynomial(code: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Estrin's scheme, whose chain of dependencies is shorter than Horner's."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [multiply_add(code, x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = terms + unpaired, code.fmul(x, x)
    return terms[0]


def remainder(code: Any, x: Any, parts: Sequence[float]) -> tuple[Any, Any]:
    """With x = n times the sum of the parts + r, gives n in the low bits of an integer, and r."""
    rounded = multiply_add(code, x, 1.0 / sum(parts), _ROUNDER)
    n = code.fsub(rounded, x.type(_ROUNDER))
    for part in parts:
        x = multiply_add(code, n, -part, x)
    return bits_of(code, rounded), x


def _small_expm1(code: Any, r: Any) -> Any:
    return multiply_add(code, code.fmul(r, r), polynomial(code, r, _EXPM1_SERIES), r)


def scaled_exp(code: Any, n: Any, r: Any) -> Any:
    """2**n exp(r). Scaling in two halves makes overflow and underflow come right."""
    both = code.add(n, n.type(2 * _EXPONENT_BIAS))
    half = code.lshr(both, n.type(1))
    scaled = code.fmul(code.fadd(_small_expm1(code, r), r.type(1.0)), _power_of_two(code, half, r.type))
    return code.fmul(scaled, _power_of_two(code, code.sub(both, half), r.type))


def _scaled_expm1(code: Any, n: Any, r: Any) -> Any:
    scale = _power_of_two(code, code.add(n, n.type(_EXPONENT_BIAS)), r.type)
    return multiply_add(code, _small_expm1(code, r), scale, code.fsub(scale, r.type(1.0)))


def _emit_exp(code: Any, x: Any) -> Any:
    return scaled_exp(code, *remainder(code, _clamp(code, _clamp(code, x, ">", 710.0), "<", -746.0), LN2))


def _emit_expm1(code: Any, x: Any) -> Any:
    n, r = remainder(code, _clamp(code, _clamp(code, x, ">", 710.0), "<", -40.0), LN2)
    is_huge = holds(code, x, ">", 700.0)  # 2**n may overflow, and the 1 no longer matters.
    result = _scaled_expm1(code, code.sub(n, code.zext(is_huge, n.type)), r)
    return intrinsic(code, "copysign", code.select(is_huge, code.fadd(result, result), result), x)


def _emit_tanh(code: Any, x: Any) -> Any:
    # tanh |x| = e / (e + 2) with e = expm1(2 |x|). It rounds to 1 beyond 20.
    size = _clamp(code, intrinsic(code, "fabs", x), ">", 20.0)
    e = _scaled_expm1(code, *remainder(code, code.fadd(size, size), LN2))
    return intrinsic(code, "copysign", code.fdiv(e, code.fadd(e, x.type(2.0))), x)


def split(code: Any, x: Any) -> tuple[Any, Any]:
    """Gives n and f, with x = 2**n (1 + f) and 1 + f within a factor sqrt 2 of 1."""
    real, subnormal = x.type, holds(code, x, "<", 2.0**-1022)
    bits = bits_of(code, code.fmul(x, code.select(subnormal, real(2.0**54), real(1.0))))
    word = bits.type
    bits = code.add(bits, word(_ONE_BITS - _SQRT_HALF_BITS))
    # The exponent is converted by its bits, since AVX2 cannot convert 64-bit integers.
    exponent = code.or_(code.lshr(bits, word(_MANTISSA_BITS)), word(_TWO_TO_52_BITS))
    bias = 2.0**52 + _EXPONENT_BIAS
    n = code.fsub(code.bitcast(exponent, real), code.select(subnormal, real(bias + 54), real(bias)))
    mantissa = code.add(code.and_(bits, word(2**_MANTISSA_BITS - 1)), word(_SQRT_HALF_BITS))
    return n, code.fsub(code.bitcast(mantissa, real), real(1.0))


def is_positive_and_finite(code: Any, x: Any) -> Any:
    return code.and_(holds(code, x, ">", 0.0), holds(code, x, "<", math.inf))


def _emit_log(code: Any, x: Any, correction: Any = None) -> Any:
    n, f = split(code, x)
    # log(1 + f) = 2 atanh(s) = 2 s + s z P(z), and 2 s = f - s f.
    s = code.fdiv(f, code.fadd(f, x.type(2.0)))
    z = code.fmul(s, s)
    near_one = multiply_add(code, s, multiply_add(code, z, polynomial(code, z, LOG_SERIES), code.fneg(f)), f)
    near_one = near_one if correction is None else code.fadd(near_one, correction)
    result = multiply_add(code, n, LN2[0], multiply_add(code, n, LN2[1], near_one))

    special = code.select(holds(code, x, "<", 0.0), x.type(math.nan), x)
    special = code.select(holds(code, x, "==", 0.0), x.type(-math.inf), special)
    return code.select(is_positive_and_finite(code, x), result, special)


def _emit_log1p(code: Any, x: Any) -> Any:
    rounded = code.fadd(x, x.type(1.0))
    lost = code.fsub(x, code.fsub(rounded, x.type(1.0)))
    return intrinsic(code, "copysign", _emit_log(code, rounded, code.fdiv(lost, rounded)), x)


@lowered(f64(f64), _emit_exp)
def vector_exp(x: float) -> Any:
    return np.exp(x)


@lowered(f64(f64), _emit_expm1)
def vector_expm1(x: float) -> Any:
    return np.expm1(x)


@lowered(f64(f64), _emit_log)
def vector_log(x: float) -> Any:
    return np.log(x)


@lowered(f64(f64), _emit_log1p)
def vector_log1p(x: float) -> Any:
    return np.log1p(x)


@lowered(f64(f64), _emit_tanh)
def vector_tanh(x: float) -> Any:
    return np.tanh(x)


__all__ = offered(globals())
