"""Scheduling: giving each term of the graph a region and an order, and recording who uses it.

This is global code motion. A term goes outside as many loops as it can, and then inside as many branches. Within a
region the order is that of the source, except that the readers of a buffer come before whatever overwrites it, so that
the update can be done in place. Passes read a program through its schedule, and lowering prints it.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator

from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.callees import callee_of, owned
from satgrad.terms.operations import UPDATES
from satgrad.terms.program import TOP, Node, Region, Slot
from satgrad.terms.support.errors import InternalError
from satgrad.terms.traverse import live_nodes, slots_of
from satgrad.terms.types import NUMBERS, Buffer, Product

Item = Node | Region
_PINNED = ("field", "foreign")  # A call's results stay with the call, whose pullback reads their adjoints.


class Schedule:
    def __init__(self, result: Node) -> None:
        self.result, self.nodes, self.prover = result, live_nodes(result), Prover()
        self.slots: dict[Region, list[Slot]] = defaultdict(list)
        for slot in slots_of(self.nodes):
            self.slots[slot.region].append(slot)
        self.regions = list(self.slots)
        self.loops = [region for region in self.regions if region.is_loop]
        self.nesting = {outer for loop in self.loops for outer in loop.parent.outwards()}  # Those with a loop inside.
        self.loop_slots = [slot for loop in self.loops for slot in self.slots[loop]]
        self.counters = {node.scope: node for node in self.nodes if node.op == "counter"}
        self.home: dict[Node, Region] = {}
        # Who uses each term: a term, or a region on entry; or, as None, the end of a region's iteration.
        self.uses: dict[Node, list[tuple[Item | None, Region]]] = defaultdict(list)
        self.consumers: dict[Node, list[Item | None]] = defaultdict(list)  # The uses that may overwrite a buffer.
        self.feeds: dict[Node, list[Slot]] = defaultdict(list)  # The slots whose initial or next value each term is.
        self._place(result)
        self.blocks: dict[Region, list[Item]] = {}
        self._order()

    def _place(self, result: Node) -> None:
        self.uses[result].append((None, TOP))
        for region in self.regions:
            self.uses[region.control].append((region, region.parent))
            if region.proceed:
                self.uses[region.proceed].append((None, region))
            for slot in self.slots[region]:
                self.uses[slot.initial].append((region, region.parent))
                self.uses[slot.next].append((None, region))
                for value in {slot.initial, slot.next}:
                    self.feeds[value].append(slot)
                if isinstance(slot.carry.type, Buffer):
                    self.consumers[slot.initial].append(region)
                    self.consumers[slot.next].append(None)
        for node in self.nodes:
            if node.op in UPDATES:
                self.consumers[node.args[0]].append(node)
            elif node.op == "call" and not any(isinstance(arg.type, Product) for arg in node.args):
                for index in sorted(owned(callee_of(node))):
                    self.consumers[node.args[index]].append(node)
        for node in reversed(self.nodes):
            home = self.home[node] = self._best_region(node)
            for arg in node.args:
                self.uses[arg].append((node, home))

    def users(self, node: Node) -> list[Node]:
        """The terms that have it as an operand."""
        return [user for user, _ in self.uses[node] if isinstance(user, Node)]

    def reads_changing(self, node: Node) -> bool:
        """Whether a term reads a buffer that is later used up."""
        return any(arg in self.consumers for arg in node.args)

    def _best_region(self, node: Node) -> Region:
        if not node.args or node.type not in NUMBERS or self.reads_changing(node) or node.op in _PINNED:
            return node.scope
        region = self.uses[node][0][1]
        for _, other in self.uses[node]:
            while not region.encloses(other):
                region = region.parent
        while region.loop_depth > node.scope.loop_depth:
            region = region.parent
        return region

    def where_needed(self) -> dict[Node, Region]:
        """The innermost region around all the uses of each number, which may be computed ahead of a loop."""
        needed: dict[Node, Region] = {}
        for node in reversed(self.nodes):
            regions = [needed[user] if isinstance(user, Node) else region for user, region in self.uses[node]]
            region = regions[0] if node.type in NUMBERS and regions else node.scope
            while not all(map(region.encloses, regions)) and region is not node.scope:
                region = region.parent
            needed[node] = region
        return needed

    def within(self, region: Region) -> Iterator[Item]:
        """The items of a region, and those of the regions within it."""
        for item in self.blocks[region]:
            yield item
            if isinstance(item, Region):
                yield from self.within(item)

    def nodes_within(self, region: Region) -> list[Node]:
        return [item for item in self.within(region) if isinstance(item, Node)]

    def terms_of(self, item: Item) -> list[Node]:
        """A term by itself; or all the terms of a region, with its counter and the two ends of each slot."""
        if isinstance(item, Node):
            return [item]
        nodes = [node for slot in self.slots[item] for node in (slot.carry, slot.out)]
        nodes += [self.counters[item]] if item in self.counters else []
        return nodes + [node for inner in self.blocks[item] for node in self.terms_of(inner)]

    def item_in(self, block: Region, user: Item | None, region: Region) -> Item | None:
        """The item of a block that holds a use; None for a use at the block's end."""
        return user if region is block else region.ancestor(block.depth + 1)

    def _order(self) -> None:
        members: dict[Region, list[Item]] = {region: [] for region in (TOP, *self.regions)}
        needs: dict[Item, set[Item]] = defaultdict(set)
        prefers: dict[Item, set[Item]] = defaultdict(set)
        listed: set[Region] = {TOP}
        for node in self.nodes:
            block = self.home[node]
            if node.op == "carry" and block not in listed:
                listed.add(block)
                members[block.parent].append(block)
            elif node.op not in ("out", "carry", "counter"):
                members[block].append(node)
            users = {self.item_in(block, *use) for use in self.uses[node]}
            readers = {user for user in users if user is not None}
            if node.op not in ("carry", "counter"):
                for reader in readers:
                    needs[reader].add(node.slot.region if node.op == "out" else node)
            for consumer in self.consumers.get(node, ()):
                if consumer is not None and consumer in readers:
                    prefers[consumer] |= readers - {consumer}
        for slot in self.loop_slots:
            # LLVM vectorises a loop-carried addend only if its next value is made before the sum is stored.
            addends = [slot.carry, *(user for user in self.users(slot.carry) if user.op == "select")]
            sums = (user for addend in addends for user in self.users(addend) if user.op == "add")
            for user, region in (use for total in sums for use in self.uses[total]):
                if isinstance(user, Node) and user.op in UPDATES and region is slot.region is self.home[slot.next]:
                    prefers[user] |= {slot.next} if slot.next.args else set()
        for block, items in members.items():
            self.blocks[block] = list(_allocating_late(list(_sorted(items, needs, prefers)), needs))


def _allocating_late(items: list[Item], needs: dict[Item, set[Item]]) -> Iterator[Item]:
    """An array is made just before its first use, so that it can take the memory of those that are spent by then."""
    waiting: dict[Item, None] = {}
    for item in items:
        for array in [array for array in waiting if array in needs[item]]:
            del waiting[array]
            yield array
        if isinstance(item, Node) and item.op in ("full", "blank"):
            waiting[item] = None
        else:
            yield item
    yield from waiting


def _sorted(items: list[Item], needs: dict[Item, set[Item]], prefers: dict[Item, set[Item]]) -> Iterator[Item]:
    """Source order, as far as needs allow. A preference yields only when nothing else can go."""
    rank = {item: index for index, item in enumerate(items)}
    waiting = {item: [len(needs[item]), len(prefers[item])] for item in items}
    released: dict[Item, list[tuple[Item, int]]] = defaultdict(list)
    for item in items:
        for strength, earlier in enumerate((needs[item], prefers[item])):
            for other in earlier:
                released[other].append((item, strength))

    ready = [(waiting[item][1] > 0, rank[item]) for item in items if not waiting[item][0]]
    heapq.heapify(ready)
    while ready:
        item = items[heapq.heappop(ready)[1]]
        if waiting.pop(item, None) is None:
            continue
        yield item
        for later, strength in released[item]:
            if later in waiting:
                waiting[later][strength] -= 1
                if not waiting[later][0]:
                    heapq.heappush(ready, (waiting[later][1] > 0, rank[later]))
    if waiting:
        raise InternalError("the terms of a region depend on each other in a circle")
