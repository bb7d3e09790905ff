"""The vectoriser: copying a program so that the terms which vary are computed for many lanes. See Note [Directions].

`batching.py` uses it with a lane for each direction of a derivative, and `passes/loops/blocks.py` with a lane for each
iteration of a loop. Neighbouring terms share one loop over the lanes, which stays open until something needs its
result.

    for i in range(n):                  for i in range(n):
        c = cos(x[i])             =>        c = cos(x[i])
        dy[i] = c * dx[i]                   for lane in range(count): dy[i, lane] = c * dx[i, lane]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import cast

from satgrad.passes.ad import directions
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, callee_of
from satgrad.terms.operations import ACCESSES, ALLOCATIONS, WRITES
from satgrad.terms.program import TOP, Function, Kind, Node, Region, Slot
from satgrad.terms.traverse import Copier, earlier_versions, prerequisites
from satgrad.terms.types import EFFECT, INT, NUMBERS, Buffer


class _LaneLoop:
    """One loop over the lanes, with the terms that it has at hand."""

    def __init__(self, build: Builder, parent: Region, count: Node) -> None:
        self.build, self.region = build, parent.child(Kind.ASCENDING, count, build.position)
        self.counter = build.counter(self.region)
        self.counter.name, self.lane = "lane", build("trusted", self.counter)
        self.terms: dict[Node, Node] = {}
        self.slots: dict[Node, Slot] = {}  # The slot that carries each wide term.

    def vector_of(self, number: Node) -> Node:
        """The vector, after the loop, of the values that a number had in each lane."""
        slot = Slot(self.region, self.build.blank(self.region.parent, number, [self.region.control]))
        slot.next = self.build("store", slot.carry, number, self.lane)
        return slot.out


class _InLane(Copier):
    """Copies terms into a loop over the lanes, adding the lane to each subscript of a wide array."""

    def __init__(self, loop: _LaneLoop, block: Region) -> None:
        super().__init__(loop.build)
        self.lane, self.regions = loop.lane, {block: loop.region}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        is_wide = node.op in ACCESSES and args[0].type != node.args[0].type
        return super().visit(node, (*args, self.lane) if is_wide else args)


class Widener(Copier):
    """Copies a schedule item by item. `shared`, `in_lane` and `wide` give the three forms of a term in the copy."""

    def __init__(self, build: Builder, schedule: Schedule, varying: set[Node], count: Node) -> None:
        super().__init__(build)
        self.schedule, self.count = schedule, count
        self.wide_routine: Callable[[CallDerivative], Function]  # Needed only where there are calls.
        self.varying = varying
        self.ranks = {item: rank for block in schedule.blocks.values() for rank, item in enumerate(block)}
        self.order = {node: rank for rank, node in enumerate(schedule.nodes)}
        self.outside: dict[Node, Node] = {}  # The wide form of a term, outside any loop over the lanes.
        self.makers: dict[Node, _LaneLoop] = {}
        self.block = TOP
        self.open: _LaneLoop | None = None  # The loop that can still take more work.

    @property
    def loop(self) -> _LaneLoop:
        self.open = self.open or _LaneLoop(self.build, self.region(self.block), self.copies[self.count])
        return self.open

    # ---- Blocks

    def walk(self, block: Region) -> None:
        self.block, self.open = block, None
        for item in self.schedule.blocks[block]:
            self.build.position = item.position
            if isinstance(item, Node):
                self._node(item)
            elif item.control in self.varying or item.proceed in self.varying:
                self.run_in_lane(item, is_narrow=True)
            elif self.fits_in_lane(item):
                self.run_in_lane(item, is_narrow=False)
            else:
                self._share(item)

    def _node(self, node: Node) -> None:
        if node.op in ("tuple", "direction_seed"):
            return
        if node not in self.varying:
            if node.op == "call" and self.varying.intersection(arg for arg in node.args if arg.type is not EFFECT):
                self._call(node)
            elif node.op == "dim" and node.args[0] in self.varying:
                self.copies[node] = self.build("dim", self.wide(node.args[0]), node.args[1].index)
            else:
                self.copies[node] = self.visit(node, tuple(map(self.shared, node.args)))
                if not self.copies[node].is_constant:
                    self.copies[node].name = self.copies[node].name or node.name
        elif node.op == "field" and node.args[0] not in self.varying:
            self.outside[node] = self.build.field(self.copies[node.args[0]], node.index)
        elif node.op == "add_arrays":
            self.outside[node] = self.build(node.op, *map(self.wide, node.args))
        elif node.op == "reshape" and self.varying.isdisjoint(node.args[1:]):
            shape = *map(self.shared, node.args[1:]), self.copies[self.count]
            self.outside[node] = self.build(node.op, self.wide(node.args[0]), *shape)
        elif node.op == "reserve" and node.args[1] not in self.varying:
            self.outside[node] = self._reserved(node)
        elif place := directions.free_axis(node, self.varying):
            operands = [self.wide(arg) if arg in self.varying else self.shared(arg) for arg in node.args]
            self.outside[node] = directions.side_by_side(self.build, self.region(self.block), node.op, operands, place)
        else:
            self.run_in_lane(node, is_narrow=node.op not in ACCESSES)

    def _call(self, call: Node) -> None:
        first = directions.linear_leaves(callee := cast(CallDerivative, callee_of(call)))[0]
        args = *map(self.shared, call.args[:first]), *map(self.wide, call.args[first:]), self.copies[self.count]
        self.copies[call] = self.build.call(self.wide_routine(callee), args)

    def _share(self, old: Region) -> None:
        """All lanes go through one copy of the region."""
        build, region, slots = self.build, self.region(old), dict[Slot, Slot]()
        for slot in self.schedule.slots[old]:
            if slot.carry not in self.varying:
                slots[slot] = Slot(region, self.shared(slot.initial), slot.carry.name)
            elif isinstance(slot.carry.type, Buffer):
                slots[slot] = Slot(region, self.wide(slot.initial), slot.carry.name)
        for slot in self.schedule.slots[old]:
            if slot not in slots:
                first = self.in_lane(slot.initial)
                slots[slot] = Slot(region, self.loop.vector_of(first), slot.carry.name)
            table = self.outside if slot.carry in self.varying else self.copies
            table[slot.carry], table[slot.out] = slots[slot].carry, slots[slot].out
        if old in self.schedule.counters:
            self.copies[self.schedule.counters[old]] = build.counter(region)

        self.walk(old)
        for slot in slots:
            if slot.carry in self.varying and slot.carry.type in NUMBERS:
                following, carried = self.in_lane(slot.next), self._carried(slot.carry)
                carried.next = build("store", carried.carry, following, self.loop.lane)
                slots[slot].next = carried.out
        for slot in slots:
            if slot.carry not in self.varying:
                slots[slot].next = self.shared(slot.next)
            elif isinstance(slot.carry.type, Buffer):
                slots[slot].next = self.wide(slot.next)
        region.proceed = old.proceed and self.shared(old.proceed)
        self.block, self.open = old.parent, None

    # ---- Within a loop over the lanes

    def fits_in_lane(self, region: Region) -> bool:
        """Whether it is a branch that does nothing but the lanes' own work, on numbers and elements."""
        slots = self.schedule.slots[region]
        arrays = [slot for slot in slots if isinstance(slot.carry.type, Buffer)]
        if region.is_loop or not all(slot.carry in self.varying for slot in slots):
            return False
        is_in_place = all(slot.carry in earlier_versions(slot.next) for slot in arrays)
        if len({slot.initial for slot in arrays}) < len(arrays) or not is_in_place:
            return False
        items = self.schedule.blocks[region]
        return all(self.fits_in_lane(item) if isinstance(item, Region) else _is_scalar_work(item) for item in items)

    def run_in_lane(self, item: Item, is_narrow: bool) -> None:
        """Copy a term or a region into the open loop. With `is_narrow`, it gets one lane's copy of each array."""
        nodes = sorted(self.schedule.terms_of(item), key=self.order.__getitem__)
        writes = {} if is_narrow else self._writes(item)
        if any(self.open and self.makers.get(old) is self.open and self._outlives(old, item) for old in writes):
            self.open = None
        loop, inside = self.loop, set(nodes)
        writes = {old: new for old, new in writes.items() if old not in loop.terms or old in loop.slots}
        for old in writes:
            self._carried(old)
        copier = _InLane(loop, self.block)
        for operand in (operand for node in nodes for operand in _operands(node) if operand not in inside):
            if operand not in copier.copies:
                copier.copies[operand] = self._narrow(operand) if is_narrow else self.in_lane(operand)
        copier.copies |= {old: loop.slots[old].next for old in writes}
        copier.copy(nodes, nodes[-1])
        for node in [item] if isinstance(item, Node) else [slot.out for slot in self.schedule.slots[item]]:
            loop.terms[node], self.makers[node] = copier.copies[node], loop
        for old, new in writes.items():
            loop.terms.pop(old, None)
            loop.slots[new] = loop.slots.pop(old)
            loop.slots[new].next = loop.terms[new]

    def _writes(self, item: Item) -> dict[Node, Node]:
        """Each array that it uses up, with the next version of that."""
        if isinstance(item, Node):
            return {item.args[0]: item} if item.op in WRITES else {}
        return {slot.initial: slot.out for slot in self.schedule.slots[item] if isinstance(slot.out.type, Buffer)}

    def _outlives(self, array: Node, item: Item) -> bool:
        users = (self.schedule.item_in(self.block, *use) for use in self.schedule.uses[array])
        return any(user is None or self.ranks[user] > self.ranks[item] for user in users)

    def _carried(self, node: Node) -> Slot:
        """Whatever a loop reads of a wide term, it reads from a slot, so that it may write there too."""
        loop = self.loop
        if node not in loop.slots:
            loop.slots[node] = Slot(loop.region, self.wide(node))
        return loop.slots[node]

    def in_lane(self, node: Node) -> Node:
        """A term as the open loop has it. An array may be wide or narrow."""
        build, loop = self.build, self.loop
        if node in loop.terms:
            return loop.terms[node]
        if node.op == "site":
            return build.site(loop.region)
        if node not in self.varying or node.type is EFFECT:
            return self.shared(node)
        if node.op == "direction_seed" and node.args[0].type is INT:
            return build("select", build("eq", loop.lane, self.copies[node.args[0]]), 1.0, 0.0)
        if node.op == "load" and node.args[0] not in self.schedule.consumers and self.is_cheap_to_read(node):
            return _InLane(loop, self.block).visit(node, tuple(map(self.in_lane, node.args)))
        lanes = self._carried(node).carry
        loop.terms[node] = lanes if isinstance(node.type, Buffer) else build("load", lanes, loop.lane)
        return loop.terms[node]

    def is_cheap_to_read(self, load: Node) -> bool:
        """Whether reading an element again costs less than keeping it."""
        return True

    def _narrow(self, node: Node) -> Node:
        build, loop, term = self.build, self.loop, self.in_lane(node)
        if term.type == node.type:
            return term
        shape = build.shape(term)[:-1]
        copy = build.blank(loop.region, term, shape)
        return directions.copied(build, loop.region, shape, term, copy, lambda index: ([*index, loop.counter], index))

    # ---- Outside

    def shared(self, node: Node) -> Node:
        """The one copy of a term that is the same in all lanes."""
        if node not in self.copies:  # It is the effect after every lane has had its own.
            loop = self.closed(self.makers[node])
            slot = Slot(loop.region, self.build.constant(None))
            slot.next, self.copies[node] = loop.terms[node], slot.out
        return self.copies[node]

    def closed(self, loop: _LaneLoop) -> _LaneLoop:
        self.open = None if loop is self.open else self.open
        return loop

    def wide(self, node: Node) -> Node:
        """A term's values in all lanes, as an array whose last axis is the lane."""
        if node not in self.outside:
            self.outside[node] = self._widen(node)
        return self.outside[node]

    def _widen(self, node: Node) -> Node:
        build, count = self.build, self.copies[self.count]
        if node.op == "direction_seed" and node.args[0].type is not INT:
            return self.copies[node.args[0]]
        if node in self.makers:
            loop = self.closed(self.makers[node])
            return loop.slots[node].out if node in loop.slots else self._gathered(loop, loop.terms[node])
        if node.op == "reserve":
            return self._reserved(node)
        if node.op in ALLOCATIONS:
            site, fill, *shape = self.copies[node].args
            op, shape = ("blank", [build.constant(0)]) if node.op == "tape" else (node.op, shape)
            return build(op, build.site(site.scope), fill, *shape, count)
        # The term is the same in each lane. It gets a loop of its own, where all its users can see it.
        resumed, self.open = self.open, _LaneLoop(build, self.copies.get(node, count).scope, count)
        lanes, self.open = self._gathered(self.open, self.in_lane(node)), resumed
        return lanes

    def _gathered(self, loop: _LaneLoop, term: Node) -> Node:
        """A number or a narrow array from each lane, side by side."""
        if not isinstance(term.type, Buffer):
            return loop.vector_of(term)
        build, shape = self.build, self.build.shape(term)
        wide, is_known = [*shape, loop.region.control], term.scope is not loop.region
        slot = Slot(loop.region, build.blank(loop.region.parent, term, wide if is_known else [0] * len(wide)))
        room = slot.carry if is_known else directions.grown(build, loop.region, slot.carry, wide)
        slot.next = directions.copied(build, loop.region, shape, term, room, lambda at: (at, [*at, loop.counter]))
        return slot.out

    def _reserved(self, reserve: Node) -> Node:
        build, tape, length = self.build, self.wide(reserve.args[0]), self.shared(reserve.args[1])
        old, count = build.shape(tape)
        doubled = build("select", build("lt", old, length), build("imax", length, build("imul", old, 2)), old)
        return directions.grown(build, self.region(self.schedule.home[reserve]), tape, [doubled, count])


def _operands(node: Node) -> Iterable[Node]:
    if node.op == "carry":
        return node.slot.initial, node.scope.control
    return prerequisites(node) if node.op == "out" else (node.scope.control,) if node.op == "counter" else node.args


def _is_scalar_work(node: Node) -> bool:
    return node.op in (*ACCESSES, "dim") or all(term.type in NUMBERS for term in (node, *node.args))
