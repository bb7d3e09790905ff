# mypy: ignore-errors
"""Functions of matrices built from products and solves, which need no derivatives of their own."""

import math

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, refuse_if, require
from satgrad.frontend.prelude.linalg.stacks import each_matrix

# Of exp's Padé approximant of degree 9, which is exact in doubles up to a norm of 2 (Higham, 2005).
_PADE = tuple(math.comb(9, k) / math.perm(18, k) for k in range(10))


@defines("scipy.linalg.expm")
def expm(A):
    """Scaling and squaring, arranged so that small entries keep their digits beside large ones.

    Scaled down by the largest entries, a diagonal entry of the exponential may be 1 plus less than a rounding error.
    So the matrix is carried as `ones` on the diagonal plus the `rest`, and an entry takes in its 1 only when it has
    decayed. SciPy has no entry point for compiled code to call.
    """
    a = np.asarray(A, float)
    if a.ndim > 2:
        return each_matrix(expm, a, a.shape[-2:])
    require(a.ndim == 2 and a.shape[0] == a.shape[1], np.linalg.LinAlgError, "the matrix must be square")
    # Below a norm of 1 the solve exchanges no rows, which would mix entries of unlike sizes.
    halvings = max(math.frexp(np.max(np.sum(np.abs(held(a)), 0), initial=0.0))[1], 0)
    given, a = a, np.ldexp(a, -halvings)
    underflows = halvings > 100 and np.any((given != 0) & (np.abs(a) < 1e-300))
    refuse_if(underflows, "the entries given to `expm` differ too much in size", "choose units that bring them closer")
    square, identity = a @ a, np.eye(len(a))
    even, odd = _PADE[8] * square + _PADE[6] * identity, _PADE[9] * square + _PADE[7] * identity
    for k in range(4, -1, -2):
        even, odd = even @ square + _PADE[k] * identity, odd @ square + _PADE[k + 1] * identity
    odd = a @ odd
    rest, ones = np.linalg.solve(even - odd, 2 * odd), np.ones(len(a))
    for _ in range(halvings):
        rest = rest @ rest + (ones[:, None] + ones) * rest
        for i in range(len(a)):
            if held(rest[i, i]) < -0.5:
                rest[i, i], ones[i] = rest[i, i] + ones[i], 0.0
    return rest + np.diag(ones)


# ---- Patterns


@defines("scipy.linalg.toeplitz")
def toeplitz(c, r=None):
    refuse_if(np.ndim(c) != 1 or (r is not None and np.ndim(r) != 1), "`toeplitz` needs vectors", "ravel them")
    c, r = np.asarray(c), np.asarray(c if r is None else r)
    return np.concatenate([r[:0:-1], c])[np.arange(len(c))[:, None] - np.arange(len(r)) + (len(r) - 1)]


@defines("scipy.linalg.block_diag")
def block_diag(first, /, *others):
    joined = np.atleast_2d(first).copy()
    for other in others:
        block = np.atleast_2d(other)
        refuse_if(joined.ndim + block.ndim > 4, "`block_diag` is given a stack of matrices", "loop over them")
        (height, width), before = joined.shape, joined
        joined = np.zeros((height + len(block), width + block.shape[1]), np.result_type(before, block))
        joined[:height, :width], joined[height:, width:] = before, block
    return joined
