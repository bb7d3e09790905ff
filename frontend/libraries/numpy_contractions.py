"""Sums of products over labelled axes: `einsum` and `tensordot`; and what the operator `@` shows to the rules.

A contraction of several factors is split into pairs where that takes fewer loops. A pair that is a product of
matrices goes to BLAS, and any other becomes a nest of loops.
"""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import views
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import FUNCTIONS, implements, intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.libraries import numpy_linalg
from satgrad.frontend.libraries.numpy_reductions import into_exactly, reduction
from satgrad.frontend.libraries.numpy_shapes import array_or_number, axes_from, viewable
from satgrad.frontend.libraries.numpy_ufuncs import call_ufunc
from satgrad.terms.program import Node
from satgrad.terms.types import INT, REAL

Labels = Sequence[Hashable]
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_MOST_OPERATIONS = 100


class _Factor(NamedTuple):
    array: Value
    labels: Labels


def _lengths(tracer: Tracer, factors: Sequence[_Factor]) -> dict[Hashable, Node]:
    """The length of each label. Its axes broadcast between factors, but must be equal within one."""
    lengths: dict[Hashable, Node] = {}
    for factor in factors:
        own: dict[Hashable, Node] = {}
        for label, length in zip(factor.labels, arrays.operand(tracer, factor.array).shape, strict=True):
            _require_aligned(tracer, own.setdefault(label, length), length)
            (lengths[label],) = arrays.broadcast_shapes(tracer, [lengths.get(label, length)], [length])
    return lengths


def _require_aligned(tracer: Tracer, length: Node, other: Node) -> None:
    message = "shapes are not aligned: one has ", length, " where the other has ", other
    tracer.require(tracer.build("eq", length, other), ValueError, *message)


def _spread(tracer: Tracer, factor: _Factor, lengths: dict[Hashable, Node]) -> Lazy:
    """A factor, broadcast so that it has an axis for each label."""
    source, labels = arrays.operand(tracer, factor.array), list(lengths)

    def locate(index: views.Index) -> views.Index:
        axes = ((index[labels.index(x)], own, lengths[x]) for x, own in zip(factor.labels, source.shape, strict=True))
        return [at if own is length else tracer.build("stretch", at, own) for at, own, length in axes]

    return source.gathered(list(lengths.values()), locate)


def _is_matrix_product(tracer: Tracer, factors: Sequence[_Factor], output: Labels) -> bool:
    if len(factors) != 2 or not all(arrays.operand(tracer, x.array).element is REAL for x in factors):
        return False
    left, right = (set(factor.labels) for factor in factors)
    are_distinct = all(len(set(factor.labels)) == len(factor.labels) for factor in factors)
    return are_distinct and left ^ right == set(output) and all((left - right, right - left, left & right))


def _as_stored(tracer: Tracer, factor: _Factor) -> _Factor:
    """The same factor, with its axes in the order of its memory if that is known."""
    array = viewable(tracer, factor.array)
    order = [axis for axis in array.tag.sources if axis is not None] if array.covers_base else range(len(array.shape))
    return _Factor(views.transposed(tracer, array, order), [factor.labels[axis] for axis in order])


def _by_matrices(tracer: Tracer, factors: Sequence[_Factor], lengths: dict[Hashable, Node], output: Labels) -> Value:
    rows, columns = ([label for label in output if label in factor.labels] for factor in factors)
    factors = [_as_stored(tracer, factor) for factor in factors]
    # The factor with more axes is likely the larger, so the sum takes its order, and it may then need no copy.
    inner = [label for label in max(factors, key=lambda factor: len(factor.labels)).labels if label not in output]

    def matrix(factor: _Factor, first: Labels, second: Labels) -> Value:
        if list(factor.labels) == [*second, *first]:
            return views.transposed(tracer, viewable(tracer, matrix(factor, second, first)), [1, 0])
        own, array = {label: lengths[label] for label in (*first, *second)}, viewable(tracer, factor.array)
        if array.shape == tuple(own[label] for label in factor.labels):
            array = views.transposed(tracer, array, [factor.labels.index(label) for label in own])
        else:
            array = arrays.materialise(tracer, _spread(tracer, factor, own))
        if len(own) == 2:
            return array
        shape = [views.size_of(tracer.build, [own[label] for label in group]) for group in (first, second)]
        return views.of_term(tracer, arrays.reshaped_term(tracer, array, shape), shape, arrays.narrow_of(array))

    product = numpy_linalg.apply(tracer, "matmul", matrix(factors[0], rows, inner), matrix(factors[1], inner, columns))
    array, labels = viewable(tracer, product), [*rows, *columns]
    if labels[2:]:
        shape = [lengths[label] for label in labels]
        array = views.of_term(tracer, arrays.reshaped_term(tracer, array, shape), shape)
    return views.transposed(tracer, array, [labels.index(label) for label in output])


def _summed(tracer: Tracer, factors: Sequence[_Factor], output: Labels) -> Value:
    """A product of matrices if it is one, and else a nest of loops with the sums innermost."""
    lengths = _lengths(tracer, factors)
    if _is_matrix_product(tracer, factors, output):
        return _by_matrices(tracer, factors, lengths, output)
    lengths = {label: lengths[label] for label in (*output, *lengths)}
    spread: list[Value] = [_spread(tracer, factor, lengths) for factor in factors]
    product = functools.reduce(functools.partial(call_ufunc, np.multiply, tracer), spread)
    axes = tuple_of(map(tracer.scalar, range(len(output), len(lengths))))
    return reduction("add", tracer, product, axes, Static(arrays.operand(tracer, product).dtype))


def _with_rows_summed(tracer: Tracer, factors: Sequence[_Factor], output: Labels) -> Sequence[_Factor]:
    """NumPy sums a contiguous row before it multiplies it by one number, which matters if that number is infinite."""
    summed = {label for factor in factors for label in factor.labels if label not in output}
    innermost = max((x.labels[-1] for x in factors if x.labels and x.labels[-1] in summed), key=str, default=None)
    for own, other in (factors, factors[::-1]):
        private, kept = summed.difference(other.labels), list(own.labels)
        if not private or arrays.operand(tracer, own.array).element is not REAL:
            continue
        while kept and kept[-1] in private:
            kept.pop()
        if not viewable(tracer, own.array).is_dense or len(set(own.labels)) < len(own.labels):
            _refuse_infinities(tracer, arrays.operand(tracer, other.array))
        elif innermost in own.labels[len(kept) :] and arrays.narrow_of(own.array) is None:
            return [_Factor(_summed(tracer, [own], kept), kept), other]
    return factors


def _refuse_infinities(tracer: Tracer, source: Lazy) -> None:
    """An infinity times a sum may be infinite where the sum of the products is NaN."""
    cause = "`einsum` multiplies a sum by an infinity, so the order of its steps decides the result"

    def check(index: views.Index) -> None:
        is_finite = tracer.build("negate", tracer.build("isinf", source.at(index, None)))
        tracer.refuse_unless(is_finite, cause, "write the sum and the product as two steps")

    if source.element is REAL:
        tracer.for_each(source.shape, check)


def _contracted(tracer: Tracer, factors: Sequence[_Factor], output: Labels) -> Value:
    """Two factors are summed first wherever that takes fewer loops than all of them do."""

    def labels_of(some: Sequence[_Factor]) -> list[Hashable]:
        return list(dict.fromkeys(label for factor in some for label in factor.labels))

    if len(factors) == 2:
        factors = _with_rows_summed(tracer, factors, output)
    pairs = list(itertools.combinations(range(len(factors)), 2)) if len(factors) > 2 else []
    for places in sorted(pairs, key=lambda places: len(labels_of([factors[k] for k in places]))):
        pair, rest = [factors[k] for k in places], [x for k, x in enumerate(factors) if k not in places]
        kept = [label for label in labels_of(pair) if label in (*output, *labels_of(rest))]
        if len(kept) < len(labels_of(pair)) < len(labels_of(factors)):
            for factor in rest:
                _refuse_infinities(tracer, arrays.operand(tracer, factor.array))
            return _contracted(tracer, [*rest, _Factor(_summed(tracer, pair, kept), kept)], output)
    return _summed(tracer, factors, output)


def _labelled(tracer: Tracer, term: str, rank: int) -> Labels:
    """The axes under `...` are numbered from the last, as they broadcast."""
    before, dots, after = term.partition("...")
    spare = rank - len(before + after)
    message = "einsum: an operand's rank does not fit its subscripts"
    tracer.require(spare >= 0 if dots else spare == 0, ValueError, message)
    return [*before, *range(-spare, 0), *after]


def _output_labels(tracer: Tracer, term: str | None, factors: Sequence[_Factor]) -> Labels:
    given = [label for factor in factors for label in factor.labels]
    spare = len({label for label in given if isinstance(label, int)})
    if term is None:
        term = "..." + "".join(sorted(x for x in given if isinstance(x, str) and given.count(x) == 1))
    output = _labelled(tracer, term, len(term.replace("...", "")) + spare)
    is_sound = len(set(output)) == len(output) and set(output) <= set(given)
    tracer.require(is_sound, ValueError, "einsum: an output subscript is repeated, or is in no input")
    return output


@implements(np.einsum)
def _einsum(tracer: Tracer, subscripts: Value, /, *operands: Value, out: Value = NONE, optimize: Value = NONE) -> Value:
    """`optimize` changes only the order of the sums, which is always chosen here."""
    if not isinstance(subscripts, Static) or not isinstance(subscripts.obj, str):
        raise tracer.refuse("`einsum` is given its subscripts as lists", 'give them as a string, such as "ij,j->i"')
    text = subscripts.obj.replace(" ", "")
    is_valid = re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text) is not None
    tracer.require(is_valid, ValueError, "einsum: invalid subscripts")
    inputs, arrow, result = text.partition("->")
    tracer.require(inputs.count(",") + 1 == len(operands), ValueError, "einsum: the subscripts are for other operands")
    factors = [
        _Factor(array := operand.settled(tracer), _labelled(tracer, term, len(arrays.operand(tracer, array).shape)))
        for term, operand in zip(inputs.split(","), operands, strict=True)
    ]
    output = _output_labels(tracer, result if arrow else None, factors)
    if len(factors) > 1 or set(output) != set(factors[0].labels):
        return into_exactly(tracer, out, _contracted(tracer, factors, output))
    lengths, (array, labels) = _lengths(tracer, factors), factors[0]
    shape, sources = [lengths[label] for label in output], [output.index(label) for label in labels]
    view = views.rearranged(tracer, viewable(tracer, array), shape, sources, keeps_order=labels == output)
    return into_exactly(tracer, out, array_or_number(tracer, view))


@implements(np.tensordot)
def _tensordot(tracer: Tracer, a: Value, b: Value, axes: Value | None = None) -> Value:
    a, b = a.settled(tracer), b.settled(tracer)
    left, right = (arrays.operand(tracer, x).shape for x in (a, b))
    if axes is None or isinstance(axes, Scalar):
        count = known_integer(tracer, axes or tracer.scalar(2), "`axes`")
        tracer.require(count <= min(len(left), len(right)), IndexError, "tensordot: too many axes")
        ours, theirs = list(range(len(left) - count, len(left))), list(range(count))
    else:
        first, second = iteration.unpacked(tracer, axes.settled(tracer), 2)
        ours, theirs = axes_from(tracer, first, len(left)), axes_from(tracer, second, len(right))
    tracer.require(len(ours) == len(theirs), ValueError, "shape-mismatch for sum")
    aligned = list(right)  # The same lengths, as the same terms, so that nothing is broadcast.
    for own, other in zip(ours, theirs, strict=True):
        _require_aligned(tracer, left[own], right[other])
        aligned[other] = left[own]
    b = array_or_number(tracer, views.with_lengths(viewable(tracer, b), aligned))
    labels = [ours[theirs.index(k)] if k in theirs else len(left) + k for k in range(len(right))]
    output = [label for label in (*range(len(left)), *labels) if label not in ours]
    return _summed(tracer, [_Factor(a, range(len(left))), _Factor(b, labels)], output)


def _is_result(tracer: Tracer, value: Value) -> bool:
    if not (isinstance(value, views.Array) and value.covers_buffer and len(value.shape) == 2):
        return False
    # Repeated squaring has exponentially many factors, and the rules would apply each of them to a vector.
    pending, count = [tracer.version(value.cell)], 0
    while pending and count <= _MOST_OPERATIONS:
        if (node := pending.pop()).operation:
            pending, count = [*pending, *node.args], count + 1
    return 0 < count <= _MOST_OPERATIONS


@intrinsic
def is_matrix_result(tracer: Tracer, matrix: Value) -> Value:
    """Whether an operation on arrays has just made this matrix or its transpose.

    Its product with a vector should then be one too, for the identities. Otherwise loops are better, as they fuse.
    """
    return tracer.scalar(_is_result(tracer, matrix))


def _as_multiple(tracer: Tracer, value: Value, other: Value) -> Value:
    """A number times a matrix as one operation, if it is the operand of another or is made from the result of one."""
    if not (isinstance(value, Lazy) and len(value.shape) == 2 and len(value.reads) == 1):
        return value
    build, ((version, matrix),) = tracer.build, value.reads
    if matrix is None or matrix.shape != value.shape or version is not tracer.version(matrix.cell):
        return value
    is_beside_matrix = isinstance(other, views.Array | Lazy) and len(other.shape) == 2
    is_double = value.dtype == arrays.operand(tracer, matrix).dtype == np.float64
    if not (is_double and (is_beside_matrix or _is_result(tracer, matrix))):
        return value
    with tracer.dry_run():
        # Whatever depends on these stands in this region, and so is not the same number for every entry.
        region = tracer.layer.region
        index = [Node("unknown", (), INT, region) for _ in value.shape]
        term, entry = value.at(index, None), build("load", version, *matrix.locate(build, index))
    factors = [x for x in term.args if x is not entry] if term.op == "mul" else []
    if len(factors) != 1 or factors[0].scope.depth >= region.depth:
        return value
    return numpy_linalg.apply(tracer, "multiple", Scalar(factors[0]), matrix)


@implements(operator.matmul)
def _product(tracer: Tracer, a: Value, b: Value, /) -> Value:
    return FUNCTIONS[np.matmul].handler(tracer, _as_multiple(tracer, a, b), _as_multiple(tracer, b, a))
