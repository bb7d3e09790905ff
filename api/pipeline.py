"""From a traced function to kernel source: resolve, differentiate, optimise, lower."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Iterator, Sequence

from satgrad.egraph.stages import Stages
from satgrad.frontend.trace import Trace
from satgrad.lowering.module import lower
from satgrad.options import Options
from satgrad.resolver import Resolver
from satgrad.rules.ruleset import Engine, simplifiers
from satgrad.terms.alarms import with_alarms_checked
from satgrad.terms.callees import Callee
from satgrad.terms.errors import CompileError
from satgrad.terms.inline import by_leaves, calls_in, expand_definitions
from satgrad.terms.partition import partition
from satgrad.terms.printer import show
from satgrad.terms.program import Function
from satgrad.terms.tidy import tidy


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects that all stay alive, and Python would search them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Pipeline:
    """Each stage runs when it is first asked for, so a cached kernel needs none."""

    def __init__(self, trace: Trace, options: Options) -> None:
        options = options._replace(optimize=False) if options.debug else options  # Rewrites would remove alarms.
        self.trace, self.options, self.engine = trace, options, Engine(options.rules)
        self.stages = Stages(self.engine)
        # Only a user's guards ask for the ranges of terms.
        self._analyses = ["ranges"] * self.engine.has_user_simplifiers
        self._simplifiers = [*self._analyses, *simplifiers(options.math)] if options.optimize else []
        self._routines: dict[Callee, Function] = {}

    @property
    def description(self) -> str:
        """All that decides the generated source."""
        trace, options = self.trace, self.options
        settings = options.math, options.optimize, self.engine.fingerprint, trace.names, trace.written
        return f"{settings} {[*trace.tape_faults.values()]}\n{show(trace.function)}"

    @functools.cached_property
    def _resolver(self) -> Resolver:
        # A user's identities can save work in a derivative only if they come before it.
        has_early = self.options.optimize and self.engine.has_user_simplifiers
        early = [*self._analyses, *simplifiers(self.options.math, users_only=True)] if has_early else []
        return Resolver(self.trace.function, self.stages, early, self._simplifiers)

    @_collector_paused()
    def _optimised(self, callee: Callee) -> Function:
        try:
            return self.stages.rewrite(self._resolver.body(callee, is_final=True), "optimise", self._simplifiers)
        except CompileError as error:
            error.position = error.position or self.trace.position
            raise

    @functools.cached_property
    def term(self) -> Function:
        """The extracted term."""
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

    def _expanded(self, function: Function) -> Function:
        function = with_alarms_checked(function, self.engine.primitives) if self.options.debug else function
        return tidy(expand_definitions(function, self.engine.primitives), self.engine.primitives)

    @functools.cached_property
    def parts(self) -> Sequence[Function]:
        """What to lower: the function itself, or its value and then its linear map."""
        function, primitives = self._expanded(self.term), self.engine.primitives
        if len(function.result.args) == 2:
            return [function]
        late = len(function.parameters) - self.trace.input_count, len(function.result.args[2].args)
        return partition(by_leaves(function, primitives), *late, primitives)

    @_collector_paused()
    def source(self, part: int = 0) -> str:
        function, names = self.parts[part], self.trace.names[: self.trace.input_count]
        if part:
            seeds = self.trace.names[len(names) :]
            names = ["residual"] * (len(function.parameters) - len(seeds)) + seeds
        routines = {callee: self._expanded(body) for callee, body in self.routines(function).items()}
        written = {} if part else self.trace.written
        exact = self.options.math == "exact"
        return lower(function, names, written, routines, self.engine.primitives, exact, self.trace.tape_faults)
