"""What all the functions of one trace share, and what one attempt at a trace hands on to the next.

A program is first traced under the cheapest `Assumptions`. While it is traced, `Observations` are gathered. If they
show that an assumption was wrong, `trace.py` changes it and starts again with a new `Context`.

Note [Shared globals]. A list, dict or instance in a global is normally a frozen value, which each function reads for
itself. If the program changes one, returns one or asks `is` of one, it is traced again with such globals shared: they
are then objects like the arguments, and every call passes them on as hidden arguments. A function with a
custom derivative gets only those that it reads, since its derivative would have to cover them.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from satgrad.frontend.core.values import Cell
from satgrad.terms.builder import Builder
from satgrad.terms.support.errors import Fault, Position
from satgrad.terms.trees import Ask

_MODULES = {"math": math, "numpy": np}


@dataclass
class Global:
    """A name that the program reads, and that each call must read again."""

    namespace: Mapping[str, Any]
    name: str
    signature: Any  # As `Inputs.describe` gives it.
    leaves: range
    is_constant: bool  # Whether it is enough to see that the name still means this object.
    obj: Any


class Retrace(Exception):
    """Trace again, since the `Assumptions` have changed."""


class Dtypes(enum.Enum):
    """What is done where a mixed number decides a dtype. See Note [Dtypes that depend on the path]."""

    MERGED = enum.auto()
    SPLIT = enum.auto()
    CHECKED = enum.auto()


@dataclass
class Assumptions:
    """What earlier attempts at a trace have found that the program needs."""

    dtypes: Dtypes = Dtypes.MERGED
    fixed: set[int] = field(default_factory=set)  # The leaves whose values are compiled in, because they decide a type.
    has_whole_powers: bool = False  # See Note [Powers of integers].
    merges_repeats: bool = False  # Whether an input that arrives twice is one object. See `boundary/repeats.py`.
    shared: dict[object, Global] = field(default_factory=dict)  # See Note [Shared globals].
    read_by_custom: set[object] = field(default_factory=set)  # Those that a function with a custom derivative reads.
    watching: list[object] = field(default_factory=list)  # Namespaces to keep alive. See Note [Outer variables].
    # The arrays, by element type and rank, that dynamic lists refer to and do not copy. See Note [Dynamic lists].
    listed_by_reference: set[object] = field(default_factory=set)
    unread: frozenset[int] = frozenset()  # See Note [Unread lists].
    holds_views: bool = False  # See Note [Held values].
    squeezes: bool = True  # See Note [Squeezed results].
    lists_large_ints: bool = False  # Whether a dynamic list of ints and floats may hold an int that no float equals.


@dataclass
class Observations:
    """What the program has been seen to do, anywhere, in this attempt."""

    has_float_power: bool = False  # See Note [Powers of integers].
    has_squeezed: bool = False  # See Note [Squeezed results].
    merges_dtypes: bool = False  # Whether an array was made of floats that Python may make of ints.
    splits_large: bool = False  # Whether such ints may be too large for floats.
    tells_dtypes: bool = False  # Whether the program does something that could tell the two arrays apart.
    calls_back: bool = False  # Into Python.
    assigned: set[Any] = field(default_factory=set)  # The attributes and keys that are assigned anywhere.
    rearranges_lists: bool = False  # Whether a list of arrays or objects is changed other than by growing.
    # What dynamic lists hold: objects by their class, and arrays by their element type and rank.
    listed: dict[object, set[str]] = field(default_factory=dict)
    tests_identity: bool = False  # Whether `is` is asked of two objects.


class Described(Protocol):
    """The inputs of the call being traced, as `boundary/inputs.py` gathers them."""

    leaves: list[Any]
    containers: list[Any]

    def describe(self, obj: Any) -> Any: ...


@dataclass
class Calls:
    """The calls that have been traced, and those that are being traced."""

    summaries: dict[Any, Any] = field(default_factory=dict)  # The callees that are done.
    stack: dict[Any, Any] = field(default_factory=dict)  # Those that are under way, with what is assumed of each.
    resumed: list[Any] = field(default_factory=list)  # The generators whose bodies are under way.


@dataclass
class Rerun:
    """Present when a failed call is traced to be run again. See Note [Failed calls]."""

    read_only_arrays: Sequence[Any]  # The arrays that it may not write.
    read_only_cells: set[Cell] = field(default_factory=set)


@dataclass
class Context:
    """The state of one attempt at a trace."""

    # What the attempt is given.
    build: Builder
    options: Mapping[str, Any]
    ask: Ask  # Has the rules answer a question, such as which type a tangent has.
    assumed: Assumptions
    inputs: Described
    rerun: Rerun | None

    # What the kernel will take from Python.
    cells: list[Cell] = field(default_factory=list)  # One for each leaf.
    same_arrays: dict[int, int] = field(default_factory=dict)  # For each leaf that repeats an earlier one, the first.
    globals: dict[object, Global] = field(default_factory=dict)
    shareable: dict[object, Global] = field(default_factory=dict)  # The globals read so far that hold containers.
    receivers: dict[type, Any] = field(default_factory=dict)  # The Python objects that the kernel calls, by class.

    # How the kernel may fail.
    faults: dict[Fault, int] = field(default_factory=dict)  # Each with the number that the kernel reports.
    last_fault: Fault = Fault(RecursionError, (), None)
    loops: dict[Position | None, None] = field(default_factory=dict)  # Where they are. Each may run out of tape.

    # What has been traced so far.
    calls: Calls = field(default_factory=Calls)
    observed: Observations = field(default_factory=Observations)
    unrollable: list[object] = field(default_factory=list)  # The open `while` loops that began with a known condition.

    @functools.cached_property
    def spelled(self) -> dict[Any, str]:
        """The primitive that each function of `math` or NumPy stands for."""
        return {
            getattr(_MODULES.get(module), name, None): primitive.name
            for primitive in self.build.primitives.values()
            for module, _, name in (spelling.partition(".") for spelling in primitive.spellings)
        }

    def fault_number(self, fault: Fault) -> int:
        self.last_fault = fault
        return self.faults.setdefault(fault, len(self.faults))

    def guard(self, namespace: Mapping[str, Any], name: str) -> None:
        """A later call must find this very object under the name."""
        obj = namespace[name]
        self.globals.setdefault((id(namespace), name), Global(namespace, name, None, range(0), True, obj))

    def share_globals(self) -> None:
        """Trace again, if a frozen container may have come from a global. See Note [Shared globals]."""
        if self.shareable.keys() - self.assumed.shared.keys():
            self.assumed.shared |= self.shareable
            raise Retrace
