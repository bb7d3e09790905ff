"""What is compiled for one kind of call: its trace, its kernels, and the guards that a later call must pass.

`dispatch.py` keeps a table of these by signature. A signature describes only the function and its arguments, so the
guards test the rest of what the trace assumed: the globals that it read, the integers that were compiled in, and
which inputs are the same object. Each kernel is compiled when it is first needed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from satgrad.driver.options import Options
from satgrad.driver.pipeline import Pipeline
from satgrad.driver.shortcut import Shortcut, no_shortcut, shortcut
from satgrad.driver.ties.probing import CheckedKernel, checking_ties, kernel_of
from satgrad.driver.transaction import Transaction, widened
from satgrad.frontend.boundary.inputs import ALL_READ, Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.values import UNBOUND, Static
from satgrad.frontend.externs.sites import Role
from satgrad.frontend.trace import Trace
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once, compiling
from satgrad.runtime.kernel import Kernel

Specialise = Callable[..., tuple["Specialisation", Inputs]]


class Specialisation:
    """The kernels for one kind of call, and the guards that tell whether a later call is of that kind."""

    def __init__(self, signature: Any, traced: Trace, options: Options, inputs: Inputs, retrace: Specialise) -> None:
        """`inputs` are those of the traced call. `retrace` is `Dispatcher.specialise`, for variants of that call."""
        self.signature, self.trace, self._retrace = signature, traced, retrace
        self.pipeline = Pipeline(traced, options)
        self._constants = [(g.namespace, g.name, g.obj) for g in traced.globals if g.is_constant]
        self._variables = [(g.namespace, g.name, g.signature) for g in traced.globals if not g.is_constant]
        # How many leaves and containers belong to the call itself. Those of the globals come after them.
        self.own_leaves, self.own_containers = len(inputs.leaves), len(inputs.containers)
        self.read_globals(inputs)
        self._fixed = [(leaf, inputs.leaves[leaf]) for leaf in traced.fixed]
        narrow = [index for index, leaf in enumerate(inputs.leaves) if not dtypes.is_wide(leaf)]
        self._narrow = [index for index in narrow if index not in traced.single_inputs]  # Each call widens these.
        self._transaction = Transaction(self.pipeline, inputs, narrow, self._launch, self._rerun)
        self.is_retired = False  # Whether a later trace has taken its place.
        self.needs_rehearsal = traced.awaits_lessons or bool(traced.desk and traced.desk.has_untried_sites)
        self._reruns: dict[tuple[int, ...], Specialisation] = {}  # By the places of the call's read-only arrays.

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
        """Whether a call with the right signature passes the guards. This adds the globals' leaves to its own."""
        if self.is_retired or not self.read_globals(inputs):
            return False
        if self._fixed and any(inputs.leaves[k] != x for k, x in self._fixed):
            return False
        traced = self.trace
        return traced.suits_repeats(inputs) if traced.touched or traced.minds_identity or traced.repeats else True

    def for_typed_callers(self, inputs: Inputs) -> tuple[Specialisation, Inputs]:
        """A variant whose results each have one rank, as Numba and C need. See Note [Squeezed results]."""
        for site in self.trace.desk.sites if self.trace.desk else ():
            if site.request.role is Role.CALL and not site.request.expected:
                cause = f"Python runs {site.request.name}, whose type of result is learnt only in a call from Python"
                raise site.error(cause, "call the function from Python, or wrap that call in `sg.opaque`")
        if not self.trace.has_squeezed_result:
            return self, inputs
        return self._retrace(inputs.call, squeezes=False, lessons=self.trace.lessons)

    @compiling()
    def kernel(self, part: int, may_speculate: bool = True) -> Kernel:
        """The kernel for part 0 or 1 of the program. A speculative one falls back on the safe one."""
        key = f"{part} {may_speculate} {self.pipeline.description}"
        source = cached_text("kernel", key, lambda: self.pipeline.source(part, may_speculate))
        safe = functools.cache(lambda: self.kernel(part, may_speculate=False))
        return kernel_of(source, self.pipeline, safe)

    @compiled_once
    def first(self) -> Kernel | CheckedKernel:
        """The kernel for the call itself. For a linear map, it gives the value and then the residuals."""
        return checking_ties(self.kernel(0), self.pipeline)

    @compiled_once
    def second(self) -> Kernel:
        """The kernel that applies a linear map, given its residuals and its seeds."""
        return self.kernel(1)

    @compiled_once
    def shortcut(self) -> Shortcut:
        """The fast path for later calls of a transformed function that have no keywords."""
        if self.trace.needs_session:
            return no_shortcut
        _, (_, _, function), *args = self.signature
        return shortcut([function, *args], self.trace, self._launch if self._narrow else self.first, self.run)

    def run(self, inputs: Inputs) -> Sequence[Any]:
        """Run the first kernel, and carry out its writes."""
        return self._transaction.run(inputs) if self.trace.has_writes else self._launch(inputs.leaves)

    def _launch(self, leaves: Sequence[Any]) -> Sequence[Any]:
        results = self.first(widened(leaves, self._narrow) if self._narrow else leaves)
        if self.trace.desk and (session := self.trace.desk.session):
            session.finish()
        return results

    def _rerun(self, failed: Inputs, read_only: Sequence[int]) -> tuple[Transaction, Inputs]:
        """The variant of a failed call that stops exactly at the failure, and its inputs. See Note [Failed calls]."""
        rerun = self._reruns.get(tuple(read_only))
        inputs = Inputs(rerun.trace.unread if rerun else ALL_READ)
        if not (rerun and inputs.describe_call(*failed.call) == rerun.signature and rerun.accepts(inputs)):
            arrays = [failed.leaves[k] for k in read_only]
            rerun, inputs = self._retrace(
                failed.call, is_rerun=True, read_only_arrays=arrays, hides_unread=True, lessons=self.trace.lessons
            )
            self._reruns[tuple(read_only)] = rerun
        return rerun._transaction, inputs
