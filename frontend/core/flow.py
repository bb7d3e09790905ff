"""Branches and loops whose bodies may change anything: variables, objects and arrays.

A body is traced on a copy of the state, inside a new region. The states that meet afterwards are merged (see
`merging.py`), and each number that differs between them passes through a slot of the region, which is this IR's phi
node. A loop's state at its head depends on its own body, so the body is traced repeatedly until that state is
stable:

    total = 0                first pass:   total is the int 0 at the head, and a float at the end
    for x in xs:             second pass:  total is a slot that may hold an int or a float; nothing changes
        total += x
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from satgrad.frontend.core.faults import Thrown, Unreachable
from satgrad.frontend.core.heap import Layer, State
from satgrad.frontend.core.merging import StateMerger, Unsettled, has_holes, pack, unpack
from satgrad.frontend.core.mixed import MixedHole
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import ABSENT, NONE, Cell, Compound, Union, Value, node_of
from satgrad.terms.program import Kind, Node, Region, Slot, stamp
from satgrad.terms.support import limits
from satgrad.terms.types import NUMBERS

_MOST_PASSES = 24
Thunk = Callable[[], Value]


@dataclass
class Path:
    """One way through a branch or a loop: its region, and the state that it has reached."""

    layer: Layer
    state: State
    is_live: bool = True

    @contextlib.contextmanager
    def entered(self, tracer: Tracer) -> Iterator[None]:
        outside = tracer.layer, tracer.state
        tracer.layer, tracer.state = self.layer, self.state
        try:
            yield
        except Unreachable:
            self.is_live = False
        finally:
            self.state = tracer.state
            tracer.layer, tracer.state = outside


def nothing() -> Value:
    return NONE


def branch(tracer: Tracer, condition: Node, then: Thunk, otherwise: Thunk = nothing, keeps_apart: bool = True) -> Value:
    """Trace both arms, as two regions in a row, and merge what they leave."""
    if condition.is_constant:
        return then() if condition.value else otherwise()
    position, since, result = tracer.build.position, stamp(), Cell()
    roots, arms = [*tracer.state.contents, result], list[Path]()
    completes = False
    for control, body in ((condition, then), (tracer.build("negate", condition), otherwise)):
        if arms:
            arms[0].layer.close(tracer.layer)
        tracer.build.position = position
        arms.append(Path(tracer.open(Kind.PROVIDED, control), tracer.state.copy()))
        with arms[-1].entered(tracer):
            tracer.state.contents[result] = ABSENT
            with contextlib.suppress(Thrown):
                value = body().settled(tracer)
                tracer.state.contents[result], completes = value, True
    tracer.build.position = position

    before = tracer.state.contents
    changed = {cell for arm in arms for cell, value in arm.state.contents.items() if before.get(cell) is not value}
    for arm in arms:
        if arm.is_live:
            with arm.entered(tracer):
                _collapse_all(tracer, [cell for cell in tracer.state.contents if cell in changed])
        else:
            arm.state = State({cell: ABSENT if cell in changed else before.get(cell, ABSENT) for cell in roots})
    merger = StateMerger(tracer, arms[0].state, roots, since, keeps_apart)
    try:
        merger.widen(arms[1].state)
    except Unsettled:
        raise tracer.refuse("too many objects may be one another here", "copy the arrays that are chosen") from None
    _merge(tracer, merger, arms, since)
    arms[1].layer.close(tracer.layer)
    if not any(arm.is_live for arm in arms):
        raise Unreachable
    value = tracer.state.contents.pop(result)
    if not completes:
        raise Thrown
    return value


def unless_failed(tracer: Tracer, action: Thunk) -> Value:
    """Trace an action that must be skipped while a fault is pending. See Note [Pending faults]."""
    if tracer.no_fault() is tracer.build.constant(True):
        return action()

    def sound() -> Value:
        tracer.clear_fault()
        return action()

    def failed() -> Value:
        raise Thrown

    return branch(tracer, tracer.no_fault(), sound, failed)


def _merge(tracer: Tracer, merger: StateMerger, arms: Sequence[Path], since: int) -> None:
    """Make the tracer's state the merge of two arms' states."""
    outside = tracer.layer.region

    def merged(nodes: Sequence[Node | None], name: str | None) -> Node:
        """One term for what the arms give. A term made inside an arm needs a slot there, and an older one does not."""
        given = [(arm.layer.region, node) for arm, node in zip(arms, nodes, strict=True) if node]
        type = given[0][1].type
        old = [node for _, node in given if type in NUMBERS and (node.is_constant or node.stamp < since)]
        if len(old) == 2:
            return tracer.build("select", given[0][0].control, *old)
        value = old[0] if old else tracer.build.placeholder(type, outside)
        for region, node in given:
            if node not in old:
                slot = Slot(region, value, name)
                slot.next, value = node, slot.out
        return value

    readings = [merger.read(arm.state) for arm in arms]
    for cell, structure in merger.structures.items():
        if has_holes(structure):
            values = [reading.values.get(cell, ABSENT) for reading in readings]
            nodes = [None if value is ABSENT else pack(structure, value, tracer.build, outside) for value in values]
            if isinstance(structure, MixedHole):  # Each of its terms may need no slot.
                columns = ([node and node.args[k] for node in nodes] for k in range(3))
                structure = structure.holding(*(merged(column, cell.name) for column in columns))
            else:
                structure = unpack(structure, merged(nodes, cell.name), tracer.build)
        tracer.state.contents[cell] = structure
    for cell in merger.moved:
        if cell.type:
            origins = [reading.origins.get(cell) for reading in readings]
            versions = [arm.layer.version(x) if x else None for arm, x in zip(arms, origins, strict=True)]
            tracer.layer.versions[cell] = merged(versions, cell.name)
    never = tracer.build.constant(False)
    for pair in merger.pairs:
        tracer.state.aliases[pair] = merged([reading.flags.get(pair, never) for reading in readings], "is_same")


def each(tracer: Tracer, action: Callable[..., Value], *values: Value, keeps_apart: bool = True) -> Value:
    """Apply an action to values, with a branch for each alternative of any that is a union."""
    for index, value in enumerate(values):
        if isinstance(value, Union):
            (flag, first), *others = value.alternatives
            choices = ((*values[:index], option, *values[index + 1 :]) for option in (first, Union.of(others)))
            then, otherwise = (functools.partial(each, tracer, action, *x, keeps_apart=keeps_apart) for x in choices)
            return branch(tracer, node_of(flag), then, otherwise, keeps_apart)
    return action(*values)


def collapsed(tracer: Tracer, value: Value) -> Value:
    """Merge the alternatives of one kind, in each union within a value."""
    if not isinstance(value, Compound):
        return value
    parts = [collapsed(tracer, part) for part in value.parts]
    if any(new is not old for new, old in zip(parts, value.parts, strict=True)):
        value = value.with_parts(parts)
    if isinstance(value, Union) and len({option.kind for _, option in value.alternatives}) < len(parts) // 2:
        return each(tracer, lambda option: option, value, keeps_apart=False)
    return value


def _collapse_all(tracer: Tracer, cells: Sequence[Cell]) -> bool:
    changed = False
    for cell in cells:
        before = tracer.state.contents[cell]
        after = collapsed(tracer, before)
        tracer.state.contents[cell], changed = after, changed or after is not before
    return changed


def assign(tracer: Tracer, cell: Cell, value: Value) -> None:
    """Write a variable or an object's contents, and those of any cell that may be an alias of it."""
    unless_failed(tracer, lambda: overwrite(tracer, cell, value))


def overwrite(tracer: Tracer, cell: Cell, value: Value) -> Value:
    """Like `assign`, but the write is made even if a fault is pending."""
    tracer.note_write(cell)
    tracer.state.contents[cell] = value
    for partner, flag in tracer.state.partners(cell).items():
        repeat_write(tracer, cell, partner, flag)
    return NONE


def repeat_write(tracer: Tracer, cell: Cell, partner: Cell, is_same: Node) -> None:
    """Copy a cell's new contents to a possible alias, on the path where the two are the same."""

    def write() -> Value:
        tracer.note_write(partner)
        tracer.state.contents[partner] = tracer.state.contents[cell]
        return NONE

    branch(tracer, is_same, write)


def loop(tracer: Tracer, limit: Node, body: Callable[[Region], Node]) -> None:
    """Trace a loop of at most `limit` iterations. The body gives the condition for going on.

    The body is traced again until the structure at the loop's head has room for what an iteration leaves.
    """
    unless_failed(tracer, lambda: _loop(tracer, limit, body))


def repeat(tracer: Tracer, count: Node, body: Callable[[Node], object]) -> None:
    """A loop that has no early exit."""
    loop(tracer, count, lambda region: (body(tracer.build.counter(region)), tracer.build.constant(True))[1])


def _iterate(tracer: Tracer, body: Callable[[Region], Node]) -> Node:
    tracer.clear_fault()  # A fault ends the loop, so no iteration starts with one.
    try:
        proceed = body(tracer.layer.region)
    except Thrown:
        return tracer.build.constant(False)
    return tracer.build("both", proceed, tracer.no_fault())


def _loop(tracer: Tracer, limit: Node, body: Callable[[Region], Node]) -> Value:

    position, merger = tracer.build.position, None
    limits.check_nesting(tracer.layer.region.loop_depth + 1, 0, position)  # Now, since each level doubles the passes.
    for _ in range(_MOST_PASSES):
        tracer.build.position = position
        roots = tracer.state.contents
        merger = merger or StateMerger(tracer, tracer.state, roots, stamp(), keeps_apart=False, is_loop=True)
        iteration = Path(tracer.open(Kind.ASCENDING, limit), tracer.state.copy())
        slots = _enter(tracer, merger, iteration)
        head, seals = dict(iteration.state.contents), [cell for cell in tracer.seals if merger.exists(cell)]
        with iteration.entered(tracer):
            proceed = _iterate(tracer, body)
            changed = [cell for cell, value in tracer.state.contents.items() if head.get(cell) is not value]
            _collapse_all(tracer, changed)
        tracer.build.position = position
        if not iteration.is_live:
            iteration.layer.close(tracer.layer)
            return NONE
        outer = [cell for cell in changed if cell in tracer.state.contents]
        if tracer.reconcile_lists(State(head), iteration) or _collapse_all(tracer, outer):
            merger = None
            continue
        try:
            if not merger.widen(iteration.state) and seals == [cell for cell in tracer.seals if merger.exists(cell)]:
                iteration.layer.region.proceed = None if proceed.is_constant and proceed.value else proceed
                _leave(tracer, merger, iteration, slots)
                return NONE
        except Unsettled:
            break
    cause = "a variable of this loop takes a new structure on every iteration"
    raise tracer.refuse(cause, "keep what grows in a list of numbers, or in an array made before the loop")


_Key = Cell | tuple[Cell, Cell]  # What a slot of a loop carries: a cell's contents, or the flag of two aliases.


def _through(tracer: Tracer, merger: StateMerger, state: State, layer: Layer) -> dict[_Key, Node]:
    """The term that a path puts in each slot of a loop."""
    reading, never = merger.read(state), tracer.build.constant(False)
    nodes: dict[_Key, Node] = {}
    for cell, structure in merger.structures.items():
        if has_holes(structure):
            nodes[cell] = pack(structure, reading.values.get(cell, ABSENT), tracer.build, layer.region)
    for cell in merger.moved:
        if cell.type:
            origin = reading.origins.get(cell)
            nodes[cell] = layer.version(origin) if origin else tracer.build.placeholder(cell.type, layer.region)
    return nodes | {pair: reading.flags.get(pair, never) for pair in merger.pairs}


def _install(tracer: Tracer, merger: StateMerger, nodes: dict[_Key, Node], path: Path) -> None:
    """Set a path's state to the merged structure, with these terms in its holes."""
    for cell, structure in merger.structures.items():
        path.state.contents[cell] = unpack(structure, nodes[cell], tracer.build) if cell in nodes else structure
    path.layer.versions |= {cell: nodes[cell] for cell in merger.moved if cell.type}
    path.state.aliases |= {pair: nodes[pair] for pair in merger.pairs}


def _enter(tracer: Tracer, merger: StateMerger, iteration: Path) -> dict[_Key, Slot]:
    region, initial = iteration.layer.region, _through(tracer, merger, tracer.state, tracer.layer)
    slots = {key: Slot(region, x, key.name if isinstance(key, Cell) else "is_same") for key, x in initial.items()}
    _install(tracer, merger, {key: slot.carry for key, slot in slots.items()}, iteration)
    return slots


def _leave(tracer: Tracer, merger: StateMerger, iteration: Path, slots: dict[_Key, Slot]) -> None:
    for key, following in _through(tracer, merger, iteration.state, iteration.layer).items():
        slots[key].next = following
    iteration.layer.close(tracer.layer)
    _install(tracer, merger, {key: slot.out for key, slot in slots.items()}, Path(tracer.layer, tracer.state))
