"""`vmap`, as a loop over the batch axis whose results are stacked.

The function is first called for its result's shapes alone, so that the stacked arrays can be allocated before the
loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, DynamicList, Record, Scalar, Tuple, Union, Value, entries_of, tuple_of
from satgrad.frontend.core.views import Array, Axis
from satgrad.frontend.datamodel import objects
from satgrad.frontend.python import handlers
from satgrad.frontend.python.signatures import Key, call_with, name_of, unkeyed
from satgrad.frontend.python.summaries import Body, Call
from satgrad.frontend.transforms import tangents
from satgrad.terms.program import Node
from satgrad.terms.support.registry import Axes, Transformation


def _along(tracer: Tracer, value: Value, axes: Axes, path: str, change: Callable[[Value, int, str], Value]) -> Value:
    """A value with each number or array changed, unless its axis is None."""
    if axes is None:
        if path.startswith("result"):
            cause = "`vmap` stacks every result, so `out_axes` cannot hold None"
            raise tracer.refuse(cause, "compute that result outside")
        return value
    contents = tracer.contents(objects.usable(tracer, value))
    if isinstance(contents, Union | DynamicList):
        cause = (
            "is a long or growing list" if isinstance(contents, DynamicList) else "has no one structure on all paths"
        )
        cause = f"{path} {cause}, so `vmap` cannot give it a batch axis"
        raise tracer.refuse(cause, "make it an array, with `np.array`")
    items = entries_of(contents)
    each = dict.fromkeys(items, axes) if isinstance(axes, int) else dict(axes)
    if each.keys() != items.keys():
        raise tracer.throw(ValueError, f"vmap has axes for the entries {list(each)} of {path}, which has {list(items)}")
    if not isinstance(contents, Tuple | Record):
        return change(value, axes, path) if isinstance(value, Scalar | Array) and isinstance(axes, int) else value
    changed = contents.with_parts(_along(tracer, x, each[key], f"{path}[{key!r}]", change) for key, x in items.items())
    if changed == contents:
        return value
    return changed if contents is value else tracer.new_object(objects.class_of(value), changed)


def _axis(tracer: Tracer, axis: int, rank: int, path: str) -> int:
    remedy = "; give None for what is not batched"
    tracer.require(-rank <= axis < rank, ValueError, f"vmap needs axis {axis} of {path}, which has {rank} axes{remedy}")
    return axis % rank


def _slice(tracer: Tracer, array: Array, axis: int, index: Node) -> Array:
    zero, one = tracer.build.constant(0), tracer.build.constant(1)
    axes = [Axis(index, one, None) if k == axis else Axis(zero, one, k - (k > axis)) for k in range(len(array.shape))]
    return array.view(tracer, [*array.shape[:axis], *array.shape[axis + 1 :]], axes, array.is_dense and not axis)


def vmap(tracer: Tracer, function: Value, wanted: Transformation, arguments: dict[Key, Value]) -> Value:
    (in_axes, out_axes), sizes = wanted.axes, dict[str, Node]()
    args, keywords = unkeyed(arguments)
    positional, named = tuple_of(args), Record.of(dict, keywords)

    def each_argument(change: Callable[[Value, int, str], Value]) -> list[Value]:
        changed = _along(tracer, positional, in_axes, "args", change), _along(tracer, named, 0, "keywords", change)
        return [value for group in changed for value in entries_of(group).values()]

    def measure(value: Value, axis: int, path: str) -> Value:
        shape = arrays.operand(tracer, value).shape
        sizes[path] = shape[_axis(tracer, axis, len(shape), path)]
        return value

    each_argument(measure)
    tracer.require(bool(sizes), ValueError, "vmap needs at least one array with a batch axis")
    first, size = next(iter(sizes.items()))
    for path, length in sizes.items():
        message = f"the batch axis of {path} has length ", length, f", but that of {first} has length ", size
        tracer.require(tracer.build("eq", length, size), ValueError, *message)

    def body(tracer: Tracer, values: Sequence[Value]) -> Value:
        result = call_with(tracer, values[0], dict(zip(arguments, values[1:], strict=True)))
        return tangents.isolated(tracer, result.settled(tracer), {})

    def values_at(index: Node) -> list[Value]:
        def item(value: Value, axis: int, _: str) -> Value:
            assert isinstance(value, Array)
            view = _slice(tracer, value, axis % len(value.shape), index)
            return view if view.shape else arrays.load(tracer, view, ())

        return [function, *each_argument(item)]

    def result_at(index: Node, is_shape_only: bool = False) -> Value:
        def run(tracer: Tracer, key: object, name: str, body: Body, values: Sequence[Value]) -> Value:
            call = Call(tracer, values)
            return call.run(call.summary(key, name, body), is_shape_only=is_shape_only)

        key, fault = ("vmap", tuple(arguments)), tracer.state.contents[tracer.pending] if tracer.pending else NONE
        try:
            return handlers.call_catching(tracer, key, name_of(function), body, values_at(index), run)
        finally:
            if is_shape_only and tracer.pending:
                tracer.state.contents[tracer.pending] = fault

    stacks: dict[str, Array] = {}

    def allocate(value: Value, axis: int, path: str) -> Value:
        source = arrays.operand(tracer, value)
        shape = [tracer.build("imax", length, 0) for length in source.shape]
        shape.insert(_axis(tracer, axis, len(shape) + 1, path), size)
        stacks[path] = arrays.new_array(tracer, source.element, shape, narrow=source.narrow)
        return stacks[path]

    def fill_slice(index: Node) -> None:
        def store(value: Value, axis: int, path: str) -> Value:
            target = _slice(tracer, stacks[path], axis % len(stacks[path].shape), index)
            source = arrays.operand(tracer, value)
            arrays.require_shape(tracer, source.shape, target.shape, f"vmap cannot stack {path}: its shape varies")
            tracer.for_each(source.shape, lambda at: arrays.store(tracer, target, at, source.at(at, None)))
            return value

        _along(tracer, result_at(index), out_axes, "result", store)

    try:
        example = result_at(tracer.build.constant(0), is_shape_only=True)
    except Thrown:  # Every slice raises, so the first is the only one to run.
        return result_at(tracer.build.constant(0))
    stacked = _along(tracer, example, out_axes, "result", allocate)
    flow.repeat(tracer, size, fill_slice)
    return stacked
