"""Extraction: choosing one member of each class of the e-graph, so that the whole program is cheap.

In the true cost, shared work counts once and work in a loop counts many times. Minimising it is NP-hard, so this is a
local search. First each class takes the member that can be computed in the outermost region and soonest, and of those
the cheapest as a tree. Then choices are changed while that lowers the true cost. The same search is made from the
program as it was written, and the cheaper result is kept, so no run makes a program dearer.

This is also where the reverse sweep comes to tape a value or to recompute it, since both are members of its class.
"""

from __future__ import annotations

import functools
import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from satgrad.egraph.activity import DerivativeFacts
from satgrad.egraph.extraction.array_costs import array_costs
from satgrad.egraph.extraction.snapshot import TOP_SCOPE, Marker, Member, OfSlot, Scope, Snapshot
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.costs import WARINESS_OF_LOOPS, cost_of
from satgrad.terms.operations import CORE
from satgrad.terms.program import TOP, Region
from satgrad.terms.support.errors import CompileError, InternalError, Position

_LARGEST_COST = 1e15  # A tree's cost is exponential in the depth of shared terms.
_LOOKAHEAD = 200  # How many classes one change of choice may disturb.
_PASSES = 3
_SWEEPS, _MOST_MOVES = 40, 5_000
_TEMPERATURES = (3.0, 2.0, 1.0, 0.5) * 2  # Each annealing starts at one of these, in units of cost.
_RANK_GAP = 16  # Room to reorder a few classes without moving those below them.
_NOTHING = 1e-9  # A saving this small is rounding.
_CORE_ON_NUMBERS = {name for name, core in CORE.items() if core.evaluate}

Move = tuple[int, Member]  # A class, and the member that it might take.


class _Placement(NamedTuple):
    """Where and when a term can first be computed.

    A class may be needed wherever any of its members was written, so it may take only one that is placed no later.
    """

    scope: Scope
    moment: float


class _Choices(NamedTuple):
    """A state of the search, to go back to."""

    cost: float
    chosen: dict[int, Member]
    placements: dict[int, _Placement]
    ranks: dict[int, int]
    alternatives: dict[int, list[Member]]


class Extraction:
    """The search, which runs as this is made. Its result is `chosen`, for the classes that have `references`."""

    def __init__(self, snapshot: Snapshot, roots: Sequence[int], thorough: bool, weighs_costs: bool) -> None:
        """With `thorough`, the search goes on past the first program that no one change improves."""
        self.snapshot, self.roots = snapshot, roots
        self._cost_of = functools.cache(
            lambda op: cost_of(op, snapshot.facts.engine.primitives) if weighs_costs else 1.0
        )
        self._array_costs = array_costs(snapshot, roots) if weighs_costs else {}
        self._moments = {event: moment for moment, event in enumerate(_events(snapshot.facts.schedule, TOP))}
        self._choose_by_tree_cost(lambda *_: True)
        self._descend()
        if not isinstance(snapshot.facts, DerivativeFacts):  # A derivative has no written form.
            self._start_from_written()
        if thorough:
            self._anneal()

    @property
    def cost(self) -> float:
        return sum(self._cost(self.chosen[number], self.scope_of(number)) for number in self.references)

    def _cost(self, member: Member, scope: Scope) -> float:
        if self._array_costs and (cost := self._array_costs.get(member)) is not None:
            return cost * scope.frequency**WARINESS_OF_LOOPS
        return self._cost_of(member.op) * scope.frequency

    def _placement(self, member: Member) -> _Placement:
        if member.scope:
            has_ended = member.op == "out"
            region, is_reversed = member.owner if isinstance(member, OfSlot) else member.scope
            return _Placement(member.scope, math.inf if is_reversed else self._moments[region, has_ended])
        scope, moment = TOP_SCOPE, 0.0
        for other in map(self._placements.__getitem__, member.args):
            scope = other.scope if other.scope.region.depth > scope.region.depth else scope
            moment = max(moment, other.moment)
        return _Placement(scope, moment)

    def scope_of(self, number: int) -> Scope:
        return self._placements[number].scope

    def _choose_by_tree_cost(self, is_preferred: Callable[[int, Member, _Placement], bool]) -> None:
        """Choose bottom-up, as Dijkstra's algorithm does. A class takes a preferred member if it has one."""
        self.chosen: dict[int, Member] = {}
        self._placements: dict[int, _Placement] = {}
        members = [(number, member) for number, listed in self.snapshot.members.items() for member in listed]
        missing = [len(set(member.args)) for _, member in members]
        users: dict[int, list[int]] = defaultdict(list)
        for index, (_, member) in enumerate(members):
            for arg in set(member.args):
                users[arg].append(index)
        totals: dict[int, float] = {}
        queue: list[tuple[bool, int, float, float, int, str, int, _Placement]] = []

        def offer(index: int) -> None:
            number, member = members[index]
            scope, moment = placement = self._placement(member)
            total = min(self._cost(member, scope) + sum(totals[arg] for arg in set(member.args)), _LARGEST_COST)
            # Of two that cost alike, the one with fewer terms is simpler: 2 * x, not x + x.
            terms = sum(self.chosen[arg].op != "const" for arg in member.args)
            is_second_best = not is_preferred(number, member, placement)
            priority = is_second_best, scope.region.depth, moment, total, terms, member.op
            heapq.heappush(queue, (*priority, index, placement))

        for index, count in enumerate(missing):
            if not count:
                offer(index)
        while queue:
            _, _, _, total, _, _, index, placement = heapq.heappop(queue)
            number, member = members[index]
            if number not in self.chosen:
                self.chosen[number], self._placements[number], totals[number] = member, placement, total
                for user in users[number]:
                    missing[user] -= 1
                    if not missing[user] and members[user][0] not in self.chosen:
                        offer(user)
        # A class always ranks above the operands of its choice, which keeps the choices free of cycles.
        self._ranks = {number: _RANK_GAP * index for index, number in enumerate(self.chosen)}
        self._alternatives = self._find_alternatives()
        self._count_references()

    def _count_references(self) -> None:
        """Count the uses of each class in the chosen program. A needed class with no term is refused."""
        self.references: Counter[int] = Counter()
        pending = list(self.roots)
        while pending:
            number = pending.pop()
            self.references[number] += 1
            if number not in self.chosen:
                raise self._refusal(number)
            if self.references[number] == 1:
                pending.extend(self.chosen[number].inputs)

    def _refusal(self, stuck: int) -> CompileError:
        """Follow a class that has no term down to the marker that is to blame."""
        snapshot, seen = self.snapshot, {stuck}
        position: Position | None = None
        blamed: list[Marker] = []
        while True:
            blamed = snapshot.markers.get(stuck) or blamed
            sources = (snapshot.source(marker) for marker in blamed)
            position = next((source.position for source in sources if source and source.position), position)
            operands = (arg for member in snapshot.members.get(stuck, ()) for arg in member.args)
            deeper = next((arg for arg in operands if arg not in self.chosen and arg not in seen), None)
            if deeper is None:
                return snapshot.refusal(blamed, position) if blamed else InternalError("a class has no term")
            seen.add(stuck := deeper)

    def _find_alternatives(self) -> dict[int, list[Member]]:
        """For each class, the members that have its placement. A class whose value is known needs none."""
        alternatives = {}
        for number, chosen in self.chosen.items():
            if len(members := self.snapshot.members[number]) > 1 and not self._is_known(chosen):
                computable = (m for m in _distinct(members) if all(arg in self.chosen for arg in m.args))
                alternatives[number] = [m for m in computable if self._placement(m) == self._placements[number]]
        return {number: members for number, members in alternatives.items() if len(members) > 1}

    def _is_known(self, member: Member) -> bool:
        operands = [self.chosen[arg] for arg in member.args] or [member]
        return all(operand.op in ("const", "zero") for operand in operands)

    def _choose(self, number: int, member: Member) -> bool:
        """Change a choice, unless the class would then depend on itself."""
        ranks, lowered = self._ranks, dict[int, int]()
        queue = [(-ranks[arg], arg, ranks[number] - 1) for arg in member.args]
        heapq.heapify(queue)
        while queue:
            _, other, highest = heapq.heappop(queue)
            if other == number:
                return False
            if lowered.get(other, ranks[other]) > highest:
                lowered[other] = highest
                for arg in self.chosen[other].args:
                    heapq.heappush(queue, (-ranks[arg], arg, highest - 1))
        ranks.update(lowered)
        self.chosen[number] = member
        return True

    def _moves(self) -> list[Move]:
        return [(number, m) for number, listed in self._alternatives.items() if self.references[number] for m in listed]

    def _descend(self) -> None:
        """Make each change of choice that lowers the true cost."""
        for _ in range(_PASSES):
            changes = [self._try([move]) for move in self._moves()]
            # A term that is not yet computed, such as a reciprocal, may pay only if several others use it.
            sharing: dict[int, list[Move]] = defaultdict(list)
            for number, member in self._moves():
                for arg in set(self._newly_needed(member)):
                    sharing[arg].append((number, member))
            changes += [self._try(group) for group in sharing.values() if group[0][0] != group[-1][0]]
            if not any(changes):
                break
            self._count_references()

    def _newly_needed(self, member: Member, depth: int = 3) -> Iterator[int]:
        for arg in member.args:
            if depth and not self.references[arg] and self.chosen[arg].args:
                yield arg
                yield from self._newly_needed(self.chosen[arg], depth - 1)

    def _try(self, moves: Sequence[Move]) -> bool:
        """Make the first move, and then any other that helps. Keep them if the program has become cheaper."""
        total, made = 0.0, list[tuple[int, Member, Counter[int]]]()
        for number, member in moves:
            if self.references[number] and member is not self.chosen[number]:
                old, (saving, changes) = self.chosen[number], self._effect(number, member)
                is_opening = not made and len(moves) > 1 and changes
                if (saving > _NOTHING or is_opening) and self._choose(number, member):
                    made.append((number, old, changes))
                    self.references.update(changes)
                    total += saving
        if total <= _NOTHING:
            for number, member, changes in reversed(made):
                self._choose(number, member)
                self.references.subtract(changes)
        return total > _NOTHING

    def _effect(self, number: int, member: Member) -> tuple[float, Counter[int]]:
        """What changing one choice would save, and how the counts of references would change."""
        old, scope = self.chosen[number], self.scope_of(number)
        saving = self._cost(old, scope) - self._cost(member, scope)
        changes: Counter[int] = Counter()
        for start, step in ((member, 1), (old, -1)):
            pending = list(start.inputs)
            while pending:
                other = pending.pop()
                if other not in self.chosen or len(changes) > _LOOKAHEAD:
                    return 0.0, Counter()
                changes[other] += step
                if self.references[other] + changes[other] == max(step, 0):  # Newly needed, or no longer.
                    saving -= step * self._cost(self.chosen[other], self.scope_of(other))
                    pending.extend(self.chosen[other].inputs)
        return saving, changes

    def _anneal(self) -> None:
        """Simulated annealing. A better grouping is often several changes away, and the first are for the worse."""
        chance = random.Random(0)
        for start in _TEMPERATURES:
            before = self._choices()
            sweeps = min(_SWEEPS, _MOST_MOVES // (len(self._moves()) + 1))
            for sweep in range(sweeps):
                temperature = start * (1 - sweep / sweeps)
                for number, member in self._moves():
                    if self.references[number] and member is not self.chosen[number]:
                        self._build_on_what_is_there(member, number, chance)
                        saving, changes = self._effect(number, member)
                        allowance = chance.expovariate(1) * temperature * self.scope_of(number).frequency
                        if changes and -saving < allowance and self._choose(number, member):
                            self.references.update(changes)
            self._descend()
            self._keep_cheaper(before)

    def _build_on_what_is_there(self, member: Member, user: int, chance: random.Random) -> None:
        """Let the operands that are not yet computed be one step from terms that are."""
        for arg in member.args:
            if not self.references[arg] and arg in self._alternatives:
                near = [m for m in self._alternatives[arg] if all(self.references[x] and x != user for x in m.args)]
                if near:
                    self._choose(arg, chance.choice(near))

    def _start_from_written(self) -> None:
        """Search again from the members that the program was written with, and keep the cheaper result."""
        snapshot, facts = self.snapshot, self.snapshot.facts
        classes = {node: snapshot.named("value", number) for node, number in facts.numbers.items()}
        written = {(node.op, tuple(classes[arg] for arg in node.args)) for node in facts.schedule.nodes}
        primitives, values = facts.engine.primitives, set(classes.values())

        def is_written(member: Member) -> bool:
            if member.op == "load":
                return member.args[0] in values
            is_arithmetic = member.op in primitives or member.op in primitives.arrays or member.op in _CORE_ON_NUMBERS
            return not is_arithmetic or (member.op, member.args) in written

        if not all(is_written(self.chosen[number]) for number in self.references):
            before = self._choices()
            self._choose_by_tree_cost(lambda number, m, at: is_written(m) and at == before.placements.get(number))
            self._descend()
            self._keep_cheaper(before)

    def _choices(self) -> _Choices:
        return _Choices(self.cost, dict(self.chosen), self._placements, dict(self._ranks), self._alternatives)

    def _keep_cheaper(self, earlier: _Choices) -> None:
        """Go back to earlier choices, unless the present ones cost less than they did."""
        self._count_references()
        if self.cost > earlier.cost - _NOTHING:
            _, self.chosen, self._placements, self._ranks, self._alternatives = earlier
            self._count_references()


def _events(schedule: Schedule, region: Region) -> Iterator[tuple[Region, bool]]:
    """The regions as they begin (False) and end (True) in the source."""
    yield region, False
    for item in schedule.blocks[region]:
        if isinstance(item, Region):
            yield from _events(schedule, item)
    yield region, True


def _distinct(members: list[Member]) -> Iterable[Member]:
    """`a * b` and `b * a` cost the same and need the same, so only one is worth trying."""
    return {(m.op, frozenset(m.args), m.scope, m.needs): m for m in reversed(members)}.values()
