"""exp, log and tanh without branches or calls, so that a loop over them can be vectorised.

They keep NaN, infinities and subnormals, and stay within 3 ULP with or without fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from satgrad.runtime.marks import DOUBLE, INT64, call, f64, lowered

# What a kernel may call.
__all__ = ["vector_exp", "vector_log", "vector_tanh"]

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, and leaves it in the low bits.
_ONE_BITS, _SQRT_HALF_BITS, _TWO_TO_52_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD, 0x4330000000000000
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXPM1_SERIES = [1.0 / math.factorial(k) for k in range(2, 14)]
# A Chebyshev fit of (2 atanh(s) / s - 2) / z, with z = s**2 in [0, 0.02944].
_LOG_SERIES = [
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
]


def _multiply_add(code: Any, *args: Any) -> Any:
    return call(code, "llvm.fmuladd.f64", DOUBLE, *(DOUBLE(x) if isinstance(x, float) else x for x in args))


def _holds(code: Any, x: Any, comparison: str, bound: float) -> Any:
    return code.fcmp_ordered(comparison, x, DOUBLE(bound))


def _clamp(code: Any, x: Any, comparison: str, bound: float) -> Any:
    return code.select(_holds(code, x, comparison, bound), DOUBLE(bound), x)


def _power_of_two(code: Any, biased_exponent: Any) -> Any:
    return code.bitcast(code.shl(biased_exponent, INT64(_MANTISSA_BITS)), DOUBLE)


def _polynomial(code: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Estrin's scheme, whose chain of dependencies is shorter than Horner's."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [_multiply_add(code, high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = terms + unpaired, code.fmul(x, x)
    return terms[0]


def _reduce(code: Any, x: Any) -> tuple[Any, Any]:
    """With x = n ln 2 + r, gives n in the low bits of an integer, and expm1(r)."""
    rounded = _multiply_add(code, x, 1.0 / math.log(2.0), _ROUNDER)
    n = code.fsub(rounded, DOUBLE(_ROUNDER))
    r = _multiply_add(code, n, -_LN2_LOW, _multiply_add(code, n, -_LN2_HIGH, x))
    return code.bitcast(rounded, INT64), _multiply_add(code, code.fmul(r, r), _polynomial(code, r, _EXPM1_SERIES), r)


def _emit_exp(code: Any, x: Any) -> Any:
    n, expm1 = _reduce(code, _clamp(code, _clamp(code, x, ">", 710.0), "<", -746.0))
    # Scaling by 2**n in two halves makes overflow and underflow come right.
    both = code.add(n, INT64(2 * _EXPONENT_BIAS))
    half = code.lshr(both, INT64(1))
    scaled = code.fmul(code.fadd(expm1, DOUBLE(1.0)), _power_of_two(code, half))
    return code.fmul(scaled, _power_of_two(code, code.sub(both, half)))


def _emit_tanh(code: Any, x: Any) -> Any:
    # tanh |x| = e / (e + 2) with e = expm1(2 |x|). It rounds to 1 beyond 20.
    size = _clamp(code, call(code, "llvm.fabs.f64", DOUBLE, x), ">", 20.0)
    n, expm1 = _reduce(code, code.fadd(size, size))
    scale = _power_of_two(code, code.add(n, INT64(_EXPONENT_BIAS)))
    e = _multiply_add(code, expm1, scale, code.fsub(scale, DOUBLE(1.0)))
    return call(code, "llvm.copysign.f64", DOUBLE, code.fdiv(e, code.fadd(e, DOUBLE(2.0))), x)


def _split(code: Any, x: Any) -> tuple[Any, Any]:
    """Gives n and f, with x = 2**n (1 + f) and 1 + f within a factor sqrt 2 of 1."""
    subnormal = _holds(code, x, "<", 2.0**-1022)
    normal = code.fmul(x, code.select(subnormal, DOUBLE(2.0**54), DOUBLE(1.0)))
    bits = code.add(code.bitcast(normal, INT64), INT64(_ONE_BITS - _SQRT_HALF_BITS))
    # The exponent is converted by its bits, since AVX2 cannot convert 64-bit integers.
    exponent = code.or_(code.lshr(bits, INT64(_MANTISSA_BITS)), INT64(_TWO_TO_52_BITS))
    bias = 2.0**52 + _EXPONENT_BIAS
    n = code.fsub(code.bitcast(exponent, DOUBLE), code.select(subnormal, DOUBLE(bias + 54), DOUBLE(bias)))
    mantissa = code.add(code.and_(bits, INT64(2**_MANTISSA_BITS - 1)), INT64(_SQRT_HALF_BITS))
    return n, code.fsub(code.bitcast(mantissa, DOUBLE), DOUBLE(1.0))


def _emit_log(code: Any, x: Any) -> Any:
    n, f = _split(code, x)
    # log(1 + f) = 2 atanh(s) = 2 s + s z P(z), and 2 s = f - s f.
    s = code.fdiv(f, code.fadd(f, DOUBLE(2.0)))
    z = code.fmul(s, s)
    near_one = _multiply_add(code, s, _multiply_add(code, z, _polynomial(code, z, _LOG_SERIES), code.fneg(f)), f)
    result = _multiply_add(code, n, _LN2_HIGH, _multiply_add(code, n, _LN2_LOW, near_one))

    special = code.select(_holds(code, x, "<", 0.0), DOUBLE(math.nan), x)
    special = code.select(_holds(code, x, "==", 0.0), DOUBLE(-math.inf), special)
    return code.select(code.and_(_holds(code, x, ">", 0.0), _holds(code, x, "<", math.inf)), result, special)


@lowered(f64(f64), _emit_exp)
def vector_exp(x: float) -> Any:
    return np.exp(x)


@lowered(f64(f64), _emit_log)
def vector_log(x: float) -> Any:
    return np.log(x)


@lowered(f64(f64), _emit_tanh)
def vector_tanh(x: float) -> Any:
    return np.tanh(x)
