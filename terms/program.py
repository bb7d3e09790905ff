"""The intermediate representation: a graph of pure terms, with regions for loops and branches.

A `Node` is an operation on other nodes, and a `Function` is just its result node. There are no statements or basic
blocks. A `Region` is a counted loop or a one-armed branch, and state passes through it in `Slot`s, which play the part
of phi nodes. Arrays are immutable values, so a store gives a new version. Effects are ordered by a token that each
effectful term takes and gives. `analysis/schedule.py` puts the nodes in order when one is needed.

    total = 0.0                         loop = TOP.child(Kind.ASCENDING, n)
    for i in range(n):         is       total = Slot(loop, const(0.0))
        total += x[i]                   total.next = add(total.carry, load(x, counter(loop)))
    return total                        result = total.out

Note [Every term is total]. No operation traps: a load out of range gives zero, and a store out of range does nothing.
What Python would raise is a separate `require`, ordered by the effect token. So a term may be moved anywhere that its
operands reach. Only a `trusted` index and the address of a call are taken on faith: see Note [Defensive kernels].
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, cast

from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.support.errors import Position
from satgrad.terms.types import Atom, Buffer, Path, Product, Type

stamp = itertools.count().__next__  # Orders nodes and regions as the source does.


class Kind(Enum):
    """How often a region runs, given its control."""

    ASCENDING = "ascending"  # The counter takes 0, 1, ... control - 1.
    DESCENDING = "descending"  # The same values, last first.
    PROVIDED = "provided"  # Once if the control is true, else not at all.


class Region:
    """A loop or a branch. State enters and leaves it through slots."""

    __slots__ = ("control", "depth", "kind", "loop_depth", "parent", "position", "proceed", "stamp")
    parent: Region
    control: Node

    def __init__(self, kind: Kind = Kind.PROVIDED, position: Position | None = None) -> None:
        self.kind, self.position, self.stamp = kind, position, stamp()
        self.depth = self.loop_depth = 0
        self.proceed: Node | None = None  # If false after an iteration, the loop ends early.

    def child(self, kind: Kind, control: Node, position: Position | None = None) -> Region:
        region = Region(kind, position)
        region.parent, region.control = self, control
        region.depth, region.loop_depth = self.depth + 1, self.loop_depth + region.is_loop
        return region

    @property
    def is_loop(self) -> bool:
        return self.kind is not Kind.PROVIDED

    def ancestor(self, depth: int) -> Region:
        region = self
        while region.depth > depth:
            region = region.parent
        return region

    def encloses(self, other: Region) -> bool:
        return other.ancestor(self.depth) is self

    def outwards(self) -> Iterator[Region]:
        """This region and those around it, without the top level."""
        region = self
        while region is not TOP:
            yield region
            region = region.parent


TOP = Region()  # The body of every function.


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A term. `scope` is the outermost region in which all its operands exist."""

    op: str
    args: tuple[Node, ...]
    type: Type
    scope: Region
    data: object = None  # What distinguishes it from others with the same operands. Read it by the properties below.
    position: Position | None = None
    name: str | None = None  # The user's name for it, if any.
    stamp: int = field(default_factory=stamp)

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    @property
    def element(self) -> Atom:
        """The type of a buffer's elements, or a number's own type."""
        return self.type.element if isinstance(self.type, Buffer) else cast(Atom, self.type)

    @property
    def value(self) -> float:
        """The bool, int or float of a `const`."""
        return cast(float, self.data)

    @property
    def index(self) -> int:
        """The number of a `field`, or the value of an integer `const`."""
        return cast(int, self.data)

    @property
    def place(self) -> Place:
        """Which argument a `parameter` is."""
        return cast(Place, self.data)

    @property
    def operation(self) -> ArrayOperation | None:
        """The declaration of an operation on whole arrays, or of the one that a `fill` carries out."""
        return self.data if isinstance(self.data, ArrayOperation) else None

    @property
    def slot(self) -> Slot:
        """The variable that a `carry` or an `out` reads."""
        return cast(Slot, self.data)

    def __repr__(self) -> str:
        return repr(self.data) if self.is_constant else f"{self.op}#{self.stamp}"


Index = Sequence[Node]  # One integer for each axis of an array.


def subscript(access: Node) -> tuple[Node, ...]:
    """The indices of a `load`, a `store` or an `add_at`."""
    return access.args[1 if access.op == "load" else 2 :]


class Slot:
    """A variable of a region: `initial` on entry, `carry` within, `next` after an iteration, `out` at the end."""

    __slots__ = ("carry", "initial", "next", "out", "region")

    def __init__(self, region: Region, initial: Node, name: str | None = None) -> None:
        self.region, self.initial = region, initial
        self.carry = Node("carry", (), initial.type, region, self, region.position, name)
        self.out = Node("out", (), initial.type, region.parent, self, region.position, name)
        self.next = self.carry


class Place(NamedTuple):
    """A parameter, or a leaf within one that rules have split."""

    parameter: int
    path: Path = ()


@dataclass(eq=False)
class Function:
    name: str
    parameters: tuple[Type, ...]
    result: Node
    owned: frozenset[int] = frozenset()  # The leaves of its parameters that it may overwrite.
    is_recursive: bool = False

    def type_at(self, place: Place) -> Type:
        type = self.parameters[place.parameter]
        for index in place.path:
            assert isinstance(type, Product)
            type = type.items[index]
        return type
