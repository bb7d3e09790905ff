# mypy: ignore-errors
"""`numpy.linalg` and `scipy.linalg`: their checks and conventions, around the operations on matrices."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import require
from satgrad.frontend.libraries.numpy_linalg import as_stack, cho_factor_clears, is_repeated, on_matrices, on_stacks
from satgrad.frontend.prelude.linalg.stacks import as_columns, each_system, in_precision_of

SlogdetResult = type(np.linalg.slogdet(np.eye(0)))


def _square(a):
    a = np.asarray(a)
    require(a.ndim >= 2, LinAlgError, a.ndim, "-dimensional array given. Array must be at least two-dimensional")
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _on_each(op, a):
    return on_matrices(op, a) if a.ndim == 2 else on_stacks(op, a)


def _invertible(a):
    if np.any(_on_each("det_sign", a) == 0):
        raise LinAlgError("Singular matrix")
    return a


def _solutions(a, b):
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if a.ndim == 2 or is_repeated(a, stack):
        return each_system(lambda a, b: on_matrices("solve", _invertible(a), b), a, b)
    return on_stacks("solve", _invertible(as_stack(a, stack)), as_stack(b, stack))


@defines(np.linalg.solve)
def solve(a, b):
    a, b = _square(a), np.asarray(b)
    require(b.ndim > 0, ValueError, "the right side does not have enough dimensions")
    return in_precision_of(as_columns(_solutions, a, b), a, b)


@defines(np.linalg.inv)
def inv(a):
    a = _square(a)
    return in_precision_of(_on_each("inverse", _invertible(a)), a)


@defines(np.linalg.det)
def det(a):
    a = _square(a)
    return in_precision_of(_on_each("det", a), a)


@defines(np.linalg.slogdet)
def slogdet(a):
    a = _square(a)
    sign, size = 1.0 * _on_each("det_sign", a), _on_each("log_det", a)
    return SlogdetResult(in_precision_of(sign, a), in_precision_of(size, a))


def _cholesky(a, upper):
    factor = _on_each("cholesky", a.mT if upper else a)
    if a.shape[-1] and np.any(factor[..., 0, 0] < 0):
        raise LinAlgError("Matrix is not positive definite")
    return factor.mT if upper else factor


@defines(np.linalg.cholesky)
def cholesky(a, /, *, upper=False):
    a = _square(a)
    factor = _cholesky(a, upper)
    return in_precision_of(factor.copy() if upper and a.ndim > 2 else factor, a)


@defines(np.linalg.matrix_power)
def matrix_power(a, n):
    a = _square(a)
    if n == 1:
        return a  # As in NumPy, it is not a copy.
    square = inv(a) if n < 0 else a.copy()
    power = np.zeros_like(square) + np.eye(a.shape[-1], dtype=square.dtype)
    n, is_first = abs(n), True
    while n:
        if n % 2:
            power = square.copy() if is_first else power @ square  # The identity's zeros would turn an infinity to NaN.
            is_first = False
        n //= 2
        if n:
            square = square @ square
    return power


@defines(np.linalg.multi_dot)
def multi_dot(arrays):
    require(len(arrays) > 1, ValueError, "Expecting at least two arrays.")
    product = arrays[0]
    for k, factor in enumerate(arrays[1:], 1):
        fits = np.ndim(product) in (1, 2) and np.ndim(factor) in (2, 1 if k == len(arrays) - 1 else 2)
        require(fits or len(arrays) == 2, LinAlgError, "only the first and the last array may be vectors")
        product = np.dot(product, factor)
    return product


# ---- SciPy. `overwrite_a` and its like only permit a change, so there is nothing to do for them.


def scipy_operand(a, check_finite):
    a = np.asarray(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def scipy_square(a, check_finite):
    a = scipy_operand(a, check_finite)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected square matrix")
    return a


def _scipy_systems(solution, a, b, check_finite):
    a, b = scipy_square(a, check_finite), scipy_operand(b, check_finite)
    return in_precision_of(each_system(solution, a, b), a, b)


def _triangular(a, b, is_lower, is_unit):
    if is_unit:
        return on_matrices("solve_unit", a, int(bool(is_lower)), 0, b)
    for k in range(len(a) if b.size else 0):
        require(a[k, k] != 0, LinAlgError, "singular matrix: resolution failed at diagonal ", k)
    return on_matrices("solve_lower", a, b) if is_lower else on_matrices("solve_upper", a, b)


@defines("scipy.linalg.solve_triangular")
def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True):
    def solution(a, b):
        if trans in (0, "N"):
            return _triangular(a, b, lower, unit_diagonal)
        return _triangular(a.T, b, not lower, unit_diagonal)

    require(trans in (0, 1, 2, "N", "T", "C"), ValueError, "trans must be 0, 1, 2, 'N', 'T' or 'C'")
    return _scipy_systems(solution, a, b, check_finite)


@defines("scipy.linalg.cholesky")
def scipy_cholesky(a, lower=False, overwrite_a=False, check_finite=True):
    return cholesky(scipy_square(np.atleast_2d(a), check_finite), upper=not lower)


@defines("scipy.linalg.cho_factor")
def cho_factor(a, lower=False, overwrite_a=False, check_finite=True):
    """The other triangle keeps the matrix's own entries, unless SciPy clears it. Each matrix gets a flag."""
    factor = scipy_cholesky(a, lower, overwrite_a, check_finite)
    places, flags = np.arange(factor.shape[-1]), np.full(factor.shape[:-2], lower) if factor.ndim > 2 else lower
    if cho_factor_clears() and not overwrite_a:
        return factor, flags
    return np.where(places[:, None] < places if lower else places[:, None] > places, a, factor), flags


@defines("scipy.linalg.cho_solve")
def cho_solve(c_and_lower, b, overwrite_b=False, check_finite=True):
    c, flags = c_and_lower
    lower = np.ravel(flags)[0] if np.ndim(flags) else flags

    def solution(c, b):
        if lower:
            return on_matrices("solve_upper", c.T, on_matrices("solve_lower", c, b))
        return on_matrices("solve_upper", c, on_matrices("solve_lower", c.T, b))

    return _scipy_systems(solution, c, b, check_finite)


def _assumed(a, assume_a, lower):
    """The matrix that SciPy takes this one for."""
    if assume_a in (None, "gen", "general", "banded"):
        return a
    if assume_a == "lower triangular":
        return np.tril(a)
    if assume_a == "upper triangular":
        return np.triu(a)
    if assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        return np.triu(np.tril(a, width), -width)
    is_symmetric = assume_a in ("sym", "symmetric", "her", "hermitian")
    require(is_symmetric, ValueError, "`assume_a` is not a recognized matrix structure")
    return np.where(np.tri(len(a), dtype=bool) == bool(lower), a, a.T)


def _solved_assuming(a, b, assume_a, lower, transposed):
    if assume_a in ("pos", "positive definite"):
        a = a if lower else a.T
        _cholesky(a, False)
        return on_matrices("definite_solve", a, b)
    a = _assumed(a, assume_a, lower)
    a = a.T if transposed else a
    if assume_a in ("lower triangular", "upper triangular", "diagonal"):
        return _triangular(a, b, (assume_a == "lower triangular") != bool(transposed), False)
    return on_matrices("solve", _invertible(a), b)


@defines("scipy.linalg.solve")
def scipy_solve(
    a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False
):
    def solution(a, b):
        return _solved_assuming(a, b, assume_a, lower, transposed)

    return _scipy_systems(solution, np.atleast_2d(a), np.atleast_1d(b), check_finite)


@defines("scipy.linalg.inv")
def scipy_inv(a, overwrite_a=False, check_finite=True, *, assume_a=None, lower=False):
    a = scipy_square(a, check_finite)
    if assume_a is None:
        return inv(a)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    return scipy_solve(a, identity, lower, check_finite=False, assume_a=assume_a)


@defines("scipy.linalg.det")
def scipy_det(a, overwrite_a=False, check_finite=True):
    return _on_each("det", scipy_square(a, check_finite))
