"""For `debug=True`: adding the checks that report where a derivative first becomes NaN.

The rules multiply each partial derivative by an *alarm*, which stands for 1 and names a fault. Once the last derivative
has been taken, this pass checks each such product, and each sum that they flow into. See Note [Finding the first NaN].
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Region, Slot, subscript
from satgrad.terms.traverse import sources
from satgrad.terms.types import EFFECT, is_real, leaves

_SUMS = ("add", "add_at", "add_arrays")  # Shares of a derivative meet in these, and may be opposite infinities.


def with_alarms_checked(function: Function, primitives: Primitives) -> Function:
    build, results = Builder(primitives), function.result.args
    checks = _Checks(Schedule(function.result), build).block(TOP, build.constant(None))
    if [type for _, type in leaves(function.result.type)][:1] == [EFFECT]:
        results = (build("join", results[0], checks), *results[1:])
    else:  # A pullback gives no effect, and its caller will not see one that comes last.
        results = (*results, checks)
    return Function(function.name, function.parameters, build.pack(results), function.owned, function.is_recursive)


def _alarm(node: Node) -> Node | None:
    """The fault that this product is to raise, if one of its factors is an alarm."""
    return next((arg.args[0] for arg in node.args if arg.op == "nan_alarm"), None) if node.op == "chain" else None


def _blame(nodes: list[Node]) -> dict[Node, Node]:
    """Each term of a derivative, with the fault of the last alarm on the way to it."""
    faults: dict[Node, Node] = {}
    for node in nodes:
        fault = _alarm(node) or next((faults[source] for source in reversed(sources(node)) if source in faults), None)
        if fault and is_real(node.type) and node.op != "nan_watch":
            faults[node] = fault
    return faults


class _Checks:
    """A chain of checks through the regions, in the order in which the terms are computed."""

    def __init__(self, schedule: Schedule, build: Builder) -> None:
        self.schedule, self.build = schedule, build
        self.faults = {node: k for node, k in _blame(schedule.nodes).items() if node.op in _SUMS or _alarm(node)}
        self.needed = schedule.where_needed()
        self.waiting: dict[Region, list[Node]] = defaultdict(list)

    def block(self, region: Region, effect: Node) -> Node:
        for item in (*self.waiting[region], *self.schedule.blocks[region]):
            if isinstance(item, Region):
                slot = Slot(item, effect)
                slot.next = self.block(item, slot.carry)
                effect = effect if slot.next is slot.carry else slot.out
            elif item in self.faults and self.needed[item] is region:
                effect = self.check(item, region, effect)
            elif item in self.faults:
                self.waiting[self.needed[item]].append(item)
        return effect

    def check(self, node: Node, region: Region, effect: Node) -> Node:
        build = self.build

        def require(effect: Node, *terms: Node) -> Node:
            """A check that one term is not NaN, or that two terms do not add up to a NaN that neither of them is."""
            tested = build("add", *terms) if terms[1:] else terms[0]
            excuses = (build("ne", term, term) for term in terms if term is not tested)
            holds = build.fold("either", [build("eq", tested, tested), *excuses])
            check = build("require", effect, holds, build("integer", self.faults[node]))
            check.stamp = node.stamp  # So that it runs before a call that is handed the NaN.
            return check

        def for_element(effect: Node, index: Sequence[Node]) -> Node:
            return require(effect, *(build("load", array, *index) for array in node.args))

        match node.op:
            case "add":
                return require(effect, *node.args)
            case "add_at":
                return require(effect, build("load", node.args[0], *subscript(node)), node.args[1])
            case "add_arrays":
                return over_elements(build, region, build.shape(node.args[0]), effect, for_element)
        return require(effect, node)
