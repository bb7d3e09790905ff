"""The partial derivatives of the beta and Student's t distributions by their shapes, which SciPy lacks.

A matrix holds the Taylor coefficients in changes of the shapes a and b. A linear function of those changes is a triple:
its value and its two slopes. A point is (x, y, log x, log y) with y = 1 - x, so that each keeps its digits.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.special import is_order, log_beta_density, polygamma, polygamma_gap

_MOST_TERMS = 1_000_000  # Of the continued fraction, close to the mean at shapes of about 1e15.


@jitable
def _set_linear(f: Any, linear: Any) -> None:
    for i in range(f.shape[0]):
        for j in range(f.shape[1]):
            f[i, j] = linear[i + 2 * j] if i + j < 2 else 0.0


@jitable
def _times_linear(f: Any, linear: Any) -> None:
    for i in range(f.shape[0] - 1, -1, -1):
        for j in range(f.shape[1] - 1, -1, -1):
            lower = (linear[1] * f[i - 1, j] if i else 0.0) + (linear[2] * f[i, j - 1] if j else 0.0)
            f[i, j] = linear[0] * f[i, j] + lower


@jitable
def _over_linear(f: Any, linear: Any) -> None:
    for i in range(f.shape[0]):
        for j in range(f.shape[1]):
            known = (linear[1] * f[i - 1, j] if i else 0.0) + (linear[2] * f[i, j - 1] if j else 0.0)
            f[i, j] = (f[i, j] - known) / linear[0]


@jitable
def _add_series(f: Any, g: Any) -> None:
    for i in range(f.shape[0]):
        for j in range(f.shape[1]):
            f[i, j] += g[i, j]


@jitable
def _of_product(f: Any, g: Any, i: int, j: int) -> Any:
    """One coefficient of f times g."""
    total = 0.0
    for p in range(i + 1):
        for q in range(j + 1):
            total += f[p, q] * g[i - p, j - q]
    return total


@jitable
def _set_reciprocal(f: Any, g: Any) -> None:
    _set_linear(f, (1 / g[0, 0], 0.0, 0.0))
    for i in range(f.shape[0]):
        for j in range(0 if i else 1, f.shape[1]):
            f[i, j] = -_of_product(f, g, i, j) * f[0, 0]


@jitable
def _powers_series(m: int, n: int, a: float, b: float, log_x: float, log_y: float) -> Any:
    """x**a y**b / (a beta(a, b)). The part that has no pole at a shape of 0 is taken over its value."""
    slopes, smooth, share = np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1))
    smooth[0, 0] = 1.0
    for i in range(m + 1):
        for j in range(0 if i else 1, n + 1):
            if i and j:
                partial = polygamma(i + j - 1.0, a + b + 1)
            else:
                partial = polygamma_gap(i + j - 1.0, (a if i else b) + 1, b if i else a)
                partial += 0.0 if i + j > 1 else log_x if i else log_y
            # Scaled by its degree, a coefficient of an exponential is one of a product.
            slopes[i, j] = (i + j) * partial / math.gamma(i + 1.0) / math.gamma(j + 1.0)
            smooth[i, j] = _of_product(slopes, smooth, i, j) / (i + j)
    # The rest is b / (a + b). Where that is close to 1, its slopes are taken from -a / (a + b).
    _set_linear(share, (-a, -1.0, 0.0) if a < b else (b, 0.0, 1.0))
    _over_linear(share, (a + b, 1.0, 1.0))
    share[0, 0] = b / (a + b)
    for i in range(m, -1, -1):
        for j in range(n, -1, -1):
            smooth[i, j] = _of_product(smooth, share, i, j)
    return smooth


@jitable
def _log_powers(a: float, b: float, point: Any) -> Any:
    """The logarithm of what `_powers_series` is taken over."""
    return log_beta_density(a + 1, b + 1, point) - np.log1p(a + b)


@jitable
def _power_sum(m: int, n: int, a: float, b: float, x: float) -> Any:
    """1 + a times the sum of (1 - b) ... (k - b) x**k / (k! (a + k)). Its slope by b keeps its digits at a tiny a."""
    total, power, term = np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1))
    power[0, 0], k, bound = 1.0, 0, 1.0
    while bound > 0.1 ** (17 + n):
        k += 1
        bound *= (abs(k - b) + 1) * x / k  # At a whole b the terms end, but their slopes do not.
        _times_linear(power, ((k - b) * x / k, 0.0, -x / k))
        _set_linear(term, (0.0, 0.0, 0.0))
        _add_series(term, power)
        _over_linear(term, (a + k, 1.0, 0.0))
        _add_series(total, term)
    _times_linear(total, (a, 1.0, 0.0))
    total[0, 0] += 1.0
    return total


@jitable
def _fraction_depth(a: float, b: float, x: float, y: float, digits: int) -> Any:
    """Where the convergents of `_fraction` stop changing, by Steed's recurrence."""
    below_mean = a * y - b * x + 1
    inverse, change = (a + 1) / a / below_mean, 1.0
    for k in range(1, _MOST_TERMS):
        odd = a + (2 * k - 1)
        above = (a + (k - 1)) / odd * ((a + b + (k - 1)) * x / odd) * k * x * inverse
        beside = k + k * (b - k) * x / odd + (a + k) / (odd + 2) * (below_mean + k * (1 + y))
        inverse = 1 / (beside + above * (b - k))
        change *= abs(above * inverse) * (abs(b - k) + 1)
        if not change > 0.1**digits:
            return k
    return 0


@jitable
def _fraction(m: int, n: int, a: float, b: float, x: float, y: float) -> Any:
    """a over the continued fraction of DiDonato and Morris, in which nothing cancels when x is close to 1."""
    total, rest, term = np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1)), np.zeros((m + 1, n + 1))
    depth = _fraction_depth(a, b, x, y, 17 + 2 * (m + n))
    for k in range(depth, -1, -1):
        odd, falling = (a + (2 * k - 1), 1.0, 0.0), (k * (b - k) * x, 0.0, k * x)
        _set_linear(total, (a * y - b * x + 1 + k * (1 + y), y, -x))
        _times_linear(total, (a + k, 1.0, 0.0))
        _over_linear(total, (odd[0] + 2, 1.0, 0.0))
        _add_series(total, rest)
        if k:
            _set_linear(term, falling)
            _over_linear(term, odd)
            _add_series(total, term)
            total[0, 0] += k
        _set_reciprocal(rest, total)
        if k:
            _times_linear(rest, falling)
            _times_linear(rest, (a + (k - 1), 1.0, 0.0))
            _over_linear(rest, odd)
            _times_linear(rest, ((a + b + (k - 1)) * x, x, x))
            _over_linear(rest, odd)
    _times_linear(rest, (a if depth else np.nan, 1.0, 0.0))
    return rest


@jitable
def _lower_tail_partial(m: int, n: int, a: float, b: float, point: Any) -> Any:
    """Over the factorials of m and n, for a point below the mean or close to it."""
    x, y, log_x, log_y = point
    size = np.exp(_log_powers(a, b, point) - (b * log_y if a < 1 else 0.0))
    if size == 0:
        return 0.0
    powers = _powers_series(m, n, a, b, log_x, 0.0 if a < 1 else log_y)
    return size * _of_product(powers, _power_sum(m, n, a, b, x) if a < 1 else _fraction(m, n, a, b, x, y), m, n)


@jitable
def _beta_partial(m: int, n: int, a: float, b: float, point: Any) -> Any:
    x, y, log_x, log_y = point
    factorials = math.gamma(m + 1.0) * math.gamma(n + 1.0)
    if x * (b + 1) < y * (a + 1):
        return factorials * _lower_tail_partial(m, n, a, b, point)
    return -factorials * _lower_tail_partial(n, m, b, a, (y, x, log_y, log_x))


@jitable
def _density_partial(m: int, n: int, a: float, b: float, point: Any, log_factor: float) -> Any:
    """That of x**a y**b / beta(a, b), times a factor."""
    log_x, log_y = point[2], point[3]
    size = _log_powers(a, b, point) + log_factor
    if b < a:  # A product with the smaller shape does not cancel.
        m, n, a, b, log_x, log_y = n, m, b, a, log_y, log_x
    powers = _powers_series(m, n, a, b, log_x, log_y)
    _times_linear(powers, (a, 1.0, 0.0))
    root = np.exp(0.5 * size)
    return root * powers[m, n] * root * math.gamma(m + 1.0) * math.gamma(n + 1.0)


@jitable
def _is_beta(m: float, n: float, a: float, b: float, x: float) -> Any:
    return is_order(m) and is_order(n) and m + n <= 100 and a >= 0 and b >= 0 and a + b > 0 and 0 <= x <= 1


@jitable
def betainc_by_shapes(m: float, n: float, a: float, b: float, x: float) -> Any:
    """The mth derivative by a of the nth by b."""
    if not (_is_beta(m, n, a, b, x) and m + n > 0):
        return np.nan
    if x == 0 or x == 1 or a + b == np.inf:
        return 0.0
    return _beta_partial(int(m), int(n), a, b, (x, 1 - x, np.log(x), np.log1p(-x)))


@jitable
def beta_density_by_shapes(m: float, n: float, a: float, b: float, x: float) -> Any:
    if not _is_beta(m, n, a, b, x):
        return np.nan
    if a + b == np.inf or (x == 0 and a > 1) or (x == 1 and b > 1):
        return 0.0
    if 0 < x < 1:
        log_x, log_y = np.log(x), np.log1p(-x)
        return _density_partial(int(m), int(n), a, b, (x, 1 - x, log_x, log_y), -log_x - log_y)
    own, by_own, other, by_other = (a, m, b, n) if x == 0 else (b, n, a, m)
    if own == 1 and by_own == 0:  # The density is the other shape.
        return other if by_other == 0 else 1.0 if by_other == 1 else 0.0
    return np.nan if by_other > 1 else -np.inf if by_own % 2 else np.inf


# ---- Student's t over the root of its degrees of freedom, z. The square of that is a beta variate's odds.


@jitable
def _student_point(z: float) -> Any:
    small = min(z, 1 / z) ** 2
    near, far, log_near = 1 / (1 + small), small / (1 + small), -np.log1p(small)
    log_far = log_near - 2 * abs(np.log(z))
    return (near, far, log_near, log_far) if z < 1 else (far, near, log_far, log_near)


@jitable
def student_by_shape(n: float, df: float, z: float) -> Any:
    if not (is_order(n) and n > 0 and df > 0 and z == z):
        return np.nan
    if z == 0 or np.isinf(z) or df == np.inf:
        return 0.0
    return -np.copysign(0.5 ** (n + 1), z) * _beta_partial(int(n), 0, 0.5 * df, 0.5, _student_point(abs(z)))


@jitable
def student_density_by_shape(n: float, df: float, z: float) -> Any:
    if not (is_order(n) and 0 < df < np.inf and z == z):
        return np.nan
    if np.isinf(z):
        return 0.0
    z = max(abs(z), 1e-9 / np.sqrt(1 + df))  # Closer to 0, the density is flat.
    return 0.5**n * _density_partial(int(n), 0, 0.5 * df, 0.5, _student_point(z), -np.log(z))


__all__ = offered(globals())
