# mypy: ignore-errors
"""Functions of matrices that are built from products, solves and `eigh`, and so need no derivatives of their own."""

import math

import numpy as np

from satgrad.frontend.library import defines
from satgrad.frontend.numpy_intrinsics import held, known, refuse_if, require
from satgrad.frontend.prelude_decompositions import EPSILON, householder, singular_values
from satgrad.frontend.prelude_linalg import solve_triangular

# Of exp's Padé approximant of degree 13, which is exact in doubles up to that norm (Higham, 2005).
_PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))
_LARGEST_NORM = 5.37


@defines("scipy.linalg.expm")
def expm(A):
    a = np.asarray(A, float)
    if a.ndim > 2:
        results = np.empty(a.shape)
        for k in range(len(a)):
            results[k] = expm(a[k])
        return results
    require(a.ndim == 2 and a.shape[0] == a.shape[1], np.linalg.LinAlgError, "the matrix must be square")
    norm = np.max(np.sum(np.abs(held(a)), 0)) if len(a) else 0.0
    halvings = max(math.frexp(norm / _LARGEST_NORM)[1], 0)
    a = np.ldexp(a, -halvings)
    square, even, odd, identity = a @ a, np.zeros(a.shape), np.zeros(a.shape), np.eye(len(a))
    for k in range(12, -1, -2):
        even, odd = even @ square + _PADE[k] * identity, odd @ square + _PADE[k + 1] * identity
    odd = a @ odd
    result = np.linalg.solve(even - odd, even + odd)
    for _ in range(halvings):
        result = result @ result
    return result


def _symmetric(a, lower, check_finite):
    a = np.asarray(a, float)
    refuse_if(a.ndim > 2, "SciPy's `eigh` is given a stack of matrices", "loop over them")
    require(a.ndim == 2 and a.shape[0] == a.shape[1], ValueError, "expected square matrix")
    require(not check_finite or np.all(np.isfinite(a)), ValueError, "array must not contain infs or NaNs")
    a = a if lower else a.T
    return np.tril(a) + np.tril(a, -1).T


@defines("scipy.linalg.eigh")
def eigh(a, b=None, *, lower=True, eigvals_only=False, check_finite=True):
    a = _symmetric(a, lower, check_finite)
    if b is not None:
        factor = np.linalg.cholesky(_symmetric(b, lower, check_finite))
        a = solve_triangular(factor, solve_triangular(factor, a, lower=True).T, lower=True)
    if known(eigvals_only, "`eigvals_only`"):
        return np.linalg.eigvalsh(a)
    values, vectors = np.linalg.eigh(a)
    return values, vectors if b is None else solve_triangular(factor.T, vectors)


@defines("scipy.linalg.eigvalsh")
def eigvalsh(a, b=None, *, lower=True, check_finite=True):
    return eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite)


# ---- Least squares, at full rank


def _pseudoinverse(a, cutoff):
    """With the singular values."""
    refuse_if(a.ndim != 2, "least squares are supported for one matrix", "loop over the stack")
    is_wide = a.shape[0] < a.shape[1]
    q, r = householder(a.T.copy() if is_wide else a.copy(), min(a.shape))
    singular = singular_values(r)
    is_deficient = len(r) > 0 and not singular[-1] > max(cutoff, EPSILON * max(a.shape)) * singular[0]
    refuse_if(is_deficient, "least squares are supported only at full rank", "drop columns, or add a ridge term")
    inverse = solve_triangular(r, q.T)
    return inverse.T.copy() if is_wide else inverse, singular


@defines(np.linalg.pinv)
def pinv(a, rcond=None):
    return _pseudoinverse(np.asarray(a, float), 1e-15 if rcond is None else rcond)[0]


@defines(np.linalg.lstsq)
def lstsq(a, b, rcond=None):
    a, b = np.asarray(a, float), np.asarray(b, float)
    require(a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b), np.linalg.LinAlgError, "Incompatible dimensions")
    inverse, singular = _pseudoinverse(a, 0.0 if rcond is None else rcond)
    x = inverse @ b
    residuals = np.atleast_1d(np.sum(np.square(b - a @ x), 0))
    return x, residuals if len(a) > len(x) else residuals[:0], np.int32(len(singular)), singular


# ---- Patterns


@defines("scipy.linalg.toeplitz")
def toeplitz(c, r=None):
    refuse_if(np.ndim(c) != 1 or (r is not None and np.ndim(r) != 1), "`toeplitz` needs vectors", "ravel them")
    c, r = np.asarray(c), np.asarray(c if r is None else r)
    return np.concatenate([r[:0:-1], c])[np.arange(len(c))[:, None] - np.arange(len(r)) + (len(r) - 1)]


@defines("scipy.linalg.block_diag")
def block_diag(first, /, *others):
    joined = np.atleast_2d(first).copy()
    for other in others:
        block = np.atleast_2d(other)
        refuse_if(joined.ndim + block.ndim > 4, "`block_diag` is given a stack of matrices", "loop over them")
        (height, width), before = joined.shape, joined
        joined = np.zeros((height + len(block), width + block.shape[1]), np.result_type(before, block))
        joined[:height, :width], joined[height:, width:] = before, block
    return joined
