"""Building the terms that take unions of sets of inputs, for `dependence.py`. See Note [Tangents as sets].

It also knows, for each operation on matrices, which entries of an operand can reach which entries of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.matrices import MATRIX, MATRIX_OPERATIONS, SOLUTIONS
from satgrad.terms.nests import over_elements
from satgrad.terms.program import TOP, Index, Node

MATRIX_PRODUCTS = ("matmul", "compose")
# By operation and operand, the axes along which an entry keeps its place. Along any other, it reaches the whole line.
_KEPT_AXES = {
    **dict.fromkeys([("weighted", 0), ("fitted", 0), ("scaled", 1), ("over_gaps", 0)], (0, 1)),
    **{(op, operand): (operand,) for op in MATRIX_PRODUCTS for operand in (0, 1)},
    **{(op, 1): (1,) for op in SOLUTIONS},
}


class SetBuilder:
    """Makes terms whose reals are sets. `recorder` is the address of `union(record, a, b)`, and its first argument."""

    def __init__(self, build: Builder, recorder: Sequence[Node]) -> None:
        self.build, self.recorder = build, recorder
        self.empty, self._site = build.constant(0.0), build.site(TOP)

    def union(self, a: Node, b: Node) -> Node:
        if a is b or self.empty in (a, b):
            return b if a is self.empty else a
        return self.build("foreign", self._site, *self.recorder, a, b)

    def unless(self, vanishes: Node, members: Node) -> Node:
        return self.build("select", vanishes, self.empty, members)

    def empties(self, shape: Sequence[Node], beside: Node) -> Node:
        return self.build("full", self.build.site(beside.scope), self.empty, *shape)

    def merged_at(self, buffer: Node, more: Node, index: Index) -> Node:
        return self.build("store", buffer, self.union(self.build("load", buffer, *index), more), *index)

    def merged(self, buffer: Node, other: Node) -> Node:
        return self._swept(buffer, [other], self.build.shape(other), lambda at: (at, self.build("load", other, *at)))

    def _swept(self, buffer: Node, read: list[Node], shape: Index, step: Callable[[Index], tuple[Index, Node]]) -> Node:
        """For each index of a shape, `step` gives a place in the buffer and a set to merge into it."""

        def update(version: Node, index: Index) -> Node:
            place, more = step(index)
            return self.merged_at(version, more, place)

        return over_elements(self.build, self.build.pack([buffer, *read]).scope, shape, buffer, update)

    def through(self, op: str, args: Sequence[Node], operand: int) -> Node:
        """The sets that one operand of a matrix operation contributes to its result."""
        build, source, kept = self.build, args[operand], _KEPT_AXES.get((op, operand), ())
        shape = [build("dim", args[k], axis) for k, axis in MATRIX_OPERATIONS[op].shape]

        def projected(index: Index, otherwise: int = 0) -> list[Node]:
            return [index[axis] if axis in kept else build.constant(otherwise) for axis in range(2)]

        lines, whole = source, build.shape(source)
        if source.type == MATRIX:
            lines = self.empties(projected(whole, 1), source)
            lines = self._swept(lines, [], whole, lambda at: (projected(at), build("load", source, *at)))

        def line(index: Index) -> Node:
            return build("load", lines, *projected(index)) if source.type == MATRIX else source

        if not shape:
            return line(())
        return self._swept(self.empties(shape, build.pack(args)), [], shape, lambda at: (at, line(at)))

    def product(self, factors: Sequence[Node], operand: int) -> Node:
        """A matrix product, whose other factor is steady and passes nothing through its zeros."""
        build, (a, b) = self.build, factors
        (rows, inner), (_, columns) = self.build.shape(a), self.build.shape(b)

        def term(index: Index) -> tuple[Index, Node]:
            i, j, k = index
            entries = build("load", a, i, j), build("load", b, j, k)
            return (i, k), self.unless(build("eq", entries[1 - operand], 0.0), entries[operand])

        return self._swept(self.empties([rows, columns], build.pack(factors)), [], [rows, inner, columns], term)
