# mypy: ignore-errors
"""NumPy's norms, and those of its products that are made of others."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from satgrad.frontend.library import defines
from satgrad.frontend.numpy_intrinsics import flat, held, refuse_if, require
from satgrad.frontend.prelude_lanes import inexact, reduced_shape

# Squares that sum to more than _LARGE, or to less than its inverse, are summed again in other units.
_LARGE, _UNIT = 2.0**900, 2.0**600


@defines(np.trace, method="trace")
def trace(a, offset=0, axis1=0, axis2=1, dtype=None, out=None):
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


@defines(np.vdot)
def vdot(a, b, /):
    return np.dot(flat(a), flat(b))


@defines(np.inner)
def inner(a, b, /):
    return np.tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@defines(np.vecdot)
def vecdot(x1, x2, /, *, axis=-1):
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    require(a.shape[-1] == b.shape[-1], ValueError, "the vectors have different lengths")
    return np.sum(a * b, -1, np.result_type(a, b))


@defines(np.kron)
def kron(a, b):
    a, b = np.asarray(a), np.asarray(b)
    rank = max(a.ndim, b.ndim)
    if not (a.ndim and b.ndim):
        return a * b
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    product = np.empty(tuple(m * n for m, n in zip(a.shape, b.shape)), np.result_type(a, b))  # noqa: B905
    blocks = product.reshape(tuple(length for pair in zip(a.shape, b.shape) for length in pair))  # noqa: B905
    blocks[...] = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return product


@defines(np.cross)
def cross(a, b, axisa=-1, axisb=-1, axisc=-1, axis=None):
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    require(a.shape[-1] in (2, 3) and b.shape[-1] in (2, 3), ValueError, "incompatible dimensions for cross product")
    is_planar = a.shape[-1] == 2 or b.shape[-1] == 2
    refuse_if(is_planar, "NumPy has deprecated `cross` in the plane", "write `a[0] * b[1] - a[1] * b[0]`")
    product = np.empty((*np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), 3), np.result_type(a, b))
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        product[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return np.moveaxis(product, -1, axisc) if product.ndim > 1 else product


# ---- Norms


def _euclidean(x, axis, keepdims):
    rough = np.sum(np.square(x), axis, keepdims=keepdims)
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
    needs_svd = order == "nuc" if isinstance(order, str) else order == 2 or order == -2
    refuse_if(needs_svd, "this norm of a matrix needs its singular values", "use `np.linalg.eigh` of `a.T @ a`")
    require(not isinstance(order, str), ValueError, "Invalid norm order for matrices.")
    require(abs(order) in (1, np.inf), ValueError, "Invalid norm order for matrices.")
    rows, columns = axes
    sums = np.sum(np.abs(x), rows, keepdims=True) if abs(order) == 1 else np.sum(np.abs(x), columns, keepdims=True)
    return np.max(sums, axes, keepdims=keepdims, initial=0) if order > 0 else np.min(sums, axes, keepdims=keepdims)


@defines(np.linalg.norm)
def norm(x, ord=None, axis=None, keepdims=False):
    dtype, x = inexact(x).dtype, np.asarray(x, float)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None and axis is None:
        return np.asarray(_euclidean(x, None, keepdims), dtype)
    require(len(axes) in (1, 2), ValueError, "Improper number of dimensions to norm.")
    if len(axes) == 2:
        return np.asarray(_matrix_norm(x, ord, axes, keepdims), dtype)
    require(not isinstance(ord, str), ValueError, "Invalid norm order for vectors")
    return np.asarray(_vector_norm(x, 2 if ord is None else ord, axes, keepdims), dtype)
