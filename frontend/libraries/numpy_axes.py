"""NumPy's views that move, add, drop or join an array's axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, zero_rank
from satgrad.frontend.core import flow, views
from satgrad.frontend.core.library import PROPERTIES, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Slice, Static, Tuple, Value, tuple_of
from satgrad.frontend.core.views import Array, Axis
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.libraries.numpy_creation import shape_from
from satgrad.frontend.libraries.numpy_shapes import array_or_number, axes_from, axis_from, reversed_axes, viewable


def _in_order(tracer: Tracer, array: Array, order: Sequence[int]) -> Value:
    return array_or_number(tracer, views.transposed(tracer, array, order))


@implements(np.transpose)
def _transpose(tracer: Tracer, a: Value, axes: Value = NONE) -> Value:
    if axes == NONE:
        return reversed_axes(tracer, a)
    array = viewable(tracer, a)
    order = axes_from(tracer, axes, len(array.shape))
    tracer.require(len(order) == len(array.shape), ValueError, "axes don't match array")
    return _in_order(tracer, array, order)


@method(np.ndarray, "transpose")
def _transpose_method(tracer: Tracer, a: Value, *axes: Value) -> Value:
    return _transpose(tracer, a, tuple_of(axes) if axes[1:] else axes[0] if axes else NONE)


@implements(np.swapaxes)
@method(np.ndarray, "swapaxes")
def _swapaxes(tracer: Tracer, a: Value, axis1: Value, axis2: Value) -> Value:
    array = viewable(tracer, a)
    first, second = (axis_from(tracer, axis, len(array.shape)) for axis in (axis1, axis2))
    return _in_order(tracer, array, [{first: second, second: first}.get(k, k) for k in range(len(array.shape))])


@implements(np.matrix_transpose)
def _matrix_transpose(tracer: Tracer, x: Value, /) -> Value:
    array = viewable(tracer, x)
    tracer.require(len(array.shape) >= 2, ValueError, "a matrix transpose needs at least two axes")
    return _swapaxes(tracer, array, tracer.scalar(-1), tracer.scalar(-2))


PROPERTIES[np.ndarray, "mT"] = _matrix_transpose


@implements(np.moveaxis)
def _moveaxis(tracer: Tracer, a: Value, source: Value, destination: Value) -> Value:
    array = viewable(tracer, a)
    moved, places = (axes_from(tracer, axes, len(array.shape)) for axes in (source, destination))
    message = "`source` and `destination` must have the same number of elements"
    tracer.require(len(moved) == len(places), ValueError, message)
    order = [axis for axis in range(len(array.shape)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _in_order(tracer, array, order)


@implements(np.expand_dims)
def _expand_dims(tracer: Tracer, a: Value, axis: Value) -> Value:
    array = viewable(tracer, a)
    rank = len(array.shape) + (1 if isinstance(axis, Scalar) else len(iteration.all_items(tracer, axis)))
    added, lengths = axes_from(tracer, axis, rank), iter(array.shape)
    shape = [tracer.build.constant(1) if k in added else next(lengths) for k in range(rank)]
    sources = [k for k in range(rank) if k not in added]
    return array_or_number(tracer, views.rearranged(tracer, array, shape, sources, keeps_order=True))


@implements(np.squeeze)
@method(np.ndarray, "squeeze")
def _squeeze(tracer: Tracer, a: Value, axis: Value = NONE) -> Value:
    array = viewable(tracer, a)
    rank = len(array.shape)

    def without(dropped: Sequence[int]) -> Value:
        kept = [k for k in range(rank) if k not in dropped]
        sources = [kept.index(k) if k in kept else None for k in range(rank)]
        view = views.rearranged(tracer, array, [array.shape[k] for k in kept], sources, keeps_order=True)
        return array_or_number(tracer, view) if kept or tracer.is_in_prelude else zero_rank.of_element(tracer, view)

    def choose(k: int, dropped: Sequence[int]) -> Value:
        """The lengths decide the rank, so each outcome has a path of its own."""
        if k == rank:
            return without(dropped)
        arms = (functools.partial(choose, k + 1, axes) for axes in ([*dropped, k], dropped))
        return flow.branch(tracer, tracer.build("eq", array.shape[k], 1), next(arms), next(arms))

    if axis == NONE:
        return choose(0, [])
    for k in (dropped := axes_from(tracer, axis, rank)):
        message = "cannot squeeze out an axis whose size is not one"
        tracer.require(tracer.build("eq", array.shape[k], 1), ValueError, message)
    return without(dropped)


@implements(np.flip)
def _flip(tracer: Tracer, m: Value, axis: Value = NONE) -> Value:
    array = viewable(tracer, m)
    flipped, steps = axes_from(tracer, axis, len(array.shape)), (NONE, tracer.scalar(-1))
    key = tuple_of(Slice(None, (NONE, NONE, steps[k in flipped])) for k in range(len(array.shape)))
    return indexing.get_item(tracer, array, key)


@implements(np.broadcast_to)
def _broadcast_to(tracer: Tracer, array: Value, shape: Value) -> Value:
    build, source, lengths = tracer.build, viewable(tracer, array), shape_from(tracer, shape)
    added = len(lengths) - len(source.shape)
    tracer.require(added >= 0, ValueError, "input operand has more dimensions than allowed by the axis remapping")
    for length in lengths:
        tracer.require(build("le", 0, length), ValueError, "all elements of broadcast shape must be non-negative")
    arrays.fitted(tracer, arrays.operand(tracer, source), lengths)
    zero, one, placed = build.constant(0), build.constant(1), enumerate(source.shape, added)
    axes = [Axis(zero, one if own is lengths[k] else build("stretch", 1, own), k) for k, own in placed]
    return array_or_number(tracer, views.read_only(source.view(tracer, lengths, axes, dense=False), views.READ_ONLY))


@implements(np.broadcast_shapes)
def _broadcast_shapes(tracer: Tracer, *args: Value) -> Value:
    shapes = [tuple(shape_from(tracer, shape)) for shape in args]
    return tuple_of(map(Scalar, functools.reduce(functools.partial(arrays.broadcast_shapes, tracer), shapes or [()])))


@implements(np.diagonal)
@method(np.ndarray, "diagonal")
def _diagonal(
    tracer: Tracer, a: Value, offset: Value | None = None, axis1: Value | None = None, axis2: Value | None = None
) -> Value:
    build, array = tracer.build, viewable(tracer, a)
    rank = len(array.shape)
    tracer.require(rank >= 2, ValueError, "diag requires an array of at least two dimensions")
    rows, columns = axes_from(tracer, tuple_of([axis1 or tracer.scalar(0), axis2 or tracer.scalar(1)]), rank)
    shift = indexing.whole_number(tracer, offset or tracer.scalar(0), "`offset`")
    starts = {rows: build("imax", build("isub", 0, shift), 0), columns: build("imax", shift, 0)}
    length = build("imax", build("imin", *(build("isub", array.shape[k], start) for k, start in starts.items())), 0)
    others = [k for k in range(rank) if k not in starts]
    zero, one = build.constant(0), build.constant(1)
    axes = [Axis(starts.get(k, zero), one, others.index(k) if k in others else rank - 2) for k in range(rank)]
    view = array.view(tracer, [*(array.shape[k] for k in others), length], axes, dense=False)
    return views.read_only(view, views.READ_ONLY)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_windows(tracer: Tracer, x: Value, window_shape: Value, axis: Value = NONE) -> Value:
    """A view has one step for each axis of its buffer, and this has two. So it is a copy that cannot be told apart."""
    build, array, widths = tracer.build, viewable(tracer, x), shape_from(tracer, window_shape)
    rank, shape = len(array.shape), list(array.shape)
    axes = axes_from(tracer, axis, rank)
    tracer.require(len(axes) == len(widths), ValueError, "must provide a window length for each axis")
    for k, width in zip(axes, widths, strict=True):
        tracer.require(build("le", 0, width), ValueError, "`window_shape` cannot contain negative values")
        tracer.require(build("le", width, shape[k]), ValueError, "window shape cannot be larger than input array shape")
        shape[k] = build("iadd", build("isub", shape[k], width), 1)

    # The axes after the last one that has a window stay last in memory, so that whole rows are copied.
    split = max(axes, default=-1) + 1
    order = [*range(split), *range(rank, rank + len(widths)), *range(split, rank)]

    def locate(stored: views.Index) -> views.Index:
        index = dict(zip(order, stored, strict=True))
        return [build("iadd", index[k], index[rank + axes.index(k)]) if k in axes else index[k] for k in range(rank)]

    lengths = [[*shape, *widths][axis] for axis in order]
    copy = arrays.materialise(tracer, arrays.operand(tracer, array).gathered(lengths, locate))
    windows = views.transposed(tracer, copy, [order.index(axis) for axis in range(len(order))])
    tracer.seal(array.cell, "this array is written while sliding windows look at it", "take the windows of a `.copy()`")
    return views.read_only(windows, views.READ_ONLY)


@method(np.generic, "__getitem__")
def _subscripted_number(tracer: Tracer, number: Value, key: Value) -> Value:
    return indexing.get_item(tracer, viewable(tracer, number), key)


@method(type(np.s_), "__getitem__")
def _index_expression(tracer: Tracer, maker: Static, key: Value) -> Value:
    return tuple_of([key]) if maker.obj.maketuple and not isinstance(key, Tuple) else key
