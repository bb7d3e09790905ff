"""The shapes of arrays, and NumPy's ways of changing them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import views
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.datamodel.objects import PROPERTIES
from satgrad.frontend.libraries.numpy_creation import shape_from
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.program import Node
from satgrad.terms.types import INT

_C_ORDER = Static("C")


def _shape_of(m: Machine, a: Value) -> Value:
    return tuple_of(map(Scalar, arrays.operand(m, a).shape))


def _size(m: Machine, a: Value, axis: Value = NONE) -> Value:
    shape = arrays.operand(m, a).shape
    return Scalar(views.size_of(m.build, [shape[k] for k in axes_from(m, axis, len(shape))]))


def _ndim(m: Machine, a: Value) -> Value:
    return m.scalar(len(arrays.operand(m, a).shape))


def axis_from(m: Machine, axis: Value, rank: int) -> int:
    known = known_integer(m, axis, "an axis")
    message = f"axis {known} is out of bounds for array of dimension {rank}"
    m.require(-rank <= known < rank, np.exceptions.AxisError, message)
    return known % rank


def axes_from(m: Machine, axis: Value, rank: int) -> list[int]:
    """One axis or several, in the order given. None is all of them."""
    if axis == NONE:
        return list(range(rank))
    given = [axis] if isinstance(axis, Scalar) else iteration.all_items(m, axis.settled(m))
    axes = [axis_from(m, each, rank) for each in given]
    m.require(len(set(axes)) == len(axes), ValueError, "repeated axis")
    return axes


@implements(np.lib.array_utils.normalize_axis_index)
def _axis_index(m: Machine, axis: Value, ndim: Value) -> Value:
    return m.scalar(axis_from(m, axis, known_integer(m, ndim, "a rank")))


@implements(np.lib.array_utils.normalize_axis_tuple)
def _axis_tuple(m: Machine, axis: Value, ndim: Value) -> Value:
    m.require(axis != NONE, TypeError, "an axis must be an integer")
    return tuple_of(map(m.scalar, axes_from(m, axis, known_integer(m, ndim, "a rank"))))


def viewable(m: Machine, a: Value) -> Array:
    """An array to take a view of. A number becomes one with no axes."""
    if isinstance(a := a.settled(m), Scalar):
        return views.rearranged(m, arrays.from_sequence(m, tuple_of([a])), (), [None], keeps_order=True)
    return arrays.as_array(m, a)


def array_or_number(m: Machine, view: Array) -> Value:
    return view if view.shape else arrays.load(m, view, ())


def reversed_axes(m: Machine, a: Value) -> Value:
    array = viewable(m, a)
    return array_or_number(m, views.transposed(m, array, range(len(array.shape))[::-1]))


def _is_fortran(m: Machine, order: Value) -> bool:
    if order not in (_C_ORDER, Static("F")):
        raise m.refuse("this `order` is not supported", 'use "C" or "F"')
    return order != _C_ORDER


@dataclass(frozen=True, eq=False)
class _ViewOrCopy(Lazy):
    """Whether NumPy copies depends on the strides. So if it is kept, nothing may be done that could tell."""

    view: Array = field(kw_only=True)

    def settled(self, m: Machine) -> Value:
        cause = "this array is written after a reshape or a ravel that may have copied it"
        m.seal(self.view.cell, cause, "`.copy()` it before reshaping")
        return self.view


def _view_or_copy(m: Machine, array: Array, shape: Sequence[Node], frozen: str) -> Value:
    view = views.reshaped(m, array, shape, frozen)
    return _ViewOrCopy(**vars(arrays.operand(m, view)), view=view)


@implements(np.reshape)
def _reshape(m: Machine, a: Value, /, shape: Value, order: Value = _C_ORDER) -> Value:
    build, lengths = m.build, shape_from(m, shape)
    if _is_fortran(m, order):
        return reversed_axes(m, _reshape(m, reversed_axes(m, a), tuple_of(map(Scalar, lengths[::-1]))))
    array = arrays.from_sequence(m, tuple_of([a])) if isinstance(a, Scalar) else viewable(m, a)
    size = views.size_of(build, array.shape)
    are_open = [build.constant(False) if Prover().nonnegative(n) else build("lt", n, 0) for n in lengths]
    known = views.size_of(build, [build("select", flag, 1, n) for flag, n in zip(are_open, lengths, strict=True)])
    unknowns = functools.reduce(
        functools.partial(build, "iadd"), (build.convert(flag, INT) for flag in are_open), build.constant(0)
    )
    m.require(build("le", unknowns, 1), ValueError, "can only specify one unknown dimension")
    lengths = [build("select", flag, build("idiv", size, known), n) for flag, n in zip(are_open, lengths, strict=True)]
    fits = build("both", build("eq", views.size_of(build, lengths), size), build("le", unknowns, known))
    m.require(fits, ValueError, "cannot reshape array of size ", size, " into shape ", *arrays.shape_text(lengths))
    if not lengths:
        return arrays.load(m, array, [build.constant(0)] * len(array.shape))
    if tuple(lengths) == array.shape:
        return array
    if array.is_dense or len(array.shape) == 1:
        return views.reshaped(m, array, lengths)
    return _view_or_copy(m, array, lengths, views.RESHAPED)


@method(np.ndarray, "reshape")
def _reshape_method(m: Machine, a: Value, shape: Value, /, *more: Value, order: Value = _C_ORDER) -> Value:
    return _reshape(m, a, tuple_of([shape, *more]) if more else shape, order)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def _ravel(m: Machine, a: Value, order: Value = _C_ORDER) -> Value:
    if _is_fortran(m, order):
        return _ravel(m, reversed_axes(m, a))
    if not isinstance(a, Array | _ViewOrCopy):
        return _flatten(m, a)
    array = viewable(m, a)
    shape = [views.size_of(m.build, array.shape)]
    if array.is_dense:
        return views.reshaped(m, array, shape) if array.shape[1:] else array
    return _view_or_copy(m, array, shape, views.RAVELLED)


@method(np.ndarray, "flatten")
def _flatten(m: Machine, a: Value, order: Value = _C_ORDER) -> Value:
    source = arrays.operand(m, reversed_axes(m, a) if _is_fortran(m, order) else a)
    copy = arrays.new_array(m, source.element, [views.size_of(m.build, source.shape)], narrow=source.narrow)
    position = functools.partial(views.ravel, m.build, shape=source.shape)
    m.for_each(source.shape, lambda index: arrays.store(m, copy, [position(index)], source.at(index, None)))
    return copy


def flat_elements(m: Machine, a: Value) -> Lazy:
    source = arrays.operand(m, a)
    size = views.size_of(m.build, source.shape)
    return source.gathered([size], lambda i: views.unravel(m.build, i[0], source.shape)[: len(source.shape)])


def _flat(m: Machine, a: Value) -> Value:
    array = viewable(m, a) if arrays.is_array(a) else arrays.from_sequence(m, tuple_of([a]))
    view = views.reshaped(m, array, [views.size_of(m.build, array.shape)])
    return views.Flat(view.tag, view.parts)


@method(np.ndarray, "item")
def _item(m: Machine, a: Value) -> Value:
    source = flat_elements(m, a)
    m.require(m.build("eq", source.shape[0], 1), ValueError, "can only convert an array of size 1 to a Python scalar")
    return Scalar(source.at([m.build.constant(0)], None))


for _name, _getter in (("shape", _shape_of), ("size", _size), ("ndim", _ndim)):
    PROPERTIES[np.ndarray, _name] = implements(getattr(np, _name))(_getter)
PROPERTIES[np.ndarray, "T"] = reversed_axes
PROPERTIES[np.ndarray, "flat"] = _flat
PROPERTIES[np.ndarray, "dtype"] = lambda m, a: Static(arrays.operand(m, a).dtype)
