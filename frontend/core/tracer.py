"""The state of a function that is being traced: its open regions, its buffers and its variables.

Note [Aliases]. An array is a view of a cell, and a write makes a new version of the cell for all
its views. Where paths meet and a variable may name different cells, it gets a new cell of its own,
together with a run-time flag for each other cell that may be the same memory. A write is repeated,
under that flag, on each of those. Repeats that nothing reads are dead terms, so swapping two
buffers in a loop costs nothing.

Note [Pending faults]. While a handler for its class is open, a failed check does not raise. It puts
its code and the numbers of its message in the `pending` variable. Every term is total, so the rest of
the statement may go on with whatever values it has, as long as its writes, checks, calls and loops
are left out. The statements after it are skipped as they are after a `return`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from satgrad.frontend.core.values import Cell, Narrow, Object, Ref, Scalar, Value, View, leaves, node_of, tuple_of
from satgrad.terms.builder import Operand
from satgrad.terms.program import TOP, Kind, Node, Place, Region, Slot
from satgrad.terms.support.errors import Blank, Fault, UnsupportedError
from satgrad.terms.types import BOOL, EFFECT, INT, REAL, Atom, Type

if TYPE_CHECKING:
    from satgrad.frontend.boundary.environment import Context

EFFECTS = Cell(EFFECT, "effect", ambient=True, stamp=-1)
PYTHON_TYPES: dict[Type, type] = {BOOL: bool, INT: int, REAL: float}
_MOST_PENDING_NUMBERS = 6


class Unreachable(Exception):
    """The path being traced always raises."""


class Thrown(Exception):
    """The path being traced always has a pending fault. Unlike an unreachable one, it goes on at a handler."""


@dataclass
class State:
    contents: dict[Cell, Value] = field(default_factory=dict)
    aliases: dict[tuple[Cell, Cell], Node] = field(default_factory=dict)  # Each pair once, in either order.

    def copy(self) -> State:
        return State(dict(self.contents), dict(self.aliases))

    def reachable(self, values: Iterable[Value]) -> list[Cell]:
        found: dict[Cell, None] = {}
        pending = list(values)
        for value in pending:
            for leaf in leaves(value):
                if isinstance(leaf, Ref) and leaf.cell not in found:
                    found[leaf.cell] = None
                    if leaf.cell.type is None:
                        pending.append(self.contents[leaf.cell])
        return list(found)

    def partners(self, cell: Cell) -> dict[Cell, Node]:
        """The cells that may be this one, each with the flag that says so."""
        return {b if a is cell else a: flag for (a, b), flag in self.aliases.items() if cell in (a, b)}


class Layer:
    """The versions of cells within one region. A cell gets a slot when it is first touched there."""

    def __init__(self, region: Region, outside: Callable[[Cell], Node]) -> None:
        self.region, self.outside = region, outside
        self.versions: dict[Cell, Node] = {}
        self.slots: dict[Cell, Slot] = {}

    def version(self, cell: Cell) -> Node:
        if cell not in self.versions:
            self.versions[cell] = self.outside(cell)
            if self.region is not TOP:
                self.slots[cell] = Slot(self.region, self.versions[cell], cell.name)
                self.versions[cell] = self.slots[cell].carry
        return self.versions[cell]

    def close(self, parent: Layer) -> None:
        for cell, slot in self.slots.items():
            slot.next = self.versions[cell]
            if slot.next is not slot.carry:
                parent.versions[cell] = slot.out


class Tracer:
    def __init__(self, context: Context, caller: tuple[Tracer, Sequence[Node]] | None = None) -> None:
        self.caller = caller  # With the arguments of the call that had this function traced.
        self.context, self.build = context, context.build
        self.state = State()
        self.top = self.layer = Layer(TOP, self.ambient)
        self.parameters: list[Node] = []
        self.ambients: dict[Cell, Node] = {}  # The parameters that stand for ambient cells.
        self.written: dict[Cell, None] = {}  # Also by writes that a derivative discards.
        self.changed: set[Cell] = set()  # By the other writes, on any path, even one that raises.
        self.discarded: set[Cell] = set()  # The caller will not see what is written into these.
        self.shared: dict[object, Value] = {}  # The globals that hold objects. See Note [Shared globals].
        self.looked_up: set[Cell] = set()  # The cells that have been reached through the name of a global.
        self.inspected: set[Cell] = set()  # The objects whose contents have been read.
        self.is_in_prelude = False  # Whether the expression being traced is ours, and not the user's.
        self.is_differentiated: bool = bool(caller and caller[0].is_differentiated)
        self.seals: dict[Cell, tuple[str, str]] = {}
        # For a function that is to be differentiated: the real leaves of its result, and by what.
        self.seeds: list[Node] = []
        self.active: tuple[Place, ...] = ()
        self.returns_streams = caller is None  # A function with a custom derivative cannot. See Note [Streams].
        self._is_fused = False
        self.is_watched: bool = context.options["debug"]  # See Note [Finding the first NaN].
        self.pending: Cell | None = None  # See Note [Pending faults].
        self.handlers: tuple[type[BaseException], ...] = ()  # The classes that are caught here.
        self.noted: dict[Fault, None] = {}  # What may have become pending within the innermost `try`.
        # The handlers around a call that cannot give back a fault, as a derivative cannot.
        self.out_of_reach: tuple[type[BaseException], ...] = caller[0].all_handlers if caller else ()

    # ---- Values

    def parameter(self, type: Type) -> Node:
        self.parameters.append(Node("parameter", (), type, TOP, Place(len(self.parameters)), self.build.position))
        return self.parameters[-1]

    def ambient(self, cell: Cell) -> Node:
        assert cell.ambient and cell.type, "a cell is used outside the region that made it"
        if cell not in self.ambients:
            self.ambients[cell] = self.parameter(cell.type)
            self.ambients[cell].name = cell.name
        return self.ambients[cell]

    def scalar(self, number: Operand) -> Scalar:
        return Scalar(number if isinstance(number, Node) else self.build.constant(number))

    def new_cell(self, contents: Value, name: str | None = None) -> Cell:
        cell = Cell(name=name)
        self.state.contents[cell] = contents
        return cell

    def new_object(self, owner: type, contents: Value) -> Object:
        return self.object_in(self.new_cell(contents), owner)

    @staticmethod
    def object_in(cell: Cell, owner: type) -> Object:
        return Object(owner, (Ref(cell),))

    def contents(self, value: Value) -> Value:
        """What an object holds now; any other value is its own contents."""
        if isinstance(value, View):
            listed: Value = value.tag(self, *value.parts)
            return listed
        if not isinstance(value, Object):
            return value
        self.note_read(value.cell)
        return self.state.contents[value.cell]

    def note_read(self, cell: Cell) -> None:
        self.inspected.add(cell)
        if self.state.aliases:
            self.inspected.update(self.state.partners(cell))

    # ---- Buffers

    def new_buffer(self, version: Node, narrow: Narrow = None) -> Cell:
        cell = Cell(version.type, narrow=narrow)
        self.layer.versions[cell] = version
        return cell

    def allocate(self, element: Atom, shape: Sequence[Node], op: str = "blank", narrow: Narrow = None) -> Cell:
        shape = [self._unless_failed(length) for length in shape]
        return self.new_buffer(
            self.build(op, self.build.site(self.layer.region), self.build.zero(element), *shape), narrow
        )

    def version(self, cell: Cell) -> Node:
        return self.layer.version(cell)

    def update(self, cell: Cell, change: Callable[[Node], Node]) -> None:
        """Give a cell a new version, and likewise whatever may be the same memory."""
        if cell in self.context.read_only:
            self.require(False, ValueError, "assignment destination is read-only")
        if not self._is_fused and not self.is_sound().is_constant:
            with self.region(Kind.PROVIDED, self.build.constant(True)):
                return self.update(cell, change)
        self.replace(cell, change(self.version(cell)))
        for partner, flag in self.state.partners(cell).items():
            with self.region(Kind.PROVIDED, flag):
                self.replace(partner, change(self.version(partner)))

    def replace(self, cell: Cell, version: Node) -> None:
        self.note_write(cell)
        self.version(cell)
        self.layer.versions[cell] = version

    def note_write(self, cell: Cell, is_discarded: bool = False) -> None:
        if cell in self.seals:
            raise self.refuse(*self.seals[cell])
        self.written[cell] = None
        if not is_discarded:
            self.changed.add(cell)

    def seal(self, cell: Cell, cause: str, remedy: str) -> None:
        """Refuse any later write to a cell."""
        self.seals |= dict.fromkeys((cell, *self.state.partners(cell)), (cause, remedy))

    # ---- Regions that change no variable

    def open(self, kind: Kind, control: Node) -> Layer:
        if kind is not Kind.PROVIDED:
            self.context.loops[self.build.position] = None
        return Layer(self.layer.region.child(kind, control, self.build.position), self.layer.version)

    @contextlib.contextmanager
    def region(self, kind: Kind, control: Node) -> Iterator[Region]:
        outer, was_fused = self.layer, self._is_fused
        self.layer, self._is_fused = self.open(kind, control if was_fused else self._unless_failed(control)), True
        try:
            with self._carrying_fault(self.layer.region):
                yield self.layer.region
            self.layer.close(outer)
        finally:
            self.layer, self._is_fused = outer, was_fused

    @contextlib.contextmanager
    def _carrying_fault(self, region: Region) -> Iterator[None]:
        """The pending fault is the one variable that such a region does change."""
        if not self.handlers:
            yield
            return
        slots = [Slot(region, node, "fault") for node in self.fault()]
        self._set_fault([slot.carry for slot in slots])
        yield
        for slot, following in zip(slots, self.fault(), strict=True):
            slot.next = following
        self._set_fault([slot.initial if slot.next is slot.carry else slot.out for slot in slots])

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Trace something only to learn its type."""
        outer, self.layer = self.layer, self.open(Kind.PROVIDED, self.unknown(BOOL))
        pending = self.fault() if self.handlers else None
        try:
            yield
        except (Unreachable, Thrown):
            self.layer.region.control = self.build.constant(True)
            self.layer.close(outer)
            if pending and self.context.is_rerun:  # Only that it fails matters: see Note [Failed calls].
                self._set_fault([self.build.constant(1), *pending[1:]])
            elif pending:
                raise self.refuse("this operation always fails, inside a `try`", "test the types with `if`") from None
            raise
        finally:
            self.layer = outer
        if pending:
            self._set_fault(pending)

    def unknown(self, type: Type) -> Node:
        return Node("unknown", (), type, TOP)

    def for_each(self, shape: Sequence[Node], body: Callable[[tuple[Node, ...]], object]) -> None:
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

    # ---- Errors

    def require(self, condition: Operand, exception: type[BaseException], *message: str | Node) -> None:
        """Raise at run time unless the condition holds. Terms in the message are printed by value."""
        self.check(self.scalar(condition).node, *self._fault_with(exception, message))

    def limit(self, condition: Operand, exception: type[BaseException], *message: str | Node) -> None:
        """A check that Python does not have, and that no handler may therefore catch."""
        self._raise_unless(self.scalar(condition).node, *self._fault_with(exception, message))

    def _fault_with(self, exception: type[BaseException], message: Sequence[str | Node]) -> tuple[Fault, list[Node]]:
        pieces = tuple(Blank(PYTHON_TYPES[part.type]) if isinstance(part, Node) else part for part in message)
        return Fault(exception, (pieces,), self.build.position), [part for part in message if isinstance(part, Node)]

    def refuse_unless(self, condition: Node, cause: str, remedy: str) -> None:
        """A refusal that only the run can decide."""
        position = self.build.position
        self._raise_unless(condition, Fault(UnsupportedError, ((f"{position}: {cause}",), (remedy,)), position), ())

    def check(self, condition: Node, fault: Fault, numbers: Sequence[Node]) -> None:
        if condition.is_constant and condition.data:
            return
        if not issubclass(fault.exception, self.handlers):
            if issubclass(fault.exception, self.out_of_reach):
                cause = f"the `{fault.exception.__name__}` that this may raise would be caught outside a derivative"
                raise self.refuse(cause, "move the `try` into the function that is differentiated")
            return self._raise_unless(condition, fault, numbers)
        if len(numbers) > _MOST_PENDING_NUMBERS:
            fault, numbers = fault.without_numbers(), ()
        self.noted[fault] = None
        build, old = self.build, self.fault()
        fails = build("both", self.is_sound(), build("negate", condition))
        new = [build.constant(self.fault_code(fault)), *(build.convert(number, REAL) for number in numbers)]
        self._set_fault([*(build("select", fails, a, b) for a, b in zip(new, old, strict=False)), *old[len(new) :]])
        if condition.is_constant and not self._is_fused:
            raise Thrown

    def _raise_unless(self, condition: Node, fault: Fault, numbers: Sequence[Node]) -> None:
        passes = self.build("either", condition, self.build("negate", self.is_sound()))
        if passes.is_constant and passes.data:
            return
        site = self.context.fault_number(fault)
        self.layer.versions[EFFECTS] = self.build("require", self.version(EFFECTS), passes, site, *numbers)
        if condition.is_constant and not self._is_fused:
            raise Unreachable if passes.is_constant else Thrown

    def throw(self, exception: type[BaseException], *message: str | Node) -> Exception:
        """For `raise tracer.throw(...)`: Python would raise here, if it came here."""
        try:
            self.require(False, exception, *message)
        except (Unreachable, Thrown) as end:
            return end
        if self.handlers:
            return self.refuse("this operation always fails, inside a `try`", "test the types with `if`")
        return Unreachable()

    @property
    def all_handlers(self) -> tuple[type[BaseException], ...]:
        return tuple(dict.fromkeys((*self.handlers, *self.out_of_reach)))

    def fault(self) -> list[Node]:
        """The code of the pending fault, or 0, and then the numbers of its message."""
        assert self.pending
        return [node_of(leaf) for leaf in leaves(self.state.contents[self.pending])]

    def fault_code(self, fault: Fault) -> int:
        return self.context.fault_number(fault) + 1

    def _set_fault(self, nodes: Sequence[Node]) -> None:
        assert self.pending
        self.state.contents[self.pending] = tuple_of(map(Scalar, nodes))

    def clear_fault(self) -> None:
        if self.pending:
            self._set_fault([self.build.constant(0), *[self.build.zero(REAL)] * _MOST_PENDING_NUMBERS])

    @contextlib.contextmanager
    def fault_set_aside(self) -> Iterator[None]:
        """For a change of representation, which must be made even if a fault is pending."""
        pending = self.fault() if self.handlers else None
        self.clear_fault()
        yield
        if pending:
            self._set_fault(pending)

    def is_sound(self) -> Node:
        """Whether no fault is pending."""
        return self.build("eq", self.fault()[0], 0) if self.handlers else self.build.constant(True)

    def _unless_failed(self, count: Node) -> Node:
        """After a fault, a length or a number of trips may be anything."""
        return self.build("select", self.is_sound(), count, self.build.constant(False if count.type is BOOL else 0))

    def refuse(self, cause: str, remedy: str) -> UnsupportedError:
        return UnsupportedError(cause, remedy, self.build.position)

    def call(self, callee: Value, *args: Value, **keywords: Value) -> Any:
        return self.context.call(self, callee, args, keywords)
