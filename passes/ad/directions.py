"""Carrying many directions through one sweep of a derivative.

Note [Lanes]. Each direction has a lane. What does not depend on the direction is computed once, in its
own region. What does is computed in innermost loops over the lanes, which LLVM vectorises. An array
that depends on the direction is *wide*: it has one more axis, the last. So has a number, once it must
leave its loop. What cannot work on one lane of a wide array, such as a call, gets a narrow copy of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Derivative, signature
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.traverse import prerequisites
from satgrad.terms.types import EFFECT, Atom, Buffer, Type

Index = Sequence[Node]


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
    return len(parameters), 0 if callee.reverse and not callee.gives_values else len(results)


def varying_terms(nodes: Sequence[Node], seeds: Sequence[Node]) -> set[Node]:
    """The terms that differ from lane to lane. Shapes and the order of effects do not."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        operands = list(prerequisites(node)) if node.op != "dim" else []
        if node.op == "carry":
            operands += prerequisites(node.slot.out)
        if node.op == "call" and isinstance(node.data, CallDerivative):
            del operands[linear_leaves(node.data)[0] :]
        elif node.op == "field" and isinstance((call := node.args[0]).data, CallDerivative):
            parameters, results = linear_leaves(call.data)
            operands += call.args[parameters:] if node.data >= results else ()
        for operand in operands:
            if operand.type is not EFFECT or (node.op == "out" and operand.op == "carry"):
                users[operand].append(node)
    pending = list(seeds)
    found = set(pending)
    while pending:
        fresh = set(users[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def blank_like(build: Builder, region: Region, like: Node, shape: Sequence[Node | int]) -> Node:
    return build("blank", build.site(region), build.zero(wide_type(like.type).element), *shape)


def copied(
    build: Builder,
    region: Region,
    shape: Index,
    source: Node,
    target: Node,
    places: Callable[[Index], tuple[Index, Index]],
) -> Node:
    """`places` gives, for each index of the shape, the subscripts of an element in the source and in the target."""

    def element(array: Node, index: Index) -> Node:
        read, written = ([build("trusted", i) for i in subscript] for subscript in places(index))
        return build("store", array, build("load", source, *read), *written)

    return over_elements(build, region, shape, target, element)


def grown(build: Builder, region: Region, array: Node, shape: Sequence[Node]) -> Node:
    """An array with its elements, that is at least of this shape."""
    is_short = build.constant(False)
    for length, wanted in zip(build.shape(array), shape, strict=True):
        is_short = build("either", is_short, build("lt", length, wanted))
    slot = Slot(region.child(Kind.PROVIDED, is_short, build.position), array)
    old = build.shape(slot.carry)
    larger = blank_like(build, slot.region, array, [build("imax", *pair) for pair in zip(old, shape, strict=True)])
    slot.next = copied(build, slot.region, old, slot.carry, larger, lambda index: (index, index))
    return slot.out


def side_by_side(build: Builder, region: Region, op: str, operands: Sequence[Node], axis: int) -> Node:
    """An operation that treats each row (0) or column (1) of that same operand apart. One call serves all lanes."""
    wide = operands[axis]
    *shape, count = build.shape(wide)

    def folded(index: Index) -> Index:
        return [build("iadd", build("imul", i, count), index[2]) if k == axis else i for k, i in enumerate(index[:2])]

    long = blank_like(build, region, wide, [build("imul", n, count) if k == axis else n for k, n in enumerate(shape)])
    long = copied(build, region, [*shape, count], wide, long, lambda index: (index, folded(index)))
    result = build(op, *(long if k == axis else x for k, x in enumerate(operands)))
    shape[1 - axis] = build.shape(result)[1 - axis]
    wide = blank_like(build, region, wide, [*shape, count])
    return copied(build, region, [*shape, count], result, wide, lambda index: (folded(index), index))


def transposed(build: Builder, region: Region, wide: Node) -> Node:
    rows, columns, count = build.shape(wide)
    result = blank_like(build, region, wide, [columns, rows, count])
    return copied(build, region, [rows, columns, count], wide, result, lambda at: (at, [at[1], at[0], at[2]]))


def fitted(build: Builder, region: Region, wide: Node, shape: Sequence[Node]) -> Node:
    """A wide matrix if each lane has this shape, and otherwise zeros that do."""
    rows, columns, count = build.shape(wide)
    fits = build("both", build("eq", rows, shape[0]), build("eq", columns, shape[1]))
    zeros = build("full", build.site(region), 0.0, *shape, count)
    return copied(build, region, [build("select", fits, rows, 0), columns, count], wide, zeros, lambda at: (at, at))


def multiplied(build: Builder, region: Region, times: str, operands: Sequence[Node]) -> Node:
    """The product of a wide matrix and a narrow one, in either order, as loops. `times` multiplies their entries."""
    left, right = (build.shape(operand) for operand in operands)
    (count,) = *left[2:], *right[2:]

    def add_term(total: Node, index: Index) -> Node:
        i, j, k, lane = (build("trusted", counter) for counter in index)
        a = build("load", operands[0], *(i, k, lane)[: len(left)])
        b = build("load", operands[1], *(k, j, lane)[: len(right)])
        return build("add_at", total, build(times, a, b), i, j, lane)

    zeros = build("full", build.site(region), 0.0, left[0], right[1], count)
    return over_elements(build, region, [left[0], right[1], build("imin", left[1], right[0]), count], zeros, add_term)
