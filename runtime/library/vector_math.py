"""Exponentials and logarithms without branches or calls, so that a loop over them can be vectorised.

They keep NaN, infinities and subnormals, and stay within 3 ULP with or without fused multiply-add.
The helpers work on a double, on a vector of doubles, or on a float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.host import has_fma
from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import DOUBLE, FLOAT, f64, lowered, offered

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2 = 0.6931471803691238, 1.9082149292705877e-10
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


class _Format(NamedTuple):
    """What the formulas need to know of a floating-point type."""

    dtype: type[np.floating[Any]]
    mantissa_bits: int
    bias: int
    ln2: tuple[float, float]
    exp_terms: int  # How many terms of each series its precision needs.
    log_terms: int
    exp_range: tuple[float, float]  # Beyond these, the exponential is zero or infinite.

    @property
    def width(self) -> int:
        return 8 * np.dtype(self.dtype).itemsize

    def bits(self, x: float) -> int:
        return int(self.dtype(x).view(f"i{self.width // 8}"))


_DOUBLE = _Format(np.float64, 52, 1023, LN2, 12, 7, (-746.0, 710.0))
_SINGLE = _Format(np.float32, 23, 127, (0.693359375, -2.1219444005469057e-4), 6, 4, (-104.0, 89.0))


def _format(real: Any) -> _Format:
    return _SINGLE if real == FLOAT else _DOUBLE


def intrinsic(code: Any, name: str, x: Any, *args: Any) -> Any:
    suffix = f"v{x.type.count}f64" if isinstance(x.type, ir.VectorType) else f"f{_format(x.type).width}"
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
    word = ir.IntType(_format(x.type).width)
    return code.bitcast(x, ir.VectorType(word, x.type.count) if isinstance(x.type, ir.VectorType) else word)


def _clamp(code: Any, x: Any, comparison: str, bound: float) -> Any:
    return code.select(holds(code, x, comparison, bound), x.type(bound), x)


def _power_of_two(code: Any, biased_exponent: Any, real: Any) -> Any:
    return code.bitcast(code.shl(biased_exponent, biased_exponent.type(_format(real).mantissa_bits)), real)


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
    rounder = 1.5 * 2.0 ** _format(x.type).mantissa_bits  # Adding this leaves an integer in the low bits.
    rounded = multiply_add(code, x, 1.0 / sum(parts), rounder)
    n = code.fsub(rounded, x.type(rounder))
    for part in parts:
        x = multiply_add(code, n, -part, x)
    return bits_of(code, rounded), x


def _small_expm1(code: Any, r: Any) -> Any:
    series = [1.0 / math.factorial(k + 2) for k in range(_format(r.type).exp_terms)]
    return multiply_add(code, code.fmul(r, r), polynomial(code, r, series), r)


def scaled_exp(code: Any, n: Any, r: Any) -> Any:
    """2**n exp(r). Scaling in two halves makes overflow and underflow come right."""
    both = code.add(n, n.type(2 * _format(r.type).bias))
    half = code.lshr(both, n.type(1))
    scaled = code.fmul(code.fadd(_small_expm1(code, r), r.type(1.0)), _power_of_two(code, half, r.type))
    return code.fmul(scaled, _power_of_two(code, code.sub(both, half), r.type))


def _scaled_expm1(code: Any, n: Any, r: Any) -> Any:
    scale = _power_of_two(code, code.add(n, n.type(_format(r.type).bias)), r.type)
    return multiply_add(code, _small_expm1(code, r), scale, code.fsub(scale, r.type(1.0)))


def _emit_exp(code: Any, x: Any) -> Any:
    (least, most), ln2 = _format(x.type).exp_range, _format(x.type).ln2
    return scaled_exp(code, *remainder(code, _clamp(code, _clamp(code, x, ">", most), "<", least), ln2))


def _emit_expm1(code: Any, x: Any) -> Any:
    n, r = remainder(code, _clamp(code, _clamp(code, x, ">", 710.0), "<", -40.0), LN2)
    is_huge = holds(code, x, ">", 700.0)  # 2**n may overflow, and the 1 no longer matters.
    result = _scaled_expm1(code, code.sub(n, code.zext(is_huge, n.type)), r)
    return intrinsic(code, "copysign", code.select(is_huge, code.fadd(result, result), result), x)


def _emit_tanh(code: Any, x: Any) -> Any:
    # tanh |x| = e / (e + 2) with e = expm1(2 |x|). It rounds to 1 beyond 20.
    size = _clamp(code, intrinsic(code, "fabs", x), ">", 20.0)
    e = _scaled_expm1(code, *remainder(code, code.fadd(size, size), _format(x.type).ln2))
    return intrinsic(code, "copysign", code.fdiv(e, code.fadd(e, x.type(2.0))), x)


def split(code: Any, x: Any) -> tuple[Any, Any]:
    """Gives n and f, with x = 2**n (1 + f) and 1 + f within a factor sqrt 2 of 1."""
    real, format = x.type, _format(x.type)
    digits, lift, root = format.mantissa_bits, format.mantissa_bits + 2, format.bits(math.sqrt(0.5))
    subnormal = holds(code, x, "<", 2.0 ** (1 - format.bias))
    bits = bits_of(code, code.fmul(x, code.select(subnormal, real(2.0**lift), real(1.0))))
    word = bits.type
    bits = code.add(bits, word(format.bits(1.0) - root))
    # The exponent is converted by its bits, since AVX2 cannot convert 64-bit integers.
    exponent = code.or_(code.lshr(bits, word(digits)), word(format.bits(2.0**digits)))
    bias = 2.0**digits + format.bias
    n = code.fsub(code.bitcast(exponent, real), code.select(subnormal, real(bias + lift), real(bias)))
    mantissa = code.add(code.and_(bits, word(2**digits - 1)), word(root))
    return n, code.fsub(code.bitcast(mantissa, real), real(1.0))


def is_positive_and_finite(code: Any, x: Any) -> Any:
    return code.and_(holds(code, x, ">", 0.0), holds(code, x, "<", math.inf))


def _emit_log(code: Any, x: Any, correction: Any = None) -> Any:
    (n, f), ln2, series = split(code, x), _format(x.type).ln2, LOG_SERIES[: _format(x.type).log_terms]
    # log(1 + f) = 2 atanh(s) = 2 s + s z P(z), and 2 s = f - s f.
    s = code.fdiv(f, code.fadd(f, x.type(2.0)))
    z = code.fmul(s, s)
    near_one = multiply_add(code, s, multiply_add(code, z, polynomial(code, z, series), code.fneg(f)), f)
    near_one = near_one if correction is None else code.fadd(near_one, correction)
    result = multiply_add(code, n, ln2[0], multiply_add(code, n, ln2[1], near_one))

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


def _in_single(emit: Any) -> Any:
    return lambda code, x: code.fpext(emit(code, code.fptrunc(x, FLOAT)), DOUBLE)


@lowered(f64(f64), _in_single(_emit_exp))
def exp_single(x: float) -> Any:
    return np.float64(np.exp(np.float32(x)))


@lowered(f64(f64), _in_single(_emit_log))
def log_single(x: float) -> Any:
    return np.float64(np.log(np.float32(x)))


@lowered(f64(f64), _in_single(_emit_tanh))
def tanh_single(x: float) -> Any:
    return np.float64(np.tanh(np.float32(x)))


__all__ = offered(globals())
