"""Writing out as loops the array operations whose entries a formula gives, and sums of arrays.

An operand that is such an operation too is computed entry by entry where it is read, if that repeats no work.

    add_arrays(t, scaled(c, transpose(a)))      =>      for i, j: t[i, j] += chain(c, a[j, i])
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, cast

from satgrad.terms.analysis.precision import single_terms
from satgrad.terms.analysis.shapes import Length, Shapes
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.formulas import Formula
from satgrad.terms.nests import over_elements
from satgrad.terms.program import Index, Node
from satgrad.terms.traverse import Copier, live_nodes, sources, users_of
from satgrad.terms.types import REAL


class _Entries(NamedTuple):
    """The terms of an array: one for each place in a box. Those that the `axes` take to the same entry add up."""

    box: Sequence[Node]
    axes: Sequence[int]  # For each axis of the array, the side of the box that it follows.
    term: Callable[[Index], Node]
    fastest: int  # The side along which memory is read in order.

    @property
    def is_summed(self) -> bool:
        return len(set(self.axes)) < len(self.box)

    @property
    def is_dense(self) -> bool:
        """Whether each entry has exactly one term."""
        return list(self.axes) == list(range(len(self.box)))


def has_formula(node: Node) -> bool:
    return node.operation is not None and node.operation.entry is not None


def written_out(result: Node, build: Builder, chosen: Collection[Node]) -> Node:
    """A copy of a term, in which the chosen operations are loops."""
    if not chosen:
        return result
    nodes = live_nodes(result)
    return _Writer(build, nodes, chosen).copy(nodes, result)


class _Writer(Copier):
    def __init__(self, build: Builder, nodes: Sequence[Node], chosen: Collection[Node]) -> None:
        super().__init__(build)
        self.chosen, self.shapes, self.users = chosen, Shapes(nodes), users_of(nodes, sources)
        self.singles = single_terms(nodes)

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node not in self.chosen:
            return super().visit(node, args)
        build, region = self.build, self.build.pack(args).scope
        if node.op == "add_arrays":
            share = self._formula(node.args[1]) if self._may_move(node.args[1], node) else self._loaded(node.args[1])
            return self._written(share, args[0], self._shape(node), "add_at", args)
        if (same := self._same_as(node)) is not None:
            return self.copies[same]
        entries = self._formula(node)
        if not entries.axes:
            total = over_elements(build, region, entries.box, build.constant(0.0), self._adding(entries.term))
            return build.convert(total, node.type)
        # A length that an int gives is not known apart from the array that is being made.
        lengths = zip(self.shapes.lengths[node], entries.axes, strict=True)
        shape = [entries.box[side] if n == (node, k) else self._length(n) for k, (n, side) in enumerate(lengths)]
        is_whole = len(set(entries.axes)) == len(shape) and [entries.box[side] for side in entries.axes] == [*shape]
        is_stored = is_whole and not (entries.is_summed and entries.fastest in entries.axes)
        array = build("blank" if is_stored else "full", build.site(region, node in self.singles), 0.0, *shape)
        return self._written(entries, array, shape, "store" if is_stored or not entries.is_summed else "add_at", args)

    def _shape(self, node: Node) -> tuple[Node, ...]:
        return self.shapes.of(node, self.build, self.copies.__getitem__)

    def _length(self, length: Length) -> Node:
        return self.copies[length] if isinstance(length, Node) else self.build("dim", self.copies[length[0]], length[1])

    def _same_as(self, node: Node) -> Node | None:
        """The operand that an operation only copies, if there is one."""
        operation = cast(ArrayOperation, node.operation)
        for parameter, arg in zip(operation.parameters, node.args, strict=True):
            is_copy = (parameter.name, parameter.axes) == (operation.entry, operation.result.axes)
            if is_copy and len(operation.sources) == len(parameter.axes) > 0:
                return arg if self.shapes.lengths[arg] == self.shapes.lengths[node] else None
        return None

    def _may_move(self, node: Node, user: Node) -> bool:
        """Whether an operation may be computed within the loops of its user."""
        if not has_formula(node):
            return False
        operation = cast(ArrayOperation, node.operation)
        only_reads = isinstance(operation.entry, str) and len(operation.sources) == len(set(operation.result.axes))
        return only_reads or (node in self.chosen and node.scope is user.scope and len(self.users[node]) == 1)

    def _loaded(self, node: Node) -> _Entries:
        shape, array = self._shape(node), self.copies[node]
        return _Entries(shape, range(len(shape)), lambda index: self.build("load", array, *index), len(shape) - 1)

    def _operand(self, node: Node, user: Node, is_read_once: bool) -> _Entries:
        if self._may_move(node, user) and (is_read_once or isinstance(cast(ArrayOperation, node.data).entry, str)):
            entries = self._formula(node)
            if entries.is_dense:
                return entries
        return self._loaded(node)

    def _formula(self, node: Node) -> _Entries:
        build, operation = self.build, cast(ArrayOperation, node.operation)
        pairs = list(zip(operation.parameters, node.args, strict=True))
        sides = list(dict.fromkeys((*operation.result.axes, *(name for p, _ in pairs for name in p.axes))))
        arrays = {p: self._operand(x, node, len(set(p.axes)) == len(sides)) for p, x in pairs if p.axes}
        limits = [(name, n) for p, entries in arrays.items() for name, n in zip(p.axes, entries.box, strict=True)]
        limits += [(p.name, build("imax", self.copies[x], 0)) for p, x in pairs if p.name in sides]
        box = [build.fold("imin", (length for name, length in limits if name == side)) for side in sides]

        def term(index: Index) -> Node:
            at = dict(zip(sides, index, strict=True))
            values = {cast(str, name): build.convert(position, REAL) for name, position in at.items()}
            values |= {p.name: build.convert(self.copies[x], REAL) for p, x in pairs if not p.axes and p.name not in at}
            values |= {p.name: entries.term([at[name] for name in p.axes]) for p, entries in arrays.items()}
            return build.formula(cast(Formula, operation.entry), values)

        largest = max(arrays, key=lambda p: (p.name in operation.reads, len(p.axes)), default=None)
        fastest = sides.index(largest.axes[arrays[largest].fastest]) if largest else len(sides) - 1
        return _Entries(box, [sides.index(name) for name in operation.result.axes], term, fastest)

    def _adding(self, term: Callable[[Index], Node]) -> Callable[[Node, Index], Node]:
        return lambda total, index: self.build("add", total, term([self.build("trusted", i) for i in index]))

    def _written(self, entries: _Entries, array: Node, shape: Index, write: str, args: Sequence[Node]) -> Node:
        """The array, with the entries stored in it or added to it."""
        build, box = self.build, list(entries.box)
        for side, length in zip(entries.axes, shape, strict=True):
            box[side] = build("imin", box[side], length)
        # A sum is finished before it is written, unless that would read memory out of order.
        outer = list(dict.fromkeys(entries.axes))
        if entries.is_summed and entries.fastest in outer:
            outer = sorted(range(len(box)), key=lambda side: side == entries.fastest)
        inner = [side for side in range(len(box)) if side not in outer]

        def step(version: Node, counters: Index) -> Node:
            at = {side: build("trusted", counter) for side, counter in zip(outer, counters, strict=True)}

            def term(index: Index) -> Node:
                whole = at | dict(zip(inner, index, strict=True))
                return entries.term([whole[side] for side in range(len(box))])

            lengths, zero = [box[side] for side in inner], build.constant(0.0)
            entry = over_elements(build, counters[-1].scope, lengths, zero, self._adding(term)) if inner else term(())
            return build(write, version, entry, *(at[side] for side in entries.axes))

        return over_elements(build, build.pack(args).scope, [box[side] for side in outer], array, step)
