"""The operations of lists.

While a list's length and the positions involved are known, an operation is carried out while tracing, and emits no
terms. Otherwise the list becomes dynamic (see Note [Dynamic lists]), and the operation is a loop from
`builtins_in_python.py`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.core import flow
from satgrad.frontend.core.known import LONGEST_UNROLL, known_integer, try_to_know
from satgrad.frontend.core.library import METHODS, implements, in_prelude, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    DynamicList,
    Native,
    OneShot,
    Range,
    Scalar,
    Slice,
    Static,
    Suspended,
    Tuple,
    Union,
    Value,
    constant_of,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import builtins_in_python, iteration, iterators_in_python, objects
from satgrad.terms.program import Node
from satgrad.terms.support import limits


def new_list(tracer: Tracer, items: Sequence[Value]) -> Value:
    return tracer.new_object(list, Tuple(list, tuple(objects.storable(tracer, item) for item in items)))


def _change(tracer: Tracer, target: Value, change: Callable[[Any], Value]) -> Value:
    return flow.unless_failed(tracer, lambda: objects.replace_contents(tracer, target, change))


def _is_plain(tracer: Tracer, *values: Value) -> bool:
    with contextlib.suppress(dynamic_lists.Unstorable):
        return all(dynamic_lists.is_plain(dynamic_lists.structure_of(tracer, value)) for value in values)
    return False


def _whole_number(tracer: Tracer, target: Value, key: Value, role: str) -> Node:
    """An index or a count for a list. It is made known if possible, when a dynamic list would have to copy the
    items.
    """
    number, contents = indexing.whole_number(tracer, key, role, saturates=True), tracer.contents(target)
    if isinstance(contents, Tuple) and not number.is_constant and not _is_plain(tracer, *contents.parts):
        try_to_know(tracer, number)
    return number


def position(tracer: Tracer, contents: Value, index: Node) -> Node:
    """Check an index into a tuple or a list, and give it as counted from the front."""
    length = iteration.length_of(tracer, contents)
    if length is tracer.build.constant(0):
        raise tracer.throw(IndexError, f"{objects.class_of(contents).__name__} index out of range")
    checked = indexing.checked(tracer, index, length)
    return tracer.build("iadd", length, index) if index.is_constant and index.value < 0 else checked


def _known_slice(tracer: Tracer, target: Value, key: Slice) -> slice | None:
    if not isinstance(tracer.contents(target), Tuple):
        return None
    bounds = [None if part == NONE else _whole_number(tracer, target, part, "a slice's bound") for part in key.parts]
    if not all(bound is None or bound.is_constant for bound in bounds):
        return None
    tracer.require(bounds[2] is None or bounds[2].value != 0, ValueError, "slice step cannot be zero")
    return slice(*(bound and bound.value for bound in bounds))


def _positions(tracer: Tracer, target: Value, key: Slice) -> Range:
    build = tracer.build
    first, step, count = indexing.slice_bounds(tracer, key, iteration.length_of(tracer, tracer.contents(target)))
    step = build("imax", build("imin", step, 2**62), -(2**62))  # No list is that long, and the end must fit.
    return Range(None, tuple(map(Scalar, (first, build("iadd", first, build("imul", step, count)), step))))


# ---- Subscripts


def get_item(tracer: Tracer, contents: Tuple | DynamicList, key: Value) -> Value:
    if not isinstance(key, Slice):
        index = indexing.whole_number(tracer, key, "an index", saturates=True)
        return iteration.item_of(tracer, contents, position(tracer, contents, index))
    if isinstance(contents, Tuple) and contents.tag is not list:
        bounds = (None if part == NONE else known_integer(tracer, part, "a slice's bound") for part in key.parts)
        return tuple_of(contents.parts[slice(*bounds)])
    if isinstance(contents, Tuple) and (known := _known_slice(tracer, contents, key)):
        return new_list(tracer, contents.parts[known])
    dynamic = dynamic_lists.converted(tracer, contents, dynamic_lists.item_structure(tracer, contents))
    places = iteration.iterate(tracer, _positions(tracer, dynamic, key))
    item = functools.partial(dynamic_lists.item_at, tracer, dynamic)
    made = dynamic_lists.filled(tracer, dynamic.structure, places.length, lambda k: item(node_of(places.item(k))))
    return tracer.new_object(list, made)


def set_item(tracer: Tracer, target: Value, key: Value, item: Value) -> Value:
    if isinstance(key, Slice):
        return _set_slice(tracer, target, key, copy(tracer, item))
    index = _whole_number(tracer, target, key, "an index")

    def change(contents: Value) -> Value:
        place = position(tracer, contents, index)
        if isinstance(contents, Tuple) and place.is_constant:
            return contents.with_parts(item if k == place.value else part for k, part in enumerate(contents.parts))
        return dynamic_lists.with_item(tracer, contents, place, item)

    return _change(tracer, target, change)


def _set_slice(tracer: Tracer, target: Value, key: Slice, source: Value) -> Value:
    contents, added, known = tracer.contents(target), tracer.contents(source), _known_slice(tracer, target, key)
    if isinstance(contents, Tuple) and isinstance(added, Tuple) and known and known.step is None:
        items = list(contents.parts)
        items[known] = added.parts
        return _change(tracer, target, lambda _: Tuple(list, tuple(items)))
    return in_prelude(tracer, builtins_in_python.list_set_slice, target, _positions(tracer, target, key), source)


def delete_item(tracer: Tracer, target: Value, key: Value) -> Value:
    if not isinstance(key, Slice):
        return _pop(tracer, target, key)
    contents, known = tracer.contents(target), _known_slice(tracer, target, key)
    if isinstance(contents, Tuple) and known:
        items = list(contents.parts)
        del items[known]
        return _change(tracer, target, lambda _: Tuple(list, tuple(items)))
    return in_prelude(tracer, builtins_in_python.list_delete_slice, target, _positions(tracer, target, key))


# ---- Making lists


@implements(list)
@method(list, "copy")
def copy(tracer: Tracer, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    contents = tracer.contents(source := source.settled(tracer))
    if isinstance(contents, DynamicList):
        return tracer.new_object(list, dynamic_lists.copied(tracer, contents))
    if isinstance(contents, Union):
        return objects.with_contents(tracer, source, functools.partial(copy, tracer))
    made = new_list(tracer, [])
    extend(tracer, made, source)
    return made


def _in_full(tracer: Tracer, items: Sequence[Value], times: int) -> list[Value]:
    cause = f"a sequence of {len(items) * times:,} items is compiled item by item"
    limits.PROGRAM_SIZE.check(len(items) * times, cause, "use an array", tracer.build.position)
    return list(items) * times


def repeated(tracer: Tracer, sequence: Value, times: Value) -> Value:
    if objects.class_of(sequence) is not list:
        items = iteration.all_items(tracer, iteration.stored_items(sequence))
        return tuple_of(_in_full(tracer, items, known_integer(tracer, times, "the number of repeats")))
    count, contents = _whole_number(tracer, sequence, times, "the number of repeats"), tracer.contents(sequence)
    if isinstance(contents, Tuple) and count.is_constant:
        is_short = count.index * len(contents.parts) <= LONGEST_UNROLL
        if is_short or not _is_plain(tracer, *contents.parts):
            return new_list(tracer, _in_full(tracer, contents.parts, count.index))
    build, length = tracer.build, iteration.length_of(tracer, contents)
    tracer.limit(build("product_fits", length, build("imax", count, 0)), MemoryError, "this list would be too long")
    total, structure = build("imul", length, build("imax", count, 0)), dynamic_lists.item_structure(tracer, contents)
    item = functools.partial(iteration.item_of, tracer, contents)
    made = dynamic_lists.filled(tracer, structure, total, lambda k: item(build("imod", k, length)))
    return tracer.new_object(list, made)


@method(np.ndarray, "tolist")
def _tolist(tracer: Tracer, array: Value, /) -> Value:
    if isinstance(array, Scalar):
        return Scalar(array.node)
    source = arrays.operand(tracer, array)
    if len(source.shape) > 1:
        return in_prelude(tracer, builtins_in_python.rows_to_list, array)
    return tracer.new_object(list, dynamic_lists.over(tracer, arrays.materialise(tracer, source, source.element)))


@implements(sorted)
def _sorted(tracer: Tracer, source: Value, /, *, key: Value = NONE, reverse: Value | None = None) -> Value:
    check, reverse = Static(Native("sorted", _refuse_nan)), reverse or tracer.scalar(False)
    return in_prelude(tracer, builtins_in_python.builtin_sorted, copy(tracer, source), key, reverse, check)


def _refuse_nan(tracer: Tracer, key: Value) -> Value:
    """Where NaN ends up depends on the algorithm."""
    if isinstance(key, Scalar):
        tracer.refuse_unless(tracer.build("eq", key.node, key.node), "a NaN is sorted", "filter it out first")
    for part in key.parts if isinstance(key, Tuple) else ():
        flow.each(tracer, functools.partial(_refuse_nan, tracer), part)
    return NONE


@implements(map)
def _map(tracer: Tracer, function: Value, first: Value, /, *others: Value) -> Value:
    if isinstance(first := iteration.opened(tracer, first), Suspended) and not others:
        return in_prelude(tracer, iterators_in_python.mapped, function, first)
    return OneShot("map", (function, OneShot("zip", tuple(source.settled(tracer) for source in (first, *others)))))


@implements(filter)
def _filter(tracer: Tracer, function: Value, source: Value, /) -> Value:
    return in_prelude(tracer, iterators_in_python.filtered, function, source)


# ---- Changing lists


@method(list, "append")
def append(tracer: Tracer, target: Value, item: Value, /) -> Value:
    item = objects.storable(tracer, item.settled(tracer))

    def change(contents: Tuple | DynamicList) -> Value:
        if isinstance(contents, DynamicList):
            return dynamic_lists.appended(tracer, contents, item)
        return contents.with_parts((*contents.parts, item))

    return _change(tracer, target, change)


@method(list, "extend")
def extend(tracer: Tracer, target: Value, source: Value, /) -> Value:
    source = iteration.opened(tracer, source.settled(tracer))
    if isinstance(tracer.contents(source), DynamicList | Union) and objects.class_of(source) is list:
        return in_prelude(tracer, builtins_in_python.list_extend_by_list, target, source)  # It may be the target.
    items = iteration.known_items(tracer, source)
    if items is None:
        return in_prelude(tracer, builtins_in_python.list_extend, target, source)
    for item in items:
        append(tracer, target, item)
    return NONE


@method(list, "clear")
def _clear(tracer: Tracer, target: Value, /) -> Value:
    zero = tracer.build.constant(0)
    return _change(tracer, target, lambda x: x.with_length(zero) if isinstance(x, DynamicList) else x.with_parts(()))


@method(list, "pop")
def _pop(tracer: Tracer, target: Value, key: Value | None = None, /) -> Value:
    build = tracer.build
    index = _whole_number(tracer, target, key or tracer.scalar(-1), "an index")
    message = "pop from empty list"
    tracer.require(build("lt", 0, iteration.length_of(tracer, tracer.contents(target))), IndexError, message)
    is_at_an_end = index in (build.constant(0), build.constant(-1))
    if not is_at_an_end and not (index.is_constant and isinstance(tracer.contents(target), Tuple)):
        place = Scalar(position(tracer, tracer.contents(target), index))
        return in_prelude(tracer, builtins_in_python.list_pop, target, place)
    item = objects.with_contents(tracer, target, lambda contents: get_item(tracer, contents, Scalar(index)))

    def change(contents: Tuple | DynamicList) -> Value:
        if isinstance(contents, DynamicList):
            shorter = contents.with_length(build("iadd", contents.length, -1))
            return shorter if index.value else dynamic_lists.without_first(tracer, contents)
        return contents.with_parts(x for k, x in enumerate(contents.parts) if k != index.value % len(contents.parts))

    _change(tracer, target, change)
    return item


@method(list, "insert")
def _insert(tracer: Tracer, target: Value, key: Value, item: Value, /) -> Value:
    index, item = Scalar(_whole_number(tracer, target, key, "an index")), item.settled(tracer)
    if isinstance(tracer.contents(target), Tuple) and constant_of(index) is not None:
        return set_item(tracer, target, Slice(None, (index, index, NONE)), tuple_of([item]))
    return in_prelude(tracer, builtins_in_python.list_insert, target, index, item)


@method(list, "reverse")
def _reverse(tracer: Tracer, target: Value, /) -> Value:
    backwards = Slice(None, (NONE, NONE, tracer.scalar(-1)))
    return _change(tracer, target, lambda contents: tracer.contents(get_item(tracer, contents, backwards)))


@method(list, "sort")
def _sort(tracer: Tracer, target: Value, /, **options: Value) -> Value:
    ordered = tracer.call(objects.constant(tracer, sorted), target, **options)
    return _change(tracer, target, lambda _: tracer.contents(ordered))


def repeat_in_place(tracer: Tracer, target: Value, times: Value) -> Value:
    return set_item(tracer, target, indexing.EVERYTHING, repeated(tracer, target, times))


def _searching(function: Callable[..., Any], tracer: Tracer, items: Value, wanted: Value, /) -> Value:
    return in_prelude(tracer, function, iteration.stored_items(items), wanted)


for _owner, _name in ((list, "index"), (list, "count"), (list, "remove"), (tuple, "index"), (tuple, "count")):
    METHODS[_owner, _name] = Native(_name, functools.partial(_searching, getattr(builtins_in_python, f"list_{_name}")))
