"""Taking the costly terms of a sum out of a recurrence, into a loop that can be vectorised.

A likelihood often takes a logarithm of the state at each step, which no later step needs. The recurrence runs ahead
for a stretch and notes the numbers that the sums need, and a second loop then does the sums.

    for i in range(n):                  for stretch in stretches(n):
        total += log(h)           =>        for i in stretch: noted[i] = h; h = a + b * h
        h = a + b * h                       for i in stretch: total += log(noted[i])
"""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.passes.loops.stretches import Stretches
from satgrad.terms.analysis.independence import Sharing, sharing
from satgrad.terms.analysis.reductions import is_sum
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.costs import COSTLY, cost_of
from satgrad.terms.nests import carried
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.traverse import has_effects, prerequisites, reached, redirect
from satgrad.terms.types import INT, NUMBERS, is_real

STRETCH = 128
_LEAST_COST = 3 * COSTLY  # Anything cheaper is done while the recurrence waits for its own result.
_COST_PER_NOTE = 3.0


def split_off_sums(schedule: Schedule, build: Builder) -> bool:
    finals: dict[Node, Node] = {}
    for loop in (loop for loop in schedule.loops if _is_long_recurrence(loop, schedule)):
        sums = [slot for slot in schedule.slots[loop] if _may_wait(slot, schedule)]
        needed = _needed([slot for slot in schedule.slots[loop] if slot not in sums], sums, schedule, loop)
        operands = {node: node.args for node in schedule.nodes if node.scope is loop and node not in needed}
        later = reached((slot.next for slot in sums), operands)
        terms = [node for node in schedule.nodes if node in later and node.scope is loop]
        noted = [node for node in terms if node in needed]
        gain = sum(_gain(node, build.primitives) for node in terms if node not in needed)
        if gain >= max(_LEAST_COST, _COST_PER_NOTE * len(noted)):
            finals |= _split(loop, schedule.slots[loop], sums, noted, build)
    for old, new in finals.items():
        redirect(old, new)
    return bool(finals)


def _is_long_recurrence(loop: Region, schedule: Schedule) -> bool:
    is_short = loop.control.is_constant and loop.control.index < STRETCH
    if loop.kind is not Kind.ASCENDING or loop.proceed or loop.loop_depth > 1 or loop in schedule.nesting or is_short:
        return False
    reals = (slot for slot in schedule.slots[loop] if is_real(slot.carry.type))
    return any(sharing(slot, schedule) is Sharing.CHAIN for slot in reals) and not has_effects(schedule.within(loop))


def _may_wait(slot: Slot, schedule: Schedule) -> bool:
    """Whether it is a sum whose running total passes through no branch."""
    partial_sums = reached([slot.carry], schedule.users) - {slot.next}
    return is_sum(slot, schedule) and not any(map(schedule.feeds.get, partial_sums))


def _needed(state: Sequence[Slot], sums: Sequence[Slot], schedule: Schedule, loop: Region) -> set[Node]:
    """The terms that stay with the recurrence: those that it needs, and those that are more than arithmetic."""

    def operands(node: Node) -> list[Node]:
        return [x for x in prerequisites(node) if loop.encloses(x.scope)]

    def is_arithmetic(node: Node) -> bool:
        return node.op != "out" and all(x.type in NUMBERS for x in (node, *operands(node)))

    totals = {slot.carry for slot in sums}
    others = (node for node in schedule.nodes if node.scope is loop and not is_arithmetic(node))
    kept = reached([*(x for slot in state for x in (slot.carry, slot.next)), *others], operands) - totals

    def follows_counter(node: Node) -> bool:
        is_index = node.type is INT and node.op in ("iadd", "isub", "imul")
        return node.op == "counter" or (is_index and all(x.op == "counter" for x in operands(node)))

    return {node for node in kept if loop.encloses(node.scope) and not follows_counter(node)}


def _gain(node: Node, primitives: Primitives) -> float:
    """The cost of a term that is worth vectorising. SciPy's functions take one number at a time wherever they are."""
    if node.op in CORE or node.op not in primitives or (primitives[node.op].host or "").startswith("scipy"):
        return 0.0
    return cost if (cost := cost_of(node.op, primitives)) > COSTLY else 0.0


def _split(
    loop: Region, slots: Sequence[Slot], sums: Sequence[Slot], noted: Sequence[Node], build: Builder
) -> dict[Node, Node]:
    stretches = Stretches(loop, slots, STRETCH, build)
    ahead = stretches.sweep()
    step = stretches.run(ahead, [slot for slot in slots if slot not in sums])

    def notes(node: Node) -> Node:
        blank, value = build.blank(stretches.region, node, [STRETCH], "noted"), step.term(node)
        return carried(ahead, blank, lambda array: build("store", array, value, build.counter(ahead)))

    arrays = {node: notes(node) for node in noted}
    behind = stretches.sweep()
    stretches.run(behind, sums, {node: build("load", array, build.counter(behind)) for node, array in arrays.items()})
    return stretches.finals
