"""The statements for a kernel's checks, which stand for the exceptions that Python would raise.

A failed check writes its number into the array `fault`, and returns. An exit in a loop would stop LLVM from vectorising
it, so an innermost loop only notes its first failure, and reports that at its end:

    for i in range(n):                  sound = True
        if not x[i] > 0:                for i in range(n):
            fault[0] = 3        =>          sound &= x[i] > 0
            return None                 if not sound: ...

To go on after a failure is safe, by Note [Every term is total].
"""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.lowering.expressions import Lines, Text, indented, opposite
from satgrad.lowering.ranges import Assumptions, Ranges
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Node, Region
from satgrad.terms.traverse import has_effects


class Checks:
    def __init__(self, ranges: Ranges, failed_result: str, may_postpone: bool) -> None:
        """`may_postpone` tells that no one can see what the function does between a failed check and its report."""
        self.ranges, self.texts, self.schedule = ranges, ranges.texts, ranges.schedule
        self.failed_result, self.may_postpone = failed_result, may_postpone
        # The fault of an external call is its number and the exception's address.
        counts = (len(node.args) - 2 for node in self.schedule.nodes if node.op == "require")
        self.most_numbers = max([2 if has_effects(self.schedule.nodes) else 1, *counts])
        self._postponed: dict[Node, str] = {}  # The statement that notes each, with `{}` for its condition.

    def check(self, node: Node) -> Lines:
        _, condition, *numbers = node.args
        if node in self._postponed:
            yield self._postponed[node].format(self.texts[condition])
        elif condition.is_constant:
            yield from self.failure(self.texts.of(numbers))
        elif node not in self.ranges.assumed.settled:
            yield from self.failing_if(opposite(self.texts[condition]), self.texts.of(numbers))
            self.ranges.passed.add(condition)

    def failure(self, numbers: Sequence[Text | str]) -> Lines:
        """Statements that note a fault and return. Raising would leak every array that the kernel holds."""
        if numbers:
            yield f"{', '.join(f'fault[{index}]' for index in range(len(numbers)))} = {', '.join(map(str, numbers))}"
        yield f"return {self.failed_result}"

    def failing_if(self, condition: str, numbers: Sequence[Text | str]) -> list[str]:
        return [f"if {condition}:", *indented(self.failure(numbers))]

    def postponable(self, loop: Region, assumed: Assumptions) -> list[Node]:
        """The checks that remain in a loop, if all can wait for its end. One whose message has numbers cannot."""
        checks = [node for node in self.schedule.nodes_within(loop) if node.op == "require"]
        checks = [check for check in checks if check not in assumed.settled]
        may_wait = self.may_postpone and all(len(check.args) == 3 for check in checks)
        return checks if may_wait and self.ranges.is_simple(loop) else []

    def postponing(self, checks: Sequence[Node], header: str, iteration: Lines) -> Lines:
        """A loop that notes its first failed check. The lines of `iteration` must not have been generated yet."""
        sites, count = tuple(check.args[2].index for check in checks), len(checks)
        if count == 1:
            sound = self.texts.fresh("sound")
            self._postponed = {checks[0]: f"{sound} &= {{}}"}
            yield from (f"{sound} = True", header, *indented(iteration))
            yield from self.failing_if(f"not {sound}", [str(sites[0])])
        else:
            # A clock numbers every check of every iteration, so the least number that fails is the first failure.
            first, clock = self.texts.fresh("first_fault"), self.texts.fresh("clock")
            for rank, check in enumerate(checks):
                self._postponed[check] = f"{first} = min({first}, select({{}}, {LARGEST_INT}, {clock} + {rank}))"
            yield from (f"{first} = {LARGEST_INT}", f"{clock} = 0", header)
            yield from indented([*iteration, f"{clock} += {count}"])
            yield from self.failing_if(f"{first} != {LARGEST_INT}", [f"{sites}[{first} % {count}]"])
        self._postponed = {}
