"""What all the functions of one trace share, and what one attempt at a trace hands on to the next.

A program is first traced under the cheapest `Assumptions`. While it is traced, `Observations` are gathered. If they
show that an assumption was wrong, `trace.py` changes it and starts again with a new `Context`.

Note [Shared globals]. A list, dict or instance in a global is normally a frozen value, which each function reads for
itself. If the program changes one, returns one or asks `is` of one, it is traced again with such globals shared: they
are then objects like the arguments, and every call passes them on as hidden arguments. A function with a
custom derivative gets only those that it reads, since its derivative would have to cover them.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

from satgrad.frontend.core.values import HELD_COPY, Arrival, Cell
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.hosts import imported
from satgrad.terms.support.errors import CompileError, Fault, Position, UnsupportedError
from satgrad.terms.trees import Ask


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


class Consequence(UnsupportedError):
    """The use of what a refused statement would have computed. It is not reported."""


class Relearn(CompileError):
    """Ends a kernel, since the `Lessons` have changed. See Note [Learning]."""

    def __init__(self, position: Position | None) -> None:
        cause = "Python gives a type of result here that compiled code has not met"
        super().__init__(cause, "call the function from Python, where it can be compiled again", position)


class Leavable(NamedTuple):
    """A call that is being traced, and that Python could make in its place."""

    key: Hashable
    # If the callee is NumPy's or SciPy's, its name and its refusal. It does no harm to begin such a call again.
    library: tuple[str, UnsupportedError] | None


@dataclass
class Lessons:
    """What running a program has shown of the calls that it leaves to Python. Most is kept by the key of a site."""

    shapes: dict[Hashable, list[Any]] = field(default_factory=dict)  # The signatures of its outcomes.
    guessed: set[Hashable] = field(default_factory=set)  # Those whose one signature is a guess, so far.
    kept: dict[Hashable, tuple[int, ...]] = field(default_factory=dict)  # The operands that Python keeps.
    # Those whose integers decide types, each with whether they keep their values throughout a call.
    known_integers: dict[Hashable, bool] = field(default_factory=dict)
    writers: set[Hashable] = field(default_factory=set)  # Those that cannot be given read-only arrays.
    left_inputs: dict[int, Any] = field(default_factory=dict)  # Of the present call: those that both sides change.
    sees_originals: set[Hashable] = field(default_factory=set)  # Those that reach an input, and get a copy of it too.
    left: dict[Hashable, UnsupportedError] = field(default_factory=dict)  # The calls in which a trap was reached.
    begun: set[Hashable] = field(default_factory=set)  # The traced calls within which Python has already had effects.
    assumed: Assumptions | None = None  # Those of the last trace, most of which the next one will need too.
    numbers: dict[Hashable, int] = field(default_factory=dict)

    def number(self, key: Hashable) -> int:
        """What stands for a key at run time, when hashing the key itself would be slow."""
        return self.numbers.setdefault(key, len(self.numbers))


class Named(NamedTuple):
    """A function that the `names` clause of an operation lists."""

    function: Any
    operation: ArrayOperation

    @property
    def code(self) -> CodeType | None:
        """Its code, if no other function has the same."""
        if type(self.function) is not FunctionType or self.function.__closure__:
            return None
        return None if "<" in self.function.__code__.co_qualname else self.function.__code__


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
    escaped: set[tuple[Position, type]] = field(default_factory=set)  # See `externs/escapes.py`.
    left_inputs: dict[int, Any] = field(default_factory=dict)  # Likewise, by their identities.
    refused: dict[Hashable, UnsupportedError] = field(default_factory=dict)  # The operations not to try again.
    need_python: dict[Hashable, UnsupportedError] = field(default_factory=dict)  # The calls that do not compile whole.
    despite: set[Hashable] = field(default_factory=set)  # The refusals that no other assumption avoids.
    doubted: dict[Hashable, Assumptions] = field(default_factory=dict)  # For each other, those that it was met under.
    collects: bool = False  # Whether to go on after a refusal, only to find the others.
    squeezes: bool = True  # See Note [Squeezed results].
    lists_large_ints: bool = False  # Whether a dynamic list of ints and floats may hold an int that no float equals.

    def carried_over(self, squeezes: bool) -> Assumptions:
        """Those that a later trace of the program can start from, since they name none of a call's inputs."""
        kept = Assumptions(
            squeezes=squeezes, escaped=set(self.escaped), watching=self.watching, shared=dict(self.shared)
        )
        kept.refused, kept.need_python = dict(self.refused), dict(self.need_python)
        return kept


@dataclass
class Observations:
    """What the program has been seen to do, anywhere, in this attempt."""

    has_float_power: bool = False  # See Note [Powers of integers].
    has_squeezed: bool = False  # See Note [Squeezed results].
    merges_dtypes: bool = False  # Whether an array was made of floats that Python may make of ints.
    splits_large: bool = False  # Whether such ints may be too large for floats.
    tells_dtypes: bool = False  # Whether the program does something that could tell the two arrays apart.
    sets_print_options: bool = False  # Whether it has Python change how NumPy shows arrays.
    awaits_lessons: bool = False  # Whether some path ends at an extern whose result has no type yet.
    sent: set[Arrival] = field(default_factory=set)  # The caller's objects that externs are given copies of.
    refusals: list[UnsupportedError] = field(default_factory=list)  # Those that the trace has gone on after.
    assigned: set[Any] = field(default_factory=set)  # The attributes and keys that are assigned anywhere.
    rearranges_lists: bool = False  # Whether a list of arrays or objects is changed other than by growing.
    # What dynamic lists hold: objects by their class, and arrays by their element type and rank.
    listed: dict[object, set[str]] = field(default_factory=dict)
    tests_identity: bool = False  # Whether `is` is asked of two objects.


class Described(Protocol):
    """The inputs of the call being traced, as `boundary/inputs.py` gathers them."""

    leaves: list[Any]
    containers: list[Any]
    handle_places: set[int]
    left_places: frozenset[int]

    def describe(self, obj: Any) -> Any: ...


@dataclass
class Calls:
    """The calls that have been traced, and those that are being traced."""

    summaries: dict[Any, Any] = field(default_factory=dict)  # The callees that are done.
    stack: dict[Any, Any] = field(default_factory=dict)  # Those that are under way, with what is assumed of each.
    open_entries: int = 0  # How many custom derivatives are being traced.
    leavable: list[Leavable] = field(default_factory=list)  # The calls under way that Python could make instead.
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
    lessons: Lessons
    is_strict: bool = False  # Whether a refusal must stand, with no extern or trap in its place.

    # What the kernel will take from Python.
    cells: list[Cell] = field(default_factory=list)  # One for each leaf.
    same_arrays: dict[int, int] = field(default_factory=dict)  # For each leaf that repeats an earlier one, the first.
    globals: dict[object, Global] = field(default_factory=dict)
    shareable: dict[object, Global] = field(default_factory=dict)  # The globals read so far that hold containers.
    desk: object = None  # What its externs call.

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
        """The primitive that each function of `math`, NumPy or SciPy stands for, of those that have been imported."""
        return {imported(name): each.name for each in self.build.primitives.values() for name in each.spellings}

    @functools.cached_property
    def named(self) -> list[Named]:
        """The latest first."""
        operations = (each for each in reversed([*self.build.primitives.arrays.values()]) if not each.index)
        return [Named(name.function(), operation) for operation in operations for name in operation.spellings]

    def fault_number(self, fault: Fault) -> int:
        self.last_fault = fault
        return self.faults.setdefault(fault, len(self.faults))

    @contextlib.contextmanager
    def strictly(self, is_strict: bool = True) -> Iterator[None]:
        outer, self.is_strict = self.is_strict, is_strict
        try:
            yield
        finally:
            self.is_strict = outer

    def has_other_assumptions(self, refusal: CompileError) -> bool:
        """Whether `trace.py` may avoid a refusal by tracing again."""
        is_held = refusal.cause == HELD_COPY[0] and not self.assumed.holds_views
        return (
            is_held
            or self.assumed.dtypes is Dtypes.SPLIT
            or self.observed.has_float_power
            or self.observed.has_squeezed
        )

    def may_recover(self, refusal: CompileError) -> bool:
        """Whether something else may take the place of what was refused. Compiling it would be better."""
        key, assumed = (refusal.position, refusal.cause), self.assumed
        if key not in assumed.despite and (key in assumed.doubted or self.has_other_assumptions(refusal)):
            return False
        assumed.despite.add(key)
        return not isinstance(refusal, Consequence)

    def has_begun(self, call: Hashable) -> bool:
        """Whether it is too late to leave a call to Python, since that would repeat some of its effects."""
        return call in self.lessons.begun

    def guard(self, namespace: Mapping[str, Any], name: str) -> None:
        """A later call must find this very object under the name."""
        obj = namespace[name]
        self.globals.setdefault((id(namespace), name), Global(namespace, name, None, range(0), True, obj))

    def share_globals(self) -> None:
        """Trace again, if a frozen container may have come from a global. See Note [Shared globals]."""
        if self.shareable.keys() - self.assumed.shared.keys():
            self.assumed.shared |= self.shareable
            raise Retrace
