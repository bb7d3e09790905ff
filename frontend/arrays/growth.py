"""Finding the lists that a loop changes, and making them dynamic at both ends of an iteration.

A list starts as a tuple of known length, so a loop that appends to it would never reach a fixed point. After each
pass over a loop's body, `flow.loop` has this module compare the lists before and after. A changed list becomes a
`DynamicList`, unless the loop is short enough to unroll.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator

from satgrad.frontend.arrays import dynamic_lists
from satgrad.frontend.core.flow import Path
from satgrad.frontend.core.heap import State
from satgrad.frontend.core.known import LONGEST_UNROLL, Unroll, try_to_know
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Cell, Compound, DynamicList, Ref, Tuple, Union, Value, options_of
from satgrad.terms.program import Region

_LONGEST_UNROLLED_LIST = 16  # Of numbers. Unrolling costs more than a dynamic list beyond that.
_LONGEST_NEW_LIST = 4


def _changed_lists(entry: State, end: State) -> Iterator[tuple[Cell, Cell]]:
    """The lists that stand in one place before and after an iteration, but with different structures."""
    pending = [(cell, cell) for cell, value in entry.contents.items() if end.contents.get(cell, value) is not value]
    seen = set(pending)

    def follow(a: Value, b: Value) -> None:
        for x, y in ((x, y) for x in options_of(a) for y in options_of(b) if x is not y and x.kind == y.kind):
            if isinstance(x, Compound) and isinstance(y, Compound):
                for pair in zip(x.parts, y.parts, strict=True):
                    follow(*pair)
            elif isinstance(x, Ref) and isinstance(y, Ref) and x.cell.type is None and (x.cell, y.cell) not in seen:
                seen.add((x.cell, y.cell))
                pending.append((x.cell, y.cell))

    for old, new in pending:
        a, b = entry.contents[old], end.contents[new]
        options = [*options_of(a), *options_of(b)]
        # A variable has a name. It may hold a frozen list, which is no object's contents.
        if old.name is None and all(map(dynamic_lists.is_list, options)) and len({x.kind for x in options}) > 1:
            yield old, new
        else:
            follow(a, b)


def _prefer_unrolling(loop: Region, before: Value, after: Value, is_plain: bool) -> None:
    """A short loop is better unrolled: the list keeps a known length, and its items stay the objects they are."""
    if loop.control.is_constant and isinstance(before, Tuple) and isinstance(after, Tuple):
        added = loop.control.value * max(len(after.parts) - len(before.parts), 1)
        if added <= (_LONGEST_UNROLLED_LIST if is_plain else LONGEST_UNROLL):
            raise Unroll(loop)


def reconcile(tracer: Tracer, head: State, iteration: Path) -> bool:
    """Give each changed list one structure. Says whether the state before the loop changed, so that it needs a new
    pass.
    """
    loop, restarts = iteration.layer.region, False
    for old, new in list(_changed_lists(tracer.state, iteration.state)):
        before, after = tracer.state.contents[old], iteration.state.contents[new]
        try:
            structure = dynamic_lists.item_structure(tracer, before)
            with iteration.entered(tracer):
                structure = dynamic_lists.joined(tracer, structure, dynamic_lists.item_structure(tracer, after))
        except dynamic_lists.Unstorable:
            try_to_know(tracer, loop.control)
            if loop.control.is_constant and loop.control.value <= LONGEST_UNROLL:
                raise Unroll(loop) from None
            continue
        _prefer_unrolling(loop, before, after, dynamic_lists.is_plain(structure))
        if not (isinstance(before, DynamicList) and before.structure == structure):
            dynamic, restarts = dynamic_lists.converted(tracer, before, structure), True
            tracer.state.contents[old] = dynamic
        elif not restarts:
            with iteration.entered(tracer), tracer.fault_set_aside():
                dynamic = dynamic_lists.converted(tracer, after, structure)
                tracer.state.contents[new] = dynamic
    if not restarts:
        _reconcile_new_lists(tracer, head, iteration)
    return restarts


def _longest(contents: Value) -> float:
    return max(len(x.parts) if isinstance(x, Tuple) else math.inf for x in options_of(contents))


def _reconcile_new_lists(tracer: Tracer, head: State, iteration: Path) -> None:
    """Make dynamic any list that is made in one iteration and grows in the next. It has no state before the loop."""
    items_of = functools.partial(dynamic_lists.item_structure, tracer)
    for old, new in list(_changed_lists(head, iteration.state)):
        before, after = head.contents[old], iteration.state.contents[new]
        if old not in tracer.state.contents and isinstance(after, Union) and _longest(before) <= _longest(after):
            with iteration.entered(tracer), tracer.fault_set_aside(), contextlib.suppress(dynamic_lists.Unstorable):
                structure = dynamic_lists.joined(tracer, *map(items_of, (before, after)))
                if dynamic_lists.is_plain(structure) and _longest(after) > _LONGEST_NEW_LIST:
                    dynamic = dynamic_lists.converted(tracer, after, structure)
                    tracer.state.contents[new] = dynamic
