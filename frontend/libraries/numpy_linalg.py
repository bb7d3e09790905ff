"""The bridge from traced arrays to the operations on whole arrays that rule files declare.

The prelude's linear algebra checks shapes and calls `on_matrices` for one matrix, or `on_stacks` for stacks of them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Tuple, Value, node_of
from satgrad.frontend.core.views import Array, of_term, size_of, transposed
from satgrad.terms.hosts import imported
from satgrad.terms.program import Kind, Node, Slot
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


def _lies_transposed(array: Array) -> bool:
    last, sources = len(array.shape) - 1, array.tag.sources
    return array.element is REAL and array.covers_base and sources.index(last) < sources.index(last - 1)


def _swapped(tracer: Tracer, array: Array) -> Array:
    last = len(array.shape) - 1
    return transposed(tracer, array, [*range(last - 1), last, last - 1])


def _flattened(tracer: Tracer, value: Value, stack: Sequence[Node]) -> Array:
    """A stack with one leading axis. Matrices that lie transposed in memory are left so."""
    array, build = arrays.as_array(tracer, value), tracer.build
    if _lies_transposed(array):
        stored = _flattened(tracer, _swapped(tracer, array), stack)
        term = build("stacked_transpose", tracer.version(stored.cell))
        return of_term(tracer, term, [stored.shape[0], *array.shape[-2:]], array.cell.narrow)
    array = array if array.element is REAL else arrays.materialise(tracer, array, REAL)
    shape = [size_of(build, stack), *array.shape[-2:]]
    term = arrays.reshaped_term(tracer, array, shape) if stack[1:] else _term(tracer, array, _is_single(array))
    return of_term(tracer, term, shape, array.cell.narrow)


def _is_single(array: Array) -> bool:
    return array.cell.narrow is np.float32


@intrinsic
def is_repeated(tracer: Tracer, operand: Value, leading: Tuple) -> Value:
    """Whether a stack is known to be broadcast along one of these axes. To copy it so may take too much memory."""
    own, stack = arrays.operand(tracer, operand).shape[:-2], map(node_of, leading.parts)
    pairs = itertools.zip_longest(reversed(own), reversed([*stack]), fillvalue=tracer.build.constant(1))
    return tracer.scalar(any(a.is_constant and a.index == 1 and not (b.is_constant and b.index == 1) for a, b in pairs))


@intrinsic
def as_stack(tracer: Tracer, operand: Value, leading: Tuple) -> Value:
    """An operand that is known to broadcast to these leading axes, in that shape and only to be read."""
    array, stack = arrays.as_array(tracer, operand), [node_of(length) for length in leading.parts]
    if _lies_transposed(array):
        return _swapped(tracer, _broadcast(tracer, _swapped(tracer, array), stack))
    return _broadcast(tracer, array, stack)


def _broadcast(tracer: Tracer, array: Array, stack: Sequence[Node]) -> Array:
    """A whole buffer is copied only if an axis turns out to be stretched."""
    build, shape = tracer.build, (*stack, *array.shape[-2:])

    def copy(source: Array) -> Array:
        return arrays.materialise(tracer, arrays.stretched(tracer, arrays.whole_operand(tracer, source), shape))

    if array.shape == shape:
        return array
    if not (array.is_whole and len(array.shape) == len(shape) and tracer.no_fault().is_constant):
        return copy(array)
    units = (build("eq", own, 1) for own, wanted in zip(array.shape, shape, strict=True) if own is not wanted)
    if (is_stretched := build.fold("either", units)).is_constant:
        return copy(array)
    version = tracer.version(array.cell)
    with tracer.region(Kind.PROVIDED, is_stretched) as region:
        slot = Slot(region, version)
        slot.next = tracer.version(copy(of_term(tracer, slot.carry, array.shape, array.cell.narrow)).cell)
    return of_term(tracer, slot.out, shape, array.cell.narrow)


@intrinsic
def on_stacks(tracer: Tracer, op: Static, *operands: Value) -> Value:
    """Apply an operation on matrices to stacks, whose leading axes are equal."""
    stack = arrays.operand(tracer, operands[0]).shape[:-2]
    result = apply(tracer, f"stacked_{op.obj}", *(_flattened(tracer, operand, stack) for operand in operands))
    array = arrays.as_array(tracer, result)
    shape = [*stack, *array.shape[1:]]
    return of_term(tracer, arrays.reshaped_term(tracer, array, shape), shape, array.cell.narrow) if stack[1:] else array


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
