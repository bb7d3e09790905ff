"""The checks for NaN that `debug=True` adds to operations that take whole arrays, such as `solve` and `softmax`.

These may make and drop NaNs internally, so only their operands and results are checked. See Note [Finding the first
NaN].
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import watches
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Tuple, Value
from satgrad.frontend.core.views import Index
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


def computed(tracer: Tracer, name: str, operands: Sequence[Value], operation: Callable[..., Value]) -> Value:
    """Carry out an operation that only reads its operands. With `debug=True`, it raises if it makes a new NaN."""
    if not tracer.is_watched:
        return operation(*operands)
    given, results = list[Value](), list[Value]()
    copies = [_watched(tracer, operand, given) for operand in operands]
    tracer.is_watched = False
    try:
        result = _watched(tracer, operation(*copies), results)
    finally:
        tracer.is_watched = True
    watches.require_no_new_nan(tracer, name, _has_no_nan(tracer, *given), _has_no_nan(tracer, *results))
    return result


def _watched(tracer: Tracer, value: Value, found: list[Value]) -> Value:
    """A copy whose reals have been through a watch. Each number or array of them is added to `found`."""
    if isinstance(value, Tuple):
        return value.with_parts([_watched(tracer, part, found) for part in value.parts])
    if not arrays.is_numeric(value) or arrays.operand(tracer, value).element is not REAL:
        return value
    copy = arrays.elementwise(tracer, lambda x: x.with_node(watches.watched(tracer, x.node)), value)
    found.append(copy.settled(tracer))
    return found[-1]


def _has_no_nan(tracer: Tracer, *values: Value) -> Node:
    def step(source: arrays.Lazy, index: Index, so_far: Sequence[Node]) -> list[Node]:
        entry = source.at(index, None)
        return [tracer.build("both", so_far[0], tracer.build("eq", entry, entry))]

    verdict = tracer.build.constant(True)
    for source in (arrays.operand(tracer, value) for value in values):
        [verdict] = tracer.fold(source.shape, [verdict], functools.partial(step, source))
    return verdict
