# mypy: ignore-errors
"""Applying a function of matrices to stacks of them."""

import numpy as np

from satgrad.frontend.libraries.numpy_intrinsics import require


def each_matrix(function, a, trailing):
    """A function of one matrix, whose result has the shape `trailing`, over a stack of them."""
    if a.ndim == 2:
        return function(a)
    results = np.empty(a.shape[:-2] + trailing)
    for k in range(len(a)):
        results[k] = each_matrix(function, a[k], trailing)
    return results


def each_system(solution, *operands):
    """Solve each system of stacks that broadcast together. The last operand is the right side, and may be a vector."""
    return as_columns(lambda *operands: _broadcast(solution, operands), *operands)


def as_columns(solutions, *operands):
    """Check the right side, which is the last operand, and give it to `solutions` as a matrix or a stack of them."""
    matrices, b = operands[:-1], operands[-1]
    require(b.ndim > 0, IndexError, "the right side must be a vector or a matrix")
    if b.ndim == 1:
        return as_columns(solutions, *matrices, b[:, None])[..., 0].copy()
    unknowns, rows = matrices[0].shape[-1], b.shape[-2]
    require(unknowns == rows, ValueError, "there are ", unknowns, " unknowns, but the right side has ", rows, " rows")
    return solutions(*operands)


def _broadcast(solution, operands):
    stack = np.broadcast_shapes(*[each.shape[:-2] for each in operands])
    if len(stack) == 0:
        return solution(*operands)
    x = np.empty(stack + operands[-1].shape[-2:])
    for k in range(len(x)):
        x[k] = _broadcast(solution, tuple([_layer(each, k, len(stack)) for each in operands]))
    return x


def _layer(a, k, depth):
    """The kth part of a stack along its first axis, as broadcasting against a stack of some depth gives it."""
    return a[k % len(a)] if a.ndim - 2 == depth else a


def in_precision_of(result, a, b=None):
    """LAPACK is called in doubles, but the libraries give float32 if that is all that they are given."""
    is_single = a.dtype == np.float32 and (b is None or b.dtype == np.float32)
    return result.astype(np.float32) if is_single else result
