"""Carrying a kernel's writes out to the caller's objects, and putting those objects back.

A kernel writes float64 arrays in place, and gives all its other writes as results: the new contents of narrower arrays,
lists, dicts, instances and random generators. `transaction.py` decides when these reach the caller.
"""

from __future__ import annotations

import functools
import threading
import zlib
from collections.abc import Callable, Mapping, MutableSequence, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from satgrad.egraph.engine import worker
from satgrad.frontend.boundary.inputs import Inputs, attributes
from satgrad.frontend.boundary.outputs import refill
from satgrad.frontend.boundary.trees import descendants
from satgrad.frontend.core.streams import Stream, counts_calls, words_of
from satgrad.frontend.datamodel.native_types import stored_in
from satgrad.frontend.trace import Trace
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.forks import at_fork

T = TypeVar("T")
CHEAP_COPY = 1 << 16  # Copying an array of so many bytes takes too little time to be worth avoiding.
_REENTRANT = type(threading.RLock())
_FOR_CALLBACKS = [threading.RLock()]
at_fork(after_in_child=lambda: _FOR_CALLBACKS.__setitem__(0, threading.RLock()))


def has_other_threads() -> bool:
    """Whether any thread of the user's runs beside this one."""
    return threading.active_count() > 1 and sum(x.name != worker.THREAD_NAME for x in threading.enumerate()) > 1


def _merge(array: Any, before: Any, final: Any) -> None:
    """Write the elements that have changed. Bits are compared, since NaN is unequal to itself and -0.0 equals 0.0."""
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
    return any(id(x) not in arguments and not counts_calls(x) for x in changed)


def _contents(x: Any) -> Any:
    if isinstance(x, MutableSequence | set):
        return set(x) if isinstance(x, set) else list(x)
    return stored_in(x) if isinstance(x, dict) else attributes(x)


def snapshot(traced: Trace, inputs: Inputs) -> Callable[[], None]:
    """Copy all that a call may write, and give a function that puts it back."""
    arrays = [(array, array.copy()) for array in (inputs.leaves[k] for k in traced.written) if array.flags.writeable]
    containers = [inputs.containers[index] for index in traced.refills]
    contents = list(map(_contents, containers))

    def put_back() -> None:
        for array, before in arrays:
            array[...] = before
            if isinstance(array, Stream):
                array.commit()
        for container, held in zip(containers, contents, strict=True):
            if not isinstance(container, MutableSequence | dict):
                for name in attributes(container).keys() - set(held):
                    object.__delattr__(container, name)
            refill(container, held)

    return put_back


def fingerprint(leaf: Any) -> tuple[Any, ...]:
    """A value that changes when a number or an array does. A checksum takes less time and memory than a copy."""
    array = np.asarray(leaf)
    if array.nbytes <= CHEAP_COPY:
        return array.shape, array.tobytes()
    order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
    flags: Any = ["readonly", "contig"]
    pieces: Any = np.nditer(array, ["external_loop", "buffered"], flags, order=order)
    return array.shape, order, functools.reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0)


class Drawing:
    """A call's hold on the random generators that it draws from, which keeps other threads away from them."""

    def __init__(self, streams: Sequence[Stream], traced: Trace) -> None:
        self._owners, self._trace = [(stream, stream.generator) for stream in streams if stream.generator], traced
        self._locks: list[Any] = sorted([generator.bit_generator.lock for _, generator in self._owners], key=id)
        # A callback that drew from the generator would wait for ever on a lock that is not reentrant.
        if traced.desk and not all(isinstance(lock, _REENTRANT) for lock in self._locks):
            self._locks = _FOR_CALLBACKS[:]

    def during(self, action: Callable[[], T], held: int = 0) -> T:
        """Take the remaining locks, load each generator's state into its stream, and run the action."""
        if held < len(self._locks):
            with self._locks[held]:
                return self.during(action, held + 1)
        for stream, generator in self._owners:
            stream[:] = np.array(words_of(generator), np.uint64)
        return action()

    def require_unused(self) -> None:
        """Refuse a call in which a callback into Python has drawn from one of the generators."""
        if self._trace.desk and any(x.tolist() != words_of(generator) for x, generator in self._owners):
            cause = "Python code drew from a generator while compiled code was drawing from it"
            raise UnsupportedError(cause, "give each its own generator, from `rng.spawn`", self._trace.position)
