"""Kernels whose derivatives are checked when they meet a tie. See Note [Ties].

A kernel that can meet a tie gives a count of them as its last result. While that is zero, nothing here runs. Otherwise
`Probes` surveys the points close by, and a `Tie` replaces each derivative that is wrong by its limit from there. A
compound program, which computes with its derivatives, is instead run again with each derivative checked by itself: see
Note [Delegation].
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from satgrad.driver.pipeline import COUNTS_TIES, Pipeline, Purpose
from satgrad.driver.ties.delegation import Delegate, Derivative
from satgrad.frontend.externs.session import NotInJournal
from satgrad.passes.ties.delegation import derivative_calls, derived_results, extern_for, standing_alone
from satgrad.passes.ties.notes import PROBE_COUNTERS
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once, compiling
from satgrad.runtime.kernel import Kernel, is_interrupt
from satgrad.runtime.ties.choices import determined, has_nan
from satgrad.runtime.ties.neighbourhood import Neighbourhood, Survey, are_lasting, surveyed
from satgrad.runtime.ties.singularities import corrected
from satgrad.terms.addresses import address_of
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Extern, callee_of
from satgrad.terms.support.errors import CompileError, Fault
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import REAL

_STOPPED = Fault(RuntimeError, (("a derivative is at a tie, which only a call from Python can check",),), None)
_COUNTS = len(PROBE_COUNTERS)


def with_limits(results: Sequence[Any], places: Sequence[int], around: Neighbourhood, probe: Any) -> tuple[Any, ...]:
    """A kernel's results, in which each derivative at `places` that a tie has spoilt is replaced by its limit.

    `probe(*settings)` gives all the results at a point close by and its counters, or None if the program fails there.
    """
    return _mended(results, places, probe, lambda derivatives, beside: corrected(derivatives, around, beside))


def _mended(results: Sequence[Any], places: Sequence[int], probe: Any, mend: Any) -> tuple[Any, ...]:
    """`mend` is given the derivatives, and a probe of those alone. It gives new ones, or None."""

    def derivatives(*settings: float) -> Any:
        found = probe(*settings)
        return found and ([found[0][place] for place in places], found[1])

    limits = mend([results[place] for place in places], derivatives)
    replaced = dict(zip(places, limits, strict=True)) if limits else {}
    return tuple(replaced.get(place, leaf) for place, leaf in enumerate(results))


@contextlib.contextmanager
def _may_leave_the_domain() -> Iterator[None]:
    """An error of the program at a moved point only shows that the point is outside the function's domain."""
    try:
        yield
    except Exception as error:
        if not _is_the_programs(error):
            raise


def _is_the_programs(error: Exception) -> bool:
    """Whether the user's program raised an error, and not the compiler or the system."""
    return not (isinstance(error, CompileError | MemoryError | TimeoutError) or is_interrupt(error))


def kernel_of(source: str, pipeline: Pipeline, safe: Callable[[], Kernel] | None = None) -> Kernel:
    """The kernel for some source, which can raise the trace's faults and the one for an unchecked tie."""
    traced, is_probe = pipeline.trace, pipeline.purpose is Purpose.PROBE
    return Kernel(source, [*traced.faults, _STOPPED], safe, traced.position, pipeline.options.backend, is_probe)


@compiling()
def _compiled(pipeline: Pipeline, kind: str, source: Callable[[], str]) -> Kernel:
    return kernel_of(cached_text("kernel", f"{kind} {pipeline.description}", source), pipeline)


class Probes:
    """The kernels that look beside a tie. Each is compiled when it is first needed."""

    def __init__(self, original: Pipeline) -> None:
        self.original, self.trace = original, original.trace
        self.pipeline = Pipeline(self.trace, original.options, Purpose.PROBE)

    @compiled_once
    def survey(self) -> Kernel:
        return _compiled(self.pipeline, "survey", self.pipeline.survey_source)

    @compiled_once
    def first(self) -> Kernel:
        return _compiled(self.pipeline, "first", lambda: self.pipeline.source(0))

    @compiled_once
    def second(self) -> Kernel:
        return _compiled(self.pipeline, "second", lambda: self.pipeline.source(1))

    @compiled_once
    def derived(self) -> list[int]:
        """The places of the results that are derivatives."""
        return derived_results(self.trace.function)

    @compiled_once
    def epsilon(self) -> float:
        """The precision of the program's least precise numbers."""
        nodes = (node for part in CallGraph(self.trace.function).calls for node in live_nodes(part.result))
        return float(np.finfo(np.float32 if any(node.op == "single" for node in nodes) else np.float64).eps)

    @compiled_once
    def has_custom_corners(self) -> bool:
        """Whether a custom derivative compares reals, and so may have a convention of its own at a tie."""
        callees = (callee_of(call) for calls in CallGraph(self.trace.function).calls.values() for call in calls)
        witnesses = (w for callee in callees if isinstance(callee, Bundle) for w in callee.witnesses)
        entries = (part for w in witnesses for entry in (w.jvp, w.vjp) if entry for part in CallGraph(entry).calls)
        nodes = (node for part in entries for node in live_nodes(part.result))
        return any(node.op in ("lt", "le", "eq", "ne") and node.args[0].type is REAL for node in nodes)

    @compiled_once
    def has_choices(self) -> bool:
        """Whether a derivative may make a free choice, as that of a vector of tied values does."""
        nodes = (node for part in CallGraph(self.trace.function).calls for node in live_nodes(part.result))
        return any(node.op == "tie_witness" for node in nodes)

    def _quiet(self, point: Sequence[Any]) -> Sequence[Any]:
        """A copy of the point whose externs only replay what the call itself did, since a probe has no effects."""
        if not (desk := self.trace.desk):
            return point
        return [address_of(desk.quiet) if type(x) is int and x == address_of(desk) else x for x in point]

    def _survey_at(self, point: Sequence[Any], strays: list[NotInJournal | None]) -> Survey:
        """`strays` gains an entry for each point close by: the call that Python would have had to make, if any."""
        kernel = self.survey

        def survey(step: float, *settings: float) -> Sequence[float] | None:
            with _may_leave_the_domain() if step else contextlib.nullcontext():
                try:
                    counts = kernel([*point, step, *settings])
                except NotInJournal as stray:
                    strays.append(stray)
                else:
                    strays.extend([None] * bool(step))
                    return counts
            return None

        return survey

    def are_lasting(self, point: Sequence[Any], ties: float) -> bool:
        return are_lasting(ties, self._survey_at(self._quiet(point), []), self.epsilon)

    def tie_at(self, point: Sequence[Any], ties: float) -> Tie | None:
        """The tie at a point, or None if the ties that a kernel counted there cannot have spoilt a derivative."""
        survey = self._survey_at(point := self._quiet(point), strays := list[NotInJournal | None]())
        # A differential's function is evaluated twice: for its value, and along with the tangents.
        evaluations = len(self.trace.function.result.args) - 1
        around = surveyed(ties, survey, self.epsilon, self.has_custom_corners, evaluations)
        if all(strays) and strays and strays[0]:
            raise strays[0].refusal()
        if not (around or self.has_choices):
            return None
        return Tie(self, [x.copy() if isinstance(x, np.ndarray) else x for x in point], around)


class Tie:
    """A point at which derivatives need checking. It holds a copy of the kernel's arguments.

    With no neighbourhood there is no limit to take, and only a free choice can mend a NaN: see Note [Free choices].
    """

    def __init__(self, probes: Probes, point: Sequence[Any], around: Neighbourhood | None) -> None:
        self.probes, self.point, self.around = probes, point, around

    def checked(self, results: Sequence[Any], may_raise: bool = True) -> Sequence[Any]:
        """The first kernel's results, corrected. A wrong one whose limit is not found is an error, or else NaN."""
        return self._corrected(results, self.probes.derived, lambda found: found, may_raise)

    def checked_image(self, image: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        """The results of a linear map, corrected."""
        if not (self.around or has_nan(image)):
            return image
        second, count = self.probes.second, self.probes.trace.result_count
        places = [place for place, leaf in enumerate(image) if np.result_type(leaf).kind == "f"]
        return self._corrected(image, places, lambda found: second([*found[count:], *seeds]), may_raise=True)

    def _corrected(self, results: Sequence[Any], places: Sequence[int], finish: Any, may_raise: bool) -> Sequence[Any]:
        """`finish` turns what the probe's first kernel gives into the counterparts of these results."""
        if not (places and (self.around or has_nan([results[place] for place in places]))):
            return results
        first = self.probes.first

        def probe(*settings: float) -> Any:
            with _may_leave_the_domain():
                found = first([*self.point, *settings])
                return finish(found[:-_COUNTS]), found[-_COUNTS:]
            return None

        if not self.around:
            return _mended(results, places, probe, functools.partial(determined, epsilon=self.probes.epsilon))
        new = with_limits(results, places, self.around, probe)
        if may_raise and any((np.isnan(new[place]) & np.isfinite(results[place])).any() for place in places):
            raise self._unresolved()
        return new

    def _unresolved(self) -> BaseException:
        trace = self.probes.trace
        source, sites = self.probes.original.locating_source()
        position = trace.position
        with _may_leave_the_domain():
            position = sites[int(kernel_of(source, self.probes.original)(self.point)[0]) - 1] or position
        cause = "a special case or a singular step here hides the derivative, and its limit from close by is not clear"
        remedy = "write a series for points near this one, tighten a solver's tolerance, or give a custom derivative"
        return Fault(FloatingPointError, ((f"{position}: {cause}; {remedy}",),), position).build(())


class AtTie(tuple[Any, ...]):
    """The results of a kernel whose linear map will need checking."""

    tie: Tie


class CheckedKernel:
    """A kernel whose last result counts ties. It is called as a kernel is, and gives the other results."""

    def __init__(self, kernel: Kernel, pipeline: Pipeline) -> None:
        self.kernel, self.written = kernel, pipeline.trace.written
        self.source, self._pipeline = kernel.source, pipeline
        self._derivative = functools.cache(self._standing_alone)

    @functools.cached_property
    def probes(self) -> Probes:
        return Probes(self._pipeline)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        point = [x.copy() if k in self.written else x for k, x in enumerate(leaves)] if self.written else leaves
        return self.recover(self.kernel.function(*leaves), leaves, point)

    def recover(self, outcome: Any, leaves: Sequence[Any], point: Sequence[Any] | None = None) -> Sequence[Any]:
        """The results, given what the kernel's function gave. If that writes, `point` has the leaves as they were."""
        point = point or leaves
        try:
            results = outcome if type(outcome) is tuple else self.kernel.recover(outcome, leaves)
        except Exception as error:
            # A wrong derivative may be the cause, as a Hessian of zero is of a singular matrix.
            if not (_is_the_programs(error) and self._pipeline.is_compound):
                raise
        else:
            return self.checked(results, point)
        return self._delegated(self._widened(point))

    def _widened(self, point: Sequence[Any]) -> Sequence[Any]:
        """The kernels that check take only doubles."""
        return [x.astype(float) if k in self._pipeline.trace.single_inputs else x for k, x in enumerate(point)]

    def checked(self, results: Sequence[Any], point: Sequence[Any], may_raise: bool = True) -> Sequence[Any]:
        """The results without their count of ties, and corrected if that is not zero."""
        if not results[-1]:
            return results[:-1]
        point = self._widened(point)
        if self._pipeline.is_compound:
            stands = not (self.probes.has_choices and has_nan(results)) and self.probes.are_lasting(point, results[-1])
            return results[:-1] if stands else self._delegated(point, may_raise)
        if not (tie := self.probes.tie_at(point, results[-1])):
            return results[:-1]
        marked = AtTie(tie.checked(results[:-1], may_raise))
        marked.tie = tie
        return marked

    def _delegated(self, point: Sequence[Any], may_raise: bool = True) -> Sequence[Any]:
        """Run the program with each derivative checked by itself. No effect is repeated: see Note [The journal]."""

        def derivative(number: int) -> Derivative:
            extern, kernel = self._derivative(number)
            if isinstance(kernel, CheckedKernel):
                return extern, lambda leaves: kernel.checked(kernel.kernel(leaves), leaves, may_raise)
            return extern, kernel

        delegate = Delegate(derivative)
        return self._delegating([*point, float(address_of(delegate))])

    @compiled_once
    def _delegating(self) -> Kernel:
        pipeline = Pipeline(self._pipeline.trace, self._pipeline.options, Purpose.DELEGATING)
        return _compiled(pipeline, "delegating", pipeline.source)

    def _standing_alone(self, number: int) -> tuple[Extern, Kernel | CheckedKernel]:
        """The extern and the kernel for one of a compound program's derivatives."""
        whole = self._pipeline
        function = standing_alone(call := derivative_calls(whole.trace.function)[number], whole.primitives)
        count = len(function.parameters)
        trace = dataclasses.replace(whole.trace, function=function, names=["x"] * count, written={}, input_count=count)
        trace.single_inputs, trace.single_results = [], []
        pipeline = Pipeline(trace, whole.options)
        kernel = checking_ties(_compiled(pipeline, "alone", pipeline.source), pipeline)
        return extern_for(call, number, Builder(whole.primitives)), kernel


def checking_ties(kernel: Kernel, pipeline: Pipeline) -> Kernel | CheckedKernel:
    """The kernel, wrapped in a check if it counts ties."""
    return CheckedKernel(kernel, pipeline) if kernel.source.startswith(COUNTS_TIES) else kernel
