"""The bridge from traced arrays to the operations on whole arrays that rule files declare.

The prelude's linear algebra checks shapes and loops over stacks, and calls `on_matrices` for each matrix.
"""

from __future__ import annotations

import functools

import numpy as np

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Tuple, Value
from satgrad.frontend.core.views import Array, of_term
from satgrad.terms.hosts import imported
from satgrad.terms.program import Node
from satgrad.terms.types import REAL, Buffer


def _term(tracer: Tracer, value: Value, is_single: bool) -> Node:
    """The term for an array. A whole buffer, or the transpose of a whole matrix, is not copied."""
    if isinstance(value, Array) and value.covers_buffer and value.cell.type == Buffer(REAL, len(value.shape)):
        if value.is_whole:
            return tracer.version(value.cell)
        if len(value.shape) == 2:
            return tracer.build("transpose", tracer.version(value.cell))
    if isinstance(value, Array) and value.covers_base and value.is_in_order and value.element is REAL:
        return arrays.reshaped_term(tracer, value, value.shape)
    return tracer.version(arrays.materialise(tracer, value, None if is_single else REAL).cell)


def apply(tracer: Tracer, op: str, *operands: Value) -> Value:
    """Apply an operation to arrays whose shapes have been checked. It gives a tuple if it has several results."""
    return array_watches.computed(tracer, op, operands, functools.partial(_applied, tracer, op))


def _applied(tracer: Tracer, op: str, *operands: Value) -> Value:
    build = tracer.build
    declared = [each for each in build.primitives.arrays.values() if each.stem == op]
    terms, shapes = [], {}
    narrows = {arrays.narrow_of(operand) for operand in operands if arrays.is_array(operand)}
    is_single = declared[0].keeps_single and narrows == {np.float32}
    for operand, parameter in zip(operands, declared[0].parameters, strict=True):
        if parameter.axes:
            array = arrays.as_array(tracer, operand)
            terms.append(_term(tracer, array, is_single))
            shapes[terms[-1]] = array.shape
        else:
            number = operand.settled(tracer)
            assert isinstance(number, Scalar)
            terms.append(scalars.real(tracer, number) if parameter.element is REAL else number.node)

    def result(name: str) -> Value:
        node = build(name, *terms)
        assert node.operation
        lengths = build.lengths(node.operation, node.args, shapes.__getitem__)
        shape = [build.length(length, lengths) for length in node.operation.result.axes]
        return of_term(tracer, node, shape) if shape else Scalar(node, python=False)

    results = [result(each.name) for each in declared]
    return Tuple(tuple, tuple(results)) if results[1:] else results[0]


@intrinsic
def on_matrices(tracer: Tracer, op: Static, *operands: Value) -> Value:
    return apply(tracer, op.obj, *operands)


@intrinsic
def factored_matrix(tracer: Tracer, factors: Array) -> Value:
    """The matrix whose factors these are, if they are still as `lu_factor` gave them. Otherwise None."""
    if factors.is_whole:
        scaled = tracer.version(factors.cell)
        if scaled.op == "scaled" and scaled.args[0].op == "tie_witness" and scaled.args[1].op == "lu_factors.f":
            return of_term(tracer, scaled.args[1].args[0], factors.shape)
    return NONE


@intrinsic
def cho_factor_clears(tracer: Tracer) -> Value:
    """Whether the installed SciPy puts zeros in the triangle that `cho_factor` does not use, as 1.18 does."""
    factor, _ = imported("scipy.linalg.cho_factor")(np.eye(2) + 1.0)
    return tracer.scalar(bool(factor[1, 0] == 0.0))
