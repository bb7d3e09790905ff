"""Lists whose length or order only the run will tell, such as one that a loop appends to.

A list of known length is traced as a tuple of its items, and leaves no trace in the kernel. Any other is a
`DynamicList`, which is stored in buffers that double as it grows.

Note [Dynamic lists]. All the items have one structure (see `core/merging.py`). Each number in that structure has a
buffer, its *column*. An array or an inner list is copied to the end of a *pool*, and its columns say where it lies.
A pool is never written twice, so a view of it stays true. Python would keep a reference instead of a copy, so a
write to either the original or the copy is refused. If such a list goes to Python with views of the caller's arrays
in it, the program is traced again with those kept by reference: their structure is the view itself, with columns for
its offsets, steps and lengths.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import dtypes, flow, mixed, views
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    NONE,
    Cell,
    Compound,
    DynamicList,
    Hole,
    Narrow,
    Object,
    Ref,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
    leaves,
    node_of,
    options_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, Axis, Index
from satgrad.terms.program import Kind, Node
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.types import BOOL, INT, NUMBERS, REAL, Atom, Buffer

_FROZEN = "this array is an item of a list that changes at run time, and is written"
_SEALED = "this is changed after it was put in a list that changes at run time"
_SMALLEST_BUFFER = 8


class Unstorable(UnsupportedError):
    """Raised for items that cannot be stored in columns."""


class _Pool(NamedTuple):
    element: Atom
    rank: int
    is_list: bool
    flag: bool  # Whether an array is dense, or a list's numbers are Python's.
    narrow: Narrow

    @property
    def hole(self) -> Hole:
        return Hole(self.element, self.is_list and self.flag, self.narrow)


class Pooled(Compound):
    """The structure of an array or an inner list. Its parts are holes for its place in the pool and for its shape."""

    tag: _Pool

    @classmethod
    def of(cls, pool: _Pool) -> Pooled:
        return cls(pool, (Hole(INT),) * (1 + pool.rank))


# ---- Structures


def _unstorable(tracer: Tracer) -> Unstorable:
    cause = "a list that changes at run time cannot hold such items"
    return Unstorable(cause, "keep numbers, arrays, or tuples and records of them in it", tracer.build.position)


def _atom(structure: Value) -> Atom:
    assert isinstance(structure, Hole) and isinstance(structure.type, Atom)
    return structure.type


def _sort(value: Value) -> object:
    """A key that is equal for a value and for the alternative of a structure that can hold it."""
    if isinstance(value, Array):
        return value if holes_in(value) else (value.element, len(value.shape), value.cell.narrow)
    if isinstance(value, Pooled):
        pool = value.tag
        return list if pool.is_list else (pool.element, pool.rank, pool.narrow)
    return list if is_list(value) else value.kind


def is_list(contents: Value) -> bool:
    return isinstance(contents, DynamicList) or (isinstance(contents, Tuple) and contents.tag is list)


def _widened(place: Hole) -> Hole:
    """A column of a narrow dtype would wrap the Python ints among mixed numbers."""
    return replace(place, narrow=None) if isinstance(place, mixed.MixedHole) and place.type is INT else place


def structure_of(tracer: Tracer, value: Value, within: tuple[Value, ...] = ()) -> Value:
    """The structure that a list's items must have, to hold this value."""
    match value:
        case Scalar(node) if node.type in NUMBERS:
            return _widened(value.hole)
        case Static():
            return value
        case Array() as array if array.cell.ambient and _sort(array) in tracer.assumed.listed_by_reference:
            return _reference(tracer, array)
        case Array() as array:
            return Pooled.of(_Pool(array.element, len(array.shape), False, array.is_dense, array.cell.narrow))
        case Object() if value not in within:
            return structure_of(tracer, tracer.contents(value), (*within, value))
        case DynamicList(tag=structure):
            return _inner_list(tracer, structure)
        case Union(alternatives=alternatives):
            return joined(tracer, *(structure_of(tracer, option, within) for _, option in alternatives))
        case Compound(parts=parts):
            return value.with_parts(structure_of(tracer, part, within) for part in parts)
    raise _unstorable(tracer)


def _reference(tracer: Tracer, array: Array) -> Array:
    base = array.base
    if isinstance(base, views.Reshaped):
        base = base.with_parts((_reference(tracer, base.inner), *(Hole(INT) for _ in base.shape)))
    flags = tracer.scalar(array.is_dense), tracer.scalar(array.covers_buffer)
    return array.with_parts((base, *flags, *(Hole(INT) for _ in array.parts[3:])))


def sorts_to_refer_to(tracer: Tracer, structure: Value) -> set[object]:
    """The sorts of array in a structure that Python must get as the caller's own arrays, or views of them."""
    sorts = {_sort(Pooled.of(pool)) for pool in _pools_in(structure) if not pool.is_list}
    return {sort for sort in sorts if "view" in (kinds := tracer.observed.listed.get(sort, ())) or kinds == {"input"}}


def is_listed(tracer: Tracer, cell: Cell) -> bool:
    """Whether a dynamic list holds a copy of this array or object."""
    return cell in tracer.seals and tracer.seals[cell][0] == _SEALED


def _inner_list(tracer: Tracer, structure: Value) -> Pooled:
    structure = Hole(BOOL) if structure is ABSENT else structure
    if not isinstance(structure, Hole):
        raise _unstorable(tracer)
    return Pooled.of(_Pool(_atom(structure), 1, True, structure.python, structure.narrow))


def item_structure(tracer: Tracer, contents: Value) -> Value:
    """The structure that has room for every item of a list."""
    if isinstance(contents, DynamicList):
        return contents.structure
    if isinstance(contents, Union):
        return joined(tracer, *(item_structure(tracer, option) for _, option in contents.alternatives))
    return joined(tracer, *(structure_of(tracer, part) for part in getattr(contents, "parts", ())))


def joined(tracer: Tracer, *structures: Value) -> Value:
    """The structure that has room for items of each of these."""
    options: dict[object, Value] = {}
    for option in (option for structure in structures if structure is not ABSENT for option in options_of(structure)):
        options[_sort(option)] = _joined_alike(tracer, options.get(_sort(option), option), option)
    return Union.of((Hole(BOOL), option) for option in options.values()) if options else ABSENT


def _joined_alike(tracer: Tracer, a: Value, b: Value) -> Value:
    if a == b:
        return a
    if isinstance(a, Hole) and isinstance(b, Hole):
        place = mixed.joined(a, b)
        # A structure has forgotten its constants, and most such ints are 0. `_split` sees whether one may be large.
        if isinstance(place, mixed.MixedHole) and not tracer.assumed.lists_large_ints:
            place = replace(place, is_large=any(isinstance(x, mixed.MixedHole) and x.is_large for x in (a, b)))
        # It is not worth two more columns to tell Python's floats from NumPy's.
        return mixed.shared(place) if all(cls.type is REAL for cls in mixed.classes_of(place)) else _widened(place)
    assert isinstance(a, Compound) and isinstance(b, Compound)
    if a.kind == b.kind:
        return a.with_parts(map(functools.partial(joined, tracer), a.parts, b.parts))
    x, y = (s.tag if isinstance(s, Pooled) else _inner_list(tracer, joined(tracer, *s.parts)).tag for s in (a, b))
    item = dtypes.joined(x.hole, y.hole)
    return Pooled.of(x._replace(element=_atom(item), flag=x.flag and y.flag, narrow=item.narrow))


def _pools_in(structure: Value) -> Iterator[_Pool]:
    if isinstance(structure, Pooled):
        yield structure.tag
    elif isinstance(structure, Compound):
        for part in structure.parts:
            yield from _pools_in(part)


def holds_narrow(structure: Value) -> bool:
    return any(hole.narrow for hole in (*holes_in(structure), *(pool.hole for pool in _pools_in(structure))))


def holes_in(structure: Value) -> list[Hole]:
    return [column for leaf in leaves(structure) if isinstance(leaf, Hole) for column in mixed.columns(leaf)]


# ---- Buffers


def _assembled(
    tracer: Tracer, structure: Value, length: Node, cells: Sequence[Cell], used: Sequence[Node] = ()
) -> DynamicList:
    return DynamicList(structure, (Scalar(length), tracer.scalar(0), *map(Ref, cells), *map(Scalar, used)))


def _layout(dynamic: DynamicList) -> tuple[list[Cell], list[Cell], list[Node]]:
    """The columns, the pools, and how much of each pool is used."""
    cells, count = [part.cell for part in dynamic.parts if isinstance(part, Ref)], len(holes_in(dynamic.structure))
    return cells[:count], cells[count:], [node_of(part) for part in dynamic.parts[2 + len(cells) :]]


def _element(cell: Cell) -> Atom:
    assert isinstance(cell.type, Buffer)
    return cell.type.element


def _stretch(tracer: Tracer, cell: Cell, start: Node, length: Node, frozen: str | None = None) -> Array:
    axis = Axis(start, tracer.build.constant(1), 0)
    return Array.over(Ref(cell), [length], [axis], (tracer.scalar(True), tracer.scalar(False)), frozen)


def _store(tracer: Tracer, cell: Cell, position: Node, number: Node) -> None:
    build = tracer.build
    tracer.update(cell, lambda version: build("store", version, build.convert(number, _element(cell)), position))


def _reserve(tracer: Tracer, cells: Sequence[Cell], used: Node, needed: Node) -> None:
    """Make room in some buffers. Doubling is written out as terms, so that each version's adjoint has its own
    length.
    """
    if not cells:
        return
    build = tracer.build
    capacity = build("dim", tracer.version(cells[0]), 0)

    def grown(element: Atom, old: Node) -> Node:
        size = build("imax", build("imax", needed, build("imul", capacity, 2)), _SMALLEST_BUFFER)
        longer = tracer.allocate(element, [size])
        tracer.for_each([used], lambda index: _store(tracer, longer, index[0], build("load", old, *index)))
        return tracer.version(longer)

    with tracer.region(Kind.PROVIDED, build("lt", capacity, needed)):
        for cell in cells:
            tracer.update(cell, functools.partial(grown, _element(cell)))


def _blank(tracer: Tracer, structure: Value, length: Node) -> DynamicList:
    zero, pools = tracer.build.constant(0), list(_pools_in(structure))
    size = tracer.build("imax", length, 0)
    columns = [tracer.allocate(_atom(hole), [size], narrow=hole.narrow) for hole in holes_in(structure)]
    cells = [*columns, *(tracer.allocate(pool.element, [zero], narrow=pool.narrow) for pool in pools)]
    return _assembled(tracer, structure, length, cells, [zero] * len(pools))


def over(tracer: Tracer, array: Array, python: bool = True) -> DynamicList:
    """A list of the numbers of a whole array, in that array's own memory."""
    return _assembled(tracer, Hole(array.element, python, array.cell.narrow), array.shape[0], [array.cell])


def numbers_of(tracer: Tracer, dynamic: DynamicList) -> Array:
    """A view of a list of numbers."""
    return _stretch(tracer, _layout(dynamic)[0][0], dynamic.start, dynamic.length)


def rebuilt(tracer: Tracer, dynamic: DynamicList, change: Callable[[Array], Value]) -> DynamicList:
    """A copy of a dynamic list, with a whole array that `change` makes in place of each buffer."""
    columns, pools, used = _layout(dynamic)
    given = [_stretch(tracer, cell, dynamic.start, dynamic.length) for cell in columns]
    given += [_stretch(tracer, cell, tracer.build.constant(0), size) for cell, size in zip(pools, used, strict=True)]
    cells = [arrays.as_array(tracer, change(x)).cell for x in given]
    return _assembled(tracer, dynamic.structure, dynamic.length, cells, used)


def copied(tracer: Tracer, dynamic: DynamicList) -> DynamicList:
    return rebuilt(tracer, dynamic, lambda array: arrays.operand(tracer, array))


# ---- Items


def item_at(tracer: Tracer, dynamic: DynamicList, position: Node) -> Value:
    """The item at a position that is known to be in range."""
    if dynamic.structure is ABSENT:
        raise tracer.throw(IndexError, "list index out of range")
    build, (columns, pools) = tracer.build, map(iter, _layout(dynamic)[:2])

    def read(structure: Value) -> Value:
        if isinstance(structure, Hole):
            buffers = [tracer.version(next(columns)) for _ in mixed.columns(structure)]
            return mixed.filled(structure, [build("load", x, build("iadd", dynamic.start, position)) for x in buffers])
        if not isinstance(structure, Compound):
            return structure
        parts = [read(part) for part in structure.parts]
        if not isinstance(structure, Pooled):
            return structure.with_parts(parts)
        start, shape = node_of(parts[0]), [build("imax", node_of(length), 0) for length in parts[1:]]
        if structure.tag.is_list:
            return DynamicList(structure.tag.hole, (Scalar(shape[0]), Scalar(start), Ref(next(pools))))
        flat = _stretch(tracer, next(pools), start, views.size_of(build, shape), _FROZEN)
        if len(shape) == 1:
            return flat
        return views.all_of(tracer, views.reshaped(tracer, flat, shape).base, shape, structure.tag.flag, _FROZEN)

    return read(dynamic.structure)


def _to_pool(tracer: Tracer, pool: Cell, used: Node, source: Array) -> Node:
    end = tracer.build("iadd", used, views.size_of(tracer.build, source.shape))
    _reserve(tracer, [pool], used, end)

    def copy(index: Index) -> None:
        place = tracer.build("iadd", used, tracer.build.offset(source.shape, index))
        _store(tracer, pool, place, arrays.load(tracer, source, index).node)

    tracer.for_each(source.shape, copy)
    return end


def _split(tracer: Tracer, structure: Value, value: Value, pools: Sequence[tuple[Cell, Node]]) -> Value:
    """Take an item apart, and copy its arrays into the pools. Gives its number for each column, and each pool's new
    size.
    """
    build = tracer.build
    if isinstance(value, Object):
        tracer.seal(value.cell, _SEALED, "put a copy in the list, or keep the numbers in one array")
        tracer.observed.listed.setdefault(value.tag, set())
    if isinstance(value, Object | Union):
        return flow.each(tracer, lambda option: _split(tracer, structure, option, pools), tracer.contents(value))
    numbers: list[Value] = []
    extents: list[Value] = []
    if isinstance(structure, Hole):
        is_rounded = isinstance(structure, mixed.MixedHole) and structure.type is REAL and not structure.is_large
        if is_rounded and isinstance(value, Scalar) and mixed.is_large(value) and not tracer.assumed.lists_large_ints:
            tracer.assumed.lists_large_ints = True
            raise Retrace
        zeros = [build.zero(_atom(column)) for column in mixed.columns(structure)]
        numbers.extend(map(Scalar, mixed.placed(build, value, structure) if isinstance(value, Scalar) else zeros))
    elif isinstance(structure, Pooled) and value is not ABSENT:
        if isinstance(value, Array) and value.tag.frozen != _FROZEN:
            tracer.seal(value.cell, _SEALED, "put a `.copy()` of it in the list")
            kind = "new" if not value.cell.ambient else "input" if value.is_whole else "view"
            tracer.observed.listed.setdefault(_sort(value), set()).add(kind)
        ((pool, used),), source = pools, arrays.as_array(tracer, value)
        numbers, extents = [*map(Scalar, (used, *source.shape))], [Scalar(_to_pool(tracer, pool, used, source))]
    elif isinstance(structure, Pooled):
        numbers, extents = [tracer.scalar(0)] * len(structure.parts), [Scalar(pools[0][1])]
    elif isinstance(structure, Compound):
        for part, given in zip(structure.parts, _parts_for(tracer, structure, value), strict=True):
            own = pools[len(extents) :][: len(list(_pools_in(part)))]
            more, further = _pair(_split(tracer, part, given, own))
            numbers, extents = [*numbers, *more], [*extents, *further]
    return tuple_of([tuple_of(numbers), tuple_of(extents)])


def _pair(value: Value) -> list[tuple[Value, ...]]:
    assert isinstance(value, Tuple)
    return [part.parts for part in value.parts if isinstance(part, Tuple)]


def _parts_for(tracer: Tracer, structure: Compound, value: Value) -> Sequence[Value]:
    if isinstance(structure, Union):
        sort = _sort(structure_of(tracer, value) if isinstance(value, Array) else value)
        fits = [_sort(option) == sort for option in options_of(structure)]
        return [part for is_it in fits for part in (tracer.scalar(is_it), value if is_it else ABSENT)]
    return value.parts if isinstance(value, Compound) else [ABSENT] * len(structure.parts)


def _written(tracer: Tracer, dynamic: DynamicList, position: Node, item: Value) -> DynamicList:
    columns, pools, used = _layout(dynamic)
    numbers, extents = _pair(_split(tracer, dynamic.structure, item, list(zip(pools, used, strict=True))))
    for cell, number in zip(columns, numbers, strict=True):
        _store(tracer, cell, tracer.build("iadd", dynamic.start, position), node_of(number))
    return dynamic.with_parts((*dynamic.parts[: 2 + len(columns) + len(pools)], *extents))


def converted(tracer: Tracer, contents: Value, structure: Value) -> DynamicList:
    """A list's contents in a structure that has room for them."""
    if isinstance(contents, Union):
        merged = flow.each(tracer, lambda option: converted(tracer, option, structure), contents, keeps_apart=False)
        assert isinstance(merged, DynamicList)
        return merged
    if isinstance(contents, Tuple):
        dynamic = _blank(tracer, structure, tracer.build.constant(len(contents.parts)))
        for position, item in enumerate(contents.parts):
            dynamic = _written(tracer, dynamic, tracer.build.constant(position), item)
        return dynamic
    assert isinstance(contents, DynamicList)
    if contents.structure == structure:
        return contents
    return filled(tracer, structure, contents.length, lambda position: item_at(tracer, contents, position))


def filled(tracer: Tracer, structure: Value, length: Node, item: Callable[[Node], Value]) -> DynamicList:
    """A new list of this length, whose item at each position is given by a function."""
    made = tracer.new_cell(_blank(tracer, structure, length))

    def copy(position: Node) -> None:
        dynamic = tracer.state.contents[made]
        assert isinstance(dynamic, DynamicList)
        tracer.state.contents[made] = _written(tracer, dynamic, position, item(position))

    flow.repeat(tracer, length, copy)
    dynamic = tracer.state.contents.pop(made)
    assert isinstance(dynamic, DynamicList)
    return dynamic


def with_item(tracer: Tracer, contents: Value, position: Node, item: Value) -> DynamicList:
    structure = joined(tracer, item_structure(tracer, contents), structure_of(tracer, item))
    return _written(tracer, converted(tracer, contents, structure), position, item)


def appended(tracer: Tracer, dynamic: DynamicList, item: Value) -> DynamicList:
    dynamic = converted(tracer, dynamic, joined(tracer, dynamic.structure, structure_of(tracer, item)))
    length = tracer.build("iadd", dynamic.length, 1)
    used, needed = (tracer.build("iadd", dynamic.start, count) for count in (dynamic.length, length))
    _reserve(tracer, _layout(dynamic)[0], used, needed)
    return _written(tracer, dynamic, dynamic.length, item).with_length(length)


def without_first(tracer: Tracer, dynamic: DynamicList) -> DynamicList:
    """Drop the first item, as a queue does. The others move to the front only once as many have been dropped."""
    build = tracer.build
    length, start = build("iadd", dynamic.length, -1), build("iadd", dynamic.start, 1)
    is_due = build("lt", length, start)

    def move(index: Index) -> None:
        for cell in _layout(dynamic)[0]:
            _store(tracer, cell, index[0], build("load", tracer.version(cell), build("iadd", start, index[0])))

    tracer.for_each([build("select", is_due, length, 0)], move)
    return dynamic.with_parts((Scalar(length), Scalar(build("select", is_due, 0, start)), *dynamic.parts[2:]))


def is_plain(structure: Value) -> bool:
    """Whether items of this structure are no more than their numbers, so that a copy is as good as they are."""
    if isinstance(structure, Union) or (isinstance(structure, Tuple) and structure.tag is not list):
        return all(map(is_plain, structure.parts))
    return not isinstance(structure, Compound)


def _filled_in(tracer: Tracer, item: Value) -> Value:
    """An item of a list that began as `[None] * n`, where it must no longer be None."""
    if not isinstance(item, Union) or NONE not in item.parts:
        return item
    (is_none,) = (node_of(flag) for flag, option in item.alternatives if option == NONE)
    cause = "an array is made of a list that still holds None"
    tracer.refuse_unless(tracer.build("negate", is_none), cause, "fill every item first")
    return Union.of(pair for pair in item.alternatives if pair[1] != NONE)


def as_array(tracer: Tracer, dynamic: DynamicList) -> Array:
    """`np.array` of a list."""
    build = tracer.build
    if dynamic.structure is ABSENT:
        return arrays.from_sequence(tracer, tuple_of(()))
    if isinstance(dynamic.structure, Hole):
        return arrays.materialise(tracer, numbers_of(tracer, dynamic))
    if isinstance(hole := options_of(dynamic.structure)[-1], Hole) and options_of(dynamic.structure)[:-1] == (NONE,):
        numbers = filled(tracer, hole, dynamic.length, lambda k: _filled_in(tracer, item_at(tracer, dynamic, k)))
        return as_array(tracer, numbers)
    cause = "an array is made of an empty list, whose items would have decided its rank"
    tracer.refuse_unless(build("lt", 0, dynamic.length), cause, "test for the empty list first")

    def row(position: Node) -> Array:
        item = _filled_in(tracer, item_at(tracer, dynamic, position))
        if isinstance(item, Union) and all(isinstance(option, Array) for option in item.parts[1::2]):
            item = flow.each(tracer, lambda x: arrays.materialise(tracer, x), item, keeps_apart=False)
        if isinstance(item, Union):
            raise tracer.refuse("an array is made of a list of unlike items", "give all the items one type")
        return numbers_of(tracer, item) if isinstance(item, DynamicList) else arrays.as_array(tracer, item)

    first = row(build.constant(0))
    shape = [build("imax", dynamic.length, 0), *first.shape]
    array = arrays.new_array(tracer, first.element, shape, narrow=first.cell.narrow)

    def copy(index: Index) -> None:
        source = arrays.operand(tracer, row(index[0]))
        arrays.require_shape(tracer, source.shape, first.shape, "the requested array has an inhomogeneous shape")
        tracer.for_each(first.shape, lambda i: arrays.store(tracer, array, [*index, *i], source.at(i, None)))

    tracer.for_each(array.shape[:1], copy)
    return array
