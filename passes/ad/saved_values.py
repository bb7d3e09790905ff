"""Giving the reverse sweep the values that extraction chose not to recompute.

Each region of the forward sweep has a twin there. A twin that needs nothing from after its region, and whose
trips may come in any order, becomes one with it and sees its values directly. A checkpointed loop is
replayed within its twin. What remains goes on tapes, each of which lasts for one trip of such a region.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from satgrad.passes.ad.checkpoints import Replay, snapshots_of
from satgrad.passes.ad.tapes import Tapes
from satgrad.terms.analysis.independence import may_reverse
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Node, Region
from satgrad.terms.traverse import Copier, live_nodes, prerequisites, reached


class Recalls:
    def __init__(self, build: Builder) -> None:
        self.build = build
        self.twins: dict[Region, Region] = {}  # From each forward region to its reverse.
        self.fused: set[Region] = set()
        self._wanted: dict[Node, tuple[Region, Node]] = {}

    def recall(self, region: Region, value: Node) -> Node:
        """Stands, until `finish`, for the value that a term had in the matching trip of a region."""
        if region is TOP or value.scope is TOP and not value.args:
            return value
        stand_in = Node("alias", (), value.type, self.twins[region])
        self._wanted[stand_in] = region, value
        return stand_in

    def finish(self, result: Node, may_fuse: bool) -> Node:
        fused = self.fused = set(_Fusion(result, self.twins, self._wanted).regions(TOP)) if may_fuse else set()
        if not fused and not self._wanted:
            return result
        memory = _Memory(self.build, self.twins, TOP, fused)
        for stand_in, (region, value) in self._wanted.items():
            self.build.position = region.position
            stand_in.args = (memory.recall(region, value),)
        return _Finisher(self.build, {self.twins[region]: region for region in fused}).copy(live_nodes(result), result)


class _Memory(Tapes):
    """Tapes, except for the regions that are fused or replayed."""

    def __init__(self, build: Builder, twins: Mapping[Region, Region], root: Region, fused: Collection[Region]) -> None:
        super().__init__(build, twins, root)
        self.fused = fused
        self._within: dict[Region, _Memory] = {}
        self._replays: dict[Region, Replay] = {}

    def recall(self, region: Region, value: Node) -> Node:
        for level in reversed(self.levels(region)):
            if level in self.fused:
                if level not in self._within:
                    self._within[level] = _Memory(self.build, self.twins, level, self.fused)
                return self._within[level].recall(region, value)
            if snapshots_of(level):
                return self._replayed(level, region, value)
        return super().recall(region, value)

    def _replayed(self, loop: Region, region: Region, value: Node) -> Node:
        if loop not in self._replays:
            replay = self._replays[loop] = Replay(self.build, loop, self.twins, self.recall)
            self._within[loop] = _Memory(self.build, replay.twins, self.twins[loop], ())
        replay = self._replays[loop]
        return replay.in_twins(region, value) or self._within[loop].recall(*replay.copy_of(region, value))


class _Finisher(Copier):
    def __init__(self, build: Builder, fused: Mapping[Region, Region]) -> None:
        super().__init__(build)
        self.fused = fused

    def region(self, old: Region) -> Region:
        region = self.fused.get(old, old)
        if region is not TOP and region.control not in self.copies:  # Its twin has been met first.
            self.copy(live_nodes(region.control, known=self.copies), region.control)
        return super().region(region)

    def copy(self, nodes: Sequence[Node], result: Node) -> Node:  # type: ignore[override]
        return super().copy((node for node in nodes if node not in self.copies), result)


class _Fusion:
    """Which regions can be fused with their twins. An item is a term or a region, as its block sees it."""

    def __init__(self, result: Node, twins: Mapping[Region, Region], wanted: Mapping[Node, tuple[Region, Node]]):
        self.twins, self.schedule = twins, Schedule(result)
        self._forward: dict[Item, Region] = {twin: region for region, twin in twins.items()}
        self.needs: dict[Item, set[Item]] = defaultdict(set)
        self.children: dict[Region, list[Region]] = defaultdict(list)
        for region in sorted(twins, key=lambda region: -region.stamp):
            self.children[region.parent].append(region)
        kept = [*(value for _, value in wanted.values()), *(region.control for region in twins)]
        for node in live_nodes(Node("tuple", (result, *kept), result.type, TOP)):
            for other in prerequisites(node):
                self._note(node.slot.region if node.op == "out" else node, other)
        for region in twins:
            self._note(region, region.control)
        for stand_in, (region, value) in wanted.items():
            self._note(stand_in if value.scope is region else region, value)

    def _note(self, user: Item, operand: Node) -> None:
        block = user.scope if isinstance(user, Node) else user.parent
        if operand.scope.depth < block.depth:
            user = block.ancestor(operand.scope.depth + 1)
        if operand.scope.depth <= block.depth:
            self.needs[_item(user)].add(_item(operand))

    def regions(self, parent: Region) -> Iterator[Region]:
        for region in self.children[parent]:
            twin = self.twins[region]
            if twin not in self.schedule.slots or region.proceed or self._waits_for(twin, region):
                continue
            if not twin.is_loop or may_reverse(twin, self.schedule):
                self.needs[region].add(twin)
                yield region
                yield from self.regions(region)

    def _waits_for(self, twin: Region, region: Region) -> bool:
        """Whether a reverse region needs its forward one to have ended. Any other is taken to, because of its tapes."""

        def needs(item: Item) -> list[Item]:
            return [*self.needs[item], *([self._forward[item]] if item in self._forward and item is not twin else [])]

        return region in reached(self.needs[twin], needs)


def _item(item: Item) -> Item:
    return item.slot.region if isinstance(item, Node) and item.op == "out" else item
