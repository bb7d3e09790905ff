"""Subscripts and methods of tuples, lists and dicts."""

from __future__ import annotations

from typing import Any

from satgrad.frontend import arrays, indexing, iteration, objects
from satgrad.frontend.known import known_integer, try_to_know
from satgrad.frontend.library import implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import NONE, Record, Scalar, Slice, Static, Tuple, Value, tuple_of
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def new_list(m: Machine, items: list[Value] | tuple[Value, ...]) -> Value:
    return m.new_object(list, Tuple(list, tuple(items)))


def new_dict(m: Machine, items: dict[Any, Value]) -> Value:
    return m.new_object(dict, Record.of(dict, items))


def key_of(m: Machine, key: Value) -> Any:
    if isinstance(key, Static):
        return key.obj
    if isinstance(key, Tuple):
        return tuple(key_of(m, part) for part in key.parts)
    if isinstance(key, Scalar) and key.node.type is REAL and key.node.is_constant:
        return key.node.data
    return known_integer(m, key, "a dict's key")


def _position(m: Machine, sequence: Tuple, key: Value) -> Node:
    index = indexing.whole_number(m, key, "an index")
    if not sequence.parts:
        raise m.throw(IndexError, f"{sequence.tag.__name__} index out of range")
    return indexing.checked(m, index, m.build.constant(len(sequence.parts)))


def _known_position(m: Machine, sequence: Tuple, key: Value) -> int:
    index = known_integer(m, key, "this index")
    _position(m, sequence, key)
    return index


def _known_slice(m: Machine, key: Slice) -> slice:
    return slice(*(None if part == NONE else known_integer(m, part, "a slice's bound") for part in key.parts))


def get_item(m: Machine, value: Value, key: Value) -> Value:
    if arrays.is_array(objects.usable(m, value)):
        return indexing.get_item(m, arrays.as_array(m, value), key)
    if own := objects.special_method(m, value, "__getitem__"):
        result: Value = m.call(own, key)
        return result

    def look(contents: Value) -> Value:
        if isinstance(contents, Record) and contents.tag[0] is dict:
            if key_of(m, key) not in contents.items:
                raise m.throw(KeyError, str(key_of(m, key)))
            return contents.items[key_of(m, key)]
        if isinstance(contents, Tuple) and isinstance(key, Slice):
            items = contents.parts[_known_slice(m, key)]
            return new_list(m, items) if contents.tag is list else tuple_of(items)
        if isinstance(contents, Tuple):
            if isinstance(key, Scalar) and key.node.is_constant:
                return contents.parts[_known_position(m, contents, key)]
            return iteration.choose_item(m, contents.parts, _position(m, contents, key))
        if contents == NONE or isinstance(contents, Scalar | Record):
            error = IndexError if isinstance(contents, Scalar) and not contents.python else TypeError
            raise m.throw(error, f"'{objects.class_of(value).__name__}' object is not subscriptable")
        raise m.refuse(f"a `{objects.class_of(value).__name__}` is subscripted", "use an array or a tuple")

    return objects.with_contents(m, value, look)


def set_item(m: Machine, value: Value, key: Value, item: Value) -> Value:
    if arrays.is_array(objects.usable(m, value)):
        indexing.set_item(m, arrays.as_array(m, value), key, item)
        return NONE
    item = item.settled(m)
    if own := objects.special_method(m, value, "__setitem__"):
        m.call(own, key, item)
        return NONE
    if objects.class_of(value) not in (list, dict):
        raise m.throw(TypeError, f"'{objects.class_of(value).__name__}' object does not support item assignment")

    def change(contents: Value) -> Value:
        if isinstance(contents, Record):
            return Record.of(dict, contents.items | {key_of(m, key): item})
        assert isinstance(contents, Tuple)
        items = list(contents.parts)
        if isinstance(key, Slice):
            items[_known_slice(m, key)] = iteration.all_items(m, item)
        else:
            items[_known_position(m, contents, key)] = item
        return contents.with_parts(items)

    return objects.replace_contents(m, value, change)


# ---- Tuples and lists


@implements(tuple)
def _tuple(m: Machine, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return tuple_of(iteration.all_items(m, source.settled(m)))


@implements(list)
@method(list, "copy")
def _list(m: Machine, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return new_list(m, iteration.all_items(m, source.settled(m)))


@method(list, "append")
def append(m: Machine, target: Value, item: Value, /) -> Value:
    item = item.settled(m)
    return objects.replace_contents(m, target, lambda contents: contents.with_parts((*contents.parts, item)))


@method(list, "extend")
def extend(m: Machine, target: Value, source: Value, /) -> Value:
    for item in iteration.all_items(m, source.settled(m)):
        append(m, target, item)
    return NONE


def repeated(m: Machine, sequence: Value, times: Value) -> Value:
    if isinstance(times, Scalar):
        try_to_know(m, times.node)
    items = iteration.all_items(m, sequence) * known_integer(m, times, "the number of repeats")
    return new_list(m, items) if objects.class_of(sequence) is list else tuple_of(items)


# ---- Dicts


@implements(dict)
@method(dict, "copy")
def _dict(m: Machine, source: Value = tuple_of(()), /, **keywords: Value) -> Value:  # noqa: B008
    return new_dict(m, entries(m, source) | {name: item.settled(m) for name, item in keywords.items()})


def entries(m: Machine, source: Value) -> dict[Any, Value]:
    contents = m.contents(source)
    if isinstance(contents, Record) and contents.tag[0] is dict:
        return contents.items
    if objects.class_of(source) is dict:
        raise m.refuse("this dict's keys depend on the path taken", "give it the same keys on every path")
    pairs = (iteration.unpacked(m, pair, 2) for pair in iteration.all_items(m, source))
    return {key_of(m, key): item for key, item in pairs}


@method(dict, "keys")
def _keys(m: Machine, source: Value) -> Value:
    return tuple_of(objects.constant(m, key) for key in entries(m, source))


@method(dict, "values")
def _values(m: Machine, source: Value) -> Value:
    return tuple_of(entries(m, source).values())


@method(dict, "items")
def _items(m: Machine, source: Value) -> Value:
    return tuple_of(tuple_of([objects.constant(m, key), item]) for key, item in entries(m, source).items())


@method(dict, "get")
def _get(m: Machine, source: Value, key: Value, default: Value = NONE, /) -> Value:
    return objects.with_contents(m, source, lambda contents: contents.items.get(key_of(m, key), default))


@method(dict, "update")
def _update(m: Machine, target: Value, source: Value = tuple_of(()), /, **keywords: Value) -> Value:  # noqa: B008
    added = entries(m, source) | {name: item.settled(m) for name, item in keywords.items()}
    return objects.replace_contents(m, target, lambda contents: Record.of(dict, contents.items | added))
