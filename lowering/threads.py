"""Running the outermost independent loops on threads.

Note [Chunks]. A loop's iterations are cut into chunks, whose number depends on the sizes of the data and on nothing
else. Each chunk has its own total for every sum, and the totals are added in order. So the result is the same whichever
thread takes a chunk. The text is an ordinary loop, `for chunk in on_threads(count)`, and means what that says. Its body
never assigns a variable that another chunk or later code reads, so `runtime/text/outlining.py` can move it.

The adjoint of a stencil adds to elements that only nearby iterations share. A total of that whole array for each chunk
would cost more than the loop. So the even chunks run first and the odd ones after them, and all add in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from satgrad.lowering import expressions as python
from satgrad.lowering.body import Body
from satgrad.lowering.expressions import DTYPES, Lines, Text, indented
from satgrad.runtime.system.chunks import LEAST_WORK
from satgrad.terms.analysis.bounds import Linear
from satgrad.terms.analysis.independence import Sharing, overlap, sharing
from satgrad.terms.costs import ITERATIONS, VECTOR_GAIN, cost_of
from satgrad.terms.operations import ACCESSES
from satgrad.terms.program import Kind, Node, Region, Slot
from satgrad.terms.support.errors import Position
from satgrad.terms.traverse import has_effects
from satgrad.terms.types import Buffer, is_real

_ARITHMETIC = ("iadd", "isub", "imul", "idiv", "imin", "imax")
_OPEN_ENDED = ("call", "fill")
# Guesses for work that cannot be foreseen. Outside all loops, too large a guess costs only one launch of the threads.
_OUTERMOST_ITERATIONS, _UNKNOWN_COST = 10_000, 20
_SHORT_SWEEP = 1024  # The stretches that passes cut a loop into are no longer.
_ACCESS_GAIN = 2  # Vectors help loads and stores little, since an array that is worth threads outgrows the first cache.


class Verdict(NamedTuple):
    position: Position | None
    obstacle: str | None  # Why the loop stays on one thread, if it does.


class ThreadedBody(Body):
    def __init__(self, *args: Any, verdicts: list[Verdict], calls_have_effects: bool) -> None:
        super().__init__(*args)
        self.verdicts, self.calls_have_effects = verdicts, calls_have_effects
        self._chosen: Region | None = None  # The loop on threads whose text is being written.
        self._range: str | None = None  # The iterations of its chunk.

    def header(self, loop: Region, counter: str) -> str:
        is_chunk = self._range and loop is self._chosen
        return f"for {counter} in range({self._range}):" if is_chunk else super().header(loop, counter)

    def whole_loop(self, loop: Region, slots: Sequence[Slot]) -> Lines:
        if self._chosen:
            yield from super().whole_loop(loop, slots)
            return
        kinds = {slot: sharing(slot, self.schedule) for slot in slots}
        self.verdicts.append(Verdict(loop.position, obstacle := self._obstacle(loop, kinds)))
        if obstacle:
            yield from super().whole_loop(loop, slots)
            return
        sums, count = [slot for slot in slots if kinds[slot] is Sharing.SUM], self.texts.fresh("chunks")
        overlaps = self._overlaps(loop, sums)
        sums, most = [slot for slot in sums if slot not in overlaps], self.texts[loop.control]
        if overlaps:  # A chunk must be long enough to keep its two neighbours apart.
            most = python.infix(most, "//", Text(str(max(overlaps.values()))))
        sizes = [f"{self.texts[slot.carry]}.size" for slot in sums if isinstance(slot.carry.type, Buffer)]
        work = str(self._work(loop, loop))
        self._chosen = loop
        yield f"{count} = {python.call('chunk_count', most, work, ' + '.join(sizes) or '0')}"
        yield f"if {count} > 1:"
        yield from indented(self._in_chunks(loop, slots, sums, count, bool(overlaps)))
        yield "else:"
        yield from indented(super().whole_loop(loop, slots))
        self._chosen = None

    def _overlaps(self, loop: Region, sums: Sequence[Slot]) -> dict[Slot, int]:
        """The arrays to which chunks can add in turns. A loop that may fail cannot, as its first error must win."""
        if any(node.op in ("require", "call") for node in self.schedule.nodes_within(loop)):
            return {}
        return {slot: distance for slot in sums if (distance := overlap(slot, self.schedule))}

    def _obstacle(self, loop: Region, kinds: dict[Slot, Sharing]) -> str | None:
        nodes = self.schedule.nodes_within(loop)
        if loop.proceed:
            return "it may end early"
        if has_effects(nodes) or (self.calls_have_effects and any(node.op == "call" for node in nodes)):
            return "it calls Python, or a C function"
        for slot, kind in kinds.items():
            name, type = slot.carry.name or slot.initial.name, slot.carry.type
            is_array = isinstance(type, Buffer)
            named = f"`{name}`" if name else "an array" if is_array else "a number"
            if kind is Sharing.CHAIN or (is_array and not self.ownership.is_in_place(slot.carry, slot.next)):
                return f"an iteration may need what another left in {named}"
            if kind is Sharing.SUM and self.module.exact and is_real(type) and slot.carry not in self.counts:
                return f"math='exact' keeps the order of the sum in {named}"
        return "it is too short" if self._is_short(loop) else None

    # ---- How long it takes

    def _is_short(self, loop: Region) -> bool:
        """Whether it is known never to be worth two chunks."""
        most = _SHORT_SWEEP if self.ranges.is_simple(loop) and loop.control.op == "imin" else 1
        work = self._work(loop, loop)
        return self.ranges.prover.at_most(loop.control, Linear(most)) or (isinstance(work, float) and work < LEAST_WORK)

    def _work(self, region: Region, loop: Region) -> Text | float:
        """The estimated cost of a region within a loop: a number if it is known now, and else an expression for it."""
        guess = ITERATIONS if loop.parent.loop_depth else _OUTERMOST_ITERATIONS
        known, others = 1.0, list[Text]()
        for item in self.schedule.blocks[region]:
            if isinstance(item, Node):
                known += _UNKNOWN_COST * guess if item.op in _OPEN_ENDED else cost_of(item.op, self.module.primitives)
            elif isinstance(inner := self._work(item, loop), float):
                known += inner
            else:
                others.append(inner)
        if region.is_loop and self.ranges.is_simple(region) and not self.recurrences.is_serial(region):
            accesses = sum(node.op in ACCESSES for node in self.schedule.nodes_within(region))
            known = known / VECTOR_GAIN + accesses / _ACCESS_GAIN
        iterations = self._typical(region.control, loop) if region.is_loop and not region.proceed else None
        if iterations and (others or not region.control.is_constant):
            factor = python.call("float", iterations)
        else:
            times = region.control.index if iterations else guess if region.is_loop else 1
            if not others:
                return known * times
            factor = python.constant(float(times))
        each = python.constant(round(known, 2))
        for other in others:
            each = python.infix(each, "+", other)
        return python.infix(factor, "*", each)

    def _typical(self, node: Node, loop: Region) -> Text | None:
        """An integer's value halfway through a loop, if that can be told before it."""
        if self.ranges.is_outside(node, loop):
            return self.texts[node]
        if node.op == "counter" and not node.scope.proceed:
            iterations = self._typical(node.scope.control, loop)
            return iterations and python.infix(iterations, "//", Text("2"))
        args = [self._typical(arg, loop) for arg in node.args] if node.op in _ARITHMETIC else [None]
        found = [arg for arg in args if arg]
        return python.operation(node, found, self.module.primitives) if found == args else None

    # ---- The text

    def _in_chunks(
        self, loop: Region, slots: Sequence[Slot], sums: Sequence[Slot], count: str, in_turns: bool
    ) -> Lines:
        totals = [_Total(self, slot) for slot in sums]
        chunk, start, stop = (self.texts.fresh(hint) for hint in ("chunk", "start", "stop"))
        place, iterations = chunk, f"{start}, {stop}"
        if loop.kind is Kind.DESCENDING:
            place, iterations = f"{count} - 1 - {chunk}", f"{stop} - 1, {start} - 1, -1"

        def one_chunk() -> Lines:
            yield f"{start}, {stop} = {python.call('chunk_span', self.texts[loop.control], count, place)}"
            yield from (total.start() for total in totals)
            yield from self._own_memory(loop)
            self.texts |= {total.slot.carry: Text(total.own) for total in totals}
            self._range = iterations
            yield from Body.whole_loop(self, loop, slots)
            self._range = None
            self.texts |= {total.slot.carry: total.shared for total in totals}
            yield from (line for total in totals for line in total.hand_in(chunk))

        yield from (total.allocate(count) for total in totals)
        if in_turns:
            turn, pair = self.texts.fresh("turn"), self.texts.fresh("pair")
            body = indented([f"{chunk} = 2 * {pair} + {turn}", *one_chunk()])
            yield f"for {turn} in range(2):"
            yield from indented([f"for {pair} in on_threads(({count} + 1 - {turn}) // 2):", *body])
        else:
            yield f"for {chunk} in on_threads({count}):"
            yield from indented(one_chunk())
        if totals:
            row = self.texts.fresh("row") if in_turns else chunk
            yield f"for {row} in range({count}):"
            yield from indented(line for total in totals for line in total.collect(row))

    def _own_memory(self, loop: Region) -> Lines:
        """Give a chunk its own scratch arrays and tapes, which the serial kernel allocates further out and shares."""

        def is_inside(node: Node) -> bool:
            return not self.ranges.is_outside(node, loop)

        for outer in loop.parent.outwards():
            yield from self.scratch.set_aside(filter(is_inside, self.scratch.ahead_of[outer]))
        yield from (f"{self.texts[tape]} = {python.placeholder(tape.type)}" for tape in filter(is_inside, self.tapes))


class _Total:
    """The statements for a sum: each chunk has its own, and hands that in as a row of a table."""

    def __init__(self, body: Body, slot: Slot) -> None:
        self.slot, self.shared, type = slot, body.texts[slot.carry], slot.carry.type
        self.own, self.table = (body.texts.fresh(f"{self.shared}_{hint}") for hint in ("part", "parts"))
        self.dtype = DTYPES[slot.carry.element]
        self.shape = [f"{self.shared}.shape[{axis}]" for axis in range(type.rank if isinstance(type, Buffer) else 0)]
        self.counters = [body.texts.fresh("k") for _ in self.shape]

    def allocate(self, count: str) -> str:
        return f"{self.table} = np.empty({python.tuple_display([count, *self.shape])}, {self.dtype})"

    def start(self) -> str:
        return f"{self.own} = {f'np.zeros({python.tuple_display(self.shape)}, {self.dtype})' if self.shape else '0.0'}"

    def hand_in(self, chunk: str) -> Lines:
        return self._for_each(f"{self._at(self.table, chunk)} = {self._at(self.own)}")

    def collect(self, chunk: str) -> Lines:
        return self._for_each(f"{self._at(self.shared.code)} += {self._at(self.table, chunk)}")

    def _at(self, array: str, *row: str) -> str:
        indices = ", ".join(f"unsigned({index})" for index in (*row, *self.counters))
        return f"{array}[{indices}]" if indices else array

    def _for_each(self, statement: str) -> Iterator[str]:
        headers = [f"for {k} in range({length}):" for k, length in zip(self.counters, self.shape, strict=True)]
        return (f"{'    ' * depth}{line}" for depth, line in enumerate([*headers, statement]))
