"""The routines of `stacks.rules`, called as those of `linalg.py` are. A flag says to read each matrix transposed.

Small matrices go by the blocks of `lanes.py`. Large ones go to the routine for one matrix, and so do those of a block
that is not full, or in which one is nearly singular or not finite. So BLAS and LAPACK decide every special case.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import compact, jitable, offered, shortcut
from satgrad.runtime.library.definite import cholesky_change_into, cholesky_into, cholesky_share_into
from satgrad.runtime.library.intrinsics import unsigned
from satgrad.runtime.library.lanes import (
    LANES,
    SMALL,
    Block,
    Lanes,
    Stack,
    add_product,
    assign,
    blocks,
    divide,
    exchange_where,
    fills_block,
    is_moderate,
    keep_larger,
    load,
    multiply,
    square_exceeds,
    squares,
    store,
    subtract_product,
    take_root,
)
from satgrad.runtime.library.linalg import (
    cofactor_change_into,
    cofactors_into,
    det_into,
    det_sign_into,
    inverse_into,
    log_det_into,
    lu_into,
    solve_by_factors_into,
    solve_into,
)
from satgrad.runtime.library.operands import copy_into
from satgrad.runtime.library.products import compose_into, compose_onto, matmul_into

CANCELLED = 1e-9  # Rounding may decide whether a pivot is zero, once it is so small a share of its matrix.


@compact
def stacked_transpose_into(out: Stack, a: Stack, flip: bool) -> None:
    for k in range(len(out)):
        copy_into(out[k], a[k], not flip)


# ---- Products


@jitable
def _multiply_unrolled(
    size: tuple[int, ...], out: Stack, adds: bool, a: Stack, flip_a: bool, b: Stack, flip_b: bool
) -> int:
    """The length of `size` is part of its type. So each size has a copy of this, whose loops LLVM writes out."""
    n = len(size)
    x, y, z = np.empty((n, n)), np.empty((n, n)), np.empty((n, n))
    (down_a, along_a), (down_b, along_b) = (1, n) if flip_a else (n, 1), (1, n) if flip_b else (n, 1)
    left, right, products = a.reshape((a.size,)), b.reshape((b.size,)), out.reshape((out.size,))
    for s in range(len(out)):
        first, check = s * n * n, 0.0
        for i in range(n):
            for j in range(n):
                x[i, j] = left[unsigned(first + i * down_a + j * along_a)]
                y[i, j] = right[unsigned(first + i * down_b + j * along_b)]
        for i in range(n):
            for j in range(n):
                total = 0.0
                for k in range(n):
                    total += x[i, k] * y[k, j]
                z[i, j], check = total, check + total
        if check != check:
            return s
        for i in range(n):
            for j in range(n):
                place = unsigned(first + i * n + j)
                products[place] = products[place] + z[i, j] if adds else z[i, j]
    return len(out)


@shortcut
def _multiply_squares(out: Stack, adds: bool, a: Stack, flip_a: bool, b: Stack, flip_b: bool) -> int:
    """The commonest products, which take less time than to load a block. It stops at a NaN, and gives the count."""
    n = out.shape[1] if out.shape == a.shape and out.shape[1] == out.shape[2] else 0
    if n == 2:
        return _multiply_unrolled((0, 0), out, adds, a, flip_a, b, flip_b)
    if n == 3:
        return _multiply_unrolled((0, 0, 0), out, adds, a, flip_a, b, flip_b)
    return 0


@shortcut
def _multiply_block(
    work: Any, out: Stack, adds: bool, a: Stack, flip_a: bool, b: Stack, flip_b: bool, start: int
) -> bool:
    """The products of one block, or False if they must be left to the routine for one matrix."""
    (_, rows, columns), shared = out.shape, a.shape[2 - int(flip_a)]
    if not fills_block(out, start, max(rows, columns, shared)):
        return False
    x, y, z, total = work[0], work[1], work[2], np.empty(LANES)
    load(x, a, flip_a, start)
    load(y, b, flip_b, start)
    if adds:
        load(z, out, False, start)
    for i in range(rows):
        for j in range(columns):
            assign(total, 0.0)
            for k in range(shared):
                add_product(total, x[i, k], y[k, j])
            if adds:
                add_product(total, z[i, j], 1.0)
            assign(z[i, j], total)
    if not is_moderate(z, rows, columns):
        return False
    store(z, out, False, start)
    return True


@compact
def stacked_matmul_into(out: Stack, a: Stack, flip_a: bool, b: Stack, flip_b: bool) -> None:
    work, left, right = blocks(3), np.ascontiguousarray(a), np.ascontiguousarray(b)
    for start in range(_multiply_squares(out, False, left, flip_a, right, flip_b), len(out), LANES):
        if not _multiply_block(work, out, False, left, flip_a, right, flip_b, start):
            for k in range(start, min(start + LANES, len(out))):
                matmul_into(out[k], left[k], flip_a, right[k], flip_b)


@compact
def stacked_compose_into(out: Stack, a: Stack, flip_a: bool, b: Stack, flip_b: bool) -> None:
    work, left, right = blocks(3), np.ascontiguousarray(a), np.ascontiguousarray(b)
    for start in range(_multiply_squares(out, False, left, flip_a, right, flip_b), len(out), LANES):
        if not _multiply_block(work, out, False, left, flip_a, right, flip_b, start):
            for k in range(start, min(start + LANES, len(out))):
                compose_into(out[k], left[k], flip_a, right[k], flip_b)


@compact
def stacked_compose_onto(out: Stack, a: Stack, flip_a: bool, b: Stack, flip_b: bool) -> None:
    work, left, right = blocks(3), np.ascontiguousarray(a), np.ascontiguousarray(b)
    for start in range(_multiply_squares(out, True, left, flip_a, right, flip_b), len(out), LANES):
        if not _multiply_block(work, out, True, left, flip_a, right, flip_b, start):
            for k in range(start, min(start + LANES, len(out))):
                compose_onto(out[k], left[k], flip_a, right[k], flip_b)


# ---- General systems. Each matrix's factors are laid out as `lu_into` leaves them.


@compact
def _exchange_block(x: Block, i: int, rows: int, columns: int, places: Lanes) -> None:
    """Exchange row i of each matrix with the later one that its pivot names. Pivots count from 1."""
    for other in range(i + 1, rows):
        for j in range(columns):
            exchange_where(x[i, j], x[other, j], places, other + 1.0)


@shortcut
def _factorise_block(work: Any, lu: Stack, a: Stack, flip: bool, start: int) -> bool:
    n, x, pivots, rows = lu.shape[2], work[0], work[1, 0], lu.view(np.int32)
    if not fills_block(lu, start, n):
        return False
    load(x, a, flip, start)
    squares(x, n, n)
    for i in range(n):
        # The largest entry is kept in a spare column, which ends as zeros for the pivots to be written on.
        largest, places = x[i, n], pivots[unsigned(i)]
        assign(largest, x[i, i])
        assign(places, i + 1.0)
        for row in range(i + 1, n):
            keep_larger(largest, places, x[row, i], row + 1.0)
        if not square_exceeds(largest, x[SMALL, SMALL], CANCELLED * CANCELLED):
            return False
        _exchange_block(x, i, n, n, places)
        for row in range(i + 1, n):
            divide(x[row, i], largest)
            for j in range(i + 1, n):
                subtract_product(x[row, j], x[row, i], x[i, j])
        assign(largest, 0.0)
    store(x, lu, True, start)
    for i in range(n):
        for lane in range(LANES):
            rows[unsigned(start + lane), unsigned(n), unsigned(i)] = int(pivots[i, lane])
    return True


@compact
def stacked_lu_into(lu: Stack, a: Stack, flip: bool) -> None:
    work, dense = blocks(2), np.ascontiguousarray(a)
    for start in range(0, len(lu), LANES):
        if not _factorise_block(work, lu, dense, flip, start):
            for k in range(start, min(start + LANES, len(lu))):
                lu_into(lu[k], dense[k], flip)


@compact
def _permute_block(x: Block, columns: int, lu: Stack, start: int, backwards: bool) -> None:
    n, rows, places = lu.shape[2], lu.view(np.int32), x[SMALL, 0]
    for step in range(n - 1):
        i = n - 2 - step if backwards else step
        for lane in range(LANES):
            places[lane] = rows[unsigned(start + lane), unsigned(n), unsigned(i)]
        _exchange_block(x, i, n, columns, places)


@compact
def _substitute_block(x: Block, f: Block, columns: int, lu: Stack, flip: bool, start: int) -> None:
    """Solve in place, by the factored matrices or by their transposes. `f` is room for the factors."""
    n = lu.shape[2]
    load(f, lu, not flip, start)
    if not flip:
        _permute_block(x, columns, lu, start, False)
    for i in range(n):
        for j in range(columns):
            for k in range(i):
                subtract_product(x[i, j], f[i, k], x[k, j])
            if flip:
                divide(x[i, j], f[i, i])
    for i in range(n - 1, -1, -1):
        for j in range(columns):
            for k in range(i + 1, n):
                subtract_product(x[i, j], f[i, k], x[k, j])
            if not flip:
                divide(x[i, j], f[i, i])
    if flip:
        _permute_block(x, columns, lu, start, True)


@shortcut
def _solve_block(work: Any, out: Stack, lu: Stack, flip: bool, b: Stack, flip_b: bool, start: int) -> bool:
    _, n, columns = out.shape
    if not fills_block(out, start, max(n, columns)):
        return False
    load(work[0], b, flip_b, start)
    _substitute_block(work[0], work[1], columns, lu, flip, start)
    store(work[0], out, False, start)
    return is_moderate(work[0], n, columns) and is_moderate(work[1], n, n)


@compact
def stacked_solve_into(out: Stack, lu: Stack, _: bool, a: Stack, flip_a: bool, b: Stack, flip_b: bool) -> None:
    work, factors, right = blocks(2), np.ascontiguousarray(lu), np.ascontiguousarray(b)
    for start in range(0, len(out), LANES):
        if not _solve_block(work, out, factors, False, right, flip_b, start):
            for k in range(start, min(start + LANES, len(out))):
                solve_into(out[k], factors[k], False, a[k], flip_a, right[k], flip_b)


@compact
def stacked_solve_by_factors_into(out: Stack, lu: Stack, _: bool, side: float, b: Stack, flip_b: bool) -> None:
    work, factors, right = blocks(2), np.ascontiguousarray(lu), np.ascontiguousarray(b)
    for start in range(0, len(out), LANES):
        if not _solve_block(work, out, factors, side != 0, right, flip_b, start):
            for k in range(start, min(start + LANES, len(out))):
                solve_by_factors_into(out[k], factors[k], False, side, 1.0, right[k], flip_b)


@shortcut
def _invert_block(work: Any, out: Stack, lu: Stack, flip: bool, factor: Lanes, start: int) -> bool:
    """A multiple of each inverse, or of its transpose."""
    n, x = out.shape[1], work[0]
    for i in range(n):
        for j in range(n):
            assign(x[i, j], 0.0)
        assign(x[i, i], factor)
    _substitute_block(x, work[1], n, lu, flip, start)
    store(x, out, False, start)
    return is_moderate(x, n, n) and is_moderate(work[1], n, n)


@compact
def stacked_inverse_into(out: Stack, lu: Stack, _: bool) -> None:
    work, factors, ones = blocks(2), np.ascontiguousarray(lu), np.ones(LANES)
    for start in range(0, len(out), LANES):
        if not (fills_block(out, start, out.shape[1]) and _invert_block(work, out, factors, False, ones, start)):
            for k in range(start, min(start + LANES, len(out))):
                inverse_into(out[k], factors[k], False)


# ---- Determinants


@compact
def _plain_det(lu: Stack, k: int) -> float:
    """The signed product of one matrix's pivots, or 0 unless it is certain that no partial product is out of range."""
    n, rows, det, is_safe = lu.shape[2], lu.view(np.int32), 1.0, lu.shape[2] <= SMALL
    for i in range(n):
        pivot = lu[unsigned(k), unsigned(i), unsigned(i)]
        det *= pivot * (1 - 2 * int(rows[unsigned(k), unsigned(n), unsigned(i)] != i + 1))
        is_safe &= (abs(pivot) > 1e-20) & (abs(pivot) < 1e20)
    return det if is_safe else 0.0


@compact
def stacked_det_sign_into(out: Any, lu: Stack, _: bool) -> None:
    one = np.empty(1)
    for k in range(len(out)):
        det = _plain_det(lu, k)
        if det == 0:
            det_sign_into(one, lu[k], False)
        out[k] = np.copysign(1.0, det) if det else one[0]


@compact
def stacked_log_det_into(out: Any, lu: Stack, _: bool) -> None:
    one = np.empty(1)
    for k in range(len(out)):
        det = _plain_det(lu, k)
        if det == 0:
            log_det_into(one, lu[k], False)
        out[k] = np.log(abs(det)) if det else one[0]


@compact
def stacked_det_into(out: Any, lu: Stack, _: bool) -> None:
    one = np.empty(1)
    for k in range(len(out)):
        det = _plain_det(lu, k)
        if det == 0:
            det_into(one, lu[k], False)
        out[k] = det if det else one[0]


@compact
def stacked_cofactors_into(out: Stack, lu: Stack, _: bool, a: Stack, flip: bool) -> None:
    work, factors, dets = blocks(2), np.ascontiguousarray(lu), np.empty(LANES)
    for start in range(0, len(out), LANES):
        is_plain = fills_block(out, start, out.shape[1])
        for lane in range(LANES if is_plain else 0):
            dets[lane] = _plain_det(factors, start + lane)
            is_plain &= dets[lane] != 0
        if not (is_plain and _invert_block(work, out, factors, True, dets, start)):
            for k in range(start, min(start + LANES, len(out))):
                cofactors_into(out[k], factors[k], False, a[k], flip)


@compact
def stacked_cofactor_change_into(out: Stack, a: Stack, flip_a: bool, change: Stack, flip_change: bool) -> None:
    for k in range(len(out)):
        cofactor_change_into(out[k], a[k], flip_a, change[k], flip_change)


# ---- Positive definite matrices. `definite.py` says what the derivatives solve.


@compact
def _store_lower(x: Block, out: Stack, start: int) -> bool:
    n = out.shape[1]
    for i in range(n):
        for j in range(i + 1, n):
            assign(x[i, j], 0.0)
    store(x, out, False, start)
    return is_moderate(x, n, n)


@shortcut
def _cholesky_block(x: Block, out: Stack, a: Stack, flip: bool, start: int) -> bool:
    n = out.shape[1]
    if not fills_block(out, start, n):
        return False
    load(x, a, flip, start)
    for j in range(n):
        assign(x[SMALL, SMALL], x[j, j])
        for i in range(j, n):
            for k in range(j):
                subtract_product(x[i, j], x[i, k], x[j, k])
            if i == j:
                take_root(x[j, j])
            else:
                divide(x[i, j], x[j, j])
        if not square_exceeds(x[j, j], x[SMALL, SMALL], CANCELLED):
            return False
    return _store_lower(x, out, start)


@compact
def stacked_cholesky_into(out: Stack, a: Stack, flip: bool) -> None:
    work, dense = blocks(1), np.ascontiguousarray(a)
    for start in range(0, len(out), LANES):
        if not _cholesky_block(work[0], out, dense, flip, start):
            for k in range(start, min(start + LANES, len(out))):
                cholesky_into(out[k], dense[k], flip)


@shortcut
def _push_block(work: Any, out: Stack, factors: Stack, flip: bool, e: Stack, flip_e: bool, start: int) -> bool:
    n, y, factor = out.shape[1], work[0], work[1]
    if not fills_block(out, start, n):
        return False
    load(y, e, flip_e, start)
    load(factor, factors, flip, start)
    for i in range(n):
        for j in range(i + 1):
            for k in range(j):
                subtract_product(y[i, j], y[i, k], factor[j, k])
                subtract_product(y[i, j], factor[i, k], y[j, k])
            if i == j:
                multiply(y[i, j], 0.5)
            else:
                subtract_product(y[i, j], factor[i, j], y[j, j])
            divide(y[i, j], factor[j, j])
    return _store_lower(y, out, start)


@compact
def stacked_cholesky_change_into(out: Stack, factor: Stack, flip: bool, change: Stack, flip_change: bool) -> None:
    work, factors, changes = blocks(2), np.ascontiguousarray(factor), np.ascontiguousarray(change)
    for start in range(0, len(out), LANES):
        if not _push_block(work, out, factors, flip, changes, flip_change, start):
            for k in range(start, min(start + LANES, len(out))):
                cholesky_change_into(out[k], factors[k], flip, changes[k], flip_change)


@shortcut
def _pull_block(work: Any, out: Stack, factors: Stack, flip: bool, z: Stack, flip_z: bool, start: int) -> bool:
    n, s, factor = out.shape[1], work[0], work[1]
    if not fills_block(out, start, n):
        return False
    load(s, z, flip_z, start)
    load(factor, factors, flip, start)
    for j in range(n - 1, -1, -1):
        for i in range(n - 1, j - 1, -1):
            for k in range(j + 1, n):
                subtract_product(s[i, j], s[i, k], factor[k, j])
            divide(s[i, j], factor[j, j])
            assign(s[j, i], s[i, j])
    for i in range(n):
        multiply(s[i, i], 0.5)
    return _store_lower(s, out, start)


@compact
def stacked_cholesky_share_into(out: Stack, factor: Stack, flip: bool, adjoint: Stack, flip_adjoint: bool) -> None:
    work, factors, adjoints = blocks(2), np.ascontiguousarray(factor), np.ascontiguousarray(adjoint)
    for start in range(0, len(out), LANES):
        if not _pull_block(work, out, factors, flip, adjoints, flip_adjoint, start):
            for k in range(start, min(start + LANES, len(out))):
                cholesky_share_into(out[k], factors[k], flip, adjoints[k], flip_adjoint)


__all__ = offered(globals())
