"""The bridge from traced arrays to the operations on whole matrices of `terms/matrices.py`, which BLAS and LAPACK
carry out.

The prelude's linear algebra checks shapes and loops over stacks, and calls `on_matrices` for each matrix.
"""

from __future__ import annotations

import functools

import numpy as np

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Scalar, Static, Value
from satgrad.frontend.core.views import Array, of_term
from satgrad.terms.hosts import imported
from satgrad.terms.matrices import MATRIX, MATRIX_OPERATIONS
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def _matrix(tracer: Tracer, value: Value) -> Node:
    """The term for a matrix. A whole buffer, or the transpose of one, is not copied."""
    if isinstance(value, Array) and value.covers_buffer and value.cell.type == MATRIX:
        return tracer.version(value.cell) if value.is_whole else tracer.build("transpose", tracer.version(value.cell))
    return tracer.version(arrays.materialise(tracer, value, REAL).cell)


def apply(tracer: Tracer, op: str, *operands: Value) -> Value:
    """Apply a matrix operation to arrays with two axes, whose shapes have been checked."""
    return array_watches.computed(tracer, op, operands, functools.partial(_applied, tracer, op))


def _applied(tracer: Tracer, op: str, *operands: Value) -> Value:
    build = tracer.build
    kinds = zip(operands, MATRIX_OPERATIONS[op].operand_axes, strict=True)
    operands = tuple(arrays.as_array(tracer, operand) if axes else operand for operand, axes in kinds)
    node = build(op, *(scalars.real(tracer, x) if isinstance(x, Scalar) else _matrix(tracer, x) for x in operands))
    if node.type != MATRIX:
        return Scalar(node, python=False)
    shape = [arrays.as_array(tracer, operands[operand]).shape[axis] for operand, axis in MATRIX_OPERATIONS[op].shape]
    return of_term(tracer, node, shape)


@intrinsic
def on_matrices(tracer: Tracer, op: Static, *operands: Value) -> Value:
    return apply(tracer, op.obj, *operands)


@intrinsic
def cho_factor_clears(tracer: Tracer) -> Value:
    """Whether the installed SciPy puts zeros in the triangle that `cho_factor` does not use, as 1.18 does."""
    factor, _ = imported("scipy.linalg.cho_factor")(np.eye(2) + 1.0)
    return tracer.scalar(bool(factor[1, 0] == 0.0))
