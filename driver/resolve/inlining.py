"""Inlining: giving each callee a body in which most calls have been replaced by copies of theirs.

The rules differentiate one flat function at a time, so helpers are inlined first. A call stays a call if its callee
is recursive or very large, or if it has a custom derivative that a later derivative may need.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from satgrad.egraph.runs import Runs
from satgrad.passes.entries import written_out
from satgrad.passes.inline import by_leaves, inline_calls, unordered
from satgrad.passes.order import Passes, Stage
from satgrad.terms.analysis.call_graph import CallGraph, endless_order
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, CallDerivative, Callee, Derivative, Extern, callee_of, origin
from satgrad.terms.program import Function, Node
from satgrad.terms.support.errors import CompileError
from satgrad.terms.traverse import live_nodes


class Goal(Enum):
    """What a body is wanted for."""

    DIFFERENTIATE = auto()  # More derivatives may follow, so calls with custom derivatives stay calls.
    RUN = auto()
    # As for running, but a gradient is never taken in forward mode, which would hide what it varies with.
    ANALYSE = auto()


Derive = Callable[[Derivative | CallDerivative, Goal], Function]  # Makes the body of a derivative.


class Optimiser(NamedTuple):
    """What simplifies a program: the e-graph, the passes, and the rule sets of identities for each phase."""

    runs: Runs
    passes: Passes
    before: Sequence[str] = ()  # They run before a derivative,
    during: Sequence[str] = ()  # along with it,
    after: Sequence[Sequence[str]] = ((),)  # and after the last one, with one e-graph run for each list.
    on_arrays: Sequence[str] = ()  # These join the first, for a function that has operations on arrays.


class Inliner:
    def __init__(self, graph: CallGraph, optimiser: Optimiser, derive: Derive) -> None:
        self.optimiser, self.runs, self.primitives = optimiser, optimiser.runs, optimiser.passes.primitives
        self._derive, self._large = derive, graph.too_large_to_inline()
        self._unordered = self._large & graph.cannot_fail()
        self._bodies: dict[tuple[Callee, Goal], Function | None] = {}  # None while one is being made.
        self.split_body = functools.cache(lambda callee: self.split(self.body(callee)))

    def body(self, callee: Callee, goal: Goal = Goal.DIFFERENTIATE) -> Function:
        if (callee, goal) not in self._bodies:
            self._bodies[callee, goal] = None
            try:
                self._bodies[callee, goal] = self._make_body(callee, goal)
            except BaseException:
                del self._bodies[callee, goal]
                raise
        body = self._bodies[callee, goal]
        if body is None:
            raise endless_order(origin(callee))
        return body

    def _make_body(self, callee: Callee, goal: Goal) -> Function:
        if isinstance(callee, Function):
            return self.inlined(unordered(callee, self.primitives, self._unordered), goal)
        if isinstance(callee, Bundle):
            build, original = Builder(self.primitives), callee.original
            call = build.node("call", tuple(build.parameters(original.parameters)), original.result.type, original)
            return self.inlined(Function(original.name, original.parameters, call), goal)
        return self._derive(callee, goal)

    def inlined(self, function: Function, goal: Goal = Goal.DIFFERENTIATE) -> Function:
        def body_of(call: Node) -> Function | None:
            try:
                return None if self._stays_a_call(callee := callee_of(call), goal) else self.body(callee, goal)
            except CompileError as error:
                error.position = error.position or call.position
                raise

        return inline_calls(function, self.primitives, body_of)

    def _stays_a_call(self, callee: Callee, goal: Goal) -> bool:
        if isinstance(callee, Function):
            return callee.is_recursive or callee in self._large or isinstance(callee, Extern)
        return isinstance(callee, CallDerivative) or (isinstance(callee, Bundle) and goal is Goal.DIFFERENTIATE)

    def split(self, function: Function) -> Function:
        """A function as the rules for derivatives need it: its tuples are split, and its loops are reshaped.

        An operation that has only a formula is differentiated as the loops that compute it.
        """
        has_arrays = any(node.operation for node in live_nodes(function.result))
        identities = [*self.optimiser.before, *(self.optimiser.on_arrays if has_arrays else ())]
        function = self.runs.rewrite(function, "resolve", list(dict.fromkeys(identities)))
        if bare := self.runs.engine.bare_formulas:
            chosen = {node for node in live_nodes(function.result) if node.op in bare}
            function = replace(function, result=written_out(function.result, Builder(self.primitives), chosen))
        return self.optimiser.passes.run(Stage.PRIMAL, function)

    def flat_body(self, callee: Callee) -> Function:
        """The split body, with one parameter and one result for each leaf."""
        return by_leaves(self.split_body(callee), self.primitives)
