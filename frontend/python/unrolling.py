"""A `while` loop that is run while tracing, because its condition is known at every iteration.

A loop that takes names from a queue, or that indexes a tuple of unlike items, has no one structure for all its
iterations. Whether it can be unrolled shows only by trying, so the tracer's state is put back if it cannot.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping

from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.known import LONGEST_UNROLL, Unroll
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Cell, Closure, Compound, Record, Static, Value, nested
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Node, Region
from satgrad.terms.support.errors import UnsupportedError

_MOST_EXITS = 32  # Each iteration that the run may leave puts the rest in one more branch.


class _BetterUnrolled(Exception):
    """Raised when a loop moves names about, or changes a number that must be known."""


class _Unknown(Exception):
    """Raised when the number of iterations turns out not to be known, or to be too large."""


def _names(contents: Value) -> list[object]:
    """What a container holds that a kernel has no value for: keys, strings, classes and functions."""
    parts = (part for part in nested(contents) if isinstance(part, Static | Closure | Record) and part != NONE)
    return list(dict.fromkeys(part.kind for part in parts))


def _moves_names(before: Mapping[Cell, Value], after: Mapping[Cell, Value]) -> bool:
    changed = (cell for cell, value in before.items() if cell.name is None and after.get(cell, value) is not value)
    return any(isinstance(before[cell], Compound) and _names(before[cell]) != _names(after[cell]) for cell in changed)


def _restorer(tracer: Tracer) -> Callable[[], None]:
    layer, state, seals, position = tracer.layer, tracer.state.copy(), dict(tracer.seals), tracer.build.position
    versions = dict(layer.versions)

    def restore() -> None:
        layer.versions = {cell: slot.carry for cell, slot in layer.slots.items()} | versions
        tracer.layer, tracer.state, tracer.build.position = layer, state.copy(), position
        tracer.seals.clear()
        tracer.seals.update(seals)

    return restore


def repeat_while(tracer: Tracer, test: Callable[[], Node], body: flow.Thunk, going: Callable[[], Node]) -> None:
    """Trace `body` for as long as `test` and `going` hold. It is a loop, unless that would fail or lose known names."""
    build, restore = tracer.build, _restorer(tracer)
    starts: list[Node] = []  # The test at each pass. Only the first pass has the state from before the loop.

    def iteration(may_unroll: bool, loop: Region) -> Node:
        before = {} if starts else dict(tracer.state.contents)
        starts.append(holds := test())
        tracer.context.unrollable.append(loop if may_unroll and starts[0].is_constant else None)
        try:
            flow.branch(tracer, holds, body)
        except Unroll as request:
            if request.loop is not loop:
                raise
            raise _BetterUnrolled from None
        finally:
            tracer.context.unrollable.pop()
        if holds.is_constant and _moves_names(before, tracer.state.contents):
            raise _BetterUnrolled
        return build("both", holds, going())

    def unrolled(count: int = 0, exits: int = 0) -> Value:
        with contextlib.suppress(Thrown):
            tracer.clear_fault()
            while (holds := test()) is not build.constant(False):
                if not holds.is_constant or (count := count + 1) > LONGEST_UNROLL or exits > _MOST_EXITS:
                    raise _Unknown
                body()
                if (goes_on := going()) is not build.constant(True):
                    return flow.branch(tracer, goes_on, functools.partial(unrolled, count, exits + 1))
        return NONE

    try:
        return flow.loop(tracer, build.constant(LARGEST_INT), functools.partial(iteration, True))
    except (_BetterUnrolled, UnsupportedError) as reason:
        if not starts or not starts[0].is_constant:
            raise
        restore()
        with contextlib.suppress(_Unknown):
            flow.unless_failed(tracer, unrolled)
            return
        if isinstance(reason, UnsupportedError):
            raise
    restore()
    flow.loop(tracer, build.constant(LARGEST_INT), functools.partial(iteration, False))
