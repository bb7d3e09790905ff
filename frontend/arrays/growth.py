"""Finding the lists that a loop changes, and making vectors of them at both ends of a trip."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from satgrad.frontend.arrays import dynamic_lists
from satgrad.frontend.core.flow import Path
from satgrad.frontend.core.known import LONGEST_UNROLL, Unroll, try_to_know
from satgrad.frontend.core.tracer import State, Tracer
from satgrad.frontend.core.values import Cell, Compound, DynamicList, Ref, Tuple, Union, Value
from satgrad.terms.program import Region

_LONGEST_UNROLLED_LIST = 16  # Of numbers. Unrolling costs more than a vector beyond that.
_LONGEST_LATECOMER = 4


def _options(value: Value) -> list[Value]:
    return [option for _, option in value.alternatives] if isinstance(value, Union) else [value]


def _changed_lists(entry: State, end: State) -> Iterator[tuple[Cell, Cell]]:
    """The lists that stand in one place before and after a trip, but with different structures."""
    pending = [(cell, cell) for cell, value in entry.contents.items() if end.contents.get(cell, value) is not value]
    seen = set(pending)

    def follow(a: Value, b: Value) -> None:
        for x, y in ((x, y) for x in _options(a) for y in _options(b) if x is not y and x.kind == y.kind):
            if isinstance(x, Compound) and isinstance(y, Compound):
                for pair in zip(x.parts, y.parts, strict=True):
                    follow(*pair)
            elif isinstance(x, Ref) and isinstance(y, Ref) and x.cell.type is None and (x.cell, y.cell) not in seen:
                seen.add((x.cell, y.cell))
                pending.append((x.cell, y.cell))

    for old, new in pending:
        a, b = entry.contents[old], end.contents[new]
        options = [*_options(a), *_options(b)]
        # A variable has a name. It may hold a frozen list, which is no object's contents.
        if old.name is None and all(map(dynamic_lists.is_list, options)) and len({x.kind for x in options}) > 1:
            yield old, new
        else:
            follow(a, b)


def _prefer_unrolling(loop: Region, before: Value, after: Value, is_plain: bool) -> None:
    """A short loop is better unrolled: the list keeps a known length, and its items stay the objects they are."""
    if loop.control.is_constant and isinstance(before, Tuple) and isinstance(after, Tuple):
        added = loop.control.data * max(len(after.parts) - len(before.parts), 1)
        if added <= (_LONGEST_UNROLLED_LIST if is_plain else LONGEST_UNROLL):
            raise Unroll(loop)


def reconcile(tracer: Tracer, trip: Path) -> bool:
    """Give each changed list one form. Whether the loop's entry changed, so that it must be traced again."""
    loop, restarts = trip.layer.region, False
    for old, new in list(_changed_lists(tracer.state, trip.state)):
        before, after = tracer.state.contents[old], trip.state.contents[new]
        try:
            form = dynamic_lists.items_form(tracer, before)
            with trip.entered(tracer):
                form = dynamic_lists.joined(tracer, form, dynamic_lists.items_form(tracer, after))
        except dynamic_lists.Unstorable:
            try_to_know(tracer, loop.control)
            if loop.control.is_constant and loop.control.data <= LONGEST_UNROLL:
                raise Unroll(loop) from None
            continue
        _prefer_unrolling(loop, before, after, dynamic_lists.is_plain(form))
        if not (isinstance(before, DynamicList) and before.form == form):
            vector, restarts = dynamic_lists.converted(tracer, before, form), True
            tracer.state.contents[old] = vector
        elif not restarts:
            with trip.entered(tracer), tracer.fault_set_aside():
                vector = dynamic_lists.converted(tracer, after, form)
                tracer.state.contents[new] = vector
    return restarts


def _longest(contents: Value) -> float:
    return max(len(x.parts) if isinstance(x, Tuple) else math.inf for x in _options(contents))


def reconcile_latecomers(tracer: Tracer, head: State, trip: Path) -> None:
    """Likewise for a list that is born in one trip and grows in the next, and so has no form at the entry."""
    for old, new in list(_changed_lists(head, trip.state)):
        before, after = head.contents[old], trip.state.contents[new]
        if old not in tracer.state.contents and isinstance(after, Union) and _longest(before) <= _longest(after):
            with trip.entered(tracer), tracer.fault_set_aside(), contextlib.suppress(dynamic_lists.Unstorable):
                form = dynamic_lists.joined(
                    tracer, dynamic_lists.items_form(tracer, before), dynamic_lists.items_form(tracer, after)
                )
                if dynamic_lists.is_plain(form) and _longest(after) > _LONGEST_LATECOMER:
                    vector = dynamic_lists.converted(tracer, after, form)
                    tracer.state.contents[new] = vector
