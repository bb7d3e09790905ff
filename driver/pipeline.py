"""From a traced function to kernel source: resolve, differentiate, optimise, lower."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from satgrad.driver.options import Options
from satgrad.driver.resolve.resolver import Resolver
from satgrad.egraph.folding import folded
from satgrad.egraph.stages import Stages
from satgrad.frontend.trace import Trace
from satgrad.lowering.module import lower
from satgrad.lowering.threads import Verdict
from satgrad.passes.ad.alarms import with_alarms_checked
from satgrad.passes.ad.partition import partition
from satgrad.passes.ad.seed_scaling import with_headroom
from satgrad.passes.ad.speculation import hasty
from satgrad.passes.inline import by_leaves, calls_in, expand_definitions
from satgrad.passes.tidy import tidy
from satgrad.passes.ties.delegation import delegated, derivative_calls, is_compound, stopping_at, with_arguments_sent
from satgrad.passes.ties.notes import PROBE_COUNTERS, Counter, Setting, Tallies, counters_of
from satgrad.passes.ties.probes import with_budget
from satgrad.rules.dsl.ruleset import Engine, simplifiers
from satgrad.rules.dsl.syntax import TIERS
from satgrad.runtime.compiling import compiling
from satgrad.runtime.ties.neighbourhood import FEW_LONE_TIES
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee
from satgrad.terms.printer import show
from satgrad.terms.program import Function
from satgrad.terms.support import progress
from satgrad.terms.support.errors import Position
from satgrad.terms.support.internal_errors import contained
from satgrad.terms.traverse import live_nodes

COUNTS_TIES = "# The kernel's last result counts the ties at which its derivatives need checking.\n"


class _RuleSets(NamedTuple):
    """The identities and analyses to run before a derivative, along with it, and after the last one."""

    before: Sequence[str] = ()
    during: Sequence[str] = ()
    after: Sequence[Sequence[str]] = ((),)  # One trip for each.


def _rule_sets(options: Options, engine: Engine) -> _RuleSets:
    if not options.optimize:
        return _RuleSets()
    is_algebra = options.math == "algebra"
    # A user's identities, and stable forms, change a derivative only if they come before it.
    users = ["ranges", *simplifiers(options.math, users_only=True)] * engine.has_user_simplifiers
    return _RuleSets(
        before=users + ["builtin_algebra"] * is_algebra,
        during=users[:1] + simplifiers(options.math),
        # Regrouping multiplies whatever it finds, so products with a seed of 1 and the like are cleared away first.
        after=[_final("exact"), ["invariance", *_final("algebra")]] if is_algebra else [_final(options.math)],
    )


def _final(tier: str) -> list[str]:
    return ["ranges", *simplifiers(tier), *(f"final_{each}" for each in TIERS[: TIERS.index(tier) + 1])]


class _Program(NamedTuple):
    """What to lower: the function itself, or its value and then its linear map. The first part ends with the totals."""

    parts: Sequence[Function]
    routines: Mapping[Callee, Function]
    totals: int


def _called(function: Function, body_of: Callable[[Callee], Function]) -> dict[Callee, Function]:
    """The bodies of all that a function calls, directly or not."""
    found: dict[Callee, Function] = {}
    pending = [function]
    while pending:
        for callee in (call.data for call in calls_in(pending.pop())):
            if callee not in found:
                pending.append(found.setdefault(callee, body_of(callee)))
    return found


class Purpose(Enum):
    """What a kernel is for. Each value names the extra arguments that it takes after the program's own.

    Only the main kernel writes into the program's arguments.
    """

    MAIN = ()
    PROBE = tuple(setting.name.lower() for setting in Setting)  # See Note [Ties].
    DELEGATING = ("delegate",)  # See Note [Delegation].


class Pipeline:
    """Each stage runs when it is first asked for, so a cached kernel needs none."""

    def __init__(self, trace: Trace, options: Options, purpose: Purpose = Purpose.MAIN) -> None:
        options = options._replace(optimize=False) if options.debug else options  # Rewrites would remove alarms.
        self.trace, self.options, self.engine = trace, options, Engine(options.rules)
        self.stages, self.purpose = Stages(self.engine), purpose
        self.settings = range(trace.input_count, trace.input_count + len(purpose.value))
        self._own_fault = len(trace.faults)  # For the checks that Note [Ties] adds. That of Note [Haste] is next.
        self._rule_sets = _rule_sets(options, self.engine)
        self._routines: dict[Callee, Function] = {}
        self._verdicts: dict[int, list[Verdict]] = {}

    @contextlib.contextmanager
    def _stage(self) -> Iterator[None]:
        def subject() -> str:
            function, options = self.trace.function, self.options._asdict()
            settings = (f"{name}={value!r}" for name, value in options.items() if name != "rules")
            return f"`{function.name}` for ({', '.join(map(str, function.parameters))}) under {', '.join(settings)}"

        with compiling(), contained(lambda: self.trace.position, subject):
            yield

    @property
    def description(self) -> str:
        """All that decides the generated source."""
        trace, options = self.trace, self.options
        settings = options.math, options.optimize, options.parallel, self.engine.fingerprint, trace.names, trace.written
        return f"{settings} {self.purpose} {len(trace.faults)} {[*trace.tape_faults.values()]}\n{show(trace.function)}"

    @functools.cached_property
    def is_compound(self) -> bool:
        return is_compound(self.trace.function, self.engine.primitives)

    @functools.cached_property
    def _resolver(self) -> Resolver:
        root, (before, during, _) = self.trace.function, self._rule_sets
        calls = enumerate(derivative_calls(root) if self.purpose is Purpose.DELEGATING else ())
        stand_ins = {call.data: delegated(call, k, self._own_fault, self.engine.primitives) for k, call in calls}
        return Resolver(root, self.stages, before, during, self.purpose is Purpose.PROBE, stand_ins)

    def _folded(self, function: Function, callee: Callee) -> Function:
        exact, is_routine = self.options.math == "exact", callee is not self.trace.function
        return folded(function, self.engine.primitives, exact, is_routine) if self.options.optimize else function

    @progress.stage("resolving calls and extracting terms")
    def _optimised(self, callee: Callee) -> Function:
        with self._stage():
            body = self._folded(self._resolver.body(callee, is_final=True), callee)
            for rule_sets in self._rule_sets.after:
                body = self._folded(self.stages.rewrite(body, "optimise", rule_sets), callee)
            if self.purpose is Purpose.DELEGATING:
                return with_arguments_sent(body, self.engine.primitives, callee is self.trace.function)
            return with_budget(body, self.engine.primitives, self._own_fault) if self.purpose is Purpose.PROBE else body

    @property
    def term(self) -> Function:
        """The extracted term, without its notes."""
        with self._stage():  # First, since in Python 3.11 a cached property has a lock of its own.
            return self._plain.root

    def routines(self, function: Function) -> dict[Callee, Function]:
        """The extracted term of all that a function still calls, without its notes."""
        with self._stage():
            known = self._plain.routines
            return _called(function, lambda callee: known.get(callee) or self._routine(callee))

    def _routine(self, callee: Callee) -> Function:
        if callee not in self._routines:
            self._routines[callee] = by_leaves(self._optimised(callee), self.engine.primitives)
        return self._routines[callee]

    @functools.cached_property
    def _noted(self) -> tuple[Function, dict[Callee, Function]]:
        root = self._optimised(self.trace.function)
        return root, _called(root, self._routine)

    @functools.cached_property
    def _plain(self) -> Tallies:
        return self._tallied(())

    def _tallied(self, counters: Sequence[Counter]) -> Tallies:
        return Tallies(*self._noted, self.engine.primitives, counters, self.settings)

    @property
    def input_names(self) -> list[str]:
        return [*self.trace.names[: self.trace.input_count], *self.purpose.value]

    def _expanded(self, function: Function, kept: Collection[str] = ()) -> Function:
        function = with_alarms_checked(function, self.engine.primitives) if self.options.debug else function
        return tidy(expand_definitions(function, self.engine.primitives, kept), self.engine.primitives)

    @functools.cached_property
    def _program(self) -> _Program:
        if self.purpose is Purpose.MAIN:
            return self._counting_ties(counts_singular=True)
        return self._split(self._tallied(PROBE_COUNTERS if self.purpose is Purpose.PROBE else ()))

    @property
    def parts(self) -> Sequence[Function]:
        with self._stage():
            return self._program.parts

    def _counting_ties(self, counts_singular: bool) -> _Program:
        """A program with one total, which is zero unless it needs a probe; or with none, if it can meet no tie."""
        root, routines = self._noted
        if not any(map(counters_of, (root, *routines.values()))):
            return self._split(self._plain)
        primitives = self.engine.primitives
        if self.trace.printer and self.is_compound:
            stops = [Counter.TIES, Counter.SINGULAR], self._own_fault, primitives
            root, routines = stopping_at(root, *stops), {k: stopping_at(body, *stops) for k, body in routines.items()}
        tallies = Tallies(root, routines, primitives, [Counter.TIES, Counter.LONE], self.settings, counts_singular)
        tallies.merge_lone_ties(FEW_LONE_TIES)
        return self._split(tallies)

    def _split(self, tallies: Tallies) -> _Program:
        primitives, count = self.engine.primitives, len(tallies.counters)
        routines = {callee: self._expanded(body) for callee, body in tallies.routines.items()}
        function = self._expanded(tallies.root, kept=["chain"])
        if len(function.result.args) == 2:
            return _Program([function], routines, count)
        late = len(function.parameters) - len(self.input_names), len(function.result.args[2].args)
        first, second = partition(by_leaves(function, primitives), *late, primitives)
        results, start = first.result.args, 1 + self.trace.result_count
        totals, residuals = results[start : start + count], results[start + count :]
        first.result = Builder(primitives).pack([*results[:start], *residuals, *totals])
        return _Program([first, second], routines, count)

    @progress.stage("writing the kernel")
    def source(self, part: int = 0, may_be_hasty: bool = False) -> str:
        """See Note [Haste]."""
        with self._stage():
            trace, options = self.trace, self.options
            may_be_hasty &= options.optimize and options.math != "exact" and not trace.calls_back
            may_be_hasty &= bool(part) or not trace.written
            if may_be_hasty and len(trace.function.result.args) == 2 and self.engine.has_built_in_modes:
                magnified = with_headroom(trace.function, self.engine.primitives)
                if magnified:
                    return Pipeline(replace(trace, function=magnified), options)._lowered(part, True, may_overflow=True)
            return self._lowered(part, may_be_hasty)

    def _lowered(self, part: int, may_be_hasty: bool, may_overflow: bool = False) -> str:
        program = self._hasty(part, may_overflow) if may_be_hasty else self._program
        function = program.parts[part]
        names = self.input_names
        if part:
            seeds = self.trace.names[self.trace.input_count :]
            names = ["residual"] * (len(function.parameters) - len(seeds)) + seeds
        written = {} if part or self.settings else self.trace.written
        verdicts = self._verdicts.setdefault(part, []) if self.options.parallel else None
        source = self._text(function, program, names, written, verdicts)
        return COUNTS_TIES + source if program.totals and not (part or self.settings) else source

    def _hasty(self, part: int, may_overflow: bool) -> _Program:
        """If every product of the chain rule is plain, an infinite slope shows in the results, and needs no count."""

        def hastened(program: _Program) -> _Program:
            function = hasty(program.parts[part], self.engine.primitives, self._own_fault + 1, may_overflow)
            return program._replace(parts=[*program.parts[:part], function, *program.parts[part + 1 :]])

        root, routines = self._noted
        if len(root.result.args) == 2 and not routines and Counter.SINGULAR in counters_of(root):
            careful = self._counting_ties(counts_singular=False)
            (function,) = (program := hastened(careful)).parts
            if function is not careful.parts[0] and all(node.op != "chain" for node in live_nodes(function.result)):
                return program
        return hastened(self._program)

    def _text(
        self,
        function: Function,
        program: _Program,
        names: Sequence[str],
        written: Mapping[int, int],
        verdicts: list[Verdict] | None,
    ) -> str:
        primitives, options = self.engine.primitives, self.options
        function, routines = self._in_host_functions(function), _called(function, program.routines.__getitem__)
        is_whole = len(program.parts) == 1
        whole = () if is_whole else [*map(self._in_host_functions, program.parts), *program.routines.values()]
        exact, faults = options.math == "exact", self.trace.tape_faults
        return lower(function, names, written, routines, primitives, exact, faults, verdicts, options.optimize, whole)

    def _in_host_functions(self, function: Function) -> Function:
        return tidy(expand_definitions(function, self.engine.primitives), self.engine.primitives)

    def _totals_source(self, program: _Program) -> str:
        first, build = program.parts[0], Builder(self.engine.primitives)
        effect, *results = build.leaves(first.result)
        totals = results[-program.totals :]
        function = Function(first.name, first.parameters, build.pack([effect, *totals]))
        return self._text(function, program, self.input_names, {}, [] if self.options.parallel else None)

    @progress.stage("writing the kernel")
    def survey_source(self) -> str:
        """A probe's kernel that gives only the totals of its counters, and so computes no derivative."""
        with self._stage():
            return self._totals_source(self._program)

    def locating_source(self) -> tuple[str, Sequence[Position | None]]:
        """A kernel that gives the number of a tie that the program meets, counting from 1; and where each one is."""
        with self._stage():
            tallies = self._tallied([Counter.SITE])
            return self._totals_source(self._split(tallies)), tallies.sites

    def verdicts(self) -> list[Verdict]:
        """Which loops run on threads, and why the others do not. Empty without `parallel`."""
        parts = range(len(self.trace.function.result.args) - 1 if self.options.parallel else 0)
        for part in set(parts) - self._verdicts.keys():
            self.source(part)
        return list(dict.fromkeys(verdict for part in parts for verdict in self._verdicts[part]))
