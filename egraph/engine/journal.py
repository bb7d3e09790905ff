"""The record of what an e-graph was given and which rules it ran, so that all of it can be done again.

A replay undoes a round that went past a limit, and finds the rules behind a contradiction. `.egglog()` prints one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from satgrad.egraph.engine.worker import Worker
from satgrad.egraph.facts import Row


@dataclass
class Rounds:
    """A number of rounds of some rule sets. A round applies each rule once, wherever it matches."""

    rulesets: Sequence[str]
    count: int = 0
    is_saturated: bool = False

    def schedule(self, count: int | None = None) -> str:
        steps = " ".join(f"(run {ruleset})" for ruleset in self.rulesets)
        return f"(repeat {self.count if count is None else count} {steps})"


Step = Mapping[str, Sequence[Row]] | str | Rounds  # Facts, a command, or rounds of rules.


def replay(journal: Iterable[Step], worker: Worker) -> None:
    for step in journal:
        if isinstance(step, Rounds):
            worker.run(step.schedule())
        elif isinstance(step, str):
            worker.command(step)
        else:
            worker.load(step)
