"""Choosing whether a loop of the reverse sweep counts up or down.

The reverse sweep takes each loop's iterations last first. Where they are independent, `ascend` turns the loop upwards,
because the passes that vectorise it expect that. This only reorders sums.

Within a loop that must still count down, an upward nest reads its tape in a sawtooth: a few cache lines forwards, and
then a jump back. That defeats the processor's prefetcher, and can double the time. So once the vectorising passes have
had their turn, `follow_tapes` turns such a nest down again, unless they have tied its iterations together.
"""

from __future__ import annotations

from satgrad.terms.analysis.independence import may_reverse
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind
from satgrad.terms.traverse import first_version


def ascend(schedule: Schedule, build: Builder) -> bool:
    """Turn independent loops upwards. Returns False, since the schedule remains valid."""
    for loop in schedule.loops:
        if loop.kind is Kind.DESCENDING and may_reverse(loop, schedule):
            loop.kind = Kind.ASCENDING
    return False


def follow_tapes(schedule: Schedule, build: Builder) -> bool:
    """Turn downwards each nest that would read a tape in a sawtooth. Returns False, as `ascend` does."""
    for nest in [loop for loop in schedule.loops if loop in schedule.nesting and loop.parent.kind is Kind.DESCENDING]:
        loops = [loop for loop in schedule.loops if nest.encloses(loop)]
        loads = (n for n in schedule.nodes_within(nest) if n.op == "load" and n.scope.loop_depth > nest.loop_depth)
        tapes = (array for load in loads if (array := first_version(load.args[0])).op == "tape")
        is_read = any(not nest.parent.encloses(tape.scope) for tape in tapes)
        if is_read and all(not loop.proceed and may_reverse(loop, schedule) for loop in loops):
            for loop in loops:
                loop.kind = Kind.DESCENDING
    return False
