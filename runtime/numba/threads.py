"""Running the chunks of a loop on threads, on the Numba back end. See Note [Chunks].

They are Python's threads, which run without the GIL and last for one loop. Numba's own pools are not used, since one
of them ends the process after a fork, and another when two threads call it at once.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numba
import numpy as np

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.numba.failures import attempt, fault_in
from satgrad.runtime.numba.guards import context_of
from satgrad.runtime.numba.python_calls import in_python
from satgrad.runtime.system import frames
from satgrad.runtime.system.interpreter import kept, taken_back
from satgrad.runtime.system.raw import data_address, fetch_add, words
from satgrad.runtime.text.syntax import statement_at

_NEXT, _COUNT, _STOP = range(3)  # The words that the threads share. NEXT is the first chunk that none has taken.
_SECONDS_ASLEEP = 0.05
WorkerFor = Callable[[int, Sequence[Any]], Callable[..., Any]]  # The machine code for a loop's number and arguments.


@jitable
def _next_chunk(queue: Any, fault: Any) -> Any:
    """Take a chunk, or give -1 if none is left. The context notes it, in case it fails."""
    chunk = words(context_of(fault))[frames.CHUNK] = fetch_add(data_address(queue) + 8 * _NEXT, 1)
    return chunk if chunk < queue[_COUNT] else -1


@jitable
def _has_failed_on_threads(launch: Any, loop: int, count: int, fault: Any, shared: tuple[Any, ...]) -> bool:
    frame = numba.carray(words(context_of(fault)), frames.CONTEXT_WORDS + len(fault))
    launch(loop, count, frame, shared)
    return bool(frame[frames.STATUS])


def functions(worker_for: WorkerFor) -> dict[str, Any]:
    """What the statements of this file call, by name."""
    launch = in_python(functools.partial(_launch, worker_for))
    return {"_launch": launch, "_next_chunk": _next_chunk, "_has_failed_on_threads": _has_failed_on_threads}


def as_worker(function: ast.FunctionDef) -> None:
    """Turn the function for one chunk into one that takes chunks from a queue until none is left, in place."""
    parameter, (*body, ending) = function.args.args[0], function.body
    text = "while True:\n    chunk = _next_chunk(_queue, fault)\n    if chunk < 0: break"
    loop = statement_at(function.lineno, text, chunk=parameter.arg)
    loop.body += body
    parameter.arg, function.body = "_queue", [loop, ending]


def launching(loop: int, count: ast.expr, shared: Sequence[str]) -> ast.stmt:
    """The statement that stands for a loop, given its number."""
    variables = ast.Tuple([ast.Name(name, ast.Load()) for name in shared], ast.Load())
    text = f"if _has_failed_on_threads(_launch, {loop}, count, fault, shared): return None"
    statement: ast.stmt = statement_at(1, text, count=count, shared=variables)
    return statement


def _wanted_threads() -> int:
    if setting := re.match(r"\s*0*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", "")):
        return int(setting[1])
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _launch(worker_for: WorkerFor, loop: int, count: int, frame: Any, shared: tuple[Any, ...]) -> None:
    """Run a loop's chunks. The frame gets the failure of the first that fails, as it would in a serial loop."""
    queue, count_of_threads = np.array([0, count, 0], np.int64), min(_wanted_threads(), count)
    first, *others = own_frames = np.tile(frame, (count_of_threads, 1))
    own_frames[1:, [frames.STACK_START, frames.STACK_LIMIT, frames.HEARS_SIGNALS]] = 0
    own_frames[:, frames.STOP] = queue[_STOP:].ctypes.data

    def serve(own: Any) -> None:
        if attempt(work, own, (queue, fault_in(own), *shared)) is None:
            queue[_COUNT] = min(queue[_COUNT], own[frames.CHUNK])  # The chunks after a failure need not run.

    with ThreadPoolExecutor(count_of_threads) as pool:
        try:
            work = worker_for(loop, [queue, fault_in(frame), *shared])
            running = []
            with contextlib.suppress(RuntimeError):  # The others take over from a thread that cannot be started.
                for own in others:
                    running.append(pool.submit(serve, own))
            serve(first)
            if first[frames.EXCEPTION]:
                raise taken_back(int(first[frames.EXCEPTION]))
            while wait(running, _SECONDS_ASLEEP).not_done:
                pass  # A signal that another thread receives does not end a wait, so each wait is short.
            for thread in running:
                thread.result()
        except BaseException as error:
            queue[[_COUNT, _STOP]] = 0, 1
            frame[[frames.STATUS, frames.EXCEPTION]] = frames.INTERRUPTED, kept(error)
            return
    frame[frames.LAST_CHECK] = first[frames.LAST_CHECK]
    if failed := [own for own in own_frames if own[frames.STATUS]]:
        frame[:] = min(failed, key=lambda own: own[frames.CHUNK])
