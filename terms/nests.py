"""Building loops and slots, for the passes that add some of their own to a program."""

from __future__ import annotations

from collections.abc import Callable

from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Index, Kind, Node, Region, Slot

Update = Callable[[Node], Node]
Step = Callable[[Node, Index], Node]


def carried(region: Region, initial: Node, update: Update, name: str | None = None) -> Node:
    """The final value of a new slot, which each iteration of a region updates."""
    slot = Slot(region, initial, name)
    slot.next = update(slot.carry)
    return slot.out


def thread(region: Region, first: Node, update: Update, prepare: Update = lambda x: x, start: Region = TOP) -> Node:
    """Pass a value from `start` down to a region within it, update it there, and give its final value.

    `prepare` is applied to it at every level on the way down.
    """

    def within(levels: list[Region], value: Node) -> Node:
        value = prepare(value)
        return carried(levels[-1], value, lambda x: within(levels[:-1], x), first.name) if levels else update(value)

    return within([level for level in region.outwards() if level.depth > start.depth], first)


def over_elements(build: Builder, region: Region, shape: Index, state: Node, step: Step) -> Node:
    """Update a value, such as a buffer, once for each index of a shape, in loops that stand in a region."""
    innermost, index = region, []
    for length in shape:
        innermost = innermost.child(Kind.ASCENDING, length, region.position or build.position)
        index.append(build.counter(innermost))
    return thread(innermost, state, lambda version: step(version, index), start=region)


def tabulated(build: Builder, region: Region, shape: Index, array: Node, element: Callable[[Index], Node]) -> Node:
    """The array, with `element(index)` stored at each index of a shape."""
    return over_elements(build, region, shape, array, lambda version, at: build("store", version, element(at), *at))
