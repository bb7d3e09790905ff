"""Turning the values that extraction chose to tape into ordinary arrays.

`taped(x)` stands in a region of the reverse sweep, for the value that x had in the matching trip
of its forward twin. Afterwards only loads and stores remain, so the result can be differentiated again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Kind, Node, Region, Slot
from satgrad.terms.types import Atom, Buffer


class Tapes:
    def __init__(self, build: Builder, twins: Mapping[Region, Region]) -> None:
        self.build, self.twins = build, twins  # From each forward region to its reverse.
        self._positions: dict[Region, tuple[Node, Node, Node]] = {}
        self._recalled: dict[tuple[Region, Node], Node] = {}

    def recall(self, region: Region, value: Node) -> Node:
        """The term that stands for a value of `region` in its twin."""
        if region is TOP or value.scope is TOP and not value.args:
            return value
        if (region, value) not in self._recalled:
            self._recalled[region, value] = self._record(region, value)
        return self._recalled[region, value]

    def _record(self, region: Region, value: Node) -> Node:
        build = self.build
        if not region.is_loop:
            passed = Slot(region, build.placeholder(value.type, region.parent), value.name)
            passed.next = value
            return self.recall(region.parent, passed.out)
        if isinstance(value.type, Buffer):
            return self._record_array(region, value, value.type)

        assert isinstance(value.type, Atom)
        zero = build.zero(value.type)
        forward, backward, length = self._position(region)
        outermost = [level for level in region.outwards() if level.is_loop][-1]

        def reserve(tape: Node) -> Node:
            # As early as the length is known, but not ahead of a branch that skips the loops.
            is_time = tape.scope.depth == max(length.scope.depth, outermost.parent.depth)
            return build("reserve", tape, length) if is_time else tape

        def write(tape: Node) -> Node:
            return build("store", tape, value, build("trusted", forward))

        tape = build("tape", build.site(TOP), zero)
        tape.name = f"{value.name}_tape" if value.name else "tape"
        return build("load", thread(region, tape, write, reserve), build("trusted", backward))

    def _record_array(self, loop: Region, array: Node, type: Buffer) -> Node:
        """Each trip adds the array's elements to one long tape, and the twin copies them out again."""
        build, zero = self.build, self.build.zero(type.element)
        shape = [build("dim", array, axis) for axis in range(type.rank)]
        size = functools.reduce(functools.partial(build, "imul"), shape)
        start = self._clock(loop, size)

        def place(first: Node, shape: Sequence[Node], index: Sequence[Node]) -> Node:
            offset = build.constant(0)
            for length, position in zip(shape, index, strict=True):
                offset = build("iadd", build("imul", offset, length), position)
            return build("trusted", build("iadd", first, offset))

        def write(tape: Node) -> Node:
            def element(tape: Node, index: Sequence[Node]) -> Node:
                return build("store", tape, build("load", array, *index), place(start, shape, index))

            return over_elements(build, loop, shape, build("reserve", tape, build("iadd", start, size)), element)

        tape = thread(loop, build("tape", build.site(TOP), zero), write)
        twin, same_shape = self.twins[loop], [self.recall(loop, length) for length in shape]

        def read(copy: Node, index: Sequence[Node]) -> Node:
            return build("store", copy, build("load", tape, place(self.recall(loop, start), same_shape, index)), *index)

        return over_elements(build, twin, same_shape, build("blank", build.site(twin), zero, *same_shape), read)

    def _position(self, loop: Region) -> tuple[Node, Node, Node]:
        """A trip's place on the loop's tapes, as each sweep sees it, and the length that they need."""
        if loop in self._positions:
            return self._positions[loop]
        build, parent = self.build, loop.parent
        forward, backward = build.counter(loop), build.counter(self.twins[loop])
        trips = build("imax", loop.control, 0)
        if loop.loop_depth == 1:
            length = trips
        elif _is_rectangular(loop):
            row, same_row, rows = self._position(parent)
            forward = build("iadd", build("imul", row, trips), forward)
            backward = build("iadd", build("imul", same_row, trips), backward)
            length = build("imul", rows, trips)
        else:
            start = self._clock(parent, count_trips(loop, build) if loop.proceed else trips)
            forward = build("iadd", start, forward)
            backward = build("iadd", self.recall(parent, start), backward)
            length = build("iadd", start, trips)
        self._positions[loop] = forward, backward, build("iadd", forward, 1) if loop.proceed else length
        return self._positions[loop]

    def _clock(self, region: Region, amount: Node) -> Node:
        """The sum of an amount over all earlier trips of a region."""
        starts: list[Node] = []

        def advance(start: Node) -> Node:
            starts.append(start)
            return self.build("iadd", start, amount)

        thread(region, self.build.constant(0), advance)
        return starts[0]


def count_trips(loop: Region, build: Builder) -> Node:
    slot = Slot(loop, build.constant(0), "trips")
    slot.next = build("iadd", build.counter(loop), 1)
    return slot.out


def _is_rectangular(loop: Region) -> bool:
    """Whether every run of the loop, and of those around it, has the same known number of trips."""
    nest = [region for region in loop.outwards() if region.loop_depth]
    return all(region.is_loop and not region.proceed and not region.control.scope.loop_depth for region in nest)


def over_elements(
    build: Builder, region: Region, shape: Sequence[Node], buffer: Node, step: Callable[[Node, Sequence[Node]], Node]
) -> Node:
    """Update a buffer once for each index of a shape, in loops that stand in a region."""
    innermost, index = region, []
    for length in shape:
        innermost = innermost.child(Kind.ASCENDING, length, region.position)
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
