"""Operations on whole real matrices. Their derivatives are in `linalg.rules` and `spectra.rules`.

They are total too: a factorisation that fails gives infinities or NaN, and the front end checks for that.
The functions here are their meaning, for the reference interpreter. Kernels call `runtime/library/linalg.py` and
`runtime/library/spectra.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from satgrad.terms.types import INT, REAL, Atom, Buffer, Type

MATRIX = Buffer(REAL, 2)


@dataclass(frozen=True)
class MatrixOperation:
    """`axes` has a letter for each axis of each operand, as in `np.einsum`. A number has none."""

    axes: str
    cost: float
    meaning: Callable[..., Any]
    number: Atom = REAL  # The type of a result that has no axes.
    compares_shapes: bool = False
    constants: tuple[int, ...] = ()  # The operands that it is not differentiated by, such as one that gives a shape.

    @property
    def operand_axes(self) -> list[str]:
        return self.axes.partition("->")[0].split(",")

    @property
    def operands(self) -> tuple[Type, ...]:
        return tuple(MATRIX if axes else REAL for axes in self.operand_axes)

    @property
    def result(self) -> Type:
        return MATRIX if self.shape else self.number

    @property
    def ties_lengths(self) -> bool:
        """Whether it matters that two axes of its operands are equally long."""
        letters = "".join(self.operand_axes)
        return self.compares_shapes or len(set(letters)) < len(letters)

    @property
    def shape(self) -> list[tuple[int, int]]:
        """For each axis of the result, the operand and the axis that it takes its length from."""
        places = [(letter, (k, axis)) for k, axes in enumerate(self.operand_axes) for axis, letter in enumerate(axes)]
        return [dict(reversed(places))[letter] for letter in self.axes.partition("->")[2]]

    def evaluate(self, *operands: Any) -> Any:
        shape = [operands[operand].shape[axis] for operand, axis in self.shape]
        try:
            result = self.meaning(*operands)
        except ValueError:  # Which `LinAlgError` is.
            result = np.full(shape, -np.inf if self.number is REAL else 0)
        return result if shape else result.item()


def _chain(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _compose(a: Any, b: Any) -> Any:
    return _chain(a[:, :, None], b).sum(axis=1) if a.shape[1] == len(b) else np.zeros((len(a), b.shape[1]))


def _fitted(a: Any, like: Any) -> Any:
    return a if a.shape == like.shape else np.zeros_like(like)


def _absorbing(solve: MatrixOperation) -> MatrixOperation:
    def meaning(a: Any, b: Any) -> Any:
        return np.where((b == 0).all(axis=0), 0.0, solve.evaluate(a, b))

    return replace(solve, meaning=meaning)


def _weighted(a: Any, below: float, on: float, above: float) -> Any:
    rows, columns = np.indices(a.shape)
    return _chain(np.select([rows > columns, rows == columns], [below, on], above), a)


def _eigh(a: Any, driver: float) -> Any:
    from scipy.linalg import eigh  # Slow to import, and seldom needed.

    is_upper = int(driver) % 2 == 1
    return eigh(a.T if is_upper else a, lower=not is_upper, driver="evr" if driver >= 2 else "evd")


def _svd(a: Any, excess: float) -> Any:
    """U, the singular values, and V."""
    u, values, vt = np.linalg.svd(a.T if excess < 0 else a, full_matrices=False)
    return (vt.T, values, u) if excess < 0 else (u, values, vt.T)


def _over_gaps(a: Any, values: Any, negligible: float) -> Any:
    gaps = np.diag(values) - np.diag(values)[:, None]
    is_tied = np.isinf(values) | (gaps == 0)
    a = np.where(is_tied & (abs(a) <= negligible * np.max(abs(a), initial=0)), 0.0, a)
    return _chain(_weighted(a, 1, 0, 1), np.where(is_tied, np.nan, 1 / np.where(is_tied, 1, gaps)))


def _over_sums(a: Any, values: Any) -> Any:
    return _chain(_weighted(a, 1, 0, 1), 1 / (np.diag(values) + np.diag(values)[:, None]))


def _cofactors(a: Any) -> Any:
    minors = [np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j) for i, j in np.ndindex(a.shape)]
    return np.reshape(minors, a.shape)


def _cofactor_change(a: Any, change: Any) -> Any:
    """A cofactor is linear in each of the other rows."""
    if not change.any():
        return np.zeros((len(a), len(a)))
    is_row = np.eye(len(a), dtype=bool)[:, :, None]
    return sum((np.where(row, 0, _cofactors(np.where(row, change, a))) for row in is_row), np.zeros(a.shape))


MATRIX_OPERATIONS = {
    "transpose": MatrixOperation("ij->ji", 1, np.transpose),
    # The factors of `weighted` are for the entries below, on and above the diagonal.
    "weighted": MatrixOperation("ij,,,->ij", 20, _weighted, constants=(1, 2, 3)),
    # The first if it has the second's shape, else such zeros.
    "fitted": MatrixOperation("ij,kl->kl", 1, _fitted, compares_shapes=True, constants=(1,)),
    "matmul": MatrixOperation("ij,jk->ik", 200, np.matmul),
    # In these three, as in `chain`, a zero factor absorbs an infinite one. Rules write `compose` as `@`.
    "compose": MatrixOperation("ij,jk->ik", 200, _compose),
    "scaled": MatrixOperation(",ij->ij", 20, _chain),
    "inner": MatrixOperation("ij,ij->", 20, lambda a, b: _chain(a, b).sum()),
    "solve": MatrixOperation("ii,ij->ij", 400, np.linalg.solve),
    "solve_lower": MatrixOperation("ii,ij->ij", 200, lambda a, b: np.linalg.solve(np.tril(a), b)),
    "solve_upper": MatrixOperation("ii,ij->ij", 200, lambda a, b: np.linalg.solve(np.triu(a), b)),
    "inverse": MatrixOperation("ii->ii", 400, np.linalg.inv),
    "det": MatrixOperation("ii->", 200, np.linalg.det),
    "log_det": MatrixOperation("ii->", 200, lambda a: np.linalg.slogdet(a)[1]),
    "det_sign": MatrixOperation("ii->", 200, lambda a: np.linalg.slogdet(a)[0].astype(int), INT),
    "cofactors": MatrixOperation("ii->ii", 400, _cofactors),
    "cofactor_change": MatrixOperation("ii,ii->ii", 800, _cofactor_change),
    # These three read only the lower triangle.
    "cholesky": MatrixOperation("ii->ii", 200, np.linalg.cholesky),
    # The number picks LAPACK's routine, which decides the signs: 0 for `syevd` and 2 for `syevr`, plus 1 to hand it
    # the upper triangle of the transpose. The eigenvalues ascend along a diagonal. Off it, a kernel marks the pairs
    # that are equal but for rounding with infinities (Note [Tied values]).
    "eigenvalues": MatrixOperation("ii,->ii", 800, lambda a, driver: np.diag(_eigh(a, driver)[0])),
    "eigenvectors": MatrixOperation("ii,->ii", 800, lambda a, driver: _eigh(a, driver)[1]),
    # The thin SVD of a matrix that is not wide. The number is how many more rows than columns the program's own matrix
    # has; if that is negative, this is its transpose. The values descend along a diagonal, marked in the same way.
    "singular_values": MatrixOperation("ij,->jj", 800, lambda a, excess: np.diag(_svd(a, excess)[1])),
    "left_vectors": MatrixOperation("ij,->ij", 800, lambda a, excess: _svd(a, excess)[0]),
    "right_vectors": MatrixOperation("ij,->jj", 800, lambda a, excess: _svd(a, excess)[2]),
    # a[i, j] / (values[j, j] - values[i, i]), but zero on the diagonal and wherever a is. At a tie it is NaN, unless
    # a[i, j] is at most the given fraction of a's largest entry.
    "over_gaps": MatrixOperation("ii,ii,->ii", 40, _over_gaps),
    "over_sums": MatrixOperation("ii,ii->ii", 40, _over_sums),  # The same, over the sum of the two values.
    "reciprocals": MatrixOperation("ii->ii", 20, lambda values: np.diag(1 / np.diag(values))),
}
_PLAIN_SOLUTIONS = ("solve", "solve_lower", "solve_upper")
# The chain rule's forms of them: a column of zeros has zeros as its solution, whatever the matrix is.
MATRIX_OPERATIONS |= {f"chain_{name}": _absorbing(MATRIX_OPERATIONS[name]) for name in _PLAIN_SOLUTIONS}
SOLUTIONS = (*_PLAIN_SOLUTIONS, *(f"chain_{name}" for name in _PLAIN_SOLUTIONS))
