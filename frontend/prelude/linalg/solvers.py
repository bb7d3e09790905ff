# mypy: ignore-errors
"""`numpy.linalg` and `scipy.linalg`: their checks and conventions, around the operations on matrices."""

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, refuse_if, require
from satgrad.frontend.libraries.numpy_linalg import cho_factor_clears, on_matrices
from satgrad.frontend.libraries.special_intrinsics import primitive

EighResult = type(np.linalg.eigh(np.eye(0)))
SlogdetResult = type(np.linalg.slogdet(np.eye(0)))
_SYEVD = 0  # The `driver` of NumPy's `eigh`.


def _square(a):
    a = np.asarray(a)
    require(a.ndim >= 2, LinAlgError, a.ndim, "-dimensional array given. Array must be at least two-dimensional")
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def each_matrix(function, a, trailing):
    """A function of one matrix, whose result has the shape `trailing`, over a stack of them."""
    if a.ndim == 2:
        return function(a)
    results = np.empty(a.shape[:-2] + trailing)
    for k in range(len(a)):
        results[k] = each_matrix(function, a[k], trailing)
    return results


def _invertible(a):
    if on_matrices("det_sign", a) == 0:
        raise LinAlgError("Singular matrix")
    return a


def solved(operation, a, b):
    """Solve by one of the operations on matrices, for a right side that may also be a vector."""
    if len(b) != len(a):
        raise ValueError(f"the matrix has {len(a)} rows, but the right side has {len(b)}")
    if b.ndim == 1:
        return on_matrices(operation, a, b[:, None])[:, 0].copy()
    return on_matrices(operation, a, b)


def _solve_stacks(a, b):
    if a.ndim == 2 and b.ndim <= 2:
        return solved("solve", _invertible(a), b)
    trailing = b.shape[-2:]
    stack = (np.empty(a.shape[:-2] + (0,)) + np.empty(b.shape[:-2] + (0,))).shape[:-1]
    x = np.empty(stack + trailing)
    for k in range(len(x)):
        x[k] = _solve_stacks(_layer(a, k, len(stack)), _layer(b, k, len(stack)))
    return x


def _layer(a, k, depth):
    """The kth part of a stack along its first axis, as broadcasting against a stack of some depth gives it."""
    return a[k % len(a)] if a.ndim - 2 == depth else a


@defines(np.linalg.solve)
def solve(a, b):
    return _solve_stacks(_square(a), np.asarray(b))


@defines(np.linalg.inv)
def inv(a):
    a = _square(a)
    return each_matrix(lambda matrix: on_matrices("inverse", _invertible(matrix)), a, a.shape[-2:])


@defines(np.linalg.det)
def det(a):
    a = _square(a)
    return each_matrix(lambda matrix: on_matrices("det", matrix), a, ())


@defines(np.linalg.slogdet)
def slogdet(a):
    a = _square(a)
    sign = each_matrix(lambda matrix: 1.0 * on_matrices("det_sign", matrix), a, ())
    size = each_matrix(lambda matrix: on_matrices("log_det", matrix), a, ())
    return SlogdetResult(sign, size)


def _cholesky(a, upper):
    factor = on_matrices("cholesky", a.T if upper else a)
    if len(a) and factor[0, 0] < 0:
        raise LinAlgError("Matrix is not positive definite")
    return factor.T if upper else factor


@defines(np.linalg.cholesky)
def cholesky(a, /, *, upper=False):
    a = _square(a)
    return each_matrix(lambda matrix: _cholesky(matrix, upper), a, a.shape[-2:])


def _mark(spectrum, k, dtype):
    """Infinite if a value is tied with the one before it (Note [Tied values]), or their gap costs half the digits."""
    before = max(k - 1, 0)
    gap = np.abs(held(spectrum[k, k] - spectrum[before, before]))
    is_close = gap < 0.5 * np.sqrt(float(np.finfo(dtype).eps)) * np.abs(held(spectrum[k, k]))
    return np.where(k > 0, spectrum[k, before] + np.where(is_close, np.inf, 0.0), 0.0)


def values_of(spectrum, dtype):
    """The vector of the values that a decomposition gives on a diagonal."""
    values = np.empty(len(spectrum))
    for k in range(len(values)):
        mark = _mark(spectrum, k, dtype) + _mark(spectrum, min(k + 1, len(values) - 1), dtype)
        values[k] = primitive("spectral_value", spectrum[k, k], mark)
    return values


def vectors_of(columns, spectrum, dtype):
    """The vectors of a decomposition, each marked if its value is tied. See Note [Tied values]."""
    witnesses = np.empty(len(spectrum))
    for k in range(len(witnesses)):
        witnesses[k] = primitive("tie_witness", _mark(spectrum, k, dtype))
    return columns * witnesses


def _spectrum(a, is_upper, driver):
    return on_matrices("eigh", a.T if is_upper else a, driver + int(is_upper))[0]


def _precision(dtype):
    return dtype if dtype.kind == "f" else np.float64


def eigenvalues(a, is_upper, driver, dtype):
    values = values_of(_spectrum(a, is_upper, driver), _precision(dtype))
    # LAPACK has a formula for two, and iterates for more.
    require(len(a) <= 2 or not np.any(np.isnan(values)), LinAlgError, "Eigenvalues did not converge")
    return values


def eigenvectors(a, is_upper, driver, dtype):
    columns = on_matrices("eigh", a.T if is_upper else a, driver + int(is_upper))[1]
    return vectors_of(columns, _spectrum(a, is_upper, driver), _precision(dtype))


def _is_upper(side):
    require(side in ("L", "U", "l", "u"), ValueError, "UPLO argument must be 'L' or 'U'")
    return side in ("U", "u")


@defines(np.linalg.eigvalsh)
def eigvalsh(a, UPLO="L"):
    a = _square(a)
    return each_matrix(lambda matrix: eigenvalues(matrix, _is_upper(UPLO), _SYEVD, a.dtype), a, a.shape[-1:])


@defines(np.linalg.eigh)
def eigh(a, UPLO="L"):
    a = _square(a)
    values = eigvalsh(a, UPLO)
    vectors = each_matrix(lambda matrix: eigenvectors(matrix, _is_upper(UPLO), _SYEVD, a.dtype), a, a.shape[-2:])
    return EighResult(values, vectors)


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
    refuse_if(a.ndim > 2, "SciPy is given a stack of matrices", "loop over them, or use `numpy.linalg`")
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError("expected square matrix")
    return a


def _triangular(a, b, is_lower):
    return solved("solve_lower", a, b) if is_lower else solved("solve_upper", a, b)


@defines("scipy.linalg.solve_triangular")
def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True):
    given, b = scipy_square(a, check_finite), scipy_operand(b, check_finite)
    a = np.where(np.eye(len(given), dtype=bool), 1.0, given) if unit_diagonal else given
    for k in range(len(a)):
        if a[k, k] == 0:
            raise LinAlgError(f"singular matrix: resolution failed at diagonal {k}")
    require(trans in (0, 1, 2, "N", "T", "C"), ValueError, "trans must be 0, 1, 2, 'N', 'T' or 'C'")
    return _triangular(a, b, lower) if trans in (0, "N") else _triangular(a.T, b, not lower)


@defines("scipy.linalg.cholesky")
def scipy_cholesky(a, lower=False, overwrite_a=False, check_finite=True):
    return cholesky(scipy_square(a, check_finite), upper=not lower)


@defines("scipy.linalg.cho_factor")
def cho_factor(a, lower=False, overwrite_a=False, check_finite=True):
    """The other triangle keeps the matrix's own entries, unless SciPy clears it."""
    factor, places = scipy_cholesky(a, lower, overwrite_a, check_finite), np.arange(len(a))
    if cho_factor_clears() and not overwrite_a:
        return factor, lower
    return np.where(places[:, None] < places if lower else places[:, None] > places, a, factor), lower


@defines("scipy.linalg.cho_solve")
def cho_solve(c_and_lower, b, overwrite_b=False, check_finite=True):
    c, lower = c_and_lower
    c, b = scipy_square(c, check_finite), scipy_operand(b, check_finite)
    if lower:
        return solved("solve_upper", c.T, solved("solve_lower", c, b))
    return solved("solve_upper", c, solved("solve_lower", c.T, b))


@defines("scipy.linalg.solve")
def scipy_solve(
    a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None, transposed=False
):
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower, check_finite=check_finite), b, check_finite=check_finite)
    a = scipy_square(a, check_finite)
    if assume_a in ("sym", "symmetric"):
        a = np.where(np.tri(len(a), dtype=bool) == bool(lower), a, a.T)
    else:
        refuse_if(assume_a not in (None, "gen", "general"), "this `assume_a` is not supported", "leave it out")
    return solve(a.T if transposed else a, scipy_operand(b, check_finite))


@defines("scipy.linalg.inv")
def scipy_inv(a, overwrite_a=False, check_finite=True):
    return inv(scipy_square(a, check_finite))


@defines("scipy.linalg.det")
def scipy_det(a, overwrite_a=False, check_finite=True):
    return det(scipy_square(a, check_finite))
