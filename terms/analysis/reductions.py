"""Finding the sums that may be taken in any order: those whose running total has no other use."""

from __future__ import annotations

from collections import defaultdict

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.program import Node, Region, Slot
from satgrad.terms.traverse import reached, sources
from satgrad.terms.types import BOOL, REAL


def reorderable_additions(schedule: Schedule) -> dict[Node, int]:
    """Each such addition or subtraction, with the position of the running total among its operands."""
    additions: dict[Node, int] = {}
    for region in schedule.regions:
        for slot in schedule.slots[region]:
            if region.is_loop and slot.carry.type is REAL:
                additions |= _additions(slot, schedule)
    return additions


def counts(schedule: Schedule) -> set[Node]:
    """The reals that only count truth values, such as ties. Their sums are exact, and so the same in any order."""

    def may_count(node: Node) -> bool:
        is_unit = (node.op == "real" and node.args[0].type is BOOL) or (node.is_constant and repr(node.data) == "0.0")
        return is_unit or node.op in ("add", "carry", "out")

    reals, users = [node for node in schedule.nodes if node.type is REAL], defaultdict[Node, list[Node]](list)
    for node in reals:
        for source in sources(node):
            users[source].append(node)
    return set(reals) - reached((node for node in reals if not may_count(node)), users)


def _additions(slot: Slot, schedule: Schedule) -> dict[Node, int]:
    totals, pending = {slot.carry}, [slot.carry]
    while pending:
        total = pending.pop()
        for user, region in schedule.uses[total]:
            if isinstance(user, Node):
                if not (user.op in ("add", "select") or (user.op == "sub" and user.args[1] is not total)):
                    return {}
                reached = [user]
            else:
                slots = schedule.slots[user if isinstance(user, Region) else region]
                fed = [other for other in slots if (other.initial if user else other.next) is total]
                if not user and region is slot.region and fed != [slot]:
                    return {}
                reached = [node for other in fed if other is not slot for node in (other.carry, other.out)]
            pending.extend(node for node in reached if node not in totals)
            totals.update(reached)

    sums = [node for node in totals if node.op in ("add", "sub")]
    if slot.next not in totals or any(node.args[0] in totals and node.args[1] in totals for node in sums):
        return {}
    return {node: int(node.args[1] in totals) for node in sums}


def moves_with(index: Node, counter: Node | None) -> bool:
    """Whether an index is the counter plus something fixed, so that no two trips share it."""
    if index.op == "iadd" and counter:
        moving = [arg for arg in index.args if counter.scope.encloses(arg.scope)]
        return len(moving) == 1 and moves_with(moving[0], counter)
    return index is counter
