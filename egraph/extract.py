"""Choosing one member of each class, so that the whole program is cheap.

First each class takes the member that can stand furthest out, and of those the cheapest as a tree.
Then choices are changed one at a time while that lowers the true cost, in which shared work counts
once and work in a loop counts many times.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from satgrad.egraph.snapshot import TOP_SCOPE, Member, Scope, Snapshot
from satgrad.terms.errors import CompileError, InternalError, Position
from satgrad.terms.operations import cost_of

TRIPS = 10.0  # How often a loop is taken to run.
TAPE_COST = 12.0  # Writing a number to memory and reading it back.
_LARGEST_COST = 1e15  # A tree's cost is exponential in the depth of shared terms.
_LOOKAHEAD = 200  # How many classes one change of choice may disturb.
_PASSES = 3


class Extraction:
    def __init__(self, snapshot: Snapshot, roots: Sequence[int]) -> None:
        self.snapshot, self.roots = snapshot, roots
        self.chosen: dict[int, Member] = {}
        self.scopes: dict[int, Scope] = {}
        self._costs = {"taped": TAPE_COST, "call": 100.0}
        self._choose_by_tree_cost()
        self._count_references()
        alternatives = self._safe_alternatives()
        for _ in range(_PASSES):
            changes = [
                self._try(number, member)
                for number, members in alternatives.items()
                for member in members
                if self.references[number] and member is not self.chosen[number]
            ]
            if not any(changes):
                break
            self._count_references()

    @property
    def cost(self) -> float:
        return sum(self._cost(self.chosen[number], self.scopes[number]) for number in self.references)

    def _cost(self, member: Member, scope: Scope) -> float:
        if member.op not in self._costs:
            self._costs[member.op] = cost_of(member.op, self.snapshot.facts.engine.primitives)
        return self._costs[member.op] * TRIPS ** min(scope.region.loop_depth, 8)

    def _scope(self, member: Member) -> Scope:
        scopes = (self.scopes[arg] for arg in member.args)
        return member.scope or max(scopes, key=lambda scope: scope.region.depth, default=TOP_SCOPE)

    def _choose_by_tree_cost(self) -> None:
        members = [(number, member) for number, listed in self.snapshot.members.items() for member in listed]
        missing = [len(set(member.args)) for _, member in members]
        users: dict[int, list[int]] = defaultdict(list)
        for index, (_, member) in enumerate(members):
            for arg in set(member.args):
                users[arg].append(index)
        totals: dict[int, float] = {}
        queue: list[tuple[int, float, str, int]] = []

        def offer(index: int) -> None:
            member = members[index][1]
            scope = self._scope(member)
            total = self._cost(member, scope) + sum(totals[arg] for arg in set(member.args))
            heapq.heappush(queue, (scope.region.depth, min(total, _LARGEST_COST), member.op, index))

        for index, count in enumerate(missing):
            if not count:
                offer(index)
        while queue:
            _, total, _, index = heapq.heappop(queue)
            number, member = members[index]
            if number not in self.chosen:
                self.chosen[number], self.scopes[number], totals[number] = member, self._scope(member), total
                for user in users[number]:
                    missing[user] -= 1
                    if not missing[user] and members[user][0] not in self.chosen:
                        offer(user)

    def _count_references(self) -> None:
        self.references: Counter[int] = Counter()
        pending = list(self.roots)
        while pending:
            number = pending.pop()
            self.references[number] += 1
            if number not in self.chosen:
                raise self._refusal(number)
            if self.references[number] == 1:
                pending.extend(_inputs(self.chosen[number]))

    def _refusal(self, stuck: int) -> CompileError:
        """Follow a class that has no term down to the marker that is to blame."""
        snapshot, seen = self.snapshot, {stuck}
        position: Position | None = None
        blamed: list[tuple[object, ...]] = []
        while True:
            blamed = snapshot.markers.get(stuck) or blamed
            sources = (snapshot.source(marker) for marker in blamed)
            position = next((source.position for source in sources if source and source.position), position)
            operands = (arg for member in snapshot.members.get(stuck, ()) for arg in member.args)
            deeper = next((arg for arg in operands if arg not in self.chosen and arg not in seen), None)
            if deeper is None:
                return snapshot.refusal(blamed, position) if blamed else InternalError("a class has no term")
            seen.add(stuck := deeper)

    def _safe_alternatives(self) -> dict[int, list[Member]]:
        """Members that stand where their class does, and that no mix of choices puts in a circle."""
        usable = {
            number: [
                member
                for member in self.snapshot.members[number]
                if all(arg in self.chosen for arg in member.args) and self._scope(member) == scope
            ]
            for number, scope in self.scopes.items()
        }
        rank = {number: index for index, number in enumerate(self.chosen)}
        component = _components(usable, rank)
        safe = {
            number: [
                member
                for member in members
                if all(rank[arg] < rank[number] or component[arg] != component[number] for arg in member.args)
            ]
            for number, members in usable.items()
            if len(members) > 1
        }
        return {number: members for number, members in safe.items() if len(members) > 1}

    def _try(self, number: int, member: Member) -> bool:
        """Change one choice if the program becomes cheaper."""
        old, scope = self.chosen[number], self.scopes[number]
        saving = self._cost(old, scope) - self._cost(member, scope)
        changes: Counter[int] = Counter()
        for start, step in ((member, 1), (old, -1)):
            pending = list(_inputs(start))
            while pending:
                other = pending.pop()
                if other not in self.chosen or len(changes) > _LOOKAHEAD:
                    return False
                changes[other] += step
                if self.references[other] + changes[other] == max(step, 0):  # Newly needed, or no longer.
                    saving -= step * self._cost(self.chosen[other], self.scopes[other])
                    pending.extend(_inputs(self.chosen[other]))
        if saving <= 1e-9:
            return False
        self.chosen[number] = member
        self.references.update(changes)
        return True


def _inputs(member: Member) -> Iterator[int]:
    yield from member.args
    yield from member.needs


def _components(members: dict[int, list[Member]], rank: dict[int, int]) -> dict[int, int]:
    """Labels classes so that two have one label only if each may depend on the other."""
    from scipy.sparse import coo_array, csgraph  # Not needed when a kernel is cached.

    edges = {(rank[number], rank[arg]) for number, listed in members.items() for m in listed for arg in m.args}
    if not edges:
        return rank
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), shape=(len(rank), len(rank)))
    return dict(zip(rank, csgraph.connected_components(graph, connection="strong")[1].tolist(), strict=True))
