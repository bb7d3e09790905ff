# mypy: ignore-errors
"""The elementwise functions of SciPy that are formulas. The rule files name those that are primitives."""

import math

import numpy as np

from satgrad.frontend.library import defines
from satgrad.frontend.numpy_intrinsics import refuse_if, require
from satgrad.frontend.numpy_ufuncs import primitive


def _reals(x):
    return np.asarray(x, float)


@defines("scipy.special.softplus")
def softplus(x):
    return np.logaddexp(0.0, x)


@defines("scipy.special.polygamma")
def polygamma(n, x):
    return primitive("polygamma", n, x)


@defines("scipy.special.loggamma")
def loggamma(x, /):
    return np.where(_reals(x) < 0, np.nan, primitive("gammaln", x))


@defines("scipy.special.multigammaln")
def multigammaln(a, d):
    a = _reals(a)
    require(d == int(d), ValueError, "d should be a positive integer (dimension)")
    require(not np.any(a <= (d - 1) / 2), ValueError, "condition a > 0.5 * (d - 1) not met")
    total = 0.0 * np.sign(a) + d * (d - 1) / 4 * math.log(math.pi)
    for j in range(int(d)):
        total += primitive("gammaln", a - j / 2)
    return total


@defines("scipy.special.factorial")
def factorial(n, exact=False):
    refuse_if(exact, "`factorial` with `exact=True` is not supported", "use `math.factorial`")
    return np.where(_reals(n) < 0, 0.0, primitive("gamma", _reals(n) + 1))


@defines("scipy.special.comb")
def comb(N, k, *, exact=False):
    refuse_if(exact, "`comb` with `exact=True` is not supported", "use `math.comb`")
    N, k = _reals(N), _reals(k)
    return np.where((k >= 0) & (k <= N), primitive("binom", N, k), 0.0)


# ---- scipy.stats.norm


def _valid(scale):
    return np.where(_reals(scale) > 0, _reals(scale), np.nan)


def _score(x, loc, scale):
    return np.subtract(x, _reals(loc)) / _valid(scale)


@defines("scipy.stats.norm.pdf")
def pdf(x, loc=0.0, scale=1.0):
    return primitive("normal_density", _score(x, loc, scale)) / _reals(scale)


@defines("scipy.stats.norm.logpdf")
def logpdf(x, loc=0.0, scale=1.0):
    return -0.5 * np.square(_score(x, loc, scale)) - 0.5 * math.log(math.tau) - np.log(_reals(scale))


@defines("scipy.stats.norm.cdf")
def cdf(x, loc=0.0, scale=1.0):
    return primitive("ndtr", _score(x, loc, scale))


@defines("scipy.stats.norm.logcdf")
def logcdf(x, loc=0.0, scale=1.0):
    return primitive("log_ndtr", _score(x, loc, scale))


@defines("scipy.stats.norm.sf")
def sf(x, loc=0.0, scale=1.0):
    return primitive("ndtr", -_score(x, loc, scale))


@defines("scipy.stats.norm.logsf")
def logsf(x, loc=0.0, scale=1.0):
    return primitive("log_ndtr", -_score(x, loc, scale))


@defines("scipy.stats.norm.ppf")
def ppf(q, loc=0.0, scale=1.0):
    return primitive("ndtri", q) * _valid(scale) + _reals(loc)
