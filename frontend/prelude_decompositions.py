# mypy: ignore-errors
"""QR and singular value decompositions. They are built from products and `eigh`, and so need no derivatives."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.library import defines
from satgrad.frontend.numpy_intrinsics import known, refuse_if, require
from satgrad.frontend.prelude_lanes import inexact
from satgrad.frontend.prelude_linalg import scipy_operand

QRResult = type(np.linalg.qr(np.eye(1)))
SVDResult = type(np.linalg.svd(np.eye(1)))
EPSILON = 2.0**-52


def _one_matrix(a):
    """In doubles, with the dtype of the results."""
    a = inexact(a)
    refuse_if(a.ndim > 2, "this decomposition is given a stack of matrices", "loop over them")
    require(a.ndim == 2, LinAlgError, "Array must be at least two-dimensional")
    return np.asarray(a, float), a.dtype


def householder(a, width):
    """The first `width` columns of Q and rows of R, with LAPACK's signs. Smooth where R's diagonal has no 0."""
    size, r, q = min(a.shape), a.copy(), np.eye(len(a), width)
    normals, signs = np.zeros((size, len(a))), np.ones(width)
    for j in range(min(size, len(a) - 1)):
        normal = r[j:, j].copy()
        length = np.linalg.norm(normal)
        if length != 0:
            # LAPACK skips a column that is zero below the diagonal. Reflecting it and back keeps its slopes.
            signs[j] = 1.0 if np.any(normal[1:] != 0) else -1.0
            normal[0] += np.copysign(length, normal[0])
            normal = normal / np.linalg.norm(normal)
            r[j:, j:] -= 2 * np.outer(normal, normal @ r[j:, j:])
            normals[j, j:] = normal
    for normal in normals[::-1]:
        q -= 2 * np.outer(normal, normal @ q)
    return q * signs, np.triu(r[:width] * signs[:, None])


def _loses_rank(sizes, tolerance):
    return len(sizes) > 0 and np.min(np.abs(sizes)) <= tolerance * np.max(np.abs(sizes))


@defines(np.linalg.qr)
def qr(a, mode="reduced"):
    refuse_if(mode not in ("reduced", "complete", "r"), "this `mode` is not supported", "use reduced, complete or r")
    a, dtype = _one_matrix(a)
    q, r = householder(a, len(a) if mode == "complete" else min(a.shape))
    is_deficient = _loses_rank(np.diag(r), EPSILON * len(a))
    refuse_if(is_deficient, "`qr` is smooth only at full rank", "drop columns, or add a ridge term")
    return r.astype(dtype) if mode == "r" else QRResult(q.astype(dtype), r.astype(dtype))


@defines("scipy.linalg.qr")
def scipy_qr(a, overwrite_a=False, *, mode="full", check_finite=True):
    refuse_if(mode not in ("full", "economic", "r"), "this `mode` is not supported", "use full, economic or r")
    q, r = qr(scipy_operand(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


# ---- If A v = s u and Aᵀ u = s v, then (v, ±u) is an eigenvector of [[0, Aᵀ], [A, 0]] for ±s.


def _joined(a):
    """The lower triangle of that matrix."""
    height, width = a.shape
    joined = np.zeros((width + height, width + height))
    joined[width:, :width] = a
    return joined


def singular_values(a):
    return np.abs(np.linalg.eigvalsh(_joined(a))[::-1][: min(a.shape)])


def _tall(a):
    require(not np.any(np.isnan(a)), LinAlgError, "SVD did not converge")
    return a.T.copy() if a.shape[0] < a.shape[1] else a.copy()


@defines(np.linalg.svdvals)
def svdvals(x, /):
    a, dtype = _one_matrix(x)
    a = _tall(a)
    if a.shape[0] > a.shape[1]:
        r = householder(a, a.shape[1])[1]
        if not _loses_rank(np.diag(r), 1e-4):  # Else R's slopes are large, and cancel.
            a = r
    return singular_values(a).astype(dtype)


def _orthonormal(vectors, width):
    """The nearly parallel unit vectors, and then others. Small singular values leave the halves short of orthogonal."""
    q, r = householder(vectors, width)
    q[:, : vectors.shape[1]] *= np.sign(np.diag(r))
    return q


@defines(np.linalg.svd)
def svd(a, full_matrices=True, compute_uv=True):
    if not known(compute_uv, "`compute_uv`"):
        return svdvals(a)
    a, dtype = _one_matrix(a)
    tall, size = _tall(a), min(a.shape)
    q, r = householder(tall, len(tall) if full_matrices else size)
    values, vectors = np.linalg.eigh(_joined(r[:size]))
    values, vectors = values[::-1][:size], vectors[:, ::-1][:, :size]
    is_deficient = _loses_rank(values, EPSILON * len(tall))
    refuse_if(is_deficient, "singular vectors are supported only at full rank", "use `np.linalg.eigh` of `a.T @ a`")
    q[:, :size] = q[:, :size] @ _orthonormal(vectors[size:], size)
    left, right = q, _orthonormal(vectors[:size], size)
    if a.shape[0] < a.shape[1]:
        left, right = right, left
    return SVDResult(left.astype(dtype), values.astype(dtype), right.T.copy().astype(dtype))


@defines("scipy.linalg.svd")
def scipy_svd(a, full_matrices=True, compute_uv=True, overwrite_a=False, check_finite=True):
    parts = svd(scipy_operand(a, check_finite), full_matrices, compute_uv)
    return tuple(parts) if known(compute_uv, "`compute_uv`") else parts


@defines("scipy.linalg.svdvals")
def scipy_svdvals(a, overwrite_a=False, check_finite=True):
    return svdvals(scipy_operand(a, check_finite))


@defines(np.linalg.cond)
def cond(x, p=None):
    refuse_if(p is not None and p != 2, "`cond` is supported in the 2-norm", "multiply the norms of `x` and `inv(x)`")
    require(np.size(x), LinAlgError, "cond is not defined on empty arrays")
    values = svdvals(x)
    return np.where(values[0] == 0, np.inf, values[0] / values[-1])
