"""Turning a trace's maker of results into source text, by running it on stand-ins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from satgrad.cli.literals import Code, Literals
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.outputs import Maker


class _Undecided(Exception):
    """The structure depends on this result, so the maker must be run for both of its values."""


@dataclass(frozen=True)
class _Result(Code):
    truth: bool | None

    def __bool__(self) -> bool:
        if self.truth is None:
            raise _Undecided(self.text)
        return self.truth


def maker_source(make: Maker, count: int, leaves: Sequence[str], containers: Sequence[str], literals: Literals) -> str:
    """An expression over `results`, given the source of the call's leaves and containers."""
    inputs = Inputs()
    inputs.leaves, inputs.containers = list(map(Code, leaves)), list(map(Code, containers))
    results = [f"results[{index}]" for index in range(count)]

    def explore(decided: dict[str, bool]) -> str | None:
        try:
            return literals.of(make(tuple(_Result(text, decided.get(text)) for text in results), inputs))
        except StopIteration:  # No alternative holds, which cannot happen when it runs.
            return None
        except _Undecided as undecided:
            (flag,) = undecided.args
        taken, other = explore(decided | {flag: True}), explore(decided | {flag: False})
        return f"({taken} if {flag} else {other})" if taken and other else taken or other

    return explore({}) or "None"
