"""NumPy's reductions: `sum`, `prod`, `max`, `min`, `any`, `all`, `mean`, `argmax` and `argmin`.

Each is a loop that carries its running result. The operand is read lazily, so `np.sum(a * b)` makes no temporary.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import scalars, views, watches
from satgrad.frontend.core.known import known_flag, known_integer
from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Value
from satgrad.frontend.core.views import Index
from satgrad.frontend.datamodel.python_functions import number
from satgrad.frontend.libraries.numpy_creation import element_of, is_bool
from satgrad.frontend.libraries.numpy_shapes import axes_from
from satgrad.frontend.libraries.numpy_ufuncs import call_ufunc, into
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, promote


def _axes(tracer: Tracer, axis: Value, rank: int) -> list[int]:
    tracer.require(not is_bool(axis), TypeError, "an axis must be an integer, not a bool")
    if not rank and isinstance(axis, Scalar) and known_integer(tracer, axis, "an axis") in (0, -1):
        return []  # NumPy lets a number pass for a vector here.
    return sorted(axes_from(tracer, axis, rank))


def _require_elements(tracer: Tracer, source: Lazy, axes: Sequence[int], message: str) -> None:
    build = tracer.build
    tracer.require(build("lt", 0, views.size_of(build, [source.shape[axis] for axis in axes])), ValueError, message)


def _masked(tracer: Tracer, source: Lazy, where: Value, otherwise: Node) -> Lazy:
    mask = arrays.operand(tracer, where)
    tracer.require(mask.dtype.kind == "b", TypeError, "`where` must hold truth values")
    tracer.require(len(mask.shape) <= len(source.shape), ValueError, "`where` has more dimensions than the array")

    def choose(is_kept: Scalar, item: Scalar) -> Scalar:
        return Scalar(tracer.build("select", is_kept.node, tracer.build.convert(item.node, otherwise.type), otherwise))

    return arrays.operand(tracer, arrays.elementwise(tracer, choose, arrays.fitted(tracer, mask, source.shape), source))


def _sum_of_rows(tracer: Tracer, source: Lazy, axes: Sequence[int], keepdims: bool, start: Node) -> Value:
    """A sum that keeps the last axis, taken in the order of memory."""
    build, kept = tracer.build, [k for k in range(len(source.shape)) if keepdims or k not in axes]
    totals = arrays.new_array(tracer, REAL, [build.constant(1) if k in axes else source.shape[k] for k in kept])
    arrays.assign(tracer, totals, Scalar(start))

    def add(index: Index) -> None:
        place, item = [build.constant(0) if k in axes else index[k] for k in kept], source.at(index, None)
        terms = arrays.load(tracer, totals, place).node, build.convert(item, REAL)
        arrays.store(tracer, totals, place, watches.computed(tracer, "add", terms))

    tracer.for_each(source.shape, add)
    return totals


def reduction(
    name: str,
    tracer: Tracer,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
    initial: Value = NONE,
    where: Value | None = None,
) -> Value:
    build, source = tracer.build, arrays.whole_operand(tracer, a)
    axes = _axes(tracer, axis, len(source.shape))
    element = BOOL if name.startswith("logical") else source.element
    element = element_of(tracer, dtype, promote(element, INT) if name in ("add", "mul") else element)
    if name in ("maximum", "minimum") and initial == NONE:
        tracer.require(where is None, ValueError, f"reduction operation {name} needs `initial` to use a `where` mask")
        _require_elements(tracer, source, axes, f"zero-size array to reduction operation {name} which has no identity")
    lowest = {REAL: -math.inf, INT: -(2**63), BOOL: False}[element]
    highest = {REAL: math.inf, INT: 2**63 - 1, BOOL: True}[element]
    neutral = {"maximum": lowest, "minimum": highest}.get(name, name in ("mul", "logical_and"))
    identity = build.convert(build.constant(neutral), element)
    start = identity if initial == NONE else build.convert(number(tracer, initial, "`initial`").node, element)
    source = source if where is None else _masked(tracer, source, where, identity)

    if name == "add" and element is REAL and source.is_dense and axes and axes[-1] < len(source.shape) - 1:
        return into_exactly(
            tracer, out, _sum_of_rows(tracer, source, axes, known_flag(tracer, keepdims, "keepdims"), start)
        )

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, total: Sequence[Node]) -> list[Node]:
            best, item = total[0], build.convert(read(index), element)
            if element is REAL and name in ("maximum", "minimum"):  # The first of equals, as with Python's `max`.
                is_better = build("lt", *((best, item) if name == "maximum" else (item, best)))
                return [build("select", build("either", is_better, build("isnan", item)), item, best)]
            return [scalars.apply(tracer, name, Scalar(best, False), Scalar(item, False)).node]

        return tracer.fold(shape, [start], step)[0]

    return into_exactly(
        tracer, out, arrays.reduce(tracer, source, axes, known_flag(tracer, keepdims, "keepdims"), element, fold)
    )


def into_exactly(tracer: Tracer, out: Value, result: Value) -> Value:
    """An `out=` that the result is not broadcast to."""
    if isinstance(out, views.Array):
        shape = arrays.operand(tracer, result).shape
        arrays.require_shape(tracer, shape, out.shape, "the output array has the wrong shape")
    return into(tracer, out, result)


def _extreme(
    name: str,
    tracer: Tracer,
    a: Value,
    axis: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
    initial: Value = NONE,
    where: Value | None = None,
) -> Value:
    return reduction(name, tracer, a, axis, NONE, out, keepdims, initial, where)


def _logical(
    name: str,
    tracer: Tracer,
    a: Value,
    axis: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
    *,
    where: Value | None = None,
) -> Value:
    return reduction(name, tracer, a, axis, NONE, out, keepdims, NONE, where)


def _position_of(
    name: str, tracer: Tracer, a: Value, axis: Value = NONE, out: Value = NONE, *, keepdims: Value | None = None
) -> Value:
    build, source = tracer.build, arrays.operand(tracer, a)
    tracer.require(axis == NONE or isinstance(axis, Scalar), TypeError, "`axis` must be an integer or None")
    axes = _axes(tracer, axis, len(source.shape))
    _require_elements(tracer, source, axes, f"attempt to get {name} of an empty sequence")

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, found: Sequence[Node]) -> list[Node]:
            (best, place), item = found, read(index)
            is_better = scalars.apply(tracer, "gt" if name == "argmax" else "lt", Scalar(item), Scalar(best)).node
            is_first_nan = build("both", build("ne", item, item), build("eq", best, best))
            moves = build("either", is_better, is_first_nan)
            return [build("select", moves, item, best), build("select", moves, build.offset(shape, index), place)]

        return tracer.fold(shape, [read([build.constant(0)] * len(shape)), build.constant(0)], step)[1]

    return into_exactly(
        tracer, out, arrays.reduce(tracer, source, axes, known_flag(tracer, keepdims, "keepdims"), INT, fold)
    )


_HANDLERS = {
    "sum": functools.partial(reduction, "add"),
    "prod": functools.partial(reduction, "mul"),
    "max": functools.partial(_extreme, "maximum"),
    "min": functools.partial(_extreme, "minimum"),
    "any": functools.partial(_logical, "logical_or"),
    "all": functools.partial(_logical, "logical_and"),
    "argmax": functools.partial(_position_of, "argmax"),
    "argmin": functools.partial(_position_of, "argmin"),
}
for _name, _handler in _HANDLERS.items():
    implements(getattr(np, _name))(method(np.ndarray, _name)(_handler))
implements(np.amax)(_HANDLERS["max"])
implements(np.amin)(_HANDLERS["min"])


@implements(np.mean)
@method(np.ndarray, "mean")
def _mean(
    tracer: Tracer,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
    *,
    where: Value | None = None,
) -> Value:
    source = arrays.operand(tracer, a)
    lengths = [source.shape[each] for each in axes_from(tracer, axis, len(source.shape))]
    dtype = Static(float) if dtype == NONE and source.dtype.kind != "f" else dtype
    total = reduction("add", tracer, source, axis, dtype, NONE, keepdims, NONE, where)
    count: Value = Scalar(views.size_of(tracer.build, lengths))
    if where is not None:
        mask = arrays.fitted(tracer, arrays.operand(tracer, where), source.shape)
        count = reduction("add", tracer, mask, axis, keepdims=keepdims)
    mean, dtype = call_ufunc(np.divide, tracer, total, count), Static(arrays.operand(tracer, total).dtype)
    return into_exactly(tracer, out, tracer.call(Static(np.asarray), mean, dtype))


@implements(np.count_nonzero)
def _count_nonzero(tracer: Tracer, a: Value, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    return reduction("add", tracer, call_ufunc(np.not_equal, tracer, a, tracer.scalar(0)), axis, keepdims=keepdims)
