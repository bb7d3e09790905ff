# mypy: ignore-errors
"""Functions of matrices built from products, solves and decompositions, which need no derivatives of their own."""

import math

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import held, known, refuse_if, require
from satgrad.frontend.prelude.linalg.decompositions import EPSILON, householder, singular_values
from satgrad.frontend.prelude.linalg.solvers import each_matrix, eigenvalues, eigenvectors, solve_triangular

# Of exp's Padé approximant of degree 9, which is exact in doubles up to a norm of 2 (Higham, 2005).
_PADE = tuple(math.comb(9, k) / math.perm(18, k) for k in range(10))
_SYEVR = 2  # The `driver` of SciPy's `eigh` for one matrix.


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


def _symmetric(a, lower, check_finite):
    a = np.asarray(a, float)
    refuse_if(a.ndim > 2, "SciPy's `eigh` is given a stack of matrices", "loop over them")
    require(a.ndim == 2 and a.shape[0] == a.shape[1], ValueError, "expected square matrix")
    require(not check_finite or np.all(np.isfinite(a)), ValueError, "array must not contain infs or NaNs")
    a = a if lower else a.T
    return np.tril(a) + np.tril(a, -1).T


@defines("scipy.linalg.eigh")
def eigh(a, b=None, *, lower=True, eigvals_only=False, overwrite_a=False, overwrite_b=False, check_finite=True):
    dtype, a = np.asarray(a).dtype, _symmetric(a, lower, check_finite)
    is_upper, driver = not lower, _SYEVR if b is None else 0
    if b is not None:
        factor = np.linalg.cholesky(_symmetric(b, lower, check_finite))
        a = solve_triangular(factor, solve_triangular(factor, a, lower=True).T, lower=True)
    values = eigenvalues(a, is_upper, driver, dtype)
    if known(eigvals_only, "`eigvals_only`"):
        return values
    vectors = eigenvectors(a, is_upper, driver, dtype)
    return values, vectors if b is None else solve_triangular(factor.T, vectors)


@defines("scipy.linalg.eigvalsh")
def eigvalsh(a, b=None, *, lower=True, overwrite_a=False, overwrite_b=False, check_finite=True):
    return eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite)


# ---- Least squares, at full rank


def _pseudoinverse(a, cutoff):
    """The pseudoinverse of a matrix of full rank, and its singular values."""
    refuse_if(a.ndim != 2, "least squares are supported for one matrix", "loop over the stack")
    is_wide = a.shape[0] < a.shape[1]
    q, r = householder(a.T.copy() if is_wide else a.copy(), min(a.shape))
    singular = singular_values(r, 0)
    is_deficient = len(r) > 0 and not singular[-1] > max(cutoff, EPSILON * max(a.shape)) * singular[0]
    refuse_if(is_deficient, "least squares are supported only at full rank", "drop columns, or add a ridge term")
    inverse = solve_triangular(r, q.T)
    return inverse.T.copy() if is_wide else inverse, singular


@defines(np.linalg.pinv)
def pinv(a, rcond=None, hermitian=False, *, rtol=None):
    require(rcond is None or rtol is None, ValueError, "`rtol` and `rcond` can't be both set.")
    a, cutoff = np.asarray(a, float), rtol if rcond is None else rcond
    return _pseudoinverse(_symmetric(a, True, False) if hermitian else a, 1e-15 if cutoff is None else cutoff)[0]


@defines(np.linalg.lstsq)
def lstsq(a, b, rcond=None):
    a, b = np.asarray(a, float), np.asarray(b, float)
    require(a.ndim == 2 and b.ndim in (1, 2) and len(a) == len(b), np.linalg.LinAlgError, "Incompatible dimensions")
    inverse, singular = _pseudoinverse(a, 0.0 if rcond is None else rcond)
    x = inverse @ b
    residuals = np.atleast_1d(np.sum(np.square(b - a @ x), 0))
    return x, residuals if len(a) > len(x) else residuals[:0], np.int32(len(singular)), singular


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
