"""Giving the reverse sweep the values of the forward sweep that extraction chose to save and not to recompute.

Each region of the forward sweep has a *reverse region*, which runs its adjoint. A value gets from one to the other in
one of three ways:

- If the reverse region needs nothing from after the forward one, and its iterations may come in any order, the two are
  fused, and it sees the value directly.
- If the loop is checkpointed, the reverse region replays it (`checkpoints.py`).
- Otherwise the value goes on a tape (`tapes.py`). Within a fused or replayed loop, a tape lasts for one iteration.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from satgrad.passes.ad.checkpoints import Replay, snapshots_of
from satgrad.passes.ad.tapes import RegionMap, Tapes
from satgrad.terms.analysis.independence import may_reverse
from satgrad.terms.analysis.precision import single_terms
from satgrad.terms.analysis.schedule import Item, Schedule
from satgrad.terms.array_operations import rank_of
from satgrad.terms.builder import Builder
from satgrad.terms.program import TOP, Node, Region
from satgrad.terms.traverse import Copier, live_nodes, prerequisites, reached


class SavedValues:
    def __init__(self, build: Builder) -> None:
        self.build = build
        self.reverse_of: dict[Region, Region] = {}  # From each forward region to its reverse.
        self.fused: set[Region] = set()
        self._wanted: dict[Node, tuple[Region, Node]] = {}

    def saved(self, region: Region, value: Node) -> Node:
        """A placeholder for the value that a term had in the matching iteration of a region. `finish` replaces it."""
        if region is TOP or value.scope is TOP and not value.args:
            return value
        placeholder = Node("alias", (), value.type, self.reverse_of[region])
        self._wanted[placeholder] = region, value
        return placeholder

    def finish(self, result: Node, may_fuse: bool) -> Node:
        """The program with every placeholder replaced, and with regions fused where that is allowed and possible."""
        fused = self.fused = set(_Fusion(result, self.reverse_of, self._wanted).regions(TOP)) if may_fuse else set()
        if not fused and not self._wanted:
            return result
        singles = single_terms(live_nodes(self.build.pack([value for _, value in self._wanted.values()])))
        memory = _Memory(self.build, self.reverse_of, TOP, fused, singles)
        read = {arg for node in live_nodes(result) if node.operation for arg in node.args if rank_of(arg.type) > 2}
        memory.stacks = {value for placeholder, (_, value) in self._wanted.items() if placeholder in read}
        for placeholder, (region, value) in self._wanted.items():
            self.build.position = region.position
            placeholder.args = (memory.saved(region, value),)
        finisher = _Finisher(self.build, {self.reverse_of[region]: region for region in fused})
        return finisher.copy(live_nodes(result), result)


class _Memory(Tapes):
    """Saves values on tapes, except within the regions that are fused or replayed."""

    def __init__(
        self,
        build: Builder,
        reverse_of: RegionMap,
        root: Region,
        fused: Collection[Region],
        singles: Collection[Node] = (),
    ) -> None:
        super().__init__(build, reverse_of, root, singles)
        self.fused = fused
        self._within: dict[Region, _Memory] = {}
        self._replays: dict[Region, Replay] = {}

    def saved(self, region: Region, value: Node) -> Node:
        for level in reversed(self.levels(region)):
            if level in self.fused:
                if level not in self._within:
                    self._within[level] = _Memory(self.build, self.reverse_of, level, self.fused, self.singles)
                return self._within[level].saved(region, value)
            if snapshots_of(level):
                return self._replayed(level, region, value)
        return super().saved(region, value)

    def _replayed(self, loop: Region, region: Region, value: Node) -> Node:
        if loop not in self._replays:
            replay = self._replays[loop] = Replay(self.build, loop, self.reverse_of, self.saved)
            self._within[loop] = _Memory(self.build, replay.reverse_of, self.reverse_of[loop], ())
        replay = self._replays[loop]
        return replay.in_reverse_regions(region, value) or self._within[loop].saved(*replay.copy_of(region, value))


class _Finisher(Copier):
    """Copies the program, putting the terms of each fused reverse region into its forward one."""

    def __init__(self, build: Builder, fused: RegionMap) -> None:
        # `region` copies some terms ahead of their turn, and those are not copied again.
        super().__init__(build, replace=lambda node, _: self.copies.get(node))
        self.fused = fused

    def region(self, old: Region) -> Region:
        region = self.fused.get(old, old)
        if region is not TOP and region.control not in self.copies:  # Its reverse region was met first.
            self.copy(live_nodes(region.control, known=self.copies), region.control)
        return super().region(region)


class _Fusion:
    """Which regions can be fused with their reverse regions. An item is a term or a region, as its block sees it."""

    def __init__(self, result: Node, reverse_of: RegionMap, wanted: Mapping[Node, tuple[Region, Node]]):
        self.reverse_of, self.schedule = reverse_of, Schedule(result)
        self._forward: dict[Item, Region] = {reverse: region for region, reverse in reverse_of.items()}
        self.needs: dict[Item, set[Item]] = defaultdict(set)
        self.children: dict[Region, list[Region]] = defaultdict(list)
        for region in sorted(reverse_of, key=lambda region: -region.stamp):
            self.children[region.parent].append(region)
        kept = [*(value for _, value in wanted.values()), *(region.control for region in reverse_of)]
        for node in live_nodes(Node("tuple", (result, *kept), result.type, TOP)):
            for other in prerequisites(node):
                self._note(node.slot.region if node.op == "out" else node, other)
        for region in reverse_of:
            self._note(region, region.control)
        for placeholder, (region, value) in wanted.items():
            self._note(placeholder if value.scope is region else region, value)

    def _note(self, user: Item, operand: Node) -> None:
        block = user.scope if isinstance(user, Node) else user.parent
        if operand.scope.depth < block.depth:
            user = block.ancestor(operand.scope.depth + 1)
        if operand.scope.depth <= block.depth:
            self.needs[_item(user)].add(_item(operand))

    def regions(self, parent: Region) -> Iterator[Region]:
        for region in self.children[parent]:
            reverse = self.reverse_of[region]
            if reverse not in self.schedule.slots or region.proceed or self._waits_for(reverse, region):
                continue
            if not reverse.is_loop or may_reverse(reverse, self.schedule):
                self.needs[region].add(reverse)
                yield region
                yield from self.regions(region)

    def _waits_for(self, reverse: Region, region: Region) -> bool:
        """Whether a reverse region needs its forward one to have ended. Any other is taken to, because of its tapes."""

        def needs(item: Item) -> list[Item]:
            return [
                *self.needs[item],
                *([self._forward[item]] if item in self._forward and item is not reverse else []),
            ]

        return region in reached(self.needs[reverse], needs)


def _item(item: Item) -> Item:
    return item.slot.region if isinstance(item, Node) and item.op == "out" else item
