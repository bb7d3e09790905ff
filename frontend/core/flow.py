"""Branches and loops whose bodies may change anything."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from satgrad.frontend.core.merging import Outline, Unsettled, has_holes, pack, unpack
from satgrad.frontend.core.mixed import MixedHole
from satgrad.frontend.core.tracer import Layer, State, Thrown, Tracer, Unreachable
from satgrad.frontend.core.values import ABSENT, NONE, Cell, Compound, Union, Value, node_of
from satgrad.terms.program import Kind, Node, Region, Slot, stamp
from satgrad.terms.support import limits
from satgrad.terms.types import NUMBERS

_MOST_PASSES = 24
Thunk = Callable[[], Value]


@dataclass
class Path:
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
        return then() if condition.data else otherwise()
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
    outline = Outline(tracer, arms[0].state, roots, since, keeps_apart)
    try:
        outline.widen(arms[1].state)
    except Unsettled:
        raise tracer.refuse("too many objects may be one another here", "copy the arrays that are chosen") from None
    _merge(tracer, outline, arms, since)
    arms[1].layer.close(tracer.layer)
    if not any(arm.is_live for arm in arms):
        raise Unreachable
    value = tracer.state.contents.pop(result)
    if not completes:
        raise Thrown
    return value


def unless_failed(tracer: Tracer, action: Thunk) -> Value:
    """Leave something out if a fault is pending. See Note [Pending faults]."""
    if tracer.is_sound() is tracer.build.constant(True):
        return action()

    def sound() -> Value:
        tracer.clear_fault()
        return action()

    def failed() -> Value:
        raise Thrown

    return branch(tracer, tracer.is_sound(), sound, failed)


def _merge(tracer: Tracer, outline: Outline, arms: Sequence[Path], since: int) -> None:
    outside = tracer.layer.region
    missing = functools.partial(tracer.build.placeholder, region=outside)

    def merged(nodes: Sequence[Node | None], name: str | None) -> Node:
        """A value that each arm makes for itself takes a slot there; one from outside takes none."""
        given = [(arm.layer.region, node) for arm, node in zip(arms, nodes, strict=True) if node]
        type = given[0][1].type
        old = [node for _, node in given if type in NUMBERS and (node.is_constant or node.stamp < since)]
        if len(old) == 2:
            return tracer.build("select", given[0][0].control, *old)
        value = old[0] if old else missing(type)
        for region, node in given:
            if node not in old:
                slot = Slot(region, value, name)
                slot.next, value = node, slot.out
        return value

    readings = [outline.read(arm.state) for arm in arms]
    for cell, form in outline.forms.items():
        if has_holes(form):
            values = [reading.values.get(cell, ABSENT) for reading in readings]
            nodes = [None if value is ABSENT else pack(form, value, tracer.build, missing) for value in values]
            if isinstance(form, MixedHole):  # Each of its terms may need no slot.
                columns = ([node and node.args[k] for node in nodes] for k in range(3))
                form = form.holding(*(merged(column, cell.name) for column in columns))
            else:
                form = unpack(form, merged(nodes, cell.name), tracer.build)
        tracer.state.contents[cell] = form
    for cell in outline.moved:
        if cell.type:
            origins = [reading.origins.get(cell) for reading in readings]
            versions = [arm.layer.version(x) if x else None for arm, x in zip(arms, origins, strict=True)]
            tracer.layer.versions[cell] = merged(versions, cell.name)
    never = tracer.build.constant(False)
    for pair in outline.pairs:
        tracer.state.aliases[pair] = merged([reading.flags.get(pair, never) for reading in readings], "is_same")


def each(tracer: Tracer, action: Callable[..., Value], *values: Value, keeps_apart: bool = True) -> Value:
    """Apply an action to values, with a branch for each alternative of any that is a union."""
    for index, value in enumerate(values):
        if isinstance(value, Union):
            (flag, first), *others = value.alternatives

            def given(option: Value, index: int = index) -> Thunk:
                return lambda: each(
                    tracer, action, *values[:index], option, *values[index + 1 :], keeps_apart=keeps_apart
                )

            return branch(tracer, node_of(flag), given(first), given(Union.of(others)), keeps_apart)
    return action(*values)


def collapsed(tracer: Tracer, value: Value) -> Value:
    """The same value, with no union that holds two alternatives of one kind."""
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
    """Write a variable or an object's contents, and whatever may be the same one."""
    unless_failed(tracer, lambda: overwrite(tracer, cell, value))


def overwrite(tracer: Tracer, cell: Cell, value: Value) -> Value:
    """The same, even if a fault is pending."""
    tracer.note_write(cell)
    tracer.state.contents[cell] = value
    for partner, flag in tracer.state.partners(cell).items():
        repeat_write(tracer, cell, partner, flag)
    return NONE


def repeat_write(tracer: Tracer, cell: Cell, partner: Cell, is_same: Node) -> None:
    def write() -> Value:
        tracer.note_write(partner)
        tracer.state.contents[partner] = tracer.state.contents[cell]
        return NONE

    branch(tracer, is_same, write)


def loop(tracer: Tracer, limit: Node, body: Callable[[Region], Node]) -> None:
    """Trace a loop again and again, until the outline at its head has room for what a trip leaves.

    The body gives the condition for going on.
    """
    unless_failed(tracer, lambda: _loop(tracer, limit, body))


def repeat(tracer: Tracer, count: Node, body: Callable[[Node], object]) -> None:
    """A loop that runs to its end."""
    loop(tracer, count, lambda region: (body(tracer.build.counter(region)), tracer.build.constant(True))[1])


def _trip(tracer: Tracer, body: Callable[[Region], Node]) -> Node:
    tracer.clear_fault()  # A fault ends the loop, so no trip starts with one.
    try:
        proceed = body(tracer.layer.region)
    except Thrown:
        return tracer.build.constant(False)
    return tracer.build("both", proceed, tracer.is_sound())


def _loop(tracer: Tracer, limit: Node, body: Callable[[Region], Node]) -> Value:
    from satgrad.frontend.arrays import growth  # Its lists are made with branches and loops.

    position, outline = tracer.build.position, None
    limits.check_nesting(tracer.layer.region.loop_depth + 1, 0, position)  # Now, since each level doubles the passes.
    for _ in range(_MOST_PASSES):
        tracer.build.position = position
        outline = outline or Outline(
            tracer, tracer.state, tracer.state.contents, stamp(), keeps_apart=False, is_loop=True
        )
        trip = Path(tracer.open(Kind.ASCENDING, limit), tracer.state.copy())
        slots = _enter(tracer, outline, trip)
        head, seals = dict(trip.state.contents), [cell for cell in tracer.seals if outline.exists(cell)]
        with trip.entered(tracer):
            proceed = _trip(tracer, body)
            changed = [cell for cell, value in tracer.state.contents.items() if head.get(cell) is not value]
            _collapse_all(tracer, changed)
        tracer.build.position = position
        if not trip.is_live:
            trip.layer.close(tracer.layer)
            return NONE
        outer = [cell for cell in changed if cell in tracer.state.contents]
        if growth.reconcile(tracer, trip) or _collapse_all(tracer, outer):
            outline = None
            continue
        growth.reconcile_latecomers(tracer, State(head), trip)
        try:
            if not outline.widen(trip.state) and seals == [cell for cell in tracer.seals if outline.exists(cell)]:
                trip.layer.region.proceed = None if proceed.is_constant and proceed.data else proceed
                _leave(tracer, outline, trip, slots)
                return NONE
        except Unsettled:
            break
    cause = "a variable of this loop takes a new structure on every trip"
    raise tracer.refuse(cause, "keep what grows in a list of numbers, or in an array made before the loop")


_Slots = dict[Cell | tuple[Cell, Cell], Slot]


def _through(tracer: Tracer, outline: Outline, state: State, layer: Layer) -> dict[Cell | tuple[Cell, Cell], Node]:
    """The term that a path puts in each slot of a loop."""
    reading, never = outline.read(state), tracer.build.constant(False)
    missing = functools.partial(tracer.build.placeholder, region=layer.region)
    nodes: dict[Cell | tuple[Cell, Cell], Node] = {}
    for cell, form in outline.forms.items():
        if has_holes(form):
            nodes[cell] = pack(form, reading.values.get(cell, ABSENT), tracer.build, missing)
    for cell in outline.moved:
        if cell.type:
            nodes[cell] = layer.version(reading.origins[cell]) if cell in reading.origins else missing(cell.type)
    return nodes | {pair: reading.flags.get(pair, never) for pair in outline.pairs}


def _install(tracer: Tracer, outline: Outline, nodes: dict[Cell | tuple[Cell, Cell], Node], path: Path) -> None:
    for cell, form in outline.forms.items():
        path.state.contents[cell] = unpack(form, nodes[cell], tracer.build) if cell in nodes else form
    path.layer.versions |= {cell: nodes[cell] for cell in outline.moved if cell.type}
    path.state.aliases |= {pair: nodes[pair] for pair in outline.pairs}


def _enter(tracer: Tracer, outline: Outline, trip: Path) -> _Slots:
    slots = {
        key: Slot(trip.layer.region, initial, key.name if isinstance(key, Cell) else "is_same")
        for key, initial in _through(tracer, outline, tracer.state, tracer.layer).items()
    }
    _install(tracer, outline, {key: slot.carry for key, slot in slots.items()}, trip)
    return slots


def _leave(tracer: Tracer, outline: Outline, trip: Path, slots: _Slots) -> None:
    for key, following in _through(tracer, outline, trip.state, trip.layer).items():
        slots[key].next = following
    trip.layer.close(tracer.layer)
    _install(tracer, outline, {key: slot.out for key, slot in slots.items()}, Path(tracer.layer, tracer.state))
