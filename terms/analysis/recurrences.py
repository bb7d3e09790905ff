"""Finding the serial loops, in which each iteration waits for a real number from the one before.

Such a loop cannot be vectorised, so lowering writes it differently: it prefers a well predicted branch to a select, and
the C library's functions to their vectorisable variants.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.program import Node, Region, Slot
from satgrad.terms.traverse import prerequisites
from satgrad.terms.types import REAL


class Recurrences:
    def __init__(self, schedule: Schedule, sums: Collection[Node], regions: Iterable[Region]) -> None:
        """`sums` are the additions that may be taken in any order."""
        self.serial: set[Region] = set()
        self.new_extremes: set[Node] = set()  # The conditions on which a running maximum or minimum changes.
        for loop in (region for region in regions if region.is_loop):
            slots = [slot for slot in schedule.slots[loop] if slot.carry.type is REAL]
            if loop.proceed or any(_feeds_itself(slot, sums) for slot in slots):
                self.serial.add(loop)
            self.new_extremes.update(slot.next.args[0] for slot in slots if is_extremum(slot))

    def is_serial(self, region: Region) -> bool:
        return next((level for level in region.outwards() if level.is_loop), None) in self.serial


def _feeds_itself(slot: Slot, sums: Collection[Node]) -> bool:
    """Whether a slot's next value depends on its present one, other than as a running total does."""
    seen, pending = set[Node](), [slot.next]
    while pending:
        node = pending.pop()
        if node is slot.carry:
            return not any(term in sums and slot.carry in term.args for term in seen) and node is not slot.next
        if node not in seen and slot.region.encloses(node.scope):
            seen.add(node)
            pending.extend(prerequisites(node))
    return False


def is_extremum(slot: Slot) -> bool:
    """Whether it is a running maximum or minimum."""
    choice, carry = slot.next, slot.carry
    return carry.type is REAL and choice.op == "select" and choice.args[2] is carry and _compares(choice.args[0], carry)


def _compares(condition: Node, holder: Node) -> bool:
    if condition.op == "either":
        return any(_compares(part, holder) for part in condition.args)
    return condition.op in ("lt", "le") and holder in condition.args


def zero_safe_product(node: Node) -> Node | None:
    """The product in `0 if a == 0 or b == 0 else a * b`. Unless it is NaN, the test only clears a sign."""
    if node.op != "select" or node.args[0].op != "either" or not _is_zero(node.args[1]):
        return None
    tests, product = node.args[0].args, node.args[2]
    tested = {test.args[0] if test.op == "eq" and _is_zero(test.args[1]) else None for test in tests}
    return product if product.op == "mul" and tested == set(product.args) else None


def _is_zero(node: Node) -> bool:
    return node.is_constant and node.type is REAL and node.value == 0
