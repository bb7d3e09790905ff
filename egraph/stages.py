"""The trips that a function makes through the e-graph, and the schedule of each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from satgrad.egraph.extract import Extraction
from satgrad.egraph.facts import DerivativeFacts, Facts
from satgrad.egraph.readback import Readback
from satgrad.egraph.saturate import Report, scratch
from satgrad.egraph.snapshot import TOP_SCOPE, SlotName, Snapshot
from satgrad.rules.ruleset import Engine
from satgrad.terms.builder import Builder
from satgrad.terms.program import Derivative, Function, Node, Place
from satgrad.terms.tidy import tidy
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import Product, Type, leaves
from satgrad.terms.verify import verify


class Stages:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.reports: list[Report] = []

    def rewrite(self, function: Function, stage: str, simplifiers: Sequence[str]) -> Function:
        """Split the tuples of a function that has no calls, and simplify it."""
        trip = self._start(stage, function)
        facts = Facts(function, self.engine)
        with scratch(self.engine.rules, trip.report) as graph:
            graph.load(facts.take())
            graph.saturate("load")
            if simplifiers:
                graph.explore("ranges", *simplifiers)
            snapshot = Snapshot(graph, facts)
        result = function.result.type
        roots = [snapshot.named("next", TOP_SCOPE, SlotName("own", 0, path)) for path, _ in leaves(result)]
        return trip.finish(snapshot, roots, function.parameters, result, lambda name: _own_place(facts, name))

    def differentiate(self, function: Function, wanted: Derivative, simplifiers: Sequence[str]) -> Function:
        """`function` is `wanted.function`, with its calls inlined and its tuples split."""
        trip = self._start("reverse" if wanted.reverse else "forward", function)
        build, (effect, outputs, seeds) = Builder(self.engine.primitives), function.result.args
        used = {node.data: node for node in live_nodes(function.result) if node.op == "parameter"}
        chosen = [used.get(place) or build.parameter(place, function.type_at(place)) for place in wanted.active]
        results = list(seeds.args)

        # A parameter that is never read still has a gradient, so it is kept in sight.
        whole = Function(function.name, function.parameters, build.pack([function.result, *chosen]))
        facts = DerivativeFacts(whole, self.engine, chosen, results)
        with scratch(self.engine.rules, trip.report) as graph:
            graph.load(facts.take())
            graph.saturate("activity")
            numbers = sorted(number for number, _ in graph.tables(["active"])["active"])
            active = dict.fromkeys(filter(None, (facts.nodes[number] for number in numbers)))
            if wanted.reverse:
                facts.number_uses(active, chosen, results)
            else:
                facts.state_operands(active)
            graph.load(facts.take())
            graph.saturate(trip.report.stage, "load", "derivatives")
            if simplifiers:
                graph.explore("ranges", *simplifiers)
            snapshot = Snapshot(graph, facts)

        given, sought = (results, chosen) if wanted.reverse else (chosen, results)
        roots = [snapshot.named("value", facts.numbers[leaf]) for leaf in (effect, *_leaves(outputs))]
        roots += [snapshot.named("adjoint" if wanted.reverse else "tangent", facts.numbers[n]) for n in sought]
        result = Product((effect.type, outputs.type, _types(sought)))

        def place(name: SlotName) -> Place:
            if name.role == "own":
                return _own_place(facts, name)
            index = name.number if wanted.reverse else [facts.numbers[n] for n in chosen].index(name.number)
            return Place(len(function.parameters), (index,))

        return trip.finish(snapshot, roots, (*function.parameters, _types(given)), result, place)

    def _start(self, stage: str, function: Function) -> _Trip:
        self.reports.append(Report(stage, function.name))
        return _Trip(self.engine, self.reports[-1])


class _Trip:
    def __init__(self, engine: Engine, report: Report) -> None:
        self.engine, self.report, self.started = engine, report, time.perf_counter()

    def finish(
        self,
        snapshot: Snapshot,
        roots: Sequence[int],
        parameters: tuple[Type, ...],
        result: Type,
        place_of: Callable[[SlotName], Place],
    ) -> Function:
        """Extract a function whose result has the given classes as its leaves."""
        primitives, report = self.engine.primitives, self.report
        build = Builder(primitives)
        function = Function(report.function, parameters, build.pack([]))

        def parameter(name: SlotName) -> Node:
            place = place_of(name)
            return build.parameter(place, function.type_at(place))

        extraction = Extraction(snapshot, roots)
        readback = Readback(extraction, build, parameter)
        remaining = iter(readback.roots)

        def gather(type: Type) -> Node:
            return build.pack([gather(item) for item in type.items]) if isinstance(type, Product) else next(remaining)

        function.result = gather(result)
        function = tidy(verify(function, primitives), primitives)
        report.nodes_before, report.nodes_after = len(snapshot.facts.schedule.nodes), len(live_nodes(function.result))
        report.cost, report.seconds = extraction.cost, time.perf_counter() - self.started
        report.taped = [f"{node.name or node.op} at {node.position}" for node in readback.taped]
        return function


def _own_place(facts: Facts, name: SlotName) -> Place:
    parameter = facts.nodes[name.number]
    assert parameter is not None
    return Place(parameter.data.parameter, (*parameter.data.path, *name.path))


def _types(nodes: Sequence[Node]) -> Product:
    return Product(tuple(node.type for node in nodes))


def _leaf(node: Node, path: Sequence[int]) -> Node:
    return _leaf(node.args[path[0]], path[1:]) if path else node


def _leaves(node: Node) -> Iterator[Node]:
    return (_leaf(node, path) for path, _ in leaves(node.type))
