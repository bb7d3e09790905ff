"""Reading a matrix operand, for the routines of linear algebra.

A transpose is never made just to be read. Instead each operand comes with a flag, `flip`, that says to read it so.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import compact, jitable
from satgrad.runtime.library.intrinsics import select, unsigned

Matrix = Any
TILE = 16  # A transpose goes by tiles, to stay within the cache.


@jitable
def entry(a: Matrix, flip: bool, i: int, j: int) -> Any:
    return a[unsigned(j), unsigned(i)] if flip else a[unsigned(i), unsigned(j)]


@jitable
def is_finite(a: Matrix) -> bool:
    count = 0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            count += not np.isfinite(a[i, j])
    return count == 0


@compact
def largest_entry(a: Matrix) -> float:
    """The largest magnitude that is finite."""
    largest = 0.0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            largest = max(largest, abs(a[i, j]) if np.isfinite(a[i, j]) else 0.0)
    return largest


@jitable
def is_zero(a: Matrix) -> bool:
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] != 0:
                return False
    return True


@jitable
def absorbing(a: float, b: float) -> Any:
    """A product in which zero times infinity is zero, as the chain rule needs."""
    return select((a == 0) | (b == 0), 0.0, a * b)


@jitable
def copy_into(out: Matrix, a: Matrix, flip: bool) -> None:
    """Fill as many rows of `out` as the operand has."""
    rows, columns = min(len(out), a.shape[int(flip)]), min(out.shape[1], a.shape[1 - int(flip)])
    width = TILE if flip else max(columns, 1)
    for start in range(0, columns, width):
        for i in range(rows):
            for j in range(start, min(start + width, columns)):
                out[i, unsigned(j)] = entry(a, flip, i, j)


@jitable
def unflipped(a: Matrix, flip: bool) -> Matrix:
    """The operand in C order, only to be read."""
    if not flip:
        return np.ascontiguousarray(a)
    copy = np.empty((a.shape[1], len(a)))
    copy_into(copy, a, True)
    return copy
