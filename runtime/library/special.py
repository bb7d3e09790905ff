"""The functions that rule files name as `special.*`. None of them raises.

Where SciPy has a function, machine code calls SciPy's: see `scipy_ufuncs.py`. The rest are written here, mostly because
a derivative needs them: the derivatives of any order of sinc, erfcx and digamma, and those of the gamma distribution by
its shape.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import DOUBLE, f64, jitable, lowered, offered

# B(2k) / (2k)!, for the Euler-Maclaurin tail of a sum of powers.
_BERNOULLI = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600)


@jitable
def single(x: float) -> Any:
    """A double rounded to the precision of a float32."""
    return np.float64(np.float32(x))


@lowered(f64(f64), lambda code, x: call(code, "cbrt", DOUBLE, x))
def cbrt(x: float) -> Any:
    return np.cbrt(x)


@jitable
def erf(x: float) -> Any:
    return np.float64(math.erf(x))


@jitable
def erfc(x: float) -> Any:
    return np.float64(math.erfc(x))


@jitable
def gamma(x: float) -> Any:
    if x < 0 and np.floor(x) == x:
        return np.nan
    if x > 171.6243769563027 or abs(x) <= 2.0**-1024:
        return np.copysign(np.inf, x)
    return np.float64(math.gamma(x))


@jitable
def lgamma(x: float) -> Any:
    if (x <= 0 and np.floor(x) == x) or x > 2.5599833278516383e305:
        return np.inf
    return np.float64(math.lgamma(x))


@jitable
def ldexp(x: float, exponent: float) -> Any:
    return np.ldexp(x, np.int32(min(max(exponent, -4096.0), 4096.0)))


@jitable
def binary_exponent(x: float) -> Any:
    return np.float64(math.frexp(x)[1])


@jitable
def is_order(n: float) -> Any:
    return 0 <= n <= 100 and np.floor(n) == n


@jitable
def sinc_derivative(order: float, x: float) -> Any:
    if not is_order(order) or x != x:
        return np.nan
    if np.isinf(x):
        return 0.0
    t, n, total = np.pi * x, int(order), 0.0
    if abs(t) < 1 + 0.5 * n:  # The series of sin(t) / t, term by term.
        term = t if n % 2 else 1.0
        for k in range(n % 2, 24 + 2 * n, 2):
            total += (-term if (n + k) % 4 else term) / (n + k + 1)
            term *= t * t / ((k + 1) * (k + 2))
    else:  # Leibniz's rule on t f(t) = sin(t).
        angle = np.pi * np.fmod(x, 2.0)
        wave, slope = np.sin(angle), np.cos(angle)
        for k in range(n):
            total, wave, slope = (wave - k * total) / t, slope, -wave
        return np.pi ** (order - 1) * (wave - n * total) / x
    return np.pi**order * total


@jitable
def erfcx_ratio(order: float, x: float) -> Any:
    """One derivative of erfcx over the one before. They satisfy y[k + 1] = 2 x y[k] + 2 k y[k - 1]."""
    if not is_order(order) or order == 0 or x != x:
        return np.nan
    if x < 1:
        ratio = 2 * x - 2 / np.sqrt(np.pi) * np.exp(-x * x) / math.erfc(x)
        for k in range(1, int(order)):
            ratio = 2 * x + 2 * k / ratio
        return ratio
    ratio = 0.0  # Upwards it would cancel; downwards it forgets where it began.
    for k in range(int((np.sqrt(order) + 14 / x) ** 2) + 10, int(order) - 1, -1):
        ratio = -k / (x - 0.5 * ratio)
    return ratio


@jitable
def polygamma(order: float, x: float) -> Any:
    """The derivative of that order of the digamma function."""
    if x != x or not is_order(order):
        return np.nan
    if x > 0:
        return _positive_polygamma(order, x, np.inf)
    if np.floor(x) == x:  # At a pole, as SciPy has it.
        return -((-1.0) ** order) * np.inf if order else np.copysign(np.inf, -x) if x == 0 else np.nan
    # Reflection needs that derivative of cot, which is a polynomial in cot.
    fraction = x - np.rint(x)
    if abs(fraction) < 0.25:
        cotangent = 1.0 / np.tan(np.pi * fraction)
    else:  # Beside its zero, the rounding of pi would swamp it.
        cotangent = np.tan(np.pi * (np.copysign(0.5, fraction) - fraction))
    degree = int(order) + 1
    coefficients = np.zeros(degree + 3)
    coefficients[1] = 1.0
    for _ in range(degree - 1):
        below = 0.0
        for k in range(degree + 1):
            below, coefficients[k] = coefficients[k], -(k - 1) * below - (k + 1) * coefficients[k + 1]
    derivative = coefficients[degree]
    for k in range(degree - 1, -1, -1):
        derivative = derivative * cotangent + coefficients[k]
    return (-1.0) ** order * _positive_polygamma(order, 1.0 - x, np.inf) - np.pi**degree * derivative


@jitable
def polygamma_gap(order: float, x: float, step: float) -> Any:
    """polygamma(order, x + step) - polygamma(order, x), also where the two nearly cancel."""
    if is_order(order) and x > 0 and abs(step) < 0.25 * max(x, 1.0) and x + step > 0:
        return -_positive_polygamma(order, x, step)
    return polygamma(order, x + step) - polygamma(order, x)


@jitable
def _drop(power: float, x: float, step: float) -> Any:
    """The part of x ** -power that is lost in going to x + step."""
    return 1.0 if step == np.inf else -np.expm1(-power * np.log1p(step / x))


@jitable
def _positive_polygamma(order: float, x: float, step: float) -> Any:
    """Up to its sign and a factorial, the sum of (x + k) ** -(order + 1) over all k; less the same from x + step."""
    # The sum is in units of x ** -order, which by itself may underflow although the result does not.
    first, root_of_unit = x, np.power(x, -0.5 * order)
    total, power = 0.0, 1.0
    while x < 12.0 + 2 * order:
        total += power * _drop(order + 1, x, step) / x
        x += 1.0
        power = (first / x) ** int(order)
    total += 0.5 * power * _drop(order + 1, x, step) / x
    if order:
        total += power * _drop(order, x, step) / order
    else:
        total += -np.log(x) if step == np.inf else np.log1p(step / x)
    inverse_square = 1.0 / x / x
    term = power * (order + 1.0) * inverse_square
    for k in range(len(_BERNOULLI)):
        total += _BERNOULLI[k] * term * _drop(order + 2 * k + 2, x, step)
        term *= (order + 2 * k + 2) * (order + 2 * k + 3) * inverse_square
    return -((-1.0) ** order) * math.gamma(order + 1.0) * root_of_unit * total * root_of_unit


# ---- The densities of the gamma and beta distributions, by Loader's saddle-point expansion (2000). SciPy's accurate
# routines for them are private, and set a Python exception for some finite results, so a kernel cannot call them.


@jitable
def _log_gamma_density(shape: float, x: float, log_x: float, beyond_mode: float) -> Any:
    """With Stirling's series taken out, the terms that would cancel at a large shape are never formed."""
    mode = shape - 1
    if mode < 15:
        return mode * log_x - x - lgamma(shape)
    step, small = beyond_mode / mode, 1 / mode / mode
    log_ratio = np.log1p(step) if abs(step) < 0.5 else log_x - np.log(mode)
    stirling = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - small / 1188) * small) * small) * small) / mode
    return mode * (log_ratio - step) - 0.5 * np.log(mode) - 0.9189385332046728 - stirling


@jitable
def gamma_density(shape: float, x: float) -> Any:
    if not (shape >= 0 and x >= 0):
        return np.nan
    if x == np.inf or shape == np.inf:
        return np.float64(0.0)  # Run as Python, a division by Python's zero would raise.
    if x == 0:
        return np.float64(0.0 if shape > 1 else 1.0 if shape == 1 else np.inf)
    return np.exp(_log_gamma_density(shape, x, np.log(x), x - (shape - 1)))


@jitable
def beta_density(a: float, b: float, x: float) -> Any:
    n = a + b
    if not (a >= 0 and b >= 0 and n < np.inf and 0 <= x <= 1):
        return np.nan
    if x == 0 or x == 1:
        own, other = (a, b) if x == 0 else (b, a)
        return 0.0 if own > 1 else other if own == 1 else np.inf
    return np.exp(log_beta_density(a, b, (x, 1 - x, np.log(x), np.log1p(-x))))


@jitable
def log_beta_density(a: float, b: float, point: Any) -> Any:
    """The point is x and 1 - x, and their logarithms."""
    n, (x, rest, log_x, log_rest) = a + b, point
    if n < 100:
        return (a - 1) * log_x + (b - 1) * log_rest + (lgamma(n) - lgamma(a) - lgamma(b))
    # The density is n times the product of two gamma densities over a third.
    log_n, beyond = np.log(n), b * x - a * rest
    first = _log_gamma_density(a, n * x, log_n + log_x, 1 + beyond)
    second = _log_gamma_density(b, n * rest, log_n + log_rest, 1 - beyond)
    return first + second - _log_gamma_density(n, n, log_n, 1.0) + log_n


# ---- Derivatives by a gamma distribution's shape. An array holds the Taylor coefficients in a change of the shape.

_LARGEST_SHAPE = 1e10  # Beyond it, the expansions below would need millions of terms.


@jitable
def _density_series(count: int, shape: float, x: float) -> Any:
    """The Taylor coefficients of x ** (shape - 1) * exp(-x) / gamma(shape), from those of its logarithm's slope."""
    slope, series = np.zeros(count), np.zeros(count)
    series[0] = gamma_density(shape, x)
    for k in range(1, count):
        slope[k - 1] = (np.log(x) if k == 1 else 0.0) - polygamma(k - 1.0, shape) / math.gamma(k)
        for j in range(k):
            series[k] += slope[j] * series[k - 1 - j] / k
    return series


@jitable
def gamma_density_by_shape(order: float, shape: float, x: float) -> Any:
    if not (is_order(order) and order > 0 and shape >= 0 and x >= 0):
        return np.nan
    if x == np.inf or shape == np.inf or (x == 0 and shape > 1):
        return 0.0
    n = int(order)
    if shape > 1:
        return _density_series(n + 1, shape, x)[n] * math.gamma(order + 1.0)
    series = _density_series(n + 1, shape + 1, x)  # It keeps clear of gamma's pole.
    return (shape * series[n] + series[n - 1]) / x * math.gamma(order + 1.0)


@jitable
def gammainc_by_shape(order: float, shape: float, x: float) -> Any:
    """The smaller tail is a density times a series on the left, or Legendre's continued fraction on the right."""
    if not (is_order(order) and order > 0 and shape >= 0 and x >= 0):
        return np.nan
    if x == 0 or x == np.inf or shape == np.inf:
        return 0.0
    count, depth, is_left = int(order) + 1, 120 + int(10 * np.sqrt(min(shape, _LARGEST_SHAPE))), x < shape + 1
    if shape > _LARGEST_SHAPE:
        return 0.0 if abs(x - shape) > 40 * np.sqrt(shape) else np.nan
    factor, divisor = np.zeros(count), np.zeros(count)
    for k in range(depth, -1, -1):
        # With s the shape, f = (1 + x f) / (s + k + 1), or else f = 1 / (x + 2k + 1 - s - (k + 1) (k + 1 - s) f).
        for j in range(count):
            below = factor[j - 1] if j else 0.0
            if is_left:
                factor[j] = ((j == 0) + x * factor[j] - below) / (shape + k + 1)
            else:
                linear = x + 2 * k + 1 - shape if j == 0 else -1.0 if j == 1 else 0.0
                divisor[j] = linear - (k + 1) * ((k + 1 - shape) * factor[j] - below)
        for j in range(0 if is_left else count):
            total = 1.0 if j == 0 else 0.0
            for i in range(j):
                total -= factor[i] * divisor[j - i]
            factor[j] = total / divisor[0]
    # With the density of shape + 1, the left tail is 1 + x * factor times it, and the right is shape * factor.
    density, total = _density_series(count, shape + 1, x), 0.0
    for j in range(count):
        weight = (j == 0) + x * factor[j] if is_left else -shape * factor[j] - (factor[j - 1] if j else 0.0)
        total += weight * density[count - 1 - j]
    return total * math.gamma(order + 1.0)


__all__ = offered(globals())
