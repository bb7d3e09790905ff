"""Finding the kernel for a call, and compiling one when the call is of a new kind."""

from __future__ import annotations

import ast
import collections
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.driver import writes
from satgrad.driver.options import Options
from satgrad.driver.pipeline import Pipeline
from satgrad.driver.shortcut import Shortcut, shortcut
from satgrad.driver.ties.probing import CheckedKernel, checking_ties, kernel_of
from satgrad.egraph.questions import answer
from satgrad.egraph.saturate import Report
from satgrad.frontend.boundary.inputs import ALL_READ, Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.values import UNBOUND, Static
from satgrad.frontend.trace import Trace, trace
from satgrad.rules.dsl.ruleset import Engine
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once, compiling
from satgrad.runtime.kernel import Kernel, is_interrupt
from satgrad.terms.support import progress
from satgrad.terms.support.errors import InternalError
from satgrad.terms.trees import Tree

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
_MOST_SPECIALISATIONS = 256  # For one set of options. Another look at a dropped one costs a trace, and no more.


class Specialisation:
    """The kernels for one kind of call, and the tests that a later call is of that kind."""

    def __init__(self, signature: Any, traced: Trace, owner: Dispatcher, options: Options, inputs: Inputs) -> None:
        self.signature, self.trace, self._owner = signature, traced, owner
        self.pipeline = Pipeline(traced, options)
        self._constants = [(g.namespace, g.name, g.obj) for g in traced.globals if g.is_constant]
        self._variables = [(g.namespace, g.name, g.signature) for g in traced.globals if not g.is_constant]
        self.given = len(inputs.leaves), len(inputs.containers)  # Those of the call itself.
        self.read_globals(inputs)
        self._fixed = [(leaf, inputs.leaves[leaf]) for leaf in traced.fixed]
        self.narrow = [index for index, leaf in enumerate(inputs.leaves) if not dtypes.is_wide(leaf)]
        self._in_place = [index for index in traced.written if index not in self.narrow]
        self._streams = [k for k in traced.touched if getattr(inputs.leaves[k], "generator", None)]
        self._check_seconds, self._has_checked = 0.0, False
        self._exact: dict[tuple[int, ...], Specialisation] = {}  # For failed calls, by their read-only leaves.

    def read_globals(self, inputs: Inputs) -> bool:
        """Add the globals' leaves to a call's, if they are still of the kinds that were compiled."""
        for namespace, name, obj in self._constants:
            if (found := namespace.get(name, UNBOUND)) is not obj and Static(found) != Static(obj):
                return False
        for namespace, name, signature in self._variables:  # noqa: SIM110
            if inputs.describe(namespace.get(name, UNBOUND)) != signature:
                return False
        return True

    def accepts(self, inputs: Inputs) -> bool:
        if not self.read_globals(inputs) or (self._fixed and any(inputs.leaves[k] != x for k, x in self._fixed)):
            return False
        traced = self.trace
        return traced.suits_repeats(inputs) if traced.touched or traced.minds_identity or traced.repeats else True

    def for_typed_callers(self, inputs: Inputs) -> tuple[Specialisation, Inputs]:
        """Numba and C need one rank for each result. See Note [Squeezed results]."""
        if not self.trace.has_squeezed_result:
            return self, inputs
        return self._owner.specialise(inputs.call, squeezes=False)

    @compiling()
    def kernel(self, part: int, may_be_hasty: bool = True) -> Kernel:
        key = f"{part} {may_be_hasty} {self.pipeline.description}"
        source = cached_text("kernel", key, lambda: self.pipeline.source(part, may_be_hasty))
        careful = functools.cache(lambda: self.kernel(part, may_be_hasty=False))
        return kernel_of(source, self.trace, careful)

    @compiled_once
    def first(self) -> Kernel | CheckedKernel:
        return checking_ties(self.kernel(0), self.pipeline)

    @compiled_once
    def second(self) -> Kernel:
        return self.kernel(1)

    @compiled_once
    def shortcut(self) -> Shortcut:
        """For a call of a transformed function by position alone."""
        _, (_, _, function), *args = self.signature
        return shortcut([function, *args], self.trace, self._launch if self.narrow else self.first, self.run)

    @compiled_once
    def _checks(self) -> Kernel | None:
        """See Note [Failed calls]."""
        if self.trace.calls_back or self.pipeline.options.debug:
            return None
        key = f"checks {self.pipeline.description}"
        source = cached_text("kernel", key, lambda: writes.source_of_checks(self.pipeline))
        return Kernel(source, self.trace.faults, position=self.trace.position) if source else None

    def _widened(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """See Note [Narrow numbers]."""
        if not self.narrow:
            return leaves
        return [dtypes.widened(leaf) if index in self.narrow else leaf for index, leaf in enumerate(leaves)]

    def _launch(self, leaves: Sequence[Any]) -> Sequence[Any]:
        return self.first(self._widened(leaves))

    def _launch_on_copies(self, leaves: Sequence[Any], originals: Mapping[int, Any]) -> Sequence[Any]:
        """The originals stand for some leaves, and are left untouched. Widening copies the narrow ones."""
        given = list(leaves)
        for index, original in originals.items():
            given[index] = original if index in self.narrow else original.copy("K")
        return self._launch(given)

    def run(self, inputs: Inputs) -> Sequence[Any]:
        """Run the first kernel, and carry out its writes."""
        if not self.trace.has_writes:
            return self._launch(inputs.leaves)
        if not self._streams:
            return self._run_and_write(inputs)
        drawing = writes.Drawing([inputs.leaves[index] for index in self._streams], self.trace)
        return drawing.during(lambda: self._run_and_write(inputs, drawing.require_unused))

    def _run_and_write(self, inputs: Inputs, before_writing: Callable[[], None] | None = None) -> Sequence[Any]:
        """See Note [Failed calls]."""
        traced, leaves = self.trace, inputs.leaves
        read_only = [index for index in traced.written if not leaves[index].flags.writeable]
        exposed = [leaves[index] for index in self._in_place if index not in read_only]
        size = sum([array.nbytes for array in exposed])
        # Checking first and copying first give the same results, so the quicker is taken. The time that the checks
        # took is slowly forgotten, so that one slow run does not rule them out for good.
        self._check_seconds *= 0.99
        is_large = not read_only and size > max(writes.CHEAP_COPY, self._check_seconds * writes.BYTES_PER_SECOND)
        checks = self._checks if is_large else None
        before: dict[int, Any] = {}
        if writes.has_other_threads():  # See Note [Writes beside other threads].
            exposed = []
            before = {k: leaves[k].copy("K") for k in traced.written if not checks or k in self.narrow}
        copies = [] if checks else [array.copy() for array in exposed]
        can_be_undone = True
        try:
            if checks:
                wide, start = self._widened(leaves), time.thread_time()
                checks(wide)
                self._check_seconds = time.thread_time() - start if self._has_checked else 0.0
                self._has_checked = True  # The first run compiles.
                can_be_undone = False  # Only an interrupt or a lack of memory can stop it now.
            results = self._launch_on_copies(
                leaves, {k: leaves[k] for k in read_only} | before if read_only else before
            )
            if read_only and not all(
                np.array_equal(results[traced.written[k]], leaves[k], equal_nan=True) for k in read_only
            ):
                raise ValueError("assignment destination is read-only")
            if before_writing:
                before_writing()
        except BaseException as error:
            for array, copy in zip(exposed, copies, strict=False):
                array[...] = copy
            is_of_program = isinstance(error, Exception) and not isinstance(error, MemoryError | InternalError)
            is_of_program &= not is_interrupt(error)
            if not can_be_undone:
                error.add_note("The arrays that the call writes may hold only some of its writes.")
            elif not (is_of_program and self._write_until_failure(inputs, read_only)):
                error.add_note("The call has been undone: none of its writes were made.")
            raise
        writes.carry_out(traced, results, inputs, before)
        return results

    def _write_until_failure(self, failed: Inputs, read_only: Sequence[int]) -> bool:
        """Make the writes that Python would have made. Gives False if the failure is one that no `try` can stop."""
        exact = self._exact.get(tuple(read_only))
        inputs = Inputs(exact.trace.unread if exact else ALL_READ)
        try:
            if not (exact and inputs.describe_call(*failed.call) == exact.signature and exact.accepts(inputs)):
                arrays = [failed.leaves[k] for k in read_only]
                exact, inputs = self._owner.specialise(
                    failed.call, is_rerun=True, read_only_arrays=arrays, hides_unread=True
                )
                self._exact[tuple(read_only)] = exact
            before = {index: inputs.leaves[index].copy() for index in exact.trace.written}
            results = exact._launch_on_copies(inputs.leaves, before)
        except Exception:
            return False
        if has_failed := bool(exact.trace.make_result(results, inputs)):
            writes.carry_out(exact.trace, results, inputs, before)
        return has_failed


class Dispatcher:
    """All that has been compiled under one set of options, by the signature of the call."""

    def __init__(self, options: Options, linear: str | None) -> None:
        self.options, self.linear = options, linear
        self._answers: dict[str, Tree] = {}
        self._table: dict[Any, list[Specialisation]] = {}
        self._by_age = collections.deque[Specialisation]()
        self._unread: dict[int, frozenset[int]] = {}  # A first guess for each function, by its identity.

    def find(
        self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], hides_unread: bool = True
    ) -> tuple[Specialisation, Inputs]:
        """See Note [Unread lists]."""
        inputs = Inputs(self._unread.get(id(function), ALL_READ) if hides_unread else ALL_READ)
        if found := self._known(inputs.describe_call(function, args, keywords), inputs):
            return found, inputs
        with compiling(), progress.stage("reading the function"):
            # Another thread may have been first, or the function may be a new wrapper of a known one.
            for unread in {ALL_READ, *(known.trace.unread for known in self._by_age if hides_unread)}:
                inputs = Inputs(unread)
                if found := self._known(inputs.describe_call(function, args, keywords), inputs):
                    break
            if not found:
                found, inputs = self.specialise((function, args, keywords), hides_unread=hides_unread)
                self._remember(found)
            if hides_unread and inputs.unread != self._unread.get(id(function), ALL_READ):
                self._unread = dict([*self._unread.items()][-_MOST_SPECIALISATIONS:]) | {id(function): inputs.unread}
            return found, inputs

    def _known(self, signature: Any, inputs: Inputs) -> Specialisation | None:
        leaves, containers = len(inputs.leaves), len(inputs.containers)
        for candidate in self._table.get(signature, ()):
            if candidate.trace.unread == inputs.unread and candidate.accepts(inputs):
                return candidate
            del inputs.leaves[leaves:], inputs.containers[containers:]
        return None

    def _ask(self, question: Tree) -> Tree:
        """Answers are cached as kernels are, so that a known program needs no egglog."""
        engine, text = Engine(self.options.rules), repr(question)
        if text not in self._answers:
            stored = cached_text(
                "answer", f"{engine.fingerprint} {text}", lambda: repr(answer(engine, question, Report("", "")))
            )
            self._answers[text] = ast.literal_eval(stored)
        return self._answers[text]

    @compiling()
    def specialise(
        self,
        call: Call,
        is_rerun: bool = False,
        read_only_arrays: Sequence[Any] = (),
        hides_unread: bool = False,
        squeezes: bool = True,
    ) -> tuple[Specialisation, Inputs]:
        """The arguments are those of `trace`."""
        primitives, settings = Engine(self.options.rules).primitives, self.options._asdict()
        traced = trace(
            call, primitives, settings, self._ask, self.linear, is_rerun, read_only_arrays, hides_unread, squeezes
        )
        options = self.options._replace(parallel=False) if is_rerun else self.options
        inputs = Inputs(traced.unread)
        return Specialisation(inputs.describe_call(*call), traced, self, options, inputs), inputs

    def _remember(self, made: Specialisation) -> None:
        """Other threads may be reading the lists, so those are replaced and not changed."""
        self._table[made.signature] = [made, *self._table.get(made.signature, ())]
        self._by_age.append(made)
        if len(self._by_age) > _MOST_SPECIALISATIONS:
            oldest = self._by_age.popleft()
            if others := [other for other in self._table.pop(oldest.signature) if other is not oldest]:
                self._table[oldest.signature] = others

    def __call__(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        specialisation, inputs = self.find(function, args, keywords)
        return specialisation.trace.make_result(specialisation.run(inputs), inputs)


@functools.lru_cache(32)
def dispatcher(options: Options, linear: str | None = None) -> Dispatcher:
    """Shared, so that transforming the same function again compiles nothing."""
    return Dispatcher(options, linear)
