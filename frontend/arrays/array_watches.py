"""For `debug=True`: operations that take whole arrays at once. See Note [Finding the first NaN]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import watches
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import Scalar, Tuple, Value
from satgrad.frontend.core.views import Index
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def computed(m: Machine, name: str, operands: Sequence[Value], operation: Callable[..., Value]) -> Value:
    """An operation that only reads its operands. It makes a NaN if it gives one without being given any."""
    if not m.is_watched:
        return operation(*operands)
    given, results = list[Value](), list[Value]()
    copies = [_watched(m, operand, given) for operand in operands]
    m.is_watched = False
    try:
        result = _watched(m, operation(*copies), results)
    finally:
        m.is_watched = True
    watches.require_no_new_nan(m, name, _has_no_nan(m, *given), _has_no_nan(m, *results))
    return result


def _watched(m: Machine, value: Value, found: list[Value]) -> Value:
    """A copy whose reals have been through a watch. Each number or array of them is added to `found`."""
    if isinstance(value, Tuple):
        return value.with_parts([_watched(m, part, found) for part in value.parts])
    if not (isinstance(value, Scalar) or arrays.is_array(value)) or arrays.operand(m, value).element is not REAL:
        return value
    found.append(arrays.elementwise(m, lambda x: x.with_node(watches.watched(m, x.node)), value).settled(m))
    return found[-1]


def _has_no_nan(m: Machine, *values: Value) -> Node:
    def step(source: arrays.Lazy, index: Index, so_far: Sequence[Node]) -> list[Node]:
        entry = source.at(index, None)
        return [m.build("both", so_far[0], m.build("eq", entry, entry))]

    verdict = m.build.constant(True)
    for source in (arrays.operand(m, value) for value in values):
        [verdict] = m.fold(source.shape, [verdict], functools.partial(step, source))
    return verdict
