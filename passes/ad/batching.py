"""Turning a derivative along one direction into one along many, as a Jacobian needs. See Note [Directions].

The parameters that held one tangent are replaced by marks, and `widening.py` computes each term that depends on
a mark for every direction. A routine that the derivative calls gets a wide copy of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import cast

from satgrad.passes.ad.directions import linear_leaves, split_branches, varying_terms, wide_type
from satgrad.passes.ad.widening import Widener
from satgrad.passes.entries import has_formula, written_out
from satgrad.passes.tidy import tidy
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.array_operations import ArrayOperation
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Callee, leaf_places, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import INT, Type

_SHORT = 8  # With so few terms in each entry, rearranging the lanes for BLAS costs more than the product.


class Batcher:
    def __init__(
        self, primitives: Primitives, flat_body: Callable[[Callee], Function], arranged: Callable[[Function], Function]
    ) -> None:
        """`flat_body` gives a callee's body, with one parameter and one result for each leaf.

        `arranged` runs the passes that prepare a derivative along one direction.
        """
        self.primitives, self.flat_body, self.arranged = primitives, flat_body, arranged
        self._routines: dict[CallDerivative, Function] = {}

    def batched(self, single: Function, parameters: tuple[Type, ...]) -> Function:
        """The body of a `Batched` derivative, given the split body of the same derivative along one direction."""
        build = Builder(self.primitives)
        *kept, (count, *directions), derivatives = map(build.leaves, single.result.args)
        places, results = leaf_places(single.parameters), [leaf for part in kept for leaf in part]
        linear = dict(zip(places[len(places) - len(directions) :], directions, strict=True))
        wide = self._widened([*results, *derivatives], len(results), count, linear)
        return tidy(Function(single.name, parameters, build.pack(wide)), self.primitives)

    def _routine(self, callee: CallDerivative) -> Function:
        """A callee's version with wide tangents, which takes the number of directions last. It may call itself."""
        if callee not in self._routines:
            build, firsts = Builder(self.primitives), linear_leaves(callee)
            sides = zip(signature(callee), firsts, strict=True)
            parameters, results = ((*types[:k], *map(wide_type, types[k:])) for types, k in sides)
            wide = self._routines[callee] = build.forward_declared(callee, (*parameters, INT), results)
            *given, count = build.parameters(wide.parameters)
            linear = {node.place: node for node in given[firsts[0] :]}
            wide.result = build.pack(self._widened(self.flat_body(callee).result.args, firsts[1], count, linear))
        return self._routines[callee]

    def _with_loops(self, result: Node, linear: Collection[Place]) -> Node:
        """The term, with loops for the formulas that vary, but for the long sums of those that have a routine."""
        nodes = live_nodes(result)
        if not any(map(has_formula, nodes)):
            return result
        shapes = Shapes(nodes)

        def is_short(node: Node) -> bool:
            operation = cast(ArrayOperation, node.operation)
            axes = (
                pair
                for p, x in zip(operation.parameters, node.args, strict=True)
                for pair in zip(p.axes, shapes.lengths.get(x, ()), strict=True)
            )
            summed = [length for name, length in axes if name not in operation.result.axes]
            are_few = (isinstance(n, Node) and n.is_constant and n.index <= _SHORT for n in summed)
            return operation.routine is None or not summed or any(are_few)

        varying = varying_terms(nodes, [node for node in nodes if node.op == "parameter" and node.place in linear])
        chosen = set(filter(is_short, filter(has_formula, varying)))
        chosen |= {node for node in varying if node.op == "add_arrays" and node.args[1] in chosen}
        if not chosen:
            return result
        loops = Function("", (), written_out(result, Builder(self.primitives), chosen))
        return self.arranged(loops).result

    def _widened(
        self, results: Sequence[Node], first_wide: int, count: Node, directions: dict[Place, Node]
    ) -> list[Node]:
        """The results of a split function whose linear parameters take `directions`, as `Batched` describes them."""
        build = Builder(self.primitives)
        copier, given, marks = Copier(build), build.pack([count, *directions.values()]), []
        count, *sources = copier.copy(live_nodes(given), given).args
        source_of, whole = (
            dict(zip(directions, sources, strict=True)),
            self._with_loops(build.pack(results), directions),
        )
        nodes = live_nodes(whole)
        for node in nodes:
            if node.op == "parameter" and node.place in directions:
                marks.append(build.node("direction_seed", (source_of[node.place], count), node.type))
                copier.copies[node] = marks[-1]
        results = copier.copy([node for node in nodes if node not in copier.copies], whole).args
        schedule = Schedule(build.pack([count, *marks, *results]))
        if split_branches(schedule, varying_terms(schedule.nodes, marks), build):
            whole = Copier(Builder(self.primitives)).copy(live_nodes(schedule.result), schedule.result)
            (count, *marks), results = whole.args[: 1 + len(marks)], whole.args[1 + len(marks) :]
            schedule = Schedule(whole)
        widener = Widener(Builder(self.primitives), schedule, varying_terms(schedule.nodes, marks), count)
        widener.wide_routine = self._routine
        widener.walk(TOP)
        return [*map(widener.shared, results[:first_wide]), *map(widener.wide, results[first_wide:])]
