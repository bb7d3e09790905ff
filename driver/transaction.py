"""Running a kernel that writes, so that the caller sees what Python would have left even if the call fails.

Note [Failed calls]. A kernel reorders its work, writes float64 arrays in place, and gives all its other writes as
results. So what a failed one leaves behind is not what Python would have left. The arrays are therefore put back, and
the call is run again by a slower kernel, which is traced as if inside a `try` and stops exactly at the failure.
To be put back, an array is copied before the call. If that would be costly and the kernel's checks are cheap, these are
run by themselves first, and nothing is copied.

Note [Writes beside other threads]. Another thread may be writing other elements of the same array, and to put back or
carry out a whole copy would erase its work. So if there are such threads, a kernel that would need a copy runs on that
copy, and only the elements that it has changed are carried out.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.driver import writes
from satgrad.driver.pipeline import Pipeline
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.externs.session import replaying
from satgrad.runtime.cache import cached_text
from satgrad.runtime.compiling import compiled_once
from satgrad.runtime.kernel import Kernel, is_interrupt
from satgrad.terms.builder import Builder
from satgrad.terms.operations import UPDATES
from satgrad.terms.program import Function
from satgrad.terms.support.errors import CompileError
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import Buffer, is_real

Launch = Callable[[Sequence[Any]], Sequence[Any]]
Rerun = Callable[[Inputs, Sequence[int]], tuple["Transaction", Inputs]]
_BYTES_PER_SECOND = 1e10  # The rough speed of a copy.


def widened(leaves: Sequence[Any], narrow: Collection[int]) -> Sequence[Any]:
    """The leaves, with those at the `narrow` places converted to a kernel's dtypes. See Note [Narrow numbers]."""
    return [dtypes.widened(leaf) if index in narrow else leaf for index, leaf in enumerate(leaves)]


class Transaction:
    """Runs the calls of one specialisation that writes into the caller's objects."""

    def __init__(self, pipeline: Pipeline, inputs: Inputs, narrow: list[int], launch: Launch, rerun: Rerun) -> None:
        """`launch` runs the kernel. `rerun` gives the variant that stops at a failure, given the read-only leaves."""
        self._pipeline, self._narrow, self._launch, self._rerun = pipeline, narrow, launch, rerun
        self._trace = traced = pipeline.trace
        self._in_place = [index for index in traced.written if index not in narrow]
        self._streams = [k for k in traced.touched if getattr(inputs.leaves[k], "generator", None)]
        self._check_seconds, self._has_checked = 0.0, False

    def run(self, inputs: Inputs) -> Sequence[Any]:
        """Run the kernel and carry out its writes, while holding the lock of each random generator that it uses."""
        if not self._streams:
            return self._run_and_write(inputs)
        drawing = writes.Drawing([inputs.leaves[index] for index in self._streams], self._trace)
        return drawing.during(lambda: self._run_and_write(inputs, drawing.require_unused))

    def _run_and_write(self, inputs: Inputs, before_writing: Callable[[], None] | None = None) -> Sequence[Any]:
        """Guard the arrays by copies or by checking first, run the kernel, and make its writes or undo them."""
        traced, leaves = self._trace, inputs.leaves
        read_only = [index for index in traced.written if not leaves[index].flags.writeable]
        exposed = [leaves[index] for index in self._in_place if index not in read_only]
        size = sum([array.nbytes for array in exposed])
        # Checking first and copying first give the same results, so the quicker is taken. The time that the checks
        # took is slowly forgotten, so that one slow run does not rule them out for good.
        self._check_seconds *= 0.99
        is_large = not read_only and size > max(writes.CHEAP_COPY, self._check_seconds * _BYTES_PER_SECOND)
        checks = self._checks if is_large else None
        before: dict[int, Any] = {}
        if writes.has_other_threads():  # See Note [Writes beside other threads].
            exposed = []
            before = {k: leaves[k].copy("K") for k in traced.written if not checks or k in self._narrow}
        copies = [] if checks else [array.copy() for array in exposed]
        can_be_undone = True
        try:
            if checks:
                wide, start = widened(leaves, self._narrow) if self._narrow else leaves, time.thread_time()
                checks(wide)
                self._check_seconds = time.thread_time() - start if self._has_checked else 0.0
                self._has_checked = True  # The first run compiles.
                can_be_undone = False  # Only an interrupt or a lack of memory can stop it now.
            untouched = {k: leaves[k] for k in read_only} | before if read_only else before
            results = self._launch_on_copies(leaves, untouched)
            for index in read_only:
                if not np.array_equal(results[traced.written[index]], leaves[index], equal_nan=True):
                    raise ValueError("assignment destination is read-only")
            if before_writing:
                before_writing()
        except BaseException as error:
            for array, copy in zip(exposed, copies, strict=False):
                array[...] = copy
            is_of_program = isinstance(error, Exception) and not isinstance(error, MemoryError | CompileError)
            is_of_program &= not is_interrupt(error)
            if not can_be_undone:
                error.add_note("The arrays that the call writes may hold only some of its writes.")
            elif not (is_of_program and self._write_until_failure(inputs, read_only)):
                error.add_note("The call has been undone: none of its writes were made.")
            raise
        writes.carry_out(traced, results, inputs, before)
        return results

    def _launch_on_copies(self, leaves: Sequence[Any], originals: Mapping[int, Any]) -> Sequence[Any]:
        """Run the kernel with copies of the originals in place of some leaves. Widening copies the narrow ones."""
        given = list(leaves)
        for index, original in originals.items():
            given[index] = original if index in self._narrow else original.copy("K")
        return self._launch(given)

    def _write_until_failure(self, failed: Inputs, read_only: Sequence[int]) -> bool:
        """Make the writes that Python would have made. Gives False if the failure is one that no `try` can stop."""
        try:
            rerun, inputs = self._rerun(failed, read_only)
            before = {index: inputs.leaves[index].copy() for index in rerun._trace.written}
            with replaying(self._trace.desk, rerun._trace.desk, inputs):
                results = rerun._launch_on_copies(inputs.leaves, before)
        except Exception:
            return False
        if has_failed := bool(rerun._trace.make_result(results, inputs)):
            writes.carry_out(rerun._trace, results, inputs, before)
        return has_failed

    @compiled_once
    def _checks(self) -> Kernel | None:
        """A kernel that runs only the program's checks, if those are cheap and have no effects."""
        pipeline, traced = self._pipeline, self._trace
        if traced.desk or pipeline.options.debug:
            return None
        source = cached_text("kernel", f"checks {pipeline.description}", lambda: _source_of_checks(pipeline))
        return Kernel(source, traced.faults, None, traced.position, pipeline.options.backend) if source else None


def _source_of_checks(pipeline: Pipeline) -> str:
    """A kernel that only fails as the whole one would. Empty if that could take longer than copying the arrays."""
    traced, whole, build = pipeline.trace, pipeline.parts[0], Builder(pipeline.engine.primitives)
    effect, types = whole.result.args[0], [whole.parameters[index] for index in traced.written]
    rank = max(type.rank for type in types if isinstance(type, Buffer))
    for node in live_nodes(effect):
        depth = node.scope.loop_depth
        if node.op in ("call", *UPDATES) or depth > rank or (depth and is_real(node.type)):
            return ""
    checks = Function(whole.name, whole.parameters, build.pack([effect, build.pack([])]))
    options = pipeline.options._replace(parallel=False)
    return Pipeline(dataclasses.replace(traced, function=checks, written={}), options).source()
