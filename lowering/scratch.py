"""Finding the arrays that a loop makes on every trip, and whose memory a later trip can use again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.program import TOP, Node, Region, Slot
from satgrad.terms.traverse import earlier_versions


@dataclass
class Reuse:
    copies: int  # Two if an array outlives its trip by one, as in `x = a @ x`: they take turns.
    has_shape: bool  # Whether its shape is known ahead of the loop.
    is_renamed: bool  # Whether its variable may come to name other memory.


@dataclass
class _Life:
    """Where the memory of a buffer may go during one trip of a loop."""

    outlives: set[Slot | None]  # The loop's slots that it may end in; None for anywhere.
    is_renamed: bool = False


class Scratch:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.reuses: dict[Node, Reuse] = {}
        self.ahead_of: dict[Region, list[Node]] = defaultdict(list)
        for node in schedule.nodes:
            if node.op in ("full", "blank") and schedule.home[node].loop_depth:
                self._plan(node, [region for region in schedule.home[node].outwards() if region.is_loop])

    def lasting_tapes(self, results: Collection[Node]) -> list[Node]:
        """The tapes that are never in use twice at once, nor returned, so that they can be kept between calls."""
        escaping = {version for result in results for version in earlier_versions(result)}

        def lasts(tape: Node) -> bool:
            if tape.scope is TOP:
                return tape not in escaping
            life = self._life(tape, tape.scope)
            return not life.outlives and not life.is_renamed

        return [node for node in self.schedule.nodes if node.op == "tape" and lasts(node)]

    def _plan(self, allocation: Node, loops: list[Region]) -> None:
        """`loops` are those around it, innermost first."""
        life = self._life(allocation, loops[0])
        if life.outlives:
            slot, *others = life.outlives
            if others or slot is None or self._life(slot.carry, loops[0]).outlives:
                return
            del loops[1:]  # The last trip's array is the loop's result.
        homes = [self.schedule.home[length] for length in allocation.args[2:]]
        known = [loop for loop in loops if not any(loop.encloses(home) for home in homes)]
        self.reuses[allocation] = Reuse(1 + len(life.outlives), bool(known), life.is_renamed)
        self.ahead_of[(known or loops)[-1]].append(allocation)

    def _life(self, first: Node, loop: Region) -> _Life:
        schedule, life, versions, pending = self.schedule, _Life(set()), {first}, [first]
        while pending:
            version, later = pending.pop(), list[Node]()
            for user, region in schedule.uses[version] if version in schedule.consumers else ():
                if isinstance(user, Node):
                    life.outlives |= {None} if user.op == "call" and user in schedule.consumers[version] else set()
                    later += [user] if user in schedule.consumers[version] and user.op != "call" else []
                    continue
                for slot in schedule.slots[user or region] if (user or region) is not TOP else ():
                    if version is not (slot.initial if user else slot.next):
                        continue
                    if slot.region is loop:
                        life.outlives.add(slot)
                    else:
                        later += slot.carry, slot.out
                        life.is_renamed |= slot.carry not in earlier_versions(slot.next)
            pending += [node for node in later if node not in versions]
            versions.update(later)
        return life
