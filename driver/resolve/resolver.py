"""Making the body of each derivative that a program calls.

The front end leaves `grad(f)(x)` as a call of a `Derivative`. When the inliner meets one, it asks the resolver for the
body. The resolver takes the inlined body of `f`, marks its ties, chooses the mode, plans the calls that remain in it,
and has the rules differentiate it. Derivatives within `f` are resolved on the way, so the innermost comes first.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from satgrad.driver.resolve.call_plans import CallPlanner
from satgrad.driver.resolve.flows import watched_calls, with_flows_marked
from satgrad.driver.resolve.inlining import Goal, Inliner, Optimiser
from satgrad.driver.resolve.linearity import body_to_transpose
from satgrad.passes.ad.batching import Batcher
from satgrad.passes.ad.directions import Batched
from satgrad.passes.ad.mode_choice import inputs_for_forward_mode, linearised, numbers_read
from satgrad.passes.inline import inline_calls, with_seeds
from satgrad.passes.order import Stage
from satgrad.passes.ties.detection import Watch, with_ties_noted
from satgrad.passes.ties.probes import with_checksum, with_inputs_moved
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, CallDerivative, Callee, Derivative, Leaves, callee_of, origin, signature
from satgrad.terms.program import Function, Place
from satgrad.terms.support.errors import NotDifferentiableError
from satgrad.terms.types import EFFECT


class Resolver:
    def __init__(
        self,
        root: Function,
        optimiser: Optimiser,
        is_probe: bool,
        replacements: Mapping[Callee, Function],
        unfinished: Collection[int] = (),
    ):
        """`replacements` are bodies to run in place of some derivatives. `Watch` says what `unfinished` is."""
        self.runs, self.passes, self.primitives = optimiser.runs, optimiser.passes, optimiser.passes.primitives
        graph, engine, self._replacements = CallGraph(root), self.runs.engine, replacements
        graph.refuse_endless_order()
        self.inliner = Inliner(graph, optimiser, self._derive)
        self._planner = CallPlanner(self.inliner, graph.has_higher_order())
        arranged = functools.partial(self.passes.run, Stage.DIRECTION)
        self._batcher = Batcher(self.primitives, self.inliner.flat_body, arranged)
        self._watch = Watch(
            self.primitives, engine.is_flat, engine.own_formulas, self._watched_routine, is_probe, unfinished
        )
        self._watched: dict[tuple[Callee, Leaves], Function] = {}
        self._ranks = itertools.count()  # For the inputs that a probe moves.

    def _derive(self, wanted: Derivative | CallDerivative, goal: Goal) -> Function:
        inliner = self.inliner
        if goal is Goal.RUN and wanted in self._replacements:
            return self._replacements[wanted]
        if isinstance(wanted, Batched):
            single = inliner.body(Derivative(wanted.function, wanted.reverse, wanted.active), goal)
            return self._batcher.batched(self.runs.rewrite(single, "resolve", ()), wanted.function.parameters)
        if goal is not Goal.DIFFERENTIATE:
            in_forward_mode = self._in_forward_mode(wanted) if goal is Goal.RUN else None
            return inliner.inlined(in_forward_mode or inliner.body(wanted), goal)
        if isinstance(wanted, Derivative):
            return self._derivative(wanted)
        keeps_results = wanted.gives_values or not wanted.reverse
        function = with_seeds(inliner.flat_body(wanted.function), wanted.seeded, self.primitives, keeps_results)
        whole = Derivative(function, wanted.reverse, tuple(map(Place, wanted.active)), at_once=wanted.reverse)
        return self._differentiate(whole, accumulated=[wanted.active.index(leaf) for leaf in wanted.accumulated])

    def _derivative(self, wanted: Derivative) -> Function:
        if wanted.transposes:
            return self._differentiate(replace(wanted, function=body_to_transpose(wanted, self.inliner)))
        body = self.inliner.split_body(wanted.function)
        if not self._watch.is_probe:
            return self._differentiate(replace(wanted, function=body), notes_ties=True)
        body = self._differentiate(replace(wanted, function=with_checksum(body, self.primitives)), notes_ties=True)
        return with_inputs_moved(body, dict(zip(wanted.active, self._ranks, strict=False)), self.primitives)

    def _in_forward_mode(self, wanted: Derivative | CallDerivative) -> Function | None:
        """A gradient that will not be differentiated again, taken in forward mode. None unless that is cheaper."""
        may_choose = "forward mode" in self.passes and not self._watch.is_probe
        if not (may_choose and isinstance(wanted, Derivative) and wanted.at_once) or wanted.transposes:
            return None
        if watched_calls(function := self.inliner.split_body(wanted.function)):
            return None
        inputs = inputs_for_forward_mode(function, wanted.active, lambda: self.runs.activity(function, wanted.active))
        if not inputs or self.runs.meets_changed_rules(function, wanted.active):
            return None

        def forward(primal: Function, place: Place) -> Function:
            return self._differentiate(Derivative(primal, False, (place,)))

        function = with_ties_noted(function, wanted.active, self._watch)
        try:
            linear = linearised(function, numbers_read(function, wanted.active), forward, Builder(self.primitives))
            derivative = self._differentiate(replace(wanted, function=linear))
        except NotDifferentiableError:  # A rule is missing, which plain reverse mode may not need.
            return None
        reason = f"the gradient of `{function.name}` is by few numbers ({len(inputs)})"
        self.runs.reports[-1].notes.append(f"{reason}: forward mode is cheaper than a tape")
        return derivative

    def _differentiate(self, wanted: Derivative, accumulated: Sequence[int] = (), notes_ties: bool = False) -> Function:
        """The derivative of a split function. A call that gets no plan is inlined, which may uncover more calls."""
        function, reverse, places = wanted.function, wanted.reverse, wanted.active
        while True:
            function = with_flows_marked(function, places, self.runs)
            if notes_ties:
                function = with_ties_noted(function, places, self._watch)
            plans = self._planner.plans(function, reverse, places)
            bodies = {call: self.inliner.body(callee_of(call)) for call, plan in plans.items() if not plan}
            if not bodies:
                break
            function = self.inliner.split(inline_calls(function, self.primitives, bodies.get))
        chosen, identities = {call: plan for call, plan in plans.items() if plan}, self.inliner.optimiser.during
        may_fuse = wanted.at_once and "sweep fusion" in self.passes
        body = self.runs.differentiate(function, reverse, places, chosen, identities, accumulated, may_fuse)
        return self.inliner.inlined(self.passes.run(Stage.GRADIENT, body) if wanted.at_once and chosen else body)

    def _watched_routine(self, callee: Callee, varied: Leaves) -> Function | None:
        """A copy of a routine that notes its ties, or None if it can meet none. It may call itself."""
        if isinstance(callee, Bundle) or callee in self._watched.values():
            return None
        if (callee, varied) not in self._watched:
            if not any(map(self._watch.may_tie, CallGraph(origin(callee)).all_nodes())):
                return None
            parameters, results = signature(callee)
            results += (EFFECT,) * (results[0] is not EFFECT)
            routine = Builder(self.primitives).forward_declared(callee, parameters, results)
            self._watched[callee, varied] = routine
            flat = self.inliner.flat_body(callee)
            routine.result = with_ties_noted(flat, list(map(Place, varied)), self._watch, is_routine=True).result
        return self._watched[callee, varied]
