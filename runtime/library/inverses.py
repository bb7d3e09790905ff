"""The routines of `inverses.rules`, for kernels. Their operands come as those of `linalg.py` do."""

from __future__ import annotations

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.linalg import inverse_into, solve_by_factors_into
from satgrad.runtime.library.operands import Matrix, copy_into
from satgrad.runtime.library.products import compose_into, matmul_into

MANY_SIDES = 2  # With more right sides than this for each unknown, a product with the inverse is the quicker way.


@jitable
def _inverse(lu: Matrix) -> Matrix:
    inverse = np.empty((lu.shape[1], lu.shape[1]))
    inverse_into(inverse, lu, False)
    return inverse


@jitable
def _multiply(out: Matrix, absorbs: float, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool) -> None:
    if absorbs:
        compose_into(out, a, flip_a, b, flip_b)
    else:
        matmul_into(out, a, flip_a, b, flip_b)


@jitable
def inverse_times_into(out: Matrix, lu: Matrix, _: bool, side: float, absorbs: float, b: Matrix, flip_b: bool) -> None:
    if out.shape[1] > MANY_SIDES * len(out):
        _multiply(out, absorbs, _inverse(lu), side != 0, b, flip_b)
    else:
        solve_by_factors_into(out, lu, False, side, absorbs, b, flip_b)


@jitable
def times_inverse_into(out: Matrix, lu: Matrix, _: bool, side: float, absorbs: float, b: Matrix, flip_b: bool) -> None:
    if len(out) > MANY_SIDES * out.shape[1]:
        _multiply(out, absorbs, b, flip_b, _inverse(lu), side != 0)
    else:
        columns = np.empty((out.shape[1], len(out)))
        solve_by_factors_into(columns, lu, False, 1.0 - side, absorbs, b, not flip_b)
        copy_into(out, columns, True)


@jitable
def inverse_times_product_into(
    out: Matrix, lu: Matrix, _: bool, side: float, p: Matrix, flip_p: bool, q: Matrix, flip_q: bool
) -> None:
    (n, columns), shared = out.shape, q.shape[int(flip_q)]
    first = np.empty((n, min(columns, shared)))
    if columns <= shared:
        compose_into(first, p, flip_p, q, flip_q)
        inverse_times_into(out, lu, False, side, 1.0, first, False)
    else:
        inverse_times_into(first, lu, False, side, 1.0, p, flip_p)
        compose_into(out, first, False, q, flip_q)


__all__ = offered(globals())
