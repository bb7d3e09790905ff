"""For `debug=True`: operations that take whole arrays at once. See Note [Finding the first NaN]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from satgrad.frontend import arrays, scalars, watches
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import Scalar, Value
from satgrad.frontend.views import Index
from satgrad.terms.program import Node


def computed(m: Machine, name: str, operands: Sequence[Value], operation: Callable[..., Value]) -> Value:
    """An operation that only reads its operands, and that makes a NaN if it gives one without being given any."""
    if not watches.is_on(m):
        return operation(*operands)
    copies = [_watched(m, operand) for operand in operands]
    result = _watched(m, operation(*copies))
    watches.require_no_new_nan(m, name, _has_no_nan(m, *copies), _has_no_nan(m, result))
    return result


def _watched(m: Machine, value: Value) -> Value:
    return arrays.elementwise(m, lambda x: Scalar(watches.watched(m, scalars.real(m, x)), False), value).settled(m)


def _has_no_nan(m: Machine, *values: Value) -> Node:
    def step(source: arrays.Lazy, index: Index, so_far: Sequence[Node]) -> list[Node]:
        entry = source.at(index, None)
        return [m.build("both", so_far[0], m.build("eq", entry, entry))]

    verdict = m.build.constant(True)
    for source in (arrays.operand(m, value) for value in values):
        [verdict] = m.fold(source.shape, [verdict], functools.partial(step, source))
    return verdict
