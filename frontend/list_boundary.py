"""Vectors where they meet Python and derivatives: long list inputs, results, and tangents."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from satgrad.frontend import dtypes, iteration, vectors
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import (
    NONE,
    Cell,
    Compound,
    Hole,
    Record,
    Ref,
    Static,
    Tuple,
    Union,
    Value,
    Vector,
    tuple_of,
)
from satgrad.frontend.views import Array
from satgrad.terms.program import Node
from satgrad.terms.types import REAL, Buffer


def from_input(m: Machine, array: Value, python: bool, objects: list[Cell] | None) -> Value:
    """A list that arrived as an array. One that may be changed gets memory of its own."""
    assert isinstance(array, Array)
    vector = vectors.over(m, array, python)
    if objects is None:
        return vector
    objects.append(m.new_cell(vectors.copied(m, vector)))
    return m.object_in(objects[-1], list)


def maker(
    m: Machine, vector: Vector, add: Callable[[Node], int], assemble: Callable[..., Any]
) -> Callable[[Sequence[Any], Inputs], Any]:
    """How to make the Python list from a kernel's results."""
    form, exact = vector.form, vectors.copied(m, vector)
    length, places = add(vector.length), [add(m.version(x.cell)) for x in exact.parts if isinstance(x, Ref)]
    holes = vectors.holes_in(form)
    if not _can_leave(form):
        raise m.refuse("a list of functions, ranges or iterators is returned to Python", "return numbers and arrays")

    def make(results: Sequence[Any], inputs: Inputs) -> Any:
        columns, pools = (
            [_numbers(results[k], hole) for k, hole in zip(places, holes, strict=False)],
            [results[k] for k in places[len(holes) :]],
        )
        if isinstance(form, Hole):
            return columns[0]
        rows = ((column[k] for column in columns) for k in range(results[length]))
        return [_item(form, row, iter(pools), assemble) for row in rows]

    return make


def _numbers(column: Any, hole: Hole) -> Any:
    return [dtypes.restored(x, hole.narrow) for x in column.tolist()] if hole.narrow else column.tolist()


def _can_leave(form: Value) -> bool:
    if isinstance(form, Tuple | Record | Union):
        return all(map(_can_leave, form.parts))
    return isinstance(form, Hole | Static | vectors.Pooled)


def _item(form: Value, numbers: Iterator[Any], pools: Iterator[Any], assemble: Callable[..., Any]) -> Any:
    if not isinstance(form, Compound):
        return form.obj if isinstance(form, Static) else next(numbers)
    parts = [_item(part, numbers, pools, assemble) for part in form.parts]
    if isinstance(form, Union):
        return parts[1::2][parts[::2].index(True)]
    if isinstance(form, vectors.Pooled):
        array = next(pools)[parts[0] :][: math.prod(parts[1:])].reshape(parts[1:])
        return _numbers(array, form.tag.hole) if form.tag.is_list else array.astype(form.tag.narrow or array.dtype)
    return assemble(*(form.tag if isinstance(form, Record) else (form.tag, None)), parts)


# ---- Derivatives


class Listed(Compound):
    """Stands for a list of floats in a skeleton. Its one part is the skeleton of an array of them."""


def skeleton(m: Machine, vector: Vector, of_array: Callable[[Machine, Value], Value]) -> Value:
    if isinstance(vector.form, Hole) and vector.form.type is REAL:
        return Listed(vector.form.python, (of_array(m, vectors.numbers_of(m, vector)),))
    if any(isinstance(part, Ref) and part.cell.type == Buffer(REAL, 1) for part in vector.parts):
        cause = "a derivative would be a list of run-time length, whose items are not plain floats"
        raise m.refuse(cause, "make an array of the list, with `np.array`")
    return NONE


def filled(m: Machine, structure: Listed, array: Value) -> Value:
    assert isinstance(array, Array)
    return m.new_object(list, vectors.over(m, array, structure.tag))


def aligned(m: Machine, structure: Value, given: Value) -> tuple[Value, Value]:
    """A skeleton and a tangent that are alike, even if only one of them is a vector."""
    contents = m.contents(given)
    if isinstance(structure, Listed):
        if isinstance(contents, Tuple):
            given = tuple_of(m.scalar(0.0) if part == NONE else part for part in contents.parts)
        return structure.parts[0], given
    if isinstance(contents, Vector) and isinstance(structure, Tuple):
        return structure, tuple_of(iteration.unpacked(m, given, len(structure.parts)))
    return structure, given
