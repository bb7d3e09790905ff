"""The types of terms: numbers, the two kinds of token, arrays of a known rank, and tuples.

An array's shape is not part of its type, so one kernel serves all shapes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum


class Atom(Enum):
    BOOL = "bool"
    INT = "i64"
    REAL = "f64"
    EFFECT = "effect"  # The token that orders checks.
    SITE = "site"  # The identity of an allocation.

    def __str__(self) -> str:
        return self.value


BOOL, INT, REAL, EFFECT, SITE = Atom
NUMBERS = (BOOL, INT, REAL)  # In order of promotion.


@dataclass(frozen=True)
class Buffer:
    """The contents of an array, as an immutable value."""

    element: Atom
    rank: int
    is_single: bool = field(default=False, compare=False)  # See Note [Single precision].

    def __str__(self) -> str:
        return f"{'f32' if self.is_single else self.element}[{', '.join(':' * self.rank)}]"


@dataclass(frozen=True)
class Product:
    """A tuple."""

    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


Type = Atom | Buffer | Product
Path = tuple[int, ...]


def promote(*types: Atom) -> Atom:
    return max(types, key=NUMBERS.index)


def is_real(type: Type) -> bool:
    """Whether this is a real number or a buffer of them."""
    return type is REAL or (isinstance(type, Buffer) and type.element is REAL)


def leaves(type: Type, path: Path = ()) -> Iterator[tuple[Path, Type]]:
    """The parts of a type that are not tuples, each with the way to it."""
    if isinstance(type, Product):
        for index, item in enumerate(type.items):
            yield from leaves(item, (*path, index))
    else:
        yield path, type
