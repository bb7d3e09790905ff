"""Building the terms that take unions of sets of inputs, for `dependence.py`. See Note [Tangents as sets]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.formulas import Formula
from satgrad.terms.nests import over_elements
from satgrad.terms.program import TOP, Index, Node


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

    def through(self, operation: ArrayOperation, args: Sequence[Node], operand: int) -> Node:
        """The sets that one operand of an array operation contributes to its result.

        An entry reaches every entry of the result that has the same place along the independent axes.
        """
        build, source, axes = self.build, args[operand], operation.parameters[operand].axes
        lengths = build.lengths(operation, args)
        shape = [build.length(length, lengths) for length in operation.result.axes]

        def projected(index: Index, along: Sequence[Formula], otherwise: int = 0) -> list[Node]:
            kept = operation.independent
            return [index[along.index(name)] if name in kept else build.constant(otherwise) for name in axes]

        slices, whole = source, build.shape(source)
        if axes:
            slices = self.empties(projected(whole, axes, 1), source)
            slices = self._swept(slices, [], whole, lambda at: (projected(at, axes), build("load", source, *at)))

        def members(index: Index) -> Node:
            return build("load", slices, *projected(index, operation.result.axes)) if axes else source

        if not shape:
            return members(())
        return self._swept(self.empties(shape, build.pack(args)), [], shape, lambda at: (at, members(at)))
