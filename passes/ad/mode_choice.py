"""Choosing forward mode for a gradient by a few numbers, where reverse mode would need a tape.

A loop in which each iteration depends on the one before must be taped to be reversed. If the gradient is by at most
four numbers, it can be cheaper to carry a tangent for each of them through the same loop. The function is then
replaced by one whose slopes are already known, and reverse mode has only the rule `known_slope` left to apply:

    y = loop(a, b)     ->     y, dy_da, dy_db = loop with tangents(a, b)
                              with_slope(with_slope(0, a, dy_da), b, dy_db)
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from satgrad.passes.ad.checkpoints import snapshots_of
from satgrad.terms.analysis.independence import Sharing, sharing
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.costs import ADJOINT_COST, TAPE_COST, frequency
from satgrad.terms.program import Function, Node, Place, subscript
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import REAL, Type

_MOST_INPUTS = 4


def numbers_read(function: Function, places: Collection[Place]) -> list[Node]:
    """The numbers that a function reads of some parameters: scalars, and elements at constant subscripts.

    The list is empty if it reads one of those arrays in any other way.
    """
    schedule, inputs = Schedule(function.result), list[Node]()
    for parameter in (node for node in schedule.nodes if node.op == "parameter" and node.place in places):
        users = [user for user, _ in schedule.uses[parameter] if not (isinstance(user, Node) and user.op == "dim")]
        loads = [user for user in users if isinstance(user, Node) and user.op == "load"]
        is_read_by_element = loads == users and all(i.is_constant for x in loads for i in subscript(x))
        if parameter.type is not REAL and not is_read_by_element:
            return []
        inputs += [parameter] if parameter.type is REAL else loads
    return inputs


def inputs_for_forward_mode(
    function: Function, places: Collection[Place], activity: Callable[[], Collection[Node]]
) -> list[Node]:
    """The numbers that a function reads of some parameters, if forward mode by each is the cheaper way."""
    schedule, inputs = Schedule(function.result), numbers_read(function, places)
    loops = [region for region in schedule.regions if region.is_loop]
    is_scalar = [seed.type for seed in function.result.args[-1].args] == [REAL]
    if not is_scalar or not 0 < len(inputs) <= _MOST_INPUTS or not loops or any(map(snapshots_of, loops)):
        return []

    active = activity()
    slots = (slot for loop in loops for slot in schedule.slots[loop] if slot.carry in active)
    chained = [slot.carry for slot in slots if sharing(slot, schedule) is Sharing.CHAIN]
    if not chained or any(node.op == "call" for node in active):  # A call may have a custom derivative.
        return []
    work = _weight([node for node in active if node.args])
    return inputs if len(inputs) * work < ADJOINT_COST * work + TAPE_COST * 2 * _weight(chained) else []


def _weight(nodes: Sequence[Node]) -> float:
    return sum(frequency(node.scope.loop_depth) for node in nodes)


def linearised(
    function: Function, inputs: Sequence[Node], forward: Callable[[Function, Place], Function], build: Builder
) -> Function:
    """A function with the same results, whose seed has the same first derivative by the inputs but needs no tape.

    `forward` differentiates a function by one parameter. Each input becomes a parameter for as long as that takes.
    """
    count = len(function.parameters)
    places = [Place(count + index) for index in range(len(inputs))]
    parameters: tuple[Type, ...] = (*function.parameters, *[REAL] * len(inputs))
    given = {node: build.parameter(place, REAL) for node, place in zip(inputs, places, strict=True)}
    *parts, seed = _substituted(function.result, given, build).args
    kept = len(parts)  # Each slope joins the parts after these, so that the later derivatives keep it.
    for place in places:
        result = forward(Function(function.name, parameters, build.pack([*parts, seed, seed])), place).result
        unit = _by_place(result, {Place(len(parameters), (0,)): build.constant(1.0)})
        *parts, seed, slope = _substituted(result, unit, build).args
        parts.append(slope)

    numbers, result = _substituted(build.pack(inputs), {}, build).args, build.pack(parts)
    parts = list(_substituted(result, _by_place(result, dict(zip(places, numbers, strict=True))), build).args)
    total = build.zero(REAL)
    for number, slope in zip(numbers, parts[kept:], strict=True):
        total = build("with_slope", total, number, slope.args[0])
    return Function(function.name, function.parameters, build.pack([*parts[:kept], build.pack([total])]))


def _by_place(result: Node, values: Mapping[Place, Node]) -> dict[Node, Node]:
    return {node: values[node.place] for node in live_nodes(result) if node.op == "parameter" and node.place in values}


def _substituted(result: Node, values: Mapping[Node, Node], build: Builder) -> Node:
    copier = Copier(build)
    copier.copies.update(values)
    return copier.copy(live_nodes(result, known=values), result)
