"""Dependence analysis: whether the iterations of a loop can run in any order, or at the same time.

All that passes from one iteration to the next is in the loop's slots, so the question is asked of each slot. Reversing
a loop, running it in vector lanes or on threads, and fusing it with its reverse sweep all depend on the answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from satgrad.terms.analysis.bounds import Linear, Prover
from satgrad.terms.analysis.reductions import adds_to, is_sum
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.callees import CallDerivative, callee_of, signature
from satgrad.terms.operations import ACCESSES
from satgrad.terms.program import Node, Region, Slot, subscript
from satgrad.terms.types import Buffer

_OVERLAPS = 0, 2, 8


class Sharing(Enum):
    """How the iterations share a slot."""

    APART = "each touches its own elements"
    SUM = "each only adds to it"
    CHAIN = "one may need what another left"


def may_reverse(loop: Region, schedule: Schedule) -> bool:
    """Whether running a loop in the other direction would only reorder sums."""
    return all(_is_idle(slot) or sharing(slot, schedule) is not Sharing.CHAIN for slot in schedule.slots[loop])


def _is_idle(slot: Slot) -> bool:
    """Whether a slot keeps its initial value throughout, as the adjoint of a running total does."""
    node = slot.next
    while node.op == "out" and _is_idle(node.slot):
        node = node.slot.initial
    return node is slot.carry


def sharing(slot: Slot, schedule: Schedule) -> Sharing:
    if not isinstance(slot.carry.type, Buffer):
        return Sharing.SUM if is_sum(slot, schedule) else Sharing.CHAIN
    accesses = accesses_of(slot, schedule)
    if accesses is None:
        return Sharing.CHAIN
    axes = zip(*(subscript(access) for access in accesses if access.op != "call"), strict=True)
    has_calls = any(access.op == "call" for access in accesses)
    if not accesses or (not has_calls and any(_are_apart(indices, slot.region, schedule.prover) for indices in axes)):
        return Sharing.APART
    increments = {node for access in accesses for node in _increment(access, schedule)}
    return Sharing.SUM if increments.issuperset(accesses) else Sharing.CHAIN


def overlap(slot: Slot, schedule: Schedule) -> int | None:
    """How far apart two iterations can be that touch the same element, if only near ones do, as in a stencil."""
    accesses = accesses_of(slot, schedule) if isinstance(slot.carry.type, Buffer) else None
    if not accesses or any(access.op == "call" for access in accesses):
        return None
    axes = list(zip(*map(subscript, accesses), strict=True))
    return next((n for n in _OVERLAPS if any(_are_apart(x, slot.region, schedule.prover, n) for x in axes)), None)


def accesses_of(slot: Slot, schedule: Schedule) -> list[Node] | None:
    """All that an iteration does with a buffer, or None if it does more than touch its elements in turn.

    A pullback that adds to it counts as an access.
    """
    found, version = list[Node](), slot.carry
    while True:
        users = [user for user in schedule.users(version) if user.op != "dim"]
        totals = [total for user in users if (total := _new_total(user, version, schedule))]
        if sum(user.op not in ACCESSES for user in users) > len(totals):
            return None
        if len(schedule.consumers[version]) != 1:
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
        version = totals[0] if totals else consumer


def _new_total(call: Node, total: Node, schedule: Schedule) -> Node | None:
    """What a buffer becomes, if a call takes it as the running total of a gradient."""
    if call.op != "call" or not isinstance(callee := callee_of(call), CallDerivative):
        return None
    rank = call.args.index(total) - len(call.args) + len(callee.accumulated)
    if rank < 0:
        return None
    place = len(signature(callee)[1]) - len(callee.active) + callee.active.index(callee.accumulated[rank])
    return next((field for field in schedule.users(call) if field.index == place), None)


def _increment(update: Node, schedule: Schedule) -> list[Node]:
    """The accesses of an `a[i] += x` that ends in this one."""
    if update.op != "store":
        return [update] * (update.op in ("add_at", "call"))
    array, total = update.args[:2]
    for old in total.args:
        is_same_element = old.op == "load" and old.args[0] is array and subscript(old) == subscript(update)
        if is_same_element and adds_to([old], total) and len(schedule.uses[old]) == len(schedule.uses[total]) == 1:
            return [old, update]
    return []


def _are_apart(indices: Sequence[Node], loop: Region, prover: Prover, reach: int = 0) -> bool:
    """Whether each iteration has a block of these indices to itself, as with `3 * i + k` for k < 3.

    It may also reach into the blocks of so many iterations beside it.
    """
    forms = [prover.linear(index.args[0] if index.op == "trusted" else index) for index in indices]

    def stay_within(rests: Sequence[Linear], width: Linear) -> bool:
        starts = (Linear(r.constant, {t: f for t, f in r.terms.items() if not loop.encloses(t.scope)}) for r in rests)
        spans = ((start, start.plus(width)) for start in starts)
        return any(all(prover.at_most(low, r) and prover.at_most(r, high, 1) for r in rests) for low, high in spans)

    for term, factor in forms[0].terms.items():
        if not loop.encloses(term.scope) or any(form.terms.get(term) != factor for form in forms):
            continue
        rests = [form.plus(Linear(0, {term: factor}), -1) for form in forms]
        if term.op == "counter" and term.scope is loop and stay_within(rests, Linear(abs(factor) * (1 + reach))):
            return True
        for row, stride in (term.args, term.args[::-1]) if term.op == "imul" and factor == 1 else ():
            is_row = not loop.encloses(stride.scope) and stay_within(rests, prover.linear(stride))
            if is_row and _are_apart([row], loop, prover, reach):
                return True
    return False
