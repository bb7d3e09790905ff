# mypy: ignore-errors
"""QR, and the eigenvalue and singular value decompositions: their checks and conventions, and their stacks."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, is_differentiated, known, refuse_if, require
from satgrad.frontend.libraries.numpy_linalg import on_matrices
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.linalg.solvers import scipy_operand, solve_triangular
from satgrad.frontend.prelude.numpy.rows import inexact

EighResult = type(np.linalg.eigh(np.eye(0)))
QRResult = type(np.linalg.qr(np.eye(1)))
SVDResult = type(np.linalg.svd(np.eye(1)))
_SYEVD, _SYEVR = 0, 2  # The `driver` of NumPy's `eigh`, and of SciPy's for one matrix.


def matrices(a):
    """A matrix or a stack of them, in the dtype that its decompositions have."""
    a = inexact(a)
    require(a.ndim >= 2, LinAlgError, a.ndim, "-dimensional array given. Array must be at least two-dimensional")
    return a


def over_stack(function, a, shapes, *alongside):
    """A function of one matrix, whose results have these shapes, over a stack. Each gets its part of `alongside`."""
    if a.ndim == 2:
        return tuple([np.asarray(result, a.dtype) for result in function(np.asarray(a, float), *alongside)])
    results = [np.empty(a.shape[:-2] + shape, a.dtype) for shape in shapes]
    for k in range(len(a)):
        for result, part in zip(results, over_stack(function, a[k], shapes, *[x[k] for x in alongside]), strict=True):
            result[k] = part
    return tuple(results)


def _marked(values, spectrum, dtype, can_vanish):
    """The values, and a factor of 1 for their vectors, through which ties are counted. See Note [Tied values]."""
    marks = on_matrices("tie_marks", spectrum, float(np.finfo(dtype).eps), can_vanish)
    return primitive("spectral_value", values, marks), np.prod(primitive("tie_witness", marks))


# ---- QR


def _qr(a, is_complete):
    q, r = on_matrices("qr_q", a), on_matrices("qr_r", a)
    if is_complete and a.shape[0] > a.shape[1]:
        rest = on_matrices("reduced", a, 0)[0][:, a.shape[1] :]
        return np.hstack((q, rest)), on_matrices("window", r, 0, 0, *a.shape)
    return q, r


@defines(np.linalg.qr)
def qr(a, mode="reduced"):
    refuse_if(mode not in ("reduced", "complete", "r"), "this `mode` is not supported", "use reduced, complete or r")
    a = matrices(a)
    m, n = a.shape[-2:]
    width = m if mode == "complete" else min(m, n)
    if mode == "r":
        return over_stack(lambda matrix: (on_matrices("qr_r", matrix),), a, ((width, n),))[0]
    return QRResult(*over_stack(lambda matrix: _qr(matrix, mode == "complete"), a, ((m, width), (width, n))))


@defines("scipy.linalg.qr")
def scipy_qr(a, overwrite_a=False, *, mode="full", check_finite=True):
    refuse_if(mode not in ("full", "economic", "r"), "this `mode` is not supported", "use full, economic or r")
    q, r = qr(scipy_operand(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


# ---- Symmetric matrices


def _eigh(a, is_upper, driver, dtype, has_vectors):
    a, driver = a.T if is_upper else a, driver + int(is_upper)
    if has_vectors or is_differentiated():
        spectrum, vectors = on_matrices("eigh", a, driver)
        values, witness = _marked(np.diagonal(spectrum), spectrum, dtype, 0)
    else:
        values = on_matrices("eigvalsh", a, driver)
    # LAPACK has a formula for two, and iterates for more.
    require(len(a) <= 2 or not np.any(np.isnan(values)), LinAlgError, "Eigenvalues did not converge")
    return (values, vectors * witness) if has_vectors else (values,)


def _numpy_eigh(a, side, has_vectors):
    require(side in ("L", "U", "l", "u"), ValueError, "UPLO argument must be 'L' or 'U'")
    a = matrices(a)
    require(a.shape[-1] == a.shape[-2], LinAlgError, "Last 2 dimensions of the array must be square")
    shapes = (a.shape[-1:], a.shape[-2:]) if has_vectors else (a.shape[-1:],)
    return over_stack(lambda matrix: _eigh(matrix, side in ("U", "u"), _SYEVD, a.dtype, has_vectors), a, shapes)


@defines(np.linalg.eigvalsh)
def eigvalsh(a, UPLO="L"):
    return _numpy_eigh(a, UPLO, False)[0]


@defines(np.linalg.eigh)
def eigh(a, UPLO="L"):
    return EighResult(*_numpy_eigh(a, UPLO, True))


def mirrored(a, lower):
    """The symmetric matrix that one triangle stands for."""
    a = a if lower else a.T
    return np.tril(a) + np.tril(a, -1).T


def _eigh_of_pair(a, b, lower, dtype, has_vectors):
    factor = np.linalg.cholesky(mirrored(np.asarray(b, float), lower))
    a = solve_triangular(factor, solve_triangular(factor, mirrored(a, lower), lower=True).T, lower=True)
    found = _eigh(a, not lower, _SYEVD, dtype, has_vectors)
    return (found[0], solve_triangular(factor.T, found[1])) if has_vectors else found


def _scipy_symmetric(a, check_finite):
    a = inexact(scipy_operand(a, check_finite))
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], ValueError, "expected square matrix")
    return a


@defines("scipy.linalg.eigh")
def scipy_eigh(a, b=None, *, lower=True, eigvals_only=False, overwrite_a=False, overwrite_b=False, check_finite=True):
    a, has_vectors = _scipy_symmetric(a, check_finite), not known(eigvals_only, "`eigvals_only`")
    shapes = (a.shape[-1:], a.shape[-2:]) if has_vectors else (a.shape[-1:],)
    if b is None:
        found = over_stack(lambda matrix: _eigh(matrix, not lower, _SYEVR, a.dtype, has_vectors), a, shapes)
    else:
        b = _scipy_symmetric(b, check_finite)
        require(a.shape[-1] == b.shape[-1], ValueError, "wrong b dimensions")
        a, b = np.broadcast_arrays(np.asarray(a, np.result_type(a, b)), b)
        found = over_stack(lambda x, y: _eigh_of_pair(x, y, lower, a.dtype, has_vectors), a, shapes, b)
    return found if has_vectors else found[0]


@defines("scipy.linalg.eigvalsh")
def scipy_eigvalsh(a, b=None, *, lower=True, overwrite_a=False, overwrite_b=False, check_finite=True):
    return scipy_eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite)


# ---- Singular values and vectors


def converged(values):
    require(not np.any(np.isnan(values)), LinAlgError, "SVD did not converge")
    return values


def singular_values(a, dtype):
    """They are NaN if LAPACK fails. Only their derivatives need the vectors."""
    if not is_differentiated():
        return on_matrices("svdvals", a)
    values, vectors = on_matrices("svd", a)
    return _marked(values, on_matrices("singular_spectrum", a, values, vectors), dtype, 1)[0]


@defines(np.linalg.svdvals)
def svdvals(x, /):
    a = matrices(x)
    return over_stack(lambda matrix: (converged(singular_values(matrix, a.dtype)),), a, ((min(a.shape[-2:]),),))[0]


def _svd(a, is_full, dtype):
    values, vectors = on_matrices("full_svd", a) if is_full else on_matrices("svd", a)
    values, witness = _marked(converged(values), on_matrices("singular_spectrum", a, values, vectors), dtype, 1)
    (m, n), size = a.shape, len(values)
    left, right = vectors[:m, : m if is_full else size], vectors[m:, : n if is_full else size]
    return left * witness, values, np.ascontiguousarray(right.T * witness)


@defines(np.linalg.svd)
def svd(a, full_matrices=True, compute_uv=True):
    if not known(compute_uv, "`compute_uv`"):
        return svdvals(a)
    a = matrices(a)
    (m, n), size = a.shape[-2:], min(a.shape[-2:])
    shapes = (m, m if full_matrices else size), (size,), (n if full_matrices else size, n)
    return SVDResult(*over_stack(lambda matrix: _svd(matrix, full_matrices, a.dtype), a, shapes))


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
        largest, least = values[..., 0], values[..., -1]
        return np.where(largest == 0, np.inf, least / largest if p == -2 else largest / least)[()]
    # NumPy gives infinity for a singular matrix, where `inv` raises.
    is_singular = np.linalg.slogdet(held(x))[0] == 0
    inverse = np.linalg.inv(np.where(np.expand_dims(is_singular, (-2, -1)), np.eye(x.shape[-1], dtype=x.dtype), x))
    product = np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1))
    is_infinite = (is_singular | np.isnan(product)) & ~np.any(np.isnan(x), (-2, -1))
    return np.where(is_infinite, np.inf, product)[()]
