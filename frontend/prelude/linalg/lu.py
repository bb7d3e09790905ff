# mypy: ignore-errors
"""SciPy's LU factorisation, around the operations of rules/arrays/lu.rules."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, known, require
from satgrad.frontend.libraries.numpy_linalg import factored_matrix, on_matrices
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.linalg.solvers import scipy_operand, scipy_square
from satgrad.frontend.prelude.linalg.stacks import each_system, in_precision_of


def _factors(a):
    """L and U in one matrix, and the pivots, for each matrix of a stack."""
    if a.ndim > 2:
        factors, pivots = np.empty(a.shape), np.empty(a.shape[:-2] + (min(a.shape[-2:]),), np.int32)
        for k in range(len(a)):
            factors[k], pivots[k] = _factors(a[k])
        return factors, pivots
    factors, pivots = on_matrices("lu_factors", a)
    # LAPACK divides by each pivot that has entries below it. So does this, to count a tie at a zero (Note [Ties]).
    mark = 0.0
    for k in range(min(len(a) - 1, a.shape[1])):
        mark += 1 / np.abs(factors[k, k])
    return on_matrices("scaled", primitive("tie_witness", mark), factors), held(pivots).astype(np.int32)


@defines("scipy.linalg.lu_factor")
def lu_factor(a, overwrite_a=False, check_finite=True):
    a = scipy_operand(a, check_finite)
    require(a.ndim >= 2, ValueError, "The input array must be at least two-dimensional.")
    factors, pivots = _factors(a)
    return in_precision_of(factors, a), pivots


def _unpacked(factors, pivots, permute_l):
    """The row of L U that gives each row of the matrix, then L and U."""
    (rows, columns), size = factors.shape[-2:], pivots.shape[-1]
    order, lower = np.empty(factors.shape[:-1], np.int32), np.empty(factors.shape[:-1] + (size,), factors.dtype)
    if factors.ndim > 2:
        upper = np.empty(factors.shape[:-2] + (size, columns), factors.dtype)
        for k in range(len(factors)):
            order[k], lower[k], upper[k] = _unpacked(factors[k], pivots[k], permute_l)
        return order, lower, upper
    order[:] = on_matrices("exchanged", pivots, 1, np.arange(rows)[:, None])[:, 0]
    for i in range(rows):
        row = order[i] if permute_l else i
        for j in range(size):
            lower[i, j] = factors[row, j] if row > j else float(row == j)
    return order, lower, np.triu(factors[:size])


@defines("scipy.linalg.lu")
def lu(a, permute_l=False, overwrite_a=False, check_finite=True, p_indices=False):
    order, lower, upper = _unpacked(*lu_factor(a, check_finite=check_finite), permute_l)
    if known(permute_l, "`permute_l`"):
        return lower, upper
    order = order[..., : order.shape[-1] if upper.size else 0].copy()
    if known(p_indices, "`p_indices`"):
        return order, lower, upper
    return (order[..., None] == np.arange(order.shape[-1])).astype(lower.dtype), lower, upper


def _by_factors(factors, b, is_transposed):
    """Solve with L U, or with its transpose."""
    a = factored_matrix(factors)
    if a is None:
        if is_transposed:
            return on_matrices("solve_unit", factors.T, 0, 0, on_matrices("solve_lower", factors.T, b))
        return on_matrices("solve_upper", factors, on_matrices("solve_unit", factors, 1, 0, b))
    # The derivative by the matrix is one more solution, whereas that by its factors takes cubic time.
    packed, pivots = on_matrices("lu", a), on_matrices("lu_factors", a)[1]
    if is_transposed:
        return on_matrices("exchanged", pivots, 0, on_matrices("solve_by_factors", packed, 1, 0, a.T, b))
    return on_matrices("solve_by_factors", packed, 0, 0, a, on_matrices("exchanged", pivots, 1, b))


@defines("scipy.linalg.lu_solve")
def lu_solve(lu_and_piv, b, trans=0, overwrite_b=False, check_finite=True):
    factors, pivots = lu_and_piv
    factors, pivots, b = scipy_square(factors, False), np.asarray(pivots), scipy_operand(b, check_finite)
    require(trans in (0, 1, 2), ValueError, "`trans` must be 0, 1 or 2")
    n = factors.shape[-1]
    require(pivots.shape[-1:] == (n,), ValueError, "there must be a pivot for each row")
    require(np.all((pivots >= 0) & (pivots < n)), ValueError, "a pivot is not the number of a row")

    def solution(factors, pivots, b):
        if trans:
            return on_matrices("exchanged", pivots[:, 0], 1, _by_factors(factors, b, True))
        return _by_factors(factors, on_matrices("exchanged", pivots[:, 0], 0, b), False)

    return in_precision_of(each_system(solution, factors, pivots[..., None], b), factors, b)
