"""Outer-loop vectorisation: running a loop's iterations in blocks, each iteration in a SIMD lane of its own.

`interchange.py` chooses the loops. The work is done by the vectoriser that gives tangents their directions
(Note [Directions]), with the iteration in place of the direction.

    for i in range(n):                  for first in range(0, n - 15, 16):
        for k in range(3):        =>        for k in range(3):
            s[i] += a[i, k]                     for lane in range(16):
                                                    s[first + lane] += a[first + lane, k]

The original loop follows, for the iterations that are left. A failed check in a block only clears a flag, and that loop
then takes over from the start of the block, so it is always Python's first error that is raised.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from satgrad.passes.ad.widening import Widener
from satgrad.passes.iterations import Iteration
from satgrad.passes.loops.interchange import Plan, plans
from satgrad.terms.analysis.bounds import SMALL
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder, Operand
from satgrad.terms.nests import tabulated
from satgrad.terms.program import TOP, Kind, Node, Region, Slot, subscript
from satgrad.terms.traverse import redirect
from satgrad.terms.types import EFFECT, INT, Buffer

_MOST_NESTS = 6  # Each is written out two or three times.
_INDEXING = ("iadd", "isub", "imul", "wrap", "stretch")


def in_blocks(schedule: Schedule, build: Builder, may_run_ahead: bool, for_threads: bool) -> bool:
    chosen = list(itertools.islice(plans(schedule, build), _MOST_NESTS)) if may_run_ahead else []
    # All are made before any is put in, since that outdates the schedule.
    made = [_in_turn(alternatives, schedule, _Flags(build.primitives), for_threads) for alternatives in chosen]
    for (plan, *_), (start, state) in zip(chosen, made, strict=True):
        loop, build.position = plan.loop, plan.loop.position
        for slot, value in state.items():
            slot.initial = value
        rest, loop.control = schedule.counters[loop], build("isub", loop.control, start)
        redirect(rest, build("iadd", Node("counter", (), INT, loop, name=rest.name), start))
    return bool(chosen)


def _in_turn(
    alternatives: Sequence[Plan], schedule: Schedule, build: Builder, for_threads: bool
) -> tuple[Node, dict[Slot, Node]]:
    """Build each plan's blocks, of which at most one runs. Gives the first iteration left, and the state before it."""
    start = build.constant(0)
    state = {slot: slot.initial for slot in schedule.slots[alternatives[0].loop] if slot.carry.type is not EFFECT}
    for plan in alternatives:
        done, state = _Blocks(plan, schedule, build, for_threads).run(state)
        start = build("imax", done, start)
    return start, state


class _Flags(Builder):
    """A builder that turns each effect token into a truth value: whether all checks so far have passed."""

    def __call__(self, op: str, *operands: Operand) -> Node:
        return super().__call__("both", *operands[:2]) if op in ("require", "join") else super().__call__(op, *operands)


class _Blocks(Widener):
    def __init__(self, plan: Plan, schedule: Schedule, build: Builder, for_threads: bool) -> None:
        old, width = plan.loop, build.constant(plan.width)
        super().__init__(build, schedule, plan.varying, width)
        self.plan, self.counter, build.position = plan, schedule.counters[old], old.position
        self.for_threads = for_threads
        ends_anyway = [build("lt", old.control, SMALL)] * for_threads
        is_worth = build.fold("both", [*plan.conditions, *ends_anyway])
        count = build("idiv", build("select", is_worth, old.control, 0), width)
        self.blocks = old.parent.child(Kind.ASCENDING, count, old.position)
        self.first = build("imul", build.counter(self.blocks), width)
        self.regions = {region: region for region in (TOP, *old.parent.outwards())} | {old: self.blocks}
        outside = (node for node in (*schedule.nodes, width) if not old.encloses(node.scope))
        self.copies = {node: build.constant(True) if node.type is EFFECT else node for node in outside}
        self._rows: dict[tuple[Node, ...], Node] = {}

    def run(self, state: dict[Slot, Node]) -> tuple[Node, dict[Slot, Node]]:
        """Build the loop over the blocks. Gives how many iterations it does, and the state after those."""
        build, olds = self.build, self.schedule.slots[self.plan.loop]
        slots = {old: Slot(self.blocks, initial, old.carry.name) for old, initial in state.items()}
        arrays = {old: slot for old, slot in slots.items() if isinstance(old.carry.type, Buffer)}
        self.copies |= {old.carry: build.constant(True) for old in olds if old not in slots}
        self.outside |= {old.carry: slot.carry for old, slot in arrays.items()}
        self.walk(self.plan.loop)
        for old in (old for old in slots if old not in arrays):
            share, total = self.in_lane(old.next), Slot(self.loop.region, slots[old].carry)
            total.next, slots[old].next = build("add", total.carry, share), total.out
        for old, slot in arrays.items():
            slot.next = self.wide(old.next)
        is_sound = build.fold("both", [self.shared(old.next) for old in olds if old not in slots])
        return self._number_done(is_sound), {old: slot.out for old, slot in slots.items()}

    def _number_done(self, is_sound: Node) -> Node:
        build, can_fail = self.build, not (is_sound.is_constant and is_sound.value)
        if not self.for_threads:
            self.blocks.proceed = is_sound if can_fail else None
            done = Slot(self.blocks, build.constant(0), "done")
            done.next = build("select", is_sound, build("iadd", self.first, self.count), self.first)
            return done.out
        # No block may wait for another, so all run. After any failure the loop starts again from the beginning.
        iterations = build("imul", self.blocks.control, self.count)
        if not can_fail:
            return iterations
        failures = Slot(self.blocks, build.constant(0.0), "failures")
        failures.next = build("add", failures.carry, build("select", is_sound, 0.0, 1.0))
        return build("select", build("eq", failures.out, 0.0), iterations, 0)

    def in_lane(self, node: Node) -> Node:
        build, loop = self.build, self.loop
        if node in loop.terms or node not in self.varying or isinstance(node.type, Buffer):
            return super().in_lane(node)
        if node is self.counter:
            return build("iadd", self.first, loop.counter)
        if node.op == "carry" and node.scope is self.plan.loop:
            return build.constant(0.0)  # Each lane gives its share of a sum.
        if node in self.plan.rows:
            return build("load", self._row(node), build("trusted", self.copies[node.args[-1]]), loop.lane)
        if node.op in _INDEXING and self._follows_counter(node):
            return build(node.op, *map(self.in_lane, node.args))
        return super().in_lane(node)

    def _follows_counter(self, index: Node) -> bool:
        is_known = index is self.counter or index not in self.varying
        return is_known or (index.op in _INDEXING and all(map(self._follows_counter, index.args)))

    def is_cheap_to_read(self, load: Node) -> bool:
        return load.args[0] in self.varying and not self.varying.intersection(subscript(load))

    def fits_in_lane(self, region: Region) -> bool:
        return region in self.plan.row_loops or super().fits_in_lane(region)

    def run_in_lane(self, item: Item, is_narrow: bool) -> None:
        if item in self.plan.row_loops:  # A loop over the lanes vectorises only if it has no loop inside.
            self.open = None
            super().run_in_lane(item, is_narrow=False)
            self.open = None
        elif item not in self.plan.rows:
            super().run_in_lane(item, is_narrow=False)

    def _row(self, load: Node) -> Node:
        """The rows of all lanes, laid side by side once for the whole block."""
        build, (array, *leading, along) = self.build, load.args
        length, key = along.scope.control, (array, *leading, along.scope.control)

        def element(index: Sequence[Node]) -> Node:
            number = build("iadd", self.first, index[1])
            own = Iteration(build, self.plan.loop, index[1].scope, lambda x: number if x is self.counter else x)
            return build("load", array, *map(own.term, leading), index[0])

        if key not in self._rows:
            shape = [build("imax", length, 0), self.count]
            blank = build.blank(self.blocks, load, shape, f"{array.name}_rows" if array.name else "rows")
            self._rows[key] = tabulated(build, self.blocks, shape, blank, element)
        return self._rows[key]

    def shared(self, node: Node) -> Node:
        if node not in self.copies:
            loop = self.closed(self.makers[node])
            slot = Slot(loop.region, self.build.constant(True), "sound")
            slot.next, self.copies[node] = self.build("both", slot.carry, loop.terms[node]), slot.out
        return self.copies[node]
