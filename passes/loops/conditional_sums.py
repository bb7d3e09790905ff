"""Passing a running total through the slots of the branches that add to it.

As traced, a branch adds to the total from outside, and its slot only chooses between that and the old total:

    new = total                         new = total
    if c: new = total + x       =>      if c: new = new + x

On the left, the total's adjoint comes out as `(d if c else 0) + (0 if c else d)`, which ties each iteration to the
last. On the right it is just `d`, so the loop can fuse with its reverse sweep, and be vectorised or put on threads.
"""

from __future__ import annotations

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Slot
from satgrad.terms.types import REAL

_LONGEST_SUM = 200


def totals_through_branches(schedule: Schedule, build: Builder) -> bool:
    branches = [region for region in schedule.regions if region.loop_depth and not region.is_loop]
    slots = [slot for region in branches for slot in schedule.slots[region] if slot.carry.type is REAL]
    has_changed = False
    for slot in sorted(slots, key=lambda slot: (-slot.region.depth, slot.region.stamp)):
        summands, total = _summands(slot, schedule), slot.initial
        if other := _first_arm(slot, schedule):
            in_both = (x for x in _summands(other, schedule) if x in summands and not slot.region.encloses(x.scope))
            common = next((x for x in in_both if x.op in ("carry", "out", "add", "sub")), None)
            if common is None:
                continue
            total = other.initial = common  # It had no meaning: one of the two arms always runs.
            _start_from_carry(other, total, _summands(other, schedule), build)
        if total in summands and not total.is_constant:
            _start_from_carry(slot, total, summands, build)
            has_changed = True
    return has_changed


def _first_arm(slot: Slot, schedule: Schedule) -> Slot | None:
    """The slot of the `if`, given that of its `else`."""
    first = slot.initial
    if first.op != "out" or first.slot.region.is_loop or first.scope is not slot.region.parent:
        return None
    a, b = first.slot.region.control, slot.region.control
    are_opposite = (a.op == "negate" and a.args[0] is b) or (b.op == "negate" and b.args[0] is a)
    is_read = len(schedule.uses[first]) > 1 or schedule.uses[first.slot.carry] or schedule.uses[slot.carry]
    return first.slot if are_opposite and first.slot.initial.is_constant and not is_read else None


def _summands(slot: Slot, schedule: Schedule) -> dict[Node, Node | None]:
    """The terms that the slot's next value adds to, each with the term that it goes into."""
    found: dict[Node, Node | None] = {slot.next: None}
    pending = [slot.next]
    while pending and len(found) < _LONGEST_SUM:
        node = pending.pop()
        operands = {"add": node.args, "sub": node.args[:1]}.get(node.op, ())
        if node.op == "out" and slot.region.encloses(node.scope):
            operands = (node.slot.initial,)
        for operand in operands if len(schedule.uses[node]) <= 1 else ():
            found.setdefault(operand, node)
            pending.append(operand)
    return found


def _start_from_carry(slot: Slot, total: Node, summands: dict[Node, Node | None], build: Builder) -> None:
    old, new = total, slot.carry
    while user := summands[old]:
        if user.op == "out":
            user.slot.initial = new
            return
        build.position = user.position
        old, new = user, build(user.op, *(new if arg is old else arg for arg in user.args))
        new.name = old.name
    slot.next = new
