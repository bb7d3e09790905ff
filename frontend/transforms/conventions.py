"""Calls under another calling convention: with `out=`, with one flat vector for a structured argument, or from C.

The two conventions are written as types, and the rules of `reabstraction.rules` answer with the steps that convert
one to the other. This module carries those steps out on traced values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from satgrad.frontend.arrays import arrays, indexing
from satgrad.frontend.core import flow, views
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import natives
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Cell,
    Convention,
    DynamicList,
    Hole,
    Reabstracted,
    Record,
    Ref,
    Scalar,
    Tuple,
    Union,
    Value,
    Wrapped,
    entries_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration
from satgrad.frontend.python.signatures import parameters_of
from satgrad.frontend.transforms import tangents
from satgrad.terms.program import Node
from satgrad.terms.support.registry import Transformation
from satgrad.terms.trees import Tree
from satgrad.terms.types import REAL


def _passed(place: str = "by_value", ownership: str = "borrowed") -> Tree:
    return "passed_as", (ownership,), (place,)


def _gradient_layout(function: Value, place: str) -> Tree:
    """The convention of a result in which the gradient by the first argument lies in that place."""
    while isinstance(function, Reabstracted) or (isinstance(function, Wrapped) and function.tag.kind == "jit"):
        function = function.parts[0]
    if not isinstance(function, Wrapped) or function.tag.kind not in ("grad", "value_and_grad"):
        return _passed()
    wanted: Transformation = function.tag
    by, first = wanted.by, (0, *(p.name for p in parameters_of(function)[:1]))
    entries = [_passed(place if key in first else "by_value") for key in (by if isinstance(by, tuple) else (by,))]
    gradient = ("each", entries) if isinstance(by, tuple) else entries[0]
    if wanted.kind == "value_and_grad":
        return "each", [_passed(), gradient]
    return ("each", [gradient, _passed()]) if wanted.has_aux else gradient


def _thunk(function: Value, count: int, examples: dict[str, Value]) -> Tree:
    if not isinstance(function, Reabstracted):
        examples["callee"] = function
        return "argument", count
    convention, (inner, example) = function.tag.name, function.parts
    before, after = [_passed()] * count, [_passed()] * count
    returns_by_address = convention == "out" or function.tag.returns_by_address
    results = _passed(), _passed("by_address" if returns_by_address else "by_value")
    if convention in examples:
        raise TypeError(f"`{convention}=` is applied twice to one function")
    examples[convention] = example
    if convention == "flat" and count:
        before[0], after[0] = _passed(ownership="owned"), _passed("flattened")
        results = _gradient_layout(inner, "by_value"), _gradient_layout(inner, "flattened")
    for index in function.tag.by_address:
        before[index], after[index] = _passed(ownership="owned"), _passed("by_address")
    return "converted", ("arrow", before, results[0]), ("arrow", after, results[1]), _thunk(inner, count, examples)


def call_reabstracted(
    tracer: Tracer, function: Reabstracted, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    details, keywords = dict[str, Value](), dict(keywords)
    question = "called", _thunk(function, len(args), details), [("argument", index) for index in range(len(args))]
    if "out" in details or function.tag.returns_by_address:
        tracer.require("out" in keywords, TypeError, "this function needs `out=`: the arrays for its results")
        details["out"] = keywords.pop("out")
    done: dict[str, Value] = {}

    def value(tree: Tree) -> Value:
        if repr(tree) not in done:
            done[repr(tree)] = step(*tree).settled(tracer)
        return done[repr(tree)]

    def step(name: str, operand: Any, detail: Any = None) -> Value:
        match name:
            case "argument":
                return args[int(operand)]
            case "invoked":
                return tracer.call(details["callee"], *list(map(value, detail)), **keywords)
            case "piece":
                return iteration.all_items(tracer, value(operand))[int(detail)]
            case "assembled":
                return tuple_of(map(value, detail))
            case "copied":
                return tangents.isolated(tracer, value(operand), {})
            case "fetched":
                return _fetched(tracer, value(operand), details["c"])
            case "spilled":
                return _written_into(tracer, details["out"], tangents.isolated(tracer, value(operand), {}), "out")
            case "ravelled":
                return ravel(tracer, value(operand))
        return unravel(tracer, details["flat"], value(operand))

    return value(tracer.context.ask(question))


def _fetched(tracer: Tracer, pointer: Value, is_vector: Value) -> Value:
    assert isinstance(pointer, Array)
    return pointer if is_vector != NONE else indexing.get_item(tracer, pointer, tracer.scalar(0))


def _written_into(tracer: Tracer, buffers: Value, result: Value, path: str) -> Value:
    """Store a result in the caller's arrays. Where there is None, it is returned as usual."""
    targets, contents = tracer.contents(buffers), tracer.contents(result)
    if isinstance(result, Union):
        return flow.each(tracer, lambda option: _written_into(tracer, buffers, option, path), result)
    if buffers == NONE:
        return result
    if isinstance(targets, Array) and isinstance(contents, Array | Scalar):
        source = arrays.operand(tracer, contents)
        shape = source.shape or [tracer.build.constant(1)] * len(targets.shape)
        tangents.require_same_shape(tracer, targets.shape, shape, path)
        return arrays.write_result(tracer, targets, source)
    if isinstance(targets, Scalar) and isinstance(contents, Scalar):
        return result  # A number cannot be written into.
    if isinstance(contents, Tuple) and not isinstance(targets, Tuple) and isinstance(targets, Array):
        arrays_at = [k for k, part in enumerate(contents.parts) if isinstance(part, Array)]
        if len(arrays_at) == 1:  # One array serves a result that holds just one, such as (value, gradient).
            targets = tuple_of(targets if k in arrays_at else NONE for k in range(len(contents.parts)))
    items, places = entries_of(contents), entries_of(targets)
    is_alike = isinstance(targets, Tuple | Record) and items.keys() == places.keys()
    if not (isinstance(contents, Tuple | Record) and is_alike):
        message = f"{path} must have the structure of the result, with arrays or None as its leaves"
        raise tracer.throw(TypeError, message)
    return contents.with_parts(_written_into(tracer, places[key], x, f"{path}[{key!r}]") for key, x in items.items())


def _stretches(tracer: Tracer, leaves: Sequence[Value]) -> tuple[list[Node], Node]:
    """Where each leaf starts in the vector, and the vector's length."""
    starts = [tracer.build.constant(0)]
    for leaf in leaves:
        starts.append(tracer.build("iadd", starts[-1], views.size_of(tracer.build, arrays.operand(tracer, leaf).shape)))
    return starts, starts[-1]


def _window(tracer: Tracer, vector: Array, start: Node, like: Value) -> Array:
    shape = arrays.operand(tracer, like).shape
    axis = views.Axis(start, tracer.build.constant(1), 0 if shape else None)
    if not shape:
        return vector.view(tracer, [], [axis], True)
    stretch = vector.view(tracer, [views.size_of(tracer.build, shape)], [axis], vector.is_dense)
    return views.reshaped(tracer, stretch, shape) if shape[1:] else stretch


def ravel(tracer: Tracer, value: Value) -> Value:
    """The real leaves of a value, end to end."""
    leaves = tangents.real_values(tracer, value.settled(tracer))
    starts, length = _stretches(tracer, leaves)
    vector = arrays.new_array(tracer, REAL, [length])
    for start, leaf in zip(starts, leaves, strict=False):
        arrays.assign(tracer, _window(tracer, vector, start, leaf), leaf)
    return vector


def unravel(tracer: Tracer, example: Value, vector: Value) -> Value:
    """The example, with its real leaves read from a vector."""
    source = arrays.operand(tracer, vector)
    tracer.require(len(source.shape) == 1, ValueError, "the flat argument must have one axis")
    vector = arrays.materialise(tracer, source, REAL)
    # Each leaf of the copy is an object of its own, so that equal numbers are told apart.
    copy = tangents.isolated(tracer, example, {})
    copy = tangents.rebuilt(tracer, copy, lambda x: x.with_node(x.node) if isinstance(x, Scalar) else x, {})
    leaves = tangents.real_values(tracer, copy)
    starts, length = _stretches(tracer, leaves)
    message = "the flat argument has ", source.shape[0], " entries, but must have ", length
    arrays.require_shape(tracer, source.shape, [length], *message)
    windows = {id(leaf): _window(tracer, vector, start, leaf) for start, leaf in zip(starts, leaves, strict=False)}
    columns: dict[Cell, Array] = {}  # A long list is rebuilt from its buffers.
    for leaf in leaves:
        if isinstance(leaf, DynamicList):
            if not isinstance(leaf.structure, Hole):
                raise tracer.refuse("the example holds a growing list of more than numbers", "use an array instead")
            columns |= {part.cell: windows[id(leaf)] for part in leaf.parts if isinstance(part, Ref)}

    def read(leaf: Value) -> Value:
        if isinstance(leaf, Array) and leaf.cell in columns:
            return arrays.operand(tracer, columns[leaf.cell])
        if id(leaf) not in windows:
            return leaf
        return windows[id(leaf)] if isinstance(leaf, Array) else Scalar(arrays.load(tracer, windows[id(leaf)], ()).node)

    return tangents.rebuilt(tracer, copy, read, {})


def _reabstract(tracer: Tracer, g: Value, *, out: Value = NONE, flat: Value = NONE) -> Value:
    if flat != NONE:
        g = Reabstracted(Convention("flat"), (g, flat.settled(tracer)))
    return Reabstracted(Convention("out"), (g, NONE)) if out != NONE and known_integer(tracer, out, "`out`") else g


HANDLERS = natives({"reabstract": _reabstract, "ravel": ravel, "unravel": unravel})
