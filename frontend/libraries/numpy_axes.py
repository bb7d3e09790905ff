"""NumPy's views that move, add, drop or join an array's axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, zero_rank
from satgrad.frontend.core import flow, views
from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import NONE, Scalar, Slice, Static, Tuple, Value, tuple_of
from satgrad.frontend.core.views import Array, Axis
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.datamodel.objects import PROPERTIES
from satgrad.frontend.libraries.numpy_creation import shape_from
from satgrad.frontend.libraries.numpy_shapes import array_or_number, axes_from, axis_from, reversed_axes, viewable


def _in_order(m: Machine, array: Array, order: Sequence[int]) -> Value:
    return array_or_number(m, views.transposed(m, array, order))


@implements(np.transpose)
def _transpose(m: Machine, a: Value, axes: Value = NONE) -> Value:
    if axes == NONE:
        return reversed_axes(m, a)
    array = viewable(m, a)
    order = axes_from(m, axes, len(array.shape))
    m.require(len(order) == len(array.shape), ValueError, "axes don't match array")
    return _in_order(m, array, order)


@method(np.ndarray, "transpose")
def _transpose_method(m: Machine, a: Value, *axes: Value) -> Value:
    return _transpose(m, a, tuple_of(axes) if axes[1:] else axes[0] if axes else NONE)


@implements(np.swapaxes)
@method(np.ndarray, "swapaxes")
def _swapaxes(m: Machine, a: Value, axis1: Value, axis2: Value) -> Value:
    array = viewable(m, a)
    first, second = (axis_from(m, axis, len(array.shape)) for axis in (axis1, axis2))
    return _in_order(m, array, [{first: second, second: first}.get(k, k) for k in range(len(array.shape))])


@implements(np.matrix_transpose)
def _matrix_transpose(m: Machine, x: Value, /) -> Value:
    array = viewable(m, x)
    m.require(len(array.shape) >= 2, ValueError, "a matrix transpose needs at least two axes")
    return _swapaxes(m, array, m.scalar(-1), m.scalar(-2))


PROPERTIES[np.ndarray, "mT"] = _matrix_transpose


@implements(np.moveaxis)
def _moveaxis(m: Machine, a: Value, source: Value, destination: Value) -> Value:
    array = viewable(m, a)
    moved, places = (axes_from(m, axes, len(array.shape)) for axes in (source, destination))
    m.require(len(moved) == len(places), ValueError, "`source` and `destination` must have the same number of elements")
    order = [axis for axis in range(len(array.shape)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _in_order(m, array, order)


@implements(np.expand_dims)
def _expand_dims(m: Machine, a: Value, axis: Value) -> Value:
    array = viewable(m, a)
    rank = len(array.shape) + (1 if isinstance(axis, Scalar) else len(iteration.all_items(m, axis)))
    added, lengths = axes_from(m, axis, rank), iter(array.shape)
    shape = [m.build.constant(1) if k in added else next(lengths) for k in range(rank)]
    sources = [k for k in range(rank) if k not in added]
    return array_or_number(m, views.rearranged(m, array, shape, sources, keeps_order=True))


@implements(np.squeeze)
@method(np.ndarray, "squeeze")
def _squeeze(m: Machine, a: Value, axis: Value = NONE) -> Value:
    array = viewable(m, a)
    rank = len(array.shape)

    def without(dropped: Sequence[int]) -> Value:
        kept = [k for k in range(rank) if k not in dropped]
        sources = [kept.index(k) if k in kept else None for k in range(rank)]
        view = views.rearranged(m, array, [array.shape[k] for k in kept], sources, keeps_order=True)
        return array_or_number(m, view) if kept or m.is_in_prelude else zero_rank.of_element(m, view)

    def choose(k: int, dropped: Sequence[int]) -> Value:
        """The lengths decide the rank, so each outcome has a path of its own."""
        if k == rank:
            return without(dropped)
        arms = (functools.partial(choose, k + 1, axes) for axes in ([*dropped, k], dropped))
        return flow.branch(m, m.build("eq", array.shape[k], 1), next(arms), next(arms))

    if axis == NONE:
        return choose(0, [])
    for k in (dropped := axes_from(m, axis, rank)):
        m.require(m.build("eq", array.shape[k], 1), ValueError, "cannot squeeze out an axis whose size is not one")
    return without(dropped)


@implements(np.flip)
def _flip(machine: Machine, m: Value, axis: Value = NONE) -> Value:
    array = viewable(machine, m)
    flipped, steps = axes_from(machine, axis, len(array.shape)), (NONE, machine.scalar(-1))
    key = tuple_of(Slice(None, (NONE, NONE, steps[k in flipped])) for k in range(len(array.shape)))
    return indexing.get_item(machine, array, key)


@implements(np.broadcast_to)
def _broadcast_to(m: Machine, array: Value, shape: Value) -> Value:
    build, source, lengths = m.build, viewable(m, array), shape_from(m, shape)
    added = len(lengths) - len(source.shape)
    m.require(added >= 0, ValueError, "input operand has more dimensions than allowed by the axis remapping")
    for length in lengths:
        m.require(build("le", 0, length), ValueError, "all elements of broadcast shape must be non-negative")
    arrays.fitted(m, arrays.operand(m, source), lengths)
    axes = [
        Axis(build.constant(0), build.constant(1) if own is lengths[k] else build("stretch", 1, own), k)
        for k, own in enumerate(source.shape, added)
    ]
    return array_or_number(m, views.read_only(source.view(m, lengths, axes, dense=False), views.READ_ONLY))


@implements(np.broadcast_shapes)
def _broadcast_shapes(m: Machine, *args: Value) -> Value:
    shapes = [tuple(shape_from(m, shape)) for shape in args]
    return tuple_of(map(Scalar, functools.reduce(functools.partial(arrays.broadcast_shapes, m), shapes or [()])))


@implements(np.diagonal)
@method(np.ndarray, "diagonal")
def _diagonal(
    m: Machine, a: Value, offset: Value | None = None, axis1: Value | None = None, axis2: Value | None = None
) -> Value:
    build, array = m.build, viewable(m, a)
    rank = len(array.shape)
    m.require(rank >= 2, ValueError, "diag requires an array of at least two dimensions")
    rows, columns = axes_from(m, tuple_of([axis1 or m.scalar(0), axis2 or m.scalar(1)]), rank)
    shift = indexing.whole_number(m, offset or m.scalar(0), "`offset`")
    starts = {rows: build("imax", build("isub", 0, shift), 0), columns: build("imax", shift, 0)}
    length = build("imax", build("imin", *(build("isub", array.shape[k], start) for k, start in starts.items())), 0)
    others = [k for k in range(rank) if k not in starts]
    axes = [
        Axis(starts.get(k, build.constant(0)), build.constant(1), others.index(k) if k in others else rank - 2)
        for k in range(rank)
    ]
    return views.read_only(
        array.view(m, [*(array.shape[k] for k in others), length], axes, dense=False), views.READ_ONLY
    )


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_windows(m: Machine, x: Value, window_shape: Value, axis: Value = NONE) -> Value:
    """A view has one step for each axis of its buffer, and this has two. So it is a copy that cannot be told apart."""
    build, array, widths = m.build, viewable(m, x), shape_from(m, window_shape)
    rank, shape = len(array.shape), list(array.shape)
    axes = axes_from(m, axis, rank)
    m.require(len(axes) == len(widths), ValueError, "must provide a window length for each axis")
    for k, width in zip(axes, widths, strict=True):
        m.require(build("le", 0, width), ValueError, "`window_shape` cannot contain negative values")
        m.require(build("le", width, shape[k]), ValueError, "window shape cannot be larger than input array shape")
        shape[k] = build("iadd", build("isub", shape[k], width), 1)

    def locate(index: views.Index) -> views.Index:
        return [build("iadd", index[k], index[rank + axes.index(k)]) if k in axes else index[k] for k in range(rank)]

    windows = arrays.materialise(m, arrays.operand(m, array).gathered([*shape, *widths], locate))
    m.seal(array.cell, "this array is written while sliding windows look at it", "take the windows of a `.copy()`")
    return views.read_only(windows, views.READ_ONLY)


@method(np.generic, "__getitem__")
def _subscripted_number(m: Machine, number: Value, key: Value) -> Value:
    return indexing.get_item(m, viewable(m, number), key)


@method(type(np.s_), "__getitem__")
def _index_expression(m: Machine, maker: Static, key: Value) -> Value:
    return tuple_of([key]) if maker.obj.maketuple and not isinstance(key, Tuple) else key
