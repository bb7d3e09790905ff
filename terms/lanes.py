"""Carrying many directions through one sweep of a derivative.

Note [Lanes]. Each direction has a lane. What does not depend on the direction is computed once, in its
own region. What does is computed in innermost loops over the lanes, which LLVM vectorises. An array
that depends on the direction is *wide*: it has one more axis, the last. So has a number, once it must
leave its loop. What cannot work on one lane of a wide array, such as a call, gets a narrow copy of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Derivative, signature
from satgrad.terms.operations import ALLOCATIONS, Primitives
from satgrad.terms.program import TOP, Function, Kind, Node, Place, Region, Slot
from satgrad.terms.schedule import Item, Schedule
from satgrad.terms.tapes import thread
from satgrad.terms.traverse import Copier, live_nodes, prerequisites
from satgrad.terms.types import EFFECT, INT, NUMBERS, Atom, Buffer, Product, Type

_WRITES = ("store", "add_at")
_ACCESSES = ("load", *_WRITES)


@dataclass(frozen=True)
class Batched(Derivative):
    """A derivative along many directions, of a function whose result is (effect, outputs, directions, seeds).

    It takes no further parameter: `directions` are the number of lanes, and then one term for each that a
    `Derivative` would take. That is a wide array, or for a number the one lane in which it is 1 rather than 0.
    It gives (effect, outputs, wide derivatives).
    """


def wide_type(type: Type) -> Buffer:
    assert isinstance(type, Atom | Buffer)
    return Buffer(type.element, type.rank + 1) if isinstance(type, Buffer) else Buffer(type, 1)


def linear_leaves(callee: CallDerivative) -> tuple[int, int]:
    """Where the tangents or cotangents begin among its parameters, and among its results."""
    parameters, results = signature(callee.function)
    return len(parameters), 0 if callee.reverse else len(results)


def across_lanes(
    results: Sequence[Node],
    first_wide: int,
    count: Node,
    directions: dict[Place, Node],
    primitives: Primitives,
    widened: Callable[[CallDerivative], Function],
) -> list[Node]:
    """The results of a split function whose linear parameters take the `directions`, as `Batched` describes them.

    `widened` gives the wide form of a derivative that stays a call, which takes the number of lanes last.
    """
    build = Builder(primitives)
    copier, given, marks = Copier(build), build.pack([count, *directions.values()]), []
    count, *sources = copier.copy(live_nodes(given), given).args
    source_of, nodes = dict(zip(directions, sources, strict=True)), live_nodes(whole := build.pack(results))
    for node in nodes:
        if node.op == "parameter" and node.data in directions:
            marks.append(build.node("direction", (source_of[node.data], count), node.type))
            copier.copies[node] = marks[-1]
    results = copier.copy([node for node in nodes if node not in copier.copies], whole).args
    widener = _Widener(Builder(primitives), Schedule(build.pack([count, *marks, *results])), count, widened)
    widener.walk(TOP)
    return [*map(widener.shared, results[:first_wide]), *map(widener.wide, results[first_wide:])]


def _varying(nodes: Sequence[Node]) -> set[Node]:
    """The terms that differ from lane to lane. Shapes and the order of effects do not."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        operands = list(prerequisites(node)) if node.op != "dim" else []
        if node.op == "carry":
            operands += prerequisites(node.data.out)
        if node.op == "call" and isinstance(node.data, CallDerivative):
            del operands[linear_leaves(node.data)[0] :]
        elif node.op == "field" and isinstance((call := node.args[0]).data, CallDerivative):
            parameters, results = linear_leaves(call.data)
            operands += call.args[parameters:] if node.data >= results else ()
        for operand in operands:
            if operand.type is not EFFECT or (node.op == "out" and operand.op == "carry"):
                users[operand].append(node)
    pending = [node for node in nodes if node.op == "direction"]
    found = set(pending)
    while pending:
        fresh = set(users[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


class _LaneLoop:
    """One loop over the lanes, with the terms that it has at hand."""

    def __init__(self, build: Builder, parent: Region, count: Node) -> None:
        self.build, self.region = build, parent.child(Kind.ASCENDING, count, build.position)
        counter = build.counter(self.region)
        counter.name, self.lane = "lane", build("trusted", counter)
        self.terms: dict[Node, Node] = {}
        self.slots: dict[Node, Slot] = {}  # The slot that carries each wide term.

    def put(self, vector: Node, number: Node) -> Node:
        slot = Slot(self.region, vector)
        slot.next = self.build("store", slot.carry, number, self.lane)
        return slot.out


class _InLane(Copier):
    def __init__(self, loop: _LaneLoop, block: Region) -> None:
        super().__init__(loop.build)
        self.lane, self.regions = loop.lane, {block: loop.region}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        is_wide = node.op in _ACCESSES and args[0].type != node.args[0].type
        return super().visit(node, (*args, self.lane) if is_wide else args)


class _Widener(Copier):
    def __init__(
        self, build: Builder, schedule: Schedule, count: Node, widened: Callable[[CallDerivative], Function]
    ) -> None:
        super().__init__(build)
        self.schedule, self.count, self.widened = schedule, count, widened
        self.varying = _varying(schedule.nodes)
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
                self._in_lane(item, is_narrow=True)
            elif self._fits_in_lane(item):
                self._in_lane(item, is_narrow=False)
            else:
                self._share(item)

    def _node(self, node: Node) -> None:
        if node.op in ("tuple", "direction"):
            return
        if node not in self.varying:
            if node.op == "call" and self.varying.intersection(arg for arg in node.args if arg.type is not EFFECT):
                self._call(node)
            elif node.op == "dim" and node.args[0] in self.varying:
                self.copies[node] = self.build("dim", self.wide(node.args[0]), node.args[1].data)
            else:
                self.copies[node] = self.visit(node, tuple(map(self.shared, node.args)))
                if not self.copies[node].is_constant:
                    self.copies[node].name = self.copies[node].name or node.name
        elif node.op == "field" and node.args[0] not in self.varying:
            self.outside[node] = self.build.field(self.copies[node.args[0]], node.data)
        elif node.op == "add_arrays":
            self.outside[node] = self.build(node.op, *map(self.wide, node.args))
        elif node.op == "reserve" and node.args[1] not in self.varying:
            self.outside[node] = self._reserved(node)
        else:
            self._in_lane(node, is_narrow=node.op not in _ACCESSES)

    def _call(self, call: Node) -> None:
        first, callee = linear_leaves(call.data)[0], self.widened(call.data)
        args = *map(self.shared, call.args[:first]), *map(self.wide, call.args[first:]), self.copies[self.count]
        self.copies[call] = self.build.node("call", args, Product(signature(callee)[1]), callee)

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
                slots[slot] = self._scratch(self.loop, first, lambda lanes: Slot(region, lanes).out).data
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

    def _nodes_of(self, item: Item) -> list[Node]:
        if isinstance(item, Node):
            return [item]
        nodes = [node for slot in self.schedule.slots[item] for node in (slot.carry, slot.out)]
        nodes += [self.schedule.counters[item]] if item in self.schedule.counters else []
        return nodes + [node for inner in self.schedule.blocks[item] for node in self._nodes_of(inner)]

    def _fits_in_lane(self, region: Region) -> bool:
        """Whether it is a branch that does nothing but the lanes' own work, on numbers and elements."""
        slots = self.schedule.slots[region]
        arrays = [slot for slot in slots if isinstance(slot.carry.type, Buffer)]
        if region.is_loop or not all(slot.carry in self.varying for slot in slots):
            return False
        if len({slot.initial for slot in arrays}) < len(arrays) or any(_first(s.next) is not s.carry for s in arrays):
            return False
        return all(
            self._fits_in_lane(item) if isinstance(item, Region) else item.op in _ACCESSES or _is_arithmetic(item)
            for item in self.schedule.blocks[region]
        )

    def _in_lane(self, item: Item, is_narrow: bool) -> None:
        nodes = sorted(self._nodes_of(item), key=self.order.__getitem__)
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
            return {item.args[0]: item} if item.op in _WRITES else {}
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
        if node.op == "direction" and node.args[0].type is INT:
            return build("select", build("eq", loop.lane, self.copies[node.args[0]]), 1.0, 0.0)
        if node.op == "load" and node.args[0] not in self.schedule.consumers:  # Cheaper to read again than to keep.
            return _InLane(loop, self.block).visit(node, tuple(map(self.in_lane, node.args)))
        lanes = self._carried(node).carry
        loop.terms[node] = lanes if isinstance(node.type, Buffer) else build("load", lanes, loop.lane)
        return loop.terms[node]

    def _narrow(self, node: Node) -> Node:
        build, loop, term = self.build, self.loop, self.in_lane(node)
        if term.type == node.type:
            return term
        shape = _shape(build, term)[:-1]
        copy = _blank(build, loop.region, term, shape)
        return _copied(build, loop.region, shape, term, (loop.lane,), copy, ())

    # ---- Outside

    def shared(self, node: Node) -> Node:
        if node not in self.copies:  # An effect that each lane has had.
            loop = self._closed(self.makers[node])
            slot = Slot(loop.region, self.build.constant(None))
            slot.next, self.copies[node] = loop.terms[node], slot.out
        return self.copies[node]

    def _closed(self, loop: _LaneLoop) -> _LaneLoop:
        self.open = None if loop is self.open else self.open
        return loop

    def wide(self, node: Node) -> Node:
        if node not in self.outside:
            self.outside[node] = self._widen(node)
        return self.outside[node]

    def _widen(self, node: Node) -> Node:
        build, count = self.build, self.copies[self.count]
        if node.op == "direction" and node.args[0].type is not INT:
            return self.copies[node.args[0]]
        if node in self.makers:
            loop = self._closed(self.makers[node])
            return loop.slots[node].out if node in loop.slots else self._gathered(loop, loop.terms[node])
        if node.op == "reserve":
            return self._reserved(node)
        if node.op in ALLOCATIONS:
            site, fill, *shape = self.copies[node].args
            op, shape = ("blank", [build.constant(0)]) if node.op == "tape" else (node.op, shape)
            return build(op, build.site(site.scope), fill, *shape, count)
        # The same in each lane. It gets a loop of its own, where all its users can see it.
        resumed, self.open = self.open, _LaneLoop(build, self.copies.get(node, count).scope, count)
        lanes, self.open = self._gathered(self.open, self.in_lane(node)), resumed
        return lanes

    def _gathered(self, loop: _LaneLoop, term: Node) -> Node:
        """A number or a narrow array from each lane, side by side."""
        if not isinstance(term.type, Buffer):
            return self._scratch(loop, term)
        build, shape = self.build, _shape(self.build, term)
        wide, is_known = [*shape, loop.region.control], term.scope is not loop.region
        slot = Slot(loop.region, _blank(build, loop.region.parent, term, wide if is_known else [0] * len(wide)))
        room = slot.carry if is_known else _grown(build, loop.region, slot.carry, wide)
        slot.next = _copied(build, loop.region, shape, term, (), room, (loop.lane,))
        return slot.out

    def _scratch(self, loop: _LaneLoop, number: Node, then: Callable[[Node], Node] = lambda lanes: lanes) -> Node:
        """A number from each lane, in a vector that is allocated once, outside all loops."""
        versions = []

        def fill(vector: Node) -> Node:
            versions.append(then(loop.put(vector, number)))
            return versions[0]

        thread(loop.region.parent, _blank(self.build, TOP, number, [loop.region.control]), fill)
        return versions[0]

    def _reserved(self, reserve: Node) -> Node:
        build, tape, length = self.build, self.wide(reserve.args[0]), self.shared(reserve.args[1])
        old, count = _shape(build, tape)
        doubled = build("select", build("lt", old, length), build("imax", length, build("imul", old, 2)), old)
        return _grown(build, self.region(self.schedule.home[reserve]), tape, [doubled, count])


def _operands(node: Node) -> Iterable[Node]:
    if node.op == "carry":
        return node.data.initial, node.scope.control
    return prerequisites(node) if node.op == "out" else (node.scope.control,) if node.op == "counter" else node.args


def _is_arithmetic(node: Node) -> bool:
    return node.op == "dim" or all(term.type in NUMBERS for term in (node, *node.args))


def _first(array: Node) -> Node:
    while array.op in (*_WRITES, "out"):
        array = array.data.initial if array.op == "out" else array.args[0]
    return array


def _shape(build: Builder, array: Node) -> list[Node]:
    assert isinstance(array.type, Buffer)
    return [build("dim", array, axis) for axis in range(array.type.rank)]


def _blank(build: Builder, region: Region, like: Node, shape: Sequence[Node | int]) -> Node:
    return build("blank", build.site(region), build.zero(wide_type(like.type).element), *shape)


def _copied(
    build: Builder,
    region: Region,
    shape: Sequence[Node],
    source: Node,
    source_lane: Sequence[Node],
    target: Node,
    target_lane: Sequence[Node],
) -> Node:
    innermost, index = region, []
    for length in shape:
        innermost = innermost.child(Kind.ASCENDING, length, build.position)
        index.append(build("trusted", build.counter(innermost)))
    element = build("load", source, *index, *source_lane)
    return thread(innermost, target, lambda array: build("store", array, element, *index, *target_lane), start=region)


def _grown(build: Builder, region: Region, array: Node, shape: Sequence[Node]) -> Node:
    """An array with its elements, that is at least of this shape."""
    is_short = build.constant(False)
    for length, wanted in zip(_shape(build, array), shape, strict=True):
        is_short = build("either", is_short, build("lt", length, wanted))
    slot = Slot(region.child(Kind.PROVIDED, is_short, build.position), array)
    old = _shape(build, slot.carry)
    larger = _blank(build, slot.region, array, [build("imax", *pair) for pair in zip(old, shape, strict=True)])
    slot.next = _copied(build, slot.region, old, slot.carry, (), larger, ())
    return slot.out
