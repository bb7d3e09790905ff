# mypy: ignore-errors
"""The methods of `numpy.random.Generator`. Each takes from the stream exactly what NumPy's does.

A method checks its parameters as NumPy does, and `drawn` then broadcasts a sampler over them. A sampler that is named
by a string is Numba's port of NumPy's, which is traced too, unless `samplers.py` replaces it.
"""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.core.refusals import refuse_at_run_unless, refuse_unless
from satgrad.frontend.libraries.numpy_intrinsics import require
from satgrad.frontend.libraries.numpy_random import drawn, held_fixed, state_of
from satgrad.frontend.libraries.pcg64 import at_most, masked, next_double, next_float
from satgrad.frontend.prelude.numpy.rows import doubles

_LARGEST_RATE = 2.0**63 - 10 * 2.0**31.5  # Ten standard deviations below the largest int64.


def _method(function):
    name = function.__name__
    return defines(getattr(np.random.Generator, name), method=name, owner=np.random.Generator)(function)


def _not_negative(name, parameter):
    require(not np.any(doubles(parameter) < 0), ValueError, f"{name} < 0")
    return doubles(parameter)


def _positive(name, parameter):
    require(not np.any(doubles(parameter) <= 0), ValueError, f"{name} <= 0")
    return doubles(parameter)


def _within(name, parameter, most):
    if not np.all((doubles(parameter) >= 0) & (doubles(parameter) <= most)):
        raise ValueError(f"{name} < 0, {name} > {most} or {name} is NaN")
    return doubles(parameter)


def _standard(rng, double, single, size, dtype, out):
    dtype = np.zeros(1, dtype).dtype
    require(dtype == np.float64 or dtype == np.float32, TypeError, "Unsupported dtype for a draw of floats")
    sampler = double if dtype == np.float64 else single
    if out is None:
        return drawn(rng, sampler, size, dtype)
    require(out.dtype == dtype, TypeError, "Supplied output array has the wrong type")
    out[...] = drawn(rng, sampler, out.shape if size is None else size, dtype)
    return out


# ---- Draws that are smooth functions of their parameters


@_method
def random(rng, size=None, dtype=np.float64, out=None):
    return _standard(rng, next_double, next_float, size, dtype, out)


@_method
def standard_normal(rng, size=None, dtype=np.float64, out=None):
    return _standard(rng, "standard_normal", "standard_normal_f", size, dtype, out)


@_method
def standard_exponential(rng, size=None, dtype=np.float64, *, out=None):
    return _standard(rng, "standard_exponential", "standard_exponential_f", size, dtype, out)


@_method
def standard_cauchy(rng, size=None):
    return drawn(rng, "standard_cauchy", size, float)


@_method
def uniform(rng, low=0.0, high=1.0, size=None):
    width = doubles(high) - doubles(low)
    require(np.all(np.isfinite(width)), OverflowError, "high - low range exceeds valid bounds")
    return drawn(rng, "uniform", size, float, doubles(low), _not_negative("high - low", width))


@_method
def normal(rng, loc=0.0, scale=1.0, size=None):
    return drawn(rng, "normal", size, float, doubles(loc), _not_negative("scale", scale))


@_method
def lognormal(rng, mean=0.0, sigma=1.0, size=None):
    return drawn(rng, "lognormal", size, float, doubles(mean), _not_negative("sigma", sigma))


@_method
def laplace(rng, loc=0.0, scale=1.0, size=None):
    return drawn(rng, "laplace", size, float, doubles(loc), _not_negative("scale", scale))


@_method
def logistic(rng, loc=0.0, scale=1.0, size=None):
    return drawn(rng, "logistic", size, float, doubles(loc), _not_negative("scale", scale))


def _gumbel(state, loc, scale):
    while True:
        u = 1.0 - next_double(state)
        if u < 1.0:
            return loc - scale * np.log(-np.log(u))


@_method
def gumbel(rng, loc=0.0, scale=1.0, size=None):
    return drawn(rng, _gumbel, size, float, doubles(loc), _not_negative("scale", scale))


@_method
def exponential(rng, scale=1.0, size=None):
    return drawn(rng, "exponential", size, float, _not_negative("scale", scale))


@_method
def rayleigh(rng, scale=1.0, size=None):
    return drawn(rng, "rayleigh", size, float, _not_negative("scale", scale))


@_method
def pareto(rng, a, size=None):
    return drawn(rng, "pareto", size, float, _positive("a", a))


@_method
def weibull(rng, a, size=None):
    return drawn(rng, "weibull", size, float, _not_negative("a", a))


@_method
def triangular(rng, left, mode, right, size=None):
    left, mode, right = doubles(left), doubles(mode), doubles(right)
    if np.any((left > mode) | (mode > right) | (left == right)):
        raise ValueError("left > mode, mode > right or left == right")
    return drawn(rng, "triangular", size, float, left, mode, right)


# ---- Draws by rejection


@_method
def gamma(rng, shape, scale=1.0, size=None):
    return drawn(rng, "gamma", size, float, held_fixed(_not_negative("shape", shape)), _not_negative("scale", scale))


@_method
def standard_gamma(rng, shape, size=None):
    return gamma(rng, shape, 1.0, size)


@_method
def beta(rng, a, b, size=None):
    return drawn(rng, "beta", size, float, held_fixed(_positive("a", a)), held_fixed(_positive("b", b)))


@_method
def chisquare(rng, df, size=None):
    return drawn(rng, "chisquare", size, float, held_fixed(_positive("df", df)))


@_method
def standard_t(rng, df, size=None):
    return drawn(rng, "standard_t", size, float, held_fixed(_positive("df", df)))


# ---- Integers


@_method
def poisson(rng, lam=1.0, size=None):
    return drawn(rng, "poisson", size, int, _within("lam", lam, _LARGEST_RATE))


@_method
def binomial(rng, n, p, size=None):
    count, p = _not_negative("n", n), _within("p", p, 1.0)
    is_inexact = np.any((count > 2.0**53) & (count * np.minimum(p, 1 - p) > 30))  # Rounding decides what NumPy rejects.
    refuse_at_run_unless(not is_inexact, "`binomial` is given over 2**53 trials", "draw the numbers outside")
    return drawn(rng, "binomial", size, int, np.asarray(n, int), p)


@_method
def geometric(rng, p, size=None):
    return drawn(rng, "geometric", size, int, _positive("p", _within("p", p, 1.0)))


def _between(state, least, most):
    return least + np.int64(at_most(state, np.uint64(most - least)))


@_method
def integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
    dtype = np.zeros(1, dtype).dtype
    is_wide = dtype.kind in "iu" and dtype.itemsize >= 4
    refuse_unless(is_wide, "`integers` of this dtype cannot be compiled", "draw int64, and convert it with `.astype`")
    least, most = (0, low) if high is None else (low, high)
    least, most = np.asarray(least, int), np.asarray(most, int) - (not endpoint)
    if np.any(least > most):
        raise ValueError("low > high" if endpoint else "low >= high")
    if np.any(least.astype(dtype) != least) or np.any(most.astype(dtype) != most):
        raise ValueError("a bound is out of the range of the dtype")
    return drawn(rng, _between, size, dtype, least, most)


@_method
def shuffle(rng, x):
    for i in range(len(x) - 1, 0, -1):
        j = masked(state_of(rng), i)
        if isinstance(x, np.ndarray):
            x[i], x[j] = x[j].copy(), x[i].copy()
        else:
            x[i], x[j] = x[j], x[i]


@_method
def permutation(rng, x):
    made = np.arange(x) if np.ndim(x) == 0 else np.array(x)
    shuffle(rng, made)
    return made


def _shuffle_tail(rng, items, first):
    for i in range(len(items) - 1, max(first, 1) - 1, -1):
        j = _between(state_of(rng), 0, i)
        items[i], items[j] = items[j], items[i]


def _distinct(rng, population, count):
    require(count <= population, ValueError, "Cannot take a larger sample than population when replace is False")
    if population > 10000 and count > population // 50:
        everything = np.arange(population)
        _shuffle_tail(rng, everything, population - count)
        return everything[population - count :].copy()
    chosen, is_taken = np.zeros(count, int), np.zeros(population, bool)  # Floyd's algorithm.
    for k in range(count):
        newest = population - count + k
        candidate = _between(state_of(rng), 0, newest)
        chosen[k] = newest if is_taken[candidate] else candidate
        is_taken[chosen[k]] = True
    _shuffle_tail(rng, chosen, 1)
    return chosen


@_method
def choice(rng, a, size=None, replace=True, p=None):
    population = a if np.ndim(a) == 0 else len(a)
    if p is not None:
        cause = "`choice` with both `p` and `replace=False` cannot be compiled"
        refuse_unless(replace, cause, "draw the numbers outside")
        require(len(p) == population, ValueError, "a and p must have same size")
        totals = np.cumsum(_within("p", p, np.inf))
        if abs(totals[-1] - 1.0) > (3.5e-4 if np.asarray(p).dtype == np.float32 else 1.5e-8):
            raise ValueError("Probabilities do not sum to 1")
        chosen = np.searchsorted(totals / totals[-1], random(rng, size), side="right")
    elif size is None or replace:
        chosen = integers(rng, population, size=size)
    else:
        chosen = _distinct(rng, population, int(np.prod(size))).reshape(size).copy()
    if np.ndim(a) == 0:
        return int(chosen) if size is None else chosen
    return np.asarray(a)[chosen]
