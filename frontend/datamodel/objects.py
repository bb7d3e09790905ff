"""Attributes and instances: Python's rules for looking up, assigning and constructing, applied to traced values.

An instance is an `Object` whose cell holds a `Record` of its fields. Classes are real Python classes, so method
resolution and descriptors are worked out while tracing. What is read from a user's class or module goes through
`Tracer.lookup`, so that a later call notices if it has been replaced.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import io
import logging
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import FunctionType, GeneratorType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from satgrad.frontend.arrays.arrays import is_array
from satgrad.frontend.core import dtypes, flow, stand_ins
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.library import METHODS, PROPERTIES, implements, is_prelude, method
from satgrad.frontend.core.provenance import has_traced_source, is_fixed, is_from_library, is_plain_class
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Caught,
    CaughtTag,
    Closure,
    ClosureTag,
    Compound,
    DynamicList,
    Foreign,
    Generator,
    Handle,
    Native,
    NeedsObject,
    Object,
    OneShot,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Suspended,
    Text,
    Tuple,
    Union,
    Value,
    View,
    Witnessed,
    Wrapped,
    entries_of,
    options_of,
)
from satgrad.frontend.core.views import Flat, KeptFlat
from satgrad.frontend.datamodel import function_attributes, native_types, outer_variables, texts
from satgrad.frontend.datamodel.native_types import constant as constant
from satgrad.frontend.datamodel.native_types import field_key
from satgrad.frontend.datamodel.overrides import check_override
from satgrad.frontend.source.definitions import definition_of
from satgrad.terms.support.annotations import declared_signature
from satgrad.terms.support.registry import MATERIALIZATIONS, marked_fields
from satgrad.terms.types import REAL

_CLASSES: dict[type, type] = {Range: range, Slice: slice, Closure: type(lambda: 0), Bound: functools.partial}
_CLASSES |= {Suspended: GeneratorType, Text: str, Generator: np.random.Generator, View: tuple}
_CLASSES |= {native_types.Proxy: MappingProxyType}
_BINDING = FunctionType, *native_types.DESCRIPTORS, native_types.CACHED_FUNCTION  # In a class, these are methods.


class Super(Compound):
    """What `super()` gives. The tag is the class after which to search."""

    tag: type


class Cursor(Iterator[Any]):
    """The class of an iterator that is kept. Its fields are a `OneShot`, and how many of that one's items are gone."""


class FieldsView(View):
    """An instance's `__dict__`. Its part is the instance."""


def unless_unbound(tracer: Tracer, value: Value, otherwise: flow.Thunk) -> Value:
    """A variable's value, or something else on the paths where it has none."""
    if UNBOUND not in options_of(value):
        return value
    return flow.each(tracer, lambda option: otherwise() if option == UNBOUND else option, value)


def usable(tracer: Tracer, value: Value) -> Value:
    """The value itself, or a refusal if it is an input that cannot be compiled."""
    if isinstance(value, Foreign):
        raise tracer.refuse(f"{value.description} cannot be compiled", value.remedy)
    if isinstance(value, Handle):
        cause = f"{value.tag.description} cannot be compiled"
        refusal = NeedsObject(cause, value.tag.remedy, tracer.build.position, tracer.callers)
        refusal.handle = value
        raise refusal
    return value


def storable(tracer: Tracer, item: Value) -> Value:
    """A value to put in a container, from which it may be read any number of times."""
    if (stored := resumable(tracer, item)) is None:
        raise tracer.refuse("this iterator is kept in a container or an object", "wrap it in `list(...)`")
    return stored


def resumable(tracer: Tracer, value: Value) -> Value | None:
    """The value with a `Cursor` in place of any iterator. None if one, such as a generator, cannot be resumed."""

    def has_positions(iterator: Value) -> bool:
        if not isinstance(iterator, OneShot):  # A loop over a dict or a set fails if its size changes.
            return not isinstance(iterator, Object | View | Union) or all(
                class_of(x) is list for x in options_of(iterator)
            )
        return iterator.tag in ("generator", "enumerate", "zip", "map") and all(map(has_positions, iterator.parts))

    def stored(option: Value) -> Value:
        if not isinstance(option, OneShot):
            return option
        return tracer.new_object(Cursor, Record.of(Cursor, {"source": option, "position": tracer.scalar(0)}))

    if not any(isinstance(option, OneShot) for option in options_of(value)):
        return kept(value)
    if not all(map(has_positions, options_of(value))):
        return None
    return kept(value.with_parts(map(stored, value.parts)) if isinstance(value, Union) else stored(value))


def kept(value: Value) -> Value:
    """Mark any `flat` in a value as one that may be read twice."""
    if isinstance(value, Union):
        return value.with_parts(map(kept, value.parts))
    return KeptFlat(value.tag, value.parts) if isinstance(value, Flat) else value


def class_of(value: Value) -> type:
    if is_array(value):
        return np.flatiter if isinstance(value, Flat) else np.ndarray
    match value:
        case Scalar(node, python, narrow):
            return narrow or (PYTHON_TYPES if python else dtypes.WIDE)[node.type]
        case Static(obj):
            return type(obj)
        case Record(owner=owner) | Object(tag=owner) | Tuple(tag=type() as owner) | Caught(tag=CaughtTag(cls=owner)):
            return owner
        case DynamicList():
            return list
        case FieldsView():
            return dict
    return _CLASSES.get(type(value), object)


def python_class(value: Value) -> type:
    """Like `class_of`, which gives `object` for a handle, since the tracer cannot look into one."""
    return value.tag.cls if isinstance(value, Handle) else class_of(value)


def with_contents(tracer: Tracer, value: Value, action: Callable[[Any], Value]) -> Value:
    return flow.each(tracer, action, tracer.contents(value))


def function_as_it_is(tracer: Tracer, function: FunctionType) -> Closure:
    """A library's function or one of ours. Its captures and defaults are constants, unless they have state."""
    code, captures = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            captures[name] = cell.cell_contents
        except ValueError:
            captures[name] = UNBOUND.obj
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    parts = tuple(
        constant(tracer, x) if is_fixed(x) or name == "__class__" else tracer.lookup({name: x}, name, owner=function)
        for name, x in (captures | defaults).items()
    )
    definition = definition_of(code, function.__globals__)
    return Closure(ClosureTag(definition, tuple(captures), tuple(defaults), itself=function), parts)


def class_attribute(tracer: Tracer, classes: Sequence[type], name: str) -> Value | None:
    """The attribute from the first of some classes that defines it. None unless the user wrote that definition."""
    for place, cls in enumerate(classes):
        if is_prelude({"__name__": cls.__module__}):  # Our own classes never change, so they need no guards.
            if name not in cls.__dict__:
                continue
            if isinstance(own := cls.__dict__[name], FunctionType | str | float | None):
                return function_as_it_is(tracer, own) if isinstance(own, FunctionType) else constant(tracer, own)
        if name in cls.__dict__:
            is_own = not is_from_library(cls) and not _is_generated(cls, name)
            check_override(cls, name, tracer.build.position)
            if is_own and sys.version_info >= (3, 14) and isinstance(cls.__dict__[name], functools.partial):
                cause = f"`{cls.__name__}.{name}` is a `functools.partial`, which this Python makes a method of"
                raise tracer.refuse(cause, "wrap it in `staticmethod`, or write the method with `def`")
            return tracer.lookup(cls.__dict__, name, owner=cls) if is_own else None
        # The program may give it one, and a later call must notice if it has gained one.
        if not is_from_library(cls) and (gained := tracer.lookup(cls.__dict__, name, owner=cls)) != UNBOUND:
            return unless_unbound(tracer, gained, functools.partial(_from_bases, tracer, classes[place + 1 :], name))
    return None


def _from_bases(tracer: Tracer, bases: Sequence[type], name: str) -> Value:
    if (found := class_attribute(tracer, bases, name)) is None:
        raise _assigned_on_some_paths(tracer, name)
    return found


def _assigned_on_some_paths(tracer: Tracer, name: str) -> Exception:
    return tracer.refuse(f"whether `{name}` exists depends on the path taken", "give it a value beforehand")


def _governs_field(cls: type, name: str) -> bool:
    """Whether the class has a property or a descriptor of the user's, which comes before an instance's own field."""
    found = inspect.getattr_static(cls, name, None)
    is_descriptor = isinstance(found, property) or (hasattr(found, "__set__") and not is_from_library(type(found)))
    return is_descriptor and cls not in MATERIALIZATIONS and cls not in native_types.FROM_FIELDS


def _is_generated(cls: type, name: str) -> bool:
    """Whether `dataclass` or `NamedTuple` wrote this method."""
    function = inspect.unwrap(cls.__dict__[name]) if inspect.isfunction(cls.__dict__[name]) else None
    if function is None:
        return False
    is_made_up = function.__qualname__ != function.__code__.co_qualname and function.__code__.co_filename == "<string>"
    return is_made_up or function.__globals__.get("__name__") in ("collections", "dataclasses", "typing")


def special_method(tracer: Tracer, value: Value, name: str) -> Value | None:
    """The user's or a built-in container's definition of a method such as `__add__`, bound to the value, or None."""
    cls = class_of(value)
    if (found := class_attribute(tracer, cls.__mro__, name)) is None:
        return _container_method(cls.__mro__, name, value)
    return None if found == NONE else _bound(tracer, found, value, cls)


def _container_method(classes: Sequence[type], name: str, value: Value) -> Value | None:
    is_container = issubclass(class_of(value), (dict, set, deque, MappingProxyType))
    native = next((METHODS[cls, name] for cls in classes if (cls, name) in METHODS), None) if is_container else None
    return Bound((), (Static(native), value)) if native else None


def converted(tracer: Tracer, value: Value, *names: str) -> Scalar | None:
    """The number that the first of some methods such as `__float__` gives, or None if the user has defined none."""
    for name in () if isinstance(value, Scalar) else names:
        if own := special_method(tracer, value, name):
            number = tracer.call(own).settled(tracer)
            if not isinstance(number, Scalar) or (number.node.type is REAL) != (name == "__float__"):
                cause = f"`{class_of(value).__name__}.{name}` may give something other than a number of its type"
                raise tracer.refuse(cause, "wrap its result in `float(...)` or `int(...)`")
            return number
    return None


def _bound(tracer: Tracer, found: Value, instance: Value | None, owner: type) -> Value:
    """Python's descriptor protocol."""
    if isinstance(found, Record) and found.owner is staticmethod:
        return found.parts[0]
    if isinstance(found, Record) and found.owner is classmethod:
        return Bound((), (found.parts[0], Static(owner)))
    if isinstance(found, Record) and (getter := special_method(tracer, found, "__get__")):
        return tracer.call(getter, instance or NONE, Static(owner))
    if instance is None:
        return found
    if isinstance(found, Record) and found.owner in (property, functools.cached_property):
        result = tracer.call(found.parts[0], instance)
        return result if found.owner is property else _cached(tracer, instance, found.parts[1], result)
    if isinstance(found, Wrapped):
        found = Wrapped(found.tag._replace(is_method=True), found.parts)
    binds = isinstance(found, Closure | Wrapped | Witnessed) or issubclass(class_of(found), _BINDING)
    return Bound((), (found, instance)) if binds else found


def _cached(tracer: Tracer, instance: Value, name: Value, result: Value) -> Value:
    """A `cached_property` leaves its result among the instance's fields, where later reads find it."""
    result = storable(tracer, result.settled(tracer))
    assert isinstance(name, Static)
    _store_field(tracer, instance, name.obj, result)
    return result


@implements(super)
def _super(tracer: Tracer, cls: Value, instance: Value, /) -> Value:
    if not (isinstance(cls, Static) and isinstance(cls.obj, type)):
        raise tracer.throw(TypeError, f"super() argument 1 must be a type, not {class_of(cls).__name__}")
    return Super(cls.obj, (instance.settled(tracer),))


def _inherited(tracer: Tracer, cls: type, name: str, instance: Value) -> Value:
    """`super(cls, instance).name`. In a class method, the instance is itself a class."""
    is_class = isinstance(instance, Static) and isinstance(instance.obj, type) and cls in instance.obj.__mro__
    own_class = instance.obj if isinstance(instance, Static) and is_class else None
    order = (own_class or class_of(instance)).__mro__
    tracer.require(cls in order, TypeError, "super(type, obj): obj must be an instance or subtype of type")
    later = order[order.index(cls) + 1 :]
    if found := class_attribute(tracer, later, name):
        return _bound(tracer, found, None if own_class else instance, order[0])
    if found := _container_method(later, name, instance):
        return found
    inherited = next((vars(base)[name] for base in later if name in vars(base)), None)
    if name == "__setattr__" or inherited is object.__delattr__:
        return Bound((), (Static(getattr(object, name)), instance))
    if inherited is object.__new__:
        return Static(inherited)
    if inherited is vars(type)["__call__"]:
        return Bound((), (Static(inherited), instance))
    if isinstance(inherited, FunctionType) and has_traced_source(inherited.__globals__) and not own_class:
        return Bound((), (Static(inherited), instance))
    if name == "__init__":
        return Bound((), (Static(Native(name, _initialise)), instance, Static(later[0])))
    return missing_attribute(tracer, instance, name)


def get_attribute(tracer: Tracer, value: Value, name: str) -> Value:
    if isinstance(value := usable(tracer, value), Super):
        return flow.each(tracer, functools.partial(_inherited, tracer, value.tag, name), *value.parts)
    if isinstance(value, Static):
        return _static_attribute(tracer, value, name)

    if isinstance(value, Closure) and function_attributes.is_own(name):
        message = f"'function' object has no attribute '{name}'"
        return _existing(tracer, function_attributes.read(tracer, value, name), message)
    if isinstance(value, Witnessed) and (Witnessed, name) in PROPERTIES:
        return PROPERTIES[Witnessed, name](tracer, value)
    if isinstance(value, Bound) and isinstance(value.parts[0], Witnessed):
        return value.with_parts([get_attribute(tracer, value.parts[0], name), *value.parts[1:]])

    cls = class_of(value)
    for owner in (np.ndarray,) if is_array(value) or isinstance(value, Scalar) and not value.python else cls.__mro__:
        if (owner, name) in PROPERTIES:
            return PROPERTIES[owner, name](tracer, value)
        if (owner, name) in METHODS and class_attribute(tracer, cls.__mro__, name) is None:
            return Bound((), (Static(METHODS[owner, name]), value))

    if name == "__dict__":
        return _fields_of(tracer, value)
    if class_attribute(tracer, cls.__mro__, "__getattribute__"):
        raise tracer.refuse(f"`{cls.__name__}.__getattribute__` cannot be compiled", "use properties, or `__getattr__`")
    may_be_field, key = not _governs_field(cls, name), field_key(cls, name)

    def look(contents: Value) -> Value:
        if isinstance(contents, Record) and may_be_field and key in contents.items:
            return contents.items[key]
        if isinstance(contents, Tuple) and may_be_field and name in getattr(cls, "_fields", ()):
            return contents.parts[cls._fields.index(name)]  # type: ignore[attr-defined]
        if isinstance(contents, Range | Slice) and name in ("start", "stop", "step"):
            return contents.parts[("start", "stop", "step").index(name)]
        found = class_attribute(tracer, cls.__mro__, name)
        if name == "__class__":
            return Static(cls)
        return _bound(tracer, found, value, cls) if found else missing_attribute(tracer, value, name)

    return with_contents(tracer, value, look)


def _existing(tracer: Tracer, attribute: Value, message: str) -> Value:
    def fail() -> Value:
        raise tracer.throw(AttributeError, message)

    return unless_unbound(tracer, attribute, fail)


def _as_dict(tracer: Tracer, instance: Value) -> Value:
    def relabelled(contents: Value) -> Value:
        if isinstance(contents, Union):
            return Union.of((flag, relabelled(option)) for flag, option in contents.alternatives)
        return Record.of(dict, entries_of(contents))

    return relabelled(tracer.contents(instance))


@implements(vars)
def _fields_of(tracer: Tracer, instance: Value, /) -> Value:
    cls = class_of(instance)
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    is_plain = is_plain_class(cls) and cls not in MATERIALIZATIONS and not stand_ins.defined_in(cls.__module__)
    if not (isinstance(instance, Object | Record) and is_plain and cls.__dictoffset__) or has_slots:
        raise tracer.refuse(f"the `__dict__` of a `{cls.__name__}` cannot be compiled", "read its attributes by name")
    return FieldsView(_as_dict, (instance,))


def missing_attribute(tracer: Tracer, value: Value, name: str) -> Value:
    """Call `__getattr__`, or else refuse or raise, for an attribute that ordinary lookup has not found."""
    cls = class_of(value)
    if own := special_method(tracer, value, "__getattr__"):
        return tracer.call(own, Static(name))
    if isinstance(value, Closure | Bound):
        cause = f"`{name}`, an attribute of a function, cannot be read"
        raise tracer.refuse(cause, "keep it in a variable or an object")
    is_in_class = hasattr(cls, name) and name not in getattr(cls, "__slots__", ())
    if is_in_class or hasattr(cls, "__getattr__") or cls is object or isinstance(value, Caught):
        remedy = "write it with loops and the supported functions"
        raise tracer.refuse(f"`{cls.__name__}.{name}` is not supported", remedy)
    raise tracer.throw(AttributeError, f"'{cls.__name__}' object has no attribute '{name}'")


class _Attributes(dict[str, Any]):
    """The attributes of a user's module, class or enum member, as a namespace that each call reads again."""

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self.obj, name, default)


def _may_change(obj: Any, name: str) -> bool:
    if isinstance(obj, enum.Enum) and name in ("name", "value") and isinstance(obj.value, Hashable):
        return False
    return not name.startswith("__") and not is_from_library(obj if isinstance(obj, ModuleType | type) else type(obj))


def static_has(tracer: Tracer, obj: Any, name: str) -> bool:
    holders = (
        [vars(obj)] if isinstance(obj, ModuleType) else inspect.getmro(obj if isinstance(obj, type) else type(obj))
    )
    for holder in (holder for holder in holders if outer_variables.is_assigned(tracer, holder, name)):
        if UNBOUND not in (options := options_of(outer_variables.read(tracer, holder, name))):
            return True
        if options[1:] and not hasattr(obj, name):
            raise _assigned_on_some_paths(tracer, name)
    if _may_change(obj, name):
        return tracer.lookup(_Attributes(obj), name, owner=obj) != UNBOUND
    return hasattr(obj, name)


def _static_attribute(tracer: Tracer, value: Static, name: str) -> Value:
    obj = value.obj
    is_own_module = isinstance(obj, ModuleType) and not is_from_library(obj)
    if is_own_module and (name in vars(obj) or outer_variables.is_assigned(tracer, vars(obj), name)):
        message = f"module '{obj.__name__}' has no attribute '{name}'"
        return _existing(tracer, tracer.lookup(vars(obj), name), message)
    if name == "__dict__" and (is_own_module or (isinstance(obj, type) and not is_from_library(obj))):
        return _fields_of(tracer, value)
    if (type(obj), name) in PROPERTIES:
        return PROPERTIES[type(obj), name](tracer, value)
    if (type(obj), name) in METHODS:
        return Bound((), (Static(METHODS[type(obj), name]), value))
    is_class = isinstance(obj, type)
    found = class_attribute(tracer, obj.__mro__ if is_class else type(obj).__mro__, name)
    if found is not None and not (is_class and issubclass(obj, enum.Enum) and name in obj.__members__):
        return _bound(tracer, found, None if is_class else value, obj if is_class else type(obj))
    if not static_has(tracer, obj, name):
        raise tracer.throw(AttributeError, f"{obj!r} has no attribute '{name}'")
    if _may_change(obj, name) or type(inspect.getattr_static(obj, name, None)) in (dict, list, np.ndarray):
        return tracer.lookup(_Attributes(obj), name, owner=obj)
    if (entry := stand_ins.for_class(type(getattr(obj, name)))) and entry.module:
        return tracer.lookup(vars(obj), name, owner=obj)
    member = vars(obj).get(name) if isinstance(obj, ModuleType) else None
    if callable(member) or isinstance(member, ModuleType | float):
        if isinstance(member, FunctionType) and not is_from_library(member):  # The user has patched the library.
            return tracer.lookup(vars(obj), name)
        tracer.context.guard(vars(obj), name)
    found = getattr(obj, name)
    has_state = isinstance(obj, ModuleType) and isinstance(found, io.IOBase | Mapping | logging.Logger)
    if callable(found) or not (has_state or isinstance(obj, logging.Logger)):
        return constant(tracer, found)
    # Within a `with` statement, what a library holds may not be what it held when the call began.
    if isinstance(obj, logging.Logger) or (tracer.handlers and not tracer.context.is_strict):
        raise tracer.refuse(f"`{name}` may change while the function runs", "read it outside")
    return tracer.lookup(vars(obj), name) if name in vars(obj) else constant(tracer, found)


def _unchangeable(tracer: Tracer, cls: type) -> Exception:
    """The refusal of a change to a container that is traced as a value, and so has no cell to write."""
    if is_frozen(cls):
        reason, remedy = "is frozen", "make a changed copy with `dataclasses.replace`"
    elif cls in tracer.observed.listed:
        reason, remedy = "is in a growing list", "change a copy, or keep its numbers in an array"
    else:
        reason, remedy = "belongs to a class", "pass it as an argument, or change a copy"
    return tracer.refuse(f"this `{cls.__name__}` is changed, but {reason}", remedy)


def replace_contents(tracer: Tracer, value: Value, change: Callable[[Any], Value]) -> Value:
    """Change what a list, a dict or an instance holds. `change` is given each alternative of the old contents."""
    if isinstance(value, FieldsView):
        (instance,), owner = value.parts, class_of(value.parts[0])
        return replace_contents(tracer, instance, lambda x: Record.of(owner, entries_of(change(_as_dict(tracer, x)))))
    if not isinstance(value, Object):
        tracer.context.share_globals()
        raise _unchangeable(tracer, class_of(value))

    def noted(old: Value) -> Value:
        new = change(old)
        if not _is_appended(tracer, old, new):
            tracer.note_read(value.cell)
            tracer.observed.rearranges_lists |= _holds_objects(old)
        if isinstance(old, Record) and isinstance(new, Record):
            before = old.items
            tracer.observed.assigned.update(key for key, item in new.items.items() if before.get(key) is not item)
        return new

    flow.assign(tracer, value.cell, flow.each(tracer, noted, tracer.state.contents[value.cell]))
    return NONE


def _is_appended(tracer: Tracer, old: Value, new: Value) -> bool:
    """Whether a list's new contents are the old ones, and one more item."""
    if isinstance(old, DynamicList) and isinstance(new, DynamicList):
        return new.length is tracer.build("iadd", old.length, 1)
    return isinstance(old, Tuple) and isinstance(new, Tuple) and bool(new.parts) and new.parts[:-1] == old.parts


def _holds_objects(items: Value) -> bool:
    parts = [items.structure] if isinstance(items, DynamicList) else items.parts if isinstance(items, Tuple) else ()
    return any(isinstance(part, Compound) for part in parts)


def _for_field(tracer: Tracer, cls: Any, name: str, item: Value) -> Value:
    """The value to store in a field. A field marked `NoDerivative` cuts off a number's derivative."""
    item = storable(tracer, item)
    if isinstance(item, Scalar) and item.node.type is REAL and name in marked_fields(cls):
        return item.with_node(tracer.build("stop_gradient", item.node))
    return item


def _store_field(tracer: Tracer, value: Value, name: str, item: Value) -> Value:
    field = {field_key(class_of(value), name): item}
    return replace_contents(tracer, value, lambda record: Record.of(record.owner, record.items | field))


def holds_attribute(tracer: Tracer, value: Value, name: str) -> bool:
    """Whether assigning to an attribute what was read from it does nothing: it is a field, and has no setter."""
    cls, contents = class_of(value), tracer.contents(value)
    if is_from_library(cls):
        return cls is not np.ndarray or name == "real"
    if not all(isinstance(option, Record) and field_key(cls, name) in option.items for option in options_of(contents)):
        return False
    return not (is_frozen(cls) or _governs_field(cls, name) or special_method(tracer, value, "__setattr__"))


def set_attribute(tracer: Tracer, value: Value, name: str, item: Value) -> Value:
    cls = class_of(usable(tracer, value))
    if own := special_method(tracer, value, "__setattr__"):
        tracer.call(own, Static(name), item)
        return NONE
    if is_frozen(cls):
        raise tracer.throw(dataclasses.FrozenInstanceError, f"cannot assign to field '{name}'")
    return _set_directly(tracer, value, Static(name), item)


@implements(object.__setattr__)
def _set_directly(tracer: Tracer, value: Value, given: Value, item: Value) -> Value:
    cls, name, item = class_of(value), Static(attribute_name(tracer, given)), item.settled(tracer)
    if isinstance(value, Closure) and function_attributes.is_own(name.obj):
        return outer_variables.store(
            tracer, function_attributes.variable(tracer, value, name.obj), storable(tracer, item)
        )
    if isinstance(value, Static) and isinstance(value.obj, ModuleType | type) and not is_from_library(value.obj):
        return _set_outside(tracer, value.obj, name.obj, storable(tracer, item))
    found = class_attribute(tracer, cls.__mro__, name.obj)
    if isinstance(found, Record) and found.owner is property:
        if found.parts[1] == NONE:
            raise tracer.throw(AttributeError, f"property '{name.obj}' of '{cls.__name__}' object has no setter")
        tracer.call(found.parts[1], value, item)
        return NONE
    if isinstance(found, Record) and (setter := special_method(tracer, found, "__set__")):
        tracer.call(setter, value, item)
        return NONE
    if not (is_plain_class(cls) or native_types.has_field(cls, name.obj)):
        raise tracer.refuse(f"an attribute of a `{cls.__name__}` is assigned", "keep the value in a variable instead")
    return _store_field(tracer, value, name.obj, _for_field(tracer, cls, name.obj, item))


def _set_outside(tracer: Tracer, obj: Any, name: str, item: Value) -> Value:
    """Assign an attribute of a user's module or class. See Note [Outer variables]."""
    kinds = [type(inspect.getattr_static(obj, name, None)), *map(class_of, options_of(item))]
    is_method = isinstance(obj, type) and any(hasattr(kind, "__get__") or kind is object for kind in kinds)
    has_hook = hasattr(type(obj), name) or inspect.isfunction(type(obj).__setattr__)
    if is_method or has_hook or name.startswith("__"):
        cause = f"`{obj.__name__}.{name}` is assigned, but is not a plain variable"
        raise tracer.refuse(cause, "assign it outside the compiled function")
    return outer_variables.assign(tracer, obj if isinstance(obj, type) else vars(obj), name, item)


def attribute_name(tracer: Tracer, name: Value) -> str:
    if not (isinstance(name := texts.known(tracer, name), Static) and isinstance(name.obj, str)):
        raise tracer.throw(TypeError, f"attribute name must be string, not '{class_of(name).__name__}'")
    return name.obj


@implements(setattr)
def _setattr(tracer: Tracer, value: Value, name: Value, item: Value, /) -> Value:
    return set_attribute(tracer, value, attribute_name(tracer, name), item)


@implements(delattr)
def _delattr(tracer: Tracer, value: Value, name: Value, /) -> Value:
    key = attribute_name(tracer, name)
    if own := special_method(tracer, value, "__delattr__"):
        tracer.call(own, name)
        return NONE
    if is_frozen(class_of(value)):
        raise tracer.throw(dataclasses.FrozenInstanceError, f"cannot delete field '{key}'")
    return _delete_directly(tracer, value, name)


@implements(object.__delattr__)
def _delete_directly(tracer: Tracer, value: Value, name: Value) -> Value:
    cls, key = class_of(value), attribute_name(tracer, name)
    found = class_attribute(tracer, cls.__mro__, key)
    has_hook = found and (_governs_field(cls, key) or special_method(tracer, found, "__delete__"))
    if not (isinstance(value, Object | Record) and is_plain_class(cls)) or cls in MATERIALIZATIONS or has_hook:
        raise tracer.refuse(f"`{key}` is deleted, but is not a plain field of an instance", "assign None to it")

    def without(record: Record) -> Value:
        tracer.require(key in record.items, AttributeError, f"'{cls.__name__}' object has no attribute '{key}'")
        return Record.of(cls, {other: item for other, item in record.items.items() if other != key})

    return replace_contents(tracer, value, without)


def is_frozen(cls: type) -> bool:
    return bool(dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen)  # type: ignore[attr-defined]


def _bind_fields(tracer: Tracer, function: Any, *args: Value, **keywords: Value) -> dict[str, Value]:
    try:
        return dict(declared_signature(function).bind(*args, **keywords).arguments)
    except TypeError as error:
        raise tracer.throw(TypeError, f"{function.__qualname__}(): {error}") from None


def _default(tracer: Tracer, owner: object, name: str, default: Any) -> Value:
    return tracer.lookup({name: default}, name, owner=owner)


class _Defaults(dict[str, Any]):
    """The defaults of a generated constructor, as a namespace that each call reads again. A program may replace
    them.
    """

    def __init__(self, function: Any) -> None:
        self.function, code = function, function.__code__
        self.places = {name: k - code.co_argcount for k, name in enumerate(code.co_varnames[: code.co_argcount])}

    def get(self, name: str, default: Any = None) -> Any:
        if name in self.places:
            values = self.function.__defaults__ or ()
            found = values[self.places[name]] if -self.places[name] <= len(values) else default
        else:
            found = (self.function.__kwdefaults__ or {}).get(name, default)
        return default if type(found).__module__ == "dataclasses" else found  # That is the mark of a factory.


def _default_in(tracer: Tracer, function: Any, name: str) -> Value:
    return tracer.lookup(_Defaults(function), name, owner=function)


def _initialise(tracer: Tracer, instance: Value, owner: Static, /, *args: Value, **keywords: Value) -> Value:
    """The `__init__` that a dataclass is given, or `object`'s."""
    cls: Any = next(base for base in owner.obj.__mro__ if "__init__" in vars(base))
    if "__dataclass_fields__" not in vars(cls):
        tracer.require(not args and not keywords, TypeError, f"{owner.obj.__name__}() takes no arguments")
        return NONE
    given = {name: x.settled(tracer) for name, x in _bind_fields(tracer, cls, *args, **keywords).items()}
    parameters, stored, passed_on = declared_signature(cls).parameters, dataclasses.fields(cls), list[Value]()
    for name, field in cls.__dataclass_fields__.items():
        if name in given:
            item = given[name]
        elif name in parameters and (default := _default_in(tracer, cls.__init__, name)) != UNBOUND:
            item = default
        elif field.default_factory is not dataclasses.MISSING:
            item = tracer.call(_default(tracer, field, name, field.default_factory)).settled(tracer)
        elif field.default is not dataclasses.MISSING and not _governs_field(cls, name):
            item = _default(tracer, field, name, field.default)
        else:
            continue
        if field not in stored:  # An `InitVar`, or a `ClassVar`.
            passed_on += [item] * (name in parameters)
        elif is_frozen(cls):
            _set_directly(tracer, instance, Static(name), item)
        else:
            set_attribute(tracer, instance, name, item)
    if hasattr(cls, "__post_init__") and (finish := special_method(tracer, instance, "__post_init__")):
        tracer.call(finish, *passed_on)
    return NONE


def construct(tracer: Tracer, cls: Any, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value | None:
    """A new instance, or None if the class is not one that can be compiled."""
    if cls is complex:
        raise tracer.refuse(*native_types.COMPLEX)
    if own := special_method(tracer, Static(cls), "__call__"):
        return tracer.call(own, *args, **keywords)
    return _instantiated(tracer, cls, args, keywords)


@implements(vars(type)["__call__"])
def _call_class(tracer: Tracer, cls: Static, /, *args: Value, **keywords: Value) -> Value:
    instance = _instantiated(
        tracer, cls.obj, [x.settled(tracer) for x in args], {k: x.settled(tracer) for k, x in keywords.items()}
    )
    if instance is None:
        raise tracer.refuse(f"making a `{cls.obj.__name__}` cannot be compiled", "make the instance outside")
    return instance


@implements(object.__new__)
def _blank_instance(tracer: Tracer, cls: Static, /) -> Value:
    if not is_plain_class(cls.obj):
        raise tracer.refuse(f"making a `{cls.obj.__name__}` cannot be compiled", "make the instance outside")
    message = f"Can't instantiate abstract class {cls.obj.__name__}"
    tracer.require(not inspect.isabstract(cls.obj), TypeError, message)
    return tracer.new_object(cls.obj, Record.of(cls.obj, {}))


def _instantiated(tracer: Tracer, cls: Any, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value | None:
    """What `type.__call__` gives."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        subclasses = [base for base in cls.__mro__ if "_fields" not in vars(base)]
        if any(class_attribute(tracer, subclasses, name) for name in ("__new__", "__init__")):
            cause = f"the named tuple `{cls.__name__}` has its own constructor"
            raise tracer.refuse(cause, "use a function or a dataclass")
        given = _bind_fields(tracer, cls, *args, **keywords)
        defaults = {name: _default_in(tracer, cls.__new__, name) for name in cls._fields if name not in given}
        return Tuple(cls, tuple(_for_field(tracer, cls, name, (defaults | given)[name]) for name in cls._fields))
    if cls is SimpleNamespace and not args:
        return tracer.new_object(cls, Record.of(cls, dict(keywords)))
    if not is_plain_class(cls):
        return None
    if own := class_attribute(tracer, cls.__mro__, "__new__"):

        def initialised(made: Value) -> Value:
            kind = class_of(usable(tracer, made))
            if cls in kind.__mro__ and kind.__init__ is not object.__init__:  # type: ignore[misc]
                _run_init(tracer, made, args, keywords)
            return made

        return flow.each(
            tracer, initialised, tracer.call(_bound(tracer, own, None, cls), Static(cls), *args, **keywords)
        )
    if cls.__new__ is not object.__new__:
        return None
    _run_init(tracer, instance := _blank_instance(tracer, Static(cls)), args, keywords)
    caches = any(isinstance(x, functools.cached_property) for base in cls.__mro__ for x in vars(base).values())
    return tracer.contents(instance) if is_frozen(cls) and not caches else instance


def _run_init(tracer: Tracer, instance: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> None:
    if initialiser := special_method(tracer, instance, "__init__"):
        tracer.call(initialiser, *args, **keywords)
    else:
        _initialise(tracer, instance, Static(class_of(instance)), *args, **keywords)


@implements(dataclasses.replace)
def _replace_fields(tracer: Tracer, original: Value, /, **changes: Value) -> Value:
    cls: Any = class_of(original)
    kept = {field.name: get_attribute(tracer, original, field.name) for field in dataclasses.fields(cls) if field.init}
    return tracer.call(Static(cls), **kept | changes)


@method(tuple, "_replace")
def _replace_items(tracer: Tracer, original: Tuple, /, **changes: Value) -> Value:
    if not hasattr(original.tag, "_fields"):
        raise tracer.throw(AttributeError, f"'{original.tag.__name__}' object has no attribute '_replace'")
    items = entries_of(tracer.call(Static(tuple), original)).values()  # Python goes through the class's own `__iter__`.
    return tracer.call(Static(original.tag), **dict(zip(original.tag._fields, items, strict=False)) | changes)
