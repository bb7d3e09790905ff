"""Choosing the loops whose iterations are better run side by side, in blocks, than one after another.

LLVM vectorises only innermost loops, and finds little to do if those are short or serial, or run down columns.
`blocks.py` then vectorises the outer loop instead. Lengths are unknown when compiling, so a `Plan` has conditions to
test at run time.

Inner loops that each run along one row vectorise as they are. Each lane runs such *row loops* by itself, and only
the work between them is done side by side.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from satgrad.passes.ad.directions import varying_terms
from satgrad.terms.analysis.independence import Sharing, accesses_of, sharing
from satgrad.terms.analysis.recurrences import Recurrences
from satgrad.terms.analysis.reductions import moves_with, reorderable_additions
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.costs import COSTLY, cost_of
from satgrad.terms.operations import ACCESSES, CORE, UPDATES
from satgrad.terms.program import Kind, Node, Region, Slot, subscript
from satgrad.terms.traverse import earlier_versions, first_version
from satgrad.terms.types import EFFECT, Buffer

LANES = 16  # Twice as many where the inner loops do most of the work.
_BARRED = {"foreign", "call", "pinned", "fill"}
# The most iterations of an inner loop: one that the lanes would stride through, any other, and one that is serial.
_STRIDED_ITERATIONS, _PLAIN_ITERATIONS, _SERIAL_ITERATIONS = 8, 256, 2**20
_ROW_LOOP_ITERATIONS = 128  # The rows of a block must stay in the first cache from one row loop to the next.
_PRIVATE_ELEMENTS = 2.0**14  # In all the arrays and tapes of one iteration.
_MOST_TERMS = 2000


@dataclass
class Plan:
    loop: Region
    varying: set[Node]
    width: int
    rows: set[Node] = field(default_factory=set)  # Loads along a row that each iteration reads many times.
    row_loops: set[Region] = field(default_factory=set)
    conditions: list[Node] = field(default_factory=list)  # Where one is false, the loop is better as it is.


def plans(schedule: Schedule, build: Builder) -> Iterator[list[Plan]]:
    """The alternatives for each loop that has any."""
    taken: set[Region] = set()
    for loop in sorted(schedule.nesting & set(schedule.counters), key=lambda loop: (loop.depth, loop.stamp)):
        is_plain = loop.kind is Kind.ASCENDING and not loop.proceed and taken.isdisjoint(loop.outwards())
        slots = (slot for slot in schedule.slots[loop] if slot.carry.type is not EFFECT)
        if is_plain and all(_may_be_in_lanes(slot, schedule) for slot in slots):
            alternatives = _Nest(loop, schedule, build).plans()
            if alternatives:
                taken.add(loop)
                yield alternatives


def _may_be_in_lanes(slot: Slot, schedule: Schedule) -> bool:
    """Whether lanes can share a slot. A sum into an array needs `add_at`, as lanes interleave loads and stores."""
    kind = sharing(slot, schedule)
    if kind is Sharing.SUM and isinstance(slot.carry.type, Buffer):
        return all(access.op == "add_at" for access in accesses_of(slot, schedule) or ())
    return kind is not Sharing.CHAIN


class _Nest:
    """One loop with independent iterations, and the estimate of whether blocks would run it faster."""

    def __init__(self, loop: Region, schedule: Schedule, build: Builder) -> None:
        self.loop, self.schedule, self.build, self.counter = loop, schedule, build, schedule.counters[loop]
        self.nodes = schedule.nodes_within(loop)
        self.regions = [item for item in schedule.within(loop) if isinstance(item, Region)]
        state = [slot.carry for slot in schedule.slots[loop] if slot.carry.type is not EFFECT]
        terms = [node for item in schedule.blocks[loop] for node in schedule.terms_of(item)]
        self.varying = varying_terms(terms, [self.counter, *state])
        # The iterations of a block that failed are run again, and must fail again, whatever it has written.
        self._checks_state = any(node.type is EFFECT for node in varying_terms(terms, state))

    def plans(self) -> list[Plan]:
        """The ways to run this loop in blocks. At run time, the conditions of at most one of them hold."""
        plan, loop = Plan(self.loop, self.varying, LANES), self.loop
        shared = [region for region in self.regions if region.is_loop and not self._is_in_lane(region)]
        if not shared or not self._is_possible():
            return []
        depth = max(region.loop_depth for region in self.regions)
        deepest = [region for region in shared if region.loop_depth == depth]
        serial = Recurrences(self.schedule, reorderable_additions(self.schedule), deepest).serial
        plan.rows = {node for node in self.nodes if self._is_reread_row(node)}
        strided = {node.scope for node in self.nodes if node not in plan.rows and self._is_strided(node)}
        is_deep = depth > loop.loop_depth + 1 and strided.isdisjoint(deepest)
        is_across = strided.isdisjoint(deepest) and any(map(self._runs_down_column, deepest))
        if not deepest or not (is_deep or is_across or serial or self._has_costly_work(depth)):
            return []

        inners, is_small = [region for region in self.regions if region.is_loop], self.schedule.prover.is_small
        for inner in inners:
            most = _SERIAL_ITERATIONS if serial or is_across or inner not in deepest else _PLAIN_ITERATIONS
            most = _STRIDED_ITERATIONS if inner in deepest and inner in strided - serial else most
            if self._is_fixed(inner.control):
                plan.conditions.append(self.build("le", inner.control, most))
            elif most == _STRIDED_ITERATIONS or inner.control in self.varying or not is_small(inner.control):
                return []
        shapes = list(self._private_shapes())
        if not all(self._is_fixed(length) for shape in shapes for length in shape):
            return []
        sizes = (self.build.fold("mul", [self.build("real", length) for length in shape]) for shape in shapes)
        plan.conditions.append(self.build("le", self.build.fold("add", sizes), _PRIVATE_ELEMENTS))
        plan.width *= 1 + (is_deep or bool(serial))
        found = [plan]
        if not serial and not shapes and strided.issuperset(inners) and all(map(self._is_sweep, inners)):
            found.append(self._with_row_loops(inners))
        is_short = loop.control.is_constant and loop.control.index < plan.width
        return [each for each in found if not is_short and all(c.value for c in each.conditions if c.is_constant)]

    def _with_row_loops(self, inners: Sequence[Region]) -> Plan:
        longest = self.build.fold("imax", [inner.control for inner in inners])
        conditions = [self.build("lt", _STRIDED_ITERATIONS, longest), self.build("le", longest, _ROW_LOOP_ITERATIONS)]
        return Plan(self.loop, self.varying, LANES, row_loops=set(inners), conditions=conditions)

    def _is_fixed(self, node: Node) -> bool:
        return not self.loop.encloses(node.scope)

    def _is_in_lane(self, region: Region) -> bool:
        """Whether each lane has to run it by itself."""
        return any(level.control in self.varying for level in region.outwards() if level.depth > self.loop.depth)

    def _is_possible(self) -> bool:
        if len(self.nodes) > _MOST_TERMS or self._checks_state or any(region.proceed for region in self.regions):
            return False
        for node in self.nodes:
            makes_array = isinstance(node.type, Buffer) and node.op not in ACCESSES
            if node.op in _BARRED or (makes_array and self._is_in_lane(self.schedule.home[node])):
                return False
            if (makes_array or node.op == "dim") and any(x in self.varying for x in node.args[1:]):
                return False
        slots = (slot for region in self.regions for slot in self.schedule.slots[region])
        arrays = [slot for slot in slots if isinstance(slot.carry.type, Buffer)]
        is_in_place = all(slot.carry in earlier_versions(slot.next) for slot in arrays)
        taken = [*(slot.initial for slot in arrays), *(node.args[0] for node in self.nodes if node.op in UPDATES)]
        if any(map(self._is_fixed, taken)):  # Each iteration would need a copy.
            return False
        return is_in_place and len({(slot.region, slot.initial) for slot in arrays}) == len(arrays)

    def _is_sweep(self, inner: Region) -> bool:
        """Whether it is cheap arithmetic, all of whose results are the lane's own."""
        if inner.parent is not self.loop or not self._is_fixed(inner.control):
            return False
        results = (slot.out for slot in self.schedule.slots[inner] if slot.out.type is not EFFECT)
        is_plain = all(isinstance(item, Node) and not self._is_costly(item) for item in self.schedule.blocks[inner])
        return is_plain and self.varying.issuperset(results)

    def _is_private(self, array: Node) -> bool:
        return not self._is_fixed(first_version(array))

    def _is_strided(self, node: Node) -> bool:
        """Whether it is an access at which neighbouring lanes are not neighbours in memory."""
        if node.op not in ACCESSES or not subscript(node):
            return False
        *leading, last = subscript(node)
        if self._is_private(node.args[0]) or not moves_with(last, self.counter):
            leading.append(last)
        return any(index in self.varying for index in leading)

    def _runs_down_column(self, inner: Region) -> bool:
        """Whether it steps from row to row of an array in which the lanes would be neighbours."""
        counter = self.schedule.counters.get(inner)
        places = (subscript(node) for node in self.nodes if node.op in ACCESSES and node.scope is inner)
        across = (place[:-1] for place in places if place and moves_with(place[-1], self.counter))
        return any(moves_with(row, counter) for rows in across for row in rows)

    def _is_reread_row(self, node: Node) -> bool:
        if node.op != "load" or not self._is_fixed(node.args[0]) or node.scope.loop_depth < self.loop.loop_depth + 2:
            return False
        *leading, last = subscript(node)
        is_along = last.op == "counter" and last not in self.varying and self._is_fixed(last.scope.control)
        is_own = all(self._is_fixed(index) or moves_with(index, self.counter) for index in leading)
        return is_along and not self._is_fixed(last) and is_own and node in self.varying

    def _has_costly_work(self, depth: int) -> bool:
        """Whether there is costly work outside the deepest loops, where it would be done one number at a time."""
        outside = (n for n in self.nodes if n in self.varying and self.schedule.home[n].loop_depth < depth)
        return any(map(self._is_costly, outside))

    def _is_costly(self, node: Node) -> bool:
        return node.op not in CORE and cost_of(node.op, self.build.primitives) >= COSTLY

    def _private_shapes(self) -> Iterator[Sequence[Node]]:
        """The shapes of the arrays that each iteration makes. A tape is as long as the loops that write it."""
        for node in self.nodes:
            if node.op in ("full", "blank"):
                yield node.args[2:]
            elif node.op == "store" and self._is_private(node) and first_version(node).op == "tape":
                yield [r.control for r in node.scope.outwards() if r.is_loop and r.depth > self.loop.depth]
