"""Eigenvalue and singular value decompositions for kernels: the routines of `rules/arrays/spectra.rules`.

Each runs the LAPACK routine that NumPy or SciPy runs, on the same layout, so that the vectors have the same signs.
If LAPACK fails, all the results are NaN.

Note [Tied values]
The derivative of a vector divides by the gaps between its value and the others. Where two values are equal but for
rounding, that quotient is one rounding error over another: finite, and meaningless. So the matrix of values marks
each such pair with an infinity off its diagonal, and `over_gaps` gives NaN there. Rounding is judged by the entries
that a value comes from, not by the whole matrix, so the small values of a graded matrix stay distinct. A singular
value that is zero but for rounding is tied with its own negative, and is an exact zero in that matrix.

The marks also count as ties (Note [Ties]), so a function that does not depend on the basis gets its limit instead.
If a tie lasts, there is no limit to take, but the quotient is not needed either. Forward mode sees that the change
keeps the values together, and leaves their vectors unturned. Reverse mode cannot see it, and makes a free choice
(Note [Free choices]).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import compact, offered
from satgrad.runtime.library.intrinsics import select, unsigned
from satgrad.runtime.library.lapack import (
    ALL,
    LOWER,
    NO,
    THIN,
    UPPER,
    VECTORS,
    fortran,
    fortran_routine,
    require_32_bits,
)
from satgrad.runtime.library.operands import Matrix, copy_into, entry, is_finite, largest_entry
from satgrad.runtime.library.products import compose_into

dgesdd = fortran_routine("dgesdd")
dsyevd = fortran_routine("dsyevd")
dsyevr = fortran_routine("dsyevr")
EPSILON = 2.0**-52
TIED_BESIDE_VALUES, TIED_BESIDE_ENTRIES = 2.0**-36, 2.0**-46
FAINT_LINE = 2.0**-30  # The share of the largest singular value below which a row or a column makes a matrix graded.
UNRESOLVED = -1e-300  # Stands for a singular value of a graded matrix that is too small to trust.
# At a tie, these shares of the largest entry count as zero. An adjoint has the errors of the user's formulas too.
NEGLIGIBLE_CHANGE, NEGLIGIBLE_ADJOINT = 1e-11, 1e-6


@compact
def window_into(out: Matrix, a: Matrix, flip: bool, top: int, left: int) -> None:
    out.fill(0.0)
    for i in range(max(-top, 0), min(len(out), a.shape[int(flip)] - top)):
        for j in range(max(-left, 0), min(out.shape[1], a.shape[1 - int(flip)] - left)):
            out[i, unsigned(j)] = entry(a, flip, top + i, left + j)


# ---- Ties


@compact
def _mark_ties(out: Matrix, values: Any, vectors: Matrix, sums: Any) -> None:
    """`sums` has the size of the entries that each row of the vectors meets."""
    sizes = np.zeros(len(values))
    for k in range(len(sums)):
        for i in range(min(len(values), vectors.shape[1])):
            sizes[i] += TIED_BESIDE_ENTRIES * sums[k] * vectors[k, i] * vectors[k, i]
    for i in range(len(out)):
        for j in range(len(out)):
            rounding = TIED_BESIDE_VALUES * max(abs(values[i]), abs(values[j])) + sizes[i] + sizes[j]
            out[i, j] = select(abs(values[i] - values[j]) <= rounding, np.inf, 0.0)
        out[i, i] = values[i]


@compact
def tie_marks_into(out: Any, values: Matrix, _: bool, epsilon: float, can_vanish: float) -> None:
    for k in range(len(out)):
        out[k] = 0.0
        if k and (values[k, k - 1] or abs(values[k, k] / values[k - 1, k - 1] - 1) < 0.5 * np.sqrt(epsilon)):
            out[k] = out[k - 1] = np.inf
    for k in range(len(out) if can_vanish else 0):
        out[k] = out[k] if values[k, k] else -np.inf


# ---- Symmetric matrices


@compact
def _diagonalise(values: Any, rows: Matrix, a: Matrix, flip: bool, driver: float, job: int) -> None:
    """The eigenvectors, if the job asks for them, go in the rows of a matrix."""
    n, is_upper, info = len(values), int(driver) % 2 == 1, 0
    side = UPPER if is_upper else LOWER
    copy_into(rows, a, flip == is_upper)
    if n and driver >= 2:
        # Rounding can decide the signs of `dsyevr`, so it gets the workspace that it asks for, as from SciPy.
        needed, found = np.empty(1), np.empty(1, np.int32)
        support, indices = np.empty(2 * n, np.int32), np.empty(10 * n, np.int32)
        problem = job, ALL, side, n, rows.copy(), n, 0.0, 0.0, 1, n, 0.0, found, values, rows, n, support
        info = fortran(dsyevr, (*problem, needed, -1, indices, len(indices)))
        if not info:
            work = np.empty(int(needed[0]))
            info = fortran(dsyevr, (*problem, work, len(work), indices, len(indices)))
    elif n:
        work, indices = np.empty(1 + 70 * n + 2 * n * n * (job == VECTORS)), np.empty(3 + 5 * n, np.int32)
        info = fortran(dsyevd, (job, side, n, rows, n, values, work, len(work), indices, len(indices)))
    if info:
        values.fill(np.nan)
        rows.fill(np.nan)


@compact
def eigvalsh_into(values: Any, a: Matrix, flip: bool, driver: float) -> None:
    _diagonalise(values, np.empty(a.shape), a, flip, driver, NO)


@compact
def eigh_into(w: Matrix, v: Matrix, a: Matrix, flip: bool, driver: float) -> None:
    values, sums = np.empty(len(w)), np.zeros(len(w))
    _diagonalise(values, w, a, flip, driver, VECTORS)
    copy_into(v, w, True)
    for k in range(len(w)):
        for j in range(len(w)):
            sums[k] += abs(entry(a, flip, max(j, k), min(j, k)))
    _mark_ties(w, values, v, sums)


# ---- Singular values and vectors


@compact
def _divide_and_conquer(job: int, a: Matrix, flip: bool, values: Any, left: Matrix, right: Any, stride: int) -> Any:
    """Whether LAPACK found the decomposition. It puts U in the rows of `left`, and V in `right`."""
    m, n, size = a.shape[int(flip)], a.shape[1 - int(flip)], len(values)
    require_32_bits((m * n, 4 * size * size + 7 * size))  # LAPACK sizes its workspace by these, and might overflow.
    columns, needed, indices = np.empty((n, m)), np.empty(1), np.empty(8 * size, np.int32)
    copy_into(columns, a, not flip)
    problem = job, m, n, columns, m, values, left, m, right, stride
    if not is_finite(a) or fortran(dgesdd, (*problem, needed, -1, indices)):  # It may never return from an infinity.
        return False
    work = np.empty(int(needed[0]))
    return fortran(dgesdd, (*problem, work, len(work), indices)) == 0


@compact
def svdvals_into(values: Any, a: Matrix, flip: bool) -> None:
    if len(values) and not _divide_and_conquer(NO, a, flip, values, np.empty((1, 1)), np.empty(1), 1):
        values.fill(np.nan)


@compact
def svd_into(values: Any, vectors: Matrix, a: Matrix, flip: bool) -> None:
    """U above V. If there are more columns than values, the taller of the two is square and the other has zeros."""
    m, width = a.shape[int(flip)], vectors.shape[1]
    left, job = np.empty((min(m, width), m)), ALL if width > len(values) else THIN
    vectors.fill(0.0)
    if not len(values):
        for i in range(width):
            vectors[i, i] = 1.0
    elif _divide_and_conquer(job, a, flip, values, left, vectors[m], width):
        copy_into(vectors, left, True)
    else:
        values.fill(np.nan)
        vectors.fill(np.nan)


@compact
def singular_spectrum_into(out: Matrix, values: Any, a: Matrix, flip: bool, vectors: Matrix, _: bool) -> None:
    m, n, size = a.shape[int(flip)], a.shape[1 - int(flip)], len(values)
    if not size:
        return
    sums, cleared = np.zeros(m + n), np.empty(size)
    for i in range(m):
        for j in range(n):
            sums[i] += 0.5 * abs(entry(a, flip, i, j))
            sums[m + j] += 0.5 * abs(entry(a, flip, i, j))
    # If the rank needs some faint rows or columns, the least values may be true, or they may be rounding error.
    rows, columns, is_graded = m, n, False
    for k in range(m + n):
        if 0 < sums[k] < FAINT_LINE * values[0]:
            rows, columns = rows - (k < m), columns - (k >= m)
            is_graded = min(rows, columns) < size
    rounding = EPSILON * (8 + np.sqrt(m * n)) * values[0]
    for k in range(size):
        cleared[k] = select(values[k] <= rounding, UNRESOLVED if is_graded else 0.0, values[k])
    _mark_ties(out, cleared, vectors, sums)


# ---- The quotients in the derivatives


@compact
def _at_tie(numerator: float, largest: float, values: Matrix, choice: float, i: int, j: int) -> Any:
    """What stands for a quotient by zero. A choice of 1 gives zero, and larger ones give arbitrary numbers of a fit
    size, which differ from entry to entry. A choice of NaN leaves it open, and 0 is for the quotient of a tangent.
    """
    negligible = largest * (NEGLIGIBLE_ADJOINT if choice else NEGLIGIBLE_CHANGE)
    if values[j, j] == UNRESOLVED or not abs(numerator) <= negligible:
        return np.nan
    unit = max(abs(values[0, 0]), abs(values[len(values) - 1, len(values) - 1]))
    return (choice - 1) * largest / (unit if unit else 1.0) * (1.3 + (7 * i + 3 * j + i * j) % 11) if choice else 0.0


@compact
def quotients_into(
    out: Matrix, a: Matrix, flip: bool, values: Matrix, _: bool, side: float, parity: float, choice: float
) -> None:
    """Off the diagonal, X Λ - side Λ X is the symmetric part of A, all of it or its skew part, at parity 1, 0 or -1."""
    largest = largest_entry(a)
    for i in range(len(out)):
        for j in range(len(out)):
            own, opposite = entry(a, flip, i, j), parity * entry(a, flip, j, i) if parity else 0.0
            numerator, gap = (own + opposite) / (1 + abs(parity)), values[j, j] - side * values[i, i]
            if i == j or (own == 0 and opposite == 0):
                out[i, j] = 0.0
            elif abs(gap) <= -2 * UNRESOLVED or (side > 0 and np.isinf(values[i, j])):
                out[i, j] = _at_tie(numerator, largest, values, choice, i, j)
            else:
                out[i, j] = numerator / gap


@compact
def _remove_range(out: Matrix, u: Matrix, flip_u: bool, b: Matrix, flip_b: bool) -> None:
    within = np.empty((out.shape[1], out.shape[1]))
    compose_into(within, u, not flip_u, b, flip_b)
    compose_into(out, u, flip_u, within, False)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = entry(b, flip_b, i, j) - out[i, j]


@compact
def off_basis_into(
    out: Matrix, u: Matrix, flip_u: bool, values: Matrix, _: bool, b: Matrix, flip_b: bool, choice: float
) -> None:
    if len(out) == len(values):
        out.fill(0.0)
        return
    _remove_range(out, u, flip_u, b, flip_b)
    largest = largest_entry(b)
    for j in range(len(values)):
        is_zero = True
        for i in range(len(out)):
            is_zero &= entry(b, flip_b, i, j) == 0
        for i in range(0 if is_zero else len(out)):
            rest, value = out[i, j], values[j, j]
            out[i, j] = rest / value if value > 0 else _at_tie(rest, largest, values, choice, i, j)
    if choice > 1:
        _remove_range(out, u, flip_u, out.copy(), False)


__all__ = offered(globals())
