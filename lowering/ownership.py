"""Deciding where a buffer can be updated in place, and where it must be copied first.

In terms, every store makes a new array. A kernel may reuse the old one's memory if it owns that memory, and the store
is the last use of the old version in the order of the schedule.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.operations import UPDATES
from satgrad.terms.program import Node, Region


class Ownership:
    def __init__(self, schedule: Schedule, written: Mapping[Node, Node], given: Collection[Node]) -> None:
        """`written` has the final contents of the caller's own arrays; `given` are handed over for good."""
        self.schedule = schedule
        self._rank = {item: rank for block in schedule.blocks.values() for rank, item in enumerate(block)}
        # A caller's array may be reused only if its own final contents are made in place. If they are not, some other
        # array could end up in the caller's memory. `is_in_place` decides that on the assumption that all are lent.
        self._lent: set[Node] = set(written)
        self._lent -= {parameter for parameter, final in written.items() if not self.is_in_place(parameter, final)}
        self._lent.update(given)

    def owns(self, buffer: Node) -> bool:
        return buffer.op != "parameter" or buffer in self._lent

    def may_take(self, buffer: Node, user: Item | None, region: Region) -> bool:
        """Whether this use is the last of a buffer that is ours, and happens once for each time it is made."""
        if not self.owns(buffer) or region.loop_depth != self.schedule.home[buffer].loop_depth:
            return False
        moment = self._moment(user, region)
        return all(self._moment(*use) <= moment for use in self.schedule.uses[buffer])

    def _moment(self, user: Item | None, region: Region) -> list[float]:
        enclosing = [float(self._rank[level]) for level in region.outwards()]
        return [*reversed(enclosing), math.inf if user is None else self._rank[user]]

    def is_in_place(self, first: Node, last: Node) -> bool:
        """Whether one version becomes the other by updates of the same memory."""
        use: tuple[Node | Region, Region]
        while last is not first:
            if last.op in UPDATES:
                earlier, use = last.args[0], (last, self.schedule.home[last])
            elif last.op == "out" and self._only_taker(last.slot.next, None, last.slot.region):
                if not self.is_in_place(last.slot.carry, last.slot.next):
                    return False
                earlier, use = last.slot.initial, (last.slot.region, last.scope)
            else:
                return False
            if not self._only_taker(earlier, *use):
                return False
            last = earlier
        return True

    def _only_taker(self, buffer: Node, user: Item | None, region: Region) -> bool:
        return len(self.schedule.consumers[buffer]) == 1 and self.may_take(buffer, user, region)
