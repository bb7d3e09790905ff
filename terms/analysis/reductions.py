"""Finding reductions: the sums in a loop whose running total has no other use.

Their additions may be reordered, which lets LLVM vectorise the loop and lets threads keep totals of their own.
"""

from __future__ import annotations

from collections.abc import Container

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.program import Node, Slot
from satgrad.terms.traverse import reached, users_of
from satgrad.terms.types import BOOL, REAL


def reorderable_additions(schedule: Schedule) -> dict[Node, int]:
    """Each such addition or subtraction, with the position of the running total among its operands."""
    additions: dict[Node, int] = {}
    for slot in schedule.loop_slots:
        totals = _running_totals(slot, schedule)
        sums = {node: int(node.args[1] in totals) for node in totals if node.op in ("add", "sub")}
        if slot.next in totals and all(adds_to(totals, node) for node in sums):
            additions |= sums
    return additions


def is_sum(slot: Slot, schedule: Schedule) -> bool:
    """Whether every path through an iteration only adds to a real slot, and nothing else reads the running total."""
    totals = _running_totals(slot, schedule)

    def continues(node: Node) -> bool:
        if node.op in ("carry", "out"):
            return node.slot.next in totals and (node.slot is slot or node.slot.initial in totals)
        return totals.issuperset(node.args[1:]) if node.op == "select" else adds_to(totals, node)

    return bool(totals) and all(map(continues, totals))


def _running_totals(slot: Slot, schedule: Schedule) -> set[Node]:
    """The terms that a real slot's value flows into. There are none unless all are sums, choices or inner slots."""

    def may_be_total(node: Node) -> bool:
        if node.op in ("carry", "out"):
            return node.slot is slot or node.slot.region is not slot.region
        return node.op in ("add", "sub", "select")

    def later(total: Node) -> list[Node]:
        others = (node for other in schedule.feeds[total] if other is not slot for node in (other.carry, other.out))
        return [*schedule.users(total), *others] if may_be_total(total) else []

    totals = reached([slot.carry] if slot.carry.type is REAL else [], later)
    return totals if all(map(may_be_total, totals)) else set()


def adds_to(totals: Container[Node], node: Node) -> bool:
    """Whether a term is one of these totals plus or minus something else."""
    places = [k for k, arg in enumerate(node.args) if arg in totals]
    return (node.op in ("add", "iadd") and len(places) == 1) or (node.op in ("sub", "isub") and places == [0])


def counts(schedule: Schedule) -> set[Node]:
    """The reals that only count truth values, such as ties. Their sums are exact, and so the same in any order."""

    def may_count(node: Node) -> bool:
        is_unit = (node.op == "real" and node.args[0].type is BOOL) or (node.is_constant and repr(node.data) == "0.0")
        return is_unit or node.op in ("add", "carry", "out")

    reals = [node for node in schedule.nodes if node.type is REAL]
    return set(reals) - reached((node for node in reals if not may_count(node)), users_of(reals))


def moves_with(index: Node, counter: Node | None) -> bool:
    """Whether an index is the counter plus something fixed, so that no two iterations share it."""
    if index.op == "iadd" and counter:
        moving = [arg for arg in index.args if counter.scope.encloses(arg.scope)]
        return len(moving) == 1 and moves_with(moving[0], counter)
    return index is counter
