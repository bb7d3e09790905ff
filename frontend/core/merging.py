"""Merging the states of two paths, after a branch or at the head of a loop.

The merge of two values is a *structure*: what they have in common, with a `Hole` for each number that differs, and a
`Union` where their kinds differ. `pack` then gives one term for all that a path puts in the holes, and `unpack`
makes a value from such a term. For example, `(1.0, None)` and `(x, y)` merge to `(hole, None or hole)`.

If a variable refers to different objects or arrays on the two paths, it gets a new *moved* cell. See Note [Aliases].
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from satgrad.frontend.core import mixed
from satgrad.frontend.core.heap import State
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import ABSENT, Cell, Compound, Hole, Ref, Scalar, Union, Value, leaves, node_of
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node, Region
from satgrad.terms.types import BOOL

_MOST_MOVED_CELLS = 2000


class Unsettled(Exception):
    """Raised when merging reaches no fixed point, because a structure grows without end."""


def has_holes(structure: Value) -> bool:
    return any(isinstance(leaf, Hole) for leaf in leaves(structure))


def pack(structure: Value, value: Value, build: Builder, region: Region) -> Node:
    """One term for all that a value puts in the holes of a structure: a tuple, if the value has structure."""
    if isinstance(structure, Hole):
        if isinstance(value, Scalar):
            nodes = mixed.placed(build, value, structure)
        else:
            nodes = [build.placeholder(column.type, region) for column in mixed.columns(structure)]
        return build.pack(nodes) if nodes[1:] else nodes[0]
    assert isinstance(structure, Compound)
    pairs = _paired(structure, value, build)
    return build.pack([pack(part, given, build, region) for part, given in pairs if has_holes(part)])


def unpack(structure: Value, node: Node, build: Builder) -> Value:
    """The value whose holes are read from a term that `pack` made."""
    if isinstance(structure, mixed.MixedHole):
        return structure.holding(*(node.args if node.op == "tuple" else (build.field(node, k) for k in range(3))))
    if isinstance(structure, Hole):
        return structure.filled(node)
    assert isinstance(structure, Compound)
    fields = (build.field(node, k) for k in itertools.count())
    return structure.with_parts(unpack(x, next(fields), build) if has_holes(x) else x for x in structure.parts)


def _alternatives(value: Value, build: Builder) -> list[tuple[Value, Value]]:
    if isinstance(value, Union):
        return value.alternatives
    return [] if value is ABSENT else [(Scalar(build.constant(True)), value)]


def _paired(structure: Compound, value: Value, build: Builder) -> Iterator[tuple[Value, Value]]:
    """Each part of a structure, with the part of a value that belongs there."""
    if isinstance(structure, Union) and structure != value:
        given = _alternatives(value, build)
        unplaced = len(given)
        for flag, option in structure.alternatives:
            matches = [pair for pair in given if pair[1].kind == option.kind]
            if matches[1:] or sum(other.kind == option.kind for _, other in structure.alternatives) > 1:
                matches = [pair for pair in matches if _cells(pair[1]) == _cells(option)]
            unplaced -= bool(matches)
            found = matches[0] if matches else (Scalar(build.constant(False)), ABSENT)
            yield from zip((flag, option), found, strict=True)
        if unplaced:
            raise Unsettled
    elif isinstance(value, Compound):
        yield from zip(structure.parts, value.parts, strict=True)
    else:
        yield from ((part, ABSENT) for part in structure.parts)


def _cells(value: Value) -> list[Cell]:
    return [leaf.cell for leaf in leaves(value) if isinstance(leaf, Ref)]


@dataclass
class Reading:
    """What one path supplies for a merged state: the values of its cells, and the flags of its aliases."""

    values: dict[Cell, Value]
    origins: dict[Cell, Cell]  # For each moved cell, the one that it is on this path.
    flags: dict[tuple[Cell, Cell], Node]


class StateMerger:
    """The structures of the variables at the head of a loop or after a branch."""

    def __init__(
        self, tracer: Tracer, first: State, roots: Iterable[Cell], since: int, keeps_apart: bool, is_loop: bool = False
    ) -> None:
        self.build, self._seals = tracer.build, tracer.seals
        self.since = since  # What is stamped earlier exists on every path.
        self.keeps_apart, self.is_loop = keeps_apart, is_loop
        self.roots = list(roots)
        self.structures = {cell: first.contents[cell] for cell in self.roots}
        self.moved: dict[Cell, None] = {}
        self.pairs: dict[tuple[Cell, Cell], None] = {}
        self._first = first

    def widen(self, other: State) -> bool:
        """Make room for another state, and say whether anything had to change."""
        before, moved_before = self.structures, self.moved
        self.structures, self.moved = {}, {}
        joined: dict[tuple[Cell | None, Cell | None], Cell] = {}
        pending = [(cell, before[cell], other.contents.get(cell, ABSENT)) for cell in reversed(self.roots)]

        def cell_for(a: Cell | None, b: Cell | None) -> Cell:
            either = a or b
            assert either is not None
            if either.stamp < self.since and {a, b} <= {either, None}:
                return either
            if (a, b) not in joined:
                is_reusable = a in moved_before and a not in self.moved
                cell = joined[a, b] = a if a and is_reusable else either.similar()
                self._seals.update((cell, self._seals[x]) for x in (a, b) if x and x in self._seals)
                self.moved[cell] = None
                if len(self.moved) > _MOST_MOVED_CELLS:
                    raise Unsettled
                if cell.type is None:
                    first = ABSENT if a is None else before[a] if a in moved_before else self._first.contents[a]
                    pending.append((cell, first, other.contents[b] if b else ABSENT))
            return joined[a, b]

        while pending:
            cell, structure, value = pending.pop()
            is_unchanged = structure is value and cell not in self.moved
            self.structures[cell] = structure if is_unchanged else self._join(structure, value, cell_for)
        pairs = len(self.pairs)
        self.pairs = {pair: None for pair in self.pairs if all(map(self.exists, pair))}
        for state in (self._first, other):
            self.pairs |= dict.fromkeys(self.read(state).flags)
        return self.structures != before or self.moved != moved_before or len(self.pairs) != pairs

    def exists(self, cell: Cell) -> bool:
        return cell in self.moved or cell.stamp < self.since

    def _join(self, a: Value, b: Value, cell_for: Callable[[Cell | None, Cell | None], Cell]) -> Value:
        def join(a: Value, b: Value) -> Value:
            either = b if a is ABSENT else a
            is_alone = a is ABSENT or b is ABSENT
            if isinstance(a, Union) or isinstance(b, Union) or not (is_alone or a.kind == b.kind):
                return join_alternatives(a, b, is_alone)
            if isinstance(either, Compound):
                parts = [x.parts if isinstance(x, Compound) else [ABSENT] * len(either.parts) for x in (a, b)]
                return either.with_parts(map(join, *parts))
            if isinstance(either, Ref):
                return Ref(cell_for(*(x.cell if isinstance(x, Ref) else None for x in (a, b))))
            if isinstance(either, Scalar | Hole):
                return self._join_scalars([x for x in (a, b) if isinstance(x, Scalar | Hole)])
            return either

        def join_alternatives(a: Value, b: Value, is_alone: bool) -> Value:
            unset = ABSENT if is_alone else Scalar(self.build.constant(False))
            theirs = _alternatives(b, self.build)
            alternatives = []
            for flag, option in _alternatives(a, self.build):
                match = next((pair for pair in theirs if option.kind == pair[1].kind), None)
                if match:
                    theirs.remove(match)
                their_flag, their_option = match or (unset, ABSENT)
                alternatives.append((join(flag, their_flag), join(option, their_option)))
            return Union.of(alternatives + [(join(unset, flag), join(ABSENT, option)) for flag, option in theirs])

        if self.keeps_apart and self._is_choice_of_buffers(a, b):
            flag = Hole(BOOL)
            return Union.of([(flag, join(a, ABSENT)), (flag, join(ABSENT, b))])
        return join(a, b)

    def _is_choice_of_buffers(self, a: Value, b: Value) -> bool:
        """Whether these are two older arrays or lists. They stay a union, since a moved cell is a copy."""
        if not (isinstance(a, Compound) and a.parts and isinstance(a.parts[0], Ref)) or a.kind != b.kind:
            return False
        cells = {*_cells(a), *_cells(b)}
        return len(cells) == 2 and all((cell.type or a.tag is list) and cell.stamp < self.since for cell in cells)

    def _join_scalars(self, given: list[Scalar | Hole]) -> Value:
        place, first = mixed.joined(*given, is_loop=self.is_loop), given[0]
        if isinstance(place, mixed.MixedHole):
            is_same = isinstance(first, mixed.Mixed) and all(x == first for x in given)
            nodes = mixed.placed(self.build, first, place) if isinstance(first, Scalar) and is_same else []
            return first if nodes and all(node.is_constant or node.stamp < self.since for node in nodes) else place
        is_old = isinstance(first, Scalar) and (first.node.is_constant or first.node.stamp < self.since)
        if is_old and all(isinstance(x, Scalar) and x.node is node_of(first) for x in given):
            return place.filled(self.build.convert(node_of(first), place.type))
        return place

    def read(self, state: State) -> Reading:
        """Match one path's state with the merged structures."""
        values: dict[Cell, Value] = {}
        origins: dict[Cell, Cell] = {}
        pending = [(cell, state.contents.get(cell, ABSENT)) for cell in self.roots]

        def follow(structure: Value, value: Value) -> None:
            if isinstance(structure, Compound):
                for pair in _paired(structure, value, self.build):
                    follow(*pair)
            elif isinstance(structure, Ref) and isinstance(value, Ref) and structure.cell in self.moved:
                if structure.cell not in origins and structure.cell.type is None:
                    pending.append((structure.cell, state.contents[value.cell]))
                origins[structure.cell] = value.cell

        while pending:
            cell, values[cell] = pending.pop()
            if self.structures[cell] is not values[cell] or self.moved:
                follow(self.structures[cell], values[cell])
        return Reading(values, origins, self._flags(state, origins))

    def _flags(self, state: State, origins: dict[Cell, Cell]) -> dict[tuple[Cell, Cell], Node]:
        flags: dict[tuple[Cell, Cell], Node] = {}
        for cell, origin in origins.items():
            same = {origin: self.build.constant(True), **state.partners(origin)}
            flags |= {(other, cell): flag for other, flag in same.items() if other.stamp < self.since}
            flags |= {(other, cell): same[o] for other, o in origins.items() if o in same and other.stamp < cell.stamp}
        return flags
