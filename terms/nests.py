"""Building nests of loops, for the passes that add loops of their own to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Kind, Node, Region, Slot


def over_elements(
    build: Builder, region: Region, shape: Sequence[Node], buffer: Node, step: Callable[[Node, Sequence[Node]], Node]
) -> Node:
    """Update a buffer once for each index of a shape, in loops that stand in a region."""
    innermost, index = region, []
    for length in shape:
        innermost = innermost.child(Kind.ASCENDING, length, region.position or build.position)
        index.append(build.counter(innermost))
    return thread(innermost, buffer, lambda version: step(version, index), start=region)


def thread(
    region: Region,
    first: Node,
    update: Callable[[Node], Node],
    prepare: Callable[[Node], Node] = lambda x: x,
    start: Region = TOP,
) -> Node:
    """Pass a value from the top level, or from `start`, down to a region, update it there, and give its final value."""
    slots = []
    value = prepare(first)
    for level in reversed([level for level in region.outwards() if level.depth > start.depth]):
        slots.append(Slot(level, value, first.name))
        value = prepare(slots[-1].carry)
    value = update(value)
    for slot in reversed(slots):
        slot.next, value = value, slot.out
    return value
