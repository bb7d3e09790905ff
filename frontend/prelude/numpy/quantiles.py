# mypy: ignore-errors
"""NumPy's quantiles and medians, from sorted rows. `overwrite_input` only permits a change, so it is ignored."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import flat, into, refuse_if, require
from satgrad.frontend.prelude.numpy.rows import each_row, inexact, reduced_shape, rows_of
from satgrad.frontend.prelude.numpy.sorting import sort


def _between(row, position, method):
    """The value at a fractional position of a sorted row."""
    if method in ("lower", "higher", "nearest"):
        return row[int((np.floor if method == "lower" else np.ceil if method == "higher" else np.rint)(position))]
    below = int(position)
    share = position - below if method == "linear" else 0.5 * (position > below)
    a, b = row[below], row[min(below + 1, len(row) - 1)]
    if method == "median":
        return np.where(position > below, (a + b) / 2, a)
    return np.where(share < 0.5, a + (b - a) * share, b - (b - a) * (1 - share))


def _quantiles(a, q, axis, keepdims, method, skips_nan):
    a, fractions = np.asarray(a) if method in ("lower", "higher", "nearest") else inexact(a), flat(q)
    require(np.all((fractions >= 0) & (fractions <= 1)), ValueError, "quantiles must be in the range [0, 1]")
    ordered = sort(rows_of(a, axis))
    dtype = np.result_type(a, q) if method == "linear" and np.ndim(q) else a.dtype
    result = np.empty((len(fractions), *ordered.shape[:-1]), dtype)

    def fill(values, row):
        count = np.sum(row == row)
        for k in range(len(fractions)):
            if len(row) == 0:
                values[k] = np.nan
            elif count == 0 or (count < len(row) and not skips_nan):
                values[k] = row[-1]  # A NaN, which takes the slope as it does in `max`.
            else:
                values[k] = _between(row[:count], fractions[k] * (count - 1), method)

    each_row(fill, np.moveaxis(result, 0, -1), ordered)
    return result.reshape(np.shape(q) + reduced_shape(a, axis, keepdims))


def _quantiles_by(a, q, axis, keepdims, method, skips_nan):
    is_known = method in ("linear", "lower", "higher", "nearest", "midpoint")
    refuse_if(not is_known, "this `method` is not supported", "use linear, lower, higher, nearest or midpoint")
    require(skips_nan or rows_of(np.asarray(a), axis).shape[-1], IndexError, "an empty axis has no quantiles")
    return _quantiles(a, q, axis, keepdims, method, skips_nan)


@defines(np.quantile)
def quantile(a, q, axis=None, out=None, overwrite_input=False, method="linear", keepdims=False):
    return into(out, _quantiles_by(a, q, axis, keepdims, method, False))


@defines(np.nanquantile)
def nanquantile(a, q, axis=None, out=None, overwrite_input=False, method="linear", keepdims=False):
    return into(out, _quantiles_by(a, q, axis, keepdims, method, True))


@defines(np.percentile)
def percentile(a, q, axis=None, out=None, overwrite_input=False, method="linear", keepdims=False):
    return into(out, _quantiles_by(a, np.divide(q, 100), axis, keepdims, method, False))


@defines(np.nanpercentile)
def nanpercentile(a, q, axis=None, out=None, overwrite_input=False, method="linear", keepdims=False):
    return into(out, _quantiles_by(a, np.divide(q, 100), axis, keepdims, method, True))


@defines(np.median)
def median(a, axis=None, out=None, overwrite_input=False, keepdims=False):
    return into(out, _quantiles(a, 0.5, axis, keepdims, "median", False))


@defines(np.nanmedian)
def nanmedian(a, axis=None, out=None, overwrite_input=False, keepdims=False):
    return into(out, _quantiles(a, 0.5, axis, keepdims, "median", True))
