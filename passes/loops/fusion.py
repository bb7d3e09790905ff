"""Producer-consumer fusion: computing a temporary array's elements where they are read, so that it need not exist.

A whole-array statement is a nest of loops that fills a new buffer with a formula of the counters. The formula replaces
the loads of that buffer, if this repeats little work and forces no copy of another array. It may have loops of its own,
as a sum along an axis does.

    for i in range(n): t[i] = x[i] * y[i]
    for i in range(n): total += t[i]          =>    for i in range(n): total += x[i] * y[i]
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from satgrad.passes.loops.overwriting import unclamped
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.costs import TEMPORARY_COST, cost_of
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Node, Region, Slot
from satgrad.terms.traverse import Copier, live_nodes, prerequisites, reached, slots_of, users_of
from satgrad.terms.types import NUMBERS, REAL, Buffer

_WORTH_VECTORISING = 12  # A formula of this cost is moved only into a loop that will vectorise.


@dataclass
class _Outside:
    """The terms that are not in a region."""

    region: Region

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and not self.region.encloses(node.scope)


class _Temporary(NamedTuple):
    loops: Sequence[Region]
    formula: Sequence[Node]  # The terms within the loops that an element needs, each after its operands.
    element: Node

    @property
    def sources(self) -> set[Node]:
        return {node.args[0] for node in self.formula if node.op == "load"}

    def counts(self, term: Node) -> bool:
        return term.op == "counter" and term.scope in self.loops

    @property
    def has_regions(self) -> bool:
        return any(node.op == "out" for node in self.formula)


def fuse(schedule: Schedule, build: Builder) -> Node | bool:
    return _fused(_Choice(schedule, build.primitives).temporaries(), schedule, build)


def fuse_adjoints(schedule: Schedule, build: Builder) -> Node | bool:
    """After the last derivative, an adjoint that is written once is a temporary too. It is often a mere copy."""

    def is_simple(found: _Temporary) -> bool:
        # Short arrays hold the lanes of a block. A trusted index is in range only where it was first used.
        is_long = not any(loop.control.is_constant for loop in found.loops)
        is_cheap = sum(cost_of(node.op, build.primitives) for node in found.formula) <= TEMPORARY_COST
        return is_long and is_cheap and all(node.op not in ("trusted", "out") for node in found.formula)

    chosen = _Choice(schedule, build.primitives).temporaries()
    return _fused({array: found for array, found in chosen.items() if is_simple(found)}, schedule, build)


def _fused(chosen: Mapping[Node, _Temporary], schedule: Schedule, build: Builder) -> Node | bool:
    def formula_for(load: Node, args: tuple[Node, ...]) -> Node | None:
        if load.op != "load" or not (found := chosen.get(load.args[0])):
            return None
        counters = {term: args[1 + found.loops.index(term.scope)] for term in found.formula if found.counts(term)}
        inner = Copier(outer.build)
        inner.regions = dict.fromkeys(found.loops, outer.region(load.scope))
        operands = (operand for term in found.formula for operand in prerequisites(term))
        inner.copies = {term: outer.copies[term] for term in (found.element, *operands)} | counters
        return inner.copy([term for term in found.formula if term not in counters], found.element)

    outer = Copier(Builder(build.primitives), replace=formula_for)
    return bool(chosen) and outer.copy(schedule.nodes, schedule.result)


def _within(region: Region, root: Node) -> list[Node]:
    """The terms in a region that a term is made of."""
    found = reached([root], lambda node: node.args if region.encloses(node.scope) else ())
    return [node for node in found if region.encloses(node.scope)]


def _temporary(slot: Slot) -> _Temporary | None:
    """The formula with which a slot's loops fill a new buffer, if that is what they do."""
    if slot.initial.op not in ("blank", "full"):
        return None
    shape, loops = slot.initial.args[2:], [slot.region]
    while slot.next.op == "out" and slot.next.slot.initial is slot.carry:
        slot = slot.next.slot
        loops.append(slot.region)
    if slot.next.op != "store" or slot.next.args[0] is not slot.carry or len(loops) != len(shape):
        return None
    _, element, *subscript = slot.next.args
    for loop, index, length in zip(loops, subscript, shape, strict=True):
        is_counter = index.op == "counter" and index.scope is loop
        if not is_counter or loop.proceed or unclamped(loop.control) is not unclamped(length):
            return None
    formula = live_nodes(element, _Outside(loops[0])) if loops[0].encloses(element.scope) else []
    is_pure = all(node.type in NUMBERS and (node.args or _is_own(node, loops)) for node in formula)
    return _Temporary(loops, formula, element) if is_pure and loops[-1].depth < loops[0].depth + len(loops) else None


def _is_own(leaf: Node, loops: Sequence[Region]) -> bool:
    """Whether a term is a counter of the nest, or belongs to a region that runs once for each element.

    Such a loop must be as long for every element: a load may be out of range, and its formula must still end.
    """
    region = leaf.slot.region if leaf.op == "out" else leaf.scope
    if region in loops:
        return leaf.op == "counter"
    is_uneven = region.is_loop and (region.proceed or loops[0].encloses(region.control.scope))
    return leaf.op in ("counter", "carry", "out") and loops[-1].encloses(region) and not is_uneven


def _operands(node: Node) -> Sequence[Node]:
    return (node.slot.initial,) if node.op == "carry" else (node.slot.next,) if node.op == "out" else node.args


class _Choice:
    """Which temporaries to fuse in one round."""

    def __init__(self, schedule: Schedule, primitives: Primitives) -> None:
        self.primitives, self.slots, self.slots_in = primitives, slots_of(schedule.nodes), schedule.slots
        self.users = users_of(schedule.nodes, _operands)
        self.outer = {loop.parent for loop in schedule.loops}

    def temporaries(self) -> dict[Node, _Temporary]:
        """The chosen temporaries, by their arrays. One that reads a chosen one waits for the next round."""
        chosen: dict[Node, _Temporary] = {}
        for slot in self.slots:
            found = _temporary(slot)
            if found and found.sources.isdisjoint(chosen) and self._is_worth_fusing(found, self.users[slot.out]):
                chosen[slot.out] = found
        return chosen

    def _is_worth_fusing(self, found: _Temporary, loads: Sequence[Node]) -> bool:
        home = found.loops[0].parent
        if not loads or not all(load.op == "load" and self._keeps_sources(found, home, load) for load in loads):
            return False
        if found.has_regions:
            return len(loads) == 1 and _reads_each_once(loads[0], home) and self._may_vectorise(loads[0].scope)
        cost = sum(cost_of(node.op, self.primitives) for node in found.formula)
        if not found.sources and cost <= TEMPORARY_COST:
            return True
        # Finding a row, as in `table[rows]`, is done once for all of its elements.
        each = (node for node in found.formula if node.type is REAL or node.scope is found.loops[-1])
        repeated = sum(cost_of(node.op, self.primitives) for node in each) * (len(loads) - 1)
        if repeated > TEMPORARY_COST or not all(_reads_each_once(load, home) for load in loads):
            return False
        return cost < _WORTH_VECTORISING or self._may_vectorise(loads[0].scope)

    def _keeps_sources(self, found: _Temporary, home: Region, load: Node) -> bool:
        """Whether what the formula reads is overwritten, if at all, only after the loops around a load."""

        def time(node: Node) -> float:
            if not home.encloses(node.scope) or (node.op == "out" and node.slot.region is home):
                return float("inf")
            return node.stamp if node.scope is home else node.scope.ancestor(home.depth + 1).stamp

        takers = (user for source in found.sources for user in self.users[source] if user.op not in ("load", "dim"))
        return all(time(taker) > time(load) for taker in takers)

    def _may_vectorise(self, loop: Region) -> bool:
        """Whether a loop has none inside, and only sums, or writes what it does not read."""

        def is_plain(slot: Slot) -> bool:
            users = self.users[slot.carry]
            if isinstance(slot.carry.type, Buffer):
                return all(user.op != "load" or user.args[1:] == slot.next.args[2:] for user in users)
            return slot.carry.type is not REAL or (users == [slot.next] and slot.next.op in ("add", "sub"))

        return not loop.proceed and loop not in self.outer and all(map(is_plain, self.slots_in[loop]))


def _reads_each_once(load: Node, home: Region) -> bool:
    """Whether each loop around a load moves it along an axis of its own."""
    loops = {region for region in load.scope.outwards() if region.depth > home.depth and region.is_loop}
    if not loops:
        return True
    moving = [_within(min(loops, key=lambda loop: loop.depth), index) for index in load.args[1:]]
    counters = [{node.scope for node in terms if node.op == "counter"} for terms in moving]
    is_regular = all(node.op not in ("load", "carry", "out", "idiv", "imod") for terms in moving for node in terms)
    return is_regular and all(len(own) <= 1 for own in counters) and set().union(*counters) == loops
