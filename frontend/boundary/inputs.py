"""Taking Python objects apart into a kernel's inputs.

The numbers and arrays in an object are its *leaves*, which are passed to the kernel. All the rest is its
*signature*, a hashable tree by which the dispatcher finds a kernel that is already compiled. For example, `{"a":
1.5, "b": np.ones(3)}` has two leaves, and its signature records a dict with these keys, a float, and a float64 array
with one axis.

This runs at every call, so it is written for speed. The classes of libraries are described by `core/stand_ins.py`.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import gc
import inspect
import logging
import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.core import advice, dtypes, stand_ins
from satgrad.frontend.core.provenance import installed_package, is_from_library, is_library_name, is_plain_class
from satgrad.frontend.core.streams import Stream, words_without_waiting
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Bound,
    Closure,
    DynamicList,
    Foreign,
    FunctionTraits,
    Generator,
    Handle,
    HandleTag,
    Method,
    OpaqueCode,
    Reabstracted,
    Record,
    Slice,
    Static,
    Tuple,
    Witnessed,
    Wrapped,
)
from satgrad.frontend.datamodel import native_types
from satgrad.frontend.source import copies
from satgrad.frontend.source.namespaces import NAMESPACES, namespace_for
from satgrad.frontend.source.variables import ATTRIBUTE, CELL, Variable, outermost_name
from satgrad.rules.dsl.ruleset import Rules
from satgrad.terms.addresses import address_of_cfunc
from satgrad.terms.hosts import module_of
from satgrad.terms.support.errors import LimitError
from satgrad.terms.support.registry import (
    ATTACHED,
    KNOWN_BY_NAME,
    MATERIALIZATIONS,
    REGISTERED,
    FunctionValue,
    Opaque,
    PrimitiveFunction,
    Replayable,
    Thunked,
    Transformed,
)
from satgrad.terms.types import BOOL, INT, REAL

# A signature is one of these classes, (ARRAY, dtype, rank, is C-ordered), (NO_AXES, class), (Static, value),
# (Handle, tag, place), (Foreign, description, remedy), (CYCLE, code), or
# (a class of compound, its tag, *its parts' signatures).
Signature = Any
ARRAY, NO_AXES, CYCLE = "array", "no axes", "cycle"
NUMBERS = {float: REAL, int: INT, bool: BOOL} | {cls: dtypes.element_of(np.dtype(cls)) for cls in dtypes.CLASSES}
_DTYPES = frozenset(np.dtype(cls).newbyteorder() for cls in dtypes.CLASSES) | frozenset(map(np.dtype, dtypes.CLASSES))
_CONSTANTS = (
    *(str, bytes, type(None), type(...), enum.Enum, type, ModuleType, frozenset),
    *(np.ufunc, np.dtype, type(np.sum), Rules, PrimitiveFunction, native_types.CACHED_FUNCTION),
    *native_types.DESCRIPTORS,
)
_DESCRIPTORS: dict[type, tuple[str, ...]] = {
    property: ("fget", "fset"),
    functools.cached_property: ("func", "attrname"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    inspect.Signature: ("parameters", "return_annotation"),
    inspect.Parameter: native_types.PARAMETER_FIELDS,
}
_UNDER_ERRSTATE = getattr(np.errstate()(len), "__code__", None)
_MOST_CONTAINERS = 2000  # Within one instance of a package's class.
_SPRAWLING = weakref.WeakValueDictionary[int, Any]()  # The instances that have more.
_DEEPEST = 90  # A type is cached as text, in which Python can parse 200 nested brackets.
_CIRCLE = Foreign, "an object that contains itself", "pass its numbers and arrays without the circle"
ALL_READ: frozenset[int] = frozenset()
_LONGEST_SPLIT_LIST = 32  # A longer list of floats is one leaf.


@dataclass(frozen=True)
class Unnoticed:
    """A number in a signature that the tracer needs, and that comparisons pass over."""

    number: int = field(compare=False)


class Inputs:
    """Gathers the leaves of objects as it describes them."""

    __slots__ = ("call", "containers", "leaves", "made", "path", "unread")

    def __init__(self, unread: frozenset[int] = ALL_READ) -> None:
        """`unread` are the places among the containers of lists to describe as empty (Note [Unread lists]), and the
        complements `~place` of those of containers to leave to Python.
        """
        self.unread = unread
        self.leaves: list[Any] = []
        self.containers: list[Any] = []  # The lists, dicts and instances met, and the objects of handles, in order.
        self.path: dict[int, Any] = {}  # The objects that are being described; each function with its code.
        self.made: dict[object, Any] = {}  # The new objects that the call's results refer to more than once.

    def describe_call(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Signature, ...]:
        describe, self.call = self.describe, (function, args, keywords)
        if not keywords:
            return (), describe(function), *map(describe, args)
        return tuple(keywords), describe(function), *map(describe, args), *map(describe, keywords.values())

    def describe(self, obj: Any) -> Signature:
        kind: Any = type(obj)
        if kind is np.ndarray and obj.ndim and obj.dtype in _DTYPES:
            self.leaves.append(obj)
            return ARRAY, obj.dtype, obj.ndim, obj.flags.c_contiguous
        if kind in NUMBERS and (kind is not int or -(2**63) <= obj < 2**63):
            self.leaves.append(obj)
            return kind
        signature = describer(kind)(self, obj)
        if type(signature) is tuple and signature[0] is Foreign and signature is not _CIRCLE and kind is not Foreign:
            return self.handle(obj, *signature[1:])
        return signature

    def handle(self, obj: Any, description: str, remedy: str) -> Signature:
        """Describe an object that stays in Python."""
        if (
            REGISTERED
            and callable(obj)
            and isinstance(obj, Hashable)
            and (record := REGISTERED.get(obj))
            and id(record) not in self.path
        ):
            return _function_value(self, record)
        self.containers.append(obj)
        return Handle, HandleTag(type(obj), description, remedy), Unnoticed(len(self.containers) - 1)

    def forget(self, leaves: int, containers: int) -> None:
        """Keep only so many of each."""
        del self.leaves[leaves:], self.containers[containers:]

    def is_left(self, container: Any) -> bool:
        """Whether the next container is to be left to Python, although it could be described."""
        return ~len(self.containers) in self.unread

    def compound(self, obj: Any, kind: type, tag: object, parts: Sequence[Any]) -> Signature:
        if parts and id(obj) in self.path:
            return self.cycle(obj.__code__, id(obj)) if kind is Closure else _CIRCLE
        if kind is Record or tag is list:
            if self.is_left(obj):
                return self.handle(obj, *advice.for_left(type(obj)))
            self.containers.append(obj)
        if not parts:
            return kind, tag
        if len(self.path) > _DEEPEST:
            raise LimitError(f"an argument or a global is nested more than {_DEEPEST} deep", "flatten it into lists")
        self.path[id(obj)] = obj.__code__ if kind is Closure else None
        signature = kind, tag, *map(self.describe, parts)
        self.path.popitem()
        return signature

    def record(self, obj: Any, owner: type, items: dict[Any, Any]) -> Signature:
        """Describe an object as an instance of a class, with these fields."""
        return self.compound(obj, Record, (owner, tuple(items)), list(items.values()))

    def cycle(self, code: Any, *identities: int) -> Signature:
        """The signature of a function that refers to itself. It names the innermost function being described that
        has this code.
        """
        innermost = next((key for key in reversed(self.path) if self.path[key] == code), None)
        return (CYCLE, code) if innermost in identities else _CIRCLE


class TracedInputs(Inputs):
    """The inputs of a call that is being traced. The containers to leave to Python are known by their identities."""

    def __init__(self, unread: frozenset[int], left: Collection[int]) -> None:
        super().__init__(unread)
        self._left, self.left_places, self.handle_places = left, frozenset[int](), set[int]()

    def handle(self, obj: Any, description: str, remedy: str) -> Signature:
        signature = super().handle(obj, description, remedy)
        self.handle_places.update([signature[2].number] if signature[0] is Handle else ())
        return signature

    def forget(self, leaves: int, containers: int) -> None:
        super().forget(leaves, containers)
        self.handle_places = {place for place in self.handle_places if place < containers}
        self.left_places = frozenset(place for place in self.left_places if ~place < containers)

    def is_left(self, container: Any) -> bool:
        if id(container) in self._left:
            self.left_places |= {~len(self.containers)}
        return id(container) in self._left


def leaf_count(obj: Any) -> int:
    inputs = Inputs()
    inputs.describe(obj)
    return len(inputs.leaves)


def _captured(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _only_quietens(decorated: FunctionType) -> bool:
    """Whether `@np.errstate(...)` on a function does no more than decide on warnings, which kernels never give."""
    settings = inspect.getclosurevars(decorated).nonlocals.get("self")
    return isinstance(settings, np.errstate) and set(settings(np.geterr)().values()) <= {"ignore", "warn"}


def _function(inputs: Inputs, f: FunctionType) -> Signature:
    namespace = f.__globals__
    if f in KNOWN_BY_NAME:
        return Static, Static(f)
    if id(namespace) not in NAMESPACES:
        if f.__code__ is _UNDER_ERRSTATE and _only_quietens(f):
            return inputs.describe(vars(f)["__wrapped__"])
        if is_library_name(namespace.get("__name__") or ""):
            return Static, Static(f)
    if f.__dict__ and (attached := f.__dict__.get(ATTACHED)) and attached.original is f:
        return _function_value(inputs, attached)
    return _closure(inputs, f)


def _function_value(inputs: Inputs, value: FunctionValue) -> Signature:
    original = value.original
    is_python = type(original) is FunctionType and not is_from_library(original)
    identity = original.__code__ if is_python else id(original)
    if id(value) in inputs.path:
        return inputs.cycle(identity, id(value), id(original))
    inputs.path[id(value)] = identity
    if is_python and getattr(original, ATTACHED, None) is value:
        plain = _closure(inputs, original)
    else:
        plain = _opaque(inputs, value.code or original) or inputs.describe(original)
    entries = [entry.get(kind) for entry in value.witnesses.values() for kind in ("jvp", "vjp")]
    others = list(map(inputs.describe, (value.given_transpose, *entries)))
    inputs.path.popitem()
    if plain[0] is Static and REGISTERED.get(original) is value:
        plain = Static, Static(Unregistered(original))
    return Witnessed, FunctionTraits(tuple(value.witnesses), value.is_closed, value.is_linear, identity), plain, *others


class Unregistered(NamedTuple):
    """A library's function itself, without the derivatives that a user gave it."""

    function: Any


def _opaque(inputs: Inputs, function: Any) -> Signature | None:
    if type(function).__name__ == "CFunc":
        pointer, name = function.ctypes, function.__name__
        if {pointer.restype, *pointer.argtypes} != {ctypes.c_double}:
            return Foreign, f"the cfunc `{name}`, whose types are not all float64,", "give it only float64 types"
        function = Opaque(name, len(pointer.argtypes), float, address_of_cfunc(function))
    if not isinstance(function, Opaque):
        return None
    return OpaqueCode, function._replace(address=0), inputs.describe(function.address)


def _known_if_flag(default: Any) -> Any:
    return Static(default) if type(default) is bool else default


def _variable(inputs: Inputs, holder: Any, name: str) -> Any:
    """One object for each variable, so that two functions which share a cell are seen to."""
    return inputs.made.setdefault((id(holder), name), Variable(holder, name))


def _closure(inputs: Inputs, f: FunctionType) -> Signature:
    namespace, copied = NAMESPACES.get(id(f.__globals__)), []
    if namespace is None:
        namespace = namespace_for(copies.namespace_of(f))  # See Note [Copied globals].
        copied = [f.__globals__[name] for name in namespace.names.get(copies.CAPTURED, ())]
    if namespace.unreadable and (error := namespace.unreadable.get((f.__code__, f.__code__.co_filename))):
        return inputs.handle(f, f"{error.cause} ({error.position}), so it", error.remedy)
    if not (f.__closure__ or f.__defaults__ or f.__kwdefaults__ or copied or namespace.watched):
        return Closure, (f.__code__, namespace, 0, ())
    defaults, keywords = f.__defaults__ or (), f.__kwdefaults__ or {}
    captures = list(map(_captured, f.__closure__ or ()))
    # A flag that is left to its default is compiled in, so that what it turns off is never traced.
    if defaults:
        defaults = tuple(map(_known_if_flag, defaults))
    if keywords:
        keywords = {name: _known_if_flag(x) for name, x in keywords.items()}
    if watched := namespace.watched:  # See Note [Outer variables].
        code = f.__code__
        for place, (name, cell) in enumerate(zip(code.co_freevars, f.__closure__ or (), strict=True)):
            if name in watched.get(outermost_name(code), ()):
                captures[place] = _variable(inputs, cell, CELL)
        keywords = keywords | {ATTRIBUTE + name: _variable(inputs, f, name) for name in watched.get(code, ())}
    parts = [*captures, *copied, *defaults, *keywords.values()]
    return inputs.compound(f, Closure, (f.__code__, namespace, len(defaults), tuple(keywords)), parts)


def _array(inputs: Inputs, array: Any) -> Signature:
    if array.dtype not in _DTYPES:
        return Foreign, f"NumPy data of dtype {array.dtype}", dtypes.remedy_for(array.dtype)
    if array.ndim:
        return inputs.describe(np.asarray(array))
    number = inputs.describe(array[()])
    return (NO_AXES, number) if isinstance(array, np.ndarray) else number


def _instance_of_package(inputs: Inputs, obj: Any) -> Signature:
    """One that leads to very many others, as a registry of units or a figure does, stays in Python."""
    if _SPRAWLING.get(id(obj)) is not obj:
        leaves, containers = len(inputs.leaves), len(inputs.containers)
        signature = inputs.record(obj, type(obj), attributes(obj))
        if len(inputs.containers) - containers <= _MOST_CONTAINERS:
            return signature
        inputs.forget(leaves, containers)
        with contextlib.suppress(TypeError):
            _SPRAWLING[id(obj)] = obj
    return inputs.handle(obj, *advice.for_left(type(obj)))


def _stream(inputs: Inputs, stream: Stream) -> Signature:
    inputs.leaves.append(stream)
    return ARRAY, stream.dtype, 1, True


def _generator(inputs: Inputs, generator: np.random.Generator) -> Signature:
    bits = generator.bit_generator
    if type(bits) is not np.random.PCG64:
        return Foreign, f"a generator that draws from `{type(bits).__name__}`", "make it with `np.random.default_rng`"
    met = (x for x in inputs.leaves if isinstance(x, Stream) and x.generator and x.generator.bit_generator is bits)
    if (stream := next(met, None)) is None:
        stream = Stream.of(words_without_waiting(generator), generator)
    return Generator, None, _stream(inputs, stream)


def _callable(inputs: Inputs, function: Any) -> Signature:
    entry = stand_ins.for_class(type(getattr(function, "__self__", None)))
    if entry and entry.call_method:
        return inputs.compound(function, Bound, (), (Static(entry.call_method), function.__self__, function.__name__))
    if type(function) is MethodType:
        return inputs.compound(function, Bound, (), (function.__func__, function.__self__))
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType | type | np.ufunc) or native_types.is_immutable(type(owner)):
        return Static, Static(function)
    return inputs.compound(function, Bound, (), (Static(Method(function.__name__)), owner))


class _Keys(tuple[Any, ...]):
    """A dict's keys, compared so as to tell 1 from 1.0 and 0.0 from -0.0, since a program can tell them apart."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def _dict(inputs: Inputs, items: dict[Any, Any]) -> Signature:
    keys = tuple(items) if {str}.issuperset(map(type, items)) else _Keys(items)
    return inputs.compound(items, Record, (dict, keys), list(items.values()))


def _mapping(inputs: Inputs, mapping: dict[Any, Any]) -> Signature:
    if getattr(mapping, "__dict__", None) is mapping:
        return Foreign, "a dict that is its own `__dict__`", "give its class a `__getattr__` instead"
    stored = native_types.stored_in(mapping)
    return inputs.compound(mapping, Record, (type(mapping), _Keys(stored)), list(stored.values()))


def _proxy(inputs: Inputs, proxy: MappingProxyType[Any, Any]) -> Signature:
    (mapping,) = gc.get_referents(proxy)  # The program may reach the same mapping in another way, and change it.
    if type(mapping) not in (dict, OrderedDict):
        return Foreign, f"a proxy of a `{type(mapping).__name__}`", "pass `dict` of it"
    return inputs.compound(proxy, native_types.Proxy, native_types.proxied, [mapping])


def _set(inputs: Inputs, members: set[Any]) -> Signature:
    inputs.containers.append(members)
    return Record, (set, native_types.Members.of(members)), *[(Static, NONE)] * len(members)


class _Queued(list[Any]):
    """The items of a deque, as a list that passes on how it is refilled."""

    def __init__(self, queue: deque[Any]) -> None:
        super().__init__(queue)
        self.queue = queue

    def clear(self) -> None:
        self.queue.clear()

    def extend(self, items: Iterable[Any]) -> None:
        self.queue.extend(items)


def _deque(inputs: Inputs, queue: deque[Any]) -> Signature:
    """One with a `maxlen` must be a full delay line. As a history, it would need a new kernel at each call."""
    is_line = len(queue) == queue.maxlen and all(isinstance(item, float | np.ndarray) for item in queue)
    if queue.maxlen is not None and not is_line:
        return Foreign, "a `deque` with a `maxlen`, which is not full of floats or arrays,", "fill it with zeros first"
    return inputs.record(queue, deque, {"_items": _Queued(queue), "maxlen": Static(queue.maxlen)})


def _immutable(inputs: Inputs, obj: Any) -> Signature:
    try:
        hash(obj)
    except TypeError:  # A type hint may hold anything.
        return Foreign, *advice.for_class(type(obj))
    return Static, Static(obj)


def attributes(obj: Any) -> dict[str, Any]:
    """The stored fields of an instance, from its slots and its `__dict__`."""
    slots = (name for cls in type(obj).__mro__ for name in cls.__dict__.get("__slots__", ()))
    stored = {name: getattr(obj, name) for name in slots if not name.startswith("__") and hasattr(obj, name)}
    return stored | getattr(obj, "__dict__", {})


def _replayable(inputs: Inputs, linear_map: Replayable) -> Signature:
    if not linear_map.has_same_globals():
        return Foreign, "a linear map whose function's globals have changed since it was made", "call it from Python"
    if linear_map.has_called_python:
        return Foreign, "a linear map whose function leaves some work to Python", "call it from Python"
    inputs.leaves += [leaf.copy() if isinstance(leaf, Stream) else leaf for leaf in linear_map.leaves]
    inputs.containers += [object() for _ in linear_map.containers]  # The originals may have changed since.
    return linear_map.signature


def _sequence(inputs: Inputs, sequence: Any) -> Signature:
    if inputs.unread and isinstance(sequence, list) and len(inputs.containers) in inputs.unread:
        return inputs.compound(sequence, Tuple, list, ())
    is_long = len(sequence) > _LONGEST_SPLIT_LIST and isinstance(sequence, list)
    if is_long and not inputs.is_left(sequence) and set(map(type, sequence)) in ({float}, {np.float64}):
        inputs.containers.append(sequence)
        return DynamicList, type(sequence[0]) is float, inputs.describe(np.array(sequence))
    if type(sequence) is _Queued:
        return inputs.compound(sequence, Tuple, list, sequence)
    stored = sequence if type(sequence) in (list, tuple) else tuple.__getitem__(sequence, slice(None))
    return inputs.compound(sequence, Tuple, type(sequence), stored)


def _partial(inputs: Inputs, partial: functools.partial[Any]) -> Signature:
    parts = partial.func, *partial.args, *partial.keywords.values()
    return inputs.compound(partial, Bound, tuple(partial.keywords), parts)


_BY_CLASS: dict[type, Callable[[Inputs, Any], Signature]] = {
    **dict.fromkeys((MethodType, BuiltinFunctionType, type(np.random.seed)), _callable),
    np.random.Generator: _generator,
    Stream: _stream,
    Foreign: lambda inputs, unusable: (Foreign, unusable.description, unusable.remedy),
    Static: lambda inputs, value: (Static, value),
    dict: _dict,
    Variable: lambda inputs, variable: inputs.record(variable, Variable, variable.contents),
    range: lambda inputs, r: (Static, Static(r), r.start, r.stop, r.step),  # Equal ranges may have different ends.
    set: _set,
    deque: _deque,
    _Queued: _sequence,
    MappingProxyType: _proxy,
    slice: lambda inputs, s: inputs.compound(s, Slice, None, (s.start, s.stop, s.step)),
    functools.partial: _partial,
}
if sys.version_info >= (3, 14):
    _BY_CLASS[type(functools.Placeholder)] = lambda inputs, placeholder: (Static, Static(placeholder))


@functools.lru_cache(maxsize=1024)  # A class keeps its module's data alive.
def describer(kind: type) -> Callable[[Inputs, Any], Signature]:
    """The function that describes the instances of a class."""
    if kind is FunctionType:
        return _function
    if kind in MATERIALIZATIONS:
        return lambda inputs, obj: inputs.record(obj, kind, dict(MATERIALIZATIONS[kind].split(obj)))
    if issubclass(kind, FunctionValue):
        return _function_value
    if kind.__name__ == "CFunc":
        return lambda inputs, f: _function_value(inputs, REGISTERED.get(f) or FunctionValue(f))
    if issubclass(kind, Replayable):
        return _replayable
    if issubclass(kind, Thunked):
        return lambda inputs, t: inputs.compound(t, Reabstracted, t.convention, (t.function, t.detail))
    if kind in _BY_CLASS:
        return _BY_CLASS[kind]
    if kind is int or issubclass(kind, _CONSTANTS) or issubclass(kind, logging.Logger):
        return lambda inputs, obj: (Static, Static(obj))
    if kind in (np.ndarray, np.memmap) or (issubclass(kind, np.number) and is_from_library(kind)):
        return _array
    if kind is list or issubclass(kind, tuple):
        return _sequence
    if kind in _DESCRIPTORS:
        names = _DESCRIPTORS[kind]
        return lambda inputs, d: inputs.compound(d, Record, (kind, names), [getattr(d, name) for name in names])
    if issubclass(kind, Transformed):
        return lambda inputs, t: (Wrapped, t.transformation, *map(inputs.describe, (t.function, *t.others)))
    if entry := stand_ins.for_class(kind):
        return entry.describe
    if native_types.mapping_base(kind):
        return _mapping
    if native_types.is_immutable(kind):
        return _immutable
    if is_plain_class(kind) and installed_package(module_of(kind)):
        return _instance_of_package
    if is_plain_class(kind):
        return lambda inputs, obj: inputs.record(obj, kind, attributes(obj))
    refusal = Foreign, *advice.for_class(kind)
    return lambda inputs, obj: refusal
