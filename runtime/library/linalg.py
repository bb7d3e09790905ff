"""The routines of `systems.rules` and `lu.rules`, for kernels.

A routine fills `out`. Each matrix operand comes with a flag that says to read it transposed, and all shapes fit.
To LAPACK, which counts by columns, each of our matrices is its transpose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.lapack import (
    ALL,
    LOWER,
    NO,
    RIGHT,
    TRANSPOSE,
    UNIT,
    UPPER,
    fortran,
    fortran_routine,
)
from satgrad.runtime.library.operands import Matrix, copy_into, entry, is_finite, is_zero
from satgrad.runtime.library.products import matmul_into

dgesv = fortran_routine("dgesv")
dgesvd = fortran_routine("dgesvd")
dgetrf = fortran_routine("dgetrf")
dtrsm = fortran_routine("dtrsm")
dtrsv = fortran_routine("dtrsv")


# ---- Triangular systems


@jitable
def _divide(out: Matrix, a: Matrix, is_lower: bool, flip: bool, diagonal: int) -> None:
    """Solve in place, by one triangle of `a`, which is then transposed or not."""
    n, columns = out.shape
    triangle = UPPER if is_lower else LOWER
    if n and columns == 1:  # `dtrsm` would first copy the triangle.
        fortran(dtrsv, (triangle, NO if flip else TRANSPOSE, diagonal, n, np.ascontiguousarray(a), n, out, 1))
    elif out.size:
        how = RIGHT, triangle, TRANSPOSE if flip else NO, diagonal
        fortran(dtrsm, (*how, columns, n, 1.0, np.ascontiguousarray(a), n, out, columns))


@jitable
def solve_lower_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    copy_into(out, b, flip_b)
    _divide(out, a, not flip_a, flip_a, NO)


@jitable
def solve_upper_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    copy_into(out, b, flip_b)
    _divide(out, a, flip_a, flip_a, NO)


@jitable
def _absorb_columns(out: Matrix, b: Matrix, flip: bool) -> None:
    """Wherever `b` has a column of zeros, give `out` one."""
    rows, columns = b.shape[int(flip)], b.shape[1 - int(flip)]
    for j in range(min(columns, out.shape[1])):
        zeros = 0
        while zeros < rows and entry(b, flip, zeros, j) == 0:
            zeros += 1
        for i in range(len(out) if zeros == rows else 0):
            out[i, j] = 0.0


@jitable
def chain_solve_lower_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    solve_lower_into(out, a, flip_a, b, flip_b)
    _absorb_columns(out, b, flip_b)


@jitable
def chain_solve_upper_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    solve_upper_into(out, a, flip_a, b, flip_b)
    _absorb_columns(out, b, flip_b)


@jitable
def solve_unit_into(
    out: Matrix, a: Matrix, flip_a: bool, is_lower: float, absorbs: float, b: Matrix, flip_b: bool
) -> None:
    copy_into(out, b, flip_b)
    _divide(out, a, (is_lower != 0) != flip_a, flip_a, UNIT)
    if absorbs:
        _absorb_columns(out, b, flip_b)


@jitable
def definite_solve_into(out: Matrix, factor: Matrix, flip: bool, b: Matrix, flip_b: bool) -> None:
    solve_lower_into(out, factor, flip, b, flip_b)
    _divide(out, factor, not flip, not flip, NO)


# ---- General systems. `lu` holds the transposed factors of P A = L U, and in one more row the pivots.


@jitable
def lu_into(lu: Matrix, a: Matrix, flip: bool) -> None:
    m, n = lu.shape[1], len(lu) - 1
    copy_into(lu, a, not flip)
    lu[n].fill(0.0)
    if m and n:
        # A positive `info` names a zero on U's diagonal. The factors are complete, and `det_sign` reports the zero.
        fortran(dgetrf, (m, n, lu, m, lu[n]))


@jitable
def lu_factors_into(factors: Matrix, pivots: Matrix, lu: Matrix, _: bool) -> None:
    copy_into(factors, lu, True)
    rows = lu[len(lu) - 1].view(np.int32)
    for i in range(len(pivots)):
        pivots[i] = rows[i] - 1


@jitable
def resized_into(out: Matrix, a: Matrix, flip: bool) -> None:
    out.fill(0.0)
    copy_into(out, a, flip)


@jitable
def _exchange(out: Matrix, pivots: Any, count: int, origin: int, backwards: bool) -> None:
    for step in range(count):
        i = count - 1 - step if backwards else step
        other = int(pivots[i]) - origin if origin <= pivots[i] < origin + len(out) else i  # It may be any number.
        for j in range(out.shape[1]):
            out[i, j], out[other, j] = out[other, j], out[i, j]


@jitable
def exchanged_into(out: Matrix, pivots: Matrix, backwards: float, b: Matrix, flip: bool) -> None:
    copy_into(out, b, flip)
    _exchange(out, pivots, min(len(pivots), len(out)), 0, backwards != 0)


@jitable
def _permute(out: Matrix, lu: Matrix, backwards: bool) -> None:
    _exchange(out, lu[len(out)].view(np.int32), len(out), 1, backwards)


@jitable
def _substitute(out: Matrix, lu: Matrix, flip: bool) -> None:
    if not flip:
        _permute(out, lu, flip)
    _divide(out, lu, flip, not flip, NO if flip else UNIT)
    _divide(out, lu, not flip, not flip, UNIT if flip else NO)
    if flip:
        _permute(out, lu, flip)


@jitable
def _solve_afresh(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """Solve in NumPy's order of steps, which decides the entries that an infinity turns to NaN."""
    n, count = out.shape
    if n:
        factors, columns, pivots = np.empty((n, n)), np.empty((count, n)), np.empty(n, np.int32)
        copy_into(factors, a, not flip_a)
        copy_into(columns, b, not flip_b)
        if fortran(dgesv, (n, count, factors, n, pivots, columns, n)):
            columns.fill(np.nan)
        copy_into(out, columns, True)


@jitable
def solve_into(out: Matrix, lu: Matrix, _: bool, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    copy_into(out, b, flip_b)
    _substitute(out, lu, False)
    if not is_finite(out):
        _solve_afresh(out, a, flip_a, b, flip_b)


@jitable
def solve_by_factors_into(
    out: Matrix, lu: Matrix, _: bool, side: float, absorbs: float, b: Matrix, flip_b: bool
) -> None:
    copy_into(out, b, flip_b)
    _substitute(out, lu, side != 0)
    if absorbs:
        _absorb_columns(out, b, flip_b)


@jitable
def _identity_into(out: Matrix) -> None:
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = i == j


@jitable
def inverse_into(out: Matrix, lu: Matrix, _: bool) -> None:
    _identity_into(out)
    _substitute(out, lu, False)


# ---- Determinants


@jitable
def _det_sign(lu: Matrix) -> int:
    n, sign = lu.shape[1], 1
    pivots = lu[n].view(np.int32)
    for i in range(n):
        sign *= 0 if lu[i, i] == 0 else -1 if (lu[i, i] < 0) != (pivots[i] != i + 1) else 1
    return sign


@jitable
def _log_det(lu: Matrix) -> Any:
    total = 0.0
    for i in range(lu.shape[1]):
        total += np.log(abs(lu[i, i]))
    return total


@jitable
def _det(lu: Matrix) -> Any:
    """The determinant as NumPy computes it, so that no partial product overflows."""
    sign = _det_sign(lu)
    return sign * np.exp(_log_det(lu)) if sign else 0.0


@jitable
def det_sign_into(out: Matrix, lu: Matrix, _: bool) -> None:
    out[0] = _det_sign(lu)


@jitable
def log_det_into(out: Matrix, lu: Matrix, _: bool) -> None:
    out[0] = _log_det(lu)


@jitable
def det_into(out: Matrix, lu: Matrix, _: bool) -> None:
    out[0] = _det(lu)


@jitable
def _singular_value_decomposition(a: Matrix, flip: bool, n: int) -> Any:
    """U, the singular values, Vᵀ, and det(U Vᵀ). If LAPACK fails, the first three are NaN."""
    copy, u, vt, values = np.zeros((n, n)), np.empty((n, n)), np.empty((n, n)), np.empty(n)
    copy_into(copy, a, flip)
    work, lu = np.empty(70 * n), np.empty((n + 1, n))
    has_failed = not is_finite(copy)
    if n and not has_failed:
        has_failed = fortran(dgesvd, (ALL, ALL, n, n, copy, n, values, vt, n, u, n, work, len(work))) != 0
    if has_failed:
        u.fill(np.nan)
        vt.fill(np.nan)
        values.fill(np.nan)
    matmul_into(copy, u, False, vt, False)
    lu_into(lu, copy, False)
    return u, values, vt, _det_sign(lu)


@jitable
def _product_without(values: Any, i: int, j: int) -> Any:
    product = 1.0
    for k in range(len(values)):
        product *= 1.0 if k in (i, j) else values[k]
    return product


@jitable
def cofactors_into(out: Matrix, lu: Matrix, _: bool, a: Matrix, flip: bool) -> None:
    det = _det(lu)
    if abs(det) > 1e-300 and np.isfinite(det):
        _identity_into(out)
        _substitute(out, lu, True)
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] *= det
        if is_finite(out):
            return
    u, values, vt, sign = _singular_value_decomposition(a, flip, len(out))
    for j in range(len(out)):
        factor = sign * _product_without(values, j, j)
        for i in range(len(out)):
            u[i, j] *= factor
    matmul_into(out, u, False, vt, False)


@jitable
def cofactor_change_into(out: Matrix, a: Matrix, flip_a: bool, change: Matrix, flip_change: bool) -> None:
    """The derivative of the cofactors. In the singular bases the matrix is diagonal, so a minor is one product."""
    if is_zero(change):
        out.fill(0.0)
        return
    u, values, vt, sign = _singular_value_decomposition(a, flip_a, len(out))
    rotated, image = np.zeros(out.shape), np.zeros(out.shape)
    matmul_into(out, u, True, change, flip_change)
    matmul_into(rotated, out, False, vt, True)
    for i in range(len(out)):
        for j in range(len(out)):
            minor = 0.0 if i == j else sign * _product_without(values, i, j)
            image[i, i] += minor * rotated[j, j]
            image[i, j] -= minor * rotated[j, i]
    matmul_into(rotated, u, False, image, False)
    matmul_into(out, rotated, False, vt, False)


__all__ = offered(globals())
