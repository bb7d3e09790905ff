"""Reading an array as it was before the loop that updates it, where the loop has not yet written the element.

Before a derivative, this is worth a copy of the array if its elements are read many times: those reads then need no
tape, and no adjoint unless the array had one before the loop. After the last derivative, it removes the writes that
nothing else reads, such as those with which a reverse sweep clears an adjoint.

    for i in range(n):                      old = x.copy()
        x[i] += a[i, i:] @ x[i:]      =>    for i in range(n): x[i] = old[i] + a[i, i:] @ old[i:]
"""

from __future__ import annotations

from satgrad.terms.analysis.overwrites import Overwrites
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Node, Slot, subscript
from satgrad.terms.traverse import redirect
from satgrad.terms.types import Buffer, is_real


def forward_rereads(schedule: Schedule, build: Builder) -> bool:
    chosen: dict[Node, Slot] = {}
    for slot in (slot for slot in schedule.loop_slots if slot.region.parent is TOP):
        if isinstance(type := slot.carry.type, Buffer) and is_real(type) and slot.initial.op not in ("full", "blank"):
            order = Overwrites(slot, schedule, build)
            if any(load.scope.loop_depth > type.rank and order.reads_first_value(load) for load in order.loads):
                chosen |= dict.fromkeys(filter(order.reads_first_value, order.loads), slot)
    return _forward(chosen, build)


def drop_unread_writes(schedule: Schedule, build: Builder) -> bool:
    chosen: dict[Node, Slot] = {}
    for slot in schedule.loop_slots:
        if isinstance(slot.carry.type, Buffer) and not schedule.uses[slot.out]:
            order = Overwrites(slot, schedule, build)
            if all(map(order.reads_first_value, order.loads)):
                chosen |= dict.fromkeys(order.loads, slot)
    return _forward(chosen, build)


def _forward(loads: dict[Node, Slot], build: Builder) -> bool:
    for load, slot in loads.items():
        build.position = load.position
        redirect(load, build("load", slot.initial, *subscript(load)))
    return bool(loads)
