"""The trips that a function makes through the e-graph, and the schedule of each."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

from satgrad.egraph.activity import CallPlan, DerivativeFacts
from satgrad.egraph.engine.journal import Step
from satgrad.egraph.extraction.extractor import Extraction
from satgrad.egraph.extraction.readback import Readback
from satgrad.egraph.extraction.saving import saved_values
from satgrad.egraph.extraction.snapshot import TOP_SCOPE, Marker, SlotName, Snapshot
from satgrad.egraph.facts import Facts
from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import EGraph, Report, scratch
from satgrad.passes.tidy import tidy
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.builder import Builder
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import live_nodes
from satgrad.terms.trees import Tree
from satgrad.terms.types import EFFECT, Product, Type, leaves
from satgrad.terms.verify import verify


class Stages:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.reports: list[Report] = []
        self.trips: list[Trip] | None = None  # Given a list, each trip is kept in it with its e-graph.

    def rewrite(self, function: Function, stage: str, simplifiers: Sequence[str]) -> Function:
        """Split a function's tuples, and simplify it."""
        trip = self._start(stage, function.name)
        facts = Facts(function, self.engine)
        trip.is_thorough = "invariance" in simplifiers  # The tier that regroups has many more terms to choose from.
        if trip.is_thorough:
            for place, node in enumerate(facts.schedule.nodes):
                facts.add("stands", node, float(node.scope.loop_depth), float(place))
        with trip.graph("load", *simplifiers) as graph:
            graph.load(facts.take())
            graph.saturate("load")
            if simplifiers:
                graph.explore(*simplifiers)
            snapshot = Snapshot(graph, facts)
        result = function.result.type
        wanted = [("next", TOP_SCOPE, SlotName("own", 0, path)) for path, _ in leaves(result)]
        return trip.finish(snapshot, wanted, function.parameters, result, lambda name: _own_place(facts, name))

    def ask(self, question: Tree, subject: str) -> Tree:
        trip = self._start("lookup", subject)
        return answer(self.engine, question, trip.report, trip.journal if trip.is_kept else None)

    def activity(self, function: Function, chosen: Sequence[Place]) -> dict[Node, None]:
        """The nodes on a path from the chosen parameters to the seeds, which are the function's last result."""
        facts, _ = self._derivative_facts(function, chosen, {})
        with self._start("activity", function.name).graph("activity") as graph:
            return _solve_activity(graph, facts)

    def nonlinear_part(self, function: Function, chosen: Sequence[Place], trusts_calls: bool) -> Node | None:
        """A node that keeps the seeds from being linear in the chosen parameters, if there is one."""
        build, seeds = Builder(self.engine.primitives), function.result.args[-1]
        facts, _ = self._derivative_facts(Function(function.name, function.parameters, build.pack([seeds])), chosen, {})
        with self._start("linearity", function.name).graph("activity", "linearity") as graph:
            _solve_activity(graph, facts)
            facts.state_linearity(_nodes_in(graph, facts, "varied"), trusts_calls)
            graph.load(facts.take())
            graph.saturate("linearity")
            offset = _nodes_in(graph, facts, "offset_at_zero")
            return next(
                iter([*_nodes_in(graph, facts, "bent"), *(seed for seed in seeds.args if seed in offset)]), None
            )

    def _derivative_facts(
        self, function: Function, places: Sequence[Place], plans: Mapping[Node, CallPlan]
    ) -> tuple[DerivativeFacts, list[Node]]:
        build = Builder(self.engine.primitives)
        used = {node.data: node for node in live_nodes(function.result) if node.op == "parameter"}
        chosen = [used.get(place) or build.parameter(place, function.type_at(place)) for place in places]
        # A parameter that is never read still has a gradient, so it is kept in sight.
        whole = Function(function.name, function.parameters, build.pack([function.result, *chosen]))
        return DerivativeFacts(whole, self.engine, chosen, function.result.args[-1].args, plans), chosen

    def differentiate(
        self,
        function: Function,
        reverse: bool,
        places: Sequence[Place],
        plans: Mapping[Node, CallPlan],
        simplifiers: Sequence[str],
        accumulated: Sequence[int] = (),
        may_fuse: bool = False,
    ) -> Function:
        """The `Derivative` of a function whose tuples have been split.

        The gradients at the positions `accumulated` are added to totals that follow the cotangents.
        """
        trip = self._start("reverse" if reverse else "forward", function.name)
        (*kept, seeds), phases = function.result.args, (trip.report.stage, "load", "derivatives")
        facts, chosen = self._derivative_facts(function, places, plans)
        given = [*seeds.args, *(chosen[index] for index in accumulated)] if reverse else chosen
        sought = chosen if reverse else seeds.args
        with trip.graph("activity", *phases, *simplifiers) as graph:
            active = _solve_activity(graph, facts)
            if reverse:
                facts.number_uses(active, chosen, given)
            else:
                facts.state_operands(active)
            graph.load(facts.take())
            graph.saturate(*phases)
            if simplifiers:
                graph.explore(*simplifiers)
            snapshot = Snapshot(graph, facts)

        wanted = [("value", facts.numbers[leaf]) for part in kept for leaf in _leaves(part)]
        wanted += [("adjoint" if reverse else "tangent", facts.numbers[node]) for node in sought]
        ranks = {facts.numbers[node]: rank for rank, node in enumerate(chosen)}

        def place(name: SlotName) -> Place:
            if name.role == "own":
                return _own_place(facts, name)
            return Place(len(function.parameters), (name.number if reverse else ranks[name.number],))

        result = Product((*(part.type for part in kept), _types(sought)))
        return trip.finish(snapshot, wanted, (*function.parameters, _types(given)), result, place, may_fuse)

    def _start(self, stage: str, subject: str) -> Trip:
        self.reports.append(Report(stage, subject))
        trip = Trip(self.engine, self.reports[-1], self.trips is not None)
        if self.trips is not None:
            self.trips.append(trip)
        return trip


class Trip:
    def __init__(self, engine: Engine, report: Report, is_kept: bool) -> None:
        self.engine, self.report, self.is_kept, self.started = engine, report, is_kept, time.perf_counter()
        self.journal: list[Step] = []
        self.is_thorough = False
        self.wanted: Sequence[Marker] = ()
        self.readback: Readback | None = None

    def graph(self, *rulesets: str) -> AbstractContextManager[EGraph]:
        return scratch(self.engine.rules, self.report, *rulesets, journal=self.journal if self.is_kept else None)

    def finish(
        self,
        snapshot: Snapshot,
        wanted: Sequence[Marker],
        parameters: tuple[Type, ...],
        result: Type,
        place_of: Callable[[SlotName], Place],
        may_fuse: bool = False,
    ) -> Function:
        """Extract a function whose result has the wanted terms as its leaves."""
        primitives, report = self.engine.primitives, self.report
        build = Builder(primitives)
        function = Function(report.function, parameters, build.pack([]))

        def parameter(name: SlotName) -> Node:
            place = place_of(name)
            return build.parameter(place, function.type_at(place))

        extraction = Extraction(snapshot, [snapshot.named(*marker) for marker in wanted], self.is_thorough)
        readback = Readback(extraction, build, parameter)
        self.wanted, self.readback = wanted, readback
        results = list(readback.roots)
        if results and results[0].type is EFFECT:
            results[0] = functools.reduce(functools.partial(build, "join"), readback.late_effects, results[0])
        function.result = readback.recalls.finish(build.grouped(iter(results), result), may_fuse)
        if report.stage == "reverse":
            report.saved = list(saved_values(extraction, readback.fused_sources))
        function = tidy(verify(function, primitives), primitives)
        report.nodes_before, report.nodes_after = len(snapshot.facts.schedule.nodes), len(live_nodes(function.result))
        report.cost, report.seconds = extraction.cost, time.perf_counter() - self.started
        return function


def _solve_activity(graph: EGraph, facts: DerivativeFacts) -> dict[Node, None]:
    graph.load(facts.take())
    graph.saturate("activity")
    return _nodes_in(graph, facts, "active")


def _nodes_in(graph: EGraph, facts: Facts, relation: str) -> dict[Node, None]:
    numbers = sorted(number for number, _ in graph.tables([relation])[relation])
    return dict.fromkeys(filter(None, (facts.nodes[number] for number in numbers)))


def _own_place(facts: Facts, name: SlotName) -> Place:
    parameter = facts.nodes[name.number]
    assert parameter is not None
    return Place(parameter.place.parameter, (*parameter.place.path, *name.path))


def _types(nodes: Sequence[Node]) -> Product:
    return Product(tuple(node.type for node in nodes))


def _leaf(node: Node, path: Sequence[int]) -> Node:
    return _leaf(node.args[path[0]], path[1:]) if path else node


def _leaves(node: Node) -> Iterator[Node]:
    return (_leaf(node, path) for path, _ in leaves(node.type))
