"""An egglog e-graph on a thread of its own. A `Worker` passes each request to a `Server` there, and waits for it.

Note [Why a thread]. egglog cannot be interrupted, but it releases the GIL, so whoever waits for it
hears Ctrl-C and can walk away. And egglog 13 lets only the thread that made an e-graph touch it.

Note [Why a process]. egglog 13 starts its threads once, when it is loaded, and waits for them whenever it frees or
pops an e-graph. A process forked after that has none of them, so its e-graphs live in helper processes.
"""

from __future__ import annotations

import contextlib
import math
import os
import sys
import tempfile
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from satgrad.egraph.engine import server
from satgrad.egraph.engine.server import Server, bindings
from satgrad.egraph.engine.server import Tables as Tables
from satgrad.egraph.facts import Row, fact_text
from satgrad.rules.dsl.compiler import quote, symbol
from satgrad.terms.support.errors import RuleError
from satgrad.terms.support.forks import at_fork

_Job = tuple[tuple[Any, ...], Future[tuple[str | None, Any]]]
THREAD_NAME = "egglog"
_POLL_SECONDS = 0.1  # Waits are short, because on Windows a signal does not end one.
# If egglog was loaded before this module, the process may have forked since then without `_note_fork` seeing it.
_may_lack_threads = hasattr(os, "fork") and "egglog.bindings" in sys.modules


def _note_fork() -> None:
    global _may_lack_threads
    _may_lack_threads = "egglog.bindings" in sys.modules or bindings.cache_info().currsize > 0


at_fork(after_in_child=_note_fork)


class Outcome(NamedTuple):
    """What a schedule did."""

    has_changed: bool
    steps: int
    matches: Counter[str]  # By rule.
    sizes: dict[str, int]  # By table.


class _Helper:
    """A server in another process. It is started by `subprocess`, since a pool's workers may not start a `Process`."""

    def __init__(self) -> None:
        from multiprocessing import Pipe
        from subprocess import DEVNULL, Popen

        self._connection, pipe = Pipe()
        self._owner = os.getpid()
        command = [sys.executable, "-P", server.__file__, str(self._owner), *map(str, sys.path)]
        with pipe:  # In a session of its own, it is out of Ctrl-C's reach.
            self._process = Popen(command, stdin=pipe.fileno(), stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
        try:
            self._connection.recv()
        except BaseException:
            self.end()
            raise

    def answer(self, *request: Any) -> Any:
        self._connection.send(request)
        if isinstance(reply := self._connection.recv(), Exception):
            raise reply
        return reply

    def end(self) -> None:
        if os.getpid() == self._owner:
            self._process.kill()
        self._process.wait()


class Worker:
    """If a wait is cut short, by Ctrl-C or a deadline, the worker is abandoned with its e-graph."""

    def __init__(self) -> None:
        self._is_abandoned = False
        self._jobs = SimpleQueue[_Job | None]()
        self._can_free = hasattr(bindings().EGraph, "num_threads") or not _may_lack_threads
        helper = None
        # A program that embeds Python may have no interpreter to start. Its e-graphs are then never freed.
        if not self._can_free and "python" in Path(sys.executable or "").name.lower():
            with contextlib.suppress(OSError, EOFError):
                helper, self._can_free = _Helper(), True
                weakref.finalize(self, helper.end)
        arguments = (lambda: helper or Server()), self._jobs
        threading.Thread(target=_serve, args=arguments, name=THREAD_NAME, daemon=True).start()
        if self._can_free:
            weakref.finalize(self, self._jobs.put, None).atexit = False

    def pop(self) -> bool:
        """Go back to the last `(push)`. False if this worker can be used no more."""
        if self._can_free and not self._is_abandoned:
            self.command("(pop)")
        return self._can_free and not self._is_abandoned

    def turn_to(self, name: str) -> None:
        self._do("turn_to", name)

    def command(self, *texts: str) -> None:
        """Many short texts are far quicker than one long one, which egglog 13 copies for each expression in it."""
        self._do("command", texts)

    def load(self, facts: Mapping[str, Sequence[Row]]) -> None:
        with contextlib.ExitStack() as stack:
            try:  # egglog reads tables from files many times faster than it parses them as text.
                folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                texts = [_as_file(Path(folder, name), rows) for name, rows in facts.items()]
            except OSError:
                texts = [fact_text(name, row) for name, rows in facts.items() for row in rows]
            self.command(*texts)

    def run(self, schedule: str, deadline: float = math.inf) -> Outcome:
        """Raises TimeoutError at the deadline."""
        return Outcome(*self._do("run", schedule, deadline=deadline))

    def size(self) -> int:
        return int(self._do("size"))

    def tables(self, names: Sequence[str]) -> Tables:
        """The rows of some tables, each ending with its result. Classes are numbered as they are met."""
        return Tables(self._do("tables", {name: symbol(name) for name in names}))

    def _do(self, *request: Any, deadline: float = math.inf) -> Any:
        answer = Future[tuple[str | None, Any]]()
        self._is_abandoned = True  # It stays so unless the wait ends with a result.
        self._jobs.put((request, answer))
        while not answer.done():
            try:
                answer.exception(_POLL_SECONDS)
            except TimeoutError:
                if time.perf_counter() > deadline:
                    raise
        objection, result = answer.result()
        if objection is not None:
            raise RuleError(f"the rules cannot be run: {objection}", "correct or drop the rule in question")
        self._is_abandoned = False
        return result


def _serve(new_server: Callable[[], Server | _Helper], jobs: SimpleQueue[_Job | None]) -> None:
    served = None
    for request, answer in iter(jobs.get, None):
        try:
            served = served or new_server()  # Here, so that a failure reaches whoever waits.
            answer.set_result(served.answer(*request))
        except BaseException as error:
            answer.set_exception(error.with_traceback(None))  # Its frames would take the e-graph to another thread.
        del request, answer


def _as_file(path: Path, rows: Sequence[Row]) -> str:
    """Write the rows to a file named after their relation, and give the command that reads it."""
    if not str(path).isprintable():
        raise OSError(f"egglog cannot be told of {path!r}")
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return f"(input {symbol(path.name)} {quote(str(path))})"
