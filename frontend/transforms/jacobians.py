"""Jacobians, Hessians and Hessian-vector products.

A Jacobian is one call of a derivative that carries many directions at once, one for each input in forward mode or
for each output in reverse mode: see Note [Directions]. This module makes the unit vectors for it, and cuts its
results into blocks.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary.list_boundary import Listed
from satgrad.frontend.core import flow, views
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Narrow, Native, Scalar, Static, Value, Wrapped, leaves, node_of, tuple_of
from satgrad.frontend.core.views import Array, Axis, Index, of_term
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.python.signatures import Key, keyed, unkeyed
from satgrad.frontend.transforms import tangents as layout
from satgrad.frontend.transforms.linearisation import Directions, Linearisation, chosen_keys, seed_types, with_aux
from satgrad.frontend.transforms.tangents import Shaped
from satgrad.terms.program import Node
from satgrad.terms.support.registry import Transformation
from satgrad.terms.types import REAL

_FEW = 4  # With so few inputs or outputs, the other mode could not be much better.


class _Part(NamedTuple):
    """A number or an array among those of a skeleton, or one item of a long list."""

    leaf: int
    shape: Index
    item: Node | None = None


def _shapes(structure: Value) -> list[Index]:
    return [[] if isinstance(x, Scalar) else list(map(node_of, leaves(x))) for x in layout.numbers_in(structure)]


def _narrow(leaf: Value) -> Narrow:
    return leaf.narrow if isinstance(leaf, Scalar) else leaf.tag if isinstance(leaf, Shaped) else None


def _starts(tracer: Tracer, structure: Value) -> list[Node]:
    """The first direction of each leaf, and then the number of directions."""
    sizes = (views.size_of(tracer.build, shape) for shape in _shapes(structure))
    return list(itertools.accumulate(sizes, functools.partial(tracer.build, "iadd"), initial=tracer.build.constant(0)))


def _basis(tracer: Tracer, structure: Value) -> list[Node]:
    """One direction for each number of a skeleton."""
    *starts, count = _starts(tracer, structure)

    def units(start: Node, shape: Index) -> Node:
        wide = arrays.new_array(tracer, REAL, [*shape, count], "full")

        def mark(index: Index) -> None:
            direction = tracer.build("iadd", start, tracer.build.offset(shape, index))
            arrays.store(tracer, wide, [*index, direction], tracer.build.constant(1.0))

        tracer.for_each(shape, mark)
        return tracer.version(wide.cell)

    return [count, *(units(k, shape) if shape else k for k, shape in zip(starts, _shapes(structure), strict=True))]


def _by_parts(tracer: Tracer, structure: Value, make: Callable[[Tracer, _Part], Value]) -> Value:
    """A skeleton's structure, with something made of each part."""
    parts: Iterator[tuple[int, Index]] = enumerate(_shapes(structure))

    def leaf(value: Value) -> Value:
        number, shape = next(parts)
        if not isinstance(value, Listed):
            return make(tracer, _Part(number, shape))
        item = Native("item", lambda tracer, index: make(tracer, _Part(number, [], node_of(index))))
        items = tracer.call(Static(map), Static(item), tracer.call(Static(range), Scalar(shape[0])))
        return tracer.call(Static(list), items)

    return layout.mapped(tracer, structure, leaf)


def _block(tracer: Tracer, wide: Array, own: _Part, other: _Part, start: Node, directions_first: bool) -> Value:
    """The derivatives that link two parts. `own` is a part of the wide array, and `other` spans the directions from
    `start`.
    """
    build, zero, one = tracer.build, tracer.build.constant(0), tracer.build.constant(1)
    start = build("iadd", start, other.item or zero)
    shape = [*other.shape, *own.shape] if directions_first else [*own.shape, *other.shape]
    places = range(len(shape))
    own_axes = places[len(other.shape) :] if directions_first else places[: len(own.shape)]
    other_axes = [axis for axis in places if axis not in own_axes]
    if not shape or len(other_axes) > 1:
        source = arrays.operand(tracer, wide)

        def locate(index: Index) -> Index:
            direction = build("iadd", start, build.offset(other.shape, [index[axis] for axis in other_axes]))
            return [*([own.item] if own.item else (index[axis] for axis in own_axes)), direction]

        return source.gathered(shape, locate).settled(tracer)
    if tuple(shape) == wide.shape and start is zero and (not directions_first or not own.shape) and not own.item:
        return wide
    axes = [Axis(own.item, one, None)] if own.item else [Axis(zero, one, axis) for axis in own_axes]
    return wide.view(tracer, shape, [*axes, Axis(start, one, other_axes[0] if other_axes else None)], False)


def _linearised(
    tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value], reverse: bool
) -> Linearisation:
    def outputs(tracer: Tracer, result: Value, _: Mapping[Key, Value]) -> tuple[Value, Value]:
        value, aux = with_aux(tracer, result, wanted.has_aux)
        value = layout.isolated(tracer, value, {})
        layout.require_fixed(tracer, structure := layout.skeleton(tracer, value), "the result")
        return tuple_of([structure, aux]), value

    chosen = chosen_keys(tracer, function, wanted, arguments)
    purpose, basis = ("jacobian", wanted.has_aux), Directions(reverse, _basis)
    return Linearisation(tracer, function, arguments, chosen, purpose, outputs, None, basis, wanted.is_method)


def _jacobian(
    reverse: bool, tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]
) -> Value:
    linear = _linearised(tracer, function, wanted, arguments, reverse)
    if not linear.summary.returns:
        return linear.value()
    layout.require_fixed(tracer, linear.inputs, "an argument")
    inputs = linear.inputs if isinstance(wanted.by, tuple) else linear.inputs.parts[0]
    is_gradient = reverse and seed_types(linear.callee(True), of_result=True) == (REAL,)
    kept, nodes = linear.derivative(True, [tracer.build.constant(1.0)]) if is_gradient else linear.batched()
    results, aux = iteration.all_items(tracer, kept)
    if not _shapes(results):
        raise tracer.throw(TypeError, "a Jacobian needs a function that returns floats, or arrays of floats")
    if is_gradient:
        jacobian = layout.mapped(tracer, results, lambda _: layout.filled(tracer, inputs, iter(nodes)))
    else:
        *starts, count = _starts(tracer, results if reverse else inputs)
        side = inputs if reverse else results
        narrows = map(_narrow, layout.numbers_in(side))
        triples = zip(nodes, narrows, _shapes(side), strict=True)
        wide = [of_term(tracer, node, [*shape, count], narrow) for node, narrow, shape in triples]

        def block(row: _Part, tracer: Tracer, column: _Part) -> Value:
            own, other = (column, row) if reverse else (row, column)
            part = _block(tracer, wide[own.leaf], own, other, starts[other.leaf], reverse)
            # The caller should get separate arrays, and not views of one.
            return layout.isolated(tracer, part, {}) if starts[1:] or own.item or other.item else part

        jacobian = _by_parts(tracer, results, lambda _, row: _by_parts(tracer, inputs, functools.partial(block, row)))
    return tuple_of([jacobian, aux]) if wanted.has_aux else jacobian


def _cheaper_jacobian(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> Value:
    """Forward mode has a direction for each input, and reverse mode one for each output."""
    linear = _linearised(tracer, function, wanted, arguments, reverse=True)
    results = iteration.all_items(tracer, linear.shapes_only())[0]
    columns, rows = _starts(tracer, linear.inputs)[-1], _starts(tracer, results)[-1]
    is_tall = tracer.build("le", columns, rows)
    if not is_tall.is_constant and any(size.is_constant and size.value <= _FEW for size in (columns, rows)):
        is_tall = tracer.build.constant(columns.is_constant)

    def in_mode(reverse: bool) -> Value:
        jacobian = _jacobian(reverse, tracer, function, wanted, arguments)
        return jacobian if is_tall.is_constant else layout.isolated(tracer, jacobian, {})

    return flow.branch(tracer, is_tall, lambda: in_mode(False), lambda: in_mode(True), keeps_apart=False)


def _hessian(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> Value:
    return _jacobian(False, tracer, Wrapped(wanted._replace(kind="jacrev"), (function,)), wanted, arguments)


def _hvp(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> Value:
    message = "a Hessian-vector product takes the vector, and then the function's arguments"
    tracer.require(0 in arguments, TypeError, message)
    (vector, *args), keywords = unkeyed(arguments)
    arguments = keyed(args, keywords)
    chosen = chosen_keys(tracer, function, wanted, arguments)
    primals = tuple_of(arguments[key] for key in chosen) if isinstance(wanted.by, tuple) else arguments[chosen[0]]
    structure = layout.skeleton(tracer, primals)
    moving = {k: node for k, node in enumerate(layout.matched(tracer, structure, vector, "v")) if node}
    gradient = Wrapped(wanted._replace(kind="grad"), (function,))
    linear = Linearisation(tracer, gradient, arguments, chosen, ("hvp",), lambda _, x, __: (NONE, x), tuple(moving))
    return layout.filled(tracer, structure, iter(linear.derivative(False, list(moving.values()))[1]))


TRANSFORMATIONS: dict[str, Callable[..., Value]] = {
    "jacfwd": functools.partial(_jacobian, False),
    "jacrev": functools.partial(_jacobian, True),
    "jacobian": _cheaper_jacobian,
    "hessian": _hessian,
    "hvp": _hvp,
}
