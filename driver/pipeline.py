"""The stages from a traced function to the source of its kernels.

1. Resolve: calls are inlined and derivatives are taken (`resolve/`).
2. Optimise: the result runs through the e-graph again with the final identities, and constants are folded.
3. Choose the variant that a kernel needs, such as one that counts ties or speculates (`variants.py`).
4. Lower: the last passes over loops run, and the source is written (`lowering/`).

Each stage runs when it is first asked for, so a kernel that is in the cache needs none of them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum

from satgrad.driver.options import Options
from satgrad.driver.resolve.inlining import Goal, Optimiser
from satgrad.driver.resolve.resolver import Resolver
from satgrad.driver.variants import Program, Variants
from satgrad.egraph.folding import folded
from satgrad.egraph.runs import Runs
from satgrad.frontend.core.faults import Unfinished
from satgrad.frontend.trace import Trace
from satgrad.lowering.module import ALONE, Style, lower
from satgrad.lowering.threads import Verdict
from satgrad.passes.ad.seed_scaling import with_scaled_seed
from satgrad.passes.broadcasting import without_broadcasting
from satgrad.passes.defences import defended
from satgrad.passes.inline import by_leaves, calls_in, expand_definitions
from satgrad.passes.order import Passes, Stage
from satgrad.passes.storage import Singles
from satgrad.passes.ties.delegation import delegated, derivative_calls, is_compound
from satgrad.passes.ties.notes import PROBE_COUNTERS, Counter, Setting, Tallies
from satgrad.passes.ties.probes import with_budget
from satgrad.rules.dsl.ruleset import Engine, simplifiers
from satgrad.rules.dsl.statements import TIERS
from satgrad.runtime.compiling import compiling
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, Extern, callee_of
from satgrad.terms.printer import show
from satgrad.terms.program import Function
from satgrad.terms.support import progress
from satgrad.terms.support.errors import Position
from satgrad.terms.support.internal_errors import contained

COUNTS_TIES = "# The kernel's last result counts the ties at which its derivatives need checking.\n"


def _optimiser(runs: Runs, passes: Passes, tier: str) -> Optimiser:
    if "identities" not in passes:
        return Optimiser(runs, passes)
    is_algebra = tier == "algebra"
    # A user's identities, and stable forms, change a derivative only if they come before it.
    users = ["ranges", *simplifiers(tier, users_only=True)] * runs.engine.has_user_simplifiers
    before, during = users + ["builtin_algebra"] * is_algebra, users[:1] + simplifiers(tier)
    # Regrouping multiplies whatever it finds, so products with a seed of 1 and the like are cleared away first.
    after = [_final("exact"), ["invariance", *_final("algebra")]] if is_algebra else [_final(tier)]
    # The derivative of a product that is never made costs nothing. The rules of `derivatives` cancel transposes.
    on_arrays = ["derivatives", "builtin_normwise"] * ("builtin_normwise" in during)
    return Optimiser(runs, passes, before, during, after, on_arrays)


def _final(tier: str) -> list[str]:
    return ["ranges", *simplifiers(tier), *(f"final_{each}" for each in TIERS[: TIERS.index(tier) + 1])]


def _called(function: Function, body_of: Callable[[Callee], Function]) -> dict[Callee, Function]:
    """The bodies of all that a function calls, directly or not."""
    found: dict[Callee, Function] = {}
    pending = [function]
    while pending:
        for callee in map(callee_of, calls_in(pending.pop())):
            if callee not in found and not isinstance(callee, Extern):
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
    def __init__(
        self, trace: Trace, options: Options, purpose: Purpose = Purpose.MAIN, passes: Passes | None = None
    ) -> None:
        options = options._replace(optimize=False) if options.debug else options  # Rewrites would remove alarms.
        self.trace, self.options, self.engine, self.purpose = trace, options, Engine(options.rules), purpose
        self.primitives = self.engine.primitives
        self.passes = passes or Passes(
            self.primitives, options.math == "exact", options.optimize, not self.engine.is_trusted
        )
        self.runs = Runs(self.engine, weighs_costs="extraction" not in self.passes.switched_off)
        self.input_names = [*trace.names[: trace.input_count], *purpose.value]
        self.settings = range(trace.input_count, len(self.input_names))
        self._optimiser = _optimiser(self.runs, self.passes, options.math)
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
        settings = options.math, options.optimize, options.parallel, self.passes.switched_off, self.engine.fingerprint
        program = (
            trace.names,
            trace.written,
            trace.single_inputs,
            trace.single_results,
            trace.units,
            len(trace.faults),
            [*trace.tape_faults.values()],
        )
        return f"{settings} {self.purpose} {program}\n{show(trace.function)}"

    @functools.cached_property
    def is_compound(self) -> bool:
        return is_compound(self.trace.function, self.primitives)

    # ---- Resolving and optimising

    @functools.cached_property
    def _resolver(self) -> Resolver:
        root = self.trace.function
        calls = enumerate(derivative_calls(root) if self.purpose is Purpose.DELEGATING else ())
        replacements = {callee_of(call): delegated(call, k, self.primitives) for k, call in calls}
        unfinished = {k for k, fault in enumerate(self.trace.faults) if isinstance(fault, Unfinished)}
        return Resolver(root, self._optimiser, self.purpose is Purpose.PROBE, replacements, unfinished)

    @progress.stage("resolving calls and extracting terms")
    def _optimised(self, callee: Callee) -> Function:
        primitives, is_root = self.primitives, callee is self.trace.function

        def fold(body: Function) -> Function:
            return folded(body, primitives, self.passes.exact, not is_root) if "folding" in self.passes else body

        with self._stage():
            body = fold(self._resolver.inliner.body(callee, Goal.RUN))
            for rule_sets in self._optimiser.after:
                body = fold(self.runs.rewrite(body, "optimise", rule_sets))
            body = self.passes.run(Stage.OPTIMISED, body)
            if self.passes.defensive:
                body = defended(body, primitives)
            return with_budget(body, primitives, len(self.trace.faults)) if self.purpose is Purpose.PROBE else body

    def _routine(self, callee: Callee) -> Function:
        if callee not in self._routines:
            self._routines[callee] = by_leaves(self._optimised(callee), self.primitives)
        return self._routines[callee]

    # ---- Variants

    @functools.cached_property
    def _variants(self) -> Variants:
        routines = _called(root := self._optimised(self.trace.function), self._routine)
        return Variants(self.trace, root, routines, self.engine, self.settings, self.options.debug)

    @functools.cached_property
    def _plain(self) -> Tallies:
        return self._variants.tallied(())

    @property
    def term(self) -> Function:
        """The extracted term, without its notes."""
        # In Python 3.11 a cached property has a lock of its own. Taking the compiler's lock before it avoids deadlock.
        with self._stage():
            return self._plain.root

    def as_written(self) -> Pipeline:
        """A pipeline whose term has the program's own products and inverses, for what follows their entries."""
        with self._stage():
            self.routines(self.term)
            if not self.runs.has_fired(self.engine.names_in(["builtin_normwise"])):
                return self
            return Pipeline(self.trace, self.options._replace(math="rounding"), self.purpose, self.passes)

    def routines(self, function: Function) -> dict[Callee, Function]:
        """The extracted term of all that a function still calls, without its notes."""
        with self._stage():
            return _called(function, lambda callee: self._plain.routines.get(callee) or self._routine(callee))

    @functools.cached_property
    def _program(self) -> Program:
        if self.purpose is Purpose.MAIN:
            return self._variants.main
        return self._variants.program(self._variants.tallied(PROBE_COUNTERS if self.purpose is Purpose.PROBE else ()))

    @property
    def parts(self) -> Sequence[Function]:
        with self._stage():
            return self._program.parts

    # ---- Lowering

    @progress.stage("writing the kernel")
    def source(self, part: int = 0, may_speculate: bool = False) -> str:
        """The source of the function (0) or of its linear map (1). See Note [Speculation]."""
        with self._stage():
            # A speculative kernel may be run and then abandoned, so nothing that it does may be visible.
            has_effects = self.trace.desk or (self.trace.written and not part)
            if not may_speculate or has_effects or "speculation" not in self.passes:
                return self._source(self._program, part)
            if "seed scaling" in self.passes and (scaled := with_scaled_seed(self.trace.function, self.primitives)):
                other = Pipeline(replace(self.trace, function=scaled), self.options, passes=self.passes)
                program = other._variants.speculative(part, may_overflow=True)
                if not other.runs.has_fired(self.engine.changed_mode_rules):  # Those may not be linear in the seed.
                    return other._source(other._with_plain_lengths(program, part), part)
            return self._source(self._with_plain_lengths(self._variants.speculative(part), part), part)

    def _with_plain_lengths(self, program: Program, part: int) -> Program:
        if part or "plain lengths" not in self.passes:
            return program
        first = without_broadcasting(program.parts[0], self.primitives, len(self.trace.faults) + 1, self.trace.units)
        return program._replace(parts=[first, *program.parts[1:]])

    @progress.stage("writing the kernel")
    def styled_source(self, style: Style) -> str:
        """The source of the function's safe kernel, for a file that holds more than that."""
        with self._stage():
            return self._source(self._program, 0, style)

    def _source(self, program: Program, part: int, style: Style = ALONE) -> str:
        function, seeds = program.parts[part], self.trace.names[self.trace.input_count :]
        names = ["residual"] * (len(function.parameters) - len(seeds)) + seeds if part else self.input_names
        is_main = not (part or self.settings)
        verdicts = self._verdicts.setdefault(part, [])
        written = self.trace.written if is_main else {}
        singles = Singles(self.trace.single_inputs, self.trace.single_results) if is_main else None
        source = self._lowered(function, program, names, written, verdicts, style, singles)
        return COUNTS_TIES + source if program.totals and is_main else source

    def _lowered(
        self,
        function: Function,
        program: Program,
        names: list[str],
        written: dict[int, int],
        verdicts: list[Verdict],
        style: Style = ALONE,
        singles: Singles | None = None,
    ) -> str:
        expand = functools.partial(expand_definitions, primitives=self.primitives)
        function, routines = expand(function), _called(function, program.routines.__getitem__)
        whole = [*map(expand, program.parts), *program.routines.values()] if len(program.parts) > 1 else ()
        threads = verdicts if self.options.parallel else None
        tape_faults = self.trace.tape_faults
        return lower(function, names, written, routines, self.passes, tape_faults, threads, whole, style, singles)

    def _totals_source(self, program: Program) -> str:
        first, build = program.parts[0], Builder(self.primitives)
        effect, *results = build.leaves(first.result)
        function = Function(first.name, first.parameters, build.pack([effect, *results[-program.totals :]]))
        return self._lowered(function, program, self.input_names, {}, [])

    @progress.stage("writing the kernel")
    def survey_source(self) -> str:
        """A probe's kernel that gives only the totals of its counters, and so computes no derivative."""
        with self._stage():
            return self._totals_source(self._program)

    def locating_source(self) -> tuple[str, Sequence[Position | None]]:
        """A kernel that gives the number of a tie that the program meets, counting from 1; and where each one is."""
        with self._stage():
            tallies = self._variants.tallied([Counter.SITE])
            return self._totals_source(self._variants.program(tallies)), tallies.sites

    def verdicts(self) -> list[Verdict]:
        """Which loops run on threads, and why the others do not. Empty without `parallel`."""
        parts = range(len(self.trace.function.result.args) - 1 if self.options.parallel else 0)
        for part in set(parts) - self._verdicts.keys():
            self.source(part)
        return list(dict.fromkeys(verdict for part in parts for verdict in self._verdicts[part]))
