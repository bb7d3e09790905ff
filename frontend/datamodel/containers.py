"""Subscripts of any value, and the methods of dicts."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, zero_rank
from satgrad.frontend.core import flow, mixed_operations
from satgrad.frontend.core.known import known_integer, try_to_know
from satgrad.frontend.core.library import METHODS, implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    NONE,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import iteration, lists, membership, objects, texts
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def new_dict(m: Machine, items: dict[Any, Value]) -> Value:
    return m.new_object(dict, Record.of(dict, {key: objects.storable(m, item) for key, item in items.items()}))


def key_of(m: Machine, key: Value) -> Any:
    if isinstance(key := texts.known(m, key), Static):
        return key.obj
    if isinstance(key, Tuple):
        return tuple(key_of(m, part) for part in key.parts)
    if isinstance(key, Scalar) and key.node.type is REAL and key.node.is_constant:
        return key.node.data
    number = known_integer(m, key, "a dict's key")
    return number % 2**64 if arrays.narrow_of(key) is np.uint64 else number


def matches(m: Machine, keys: Collection[Any], key: Value) -> dict[Any, Node]:
    """The keys that this one may be, each with the condition that it is."""
    if isinstance(key, Scalar) and key.node.type is REAL and any(known != known for known in keys):
        membership.refuse_two_nans(m, key, key)
    if not isinstance(key, Scalar) or (key.node.is_constant and key.narrow is not np.uint64):
        return {known: m.build.constant(True) for known in [key_of(m, key)] if known in keys}
    if key.node.type is not REAL:
        try_to_know(m, key.node)
    numbers = (known for known in keys if isinstance(known, int | float | np.number))
    return {
        known: node_of(mixed_operations.apply(m, "eq", key, m.scalar(np.asarray(known).item()))) for known in numbers
    }


def _looked_up(m: Machine, items: dict[Any, Value], key: Value, default: Value | None) -> Value:
    def among(options: Sequence[tuple[Any, Node]]) -> Value:
        if options:
            return flow.branch(m, options[0][1], lambda: items[options[0][0]], lambda: among(options[1:]))
        if default is None:
            raise m.throw(KeyError, key.node if isinstance(key, Scalar) else str(key_of(m, key)))
        return default

    return among(list(matches(m, items, key).items()))


def get_item(m: Machine, value: Value, key: Value) -> Value:
    if arrays.is_array(objects.usable(m, value)):
        return indexing.get_item(m, arrays.as_array(m, value), key)
    owner = np.generic if isinstance(value, Scalar) and not value.python else objects.class_of(value)
    if (owner, "__getitem__") in METHODS:
        return m.context.call(m, Static(METHODS[owner, "__getitem__"]), [value, key], {})
    if own := objects.special_method(m, value, "__getitem__"):
        result: Value = m.call(own, key)
        return result

    if iteration.is_long_tuple(value) and isinstance(key, Slice):
        return iteration.as_tuple.handler(m, get_item(m, m.contents(value), key))

    def look(contents: Value) -> Value:
        if isinstance(contents, Record) and contents.tag[0] is dict:
            return _looked_up(m, contents.items, key, None)
        if isinstance(contents, Static) and isinstance(contents.obj, str):
            found = lists.get_item(m, tuple_of(map(Static, contents.obj)), key)
            return texts.made(texts.joined, m, *found.parts) if isinstance(found, Tuple) else found
        if isinstance(contents, Range) and not isinstance(key, Slice):
            items = iteration.iterate(m, contents)
            return items.item(indexing.checked(m, indexing.whole_number(m, key, "an index"), items.length))
        if isinstance(contents, Tuple | Vector):
            return lists.get_item(m, contents, key)
        if isinstance(contents, Static) and isinstance(contents.obj, enum.EnumType):
            if key_of(m, key) not in contents.obj.__members__:
                raise m.throw(KeyError, str(key_of(m, key)))
            return Static(contents.obj[key_of(m, key)])
        if contents == NONE or isinstance(contents, Scalar | Record):
            error = IndexError if isinstance(contents, Scalar) and not contents.python else TypeError
            raise m.throw(error, f"'{objects.class_of(value).__name__}' object is not subscriptable")
        raise m.refuse(f"a `{objects.class_of(value).__name__}` is subscripted", "use an array or a tuple")

    return objects.with_contents(m, value, look)


def holds_item(value: Value, key: Value) -> bool:
    """Whether assigning to an item what was read from it does nothing. A slice of a list is a copy."""
    cls = objects.class_of(value)
    return objects.class_of(key) is not slice if cls is list else cls in (dict, np.ndarray)


def set_item(m: Machine, value: Value, key: Value, item: Value) -> Value:
    if arrays.is_array(objects.usable(m, value)):
        indexing.set_item(m, arrays.as_array(m, value), key, zero_rank.current(m, item))
        return NONE
    item = objects.storable(m, item.settled(m))
    if own := objects.special_method(m, value, "__setitem__"):
        m.call(own, key, item)
        return NONE
    if objects.class_of(value) not in (list, dict):
        raise m.throw(TypeError, f"'{objects.class_of(value).__name__}' object does not support item assignment")
    if objects.class_of(value) is list:
        return lists.set_item(m, value, key, item)
    return objects.replace_contents(m, value, lambda contents: Record.of(dict, contents.items | {key_of(m, key): item}))


def delete_item(m: Machine, value: Value, key: Value) -> Value:
    if own := objects.special_method(m, objects.usable(m, value), "__delitem__"):
        m.call(own, key)
    elif objects.class_of(value) is list:
        lists.delete_item(m, value, key)
    elif objects.class_of(value) is dict:
        _pop(m, value, key)
    else:
        raise m.refuse(f"an item of a `{objects.class_of(value).__name__}` is deleted", "use a list or a dict")
    return NONE


@implements(tuple)
def _tuple(m: Machine, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return source if iteration.is_long_tuple(source) else tuple_of(iteration.all_items(m, source.settled(m)))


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


def _keys(m: Machine, source: Value) -> Value:
    return tuple_of(objects.constant(m, key) for key in entries(m, source))


def _values(m: Machine, source: Value) -> Value:
    return tuple_of(entries(m, source).values())


def _items(m: Machine, source: Value) -> Value:
    return tuple_of(tuple_of([objects.constant(m, key), item]) for key, item in entries(m, source).items())


def _viewed(listing: Callable[[Machine, Value], Value]) -> Callable[[Machine, Value], Value]:
    return lambda m, source: View(listing, (source,))


for _name, _listing in {"keys": _keys, "values": _values, "items": _items}.items():
    method(dict, _name)(_viewed(_listing))


@method(dict, "get")
def _get(m: Machine, source: Value, key: Value, default: Value = NONE, /) -> Value:
    return objects.with_contents(m, source, lambda contents: _looked_up(m, contents.items, key, default))


@method(dict, "pop")
def _pop(m: Machine, target: Value, key: Value, default: Value | None = None, /) -> Value:
    item, known = get_item(m, target, key) if default is None else _get(m, target, key, default), key_of(m, key)
    objects.replace_contents(m, target, lambda x: Record.of(dict, {k: v for k, v in x.items.items() if k != known}))
    return item


@method(dict, "setdefault")
def _setdefault(m: Machine, target: Value, key: Value, default: Value = NONE, /) -> Value:
    item = _get(m, target, key, default.settled(m))
    set_item(m, target, key, item)
    return item


@method(dict, "clear")
def _clear(m: Machine, target: Value, /) -> Value:
    return objects.replace_contents(m, target, lambda _: Record.of(dict, {}))


@method(dict, "update")
def _update(m: Machine, target: Value, source: Value = tuple_of(()), /, **keywords: Value) -> Value:  # noqa: B008
    added = entries(m, source) | {name: item.settled(m) for name, item in keywords.items()}
    return objects.replace_contents(m, target, lambda contents: Record.of(dict, contents.items | added))
