"""The programs that are made from one optimised term, for its several kernels.

The optimised term has a `note` wherever a derivative may meet a tie (Note [Ties]). Each variant turns the notes that it
cares about into totals, and drops the others: the main kernel counts ties, and a probe keeps every counter. The main
kernel also has a speculative variant (Note [Speculation]). A function that gives a linear map is then cut in two parts,
of which the first computes the value and the second applies the map.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from satgrad.egraph.questions import passed_on, speculations
from satgrad.frontend.trace import Trace
from satgrad.passes.ad.alarms import with_alarms_checked
from satgrad.passes.ad.partition import partition
from satgrad.passes.ad.speculation import speculative
from satgrad.passes.inline import by_leaves, expand_definitions
from satgrad.passes.ties.delegation import is_compound, stopping_at
from satgrad.passes.ties.notes import Counter, Tallies, counters_of
from satgrad.rules.dsl.ruleset import Engine
from satgrad.runtime.ties.neighbourhood import FEW_LONE_TIES
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee
from satgrad.terms.program import Function
from satgrad.terms.traverse import live_nodes


class Program(NamedTuple):
    """What to lower: the function itself, or its value and then its linear map. The first part ends with the totals."""

    parts: Sequence[Function]
    routines: Mapping[Callee, Function]
    totals: int


@dataclass
class Variants:
    trace: Trace
    root: Function  # Optimised, with its notes. So are the routines.
    routines: Mapping[Callee, Function]
    engine: Engine
    settings: range  # The kernel's parameters that follow the program's own.
    debug: bool

    def tallied(self, counters: Sequence[Counter]) -> Tallies:
        """The term with a total for each of these counters, and no other notes."""
        return Tallies(self.root, self.routines, self.engine.primitives, counters, self.settings)

    @functools.cached_property
    def main(self) -> Program:
        return self._counting_ties(counts_singular=True)

    def _counting_ties(self, counts_singular: bool) -> Program:
        """A program with one total, which is zero unless it needs a probe; or with none, if it can meet no tie."""
        root, routines, primitives = self.root, self.routines, self.engine.primitives
        if not any(map(counters_of, (root, *routines.values()))):
            return self.program(self.tallied(()))
        if self.trace.has_effects and is_compound(self.trace.function, primitives):
            stops = [Counter.TIES, Counter.SINGULAR], len(self.trace.faults), primitives
            root, routines = stopping_at(root, *stops), {k: stopping_at(body, *stops) for k, body in routines.items()}
        tallies = Tallies(root, routines, primitives, [Counter.TIES, Counter.LONE], self.settings, counts_singular)
        tallies.merge_lone_ties(FEW_LONE_TIES)
        return self.program(tallies)

    def program(self, tallies: Tallies) -> Program:
        primitives, count = self.engine.primitives, len(tallies.counters)
        routines = {callee: self._expanded(body) for callee, body in tallies.routines.items()}
        function = self._expanded(tallies.root, kept=["chain"])  # Speculation looks for the chain rule's products.
        if len(function.result.args) == 2:
            return Program([function], routines, count)
        late = len(function.parameters) - self.settings.stop, len(function.result.args[2].args)
        first, second = partition(by_leaves(function, primitives), *late, primitives)
        results, start = first.result.args, 1 + self.trace.result_count
        totals, residuals = results[start : start + count], results[start + count :]
        first.result = Builder(primitives).pack([*results[:start], *residuals, *totals])
        return Program([first, second], routines, count)

    def _expanded(self, function: Function, kept: Collection[str] = ()) -> Function:
        function = with_alarms_checked(function, self.engine.primitives) if self.debug else function
        return expand_definitions(function, self.engine.primitives, kept)

    def speculative(self, part: int, may_overflow: bool = False) -> Program:
        """The main program with one part made speculative. That part fails with the fault after the one for ties."""
        rules, fault = self.engine.rules, len(self.trace.faults) + 1
        ask, passing = functools.partial(speculations, rules), functools.partial(passed_on, rules)

        def speculating(program: Program) -> Program:
            function = speculative(program.parts[part], self.engine.primitives, ask, passing, fault, may_overflow)
            return program._replace(parts=[*program.parts[:part], function, *program.parts[part + 1 :]])

        # If every product of the chain rule becomes plain, an infinite slope shows in the results and needs no count.
        if len(self.root.result.args) == 2 and not self.routines and Counter.SINGULAR in counters_of(self.root):
            uncounted = self._counting_ties(counts_singular=False)
            (function,) = (program := speculating(uncounted)).parts
            if function is not uncounted.parts[0] and all(node.op != "chain" for node in live_nodes(function.result)):
                return program
        return speculating(self.main)
