# mypy: ignore-errors
"""Samplers that take the place of Numba's, where those differ from NumPy's at extreme parameters.

Each takes a generator's state, and draws from it exactly what NumPy does. The other samplers call these too.
"""

import numpy as np

from satgrad.frontend.libraries.numpy_random import numba_draw, replaces_numba_sampler
from satgrad.frontend.libraries.pcg64 import next_double

_TINY_SHAPE = 3e-103  # With both shapes below this, NumPy's beta draw is 0 or 1.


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
