"""The routines of `products.rules`, for kernels.

A routine fills `out`. Each matrix operand comes with a flag that says to read it transposed, and all shapes fit.
To BLAS, which counts by columns, each of our matrices is its transpose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.intrinsics import select
from satgrad.runtime.library.lapack import NO, TRANSPOSE, fortran, fortran_routine
from satgrad.runtime.library.operands import Matrix, copy_into, entry

dgemm = fortran_routine("dgemm")
SMALL_PRODUCT = 128  # With no more multiplications than this, loops are faster than a call of BLAS.


@jitable
def _absorbing(a: float, b: float) -> Any:
    """A product in which zero times infinity is zero, as the chain rule needs."""
    return select((a == 0) | (b == 0), 0.0, a * b)


@jitable
def transpose_into(out: Matrix, a: Matrix, flip: bool) -> None:
    copy_into(out, a, not flip)


@jitable
def matmul_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    (rows, columns), shared = out.shape, a.shape[1 - int(flip_a)]
    if rows * shared * columns <= SMALL_PRODUCT:
        for i in range(rows):
            for j in range(columns):
                total = 0.0
                for k in range(shared):
                    total += entry(a, flip_a, i, k) * entry(b, flip_b, k, j)
                out[i, j] = total
    else:
        how = TRANSPOSE if flip_b else NO, TRANSPOSE if flip_a else NO
        factors = np.ascontiguousarray(b), b.shape[1], np.ascontiguousarray(a), a.shape[1]
        fortran(dgemm, (*how, columns, rows, shared, 1.0, *factors, 0.0, out, columns))


@jitable
def compose_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """A product of matrices in which zero times infinity is zero. Only an entry that is NaN can have met that."""
    matmul_into(out, a, flip_a, b, flip_b)
    for i in range(len(out)):
        has_nan = False
        for j in range(out.shape[1]):
            has_nan |= out[i, j] != out[i, j]
        for j in range(out.shape[1] if has_nan else 0):
            out[i, j] = 0.0
            for k in range(a.shape[1 - int(flip_a)]):
                out[i, j] += _absorbing(entry(a, flip_a, i, k), entry(b, flip_b, k, j))


__all__ = offered(globals())
