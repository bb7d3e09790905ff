"""Speeding up a search for a maximum or a minimum, which seldom finds a new one.

Such a loop is serial. So it is cut into stretches, and a loop that can be vectorised first asks whether any iteration
of a stretch would beat the best value so far. Only then are those iterations run.

    for i in range(n):                  for stretch in stretches(n):
        best = max(best, x[i])    =>        if any(x[i] > best for i in stretch):
                                                for i in stretch: best = max(best, x[i])
"""

from __future__ import annotations

import functools

from satgrad.passes.loops.stretches import Stretches
from satgrad.terms.analysis.recurrences import is_extremum
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.traverse import redirect
from satgrad.terms.types import BOOL

STRETCH = 256


def search_in_stretches(schedule: Schedule, build: Builder) -> bool:
    finals: dict[Node, Node] = {}
    for loop in schedule.loops:
        slots = schedule.slots[loop]
        is_plain = loop.kind is Kind.ASCENDING and not loop.proceed and not loop.control.is_constant
        if is_plain and loop.loop_depth == 1 and loop not in schedule.nesting and any(map(is_extremum, slots)):
            wins = next(filter(is_extremum, slots)).next.args[0]
            triggers = [_trigger(slot) for slot in slots]
            if all(t is wins or (t and s.next.op == "add") for s, t in zip(slots, triggers, strict=True)):
                finals |= _in_stretches(loop, slots, list(dict.fromkeys(filter(None, triggers))), build)
    for old, new in finals.items():
        redirect(old, new)
    return bool(finals)


def _trigger(slot: Slot) -> Node | None:
    """The condition without which an iteration leaves a slot as it is. The slot takes a new value, or counts ties."""
    step = slot.next
    if step.op == "select" and step.args[2] is slot.carry:
        return step.args[0]
    is_count = step.op == "add" and step.args[0] is slot.carry and step.args[1].op == "real"
    return step.args[1].args[0] if is_count and step.args[1].args[0].type is BOOL else None


def _in_stretches(loop: Region, slots: list[Slot], triggers: list[Node], build: Builder) -> dict[Node, Node]:
    stretches = Stretches(loop, slots, STRETCH, build)
    beaten = Slot(stretches.sweep(), build.constant(False), "beaten")
    glance = stretches.iteration(beaten.region, {old.carry: new.carry for old, new in stretches.slots.items()})
    beaten.next = functools.reduce(functools.partial(build, "either"), map(glance.term, triggers), beaten.carry)
    stretches.run(stretches.sweep(build("select", beaten.out, stretches.length, 0)), slots)
    return stretches.finals
