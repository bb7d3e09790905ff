"""The functions of the standard library that take structures apart or copy them, and never look at a number.

These are `deepcopy`, `asdict`, `astuple` and the caches of `functools`.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import re
import typing
from collections.abc import Callable
from typing import Any

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.core import flow, stand_ins
from satgrad.frontend.core.library import METHODS, PROPERTIES, implements
from satgrad.frontend.core.provenance import SOURCES
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Closure,
    DynamicList,
    Native,
    Object,
    Range,
    Record,
    Ref,
    Scalar,
    Slice,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    Witnessed,
    Wrapped,
    leaves,
    nested,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import folding, iteration, lists, mappings, native_types, objects
from satgrad.frontend.datamodel.native_types import CACHED_FUNCTION, is_immutable, mapping_base
from satgrad.terms.hosts import module_of
from satgrad.terms.types import REAL, is_real

_MAKE = vars(collections.namedtuple("_", ()))["_make"].__func__.__code__  # Every named tuple's `_make` has this code.
_PLAIN_MAPPINGS = dict, collections.OrderedDict, collections.defaultdict


def handler_for(function: Any) -> Native | None:
    """The handler of a function that is known by its class or its owner, as there is no end of such functions."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(function, type):
        return Native(name, functools.partial(mappings.construct, function)) if mapping_base(function) else None
    if isinstance(function, native_types.DESCRIPTORS) and issubclass(function.__objclass__, dict | list | set | str):
        found = (METHODS.get((cls, name)) for cls in function.__objclass__.__mro__)
        native = next(filter(None, found), None)
        return native and Native(name, functools.partial(_unbound, function.__objclass__, native))
    if name == "fromkeys" and isinstance(owner, type) and mapping_base(owner) not in (None, collections.Counter):
        return Native(name, functools.partial(mappings.from_keys, owner))
    if getattr(function, "__code__", None) is _MAKE:
        return Native(name, _from_items)
    # The source of NumPy's and SciPy's functions is traced through their caches.
    is_cached = isinstance(function, CACHED_FUNCTION) and module_of(function).partition(".")[0] not in SOURCES
    return Native(name, functools.partial(_call_cached, function)) if is_cached else None


def _from_items(tracer: Tracer, cls: Static, iterable: Value) -> Value:
    items, count = iteration.drained(tracer, iterable.settled(tracer)), len(cls.obj._fields)
    is_complete = tracer.build("eq", iteration.iterate(tracer, items).length, count)
    tracer.require(is_complete, TypeError, f"Expected {count} arguments")
    return tracer.call(cls, *iteration.unpacked(tracer, items, count))


def _unbound(cls: type, native: Native, tracer: Tracer, own: Value, /, *args: Value, **keywords: Value) -> Value:
    """A call such as `dict.get(own, key)`."""
    if not issubclass(given := objects.class_of(own), cls):
        message = f"descriptor '{native.name}' for '{cls.__name__}' objects doesn't apply to a '{given.__name__}'"
        raise tracer.throw(TypeError, message, " object")
    return tracer.call(Static(native), own, *args, **keywords)


# ---- Caches


def _read(name: str, tracer: Tracer, owner: Static) -> Value:
    """An attribute that may hold something mutable, and so is an input of the kernel."""
    return tracer.lookup({name: getattr(owner.obj, name), None: owner.obj}, name, owner=owner.obj)


for _owner, _name in (
    *((CACHED_FUNCTION, "__wrapped__"), (re.Pattern, "groupindex")),
    *((dataclasses.Field, name) for name in ("metadata", "default", "default_factory")),
):
    PROPERTIES[_owner, _name] = functools.partial(_read, _name)


def _call_cached(function: Any, tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
    """A float that only the run knows may be differentiated, and a cache would give back no derivative."""
    given = [*args, *keywords.values()]
    cells = tracer.state.reachable(given)
    held = [*given, *(tracer.state.contents[cell] for cell in cells if cell.type is None)]
    numbers = (leaf.node for value in held for leaf in leaves(value) if isinstance(leaf, Scalar))
    has_float = any(x.type is REAL and not x.is_constant for x in numbers)
    has_float |= any(cell.type and is_real(cell.type) for cell in cells)
    for value in _hashed(tuple_of(given)):
        if (cls := objects.class_of(value)).__hash__ is None:
            raise tracer.throw(TypeError, f"unhashable type: '{cls.__name__}'")
    if not has_float:
        cause = f"the cache of `{function.__name__}` cannot be compiled"
        raise tracer.refuse(cause, "call the function behind the cache, which is its `.__wrapped__`")
    return tracer.call(_read("__wrapped__", tracer, Static(function)), *args, **keywords)


def _hashed(value: Value) -> list[Value]:
    is_tuple = isinstance(value, Tuple) and value.tag is tuple
    return [x for part in value.parts for x in _hashed(part)] if isinstance(value, Tuple) and is_tuple else [value]


# ---- Deep copies


class _Memo:
    """Stands for the memo of `deepcopy`, as a record of the pairs of originals and copies. It is only handed on."""

    def __getitem__(self, key: int) -> None: ...


_UNCOPIED = Scalar, Closure, Wrapped, Witnessed, Range, Slice, Text


@implements(copy.deepcopy)
def _deep_copy(tracer: Tracer, x: Value, memo: Value = NONE) -> Value:
    if objects.class_of(memo) is not _Memo:
        if memo != NONE and mappings.entries(tracer, memo):
            raise tracer.refuse("`deepcopy` is given a memo that is not empty", "leave the memo out")
        memo = tracer.new_object(_Memo, Record.of(_Memo, {"pairs": tuple_of(())}))
    return _Copier(tracer, memo).copied(x.settled(tracer))


class _Copier:
    def __init__(self, tracer: Tracer, memo: Value) -> None:
        self.tracer, self.memo = tracer, memo

    def _refusal(self, what: str) -> Exception:
        return self.tracer.refuse(f"`deepcopy` is given {what}", "copy its numbers and arrays one by one")

    def _pairs(self) -> tuple[Any, ...]:
        contents = self.tracer.contents(self.memo)
        if not isinstance(contents, Record) or not isinstance(contents.parts[0], Tuple):
            raise self._refusal("objects that depend on the path taken")
        return contents.parts[0].parts

    def _remembered(self, original: Value, made: Value) -> Value:
        assert isinstance(self.memo, Object)
        pairs = tuple_of([*self._pairs(), tuple_of([original, made])])
        flow.assign(self.tracer, self.memo.cell, Record.of(_Memo, {"pairs": pairs}))
        return made

    def _earlier(self, value: Object) -> Value | None:
        """The copy that has been made of it already."""
        partners = self.tracer.state.partners(value.cell)
        for original, made in (pair.parts for pair in self._pairs() if isinstance(pair.parts[0], Object)):
            self.tracer.observed.tests_identity = True
            if original.cell in partners:
                raise self._refusal("two things that may be one object")
            if original.cell is value.cell:
                return typing.cast(Value, made)
        return None

    def _array(self, array: Array) -> Value:
        tracer, cells, twins = self.tracer, {array.cell, *self.tracer.state.partners(array.cell)}, list[Array]()
        for original, made in (pair.parts for pair in self._pairs() if isinstance(pair.parts[0], Array)):
            if original.cell is array.cell and original.is_whole and array.is_whole:
                return typing.cast(Value, made)
            if original.cell in cells:
                twins += [made] * (len(original.shape) == len(array.shape))
            elif array.cell.ambient and original.cell.ambient and original.cell.type == array.cell.type:
                tracer.note_write(array.cell, is_discarded=True)  # Each call then checks whether the two are one.
        made = arrays.materialise(tracer, array)
        for twin in [*twins, made] if twins else ():
            tracer.seal(twin.cell, "a deep copy of one of two arrays that may be one is written", "use `.copy()`")
        return self._remembered(array, made)

    def copied(self, value: Value) -> Value:
        tracer, cls = self.tracer, objects.class_of(objects.usable(self.tracer, value))
        if isinstance(value, _UNCOPIED):
            return value
        if isinstance(value, Static) and cls is not object and (is_immutable(cls) or callable(value.obj)):
            return value
        if isinstance(value, Object) and (earlier := self._earlier(value)):
            return earlier
        if isinstance(value, Array):
            return self._array(value)
        if own := objects.special_method(tracer, value, "__deepcopy__"):
            made = tracer.call(own, self.memo).settled(tracer)
            return self._remembered(value, made) if isinstance(value, Object) else made
        hooks = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"
        if any(objects.special_method(tracer, value, name) for name in hooks) or stand_ins.defined_in(cls.__module__):
            raise self._refusal(f"a `{cls.__name__}`, which has its own way to be copied")
        if isinstance(value, Tuple) and cls is not list:
            return self._contents(value)
        if not isinstance(value, Object | Tuple | Record | DynamicList):
            raise self._refusal("what depends on the path taken" if isinstance(value, Union) else f"a `{cls.__name__}`")
        if not isinstance(value, Object):
            tracer.context.share_globals()  # Only then can it be told which of its parts are one object.
            contents = self._contents(value)
            return contents if objects.is_frozen(cls) else tracer.new_object(cls, contents)
        made = tracer.new_object(cls, NONE)
        self._remembered(value, made)
        tracer.state.contents[made.cell] = self._contents(tracer.contents(value))
        return made

    def _contents(self, contents: Value) -> Value:
        if isinstance(contents, DynamicList):
            return dynamic_lists.copied(self.tracer, contents)
        if isinstance(contents, Union) and not any(isinstance(part, Ref) for part in nested(contents)):
            return contents
        if not isinstance(contents, Tuple | Record):
            raise self._refusal("objects that depend on the path taken")
        return contents.with_parts([self._part(part) for part in contents.parts])

    def _part(self, part: Value) -> Value:
        return self._contents(part) if isinstance(part, Union) else self.copied(part)


# ---- Dataclasses


def _of_class(function: Callable[[Any], Any], tracer: Tracer, value: Value, /) -> Value:
    """A function that takes a class or an instance of it."""
    cls = value if isinstance(value, Static) and isinstance(value.obj, type) else Static(objects.class_of(value))
    result = folding.folded(tracer, function, [cls])
    assert result
    return result


for _function in (dataclasses.fields, dataclasses.is_dataclass):
    implements(_function)(functools.partial(_of_class, _function))


def _unpacked(tracer: Tracer, value: Value, make: Callable[[dict[str, Value]], Value]) -> Value:
    """A deep copy, in which `make` has replaced each instance of a dataclass."""

    def within(part: Value) -> Value:
        return flow.each(tracer, lambda option: _unpacked(tracer, option, make), part)

    cls, contents = objects.class_of(value), tracer.contents(value)
    if dataclasses.is_dataclass(cls):
        return make({x.name: within(objects.get_attribute(tracer, value, x.name)) for x in dataclasses.fields(cls)})
    if isinstance(contents, Tuple) or (isinstance(contents, Record) and cls in _PLAIN_MAPPINGS):
        made = contents.with_parts([within(part) for part in contents.parts])
        return made if issubclass(cls, tuple) else tracer.new_object(cls, made)
    if mapping_base(cls) or (isinstance(contents, DynamicList) and not dynamic_lists.is_plain(contents.structure)):
        raise tracer.refuse(f"a dataclass with such a `{cls.__name__}` cannot be taken apart", "read its fields")
    return _deep_copy(tracer, value)


def _require_instance(tracer: Tracer, obj: Value, name: str) -> None:
    is_instance = dataclasses.is_dataclass(objects.class_of(obj))
    tracer.require(is_instance, TypeError, f"{name}() should be called on dataclass instances")


@implements(dataclasses.asdict)
def _as_dict(tracer: Tracer, obj: Value, *, dict_factory: Value = Static(dict)) -> Value:  # noqa: B008
    def make(fields: dict[str, Value]) -> Value:
        return tracer.call(dict_factory, folding.value_of(tracer, list(fields.items())))

    _require_instance(tracer, obj, "asdict")
    return _unpacked(tracer, obj, make)


@implements(dataclasses.astuple)
def _as_tuple(tracer: Tracer, obj: Value, *, tuple_factory: Value = Static(tuple)) -> Value:  # noqa: B008
    _require_instance(tracer, obj, "astuple")
    return _unpacked(tracer, obj, lambda fields: tracer.call(tuple_factory, lists.new_list(tracer, [*fields.values()])))


@implements(typing.cast)
def _cast(tracer: Tracer, typ: Value, val: Value) -> Value:
    return val
