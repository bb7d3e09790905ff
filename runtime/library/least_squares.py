"""Least squares and pseudoinverses for kernels: the routines of `rules/arrays/least_squares.rules`."""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import compact, offered
from satgrad.runtime.library.lapack import fortran, fortran_routine, require_32_bits
from satgrad.runtime.library.operands import Matrix, copy_into, entry, is_finite
from satgrad.runtime.library.products import compose_into, matmul_into
from satgrad.runtime.library.spectra import EPSILON, window_into

dgelsd = fortran_routine("dgelsd")


@compact
def lstsq_into(x: Matrix, rank: Any, a: Matrix, flip_a: bool, b: Matrix, flip_b: bool, cutoff: float) -> None:
    """The rank is -1 if LAPACK fails."""
    m, n, count = a.shape[int(flip_a)], len(x), max(x.shape[1], 1)
    x.fill(np.nan if a.size else 0.0)
    rank[0] = -1.0 if a.size else 0.0
    if not (a.size and is_finite(a)):  # LAPACK may never return from an infinity.
        return
    require_32_bits((m * n, max(m, n) * count))  # LAPACK sizes its workspace by these, and might overflow.
    columns, sides = np.empty((n, m)), np.zeros((count, max(m, n)))
    copy_into(columns, a, not flip_a)
    copy_into(sides, b, not flip_b)
    found, needed, indices = np.empty(1, np.int32), np.empty(1), np.empty(1, np.int32)
    problem = m, n, count, columns, m, sides, max(m, n), np.empty(min(m, n)), cutoff, found
    if not fortran(dgelsd, (*problem, needed, -1, indices)):
        work = np.empty(int(needed[0]))
        if not fortran(dgelsd, (*problem, work, len(work), np.empty(indices[0], np.int32))):
            copy_into(x, sides, True)
            rank[0] = found[0]


@compact
def _parted(vectors: Matrix, m: int, width: int) -> Any:
    """The first columns of U and of V."""
    u, v = np.empty((m, width)), np.empty((len(vectors) - m, width))
    window_into(u, vectors, False, 0, 0)
    window_into(v, vectors, False, m, 0)
    return u, v


@compact
def pinv_into(out: Matrix, values: Any, vectors: Matrix, _: bool, rank: int) -> None:
    u, v = _parted(vectors, out.shape[1], min(max(rank, 0), len(values)))
    for i in range(len(v)):
        for j in range(v.shape[1]):
            v[i, j] /= values[j]
    matmul_into(out, v, False, u, True)


@compact
def untruncated_into(out: Matrix, values: Any, vectors: Matrix, _: bool, rank: int, b: Matrix, flip: bool) -> None:
    """In the singular bases, each entry between a kept value and a dropped one mixes only with its mirror image."""
    size = len(values)
    copy_into(out, b, flip)
    if not (0 < rank < size and values[rank] > EPSILON * values[rank - 1]):
        return
    u, v = _parted(vectors, len(out), size)
    half, seen, added = np.empty(u.shape), np.empty((size, size)), np.zeros((size, size))
    compose_into(half, b, flip, v, False)
    compose_into(seen, u, True, half, False)
    for i in range(rank):
        for j in range(rank, size):
            ratio = values[j] / values[i]
            gain = ratio / ((1 - ratio) * (1 + ratio))
            added[i, j] = gain * (ratio * seen[i, j] + seen[j, i])
            added[j, i] = gain * (ratio * seen[j, i] + seen[i, j])
    compose_into(half, u, False, added, False)
    compose_into(out, half, False, v, True)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] += entry(b, flip, i, j)


__all__ = offered(globals())
