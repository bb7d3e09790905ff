# mypy: ignore-errors
"""Logarithms of the tails of distributions, with derivatives that survive where the tail itself underflows.

The derivative of log(tail) divides by the tail, and the second by its square, which soon overflows. Far out, a tail is
a density times a continued fraction or a series that needs only a few terms, and their logarithms are safe. The
functions named `far_*` give those. Only their derivatives are used, so they may be off by a constant.
"""

import numpy as np

from satgrad.frontend.libraries.special_intrinsics import primitive

_FAR = 1e-100  # Over 20 standard deviations out,
_TERMS = 12  # where so many terms leave less than a rounding error.


def constant(x):
    """`x` with no derivative. A choice between two formulas for one function tests this, so that it is no tie."""
    return primitive("stop_gradient", x)


def log_of_tail(tail, rest, far=None, weight=1.0):
    """`rest` is 1 less the tail, and `far()` one of the functions below. A `weight` under 1 scales the whole tail."""
    logarithm = np.where(constant(tail) > 0.5, np.log1p(-rest), np.log(tail))
    is_far = constant(tail) < _FAR * np.minimum(constant(weight), 1.0)
    if far is not None and np.any(is_far):
        moving = far()
        far_out = np.log(constant(tail)) + (moving - constant(moving))
        logarithm = np.where(is_far & np.isfinite(moving), far_out, logarithm)
    return logarithm


def far_lower_gamma(a, x):
    fraction = a + 2 * _TERMS + x
    for j in range(_TERMS, 0, -1):
        fraction = a + (2 * j - 2) - (a + (j - 1)) * (x / (a + (2 * j - 1) + j * x / fraction))
    return a * np.log(x) - x - primitive("gammaln", a) - np.log(fraction)


def far_upper_gamma(a, x):
    fraction = x - a + (2 * _TERMS + 1)
    for j in range(_TERMS, 0, -1):
        fraction = x - a + (2 * j - 1) - j * (j - a) / fraction
    return a * np.log(x) - x - primitive("gammaln", a) - np.log(fraction)


def _beta_fraction(a, b, x):
    fraction = np.ones_like(a + b + x)
    for j in range(_TERMS, -1, -1):
        odd = (a + j) / (a + 2 * j) * (a + b + j) / (a + (2 * j + 1)) * x
        even = (j + 1) / (a + (2 * j + 1)) * (b - (j + 1)) / (a + (2 * j + 2)) * x
        fraction = 1 - odd / (1 + even / fraction)
    return fraction


def far_lower_beta(a, b, x):
    return a * np.log(x) + b * np.log1p(-x) - primitive("betaln", a, b) - np.log(a * _beta_fraction(a, b, x))


def far_upper_beta(a, b, x):
    return a * np.log(x) + b * np.log1p(-x) - primitive("betaln", a, b) - np.log(b * _beta_fraction(b, a, 1 - x))


def far_lower_t(df, z):
    series = np.ones_like(df + z)
    for j in range(_TERMS, 0, -1):
        series = 1 - (2 * j - 1) / (1 + 2 * j / df) / z / z * series
    spread = np.where(z < -1e100, 2 * np.log(-z) - np.log(df), np.log1p(z * z / df))
    finite = np.log(primitive("poch", df / 2, 0.5) / np.sqrt(df)) - (df - 1) * spread / 2
    return np.log(series) - np.log(-z) + np.where(df == np.inf, -z * z / 2, finite)
