"""An egglog e-graph on a thread of its own. This is the only module that imports egglog.

Note [Why a thread]. egglog cannot be interrupted, but it releases the GIL, so whoever waits for it
hears Ctrl-C and can walk away. And egglog 13 lets only the thread that made an e-graph touch it.
"""

from __future__ import annotations

import functools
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
from importlib import import_module, machinery, util
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from satgrad.egraph.facts import Row
from satgrad.rules.compiler import quote, symbol
from satgrad.terms.errors import RuleError

T = TypeVar("T")
Tables = dict[str, list[tuple[Any, ...]]]
_Job = tuple[Callable[[Any], Any], Future[Any]]
_GLANCE = 0.1  # Seconds. On Windows, a wait does not end for a signal.


class Outcome(NamedTuple):
    """What a schedule did."""

    has_changed: bool
    steps: int
    matches: Counter[str]  # By rule.
    sizes: dict[str, int]  # By table.


@functools.cache
def _bindings() -> Any:
    """egglog's extension module. The package around it is not needed, and is slow to import."""
    package = util.find_spec("egglog")
    spec = package and machinery.PathFinder.find_spec("egglog.bindings", package.submodule_search_locations)
    if "egglog" in sys.modules or not spec or not spec.loader:
        return import_module("egglog.bindings")
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(spec.name, None)  # So that the package can still import it.
    return module


class Worker:
    _first_process: int | None = None  # The one in which egglog started its own threads.

    def __init__(self) -> None:
        bindings = _bindings()
        self._is_abandoned = False
        self._error = bindings.EggSmolError
        self._jobs = SimpleQueue[_Job | None]()
        threading.Thread(target=_serve, args=(bindings.EGraph, self._jobs), name="egglog", daemon=True).start()
        # To free an e-graph, egglog 13 waits for one of its threads, and a forked process has none of them.
        Worker._first_process = Worker._first_process or os.getpid()
        self._can_free = Worker._first_process == os.getpid() or hasattr(bindings.EGraph, "num_threads")
        if self._can_free:
            weakref.finalize(self, self._jobs.put, None).atexit = False

    def pop(self) -> bool:
        """Go back to the last `(push)`. False if this worker can be used no more."""
        if self._can_free and not self._is_abandoned:
            self.command("(pop)")
        return self._can_free and not self._is_abandoned

    def command(self, *texts: str) -> None:
        """Many short texts are far quicker than one long one, which egglog 13 copies for each expression in it."""
        self._do(lambda graph: sum(len(_execute(graph, text)) for text in texts))

    def load(self, facts: Mapping[str, Sequence[Row]]) -> None:
        # egglog reads tables from files many times faster than it parses them as text.
        with tempfile.TemporaryDirectory() as folder:
            for relation, rows in facts.items():
                path = Path(folder, relation)
                path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
            self.command(*(f"(input {symbol(name)} {quote(str(Path(folder, name)))})" for name in facts))

    def run(self, schedule: str, deadline: float = math.inf) -> Outcome:
        """Raises TimeoutError at the deadline."""
        return self._do(functools.partial(_run, schedule), deadline)

    def size(self) -> int:
        return self._do(lambda graph: sum(count for _, count in _execute(graph, "(print-size)")[0].sizes))

    def tables(self, names: Sequence[str]) -> Tables:
        """The rows of some tables, each ending with its result. Classes are numbered as they are met."""
        return self._do(functools.partial(_tables, names))

    def _do(self, job: Callable[[Any], T], deadline: float = math.inf) -> T:
        answer = Future[T]()
        self._is_abandoned = True  # Unless the wait ends well.
        self._jobs.put((job, answer))
        while not answer.done():
            try:
                answer.exception(_GLANCE)
            except TimeoutError:
                if time.perf_counter() > deadline:
                    raise
        if isinstance(error := answer.exception(), self._error):
            raise RuleError(f"the rules cannot be run: {error}", "correct or drop the rule in question")
        self._is_abandoned = error is not None
        return answer.result()


def _serve(new_graph: Callable[[], Any], jobs: SimpleQueue[_Job | None]) -> None:
    graph = new_graph()
    for job, answer in iter(jobs.get, None):
        try:
            answer.set_result(job(graph))
        except BaseException as error:
            answer.set_exception(error.with_traceback(None))  # Its frames would take the e-graph to another thread.
        del job, answer


def _execute(graph: Any, text: str) -> list[Any]:
    return list(graph.run_program(*graph.parse_program(text)))


def _run(schedule: str, graph: Any) -> Outcome:
    ran, measured = _execute(graph, f"(run-schedule {schedule}) (print-size)")
    matches = Counter[str]()
    for name, count in ran.report.num_matches_per_rule.items():
        matches[name.partition("#")[0]] += count
    return Outcome(ran.report.updated, len(ran.report.iterations), +matches, dict(measured.sizes))


def _tables(names: Sequence[str], graph: Any) -> Tables:
    classes = dict[Any, int]()
    readers = {"i64": graph.value_to_i64, "f64": graph.value_to_f64, "String": graph.value_to_string}

    def class_number(value: Any) -> int:
        return classes.setdefault(value, len(classes))

    functions, tables = graph.freeze().functions, Tables()
    for name in names:
        table = functions[symbol(name)]
        columns = [readers.get(sort, class_number) for sort in (*table.input_sorts, table.output_sort)]
        tables[name] = [
            tuple(read(value) for read, value in zip(columns, (*row.inputs, row.output), strict=True))
            for row in table.rows
        ]
    return tables
