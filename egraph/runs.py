"""The runs that a function makes through the e-graph, and the schedule of rules in each.

A run states the function as facts, applies the structural rules to their end and the identities up to a limit, and
extracts the cheapest program. `Runs.rewrite` only splits tuples and simplifies. `Runs.differentiate` builds one
derivative, so a second derivative is a second run on the result of the first. The other runs extract nothing, and only
answer a question about the function. The driver decides which runs to make, and in what order.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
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
from satgrad.rules.dsl.ruleset import ON_ARRAYS, Engine
from satgrad.terms.builder import Builder
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import live_nodes
from satgrad.terms.trees import Tree
from satgrad.terms.types import EFFECT, Product, Type, leaves
from satgrad.terms.verify import verify


class Runs:
    """The runs of one compilation. A function's last result is its *seeds*: the values to be differentiated."""

    def __init__(self, engine: Engine, weighs_costs: bool = True) -> None:
        """Without `weighs_costs`, extraction takes all operations to cost the same. That is for measurements."""
        self.engine, self.weighs_costs = engine, weighs_costs
        self.reports: list[Report] = []
        self.kept: list[Run] | None = None  # If this is set to a list, each run is kept in it for inspection.

    def rewrite(self, function: Function, stage: str, simplifiers: Sequence[str]) -> Function:
        """Split a function's tuples, and simplify it."""
        run = self._start(stage, function.name)
        if simplifiers and any(node.operation for node in live_nodes(function.result)):
            # An array that a loop only reads must be seen to stand outside it, and with it the work done on it.
            function = tidy(function, self.engine.primitives)
        facts = Facts(function, self.engine)
        run.is_thorough = "invariance" in simplifiers  # The tier that regroups has many more terms to choose from.
        if run.is_thorough:
            for place, node in enumerate(facts.schedule.nodes):
                facts.add("stands", node, float(node.scope.loop_depth), float(place))
        with run.graph("load", *simplifiers, *_topics(facts)) as graph:
            snapshot = _saturated(graph, facts, ["load"], simplifiers)
        result = function.result.type
        wanted = [Marker("next", (TOP_SCOPE, SlotName("own", 0, path))) for path, _ in leaves(result)]
        return run.finish(snapshot, wanted, function.parameters, result, lambda name: _own_place(facts, name))

    def ask(self, question: Tree, subject: str) -> Tree:
        """The rules' answer to a question about the function named `subject`."""
        run = self._start("lookup", subject)
        return answer(self.engine, question, run.report, run.journal if run.is_kept else None)

    def activity(self, function: Function, chosen: Sequence[Place]) -> dict[Node, None]:
        """The nodes on a path from the chosen parameters to the seeds."""
        facts, _ = self._derivative_facts(function, chosen, {})
        with self._start("activity", function.name).graph("activity") as graph:
            return _solve(graph, facts, ["activity"], "active")[0]

    def flows(self, function: Function, chosen: Sequence[Node], results: Sequence[Node]) -> Sequence[Collection[Node]]:
        """The nodes that vary with the chosen ones, and those that are useful to the results, also through externs."""
        facts = DerivativeFacts(function, self.engine, chosen, results, {}, through_externs=True)
        with self._start("activity", function.name).graph("activity") as graph:
            return _solve(graph, facts, ["activity"], "varied", "useful")

    def nonlinear_part(self, function: Function, chosen: Sequence[Place], trusts_calls: bool) -> Node | None:
        """A node that keeps the seeds from being linear in the chosen parameters, if there is one."""
        build, seeds = Builder(self.engine.primitives), function.result.args[-1]
        facts, _ = self._derivative_facts(Function(function.name, function.parameters, build.pack([seeds])), chosen, {})
        with self._start("linearity", function.name).graph("activity", "linearity") as graph:
            varied, classified = _solve(graph, facts, ["activity", "linearity"], "varied", "classified")
            facts.state_linearity(varied, classified, trusts_calls)
            nonlinear, offset = _solve(graph, facts, ["linearity"], "nonlinear", "offset_at_zero")
        return next(iter([*nonlinear, *(seed for seed in seeds.args if seed in offset)]), None)

    def has_fired(self, names: Collection[str]) -> bool:
        """Whether any of the named rules has matched in any run so far."""
        return any(name in report.matches for report in self.reports for name in names)

    def meets_changed_rules(self, function: Function, places: Sequence[Place]) -> bool:
        """Whether a rule that the user has dropped, replaced or added would take part in this derivative.

        If none would in either mode, choosing the other mode can neither bypass the user's change nor bring it in.
        """
        changed = self.engine.changed_mode_rules
        # The built-in rules go first. They show which dropped ones are needed, and the user's would refuse those.
        versions = (self.engine.reverted(changed), self.engine.rules) if changed else ()
        for rules, reverse in itertools.product(versions, (True, False)):
            trial = Runs(Engine(rules))
            trial.differentiate(function, reverse, places, {}, ())
            if trial.has_fired(changed):
                return True
        return False

    def _derivative_facts(
        self, function: Function, places: Sequence[Place], plans: Mapping[Node, CallPlan]
    ) -> tuple[DerivativeFacts, list[Node]]:
        build = Builder(self.engine.primitives)
        used = {node.place: node for node in live_nodes(function.result) if node.op == "parameter"}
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
        run = self._start("reverse" if reverse else "forward", function.name)
        (*kept, seeds), phases = function.result.args, (run.report.stage, "load", "derivatives")
        facts, chosen = self._derivative_facts(function, places, plans)
        given = [*seeds.args, *(chosen[index] for index in accumulated)] if reverse else chosen
        sought = chosen if reverse else seeds.args
        with run.graph("activity", *phases, *simplifiers, *_topics(facts)) as graph:
            (active,) = _solve(graph, facts, ["activity"], "active")
            if reverse:
                facts.number_uses(active, chosen, given)
            else:
                facts.state_operands(active)
            snapshot = _saturated(graph, facts, phases, simplifiers)

        wanted = [Marker("value", (facts.numbers[leaf],)) for part in kept for leaf in facts.build.leaves(part)]
        wanted += [Marker("adjoint" if reverse else "tangent", (facts.numbers[node],)) for node in sought]
        ranks = {facts.numbers[node]: rank for rank, node in enumerate(chosen)}

        def place(name: SlotName) -> Place:
            if name.role == "own":
                return _own_place(facts, name)
            return Place(len(function.parameters), (name.number if reverse else ranks[name.number],))

        result = Product((*(part.type for part in kept), _types(sought)))
        return run.finish(snapshot, wanted, (*function.parameters, _types(given)), result, place, may_fuse)

    def _start(self, stage: str, subject: str) -> Run:
        self.reports.append(Report(stage, subject))
        run = Run(self.engine, self.reports[-1], self.kept is not None, self.weighs_costs)
        if self.kept is not None:
            self.kept.append(run)
        return run


class Run:
    """One run of the e-graph. If it is kept, its journal and its extracted terms can be shown afterwards."""

    def __init__(self, engine: Engine, report: Report, is_kept: bool, weighs_costs: bool) -> None:
        self.engine, self.report, self.is_kept, self.started = engine, report, is_kept, time.perf_counter()
        self.journal: list[Step] = []
        self.is_thorough, self.weighs_costs = False, weighs_costs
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

        roots = [snapshot.class_of(marker) for marker in wanted]
        extraction = Extraction(snapshot, roots, self.is_thorough, self.weighs_costs)
        readback = Readback(extraction, build, parameter)
        self.wanted, self.readback = wanted, readback
        results = list(readback.roots)
        if results and results[0].type is EFFECT:
            results[0] = build.fold("join", [results[0], *readback.late_effects])
        function.result = readback.saved_values.finish(build.grouped(iter(results), result), may_fuse)
        if report.stage == "reverse":
            report.saved = list(saved_values(extraction, readback.fused_sources))
        function = tidy(verify(function, primitives), primitives)
        report.nodes_before, report.nodes_after = len(snapshot.facts.schedule.nodes), len(live_nodes(function.result))
        report.cost, report.seconds = extraction.cost, time.perf_counter() - self.started
        return function


def _topics(facts: Facts) -> list[str]:
    names = {node.operation.name for node in facts.schedule.nodes if node.operation}
    return [ON_ARRAYS, *(f"{ON_ARRAYS} {name}" for name in names)] if names else []


def _saturated(graph: EGraph, facts: Facts, phases: Sequence[str], simplifiers: Sequence[str]) -> Snapshot:
    """Load the new facts, run some phases together to their end, and then simplify."""
    graph.load(facts.take())
    graph.saturate(*phases)
    if simplifiers:
        graph.explore(*simplifiers)
    return Snapshot(graph, facts)


def _solve(graph: EGraph, facts: Facts, phases: Sequence[str], *relations: str) -> list[dict[Node, None]]:
    """Load the new facts and run some phases. Gives the nodes of which each relation then holds, in their order."""
    graph.load(facts.take())
    for phase in phases:
        graph.saturate(phase)
    tables = graph.tables(relations).values()
    return [dict.fromkeys(filter(None, (facts.nodes[number] for number, _ in sorted(rows)))) for rows in tables]


def _own_place(facts: Facts, name: SlotName) -> Place:
    parameter = facts.nodes[name.number]
    assert parameter is not None
    return Place(parameter.place.parameter, (*parameter.place.path, *name.path))


def _types(nodes: Sequence[Node]) -> Product:
    return Product(tuple(node.type for node in nodes))
