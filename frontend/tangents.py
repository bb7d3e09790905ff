"""The layout of derivatives: where the real leaves of a value lie, and values of the same structure."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from satgrad.frontend import arrays, list_boundary, objects, vectors
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import (
    NONE,
    Cell,
    Compound,
    Object,
    Record,
    Ref,
    Scalar,
    Tuple,
    Union,
    Value,
    Vector,
    node_of,
)
from satgrad.frontend.views import Array, all_of
from satgrad.terms.program import Node
from satgrad.terms.types import REAL


class Shaped(Compound):
    """Stands for a real array in a skeleton. Its parts are the shape."""


def _rebuilt(m: Machine, value: Value, leaf: Callable[[Value], Value], origins: dict[Cell, Cell]) -> Value:
    """A value with new containers and new leaves. `origins` learns where each container came from."""
    if isinstance(value, Object):
        fresh = m.new_object(value.tag, _rebuilt(m, m.contents(value), leaf, origins))
        origins[fresh.cell] = value.cell
        return fresh
    if isinstance(value, Union):
        return Union.of((flag, _rebuilt(m, option, leaf, origins)) for flag, option in value.alternatives)
    if isinstance(value, Tuple | Record):
        return value.with_parts(_rebuilt(m, part, leaf, origins) for part in value.parts)
    return vectors.rebuilt(m, value, leaf) if isinstance(value, Vector) else leaf(value)


def isolated(m: Machine, value: Value, origins: dict[Cell, Cell]) -> Value:
    """An equal value that shares nothing, and whose arrays are whole buffers."""

    def leaf(value: Value) -> Value:
        if not isinstance(value, Array):
            return value
        if value.is_whole:
            fresh = all_of(m, Ref(m.new_buffer(m.version(value.cell))), value.shape, value.is_dense)
        else:
            fresh = arrays.materialise(m, arrays.operand(m, value))
        origins[fresh.cell] = value.cell
        return fresh

    return _rebuilt(m, value, leaf, origins)


def real_leaves(m: Machine, value: Value) -> list[Node]:
    """The terms of an isolated value that have derivatives."""
    found: list[Node] = []

    def leaf(value: Value) -> Value:
        if isinstance(value, Scalar) and value.node.type is REAL:
            found.append(value.node)
        elif isinstance(value, Array) and value.element is REAL:
            found.append(m.version(value.cell))
        return value

    _rebuilt(m, value, leaf, {})
    return found


def skeleton(m: Machine, value: Value) -> Value:
    """The structure of a value's derivative, which nothing can change later."""
    value = m.contents(value)
    if isinstance(value, Union):
        return Union.of((flag, skeleton(m, option)) for flag, option in value.alternatives)
    if isinstance(value, Tuple | Record):
        return value.with_parts(skeleton(m, part) for part in value.parts)
    if isinstance(value, Vector):
        return list_boundary.skeleton(m, value, skeleton)
    if isinstance(value, Array) and value.element is REAL:
        return Shaped(None, tuple(map(Scalar, value.shape)))
    return Scalar(m.build.zero(REAL), value.python) if isinstance(value, Scalar) and value.node.type is REAL else NONE


def filled(m: Machine, structure: Value, nodes: Iterator[Node]) -> Value:
    """The derivative that has a skeleton, from one term for each of its leaves."""
    match structure:
        case Scalar():
            return Scalar(next(nodes), structure.python)
        case Shaped():
            return all_of(m, Ref(m.new_buffer(next(nodes))), [node_of(length) for length in structure.parts])
        case list_boundary.Listed():
            return list_boundary.filled(m, structure, filled(m, structure.parts[0], nodes))
        case Union():
            return Union.of((flag, filled(m, option, nodes)) for flag, option in structure.alternatives)
        case Tuple() | Record():
            contents = structure.with_parts(filled(m, part, nodes) for part in structure.parts)
            owner = objects.class_of(structure)
            return contents if issubclass(owner, tuple) else m.new_object(owner, contents)
    return NONE


def matched(m: Machine, structure: Value, given: Value, path: str) -> list[Node | None]:
    """The term that a given tangent has for each leaf of a skeleton. None is zero."""
    structure, given = list_boundary.aligned(m, structure, given)
    contents = m.contents(objects.usable(m, given))
    if isinstance(structure, Union) or isinstance(contents, Union):
        raise m.refuse(f"the structure of {path} depends on the path taken", "give it one structure on every path")
    if isinstance(structure, Tuple | Record):
        keys = structure.tag[1] if isinstance(structure, Record) else range(len(structure.parts))
        items = contents.items if isinstance(contents, Record) else dict(enumerate(getattr(contents, "parts", ())))
        if given != NONE and (not isinstance(contents, Tuple | Record) or items.keys() != set(keys)):
            raise m.throw(TypeError, f"{path} must have the entries {list(keys)}, as its primal has")
        pairs = zip(keys, structure.parts, strict=True)
        return [node for key, part in pairs for node in matched(m, part, items.get(key, NONE), f"{path}[{key!r}]")]
    if structure == NONE:
        m.require(given == NONE, TypeError, f"{path} must be None, since its primal is not made of floats")
        return []
    if given == NONE:
        return [None]

    shape = [node_of(length) for length in structure.parts] if isinstance(structure, Shaped) else []
    source = arrays.operand(m, given)
    message = f"{path} has shape ", *arrays.shape_text(source.shape), " but must have shape ", *arrays.shape_text(shape)
    m.require(len(source.shape) == len(shape), ValueError, *message)
    for length, wanted in zip(source.shape, shape, strict=True):
        m.require(m.build("eq", length, wanted), ValueError, *message)
    if not shape:
        return [m.build.convert(source.at((), None), REAL)]
    is_ready = isinstance(given, Array) and given.is_whole and given.element is REAL
    return [m.version((given if isinstance(given, Array) and is_ready else arrays.materialise(m, source, REAL)).cell)]


def zeros(m: Machine, structure: Value) -> Iterator[Node]:
    """Numbers to pass for the leaves of a linear map's argument that were given as None."""
    if isinstance(structure, Shaped):
        yield m.version(m.allocate(REAL, [node_of(length) for length in structure.parts], "full"))
    elif isinstance(structure, Scalar):
        yield structure.node
    elif isinstance(structure, Compound):
        for part in structure.parts:
            yield from zeros(m, part)
