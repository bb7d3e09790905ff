"""Householder's reflections for kernels: the routines of `rules/arrays/reflections.rules`.

LAPACK leaves R and the reflections in one matrix, whose transpose is `packed` here, and their factors in `scales`.
It skips the reflection of a column that is zero below the diagonal, and gives it a scale of 0. Any matrix close by has
that reflection, and so the opposite sign in one column of Q.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import compact, offered
from satgrad.runtime.library.lapack import LEFT, LOWER, TRANSPOSE, UNIT, fortran, fortran_routine
from satgrad.runtime.library.linalg import dtrsm
from satgrad.runtime.library.operands import Matrix, copy_into, entry, largest_entry
from satgrad.runtime.library.spectra import EPSILON, window_into

dgebrd = fortran_routine("dgebrd")
dgeqrf = fortran_routine("dgeqrf")
dorgbr = fortran_routine("dorgbr")
dorgqr = fortran_routine("dorgqr")
WORKSPACE = 64  # LAPACK runs at full speed with this much workspace for each column.
RIGHT_BASIS = ord("P")
LEAST_PIVOT = 1e-8  # A pivot that is a smaller share of the entry before it has lost half its digits.
SYMMETRIC = 1e-13  # The share of a matrix below which its skew part is rounding error.


@compact
def householder_into(packed: Matrix, scales: Any, a: Matrix, flip: bool) -> None:
    n, m = packed.shape
    copy_into(packed, a, not flip)
    if len(scales):
        fortran(dgeqrf, (m, n, packed, m, scales, np.empty(WORKSPACE * n), WORKSPACE * n))


@compact
def triangle_into(out: Matrix, packed: Matrix, _: bool) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = packed[j, i] if i <= j else 0.0


@compact
def basis_into(out: Matrix, packed: Matrix, _: bool, scales: Any) -> None:
    """The first columns of Q."""
    m, width = out.shape
    if out.size:
        columns = np.zeros((width, m))
        copy_into(columns, packed, False)
        fortran(dorgqr, (m, width, len(scales), columns, m, scales, np.empty(WORKSPACE * width), WORKSPACE * width))
        copy_into(out, columns, True)


@compact
def pivots_into(patch: Matrix, gate: Matrix, packed: Matrix, _: bool) -> None:
    m, has_broken = packed.shape[1], False
    patch.fill(0.0)
    gate.fill(0.0)
    for j in range(len(gate)):
        size = 0.0
        for i in range(j):
            size += abs(packed[j, i])
        # The last row needs no reflection, so its pivot may pass through zero.
        if j < m - 1 and not abs(packed[j, j]) > EPSILON * (8 + np.sqrt(m)) * size:
            has_broken, patch[j, j] = True, size if size else 1.0
        gate[j, j] = 1.0
        for i in range(j + 1 if has_broken else 0):
            gate[i, j] = np.nan


@compact
def reduced_into(
    q: Matrix, b: Matrix, p: Matrix, fixed: Matrix, signs: Matrix, a: Matrix, flip: bool, is_bidiagonal: float
) -> None:
    m, n = b.shape
    packed, scales, slopes = np.empty((n, m)), np.zeros((4, n)), np.zeros((fixed.shape[1], m))
    b.fill(0.0)
    signs.fill(0.0)
    if n > m:
        q.fill(0.0)
        p.fill(0.0)
        return
    copy_into(packed, a, not flip)
    if n:
        work = np.empty(WORKSPACE * (m + n))
        if is_bidiagonal:
            fortran(dgebrd, (m, n, packed, m, scales[2], scales[3], scales[0], scales[1], work, len(work)))
        else:
            fortran(dgeqrf, (m, n, packed, m, scales[0], work, len(work)))
        copy_into(p, packed, False)
        fortran(dorgbr, (RIGHT_BASIS, n, n, m, p, n, scales[1], work, len(work)))
        window_into(slopes, packed, True, n, 0)
        fortran(dtrsm, (LEFT, LOWER, TRANSPOSE, UNIT, n, m - n, -1.0, packed, m, slopes, m))
    basis_into(q, packed, False, scales[0])
    for j in range(n):
        signs[j, j] = 1.0 if scales[0, j] else -1.0
        for i in range(max(j - 1, 0) if is_bidiagonal else 0, j + 1):
            b[i, j] = packed[j, i]
    for i in range(m):
        for j in range(m - n):
            fixed[i, j] = signs[i, i] * slopes[j, i] if i < n else 1.0 * (i == n + j)


@compact
def angles_into(
    out: Matrix, b: Matrix, flip_b: bool, c: Matrix, flip_c: bool, is_bidiagonal: float, is_transposed: float
) -> None:
    """Clears each entry outside the band in LAPACK's order, and notes the angle; or takes the transposes backwards."""
    m, n = out.shape
    band, reach = np.empty((m, n)), 1 if is_bidiagonal else n
    for i in range(m):
        for j in range(n):
            is_inside = 0 <= j - i <= reach
            band[i, j] = entry(b, flip_b, i, j) if is_inside else 0.0
            out[i, j] = 0.0 if is_inside else entry(c, flip_c, i, j)
    steps = 2 * n if n <= m else 0
    for count in range(steps):
        # An even step turns rows to clear a column. An odd one turns columns to clear a row.
        step = steps - 1 - count if is_transposed else count
        top, left, odd = step // 2, (step + 1) // 2, step % 2
        for i in range(1, m - top if not odd else n - left if is_bidiagonal else 0):
            row, column = top + i * (1 - odd), left + i * odd
            pivot, before = band[top, left], band[top - (top > 0) * (1 - odd), left - odd]
            inverse = 1 / pivot if abs(pivot) > LEAST_PIVOT * abs(before) else np.nan
            angle = out[row, column] * (inverse if out[row, column] and not is_transposed else 1.0)
            for k in range(1, n - top):
                down, right = k * odd, k * (1 - odd)
                own, other = band[top + down, left + right], band[row + down, column + right]
                if is_transposed:
                    angle += other * out[top + down, left + right] - own * out[row + down, column + right]
                else:
                    out[top + down, left + right] += angle * other
                    out[row + down, column + right] -= angle * own
            out[row, column] = angle * (inverse if angle and is_transposed else 1.0)
    for i in range(min(m, n)):
        for j in range(i, min(i + reach + 1, n)):
            out[i, j] = 0.0


@compact
def is_nearly_square_into(out: Any, a: Matrix, flip: bool) -> None:
    """From this ratio of rows to columns on, LAPACK's `dgesdd` starts with a QR factorisation."""
    out[0] = a.shape[int(flip)] < 11 * a.shape[1 - int(flip)] // 6


@compact
def upright_into(out: Matrix, a: Matrix, flip: bool, is_wide: float) -> None:
    window_into(out, a, flip != (is_wide != 0), 0, 0)


@compact
def skew_twice_into(out: Matrix, a: Matrix, flip: bool) -> None:
    least, is_symmetric = SYMMETRIC * largest_entry(a), True
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = entry(a, flip, i, j) - entry(a, flip, j, i)
            is_symmetric &= abs(out[i, j]) <= least
    if is_symmetric:
        out.fill(0.0)


__all__ = offered(globals())
