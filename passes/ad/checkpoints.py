"""Checkpointing: replaying a loop within its reverse region, from a few snapshots of its state, in place of a tape.

The snapshots form a stack, with the loop's first state at the bottom. Each reverse iteration restores the latest that
it can use and steps forward to its own iteration, leaving new snapshots where Griewank's binomial schedule puts them.
With s snapshots, no step is repeated more than r times if (s + r)! / (s! r!) covers the iterations.

    for goal in reversed(range(n)):
        state, reached = the latest snapshot at or before goal
        while reached < goal:                   # One *leg*.
            run some steps; take a snapshot unless the goal is reached
        run iteration `goal` again, and then its adjoint
"""

from __future__ import annotations

from collections.abc import Callable

from satgrad.passes.ad.tapes import RegionMap, packed, unpacked
from satgrad.passes.iterations import Iteration
from satgrad.terms.builder import Builder
from satgrad.terms.nests import thread
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import EFFECT, INT, Atom, Buffer

SNAPSHOTS = 64  # Unless the user says otherwise.
_DEEPEST_COUNT = 12
_IMMOVABLE = ("carry", "out", "site")  # These mean something only in the region that they are in.


def snapshots_of(loop: Region) -> Node | None:
    """How many snapshots a loop may keep, if the number of its iterations comes from a checkpointed range."""
    terms = [loop.control] if loop.kind is Kind.ASCENDING else []
    for _ in range(_DEEPEST_COUNT):
        if marked := [term for term in terms if term.op == "checkpointed"]:
            return marked[0].args[1]
        terms = list({arg: None for term in terms if term.op != "load" for arg in term.args if arg.type is INT})
    return None


class _Iteration(Iteration):
    """A replayed iteration, which leaves out the checks and effects that the forward sweep has already made."""

    def __init__(self, build: Builder, loop: Region, region: Region, given: Callable[[Node], Node]) -> None:
        pin = build("pinned", build.site(region))
        super().__init__(build, loop, region, lambda node: pin if node.type is EFFECT else given(node))

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        return args[0] if node.op in ("require", "note") else super().visit(node, args)


class _Stack:
    """A vector that holds one part of the state, such as one variable, for every snapshot."""

    def __init__(self, replay: Replay, first: Callable[[Node], Node], type: Atom) -> None:
        build, reverse = replay.build, replay.reverse
        self.replay = replay
        self.slot = Slot(reverse, first(build("tape", build.site(reverse.parent), build.zero(type))), "snapshots")

    def on_snapshot(self, write: Callable[[Node], Node]) -> None:
        self.slot.next = thread(self.replay.taking, self.slot.carry, write, start=self.replay.reverse)


class Replay:
    def __init__(
        self, build: Builder, loop: Region, reverse_of: RegionMap, saved: Callable[[Region, Node], Node]
    ) -> None:
        self.build, self.loop, self.reverse = build, loop, reverse_of[loop]
        self._reverse_of, self._saved = reverse_of, saved
        self.reverse_of: dict[Region, Region] = {}  # For each region of the replayed copy, its reverse region.
        self._iteration = _Iteration(build, loop, self.reverse, self._in_reverse)
        self._states: dict[Slot, tuple[Node, Slot]] = {}
        self._unfinished: list[Callable[[], None]] = []
        self._schedule()
        self._step = _Iteration(build, loop, self.steps, self._in_step)

    def copy_of(self, region: Region, value: Node) -> tuple[Region, Node]:
        """A region of the loop and a term of it, as the reverse region replays them."""
        iteration, levels = self._iteration, [level for level in region.outwards() if level.depth > self.loop.depth]
        for level in reversed(levels):
            iteration.term(level.control)
            iteration.region(level).proceed = level.proceed and iteration.term(level.proceed)
            self.reverse_of[iteration.region(level)] = self._reverse_of[level]
        copy = self._term(value)
        return iteration.region(region), copy

    def in_reverse_regions(self, region: Region, value: Node) -> Node | None:
        """A term of an inner region, recomputed in its reverse region. None if it needs earlier inner iterations."""
        copier, levels, inner, pending = Copier(self.build), set(region.outwards()), set[Node](), [value]
        given: dict[Node, None] = {}
        while pending:
            node = pending.pop()
            if node.scope.depth <= self.loop.depth or node.op == "counter":
                given[node] = None
            elif node.scope not in levels or node.op in _IMMOVABLE or node.type is EFFECT:
                return None
            elif node not in inner:
                inner.add(node)
                pending += node.args
        for node in given:
            is_inner = node.scope.depth > self.loop.depth
            copier.copies[node] = self.build.counter(self._reverse_of[node.scope]) if is_inner else self._term(node)
        return copier.copy(live_nodes(value, known=given) if inner else [], value)

    def _term(self, node: Node) -> Node:
        copy = self._iteration.term(node)
        while self._unfinished:
            self._unfinished.pop()()
        return copy

    def _schedule(self) -> None:
        """Build the loop of `legs` within each reverse iteration. A leg is some `steps`, then `taking` a snapshot."""
        build, reverse, goal = self.build, self.reverse, self.build.counter(self.reverse)
        height = Slot(reverse, build.constant(0), "height")
        iterations = _Stack(self, lambda stack: self._put(stack, build.constant(0), build.constant(0)), INT)
        is_spent = build("lt", goal, self._get(iterations.slot.carry, height.carry))
        self.level = build("isub", height.carry, build.convert(is_spent, INT))  # The snapshot to restore.
        start = self._get(iterations.slot.carry, self.level)

        self.legs = reverse.child(Kind.ASCENDING, build("isub", goal, start), reverse.position)
        reached, level = Slot(self.legs, start, "reached"), Slot(self.legs, self.level, "level")
        budget = snapshots_of(self.loop)
        assert budget
        remaining = build("iadd", build("isub", goal, reached.carry), 1)
        length = self._leg(remaining, build("isub", self._outside(budget), level.carry))
        self.steps = self.legs.child(Kind.ASCENDING, length, reverse.position)
        self.step_number = build("iadd", reached.carry, build.counter(self.steps))
        reached.next = build("iadd", reached.carry, length)
        self.legs.proceed = build("lt", reached.next, goal)
        self.taking = self.legs.child(Kind.PROVIDED, self.legs.proceed, reverse.position)
        self.new_level = build("iadd", level.carry, 1)
        level.next, height.next = build("select", self.legs.proceed, self.new_level, level.carry), level.out
        iterations.on_snapshot(lambda stack: self._put(stack, self.new_level, reached.next))

    def _leg(self, iterations: Node, snapshots: Node) -> Node:
        """How far to go before the next snapshot, to reverse some iterations with so many snapshots, this one included.

        With β(s, r) = (s + r)! / (s! r!), and r the least for which β(s, r + 1) covers the iterations, it is
        min(β(s, r), iterations - β(s - 1, r)).
        """
        build = self.build
        search = self.legs.child(Kind.ASCENDING, build.constant(LARGEST_INT), self.reverse.position)
        snapshots, repeats = build("imin", snapshots, iterations), build.counter(search)
        reach, length = Slot(search, build.constant(1), "reach"), Slot(search, build.constant(1), "length")
        total = build("iadd", snapshots, repeats)
        with_one_less = build("idiv", build("imul", reach.carry, snapshots), total)
        length.next = build("imin", reach.carry, build("isub", iterations, with_one_less))
        reach.next = build("idiv", build("imul", reach.carry, build("iadd", total, 1)), build("iadd", repeats, 1))
        search.proceed = build("lt", reach.next, iterations)
        return length.out

    def _outside(self, node: Node) -> Node:
        return self._saved(node.scope, node)

    def _in_reverse(self, node: Node) -> Node:
        if node.scope is not self.loop:
            return self._outside(node)
        return self._state(node.slot)[0] if node.op == "carry" else self.build.counter(self.reverse)

    def _in_step(self, node: Node) -> Node:
        if node.scope is not self.loop:
            return self._outside(node)
        return self._state(node.slot)[1].carry if node.op == "carry" else self.step_number

    def _state(self, slot: Slot) -> tuple[Node, Slot]:
        """A slot's value at the start of the reverse region's iteration, and the slot that steps it there."""
        if slot not in self._states:
            first, name = self._outside(slot.initial), slot.carry.name
            restored, save = self._keep_array(first) if isinstance(first.type, Buffer) else self._keep_number(first)
            leg = Slot(self.legs, restored, name)
            step = Slot(self.steps, leg.carry, name)
            leg.next = step.out
            save(step.out)
            self._states[slot] = leg.out, step
            self._unfinished.append(lambda: setattr(step, "next", self._step.term(slot.next)))
        return self._states[slot]

    def _put(self, stack: Node, level: Node, number: Node) -> Node:
        build = self.build
        return build("store", build("reserve", stack, build("iadd", level, 1)), number, build("trusted", level))

    def _get(self, stack: Node, level: Node) -> Node:
        return self.build("load", stack, self.build("trusted", level))

    def _keep_number(self, first: Node) -> tuple[Node, Callable[[Node], None]]:
        """The restored value, and a way to say what a new snapshot holds."""
        stack = _Stack(self, lambda stack: self._put(stack, self.build.constant(0), first), first.element)

        def save(number: Node) -> None:
            stack.on_snapshot(lambda vector: self._put(vector, self.new_level, number))

        return self._get(stack.slot.carry, self.level), save

    def _keep_array(self, first: Node) -> tuple[Node, Callable[[Node], None]]:
        """Like `_keep_number`, for an array. Its snapshots lie end to end, because its shape may change."""
        build, reverse = self.build, self.reverse
        lengths = [self._keep_number(length) for length in build.shape(first)]
        start, save_start = self._keep_number(build.constant(0))
        shape = [length for length, _ in lengths]
        stack = _Stack(self, lambda tape: packed(build, reverse.parent, tape, build.constant(0), first), first.element)
        end = Slot(self.legs, build("iadd", start, build.fold("imul", shape)), "end")

        def save(array: Node) -> None:
            for (_, save_length), length in zip(lengths, build.shape(array), strict=True):
                save_length(length)
            save_start(end.carry)
            end.next = build("iadd", end.carry, build.fold("imul", build.shape(array)))
            stack.on_snapshot(lambda tape: packed(build, self.taking, tape, end.carry, array))

        return unpacked(build, reverse, stack.slot.carry, start, shape), save
