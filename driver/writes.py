"""Carrying a kernel's writes out to the caller's objects, and undoing those of a kernel that failed.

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
import os
import threading
from collections.abc import Callable, Mapping, MutableSequence, Sequence
from typing import Any, TypeVar

import numpy as np

from satgrad.driver.pipeline import Pipeline
from satgrad.driver.structures import descendants
from satgrad.egraph.engine import worker
from satgrad.frontend.boundary.inputs import Inputs, attributes
from satgrad.frontend.boundary.outputs import refill
from satgrad.frontend.core.streams import Stream, counts_prints, words_of
from satgrad.frontend.trace import Trace
from satgrad.terms.builder import Builder
from satgrad.terms.operations import UPDATES
from satgrad.terms.program import Function
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.traverse import live_nodes
from satgrad.terms.types import Buffer, is_real

T = TypeVar("T")
CHEAP_COPY = 1 << 16  # In bytes.
BYTES_PER_SECOND = 1e10  # Of a copy, roughly.
_REENTRANT = type(threading.RLock())
_FOR_CALLBACKS = [threading.RLock()]
os.register_at_fork(after_in_child=lambda: _FOR_CALLBACKS.__setitem__(0, threading.RLock()))


def has_other_threads() -> bool:
    return threading.active_count() > 1 and sum(x.name != worker.THREAD_NAME for x in threading.enumerate()) > 1


def _merge(array: Any, before: Any, final: Any) -> None:
    """Bits are compared, since a NaN is unequal to itself and the two zeros are equal."""
    final, bits = final.astype(array.dtype, copy=False), f"u{array.itemsize}"
    np.copyto(array, final, where=final.view(bits) != before.view(bits))


def carry_out(traced: Trace, results: Sequence[Any], inputs: Inputs, before: Mapping[int, Any]) -> None:
    """Give the caller's arrays, generators and containers what the kernel left in them.

    Of the leaves that `before` has copies of, only what differs is written. See Note [Writes beside other threads].
    """
    leaves = inputs.leaves
    fresh = [(inputs.containers[index], make(results, inputs)) for index, make in traced.refills.items()]
    for index, place in traced.written.items():
        array, final = leaves[index], results[place]
        if final is not array and array.flags.writeable:
            if index in before:
                _merge(array, before[index], final)
            else:
                array[...] = final
        if isinstance(array, Stream):
            array.commit()
    for container, contents in fresh:
        refill(container, contents)


def writes_outside(traced: Trace, inputs: Inputs) -> bool:
    """Whether the call changes anything but its arguments."""
    if not traced.has_writes:
        return False
    changed = [*(inputs.leaves[k] for k in traced.written), *(inputs.containers[k] for k in traced.refills)]
    arguments = set(map(id, descendants(inputs.call[1:])))
    return any(id(x) not in arguments and not counts_prints(x) for x in changed)


def saved(traced: Trace, inputs: Inputs) -> Callable[[], None]:
    """What puts back all that a call may write."""
    arrays = [(array, array.copy()) for array in (inputs.leaves[k] for k in traced.written) if array.flags.writeable]
    containers = [inputs.containers[index] for index in traced.refills]
    contents = [
        list(x) if isinstance(x, MutableSequence) else dict(x) if isinstance(x, dict) else attributes(x)
        for x in containers
    ]

    def put_back() -> None:
        for array, before in arrays:
            array[...] = before
            if isinstance(array, Stream):
                array.commit()
        for container, held in zip(containers, contents, strict=True):
            for name in (
                () if isinstance(container, MutableSequence | dict) else attributes(container).keys() - set(held)
            ):
                object.__delattr__(container, name)
            refill(container, held)

    return put_back


class Drawing:
    """Keeps other threads from the generators of some streams, whose state it reads afresh."""

    def __init__(self, streams: Sequence[Stream], traced: Trace) -> None:
        self._owners, self._trace = [(stream, stream.generator) for stream in streams if stream.generator], traced
        self._locks: list[Any] = sorted([generator.bit_generator.lock for _, generator in self._owners], key=id)
        # A callback that drew from the generator would wait for ever on a lock that is not reentrant.
        if traced.calls_back and not all(isinstance(lock, _REENTRANT) for lock in self._locks):
            self._locks = _FOR_CALLBACKS[:]

    def during(self, action: Callable[[], T], held: int = 0) -> T:
        if held < len(self._locks):
            with self._locks[held]:
                return self.during(action, held + 1)
        for stream, generator in self._owners:
            stream[:] = np.array(words_of(generator), np.uint64)
        return action()

    def require_unused(self) -> None:
        if self._trace.calls_back and any(x.tolist() != words_of(generator) for x, generator in self._owners):
            cause = "Python code drew from a generator while compiled code was drawing from it"
            raise UnsupportedError(cause, "give each its own generator, from `rng.spawn`", self._trace.position)


def source_of_checks(pipeline: Pipeline) -> str:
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
