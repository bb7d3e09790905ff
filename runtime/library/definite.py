"""Cholesky's factorisation A = L Lᵀ and its derivatives, called as the routines of `linalg.py` are.

A change E of A changes L by the lower triangle Y for which Y Lᵀ + L Yᵀ = E. LAPACK has no routine for that. These go
by blocks of columns, in place, and take twice the arithmetic of the factorisation. The closed formula
L half_tril(L⁻¹ E L⁻ᵀ) would take nine times as much.
"""

from __future__ import annotations

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.intrinsics import accumulate
from satgrad.runtime.library.lapack import LEFT, NO, RIGHT, TRANSPOSE, UPPER, beyond, fortran, fortran_routine
from satgrad.runtime.library.linalg import dtrsm
from satgrad.runtime.library.operands import Matrix, copy_into, is_zero, unflipped
from satgrad.runtime.library.products import dgemm

dpotrf = fortran_routine("dpotrf")
dsymm = fortran_routine("dsymm")
dsyr2k = fortran_routine("dsyr2k")
BLOCK = 32  # Loops do the blocks on the diagonal, and BLAS does the rest.


@jitable
def _clear_above(a: Matrix) -> None:
    for i in range(len(a)):
        for j in range(i + 1, len(a)):
            a[i, j] = 0.0


@jitable
def cholesky_into(out: Matrix, a: Matrix, flip: bool) -> None:
    copy_into(out, a, flip)
    if out.size and fortran(dpotrf, (UPPER, len(out), out, len(out))):
        out.fill(-np.inf)
    else:
        _clear_above(out)


@jitable
def _push(y: Matrix, factor: Matrix) -> None:
    n = len(y)
    for start in range(0, n, BLOCK):
        end = min(start + BLOCK, n)
        for i in range(start, end):
            for j in range(start, i + 1):
                known = 0.0
                for k in range(start, j):
                    known = accumulate(known, y[i, k] * factor[j, k] + factor[i, k] * y[j, k])
                rest = 0.5 * (y[i, j] - known) if i == j else y[i, j] - known - factor[i, j] * y[j, j]
                y[i, j] = rest / factor[j, j]
        if end < n:
            width, height, corner, below = end - start, n - end, start * n + start, end * n + start
            given, wanted = (beyond(factor, below), n), (beyond(y, below), n)
            fortran(dgemm, (TRANSPOSE, NO, width, height, width, -1.0, beyond(y, corner), n, *given, 1.0, *wanted))
            fortran(dtrsm, (LEFT, UPPER, TRANSPOSE, NO, width, height, 1.0, beyond(factor, corner), n, *wanted))
            fortran(dsyr2k, (UPPER, TRANSPOSE, height, width, -1.0, *wanted, *given, 1.0, beyond(y, end * n + end), n))


@jitable
def cholesky_change_into(out: Matrix, factor: Matrix, flip_factor: bool, change: Matrix, flip_change: bool) -> None:
    copy_into(out, change, flip_change)
    _clear_above(out)
    if not is_zero(out):
        _push(out, unflipped(factor, flip_factor))


@jitable
def _pull(s: Matrix, factor: Matrix) -> None:
    """Turn the lower triangle of Z into that of the symmetric S for which S L agrees with it there."""
    n = len(s)
    for end in range(n, 0, -BLOCK):
        start = max(end - BLOCK, 0)
        if end < n:
            width, height, corner, below = end - start, n - end, start * n + start, end * n + start
            given, wanted = (beyond(factor, below), n), (beyond(s, below), n)
            fortran(dsymm, (RIGHT, UPPER, width, height, -1.0, beyond(s, end * n + end), n, *given, 1.0, *wanted))
            fortran(dtrsm, (LEFT, UPPER, NO, NO, width, height, 1.0, beyond(factor, corner), n, *wanted))
            fortran(dgemm, (NO, TRANSPOSE, width, width, height, -1.0, *given, *wanted, 1.0, beyond(s, corner), n))
        for j in range(end - 1, start - 1, -1):
            for i in range(end - 1, j - 1, -1):
                known = 0.0
                for k in range(j + 1, end):
                    known += s[i, k] * factor[k, j]
                s[i, j] = (s[i, j] - known) / factor[j, j]
                s[j, i] = s[i, j]


@jitable
def cholesky_share_into(out: Matrix, factor: Matrix, flip_factor: bool, adjoint: Matrix, flip_adjoint: bool) -> None:
    copy_into(out, adjoint, flip_adjoint)
    _clear_above(out)
    if not is_zero(out):
        _pull(out, unflipped(factor, flip_factor))
        _clear_above(out)
        for i in range(len(out)):
            out[i, i] *= 0.5


__all__ = offered(globals())
