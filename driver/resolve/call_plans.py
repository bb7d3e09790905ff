"""Deciding how each call that stays a call is differentiated.

The rules cannot see into a call, so each active one gets a `CallPlan`, which names the functions to call in the forward
and reverse sweeps. For a recursive or large function those are its own derivatives. For a function with custom
derivatives, they are made from the witnesses that cover the call's active arguments.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from satgrad.driver.resolve.inlining import Goal, Inliner
from satgrad.driver.resolve.jacobian_blocks import Blocks
from satgrad.driver.resolve.linearity import require_linear
from satgrad.egraph.activity import CallPlan
from satgrad.passes.ad.partition import partition
from satgrad.passes.inline import by_leaves, calls_in, with_seeds
from satgrad.terms.callees import Bundle, CallDerivative, Callee, Leaves, callee_of, is_extern, owned, signature
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.support.errors import CompileError
from satgrad.terms.traverse import users_of
from satgrad.terms.types import Buffer


class CallPlanner:
    def __init__(self, inliner: Inliner, has_higher_order: bool) -> None:
        self.inliner, self.runs = inliner, inliner.runs
        self._blocks = Blocks(self.runs, has_higher_order)
        self._cached_plan = functools.cache(self._plan)

    def plans(self, function: Function, reverse: bool, places: Sequence[Place]) -> dict[Node, CallPlan | None]:
        """A plan for each call that is active in a derivative by these places. None is for one to inline instead."""
        calls, plans = calls_in(function), dict[Node, CallPlan | None]()
        active = self.runs.activity(function, places) if calls else {}
        fields = users_of(node for node in active if node.op == "field")
        for call in (call for call in calls if call in active):
            callee, counts = callee_of(call), Counter(call.args)
            varied = tuple(k for k, arg in enumerate(call.args) if arg in active)
            arrays = (k for k in varied if isinstance(call.args[k].type, Buffer) and counts[call.args[k]] == 1)
            lent = tuple(k for k in arrays if k not in owned(callee))
            try:
                seeded = tuple(sorted(field.index for field in fields[call]))
                plans[call] = self._cached_plan(callee, reverse, varied, seeded, lent)
            except CompileError as error:
                error.position = error.position or call.position
                raise
        return plans

    def _plan(self, callee: Callee, reverse: bool, active: Leaves, seeded: Leaves, lent: Leaves) -> CallPlan | None:
        """`lent` are the arrays whose gradients a pullback can add straight to the caller's running totals."""
        inliner, (parameters, results) = self.inliner, signature(callee)
        if isinstance(callee, Function | CallDerivative):
            if not reverse:
                return CallPlan(active, seeded, CallDerivative(callee, False, active, seeded))
            pullback = CallDerivative(callee, True, active, seeded, lent)
            return CallPlan(active, seeded, callee, pullback, tuple(range(len(parameters))), lent)

        assert isinstance(callee, Bundle)
        if self._blocks.is_all_from_body(callee, reverse, active, seeded):
            return None
        if callee.linear_in and not callee.is_opaque:
            flat = by_leaves(inliner.split(inliner.body(callee.original, Goal.ANALYSE)), inliner.primitives)
            function = with_seeds(flat, seeded, inliner.primitives, keeps_results=False)
            if not any(map(is_extern, calls_in(flat))):  # What Python runs is taken on trust.
                require_linear(inliner.split(function), list(map(Place, callee.linear_in)), inliner, None)
        thunk = self._blocks.thunk(callee, reverse, active, seeded)
        if not reverse:
            return CallPlan(active, seeded, thunk)
        flat = self.runs.rewrite(inliner.inlined(thunk), "resolve", inliner.optimiser.during)
        first, second = partition(flat, len(seeded), len(active), inliner.primitives)
        # An argument that the pullback captures is saved as itself, not as a copy that the call returns.
        captured = enumerate(first.result.args[len(results) :], len(parameters) + len(results))
        residuals = (node.place.parameter if node.op == "parameter" else leaf for leaf, node in captured)
        return CallPlan(active, seeded, first, second, (len(parameters), *residuals))
