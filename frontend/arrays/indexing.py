"""NumPy's subscripts: integers, slices, new axes, integer arrays and masks.

A basic subscript gives another view of the same buffer. An advanced one, which has index arrays or masks, gives a
`Selection`: a function from the result's indices to those of a view. Every index is checked as NumPy checks it.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from satgrad.frontend.arrays import arrays, overlap, zero_rank
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import mixed, scalars
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Object, Record, Scalar, Slice, Static, Tuple, Value
from satgrad.frontend.core.views import Array, Axis, Flat, Index, size_of
from satgrad.terms.analysis.bounds import SMALL
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL

_ELLIPSIS, EVERYTHING = Static(...), Slice(None, (NONE, NONE, NONE))
_SINGLE_TRUTH = "a single truth value is used as an index", "write `int(...)` for 0 or 1"


def whole_number(tracer: Tracer, value: Value, role: str, saturates: bool = False) -> Node:
    """An integer. A uint64 beyond the int64s raises, or becomes the largest of them if it `saturates`."""
    value = arrays.member_as_number(tracer, value)
    if isinstance(record := tracer.contents(value), Record) and hasattr(record.owner, "__index__"):
        value = tracer.call(Static(operator.index), value)
    if not isinstance(value, Scalar):
        raise tracer.refuse(f"{role} must be an integer", "pass a plain integer here")
    if value.node.type is REAL:
        is_integer, refusal = mixed.is_integer(tracer.build, value), (f"{role} is a float", "wrap it in `int(...)`")
        if is_integer.is_constant or tracer.observed.has_float_power:  # See Note [Powers of integers].
            raise tracer.refuse(*refusal)
        tracer.refuse_unless(is_integer, *refusal)
    if saturates and value.narrow is np.uint64:
        return tracer.build("select", tracer.build("lt", value.node, 0), LARGEST_INT, value.node)
    return scalars.integer(tracer, value)


def checked(tracer: Tracer, index: Node, length: Node) -> Node:
    """Check an index against a length, and give it as counted from the front."""
    message = "index ", index, " is out of bounds for an axis of size ", length
    tracer.require(tracer.build("in_range", index, length), IndexError, *message)
    return index if index.is_constant and index.value >= 0 else tracer.build("wrap", index, length)


def _is_moderate(bound: Node) -> bool:
    return bound.is_constant and abs(bound.value) < SMALL


def range_length(tracer: Tracer, start: Node, stop: Node, step: Node, is_slice: bool = False) -> Node:
    """The length of `range(start, stop, step)`. The distance between its ends may not fit in 64 bits."""
    build = tracer.build
    upwards = build("lt", 0, step)
    low, high = build("select", upwards, start, stop), build("select", upwards, stop, start)
    span, fits = build("isub", high, low), build("sum_fits", build("isub", -1, high), low)
    if (is_slice or fits.is_constant) and not (_is_moderate(low) or _is_moderate(high)):
        span = build("imin", span, build("select", fits, LARGEST_INT, 0))
        fits = build("either", fits, build("lt", high, low))
    if not is_slice and low is not build.constant(0):
        tracer.limit(fits, OverflowError, "the ends of this range are too far apart for the 64 bits of compiled code")
    span = build("imax", span, 0)
    stride = build("select", upwards, step, build("isub", 0, build("imax", step, -LARGEST_INT)))
    if stride is build.constant(1):
        return span
    return build("imax", build("iadd", build("idiv", build("isub", span, 1), stride), 1), 0)


def slice_bounds(tracer: Tracer, item: Slice, length: Node) -> tuple[Node, Node, Node]:
    """The first index, the step and the length of a slice. The first index means nothing if the slice is empty."""
    build = tracer.build
    start, stop, given = (None if x == NONE else whole_number(tracer, x, "a slice's bound", True) for x in item.parts)
    step = given or build.constant(1)
    tracer.require(build("ne", step, 0), ValueError, "slice step cannot be zero")
    if start is stop is given is None:
        return build.constant(0), step, length

    def edge(bound: Node | None, default: Node, clamp: str, limit: Node) -> Node:
        if bound is None:
            return default
        is_negative, from_end = build("lt", bound, 0), build("iadd", length, bound)
        if clamp == "imax":
            return build("select", is_negative, build("imax", from_end, limit), bound)
        return build("select", is_negative, from_end, build("imin", bound, limit))

    # Each edge is clamped only on the side where the slice would otherwise gain elements.
    zero, before, last = build.constant(0), build.constant(-1), build("iadd", length, -1)
    upwards = build("lt", 0, step)
    first = build("select", upwards, edge(start, zero, "imax", zero), edge(start, last, "imin", last))
    end = build("select", upwards, edge(stop, length, "imin", length), edge(stop, before, "imax", before))
    return first, step, range_length(tracer, first, end, step, is_slice=True)


@dataclass
class Selection:
    """The elements that index arrays pick from a view."""

    view: Array
    shape: tuple[Node, ...]
    locate: Callable[[Index], Index]
    indices: list[Lazy]
    is_dense: bool = False  # Whether NumPy is known to lay them out in C order.


def _items(tracer: Tracer, array: Array, key: Value) -> list[Value]:
    """One item for each axis, and any new axes. A mask has become an integer array for each of its axes."""
    if isinstance(key, Object) and key.tag is tuple:
        cause = "a tuple whose length only the run knows is a subscript"
        raise tracer.refuse(cause, "use `list(...)` of it for one axis")
    parts = key.parts if isinstance(key, Tuple) and key.tag is not list else (key,)
    parts = tuple(arrays.member_as_number(tracer, part) for part in parts)
    items = [x if isinstance(x, Scalar | Slice | Static) else _index_array(tracer, x) for x in parts]
    widths = [len(x.shape) if isinstance(x, Array) and x.element is BOOL else not isinstance(x, Static) for x in items]
    spare = len(array.shape) - sum(widths)
    if spare < 0:
        raise tracer.throw(IndexError, f"too many indices for an array that is {len(array.shape)}-dimensional")
    if items.count(_ELLIPSIS) > 1:
        raise tracer.throw(IndexError, "an index can only have a single ellipsis ('...')")

    expanded: list[Value] = []
    for item in items if _ELLIPSIS in items else [*items, _ELLIPSIS]:
        if item == _ELLIPSIS:
            expanded += [*[EVERYTHING] * spare, item]  # Even an empty one keeps index arrays apart.
        elif isinstance(item, Array) and item.element is BOOL:
            axis = sum(not isinstance(earlier, Static) for earlier in expanded)
            for length, wanted in zip(item.shape, array.shape[axis:], strict=False):
                mismatch = "boolean index of size ", length, " did not match an axis of size ", wanted
                tracer.require(tracer.build("eq", length, wanted), IndexError, *mismatch)
            expanded += arrays.nonzero(tracer, arrays.operand(tracer, item))
        elif isinstance(item, Static) and item != NONE:
            message = "only integers, slices, `...`, None and integer or boolean arrays are indices"
            raise tracer.throw(IndexError, message)
        elif isinstance(item, Scalar) and item.node.type is BOOL:
            raise tracer.refuse(*_SINGLE_TRUTH)
        else:
            if isinstance(item, mixed.Mixed):
                is_bool = mixed.is_among(tracer.build, item, [cls for cls in mixed.CLASSES if cls.type is BOOL])
                tracer.refuse_unless(tracer.build("negate", is_bool), *_SINGLE_TRUTH)
            expanded.append(item)
    return expanded


def _index_array(tracer: Tracer, value: Value) -> Array:
    contents = tracer.contents(value)
    is_empty = isinstance(contents, Tuple) and not contents.parts
    array = arrays.from_sequence(tracer, contents, INT) if is_empty else arrays.as_array(tracer, value)
    if array.element is REAL:
        tracer.observed.tells_dtypes = True
        raise tracer.throw(IndexError, "arrays used as indices must be of integer (or boolean) type")
    return array


def select(tracer: Tracer, array: Array, key: Value) -> Array | Selection:
    """What a subscript names. A single element is a view with no axes."""
    zero, one = tracer.build.constant(0), tracer.build.constant(1)
    items = _items(tracer, array, key)
    is_advanced = any(isinstance(item, Array) for item in items)
    shape: list[Node] = []
    axes: list[Axis] = []
    picks: dict[int, Lazy] = {}  # By axis of the view.
    dense = array.is_dense
    for item in items:
        if isinstance(item, Static):
            shape += [one] * (item == NONE)
            continue
        length = array.shape[len(axes)]
        is_leading = all(axis.source is None for axis in axes)
        if isinstance(item, Slice):
            first, step, length = slice_bounds(tracer, item, length)
            axes.append(Axis(first, step, len(shape)))
            dense &= item == EVERYTHING or (is_leading and step is one)
        elif is_advanced:
            pick = item if isinstance(item, Array) else Scalar(checked_index(tracer, item, length))
            picks[len(shape)] = arrays.operand(tracer, pick)
            axes.append(Axis(zero, one, len(shape)))
        else:
            axes.append(Axis(checked_index(tracer, item, length), one, None))
            dense &= is_leading
            continue
        shape.append(length)
    view = array.view(tracer, shape, axes, dense)
    if not is_advanced:
        return view
    places = [place for place, item in enumerate(items) if not isinstance(item, Slice | Static)]
    return _selection(tracer, view, picks, are_adjacent=places[-1] - places[0] < len(places))


def checked_index(tracer: Tracer, item: Value, length: Node) -> Node:
    return checked(tracer, whole_number(tracer, item, "an index"), length)


def _selection(tracer: Tracer, view: Array, picks: dict[int, Lazy], are_adjacent: bool) -> Selection:
    build = tracer.build
    broadcast = functools.partial(arrays.broadcast_shapes, tracer, exception=IndexError)
    common: tuple[Node, ...] = functools.reduce(broadcast, (pick.shape for pick in picks.values()))
    picks = {axis: arrays.stretched(tracer, pick, common) for axis, pick in picks.items()}

    def check(index: Index) -> None:
        for axis, pick in picks.items():
            checked(tracer, pick.at(index, None), view.shape[axis])

    tracer.for_each(common, check)
    # The picked axes become one block: where they were if they were adjacent, and else in front.
    others = [axis for axis in range(len(view.shape)) if axis not in picks]
    start = min(picks) if are_adjacent else 0
    lengths = [view.shape[axis] for axis in others]

    def locate(index: Index) -> Index:
        block, rest = index[start : start + len(common)], [*index[:start], *index[start + len(common) :]]
        positions = dict(zip(others, rest, strict=True))
        positions |= {axis: build("wrap", pick.at(block, None), view.shape[axis]) for axis, pick in picks.items()}
        return [positions[axis] for axis in range(len(view.shape))]

    dense = start == 0 and (view.is_dense or len(others) < 2) and all(pick.is_dense for pick in picks.values())
    return Selection(view, (*lengths[:start], *common, *lengths[start:]), locate, list(picks.values()), dense)


def _has_ellipsis(key: Value) -> bool:
    return _ELLIPSIS in (key.parts if isinstance(key, Tuple) else (key,))


def get_item(tracer: Tracer, array: Array, key: Value) -> Value:
    chosen = select(tracer, array, key)
    if isinstance(chosen, Selection):
        picked = arrays.operand(tracer, chosen.view).gathered(chosen.shape, chosen.locate, *chosen.indices)
        return replace(picked, is_dense=chosen.is_dense or len(chosen.shape) == 1)
    if not chosen.shape:
        is_view = _has_ellipsis(key) and not tracer.is_in_prelude
        return zero_rank.of_element(tracer, chosen) if is_view else arrays.load(tracer, chosen, ())
    return arrays.operand(tracer, chosen) if isinstance(array, Flat) else chosen


def set_item(tracer: Tracer, array: Array, key: Value, value: Value) -> None:
    build = tracer.build
    chosen = select(tracer, array, key)
    if isinstance(array, Flat) and (given := arrays.operand(tracer, value).shape):
        count = size_of(build, given)
        fits = build("either", build("eq", count, 1), build("eq", count, size_of(build, chosen.shape)))
        cause = "`flat` is given too few or too many values"
        tracer.refuse_unless(fits, cause, "give one value, or one for each place")
    if isinstance(chosen, Selection):
        if isinstance(array, Flat) and isinstance(value, Array) and value.cell is array.cell:
            cause = "chosen elements of `flat` are assigned a view of the same array"
            raise tracer.refuse(cause, "add `.copy()` to it")
        if isinstance(value, mixed.Mixed) and array.element is INT:
            tracer.observed.tells_dtypes, value = True, Scalar(scalars.integer(tracer, value))
        source = arrays.storable(tracer, arrays.operand(tracer, value), array.element)
        source = arrays.fitted(tracer, arrays.apart_from(tracer, source, array), chosen.shape)
        tracer.for_each(chosen.shape, lambda i: arrays.store(tracer, chosen.view, chosen.locate(i), source.at(i, None)))
    else:
        is_element = not chosen.shape and not _has_ellipsis(key)
        if is_element and arrays.operand(tracer, value).shape and not _unwraps_sequences():
            raise tracer.throw(ValueError, "setting an array element with a sequence.")
        overlap.refuse_stale_reads(tracer, chosen, value, isinstance(array, Flat))
        arrays.assign(tracer, chosen, value)


@functools.cache
def _unwraps_sequences() -> bool:
    """Whether this NumPy still takes an array of one element for a number."""
    try:
        with warnings.catch_warnings(action="ignore"):
            np.zeros(1)[0] = np.zeros(1)
    except ValueError:
        return False
    return True


def apply_at(tracer: Tracer, name: str, array: Array, key: Value, *values: Value) -> None:
    """A ufunc's `at`, in which a repeated index counts each time."""
    chosen = select(tracer, array, key)
    if not isinstance(chosen, Selection):
        chosen = Selection(chosen, chosen.shape, lambda index: index, [])
    sources = [arrays.apart_from(tracer, arrays.operand(tracer, x), array) for x in values]
    sources = [arrays.fitted(tracer, source, chosen.shape) for source in sources]

    def step(index: Index) -> None:
        place = chosen.locate(index)
        operands = (source.number(index) for source in sources)
        result = scalars.apply(tracer, name, arrays.load(tracer, chosen.view, place), *operands)
        arrays.store(tracer, chosen.view, place, result.node)

    tracer.for_each(chosen.shape, step)
