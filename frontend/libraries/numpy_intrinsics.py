"""The intrinsics that the prelude's NumPy functions are written with.

They do what plain NumPy cannot say, such as a slice that needs no check or an option that must be known while
tracing.
"""

from __future__ import annotations

import dataclasses

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Static, Value, node_of
from satgrad.frontend.core.views import Array, Axis, Index
from satgrad.frontend.datamodel import iteration, operators
from satgrad.frontend.libraries import numpy_reductions, numpy_shapes

into = intrinsic(numpy_reductions.into_exactly)


@intrinsic
def known(tracer: Tracer, number: Value, role: Static) -> Value:
    """An integer or a flag that decides a type."""
    return tracer.scalar(known_integer(tracer, number, role.obj))


@intrinsic
def require(tracer: Tracer, condition: Value, exception: Static, *message: Value) -> Value:
    """An `if` and a `raise`, without the branch."""
    pieces = (part.obj if isinstance(part, Static) else node_of(part) for part in message)
    tracer.require(operators.truth(tracer, condition), exception.obj, *pieces)
    return NONE


@intrinsic
def refuse_if(tracer: Tracer, condition: Value, cause: Static, remedy: Static) -> Value:
    is_refused = operators.truth(tracer, condition)
    if is_refused.is_constant and is_refused.value:
        raise tracer.refuse(cause.obj, remedy.obj)
    tracer.refuse_unless(tracer.build("negate", is_refused), cause.obj, remedy.obj)
    return NONE


@intrinsic
def held(tracer: Tracer, a: Value) -> Value:
    """The reals of `a`, with no derivative."""
    return arrays.elementwise(tracer, lambda x: dataclasses.replace(x, node=tracer.build("stop_gradient", x.node)), a)


@intrinsic
def is_differentiated(tracer: Tracer) -> Value:
    return tracer.scalar(tracer.is_differentiated)


@intrinsic
def flat(tracer: Tracer, a: Value) -> Value:
    """The elements in row-major order, only to be read."""
    return a if isinstance(a, Array) and len(a.shape) == 1 else numpy_shapes.flat_elements(tracer, a)


@intrinsic
def picked(tracer: Tracer, a: Value, indices: Value, axis: Value) -> Value:
    """`np.take` by a vector of indices that are known to be in range."""
    source = arrays.operand(tracer, a)
    picks = arrays.operand(tracer, indices)
    k = known_integer(tracer, axis, "an axis")

    def locate(index: Index) -> Index:
        return [*index[:k], tracer.build("wrap", picks.at([index[k]], None), source.shape[k]), *index[k + 1 :]]

    return source.gathered([*source.shape[:k], *picks.shape, *source.shape[k + 1 :]], locate, picks)


@intrinsic
def place(tracer: Tracer, target: Array, block: Value, corner: Value) -> Value:
    """Copy a block into a new array, where it is known to fit."""
    source = arrays.operand(tracer, block)
    starts = [indexing.whole_number(tracer, start, "an index") for start in iteration.all_items(tracer, corner)]
    axes = [Axis(start, tracer.build.constant(1), k) for k, start in enumerate(starts)]
    arrays.assign(tracer, target.view(tracer, source.shape, axes, dense=False), source)
    return NONE


@intrinsic
def cut(tracer: Tracer, array: Array, axis: Value, start: Value, count: Value) -> Value:
    """A slice of one axis that is known to be in range. Cuts of one length need not be broadcast together."""
    k, zero, one = known_integer(tracer, axis, "an axis"), tracer.build.constant(0), tracer.build.constant(1)
    axes = [Axis(node_of(start) if own == k else zero, one, own) for own in range(len(array.shape))]
    return array.view(tracer, [*array.shape[:k], node_of(count), *array.shape[k + 1 :]], axes, dense=False)
