"""Choosing which arrays a kernel keeps in float32. See Note [Single precision].

The versions of an array form a *family*, which has one dtype. It is float32 if every array in it may be, and no entry
gathers a long sum, whose rounding errors would grow with its length. Where a routine or a caller needs the other dtype,
it gets a converted copy. Afterwards the type of each buffer says how it is stored.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.analysis.precision import is_marked, single_terms
from satgrad.terms.builder import Builder, is_placeholder
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import ALLOCATIONS, UPDATES, Primitives
from satgrad.terms.program import Function, Index, Node, Region, subscript
from satgrad.terms.traverse import Copier, first_version, live_nodes, reached, users_of
from satgrad.terms.types import EFFECT, Buffer, is_real

_SHORT_SUM = 16  # So many additions in float32 lose no more than a pairwise sum of any length does.


class Singles(NamedTuple):
    """The places of a kernel's parameters that may be given float32 arrays, and of the results that may be such."""

    parameters: Collection[int] = ()
    results: Collection[int] = ()


def with_storage(function: Function, primitives: Primitives, singles: Singles | None) -> Function:
    """Without `singles`, every array is stored in doubles."""
    nodes = live_nodes(function.result)
    if not any(map(is_marked, nodes)):
        return function
    kept = set(_kept_single(nodes, single_terms(nodes, singles.parameters))) if singles else set()
    storer = _Storer(Builder(primitives), kept)
    leaves = storer.build.leaves(storer.copy(nodes, function.result))
    places = {index: place for place, index in enumerate(k for k, x in enumerate(leaves) if x.type is not EFFECT)}
    may_stay = singles.results if singles else ()
    results = (x if places.get(k) in may_stay else storer.stored(x, False) for k, x in enumerate(leaves))
    return replace(function, result=storer.build.grouped(results, function.result.type))


def _kept_single(nodes: Sequence[Node], singles: Collection[Node]) -> Iterator[Node]:
    arrays, prover = [node for node in nodes if _is_array(node)], Prover()
    users, seen = users_of(arrays, _earlier), set[Node]()
    # A routine writes its other results too, so they have the dtype of its first.
    siblings = {x for node in arrays if node.op == "fill" and node.operation for x in _other_results(node)}

    def allows(node: Node) -> bool:
        if node.op == "fill":
            is_kept = node.operation and node.operation.keeps_single and not _other_results(node)
            operands = filter(_is_array, node.args)
            return bool(is_kept) and all(x in singles for x in operands) and not _loops_around(node)
        if node.op == "add_at" and not _is_short_sum(node, prover):
            return False
        return (node in singles or is_placeholder(node)) and node not in siblings

    for array in (node for node in arrays if node in singles and node not in seen):
        seen.update(family := reached([array], lambda node: (*_earlier(node), *users[node])))
        yield from family if all(map(allows, family)) else ()


def _is_array(node: Node) -> bool:
    return isinstance(node.type, Buffer) and is_real(node.type)


def _earlier(version: Node) -> Sequence[Node]:
    if version.op in ("carry", "out"):
        return version.slot.initial, version.slot.next
    return version.args[:1] if version.op in UPDATES else ()


def _other_results(fill: Node) -> Sequence[Node]:
    return fill.args[2 : 1 + len(fill.operation.results)] if fill.operation else ()


def _loops_around(update: Node) -> list[Region]:
    """The loops in which an update meets the same array again."""
    start = first_version(update).scope
    return [region for region in update.scope.outwards() if region.is_loop and region.depth > start.depth]


def _is_short_sum(addition: Node, prover: Prover) -> bool:
    """Whether it adds to each entry only a few times, because nearly every loop around it has an axis of its own."""
    loops, count = _loops_around(addition), 1
    for index in subscript(addition):
        terms = prover.linear(index.args[0] if index.op in ("trusted", "wrap") else index).terms
        moving = [term for term in terms if any(loop.encloses(term.scope) for loop in _loops_around(addition))]
        counter = moving[0].args[0] if moving and moving[0].op == "trusted" else next(iter(moving), None)
        if counter and not moving[1:] and counter.op == "counter" and counter.scope in loops:
            loops.remove(counter.scope)
    for loop in loops:
        count *= loop.control.index if loop.control.is_constant else _SHORT_SUM + 1
    return count <= _SHORT_SUM


class _Storer(Copier):
    def __init__(self, build: Builder, kept: Collection[Node]) -> None:
        super().__init__(build)
        self.kept, self._converted = kept, dict[Node, Node]()

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        build, is_single = self.build, node in self.kept
        if node.op in ALLOCATIONS:
            return build(node.op, build.site(args[0].scope, is_single), *args[1:])
        if node.op == "call":
            args = tuple(self.stored(arg, False) for arg in args)
        elif node.op == "fill" and node.operation:
            args = args[0], *(self.stored(arg, is_single) for arg in args[1:])
        if node.op in ("parameter", "fill", "field") and isinstance(node.type, Buffer):
            return build.node(node.op, args, replace(node.type, is_single=is_single), node.data)
        return super().visit(node, args)

    def stored(self, array: Node, is_single: bool) -> Node:
        """An array in the wanted dtype. Any other term stays as it is."""
        if not (isinstance(array.type, Buffer) and is_real(array.type)) or array.type.is_single == is_single:
            return array
        if array not in self._converted:
            build, shape = self.build, self.build.shape(array)

            def write(version: Node, index: Index) -> Node:
                place = [build("trusted", counter) for counter in index]
                return build("store", version, build("load", array, *place), *place)

            copy = build("blank", build.site(array.scope, is_single), 0.0, *shape)
            self._converted[array] = over_elements(build, array.scope, shape, copy, write)
        return self._converted[array]
