"""What an operation on whole arrays costs in extraction, by the shapes of its operands.

Few lengths are known before run time, but the operations' declarations show which ones are equal. An unknown length is
taken to be short or long with equal chance, and an operation costs the mean of its `cost` formula. So `a @ b @ c` may
gain by its order, but not `a @ b @ a.T`.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Hashable, Iterator, Sequence

from satgrad.egraph.extraction.snapshot import Member, Snapshot
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.array_operations import ANY_AXES, TRANSPOSES, ArrayOperation, Shaped
from satgrad.terms.costs import LONG_AXIS, SHORT_AXIS, TAPE_COST
from satgrad.terms.program import Node

_MOST_UNKNOWNS = 6  # Any further lengths of one operation are taken to be long.
_Lengths = tuple[tuple[str, int], ...]  # Each named length; one that is unknown has a negative number of its own.


class _Equalities:
    """Disjoint sets. A constant stands for its set, if that has one."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, a: Hashable, b: Hashable) -> None:
        a, b = sorted((self.find(a), self.find(b)), key=lambda item: isinstance(item, int))
        self._parents[a] = b


def array_costs(snapshot: Snapshot, roots: Sequence[int]) -> dict[Member, float]:
    """The cost of each member that is an operation on arrays, or the tape of an array that one makes."""
    operations = snapshot.facts.engine.primitives.arrays
    members = [(number, member) for number, listed in snapshot.members.items() for member in listed]
    if not (on_arrays := [pair for pair in members if pair[1].op in operations]):
        return {}
    axes = _Axes(snapshot, on_arrays)
    # An operation reads a transpose where it lies. For anything else it must be made, entry by entry.
    made = {*roots, *(m.args[0] for _, m in on_arrays if m.op == "fitted")}
    made.update(number for _, m in members if m.op not in operations and m.op != "dim" for number in m.inputs)

    def cost(number: int, member: Member) -> float:
        operation = axes.operation(member)
        if member.op in TRANSPOSES and number in made:
            operation = dataclasses.replace(operation, cost=None)
        return _mean_cost(operation, axes.lengths(member))

    results = {number for number, member in on_arrays if operations[member.op].result.axes}
    tapes = {member: TAPE_COST for _, member in members if member.op == "taped" and member.args[0] in results}
    return tapes | {member: cost(number, member) for number, member in on_arrays}


class _Axes:
    """Which classes have the same shape, and which of their axes the same length."""

    def __init__(self, snapshot: Snapshot, members: Sequence[tuple[int, Member]]) -> None:
        shapes, facts = _Equalities(), snapshot.facts
        self._operations, self._shapes, self._lengths = facts.engine.primitives.arrays, shapes, _Equalities()
        declared = [(m, *pair) for n, m in members for pair in _arrays(n, m, self._operations[m.op])]
        for member, shaped, number in declared:
            if shaped.axes == (ANY_AXES,):
                shapes.join(member, number)
        self._ranks = {shapes.find(n): len(shaped.axes) for _, shaped, n in declared if shaped.axes != (ANY_AXES,)}
        for node, lengths in Shapes(facts.schedule.nodes).lengths.items():
            shape = shapes.find(snapshot.named("value", facts.numbers[node]))
            self._ranks[shape] = len(lengths)
            for axis, n in enumerate(lengths):
                self._lengths.join((shape, axis), max(n.index, 0) if isinstance(n, Node) and n.is_constant else n)
        for number, member in members:
            for shaped, array in _arrays(number, member, self.operation(member)):
                for axis, length in enumerate(shaped.axes):
                    if isinstance(length, str | float):
                        named = (member, length) if isinstance(length, str) else int(length)
                        self._lengths.join((shapes.find(array), axis), named)

    def operation(self, member: Member) -> ArrayOperation:
        return self._operations[member.op].at_ranks([self._ranks.get(self._shapes.find(x), 2) for x in member.args])

    def lengths(self, member: Member) -> _Lengths:
        unknowns: dict[Hashable, int] = {}

        def measure(length: Hashable) -> int:
            if isinstance(length, int):
                return min(length, LONG_AXIS)
            return unknowns.setdefault(length, -1 - len(unknowns) if len(unknowns) < _MOST_UNKNOWNS else LONG_AXIS)

        return tuple((name, measure(self._lengths.find((member, name)))) for name in self.operation(member).sources)


def _arrays(number: int, member: Member, operation: ArrayOperation) -> Iterator[tuple[Shaped, int]]:
    """The classes of the operands and the result that are arrays, each with its declaration."""
    pairs = (*zip(operation.parameters, member.args, strict=True), (operation.result, number))
    return (pair for pair in pairs if pair[0].axes)


@functools.lru_cache(maxsize=4096)
def _mean_cost(operation: ArrayOperation, lengths: _Lengths) -> float:
    cases = itertools.product((SHORT_AXIS, LONG_AXIS), repeat=len({n for _, n in lengths if n < 0}))
    return statistics.fmean(operation.cost_at({name: case[n] if n < 0 else n for name, n in lengths}) for case in cases)
