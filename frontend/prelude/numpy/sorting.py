# mypy: ignore-errors
"""NumPy's functions that put numbers in order, or rely on their being so. NaN comes last."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import flat, known, picked, refuse_if, require
from satgrad.frontend.prelude.numpy.rows import each_row, mapped, with_axis


def _precedes(a, b):
    return (a < b) | ((b != b) & (a == a))


def _merge_sort(order, keys):
    """Fill `order` with the positions of the keys, in a stable order. No derivative passes through it."""
    n, width, merged = len(keys), 1, np.empty(len(keys), int)
    order[:] = np.arange(n)
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j = low, middle
            for k in range(low, high):
                left, right = order[min(i, n - 1)], order[min(j, n - 1)]
                takes_right = (i == middle) | ((j < high) & _precedes(keys[right], keys[left]))
                merged[k] = np.where(takes_right, right, left)
                i, j = i + ~takes_right, j + takes_right
        order[:] = merged
        width *= 2


@defines(np.argsort, method="argsort")
def argsort(a, axis=-1, kind=None, *, stable=None):
    """Every kind of sort is allowed to be stable, and this one is."""
    require(kind in (None, "quicksort", "mergesort", "heapsort", "stable"), ValueError, "unknown kind of sort")
    a, axis = with_axis(np.atleast_1d(a), axis)
    order = np.empty(a.shape, int)
    each_row(_merge_sort, np.moveaxis(order, axis, -1), np.moveaxis(a, axis, -1))
    return order


@defines(np.lexsort)
def lexsort(keys):
    require(len(keys), TypeError, "need sequence of keys with len > 0 in lexsort")
    refuse_if(np.ndim(keys[0]) != 1, "the keys of `lexsort` are not vectors", "sort each row in a loop")
    order = np.arange(len(keys[0]))
    for key in keys:
        require(np.shape(key) == order.shape, ValueError, "all keys need to be the same shape")
        order[:] = order[argsort(np.asarray(key)[order])]
    return order


@defines(np.sort)
def sort(a, axis=-1, kind=None, *, stable=None):
    a, axis = with_axis(a, axis)
    order = argsort(a, axis, kind, stable=stable)
    return picked(a, order, 0) if a.ndim == 1 else np.take_along_axis(a, order, axis)


@defines(method="sort")
def sort_in_place(a, axis=-1, kind=None, *, stable=None):
    require(axis is not None, TypeError, "an array is sorted in place along one axis")
    a[...] = sort(a, axis, kind, stable=stable)


def _check_partition(a, kth, axis, kind):
    """Only the arguments need checking, since a sorted array is partitioned at every place."""
    require(kind == "introselect", ValueError, "select kind must be 'introselect'")
    a, axis = with_axis(a, axis)
    kth, length = np.asarray(kth), a.shape[axis]
    require(not a.size or np.all((-length <= kth) & (kth < length)), ValueError, "kth is out of bounds")


@defines(np.partition)
def partition(a, kth, axis=-1, kind="introselect"):
    _check_partition(a, kth, axis, kind)
    return sort(a, axis)


@defines(np.argpartition)
def argpartition(a, kth, axis=-1, kind="introselect"):
    _check_partition(np.atleast_1d(a), kth, axis, kind)
    return argsort(a, axis)


def insertion_point(a, item, is_right):
    low, high = np.int64(0), np.int64(len(a))
    while low < high:
        middle = (low + high) >> 1
        is_beyond = ~_precedes(item, a[middle]) if is_right else _precedes(a[middle], item)
        low, high = np.where(is_beyond, middle + 1, low), np.where(is_beyond, high, middle)
    return low


@defines(np.searchsorted, method="searchsorted")
def searchsorted(a, v, side="left", sorter=None):
    require(side in ("left", "right"), ValueError, "search side must be 'left' or 'right'")
    require(np.ndim(a) == 1, ValueError, "the sorted array must be a vector")
    require(sorter is None or np.shape(sorter) == np.shape(a), ValueError, "sorter.size must equal a.size")
    table = np.asarray(a) if sorter is None else np.asarray(a)[np.asarray(sorter)]
    return mapped(lambda item: insertion_point(table, item, side == "right"), np.asarray(v), int)


@defines(np.digitize)
def digitize(x, bins, right=False):
    bins, side = np.asarray(bins), "left" if known(right, "`right`") else "right"
    is_rising = np.all(bins[:-1] <= bins[1:])
    require(is_rising or np.all(bins[:-1] >= bins[1:]), ValueError, "bins must be increasing or decreasing")
    places = searchsorted(bins[:: 1 if is_rising else -1], x, side)
    return np.where(is_rising, places, len(bins) - places)


@defines(np.interp)
def interp(x, xp, fp, left=None, right=None, period=None):
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, float)
    require(xp.ndim == fp.ndim == 1, ValueError, "the data points must be vectors")
    require(len(xp) == len(fp), ValueError, "fp and xp are not of the same length.")
    require(len(xp), ValueError, "array of sample points is empty")
    if period is not None:
        require(period != 0, ValueError, "period must be a non-zero value")
        period, order = abs(period), argsort(xp % abs(period))
        xp, fp = (xp % period)[order], fp[order]
        return interp(x % period, np.r_[xp[-1] - period, xp, xp[0] + period], np.r_[fp[-1], fp, fp[0]])

    last = insertion_point(xp, xp[-1], False)  # The last knot may be repeated. Its first copy ends the last segment.

    def at(point):
        k = min(max(min(insertion_point(xp, point, True), last), 1), len(xp) - 1)
        j = max(k - 1, 0)
        slope = (fp[k] - fp[j]) / (xp[k] - xp[j])
        y = slope * (point - xp[j]) + fp[j]
        y = np.where(np.isnan(y), slope * (point - xp[k]) + fp[k], y)  # An infinity may spoil only one of the two.
        y = np.where(np.isnan(y) & ((point == xp[j]) | ((fp[j] == fp[k]) & (point == point))), fp[j], y)
        y = np.where((np.isnan(y) | (xp[j] == xp[k])) & (point == xp[k]), fp[k], y)
        rise = slope * (point - xp[-1])
        y = np.where((point == xp[-1]) & (last < len(xp) - 1), fp[-1] + np.where(np.isnan(rise), 0.0, rise), y)
        y = np.where(point < xp[0], fp[0] if left is None else left, y)
        return np.where(point > xp[-1], fp[-1] if right is None else right, y)

    return mapped(at, x, float)


@defines(np.unique)
def unique(ar, return_index=False, return_inverse=False, return_counts=False):
    items = flat(ar)
    order = argsort(items)
    ordered, is_new = items[order], np.ones(len(items), bool)
    is_new[1:] = _precedes(ordered[:-1], ordered[1:])
    results = (ordered[is_new],)
    if known(return_index, "`return_index`"):
        results += (order[is_new],)
    if known(return_inverse, "`return_inverse`"):
        inverse = np.empty(len(items), int)
        inverse[order] = np.cumsum(is_new) - 1
        results += (inverse.reshape(np.shape(ar)),)
    if known(return_counts, "`return_counts`"):
        results += (np.diff(np.nonzero(is_new)[0], append=len(items)),)
    return results if len(results) > 1 else results[0]


@defines(np.isin)
def isin(element, test_elements, assume_unique=False, invert=False):
    """`assume_unique` only permits a shortcut."""
    candidates = flat(test_elements)
    return mapped(lambda item: np.any(candidates == item) != invert, np.asarray(element), bool)


@defines(np.union1d)
def union1d(ar1, ar2):
    return unique(np.concatenate((ar1, ar2), None))


@defines(np.intersect1d)
def intersect1d(ar1, ar2, assume_unique=False):
    distinct = np.ravel if known(assume_unique, "`assume_unique`") else unique
    both = sort(np.concatenate((distinct(ar1), distinct(ar2))))
    return both[:-1][both[1:] == both[:-1]]


@defines(np.setdiff1d)
def setdiff1d(ar1, ar2, assume_unique=False):
    items = np.ravel(ar1) if known(assume_unique, "`assume_unique`") else unique(ar1)
    return items[isin(items, ar2, invert=True)]
