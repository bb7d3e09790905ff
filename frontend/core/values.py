"""What Python's objects are while a function is traced: a structure that is known, with terms at its leaves.

A number is a `Scalar`, which holds a term. An object that is the same on every run is a `Static`. Everything else is
a `Compound` of further values. Values never change: a mutable object holds a `Ref` to a `Cell`, and the tracer's
heap says what that cell contains at this point of the program. Where only the run can tell which of several values a
variable holds, it is a `Union`. None of this survives in the terms, which see only the numbers and the buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, Self

import numpy as np

from satgrad.frontend.source.definitions import Definition
from satgrad.terms.program import Node, stamp
from satgrad.terms.support.errors import Fault, Position, UnsupportedError
from satgrad.terms.support.registry import Indices, Opaque, Transformation
from satgrad.terms.types import Type

Narrow = type | None  # A NumPy scalar class other than float64, int64 and bool. See Note [Narrow numbers].


@dataclass(eq=False)
class Arrival:
    """One of the caller's objects."""

    obj: Any


@dataclass(eq=False)
class Cell:
    """Something that can be written: a buffer, the effect token, a variable, or an object's contents."""

    type: Type | None = None  # That of its term; None if it holds a value instead.
    name: str | None = None
    ambient: bool = False  # Whether all functions share it, as they do an input of the kernel or the effect token.
    stamp: int = field(default_factory=stamp)
    narrow: Narrow = None  # That of a buffer's elements.
    is_stream: bool = False  # See Note [Streams].
    origin: Position | Arrival | None = None  # Of an object: the line that made it, or the input that it is.

    def similar(self) -> Cell:
        """A new cell for contents of the same type."""
        return Cell(self.type, self.name, narrow=self.narrow, is_stream=self.is_stream, origin=self.origin)


class Value:
    __slots__ = ()

    @property
    def kind(self) -> object:
        """Values of one kind can share a slot; others meet as a `Union`."""
        return Scalar

    def settled(self, tracer: Any) -> Value:
        """This value in a structure that can be kept: an array expression is computed."""
        return self


@dataclass(frozen=True, slots=True)
class Scalar(Value):
    """A number, with what Python knows of its class."""

    node: Node
    python: bool = True  # Python's numbers raise where NumPy's give inf or NaN.
    narrow: Narrow = None
    origins: frozenset[object] = frozenset()  # See Note [Arrays with no axes].

    @property
    def kind(self) -> object:
        return self.hole.kind

    @property
    def hole(self) -> Hole:
        return Hole(self.node.type, self.python, self.narrow, self.origins)

    def with_node(self, node: Node) -> Scalar:
        return Scalar(node, self.python, self.narrow)


@dataclass(frozen=True, slots=True)
class Hole(Value):
    """The place of a number in a structure, which is a value with some of its numbers left out. See `merging.py`."""

    type: Type
    python: bool = True
    narrow: Narrow = None
    origins: frozenset[object] = frozenset()

    @property
    def kind(self) -> object:
        """The bits of a uint64 mean something else than those of any other number."""
        return np.uint64 if self.narrow is np.uint64 else Scalar

    def filled(self, node: Node) -> Scalar:
        return Scalar(node, self.python, self.narrow, self.origins)


@dataclass(frozen=True, slots=True)
class Ref(Value):
    """A reference to a cell."""

    cell: Cell

    @property
    def kind(self) -> object:
        return Ref, self.cell.type, self.cell.narrow


class Static(Value):
    """An object that is the same on every run: None, a string, a class, a module, a built-in function."""

    __slots__ = ("obj",)
    __match_args__ = ("obj",)

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    @property
    def kind(self) -> object:
        if type(self.obj) is frozenset:  # Equal sets may differ in their order, or as `{1}` and `{1.0}` do.
            return frozenset, *self.obj, *map(type, self.obj)
        return type(self.obj), self.obj if isinstance(self.obj, Hashable) else id(self.obj)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and (self.obj is other.obj or self.kind == other.kind)

    def __hash__(self) -> int:
        return hash(self.kind)

    def __repr__(self) -> str:
        return f"Static({self.obj!r})"


@dataclass(frozen=True)
class Foreign(Value):
    """Something that neither a kernel nor Python can be given. It is refused only if it is used."""

    description: str
    remedy: str

    @property
    def kind(self) -> object:
        return self


# The cause and the remedy for a write that Note [Held values] forbids.
HELD_COPY = "this is changed under a derivative after it went through `stop_gradient`", "give `stop_gradient` a copy"
NONE = Static(None)
UNBOUND = Static(object())  # A variable that has not been assigned.
ABSENT = Static(object())  # What nothing will read, so that any value will do.


@dataclass(frozen=True)
class Compound(Value):
    """A value with parts. The tag is what is known of it while tracing, and each subclass declares its type."""

    tag: object
    parts: tuple[Value, ...]

    @property
    def kind(self) -> object:
        return type(self), self.tag, len(self.parts), *(part.kind for part in self.parts if isinstance(part, Ref))

    def with_parts(self, parts: Iterable[Value]) -> Self:
        return type(self)(self.tag, tuple(parts))


class HandleTag(NamedTuple):
    cls: type
    description: str  # Of the object, and a remedy, for where only a compiled value will do.
    remedy: str


class Handle(Compound):
    """An object that stays in Python. Its parts are its place among the call's containers, and its arrays."""

    tag: HandleTag


class NeedsObject(UnsupportedError):
    """The refusal of a handle, where the object itself is needed."""

    handle: Handle


class Tuple(Compound):
    """A tuple, a NamedTuple or the contents of a list."""

    tag: Any  # Its class.


class DynamicList(Compound):
    """The contents of a list that changes at run time. See Note [Dynamic lists].

    The tag is the structure of an item. The parts are the length, the first item's place, the buffers, and how much
    of each pool is used.
    """

    tag: Value

    @property
    def structure(self) -> Value:
        return self.tag

    @property
    def length(self) -> Node:
        return node_of(self.parts[0])

    @property
    def start(self) -> Node:
        return node_of(self.parts[1])

    def with_length(self, length: Node) -> Self:
        return self.with_parts((Scalar(length), *self.parts[1:]))


class CaughtTag(NamedTuple):
    cls: type
    faults: tuple[Fault, ...]  # Those that it may be.


class Caught(Compound):
    """An exception in a handler. Its parts are the code and the numbers of the fault that was pending."""

    tag: CaughtTag


class Fields(NamedTuple):
    owner: type
    keys: tuple[Any, ...]


class Record(Compound):
    """The contents of a dict or of an instance. It has one part for each key."""

    tag: Fields

    @classmethod
    def of(cls, owner: type, items: dict[Any, Value]) -> Record:
        return cls(Fields(owner, tuple(items)), tuple(items.values()))

    @property
    def owner(self) -> type:
        return self.tag.owner

    @property
    def items(self) -> dict[Any, Value]:
        return dict(zip(self.tag.keys, self.parts, strict=True))


class Object(Compound):
    """A list, a dict or an instance that may be changed. Its one part refers to the cell with its contents."""

    tag: type

    @property
    def cell(self) -> Cell:
        assert isinstance(self.parts[0], Ref)
        return self.parts[0].cell


class View(Compound):
    """The keys, values or items of a dict that may yet change. Its part is the dict."""

    tag: Callable[..., Value]  # Lists them.


class Slice(Compound):
    """Its parts are the start, the stop and the step."""


class Range(Compound):
    """Its parts are the start, the stop and the step."""


class Text(Compound):
    """A string that only the run can tell."""

    tag: Callable[..., Any]  # Makes it of the parts.


class Generator(Compound):
    """A `numpy.random.Generator`. Its part is the array of its state."""


class OneShot(Compound):
    """An `enumerate`, a `zip` or the like, named by the tag, with the arguments that it was given."""

    @property
    def kind(self) -> object:
        """A loop can branch on its iterator, but not on a union within it."""
        return OneShot, self.tag, *(part.kind for part in self.parts)


class SuspendedTag(NamedTuple):
    definition: Definition
    captured: tuple[str, ...]
    parameters: tuple[str, ...]


class Suspended(OneShot):
    """A generator that has not started. Its parts are the function's captures, and then its arguments."""

    tag: SuspendedTag


class ClosureTag(NamedTuple):
    definition: Definition
    captured: tuple[str, ...] = ()
    defaulted: tuple[str, ...] = ()
    code: Any = None  # For a function that Python made: how its captures refer back to it.
    itself: FunctionType | None = None  # For a library's function, which is the same object on every call.


class Closure(Compound):
    """A Python function. Its parts are its captures, and then its defaults."""

    tag: ClosureTag

    @property
    def definition(self) -> Definition:
        return self.tag.definition

    @property
    def original(self) -> Callable[..., Any] | None:
        """The function object, if it is a library's or is defined at the top of its module."""
        code = None if self.tag.captured else self.tag.code
        named: Any = self.definition.namespace.get(code.co_name) if code else None
        is_named = type(named) is FunctionType and named.__code__ is code
        return named if is_named else self.tag.itself


class Bound(Compound):
    """A method or a `functools.partial`. Its parts are the callee, and then the arguments that it already has."""

    tag: tuple[str, ...]  # The last parts are keyword arguments with these names.

    def arguments(self) -> tuple[tuple[Value, ...], dict[str, Value]]:
        count = len(self.parts) - len(self.tag)
        return self.parts[1:count], dict(zip(self.tag, self.parts[count:], strict=True))


@dataclass(frozen=True)
class Native:
    """A function or method that the front end itself carries out, as the object of a `Static`."""

    name: str
    handler: Callable[..., Value]


@dataclass(frozen=True)
class Method:
    """As the object of a `Static` callee: the method of this name of the first argument."""

    name: str

    def __call__(self, receiver: Any, /, *args: Any, **keywords: Any) -> Any:
        return getattr(receiver, self.name)(*args, **keywords)


class Wrapped(Compound):
    """A function under a transformation such as `grad`. Its first part is the function."""

    tag: Transformation


class FunctionTraits(NamedTuple):
    witnesses: tuple[Indices, ...]
    is_closed: bool = False
    is_linear: bool = False
    code: Any = None  # Tells functions apart, and is how its parts refer back to it.


class Witnessed(Compound):
    """A function with custom derivatives. A *witness* is a derivative by some of its parameters.

    Its parts are the original function, its transpose, and each witness's JVP and VJP.
    """

    tag: FunctionTraits


class OpaqueCode(Compound):
    """A C function. Its part is the address, which the tag leaves out."""

    tag: Opaque


class Convention(NamedTuple):
    name: str
    by_address: tuple[int, ...] = ()  # The arguments that come as pointers.
    returns_by_address: bool = False


class Reabstracted(Compound):
    """A function under another calling convention. Its parts are the function and an example argument."""

    tag: Convention


class Union(Compound):
    """One of several values, of which only the run will tell. Its parts alternate: a flag, then a value."""

    @classmethod
    def of(cls, alternatives: Iterable[tuple[Value, Value]]) -> Value:
        parts = tuple(part for alternative in alternatives for part in alternative)
        return parts[1] if len(parts) == 2 else cls(None, parts)

    @property
    def alternatives(self) -> list[tuple[Value, Value]]:
        return list(zip(self.parts[::2], self.parts[1::2], strict=True))


def tuple_of(items: Iterable[Value]) -> Tuple:
    return Tuple(tuple, tuple(items))


def options_of(value: Value) -> Sequence[Value]:
    """The alternatives of a union, without their flags. Any other value is its own only option."""
    return value.parts[1::2] if isinstance(value, Union) else (value,)


def entries_of(contents: Value) -> dict[Any, Value]:
    """The parts of a record by key, or those of a tuple by position. Anything else has none."""
    if isinstance(contents, Record):
        return contents.items
    return dict(enumerate(contents.parts)) if isinstance(contents, Tuple) else {}


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, Compound):
        for part in value.parts:
            yield from leaves(part)
    else:
        yield value


def nested(value: Value) -> Iterator[Value]:
    """A value, and every part within it."""
    yield value
    for part in value.parts if isinstance(value, Compound) else ():
        yield from nested(part)


def map_leaves(value: Value, change: Callable[[Value], Value]) -> Value:
    if isinstance(value, Compound):
        return value.with_parts(map_leaves(part, change) for part in value.parts)
    return change(value)


def node_of(value: Value) -> Node:
    assert isinstance(value, Scalar), value
    return value.node


def constant_of(value: Value) -> Any:
    """A scalar's value if it is known, else None."""
    return value.node.value if isinstance(value, Scalar) and value.node.is_constant else None
