"""Dynamic lists at the edge of a kernel: as long lists among the inputs, as results, and as tangents.

A long list of floats arrives as one array. A returned list leaves as its columns and pools (see Note [Dynamic
lists]), from which Python makes the items again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from satgrad.frontend.arrays import arrays, dynamic_lists, numpy_views
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.mixed import MixedHole
from satgrad.frontend.core.mixed_operations import restored
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    Cell,
    Compound,
    DynamicList,
    Hole,
    Record,
    Ref,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    map_leaves,
    nested,
    tuple_of,
)
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import iteration
from satgrad.terms.program import Node
from satgrad.terms.types import REAL, Buffer


def from_input(tracer: Tracer, array: Value, python: bool, objects: list[Cell] | None) -> Value:
    """A list that arrived as an array. One that may be changed gets memory of its own."""
    assert isinstance(array, Array)
    dynamic = dynamic_lists.over(tracer, array, python)
    if objects is None:
        return dynamic
    objects.append(tracer.new_cell(dynamic_lists.copied(tracer, dynamic)))
    return tracer.object_in(objects[-1], list)


def maker(
    tracer: Tracer, dynamic: DynamicList, add: Callable[[Node], int], assemble: Callable[..., Any], keeps_classes: bool
) -> Callable[[Sequence[Any], Inputs], Any]:
    """How to make the Python list from a kernel's results."""
    # Equal numbers of one class are quicker.
    if isinstance(dynamic.structure, MixedHole) and not (dynamic.structure.is_large or keeps_classes):
        numbers = arrays.materialise(tracer, dynamic_lists.numbers_of(tracer, dynamic))
        dynamic = dynamic_lists.over(tracer, numbers, dynamic.structure.python)
    structure, exact = dynamic.structure, dynamic_lists.copied(tracer, dynamic)
    length, places = add(dynamic.length), [add(tracer.version(x.cell)) for x in exact.parts if isinstance(x, Ref)]
    holes = dynamic_lists.holes_in(structure)
    if not _can_leave(structure):
        cause = "a list of functions, ranges or iterators is returned to Python"
        raise tracer.refuse(cause, "return numbers and arrays")
    references = {part: _viewer(tracer, part) for part in nested(structure) if isinstance(part, Array)}

    def make(results: Sequence[Any], inputs: Inputs) -> Any:
        def item(
            structure: Value, numbers: Iterator[Any], pools: Iterator[Any], is_live: bool = True, in_text: bool = False
        ) -> Any:
            if in_text and type(structure) is Hole and not (structure.python or structure.narrow):
                return dtypes.WIDE[structure.type](next(numbers))  # NumPy's numbers have their own `repr`.
            if not isinstance(structure, Compound):
                return structure.obj if isinstance(structure, Static) else _number(structure, numbers)
            if isinstance(structure, Array):
                return references[structure](numbers, inputs)
            if isinstance(structure, Union):  # The columns of every alternative are passed, but one is made.
                pairs = ((item(flag, numbers, pools), x) for flag, x in structure.alternatives)
                made = [(holds, item(x, numbers, pools, is_live and holds, in_text)) for holds, x in pairs]
                return next((option for holds, option in made if holds), None)
            parts = [item(x, numbers, pools, is_live, in_text or isinstance(structure, Text)) for x in structure.parts]
            if isinstance(structure, Text):
                return structure.tag(*parts) if is_live else None
            if isinstance(structure, dynamic_lists.Pooled):
                array = next(pools)[parts[0] :][: math.prod(parts[1:])].reshape(parts[1:])
                pool = structure.tag
                return _numbers(array, pool.hole) if pool.is_list else array.astype(pool.narrow or array.dtype)
            cls, keys = structure.tag if isinstance(structure, Record) else (structure.tag, None)
            return assemble(cls, keys, parts, inputs.containers)

        columns = [_numbers(results[k], hole) for k, hole in zip(places, holes, strict=False)]
        pools = [results[k] for k in places[len(holes) :]]
        if isinstance(structure, Hole) and len(holes) == 1:
            return columns[0]
        rows = ((column[k] for column in columns) for k in range(results[length]))
        return [item(structure, row, iter(pools)) for row in rows]

    return make


def _viewer(tracer: Tracer, structure: Array) -> Callable[[Iterator[Any], Inputs], Any]:
    """The function that takes a view of the caller's array, given the columns of an item that is kept by reference."""
    nodes: list[Node] = []

    def filled(leaf: Value) -> Value:
        if not isinstance(leaf, Hole):
            return leaf
        nodes.append(tracer.unknown(leaf.type))
        return leaf.filled(nodes[-1])

    array = map_leaves(structure, filled)
    assert isinstance(array, Array)
    take, leaf = numpy_views.taker(array, nodes.index), tracer.context.cells.index(array.cell)

    def view(numbers: Iterator[Any], inputs: Inputs) -> Any:
        own = [next(numbers) for _ in nodes]
        # In an alternative that does not hold, all are zero. A view that does has a step.
        return take(inputs.leaves[leaf], own) if any(own) else None

    return view


def _numbers(column: Any, hole: Hole) -> Any:
    return [dtypes.restored(x, hole.narrow) for x in column.tolist()] if hole.narrow else column.tolist()


def _number(structure: Value, numbers: Iterator[Any]) -> Any:
    if not isinstance(structure, MixedHole):
        return next(numbers)
    number, code, whole = itertools.islice(numbers, 3)
    return restored(code, whole if structure.type is REAL else int(number), number)


def _can_leave(structure: Value) -> bool:
    if isinstance(structure, Tuple | Record | Union | Text):
        return all(map(_can_leave, structure.parts))
    return isinstance(structure, Hole | Static | dynamic_lists.Pooled | Array)


# ---- Derivatives


class Listed(Compound):
    """Stands for a list of floats in a skeleton. Its one part is the skeleton of an array of them."""

    tag: bool  # Whether the floats are Python's.


def skeleton(tracer: Tracer, dynamic: DynamicList, of_array: Callable[[Tracer, Value], Value]) -> Value:
    if isinstance(dynamic.structure, Hole) and dynamic.structure.type is REAL:
        return Listed(dynamic.structure.python, (of_array(tracer, dynamic_lists.numbers_of(tracer, dynamic)),))
    if any(isinstance(part, Ref) and part.cell.type == Buffer(REAL, 1) for part in dynamic.parts):
        cause = "a derivative would be a list of run-time length, whose items are not plain floats"
        raise tracer.refuse(cause, "make an array of the list, with `np.array`")
    return NONE


def filled(tracer: Tracer, structure: Listed, array: Value) -> Value:
    assert isinstance(array, Array)
    return tracer.new_object(list, dynamic_lists.over(tracer, array, structure.tag))


def aligned(tracer: Tracer, structure: Value, given: Value) -> tuple[Value, Value]:
    """A skeleton and a tangent made alike, for when only one of them is a dynamic list."""
    contents = tracer.contents(given)
    if isinstance(structure, Listed):
        if isinstance(contents, Tuple):
            given = tuple_of(tracer.scalar(0.0) if part == NONE else part for part in contents.parts)
        return structure.parts[0], given
    if isinstance(contents, DynamicList) and isinstance(structure, Tuple):
        return structure, tuple_of(iteration.unpacked(tracer, given, len(structure.parts)))
    return structure, given
