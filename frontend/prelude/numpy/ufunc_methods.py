# mypy: ignore-errors
"""The methods that apply a ufunc along an axis, `accumulate`, `reduce` and `reduceat`, and NumPy's running totals."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import into, require
from satgrad.frontend.prelude.numpy.rows import along, each_row, reduced_shape, replaced, rows_of, with_axis


def _running_dtype(ufunc, a, dtype):
    if dtype is not None:
        return dtype
    zero = a.dtype.type(0)
    return np.sum(zero).dtype if ufunc in (np.add, np.multiply) else ufunc(zero, zero).dtype


@defines(method="accumulate", owner=np.ufunc)
def accumulate(ufunc, array, axis=0, dtype=None, out=None):
    require(ufunc.nin == 2, ValueError, "accumulate only supported for binary functions")
    require(np.ndim(array), TypeError, "cannot accumulate on a scalar")
    array = np.asarray(array)
    result = np.empty(array.shape, _running_dtype(ufunc, array, dtype))

    def scan(totals, row):
        total = totals.dtype.type(0)
        for i in range(len(row)):
            item = row[i].astype(totals.dtype)
            total = np.where(i == 0, item, ufunc(total, item).astype(totals.dtype))
            totals[i] = total

    each_row(scan, np.moveaxis(result, axis, -1), np.moveaxis(array, axis, -1))
    return into(out, result)


_REDUCTIONS = (
    *((np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max), (np.minimum, np.min)),
    *((np.logical_or, np.any), (np.logical_and, np.all)),
)


@defines(method="reduce", owner=np.ufunc)
def reduce(ufunc, array, axis=0, dtype=None, out=None, keepdims=False):
    require(ufunc.nin == 2, ValueError, "reduce only supported for binary functions")
    array = np.asarray(array, dtype)
    dtype = _running_dtype(ufunc, array, dtype)
    for own, reduction in _REDUCTIONS:
        if ufunc is own:
            return into(out, np.asarray(reduction(array, axis, keepdims=keepdims), dtype))
    if array.ndim == 0:
        return into(out, array.astype(dtype))
    rows = rows_of(array, axis)
    require(rows.shape[-1] or ufunc.identity is not None, ValueError, "zero-size array to reduction with no identity")
    result = np.empty((*rows.shape[:-1], 1), dtype)

    def fold(totals, row):
        total = np.asarray(0 if ufunc.identity is None else ufunc.identity, dtype)
        for i in range(len(row)):
            item = row[i].astype(dtype)
            total = np.where(i == 0 and ufunc.identity is None, item, ufunc(total, item).astype(dtype))
        totals[0] = total

    each_row(fold, result, rows)
    return into(out, result.reshape(reduced_shape(array, axis, keepdims)))


@defines(method="reduceat", owner=np.ufunc)
def reduceat(ufunc, array, indices, axis=0, dtype=None, out=None):
    require(np.ndim(array), TypeError, "cannot reduceat on a scalar")
    (array, axis), starts = with_axis(array, axis), np.asarray(indices)
    require(starts.ndim == 1, ValueError, "the indices must be a vector")
    require(np.all((starts >= 0) & (starts < array.shape[axis])), IndexError, "an index is out of bounds in reduceat")
    stops = np.append(starts[1:], array.shape[axis])
    result = np.empty(replaced(array.shape, axis, len(starts)), _running_dtype(ufunc, array, dtype))
    for k, start in enumerate(starts):
        result[along(axis, k)] = reduce(ufunc, array[along(axis, slice(start, max(stops[k], start + 1)))], axis, dtype)
    return into(out, result)


@defines(np.cumsum, method="cumsum")
def cumsum(a, axis=None, dtype=None, out=None):
    return accumulate(np.add, *with_axis(np.atleast_1d(a), axis), dtype, out)


@defines(np.cumprod, method="cumprod")
def cumprod(a, axis=None, dtype=None, out=None):
    return accumulate(np.multiply, *with_axis(np.atleast_1d(a), axis), dtype, out)
