# mypy: ignore-errors
"""The public methods of `rv_continuous` and `rv_discrete`, around each distribution's own formulas.

SciPy gathers the points that lie within the support, and scatters what a formula such as `_logpdf` gives for them.
Here the formula is applied to every point, and the result is chosen afterwards, so that it fuses with its neighbours.
A subclass that overrides a public method is traced as it is.
"""

import numpy as np

from satgrad.frontend.core.refusals import refuse, refuse_at_run_unless
from satgrad.frontend.libraries.distribution_intrinsics import differentiates, parameters
from satgrad.frontend.libraries.sources import replaces
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.scipy import tails


def _refuse_flat_band(self, class_name, shapes, width):
    """Within a band around a shape of 0, some of SciPy's formulas give their limit. Its slope of 0 is no tie."""
    if differentiates(self, class_name):
        cause = "SciPy's formula does not depend on a shape that is so close to 0, so its slope would be lost"
        is_flat = np.any(np.abs(tails.constant(shapes[0])) < width)
        refuse_at_run_unless(not is_flat, cause, "move the shape away from 0, or use the limiting distribution")


def _parsed(self, args, keywords):
    """The shapes, the location, the scale, and whether they are valid."""
    shapes, loc, scale = parameters(self, *args, **keywords)
    shapes, scale = tuple([np.asarray(x, float) for x in shapes]), np.asarray(scale, float)
    _refuse_flat_band(self, "pearson3_gen", shapes, 1.6e-5)
    return shapes, np.asarray(loc, float), scale, np.logical_and(self._argcheck(*shapes), scale > 0)


def _as_vectors(operands):
    """SciPy's formulas are written for vectors of one length."""
    arrays = np.broadcast_arrays(*operands)
    return [x if np.ndim(x) == 1 else np.ravel(x) for x in arrays], np.shape(arrays[0])


def _applied(formula, *operands):
    vectors, shape = _as_vectors(operands)
    return np.reshape(np.broadcast_to(formula(*vectors), vectors[0].shape), shape)


def _if_valid(self, is_valid, result):
    return np.where(is_valid, result, self.badvalue)


def _probability(p):
    return np.where(tails.constant(p) < 0, 0.0, np.where(tails.constant(p) > 1, 1.0, p))


# ---- Continuous


@replaces("rv_continuous.pdf")
def pdf(self, x, *args, **kwds):
    shapes, loc, scale, is_valid = _parsed(self, args, kwds)
    z = (np.asarray(x, float) - loc) / scale
    density = np.where(self._support_mask(z, *shapes), _applied(self._pdf, z, *shapes) / scale, 0.0)
    return _if_valid(self, is_valid & ~np.isnan(z), density)


@replaces("rv_continuous.logpdf")
def logpdf(self, x, *args, **kwds):
    shapes, loc, scale, is_valid = _parsed(self, args, kwds)
    z = (np.asarray(x, float) - loc) / scale
    density = np.where(self._support_mask(z, *shapes), _applied(self._logpdf, z, *shapes) - np.log(scale), -np.inf)
    return _if_valid(self, is_valid & ~np.isnan(z), density)


def _tail(self, formula, below, above, x, args, keywords):
    shapes, loc, scale, is_valid = _parsed(self, args, keywords)
    z, (lowest, highest) = (np.asarray(x, float) - loc) / scale, self._get_support(*shapes)
    tail = np.where(z <= lowest, below, np.where(z >= highest, above, _applied(formula, z, *shapes)))
    return _if_valid(self, is_valid & ~np.isnan(z), tail)


@replaces("rv_continuous.cdf")
def cdf(self, x, *args, **kwds):
    return _tail(self, self._cdf, 0.0, 1.0, x, args, kwds)


@replaces("rv_continuous.sf")
def sf(self, x, *args, **kwds):
    return _tail(self, self._sf, 1.0, 0.0, x, args, kwds)


@replaces("rv_continuous.logcdf")
def logcdf(self, x, *args, **kwds):
    return _tail(self, self._logcdf, -np.inf, 0.0, x, args, kwds)


@replaces("rv_continuous.logsf")
def logsf(self, x, *args, **kwds):
    return _tail(self, self._logsf, 0.0, -np.inf, x, args, kwds)


@replaces("rv_continuous._logcdf")
def standard_logcdf(self, x, *shapes):
    """SciPy compares with the median, for which there may be no formula."""
    return tails.log_of_tail(self._cdf(x, *shapes), self._sf(x, *shapes))


@replaces("rv_continuous._logsf")
def standard_logsf(self, x, *shapes):
    return tails.log_of_tail(self._sf(x, *shapes), self._cdf(x, *shapes))


@replaces("rv_continuous._cdf")
def integrated_density(self, x, *shapes):
    refuse("SciPy integrates the density of this distribution numerically", "sum it over the nodes of `leggauss`")


@replaces("rv_generic._ppf")
def solved_quantile(self, q, *shapes):
    refuse("SciPy solves numerically for the quantiles of this distribution", "solve for them inside `sg.implicit`")


def _quantile(self, formula, bottom, gap, q, args, keywords):
    """`bottom` is the probability that gives the lower end of the support, less the `gap`."""
    shapes, loc, scale, is_valid = _parsed(self, args, keywords)
    q, (lowest, highest) = np.asarray(q, float), self._get_support(*shapes)
    z = np.where(q == bottom, lowest - gap, np.where(q == 1 - bottom, highest, _applied(formula, q, *shapes)))
    return _if_valid(self, is_valid & (q >= 0) & (q <= 1), z * scale + loc)


@replaces("rv_continuous.ppf")
def ppf(self, q, *args, **kwds):
    return _quantile(self, self._ppf, 0, 0, q, args, kwds)


@replaces("rv_continuous.isf")
def isf(self, q, *args, **kwds):
    return _quantile(self, self._isf, 1, 0, q, args, kwds)


@replaces("_log_gauss_mass")
def log_normal_mass(a, b):
    """The logarithm of the normal distribution's mass between two points, for which SciPy uses complex numbers."""
    is_right = tails.constant(a) > 0
    low, high = np.where(is_right, -b, a), np.where(is_right, -a, b)
    upper = primitive("log_ndtr", high)
    in_tail = upper + np.log(-np.expm1(primitive("log_ndtr", low) - upper))
    return np.where(tails.constant(high) <= 0, in_tail, np.log1p(-primitive("ndtr", low) - primitive("ndtr", -high)))


# ---- Discrete


def _mass(self, formula, outside, k, args, keywords):
    shapes, loc, _, is_valid = _parsed(self, args, keywords)
    k, (lowest, highest) = np.asarray(k, float) - loc, self._get_support(*shapes)
    is_possible = (k >= lowest) & (k <= highest) & self._nonzero(k, *shapes)
    return _if_valid(self, is_valid & ~np.isnan(k), np.where(is_possible, _applied(formula, k, *shapes), outside))


@replaces("rv_discrete.pmf")
def pmf(self, k, *args, **kwds):
    return _mass(self, lambda *given: _probability(self._pmf(*given)), 0.0, k, args, kwds)


@replaces("rv_discrete.logpmf")
def logpmf(self, k, *args, **kwds):
    return _mass(self, self._logpmf, -np.inf, k, args, kwds)


def _steps(self, formula, below, above, k, args, keywords):
    shapes, loc, _, is_valid = _parsed(self, args, keywords)
    k, (lowest, highest) = np.asarray(k, float) - loc, self._get_support(*shapes)
    is_below, is_above = (k < lowest) | (k == -np.inf), k >= highest
    # A formula may count up to its point, so it is given none outside the support.
    inside = _applied(formula, np.where(is_valid & ~is_below & (k < highest), k, 0.0), *shapes)
    return _if_valid(self, is_valid & ~np.isnan(k), np.where(is_below, below, np.where(is_above, above, inside)))


@replaces("rv_discrete.cdf")
def discrete_cdf(self, k, *args, **kwds):
    return _steps(self, lambda *given: _probability(self._cdf(*given)), 0.0, 1.0, k, args, kwds)


@replaces("rv_discrete.sf")
def discrete_sf(self, k, *args, **kwds):
    return _steps(self, lambda *given: _probability(self._sf(*given)), 1.0, 0.0, k, args, kwds)


@replaces("rv_discrete.logcdf")
def discrete_logcdf(self, k, *args, **kwds):
    return _steps(self, self._logcdf, -np.inf, 0.0, k, args, kwds)


@replaces("rv_discrete.logsf")
def discrete_logsf(self, k, *args, **kwds):
    return _steps(self, self._logsf, 0.0, -np.inf, k, args, kwds)


@replaces("rv_discrete._cdf")
def summed_masses(self, x, *shapes):
    (points, *vectors), shape = _as_vectors((x, *shapes))
    totals = np.zeros(len(points))
    for i in range(len(points)):
        own = [vector[i] for vector in vectors]
        lowest = self._get_support(*own)[0]
        if lowest <= points[i]:
            totals[i] = np.sum(_applied(self._pmf, np.arange(int(lowest), int(np.floor(points[i])) + 1.0), *own))
    return np.reshape(totals, shape)


@replaces("rv_discrete.ppf")
def discrete_ppf(self, q, *args, **kwds):
    return _quantile(self, self._ppf, 0, 1, q, args, kwds)


@replaces("rv_discrete.isf")
def discrete_isf(self, q, *args, **kwds):
    return _quantile(self, self._isf, 1, 1, q, args, kwds)


# ---- Summaries


@replaces("rv_generic.support")
def support(self, *args, **kwargs):
    shapes, loc, scale, is_valid = _parsed(self, args, kwargs)
    return tuple([_if_valid(self, is_valid, end * scale + loc) for end in self._get_support(*shapes)])


@replaces("rv_generic._munp")
def integrated_moment(self, n, *shapes):
    refuse("SciPy finds the moments of this distribution numerically", "sum over the nodes of `leggauss`")


def _mean_and_variance(self, letter, shapes):
    mean, variance, _, _ = self._stats(*shapes, moments=letter) if self._stats_has_moments else self._stats(*shapes)
    if letter == "v" and variance is not None:
        return variance
    mean = self._munp(1, *shapes) if mean is None else mean
    return mean if letter == "m" else np.where(np.isinf(mean), np.inf, self._munp(2, *shapes) - mean**2)


def _moment(self, letter, args, keywords):
    shapes, loc, scale, is_valid = _parsed(self, args, keywords)
    _refuse_flat_band(self, "genextreme_gen", shapes, 1e-7)
    standard = _applied(lambda _, *vectors: _mean_and_variance(self, letter, vectors), 0.0, *shapes)
    return _if_valid(self, is_valid & (loc == loc), standard * scale + loc if letter == "m" else standard * scale**2)


@replaces("rv_generic.mean")
def mean(self, *args, **kwds):
    return _moment(self, "m", args, kwds)


@replaces("rv_generic.var")
def var(self, *args, **kwds):
    return _moment(self, "v", args, kwds)


@replaces("rv_generic.std")
def std(self, *args, **kwds):
    return np.sqrt(var(self, *args, **kwds))


@replaces("rv_generic.rvs")
def rvs(self, *args, **kwds):
    refuse("`rvs` of this distribution cannot be compiled", "draw from a `Generator`")
