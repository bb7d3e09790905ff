# mypy: ignore-errors
"""NumPy's moments and counts, and the reductions that leave out NaN."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import flat, held, into, known, refuse_if, require
from satgrad.frontend.prelude.numpy.rows import axes_of, count_along, inexact, mapped
from satgrad.frontend.prelude.numpy.sorting import insertion_point
from satgrad.frontend.prelude.numpy.ufunc_methods import cumprod, cumsum

# ---- Moments


@defines(np.var, method="var")
def var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=None, mean=None, correction=None):
    a = inexact(np.asarray(a, dtype))
    if correction is not None:
        require(ddof == 0, ValueError, "ddof and correction can't be provided simultaneously.")
        ddof = correction
    kept = {} if where is None else {"where": where}
    count = count_along(a, axis) if where is None else np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    centre = np.mean(a, axis, keepdims=True, **kept) if mean is None else mean
    squares = np.sum(np.square(a - centre), axis, keepdims=keepdims, **kept)
    return into(out, squares / np.maximum(count - ddof, 0).astype(a.dtype))


@defines(np.std, method="std")
def std(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=None, mean=None, correction=None):
    return into(out, np.sqrt(var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)))


@defines(np.ptp)
def ptp(a, axis=None, out=None, keepdims=False):
    return into(out, np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims))


@defines(np.average)
def average(a, axis=None, weights=None, returned=False, *, keepdims=False):
    a = np.asarray(a)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        total = np.asarray(count_along(a, axis), mean.dtype)
    else:
        weights, axes = np.asarray(weights), axes_of(a, axis)
        if weights.ndim != a.ndim:
            require(axis is not None, TypeError, "Axis must be specified when shapes of a and weights differ.")
            require(weights.shape == tuple(a.shape[k] for k in axes), ValueError, "the weights do not fit the axis")
            weights = np.moveaxis(weights[(..., *(None,) * (a.ndim - len(axes)))], tuple(range(len(axes))), axes)
        else:
            require(weights.shape == a.shape, TypeError if axis is None else ValueError, "the weights do not fit")
        dtype = np.result_type(inexact(a), weights)
        total = np.sum(weights, axis, dtype, keepdims=keepdims)
        require(np.all(total != 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.sum(a.astype(dtype) * weights, axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape).copy()) if known(returned, "`returned`") else mean


def _variables(x, rowvar):
    require(np.ndim(x) <= 2, ValueError, "the data has more than 2 dimensions")
    return np.atleast_2d(x) if known(rowvar, "`rowvar`") or np.ndim(x) < 2 else np.transpose(x)


def _checked_weights(weights, count):
    weights = np.asarray(weights, float)
    require(weights.shape == (count,), RuntimeError, "incompatible numbers of samples and weights")
    require(not np.any(weights < 0), ValueError, "weights cannot be negative")
    return weights


@defines(np.cov)
def cov(m, y=None, rowvar=True, bias=False, ddof=None, fweights=None, aweights=None):
    """One variable gives a number, so with one matrix the rank is decided by the run."""
    x = _variables(m, rowvar) if y is None else np.concatenate((_variables(m, rowvar), _variables(y, rowvar)))
    count, ddof = x.shape[1], int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = x - np.mean(x, 1, float, keepdims=True)
        covariance = centred @ centred.T / max(count - ddof, 0)
    else:
        repeats, trust = [np.ones(count) if w is None else _checked_weights(w, count) for w in (fweights, aweights)]
        require(np.all(repeats == np.rint(repeats)), TypeError, "fweights must be integer")
        weights = repeats * trust
        centred, total = x - average(x, 1, weights)[:, None], np.sum(weights)
        covariance = centred * weights @ centred.T / np.maximum(total - ddof * np.sum(weights * trust) / total, 0)
    if y is None and np.ndim(m) < 2:
        return covariance[0, 0]
    refuse_if(len(x) == 1, "NumPy gives a number for a matrix of one variable", "pass that variable as a vector")
    return covariance


@defines(np.corrcoef)
def corrcoef(x, y=None, rowvar=True):
    covariance = cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = np.sqrt(np.diagonal(covariance))
    correlation = covariance / spread[:, None] / spread
    # Only rounding takes it beyond 1, so clipping must not flatten it there.
    return correlation - np.where(np.abs(held(correlation)) > 1, held(correlation) - np.sign(held(correlation)), 0.0)


# ---- Leaving out NaN


def _nan_as(a, stand_in):
    a = np.asarray(a)
    return np.where(a != a, stand_in, a) if a.dtype.kind == "f" else a


def _given(**keywords):
    return {name: value for name, value in keywords.items() if value is not None}


def _numbers_among(a, where):
    return ~np.isnan(a) if where is None else ~np.isnan(a) & where


@defines(np.nansum)
def nansum(a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=None):
    return np.sum(_nan_as(a, 0), axis, dtype, out, keepdims, **_given(initial=initial, where=where))


@defines(np.nanprod)
def nanprod(a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=None):
    return np.prod(_nan_as(a, 1), axis, dtype, out, keepdims, **_given(initial=initial, where=where))


@defines(np.nancumsum)
def nancumsum(a, axis=None, dtype=None, out=None):
    return cumsum(_nan_as(a, 0), axis, dtype, out)


@defines(np.nancumprod)
def nancumprod(a, axis=None, dtype=None, out=None):
    return cumprod(_nan_as(a, 1), axis, dtype, out)


@defines(np.nanmean)
def nanmean(a, axis=None, dtype=None, out=None, keepdims=False, *, where=None):
    return np.mean(a, axis, dtype, out, keepdims, where=_numbers_among(a, where))


@defines(np.nanvar)
def nanvar(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=None):
    variance = var(a, axis, dtype, None, ddof, keepdims, where=_numbers_among(a, where))
    return into(out, np.where(np.sum(_numbers_among(a, where), axis, keepdims=keepdims) > ddof, variance, np.nan))


@defines(np.nanstd)
def nanstd(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=None):
    return into(out, np.sqrt(nanvar(a, axis, dtype, None, ddof, keepdims, where=where)))


def _nan_extreme(reduction, worst, a, axis, keepdims):
    best = reduction(_nan_as(a, worst), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, best) if best.dtype.kind == "f" else best


@defines(np.nanmax)
def nanmax(a, axis=None, out=None, keepdims=False):
    return into(out, _nan_extreme(np.max, -np.inf, a, axis, keepdims))


@defines(np.nanmin)
def nanmin(a, axis=None, out=None, keepdims=False):
    return into(out, _nan_extreme(np.min, np.inf, a, axis, keepdims))


@defines(np.nanargmax)
def nanargmax(a, axis=None, out=None, *, keepdims=False):
    require(not np.any(np.all(np.isnan(a), axis)), ValueError, "All-NaN slice encountered")
    return np.argmax(_nan_as(a, -np.inf), axis, out, keepdims=keepdims)


@defines(np.nanargmin)
def nanargmin(a, axis=None, out=None, *, keepdims=False):
    require(not np.any(np.all(np.isnan(a), axis)), ValueError, "All-NaN slice encountered")
    return np.argmin(_nan_as(a, np.inf), axis, out, keepdims=keepdims)


# ---- Counts


@defines(np.bincount)
def bincount(x, /, weights=None, minlength=0):
    x = np.asarray(x)
    require(x.dtype.kind != "f", TypeError, "cannot count floats")
    require(x.ndim == 1, ValueError, "the object to count must be a vector")
    require(np.min(x, initial=0) >= 0 and minlength >= 0, ValueError, "bins and `minlength` must not be negative")
    require(weights is None or np.shape(weights) == x.shape, ValueError, "the weights and list differ in length")
    counts = np.zeros(max(int(np.max(x.astype(int), initial=-1)) + 1, minlength), int if weights is None else float)
    np.add.at(counts, x.astype(int), 1 if weights is None else weights)
    return counts


def _even_edges(a, count, bounds):
    require(count > 0, ValueError, "`bins` must be positive, when an integer")
    if bounds is None:
        bounds = (np.min(a), np.max(a)) if len(a) else (0, 1)
    low, high = bounds
    require(np.isfinite(low) and np.isfinite(high) and low <= high, ValueError, "the range is not finite and rising")
    return np.linspace(low - 0.5 * (low == high), high + 0.5 * (low == high), count + 1)


def _even_places(edges, a):
    """How many edges each number has passed. Evenly spaced ones allow a guess, which only rounding makes wrong."""
    low, last = edges[0], len(edges) - 1
    scale = last / (edges[-1] - low)

    def place(item):
        guess = np.minimum(np.maximum(held((item - low) * scale).astype(int), 0), last - 1)
        if (edges[guess] <= item) & (item < edges[guess + 1]):
            return guess + 1
        return insertion_point(edges, item, True) - (item == edges[-1])

    return mapped(place, a, int)


@defines(np.histogram)
def histogram(a, bins=10, range=None, density=None, weights=None):
    refuse_if(isinstance(bins, str), "bins cannot be chosen by name", "give their number, or their edges")
    require(weights is None or np.shape(weights) == np.shape(a), ValueError, "weights should have the same shape as a")
    a = flat(a)
    edges = np.array(bins) if np.ndim(bins) else _even_edges(a, bins, range)
    require(np.all(edges[:-1] <= edges[1:]), ValueError, "`bins` must increase monotonically, when an array")
    weights = 1 if weights is None else flat(weights)
    counts = np.zeros(len(edges) + 1, np.result_type(weights))
    places = np.searchsorted(edges, a, "right") - (a == edges[-1]) if np.ndim(bins) else _even_places(edges, a)
    np.add.at(counts, places, weights)
    counts, is_density = counts[1:-1], density is not None and known(density, "`density`")
    return counts / np.diff(edges) / np.sum(counts) if is_density else counts, edges
