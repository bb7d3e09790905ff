# mypy: ignore-errors
"""SciPy's banded solvers, around the operations of rules/arrays/bands.rules."""

import operator

import numpy as np
from numpy.linalg import LinAlgError

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import require
from satgrad.frontend.libraries.numpy_linalg import on_matrices
from satgrad.frontend.prelude.linalg.solvers import scipy_operand
from satgrad.frontend.prelude.linalg.stacks import each_matrix, each_system, in_precision_of


def _bands(ab, check_finite):
    ab = scipy_operand(ab, check_finite)
    require(ab.ndim >= 2, ValueError, "`ab` must have a row for each diagonal")
    return ab


def _each_system(function, ab, b, check_finite):
    ab, b = _bands(ab, check_finite), scipy_operand(b, check_finite)
    x = each_system(function, ab, b)
    # As a transpose, it would change the layout of a variable that a loop carries.
    return in_precision_of(x.copy() if x.ndim == 2 else x, ab, b)


@defines("scipy.linalg.solve_banded")
def solve_banded(l_and_u, ab, b, overwrite_ab=False, overwrite_b=False, check_finite=True):
    lower, upper = map(operator.index, l_and_u)

    def solution(ab, b):
        require(min(lower, upper) >= 0 and lower + upper + 1 == len(ab), ValueError, "`ab` must have l + u + 1 rows")
        factors, pivots, failure = on_matrices("band_lu", ab, upper)
        # For one unknown, SciPy only divides.
        require(failure == 0 or len(b) == 1 or b.size == 0, LinAlgError, "singular matrix")
        return on_matrices("band_solve", factors, pivots, upper, 1, 0, ab, b.T).T

    return _each_system(solution, ab, b, check_finite)


def _from_the_diagonal_down(ab, is_lower):
    """The lower bands of a symmetric matrix, or of the transpose of an upper triangle."""
    require(len(ab) > 0, ValueError, "`ab` must have a row for the main diagonal")
    if is_lower:
        return ab
    lower = np.zeros(ab.shape, ab.dtype)
    for offset in range(len(ab)):
        for j in range(ab.shape[1] - offset):
            lower[offset, j] = ab[len(ab) - 1 - offset, j + offset]
    return lower


def _require_definite(failure):
    require(failure == 0, LinAlgError, "leading minor ", failure, " is not positive definite")


@defines("scipy.linalg.solveh_banded")
def solveh_banded(ab, b, overwrite_ab=False, overwrite_b=False, lower=False, check_finite=True):
    def solution(ab, b):
        ab = _from_the_diagonal_down(ab, lower)
        factors, failure = on_matrices("definite_band_factors", ab)
        _require_definite(failure if b.size else 0)
        return on_matrices("definite_band_solve", factors, 0, ab, b.T).T

    return _each_system(solution, ab, b, check_finite)


@defines("scipy.linalg.cholesky_banded")
def cholesky_banded(ab, overwrite_ab=False, lower=False, check_finite=True):
    def factor(ab):
        """The corner that lies outside the matrix keeps its entries."""
        columns, failure = on_matrices("band_cholesky", _from_the_diagonal_down(ab, lower))
        _require_definite(failure)
        bands = ab.astype(float)
        for offset in range(len(ab)):
            row, shift = (offset, 0) if lower else (len(ab) - 1 - offset, offset)
            for j in range(ab.shape[1] - offset):
                bands[row, j + shift] = columns[j, offset]
        return bands

    ab = _bands(ab, check_finite)
    return in_precision_of(each_matrix(factor, ab, ab.shape[-2:]), ab)


@defines("scipy.linalg.cho_solve_banded")
def cho_solve_banded(cb_and_lower, b, overwrite_b=False, check_finite=True):
    cb, lower = cb_and_lower

    def solution(cb, b):
        columns = _from_the_diagonal_down(cb, lower).T.copy()
        return on_matrices("lower_band_solve", columns, -1, 0, on_matrices("lower_band_solve", columns, 1, 0, b.T)).T

    return _each_system(solution, cb, b, check_finite)
