# mypy: ignore-errors
"""The distributions of `scipy.stats`.

Most are traced from SciPy's own formulas: see `generic_distributions.py`. A class here with a lower-case name has
formulas that come first, because SciPy's are compiled, or lose a derivative in a tail or at an end of a range. It gives
them for the standard form, such as `_logpdf` and `_cdf`. The base classes apply the location and the scale, and handle
points outside the support and invalid parameters.
"""

import functools
import math

import numpy as np

from satgrad.frontend.core.refusals import is_certain, may_squeeze, refuse, refuse_at_run_unless
from satgrad.frontend.libraries.distribution_intrinsics import member, parameters, with_facts
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.scipy import tails
from satgrad.frontend.prelude.scipy.multivariate import LOG_TAU, log_densities, log_densities_in_range


def _reals(x):
    return np.asarray(x, float)


def _gammaln(x):
    return primitive("gammaln", x)


def _xlogy(x, y):
    return primitive("xlogy", x, y)


def _xlog1py(x, y):
    return primitive("xlog1py", x, y)


def _lacks(name):
    refuse(f"`{name}` of this distribution cannot be compiled", "write out its formula; draw from a `Generator`")


def call_method(owner, name, /, *args, **keywords):
    return getattr(owner, name)(*args, **keywords)


class Family:
    """A distribution that is not frozen. Its `facts` are one constant, so that they stay together if paths meet."""

    def __init__(self, facts):
        self.facts = facts

    def __call__(self, *args, **keywords):
        with_facts(lambda original, *_: len(parameters(original, *args, **keywords)), self.facts)
        return Frozen(functools.partial(call_frozen, self, *args, **keywords))

    freeze = __call__

    def __getattr__(self, name):
        return with_facts(functools.partial(_attribute, name), self.facts)


def _attribute(name, original, kind, written):
    """The methods that are `written` in a distribution's class here, its `kind`, come before SciPy's."""
    if name in written:
        return _unfrozen(kind, name)
    found = member(original, name)
    # Called from this module, SciPy's formulas may make NaNs and drop them.
    return (lambda *args, **keywords: found(*args, **keywords)) if callable(found) else found


def _unfrozen(kind, name):
    """`norm.pdf(x, 1, 2)` is `norm(1, 2).pdf(x)`."""

    def method(*args, **keywords):
        point = args[0] if args else keywords.pop("q" if name == "ppf" else kind.variable)
        return getattr(kind(*args[1:], **keywords), name)(point)

    return method


_WHEN_FROZEN = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_WHEN_FROZEN += ("interval", "mean", "median", "std", "support", "var")


def call_frozen(family, /, *args, _method, _point, **keywords):
    return getattr(family, _method)(*_point, *args, **keywords)


class Frozen:
    def __init__(self, call):
        self.call = call

    def __getattr__(self, name):
        if name not in _WHEN_FROZEN:
            _lacks(name)
        return lambda *point, **named: self.call(_method=name, _point=(*point, *named.values()))


class MultivariateFamily:
    def __init__(self, kind):
        self.kind = kind

    def __call__(self, *args, **keywords):
        return self.kind(*args, **keywords)

    def __getattr__(self, name):
        return _unfrozen(self.kind, name) if name in ("pdf", "logpdf") else _lacks(name)


class Deferred:
    """A multivariate distribution that was frozen outside the compiled code."""

    def __init__(self, freeze):
        self.freeze = freeze

    def __getattr__(self, name):
        return getattr(self.freeze(), name)


class Distribution:
    variable = "x"

    def __getattr__(self, name):
        _lacks(name.lstrip("_"))


class Univariate(Distribution):
    """A distribution of one number. Its methods with an underscore take a standardised value within the support."""

    def _place(self, loc, scale, is_valid=True, lowest=-np.inf, highest=np.inf):
        self.loc, self.scale, self.lowest, self.highest = _reals(loc), _reals(scale), lowest, highest
        self.is_valid = is_valid & (self.scale > 0)

    def _score(self, x):
        return (_reals(x) - self.loc) / self.scale

    def _within(self, z, inside, below, above):
        chosen = np.where(z < self.lowest, below, np.where(z > self.highest, above, inside))
        return np.where(self.is_valid, chosen, np.nan)

    def _tail(self, function, x, below, above):
        z = self._score(x)
        return self._within(z, function(z), below, above)

    def cdf(self, x):
        return self._tail(self._cdf, x, 0.0, 1.0)

    def sf(self, x):
        return self._tail(self._sf, x, 1.0, 0.0)

    def logcdf(self, x):
        return self._tail(self._logcdf, x, -np.inf, 0.0)

    def logsf(self, x):
        return self._tail(self._logsf, x, 0.0, -np.inf)

    # A subclass whose tails can underflow gives these: see `tails.py`.
    _far_logcdf = _far_logsf = None
    _tail_weight = 1.0

    def _logcdf(self, z):
        far = None if self._far_logcdf is None else lambda: self._far_logcdf(z)
        return tails.log_of_tail(self._cdf(z), self._sf(z), far, self._tail_weight)

    def _logsf(self, z):
        far = None if self._far_logsf is None else lambda: self._far_logsf(z)
        return tails.log_of_tail(self._sf(z), self._cdf(z), far, self._tail_weight)


def _power_over_exp(z, exponent, first, second=0.0):
    return primitive("power_over_exp", z, exponent, first, second)


def _powers_over_exp(x, rising, falling, logarithm):
    """x ** rising * (1 - x) ** falling / exp(logarithm), written as a power of the distance to the nearer end."""
    is_low = tails.constant(x) < 0.5
    z = np.where(is_low, x, 1 - x)
    far = _xlog1py(np.where(is_low, falling, rising), -z)
    return _power_over_exp(z, np.where(is_low, rising, falling), logarithm, -far)


def _cancels(size):
    """Whether `gammaln` of this size loses enough digits to call for the slower `beta_density`."""
    return np.any(tails.constant(size) > 500)


class Continuous(Univariate):
    def logpdf(self, x):
        z = self._score(x)
        return self._within(z, self._logpdf(z) - np.log(self.scale), -np.inf, -np.inf)

    def pdf(self, x):
        z = self._score(x)
        return self._within(z, self._pdf(z) / self.scale, 0.0, 0.0)

    def _pdf(self, z):
        return np.exp(self._logpdf(z))

    def ppf(self, q):
        q = _reals(q)
        return np.where(self.is_valid & (q >= 0) & (q <= 1), self._ppf(q) * self.scale + self.loc, np.nan)


class Symmetric(Continuous):
    def __init__(self, loc=0.0, scale=1.0):
        self._place(loc, scale)

    def _sf(self, z):
        return self._cdf(-z)

    def _logsf(self, z):
        return self._logcdf(-z)


# ---- On the whole line


class norm(Symmetric):
    def _logpdf(self, z):
        return -0.5 * np.square(z) - 0.5 * LOG_TAU

    def _pdf(self, z):
        return primitive("normal_density", z)

    def _cdf(self, z):
        return primitive("ndtr", z)

    def _logcdf(self, z):
        return primitive("log_ndtr", z)

    def _ppf(self, q):
        return primitive("ndtri", q)


class t(Symmetric):
    def __init__(self, df, loc=0.0, scale=1.0):
        self.df = _reals(df)
        self._place(loc, scale, self.df > 0)

    def _logpdf(self, z):
        df = self.df
        finite = np.log(primitive("poch", df / 2, 0.5) / np.sqrt(df) / math.sqrt(math.pi))
        finite = finite - (df + 1) / 2 * np.log1p(z * z / df)
        return np.where(df == np.inf, norm()._logpdf(z), finite)

    def _cdf(self, z):
        return primitive("stdtr", self.df, z)

    def _far_logcdf(self, z):
        return tails.far_lower_t(self.df, z)


class cauchy(Symmetric):
    def _logpdf(self, z):
        return -math.log(math.pi) - 2 * np.log(np.hypot(1.0, z))

    def _cdf(self, z):
        return np.arctan2(1.0, -z) / np.pi

    def _far_logcdf(self, z):
        return -np.log(-z)


class laplace(Symmetric):
    def _logpdf(self, z):
        return -np.abs(z) - math.log(2)

    def _cdf(self, z):
        return np.where(z > 0, 1 - 0.5 * np.exp(-z), 0.5 * np.exp(z))

    def _far_logcdf(self, z):
        return z


class logistic(Symmetric):
    def _logpdf(self, z):
        return primitive("log_expit", z) + primitive("log_expit", -z)

    def _cdf(self, z):
        return primitive("logistic", z)

    def _logcdf(self, z):
        return primitive("log_expit", z)

    def _ppf(self, q):
        return primitive("logit", q)


# ---- On the positive numbers


class lognorm(Continuous):
    def __init__(self, s, loc=0.0, scale=1.0):
        self.s = _reals(s)
        self._place(loc, scale, self.s > 0, 0.0)

    def _logpdf(self, z):
        return np.where(z == 0, -np.inf, norm()._logpdf(np.log(z) / self.s) - np.log(self.s * z))

    def _cdf(self, z):
        return primitive("ndtr", np.log(z) / self.s)

    def _sf(self, z):
        return primitive("ndtr", -np.log(z) / self.s)

    def _logcdf(self, z):
        return primitive("log_ndtr", np.log(z) / self.s)

    def _logsf(self, z):
        return primitive("log_ndtr", -np.log(z) / self.s)

    def _ppf(self, q):
        return np.exp(self.s * primitive("ndtri", q))


class expon(Continuous):
    def __init__(self, loc=0.0, scale=1.0):
        self._place(loc, scale, lowest=0.0)

    def _logpdf(self, z):
        return -z

    def _logsf(self, z):
        return -z

    def _cdf(self, z):
        return -np.expm1(self._logsf(z))

    def _sf(self, z):
        return np.exp(self._logsf(z))

    def _ppf(self, q):
        return -np.log1p(-q)


class weibull_min(expon):
    def __init__(self, c, loc=0.0, scale=1.0):
        self.c = _reals(c)
        self._place(loc, scale, self.c > 0, 0.0)

    def _logpdf(self, z):
        return np.log(self.c) + _xlogy(self.c - 1, z) - z**self.c

    def _pdf(self, z):
        return self.c * _power_over_exp(z, self.c - 1, z**self.c)

    def _logsf(self, z):
        return -(z**self.c)

    def _far_logcdf(self, z):
        return self.c * np.log(z)

    def _ppf(self, q):
        return (-np.log1p(-q)) ** (1 / self.c)


class gamma(Continuous):
    def __init__(self, a, loc=0.0, scale=1.0):
        self.a = self._tail_weight = _reals(a)
        self._place(loc, scale, self.a > 0, 0.0)

    def _logpdf(self, z):
        return _xlogy(self.a - 1, z) - z - _gammaln(self.a)

    def _pdf(self, z):
        return _power_over_exp(z, self.a - 1, z, _gammaln(self.a))

    def _cdf(self, z):
        return primitive("gammainc", self.a, z)

    def _sf(self, z):
        return primitive("gammaincc", self.a, z)

    def _far_logcdf(self, z):
        return tails.far_lower_gamma(self.a, z)

    def _far_logsf(self, z):
        return tails.far_upper_gamma(self.a, z)


class chi2(gamma):
    def __init__(self, df, loc=0.0, scale=1.0):
        super().__init__(_reals(df) / 2, loc, 2 * _reals(scale))


class invgamma(gamma):
    def _logpdf(self, z):
        return np.where(z == 0, -np.inf, -(self.a + 1) * np.log(z) - _gammaln(self.a) - 1 / z)

    def _pdf(self, z):
        return np.exp(self._logpdf(z))

    def _cdf(self, z):
        return super()._sf(1 / z)

    def _sf(self, z):
        return super()._cdf(1 / z)

    def _far_logcdf(self, z):
        return super()._far_logsf(1 / z)

    def _far_logsf(self, z):
        return super()._far_logcdf(1 / z)


# ---- On an interval


class beta(Continuous):
    def __init__(self, a, b, loc=0.0, scale=1.0):
        self.a, self.b = _reals(a), _reals(b)
        self._place(loc, scale, (self.a > 0) & (self.b > 0), 0.0, 1.0)
        self._tail_weight = np.minimum(self.a, self.b)

    def _logpdf(self, z):
        return _xlogy(self.a - 1, z) + _xlog1py(self.b - 1, -z) - primitive("betaln", self.a, self.b)

    def _pdf(self, z):
        if _cancels(self.a + self.b):
            return primitive("beta_density", self.a, self.b, z)
        return _powers_over_exp(z, self.a - 1, self.b - 1, primitive("betaln", self.a, self.b))

    def _cdf(self, z):
        return primitive("betainc", self.a, self.b, z)

    def _sf(self, z):
        return primitive("betaincc", self.a, self.b, z)

    def _far_logcdf(self, z):
        return tails.far_lower_beta(self.a, self.b, z)

    def _far_logsf(self, z):
        return tails.far_upper_beta(self.a, self.b, z)


# ---- On the whole numbers


class Discrete(Univariate):
    variable = "k"

    def logpmf(self, k):
        k = self._score(k)
        return self._within(k, np.where(np.floor(k) < k, -np.inf, self._logpmf(k)), -np.inf, -np.inf)

    def pmf(self, k):
        k = self._score(k)
        return self._within(k, np.where(np.floor(k) < k, 0.0, self._pmf(k)), 0.0, 0.0)


class poisson(Discrete):
    def __init__(self, mu, loc=0):
        self.mu = _reals(mu)
        self._place(loc, 1.0, self.mu >= 0, 0.0)

    def _logpmf(self, k):
        return _xlogy(k, self.mu) - _gammaln(k + 1) - self.mu

    def _pmf(self, k):
        return _power_over_exp(self.mu, k, _gammaln(k + 1), self.mu)

    def _gamma_tail(self, name, k):
        # At a rate of 0, SciPy 1.15's functions overlook a count that is NaN. So the rate is made NaN too.
        return primitive(name, np.floor(k) + 1, self.mu + np.where(np.isnan(k), np.nan, 0.0))

    def _cdf(self, k):
        return self._gamma_tail("gammaincc", k)

    def _sf(self, k):
        return self._gamma_tail("gammainc", k)

    def _far_logcdf(self, k):
        return tails.far_upper_gamma(np.floor(k) + 1, self.mu)

    def _far_logsf(self, k):
        return tails.far_lower_gamma(np.floor(k) + 1, self.mu)


class binom(Discrete):
    def __init__(self, n, p, loc=0):
        self.n, self.p = _reals(n), _reals(p)
        self._place(loc, 1.0, (self.n >= 0) & (np.floor(self.n) == self.n) & (self.p >= 0) & (self.p <= 1), 0.0, self.n)

    def _log_choices(self, k):
        return _gammaln(self.n + 1) - (_gammaln(k + 1) + _gammaln(self.n - k + 1))

    def _logpmf(self, k):
        return self._log_choices(k) + _xlogy(k, self.p) + _xlog1py(self.n - k, -self.p)

    def _pmf(self, k):
        if _cancels(self.n):
            return primitive("beta_density", k + 1, self.n - k + 1, self.p) / (self.n + 1)
        return _powers_over_exp(self.p, k, self.n - k, -self._log_choices(k))

    def _successes(self, k):
        """More than k succeed if the (k + 1)th smallest of n uniform draws, which is this beta variate, is below p."""
        return beta(np.floor(k) + 1, np.floor(self.n) - np.floor(k))

    def _cdf(self, k):
        return np.where(k >= self.n, 1.0, self._successes(k)._sf(self.p))

    def _sf(self, k):
        return np.where(k >= self.n, 0.0, self._successes(k)._cdf(self.p))

    def _logcdf(self, k):
        return np.where(k >= self.n, 0.0, self._successes(k)._logsf(self.p))

    def _logsf(self, k):
        return np.where(k >= self.n, -np.inf, self._successes(k)._logcdf(self.p))


class bernoulli(binom):
    def __init__(self, p, loc=0):
        super().__init__(1, p, loc)

    def _pmf(self, k):
        return k * self.p + (1 - k) * (1 - self.p)


class nbinom(Discrete):
    def __init__(self, n, p, loc=0):
        self.n, self.p = _reals(n), _reals(p)
        self._place(loc, 1.0, (self.n > 0) & (self.p > 0) & (self.p <= 1), 0.0)

    def _log_choices(self, k):
        return _gammaln(self.n + k) - _gammaln(k + 1) - _gammaln(self.n)

    def _logpmf(self, k):
        return self._log_choices(k) + self.n * np.log(self.p) + _xlog1py(k, -self.p)

    def _pmf(self, k):
        if _cancels(self.n + k):
            return self.p * primitive("beta_density", self.n, k + 1, self.p) / (self.n + k)
        return _powers_over_exp(self.p, self.n, k, -self._log_choices(k))

    def _cdf(self, k):
        return beta(self.n, np.floor(k) + 1)._cdf(self.p)

    def _sf(self, k):
        return beta(self.n, np.floor(k) + 1)._sf(self.p)

    def _logcdf(self, k):
        return beta(self.n, np.floor(k) + 1)._logcdf(self.p)

    def _logsf(self, k):
        return beta(self.n, np.floor(k) + 1)._logsf(self.p)


class geom(nbinom):
    """One more than the number of failures before the first success."""

    def __init__(self, p, loc=0):
        super().__init__(1, p, _reals(loc) + 1)

    def _logpmf(self, k):
        return _xlog1py(k, -self.p) + np.log(self.p)

    def _pmf(self, k):
        return self.p * np.where(tails.constant(self.p) < 0.5, np.exp(_xlog1py(k, -self.p)), (1 - self.p) ** k)

    def _logsf(self, k):
        return (np.floor(k) + 1) * np.log1p(-self.p)


# ---- Of vectors


class multivariate_normal(Distribution):
    """The multivariate normal distribution. As in SciPy, only the lower triangle of the covariance is read."""

    def __init__(self, mean=None, cov=1.0, allow_singular=None, seed=None):
        # A default of False would be an input of the kernel, which would then hold both densities.
        cov = np.asarray(1.0 if cov is None else cov, float)
        self.is_scalar = cov.ndim < 2 if mean is None else np.ndim(mean) == 0
        if mean is None:
            mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
        self.centre = np.atleast_1d(np.asarray(mean, float))
        size = len(self.centre)
        if self.centre.ndim != 1 or cov.shape != (size,) * cov.ndim:
            raise ValueError("the mean must be a vector, and the covariance must match it")
        self.covariance, self.allow_singular = cov if cov.ndim == 2 else cov * np.eye(size), allow_singular

    def _log_densities(self, points):
        densities = log_densities_in_range if self.allow_singular else log_densities
        return densities(points - self.centre, self.covariance)

    def logpdf(self, x):
        x = np.asarray(x, float)
        if x.ndim > 2:
            refuse("`multivariate_normal` is given neither a point nor rows of points", "reshape them into rows")
        if x.ndim == 2 or (x.ndim == 1 and self.is_scalar):
            if is_certain(len(x) == 1):
                return self._log_densities(x[0])
            densities = self._log_densities(x if x.ndim == 2 else x[:, None])
            if may_squeeze():
                return densities[0] if len(x) == 1 else densities
            cause = "SciPy gives a number for one row of points, where this program needs one rank for any rows"
            refuse_at_run_unless(len(x) != 1, cause, "pass that point itself, or wrap the result in `np.atleast_1d`")
            return densities
        is_ambiguous = x.ndim == 1 and len(self.centre) == 1 and len(x) != 1
        refuse_at_run_unless(not is_ambiguous, "`multivariate_normal` has only one dimension", "use `norm`")
        return self._log_densities(x)

    def pdf(self, x):
        return np.exp(self.logpdf(x))


FAMILIES = {name: cls for name, cls in globals().items() if isinstance(cls, type) and name.islower()}
