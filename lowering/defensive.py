"""Eliminating bounds checks in a kernel whose overflow checks may be gone. See Note [Defensive kernels].

Integers wrap around here, as they do in terms. So a proof may not look into a sum or a product, and an index that is in
range at both ends of a loop may have gone all the way round in between. It has not if both its step and the loop's
count are small, which the test ahead of the loop therefore includes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from satgrad.lowering.expressions import Text, Texts, call, negated
from satgrad.lowering.ranges import Assumptions, Ranges
from satgrad.terms.analysis.bounds import SMALL, Prover
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Region


class DefensiveRanges(Ranges):
    def __init__(self, schedule: Schedule, build: Builder, texts: Texts) -> None:
        super().__init__(schedule, build, texts)
        self.index_prover = Prover(may_overflow=True)

    def operation(self, node: Node, args: Sequence[Text], vectorised: Collection[str] = ()) -> Text:
        """Numba tells LLVM that `+` does not overflow, from which LLVM could conclude that a guard is needless."""
        if node.op == "isub":
            return call("wrapping_sum", args[0], negated(args[1]))
        if node.op in ("iadd", "imul"):
            return call("wrapping_sum" if node.op == "iadd" else "wrapping_product", *args)
        return super().operation(node, args, vectorised)

    def test(self, loop: Region, assumed: Assumptions) -> str:
        tests = [super().test(loop, assumed)]
        for index in [*(i for i, _ in assumed.indices), *(i for i, _, _ in assumed.subscripts)]:
            if index.op == "counter" or self.is_outside(index, loop):
                continue
            tests.append(f"within({self.texts[loop.control]}, {SMALL})")
            moving = (item for item in self.prover.linear(index).terms.items() if not self.is_outside(item[0], loop))
            if not all(term.op == "counter" and abs(step) < SMALL for term, step in moving):
                first, second = (self.at(index, Text(counter), loop, assumed) for counter in "01")
                step = call("wrapping_sum", second, negated(first))
                tests.append(f"within(wrapping_sum({step}, {SMALL}), {2 * SMALL})")
        return " & ".join(dict.fromkeys(tests))
