"""Reading, writing and deleting the items of any value.

A subscript is passed on to arrays, to lists, to mappings or to the user's `__getitem__`.
"""

from __future__ import annotations

import enum
import operator

import numpy as np

from satgrad.frontend.arrays import arrays, indexing, zero_rank
from satgrad.frontend.core.library import METHODS, implements
from satgrad.frontend.core.provenance import is_from_library, is_in_library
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
    tuple_of,
)
from satgrad.frontend.datamodel import folding, iteration, lists, mappings, objects, texts
from satgrad.frontend.datamodel.mappings import entries, key_of, new_dict

__all__ = ["delete_item", "entries", "get_item", "holds_item", "key_of", "new_dict", "set_item"]


def _usable_key(tracer: Tracer, key: Value) -> Value:
    for part in arrays.flattened(tracer, [key]):
        objects.usable(tracer, part)
    return key


def get_item(tracer: Tracer, value: Value, key: Value) -> Value:
    if arrays.is_array(objects.usable(tracer, value)):
        return indexing.get_item(tracer, arrays.as_array(tracer, value), _usable_key(tracer, key))
    owner = np.generic if isinstance(value, Scalar) and not value.python else objects.class_of(value)
    if owner is dict:
        return mappings.get_item(tracer, value, key)
    if (owner, "__getitem__") in METHODS:
        return tracer.call(Static(METHODS[owner, "__getitem__"]), value, key)
    if own := objects.special_method(tracer, value, "__getitem__"):
        return tracer.call(own, key)
    value = texts.known(tracer, value)
    is_generic = isinstance(value, Static) and isinstance(value.obj, type) and is_from_library(value.obj)
    if is_generic or folding.is_data(value) or isinstance(value, Range) and isinstance(key, Slice):
        if found := folding.folded(tracer, operator.getitem, (value, key)):
            return found
        if owner is not str:
            folding.try_to_know_all(tracer, (value, key))
    if iteration.is_long_tuple(value) and isinstance(key, Slice):
        return iteration.as_tuple.handler(tracer, get_item(tracer, tracer.contents(value), key))

    def look(contents: Value) -> Value:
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
        is_plain = isinstance(contents, Record) and not hasattr(contents.owner, "__getitem__")
        if contents == NONE or isinstance(contents, Scalar) or is_plain:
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
        indexing.set_item(
            tracer, arrays.as_array(tracer, value), _usable_key(tracer, key), zero_rank.current(tracer, item)
        )
        return NONE
    item = objects.storable(tracer, item.settled(tracer))
    if objects.class_of(value) is dict:
        return mappings.set_item(tracer, value, key, item)
    if own := objects.special_method(tracer, value, "__setitem__"):
        tracer.call(own, key, item)
        return NONE
    if (cls := objects.class_of(value)) is list:
        return lists.set_item(tracer, value, key, item)
    if isinstance(value, Scalar) and not value.python and (value.origins or is_in_library(tracer.build.position)):
        raise tracer.refuse("an array with no axes is assigned by a subscript", "give it the shape `(1,)`")
    if hasattr(cls, "__setitem__"):
        raise tracer.refuse(f"an item of a `{cls.__name__}` is assigned", "use a list or a dict")
    raise tracer.throw(TypeError, f"'{cls.__name__}' object does not support item assignment")


def delete_item(tracer: Tracer, value: Value, key: Value) -> Value:
    if own := objects.special_method(tracer, objects.usable(tracer, value), "__delitem__"):
        tracer.call(own, key)
    elif objects.class_of(value) is list:
        lists.delete_item(tracer, value, key)
    else:
        raise tracer.refuse(f"an item of a `{objects.class_of(value).__name__}` is deleted", "use a list or a dict")
    return NONE


@implements(tuple)
def _tuple(tracer: Tracer, source: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return iteration.tuple_from(tracer, source.settled(tracer))
