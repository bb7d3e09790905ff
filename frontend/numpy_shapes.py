"""The shapes of arrays, and NumPy's ways of changing them."""

from __future__ import annotations

import functools

import numpy as np

from satgrad.frontend import arrays, iteration, views
from satgrad.frontend.arrays import Lazy
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.numpy_creation import shape_from
from satgrad.frontend.objects import PROPERTIES
from satgrad.frontend.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.views import Array
from satgrad.terms.types import INT

_MAYBE_COPIED = "this array comes from a reshape or a ravel that may have copied it, and is written"


def _shape_of(m: Machine, a: Value) -> Value:
    return tuple_of(map(Scalar, arrays.operand(m, a).shape))


def _size(m: Machine, a: Value) -> Value:
    return Scalar(views.size_of(m.build, arrays.operand(m, a).shape))


def _ndim(m: Machine, a: Value) -> Value:
    return m.scalar(len(arrays.operand(m, a).shape))


def axis_from(m: Machine, axis: Value, rank: int) -> int:
    known = known_integer(m, axis, "an axis")
    message = f"axis {known} is out of bounds for array of dimension {rank}"
    m.require(-rank <= known < rank, np.exceptions.AxisError, message)
    return known % rank


@implements(np.transpose)
def _transpose(m: Machine, a: Value, axes: Value = NONE) -> Value:
    if isinstance(a, Scalar):
        return a
    array = arrays.as_array(m, a)
    rank = len(array.shape)
    order = range(rank)[::-1] if axes == NONE else [axis_from(m, axis, rank) for axis in iteration.all_items(m, axes)]
    m.require(sorted(order) == list(range(rank)), ValueError, "axes don't match array")
    return views.transposed(m, array, list(order))


@method(np.ndarray, "transpose")
def _transpose_method(m: Machine, a: Value, *axes: Value) -> Value:
    return _transpose(m, a, tuple_of(axes) if axes[1:] else axes[0] if axes else NONE)


@implements(np.reshape)
def _reshape(m: Machine, a: Value, shape: Value) -> Value:
    build, lengths = m.build, shape_from(m, shape)
    array = arrays.from_sequence(m, tuple_of([a])) if isinstance(a, Scalar) else arrays.as_array(m, a)
    size = views.size_of(build, array.shape)
    known = views.size_of(build, [build("select", build("lt", n, 0), 1, n) for n in lengths])
    unknowns = functools.reduce(
        functools.partial(build, "iadd"), (build.convert(build("lt", n, 0), INT) for n in lengths), build.constant(0)
    )
    m.require(build("le", unknowns, 1), ValueError, "can only specify one unknown dimension")
    lengths = [build("select", build("lt", n, 0), build("idiv", size, known), n) for n in lengths]
    fits = build("both", build("eq", views.size_of(build, lengths), size), build("le", unknowns, known))
    m.require(fits, ValueError, "cannot reshape array of size ", size, " into shape ", *arrays.shape_text(lengths))
    if not lengths:
        return arrays.load(m, array, [build.constant(0)] * len(array.shape))
    if array.is_dense or len(array.shape) == 1:
        return views.reshaped(m, array, lengths)
    # Whether NumPy copies depends on the strides, so nothing may be done that could tell.
    m.seal(array.cell, "this array is written after a reshape that may have copied it", "`.copy()` it before reshaping")
    return views.reshaped(m, array, lengths, _MAYBE_COPIED)


@method(np.ndarray, "reshape")
def _reshape_method(m: Machine, a: Value, shape: Value, /, *more: Value) -> Value:
    return _reshape(m, a, tuple_of([shape, *more]) if more else shape)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def _ravel(m: Machine, a: Value) -> Value:
    if not isinstance(a, Array):
        return _flatten(m, a)
    if a.is_dense:
        return _reshape(m, a, _size(m, a))
    copied = arrays.materialise(m, flat_elements(m, a))  # NumPy gives a view if the strides happen to allow one.
    return views.all_of(m, copied.base, copied.shape, frozen=_MAYBE_COPIED)


@method(np.ndarray, "flatten")
def _flatten(m: Machine, a: Value) -> Value:
    return flat_elements(m, a).settled(m)


def flat_elements(m: Machine, a: Value) -> Lazy:
    source = arrays.operand(m, a)
    if len(source.shape) == 1:
        return source
    size = views.size_of(m.build, source.shape)
    return source.gathered([size], lambda i: views.unravel(m.build, i[0], source.shape)[: len(source.shape)])


@method(np.ndarray, "item")
def _item(m: Machine, a: Value) -> Value:
    source = flat_elements(m, a)
    m.require(m.build("eq", source.shape[0], 1), ValueError, "can only convert an array of size 1 to a Python scalar")
    return Scalar(source.at([m.build.constant(0)], None))


for _name, _getter in (("shape", _shape_of), ("size", _size), ("ndim", _ndim)):
    PROPERTIES[np.ndarray, _name] = implements(getattr(np, _name))(_getter)
PROPERTIES[np.ndarray, "T"] = _transpose
PROPERTIES[np.ndarray, "dtype"] = lambda m, a: Static(arrays.operand(m, a).dtype)
