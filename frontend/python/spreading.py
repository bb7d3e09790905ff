"""Calls such as `f(*array)`, where only the run knows the number of arguments.

The callee's signature says which numbers it can take, and the call becomes a branch for each of them.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from satgrad.frontend.arrays import zero_rank
from satgrad.frontend.core import flow
from satgrad.frontend.core.known import try_to_know
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import OneShot, Static, Value
from satgrad.frontend.datamodel import iteration, iterators_in_python, objects
from satgrad.frontend.python.signatures import name_of, positional_counts
from satgrad.terms.program import stamp
from satgrad.terms.support.errors import UnsupportedError


@dataclass(frozen=True)
class _Uncounted(Value):
    source: Value


def items_of(tracer: Tracer, source: Value) -> list[Value]:
    """The arguments that a star gives, or one that `call` will replace with them."""
    source = iteration.drained(tracer, source)
    if isinstance(source, OneShot):
        source = tracer.call(Static(list), source)
    items = iteration.known_items(tracer, source)
    return [_Uncounted(source)] if items is None else items


def call(tracer: Tracer, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    place = next((k for k, arg in enumerate(args) if isinstance(arg, _Uncounted)), None)
    if place is None:
        since = stamp()
        return zero_rank.after_call(tracer, callee, args, tracer.call(callee, *args, **keywords), since)
    before, (starred, *after) = args[:place], args[place:]
    assert isinstance(starred, _Uncounted)
    if callee == Static(zip) and len(args) == 1 and not keywords:
        return tracer.call(Static(iterators_in_python.columns), starred.source)
    items = iteration.iterate(tracer, starred.source)
    try_to_know(tracer, items.length)

    def given(callee: Value, count: int) -> Value:
        spread = (items.item(tracer.build.constant(k)) for k in range(count))
        return call(tracer, callee, [*before, *spread, *after], keywords)

    def among(callee: Value, counts: Sequence[int], is_least: bool) -> Value:
        if not counts:
            message = f"{name_of(callee)}() cannot take the "
            raise tracer.throw(TypeError, message, items.length, " arguments that `*` gives")
        attempt: flow.Thunk = functools.partial(given, callee, counts[0])
        attempt = attempt if is_least else functools.partial(_refused_only_if_reached, tracer, attempt)
        others = functools.partial(among, callee, counts[1:], False)
        return flow.branch(tracer, tracer.build("eq", items.length, counts[0]), attempt, others)

    def spread_over(callee: Value) -> Value:
        callee = objects.special_method(tracer, callee, "__call__") or objects.usable(tracer, callee)
        totals = positional_counts(callee, keywords)
        if totals is None:
            cause = f"the number of arguments that `*` gives `{name_of(callee)}` is not known until the program runs"
            raise tracer.refuse(cause, "unpack them first, as in `x, y, z = point`")
        others = len(before) + sum(not isinstance(arg, _Uncounted) for arg in after)
        least = 0 if any(isinstance(arg, _Uncounted) for arg in after) else max(totals.start - others, 0)
        return among(callee, range(least, totals.stop - others), True)

    return flow.each(tracer, spread_over, callee)


def _refused_only_if_reached(tracer: Tracer, attempt: flow.Thunk) -> Value:
    """The program may never give this many arguments, so even a strict trace goes on."""
    position = tracer.build.position
    try:
        return attempt()
    except UnsupportedError as error:
        tracer.build.position = position
        raise tracer.trap(error) from None
