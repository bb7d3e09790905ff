"""From a traced function to kernel source: resolve, differentiate, optimise, lower."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from satgrad.egraph.stages import Stages
from satgrad.frontend.trace import Trace
from satgrad.lowering.module import lower
from satgrad.options import Options
from satgrad.rules.ruleset import Engine, simplifiers
from satgrad.terms.errors import CompileError, Position
from satgrad.terms.inline import expand_definitions, inline_calls
from satgrad.terms.partition import partition
from satgrad.terms.printer import show
from satgrad.terms.program import Derivative, Function
from satgrad.terms.tidy import tidy


class Pipeline:
    """Each stage runs when it is first asked for, so a cached kernel needs none."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace, self.options, self.engine = trace, options, Engine(options.rules)
        self.stages = Stages(self.engine)
        self._bodies: dict[Function | Derivative, Function] = {}
        self._simplifiers = simplifiers(options.math) if options.optimize else []

    @property
    def description(self) -> str:
        """All that decides the generated source."""
        trace, options = self.trace, self.options
        settings = options.math, options.optimize, self.engine.fingerprint, trace.names, trace.written
        return f"{settings}\n{show(trace.function)}"

    def body(self, callee: Function | Derivative, position: Position | None = None) -> Function:
        """A callee with no calls left in it."""
        if callee not in self._bodies:
            try:
                if isinstance(callee, Function):
                    self._bodies[callee] = inline_calls(callee, self.engine.primitives, self.body)
                else:
                    flat = self.stages.rewrite(self.body(callee.function), "resolve", self._before_derivatives())
                    self._bodies[callee] = self.stages.differentiate(flat, callee, self._simplifiers)
            except CompileError as error:
                error.position = error.position or position
                raise
        return self._bodies[callee]

    def _before_derivatives(self) -> Sequence[str]:
        """A user's identities, and algebra, may save work in a derivative only if they come first."""
        is_worthwhile = self.options.optimize and self.engine.has_user_simplifiers
        return simplifiers(self.options.math, users_only=True) if is_worthwhile else []

    @functools.cached_property
    def term(self) -> Function:
        """The extracted term."""
        try:
            return self.stages.rewrite(self.body(self.trace.function), "optimise", self._simplifiers)
        except CompileError as error:
            error.position = error.position or self.trace.position
            raise

    @functools.cached_property
    def parts(self) -> Sequence[Function]:
        """What to lower: the function itself, or its value and then its linear map."""
        primitives = self.engine.primitives
        function = tidy(expand_definitions(self.term, primitives), primitives)
        if len(function.result.args) == 2:
            return [function]
        return partition(function, self.trace.input_count, primitives)

    def source(self, part: int = 0) -> str:
        function, names = self.parts[part], self.trace.names[: self.trace.input_count]
        if part:
            seeds = self.trace.names[len(names) :]
            names = ["residual"] * (len(function.parameters) - len(seeds)) + seeds
        written = {} if part else self.trace.written
        return lower(function, names, written, self.engine.primitives, self.options.math == "exact")
