"""Banded systems, called as the routines of `linalg.py` are. rules/arrays/bands.rules says how bands are stored.

Factors are kept as LAPACK leaves them, so each of their rows belongs to one column of the matrix. A tridiagonal matrix
goes to LAPACK's routines for those, which are several times as fast, and which keep the diagonals end to end instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.intrinsics import accumulate, unsigned
from satgrad.runtime.library.lapack import LOWER, NO, TRANSPOSE, beyond, fortran, fortran_routine
from satgrad.runtime.library.operands import TILE, Matrix, absorbing, copy_into, entry, is_zero, unflipped

dgbtrf = fortran_routine("dgbtrf")
dgbtrs = fortran_routine("dgbtrs")
dgttrf = fortran_routine("dgttrf")
dgttrs = fortran_routine("dgttrs")
dpbtrf = fortran_routine("dpbtrf")
dpbtrs = fortran_routine("dpbtrs")
dpttrf = fortran_routine("dpttrf")
dpttrs = fortran_routine("dpttrs")
dtbsv = fortran_routine("dtbsv")
Vector = Any


# ---- Products


@jitable
def _offset(row: int, upper: int, rows: int) -> Any:
    """How far below the diagonal a row of the bands lies."""
    return row - min(max(upper, 0), rows)


@jitable
def band_product_into(out: Matrix, ab: Matrix, flip_ab: bool, upper: int, side: float, x: Matrix, flip_x: bool) -> None:
    rows, n = ab.shape[int(flip_ab)], out.shape[1]
    out.fill(0.0)
    for c in range(len(out)):
        for row in range(rows):
            offset = _offset(row, upper, rows)
            first, last = max(-offset, 0), n - max(offset, 0)
            if side >= 0:
                for j in range(first, last):
                    out[c, unsigned(j + offset)] += absorbing(entry(ab, flip_ab, row, j), entry(x, flip_x, c, j))
            if side < 0 or (side == 0 and offset != 0):
                for j in range(first, last):
                    out[c, unsigned(j)] += absorbing(entry(ab, flip_ab, row, j), entry(x, flip_x, c, j + offset))


@jitable
def band_outer_into(out: Matrix, upper: int, side: float, y: Matrix, flip_y: bool, x: Matrix, flip_x: bool) -> None:
    rows, n = out.shape
    out.fill(0.0)
    for row in range(rows):
        offset = _offset(row, upper, rows)
        first, last = max(-offset, 0), n - max(offset, 0)
        for c in range(x.shape[int(flip_x)]):
            if side >= 0:
                for j in range(first, last):
                    out[row, unsigned(j)] += absorbing(entry(y, flip_y, c, j + offset), entry(x, flip_x, c, j))
            if side < 0 or (side == 0 and offset != 0):
                for j in range(first, last):
                    out[row, unsigned(j)] += absorbing(entry(y, flip_y, c, j), entry(x, flip_x, c, j + offset))


# ---- Solutions


@jitable
def _end_to_end(out: Matrix, ab: Matrix, flip: bool) -> None:
    n, flat = len(out), beyond(out, 0)
    for row in range(ab.shape[int(flip)]):
        for j in range(n):
            flat[unsigned(row * n + j)] = entry(ab, flip, row, j)


@jitable
def _absorb_rows(out: Matrix, b: Matrix, flip: bool) -> None:
    """Wherever `b` has a row of zeros, give `out` one."""
    n = out.shape[1]
    for c in range(len(out)):
        zeros = 0
        while zeros < n and entry(b, flip, c, zeros) == 0:
            zeros += 1
        for j in range(n if zeros == n else 0):
            out[c, j] = 0.0


@jitable
def _on_diagonals(routine: Any, before: Any, factors: Matrix, after: Any) -> Any:
    """Pass the bands of a tridiagonal matrix from the lowest up, and then the one that exchanges of rows add."""
    n = len(factors)
    diagonals = beyond(factors, 2 * n), beyond(factors, n), beyond(factors, 1), beyond(factors, 3 * n)
    return fortran(routine, (*before, *diagonals, *after))


@jitable
def band_lu_into(factors: Matrix, pivots: Vector, failure: Vector, ab: Matrix, flip: bool, upper: int) -> None:
    n, rows = len(factors), ab.shape[int(flip)]
    lower = rows - 1 - upper
    factors.fill(0.0)
    pivots.fill(0.0)
    if not (n and 0 <= upper < rows):
        failure[0] = 0.0
    elif lower == upper == 1:
        _end_to_end(factors, ab, flip)
        failure[0] = _on_diagonals(dgttrf, (n,), factors, (pivots,))
    else:
        for start in range(0, rows, TILE):
            for j in range(n):
                for row in range(start, min(start + TILE, rows)):
                    factors[j, unsigned(lower + row)] = entry(ab, flip, row, j)
        failure[0] = fortran(dgbtrf, (n, n, lower, upper, factors, factors.shape[1], pivots))


@jitable
def _are_pivots(pivots: Vector, lower: int) -> Any:
    """LAPACK takes them on trust, and a false rule could have put anything in their place."""
    rows, strays = pivots.view(np.int32), 0
    for i in range(len(pivots)):
        strays += not i < rows[i] <= min(i + 1 + lower, len(pivots))
    return strays == 0


@jitable
def _substitute_banded(out: Matrix, factors: Matrix, pivots: Vector, upper: int, how: int) -> None:
    (count, n), width = out.shape, factors.shape[1]
    lower = (width - 1 - upper) // 2
    if not (0 <= upper < width and _are_pivots(pivots, lower)):
        out.fill(0.0)
    elif lower == upper == 1:
        _on_diagonals(dgttrs, (how, n, count), factors, (pivots, out, n))
    else:
        fortran(dgbtrs, (how, n, lower, upper, count, factors, width, pivots, out, n))


@jitable
def band_solve_into(
    out: Matrix, factors: Matrix, flip_factors: bool, pivots: Vector, upper: int, side: float, absorbs: float,
    b: Matrix, flip_b: bool,
) -> None:  # fmt: skip
    copy_into(out, b, flip_b)
    if out.size:
        how = TRANSPOSE if side < 0 else NO
        _substitute_banded(out, unflipped(factors, flip_factors), np.ascontiguousarray(pivots), upper, how)
    if absorbs:
        _absorb_rows(out, b, flip_b)


@jitable
def _clear_corner(columns: Matrix) -> None:
    """The last columns run out of the matrix."""
    n, width = columns.shape
    for j in range(max(n - width, 0), n):
        for below in range(n - j, width):
            columns[j, below] = 0.0


@jitable
def band_cholesky_into(factor: Matrix, failure: Vector, ab: Matrix, flip: bool) -> None:
    n, width = factor.shape
    copy_into(factor, ab, not flip)
    failure[0] = fortran(dpbtrf, (LOWER, n, width - 1, factor, width)) if factor.size else 0
    _clear_corner(factor)


@jitable
def definite_band_factors_into(factors: Matrix, failure: Vector, ab: Matrix, flip: bool) -> None:
    n, width = factors.shape
    if n and width == 2:
        _end_to_end(factors, ab, flip)
        failure[0] = fortran(dpttrf, (n, factors, beyond(factors, n)))
    else:
        band_cholesky_into(factors, failure, ab, flip)


@jitable
def _substitute_definite(out: Matrix, factors: Matrix) -> None:
    (count, n), width = out.shape, factors.shape[1]
    if width == 2:
        fortran(dpttrs, (n, count, factors, beyond(factors, n), out, n))
    else:
        fortran(dpbtrs, (LOWER, n, width - 1, count, factors, width, out, n))


@jitable
def definite_band_solve_into(out: Matrix, factors: Matrix, flip: bool, absorbs: float, b: Matrix, flip_b: bool) -> None:
    copy_into(out, b, flip_b)
    if out.size and factors.size:
        _substitute_definite(out, unflipped(factors, flip))
    if absorbs:
        _absorb_rows(out, b, flip_b)


@jitable
def lower_band_solve_into(
    out: Matrix, factor: Matrix, flip_factor: bool, side: float, absorbs: float, b: Matrix, flip_b: bool
) -> None:
    columns = unflipped(factor, flip_factor)
    n, width = columns.shape
    copy_into(out, b, flip_b)
    for c in range(len(out) if columns.size else 0):
        fortran(dtbsv, (LOWER, TRANSPOSE if side < 0 else NO, NO, n, width - 1, columns, width, out[c], 1))
    if absorbs:
        _absorb_rows(out, b, flip_b)


# ---- The derivatives of Cholesky's factorisation, which go by columns. Each step on a column skips `first` entries.


@jitable
def _width(a: Matrix, j: int) -> Any:
    return min(a.shape[1], len(a) - j)


@jitable
def _spread(out: Matrix, sign: float, x: Matrix, y: Matrix, j: int, first: int) -> None:
    """Add what one column gives to X Yᵀ + Y Xᵀ."""
    for p in range(first, _width(out, j)):
        of_x, of_y = sign * x[j, p], sign * y[j, p]
        for q in range(p, _width(out, j)):
            out[j + p, unsigned(q - p)] += absorbing(x[j, unsigned(q)], of_y) + absorbing(y[j, unsigned(q)], of_x)


@jitable
def _gather(out: Matrix, sign: float, s: Matrix, y: Matrix, j: int, first: int) -> None:
    """Add one column of (S + Sᵀ) Y."""
    for p in range(first, _width(out, j)):
        of_y, total = sign * y[j, p], 0.0
        for q in range(p, _width(out, j)):
            out[j, unsigned(q)] += absorbing(s[j + p, unsigned(q - p)], of_y)
            total = accumulate(total, absorbing(s[j + p, unsigned(q - p)], y[j, unsigned(q)]))
        out[j, p] += sign * total


@jitable
def band_gram_into(out: Matrix, x: Matrix, flip_x: bool, y: Matrix, flip_y: bool) -> None:
    left, right = unflipped(x, flip_x), unflipped(y, flip_y)
    out.fill(0.0)
    for j in range(len(out)):
        _spread(out, 1.0, left, right, j, 0)


@jitable
def band_image_into(out: Matrix, s: Matrix, flip_s: bool, y: Matrix, flip_y: bool) -> None:
    left, right = unflipped(s, flip_s), unflipped(y, flip_y)
    out.fill(0.0)
    for j in range(len(out)):
        _gather(out, 1.0, left, right, j, 0)


@jitable
def band_cholesky_change_into(out: Matrix, given: Matrix, flip_given: bool, change: Matrix, flip_change: bool) -> None:
    factor = unflipped(given, flip_given)
    copy_into(out, change, flip_change)
    _clear_corner(out)
    for j in range(0 if is_zero(out) else len(out)):
        out[j, 0] /= 2 * factor[j, 0]
        for q in range(1, _width(out, j)):
            out[j, q] = (out[j, q] - factor[j, q] * out[j, 0]) / factor[j, 0]
        _spread(out, -1.0, out, factor, j, 1)


@jitable
def band_cholesky_share_into(out: Matrix, given: Matrix, flip_given: bool, adjoint: Matrix, flip_adjoint: bool) -> None:
    factor = unflipped(given, flip_given)
    copy_into(out, adjoint, flip_adjoint)
    _clear_corner(out)
    for j in range(-1 if is_zero(out) else len(out) - 1, -1, -1):
        _gather(out, -1.0, out, factor, j, 1)
        for q in range(1, _width(out, j)):
            out[j, q] /= factor[j, 0]
            out[j, 0] -= out[j, q] * factor[j, q]
        out[j, 0] /= 2 * factor[j, 0]


__all__ = offered(globals())
