"""The operations that a term may have.

Rule files declare the *primitives*, which are functions of real numbers such as `sin`, and the operations on whole
arrays. Everything else is in the table `CORE` here: integers, truth values, buffers and effects. Each row gives an
operation's arity, result type and cost, and its value if it works on numbers alone.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.formulas import Formula
from satgrad.terms.types import BOOL, EFFECT, INT, REAL, Atom, Type

LARGEST_INT = 2**63 - 1


@dataclass(frozen=True)
class Primitive:
    """A function of real numbers, evaluated either by a host function or by a formula."""

    name: str
    parameters: tuple[str, ...]
    result: Atom
    host: str | None  # Such as "numpy.sin".
    definition: Formula | None
    cost: float | None  # If not given, that of its definition, or 1.
    spellings: tuple[str, ...] = ()  # Its names in Python.
    raises: tuple[tuple[str, Formula], ...] = ()  # When its counterpart in `math` raises, and what.
    singularities: tuple[tuple[str, Formula], ...] = ()  # Where it is not smooth: "kinks", "jumps" or "singular".


class Primitives(dict[str, Primitive]):
    """All that a set of rules declares: the functions of numbers by name, and beside them the operations on arrays."""

    arrays: Mapping[str, ArrayOperation] = {}


@dataclass(frozen=True)
class Core:
    """An operation that the term language itself has."""

    arity: int
    result: Type | int | None  # A type, or the operand that has it, or None if it depends on them.
    cost: float
    evaluate: Callable[..., Any] | None = None  # Given for operations on numbers alone.
    variadic: bool = False  # A subscript, a shape or a message's numbers follows the operands.


def _wrapping(function: Callable[..., int]) -> Callable[..., int]:
    return lambda *args: (function(*args) + 2**63) % 2**64 - 2**63


def _truncate(x: float) -> int:
    return 0 if x != x else int(min(max(x, -LARGEST_INT - 1), LARGEST_INT))


def _fits(number: int) -> bool:
    return abs(number) <= LARGEST_INT


CORE: dict[str, Core] = {
    "iadd": Core(2, INT, 0.3, _wrapping(operator.add)),
    "isub": Core(2, INT, 0.3, _wrapping(operator.sub)),
    "imul": Core(2, INT, 0.5, _wrapping(operator.mul)),
    "idiv": Core(2, INT, 10, _wrapping(lambda a, b: a // (b or 1))),
    "imod": Core(2, INT, 10, lambda a, b: a % (b or 1)),
    "ipow": Core(2, INT, 10, _wrapping(lambda a, b: pow(a, max(b, 0), 2**64))),
    "imin": Core(2, INT, 0.5, min),
    "imax": Core(2, INT, 0.5, max),
    "iand": Core(2, INT, 0.3, operator.and_),
    "ior": Core(2, INT, 0.3, operator.or_),
    "ixor": Core(2, INT, 0.3, operator.xor),
    "ishift": Core(2, INT, 0.3, lambda a, b: a >> min(max(b, 0), 63)),
    # For arithmetic that is meant to overflow. LLVM takes it that `iadd` and `imul` do not.
    "wrapping_sum": Core(2, INT, 0.3, _wrapping(operator.add)),
    "wrapping_product": Core(2, INT, 0.5, _wrapping(operator.mul)),
    "shifted_left": Core(2, INT, 0.3, _wrapping(lambda a, b: a << (b & 63))),
    "sum_fits": Core(2, BOOL, 1, lambda a, b: _fits(a + b)),
    "product_fits": Core(2, BOOL, 1, lambda a, b: _fits(a * b)),
    "both": Core(2, BOOL, 0.3, operator.and_),
    "either": Core(2, BOOL, 0.3, operator.or_),
    "negate": Core(1, BOOL, 0.3, operator.not_),
    "lt": Core(2, BOOL, 1, operator.lt),
    "le": Core(2, BOOL, 1, operator.le),
    "eq": Core(2, BOOL, 1, operator.eq),
    "ne": Core(2, BOOL, 1, operator.ne),
    "select": Core(3, 1, 1, lambda condition, a, b: a if condition else b),
    "real": Core(1, REAL, 1, float),
    "integer": Core(1, INT, 1, _truncate),
    # An index i into an axis of length n: Python's range of them, its negative ones, broadcasting.
    "in_range": Core(2, BOOL, 1, lambda i, n: -n <= i < n),
    "wrap": Core(2, INT, 0.5, lambda i, n: i + n if i < 0 else i),
    "stretch": Core(2, INT, 0.5, lambda i, n: 0 if n == 1 else i),
    "trusted": Core(1, INT, 0.1, lambda i: i),  # An index that is in range by construction.
    "checkpointed": Core(2, INT, 0.1),  # The end of a range, unchanged; how many snapshots its loop may keep.
    "require": Core(3, EFFECT, 1, variadic=True),  # effect, condition, fault, *numbers
    "flow_marks": Core(2, INT, 0.1),  # the `Flows` of the function's call, those to add: see Note [No silent zero]
    "note": Core(3, EFFECT, 1),  # effect, a `Counter`, a truth value or a real to add to it: see Note [Ties]
    "setting": Core(1, REAL, 0),  # A further input that every routine can read, such as the step of a probe.
    "pinned": Core(1, EFFECT, 0),  # site: a token that keeps a call of the reverse sweep in its region
    "join": Core(2, EFFECT, 0),
    "zero": Core(0, REAL, 0, lambda: 0.0),  # A derivative that is zero by its structure.
    "foreign": Core(2, REAL, 50, variadic=True),  # site, the address of a C function, *its arguments
    "full": Core(2, None, 20, variadic=True),  # site, constant, *shape
    "blank": Core(2, None, 10, variadic=True),  # The same, but written before it is read.
    "tape": Core(2, None, 1),  # site, constant: a blank vector that `reserve` lengthens
    "reserve": Core(2, 0, 1),  # tape, length
    "dim": Core(2, INT, 0.1),  # buffer, axis
    "load": Core(1, None, 1, variadic=True),  # buffer, *subscript
    "store": Core(2, 0, 1, variadic=True),  # buffer, value, *subscript
    "add_at": Core(2, 0, 2, variadic=True),  # buffer, value, *subscript
    "reshape": Core(1, None, 20, variadic=True),  # buffer, *shape: its reals in order, or zeros if the sizes differ
    "add_arrays": Core(2, 0, 100),
}
# The other operations of terms, which rules cannot name. No primitive may take one of these names or one of CORE's.
INTERNAL = frozenset(
    {"const", "parameter", "tuple", "field", "call", "output", "counter", "site", "carry", "out", "taped"}
    | {"alias", "unknown", "direction_seed", "fill"}  # Each exists only within one pass or stage.
)
WRITES = frozenset({"store", "add_at"})  # Each changes one element.
ACCESSES = WRITES | {"load"}
ALLOCATIONS = frozenset({"full", "blank", "tape"})
# Each may overwrite its first operand. Only lowering makes a `fill`, which has a routine write the whole buffer.
UPDATES = frozenset({"store", "add_at", "add_arrays", "reserve", "fill"})
