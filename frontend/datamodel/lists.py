"""The operations of lists. Each is done at once if the items are known, and else by a loop of the prelude."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.core import flow
from satgrad.frontend.core.known import LONGEST_UNROLL, known_integer, try_to_know
from satgrad.frontend.core.library import METHODS, implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    NONE,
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
    Vector,
    constant_of,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import builtins_in_python, iteration, iterators_in_python, objects
from satgrad.terms.program import Node
from satgrad.terms.support import limits

_EVERYTHING = Slice(None, (NONE, NONE, NONE))


def new_list(m: Machine, items: Sequence[Value]) -> Value:
    return m.new_object(list, Tuple(list, tuple(objects.storable(m, item) for item in items)))


def _run(function: Callable[..., Any], m: Machine, *args: Value) -> Value:
    result: Value = m.call(m.context.prelude_function(function), *args)
    return result


def _change(m: Machine, target: Value, change: Callable[[Any], Value]) -> Value:
    return flow.unless_failed(m, lambda: objects.replace_contents(m, target, change))


def _is_plain(m: Machine, *values: Value) -> bool:
    with contextlib.suppress(dynamic_lists.Unstorable):
        return all(dynamic_lists.is_plain(dynamic_lists.form_of(m, value)) for value in values)
    return False


def _whole_number(m: Machine, target: Value, key: Value, role: str) -> Node:
    """It is made known, if it can be, for the sake of items that a vector would have to copy."""
    number, contents = indexing.whole_number(m, key, role, saturates=True), m.contents(target)
    if isinstance(contents, Tuple) and not number.is_constant and not _is_plain(m, *contents.parts):
        try_to_know(m, number)
    return number


def position(m: Machine, contents: Value, index: Node) -> Node:
    length = iteration.length_of(m, contents)
    if length is m.build.constant(0):
        raise m.throw(IndexError, f"{objects.class_of(contents).__name__} index out of range")
    checked = indexing.checked(m, index, length)
    return m.build("iadd", length, index) if index.is_constant and index.data < 0 else checked


def _known_slice(m: Machine, target: Value, key: Slice) -> slice | None:
    if not isinstance(m.contents(target), Tuple):
        return None
    bounds = [None if part == NONE else _whole_number(m, target, part, "a slice's bound") for part in key.parts]
    if not all(bound is None or bound.is_constant for bound in bounds):
        return None
    m.require(bounds[2] is None or bounds[2].data != 0, ValueError, "slice step cannot be zero")
    return slice(*(bound and bound.data for bound in bounds))


def _positions(m: Machine, target: Value, key: Slice) -> Range:
    first, step, count = indexing.slice_bounds(m, key, iteration.length_of(m, m.contents(target)))
    step = m.build("imax", m.build("imin", step, 2**62), -(2**62))  # No list is that long, and the end must fit.
    return Range(None, tuple(map(Scalar, (first, m.build("iadd", first, m.build("imul", step, count)), step))))


# ---- Subscripts


def get_item(m: Machine, contents: Tuple | Vector, key: Value) -> Value:
    if not isinstance(key, Slice):
        return iteration.item_of(m, contents, position(m, contents, indexing.whole_number(m, key, "an index", True)))
    if isinstance(contents, Tuple) and contents.tag is not list:
        bounds = (None if part == NONE else known_integer(m, part, "a slice's bound") for part in key.parts)
        return tuple_of(contents.parts[slice(*bounds)])
    if isinstance(contents, Tuple) and (known := _known_slice(m, contents, key)):
        return new_list(m, contents.parts[known])
    vector = dynamic_lists.converted(m, contents, dynamic_lists.items_form(m, contents))
    places = iteration.iterate(m, _positions(m, vector, key))
    made = dynamic_lists.filled(
        m, vector.form, places.length, lambda k: dynamic_lists.item_at(m, vector, node_of(places.item(k)))
    )
    return m.new_object(list, made)


def set_item(m: Machine, target: Value, key: Value, item: Value) -> Value:
    if isinstance(key, Slice):
        return _set_slice(m, target, key, copy(m, item))
    index = _whole_number(m, target, key, "an index")

    def change(contents: Value) -> Value:
        place = position(m, contents, index)
        if isinstance(contents, Tuple) and place.is_constant:
            return contents.with_parts(item if k == place.data else part for k, part in enumerate(contents.parts))
        return dynamic_lists.with_item(m, contents, place, item)

    return _change(m, target, change)


def _set_slice(m: Machine, target: Value, key: Slice, source: Value) -> Value:
    contents, added, known = m.contents(target), m.contents(source), _known_slice(m, target, key)
    if isinstance(contents, Tuple) and isinstance(added, Tuple) and known and known.step is None:
        items = list(contents.parts)
        items[known] = added.parts
        return _change(m, target, lambda _: Tuple(list, tuple(items)))
    return _run(builtins_in_python.list_set_slice, m, target, _positions(m, target, key), source)


def delete_item(m: Machine, target: Value, key: Value) -> Value:
    if not isinstance(key, Slice):
        return _pop(m, target, key)
    contents, known = m.contents(target), _known_slice(m, target, key)
    if isinstance(contents, Tuple) and known:
        items = list(contents.parts)
        del items[known]
        return _change(m, target, lambda _: Tuple(list, tuple(items)))
    return _run(builtins_in_python.list_delete_slice, m, target, _positions(m, target, key))


# ---- Making lists


@implements(list)
@method(list, "copy")
def copy(m: Machine, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    contents = m.contents(source := source.settled(m))
    if isinstance(contents, Vector):
        return m.new_object(list, dynamic_lists.copied(m, contents))
    if isinstance(contents, Union):
        return objects.with_contents(m, source, functools.partial(copy, m))
    made = new_list(m, [])
    extend(m, made, source)
    return made


def _in_full(m: Machine, items: Sequence[Value], times: int) -> list[Value]:
    cause = f"a sequence of {len(items) * times:,} items is compiled item by item"
    limits.PROGRAM_SIZE.check(len(items) * times, cause, "use an array", m.build.position)
    return list(items) * times


def repeated(m: Machine, sequence: Value, times: Value) -> Value:
    if objects.class_of(sequence) is not list:
        items = iteration.all_items(m, iteration.stored_items(sequence))
        return tuple_of(_in_full(m, items, known_integer(m, times, "the number of repeats")))
    count, contents = _whole_number(m, sequence, times, "the number of repeats"), m.contents(sequence)
    if (
        isinstance(contents, Tuple)
        and count.is_constant
        and (count.data * len(contents.parts) <= LONGEST_UNROLL or not _is_plain(m, *contents.parts))
    ):
        return new_list(m, _in_full(m, contents.parts, count.data))
    build, length = m.build, iteration.length_of(m, contents)
    m.limit(build("product_fits", length, build("imax", count, 0)), MemoryError, "this list would be too long")
    total, form = build("imul", length, build("imax", count, 0)), dynamic_lists.items_form(m, contents)
    made = dynamic_lists.filled(m, form, total, lambda k: iteration.item_of(m, contents, build("imod", k, length)))
    return m.new_object(list, made)


@method(np.ndarray, "tolist")
def _tolist(m: Machine, array: Value, /) -> Value:
    if isinstance(array, Scalar):
        return Scalar(array.node)
    source = arrays.operand(m, array)
    if len(source.shape) > 1:
        return _run(builtins_in_python.rows_to_list, m, array)
    return m.new_object(list, dynamic_lists.over(m, arrays.materialise(m, source, source.element)))


@implements(sorted)
def _sorted(m: Machine, source: Value, /, *, key: Value = NONE, reverse: Value | None = None) -> Value:
    check = Static(Native("sorted", _refuse_nan))
    return _run(builtins_in_python.builtin_sorted, m, copy(m, source), key, reverse or m.scalar(False), check)


def _refuse_nan(m: Machine, key: Value) -> Value:
    """Where NaN ends up depends on the algorithm."""
    if isinstance(key, Scalar):
        m.refuse_unless(m.build("eq", key.node, key.node), "a NaN is sorted", "filter it out first")
    for part in key.parts if isinstance(key, Tuple) else ():
        flow.each(m, functools.partial(_refuse_nan, m), part)
    return NONE


@implements(map)
def _map(m: Machine, function: Value, first: Value, /, *others: Value) -> Value:
    if isinstance(first := iteration.opened(m, first), Suspended) and not others:
        return _run(iterators_in_python.mapped, m, function, first)
    return OneShot("map", (function, OneShot("zip", tuple(source.settled(m) for source in (first, *others)))))


@implements(filter)
def _filter(m: Machine, function: Value, source: Value, /) -> Value:
    return _run(iterators_in_python.filtered, m, function, source)


# ---- Changing lists


@method(list, "append")
def append(m: Machine, target: Value, item: Value, /) -> Value:
    item = objects.storable(m, item.settled(m))

    def change(contents: Tuple | Vector) -> Value:
        if isinstance(contents, Vector):
            return dynamic_lists.appended(m, contents, item)
        return contents.with_parts((*contents.parts, item))

    return _change(m, target, change)


@method(list, "extend")
def extend(m: Machine, target: Value, source: Value, /) -> Value:
    source = source.settled(m)
    if isinstance(m.contents(source), Vector | Union) and objects.class_of(source) is list:
        return _run(builtins_in_python.list_extend_by_list, m, target, source)  # It may be the target itself.
    items = iteration.known_items(m, source)
    if items is None:
        return _run(builtins_in_python.list_extend, m, target, source)
    for item in items:
        append(m, target, item)
    return NONE


@method(list, "clear")
def _clear(m: Machine, target: Value, /) -> Value:
    zero = m.build.constant(0)
    return _change(m, target, lambda x: x.with_length(zero) if isinstance(x, Vector) else x.with_parts(()))


@method(list, "pop")
def _pop(m: Machine, target: Value, key: Value | None = None, /) -> Value:
    index = _whole_number(m, target, key or m.scalar(-1), "an index")
    m.require(m.build("lt", 0, iteration.length_of(m, m.contents(target))), IndexError, "pop from empty list")
    if index is not m.build.constant(-1) and not (index.is_constant and isinstance(m.contents(target), Tuple)):
        return _run(builtins_in_python.list_pop, m, target, Scalar(position(m, m.contents(target), index)))
    item = objects.with_contents(m, target, lambda contents: get_item(m, contents, Scalar(index)))

    def change(contents: Tuple | Vector) -> Value:
        if isinstance(contents, Vector):
            return contents.with_length(m.build("iadd", contents.length, -1))
        return contents.with_parts(x for k, x in enumerate(contents.parts) if k != index.data % len(contents.parts))

    _change(m, target, change)
    return item


@method(list, "insert")
def _insert(m: Machine, target: Value, key: Value, item: Value, /) -> Value:
    index, item = Scalar(_whole_number(m, target, key, "an index")), item.settled(m)
    if isinstance(m.contents(target), Tuple) and constant_of(index) is not None:
        return set_item(m, target, Slice(None, (index, index, NONE)), tuple_of([item]))
    return _run(builtins_in_python.list_insert, m, target, index, item)


@method(list, "reverse")
def _reverse(m: Machine, target: Value, /) -> Value:
    backwards = Slice(None, (NONE, NONE, m.scalar(-1)))
    return _change(m, target, lambda contents: m.contents(get_item(m, contents, backwards)))


@method(list, "sort")
def _sort(m: Machine, target: Value, /, **options: Value) -> Value:
    ordered = m.call(objects.constant(m, sorted), target, **options)
    return _change(m, target, lambda _: m.contents(ordered))


def repeat_in_place(m: Machine, target: Value, times: Value) -> Value:
    return set_item(m, target, _EVERYTHING, repeated(m, target, times))


def _searching(function: Callable[..., Any], m: Machine, items: Value, wanted: Value, /) -> Value:
    return _run(function, m, iteration.stored_items(items), wanted)


for _owner, _name in ((list, "index"), (list, "count"), (list, "remove"), (tuple, "index"), (tuple, "count")):
    METHODS[_owner, _name] = Native(_name, functools.partial(_searching, getattr(builtins_in_python, f"list_{_name}")))
