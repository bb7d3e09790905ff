"""Calls of pure functions on values that are known while tracing. Python itself makes them, and they leave no terms.

`object_of` gives the real object for a known value, and `value_of` takes a result back. Whatever is known came from
the source, or from an input that is part of the kernel's signature, so a change to it compiles again.

A function is pure only if this module says so, and an object is known only if it cannot change. A clock, a file or a
library's mutable object is therefore never frozen into a kernel.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import inspect
import itertools
import math
import operator
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from fractions import Fraction
from pathlib import PurePath
from types import ModuleType
from typing import Any, TypeGuard

from satgrad.frontend.core import dtypes, flow
from satgrad.frontend.core.known import FixInputs, try_to_know
from satgrad.frontend.core.library import METHODS, intrinsic
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.provenance import is_from_library
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Native,
    Object,
    OneShot,
    Range,
    Record,
    Scalar,
    Slice,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    View,
    nested,
    options_of,
    tuple_of,
)
from satgrad.frontend.datamodel import native_types
from satgrad.frontend.datamodel.native_types import Members, Proxy, is_immutable
from satgrad.terms.hosts import module_of
from satgrad.terms.types import REAL

_MOST_ITEMS = 10_000  # Of a result, since each item is compiled by itself.
_PURE_BUILT_INS = "abs ascii bin bytes chr divmod float format hash hex int len oct ord pow repr round str"
_NOT_PURE = {"purge", "call", "setitem", "delitem", "tee"}
_NOT_PURE |= {name for name in operator.__all__ if name.startswith("i") and hasattr(operator, f"__{name[1:]}__")}
_NOT_PURE |= {"iand", "ior"}
# By module, the pure functions. None stands for all the public ones.
_PURE: dict[str, str | None] = {
    **dict.fromkeys(("math", "re", "textwrap", "operator", "itertools", "unicodedata")),
    **dict.fromkeys(("posixpath", "ntpath"), "join split splitext basename dirname normpath isabs commonprefix"),
    "ast": "literal_eval",
    "bisect": "bisect_left bisect_right",
    "builtins": _PURE_BUILT_INS,
    "dataclasses": "fields is_dataclass",
    "fnmatch": "fnmatchcase",
    "inspect": "isclass",
    "json": "loads dumps",
    "string": "capwords",
    "struct": "pack unpack calcsize",
    "typing": "get_args get_origin",
}
# These look at a class, and do not call it.
_INSPECT_CLASSES = {"dataclasses", "inspect", "typing"}


class Unknown(Exception):
    """Raised for a value that only the run can tell, and for an object that no value can stand for."""


@functools.cache
def _pure_functions(name: str) -> frozenset[Any]:
    if name not in _PURE:
        return frozenset()
    module, listed = importlib.import_module(name), _PURE[name]
    names = listed.split() if listed else {*getattr(module, "__all__", dir(module))} - _NOT_PURE
    found = (getattr(module, x) for x in names if not x.startswith("_"))
    is_iterator = name == "itertools"
    return frozenset(x for x in found if callable(x) and (listed or is_iterator or not isinstance(x, type)))


def is_pure(function: Any) -> bool:
    """Whether a call of it changes nothing, and its result depends only on its arguments."""
    if not (inspect.isroutine(function) or isinstance(function, type)):
        return False
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        is_about_files = issubclass(cls, PurePath) and not hasattr(PurePath, function.__name__)
        is_users = inspect.ismethod(function) and not is_from_library(function)
        return cls is not object and is_immutable(cls) and not (is_about_files or is_users)
    if isinstance(function, type) and issubclass(function, Fraction | timedelta | PurePath):
        return is_immutable(function)
    if function in (builtins.issubclass, str.maketrans, bytes.maketrans):
        return True
    home = module_of(function).lstrip("_").replace("genericpath", "posixpath")
    return home in sys.modules and is_from_library(function) and function in _pure_functions(home)


class _Conversion:
    """Values as real objects, and real objects as values. A container that goes both ways comes back as itself."""

    def __init__(self, tracer: Tracer, takes_classes: bool = False) -> None:
        self.tracer, self.takes_classes = tracer, takes_classes
        self.originals: dict[int, tuple[Any, Value]] = {}  # By the identity of the real container.
        self.path: list[Value] = []

    def object_of(self, value: Value) -> Any:
        match value:
            case Static(obj):
                is_class = isinstance(obj, type) and (self.takes_classes or module_of(obj) == "builtins")
                if is_immutable(type(obj)) or is_class or is_pure(obj):
                    return obj
            case Scalar(node, python, narrow) if node.is_constant and not isinstance(value, Mixed):
                return node.value if python else dtypes.restored(node.value, narrow or dtypes.WIDE[node.type])
            case Text(tag=function, parts=parts):
                return function(*(x.obj if _is_printable(x) else self.object_of(x) for x in parts))
            case Range(parts=parts) | Slice(parts=parts):
                return (range if isinstance(value, Range) else slice)(*map(self.object_of, parts))
            case View(tag=listing, parts=(source,)) if not isinstance(value, Proxy):
                return getattr(self.object_of(source), listing.__name__.removeprefix("_"))()
            case Object() | Tuple() | Record() if value not in self.path:
                self.path += [value] * isinstance(value, Object)
                obj = self._container(self.tracer.contents(value))
                del self.path[len(self.path) - isinstance(value, Object) :]
                if not isinstance(obj, tuple):
                    self.originals[id(obj)] = obj, value
                return obj
        raise Unknown

    def _container(self, contents: Value) -> Any:
        if isinstance(contents, Tuple) and contents.tag in (tuple, list):
            return contents.tag(map(self.object_of, contents.parts))
        if isinstance(contents, Record) and contents.owner in (dict, OrderedDict, Counter, set):
            if not all(map(_is_known_key, contents.tag.keys)):
                raise Unknown
            return native_types.restored(*contents.tag, list(map(self.object_of, contents.parts)))
        raise Unknown

    def value_of(self, obj: Any) -> Value:
        tracer, cls = self.tracer, type(obj)
        if isinstance(obj, Value):
            return obj
        if id(obj) in self.originals:
            return self.originals[id(obj)][1]
        if cls is range and all(abs(end) < 2**63 for end in (obj.start, obj.stop, obj.step)):
            return Range(None, tuple(map(tracer.scalar, (obj.start, obj.stop, obj.step))))
        if is_immutable(cls) or (self.takes_classes and isinstance(obj, type)):
            return native_types.constant(tracer, obj)
        if cls in (list, dict, set, tuple) and len(obj) <= _MOST_ITEMS:
            if cls is tuple:
                return tuple_of(map(self.value_of, obj))
            if cls is list:
                contents: Value = Tuple(list, tuple(map(self.value_of, obj)))
            elif cls is dict:
                contents = Record.of(dict, {key: self.value_of(item) for key, item in obj.items()})
            else:
                contents = Members.of(obj).record
            self.originals[id(obj)] = obj, tracer.new_object(cls, contents)
            return self.originals[id(obj)][1]
        raise Unknown

    def result_of(self, obj: Any) -> Value:
        """Like `value_of`, but an iterator is run to its end. That needs operands that cannot change meanwhile."""
        if not isinstance(obj, Iterator):
            return self.value_of(obj)
        try:
            items = [] if self.originals else list(itertools.islice(obj, _MOST_ITEMS + 1))
        except Exception:  # The program may not have gone so far.
            raise Unknown from None
        if self.originals:
            raise Unknown
        return OneShot("generator", (self.value_of(tuple(items)),))


def _is_printable(value: Value) -> TypeGuard[Static]:
    """A user's subclass of `str` or `int` is trusted to give the same text each time."""
    return isinstance(value, Static) and isinstance(value.obj, str | int)


def _is_known_key(key: Any) -> bool:
    return all(map(_is_known_key, key)) if type(key) is tuple else is_immutable(type(key))


def object_of(tracer: Tracer, value: Value) -> Any:
    """The real object that a value stands for. Raises `Unknown` unless all of it is known."""
    return _Conversion(tracer).object_of(value)


def value_of(tracer: Tracer, obj: Any) -> Value:
    """The value of a new object, which may have values among its parts."""
    return _Conversion(tracer).value_of(obj)


def key_value(tracer: Tracer, key: Any) -> Value:
    """The value of a dict's key, or of a member of a set."""
    if isinstance(key, tuple) and (type(key) is tuple or hasattr(key, "_fields")):
        return Tuple(type(key), tuple(key_value(tracer, part) for part in tuple.__iter__(key)))
    return native_types.constant(tracer, key)


def thrown(tracer: Tracer, error: Exception) -> Exception:
    """For `raise thrown(...)`: the program raises what Python has just raised."""
    cls = type(error)
    try:
        cls("")
    except TypeError:
        return tracer.refuse(f"this raises a `{cls.__name__}`: {error}", "test for that outside the compiled function")
    return tracer.throw(cls, str(error.args[0] if len(error.args) == 1 else error))


def folded(
    tracer: Tracer, function: Callable[..., Any], args: Sequence[Value], keywords: Mapping[str, Value] | None = None
) -> Value | None:
    """The result of a pure function, or None unless its arguments are known and a value can stand for it."""
    takes_classes = function in (issubclass, operator.getitem, operator.or_) or module_of(function) in _INSPECT_CLASSES
    conversion = _Conversion(tracer, takes_classes)
    try:
        given = [conversion.object_of(arg) for arg in args]
        named = {name: conversion.object_of(arg) for name, arg in (keywords or {}).items()}
        if not takes_classes and any(isinstance(x, type) and not is_pure(x) for x in (*given, *named.values())):
            return None
        result = function(*given, **named)
    except Unknown:
        return None
    except Exception as error:
        raise thrown(tracer, error) from None
    with contextlib.suppress(Unknown):
        return conversion.result_of(result)
    return None


def is_data(value: Value) -> bool:
    """Whether it is a known object, such as a string or a fraction, on which only Python can compute."""
    return isinstance(value, Static) and value != NONE and is_immutable(type(value.obj))


def try_to_know_all(tracer: Tracer, values: Sequence[Value]) -> None:
    """Ask for another trace, if the integers in some values would then be known.

    An argument is compiled in only to complete a string. Otherwise each new value of it would compile again.
    """
    for value in values:
        with contextlib.suppress(*[FixInputs] * (not isinstance(value, Text))):
            for part in nested(value):
                if isinstance(part, Scalar) and part.node.type is not REAL:
                    try_to_know(tracer, part.node)


def _is_known(tracer: Tracer, value: Value) -> bool:
    """Whether it is known on each path."""
    with contextlib.suppress(Unknown):
        object_of(tracer, tuple_of(options_of(value)))
        return True
    return False


def _folded_or_refused(tracer: Tracer, function: Any, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if result := folded(tracer, function, args, keywords):
        return result
    raise tracer.refuse(f"what `{function.__name__}` gives here cannot be compiled", "compute it outside")


def call(
    tracer: Tracer, function: Any, args: Sequence[Value], keywords: Mapping[str, Value], has_handler: bool
) -> Value | None:
    """The result of a call that Python can make now, or None. A handler comes first, where it knows the operands."""
    operands = (*args, *keywords.values())
    if has_handler and (not any(map(is_data, operands)) or module_of(function) == "itertools"):
        return None
    if not is_pure(function):
        return None
    is_choice = not has_handler and any(isinstance(x, Union) for x in args)
    if is_choice and all(map(functools.partial(_is_known, tracer), operands)):
        return flow.each(tracer, lambda *chosen: _folded_or_refused(tracer, function, chosen, keywords), *args)
    if (result := folded(tracer, function, args, keywords)) is None and not has_handler:
        try_to_know_all(tracer, operands)
    return result


def _method(cls: type, name: str, tracer: Tracer, /, *args: Value, **keywords: Value) -> Value:
    if result := folded(tracer, lambda own, *a, **k: getattr(own, name)(*a, **k), args, keywords):
        return result
    try_to_know_all(tracer, (*args, *keywords.values()))
    raise tracer.refuse(f"`{cls.__name__}.{name}` is given what only the run can tell", "make it a constant")


# The instances of these classes may be values other than `Static`, which have no attributes of their own.
for _class in (str, int, float, range):
    for _name, _found in vars(_class).items():
        if not _name.startswith("_") and inspect.isroutine(_found):
            METHODS.setdefault((_class, _name), Native(_name, functools.partial(_method, _class, _name)))


class _Unordered:
    """Stands for a part of a key that is not known, and that the sort may never look at."""

    def _compared(self, other: object) -> bool:
        raise Unknown

    __eq__ = __lt__ = __gt__ = _compared
    __hash__ = object.__hash__


@intrinsic
def sorted_if_known(tracer: Tracer, items: Value, keys: Value, reverse: Value) -> Value:
    """A new list of the items in the order of their keys, if what is known of the keys decides that. Else None."""

    def known(key: Value) -> Any:
        if isinstance(key, Tuple) and key.tag is tuple:
            return tuple(map(known, key.parts))
        with contextlib.suppress(Unknown):
            obj = object_of(tracer, key)
            return _Unordered() if isinstance(obj, float) and math.isnan(obj) else obj
        return _Unordered()

    listed, compared = tracer.contents(items), tracer.contents(keys)
    if not (isinstance(listed, Tuple) and isinstance(compared, Tuple)):
        return NONE
    real = list(map(known, compared.parts))
    try:
        order = sorted(range(len(real)), key=real.__getitem__, reverse=object_of(tracer, reverse))
    except Unknown:
        return NONE
    except TypeError as error:
        raise thrown(tracer, error) from None
    return tracer.new_object(list, Tuple(list, tuple(listed.parts[k] for k in order)))
