"""Finding the sums that may be taken in any order: those whose running total has no other use."""

from __future__ import annotations

from collections.abc import Mapping

from satgrad.terms.program import Node, Region, Slot, subscript
from satgrad.terms.schedule import Schedule
from satgrad.terms.types import REAL, Buffer


def reorderable_additions(schedule: Schedule) -> dict[Node, int]:
    """Each such addition or subtraction, with the position of the running total among its operands."""
    additions: dict[Node, int] = {}
    for region in schedule.regions:
        for slot in schedule.slots[region]:
            if region.is_loop and slot.carry.type is REAL:
                additions |= _additions(slot, schedule)
    return additions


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


def may_ascend(loop: Region, schedule: Schedule) -> bool:
    """Whether running a descending loop upwards, which memory prefers, would only reorder sums."""
    return all(is_independent(slot, schedule) for slot in schedule.slots[loop])


def is_independent(slot: Slot, schedule: Schedule) -> bool:
    """Whether the trips only add to a slot, or each keeps to elements of its own."""
    if not isinstance(slot.carry.type, Buffer):
        return slot.carry.type is REAL and _is_plain_sum(slot, _additions(slot, schedule))
    accesses, counter = accesses_of(slot, schedule), schedule.counters.get(slot.region)
    if accesses is None:
        return False
    by_axis = (set(indices) for indices in zip(*map(subscript, accesses), strict=True))
    is_own = any(len(indices) == 1 and moves_with(indices.pop(), counter) for indices in by_axis)
    return is_own or all(access.op == "add_at" for access in accesses)


def _is_plain_sum(slot: Slot, additions: Mapping[Node, int]) -> bool:
    """A sum that nothing resets: a reset would make the order matter."""
    node = slot.next
    while node is not slot.carry:
        if node in additions:
            node = node.args[additions[node]]
        elif node.op == "out" and _is_plain_sum(node.data, additions):
            node = node.data.initial
        else:
            return False
    return True


def moves_with(index: Node, counter: Node | None) -> bool:
    """Whether an index is the counter plus something fixed, so that no two trips share it."""
    if index.op == "iadd" and counter:
        moving = [arg for arg in index.args if counter.scope.encloses(arg.scope)]
        return len(moving) == 1 and moves_with(moving[0], counter)
    return index is counter


def accesses_of(slot: Slot, schedule: Schedule) -> list[Node] | None:
    """All that a trip does with a buffer, or None if it does more than touch its elements in turn."""
    found, version = list[Node](), slot.carry
    while True:
        users = [user for user, _ in schedule.uses[version] if isinstance(user, Node) and user.op != "dim"]
        if any(user.op not in ("load", "store", "add_at") for user in users) or len(schedule.consumers[version]) != 1:
            return None
        found += users
        (consumer,) = schedule.consumers[version]
        if consumer is None:
            return found if version is slot.next else None
        if isinstance(consumer, Region):
            (inner,) = (other for other in schedule.slots[consumer] if other.initial is version)
            within = accesses_of(inner, schedule)
            if within is None:
                return None
            found, consumer = found + within, inner.out
        version = consumer
