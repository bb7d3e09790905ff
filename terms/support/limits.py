"""The limits on what is compiled. Each is raised by an environment variable, read whenever the limit is tested."""

from __future__ import annotations

import os
from dataclasses import dataclass

from satgrad.terms.support.errors import LimitError, Position


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str  # What is counted, in the plural.

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        try:
            value = int(text) if text else self.default
        except ValueError:
            value = 0
        if value < 1:
            cause = f"{self.variable} is {text!r}, which is not a positive whole number"
            raise LimitError(cause, f"set it to a number such as {2 * self.default}, or unset it")
        return value

    def error(self, cause: str, remedy: str, position: Position | None = None) -> LimitError:
        return LimitError(
            f"{cause}: the limit is {self.value:,} {self.unit}",
            f"{remedy}, or raise the limit with the environment variable {self.variable}={2 * self.value}",
            position,
        )

    def check(self, amount: int, cause: str, remedy: str, position: Position | None = None) -> None:
        if amount > self.value:
            raise self.error(cause, remedy, position)


# ---- Programs

PROGRAM_SIZE = Limit("SATGRAD_MAX_TERMS", 500_000, "terms")
NESTING = Limit("SATGRAD_MAX_NESTING", 150, "levels")  # Of calls. Python's stack is deepened to match.
_DEEPEST_LOOP, _DEEPEST_BLOCK = 19, 95  # What Python can parse, in a generated kernel.


def check_nesting(loops: int, blocks: int, position: Position | None) -> None:
    if loops > _DEEPEST_LOOP or blocks > _DEEPEST_BLOCK:
        cause = f"more than {_DEEPEST_LOOP} loops or {_DEEPEST_BLOCK} branches are nested here, helpers included"
        remedy = (
            "these are Python's own limits, and cannot be raised. Each `elif`, early `return` and axis of an array"
            " is a level: replace a long chain of tests by a loop over a table"
        )
        raise LimitError(cause, remedy, position)


# ---- Rules and e-graphs

RULE_FILE = Limit("SATGRAD_MAX_RULE_FILE", 200_000, "characters")
GUARD_CASES = Limit("SATGRAD_MAX_GUARD_CASES", 256, "ways")
PRIMITIVE_PARAMETERS = Limit("SATGRAD_MAX_PRIMITIVE_PARAMETERS", 32, "parameters")
PRIMITIVE_SIZE = Limit("SATGRAD_MAX_PRIMITIVE_SIZE", 10_000, "operations")
EGRAPH_ROWS = Limit("SATGRAD_MAX_EGRAPH_ROWS", 500_000, "rows beyond the program's own allowance")
EGRAPH_ROUNDS = Limit("SATGRAD_MAX_EGRAPH_ROUNDS", 5_000, "rounds beyond the program's own allowance")
