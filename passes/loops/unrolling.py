"""Fully unrolling short loops of known length, so that their indices become constants.

That lets `small_arrays.py` replace the arrays that they index by numbers.
"""

from __future__ import annotations

from collections import Counter

from satgrad.passes.iterations import Iteration
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.traverse import redirect

_MOST_ITERATIONS = 4
_MOST_TERMS = 160  # In all the iterations of a loop together.


def unroll(schedule: Schedule, build: Builder) -> bool:
    """Unroll the short innermost loops. Those around them may follow in the next round."""
    sizes = Counter(region for node in schedule.nodes for region in node.scope.outwards())
    known = (x for x in schedule.loops if x.control.is_constant and not x.proceed and x not in schedule.nesting)
    short = [loop for loop in known if loop.control.index <= min(_MOST_ITERATIONS, _MOST_TERMS // sizes[loop])]
    finals = {slot: final for loop in short for slot, final in _unrolled(loop, schedule.slots[loop], build).items()}
    for slot, final in finals.items():
        redirect(slot.out, final)
    return bool(short)


def _unrolled(loop: Region, slots: list[Slot], build: Builder) -> dict[Slot, Node]:
    state = {slot: slot.initial for slot in slots}

    def given(node: Node) -> Node:
        if node.scope is not loop:
            return node
        return state[node.slot] if node.op == "carry" else build.constant(number)

    for number in range(loop.control.index)[:: -1 if loop.kind is Kind.DESCENDING else 1]:  # noqa: B007
        iteration = Iteration(build, loop, loop.parent, given)
        state = {slot: iteration.term(slot.next) for slot in slots}
    return state
