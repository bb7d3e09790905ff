"""Turning the scattered additions of a loop into one addition for each element, so that it can be vectorised.

The adjoint of a stencil adds to neighbouring elements, so each iteration must wait for the stores of the one before.
Here the share for the next element waits in a slot instead. Additions to one fixed element are likewise summed in a
number. Both reorder sums.

    for i in range(n):                  for i in range(n):
        a[i] += x(i)              =>        a[i] += x(i) + pending
        a[i + 1] += y(i)                    pending = y(i)
                                        a[n] += pending
"""

from __future__ import annotations

from collections import defaultdict

from satgrad.passes.loops.stretches import Stretches
from satgrad.terms.analysis.independence import Sharing, overlap, sharing
from satgrad.terms.analysis.reductions import moves_with
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind, Node, Region, Slot, subscript
from satgrad.terms.traverse import detached, redirect
from satgrad.terms.types import EFFECT, Buffer, is_real

_WIDEST_STENCIL = 8
STRETCH = 1024


def cut_for_threads(schedule: Schedule, build: Builder) -> bool:
    """Cut each stencil that is a single loop into stretches, so that threads can share those once it is gathered."""
    finals: dict[Node, Node] = {}
    for loop in (loop for loop in schedule.loops if loop.kind is Kind.ASCENDING and loop not in schedule.nesting):
        outer = (level for level in loop.parent.outwards() if level.is_loop)
        if not _is_independent(loop, schedule) or any(_is_independent(x, schedule) for x in outer):
            continue
        if any(_additions(slot, schedule) and overlap(slot, schedule) for slot in schedule.slots[loop]):
            stretches = Stretches(loop, schedule.slots[loop], STRETCH, build)
            stretches.run(stretches.sweep(), schedule.slots[loop])
            finals |= stretches.finals
    for old, new in finals.items():
        redirect(old, new)
    return bool(finals)


def _is_independent(loop: Region, schedule: Schedule) -> bool:
    slots = (slot for slot in schedule.slots[loop] if slot.carry.type is not EFFECT)
    return not loop.proceed and all(sharing(slot, schedule) is not Sharing.CHAIN for slot in slots)


def gather(schedule: Schedule, build: Builder) -> bool:
    loops = [r for r in schedule.regions if r.kind is Kind.ASCENDING and not r.proceed and r not in schedule.nesting]
    slots = [slot for loop in loops for slot in schedule.slots[loop] if isinstance(slot.carry.type, Buffer)]
    sums = {slot: _additions(slot, schedule) for slot in slots if is_real(slot.carry.type)}
    waiting = {s: _total(s, made, build) or _gather(s, made, schedule, build) for s, made in sums.items()}
    for slot, additions in waiting.items():
        _finish(slot, additions, build)
    return any(waiting.values())


def _finish(slot: Slot, waiting: list[tuple[Node, ...]], build: Builder) -> None:
    """Make the waiting additions after the loop, and have the users of the slot's result see them."""
    if waiting:
        final, version = detached(slot), slot.out
        for operands in waiting:
            version = build("add_at", version, *operands)
        redirect(final, version)


def _additions(slot: Slot, schedule: Schedule) -> list[Node]:
    """The `add_at` updates of a slot, in order. There are none if the loop does anything else with it."""
    additions, version = list[Node](), slot.next
    while version.op == "add_at" and len(schedule.uses[version]) == 1:
        additions.insert(0, version)
        version = version.args[0]
    return additions if version is slot.carry and len(schedule.uses[version]) == 1 else []


def _total(slot: Slot, additions: list[Node], build: Builder) -> list[tuple[Node, ...]]:
    """Sum in a number what all iterations add to one element. Gives the additions to make when the loop ends."""
    waiting: list[tuple[Node, ...]] = []
    for addition in additions:
        version, term, *place = addition.args
        if not any(index.scope is slot.region for index in place):
            total = Slot(slot.region, build.constant(0.0), "total")
            total.next = build("add", total.carry, term)
            waiting.append((total.out, *place))
            redirect(addition, version)
    return waiting


def _gather(slot: Slot, additions: list[Node], schedule: Schedule, build: Builder) -> list[tuple[Node, ...]]:
    """Touch each element once. Gives the additions that are still waiting when the loop ends."""
    loop, version = slot.region, slot.carry
    # By the rest of the subscript, and then by the constant in its last index.
    rows: dict[object, dict[int, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for addition in additions:
        *leading, last = subscript(addition)
        form = schedule.prover.linear(last)
        is_row = moves_with(last, _mover(last, loop, schedule)) and not any(x.scope is loop for x in leading)
        rows[(*leading, frozenset(form.terms.items())) if is_row else addition][form.constant].append(addition)
    if not any(len(row) > 1 and max(row) - min(row) <= _WIDEST_STENCIL for row in rows.values()):
        return []

    waiting: list[tuple[Node, ...]] = []
    for row in rows.values():
        if max(row) - min(row) > _WIDEST_STENCIL:
            for addition in (addition for listed in row.values() for addition in listed):
                version = build("add_at", version, *addition.args[1:])
            continue
        *leading, last = subscript(row[min(row)][0])
        mover = _mover(last, loop, schedule)
        # On an axis that broadcasting has stretched, all iterations add to the same elements.
        has_moved = build("eq", mover, build.counter(loop)) if mover and mover.op == "stretch" else True
        terms: list[Node] = []
        for offset in range(max(row), min(row) - 1, -1):
            total = build.fold("add", [x.args[1] for x in row.get(offset, ())] + terms)
            if offset > min(row):
                pending = Slot(loop, build.constant(0.0), "pending")
                pending.next = build("select", has_moved, total, build("add", total, pending.carry))
                pending.next.name = pending.next.name or "carried"
                terms = [build("select", has_moved, pending.carry, 0.0)]
                end = build("iadd", _on_last_iteration(last, loop, build), offset - min(row))
                waiting.append((pending.out, *leading, end))
        version = build("add_at", version, total, *leading, last)
    slot.next = version
    return waiting


def _mover(index: Node, loop: Region, schedule: Schedule) -> Node | None:
    """The term by which an index moves: the loop's counter, or a `stretch` of it where an axis may be broadcast."""
    counter = schedule.counters.get(loop)
    while index.op == "iadd" and index.scope is loop:
        index = next(arg for arg in index.args if arg.scope is loop)
    inner = index
    while inner.op == "stretch" and inner.args[1].scope is not loop:
        inner = inner.args[0]
    return index if inner is counter else counter


def _on_last_iteration(index: Node, loop: Region, build: Builder) -> Node:
    if index.scope is not loop:
        return index
    if index.op == "counter":
        return build("iadd", loop.control, -1)
    return build(index.op, *(_on_last_iteration(arg, loop, build) for arg in index.args))
