"""Cutting a loop into stretches, for the passes that treat each stretch as a whole. This is strip-mining.

for i in range(n):      =>      for first in range(0, n, size):
                                    for i in range(first, min(first + size, n)):
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from satgrad.passes.iterations import Iteration
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.builder import Builder
from satgrad.terms.program import Kind, Node, Region, Slot


class Stretches:
    """The loop over the stretches, with a slot for each of the old loop's."""

    def __init__(self, loop: Region, slots: Iterable[Slot], size: int, build: Builder) -> None:
        self.old, self.build, build.position = loop, build, loop.position
        # Counted so that nothing overflows, however long the loop.
        iterations = loop.control if Prover().is_small(loop.control) else build("imax", loop.control, 0)
        count = build("iadd", build("idiv", build("iadd", iterations, -1), size), 1)
        self.region = loop.parent.child(Kind.ASCENDING, count, loop.position)
        self.first = build("imul", build.counter(self.region), size)
        self.length = build("imin", build("isub", loop.control, self.first), size)
        self.slots = {slot: Slot(self.region, slot.initial, slot.carry.name) for slot in slots}

    def sweep(self, length: Node | None = None) -> Region:
        """A new loop over one stretch."""
        return self.region.child(Kind.ASCENDING, length or self.length, self.old.position)

    def iteration(self, sweep: Region, given: Mapping[Node, Node]) -> Iteration:
        """The old loop's body within a sweep. `given` stands for its state, and for any other of its terms."""
        number = self.build("iadd", self.first, self.build.counter(sweep))
        copy = Iteration(self.build, self.old, sweep, lambda x: number if x.scope is self.old else x)
        copy.copies |= given
        return copy

    def run(self, sweep: Region, slots: Iterable[Slot], given: Mapping[Node, Node] | None = None) -> Iteration:
        """Have a sweep update some of the slots as the old loop did."""
        inner = {slot: Slot(sweep, self.slots[slot].carry, slot.carry.name) for slot in slots}
        copy = self.iteration(sweep, {**(given or {}), **{old.carry: new.carry for old, new in inner.items()}})
        for old, new in inner.items():
            new.next, self.slots[old].next = copy.term(old.next), new.out
        return copy

    @property
    def finals(self) -> dict[Node, Node]:
        """What takes the place of each result of the old loop."""
        return {old.out: new.out for old, new in self.slots.items()}
