"""The clean-up that follows every pass and every e-graph run.

It removes slots that never change, resolves branches whose condition is known, turns trivial branches into selects,
and drops the checks that repeat an earlier one or that the ranges of the indices prove. These need facts about regions
and indices that rules do not have. It repeats until the program stops shrinking.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from satgrad.terms.analysis.bounds import Linear, Prover
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Region, Slot
from satgrad.terms.traverse import Copier, live_nodes, slots_of
from satgrad.terms.types import INT, NUMBERS


def tidy(function: Function, primitives: Primitives) -> Function:
    nodes, result = live_nodes(function.result), function.result
    while True:
        result, before = _Tidier(primitives, nodes).copy(nodes, result), len(nodes)
        nodes = live_nodes(result)
        if len(nodes) >= before:
            return Function(function.name, function.parameters, result)


def _idle_slots(slots: Sequence[Slot]) -> set[Slot]:
    """The slots that always hold their initial value."""
    idle: set[Slot] = set()

    def settled(node: Node) -> Node:
        while node.op in ("carry", "out") and node.slot in idle:
            node = node.slot.initial
        return node

    innermost_first = sorted(slots, key=lambda slot: -slot.region.depth)
    while True:
        count = len(idle)
        for slot in innermost_first:
            if settled(slot.next) in (slot.carry, settled(slot.initial)):
                idle.add(slot)
        if len(idle) == count:
            return idle


class _Tidier(Copier):
    def __init__(self, primitives: Primitives, nodes: Sequence[Node]) -> None:
        super().__init__(Builder(primitives))
        self.idle = _idle_slots(slots_of(nodes))
        self.shapes = Shapes(nodes)
        self.prover = Prover()
        self.slots: dict[Slot, Slot] = {}  # The copies of the slots of branches whose carry became a constant.
        self.checked: dict[Region, set[Node]] = defaultdict(set)

    def region(self, old: Region) -> Region:
        if old not in self.regions and self._runs(old):
            return self.region(old.parent)
        region = super().region(old)
        if region.is_loop and region.control.op == "imax" and region.control.args[1].data == 0:
            region.control = region.control.args[0]  # A negative count means no iterations anyway.
        return region

    def _runs(self, old: Region) -> bool | None:
        """True if the region is a branch that is always taken, False if it never runs."""
        control = self.copies[old.control]
        if not control.is_constant or (old.is_loop and control.value > 0):
            return None
        return bool(control.value > 0)

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op in ("carry", "out"):
            return self._slot(node) or super().visit(node, args)
        if node.op == "dim":
            return self.shapes.of(node.args[0], self.build, self.copies.__getitem__)[args[1].index]
        if node.op == "join" and any(arg.is_constant for arg in args):
            return args[1] if args[0].is_constant else args[0]
        if node.op == "note" and args[2].is_constant and not args[2].value:
            return args[0]
        if node.op == "select" and node.type is INT and self._is_checked(args[0], args[0].scope):
            return args[1]
        if node.op == "require":
            scope = args[0].scope
            if self._is_checked(args[1], scope):
                return args[0]
            # The effect of a region that never runs stays outside it, so its checks say nothing.
            if all(self._runs(region) is not False for region in node.scope.outwards()):
                self.checked[scope].add(args[1])
        return self._decided(node.op, args) or super().visit(node, args)

    def _is_checked(self, condition: Node, scope: Region) -> bool:
        """Whether an earlier check has ended the run unless it holds."""
        return any(condition in self.checked[region] for region in (*scope.outwards(), TOP))

    def _slot(self, node: Node) -> Node | None:
        slot = node.slot
        initial, runs = self.copies[slot.initial], self._runs(slot.region)
        if slot in self.idle or runs is False:
            return initial
        if node.op == "carry":
            is_known = not slot.region.is_loop and initial.is_constant and node.type in NUMBERS
            if is_known and not runs:
                self.slots[slot] = Slot(self.region(slot.region), initial, node.name)
            return initial if runs or is_known else None
        following = self.copies[slot.next]
        if runs:
            return following
        costs_nothing = following.is_constant or following.op in ("carry", "counter", "parameter")
        costs_nothing |= following in self.copies[slot.region.control].args
        is_outside = following.scope.depth < self.region(slot.region).depth
        if not slot.region.is_loop and node.type in NUMBERS and costs_nothing and is_outside:
            return self.build("select", self.copies[slot.region.control], following, initial)
        if slot in self.slots:
            self.slots[slot].next = following
            return self.slots[slot].out
        return None

    def _decided(self, op: str, args: tuple[Node, ...]) -> Node | None:
        """The value of a test on indices, if their ranges settle it."""
        if len(args) != 2 or args[0].type is not INT:
            return None
        (a, b), prover, build = args, self.prover, self.build
        match op:
            case "lt" | "le":
                strict = op == "lt"
                if prover.at_most(a, b, strict):
                    return build.constant(True)
                return build.constant(False) if prover.at_most(b, a, not strict) else None
            case "eq" | "ne" if prover.at_most(a, b, 1) or prover.at_most(b, a, 1):
                return build.constant(op == "ne")
            case "eq" | "ne" if prover.linear(a) == prover.linear(b):
                return build.constant(op == "eq")
            case "imin" | "imax" if prover.at_most(a, b):
                return a if op == "imin" else b
            case "imin" | "imax" if prover.at_most(b, a):
                return b if op == "imin" else a
            case "wrap" if prover.nonnegative(a):
                return a
            case "wrap" if prover.at_most(a, Linear(-1)):
                return build("iadd", a, b)
            case "stretch" if prover.nonnegative(a) and prover.at_most(a, b, 1):
                return a
            case "in_range" if prover.at_most(a, b, 1):
                lowest = Linear().plus(prover.linear(b), -1)
                return build.constant(True) if prover.nonnegative(a) or prover.at_most(lowest, a) else None
            case "sum_fits" | "product_fits" if prover.is_small(a) and prover.is_small(b):
                return build.constant(True)
        return None
