"""Carrying many directions through one sweep of a derivative: the analysis, and the operations on wide arrays.

Note [Directions]. A Jacobian needs a derivative along many directions. What does not depend on the direction is
computed once, in its own region. What does is computed in innermost loops that give each direction a SIMD *lane*, and
that LLVM vectorises. An array that depends on the direction is *wide*: it has one more axis, the last. So has a number,
once it must leave its loop. What cannot work on one lane of a wide array, such as a call, gets a narrow copy of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Derivative, callee_of, signature
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Index, Kind, Node, Region, Slot
from satgrad.terms.traverse import prerequisites, reached, users_of
from satgrad.terms.types import EFFECT, Atom, Buffer, Type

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


def side_by_side(build: Builder, region: Region, op: str, operands: Sequence[Node], axis: int) -> Node:
    """A wide matrix operation as one narrow call, with the directions laid side by side as more rows or columns.

    The operation must treat each row of operand 0, or each column of operand 1, apart. `axis` says which is wide.
    """
    wide = operands[axis]
    *shape, count = build.shape(wide)

    def folded(index: Index) -> Index:
        return [build("iadd", build("imul", i, count), index[2]) if k == axis else i for k, i in enumerate(index[:2])]

    long = build.blank(region, wide, [build("imul", n, count) if k == axis else n for k, n in enumerate(shape)])
    long = copied(build, region, [*shape, count], wide, long, lambda index: (index, folded(index)))
    result = build(op, *(long if k == axis else x for k, x in enumerate(operands)))
    shape[1 - axis] = build.shape(result)[1 - axis]
    wide = build.blank(region, wide, [*shape, count])
    return copied(build, region, [*shape, count], result, wide, lambda index: (folded(index), index))


def transposed(build: Builder, region: Region, wide: Node) -> Node:
    rows, columns, count = build.shape(wide)
    result = build.blank(region, wide, [columns, rows, count])
    return copied(build, region, [rows, columns, count], wide, result, lambda at: (at, [at[1], at[0], at[2]]))


def fitted(build: Builder, region: Region, wide: Node, shape: Sequence[Node]) -> Node:
    """A wide matrix if each direction has this shape, and otherwise zeros that do."""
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
