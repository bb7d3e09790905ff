"""Writing a new vector over a tape or a temporary, if the loop that fills it reads that one for the last time.

The loop then touches half as much memory.

    g = np.empty(n)                     g = tape
    for i in range(n):            =>    for i in range(n):
        g[i] = f(tape[i])                   g[i] = f(g[i])
"""

from __future__ import annotations

from satgrad.passes.loops.overwriting import next_box_update, unclamped
from satgrad.terms.analysis.precision import is_marked
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node
from satgrad.terms.traverse import began_as, redirect


def recycle(schedule: Schedule, build: Builder) -> bool:
    """Recycle one array. That outdates the schedule, so any other waits for the next round."""
    for array in (node for node in schedule.nodes if node.op == "blank" and len(node.args) == 3):
        written = None if array.args[2].is_constant else next_box_update(array, schedule)
        if not written or written.result.op != "out" or written.update.args[-1].op != "counter":
            continue
        slot = written.result.slot
        reads = (x for x in schedule.blocks[slot.region] if isinstance(x, Node) and x.op == "load")
        for old in (load.args[0] for load in reads):
            if _is_spent(old, array, written.update, schedule):
                for load in schedule.users(old):
                    load.args = (slot.carry, *load.args[1:])
                slot.initial, first = old, began_as(old)
                if first.op == "reserve":
                    redirect(first, array)
                return True
    return False


def _is_spent(old: Node, array: Node, store: Node, schedule: Schedule) -> bool:
    """Whether `old` is as long as the new array, and is read only at the element that `store` is about to write."""
    first, counter = began_as(old), store.args[-1]
    length = first.args[-1] if first.op == "blank" or (first.op == "reserve" and first.args[0].op == "tape") else None
    if not length or old.type != array.type or unclamped(length) is not unclamped(array.args[2]):
        return False
    if is_marked(first.args[0] if first.op == "reserve" else first) != is_marked(array):
        return False

    def is_same_place(user: object) -> bool:
        if not isinstance(user, Node) or user.op != "load":
            return False
        return counter is (user.args[1].args[0] if user.args[1].op == "trusted" else user.args[1])

    return first.scope is array.scope is old.scope and all(is_same_place(user) for user, _ in schedule.uses[old])
