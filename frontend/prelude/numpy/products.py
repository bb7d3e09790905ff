# mypy: ignore-errors
"""NumPy's products of vectors, matrices and stacks of them."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_contractions import is_matrix_result
from satgrad.frontend.libraries.numpy_intrinsics import flat, into, refuse_if, require
from satgrad.frontend.libraries.numpy_linalg import as_stack, is_repeated, on_matrices, on_stacks


def _check_aligned(inner, other):
    require(inner == other, ValueError, "shapes are not aligned: one has ", inner, " where the other has ", other)


def _vector_times_matrix(a, b, dtype):
    product = np.zeros(b.shape[1], dtype)
    for k in range(len(b)):
        for j in range(b.shape[1]):
            product[j] += a[k] * b[k, j]
    return product


def _stack_times_stack(a, b, dtype):
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if dtype.kind == "f" and not (is_repeated(a, stack) or is_repeated(b, stack)):
        return on_stacks("matmul", as_stack(a, stack), as_stack(b, stack))
    a, b = np.broadcast_to(a, stack + a.shape[-2:]), np.broadcast_to(b, stack + b.shape[-2:])
    product = np.empty((*a.shape[:-1], b.shape[-1]), dtype)
    for index in np.ndindex(stack):
        product[index] = matmul(a[index], b[index])
    return product


@defines(np.matmul)
def matmul(x1, x2, /, out=None):
    a, b = np.asarray(x1), np.asarray(x2)
    require(a.ndim and b.ndim, ValueError, "matmul: an operand does not have enough dimensions")
    _check_aligned(a.shape[-1], b.shape[-2:][0])
    dtype = np.result_type(a, b)
    if a.ndim + b.ndim == 3 and dtype == np.float64 and is_matrix_result(a if a.ndim == 2 else b):
        return into(out, on_matrices("matvec", a, b) if a.ndim == 2 else on_matrices("matvec", b.T, a))
    if a.ndim == 1 and b.ndim == 2:
        return into(out, _vector_times_matrix(a, b, dtype))
    if a.ndim == b.ndim == 2 and dtype.kind == "f":
        return into(out, on_matrices("matmul", a, b))
    if a.ndim > 1 and b.ndim > 2:
        return into(out, _stack_times_stack(a, b, dtype))
    return into(out, np.tensordot(a, b, (-1, max(b.ndim - 2, 0))))


@defines(np.dot, method="dot")
def dot(a, b, out=None):
    a, b = np.asarray(a), np.asarray(b)
    if not (a.ndim and b.ndim):
        return into(out, a * b)
    return into(out, np.tensordot(a, b, (-1, -2))) if b.ndim > 2 else matmul(a, b, out)


@defines(np.outer)
def outer(a, b, out=None):
    return into(out, flat(a)[:, None] * flat(b))


@defines(method="outer", owner=np.ufunc)
def ufunc_outer(ufunc, a, b, /, *, out=None):
    require(ufunc.nin == 2, ValueError, "outer product only supported for binary functions")
    return into(out, ufunc(np.asarray(a)[(..., *(None,) * np.ndim(b))], np.asarray(b)))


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
