# mypy: ignore-errors
"""SciPy's Gaussian eliminations that have no operation on whole matrices. Both choose pivots as LAPACK does."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import require
from satgrad.frontend.prelude.linalg.solvers import scipy_operand, scipy_square, solved


@defines("scipy.linalg.solve_banded")
def solve_banded(l_and_u, ab, b, overwrite_ab=False, overwrite_b=False, check_finite=True):
    (lower, upper), ab, b = l_and_u, scipy_operand(ab, check_finite), scipy_operand(b, check_finite)
    require(ab.ndim == 2 and b.ndim in (1, 2), ValueError, "`ab` must be a matrix, and `b` a vector or a matrix")
    require(ab.shape[1] == len(b), ValueError, "shapes of ab and b are not compatible")
    require(len(ab) == lower + upper + 1, ValueError, "`ab` must have a row for each diagonal")
    n, x = len(b), b.astype(float)
    # Entry (i, j) is at [i, j - i + lower]. Exchanging rows widens the band above by `lower`.
    band = np.zeros((n, 2 * lower + upper + 1))
    for i in range(n):
        for j in range(max(i - lower, 0), min(i + upper + 1, n)):
            band[i, j - i + lower] = ab[upper + i - j, j]
    for k in range(n):
        below, beyond, pivot = min(k + lower + 1, n), min(k + lower + upper + 1, n), k
        for i in range(k + 1, below):
            pivot = i if abs(band[i, k - i + lower]) > abs(band[pivot, k - pivot + lower]) else pivot
        for j in range(k, beyond):
            ours, theirs = j - k + lower, j - pivot + lower
            band[k, ours], band[pivot, theirs] = band[pivot, theirs], band[k, ours]
        x[k], x[pivot] = x[pivot].copy(), x[k].copy()
        require(band[k, lower] != 0, np.linalg.LinAlgError, "singular matrix")
        for i in range(k + 1, below):
            factor = band[i, k - i + lower] / band[k, lower]
            for j in range(k + 1, beyond):
                band[i, j - i + lower] -= factor * band[k, j - k + lower]
            x[i] -= factor * x[k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, min(i + lower + upper + 1, n)):
            x[i] -= band[i, j - i + lower] * x[j]
        x[i] /= band[i, lower]
    return x


@defines("scipy.linalg.lu_factor")
def lu_factor(a, overwrite_a=False, check_finite=True):
    lu = scipy_operand(a, check_finite).astype(float)
    require(lu.ndim == 2, ValueError, "expected a matrix")
    pivots = np.empty(min(lu.shape), np.int32)
    for k in range(len(pivots)):
        pivot = pivots[k] = k + np.argmax(np.abs(lu[k:, k]))
        for j in range(lu.shape[1]):
            lu[k, j], lu[pivot, j] = lu[pivot, j], lu[k, j]
        for i in range(k + 1, len(lu) if lu[k, k] != 0 else 0):
            factor = lu[i, k] = lu[i, k] / lu[k, k]
            for j in range(k + 1, lu.shape[1]):
                lu[i, j] -= factor * lu[k, j]
    return lu, pivots


@defines("scipy.linalg.lu_solve")
def lu_solve(lu_and_piv, b, trans=0, overwrite_b=False, check_finite=True):
    lu, b = scipy_square(lu_and_piv[0], False), scipy_operand(b, check_finite)
    require(len(lu) == len(b), ValueError, "shapes of lu and b are incompatible")
    require(trans in (0, 1, 2), ValueError, "`trans` must be 0, 1 or 2")
    order, unit = np.arange(len(lu)), np.where(np.eye(len(lu), dtype=bool), 1.0, lu)
    for k, pivot in enumerate(lu_and_piv[1]):
        order[k], order[pivot] = order[pivot], order[k]
    if trans == 0:
        return solved("solve_upper", lu, solved("solve_lower", unit, b[order]))
    x = np.empty(b.shape)
    x[order] = solved("solve_upper", unit.T, solved("solve_lower", lu.T, b))
    return x
