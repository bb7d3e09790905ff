"""The routines of `products.rules`, for kernels.

A routine fills `out`, or adds to it if its name ends in `_onto`. Each matrix operand comes with a flag that says to
read it transposed, and all shapes fit. All the arrays are of doubles, or all of float32.
To BLAS, which counts by columns, each of our matrices is its transpose.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.intrinsics import unsigned
from satgrad.runtime.library.lapack import NO, TRANSPOSE, UPPER, fortran, fortran_routine
from satgrad.runtime.library.operands import TILE, Matrix, absorbing, copy_into, entry, is_finite

dgemm = fortran_routine("dgemm")
dsyrk = fortran_routine("dsyrk")
sgemm = fortran_routine("sgemm")
ssyrk = fortran_routine("ssyrk")
SMALL_PRODUCT = 128  # With no more multiplications than this, loops are faster than a call of BLAS.
SMALL_GRAM = 16  # With no more rows than this, the general product is faster than the symmetric one.


@jitable
def transpose_into(out: Matrix, a: Matrix, flip: bool) -> None:
    copy_into(out, a, not flip)


@jitable
def vector_into(out: Any, v: Any) -> None:
    for i in range(len(v)):
        out[unsigned(i)] = v[unsigned(i)]


@jitable
def as_column_into(out: Matrix, v: Any) -> None:
    for i in range(len(v)):
        out[i, 0] = v[i]


@jitable
def as_vector_into(out: Any, a: Matrix, flip: bool) -> None:
    for i in range(len(out)):
        out[i] = entry(a, flip, i, 0)


# ---- Two factors


@jitable
def _in_precision(out: Matrix, for_singles: Any, for_doubles: Any, arguments: tuple[Any, ...]) -> None:
    if out.itemsize == 4:
        fortran(for_singles, arguments)
    else:
        fortran(for_doubles, arguments)


@jitable
def _gemm(out: Matrix, kept: float, c: float, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """C A B, added to `out` if `kept` is 1, or in its place if that is 0."""
    (rows, columns), shared = out.shape, a.shape[1 - int(flip_a)]
    if rows * shared * columns <= SMALL_PRODUCT:
        for i in range(rows):
            for j in range(columns):
                total = 0.0
                for k in range(shared):
                    total += entry(a, flip_a, i, k) * entry(b, flip_b, k, j)
                total = c * total if shared else 0.0
                out[i, j] = out[i, j] + total if kept else total
    else:
        how = TRANSPOSE if flip_b else NO, TRANSPOSE if flip_a else NO
        factors = np.ascontiguousarray(b), b.shape[1], np.ascontiguousarray(a), a.shape[1]
        _in_precision(out, sgemm, dgemm, (*how, columns, rows, shared, c, *factors, kept, out, columns))


@jitable
def matmul_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    _gemm(out, 0.0, 1.0, a, flip_a, b, flip_b)


@jitable
def scaled_matmul_into(out: Matrix, c: float, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """BLAS does not read the factors if `c` is zero, so it would hide a NaN in them."""
    _gemm(out, 0.0, 1.0 if c == 0 else c, a, flip_a, b, flip_b)
    for i in range(len(out) if c == 0 else 0):
        for j in range(out.shape[1]):
            out[i, j] *= c


@jitable
def _has_nan(a: Matrix, row: int) -> Any:
    has_nan = False
    for j in range(a.shape[1]):
        has_nan |= a[row, j] != a[row, j]
    return has_nan


@jitable
def scaled_compose_into(out: Matrix, c: float, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """A product in which zero times infinity is zero. Only an entry that is NaN can have met that."""
    _gemm(out, 0.0, c, a, flip_a, b, flip_b)
    for i in range(len(out)):
        for j in range(out.shape[1] if _has_nan(out, i) else 0):
            total = 0.0
            for k in range(a.shape[1 - int(flip_a)]):
                total += absorbing(entry(a, flip_a, i, k), entry(b, flip_b, k, j))
            out[i, j] = absorbing(c, total)


@jitable
def compose_into(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    scaled_compose_into(out, 1.0, a, flip_a, b, flip_b)


@jitable
def scaled_compose_onto(out: Matrix, c: float, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    """A NaN could not be put right once it is in the sum. So the factors are checked first, if that is less work."""
    if a.size + b.size <= SMALL_PRODUCT + 2 * out.size and np.isfinite(c) and is_finite(a) and is_finite(b):
        if c != 0:
            _gemm(out, 1.0, c, a, flip_a, b, flip_b)
        return
    share = np.empty(out.shape, out.dtype)
    scaled_compose_into(share, c, a, flip_a, b, flip_b)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] += share[i, j]


@jitable
def compose_onto(out: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    scaled_compose_onto(out, 1.0, a, flip_a, b, flip_b)


@jitable
def gram_into(out: Matrix, a: Matrix, flip: bool) -> None:
    n, shared = len(out), a.shape[int(flip)]
    if n <= SMALL_GRAM or not shared:
        matmul_into(out, a, not flip, a, flip)
        return
    how, factor = (UPPER, TRANSPOSE if flip else NO), (np.ascontiguousarray(a), a.shape[1])
    _in_precision(out, ssyrk, dsyrk, (*how, n, shared, 1.0, *factor, 0.0, out, n))
    for start in range(0, n, TILE):
        for i in range(min(start + TILE, n)):
            for j in range(max(start, i + 1), min(start + TILE, n)):
                out[i, j] = out[j, i]


# ---- Three factors. One of `ab` and `bc` is the product that its name says, and the other is empty.


@jitable
def matmul_of_three_into(
    out: Matrix,
    ab: Matrix,
    _ab: bool,
    bc: Matrix,
    _bc: bool,
    a: Matrix,
    flip_a: bool,
    b: Matrix,
    flip_b: bool,
    c: Matrix,
    flip_c: bool,
) -> None:
    if ab.size:
        matmul_into(out, ab, False, c, flip_c)
    elif bc.size:
        matmul_into(out, a, flip_a, bc, False)
    else:
        out.fill(0.0)


@jitable
def _absorbed(plain: Matrix, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> Matrix:
    """The chain rule's product of two factors, given their plain one."""
    if is_finite(plain):
        return np.ascontiguousarray(plain)
    product = np.empty(plain.shape, plain.dtype)
    compose_into(product, a, flip_a, b, flip_b)
    return product


@jitable
def compose_of_three_into(
    out: Matrix,
    ab: Matrix,
    _ab: bool,
    bc: Matrix,
    _bc: bool,
    a: Matrix,
    flip_a: bool,
    b: Matrix,
    flip_b: bool,
    c: Matrix,
    flip_c: bool,
) -> None:
    if ab.size:
        compose_into(out, _absorbed(ab, a, flip_a, b, flip_b), False, c, flip_c)
    elif bc.size:
        compose_into(out, a, flip_a, _absorbed(bc, b, flip_b, c, flip_c), False)
    else:
        out.fill(0.0)


__all__ = offered(globals())
