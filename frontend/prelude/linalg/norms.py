# mypy: ignore-errors
"""NumPy's norms. They are scaled, so that they overflow or underflow only if the result does."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, require
from satgrad.frontend.prelude.linalg.solvers import scipy_operand
from satgrad.frontend.prelude.numpy.rows import axes_of, inexact, reduced_shape, rows_of

# Squares that sum to more than _LARGE, or to less than its inverse, are summed again in other units.
_LARGE, _UNIT = 2.0**900, 2.0**600


def _euclidean(x, axis, keepdims):
    rough = np.sum(np.square(held(x)), axis, keepdims=keepdims)  # The norm does not depend on the units.
    scale = np.where(rough > _LARGE, 1 / _UNIT, np.where(rough < 1 / _LARGE, _UNIT, 1.0))
    lined_up = np.reshape(scale, reduced_shape(x, axis, True)) if np.ndim(scale) else scale
    return np.sqrt(np.sum(np.square(x * lined_up), axis, keepdims=keepdims)) / scale


def _vector_norm(x, order, axis, keepdims):
    if order == 2:
        return _euclidean(x, axis, keepdims)
    if order == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    if order == 0:
        return np.sum(x != 0, axis, float, keepdims=keepdims)
    if order > 0:
        leading = np.max(np.abs(x), axis, keepdims=True, initial=0)
    else:
        require(x.size or np.isfinite(order), ValueError, "zero-size array to reduction operation minimum")
        leading = np.min(np.abs(x), axis, keepdims=True, initial=np.inf)
    shape = reduced_shape(x, axis, keepdims)
    if np.isinf(order):
        return np.reshape(leading, shape)
    unit = held(np.where((leading > 0) & (leading < np.inf), leading, 1.0))  # The norm does not depend on it.
    return np.sum(np.abs(x / unit) ** order, axis, keepdims=keepdims) ** (1 / order) * np.reshape(unit, shape)


def _matrix_norm(x, order, axes, keepdims):
    if order is None or order in ("fro", "f"):
        return _euclidean(x, axes, keepdims)
    if order == "nuc" if isinstance(order, str) else abs(order) == 2:
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        if order == "nuc":
            size = np.sum(values, -1)
        else:
            size = np.max(values, -1, initial=0) if order > 0 else np.min(values, -1)
        return np.reshape(size, reduced_shape(x, axes, keepdims))
    require(not isinstance(order, str), ValueError, "Invalid norm order for matrices.")
    require(abs(order) in (1, np.inf), ValueError, "Invalid norm order for matrices.")
    rows, columns = axes
    sums = np.sum(np.abs(x), rows, keepdims=True) if abs(order) == 1 else np.sum(np.abs(x), columns, keepdims=True)
    return np.max(sums, axes, keepdims=keepdims, initial=0) if order > 0 else np.min(sums, axes, keepdims=keepdims)


@defines(np.linalg.norm)
def norm(x, ord=None, axis=None, keepdims=False):
    dtype, x = inexact(x).dtype, np.asarray(x, float)
    axes = axes_of(x, axis)
    if ord is None and axis is None:
        return np.asarray(_euclidean(x, None, keepdims), dtype)
    require(len(axes) in (1, 2), ValueError, "Improper number of dimensions to norm.")
    if len(axes) == 2:
        return np.asarray(_matrix_norm(x, ord, axes, keepdims), dtype)
    require(not isinstance(ord, str), ValueError, "Invalid norm order for vectors")
    return np.asarray(_vector_norm(x, 2 if ord is None else ord, axes, keepdims), dtype)


@defines(np.linalg.vector_norm)
def vector_norm(x, /, *, axis=None, keepdims=False, ord=2):
    x = np.asarray(x)
    return np.reshape(norm(rows_of(x, axis), ord, -1), reduced_shape(x, axis, keepdims))


@defines(np.linalg.matrix_norm)
def matrix_norm(x, /, *, keepdims=False, ord="fro"):
    return norm(x, ord, (-2, -1), keepdims)


@defines("scipy.linalg.norm")
def scipy_norm(a, ord=None, axis=None, keepdims=False, check_finite=True):
    return norm(scipy_operand(a, check_finite), ord, axis, keepdims)
