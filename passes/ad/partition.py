"""Partial evaluation: cutting a function into what can be computed at once, and what must wait for later arguments.

This turns `(x, cotangent) -> (y, gradient)` into the two halves of a `vjp`. The first computes `y` and the *residuals*,
which are the values that the second needs. A region is never cut: it waits as a whole if any part of it does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.traverse import Copier, prerequisites, reached, users_of
from satgrad.terms.types import EFFECT

# These are cheaper to make again than to keep.
_REMADE = ("const", "zero", "site", "pinned", "full", "blank", "tape")


def partition(
    function: Function, late_parameters: int, late_results: int, primitives: Primitives
) -> tuple[Function, Function]:
    """Split a function of leaves, whose first result is the effect, by its last parameters and results.

    The first part gives the other results, and then some residuals. The second takes an effect, the
    residuals and the late parameters, and gives an effect and the late results.
    """
    schedule, first_late = Schedule(function.result), len(function.parameters) - late_parameters
    effect, *results = function.result.args
    early, late = results[: len(results) - late_results], results[len(results) - late_results :]
    dependent = _dependents(schedule.nodes, first_late)

    def item_of(node: Node) -> Item:
        home = node.slot.region if node.op == "out" else schedule.home[node]
        return node if home is TOP else home.ancestor(1)

    waiting = {item_of(node) for node in dependent} - {function.result}
    operands: dict[Item | None, list[Node]] = defaultdict(list)
    for node in schedule.nodes:
        for use in schedule.uses[node] if schedule.home[node] is TOP else ():
            operands[schedule.item_in(TOP, *use)].append(node)

    residuals: dict[Node, None] = {}
    needed = [effect, *late, *(node for item in schedule.blocks[TOP] if item in waiting for node in operands[item])]
    for node in needed:
        if node.op in _REMADE and node not in waiting:
            waiting.add(node)
            needed.extend(node.args)
        elif item_of(node) not in waiting:
            residuals[node] = None
    kept = [node for node in residuals if node.type is not EFFECT]

    def renumbered(node: Node, _: object) -> Node | None:
        if node.op != "parameter":
            return None
        return build.parameter(Place(1 + len(kept) + node.place.parameter - first_late), node.type)

    remainder = Copier(build := Builder(primitives), replace=renumbered)
    remainder.copies = dict.fromkeys(residuals, build.parameter(Place(0), EFFECT))
    remainder.copies |= {node: build.parameter(Place(1 + index), node.type) for index, node in enumerate(kept)}
    remainder.copy((node for node in schedule.nodes if item_of(node) in waiting), effect)
    second = build.pack([remainder.copies[node] for node in (effect, *late)])
    while effect in dependent:
        effect = _earlier_effect(effect)
    first = Function(function.name, function.parameters[:first_late], build.pack([effect, *early, *kept]))
    parameters = (EFFECT, *(node.type for node in kept), *function.parameters[first_late:])
    return first, Function(f"{function.name}_map", parameters, second)


def _dependents(nodes: Sequence[Node], first_late: int) -> set[Node]:
    """The terms that need a late parameter."""
    users = users_of(nodes, lambda node: (*prerequisites(node), *([node.slot.out] if node.op == "carry" else [])))
    return reached((node for node in nodes if node.op == "parameter" and node.place.parameter >= first_late), users)


def _earlier_effect(effect: Node) -> Node:
    if effect.op == "out":
        return effect.slot.initial
    return next(arg for arg in (effect.args[0] if effect.op == "field" else effect).args if arg.type is EFFECT)
