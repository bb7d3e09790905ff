"""Calls of the user's functions, as terms.

A callee is traced once for each structure of its arguments and each pattern of aliases among them. The result is a
`Summary`: a pure `Function`, with a record of how it maps to the heap. Every cell that the callee can reach is
passed in, and every cell that it changes or makes is returned:

    def scale(a, c):         scale(a0, n, c, effect):
        a *= c                   return effect, (a1,)      # The caller makes a1 the new version of its array.

Whether to inline the call is decided later, by a pass.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from satgrad.frontend.arrays import dynamic_lists, zero_rank
from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.flow import repeat_write
from satgrad.frontend.core.heap import EFFECTS, FLOWS
from satgrad.frontend.core.merging import has_holes, pack, unpack
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    HELD_COPY,
    Cell,
    Ref,
    Scalar,
    Tuple,
    Value,
    map_leaves,
    node_of,
    options_of,
    tuple_of,
)
from satgrad.frontend.python.recursion import DEPTH, deeper, traced_once
from satgrad.terms.callees import Callee, leaf_places
from satgrad.terms.program import TOP, Function, Kind, Node, Place, stamp
from satgrad.terms.types import BOOL, INT, Buffer, Type

Body = Callable[[Tracer, Sequence[Value]], Value]
Pair = tuple[Cell, Cell]


_FORMALS: dict[tuple[object, ...], Cell] = {}


def _formal(number: int, cell: Cell) -> Cell:
    """The callee's own cell for one that is passed to it. All calls use the same ones, so that their keys can be
    equal.
    """
    key = number, cell.type, cell.narrow, cell.is_stream
    return _FORMALS.setdefault(key, replace(cell, name=None, ambient=False, stamp=-1, origin=None))


def _abstracted(leaf: Value, keeps_integers: bool = True) -> Value:
    """A hole in place of a number. Known bools and integers stay, since an axis or an index may decide a type."""
    if not isinstance(leaf, Scalar):
        return leaf
    stays = leaf.node.type is BOOL or (keeps_integers and leaf.node.type is INT)
    return leaf if stays and leaf.node.is_constant and not isinstance(leaf, Mixed) else leaf.hole


def place_of(node: Node) -> Place:
    """Which leaf of which parameter a term reads."""
    path: tuple[int, ...] = ()
    while node.op == "field":
        node, path = node.args[0], (node.index, *path)
    return Place(node.place.parameter, path)


def _renamed(value: Value, names: dict[Cell, Cell]) -> Value:
    return map_leaves(value, lambda leaf: Ref(names.get(leaf.cell, leaf.cell)) if isinstance(leaf, Ref) else leaf)


class Accesses(NamedTuple):
    """Which of its caller's cells a callee touches."""

    written: list[Cell]
    lasting: set[Cell]  # The written cells whose writes the caller is to see.
    inspected: set[Cell]


@dataclass(eq=False)
class Summary:
    """A traced callee, in terms of its own cells."""

    function: Function
    ambients: list[Cell]  # Its parameters after the arguments.
    outputs: Value  # The structure of its result, of the cells' new contents, and of the flags of new aliases.
    changed: list[Cell]  # The cells that those contents belong to.
    pairs: list[Pair]  # The aliases that those flags belong to.
    accesses: Accesses
    seals: dict[Cell, tuple[str, str]]
    returns: bool
    active: tuple[Place, ...]
    born: list[Cell]  # The cells that it makes, and that outlive it.
    looked_up: set[Cell]

    def _interface(self) -> tuple[object, ...]:
        names = {cell: _formal(-1 - number, cell) for number, cell in enumerate(self.born)}
        cells = [names.get(cell, cell) for cell in (*self.changed, *(cell for pair in self.pairs for cell in pair))]
        return _renamed(self.outputs, names), cells, self.ambients, self.accesses, self.returns

    def agrees_with(self, other: Summary) -> bool:
        return self._interface() == other._interface()

    def complete(self, final: Summary) -> None:
        self.function.result = final.function.result


class Call:
    """One call: the arguments as terms, and the callee's name for each cell within their reach."""

    def __init__(
        self, tracer: Tracer, arguments: Sequence[Value], keeps_integers: bool = True, is_custom: bool = False
    ) -> None:
        self.is_recursive = self._depends_on_caller = False
        self.tracer, self.position, self.started = tracer, tracer.build.position, stamp()
        self.origins: dict[Cell, Cell] = {}  # For an argument that is a copy: what to give back in its place.
        read = tracer.assumed.read_by_custom  # See Note [Shared globals].
        self.shared = {key: value for key, value in tracer.shared.items() if key in read or not is_custom}
        arguments = [*arguments, *self.shared.values()]
        cells = tracer.state.reachable(arguments)
        # The callee may read a global, so it must know if one of its arguments is that too.
        cells += [p for cell in cells for p in tracer.state.partners(cell) if p.ambient and p not in cells]
        self.inner = {cell: cell if cell.ambient else _formal(k, cell) for k, cell in enumerate(cells)}
        self.outer = {inner: cell for cell, inner in self.inner.items()}
        self.passed = [cell for cell in self.inner if not cell.ambient]
        flags = {pair: flag for pair, flag in tracer.state.aliases.items() if all(cell in self.inner for cell in pair)}
        self.pairs = [(self.inner[a], self.inner[b]) for a, b in flags]

        held = [Scalar(tracer.version(cell)) if cell.type else tracer.state.contents[cell] for cell in self.passed]
        values = [_renamed(value, self.inner) for value in (*arguments, *held, *map(Scalar, flags.values()))]
        values = [map_leaves(value, functools.partial(zero_rank.handed_on, tracer)) for value in values]
        self.count = len(arguments)
        abstracted = functools.partial(_abstracted, keeps_integers=keeps_integers)
        self.structures = tuple(map_leaves(value, abstracted) for value in values)
        pairs = zip(self.structures, values, strict=True)
        self.nodes = [pack(x, value, tracer.build, tracer.layer.region) for x, value in pairs if has_holes(x)]

    def summary(self, key: object, name: str, body: Body) -> Summary:
        tracer = self.tracer
        circumstances = tracer.handlers, tracer.out_of_reach, tracer.returns_streams, tracer.is_differentiated
        key = key, self.structures, tuple(self.pairs), circumstances, tracer.is_watched, tracer.context.is_strict
        self.is_recursive = key in self.tracer.context.calls.stack
        summary = traced_once(self.tracer, key, name, lambda assumed: self._trace(name, body, assumed.about))
        if self._depends_on_caller:
            tracer.context.calls.summaries.pop(key, None)
        if self.is_recursive:
            summary.function.is_recursive = True
            deeper(self.tracer)
        return summary

    def enter(self, ambients: Iterable[Cell]) -> tuple[Tracer, Sequence[Value]]:
        """A tracer for the callee, and the arguments as it sees them."""
        tracer, build = type(self.tracer)(self.tracer.context, (self.tracer, self.nodes)), self.tracer.build
        types, tracer.outer_cells = iter(node.type for node in self.nodes), self.outer
        cells = dict(enumerate(self.passed, self.count))

        def parameter(place: int) -> Node:
            """A term's own type may have come from another array. Only the cell knows if it holds float32."""
            type = next(types)
            if isinstance(type, Buffer):
                type = replace(type, is_single=place in cells and cells[place].narrow is np.float32)
            return tracer.parameter(type)

        values = [unpack(x, parameter(k), build) if has_holes(x) else x for k, x in enumerate(self.structures)]
        held, flags = values[self.count :][: len(self.passed)], values[self.count + len(self.passed) :]
        for cell, value in zip(self.passed, held, strict=True):
            if isinstance(value, Scalar) and cell.type:
                tracer.top.versions[self.inner[cell]] = value.node
            else:
                tracer.state.contents[self.inner[cell]] = value
        tracer.state.aliases = dict(zip(self.pairs, map(node_of, flags), strict=True))
        for cell in ambients:
            tracer.ambient(cell)
        own = self.count - len(self.shared)
        tracer.shared = dict(zip(self.shared, values[own : self.count], strict=True))
        return tracer, values[:own]

    def _trace(self, name: str, body: Body, assumed: Summary | None) -> Summary:
        tracer, arguments = self.enter(assumed.ambients if assumed else ())
        build, initial = tracer.build, dict(tracer.top.versions)
        tracer.returns_streams = self.tracer.returns_streams
        if assumed:
            written, lasting, inspected = assumed.accesses
            tracer.written, tracer.changed, tracer.inspected = dict.fromkeys(written), set(lasting), set(inspected)
        _let_grow(tracer, tracer.written)
        try:
            result, returns = body(tracer, arguments), True
        except Unreachable:
            result, returns = ABSENT, False
        self._depends_on_caller |= tracer.depends_on_caller

        written = [cell for cell in tracer.written if cell in self.outer or cell.ambient]
        lasting = tracer.changed.intersection(written) - tracer.discarded
        kept = [cell for cell in written if cell in lasting and (returns or cell.type)]
        born = tracer.state.reachable([result, *(tracer.state.contents[cell] for cell in kept if cell.type is None)])
        born = [cell for cell in born if cell not in self.outer and not cell.ambient]
        visible = {*born, *self.outer}
        pairs = [pair for pair in tracer.state.aliases if all(cell in visible or cell.ambient for cell in pair)]
        pairs = [pair for pair in pairs if any(cell in born for cell in pair)]
        held = [Scalar(tracer.version(cell)) if cell.type else tracer.state.contents[cell] for cell in (*kept, *born)]
        outputs = tuple_of([result, *held, *(Scalar(tracer.state.aliases[pair]) for pair in pairs)])
        structure = map_leaves(outputs, _abstracted)
        packed = pack(structure, outputs, build, TOP)
        whole = build.pack([tracer.version(EFFECTS), packed, build.pack(tracer.seeds)])
        function = Function(name, tuple(node.type for node in tracer.parameters), whole)
        buffers = (initial.get(cell) or tracer.ambient(cell) for cell in kept if isinstance(cell.type, Buffer))
        overwritten, places = set(map(place_of, buffers)), leaf_places(function.parameters)
        function.owned = frozenset(k for k, place in enumerate(places) if place in overwritten)
        seals = {cell: seal for cell, seal in tracer.seals.items() if cell in visible or cell.ambient}
        if all(seals.get(cell) != HELD_COPY for cell in born):
            seals = {cell: seal for cell, seal in seals.items() if seal != HELD_COPY}  # The copies have died.
        looked_up = {cell for cell in tracer.looked_up if cell in self.outer or cell.ambient}
        accesses = Accesses(written, lasting, tracer.inspected.intersection(self.outer))
        interface = list(tracer.ambients), structure, [*kept, *born], pairs
        return Summary(function, *interface, accesses, seals, returns, tracer.active, born, looked_up)

    def arguments(self, ambients: Iterable[Cell], is_recursive: bool) -> list[Node]:
        tracer = self.tracer

        def current(cell: Cell) -> Node:
            if cell is FLOWS:
                return tracer.build("flow_marks", tracer.ambient(cell), 0)
            if cell is DEPTH:
                return tracer.build("iadd", tracer.ambient(cell), int(is_recursive))
            return tracer.version(cell) if cell is EFFECTS or isinstance(cell.type, Buffer) else tracer.ambient(cell)

        return [*self.nodes, *map(current, ambients)]

    def emit(self, callee: Callee, arguments: Sequence[Node], type: Type) -> Node:
        tracer = self.tracer
        node = tracer.build.node("call", tuple(arguments), type, callee, tracer.layer.region)
        tracer.version(EFFECTS)
        tracer.layer.versions[EFFECTS] = tracer.build.field(node, 0)
        return node

    def run(self, summary: Summary, arguments: Sequence[Node] | None = None, is_shape_only: bool = False) -> Value:
        """Call the function. A shape-only call has no effects, so little or none of it is left in the kernel."""
        tracer, function = self.tracer, summary.function
        arguments = self.arguments(summary.ambients, self.is_recursive) if arguments is None else arguments
        before, node = tracer.version(EFFECTS), self.emit(function, arguments, function.result.type)
        result = self.finish(summary, node, makes_writes=not is_shape_only or not summary.returns)
        if is_shape_only:
            tracer.layer.versions[EFFECTS] = before
        return result

    def finish(self, summary: Summary, node: Node, makes_writes: bool = True) -> Value:
        """Bring what the callee did into the caller's state, and give its result.

        Of the calls that stand for one call in the user's program, only one `makes_writes`.
        """
        tracer, names = self.tracer, dict(self.outer)
        born = [cell for cell in summary.changed if cell not in names and not cell.ambient]
        names |= {cell: cell.similar() for cell in born}
        given_back = {inner: self.origins.get(cell, cell) for inner, cell in names.items()}
        outputs = _renamed(summary.outputs, given_back)
        outputs = unpack(outputs, tracer.build.field(node, 1), tracer.build) if has_holes(outputs) else outputs
        assert isinstance(outputs, Tuple)
        result, *held = outputs.parts
        for inner in summary.accesses.written:
            tracer.note_write(names.get(inner, inner), not makes_writes or inner not in summary.accesses.lasting)
        for inner in summary.accesses.inspected:
            tracer.note_read(names[inner])
        tracer.looked_up.update(names.get(inner, inner) for inner in summary.looked_up)

        has_effects = tracer.version(EFFECTS) is tracer.build.field(node, 0)
        for inner, value in zip(summary.changed, held, strict=False):
            cell = names.get(inner, inner)
            if inner not in born and (not makes_writes or (cell.is_stream and not has_effects)):
                continue
            if cell.type is None:
                tracer.state.contents[cell] = value
                continue
            if inner not in born:
                tracer.version(cell)  # This gives it a slot in the open region.
            tracer.layer.versions[cell] = node_of(value)
        for inner in summary.changed if makes_writes else ():
            if inner not in born:
                self._repeat_on_partners(names.get(inner, inner))
        for (a, b), flag in zip(summary.pairs, held[len(summary.changed) :], strict=True):
            self._link(given_back.get(a, a), given_back.get(b, b), node_of(flag))
        for inner, seal in summary.seals.items():
            tracer.seal(names.get(inner, inner), *seal)
        if not summary.returns:
            raise Unreachable
        return result

    def _strangers(self, cell: Cell) -> dict[Cell, Node]:
        """The partners of a cell that the callee knew nothing of."""
        partners = self.tracer.state.partners(cell).items()
        return {p: flag for p, flag in partners if p not in self.inner or cell not in self.inner}

    def _repeat_on_partners(self, cell: Cell) -> None:
        tracer = self.tracer
        for partner, flag in self._strangers(cell).items():
            if cell.type is None:
                repeat_write(tracer, cell, partner, flag)
                continue
            with tracer.region(Kind.PROVIDED, flag):
                tracer.replace(partner, tracer.version(cell))

    def _link(self, a: Cell, b: Cell, flag: Node) -> None:
        """Note that a new cell may be one that was passed, and so whatever that one may be."""
        tracer = self.tracer
        old, new = (a, b) if a.stamp < b.stamp else (b, a)
        links = {old: tracer.build.constant(True)}
        if old in self.inner or old.ambient or old in self.origins.values():
            links |= {p: same for p, same in self._strangers(old).items() if p.stamp < self.started}
        for other, same in links.items():
            known = tracer.state.aliases.get((other, new), tracer.build.constant(False))
            tracer.state.aliases[other, new] = tracer.build("either", known, tracer.build("both", flag, same))


def _let_grow(tracer: Tracer, cells: Iterable[Cell]) -> None:
    """Make dynamic the lists in these cells, which a recursion changes, so that it can reach a fixed point."""
    for cell in cells:
        contents = tracer.state.contents.get(cell, ABSENT)
        if all(map(dynamic_lists.is_list, options_of(contents))):
            with contextlib.suppress(dynamic_lists.Unstorable):
                structure = dynamic_lists.item_structure(tracer, contents)
                tracer.state.contents[cell] = dynamic_lists.converted(tracer, contents, structure)


def call_traced(tracer: Tracer, key: object, name: str, body: Body, arguments: Sequence[Value]) -> Value:
    # A recursion on a known integer, or on a list that it lengthens, would be unrolled without end.
    is_recursion = any(other[0] == key for other in tracer.context.calls.stack)
    if is_recursion:
        _let_grow(tracer, [cell for cell in tracer.state.reachable(arguments) if cell in tracer.written])
    call = Call(tracer, arguments, keeps_integers=not is_recursion)
    return call.run(call.summary(key, name, body))
