# mypy: ignore-errors
"""Samplers that take the place of Numba's, where some release of Numba differs from NumPy.

Each takes a generator's state, and draws from it exactly what NumPy does. The other samplers call these too.
"""

import numpy as np

from satgrad.frontend.libraries.numpy_random import numba_draw, replaces_numba_sampler
from satgrad.frontend.libraries.pcg64 import next_double

_TINY_SHAPE = 3e-103  # With both shapes below this, NumPy's beta draw is 0 or 1.
# NumPy 2.5 corrected a coefficient and two signs in the binomial sampler's last test, which changes a few draws.
_STIRLING, _SIGN = (13860.0, -1.0) if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0" else (13680.0, 1.0)


@replaces_numba_sampler
def random_standard_gamma(state, shape):
    if shape == shape:
        return numba_draw("standard_gamma", state, shape)
    while True:  # With a shape of NaN, only the first of Marsaglia and Tsang's tests can accept.
        normal = numba_draw("standard_normal", state)
        if next_double(state) < 1.0 - 0.0331 * normal**4:
            return np.nan


@replaces_numba_sampler
def random_beta(state, a, b):
    if not (a <= 1.0 and b <= 1.0):
        first = random_standard_gamma(state, a)
        return first / (first + random_standard_gamma(state, b))
    if max(a, b) < _TINY_SHAPE:
        return float((a + b) * next_double(state) < a)
    while True:  # Jöhnk's method.
        u, v = next_double(state), next_double(state)
        x, y = np.power(u, 1.0 / a), np.power(v, 1.0 / b)
        if x + y <= 1.0 and u + v > 0.0:
            if min(x, y) > 0.0:
                return x / (x + y)
            return np.exp(-np.logaddexp(0.0, np.log(v) / b - np.log(u) / a))  # A power has underflowed.


@replaces_numba_sampler
def random_geometric_inversion(state, p):
    trials = np.ceil(-numba_draw("standard_exponential", state) / np.log1p(-p))
    return int(trials) if trials < 2.0**63 else 2**63 - 1


@replaces_numba_sampler
def random_binomial_inversion(state, n, p):
    """A binomial draw that walks up the masses from 0, and starts again if it passes ten standard deviations."""
    most = min(n, n * p + 10.0 * np.sqrt(n * p * (1.0 - p) + 1))
    while True:
        count, mass, left = 0, np.exp(n * np.log1p(-p)), next_double(state)
        while left > mass and count <= most:
            count, left = count + 1, left - mass
            mass = (n - count + 1) * p * mass / (count * (1.0 - p))
        if count <= most:
            return count


def _stirling(x):
    """The correction to Stirling's formula."""
    square = x * x
    return (_STIRLING - (462.0 - (132.0 - (99.0 - 140.0 / square) / square) / square) / square) / x / 166320.0


def _is_under_mass(height, count, mode, n, p):
    """Whether a height is at most the binomial mass at a count, relative to that at the mode."""
    q, distance = 1.0 - p, abs(count - mode)
    variance = n * p * q
    if not 20 < distance < variance / 2.0 - 1:
        odds, ratio = p / q, 1.0
        for k in range(min(mode, count) + 1, max(mode, count) + 1):
            step = odds * (n + 1) / k - odds
            ratio = ratio * step if mode < count else ratio / step
        return height <= ratio
    level, normal = np.log(height), -distance * distance / (2 * variance)
    margin = distance / variance * ((distance * (distance / 3.0 + 0.625) + 1 / 6) / variance + 0.5)
    if not normal - margin <= level <= normal + margin:
        return level < normal
    x, f, z, w = count + 1.0, mode + 1.0, float(n + 1 - mode), float(n - count + 1)
    bound = (mode + 0.5) * np.log(f / x) + (n - mode + 0.5) * np.log(z / w) + (count - mode) * np.log(w * p / (x * q))
    return level <= bound + _stirling(f) + _stirling(z) + _SIGN * _stirling(x) + _SIGN * _stirling(w)


@replaces_numba_sampler
def random_binomial_btpe(state, n, p):
    """Kachitvichyanukul and Schmeiser's rejection from a triangle, parallelograms and two tails, for p up to 0.5."""
    q, peak = 1.0 - p, n * p + p
    mode, triangle = int(peak), np.floor(2.195 * np.sqrt(n * p * q) - 4.6 * q) + 0.5
    middle, rise = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - triangle, middle + triangle
    a, b = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    left_rate, right_rate = a * (1.0 + a / 2.0), b * (1.0 + b / 2.0)
    body = triangle * (1.0 + 2.0 * rise)
    with_left_tail = body + rise / left_rate
    while True:
        u, v = next_double(state) * (with_left_tail + rise / right_rate), next_double(state)
        if u <= triangle:
            return int(np.floor(middle - triangle * v + u))
        if u <= body:
            x = left + (u - triangle) / rise
            height = v * rise + 1.0 - np.abs(mode - x + 0.5) / triangle
            is_possible = height <= 1.0
        elif u <= with_left_tail:
            x, height = left + np.log(v) / left_rate, v * (u - body) * left_rate
            is_possible = x >= 0.0
        else:
            x, height = right - np.log(v) / right_rate, v * (u - with_left_tail) * right_rate
            is_possible = np.floor(x) <= n
        if is_possible and _is_under_mass(height, int(np.floor(x)), mode, n, p):
            return int(np.floor(x))
