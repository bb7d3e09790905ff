"""What all the functions of one trace share: the inputs, the faults and the callees traced so far.

Note [Shared globals]. A list, dict or instance in a global is normally a frozen value, which each function reads for
itself. If the program changes one, returns one or asks `is` of one, it is traced again with such globals shared: they
are then objects like the arguments, and every call passes them on as hidden arguments. A function with a
custom derivative gets only those that it reads, since its derivative would have to cover them.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from satgrad.frontend.arrays.zero_rank import OUTSIDE
from satgrad.frontend.boundary import list_boundary, repeats
from satgrad.frontend.boundary.inputs import ARRAY, CYCLE, NO_AXES, NUMBERS, Inputs, Signature
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.streams import Stream
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    UNBOUND,
    Cell,
    Closure,
    DynamicList,
    Foreign,
    Record,
    Ref,
    Scalar,
    Static,
    Tuple,
    Value,
)
from satgrad.frontend.core.views import Array, all_of
from satgrad.frontend.source import copies
from satgrad.frontend.source.definitions import definition_of
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.support.errors import Fault, Position, UnsupportedError
from satgrad.terms.trees import Ask
from satgrad.terms.types import Buffer

if TYPE_CHECKING:
    from satgrad.frontend.libraries.printing import Printer

_MODULES = {"math": math, "numpy": np}


@dataclass(frozen=True)
class Cycle:
    """Stands, among the captures of a function, for a function around it."""

    code: Any


@dataclass
class Global:
    """A name that the program reads, and that each call must read again."""

    namespace: Mapping[str, Any]
    name: str
    signature: Signature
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
    merges_repeats: bool = (
        False  # Whether an array or object that arrives twice is one. See `frontend/boundary/repeats.py`.
    )
    shared: dict[object, Global] = field(default_factory=dict)  # See Note [Shared globals].
    read_by_custom: set[object] = field(default_factory=set)  # Those that a function with a custom derivative reads.
    listed_by_reference: set[object] = field(default_factory=set)  # Sorts of array. See Note [Dynamic lists].
    unread: frozenset[int] = frozenset()  # See Note [Unread lists].
    holds_views: bool = False  # See Note [Held values].
    squeezes: bool = True  # See Note [Squeezed results].
    lists_large_ints: bool = False  # Whether a vector of ints and floats may hold an int that no float equals.


@dataclass
class Context:
    primitives: Primitives
    options: Mapping[str, Any]
    inputs: Inputs
    fixed: Collection[int]  # The leaves whose values are compiled in, because they decide a type.
    assumed: Assumptions
    ask: Ask
    call: Callable[..., Value]
    function_attribute: Callable[..., Value | None]
    array_from: Callable[[Tracer, Value], Array]
    cells: list[Cell] = field(default_factory=list)  # One for each leaf.
    globals: dict[object, Global] = field(default_factory=dict)
    faults: dict[Fault, int] = field(default_factory=dict)
    loops: dict[Position | None, None] = field(default_factory=dict)  # Where they are.
    summaries: dict[Any, Any] = field(default_factory=dict)
    stack: dict[Any, Any] = field(default_factory=dict)  # The calls being traced, with what is assumed of each.
    resumed: list[Any] = field(default_factory=list)  # The generators whose bodies are being traced.
    last_fault: Fault = Fault(RecursionError, (), None)
    has_whole_powers: bool = False  # See Note [Powers of integers].
    has_float_power: bool = False
    has_squeezed: bool = False  # See Note [Squeezed results].
    merges_dtypes: bool = False  # Whether an array was made of floats that Python may make of ints.
    splits_large: bool = False  # Whether such ints may be too large for floats.
    tells_dtypes: bool = False  # Whether the program does something that could tell the two arrays apart.
    calls_back: bool = False  # Into Python.
    printer: Printer | None = None
    assigned: set[Any] = field(default_factory=set)  # The attributes and keys that are assigned anywhere.
    rearranges_lists: bool = False  # Whether a list of arrays or objects is changed other than by growing.
    listed: dict[object, set[str]] = field(default_factory=dict)  # For each sort of array in a vector: its origins.
    tests_identity: bool = False  # Whether `is` is asked of two objects.
    is_rerun: bool = False  # Whether a failed call is being run again. See Note [Failed calls].
    read_only_arrays: Sequence[Any] = ()  # Those that such a call may not write, and their cells.
    read_only: set[Cell] = field(default_factory=set)
    _same_arrays: dict[int, int] = field(default_factory=dict)
    _shareable: dict[object, Global] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.build = Builder(self.primitives)
        # The primitive that each function of `math` or NumPy stands for.
        self.spelled = {
            getattr(_MODULES.get(module), name, None): primitive.name
            for primitive in self.primitives.values()
            for module, _, name in (spelling.partition(".") for spelling in primitive.spellings)
        }
        self._make_cells()

    @staticmethod
    def prelude_function(function: Any) -> Value:
        return Closure((definition_of(function.__code__, function.__globals__), (), (), None), ())

    def fault_number(self, fault: Fault) -> int:
        self.last_fault = fault
        return self.faults.setdefault(fault, len(self.faults))

    def _make_cells(self, name: str | None = None) -> None:
        for leaf in self.inputs.leaves[len(self.cells) :]:
            dtype = np.result_type(leaf)
            element = dtypes.element_of(dtype)
            type = Buffer(element, leaf.ndim) if isinstance(leaf, np.ndarray) else element
            self.cells.append(Cell(type, name, True, -1, dtypes.narrow_of(dtype), isinstance(leaf, Stream)))
            if self.read_only_arrays and repeats.is_among(leaf, self.read_only_arrays):
                self.read_only.add(self.cells[-1])
        if self.assumed.merges_repeats:
            self._same_arrays = repeats.same_arrays(self.inputs.leaves)

    def list_by_reference(self, sorts: set[object]) -> None:
        """Trace again, unless vectors already refer to the inputs' arrays of these sorts. See Note [Dynamic lists]."""
        if sorts - self.assumed.listed_by_reference:
            self.assumed.listed_by_reference |= sorts
            raise Retrace

    def list_large_ints(self) -> None:
        """Trace again, unless vectors already allow for them."""
        if not self.assumed.lists_large_ints:
            self.assumed.lists_large_ints = True
            raise Retrace

    def guard(self, namespace: Mapping[str, Any], name: str) -> None:
        """A later call must find this very object under the name."""
        obj = namespace[name]
        self.globals.setdefault((id(namespace), name), Global(namespace, name, None, range(0), True, obj))

    def share_globals(self) -> None:
        """Trace again, if a frozen container may have come from a global. See Note [Shared globals]."""
        if self._shareable.keys() - self.assumed.shared.keys():
            self.assumed.shared |= self._shareable
            raise Retrace

    def realise_shared(self, tracer: Tracer, objects: list[Cell]) -> None:
        for key, read in self.assumed.shared.items():
            tracer.shared[key] = self._value_of(tracer, self._read(key, read.namespace, read.name), objects)

    def _read(self, key: object, namespace: Mapping[Any, Any], name: Any) -> Global:
        first, obj = len(self.cells), namespace.get(name, UNBOUND)
        signature = self.inputs.describe(obj)
        is_constant = signature in ((Static, Static(obj)), (Static, UNBOUND))
        self._make_cells(name if isinstance(name, str) else None)
        leaves = range(first, len(self.cells))
        self.globals[key] = Global(namespace, name, signature, leaves, is_constant, obj if is_constant else None)
        return self.globals[key]

    def _value_of(self, tracer: Tracer, read: Global, objects: list[Cell] | None = None) -> Value:
        return self.realise(tracer, read.signature, iter(read.leaves), objects)

    def lookup(self, tracer: Tracer, namespace: Mapping[Any, Any], name: Any, owner: object = None) -> Value:
        """A global or a class attribute. `owner` identifies a namespace that is only a view."""
        key = id(namespace if owner is None else owner), type(namespace), name
        if key not in self.globals:
            containers = self.inputs.containers
            first, read = len(containers), self._read(key, namespace, name)
            # An instance in a class may be a descriptor, and those are known by their frozen form.
            if containers[first:] and (owner is None or type(containers[first]) in (list, dict)):
                self._shareable[key] = read
        if key in self.assumed.shared and key not in tracer.shared:
            self.assumed.read_by_custom.add(key)
            raise Retrace
        value = tracer.shared[key] if key in tracer.shared else self._value_of(tracer, self.globals[key])
        tracer.looked_up.update(tracer.state.reachable([value]))
        return value

    def realise(
        self, tracer: Tracer, signature: Signature, leaves: Iterator[int], objects: list[Cell] | None = None
    ) -> Value:
        """The value of an input. Its containers can be changed only if there are `objects` to list them in."""
        if signature in NUMBERS:
            leaf = next(leaves)
            known = self.inputs.leaves[leaf]
            known = dtypes.widened(known).item() if isinstance(known, np.generic) else known
            node = self.build.constant(known) if leaf in self.fixed else tracer.ambient(self.cells[leaf])
            return Scalar(node, not issubclass(signature, np.generic), self.cells[leaf].narrow)
        kind, tag, *parts = signature
        if kind == NO_AXES:
            return replace(cast(Scalar, self.realise(tracer, tag, leaves)), origins=OUTSIDE)
        if kind == ARRAY:
            leaf = next(leaves)
            cell = self.cells[self._same_arrays.get(leaf, leaf)]
            shape = [self.build("dim", tracer.ambient(cell), axis) for axis in range(parts[0])]
            shape = [self.build.constant(len(self.inputs.leaves[leaf]))] if cell.is_stream else shape
            return all_of(tracer, Ref(cell), shape, dense=parts[1])
        if kind is Static:
            assert isinstance(tag, Static)
            return tag
        if kind == CYCLE:
            return Static(Cycle(tag))
        if kind is Foreign:
            return Foreign(tag, parts[0])
        place = len(objects or ())
        if kind is DynamicList:
            vector = list_boundary.from_input(tracer, self.realise(tracer, parts[0], leaves), tag, objects)
            return vector if objects is None else tracer.object_in(self._first_arrival(objects, place), list)

        cell = Cell()
        is_object = objects is not None and (kind is Record or (kind is Tuple and tag is list))
        if objects is not None and is_object:
            objects.append(cell)
        values = tuple(self.realise(tracer, part, leaves, objects) for part in parts)
        if kind is Closure:
            return _closure(tag, values)
        if objects is None or not is_object:
            compound: Value = kind(tag, values)
            return compound
        tracer.state.contents[cell] = kind(tag, values)
        return tracer.object_in(self._first_arrival(objects, place), list if kind is Tuple else tag[0])

    def _first_arrival(self, objects: Sequence[Cell], place: int) -> Cell:
        containers = self.inputs.containers
        if self.assumed.merges_repeats:
            place = next(k for k, container in enumerate(containers) if container is containers[place])
        return objects[place]


def _closure(tag: Any, parts: tuple[Value, ...]) -> Value:
    code, namespace, default_count, keywords = tag
    try:
        definition = definition_of(code, namespace.names)
    except UnsupportedError as error:
        return Foreign(f"{error.cause} ({error.position}), so it", error.remedy)
    defaults = code.co_varnames[: code.co_argcount][code.co_argcount - default_count :]
    captured = (*code.co_freevars, *definition.namespace.get(copies.CAPTURED, ()))
    return Closure((definition, captured, (*defaults, *keywords), code), parts)
