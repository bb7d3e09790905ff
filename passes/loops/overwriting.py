"""Array privatisation, and the analysis that finds arrays which are written in full before they are read.

A scratch array that each iteration of a loop overwrites becomes that iteration's own. It no longer ties the iterations
together, and neither does its adjoint. `fills.py` and `recycling.py` use the same analysis.

    work = np.empty(m)                  for i in range(n):
    for i in range(n):            =>        work = np.empty(m)
        work[:] = ...                       work[:] = ...
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from satgrad.terms.analysis.bounds import Linear, Prover
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.builder import Builder
from satgrad.terms.operations import WRITES
from satgrad.terms.program import Node, Region, Slot, subscript
from satgrad.terms.traverse import live_nodes, redirect
from satgrad.terms.types import Buffer

_MOST_WRITES = 64


class Span(NamedTuple):
    """Some indices along an axis: `size` of them from `start` on."""

    start: Linear
    size: Linear


class BoxUpdate(NamedTuple):
    """One update, perhaps in a nest of loops, that touches each element of a box once and reads none."""

    update: Node
    box: Sequence[Span]
    result: Node


def _only_user(buffer: Node, schedule: Schedule) -> Item | None:
    users = [user for user, _ in schedule.uses[buffer] if not (isinstance(user, Node) and user.op == "dim")]
    return users[0] if len(users) == 1 else None


def next_box_update(buffer: Node, schedule: Schedule, is_unrolled: bool = False) -> BoxUpdate | None:
    """What is done to a buffer next, if that is an update of a box.

    With `is_unrolled`, an iteration may have several stores side by side, as at `3 * i` to `3 * i + 2`.
    """
    version, slots, prover = buffer, list[Slot](), schedule.prover
    while isinstance(user := _only_user(version, schedule), Region) and user.is_loop and not user.proceed:
        found = [slot for slot in schedule.slots[user] if slot.initial is version]
        if not found or user.parent is not version.scope:
            return None
        slots.append(found[0])
        version = found[0].carry
    if not isinstance(user, Node) or user.op not in WRITES or user.scope is not version.scope:
        return None
    updates = [user]
    while is_unrolled and slots and updates[-1].op == "store" and updates[-1] is not slots[-1].next:
        following = _only_user(updates[-1], schedule)
        if not isinstance(following, Node) or following.op != "store" or following.scope is not version.scope:
            return None
        updates.append(following)
    results = [*(slot.out for slot in slots), updates[-1]]
    if [slot.next for slot in slots] != results[1:] or any(len(schedule.uses[result]) > 1 for result in results[1:]):
        return None

    box, loops = list[Span](), {slot.region for slot in slots}
    if (block := _block(updates, prover)) is None:
        return None
    for index, width in block:
        moving = [term for term in index.terms if term.scope.depth > buffer.scope.depth]
        if not moving:
            box.append(Span(index, Linear(width)))
            continue
        counter, loop = moving[0], moving[0].scope
        is_plain = moving == [counter] and counter.op == "counter" and index.terms[counter] == width
        if not is_plain or loop not in loops or loop.control.scope.depth > buffer.scope.depth:
            return None
        loops.remove(loop)
        box.append(Span(index.plus(prover.linear(counter), -width), Linear().plus(prover.linear(loop.control), width)))
    return None if loops else BoxUpdate(user, box, results[0])


def _block(updates: Sequence[Node], prover: Prover) -> list[tuple[Linear, int]] | None:
    """The first index and the width along each axis, if some updates touch each element of a block once."""
    places = [[prover.linear(x.args[0] if x.op == "trusted" else x) for x in subscript(update)] for update in updates]
    block = []
    for forms in zip(*places, strict=True):
        if any(form.terms != forms[0].terms for form in forms):
            return None
        first, last = min(form.constant for form in forms), max(form.constant for form in forms)
        block.append((Linear(first, forms[0].terms), last - first + 1))
    distinct = {tuple(form.constant for form in place) for place in places}
    return block if len(updates) == len(distinct) == math.prod(width for _, width in block) else None


def covers(span: Span, length: Node, prover: Prover) -> bool:
    return prover.at_most(span.start, Linear()) and prover.at_most(unclamped(length), span.start.plus(span.size))


def unclamped(length: Node) -> Node:
    """The `n` of `max(n, 0)`. A loop or an axis of either length has the same indices."""
    return length.args[0] if length.op == "imax" and length.args[1].is_constant and not length.args[1].data else length


def _stores(buffer: Node, schedule: Schedule) -> Iterator[BoxUpdate]:
    for _ in range(_MOST_WRITES):
        written = next_box_update(buffer, schedule, is_unrolled=True)
        if not written or written.update.op != "store":
            return
        yield written
        buffer = written.result


def is_overwritten(buffer: Node, shape: Sequence[Node], schedule: Schedule) -> bool:
    """Whether a buffer's first stores write all of it, from the top row down, before anything reads it."""
    filled, prover = Linear(), schedule.prover
    for written in _stores(buffer, schedule) if shape else ():
        rows, *others = written.box
        if all(covers(span, length, prover) for span, length in zip(others, shape[1:], strict=True)):
            filled = rows.start.plus(rows.size) if prover.at_most(rows.start, filled) else filled
        if covers(Span(Linear(), filled), shape[0], prover):
            return True
    return False


def privatise(schedule: Schedule, build: Builder) -> bool:
    slots = [slot for slot in schedule.loop_slots if isinstance(slot.out.type, Buffer)]
    if not slots:
        return False
    shapes = Shapes(schedule.nodes)
    shape = {slot: shapes.of(slot.initial, build) for slot in slots if shapes.keeps_shape(slot)}
    scratch = {slot.carry for slot in shape if is_overwritten(slot.carry, shape[slot], schedule)}
    while scratch:  # An array that is wanted after its loop gains nothing.
        wanted = {node.slot.carry for node in live_nodes(schedule.result, known=scratch) if node.op == "out"}
        if scratch.isdisjoint(wanted):
            break
        scratch -= wanted
    for carry in (slot.carry for slot in slots if slot.carry in scratch):
        build.position = carry.slot.initial.position
        redirect(carry, build.blank(carry.scope, carry, shape[carry.slot]))
    return bool(scratch)
