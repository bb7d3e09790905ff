"""Attributes, and the making of instances."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from satgrad.frontend import dtypes, flow
from satgrad.frontend.arrays import is_array
from satgrad.frontend.inputs import hidden_generator, is_from_library, is_plain_class
from satgrad.frontend.library import METHODS, implements, method
from satgrad.frontend.machine import PYTHON_TYPES, Machine
from satgrad.frontend.overrides import check_override
from satgrad.frontend.scipy_distributions import is_distribution
from satgrad.frontend.values import (
    NONE,
    Bound,
    Caught,
    Closure,
    Compound,
    Foreign,
    Generator,
    Native,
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
    Vector,
    Witnessed,
    Wrapped,
)
from satgrad.terms.errors import suggestion
from satgrad.terms.markers import marked_fields
from satgrad.terms.types import REAL

NUMPY_TYPES = dtypes.WIDE
PROPERTIES: dict[tuple[type, str], Callable[[Machine, Any], Value]] = {}  # Of built-in classes.
_COMPLEX = "complex numbers cannot be compiled", "keep the real and imaginary parts apart"
_CLASSES: dict[type, type] = {Range: range, Slice: slice, Closure: type(lambda: 0), Bound: functools.partial}
_CLASSES |= {Suspended: GeneratorType, Text: str, Generator: np.random.Generator}


class Super(Compound):
    """What `super()` gives. The tag is the class after which to search."""


def usable(m: Machine, value: Value) -> Value:
    if isinstance(value, Foreign):
        raise m.refuse(f"{value.description} cannot be compiled", value.remedy)
    return value


def storable(m: Machine, item: Value) -> Value:
    """An iterator does not remember how far it has got, so it may not go where it could be read twice."""
    if any(isinstance(option, OneShot) for option in (item.parts if isinstance(item, Union) else (item,))):
        raise m.refuse("an iterator is kept in a container or an object", "wrap it in `list(...)`")
    return item


def class_of(value: Value) -> type:
    if is_array(value):
        return np.ndarray
    match value:
        case Scalar(node, python, narrow):
            return narrow or (PYTHON_TYPES if python else NUMPY_TYPES)[node.type]
        case Static(obj):
            return type(obj)
        case Record(tag=(type() as owner, _)) | Object(tag=type() as owner) | Tuple(tag=type() as owner):
            return owner
        case Caught(tag=(type() as owner, _)):
            return owner
        case Vector():
            return list
    return _CLASSES.get(type(value), object)


def with_contents(m: Machine, value: Value, action: Callable[[Any], Value]) -> Value:
    return flow.each(m, action, m.contents(value))


def constant(m: Machine, obj: Any) -> Value:
    """The value of an object that never changes."""
    if type(obj) in dtypes.CLASSES:
        return Scalar(m.build.constant(dtypes.widened(obj).item()), False, dtypes.narrow_of(obj.dtype))
    if isinstance(obj, bool | float) or (type(obj) is int and -(2**63) <= obj < 2**63):
        return m.scalar(obj)
    if isinstance(obj, complex):
        raise m.refuse(*_COMPLEX)
    return (
        Tuple(tuple, tuple(constant(m, item) for item in obj)) if type(obj) is tuple else Static(dtypes.from_numba(obj))
    )


def class_attribute(m: Machine, classes: Sequence[type], name: str) -> Value | None:
    """What the first of some classes defines, if it is one of the user's."""
    for cls in classes:
        if name in cls.__dict__:
            is_own = not is_from_library(cls) and not _is_generated(cls, name)
            check_override(cls, name, m.build.position)
            return m.context.lookup(m, cls.__dict__, name, owner=cls) if is_own else None
    return None


def _is_generated(cls: type, name: str) -> bool:
    """Whether `dataclass` or `NamedTuple` wrote this method."""
    function = inspect.unwrap(cls.__dict__[name]) if inspect.isfunction(cls.__dict__[name]) else None
    if function is None:
        return False
    is_made_up = function.__qualname__ != function.__code__.co_qualname and function.__code__.co_filename == "<string>"
    return is_made_up or function.__globals__.get("__name__") in ("collections", "dataclasses", "typing")


def special_method(m: Machine, value: Value, name: str) -> Value | None:
    found = class_attribute(m, class_of(value).__mro__, name)
    return None if found is None or found == NONE else _bound(m, found, value, class_of(value))


def _bound(m: Machine, found: Value, instance: Value | None, owner: type) -> Value:
    """Python's descriptor protocol, for the descriptors that it has built in."""
    if isinstance(found, Record) and found.tag[0] is staticmethod:
        return found.parts[0]
    if isinstance(found, Record) and found.tag[0] is classmethod:
        return Bound((), (found.parts[0], Static(owner)))
    if instance is None:
        return found
    if isinstance(found, Record) and found.tag[0] in (property, functools.cached_property):
        result: Value = m.call(found.parts[0], instance)
        return result
    return Bound((), (found, instance)) if isinstance(found, Closure | Wrapped | Witnessed) else found


def get_attribute(m: Machine, value: Value, name: str) -> Value:
    if isinstance(usable(m, value), Super):
        assert isinstance(value, Super)
        (instance,) = value.parts
        if isinstance(instance, Union):
            return flow.each(m, lambda option: get_attribute(m, Super(value.tag, (option,)), name), instance)
        is_class = isinstance(instance, Static) and isinstance(instance.obj, type)  # As in a class method.
        order = (instance.obj if isinstance(instance, Static) and is_class else class_of(instance)).__mro__
        m.require(value.tag in order, TypeError, "super(type, obj): obj must be an instance or subtype of type")
        found = class_attribute(m, order[order.index(value.tag) + 1 :], name)
        if found is None and name == "__init__":
            return Bound((), (Static(Native(name, _initialise)), instance, Static(order[order.index(value.tag) + 1])))
        return _bound(m, found, None if is_class else instance, order[0]) if found else _missing(m, instance, name)
    if isinstance(value, Static):
        return _static_attribute(m, value, name)

    if isinstance(value, Witnessed) and (found := m.context.function_attribute(m, value, name)):
        return found
    if isinstance(value, Bound) and isinstance(value.parts[0], Witnessed):
        return value.with_parts([get_attribute(m, value.parts[0], name), *value.parts[1:]])

    cls = class_of(value)
    for owner in (np.ndarray,) if isinstance(value, Scalar) and not value.python else cls.__mro__:
        if (owner, name) in PROPERTIES:
            return PROPERTIES[owner, name](m, value)
        if (owner, name) in METHODS and class_attribute(m, cls.__mro__, name) is None:
            return Bound((), (Static(METHODS[owner, name]), value))

    def look(contents: Value) -> Value:
        if isinstance(contents, Record) and cls is not dict and name in contents.items:
            return contents.items[name]
        if isinstance(contents, Tuple) and name in getattr(cls, "_fields", ()):
            return contents.parts[cls._fields.index(name)]  # type: ignore[attr-defined]
        if isinstance(contents, Range | Slice) and name in ("start", "stop", "step"):
            return contents.parts[("start", "stop", "step").index(name)]
        found = class_attribute(m, cls.__mro__, name)
        return (
            Static(cls) if name == "__class__" else _bound(m, found, value, cls) if found else _missing(m, value, name)
        )

    return with_contents(m, value, look)


def _missing(m: Machine, value: Value, name: str) -> Value:
    cls = class_of(value)
    if own := special_method(m, value, "__getattr__"):
        result: Value = m.call(own, Static(name))
        return result
    if (
        hasattr(cls, "__getattr__")
        or (hasattr(cls, name) and name not in getattr(cls, "__slots__", ()))
        or cls is object
        or isinstance(value, Caught)
    ):
        known = [known for owner, known in (*METHODS, *PROPERTIES) if owner is cls]
        remedy = suggestion(name, known, "write it with loops and the supported functions")
        raise m.refuse(f"`{cls.__name__}.{name}` is not supported", remedy)
    raise m.throw(AttributeError, f"'{cls.__name__}' object has no attribute '{name}'")


def _static_attribute(m: Machine, value: Static, name: str) -> Value:
    obj = value.obj
    if isinstance(obj, ModuleType) and not is_from_library(obj) and name in vars(obj):
        return m.context.lookup(m, vars(obj), name)
    if (type(obj), name) in METHODS:
        return Bound((), (Static(METHODS[type(obj), name]), value))
    is_class = isinstance(obj, type)
    found = class_attribute(m, obj.__mro__ if is_class else type(obj).__mro__, name)
    if found is not None and not (is_class and issubclass(obj, enum.Enum) and name in obj.__members__):
        return _bound(m, found, None if is_class else value, obj if is_class else type(obj))
    if not hasattr(obj, name):
        raise m.throw(AttributeError, f"{obj!r} has no attribute '{name}'")
    if is_distribution(type(getattr(obj, name))):
        return m.context.lookup(m, vars(obj), name, owner=obj)
    return hidden_generator(getattr(obj, name)) or constant(m, getattr(obj, name))


def replace_contents(m: Machine, value: Value, change: Callable[[Any], Value]) -> Value:
    if not isinstance(value, Object):
        cause = f"this `{class_of(value).__name__}` is changed, but is global, captured, frozen or in a growing list"
        raise m.refuse(cause, "pass it as an argument, change a copy, or keep its numbers in an array")
    flow.assign(m, value.cell, with_contents(m, value, change))
    return NONE


def _for_field(m: Machine, cls: Any, name: str, item: Value) -> Value:
    """A number leaves its derivative behind when it goes into a field that has no tangent."""
    item = storable(m, item)
    if isinstance(item, Scalar) and item.node.type is REAL and name in marked_fields(cls):
        return item.with_node(m.build("stop_gradient", item.node))
    return item


def _store_attribute(m: Machine, value: Value, name: str, item: Value) -> Value:
    item = _for_field(m, class_of(value), name, item)
    return replace_contents(m, value, lambda record: Record.of(record.tag[0], record.items | {name: item}))


def set_attribute(m: Machine, value: Value, name: str, item: Value) -> Value:
    cls = class_of(usable(m, value))
    found = class_attribute(m, cls.__mro__, name)
    if isinstance(found, Record) and found.tag[0] is property:
        if found.parts[1] == NONE:
            raise m.throw(AttributeError, f"property '{name}' of '{cls.__name__}' object has no setter")
        m.call(found.parts[1], value, item)
        return NONE
    if _is_frozen(cls):
        raise m.throw(dataclasses.FrozenInstanceError, f"cannot assign to field '{name}'")
    if not is_plain_class(cls) or class_attribute(m, cls.__mro__, "__setattr__"):
        raise m.refuse(f"an attribute of a `{cls.__name__}` is assigned", "keep the value in a variable instead")
    return _store_attribute(m, value, name, item)


@implements(object.__setattr__)
def _set_directly(m: Machine, value: Value, name: Static, item: Value) -> Value:
    return _store_attribute(m, value, name.obj, item.settled(m))


def _is_frozen(cls: type) -> bool:
    return bool(dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen)  # type: ignore[attr-defined]


def _bind_fields(m: Machine, function: Any, *args: Value, **keywords: Value) -> dict[str, Value]:
    try:
        return dict(inspect.signature(function).bind(*args, **keywords).arguments)
    except TypeError as error:
        raise m.throw(TypeError, f"{function.__qualname__}(): {error}") from None


def _default(m: Machine, owner: object, name: str, default: Any) -> Value:
    return m.context.lookup(m, {name: default}, name, owner=owner)


def _initialise(m: Machine, instance: Value, owner: Static, /, *args: Value, **keywords: Value) -> Value:
    """The `__init__` that a dataclass is given, or `object`'s."""
    cls: Any = owner.obj
    if not dataclasses.is_dataclass(cls):
        m.require(not args and not keywords, TypeError, f"{cls.__name__}() takes no arguments")
        return NONE
    given = _bind_fields(m, cls, *(arg.settled(m) for arg in args), **{k: v.settled(m) for k, v in keywords.items()})
    for field in dataclasses.fields(cls):
        if field.name in given:
            _store_attribute(m, instance, field.name, given.pop(field.name))
        elif field.default is not dataclasses.MISSING:
            _store_attribute(m, instance, field.name, _default(m, field, field.name, field.default))
        elif field.default_factory is not dataclasses.MISSING:
            made = m.call(_default(m, field, field.name, field.default_factory))
            _store_attribute(m, instance, field.name, made.settled(m))
    if finish := special_method(m, instance, "__post_init__"):
        m.call(finish, *given.values())
    return NONE


def construct(m: Machine, cls: Any, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value | None:
    """A new instance, or None if the class is not one that can be compiled."""
    if cls is complex:
        raise m.refuse(*_COMPLEX)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        given = _bind_fields(m, cls, *args, **keywords)
        defaults = {name: _default(m, cls._field_defaults, name, x) for name, x in cls._field_defaults.items()}
        return Tuple(cls, tuple(_for_field(m, cls, name, (defaults | given)[name]) for name in cls._fields))
    if cls is SimpleNamespace and not args:
        return m.new_object(cls, Record.of(cls, dict(keywords)))
    if not is_plain_class(cls) or cls.__new__ is not object.__new__:
        return None
    instance = m.new_object(cls, Record.of(cls, {}))
    if initialiser := special_method(m, instance, "__init__"):
        m.call(initialiser, *args, **keywords)
    else:
        _initialise(m, instance, Static(cls), *args, **keywords)
    return m.contents(instance) if _is_frozen(cls) else instance


@implements(dataclasses.replace)
def _replace_fields(m: Machine, original: Value, /, **changes: Value) -> Value:
    cls: Any = class_of(original)
    kept = {field.name: get_attribute(m, original, field.name) for field in dataclasses.fields(cls) if field.init}
    result: Value = m.call(Static(cls), **kept | changes)
    return result


@method(tuple, "_replace")
def _replace_items(m: Machine, original: Tuple, /, **changes: Value) -> Value:
    result: Value = m.call(
        Static(original.tag), **dict(zip(original.tag._fields, original.parts, strict=True)) | changes
    )
    return result
