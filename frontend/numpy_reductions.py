"""NumPy's reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from satgrad.frontend import arrays, iteration, scalars, views
from satgrad.frontend.arrays import Lazy
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import FUNCTIONS, METHODS, implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.numpy_creation import element_of
from satgrad.frontend.numpy_shapes import axis_from
from satgrad.frontend.numpy_ufuncs import call_ufunc, into
from satgrad.frontend.values import NONE, Native, Scalar, Static, Value
from satgrad.frontend.views import Index
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, promote


def _axes(m: Machine, axis: Value, rank: int) -> list[int]:
    if axis == NONE:
        return list(range(rank))
    axes = [axis_from(m, each, rank) for each in ([axis] if isinstance(axis, Scalar) else iteration.all_items(m, axis))]
    m.require(len(set(axes)) == len(axes), ValueError, "duplicate value in 'axis'")
    return sorted(axes)


def _flag(m: Machine, flag: Value | None) -> bool:
    return bool(flag and known_integer(m, flag, "`keepdims`"))


def _require_elements(m: Machine, source: Lazy, axes: Sequence[int], message: str) -> None:
    m.require(m.build("lt", 0, views.size_of(m.build, [source.shape[axis] for axis in axes])), ValueError, message)


def reduction(
    name: str,
    m: Machine,
    a: Value,
    axis: Value = NONE,
    *,
    dtype: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
) -> Value:
    build, source = m.build, arrays.operand(m, a)
    axes = _axes(m, axis, len(source.shape))
    element = BOOL if name.startswith("logical") else source.element
    element = element_of(m, dtype, promote(element, INT) if name in ("add", "mul") else element)
    if name in ("maximum", "minimum"):
        _require_elements(m, source, axes, f"zero-size array to reduction operation {name} which has no identity")
    lowest = {REAL: -math.inf, INT: -(2**63), BOOL: False}[element]
    highest = {REAL: math.inf, INT: 2**63 - 1, BOOL: True}[element]
    identity = {"maximum": lowest, "minimum": highest}.get(name, name in ("mul", "logical_and"))

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, total: Sequence[Node]) -> list[Node]:
            best, item = total[0], build.convert(read(index), element)
            if element is REAL and name in ("maximum", "minimum"):  # The first of equals, as with Python's `max`.
                is_better = build("lt", *((best, item) if name == "maximum" else (item, best)))
                return [build("select", build("either", is_better, build("isnan", item)), item, best)]
            return [scalars.apply(m, name, Scalar(best, False), Scalar(item, False)).node]

        return m.fold(shape, [build.convert(build.constant(identity), element)], step)[0]

    return into(m, out, arrays.reduce(m, source, axes, _flag(m, keepdims), element, fold))


def _position_of(name: str, m: Machine, a: Value, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    build, source = m.build, arrays.operand(m, a)
    axes = _axes(m, axis, len(source.shape))
    _require_elements(m, source, axes, f"attempt to get {name} of an empty sequence")

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, found: Sequence[Node]) -> list[Node]:
            (best, place), item = found, read(index)
            is_better = scalars.apply(m, "gt" if name == "argmax" else "lt", Scalar(item), Scalar(best)).node
            is_first_nan = build("both", build("ne", item, item), build("eq", best, best))
            moves = build("either", is_better, is_first_nan)
            return [build("select", moves, item, best), build("select", moves, views.ravel(build, index, shape), place)]

        return m.fold(shape, [read([build.constant(0)] * len(shape)), build.constant(0)], step)[1]

    return arrays.reduce(m, source, axes, _flag(m, keepdims), INT, fold)


_REDUCTIONS = {
    "sum": "add",
    "prod": "mul",
    "max": "maximum",
    "min": "minimum",
    "any": "logical_or",
    "all": "logical_and",
}
for _name in (*_REDUCTIONS, "argmax", "argmin"):
    _handler = (
        functools.partial(reduction, _REDUCTIONS[_name])
        if _name in _REDUCTIONS
        else functools.partial(_position_of, _name)
    )
    FUNCTIONS[getattr(np, _name)] = METHODS[np.ndarray, _name] = Native(_name, _handler)
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]


@implements(np.mean)
@method(np.ndarray, "mean")
def _mean(m: Machine, a: Value, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    source = arrays.operand(m, a)
    count = views.size_of(m.build, [source.shape[each] for each in _axes(m, axis, len(source.shape))])
    return call_ufunc(
        np.divide, m, reduction("add", m, source, axis, dtype=Static(float), keepdims=keepdims), Scalar(count)
    )
