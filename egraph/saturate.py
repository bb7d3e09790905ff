"""Running rules in egglog, under limits. This is the only module that imports it."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from satgrad.egraph.facts import Row
from satgrad.rules.compiler import quote, symbol
from satgrad.rules.ruleset import Engine, Rules
from satgrad.terms.errors import LimitError, RuleError

# Simplification may stop anywhere and still be right. It is allowed this many rounds, and this much growth.
SIMPLIFY_ROUNDS = 16
SIMPLIFY_GROWTH = 20_000
SIMPLIFY_SECONDS = 20.0
# The other phases must finish; only a rule that grows without end takes them past these.
MOST_ROWS = 20_000_000
MOST_ROUNDS = 1_000_000
_ROUNDS_PER_CALL = 50  # Ctrl-C is heard only between calls.

Tables = dict[str, list[tuple[Any, ...]]]


@dataclass
class Report:
    """What one trip through the e-graph did."""

    stage: str
    function: str
    stop_reason: str = "saturated"
    iterations: int = 0
    rows: int = 0
    nodes_before: int = 0
    nodes_after: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    matches: Counter[str] = field(default_factory=Counter)
    taped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class EGraph:
    def __init__(self, rules: Rules) -> None:
        from egglog import bindings  # Slow to import, and not needed when a kernel is cached.

        self._error = bindings.EggSmolError
        self._graph = bindings.EGraph()
        self.lock = threading.Lock()
        self.report = Report("", "")
        self._engine, self._loaded = Engine(rules), set[str]()
        self.command("\n".join(self._engine.schema()))

    def learn(self, rulesets: Collection[str]) -> None:
        """Rules are slow to load, so each set waits until it is first needed."""
        self.command("\n".join(self._engine.egglog(set(rulesets) - self._loaded)))
        self._loaded.update(rulesets)

    def command(self, text: str) -> list[Any]:
        try:
            return list(self._graph.run_program(*self._graph.parse_program(text)))
        except self._error as error:
            raise RuleError(f"the rules cannot be run: {error}", "correct or drop the rule in question") from None

    def load(self, facts: Mapping[str, Sequence[Row]]) -> None:
        # egglog reads tables from files many times faster than it parses them as text.
        with tempfile.TemporaryDirectory() as folder:
            for relation, rows in facts.items():
                path = Path(folder, relation)
                path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
            self.command("".join(f"(input {symbol(name)} {quote(str(Path(folder, name)))})" for name in facts))

    def size(self) -> int:
        self.report.rows = sum(count for _, count in self.command("(print-size)")[0].sizes)
        return self.report.rows

    def _run(self, rulesets: Sequence[str], rounds: int) -> bool:
        """Whether anything changed."""
        steps = " ".join(f"(run {ruleset})" for ruleset in rulesets)
        outcome = self.command(f"(run-schedule (repeat {rounds} {steps}))")[0].report
        self.report.iterations += len(outcome.iterations) // len(rulesets)
        for name, count in outcome.num_matches_per_rule.items():
            if count:
                self.report.matches[name.partition("#")[0]] += count
        return bool(outcome.updated)

    def saturate(self, *rulesets: str) -> None:
        """Run rules to their end."""
        rounds = 1
        while self._run(rulesets, rounds):
            rounds = min(2 * rounds, _ROUNDS_PER_CALL)
            if self.size() > MOST_ROWS or self.report.iterations > MOST_ROUNDS:
                busiest = self.report.matches.most_common(1)[0][0]
                cause = f"the `{rulesets[0]}` rules did not finish within {MOST_ROWS:,} rows and {MOST_ROUNDS:,} rounds"
                raise LimitError(cause, f"look at the rule `{busiest}`, or compile a smaller function")

    def explore(self, *rulesets: str) -> None:
        """Run rules to their end or to a limit, whichever is first, and note which it was."""
        most_rows = 3 * self.size() + SIMPLIFY_GROWTH
        deadline = time.perf_counter() + SIMPLIFY_SECONDS
        for _ in range(SIMPLIFY_ROUNDS):
            if not self._run(rulesets, 1):
                return
            if self.size() > most_rows:
                self.report.stop_reason = "node limit"
                return
            if time.perf_counter() > deadline:
                self.report.stop_reason = "time limit"
                return
        self.report.stop_reason = "iteration limit"

    def tables(self, names: Sequence[str]) -> Tables:
        """The rows of some tables, each ending with its result. Classes are numbered as they are met."""
        graph, classes = self._graph, dict[Any, int]()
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


@functools.lru_cache(maxsize=8)
def _loaded(rules: Rules) -> EGraph:
    return EGraph(rules)


@contextlib.contextmanager
def scratch(rules: Rules, report: Report, *rulesets: str) -> Iterator[EGraph]:
    """An e-graph that holds these rule sets and no facts. Rules are loaded once per process."""
    graph = _loaded(rules)
    with graph.lock:
        graph.report = report
        graph.learn(rulesets)
        graph.command("(push)")
        try:
            yield graph
            graph.size()
        finally:
            graph.command("(pop)")
