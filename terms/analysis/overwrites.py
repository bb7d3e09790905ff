"""Whether a loop that updates an array writes the element that one of its loads reads, before that load or after it.

A load whose element has not been written yet could read the array as it was before the loop. One whose element is never
written again could read it as it is after the loop, so the reverse sweep needs no tape for it.

    for i in range(n):
        x[i] -= a[i, :i] @ x[:i]        # x[i] has not been written yet, and x[:i] is never written again
"""

from __future__ import annotations

from collections.abc import Iterator

from satgrad.terms.analysis.independence import accesses_of
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.operations import ACCESSES, CORE, WRITES
from satgrad.terms.program import Index, Kind, Node, Region, Slot, subscript
from satgrad.terms.types import BOOL, INT

_MOST_PAIRS = 400  # Of a load and a write.
_DEEPEST_INDEX = 30


class Overwrites:
    """The order of the accesses that a loop makes to the array in one of its slots."""

    def __init__(self, slot: Slot, schedule: Schedule, build: Builder) -> None:
        self.loop, self.prover, self.counters, self.build = slot.region, schedule.prover, schedule.counters, build
        accesses = accesses_of(slot, schedule) or []
        self.writes = [access for access in accesses if access.op in WRITES]
        self.loads = [access for access in accesses if access.op == "load"]
        if any(x.op not in ACCESSES for x in accesses) or len(self.loads) * len(self.writes) > _MOST_PAIRS:
            self.loads, self.writes = [], []  # Nothing is then claimed of any.

    def reads_first_value(self, load: Node) -> bool:
        return self._misses_all(load, later=False)

    def reads_last_value(self, load: Node) -> bool:
        return self._misses_all(load, later=True)

    def _misses_all(self, load: Node, later: bool) -> bool:
        """Whether every write that is made later, or else earlier, is to another element."""
        before, at_most = set(_writes_before(load.args[0], self.loop)), self.prover.at_most
        return all(
            any(at_most(a, b, 1) or at_most(b, a, 1) for a, b in zip(place, subscript(load), strict=True))
            for write in self.writes
            for place in self._places(write, load.args[0].scope, later, (write in before) != later)
        )

    def _places(self, write: Node, reader: Region, later: bool, in_same_iteration: bool) -> Iterator[Index]:
        """Where a write goes: in other iterations of each loop that it shares with a reader, and in the same one."""
        build = self.build
        around = [region for region in write.scope.outwards() if region.depth >= self.loop.depth]
        for loop in (region for region in around if region.is_loop and region.encloses(reader)):
            own = self.counters.get(loop) or build.counter(loop)
            if later == (loop.kind is Kind.ASCENDING):
                first = build("iadd", own, 1)
                other = build("iadd", first, self._any_below(build("isub", loop.control, first), loop))
            else:
                other = self._any_below(own, loop)
            yield self._elsewhen(subscript(write), loop, {loop: other})
        if in_same_iteration:
            private = [region for region in around if not region.encloses(reader)]
            yield self._elsewhen(subscript(write), private[-1], {}) if private else subscript(write)

    def _any_below(self, limit: Node, like: Region) -> Node:
        """A number of which the prover knows only that it is from 0 to `limit - 1`."""
        return self.build.counter(like.parent.child(Kind.ASCENDING, limit))

    def _elsewhen(self, index: Index, region: Region, counters: dict[Region, Node]) -> Index:
        """A subscript in another run of a region. Counters that are not given may have any value in their range."""
        copies: dict[Node, Node] = {}

        def copy(node: Node, depth: int) -> Node:
            if not region.encloses(node.scope):
                return node
            if node not in copies:
                is_arithmetic = node.op in CORE and CORE[node.op].evaluate and node.type in (INT, BOOL)
                if node.op == "counter":
                    loop = node.scope
                    copies[node] = counters.get(loop) or self._any_below(copy(loop.control, depth + 1), loop)
                elif is_arithmetic and depth < _DEEPEST_INDEX:
                    copies[node] = self.build(node.op, *(copy(arg, depth + 1) for arg in node.args))
                else:
                    copies[node] = Node("unknown", (), node.type, node.scope)
            return copies[node]

        return [copy(each, 0) for each in index]


def _writes_before(version: Node, loop: Region) -> Iterator[Node]:
    """The writes that lead to a version of an array from the start of a loop's iteration, or of an inner one's."""
    while not (version.op == "carry" and version.scope is loop):
        if version.op in WRITES:
            yield version
            version = version.args[0]
            continue
        if version.op == "out":
            yield from _writes_before(version.slot.next, version.slot.region)
        version = version.slot.initial
