# mypy: ignore-errors
"""The elementwise functions of SciPy that are formulas. The rule files name those that are primitives."""

import math

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, is_differentiated, refuse_if, require
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.numpy.rows import doubles


@defines("scipy.special.softplus")
def softplus(x):
    return np.logaddexp(0.0, x)


@defines("scipy.special.huber")
def huber(delta, r, /):
    delta, r = doubles(delta), doubles(r)
    return np.where(delta < 0, np.inf, np.where(np.abs(r) <= delta, 0.5 * r * r, delta * (np.abs(r) - 0.5 * delta)))


@defines("scipy.special.polygamma")
def polygamma(n, x):
    return primitive("polygamma", n, x)


@defines("scipy.special.multigammaln")
def multigammaln(a, d):
    a = doubles(a)
    require(d == int(d), ValueError, "d should be a positive integer (dimension)")
    require(not np.any(a <= (d - 1) / 2), ValueError, "condition a > 0.5 * (d - 1) not met")
    total = 0.0 * np.sign(a) + d * (d - 1) / 4 * math.log(math.pi)
    for j in range(int(d)):
        total += primitive("gammaln", a - j / 2)
    return total


@defines("scipy.special.factorial")
def factorial(n, exact=False):
    refuse_if(exact, "`factorial` with `exact=True` is not supported", "use `math.factorial`")
    return np.where(doubles(n) < 0, 0.0, primitive("gamma", doubles(n) + 1))


@defines("scipy.special.comb")
def comb(N, k, *, exact=False, repetition=False):
    refuse_if(exact, "`comb` with `exact=True` is not supported", "use `math.comb`")
    N, k = doubles(N), doubles(k)
    pool = N + k - 1 if repetition else N
    return np.where((k >= 0) & (k <= pool), primitive("binom", pool, k), np.where((k == 0) & (N >= 0), 1.0, 0.0))


@defines("scipy.special.cosm1")
def cosm1(x, /):
    return -2 * np.square(np.sin(doubles(x) / 2))


@defines("scipy.special.powm1")
def powm1(x, y, /):
    x, y = doubles(x), doubles(y)
    exponent = y * np.log(x)
    power = np.where((x < 0) & np.isinf(y), np.nan, x**y)
    return np.where(np.abs(held(exponent)) < 1, np.expm1(exponent), power - 1)


def _box_cox(logarithm, power):
    """Written so that a power of 0 is no special case."""
    exponent = power * logarithm
    near = logarithm * primitive("exprel", primitive("chain", power, logarithm))
    return np.where(np.abs(held(exponent)) > 1, np.expm1(exponent) / power, near)


@defines("scipy.special.boxcox")
def boxcox(x, lmbda, /):
    return _box_cox(np.log(doubles(x)), doubles(lmbda))


@defines("scipy.special.boxcox1p")
def boxcox1p(x, lmbda, /):
    return _box_cox(np.log1p(doubles(x)), doubles(lmbda))


def _from_box_cox(y, power):
    """log1p(power * y) / power. Its series keeps the digits of the slope by a power near 0."""
    u = power * y
    series = y * (1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6)))))
    return np.where(np.abs(held(u)) < 1e-3, series, np.where(held(power) == 0, y, np.log1p(u) / power))


@defines("scipy.special.inv_boxcox")
def inv_boxcox(y, lmbda, /):
    return np.exp(_from_box_cox(doubles(y), doubles(lmbda)))


@defines("scipy.special.inv_boxcox1p")
def inv_boxcox1p(y, lmbda, /):
    return np.expm1(_from_box_cox(doubles(y), doubles(lmbda)))


@defines("scipy.special.chdtri")
def chdtri(v, p, /):
    return 2 * primitive("gammainccinv", doubles(v) / 2, p)


def _f_tail(own, other, share, rest):
    """A tail of the F distribution. Of the two shares, which add up to 1, the smaller has the more digits."""
    is_low = held(share) < 0.5
    near = primitive("betainc", own / 2, other / 2, np.where(is_low, share, 0.5))
    far = primitive("betaincc", other / 2, own / 2, np.where(is_low, 0.5, rest))
    return np.where((own > 0) & (other > 0), np.where(is_low, near, far), np.nan)


def _f_shares(dfn, dfd, x):
    odds = np.where(x < 0, np.nan, dfn * x / dfd)
    return np.where(odds == np.inf, 1.0, odds / (1 + odds)), 1 / (1 + odds)


@defines("scipy.special.fdtr")
def fdtr(dfn, dfd, x, /):
    dfn, dfd = doubles(dfn), doubles(dfd)
    below, above = _f_shares(dfn, dfd, doubles(x))
    return _f_tail(dfn, dfd, below, above)


@defines("scipy.special.fdtrc")
def fdtrc(dfn, dfd, x, /):
    dfn, dfd = doubles(dfn), doubles(dfd)
    below, above = _f_shares(dfn, dfd, doubles(x))
    return _f_tail(dfd, dfn, above, below)


@defines("scipy.special.poch")
def poch(z, m, /):
    z, m = doubles(z), doubles(m)
    if is_differentiated():
        is_pole = np.any((held(z) <= 0) & (np.floor(held(z)) == held(z)))
        refuse_if(is_pole, "`poch` has no formula for its slope at 0 or a negative integer", "write it as a product")
    return primitive("poch", z, m)
