"""The routines of `systems.rules`, for kernels.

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
from satgrad.runtime.library.operands import Matrix, copy_into, entry, is_finite
from satgrad.runtime.library.products import matmul_into

dgesv = fortran_routine("dgesv")
dgesvd = fortran_routine("dgesvd")
dgetrf = fortran_routine("dgetrf")
dpotrf = fortran_routine("dpotrf")
dtrsm = fortran_routine("dtrsm")


@jitable
def _is_zero(a: Matrix) -> bool:
    count = 0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            count += a[i, j] != 0
    return count == 0


# ---- Triangular systems


@jitable
def _divide(out: Matrix, a: Matrix, is_lower: bool, flip: bool, diagonal: int) -> None:
    """Solve in place, by one triangle of `a`, which is then transposed or not."""
    n, columns = out.shape
    if out.size:
        how = RIGHT, UPPER if is_lower else LOWER, TRANSPOSE if flip else NO, diagonal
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
def cholesky_into(out: Matrix, a: Matrix, flip: bool) -> None:
    copy_into(out, a, flip)
    has_failed = out.size and fortran(dpotrf, (UPPER, len(out), out, len(out)))
    for i in range(len(out)):
        for j in range(0 if has_failed else i + 1, len(out)):
            out[i, j] = -np.inf if has_failed else 0.0


# ---- General systems. `lu` holds the transposed factors of P A = L U, and in one more row the pivots.


@jitable
def lu_into(lu: Matrix, a: Matrix, flip: bool) -> None:
    n = lu.shape[1]
    copy_into(lu, a, not flip)
    if n:
        # A positive `info` names a zero on U's diagonal. The factors are complete, and `det_sign` reports the zero.
        fortran(dgetrf, (n, n, lu, n, lu[n]))


@jitable
def _permute(out: Matrix, lu: Matrix, backwards: bool) -> None:
    n = lu.shape[1]
    pivots = lu[n].view(np.int32)
    for step in range(n):
        i = n - 1 - step if backwards else step
        other = min(max(pivots[i] - 1, 0), n - 1)  # A false rule can pass any array as the factors.
        for j in range(out.shape[1]):
            out[i, j], out[other, j] = out[other, j], out[i, j]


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
def substituted_into(out: Matrix, lu: Matrix, _: bool, side: float, b: Matrix, flip_b: bool) -> None:
    copy_into(out, b, flip_b)
    _substitute(out, lu, side != 0)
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
    if _is_zero(change):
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
