"""What the front end knows of the classes of Python's own objects: which never change, and how containers are stored.

A mapping's contents are a `Record` with a part for each key. A `defaultdict`'s factory and the fields of a user's
subclass lie beside the items, under keys of the class `Attribute`. A set is a record whose parts are all None.

Note [The order of a set]. The order in which Python iterates over a set depends on the set's whole history, and a
copy may have another. So the keys of a set's record are `Members`, which remember the steps that made the real set.
A change repeats those steps on a new set, and takes one more.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import re
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import timedelta
from fractions import Fraction
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np

from satgrad.frontend.core import dtypes, stand_ins
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Fields, Record, Scalar, Static, Value, View, tuple_of
from satgrad.terms.hosts import module_of
from satgrad.terms.support.registry import MATERIALIZATIONS

T = TypeVar("T")


def _remembered(question: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=1024)(question)


# ---- Objects that never change

COMPLEX = "complex numbers cannot be compiled", "keep the real and imaginary parts apart"
DESCRIPTORS = types.MethodDescriptorType, types.WrapperDescriptorType  # Such as `str.lower`.
CACHED_FUNCTION: type = type(functools.cache(len))
_IMMUTABLE = (
    *(type(None), type(...), int, float, str, bytes, range, frozenset, Fraction, timedelta, PurePath),
    *(re.Pattern, re.Match, np.dtype, np.number, np.bool_, types.GenericAlias, types.UnionType),
    *(dataclasses.Field, type(dataclasses.MISSING), vars(dataclasses)["_DataclassParams"]),
)


@_remembered
def is_immutable(cls: type) -> bool:
    """Whether its instances never change, and run none of the user's code."""
    if issubclass(cls, enum.Enum):
        own = (vars(base) for base in cls.__mro__ if not is_from_library(base))
        hooks = (x[name] for x in own for name in x.keys() - {"__init__", "__new__"} if name.startswith("__"))
        return not any(inspect.isfunction(hook) and not is_from_library(hook) for hook in hooks)
    is_hint = module_of(cls) == "typing" and not issubclass(cls, type)
    return is_from_library(cls) and (cls is object or is_hint or issubclass(cls, _IMMUTABLE))


def constant(tracer: Tracer, obj: Any) -> Value:
    """The value of an object that never changes."""
    if type(obj) in dtypes.CLASSES:
        return Scalar(tracer.build.constant(dtypes.widened(obj).item()), False, dtypes.narrow_of(obj.dtype))
    if isinstance(obj, bool | float) or (type(obj) is int and -(2**63) <= obj < 2**63):
        return tracer.scalar(obj)
    if isinstance(obj, complex):
        raise tracer.refuse(*COMPLEX)
    if type(obj) is tuple:
        return tuple_of(constant(tracer, item) for item in obj)
    entry = stand_ins.for_class(type(obj))
    return Static(entry.constant(obj) if entry and entry.constant else obj)


# ---- Mappings

_MAPPINGS = Counter, OrderedDict, defaultdict, dict


@dataclasses.dataclass(frozen=True)
class Attribute:
    """The key of a mapping's field, which no item's key can equal."""

    name: str


class Proxy(View):
    """A `mappingproxy`."""


def proxied(tracer: Tracer, mapping: Value) -> Value:
    """The tag of a `Proxy`."""
    return tracer.contents(mapping)


@_remembered
def mapping_base(cls: type) -> type | None:
    """The built-in mapping that a class is or extends. None also if that one's methods would call the subclass's."""
    base = next((base for base in _MAPPINGS if issubclass(cls, base)), None)
    if base is None or dataclasses.is_dataclass(cls) or cls in MATERIALIZATIONS:
        return None
    added = [x for x in cls.__mro__ if x not in base.__mro__ and x.__module__ not in ("abc", "typing")]
    hooks = {"__new__", "__iter__", "__slots__", "__getattribute__"}
    hooks |= set() if base in (dict, defaultdict) else {"__getitem__", "__setitem__", "__delitem__", "__contains__"}
    return None if any(is_from_library(x) or hooks & vars(x).keys() for x in added) else base


def is_keyed(cls: type) -> bool:
    """Whether the keys of its record are those of items, and not the names of fields."""
    return cls is dict or cls is set or mapping_base(cls) is not None


def field_key(cls: type, name: str) -> Any:
    return Attribute(name) if is_keyed(cls) else name


def has_field(cls: type, name: str) -> bool:
    """Whether a mapping of this class can be given this field."""
    is_factory = issubclass(cls, defaultdict) and name == "default_factory"
    return mapping_base(cls) is not None and name != "__dict__" and (is_factory or not is_from_library(cls))


def items_in(contents: Record) -> dict[Any, Value]:
    items = contents.items
    return items if contents.owner is dict else {key: x for key, x in items.items() if type(key) is not Attribute}


def stored_in(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """The items and the fields of a real mapping, by their keys in its record."""
    fields = dict(getattr(mapping, "__dict__", {}))
    if isinstance(mapping, defaultdict) and mapping.default_factory is not None:
        fields["default_factory"] = mapping.default_factory
    items = OrderedDict.items(mapping) if isinstance(mapping, OrderedDict) else dict.items(mapping)
    return {Attribute(name): field for name, field in fields.items()} | dict(items)


def held_in(mapping: dict[Any, Any], key: Any) -> Any:
    return stored_in(mapping)[key] if type(key) is Attribute else dict.__getitem__(mapping, key)


def store_in(mapping: Any, stored: Mapping[Any, Any]) -> Any:
    """The inverse of `stored_in`. It runs none of the user's methods."""
    base: Any = OrderedDict if isinstance(mapping, OrderedDict) else dict
    base.clear(mapping)
    for key, item in stored.items():
        if type(key) is not Attribute:
            base.__setitem__(mapping, key, item)
        elif key.name == "default_factory" and isinstance(mapping, defaultdict):
            object.__setattr__(mapping, key.name, item if callable(item) else None)  # In a tangent, it is not.
        else:
            vars(mapping)[key.name] = item
    return mapping


# ---- Sets


class Members(tuple[Any, ...]):
    """The members of a set, in its order. See Note [The order of a set]."""

    real: set[Any]  # It is never changed.
    make: Callable[[], set[Any]]
    steps: tuple[Callable[[set[Any]], object], ...]

    @classmethod
    def made(cls, make: Callable[[], set[Any]], *steps: Callable[[set[Any]], object]) -> Members:
        real = make()
        for step in steps:
            step(real)
        members = cls(real)
        members.real, members.make, members.steps = real, make, steps
        return members

    @classmethod
    def of(cls, given: set[Any]) -> Members:
        """Those of one of the caller's sets, whose history is not known."""
        members = cls(given)
        members.real = given.copy()
        members.make, members.steps = members.real.copy, ()
        return members

    @property
    def record(self) -> Record:
        return Record(Fields(set, self), (NONE,) * len(self))

    def _details(self) -> object:
        """What tells apart equal sets that a program could tell apart, such as `{1}` and `{1.0}`."""
        return sys.getsizeof(self.real), {str}.issuperset(map(type, self)) or repr(self)

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Members) and tuple.__eq__(self, other) and self._details() == other._details()

    def __ne__(self, other: object) -> bool:
        return not self == other


# ---- From records to real objects

PARAMETER_FIELDS = "name", "kind", "default", "annotation"
FROM_FIELDS: dict[type, Callable[..., Any]] = {
    deque: lambda _items, maxlen: deque(_items or (), maxlen),
    inspect.Parameter: inspect.Parameter,
    inspect.Signature: lambda parameters, **others: inspect.Signature(list(parameters.values()), **others),
    inspect.BoundArguments: inspect.BoundArguments,
}


def is_native(cls: type) -> bool:
    """Whether `restored` makes its instances."""
    return cls in FROM_FIELDS or is_keyed(cls)


def restored(cls: Any, keys: Any, items: list[Any]) -> Any:
    """The real object that a record stands for."""
    if cls is set:
        return Members.made(keys.make, *keys.steps).real if isinstance(keys, Members) else set(keys)
    stored = dict(zip(keys, items, strict=True))
    return FROM_FIELDS[cls](**stored) if cls in FROM_FIELDS else store_in(cls.__new__(cls), stored)
