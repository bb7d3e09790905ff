"""Skipping a loop over a Jacobian's directions that only adds multiples of one datum, where that is zero.

The chain rule's product is zero if either factor is, so such a loop changes nothing. Weights, masks and adjacency
matrices are often mostly zero, and each of their elements has such a loop.

    for lane in range(count):                       for lane in range(0 if w[i] == 0 else count):
        dy[lane] += chain(w[i], f(lane))     =>         dy[lane] += chain(w[i], f(lane))
"""

from __future__ import annotations

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.costs import cost_of
from satgrad.terms.operations import WRITES
from satgrad.terms.program import Node, Region, Slot, subscript

_LEAST_COST = 20.0  # Of an iteration. Beside this, the test costs nothing where the data are dense.


def skip_zero_factors(schedule: Schedule, build: Builder) -> bool:
    has_changed = False
    for loop in schedule.loops:
        cost = sum(cost_of(node.op, build.primitives) for node in schedule.blocks[loop] if isinstance(node, Node))
        # A shallower nest is better left fit to run side by side, which a test in each iteration would prevent.
        if loop.loop_depth < 3 or not _is_over_lanes(loop, schedule) or cost < _LEAST_COST:
            continue
        shared = set.intersection(*map(_common_factors, schedule.slots[loop]))
        data = [x for x in shared if x.op == "load" and x.args[0].op == "parameter" and not loop.encloses(x.scope)]
        if data:
            build.position, factor = loop.position, min(data, key=lambda node: node.stamp)
            loop.control, has_changed = build("select", build("eq", factor, 0.0), 0, loop.control), True
    return has_changed


def _is_over_lanes(loop: Region, schedule: Schedule) -> bool:
    users = schedule.users(schedule.counters[loop]) if loop in schedule.counters else []
    return [user.op for user in users] == ["trusted"] and not loop.proceed and loop not in schedule.nesting


def _common_factors(slot: Slot) -> set[Node]:
    """The terms that are a factor of all that an iteration adds to an array. There are none if it does more."""
    versions = [slot.next]
    while versions[-1].op in WRITES:
        versions.append(versions[-1].args[0])
    if versions[-1] is not slot.carry or len(versions) == 1:
        return set()

    def factors(update: Node) -> set[Node]:
        term = update.args[1]
        if update.op == "store":
            for old, added in (term.args, term.args[::-1]) if term.op == "add" else ():
                if old.op == "load" and old.args[0] in versions and subscript(old) == subscript(update):
                    return set(added.args) if added.op == "chain" else set()
            return set()
        return set(term.args) if term.op == "chain" else set()

    return set.intersection(*map(factors, versions[:-1]))
