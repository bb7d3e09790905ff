"""Carrying many directions through one sweep of a derivative: the analysis, and the operations on wide arrays.

Note [Directions]. A Jacobian needs a derivative along many directions. What does not depend on the direction is
computed once, in its own region. What does is computed in innermost loops that give each direction a SIMD *lane*, and
that LLVM vectorises. An array that depends on the direction is *wide*: it has one more axis, the last. So has a number,
once it must leave its loop. What cannot work on one lane of a wide array, such as a call, gets a narrow copy of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from satgrad.passes.iterations import Iteration
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Derivative, callee_of, signature
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Index, Kind, Node, Region, Slot
from satgrad.terms.traverse import prerequisites, reached, redirect, users_of
from satgrad.terms.types import EFFECT, NUMBERS, Atom, Buffer, Type

Places = Callable[[Index], tuple[Index, Index]]  # From an index to the subscripts in a source and in a target.


@dataclass(frozen=True)
class Batched(Derivative):
    """A derivative along many directions, of a function whose result is (effect, outputs, directions, seeds).

    It takes no further parameter: `directions` are the number of directions, and then one term for each that a
    `Derivative` would take. That is a wide array, or for a number the one direction in which it is 1 rather than 0.
    It gives (effect, outputs, wide derivatives).
    """


def wide_type(type: Type) -> Buffer:
    assert isinstance(type, Atom | Buffer)
    return Buffer(type.element, type.rank + 1) if isinstance(type, Buffer) else Buffer(type, 1)


def linear_leaves(callee: CallDerivative) -> tuple[int, int]:
    """Where the tangents or cotangents begin among its parameters, and among its results."""
    parameters, results = signature(callee.function)
    return len(parameters), 0 if callee.reverse and not callee.gives_values else len(results)


def varying_terms(nodes: Sequence[Node], seeds: Sequence[Node]) -> set[Node]:
    """The terms that differ from lane to lane. Shapes and the order of effects do not."""

    def varies_with(node: Node) -> list[Node]:
        operands = list(prerequisites(node)) if node.op != "dim" else []
        if node.op == "carry":
            operands += prerequisites(node.slot.out)
        if node.op == "call" and isinstance(callee := callee_of(node), CallDerivative):
            del operands[linear_leaves(callee)[0] :]
        elif node.op == "field" and isinstance(callee := callee_of(node.args[0]), CallDerivative):
            parameters, results = linear_leaves(callee)
            operands += node.args[0].args[parameters:] if node.index >= results else ()
        return [x for x in operands if x.type is not EFFECT or (node.op == "out" and x.op == "carry")]

    return reached(seeds, users_of(nodes, varies_with))


def split_branches(schedule: Schedule, varying: Collection[Node], build: Builder) -> bool:
    """Give the numbers that vary a branch apart from the checks and the other work, so that it fits within a lane.

    Otherwise each would be a vector, which is filled before the branch and read after it.
    """
    finals: dict[Node, Node] = {}
    for branch in (region for region in schedule.regions if region.loop_depth and not region.is_loop):
        own = [slot for slot in schedule.slots[branch] if slot.carry in varying]
        if branch.control in varying or len(own) in (0, len(schedule.slots[branch])):
            continue
        carries = {slot.carry for slot in own}
        are_numbers = all(carry.type in NUMBERS for carry in carries)
        if are_numbers and all(node in carries or _is_arithmetic(node) for node in _made_within(branch, own)):
            region = branch.parent.child(Kind.PROVIDED, branch.control, branch.position)
            slots = {slot: Slot(region, slot.initial, slot.carry.name) for slot in own}
            copy = Iteration(build, branch, region, lambda node: node)
            copy.copies |= {old.carry: new.carry for old, new in slots.items()}
            for old, new in slots.items():
                new.next, finals[old.out] = copy.term(old.next), new.out
    for old_result, new_result in finals.items():
        redirect(old_result, new_result)
    return bool(finals)


def _made_within(branch: Region, slots: Sequence[Slot]) -> set[Node]:
    def inside(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if branch.encloses(node.scope)]

    return reached(inside(slot.next for slot in slots), lambda node: inside(node.args))


def _is_arithmetic(node: Node) -> bool:
    return bool(node.args) and node.type in NUMBERS and node.op not in ("field", "foreign")


def copied(build: Builder, region: Region, shape: Index, source: Node, target: Node, places: Places) -> Node:
    """The target, with one element copied into it from the source for each index of the shape."""

    def element(array: Node, index: Index) -> Node:
        read, written = ([build("trusted", i) for i in subscript] for subscript in places(index))
        return build("store", array, build("load", source, *read), *written)

    return over_elements(build, region, shape, target, element)


def grown(build: Builder, region: Region, array: Node, shape: Sequence[Node]) -> Node:
    """The array itself if it is at least of this shape, and otherwise a larger one with the same elements."""
    is_short = build.fold("either", (build("lt", *pair) for pair in zip(build.shape(array), shape, strict=True)))
    slot = Slot(region.child(Kind.PROVIDED, is_short, build.position), array)
    old = build.shape(slot.carry)
    larger = build.blank(slot.region, array, [build("imax", *pair) for pair in zip(old, shape, strict=True)])
    slot.next = copied(build, slot.region, old, slot.carry, larger, lambda index: (index, index))
    return slot.out


class FreeAxis(NamedTuple):
    """An axis of an array operation that can hold the directions too, since its slices are independent."""

    operand: int
    axis: int
    result_axis: int


def free_axis(node: Node, varying: Collection[Node]) -> FreeAxis | None:
    """Such an axis, which only the one varying operand may have."""
    operation, moving = node.operation, [k for k, arg in enumerate(node.args) if arg in varying]
    if operation is None or len(moving) != 1:
        return None
    others = {length for k, each in enumerate(operation.parameters) if k not in moving for length in each.axes}
    for axis, length in enumerate(operation.parameters[moving[0]].axes):
        if length in operation.independent and length not in others:
            return FreeAxis(moving[0], axis, operation.result.axes.index(length))
    return None


def side_by_side(build: Builder, region: Region, op: str, operands: Sequence[Node], free: FreeAxis) -> Node:
    """A wide operation as one narrow call, with the directions laid side by side, as more rows or columns."""
    wide = operands[free.operand]
    *shape, count = build.shape(wide)

    def folded(index: Index, axis: int) -> Index:
        *place, lane = index
        return [build("iadd", build("imul", i, count), lane) if k == axis else i for k, i in enumerate(place)]

    long = build.blank(region, wide, [build("imul", n, count) if k == free.axis else n for k, n in enumerate(shape)])
    long = copied(build, region, [*shape, count], wide, long, lambda index: (index, folded(index, free.axis)))
    result = build(op, *(long if k == free.operand else x for k, x in enumerate(operands)))
    lengths = [*(shape[free.axis] if k == free.result_axis else n for k, n in enumerate(build.shape(result))), count]
    wide = build.blank(region, wide, lengths)
    return copied(build, region, lengths, result, wide, lambda index: (folded(index, free.result_axis), index))
