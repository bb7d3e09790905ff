"""What an e-graph was given and what it ran, so that it can be done again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from satgrad.egraph.engine.worker import Worker
from satgrad.egraph.facts import Row


@dataclass
class Run:
    rulesets: Sequence[str]
    rounds: int = 0
    is_saturated: bool = False

    def schedule(self, rounds: int | None = None) -> str:
        steps = " ".join(f"(run {ruleset})" for ruleset in self.rulesets)
        return f"(repeat {self.rounds if rounds is None else rounds} {steps})"


Step = Mapping[str, Sequence[Row]] | str | Run  # Facts, a command, or rounds of rules.


def replay(journal: Iterable[Step], worker: Worker) -> None:
    for step in journal:
        if isinstance(step, Run):
            worker.run(step.schedule())
        elif isinstance(step, str):
            worker.command(step)
        else:
            worker.load(step)
