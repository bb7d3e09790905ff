"""Loop jamming: running two nests that pass over the same rows as one, so that each row is still in the cache.

Only the outer loops are joined. The inner ones stay apart, and vectorise as they did.

    for i in range(n): g[i, :] = u[i] * v               for i in range(n):
    for i in range(n): g[i, :] += a[i, :]       =>          g[i, :] = u[i] * v
                                                            g[i, :] += a[i, :]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from satgrad.terms.analysis.independence import accesses_of
from satgrad.terms.analysis.reductions import moves_with
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.operations import ACCESSES
from satgrad.terms.program import Kind, Node, Region, Slot, subscript
from satgrad.terms.traverse import Copier, first_version, reached
from satgrad.terms.types import Buffer

_BARRED = {"foreign", "call", "pinned", "fill"}


def jam(schedule: Schedule, build: Builder, is_allowed: bool) -> Node | bool:
    """A check may then come before an earlier loop's writes, so no caller may see arrays after one has failed."""
    blocks = (_Block(region, schedule) for region in schedule.blocks if is_allowed)
    pairs = {second: first for block in blocks for first, second in block.pairs()}
    return bool(pairs) and _Jammer(Builder(build.primitives), pairs).copy(schedule.nodes, schedule.result)


class _Block:
    """The items of one region, and which of its nests can be joined."""

    def __init__(self, region: Region, schedule: Schedule) -> None:
        self.region, self.schedule, self.items = region, schedule, schedule.blocks[region]
        nests = (item for item in self.items if isinstance(item, Region) and self._is_plain_nest(item))
        self.tables = {nest: tables for nest in nests if (tables := self._tables(nest))}

    def _is_plain_nest(self, loop: Region) -> bool:
        """A joined nest may run ahead of a check, so it must be sure to end, and must call nothing."""
        if loop.kind is not Kind.ASCENDING or loop not in self.schedule.nesting:
            return False
        items = (loop, *self.schedule.within(loop))
        return not any(item.op in _BARRED if isinstance(item, Node) else item.proceed for item in items)

    def _tables(self, loop: Region) -> set[Node]:
        """The arrays from outside a nest of which each iteration has a row."""
        counter = self.schedule.counters.get(loop)
        accesses = (node for node in self.schedule.nodes_within(loop) if node.op in ACCESSES and subscript(node)[1:])
        return {first_version(node.args[0]) for node in accesses if moves_with(subscript(node)[0], counter)}

    def pairs(self) -> Iterator[tuple[Region, Region]]:
        """No pair stands between the nests of another, since the two joined loops might then need each other."""
        followers, earlier = self._followers() if len(self.tables) > 1 else {}, list[Region]()
        for second, tables in self.tables.items():
            for first in reversed(earlier):
                is_worth = first.control is second.control and not tables.isdisjoint(self.tables[first])
                is_direct = is_worth and second not in reached(followers.get(first, set()) - {second}, followers)
                if is_direct and self._may_interleave(first, second):
                    yield first, second
                    earlier.clear()
                    break
            else:
                earlier.append(second)

    def _users(self, node: Node) -> set[Item]:
        users = (self.schedule.item_in(self.region, *use) for use in self.schedule.uses[node])
        return {user for user in users if user is not None}

    def _values(self) -> Iterator[tuple[Item | None, Node]]:
        """The terms of the block, each with the item that makes it."""
        yield from ((None, slot.carry) for slot in self.schedule.slots.get(self.region, ()))
        for item in self.items:
            made = [item] if isinstance(item, Node) else [slot.out for slot in self.schedule.slots[item]]
            yield from ((item, node) for node in made)

    def _followers(self) -> dict[Item, set[Item]]:
        """For each item, those that need its result, or that overwrite an array which it reads."""
        followers: dict[Item, set[Item]] = defaultdict(set)
        for maker, node in self._values():
            users = self._users(node)
            if maker:
                followers[maker] |= users
            for user in users:
                followers[user] |= users.intersection(self.schedule.consumers.get(node, ())) - {user}
        return followers

    def _may_interleave(self, first: Region, second: Region) -> bool:
        schedule = self.schedule
        if any(isinstance(s.initial.type, Buffer) and first in self._users(s.initial) for s in schedule.slots[second]):
            return False  # The array would have to be copied.
        if any(slot.initial.op == "full" and slot.initial.args[3:] for slot in schedule.slots[second]):
            return False  # A table that is cleared in between can take the memory of those that the first has spent.
        passed = (slot for slot in schedule.slots[first] if second in self._users(slot.out))
        return all(isinstance(slot.out.type, Buffer) and self._is_ready(slot, second) for slot in passed)

    def _is_ready(self, slot: Slot, second: Region) -> bool:
        """Whether each iteration of the second loop touches only elements that the slot's loop is done with by then."""
        schedule = self.schedule
        takers = [other for other in schedule.slots[second] if other.initial is slot.out]
        if takers:
            later = accesses_of(takers[0], schedule) if len(schedule.uses[slot.out]) == 1 else None
        else:
            uses = [user for user, region in schedule.uses[slot.out] if second.encloses(region)]
            later = [user for user in uses if isinstance(user, Node) and user.op == "load"]
            later = later if len(later) == len(uses) else None
        own = accesses_of(slot, schedule)
        if not own or not later or any(access.op not in ACCESSES for access in (*own, *later)):
            return False
        ahead, behind = self._offsets(own, slot.region), self._offsets(later, second)
        return ahead is not None and behind is not None and max(behind) <= min(ahead)

    def _offsets(self, accesses: Sequence[Node], loop: Region) -> list[int] | None:
        """By how much the row of each access exceeds a loop's counter, if all do so by constants."""
        rows = [self.schedule.prover.linear(subscript(access)[0]) for access in accesses]
        counter = self.schedule.counters[loop]
        return [row.constant for row in rows] if all(row.terms == {counter: 1} for row in rows) else None


class _Jammer(Copier):
    def __init__(self, build: Builder, firsts: Mapping[Region, Region]) -> None:
        super().__init__(build)
        self.firsts = firsts
        self.latest: dict[Slot, Node] = {}  # What each slot holds when its own loop's part of an iteration ends.

    def region(self, old: Region) -> Region:
        return super().region(self.firsts.get(old, old))

    def _passed(self, array: Node, user: Region) -> Slot | None:
        """The slot that an array comes from, if a region that uses it is being joined to that slot's loop."""
        joined = (self.firsts.get(region) for region in user.outwards())
        return array.slot if array.op == "out" and array.slot.region in joined else None

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "load" and (passed := self._passed(node.args[0], node.scope)):
            return self.build("load", self.latest[passed], *args[1:])
        if node.op in ("carry", "out") and (passed := self._passed(node.slot.initial, node.slot.region)):
            if node.op == "carry":
                return self.latest[passed]
            joined = self.copies[passed.out]
            joined.slot.next = self.copies[node.slot.next]
            return joined
        if node.op == "out":
            self.latest[node.slot] = self.copies[node.slot.next]
        return super().visit(node, args)
