"""`f(*array)`. The run knows how many items there are, and the callee how many there can be."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from satgrad.frontend.arrays import zero_rank
from satgrad.frontend.core import flow
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.signatures import name_of, positional_counts
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import OneShot, Static, Value
from satgrad.frontend.datamodel import iteration, iterators_in_python, objects
from satgrad.terms.support.errors import UnsupportedError


@dataclass(frozen=True)
class _Uncounted(Value):
    source: Value


def items_of(m: Machine, source: Value) -> list[Value]:
    """The arguments that a star gives, or one that `call` will replace with them."""
    source = iteration.drained(m, source)
    if isinstance(source, OneShot):
        source = m.call(Static(list), source)
    items = iteration.known_items(m, source)
    return [_Uncounted(source)] if items is None else items


def call(m: Machine, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    place = next((k for k, arg in enumerate(args) if isinstance(arg, _Uncounted)), None)
    if place is None:
        return zero_rank.after_call(m, callee, args, m.context.call(m, callee, args, keywords))
    before, (starred, *after) = args[:place], args[place:]
    assert isinstance(starred, _Uncounted)
    if callee == Static(zip) and len(args) == 1 and not keywords:
        return m.context.call(m, Static(iterators_in_python.columns), [starred.source], {})
    items = iteration.iterate(m, starred.source)
    try_to_know(m, items.length)

    def given(callee: Value, count: int) -> Value:
        spread = (items.item(m.build.constant(k)) for k in range(count))
        return call(m, callee, [*before, *spread, *after], keywords)

    def among(callee: Value, counts: Sequence[int], is_least: bool) -> Value:
        if not counts:
            raise m.throw(TypeError, f"{name_of(callee)}() cannot take the ", items.length, " arguments that `*` gives")
        attempt = functools.partial(given, callee, counts[0])
        return flow.branch(
            m,
            m.build("eq", items.length, counts[0]),
            attempt if is_least else functools.partial(_refused_only_if_reached, m, attempt),
            functools.partial(among, callee, counts[1:], False),
        )

    def spread_over(callee: Value) -> Value:
        callee = objects.special_method(m, callee, "__call__") or objects.usable(m, callee)
        totals = positional_counts(callee, keywords)
        if totals is None:
            cause = f"the number of arguments that `*` gives `{name_of(callee)}` is not known until the program runs"
            raise m.refuse(cause, "unpack them first, as in `x, y, z = point`")
        others = len(before) + sum(not isinstance(arg, _Uncounted) for arg in after)
        least = 0 if any(isinstance(arg, _Uncounted) for arg in after) else max(totals.start - others, 0)
        return among(callee, range(least, totals.stop - others), True)

    return flow.each(m, spread_over, callee)


def _refused_only_if_reached(m: Machine, attempt: flow.Thunk) -> Value:
    """An item may make no sense as an optional argument, and the program may never give that many."""
    layer, state, position = m.layer, m.state.copy(), m.build.position
    try:
        return attempt()
    except UnsupportedError as error:
        m.layer, m.state, m.build.position = layer, state, error.position or position
        m.refuse_unless(m.build.constant(False), error.cause, error.remedy)
        raise
