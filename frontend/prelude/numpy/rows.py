# mypy: ignore-errors
"""Helpers for axes and dtypes, for the rest of the prelude. A *row* is a vector along an array's last axis."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from satgrad.frontend.libraries.numpy_intrinsics import flat, known


def each_row(action, *arrays):
    """Call an action on each row of some arrays. The recursion is on the rank, so it is traced as a nest of loops."""
    if arrays[0].ndim == 1:
        action(*arrays)
    else:
        for i in range(len(arrays[0])):
            each_row(action, *[a[i] for a in arrays])


def mapped(function, a, dtype):
    """A function of one number, applied to each element."""
    if a.ndim == 0:
        return np.asarray(function(a), dtype)

    def fill(results, row):
        for i in range(len(row)):
            results[i] = function(row[i])

    result = np.empty(a.shape, dtype)
    each_row(fill, result, a)
    return result


def with_axis(a, axis):
    """An array and an axis counted from the front. None is the only axis of the flattened array."""
    a = flat(a) if axis is None else np.asarray(a)
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def axes_of(a, axis):
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def along(axis, key):
    """A subscript for one axis."""
    return (slice(None),) * axis + (key,)


def replaced(items, place, item):
    """A tuple with one item replaced."""
    return (*items[:place], item, *items[place + 1 :])


def lying_along(vector, axis, rank):
    """A vector with new axes around it, to broadcast against an array of some rank."""
    return vector[replaced((None,) * rank, axis, slice(None))]


def rows_of(a, axis):
    """The array with the given axes moved to the end and joined into one."""
    axes = axes_of(a, axis)
    kept = a.ndim - len(axes)
    moved = np.moveaxis(a, axes, tuple(range(kept, a.ndim)))
    return moved if len(axes) == 1 else moved.flatten().reshape((*moved.shape[:kept], count_along(a, axis)))


def reduced_shape(a, axis, keepdims):
    """The shape that a reduction along some axes leaves."""
    axes, shape = axes_of(a, axis), ()
    for k, length in enumerate(a.shape):
        shape += (length,) if k not in axes else (1,) * known(keepdims, "`keepdims`")
    return shape


def count_along(a, axis):
    """How many elements a reduction along some axes combines into each result."""
    count = 1
    for k in axes_of(a, axis):
        count *= a.shape[k]
    return count


def inexact(a):
    """An array of floats. One that holds floats already keeps its precision."""
    a = np.asarray(a)
    return a if a.dtype.kind == "f" else a.astype(float)


def doubles(a):
    return np.asarray(a, float)


def as_tuple(given):
    """NumPy takes one number for a tuple of one."""
    return tuple(given) if np.ndim(given) else (given,)
