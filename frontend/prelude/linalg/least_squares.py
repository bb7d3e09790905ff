# mypy: ignore-errors
"""Pseudoinverses and least squares, at any rank: the cutoffs and the results of NumPy and of SciPy."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, known, refuse_if, require
from satgrad.frontend.libraries.numpy_linalg import on_matrices
from satgrad.frontend.prelude.linalg.decompositions import converged, matrices, mirrored, over_stack, singular_values
from satgrad.frontend.prelude.linalg.solvers import scipy_operand
from satgrad.frontend.prelude.numpy.rows import inexact

_UNSET = "unset"  # To NumPy, an `rtol` of None is not the default.


def _pinv(a, absolute, relative):
    """The pseudoinverse and the rank."""
    is_wide = a.shape[0] < a.shape[1]
    tall = a.T.copy() if is_wide else a.copy()  # The derivative then multiplies in the cheaper order.
    values = converged(held(on_matrices("svd", tall)[0]))
    rank = np.sum(values > held(absolute + relative * np.max(values, initial=0.0)))
    inverse = on_matrices("pinv", tall, rank)
    return inverse.T.copy() if is_wide else inverse, rank


def _epsilon(a):
    return float(np.finfo(a.dtype).eps)


@defines(np.linalg.pinv)
def pinv(a, rcond=None, hermitian=False, *, rtol=_UNSET):
    a, is_unset = matrices(a), isinstance(rtol, str)
    require(rcond is None or is_unset, ValueError, "`rtol` and `rcond` can't be both set.")
    require(not hermitian or a.shape[-1] == a.shape[-2], LinAlgError, "Last 2 dimensions of the array must be square")
    if rcond is None:
        rcond = 1e-15 if is_unset else max(a.shape[-2:]) * _epsilon(a) if rtol is None else rtol

    def invert(matrix, cutoff):
        return _pinv(mirrored(matrix, True) if hermitian else matrix, 0.0, cutoff)[:1]

    return over_stack(invert, a, ((a.shape[-1], a.shape[-2]),), np.broadcast_to(rcond, a.shape[:-2]))[0]


@defines("scipy.linalg.pinv")
def scipy_pinv(a, *, atol=None, rtol=None, return_rank=False, check_finite=True):
    a = matrices(scipy_operand(a, check_finite))
    atol, rtol = 0.0 if atol is None else atol, max(a.shape[-2:]) * _epsilon(a) if rtol is None else rtol
    require(not (atol < 0 or rtol < 0), ValueError, "atol and rtol values must be positive.")
    inverse, rank = over_stack(lambda matrix: _pinv(matrix, atol, rtol), a, ((a.shape[-1], a.shape[-2]), ()))
    return (inverse, held(rank).astype(int)[()]) if known(return_rank, "`return_rank`") else inverse


def _lstsq(a, b, cutoff):
    """The solution, the sums of the squared residuals, the rank and the singular values."""
    dtype, a, b = np.result_type(inexact(a), inexact(b)), np.asarray(a, float), np.asarray(b, float)
    x, rank = on_matrices("lstsq", a, b[:, None] if b.ndim == 1 else b, cutoff)
    require(rank >= 0, LinAlgError, "SVD did not converge in Linear Least Squares")
    x = x[:, 0].copy() if b.ndim == 1 else x
    residuals = np.sum(np.square(b - a @ x), 0)
    return x.astype(dtype), residuals.astype(dtype), rank, singular_values(a, dtype).astype(dtype)


@defines(np.linalg.lstsq)
def lstsq(a, b, rcond=None):
    a, b = np.asarray(a), np.asarray(b)
    require(a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b), LinAlgError, "Incompatible dimensions")
    x, residuals, rank, values = _lstsq(a, b, 2.0**-52 * max(a.shape) if rcond is None else rcond)
    residuals = np.atleast_1d(residuals)
    return x, residuals[: len(residuals) if len(a) > len(x) == rank else 0], np.int32(rank), values


@defines("scipy.linalg.lstsq")
def scipy_lstsq(a, b, cond=None, overwrite_a=False, overwrite_b=False, check_finite=True):
    a, b = inexact(scipy_operand(a, check_finite)), inexact(scipy_operand(b, check_finite))
    refuse_if(a.ndim > 2 or b.ndim > 2, "`lstsq` is given a stack of matrices", "loop over them, or use `pinv`")
    require(a.ndim == 2 and len(a) == len(b), ValueError, "a and b should have the same number of rows")
    x, residuals, rank, values = _lstsq(a, b, min(_epsilon(a), _epsilon(b)) if cond is None else cond)
    if b.ndim == 1:
        return x, residuals if len(a) > len(x) == rank else np.empty(0, x.dtype), int(rank), values
    return x, residuals[: len(residuals) if len(a) > len(x) == rank else 0], int(rank), values
