"""The tangents of structured values: which parts have one, and how a tangent maps to a flat list of terms.

The rules of `types.rules` say what has a tangent, and what its zero, sum and multiple are. This module puts those
questions and follows the answers. A *skeleton* is the structure of a tangent, with only the shapes of its arrays.
For example, the skeleton of `(2.0, 7, np.ones(3))` is `(number, None, array of shape (3,))`, and a tangent for it is
two terms.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from satgrad.frontend.arrays import arrays, dynamic_lists
from satgrad.frontend.boundary import list_boundary
from satgrad.frontend.boundary.list_boundary import Listed
from satgrad.frontend.core import flow
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Cell,
    Closure,
    Compound,
    DynamicList,
    Narrow,
    Object,
    Record,
    Ref,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
    Wrapped,
    entries_of,
    leaves,
    node_of,
)
from satgrad.frontend.core.views import Array, Index, of_term
from satgrad.frontend.datamodel import objects, operators
from satgrad.frontend.datamodel.native_types import Attribute, mapping_base
from satgrad.frontend.source.variables import Variable
from satgrad.terms.program import Node
from satgrad.terms.support.registry import TANGENT_CLASSES, marked_fields
from satgrad.terms.trees import Tree
from satgrad.terms.types import REAL, is_real

Leaf = Callable[[Value], Value]


class Shaped(Compound):
    """Stands for a real array in a skeleton. Its tag is its narrow class, and its parts are the shape."""

    tag: Narrow


def _held(tracer: Tracer, value: Value) -> Value:
    """What an object or a captured variable holds."""
    return tracer.state.contents[value.cell] if isinstance(value, Ref) else tracer.contents(value)


def _pieces(value: Value) -> Sequence[Value]:
    if isinstance(value, Union):
        return value.parts[1::2]
    if isinstance(value, Closure | Wrapped):
        return value.parts[: len(value.tag.captured) if isinstance(value, Closure) else 1]
    return value.parts if isinstance(value, Tuple | Record) else ()


def _with_pieces(value: Value, pieces: Sequence[Value]) -> Value:
    assert isinstance(value, Compound)
    if isinstance(value, Union):
        return Union.of(zip(value.parts[::2], pieces, strict=True))
    return value.with_parts([*pieces, *value.parts[len(pieces) :]])


def _real_buffers(value: Array | DynamicList) -> list[Cell]:
    cells = [value.cell] if isinstance(value, Array) else [part.cell for part in value.parts if isinstance(part, Ref)]
    return [cell for cell in cells if cell.type and is_real(cell.type)]


def type_of(tracer: Tracer, value: Value, path: tuple[Value, ...] = ()) -> Tree:
    if isinstance(value, Object | Ref):
        return ("discrete",) if value in path else type_of(tracer, _held(tracer, value), (*path, value))
    if isinstance(value, Wrapped):  # It has its function's captures.
        return type_of(tracer, value.parts[0], path)
    if isinstance(value, Scalar):
        return ("real_number",) if value.node.type is REAL else ("discrete",)
    if isinstance(value, Array | DynamicList):
        return ("real_array",) if _real_buffers(value) else ("discrete",)
    if objects.class_of(value) is set:
        return ("discrete",)
    types = [type_of(tracer, piece, path) for piece in _pieces(value)]
    if not isinstance(value, Tuple | Record):
        return ("alternatives" if isinstance(value, Union) else "captures", types) if types else ("discrete",)
    cls = objects.class_of(value)
    names = value.tag.keys if isinstance(value, Record) else getattr(cls, "_fields", range(len(types)))
    types = [("no_derivative", t) if name in marked_fields(cls) else t for name, t in zip(names, types, strict=True)]
    return "custom" if cls in TANGENT_CLASSES else "fields", types


def _tangent_type(tracer: Tracer, value: Value) -> Tree:
    return tracer.context.ask(("tangent_type", type_of(tracer, value)))


def _as_tangent(tracer: Tracer, value: Value, type: Tree, leaf: Leaf) -> Value:
    """A value with its tangent's structure, and with something made of each of its real leaves."""
    if type == ("nothing",):
        return NONE
    if isinstance(value, Object | Ref | Wrapped):
        return _as_tangent(tracer, value.parts[0] if isinstance(value, Wrapped) else _held(tracer, value), type, leaf)
    if len(type) == 1:
        return leaf(value)
    pieces = [_as_tangent(tracer, piece, t, leaf) for piece, t in zip(_pieces(value), type[1], strict=True)]
    if isinstance(value, Closure):
        return Record.of(dict, dict(zip(value.tag.captured, pieces, strict=True)))
    if isinstance(value, Record) and value.owner is Variable:  # See Note [Outer variables].
        return pieces[0] if pieces else NONE
    if isinstance(value, Record) and mapping_base(value.owner) and type[0] != "accessed":
        pairs = zip(value.tag.keys, pieces, strict=True)  # A plain dict will do as the tangent of a `defaultdict`.
        return Record.of(value.owner, {k: x for k, x in pairs if x != NONE or not isinstance(k, Attribute)})
    if type[0] != "accessed":
        return _with_pieces(value, pieces)

    owner = objects.class_of(value)
    cls, accessors = TANGENT_CLASSES[owner]
    items = dict(zip(value.tag.keys if isinstance(value, Record) else owner._fields, pieces, strict=True))  # type: ignore[attr-defined]
    for name in (name for name, piece in items.items() if name not in accessors and piece != NONE):
        cause = f"the tangent type of `{owner.__name__}` has no accessor for its field `{name}`"
        raise tracer.refuse(cause, "add it to `fields=`, or mark the field with `NoDerivative`")
    fields = {accessor: items.get(name, NONE) for name, accessor in accessors.items()}
    if issubclass(cls, tuple):
        return Tuple(cls, tuple(fields[name] for name in cls._fields))  # type: ignore[attr-defined]
    return Record.of(cls, fields)


def numbers_in(structure: Value) -> Iterator[Value]:
    if isinstance(structure, Scalar | Array | DynamicList | Shaped | Listed):
        yield structure
    for piece in _pieces(structure):
        yield from numbers_in(piece)


def real_values(tracer: Tracer, value: Value) -> list[Value]:
    """The numbers and arrays in a value that have tangents, in the order of its tangent."""
    return list(numbers_in(_as_tangent(tracer, value, _tangent_type(tracer, value), lambda leaf: leaf)))


def real_leaves(tracer: Tracer, value: Value) -> list[Node]:
    """The terms of the numbers and arrays that have tangents. The value must be `isolated`."""
    return [node for leaf in real_values(tracer, value) for node in _terms(tracer, leaf)]


def _terms(tracer: Tracer, leaf: Value) -> list[Node]:
    return list(map(tracer.version, _real_buffers(leaf))) if isinstance(leaf, Array | DynamicList) else [node_of(leaf)]


def skeleton(tracer: Tracer, value: Value) -> Value:
    """The structure of a value's tangent, which nothing can change later."""

    def of_leaf(leaf: Value) -> Value:
        if isinstance(leaf, DynamicList):
            return list_boundary.skeleton(tracer, leaf, skeleton)
        if isinstance(leaf, Array):
            return Shaped(leaf.cell.narrow, tuple(map(Scalar, leaf.shape)))
        assert isinstance(leaf, Scalar)
        return leaf.with_node(tracer.build.zero(REAL))

    return _as_tangent(tracer, value, _tangent_type(tracer, value), of_leaf)


def rebuilt(
    tracer: Tracer, value: Value, leaf: Leaf, origins: dict[Cell, Value], path: tuple[Value, ...] = ()
) -> Value:
    """A value with new containers and new leaves. `origins` learns where each container came from."""
    if isinstance(value, Object | Ref):
        if value in path or _held(tracer, value) == UNBOUND:
            return value
        cell = tracer.new_cell(rebuilt(tracer, _held(tracer, value), leaf, origins, (*path, value)))
        origins[cell] = value
        return tracer.object_in(cell, value.tag) if isinstance(value, Object) else Ref(cell)
    if not isinstance(value, Tuple | Record | Union | Closure | Wrapped):
        return dynamic_lists.rebuilt(tracer, value, leaf) if isinstance(value, DynamicList) else leaf(value)
    pieces = [rebuilt(tracer, piece, leaf, origins, path) for piece in _pieces(value)]
    return _with_pieces(value, pieces)


def isolated(tracer: Tracer, value: Value, origins: dict[Cell, Value]) -> Value:
    """An equal value that shares nothing, and whose arrays are whole buffers."""

    def leaf(value: Value) -> Value:
        if not isinstance(value, Array):
            return value
        if value.is_whole:
            fresh = of_term(tracer, tracer.version(value.cell), value.shape, value.cell.narrow, value.is_dense)
        else:
            fresh = arrays.materialise(tracer, value)
        origins[fresh.cell] = value
        return fresh

    # Once they are whole, the alternatives that were different views of one rank are of one kind.
    return flow.collapsed(tracer, rebuilt(tracer, value, leaf, origins))


@contextlib.contextmanager
def identities_kept(tracer: Tracer, origins: Mapping[Cell, Value]) -> Iterator[None]:
    """Meanwhile, `is` takes each object that `isolated` copied for its original, and so for its other copies."""
    aliases, links = tracer.state.aliases, dict[tuple[Cell, Cell], Node]()
    copies: dict[Cell, list[Cell]] = {}
    for copy, origin in origins.items():
        if isinstance(origin, Object):
            for cell, flag in {origin.cell: tracer.build.constant(True), **tracer.state.partners(origin.cell)}.items():
                links |= {(other, copy): flag for other in (cell, *copies.get(cell, ()))}
            copies.setdefault(origin.cell, []).append(copy)
    tracer.state.aliases = aliases | links
    try:
        yield
    finally:
        tracer.state.aliases = aliases


def cell_of(value: Value) -> Cell:
    assert isinstance(value, Array | Object | Ref)
    return value.cell


def filled(tracer: Tracer, structure: Value, nodes: Iterator[Node]) -> Value:
    """The tangent with this skeleton, made from one term for each of its leaves."""

    def leaf(part: Value) -> Value:
        if isinstance(part, Listed):
            return list_boundary.filled(tracer, part, leaf(part.parts[0]))
        if isinstance(part, Shaped):
            return of_term(tracer, next(nodes), list(map(node_of, part.parts)), part.tag)
        assert isinstance(part, Scalar)
        return part.with_node(next(nodes))

    return mapped(tracer, structure, leaf)


def mapped(tracer: Tracer, structure: Value, leaf: Leaf) -> Value:
    """The containers of a skeleton, around something made of each of its leaves."""
    if isinstance(structure, Tuple | Record | Union):
        return _assembled(tracer, structure, [mapped(tracer, piece, leaf) for piece in _pieces(structure)])
    return leaf(structure) if isinstance(structure, Scalar | Shaped | Listed) else NONE


def require_fixed(tracer: Tracer, structure: Value, role: str) -> None:
    if isinstance(structure, Union):
        raise tracer.refuse(f"the structure of {role} depends on the path taken", "give it one structure on every path")
    for piece in _pieces(structure):
        require_fixed(tracer, piece, role)


def _assembled(tracer: Tracer, model: Value, pieces: Sequence[Value]) -> Value:
    contents, owner = _with_pieces(model, pieces), objects.class_of(model)
    return contents if isinstance(model, Union) or issubclass(owner, tuple) else tracer.new_object(owner, contents)


def evaluate(tracer: Tracer, tree: Tree, arguments: Sequence[Value]) -> Value:
    """The value that an answer about tangents describes."""
    match tree:
        case "argument", int(index):
            return arguments[index]
        case "piece", whole, int(index):
            return _pieces(tracer.contents(evaluate(tracer, whole, arguments)))[index]
        case "assembled", model, pieces:
            like = tracer.contents(evaluate(tracer, model, arguments))
            return _assembled(tracer, like, [evaluate(tracer, piece, arguments) for piece in pieces])
        case "zero_like", model:
            like = evaluate(tracer, model, arguments)
            shape = [node_of(length) for length in leaves(like)] if isinstance(like, Shaped | Listed) else None
            node = tracer.version(tracer.allocate(REAL, shape, "full")) if shape else tracer.build.zero(REAL)
            return filled(tracer, like, iter([node]))
        case (("plus" | "times") as op, a, b):
            operands = evaluate(tracer, a, arguments), evaluate(tracer, b, arguments)
            numbers = (arrays.as_array(tracer, x) if isinstance(x, Object) else x for x in operands)
            result = operators.apply(tracer, "add" if op == "plus" else "mul", *numbers).settled(tracer)
            return tracer.call(Static(list), result) if isinstance(operands[1], Object) else result
    return NONE


def zero(tracer: Tracer, structure: Value) -> Value:
    return evaluate(tracer, tracer.context.ask(("zero_of", _layout(structure), ("argument", 0))), [structure])


def _layout(structure: Value) -> Tree:
    """A skeleton's own type."""
    if isinstance(structure, Scalar | Shaped | Listed):
        return ("real_number",) if isinstance(structure, Scalar) else ("real_array",)
    pieces = list(map(_layout, _pieces(structure)))
    return ("nothing",) if structure == NONE else ("alternatives" if isinstance(structure, Union) else "fields", pieces)


def combined(tracer: Tracer, operation: str, first: Value, tangent: Value) -> Value:
    """The `sum_of` two tangents, or the `multiple_of` one by a number."""
    first, tangent = first.settled(tracer), tangent.settled(tracer)
    structure = skeleton(tracer, tangent)
    if operation == "sum_of":
        first = _normalised(tracer, structure, first, "the first tangent")
    tangent = _normalised(tracer, structure, tangent, "the tangent")
    answer = tracer.context.ask((operation, _layout(structure), ("argument", 0), ("argument", 1)))
    return evaluate(tracer, answer, [first, tangent])


def _normalised(tracer: Tracer, structure: Value, given: Value, path: str) -> Value:
    """A tangent that a user gave, with exactly the containers of a skeleton and zeros in place of None."""
    return filled(tracer, structure, iter(complete(tracer, structure, given, path)))


def complete(tracer: Tracer, structure: Value, given: Value, path: str) -> list[Node]:
    """The term that a given tangent has for each leaf of a skeleton."""
    nodes = matched(tracer, structure, given, path)
    zeros = [] if all(nodes) else list(_numbers_of(tracer, zero(tracer, structure)))
    return [node or zeros[index] for index, node in enumerate(nodes)]


def _numbers_of(tracer: Tracer, tangent: Value) -> Iterator[Node]:
    tangent = tracer.contents(tangent)
    if isinstance(tangent, Scalar | Array | DynamicList):
        yield from _terms(tracer, tangent)
    for piece in _pieces(tangent):
        yield from _numbers_of(tracer, piece)


def require_same_shape(tracer: Tracer, shape: Index, wanted: Index, path: str) -> None:
    message = f"{path} has shape ", *arrays.shape_text(shape), " but must have shape ", *arrays.shape_text(wanted)
    arrays.require_shape(tracer, shape, wanted, *message)


def matched(tracer: Tracer, structure: Value, given: Value, path: str) -> list[Node | None]:
    """Like `complete`, but it gives None, and not a zero, where the tangent has None."""
    if given == NONE:
        return [None for _ in numbers_in(structure)]
    structure, given = list_boundary.aligned(tracer, structure, given.settled(tracer))
    contents = tracer.contents(objects.usable(tracer, given))
    if isinstance(contents, Union):
        contents = tracer.contents(flow.each(tracer, lambda x: _normalised(tracer, structure, x, path), given))
    if isinstance(structure, Union):
        require_fixed(tracer, structure, path)
    if isinstance(structure, Tuple | Record):
        wanted, items = entries_of(structure), entries_of(contents)
        if not isinstance(contents, Tuple | Record) or items.keys() != wanted.keys():
            raise tracer.throw(TypeError, f"{path} must have the entries {list(wanted)}, as its primal has")
        return [node for key, part in wanted.items() for node in matched(tracer, part, items[key], f"{path}[{key!r}]")]
    if structure == NONE:
        raise tracer.throw(TypeError, f"{path} must be None, since its primal has no tangent")

    shape = [node_of(length) for length in structure.parts] if isinstance(structure, Shaped) else []
    source = arrays.operand(tracer, contents)
    message = f"{path} has {len(source.shape)} axes, but must have {len(shape)}"
    tracer.require(len(source.shape) == len(shape), ValueError, message)
    require_same_shape(tracer, source.shape, shape, path)
    if not shape:
        return [tracer.build.convert(source.at((), None), REAL)]
    if isinstance(contents, Array) and contents.is_whole and contents.element is REAL:
        return [tracer.version(contents.cell)]
    return [tracer.version(arrays.materialise(tracer, source, REAL).cell)]


def shapes_of(skeleton: Value) -> Value:
    """A skeleton's shapes, as `seeds.flattened` takes them: a dict for a container, a tuple for a leaf, or None."""
    if isinstance(skeleton, Tuple | Record):
        return Record.of(dict, {key: shapes_of(part) for key, part in entries_of(skeleton).items()})
    return NONE if skeleton == NONE else Tuple(tuple, () if isinstance(skeleton, Scalar) else tuple(leaves(skeleton)))
