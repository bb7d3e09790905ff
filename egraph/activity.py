"""The facts that the rules of differentiation need, beyond those of `facts`.

A run first states how values flow, and `activity.rules` finds the active nodes. The facts of forward mode, of reverse
mode or of the linearity check follow from that answer. They are what egglog's rules cannot work out, since rules can
neither negate nor count: which nodes are *not* active, and the order of each node's uses.
No derivative is decided here.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from satgrad.egraph.facts import Facts
from satgrad.passes.ad.tapes import count_iterations
from satgrad.rules.dsl.ruleset import Engine, built_in_rules
from satgrad.terms.analysis.overwrites import Overwrites
from satgrad.terms.analysis.schedule import Item
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, Leaves, callee_of, is_extern, signature
from satgrad.terms.program import TOP, Function, Node, Region
from satgrad.terms.traverse import earlier_versions
from satgrad.terms.types import EFFECT, NUMBERS, REAL, Buffer, Product, is_real


@dataclass
class CallPlan:
    """How an active call is differentiated."""

    active: Leaves  # The arguments that are active.
    seeded: Leaves  # The results that are active.
    forward: Callee  # What is called in its place. Its results begin with the original's.
    pullback: Callee | None = None
    # The pullback's first arguments: leaves of the call's arguments, and after those, of `forward`'s results.
    residuals: Leaves = ()
    accumulated: Leaves = ()  # The arguments to whose adjoints the pullback adds in place.


class DerivativeFacts(Facts):
    """The facts of a function whose tuples have been split, for differentiating `results` by the `chosen` nodes."""

    def __init__(
        self,
        function: Function,
        engine: Engine,
        chosen: Iterable[Node],
        results: Iterable[Node],
        plans: Mapping[Node, CallPlan],
        through_externs: bool = False,
    ) -> None:
        """The results of externs are constants, unless values are to flow `through_externs`."""
        self.plans, self._through_externs = plans, through_externs
        super().__init__(function, engine)
        self.outputs = {(node.args[0], node.index): node for node in self.schedule.nodes if node.op == "field"}
        self.build = Builder(engine.primitives)
        self.shapes = Shapes(self.schedule.nodes)
        self.reals = [node for node in self.schedule.nodes if is_real(node.type)]
        for node in self.schedule.nodes:
            self._locate(node, self.schedule.home[node])
        for node in self.reals:
            self.add("real_valued", node)
            self._classify(self.numbers[node], node)
            if node.operation:
                self.add("on_matrices", node)
                self.add("ties_lengths" if _needs_fitting(node.operation) else "takes_any_lengths", node)
        # Calls are among these. All the real arguments of one flow into it, and from it to all its real results.
        for node in (node for node in self.schedule.nodes if _carries_reals(node)):
            for index, operand in enumerate(node.args):
                if _carries_reals(operand):
                    self.add("operand", node, index, operand)
                    if self._is_sensitive(node, index):
                        self.add("sensitive", node, index)
        for node in chosen:
            self.add("varied", node)
        for node in results:
            self.add("useful", node)

    def describe(self, node: Node) -> None:
        if node not in self.plans:
            return super().describe(node)
        plan = self.plans[node]
        self.describe_call(node, plan.forward, Product(signature(plan.forward)[1]))
        self.add("takes", node, len(node.args) + (0 if plan.pullback else len(plan.active)))

    def _locate(self, node: Node, home: Region) -> None:
        self.add("home", node, home)
        if node.type in NUMBERS:
            self.add("scalar", node)
        elif isinstance(node.type, Buffer):
            self.add("array", node)
            if node not in self.schedule.consumers:
                self.add("intact", node)
                if home.loop_depth and self._is_reread(node, home, node.type.rank):
                    self.add("reread", node)
            elif all(self._reads_within(consumer, node) for consumer in self.schedule.consumers[node]):
                self.add("intact", node)

    def _reads_within(self, consumer: Item | None, array: Node) -> bool:
        """Whether it is a loop that still reads the array as it was, and so updates a copy."""
        uses = (region for user, region in self.schedule.uses[array] if isinstance(user, Node) and user.op == "load")
        return isinstance(consumer, Region) and consumer.is_loop and any(map(consumer.encloses, uses))

    def _is_reread(self, array: Node, home: Region, rank: int) -> bool:
        """Whether each iteration makes the array anew, and loads from it in more loops than it has axes."""
        *_, first = earlier_versions(array)
        loads = (region for user, region in self.schedule.uses[array] if isinstance(user, Node) and user.op == "load")
        is_new = first.op in ("full", "blank") and first.scope is home
        return is_new and any(region.loop_depth > home.loop_depth + rank for region in loads)

    def _include(self, *nodes: Node) -> None:
        """Describe terms that the program itself has no use for."""
        new = [node for node in dict.fromkeys(nodes) if node not in self.numbers]
        for node in new:
            self._include(*node.args)
            self.number(node)
        for node in new:
            self.describe(node)
            self._locate(node, node.scope)

    def _classify(self, number: int, node: Node) -> None:
        if isinstance(node.type, Buffer):
            shape = self.shapes.of(node, self.build)
            self._include(*shape)
            self.add("extent", number, self.subscript(shape))
        else:
            self.add("scalar", number)
            if _is_pointwise(node):
                self.add("pointwise", number)

    def _is_sensitive(self, node: Node, index: int) -> bool:
        """Whether the node may change smoothly with this operand."""
        if is_extern(node):
            return self._through_externs
        if node.operation:
            return node.operation.parameters[index].name not in node.operation.constants
        return not (_is_pointwise(node) and node.op != "foreign" and self.engine.is_flat(node.op, index))

    def _active_operands(self, node: Node, active: Collection[Node]) -> list[int]:
        operands = node.args if node in active and node.op != "field" else ()
        return [k for k, operand in enumerate(operands) if operand in active and self._is_sensitive(node, k)]

    def state_operands(self, active: Collection[Node]) -> None:
        """What forward mode needs, once activity is known."""
        for call, plan in self.plans.items():
            for rank, index in enumerate(plan.active):
                self.add("given_tangent", call, len(call.args) + rank, call.args[index])
            for rank, index in enumerate(plan.seeded):
                self.add("tangent_output", self.outputs[call, index], call, len(signature(callee_of(call))[1]) + rank)
        for node in self.reals:
            if node not in active:
                self.add("unwritten" if _is_unwritten_tape(node) else "inactive", node)
            elif _is_pointwise(node) or node.operation:
                self.add("arity", node, len(node.args))
                moving = self._active_operands(node, active)
                for index, operand in enumerate(node.args):
                    if index in moving:
                        self.add("moves_with", node, index, operand)
                    else:
                        self.add("ignores", node, index)

    def number_uses(self, active: Collection[Node], chosen: Iterable[Node], results: Sequence[Node]) -> None:
        """What reverse mode needs: every active use of each node, numbered from the last to the first.

        Within an inner region the node has a *proxy*, with a number of its own. The uses there belong to the proxy, and
        count as one use from outside.
        """
        uses: dict[int, list[tuple[str, tuple[Node | Region | int, ...]]]] = {
            self.numbers[node]: [] for node in (*active, *chosen) if node.op != "call"
        }
        proxies: dict[tuple[Node, Region], int] = {}

        def within(node: Node, region: Region) -> int:
            if region is self.schedule.home[node]:
                return self.numbers[node]
            if (node, region) not in proxies:
                number = proxies[node, region] = self.number(node)
                self._classify(number, node)
                uses[number] = []
                uses[within(node, region.parent)].append(("captured", (number, region)))
            return proxies[node, region]

        def use(node: Node, region: Region, role: str, *details: Node | int) -> None:
            if node in active:
                uses[within(node, region)].append((role, details))

        def walk(region: Region) -> None:
            for item in self.schedule.blocks[region]:
                if isinstance(item, Node) and item in self.plans:
                    for argument, role, details in self._state_pullback(item):
                        use(argument, region, role, item, *details)
                    continue
                if isinstance(item, Node):
                    for index in self._active_operands(item, active):
                        use(item.args[index], region, "read_by", item, index)
                    continue
                slots = [slot for slot in self.schedule.slots[item] if slot.carry in active]
                for slot in slots:
                    use(slot.initial, region, "starts", slot.carry)
                    uses.setdefault(self.numbers[slot.out], [])
                walk(item)
                for slot in slots:
                    use(slot.next, item, "follows", slot.carry)

        walk(TOP)
        for index, node in enumerate(results):
            if self.numbers[node] in uses:
                uses[self.numbers[node]].append(("returned", (index,)))
        for number, listed in uses.items():
            self.add("uses", number, len(listed))
            for rank, (role, details) in enumerate(reversed(listed)):
                self.add(role, number, rank, *details)
        for region in self.schedule.regions:
            if region.proceed:
                self._count_iterations(region)
            else:
                self.add("runs_to_end", region)
        for slot in (slot for slot in self.schedule.loop_slots if slot.region.parent is TOP):
            if isinstance(type := slot.out.type, Buffer) and slot.out not in self.schedule.consumers:
                order = Overwrites(slot, self.schedule, self.build)
                # A tape of elements that are read only once is no larger than the array, and lets sweeps be fused.
                for load in order.loads:
                    if load.scope.loop_depth > type.rank and order.reads_last_value(load):
                        self.add("survives_in", load, slot.out)

    def _state_pullback(self, call: Node) -> list[tuple[Node, str, tuple[int, ...]]]:
        """State the arguments of a call's pullback. Gives the use that the call makes of each active argument."""
        plan = self.plans[call]
        assert plan.pullback
        results, first_total = signature(plan.forward)[1], len(plan.residuals) + len(plan.seeded)
        self.add("pulls_back", call, self.callee_number(plan.pullback), first_total + len(plan.accumulated))
        for position, leaf in enumerate(plan.residuals):
            index = leaf - len(call.args)
            if index >= 0 and (call, index) not in self.outputs:
                self.outputs[call, index] = Node("field", (call,), results[index], call.scope, index, call.position)
                self._include(self.outputs[call, index])
            residual = call.args[leaf] if index < 0 else self.outputs[call, index]
            if residual.type is EFFECT:
                self.add("pullback_effect", call, position)
            else:
                self.add("pullback_residual", call, position, residual)
        for rank, index in enumerate(plan.seeded):
            self.add("pullback_cotangent", call, len(plan.residuals) + rank, self.outputs[call, index])
        first = len(signature(plan.pullback)[1]) - len(plan.active)
        return [
            (call.args[index], "lent", (first + rank, first_total + plan.accumulated.index(index)))
            if index in plan.accumulated
            else (call.args[index], "passed", (first + rank,))
            for rank, index in enumerate(plan.active)
        ]

    def state_linearity(self, varied: Collection[Node], classified: Collection[Node], trusts_calls: bool) -> None:
        """What `linearity.rules` needs, once its rules have found which nodes are varied and which they classify.

        With `trusts_calls`, the results of calls are taken to be linear.
        """
        for node in self.schedule.nodes:
            if node.op == "sum_error" or (node.op == "field" and trusts_calls):  # The first is zero but for rounding.
                continue
            if node.type in NUMBERS and node.type is not REAL:
                for operand in node.args if node.op != "dim" else ():
                    self.add("discretises", node, operand)
            elif is_real(node.type):
                for index, operand in enumerate(node.args):
                    if is_real(operand.type) and not self._is_sensitive(node, index):
                        self.add("discretises", node, operand)
                if node not in varied:
                    self.add("steady", node)
                linear = self.engine.linear_operands(node.op, [k for k, x in enumerate(node.args) if x in varied])
                for index in linear:
                    self.add("linear_in", node, node.args[index])
                if not (linear or node in classified or (node.is_constant and math.isfinite(node.value))):
                    self.add("curved", node)

    def _count_iterations(self, loop: Region) -> None:
        slot = count_iterations(loop, self.build).slot
        self._include(slot.initial, slot.next)
        self._include(slot.carry, slot.out)
        self.add("iterations", loop, slot.out)


def _needs_fitting(operation: ArrayOperation) -> bool:
    """Whether a share may lack its operand's shape. That of a built-in formula cannot, if any lengths will do."""
    is_users = operation.name not in Engine(built_in_rules()).primitives.arrays
    return is_users or operation.entry is None or any(operation.constraints)


def _carries_reals(node: Node) -> bool:
    return node.op == "call" or is_real(node.type)


def _is_unwritten_tape(node: Node) -> bool:
    return (node.args[0] if node.op == "reserve" else node).op == "tape"


def _is_pointwise(node: Node) -> bool:
    is_on_numbers = node.op not in ("load", "real", "field") and node.operation is None
    return node.type is REAL and bool(node.args) and is_on_numbers
