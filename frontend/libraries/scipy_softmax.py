"""`logsumexp`, `softmax` and `log_softmax`, in two passes over their operand and with no temporary.

Note [The leading term]
Taking the largest term from all the others keeps `exp` from overflowing, and held constant it needs no
derivative. But where that term outweighs the rest together, its share p rounds to 1, and the slopes
1 - p and p (1 - p) to 0. So there the shift moves with the term, whose own exponent is then a constant 0:
the same function, whose derivatives are sums of small numbers rather than differences of large ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from satgrad.frontend.arrays import array_watches, arrays
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import scalars, views
from satgrad.frontend.core.known import known_flag
from satgrad.frontend.core.library import implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Value, tuple_of
from satgrad.frontend.core.views import Index
from satgrad.frontend.libraries.numpy_shapes import axes_from
from satgrad.terms.program import Node
from satgrad.terms.types import REAL

Reader = Callable[[Index], Node]


class _Exponentials:
    """The sum of the exponentials of some terms, as exp(shift + drift) * (1 + excess)."""

    def __init__(self, tracer: Tracer, shape: Index, read: Reader) -> None:
        self._build, self._shape, self._read = tracer.build, shape, read
        build, zero = tracer.build, tracer.build.constant(0.0)
        self.largest, self._place = _largest(tracer, shape, read)
        self.shift = build("select", build("isfinite", self.largest), self.largest, zero)

        def step(index: Index, sums: Sequence[Node]) -> list[Node]:
            exponent, leads = build("sub", read(index), self.shift), self._leads(index)
            parts = build("select", leads, exponent, zero), build("select", leads, zero, build("exp", exponent))
            return [build("add", total, part) for total, part in zip(sums, parts, strict=True)]

        lead, rest = tracer.fold(shape, [zero, zero], step)
        lead = self.lead = build("select", build("lt", 0, views.size_of(build, shape)), lead, -math.inf)
        outweighs = build("both", build("lt", rest, 1.0), build("isfinite", lead))
        self.drift, self._own = build("select", outweighs, lead, zero), build("select", outweighs, zero, lead)
        rest = build("mul", rest, build("exp", build("neg", self.drift)))
        self.excess = build("add", rest, build("sub", build("exp", self._own), 1.0))

    def _leads(self, index: Index) -> Node:
        return self._build("eq", self._build.offset(self._shape, index), self._place)

    def exponent(self, index: Index) -> Node:
        """A term, less the shift and the drift."""
        build = self._build
        lowered = build("sub", build("sub", self._read(index), self.shift), self.drift)
        return build("select", self._leads(index), self._own, lowered)


def _largest(tracer: Tracer, shape: Index, read: Reader) -> Sequence[Node]:
    """The first of the largest terms, held constant, and its place."""
    build = tracer.build

    def step(index: Index, best: Sequence[Node]) -> list[Node]:
        own = build("stop_gradient", read(index)), build.offset(shape, index)
        return [build("select", build("lt", best[0], own[0]), new, old) for new, old in zip(own, best, strict=True)]

    return tracer.fold(shape, [build.constant(-math.inf), build.constant(0)], step)


def _reals(tracer: Tracer, a: Value) -> Lazy:
    return arrays.operand(tracer, arrays.elementwise(tracer, lambda x: Scalar(scalars.real(tracer, x), False), a))


def _placed(axes: Sequence[int], outer: Index, inner: Index) -> list[Node]:
    """An index that is `inner` along the axes, and `outer` along the others."""
    along = dict(zip(axes, inner, strict=True))
    return [along.get(axis, position) for axis, position in enumerate(outer)]


@implements("scipy.special.logsumexp")
def _logsumexp(
    tracer: Tracer,
    a: Value,
    axis: Value = NONE,
    b: Value = NONE,
    keepdims: Value | None = None,
    return_sign: Value | None = None,
) -> Value:
    build = tracer.build
    keeps = known_flag(tracer, keepdims, "keepdims")
    is_signed = known_flag(tracer, return_sign, "return_sign")
    terms, weights = _reals(tracer, a), _reals(tracer, tracer.scalar(1.0) if b == NONE else b)
    shape = arrays.broadcast_shapes(tracer, terms.shape, weights.shape) or (build.constant(1),)
    terms, weights = arrays.stretched(tracer, terms, shape), arrays.stretched(tracer, weights, shape)
    axes = sorted(axes_from(tracer, axis, len(shape)))

    def reduced(fold: Callable[[Index, Reader], Node], source: Value) -> Value:
        return arrays.reduce(tracer, arrays.operand(tracer, source), axes, keeps, REAL, fold)

    def plain(shape: Index, read: Reader) -> Node:
        sums = _Exponentials(tracer, shape, read)
        total = build("add", build("add", sums.drift, build("log1p", sums.excess)), sums.shift)
        return build("select", build("eq", total, math.inf), sums.lead, total)  # Or its slope would be inf / inf.

    if b == NONE and not is_signed:
        return array_watches.computed(tracer, "logsumexp", [terms], functools.partial(reduced, plain))

    rows = [build.constant(1) if each in axes else length for each, length in enumerate(shape)]

    def weighted(finish: Callable[[Node, Node], Node], outer: Index, _: object) -> Node:
        term, weight = (lambda inner, x=x: x.at(_placed(axes, outer, inner), None) for x in (terms, weights))
        return finish(*_weighted_sum(tracer, [shape[each] for each in axes], term, weight))

    def each_row(finish: Callable[[Node, Node], Node]) -> Value:
        source = Lazy(tuple(rows), REAL, functools.partial(weighted, finish))
        return reduced(lambda ones, read: read([build.constant(0)] * len(ones)), source)

    size = each_row(lambda shift, total: build("add", build("log", build("abs", total) if is_signed else total), shift))
    return tuple_of([size, each_row(lambda _, total: build("sign", total))]) if is_signed else size


def _weighted_sum(tracer: Tracer, shape: Index, term: Reader, weight: Reader) -> tuple[Node, Node]:
    """The sum as exp(shift) * total. A term with no weight adds nothing, even if it is infinite or NaN."""
    build = tracer.build
    largest, _ = _largest(tracer, shape, lambda i: build("select", build("eq", weight(i), 0.0), -math.inf, term(i)))
    shift = build("select", build("isfinite", largest), largest, 0.0)

    def step(index: Index, total: Sequence[Node]) -> list[Node]:
        return [build("add", total[0], build("chain", weight(index), build("exp", build("sub", term(index), shift))))]

    return shift, tracer.fold(shape, [build.constant(0.0)], step)[0]


def _normalised(
    tracer: Tracer, x: Value, axis: Value, scaler: Callable[[_Exponentials], Callable[[Node], Node]]
) -> Value:
    """`scaler` does the work that a row shares, and gives the function from an exponent to its result."""
    build = tracer.build
    terms = _reals(tracer, x)
    axes = sorted(axes_from(tracer, axis, len(terms.shape)))
    row = [terms.shape[each] for each in axes]
    if not terms.shape:
        sums = _Exponentials(tracer, row, lambda _: terms.at((), None))
        return Scalar(scaler(sums)(sums.exponent(())), python=False)
    message = "zero-size array to reduction operation maximum which has no identity"
    tracer.require(build("lt", 0, views.size_of(build, row)), ValueError, message)
    result = arrays.new_array(tracer, REAL, terms.shape, dense=terms.is_dense)

    def fill(outer: Index) -> None:
        sums = _Exponentials(tracer, row, lambda inner: terms.at(_placed(axes, outer, inner), None))
        scaled = scaler(sums)
        tracer.for_each(row, lambda i: arrays.store(tracer, result, _placed(axes, outer, i), scaled(sums.exponent(i))))

    tracer.for_each([build.constant(1) if each in axes else length for each, length in enumerate(terms.shape)], fill)
    return result


@implements("scipy.special.softmax")
def _softmax(tracer: Tracer, x: Value, axis: Value = NONE) -> Value:
    build = tracer.build

    def scaler(sums: _Exponentials) -> Callable[[Node], Node]:
        is_finite = build("isfinite", sums.largest)
        scale = build("select", is_finite, build("div", 1.0, build("add", 1.0, sums.excess)), math.nan)
        return lambda exponent: build("mul", build("exp", exponent), scale)

    return array_watches.computed(tracer, "softmax", [x], lambda given: _normalised(tracer, given, axis, scaler))


@implements("scipy.special.log_softmax")
def _log_softmax(tracer: Tracer, x: Value, axis: Value = NONE) -> Value:
    def scaler(sums: _Exponentials) -> Callable[[Node], Node]:
        return lambda exponent: tracer.build("sub", exponent, tracer.build("log1p", sums.excess))

    return array_watches.computed(tracer, "log_softmax", [x], lambda given: _normalised(tracer, given, axis, scaler))
