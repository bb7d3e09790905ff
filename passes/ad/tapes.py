"""Tapes: ordinary arrays that carry values from a region of the forward sweep to its reverse region.

    for i in range(n):                  for i in reversed(range(n)):
        x = f(x)                            x = x_tape[i]
        x_tape[i] = x                       ...

An iteration's position on a tape is its row-major index if the nest of loops is rectangular, and otherwise comes from a
running count. Only loads and stores remain, so the result can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from satgrad.terms.builder import Builder
from satgrad.terms.nests import carried, over_elements, tabulated, thread
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import TOP, Index, Node, Region
from satgrad.terms.traverse import began_as
from satgrad.terms.types import NUMBERS, Buffer

RegionMap = Mapping[Region, Region]


class Tapes:
    def __init__(self, build: Builder, reverse_of: RegionMap, root: Region, singles: Collection[Node] = ()) -> None:
        """The tapes are made in `root`, which holds both sweeps. `singles` are the terms that need only float32."""
        self.build, self.reverse_of, self.root, self.singles = build, reverse_of, root, singles
        self._positions: dict[Region, tuple[Node, Node, Node]] = {}
        self._saved: dict[tuple[Region, Node], Node] = {}
        self.stacks: Collection[Node] = ()  # The stacks of matrices that operations read, whose rows are often short.

    def levels(self, region: Region) -> list[Region]:
        """A region and those around it, as far as the root."""
        return [level for level in region.outwards() if level.depth > self.root.depth]

    def saved(self, region: Region, value: Node) -> Node:
        """The term that stands for a value of `region` in its reverse region."""
        if region.depth <= self.root.depth or value.scope is TOP and not value.args:
            return value
        if value.scope.depth <= self.root.depth and value.type in NUMBERS:
            return value
        if value.op == "counter" and value.scope is region:
            return self.build.counter(self.reverse_of[region])
        if (region, value) not in self._saved:
            self._saved[region, value] = self._record(region, value)
        return self._saved[region, value]

    def _record(self, region: Region, value: Node) -> Node:
        build = self.build
        if not region.is_loop:
            passed = carried(region, build.placeholder(value.type, region.parent), lambda _: value, value.name)
            return self.saved(region.parent, passed)
        outermost = [level for level in self.levels(region) if level.is_loop][-1]
        build.position = outermost.position  # If the tape finds no memory, this is the loop to checkpoint.
        if value in self.stacks:  # One long loop copies it far sooner than a nest does.
            shape = build.shape(value)
            flat = self._record_array(region, build("reshape", value, build.fold("imul", shape)), value in self.singles)
            return build("reshape", flat, *(self.saved(region, length) for length in shape))
        if isinstance(value.type, Buffer):
            return self._record_array(region, value, value in self.singles)

        forward, backward, length = self._position(region)

        def reserve(tape: Node) -> Node:
            # As early as the length is known, but not ahead of a branch that skips the loops.
            is_time = tape.scope.depth == max(length.scope.depth, outermost.parent.depth)
            return build("reserve", tape, length) if is_time else tape

        def write(tape: Node) -> Node:
            return build("store", tape, value, build("trusted", forward))

        tape = thread(region, self._new(value, value in self.singles), write, reserve, self.root)
        return build("load", tape, build("trusted", backward))

    def _new(self, value: Node, is_single: bool) -> Node:
        tape = self.build("tape", self.build.site(self.root, is_single), self.build.zero(value.element))
        tape.name = f"{value.name}_tape" if value.name else "tape"
        return tape

    def _record_array(self, loop: Region, array: Node, is_single: bool) -> Node:
        """Each iteration adds the array's elements to one long tape, and the reverse region copies them out again."""
        build, made = self.build, began_as(array)
        shape = made.args[2:] if made.op in ("full", "blank") else build.shape(array)
        start = self._clock(loop, build.fold("imul", shape))
        first = self._new(array, is_single)
        tape = thread(loop, first, lambda tape: packed(build, loop, tape, start, array), start=self.root)
        first_place, lengths = self.saved(loop, start), [self.saved(loop, length) for length in shape]
        return unpacked(build, self.reverse_of[loop], tape, first_place, lengths, is_single)

    def _position(self, loop: Region) -> tuple[Node, Node, Node]:
        """An iteration's place on the loop's tapes, as each sweep sees it, and the length that they need."""
        if loop in self._positions:
            return self._positions[loop]
        build, parent = self.build, loop.parent
        forward, backward = build.counter(loop), build.counter(self.reverse_of[loop])
        count = build("imax", loop.control, 0)
        if loop.loop_depth == self.root.loop_depth + 1:
            length = count
        elif self._is_rectangular(loop):
            row, same_row, rows = self._position(parent)
            forward = build("iadd", build("imul", row, count), forward)
            backward = build("iadd", build("imul", same_row, self.saved(count.scope, count)), backward)
            length = build("select", build("product_fits", rows, count), build("imul", rows, count), LARGEST_INT)
        else:
            start = self._clock(parent, count_iterations(loop, build) if loop.proceed else count)
            forward = build("iadd", start, forward)
            backward = build("iadd", self.saved(parent, start), backward)
            length = build("iadd", start, count)
        self._positions[loop] = forward, backward, build("iadd", forward, 1) if loop.proceed else length
        return self._positions[loop]

    def _clock(self, region: Region, amount: Node) -> Node:
        """The sum of an amount over all earlier iterations of a region, and of the loops around it."""
        starts: list[Node] = []

        def advance(start: Node) -> Node:
            starts.append(start)
            return self.build("iadd", start, amount)

        thread(region, self.build.constant(0), advance, start=self.root)
        return starts[0]

    def _is_rectangular(self, loop: Region) -> bool:
        """Whether every run of the loop, and of those around it, has the same known number of iterations."""
        outside = self.root.loop_depth
        nest = [region for region in loop.outwards() if region.loop_depth > outside]
        return all(each.is_loop and not each.proceed and each.control.scope.loop_depth <= outside for each in nest)


def count_iterations(loop: Region, build: Builder) -> Node:
    return carried(loop, build.constant(0), lambda _: build("iadd", build.counter(loop), 1), "iterations")


def packed(build: Builder, region: Region, tape: Node, start: Node, array: Node) -> Node:
    """The tape with an array's elements written on it, from `start` on."""
    shape = build.shape(array)
    end = build("iadd", start, build.fold("imul", shape))

    def write(tape: Node, index: Index) -> Node:
        return build("store", tape, build("load", array, *index), _place(build, start, shape, index))

    return over_elements(build, region, shape, build("reserve", tape, end), write)


def unpacked(build: Builder, region: Region, tape: Node, start: Node, shape: Index, is_single: bool = False) -> Node:
    """A new array, read back from where `packed` wrote one."""
    blank = build("blank", build.site(region, is_single), build.zero(tape.element), *shape)
    return tabulated(build, region, shape, blank, lambda index: build("load", tape, _place(build, start, shape, index)))


def _place(build: Builder, start: Node, shape: Index, index: Index) -> Node:
    return build("trusted", build("iadd", start, build.offset(shape, index)))
