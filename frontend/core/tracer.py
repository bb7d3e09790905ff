"""The tracer, which every part of the front end is handed: it writes down the terms of one function.

It has three layers. `Heap` holds the variables and buffers, `Faults` adds run-time checks, and `Tracer` adds the simple
regions that array operations are made of. The branches and loops of a user's program, whose bodies may change any
variable, are in `flow.py`.

An interpreter is recursive: an operator may call a user's method, whose body uses operators. The few operations that
the lower modules need from the higher ones are therefore abstract here, and `trace.py` supplies them.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.core.context import Context
from satgrad.frontend.core.faults import ALWAYS_FAILS, Faults, Thrown, Unreachable
from satgrad.frontend.core.heap import Layer, State
from satgrad.frontend.core.values import Arrival, Cell, Narrow, Value
from satgrad.frontend.source.definitions import Definition
from satgrad.terms.program import TOP, Kind, Node, Place, Region, Slot
from satgrad.terms.support.errors import Position
from satgrad.terms.types import BOOL, Atom, Type


class Tracer(Faults, ABC):
    def __init__(self, context: Context, caller: tuple[Tracer, Sequence[Node]] | None = None) -> None:
        super().__init__(context, caller[0].all_handlers if caller else ())
        self.caller = caller  # With the arguments of the call that had this function traced.
        self.outer_cells: Mapping[Cell, Cell] = {}  # For each cell that it was passed, its caller's.
        self.depends_on_caller = False  # Whether its trace serves only this call. See `externs/variation.py`.
        self.definition: Definition | None = None  # The function whose line is being traced, other than the prelude's.
        if caller:
            position = context.build.position
            self.callers = (position, *caller[0].callers) if position and caller[0].definition else caller[0].callers
        self.is_in_prelude = False  # Whether the expression being traced is ours, and not the user's.
        self.is_differentiated: bool = bool(caller and caller[0].is_differentiated)
        self.returns_streams = caller is None  # A function with a custom derivative cannot. See Note [Streams].
        # See Note [Finding the first NaN].
        self.is_watched: bool = caller[0].is_watched if caller else context.options["debug"]
        # For a function that is to be differentiated: the real leaves of its result, and of its chosen arguments.
        self.seeds: list[Node] = []
        self.active: tuple[Place, ...] = ()

    @abstractmethod
    def call(self, callee: Value, /, *args: Value, **keywords: Value) -> Value:
        """Trace a call of any value."""

    @abstractmethod
    def lookup(self, namespace: Mapping[Any, Any], name: Any, owner: object = None) -> Value:
        """The value of a global or of a class's attribute, which becomes an input of the kernel."""

    @abstractmethod
    def array_from(self, value: Value) -> Any:
        """The `Array` that NumPy makes of something other than an array, a number or a sequence of known length."""

    @abstractmethod
    def reconcile_lists(self, head: State, iteration: Any, /) -> bool:
        """Make dynamic the lists that a loop's iteration has changed. Says whether the loop must be traced again."""

    def origin_of(self, cell: Cell) -> Position | Arrival | None:
        is_passed = self.caller and cell in self.outer_cells
        return self.caller[0].origin_of(self.outer_cells[cell]) if self.caller and is_passed else cell.origin

    def allocate(self, element: Atom, shape: Sequence[Node], op: str = "blank", narrow: Narrow = None) -> Cell:
        shape = [self._unless_failed(length) for length in shape]
        site, zero = self.build.site(self.layer.region, narrow is np.float32), self.build.zero(element)
        return self.new_buffer(self.build(op, site, zero, *shape), narrow)

    def update(self, cell: Cell, change: Callable[[Node], Node]) -> None:
        """Give a cell a new version, and likewise whatever may be the same memory."""
        if self.context.rerun and cell in self.context.rerun.read_only_cells:
            self.require(False, ValueError, "assignment destination is read-only")
        if not self._is_in_region and not self.no_fault().is_constant:
            with self.region(Kind.PROVIDED, self.build.constant(True)):
                return self.update(cell, change)
        self.replace(cell, change(self.version(cell)))
        for partner, flag in self.state.partners(cell).items():
            with self.region(Kind.PROVIDED, flag):
                self.replace(partner, change(self.version(partner)))

    def open(self, kind: Kind, control: Node) -> Layer:
        if kind is not Kind.PROVIDED:
            self.context.loops[self.build.position] = None
        return Layer(self.layer.region.child(kind, control, self.build.position), self.layer.version)

    @contextlib.contextmanager
    def region(self, kind: Kind, control: Node) -> Iterator[Region]:
        """Open a loop or a branch whose body may write buffers, but changes no variable or object."""
        outer, was_in_region = self.layer, self._is_in_region
        self.layer = self.open(kind, control if was_in_region else self._unless_failed(control))
        self._is_in_region = True
        try:
            with self._carrying_fault(self.layer.region):
                yield self.layer.region
            self.layer.close(outer)
        finally:
            self.layer, self._is_in_region = outer, was_in_region

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[None]:
        """Trace something only to learn its type. Its terms go into a region that is then dropped."""
        outer, self.layer = self.layer, self.open(Kind.PROVIDED, self.unknown(BOOL))
        pending = self.fault() if self.handlers else None
        try:
            yield
        except (Unreachable, Thrown):
            self.layer.region.control = self.build.constant(True)
            self.layer.close(outer)
            if pending and self.context.rerun:  # Only that it fails matters: see Note [Failed calls].
                self._set_fault([self.build.constant(1), *pending[1:]])
            elif pending:
                raise self.refuse(*ALWAYS_FAILS) from None
            raise
        finally:
            self.layer = outer
        if pending:
            self._set_fault(pending)

    def unknown(self, type: Type) -> Node:
        """A term of which nothing is known, for use in a dry run."""
        return Node("unknown", (), type, TOP)

    def for_each(self, shape: Sequence[Node], body: Callable[[tuple[Node, ...]], object]) -> None:
        """Trace a body for every index of a shape, in row-major order."""
        self.fold(shape, (), lambda index, _: (body(index), ())[1])

    def fold(
        self,
        shape: Sequence[Node],
        start: Sequence[Node],
        step: Callable[[tuple[Node, ...], Sequence[Node]], Sequence[Node]],
        index: tuple[Node, ...] = (),
    ) -> Sequence[Node]:
        """Carry some numbers through every index of a shape, in row-major order."""
        if not shape:
            return step(index, start)
        with self.region(Kind.ASCENDING, shape[0]) as loop:
            slots = [Slot(loop, initial) for initial in start]
            inner = self.fold(shape[1:], [slot.carry for slot in slots], step, (*index, self.build.counter(loop)))
            for slot, following in zip(slots, inner, strict=True):
                slot.next = following
        return [slot.out for slot in slots]
