"""Running the chunks of a loop on threads, on the Numba back end. See Note [Chunks].

They are Python's threads, which run without the GIL and last for one loop. Numba's own pools are not used, since one
of them ends the process after a fork, and another when two threads call it at once.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.library.callbacks import RAISED
from satgrad.runtime.numba.guards import context_of
from satgrad.runtime.system import frames
from satgrad.runtime.system.interpreter import kept, taken_back
from satgrad.runtime.system.raw import address_of, fetch_add, words
from satgrad.runtime.text.syntax import statement_at
from satgrad.terms.addresses import python_function_at

_NEXT, _COUNT, _STOP = range(3)  # The words that the threads share. NEXT is the first chunk that none has taken.
_SECONDS_ASLEEP = 0.05


@jitable
def _next_chunk(queue: Any, fault: Any) -> Any:
    """Take a chunk, or give -1 if none is left. The context notes it, in case it fails."""
    chunk = words(context_of(fault))[frames.CHUNK] = fetch_add(address_of(queue) + 8 * _NEXT, 1)
    return chunk if chunk < queue[_COUNT] else -1


@jitable
def _has_failed_on_threads(loop: int, count: int, fault: Any, shared: tuple[Any, ...]) -> bool:
    context = context_of(fault)
    frame = numba.carray(words(context), frames.CONTEXT_WORDS + len(fault))
    with numba.objmode():
        _launch(loop, count, frame, shared)
    return bool(fault[0] >= 0)


FUNCTIONS = {function.__name__: function for function in (_next_chunk, _has_failed_on_threads)}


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
    text = f"if _has_failed_on_threads({loop}, count, fault, shared): return None"
    statement: ast.stmt = statement_at(1, text, count=count, shared=variables)
    return statement


def _wanted_threads() -> int:
    if setting := re.match(r"\s*0*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", "")):
        return int(setting[1])
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _launch(loop: int, count: int, frame: Any, shared: tuple[Any, ...]) -> None:
    """Run a loop's chunks. The frame gets the failure of the first that fails, as it would in a serial loop."""
    queue, own_frames = np.array([0, count, 0], np.int64), list[Any]()
    threads: list[threading.Thread] = []

    def new_frame() -> Any:
        own_frames.append(own := frame.copy())
        own[[frames.STACK_START, frames.STACK_LIMIT, frames.HEARS_SIGNALS]] = 0
        own[frames.STOP] = queue[_STOP:].ctypes.data
        return own

    def serve(own: Any) -> None:
        fault = own[frames.CONTEXT_WORDS :].view(np.float64)
        try:
            work(queue, fault, *shared)
        except (MemoryError, OverflowError) as error:  # From a routine of linear algebra.
            fault[:2] = RAISED, kept(error)
        if fault[0] >= 0:
            queue[_COUNT] = min(queue[_COUNT], own[frames.CHUNK])  # The chunks after a failure need not run.

    (first := new_frame())[frames.HEARS_SIGNALS] = frame[frames.HEARS_SIGNALS]
    try:
        work = python_function_at(int(frame[frames.LAUNCHER]))(loop, [queue, np.empty(0), *shared])
        with contextlib.suppress(RuntimeError):  # The others take over from a thread that cannot be started.
            for _ in range(1, min(_wanted_threads(), count)):
                (thread := threading.Thread(target=serve, args=[new_frame()])).start()
                threads.append(thread)
        serve(first)
        if first[frames.EXCEPTION]:
            raise taken_back(int(first[frames.EXCEPTION]))
        for thread in threads:
            while thread.is_alive():
                thread.join(_SECONDS_ASLEEP)  # A signal that another thread receives does not end a wait.
    except BaseException as error:
        queue[[_COUNT, _STOP]] = 0, 1
        for thread in threads:
            thread.join()
        frame[[frames.STATUS, frames.EXCEPTION, frames.CONTEXT_WORDS]] = frames.INTERRUPTED, kept(error), 0
        return
    frame[frames.LAST_CHECK] = first[frames.LAST_CHECK]
    if failed := [own for own in own_frames if own[frames.CONTEXT_WORDS :].view(np.float64)[0] >= 0]:
        frame[:] = min(failed, key=lambda own: own[frames.CHUNK])
