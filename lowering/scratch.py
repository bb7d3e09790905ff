"""Reusing the memory of the arrays that a loop makes in every iteration.

Such an array is allocated once, ahead of the outermost loop in which its shape is known, provided that no iteration
keeps it for longer than until the end of the next one.

    for i in range(n):                scratch = np.empty(m)
        a = np.zeros(m)      =>       for i in range(n):
                                          scratch.fill(0.0)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from satgrad.lowering.expressions import Lines, Text, Texts, allocation, placeholder, tuple_display
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.program import TOP, Node, Region, Slot
from satgrad.terms.traverse import earlier_versions, reached


class Reuse(NamedTuple):
    copies: int  # Two if an array outlives its iteration by one, as in `x = a @ x`: they take turns.
    has_shape: bool  # Whether its shape is known ahead of the loop.
    is_renamed: bool  # Whether its variable may come to name other memory.


class _Life(NamedTuple):
    """Where the memory of a buffer may go during one iteration of a loop."""

    outlives: set[Slot]  # The loop's slots that it may end in.
    escapes: bool  # Whether a routine may keep it.
    is_renamed: bool


class Scratch:
    def __init__(self, schedule: Schedule, texts: Texts) -> None:
        self.schedule, self.texts = schedule, texts
        self._spares: dict[Node, list[str]] = {}  # The variables that hold each allocation's memory.
        self.reuses: dict[Node, Reuse] = {}
        self.ahead_of: dict[Region, list[Node]] = defaultdict(list)
        for node in schedule.nodes:
            if node.op in ("full", "blank") and schedule.home[node].loop_depth:
                self._plan(node, [region for region in schedule.home[node].outwards() if region.is_loop])

    def lasting_tapes(self, results: Collection[Node]) -> list[Node]:
        """The tapes that are never in use twice at once, nor returned, so that they can be kept between calls."""
        escaping = {version for result in results for version in earlier_versions(result)}

        def lasts(tape: Node) -> bool:
            return tape not in escaping if tape.scope is TOP else not any(self._life(tape, tape.scope))

        return [node for node in self.schedule.nodes if node.op == "tape" and lasts(node)]

    def set_aside(self, arrays: Iterable[Node]) -> Lines:
        """Statements that allocate, ahead of a loop, the memory that its iterations reuse."""
        for node in arrays:
            reuse = self.reuses[node]
            if node not in self._spares:
                hint = "spare" if reuse.is_renamed else node.name or "scratch"
                self._spares[node] = [self.texts.fresh(hint) for _ in range(reuse.copies)]
            empty = allocation(node, self.texts, is_filled=False) if reuse.has_shape else placeholder(node.type)
            yield from (f"{name} = {empty}" for name in self._spares[node])

    def reuse(self, node: Node) -> Lines:
        """Statements that stand for an allocation within the loop."""
        texts, reuse, (spare, *others) = self.texts, self.reuses[node], self._spares[node]
        yield from (f"{spare}, {other} = {other}, {spare}" for other in others)
        if not reuse.has_shape:
            yield f"if {spare}.shape != {tuple_display(texts.of(node.args[2:]))}:"
            yield f"    {spare} = {allocation(node, texts, is_filled=False)}"
        if node.op == "full":
            yield f"{spare}.fill({texts[node.args[1]]})"
        texts[node] = Text(spare)
        if reuse.is_renamed:
            yield f"{texts.variable(node, 'array')} = {spare}"

    def _plan(self, array: Node, loops: list[Region]) -> None:
        """`loops` are those around it, innermost first."""
        life = self._life(array, loops[0])
        in_next = [self._life(slot.carry, loops[0]) for slot in life.outlives]
        if life.escapes or len(in_next) > 1 or any(later.outlives or later.escapes for later in in_next):
            return
        if life.outlives:
            del loops[1:]  # The last iteration's array is the loop's result.
        homes = [self.schedule.home[length] for length in array.args[2:]]
        known = [loop for loop in loops if not any(loop.encloses(home) for home in homes)]
        self.reuses[array] = Reuse(1 + len(life.outlives), bool(known), life.is_renamed)
        self.ahead_of[(known or loops)[-1]].append(array)

    def _life(self, first: Node, loop: Region) -> _Life:
        schedule = self.schedule

        def consumers(version: Node) -> list[Node]:
            return [user for user in schedule.consumers.get(version, ()) if isinstance(user, Node)]

        def later(version: Node) -> list[Node]:
            inner = (node for s in schedule.feeds[version] if s.region is not loop for node in (s.carry, s.out))
            return [*inner, *(user for user in consumers(version) if user.op != "call")]

        versions = reached([first], later)
        slots = {slot for version in versions for slot in schedule.feeds[version]}
        return _Life(
            outlives={slot for slot in slots if slot.region is loop},
            escapes=any(user.op == "call" for version in versions for user in consumers(version)),
            is_renamed=any(slot.region is not loop and slot.carry not in earlier_versions(slot.next) for slot in slots),
        )
