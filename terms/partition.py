"""Cutting a function in two: what can be done at once, and what must wait for later arguments."""

from __future__ import annotations

from collections import defaultdict

from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.schedule import Item, Schedule
from satgrad.terms.traverse import Copier


def partition(function: Function, first_late: int, primitives: Primitives) -> tuple[Function, Function]:
    """Split a function that gives (effect, early, late) by its parameters from `first_late` on.

    The first part gives (effect, early, residuals). The second takes the residuals and then the
    late parameters, and gives the late result.
    """
    schedule = Schedule(function.result)
    effect, early, late = function.result.args

    def item_of(node: Node) -> Item:
        home = node.data.region if node.op == "out" else schedule.home[node]
        return node if home is TOP else home.ancestor(1)

    operands: dict[Item, list[Node]] = defaultdict(list)
    for node in schedule.nodes:
        if schedule.home[node] is TOP:
            for use in schedule.uses[node]:
                if (user := schedule.item_in(TOP, *use)) is not None:
                    operands[user].append(node)

    waiting: set[Item] = set()
    for item in schedule.blocks[TOP]:
        is_late = isinstance(item, Node) and item.op == "parameter" and item.data.parameter >= first_late
        if is_late or any(item_of(operand) in waiting for operand in operands[item]):
            waiting.add(item)
    waiting.discard(function.result)

    def is_remade(node: Node) -> bool:
        return node.op in ("const", "site", "tuple", "full")

    # Fresh zeros and the like are cheaper to make again than to keep.
    needed = [late] + [node for item in schedule.blocks[TOP] if item in waiting for node in operands[item]]
    residuals: dict[Node, int] = {}
    while needed:
        node = needed.pop()
        if is_remade(node):
            waiting.add(node)
            needed.extend(node.args)
        elif item_of(node) not in waiting:
            residuals.setdefault(node, len(residuals))

    class Remainder(Copier):
        def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
            if node.op == "parameter":
                place = Place(node.data.parameter - first_late + len(residuals))
                return self.build.parameter(place, node.type)
            return super().visit(node, args)

    build = Builder(primitives)
    remainder = Remainder(build)
    remainder.copies = {node: build.parameter(Place(index), node.type) for node, index in residuals.items()}
    second = remainder.copy((node for node in schedule.nodes if item_of(node) in waiting), late)
    first = build.pack([effect, early, build.pack(list(residuals))])
    second_parameters = (*(node.type for node in residuals), *function.parameters[first_late:])
    return (
        Function(function.name, function.parameters[:first_late], first),
        Function(f"{function.name}_pullback", second_parameters, second),
    )
