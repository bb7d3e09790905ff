# mypy: ignore-errors
"""QR, which is built from reflections and so needs no derivative of its own, and the singular value decomposition."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, known, refuse_if, require
from satgrad.frontend.libraries.numpy_linalg import on_matrices
from satgrad.frontend.prelude.linalg.solvers import scipy_operand, values_of, vectors_of
from satgrad.frontend.prelude.numpy.rows import inexact

QRResult = type(np.linalg.qr(np.eye(1)))
SVDResult = type(np.linalg.svd(np.eye(1)))
EPSILON = 2.0**-52


def _one_matrix(a):
    """A matrix in doubles, and the dtype that its decomposition should have."""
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


# ---- Singular values and vectors


def _tall(a):
    """The matrix or its transpose, and how many more rows than columns it has."""
    excess = a.shape[0] - a.shape[1]
    return a.T.copy() if excess < 0 else a.copy(), excess


def singular_values(tall, excess, dtype=np.float64):
    values = np.abs(values_of(on_matrices("svd", tall, excess)[1], dtype))  # A value of 0 is a corner.
    require(not np.any(np.isnan(values)), LinAlgError, "SVD did not converge")
    return values


@defines(np.linalg.svdvals)
def svdvals(x, /):
    a, dtype = _one_matrix(x)
    return singular_values(*_tall(a), dtype).astype(dtype)


def _mirror(vector, start):
    """The column w for which I - w wᵀ clears a vector's entries after `start`, and leaves those before it."""
    normal = np.zeros((len(vector), 1))
    normal[start:, 0] = vector[start:]
    first = normal[start, 0]
    length = np.sqrt(on_matrices("inner", normal, normal)) * (1.0 - 2.0 * np.signbit(held(first)))
    normal[start, 0] = first + length
    return normal / np.sqrt(length * (first + length))


def _reflected(a, normal):
    return a - on_matrices("matmul", normal, on_matrices("matmul", normal.T, a))


def _complement(tall, left):
    """LAPACK's basis of what is orthogonal to the columns. Any basis would do, but a program can tell them apart."""
    (height, width), normals = tall.shape, np.zeros(tall.T.shape)
    r = tall / np.max(np.abs(held(tall)), initial=0.0)
    is_bidiagonalised = height < 11 * width // 6  # LAPACK starts on a taller matrix with QR.
    for j in range(width):
        normal = _mirror(r[:, j], j)
        normals[j], r = normal[:, 0], _reflected(r, normal)
        # A row that is only rounding error has no direction to speak of.
        if is_bidiagonalised and j + 2 < width and np.max(np.abs(held(r[j, j + 1 :]))) > 1e-8 * abs(held(r[j, j])):
            r = _reflected(r.T, _mirror(r[j], j + 1)).T.copy()
    basis = np.eye(height, height - width, -width)
    for j in range(width - 1, -1, -1):
        basis = _reflected(basis, normals[j, :, None].copy())
    # If the matrix is ill-conditioned, rounding leaves these short of orthogonal to the left singular vectors.
    mended = held(basis - left @ (left.T @ basis))
    mended = on_matrices("solve_lower", on_matrices("cholesky", mended.T @ mended), mended.T).T
    return mended + (basis - held(basis))


@defines(np.linalg.svd)
def svd(a, full_matrices=True, compute_uv=True):
    if not known(compute_uv, "`compute_uv`"):
        return svdvals(a)
    a, dtype = _one_matrix(a)
    tall, excess = _tall(a)
    values = singular_values(tall, excess, dtype)
    is_deficient = _loses_rank(values, EPSILON * len(tall))
    refuse_if(is_deficient, "singular vectors are supported only at full rank", "use `np.linalg.eigh` of `a.T @ a`")
    left, spectrum, right = on_matrices("svd", tall, excess)
    left, right = vectors_of(left, spectrum, dtype), vectors_of(right, spectrum, dtype)
    if full_matrices and excess:
        left = np.hstack((left, _complement(tall, left)))
    if excess < 0:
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
    x = np.asarray(x)
    require(np.size(x), LinAlgError, "cond is not defined on empty arrays")
    if p is None or p in (2, -2):
        values = svdvals(x)
        return np.where(values[0] == 0, np.inf, values[-1] / values[0] if p == -2 else values[0] / values[-1])[()]
    # NumPy gives infinity for a singular matrix, where `inv` raises.
    is_singular = np.linalg.slogdet(held(x))[0] == 0
    inverse = np.linalg.inv(np.where(np.expand_dims(is_singular, (-2, -1)), np.eye(x.shape[-1], dtype=x.dtype), x))
    product = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1))
    is_infinite = (is_singular | np.isnan(product)) & ~np.any(np.isnan(x), (-2, -1))
    return np.where(is_infinite, np.inf, product)[()]
