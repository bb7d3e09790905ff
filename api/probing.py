"""Kernels whose derivatives are checked when they meet a tie. See Note [Ties]."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.trace import Trace
from satgrad.pipeline import COUNTS_TIES, Pipeline
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once, compiling
from satgrad.runtime.kernel import Kernel, is_interrupt
from satgrad.runtime.neighbourhood import Neighbourhood, surveyed
from satgrad.runtime.singularities import corrected
from satgrad.terms.addresses import address_of
from satgrad.terms.call_graph import CallGraph
from satgrad.terms.errors import Fault, InternalError
from satgrad.terms.notes import PROBE_COUNTERS
from satgrad.terms.probes import derived_results
from satgrad.terms.traverse import live_nodes

_OVER_BUDGET = Fault(RuntimeError, (("a probe has used up its budget",),), None)
_COUNTS = len(PROBE_COUNTERS)


def _silence(*_: float) -> float:
    return 0.0


@contextlib.contextmanager
def _outside_the_domain() -> Iterator[None]:
    """That is all that the failure of a probe shows."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InternalError) or is_interrupt(error):
            raise


def kernel_of(source: str, trace: Trace) -> Kernel:
    return Kernel(source, [*trace.faults, _OVER_BUDGET], None, trace.position)


class Probes:
    """The kernels that look beside a tie. Each is compiled when it is first needed."""

    def __init__(self, original: Pipeline) -> None:
        self.original, self.trace = original, original.trace
        self.pipeline = Pipeline(self.trace, original.options, is_probe=True)

    @compiling()
    def _kernel(self, kind: str, source: Callable[[], str]) -> Kernel:
        return kernel_of(cached_text("kernel", f"{kind} {self.pipeline.description}", source), self.trace)

    @compiled_once
    def survey(self) -> Kernel:
        return self._kernel("survey", self.pipeline.survey_source)

    @compiled_once
    def first(self) -> Kernel:
        return self._kernel("first", lambda: self.pipeline.source(0))

    @compiled_once
    def second(self) -> Kernel:
        return self._kernel("second", lambda: self.pipeline.source(1))

    @compiled_once
    def derived(self) -> list[int]:
        return derived_results(self.trace.function)

    @compiled_once
    def epsilon(self) -> float:
        """The precision of the program's least precise numbers."""
        nodes = (node for part in CallGraph(self.trace.function).calls for node in live_nodes(part.result))
        return float(np.finfo(np.float32 if any(node.op == "single" for node in nodes) else np.float64).eps)

    def tie_at(self, point: Sequence[Any], ties: float) -> Tie | None:
        """None if the ties that a kernel counted at this point cannot have spoilt a derivative."""
        kernel = self.survey
        if printer := self.trace.printer:  # A probe prints nothing.
            silence = address_of(_silence)
            point = [silence if type(leaf) is int and leaf == printer["printer"] else leaf for leaf in point]

        def survey(*settings: float) -> Sequence[float] | None:
            with _outside_the_domain():
                return kernel([*point, *settings])
            return None

        around = surveyed(ties, survey, self.epsilon)
        return Tie(self, [x.copy() if isinstance(x, np.ndarray) else x for x in point], around) if around else None


class Tie:
    """A point at which derivatives need checking. It holds a copy of the kernel's arguments."""

    def __init__(self, probes: Probes, point: Sequence[Any], around: Neighbourhood) -> None:
        self.probes, self.point, self.around = probes, point, around

    def checked(self, results: Sequence[Any], may_raise: bool = True) -> Sequence[Any]:
        """The results of the first kernel. One that is wrong and cannot be found is an error, or else NaN."""
        return self._corrected(results, self.probes.derived, lambda found: found, may_raise)

    def checked_image(self, image: Sequence[Any], seeds: Sequence[Any]) -> Sequence[Any]:
        """The results of a linear map."""
        second, count = self.probes.second, self.probes.trace.result_count
        places = [place for place, leaf in enumerate(image) if np.result_type(leaf).kind == "f"]
        return self._corrected(image, places, lambda found: second([*found[count:], *seeds]), may_raise=True)

    def _corrected(
        self,
        results: Sequence[Any],
        places: Sequence[int],
        finish: Callable[[Sequence[Any]], Sequence[Any]],
        may_raise: bool,
    ) -> Sequence[Any]:
        if not places:
            return results
        first = self.probes.first

        def probe(*settings: float) -> tuple[Sequence[Any], Sequence[float]] | None:
            with _outside_the_domain():
                found = first([*self.point, *settings])
                leaves = finish(found[:-_COUNTS])
                return [leaves[place] for place in places], found[-_COUNTS:]
            return None

        old = [results[place] for place in places]
        new = corrected(old, self.around, probe)
        if new is None:
            return results
        if may_raise and any((np.isnan(b) & np.isfinite(a)).any() for a, b in zip(old, new, strict=True)):
            raise self._unresolved()
        replaced = dict(zip(places, new, strict=True))
        return tuple(replaced.get(place, leaf) for place, leaf in enumerate(results))

    def _unresolved(self) -> BaseException:
        trace = self.probes.trace
        source, sites = self.probes.original.locating_source()
        position = trace.position
        with _outside_the_domain():
            position = sites[int(kernel_of(source, trace)(self.point)[0]) - 1] or position
        cause = "a special case here hides the derivative at this point, and rounding errors hide its limit"
        remedy = "use a series near this point, or give the function a custom derivative"
        return Fault(FloatingPointError, ((f"{position}: {cause}; {remedy}",),), position).build(())


class AtTie(tuple[Any, ...]):
    """The results of a kernel whose linear map will need checking."""

    tie: Tie


class CheckedKernel:
    """A kernel whose last result counts ties. It is called as a kernel is, and gives the other results."""

    def __init__(self, kernel: Kernel, pipeline: Pipeline) -> None:
        self.kernel, self.written = kernel, pipeline.trace.written
        self.source, self._pipeline = kernel.source, pipeline

    @functools.cached_property
    def probes(self) -> Probes:
        return Probes(self._pipeline)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        point = [x.copy() if k in self.written else x for k, x in enumerate(leaves)] if self.written else leaves
        return self.checked(self.kernel(leaves), point)

    def checked(self, results: Sequence[Any], point: Sequence[Any], may_raise: bool = True) -> Sequence[Any]:
        """`point` has the kernel's arguments as they were before it ran."""
        tie = self.probes.tie_at(point, results[-1]) if results[-1] else None
        if tie is None:
            return results[:-1]
        marked = AtTie(tie.checked(results[:-1], may_raise))
        marked.tie = tie
        return marked


def checking_ties(kernel: Kernel, pipeline: Pipeline) -> Kernel | CheckedKernel:
    return CheckedKernel(kernel, pipeline) if kernel.source.startswith(COUNTS_TIES) else kernel
