"""The shapes of arrays, `reshape` and `ravel`, and the reading of `axis` arguments.

A reshape is a view whose indices go through a row-major offset. Where NumPy might have made a copy instead, any
write that could tell the two apart is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import views
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import PROPERTIES, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.libraries.numpy_creation import C_ORDER, is_c_order, shape_from
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.program import Node
from satgrad.terms.types import INT


def _shape_of(tracer: Tracer, a: Value) -> Value:
    return tuple_of(map(Scalar, arrays.operand(tracer, a).shape))


def _size(tracer: Tracer, a: Value, axis: Value = NONE) -> Value:
    shape = arrays.operand(tracer, a).shape
    return Scalar(views.size_of(tracer.build, [shape[k] for k in axes_from(tracer, axis, len(shape))]))


def _ndim(tracer: Tracer, a: Value) -> Value:
    return tracer.scalar(len(arrays.operand(tracer, a).shape))


def axis_from(tracer: Tracer, axis: Value, rank: int) -> int:
    known = known_integer(tracer, axis, "an axis")
    message = f"axis {known} is out of bounds for array of dimension {rank}"
    tracer.require(-rank <= known < rank, np.exceptions.AxisError, message)
    return known % rank


def axes_from(tracer: Tracer, axis: Value, rank: int) -> list[int]:
    """One axis or several, in the order given. None is all of them."""
    if axis == NONE:
        return list(range(rank))
    given = [axis] if isinstance(axis, Scalar) else iteration.all_items(tracer, axis.settled(tracer))
    axes = [axis_from(tracer, each, rank) for each in given]
    tracer.require(len(set(axes)) == len(axes), ValueError, "repeated axis")
    return axes


@implements(np.lib.array_utils.normalize_axis_index)
def _axis_index(tracer: Tracer, axis: Value, ndim: Value) -> Value:
    return tracer.scalar(axis_from(tracer, axis, known_integer(tracer, ndim, "a rank")))


@implements(np.lib.array_utils.normalize_axis_tuple)
def _axis_tuple(tracer: Tracer, axis: Value, ndim: Value) -> Value:
    tracer.require(axis != NONE, TypeError, "an axis must be an integer")
    return tuple_of(map(tracer.scalar, axes_from(tracer, axis, known_integer(tracer, ndim, "a rank"))))


def viewable(tracer: Tracer, a: Value) -> Array:
    """An array to take a view of. A number becomes one with no axes."""
    if isinstance(a := a.settled(tracer), Scalar):
        return views.rearranged(tracer, arrays.from_sequence(tracer, tuple_of([a])), (), [None], keeps_order=True)
    return arrays.as_array(tracer, a)


def array_or_number(tracer: Tracer, view: Array) -> Value:
    return view if view.shape else arrays.load(tracer, view, ())


def reversed_axes(tracer: Tracer, a: Value) -> Value:
    array = viewable(tracer, a)
    return array_or_number(tracer, views.transposed(tracer, array, range(len(array.shape))[::-1]))


@dataclass(frozen=True, eq=False)
class _ViewOrCopy(Lazy):
    """A reshape that NumPy may or may not copy, depending on strides. If it is kept, its source may not be written."""

    view: Array = field(kw_only=True)

    def settled(self, tracer: Tracer) -> Value:
        cause = "this array is written after a reshape or a ravel that may have copied it"
        tracer.seal(self.view.cell, cause, "`.copy()` it before reshaping")
        return self.view


def _view_or_copy(tracer: Tracer, array: Array, shape: Sequence[Node], frozen: str) -> Value:
    view = views.reshaped(tracer, array, shape, frozen)
    return _ViewOrCopy(**vars(arrays.operand(tracer, view)), view=view)


@implements(np.reshape)
def _reshape(tracer: Tracer, a: Value, /, shape: Value, order: Value = C_ORDER) -> Value:
    build, lengths = tracer.build, shape_from(tracer, shape)
    if not is_c_order(tracer, order):
        return reversed_axes(tracer, _reshape(tracer, reversed_axes(tracer, a), tuple_of(map(Scalar, lengths[::-1]))))
    array = arrays.from_sequence(tracer, tuple_of([a])) if isinstance(a, Scalar) else viewable(tracer, a)
    size = views.size_of(build, array.shape)
    are_open = [build.constant(False) if Prover().nonnegative(n) else build("lt", n, 0) for n in lengths]
    known = views.size_of(build, [build("select", flag, 1, n) for flag, n in zip(are_open, lengths, strict=True)])
    unknowns = build.fold("iadd", (build.convert(flag, INT) for flag in are_open))
    tracer.require(build("le", unknowns, 1), ValueError, "can only specify one unknown dimension")
    lengths = [build("select", flag, build("idiv", size, known), n) for flag, n in zip(are_open, lengths, strict=True)]
    message = "cannot reshape array of size ", size, " into shape ", *arrays.shape_text(lengths)
    for holds in (build("le", unknowns, known), views.have_same_size(build, lengths, array.shape)):
        tracer.require(holds, ValueError, *message)
    if not lengths:
        return arrays.load(tracer, array, [build.constant(0)] * len(array.shape))
    if tuple(lengths) == array.shape:
        return array
    if array.is_dense or len(array.shape) == 1:
        return views.reshaped(tracer, array, lengths)
    return _view_or_copy(tracer, array, lengths, views.RESHAPED)


@method(np.ndarray, "reshape")
def _reshape_method(tracer: Tracer, a: Value, shape: Value, /, *more: Value, order: Value = C_ORDER) -> Value:
    return _reshape(tracer, a, tuple_of([shape, *more]) if more else shape, order)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def _ravel(tracer: Tracer, a: Value, order: Value = C_ORDER) -> Value:
    if not is_c_order(tracer, order):
        return _ravel(tracer, reversed_axes(tracer, a))
    if not isinstance(a, Array | _ViewOrCopy):
        return _flatten(tracer, a)
    array = viewable(tracer, a)
    shape = [views.size_of(tracer.build, array.shape)]
    if array.is_dense:
        return views.reshaped(tracer, array, shape) if array.shape[1:] else array
    return _view_or_copy(tracer, array, shape, views.RAVELLED)


@method(np.ndarray, "flatten")
def _flatten(tracer: Tracer, a: Value, order: Value = C_ORDER) -> Value:
    source = arrays.operand(tracer, a if is_c_order(tracer, order) else reversed_axes(tracer, a))
    copy = arrays.new_array(tracer, source.element, [views.size_of(tracer.build, source.shape)], narrow=source.narrow)
    position = functools.partial(tracer.build.offset, source.shape)
    tracer.for_each(source.shape, lambda index: arrays.store(tracer, copy, [position(index)], source.at(index, None)))
    return copy


def flat_elements(tracer: Tracer, a: Value) -> Lazy:
    source = arrays.operand(tracer, a)
    size = views.size_of(tracer.build, source.shape)
    return source.gathered([size], lambda i: views.unravel(tracer.build, i[0], source.shape)[: len(source.shape)])


def _flat(tracer: Tracer, a: Value) -> Value:
    array = viewable(tracer, a) if arrays.is_array(a) else arrays.from_sequence(tracer, tuple_of([a]))
    view = views.reshaped(tracer, array, [views.size_of(tracer.build, array.shape)])
    return views.Flat(view.tag, view.parts)


@method(np.ndarray, "item")
def _item(tracer: Tracer, a: Value) -> Value:
    source = flat_elements(tracer, a)
    message = "can only convert an array of size 1 to a Python scalar"
    tracer.require(tracer.build("eq", source.shape[0], 1), ValueError, message)
    return Scalar(source.at([tracer.build.constant(0)], None))


for _name, _getter in (("shape", _shape_of), ("size", _size), ("ndim", _ndim)):
    PROPERTIES[np.ndarray, _name] = implements(getattr(np, _name))(_getter)
PROPERTIES[np.ndarray, "T"] = reversed_axes
PROPERTIES[np.ndarray, "flat"] = _flat
PROPERTIES[np.ndarray, "dtype"] = lambda tracer, a: Static(arrays.operand(tracer, a).dtype)
