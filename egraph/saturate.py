"""Equality saturation: applying rules to an e-graph, round after round, within limits.

Structural rules must run to their end (`EGraph.saturate`), because a derivative is incomplete until they have.
Identities may stop at any round and still be right (`EGraph.explore`), so they are stopped when the e-graph grows too
large or too slow. Loading rules into egglog takes far longer than most runs do, so each set of rules keeps its e-graph,
and `scratch` lends it out empty. A `Report` records what each run did, for `.stats` and `.explain()`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from satgrad.egraph.engine import clashes
from satgrad.egraph.engine.journal import Rounds, Step, replay
from satgrad.egraph.engine.worker import Outcome, Tables, Worker
from satgrad.egraph.facts import Row
from satgrad.rules.dsl.ruleset import ON_ARRAYS, Engine, Rules
from satgrad.terms.support import limits, progress
from satgrad.terms.support.errors import InternalError, Position
from satgrad.terms.support.forks import at_fork

# Simplification may stop anywhere and still be right. It is allowed this many rounds, and this much growth.
SIMPLIFY_ROUNDS = 16
SIMPLIFY_GROWTH = 20_000
SIMPLIFY_SECONDS = 20.0
# The other phases must finish. Each row that they start with adds this much to their limits.
_ROWS_PER_ROW, _ROUNDS_PER_ROW = 100, 10
_ROUNDS_PER_CALL = 50
_ROUNDS_SHOWN_SINGLY = 200
_RUNS_IN_ONE_EGRAPH = 16  # Fewer runs would not repay the loading of a second e-graph: see `_purpose`.


class Size(NamedTuple):
    """The size of the e-graph after some rounds."""

    phase: str
    iteration: int
    rows: int


class Saved(NamedTuple):
    """A value of a loop that the reverse sweep needs."""

    value: str
    how: str  # "taped", "recomputed" or "shared"
    reason: str
    position: Position | None
    loop: Position | None


@dataclass
class Report:
    """What one run of the e-graph did."""

    stage: str
    function: str
    stop_reason: str = "saturated"
    still_firing: list[str] = field(default_factory=list)  # The rules to blame, if a limit was reached.
    iterations: int = 0
    rows: int = 0
    nodes_before: int = 0
    nodes_after: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    matches: Counter[str] = field(default_factory=Counter)
    growth: list[Size] = field(default_factory=list)
    saved: list[Saved] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class EGraph:
    """The e-graph of one set of rules. Between `begin` and `end` it holds the facts and terms of one run."""

    def __init__(self, rules: Rules) -> None:
        self.lock = threading.Lock()
        self.report = Report("", "")
        self.journal: list[Step] = []
        self.is_watched = False  # Whether to measure each round by itself, for a chart of the growth.
        self._engine = Engine(rules)
        self._worker: Worker | None = None
        self._loaded: dict[
            str, set[tuple[str, str | None]]
        ] = {}  # The parts of rule sets in each of the worker's e-graphs.
        self._rulesets: Collection[str] = ()
        self._runs = itertools.count()

    @property
    def worker(self) -> Worker:
        assert self._worker
        return self._worker

    def begin(self, rulesets: Collection[str]) -> None:
        """Start a run. Rules are slow to load, so each rule set is loaded only when a run first needs it."""
        worker, self._worker = self._worker, None  # So that one that is left half ready is not used again.
        if worker is None:
            worker, self._loaded = Worker(), {}
        worker.turn_to(purpose := _purpose(rulesets, next(self._runs)))
        if purpose not in self._loaded:
            worker.command(*self._engine.schema(), clashes.WATCH)
        loaded, engine = self._loaded.setdefault(purpose, set()), self._engine
        topics = {None, *(each for each in rulesets if each.startswith(ON_ARRAYS))}
        topics |= set() if engine.is_trusted else {ON_ARRAYS}  # A user's rule may bring in an operation on arrays.
        if new := {(ruleset, topic) for ruleset in rulesets for topic in topics} - loaded:
            names = engine.names_in({ruleset for ruleset, _ in new})
            worker.command(*engine.egglog(x for x in names if (engine.entry(x).ruleset, engine.topic_of(x)) in new))
            loaded |= new
        worker.command("(push)")
        self._worker, self._rulesets = worker, rulesets

    def end(self) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.pop():
            self._worker = worker

    def command(self, text: str) -> None:
        self.journal.append(text)
        self.worker.command(text)

    def load(self, facts: Mapping[str, Sequence[Row]]) -> None:
        self.journal.append(facts)
        self.worker.load(facts)
        self.report.rows = self.worker.size()
        self.report.growth.append(Size("facts", self.report.iterations, self.report.rows))

    def tables(self, names: Sequence[str]) -> Tables:
        return self.worker.tables(names)

    def saturate(self, *rulesets: str) -> None:
        """Run rules to their end."""
        report, done, rounds = self.report, Rounds(rulesets), 1
        most_rows = limits.EGRAPH_ROWS.value + _ROWS_PER_ROW * report.rows
        most_rounds = limits.EGRAPH_ROUNDS.value + _ROUNDS_PER_ROW * report.rows
        self.journal.append(done)
        while not done.is_saturated:
            before, outcome = report.rows, self.worker.run(done.schedule(rounds))
            self._record(done, outcome, rulesets[0])
            if report.rows > most_rows or done.count > most_rounds:
                name = self._to_blame(outcome.matches)[0]
                cause = f"the rule `{name}` was still firing after {done.count:,} rounds and {report.rows:,} rows"
                remedy = f"the `{rulesets[0]}` rules must come to an end: give it a guard that makes it stop"
                limit = limits.EGRAPH_ROWS if report.rows > most_rows else limits.EGRAPH_ROUNDS
                raise limit.error(cause, remedy, self._engine.entry(name).position)
            # Rounds are run several at a time only while the e-graph grows slowly.
            is_shown = self.is_watched and done.count < _ROUNDS_SHOWN_SINGLY
            rounds = 1 if is_shown or report.rows > 1.5 * before else min(2 * rounds, _ROUNDS_PER_CALL)
        if self._has_clash():
            error = clashes.contradiction(self._engine, self.journal, list(report.matches))
            raise error or InternalError("the rules have proved two different constants equal")

    def explore(self, *rulesets: str) -> None:
        """Run rules to their end or to a limit, whichever is first, and note which it was."""
        done, recent = Rounds(rulesets), [Counter[str]()]
        self.journal.append(done)
        if reason := self._explore(done, recent):
            self.report.stop_reason, self.report.still_firing = reason, self._to_blame(sum(recent[-2:], Counter()))

    def _explore(self, done: Rounds, recent: list[Counter[str]]) -> str | None:
        """Gives the limit that was reached, if any. A round that goes far past one is undone."""
        report = self.report
        most_rows, deadline = 3 * report.rows + SIMPLIFY_GROWTH, time.perf_counter() + SIMPLIFY_SECONDS
        growth = math.inf  # The factor by which the last round multiplied the rows.
        while done.count < SIMPLIFY_ROUNDS:
            try:
                outcome = self.worker.run(done.schedule(1), deadline)
            except TimeoutError:
                self._start_again()
                names = self._engine.names_in(done.rulesets)
                recent.append(Counter(name for name in names if self._engine.entry(name).is_users))
                return "time limit"
            recent.append(outcome.matches)
            before, rows = report.rows, sum(outcome.sizes.values())
            if rows > most_rows:
                self._start_again()
                return "node limit"
            if outcome.has_changed and self._has_clash():
                journal = [*self.journal, Rounds(done.rulesets, 1)]
                if error := clashes.contradiction(self._engine, journal, list(report.matches + outcome.matches)):
                    raise error
                self._start_again()
                return "rounding limit"
            self._record(done, outcome, "simplify")
            if done.is_saturated:
                return None
            # A round cannot be interrupted, so none is begun if the growth so far predicts that it will be too large.
            is_quickening, growth = rows / before > growth, rows / before
            if rows * growth**2 > 10 * most_rows or (is_quickening and rows * growth > most_rows):
                return "node limit"
            if time.perf_counter() > deadline:
                return "time limit"
        return "iteration limit"

    def _record(self, done: Rounds, outcome: Outcome, phase: str) -> None:
        report, rounds = self.report, max(outcome.steps // len(done.rulesets), 1)
        done.count, done.is_saturated = done.count + rounds, not outcome.has_changed
        report.iterations, report.rows = report.iterations + rounds, sum(outcome.sizes.values())
        report.matches += outcome.matches
        report.growth.append(Size(phase, report.iterations, report.rows))

    def _has_clash(self) -> bool:
        return bool(self.worker.run(clashes.SCHEDULE).sizes[clashes.TABLE])

    def _start_again(self) -> None:
        """Go back to the last round that was recorded."""
        self.end()
        self.begin(self._rulesets)
        replay(self.journal, self.worker)

    def _to_blame(self, matches: Counter[str]) -> list[str]:
        """The busiest rules. The built-in ones come to an end by themselves, so a user's are named if any fired."""
        busiest = [name for name, _ in matches.most_common()]
        return ([name for name in busiest if self._engine.entry(name).is_users] or busiest)[:5]


def _purpose(rulesets: Collection[str], runs: int) -> str:
    """Which of a worker's e-graphs a run should use.

    Each run begins with `(push)`, which copies every rule that is loaded. So a busy process keeps the two large
    families of rules in separate e-graphs.
    """
    if "derivatives" in rulesets or runs < _RUNS_IN_ONE_EGRAPH:
        return "derivatives"
    return "optimisers" if "ranges" in rulesets else "the rest"


@functools.lru_cache(maxsize=8)
def _loaded(rules: Rules) -> EGraph:
    return EGraph(rules)


at_fork(after_in_child=_loaded.cache_clear)  # The workers' threads are not copied.


@contextlib.contextmanager
def scratch(rules: Rules, report: Report, *rulesets: str, journal: list[Step] | None = None) -> Iterator[EGraph]:
    """An e-graph that holds these rule sets and no facts. Rules are loaded once per process.

    All that is done with it is written in the journal, if one is given.
    """
    graph = _loaded(rules)
    with graph.lock, progress.stage(f"running the {report.stage} rules on {report.function}"):
        graph.report, graph.journal, graph.is_watched = report, [] if journal is None else journal, journal is not None
        graph.begin(rulesets)
        try:
            yield graph
        finally:
            graph.journal = []
            graph.end()
