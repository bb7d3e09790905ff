"""Eigenvalue and singular value decompositions for kernels, called as the routines of `linalg.py` are.

Each runs the LAPACK routine that NumPy or SciPy runs, on the same layout, so that the vectors have the same signs.
A decomposition is kept in one matrix, the `system`. Its last two rows hold the values, and the size of the entries
that each value comes from. If LAPACK fails, all of it is NaN.

Note [Tied values]
The derivative of a vector divides by the gaps between its value and the others. Where two values are equal but for
rounding, that quotient is one rounding error over another: finite, and meaningless. So the matrix of values marks
each such pair with an infinity off its diagonal, and `over_gaps` gives NaN there. Rounding is judged by the entries
that a value comes from, not by the whole matrix, so the small values of a graded matrix stay distinct.
The marks also count as ties (Note [Ties]), so a function that does not depend on the basis gets its limit instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.lapack import ALL, LOWER, THIN, UPPER, VECTORS, fortran, fortran_routine, require_32_bits
from satgrad.runtime.library.operands import Matrix, copy_into, entry, is_finite

dgesdd = fortran_routine("dgesdd")
dsyevd = fortran_routine("dsyevd")
dsyevr = fortran_routine("dsyevr")
TIED_BESIDE_VALUES, TIED_BESIDE_ENTRIES = 2.0**-36, 2.0**-46


@jitable
def _robust_representations(system: Matrix, side: int) -> Any:
    """`dsyevr`, in place. Rounding can decide its signs, so it gets the workspace that it asks for, as from SciPy."""
    n, needed = system.shape[1], np.empty(1)
    copy, found = np.empty((n, n)), np.empty(1, np.int32)
    support, indices = np.empty(2 * n, np.int32), np.empty(10 * n, np.int32)
    copy_into(copy, system, False)
    problem = VECTORS, ALL, side, n, copy, n, 0.0, 0.0, 1, n, 0.0, found, system[n], system, n, support
    info = fortran(dsyevr, (*problem, needed, -1, indices, len(indices)))
    if not info:
        work = np.empty(int(needed[0]))
        info = fortran(dsyevr, (*problem, work, len(work), indices, len(indices)))
    return info


@jitable
def _eigensystem(system: Matrix, a: Matrix, flip: bool, driver: float) -> None:
    """Decompose a symmetric matrix. The eigenvectors are the system's first rows."""
    n, is_upper = system.shape[1], int(driver) % 2 == 1
    copy_into(system, a, flip == is_upper)
    side, info = UPPER if is_upper else LOWER, 0
    if n and driver >= 2:
        info = _robust_representations(system, side)
    elif n:
        work, indices = np.empty(1 + 70 * n + 2 * n * n), np.empty(3 + 5 * n, np.int32)
        info = fortran(dsyevd, (VECTORS, side, n, system, n, system[n], work, len(work), indices, len(indices)))
    system[n + 1].fill(0.0)
    for k in range(n if a.shape == (n, n) else 0):
        size = 0.0
        for j in range(n):
            size += abs(entry(a, flip, max(j, k), min(j, k)))
        for i in range(n):
            system[n + 1, i] += size * system[i, k] * system[i, k]
    if info:
        system.fill(np.nan)


@jitable
def _divide_and_conquer(columns: Matrix, values: Matrix, left: Matrix, right: Matrix) -> Any:
    """The thin SVD of the matrix whose columns are the rows of the first operand. It gives LAPACK's `info`."""
    (n, m), size, needed = columns.shape, len(values), np.empty(1)
    require_32_bits((m * n, 4 * size * size + 7 * size))  # LAPACK sizes its workspace by these, and might overflow.
    indices = np.empty(8 * size, np.int32)
    problem = THIN, m, n, columns, m, values, left, m, right, size
    info = fortran(dgesdd, (*problem, needed, -1, indices))
    if not info:
        work = np.empty(int(needed[0]))
        info = fortran(dgesdd, (*problem, work, len(work), indices))
    return info


@jitable
def _singular_system(system: Matrix, a: Matrix, flip: bool, excess: float) -> None:
    """Decompose a matrix that is at least as tall as it is wide. The system's first rows are U, and then come V's."""
    n = system.shape[1]
    m = len(system) - n - 2
    system.fill(np.nan)
    if not (0 < n <= m and is_finite(a)):  # LAPACK may never return from an infinity.
        return
    is_wide = excess < 0
    columns = np.empty((m, n) if is_wide else (n, m))
    copy_into(columns, a, flip == is_wide)
    left, right = np.empty((n, columns.shape[1])), np.empty((len(columns), n))
    if _divide_and_conquer(columns, system[m + n], left, right):
        return
    system[m + n + 1].fill(0.0)
    for k in range(m + n):
        size = 0.0
        for j in range(n if k < m else m):
            size += abs(entry(a, flip, k, j) if k < m else entry(a, flip, j, k - m))
        row = k if k < m else k - m
        for i in range(n):
            system[k, i] = right[row, i] if is_wide == (k < m) else left[i, row]
            system[m + n + 1, i] += 0.5 * size * system[k, i] * system[k, i]


@jitable
def _spectrum(out: Matrix, system: Matrix) -> None:
    """The values on the diagonal, and the marks of Note [Tied values]."""
    values, sizes = system[len(system) - 2], system[len(system) - 1]
    for i in range(len(out)):
        for j in range(len(out)):
            rounding = TIED_BESIDE_VALUES * max(abs(values[i]), abs(values[j]))
            rounding += TIED_BESIDE_ENTRIES * sizes[i] + TIED_BESIDE_ENTRIES * sizes[j]
            out[i, j] = np.inf if abs(values[i] - values[j]) <= rounding else 0.0
        out[i, i] = values[i]


@jitable
def eigh_into(values: Matrix, vectors: Matrix, a: Matrix, flip: bool, driver: float) -> None:
    system = np.empty((len(a) + 2, len(a)))
    _eigensystem(system, a, flip, driver)
    _spectrum(values, system)
    copy_into(vectors, system, True)


@jitable
def svd_into(left: Matrix, values: Matrix, right: Matrix, a: Matrix, flip: bool, excess: float) -> None:
    m, n = left.shape
    system = np.empty((m + n + 2, n))
    _singular_system(system, a, flip, excess)
    _spectrum(values, system)
    copy_into(left, system, False)
    for i in range(n):
        for j in range(n):
            right[i, j] = system[m + i, j]


# ---- The quotients in their derivatives


@jitable
def over_gaps_into(out: Matrix, a: Matrix, flip: bool, values: Matrix, _: bool, negligible: float) -> None:
    n, largest = len(out) if a.shape == out.shape == values.shape else 0, 0.0
    for i in range(n if negligible else 0):
        for j in range(n):
            largest = max(largest, abs(a[i, j]) if np.isfinite(a[i, j]) else 0.0)
    for i in range(n):
        for j in range(n):
            numerator = entry(a, flip, i, j)
            if i == j or numerator == 0:
                out[i, j] = 0.0
            elif np.isinf(values[i, j]):
                out[i, j] = 0.0 if abs(numerator) <= negligible * largest else np.nan
            else:
                out[i, j] = numerator / (values[j, j] - values[i, i])


@jitable
def over_sums_into(out: Matrix, a: Matrix, flip: bool, values: Matrix, _: bool) -> None:
    for i in range(len(out) if a.shape == out.shape == values.shape else 0):
        for j in range(len(out)):
            numerator = entry(a, flip, i, j)
            out[i, j] = 0.0 if i == j or numerator == 0 else numerator / (values[j, j] + values[i, i])


__all__ = offered(globals())
