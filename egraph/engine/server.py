"""The few operations that satgrad performs on an egglog e-graph. This is the only module that imports egglog.

It is also the script of a helper process (see Note [Why a process]), so it imports nothing of satgrad's.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import import_module, machinery, util
from typing import Any

Tables = dict[str, list[tuple[Any, ...]]]
_POLL_SECONDS = 0.2


@functools.cache
def bindings() -> Any:
    """egglog's extension module. The package around it is not needed, and is slow to import."""
    package = util.find_spec("egglog")
    spec = package and machinery.PathFinder.find_spec("egglog.bindings", package.submodule_search_locations)
    if "egglog" in sys.modules or not spec or not spec.loader:
        return import_module("egglog.bindings")
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(spec.name, None)  # So that the package can still import it.
    return module


class Server:
    """Takes and gives only built-in types, so that it can be in another process."""

    def __init__(self) -> None:
        self._graph = bindings().EGraph()
        self._graphs: dict[str, Any] = {}

    def answer(self, method: str, *args: Any) -> tuple[str | None, Any]:
        """Call a method. Gives None and its result, or egglog's error message and None."""
        try:
            return None, getattr(self, method)(*args)
        except bindings().EggSmolError as error:
            return str(error), None

    def turn_to(self, name: str) -> None:
        """Direct the requests that follow to the e-graph of this name, which starts empty."""
        if name not in self._graphs:
            self._graphs[name] = bindings().EGraph()
        self._graph = self._graphs[name]

    def command(self, texts: Sequence[str]) -> None:
        for text in texts:
            self._execute(text)

    def run(self, schedule: str) -> tuple[bool, int, Counter[str], dict[str, int]]:
        ran, measured = self._execute(f"(run-schedule {schedule}) (print-size)")
        matches = Counter[str]()
        for name, count in ran.report.num_matches_per_rule.items():
            matches[name.partition("#")[0]] += count
        return ran.report.updated, len(ran.report.iterations), +matches, dict(measured.sizes)

    def size(self) -> int:
        return sum(count for _, count in self._execute("(print-size)")[0].sizes)

    def tables(self, symbols: Mapping[str, str]) -> Tables:
        graph, classes = self._graph, dict[Any, int]()
        readers = {"i64": graph.value_to_i64, "f64": graph.value_to_f64, "String": graph.value_to_string}

        def class_number(value: Any) -> int:
            return classes.setdefault(value, len(classes))

        functions, tables = graph.freeze().functions, Tables()
        for name, symbol in symbols.items():
            table = functions[symbol]
            columns = [readers.get(sort, class_number) for sort in (*table.input_sorts, table.output_sort)]
            rows = ((*row.inputs, row.output) for row in table.rows)
            tables[name] = [tuple(read(value) for read, value in zip(columns, row, strict=True)) for row in rows]
        return tables

    def _execute(self, text: str) -> list[Any]:
        return list(self._graph.run_program(*self._graph.parse_program(text)))


def _end_with(owner: int) -> None:
    """End this process when its owner ends.

    A closed connection is not enough to tell: it goes unseen during a round, and the owner's forks hold it open.
    """
    while os.getppid() == owner:
        time.sleep(_POLL_SECONDS)
    os._exit(0)


def _serve_parent() -> None:
    from multiprocessing.connection import Connection

    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    sys.path[:] = sys.argv[2:]
    connection, server = Connection(0), Server()
    with contextlib.suppress(EOFError, OSError):
        connection.send(None)
        while True:
            request = connection.recv()
            try:
                reply: Any = server.answer(*request)
            except BaseException as error:  # Such as a panic, which cannot be pickled.
                reply = RuntimeError(f"{type(error).__name__}: {error}")
            connection.send(reply)
    os._exit(0)


if __name__ == "__main__":
    _serve_parent()
