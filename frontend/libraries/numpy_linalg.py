"""The bridge from arrays to the operations on whole matrices, for `prelude/linalg`."""

from __future__ import annotations

import functools

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import Ref, Scalar, Static, Value
from satgrad.frontend.core.views import Array, all_of
from satgrad.terms.matrices import MATRIX, MATRIX_OPERATIONS
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def _matrix(m: Machine, value: Value) -> Node:
    """The term for a matrix. A whole buffer, or the transpose of one, is not copied."""
    if isinstance(value, Array) and value.covers_buffer and value.cell.type == MATRIX:
        return m.version(value.cell) if value.is_whole else m.build("transpose", m.version(value.cell))
    return m.version(arrays.materialise(m, arrays.operand(m, value), REAL).cell)


def apply(m: Machine, op: str, *operands: Value) -> Value:
    """One of `terms/matrices.py`, on arrays of two axes whose shapes have been checked."""
    return array_watches.computed(m, op, operands, functools.partial(_applied, m, op))


def _applied(m: Machine, op: str, *operands: Value) -> Value:
    kinds = zip(operands, MATRIX_OPERATIONS[op].operand_axes, strict=True)
    operands = tuple(arrays.as_array(m, operand) if axes else operand for operand, axes in kinds)
    node = m.build(op, *(scalars.real(m, x) if isinstance(x, Scalar) else _matrix(m, x) for x in operands))
    if node.type != MATRIX:
        return Scalar(node, python=False)
    shape = [arrays.as_array(m, operands[operand]).shape[axis] for operand, axis in MATRIX_OPERATIONS[op].shape]
    return all_of(m, Ref(m.new_buffer(node)), shape)


@intrinsic
def on_matrices(m: Machine, op: Static, *operands: Value) -> Value:
    return apply(m, op.obj, *operands)
