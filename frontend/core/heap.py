"""The mutable state of the function being traced: its variables, its objects and its buffers.

Terms are pure, so the tracer turns mutation into single assignment as it goes. Everything that can be written is a
`Cell`. A variable or an object holds a `Value`. A buffer holds a term, its current *version*, and a store makes a new
version. This is the lowest of the tracer's three layers; `faults.py` and `tracer.py` build on it.

Note [Aliases]. An array is a view of a cell, and a write makes a new version of the cell for all
its views. Where paths meet and a variable may name different cells, it gets a new cell of its own,
together with a run-time flag for each other cell that may be the same memory. A write is repeated,
under that flag, on each of those. Repeats that nothing reads are dead terms, so swapping two
buffers in a loop costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from satgrad.frontend.core.context import Context
from satgrad.frontend.core.values import Cell, Narrow, Object, Ref, Scalar, Value, View, leaves
from satgrad.terms.builder import Operand
from satgrad.terms.program import TOP, Node, Place, Region, Slot
from satgrad.terms.support.errors import Position, UnsupportedError
from satgrad.terms.types import EFFECT, INT, Type

EFFECTS = Cell(EFFECT, "effect", ambient=True, stamp=-1)
FLOWS = Cell(INT, "flows", ambient=True, stamp=-1)  # What is known of the present call: see Note [No silent zero].


@dataclass
class State:
    """What the variables and objects hold at one point of the program, and which cells may be aliases."""

    contents: dict[Cell, Value] = field(default_factory=dict)
    aliases: dict[tuple[Cell, Cell], Node] = field(default_factory=dict)  # Each pair once, in either order.

    def copy(self) -> State:
        return State(dict(self.contents), dict(self.aliases))

    def reachable(self, values: Iterable[Value]) -> list[Cell]:
        """The cells that these values refer to, directly or through the contents of objects."""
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


class Heap:
    """The cells of one function, and a record of which were read and written, from which its summary is made."""

    def __init__(self, context: Context) -> None:
        self.context, self.build = context, context.build
        self.assumed, self.observed = context.assumed, context.observed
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
        self.write_checks: dict[Cell, Callable[[], None]] = {}  # Each may refuse a write, by what is alive at the time.
        self.seals: dict[Cell, tuple[str, str]] = {}
        self.oldest_written = math.inf  # The least stamp of a cell that was written, since it was last set.
        self.callers: tuple[Position, ...] = ()  # The lines of the calls that lead here, the innermost first.

    def parameter(self, type: Type) -> Node:
        self.parameters.append(Node("parameter", (), type, TOP, Place(len(self.parameters)), self.build.position))
        return self.parameters[-1]

    def ambient(self, cell: Cell) -> Node:
        """The parameter through which this function receives a cell that all functions share."""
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
        cell = self.new_cell(contents)
        cell.origin = self.build.position
        return self.object_in(cell, owner)

    @staticmethod
    def object_in(cell: Cell, owner: type) -> Object:
        return Object(owner, (Ref(cell),))

    def contents(self, value: Value) -> Value:
        """What an object holds now; any other value is its own contents."""
        if isinstance(value, View):
            return value.tag(self, *value.parts)
        if not isinstance(value, Object):
            return value
        self.note_read(value.cell)
        return self.state.contents[value.cell]

    def note_read(self, cell: Cell) -> None:
        self.inspected.add(cell)
        if self.state.aliases:
            self.inspected.update(self.state.partners(cell))

    def new_buffer(self, version: Node, narrow: Narrow = None) -> Cell:
        cell = Cell(version.type, narrow=narrow)
        self.layer.versions[cell] = version
        return cell

    def version(self, cell: Cell) -> Node:
        return self.layer.version(cell)

    def replace(self, cell: Cell, version: Node) -> None:
        """Give one buffer a new version, without regard to its aliases."""
        self.note_write(cell)
        self.version(cell)
        self.layer.versions[cell] = version

    def note_write(self, cell: Cell, is_discarded: bool = False) -> None:
        if cell in self.write_checks:
            self.write_checks[cell]()
        if cell in self.seals:
            raise self.refuse(*self.seals[cell])
        self.written[cell], self.oldest_written = None, min(self.oldest_written, cell.stamp)
        if not is_discarded:
            self.changed.add(cell)

    def seal(self, cell: Cell, cause: str, remedy: str) -> None:
        """Refuse any later write to a cell."""
        self.seals |= dict.fromkeys((cell, *self.state.partners(cell)), (cause, remedy))

    def refuse(self, cause: str, remedy: str) -> UnsupportedError:
        """For `raise tracer.refuse(...)`: the program cannot be compiled, because of the line being traced."""
        return UnsupportedError(cause, remedy, self.build.position, self.callers)
