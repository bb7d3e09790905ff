"""From a traced function to kernel source: resolve, differentiate, optimise, lower."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from satgrad.egraph.folding import folded
from satgrad.egraph.stages import Stages
from satgrad.frontend.trace import Trace
from satgrad.lowering.haste import hasty
from satgrad.lowering.headroom import with_headroom
from satgrad.lowering.module import lower
from satgrad.lowering.threads import Verdict
from satgrad.options import Options
from satgrad.resolver import Resolver
from satgrad.rules.ruleset import Engine, simplifiers
from satgrad.rules.syntax import TIERS
from satgrad.runtime.compiling import compiling
from satgrad.terms import progress
from satgrad.terms.alarms import with_alarms_checked
from satgrad.terms.callees import Callee
from satgrad.terms.containment import contained
from satgrad.terms.inline import by_leaves, calls_in, expand_definitions
from satgrad.terms.partition import partition
from satgrad.terms.printer import show
from satgrad.terms.program import Function
from satgrad.terms.tidy import tidy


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


class Pipeline:
    """Each stage runs when it is first asked for, so a cached kernel needs none."""

    def __init__(self, trace: Trace, options: Options) -> None:
        options = options._replace(optimize=False) if options.debug else options  # Rewrites would remove alarms.
        self.trace, self.options, self.engine = trace, options, Engine(options.rules)
        self.stages = Stages(self.engine)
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
        return f"{settings} {len(trace.faults)} {[*trace.tape_faults.values()]}\n{show(trace.function)}"

    @functools.cached_property
    def _resolver(self) -> Resolver:
        return Resolver(self.trace.function, self.stages, self._rule_sets.before, self._rule_sets.during)

    def _folded(self, function: Function, callee: Callee) -> Function:
        exact, is_routine = self.options.math == "exact", callee is not self.trace.function
        return folded(function, self.engine.primitives, exact, is_routine) if self.options.optimize else function

    @progress.stage("resolving calls and extracting terms")
    def _optimised(self, callee: Callee) -> Function:
        with self._stage():
            body = self._folded(self._resolver.body(callee, is_final=True), callee)
            for rule_sets in self._rule_sets.after:
                body = self._folded(self.stages.rewrite(body, "optimise", rule_sets), callee)
            return body

    @property
    def term(self) -> Function:
        """The extracted term."""
        with self._stage():  # First, since in Python 3.11 a cached property has a lock of its own.
            return self._term

    @functools.cached_property
    def _term(self) -> Function:
        return self._optimised(self.trace.function)

    def routines(self, function: Function) -> dict[Callee, Function]:
        """The extracted term of all that a function still calls."""
        found: dict[Callee, Function] = {}
        pending = [function]
        while pending:
            for callee in (call.data for call in calls_in(pending.pop())):
                if callee not in self._routines:
                    self._routines[callee] = by_leaves(self._optimised(callee), self.engine.primitives)
                if callee not in found:
                    pending.append(found.setdefault(callee, self._routines[callee]))
        return found

    def _expanded(self, function: Function, kept: Collection[str] = ()) -> Function:
        function = with_alarms_checked(function, self.engine.primitives) if self.options.debug else function
        return tidy(expand_definitions(function, self.engine.primitives, kept), self.engine.primitives)

    @property
    def parts(self) -> Sequence[Function]:
        """What to lower: the function itself, or its value and then its linear map."""
        with self._stage():
            return self._parts

    @functools.cached_property
    def _parts(self) -> Sequence[Function]:
        function, primitives = self._expanded(self.term, kept=["chain"]), self.engine.primitives
        if len(function.result.args) == 2:
            return [function]
        late = len(function.parameters) - self.trace.input_count, len(function.result.args[2].args)
        return partition(by_leaves(function, primitives), *late, primitives)

    @progress.stage("writing the kernel")
    def source(self, part: int = 0, may_be_hasty: bool = False) -> str:
        """See Note [Haste]. The fault of a hasty kernel comes after all those of the trace."""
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
        function, names = self.parts[part], self.trace.names[: self.trace.input_count]
        if part:
            seeds = self.trace.names[len(names) :]
            names = ["residual"] * (len(function.parameters) - len(seeds)) + seeds
        routines = {callee: self._expanded(body) for callee, body in self.routines(function).items()}
        written = {} if part else self.trace.written
        exact, faults = self.options.math == "exact", self.trace.tape_faults
        if may_be_hasty:
            function = hasty(function, self.engine.primitives, len(self.trace.faults), may_overflow)
        function = tidy(expand_definitions(function, self.engine.primitives), self.engine.primitives)
        verdicts = self._verdicts.setdefault(part, []) if self.options.parallel else None
        primitives, optimize = self.engine.primitives, self.options.optimize
        return lower(function, names, written, routines, primitives, exact, faults, verdicts, optimize, self._program)

    @functools.cached_property
    def _program(self) -> Sequence[Function]:
        """Every part and routine in terms of host functions, if there are several parts."""
        if len(self.parts) == 1:
            return ()
        routines = [self._expanded(body) for body in self.routines(self.term).values()]
        primitives = self.engine.primitives
        return [*(tidy(expand_definitions(part, primitives), primitives) for part in self.parts), *routines]

    def verdicts(self) -> list[Verdict]:
        """Which loops run on threads, and why the others do not. Empty without `parallel`."""
        parts = range(len(self.parts) if self.options.parallel else 0)
        for part in set(parts) - self._verdicts.keys():
            self.source(part)
        return list(dict.fromkeys(verdict for part in parts for verdict in self._verdicts[part]))
