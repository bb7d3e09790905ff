"""What Python's objects are while a function is traced: a static structure, with terms at the leaves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from satgrad.terms.program import Node, stamp
from satgrad.terms.support.registry import Indices
from satgrad.terms.types import Type

Narrow = type | None  # A NumPy scalar class other than float64, int64 and bool. See Note [Narrow numbers].


@dataclass(eq=False)
class Cell:
    """Something that can be written: a buffer, the effect token, a variable, or an object's contents."""

    type: Type | None = None  # That of its term; None if it holds a value instead.
    name: str | None = None
    ambient: bool = False  # An input of the kernel, or the effect: the same cell in every function.
    stamp: int = field(default_factory=stamp)
    narrow: Narrow = None  # That of a buffer's elements.
    is_stream: bool = False  # See Note [Streams].

    def twin(self) -> Cell:
        return Cell(self.type, self.name, narrow=self.narrow, is_stream=self.is_stream)


class Value:
    __slots__ = ()

    @property
    def kind(self) -> object:
        """Values of one kind can share a slot; others meet as a `Union`."""
        return Scalar

    def settled(self, machine: Any) -> Value:
        """This value in a form that can be kept: an array expression is computed."""
        return self


@dataclass(frozen=True, slots=True)
class Scalar(Value):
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
    """A scalar yet to be supplied, in the outline of a value."""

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
        return type(self.obj), self.obj if isinstance(self.obj, Hashable) else id(self.obj)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.kind == other.kind

    def __hash__(self) -> int:
        return hash(self.kind)

    def __repr__(self) -> str:
        return f"Static({self.obj!r})"


@dataclass(frozen=True)
class Foreign(Value):
    """An input that cannot be compiled. It is refused only if it is used."""

    description: str
    remedy: str

    @property
    def kind(self) -> object:
        return self


NONE = Static(None)
UNBOUND = Static(object())  # A variable that has not been assigned.
ABSENT = Static(object())  # What nothing will read, so that any value will do.


@dataclass(frozen=True)
class Compound(Value):
    tag: Any
    parts: tuple[Value, ...]

    @property
    def kind(self) -> object:
        return type(self), self.tag, len(self.parts), *(part.kind for part in self.parts if isinstance(part, Ref))

    def with_parts(self, parts: Iterable[Value]) -> Self:
        return type(self)(self.tag, tuple(parts))


class Tuple(Compound):
    """A tuple, a NamedTuple or the contents of a list. The tag is its class."""


class DynamicList(Compound):
    """The contents of a list that changes at run time. See Note [Dynamic lists].

    The tag is the form of an item. The parts are the length, the first item's place, the buffers, and the pools' sizes.
    """

    @property
    def form(self) -> Value:
        form: Value = self.tag
        return form

    @property
    def length(self) -> Node:
        return node_of(self.parts[0])

    @property
    def start(self) -> Node:
        return node_of(self.parts[1])

    def with_length(self, length: Node) -> Self:
        return self.with_parts((Scalar(length), *self.parts[1:]))


class Caught(Compound):
    """An exception in a handler. The tag is its class and the faults that it may be; the parts were pending."""


class Record(Compound):
    """The contents of a dict or of an instance. The tag is its class and its keys."""

    @classmethod
    def of(cls, owner: type, items: dict[Any, Value]) -> Record:
        return cls((owner, tuple(items)), tuple(items.values()))

    @property
    def items(self) -> dict[Any, Value]:
        return dict(zip(self.tag[1], self.parts, strict=True))


class Object(Compound):
    """A list, a dict or an instance that may be changed. The tag is its class."""

    @property
    def cell(self) -> Cell:
        assert isinstance(self.parts[0], Ref)
        return self.parts[0].cell


class View(Compound):
    """The keys, values or items of a dict that may yet change. The tag is the function that lists them."""


class Slice(Compound):
    """Its parts are the start, the stop and the step."""


class Range(Compound):
    """Its parts are the start, the stop and the step."""


class Text(Compound):
    """A string that only the run can tell. The tag is the function that makes it of the parts."""


class Generator(Compound):
    """A `numpy.random.Generator`. Its part is the array of its state."""


class OneShot(Compound):
    """An `enumerate`, a `zip` or the like, named by the tag, with the arguments that it was given."""

    @property
    def kind(self) -> object:
        """A loop can branch on its iterator, but not on a union within it."""
        return OneShot, self.tag, *(part.kind for part in self.parts)


class Suspended(OneShot):
    """What a generator function gives. The tag is its definition and the names of its captures and arguments."""


class Closure(Compound):
    """A Python function. The tag is its definition and the names of its parts: captures, then defaults."""


class Bound(Compound):
    """A callee with some of its arguments: a method or a `functools.partial`. The tag names the keywords."""


@dataclass(frozen=True)
class Native:
    """A function or method that the front end itself carries out, as the object of a `Static`."""

    name: str
    handler: Callable[..., Value]


class Wrapped(Compound):
    """A function under the transformation that is its tag."""


class FunctionTraits(NamedTuple):
    witnesses: tuple[Indices, ...]
    is_closed: bool = False
    is_linear: bool = False
    code: Any = None  # Tells functions apart, and is how its parts refer back to it.


class Witnessed(Compound):
    """A function with derivatives. Its parts are the original, its transpose, and each witness's JVP and VJP."""


class OpaqueCode(Compound):
    """A C function. Its part is the address."""


class Reabstracted(Compound):
    """A function under another convention. Its parts are the function and an example.

    The tag is the convention's name, which arguments come by address, and whether the result goes to one.
    """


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
    return value.node.data if isinstance(value, Scalar) and value.node.is_constant else None
