"""Reading, writing and deleting the items of any value, and the methods of dicts.

A subscript is passed on to arrays, to lists or to the user's `__getitem__`. A dict is a `Record`, whose keys are
known while tracing. A key that only the run knows is compared with each of them in a chain of branches.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, zero_rank
from satgrad.frontend.core import flow, mixed_operations
from satgrad.frontend.core.known import known_integer, try_to_know
from satgrad.frontend.core.library import METHODS, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    DynamicList,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Tuple,
    Value,
    View,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import iteration, lists, membership, objects, texts
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def new_dict(tracer: Tracer, items: dict[Any, Value]) -> Value:
    stored = {key: objects.storable(tracer, item) for key, item in items.items()}
    return tracer.new_object(dict, Record.of(dict, stored))


def _change(tracer: Tracer, target: Value, change: Callable[[dict[Any, Value]], dict[Any, Value]]) -> Value:
    return objects.replace_contents(tracer, target, lambda contents: Record.of(dict, change(contents.items)))


def key_of(tracer: Tracer, key: Value) -> Any:
    if isinstance(key := texts.known(tracer, key), Static):
        return key.obj
    if isinstance(key, Tuple):
        return tuple(key_of(tracer, part) for part in key.parts)
    if isinstance(key, Scalar) and key.node.type is REAL and key.node.is_constant:
        return key.node.value
    number = known_integer(tracer, key, "a dict's key")
    return number % 2**64 if arrays.narrow_of(key) is np.uint64 else number


def matches(tracer: Tracer, keys: Collection[Any], key: Value) -> dict[Any, Node]:
    """The keys that this one may be, each with the condition that it is."""
    if isinstance(key, Scalar) and key.node.type is REAL and any(known != known for known in keys):
        membership.refuse_two_nans(tracer, key, key)
    if not isinstance(key, Scalar) or (key.node.is_constant and key.narrow is not np.uint64):
        return {known: tracer.build.constant(True) for known in [key_of(tracer, key)] if known in keys}
    if key.node.type is not REAL:
        try_to_know(tracer, key.node)
    numbers = {known: np.asarray(known).item() for known in keys if isinstance(known, int | float | np.number)}
    return {known: node_of(mixed_operations.apply(tracer, "eq", key, tracer.scalar(x))) for known, x in numbers.items()}


def _looked_up(tracer: Tracer, items: dict[Any, Value], key: Value, default: Value | None) -> Value:
    def among(options: Sequence[tuple[Any, Node]]) -> Value:
        if options:
            return flow.branch(tracer, options[0][1], lambda: items[options[0][0]], lambda: among(options[1:]))
        if default is None:
            raise tracer.throw(KeyError, key.node if isinstance(key, Scalar) else str(key_of(tracer, key)))
        return default

    return among(list(matches(tracer, items, key).items()))


def get_item(tracer: Tracer, value: Value, key: Value) -> Value:
    if arrays.is_array(objects.usable(tracer, value)):
        return indexing.get_item(tracer, arrays.as_array(tracer, value), key)
    owner = np.generic if isinstance(value, Scalar) and not value.python else objects.class_of(value)
    if (owner, "__getitem__") in METHODS:
        return tracer.call(Static(METHODS[owner, "__getitem__"]), value, key)
    if own := objects.special_method(tracer, value, "__getitem__"):
        return tracer.call(own, key)

    if iteration.is_long_tuple(value) and isinstance(key, Slice):
        return iteration.as_tuple.handler(tracer, get_item(tracer, tracer.contents(value), key))

    def look(contents: Value) -> Value:
        if isinstance(contents, Record) and contents.owner is dict:
            return _looked_up(tracer, contents.items, key, None)
        if isinstance(contents, Static) and isinstance(contents.obj, str):
            found = lists.get_item(tracer, tuple_of(map(Static, contents.obj)), key)
            return texts.made(texts.joined, tracer, *found.parts) if isinstance(found, Tuple) else found
        if isinstance(contents, Range) and not isinstance(key, Slice):
            items = iteration.iterate(tracer, contents)
            return items.item(indexing.checked_index(tracer, key, items.length))
        if isinstance(contents, Tuple | DynamicList):
            return lists.get_item(tracer, contents, key)
        if isinstance(contents, Static) and isinstance(contents.obj, enum.EnumType):
            if key_of(tracer, key) not in contents.obj.__members__:
                raise tracer.throw(KeyError, str(key_of(tracer, key)))
            return Static(contents.obj[key_of(tracer, key)])
        if contents == NONE or isinstance(contents, Scalar | Record):
            error = IndexError if isinstance(contents, Scalar) and not contents.python else TypeError
            raise tracer.throw(error, f"'{objects.class_of(value).__name__}' object is not subscriptable")
        raise tracer.refuse(f"a `{objects.class_of(value).__name__}` is subscripted", "use an array or a tuple")

    return objects.with_contents(tracer, value, look)


def holds_item(value: Value, key: Value) -> bool:
    """Whether assigning to an item what was read from it does nothing. A slice of a list is a copy."""
    cls = objects.class_of(value)
    return objects.class_of(key) is not slice if cls is list else cls in (dict, np.ndarray)


def set_item(tracer: Tracer, value: Value, key: Value, item: Value) -> Value:
    if arrays.is_array(objects.usable(tracer, value)):
        indexing.set_item(tracer, arrays.as_array(tracer, value), key, zero_rank.current(tracer, item))
        return NONE
    item = objects.storable(tracer, item.settled(tracer))
    if own := objects.special_method(tracer, value, "__setitem__"):
        tracer.call(own, key, item)
        return NONE
    if objects.class_of(value) not in (list, dict):
        raise tracer.throw(TypeError, f"'{objects.class_of(value).__name__}' object does not support item assignment")
    if objects.class_of(value) is list:
        return lists.set_item(tracer, value, key, item)
    return _change(tracer, value, lambda items: items | {key_of(tracer, key): item})


def delete_item(tracer: Tracer, value: Value, key: Value) -> Value:
    if own := objects.special_method(tracer, objects.usable(tracer, value), "__delitem__"):
        tracer.call(own, key)
    elif objects.class_of(value) is list:
        lists.delete_item(tracer, value, key)
    elif objects.class_of(value) is dict:
        _pop(tracer, value, key)
    else:
        raise tracer.refuse(f"an item of a `{objects.class_of(value).__name__}` is deleted", "use a list or a dict")
    return NONE


@implements(tuple)
def _tuple(tracer: Tracer, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return source if iteration.is_long_tuple(source) else tuple_of(iteration.all_items(tracer, source.settled(tracer)))


# ---- Dicts


@implements(dict)
@method(dict, "copy")
def _dict(tracer: Tracer, source: Value = tuple_of(()), /, **keywords: Value) -> Value:  # noqa: B008
    return new_dict(tracer, entries(tracer, source) | {name: item.settled(tracer) for name, item in keywords.items()})


def entries(tracer: Tracer, source: Value) -> dict[Any, Value]:
    contents = tracer.contents(source)
    if isinstance(contents, Record) and contents.owner is dict:
        return contents.items
    if objects.class_of(source) is dict:
        raise tracer.refuse("this dict's keys depend on the path taken", "give it the same keys on every path")
    pairs = (iteration.unpacked(tracer, pair, 2) for pair in iteration.all_items(tracer, source))
    return {key_of(tracer, key): item for key, item in pairs}


def _keys(tracer: Tracer, source: Value) -> Value:
    return tuple_of(objects.constant(tracer, key) for key in entries(tracer, source))


def _values(tracer: Tracer, source: Value) -> Value:
    return tuple_of(entries(tracer, source).values())


def _items(tracer: Tracer, source: Value) -> Value:
    return tuple_of(tuple_of([objects.constant(tracer, key), item]) for key, item in entries(tracer, source).items())


def _viewed(listing: Callable[[Tracer, Value], Value]) -> Callable[[Tracer, Value], Value]:
    return lambda tracer, source: View(listing, (source,))


for _name, _listing in {"keys": _keys, "values": _values, "items": _items}.items():
    method(dict, _name)(_viewed(_listing))


@method(dict, "get")
def _get(tracer: Tracer, source: Value, key: Value, default: Value = NONE, /) -> Value:
    return objects.with_contents(tracer, source, lambda contents: _looked_up(tracer, contents.items, key, default))


@method(dict, "pop")
def _pop(tracer: Tracer, target: Value, key: Value, default: Value | None = None, /) -> Value:
    item = get_item(tracer, target, key) if default is None else _get(tracer, target, key, default)
    known = key_of(tracer, key)
    _change(tracer, target, lambda items: {k: x for k, x in items.items() if k != known})
    return item


@method(dict, "setdefault")
def _setdefault(tracer: Tracer, target: Value, key: Value, default: Value = NONE, /) -> Value:
    item = _get(tracer, target, key, default.settled(tracer))
    set_item(tracer, target, key, item)
    return item


@method(dict, "clear")
def _clear(tracer: Tracer, target: Value, /) -> Value:
    return _change(tracer, target, lambda _: {})


@method(dict, "update")
def _update(tracer: Tracer, target: Value, source: Value = tuple_of(()), /, **keywords: Value) -> Value:  # noqa: B008
    added = entries(tracer, source) | {name: item.settled(tracer) for name, item in keywords.items()}
    return _change(tracer, target, lambda items: items | added)
