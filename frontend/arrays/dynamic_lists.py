"""The contents of a list whose length or order only the run will tell.

Note [Dynamic lists]. All the items have one form. Each number in that form has a buffer, its column.
An array or an inner list is copied to the end of a pool, and its columns say where it lies. A pool
is never written twice, so a view of it stays true. Python would keep a reference instead of a copy:
the original is therefore sealed and the copy frozen, and a write that could tell them apart is refused.
If such a list goes to Python with views of the caller's arrays in it, the program is traced again with those kept by
reference: their form is the view itself, with columns for its offsets, steps and lengths.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import dtypes, flow, mixed, views
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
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
    """Items that no columns can hold."""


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
    """The form of an array or an inner list. Its parts are holes for its place in the pool, and its shape."""

    tag: _Pool

    @classmethod
    def of(cls, pool: _Pool) -> Pooled:
        return cls(pool, (Hole(INT),) * (1 + pool.rank))


# ---- Forms


def _unstorable(tracer: Tracer) -> Unstorable:
    cause = "a list that changes at run time cannot hold such items"
    return Unstorable(cause, "keep numbers, arrays, or tuples and records of them in it", tracer.build.position)


def _atom(form: Value) -> Atom:
    assert isinstance(form, Hole) and isinstance(form.type, Atom)
    return form.type


def _sort(value: Value) -> object:
    """What a value has in common with the alternative of a form that holds it."""
    if isinstance(value, Array):
        return value if holes_in(value) else (value.element, len(value.shape), value.cell.narrow)
    if isinstance(value, Pooled):
        return list if value.tag.is_list else (*value.tag[:2], value.tag.narrow)
    return list if is_list(value) else value.kind


def is_list(contents: Value) -> bool:
    return isinstance(contents, DynamicList) or (isinstance(contents, Tuple) and contents.tag is list)


def _widened(place: Hole) -> Hole:
    """A column of a narrow dtype would wrap the Python ints among mixed numbers."""
    return replace(place, narrow=None) if isinstance(place, mixed.MixedHole) and place.type is INT else place


def form_of(tracer: Tracer, value: Value, within: tuple[Value, ...] = ()) -> Value:
    match value:
        case Scalar(node) if node.type in NUMBERS:
            return _widened(value.hole)
        case Static():
            return value
        case Array() as array if array.cell.ambient and _sort(array) in tracer.context.assumed.listed_by_reference:
            return _reference(tracer, array)
        case Array() as array:
            return Pooled.of(_Pool(array.element, len(array.shape), False, array.is_dense, array.cell.narrow))
        case Object() if value not in within:
            return form_of(tracer, tracer.contents(value), (*within, value))
        case DynamicList(tag=form):
            return _inner_list(tracer, form)
        case Union(alternatives=alternatives):
            return joined(tracer, *(form_of(tracer, option, within) for _, option in alternatives))
        case Compound(parts=parts):
            return value.with_parts(form_of(tracer, part, within) for part in parts)
    raise _unstorable(tracer)


def _reference(tracer: Tracer, array: Array) -> Array:
    base = array.base
    if isinstance(base, views.Reshaped):
        base = base.with_parts((_reference(tracer, base.inner), *(Hole(INT) for _ in base.shape)))
    flags = tracer.scalar(array.is_dense), tracer.scalar(array.covers_buffer)
    return array.with_parts((base, *flags, *(Hole(INT) for _ in array.parts[3:])))


def sorts_to_refer_to(tracer: Tracer, form: Value) -> set[object]:
    """The sorts of array in a form that have been copied from views of inputs, or from nothing but inputs."""
    sorts = {_sort(Pooled.of(pool)) for pool in _pools_in(form) if not pool.is_list}
    return {sort for sort in sorts if "view" in (kinds := tracer.context.listed.get(sort, ())) or kinds == {"input"}}


def is_listed(tracer: Tracer, cell: Cell) -> bool:
    """Whether a list that changes at run time has a copy of it."""
    return cell in tracer.seals and tracer.seals[cell][0] == _SEALED


def _inner_list(tracer: Tracer, form: Value) -> Pooled:
    form = Hole(BOOL) if form is ABSENT else form
    if not isinstance(form, Hole):
        raise _unstorable(tracer)
    return Pooled.of(_Pool(_atom(form), 1, True, form.python, form.narrow))


def items_form(tracer: Tracer, contents: Value) -> Value:
    """The form that has room for every item of a list."""
    if isinstance(contents, DynamicList):
        return contents.form
    if isinstance(contents, Union):
        return joined(tracer, *(items_form(tracer, option) for _, option in contents.alternatives))
    return joined(tracer, *(form_of(tracer, part) for part in getattr(contents, "parts", ())))


def _options(form: Value) -> Sequence[Value]:
    return form.parts[1::2] if isinstance(form, Union) else [] if form is ABSENT else [form]


def joined(tracer: Tracer, *forms: Value) -> Value:
    options: dict[object, Value] = {}
    for option in (option for form in forms for option in _options(form)):
        options[_sort(option)] = _joined_alike(tracer, options.get(_sort(option), option), option)
    return Union.of((Hole(BOOL), option) for option in options.values()) if options else ABSENT


def _joined_alike(tracer: Tracer, a: Value, b: Value) -> Value:
    if a == b:
        return a
    if isinstance(a, Hole) and isinstance(b, Hole):
        place = mixed.joined(a, b)
        # A form has forgotten its constants, and most such ints are 0. `_split` sees whether one may be large.
        if isinstance(place, mixed.MixedHole) and not tracer.context.assumed.lists_large_ints:
            place = replace(place, is_large=any(isinstance(x, mixed.MixedHole) and x.is_large for x in (a, b)))
        # It is not worth two more columns to tell Python's floats from NumPy's.
        return mixed.shared(place) if all(cls.type is REAL for cls in mixed.classes_of(place)) else _widened(place)
    assert isinstance(a, Compound) and isinstance(b, Compound)
    if a.kind == b.kind:
        return a.with_parts(map(functools.partial(joined, tracer), a.parts, b.parts))
    x, y = (
        form.tag if isinstance(form, Pooled) else _inner_list(tracer, joined(tracer, *form.parts)).tag
        for form in (a, b)
    )
    item = dtypes.joined(x.hole, y.hole)
    return Pooled.of(x._replace(element=_atom(item), flag=x.flag and y.flag, narrow=item.narrow))


def _pools_in(form: Value) -> Iterator[_Pool]:
    if isinstance(form, Pooled):
        yield form.tag
    elif isinstance(form, Compound):
        for part in form.parts:
            yield from _pools_in(part)


def holds_narrow(form: Value) -> bool:
    return any(hole.narrow for hole in (*holes_in(form), *(pool.hole for pool in _pools_in(form))))


def holes_in(form: Value) -> list[Hole]:
    return [column for leaf in leaves(form) if isinstance(leaf, Hole) for column in mixed.columns(leaf)]


# ---- Buffers


def _assembled(
    tracer: Tracer, form: Value, length: Node, cells: Sequence[Cell], used: Sequence[Node] = ()
) -> DynamicList:
    return DynamicList(form, (Scalar(length), tracer.scalar(0), *map(Ref, cells), *map(Scalar, used)))


def _layout(vector: DynamicList) -> tuple[list[Cell], list[Cell], list[Node]]:
    """The columns, the pools, and how much of each pool is used."""
    cells, count = [part.cell for part in vector.parts if isinstance(part, Ref)], len(holes_in(vector.form))
    return cells[:count], cells[count:], [node_of(part) for part in vector.parts[2 + len(cells) :]]


def _element(cell: Cell) -> Atom:
    assert isinstance(cell.type, Buffer)
    return cell.type.element


def _stretch(tracer: Tracer, cell: Cell, start: Node, length: Node, frozen: str | None = None) -> Array:
    axis = Axis(start, tracer.build.constant(1), 0)
    return Array.over(Ref(cell), [length], [axis], (tracer.scalar(True), tracer.scalar(False)), frozen)


def _store(tracer: Tracer, cell: Cell, position: Node, number: Node) -> None:
    tracer.update(
        cell, lambda version: tracer.build("store", version, tracer.build.convert(number, _element(cell)), position)
    )


def _reserve(tracer: Tracer, cells: Sequence[Cell], used: Node, needed: Node) -> None:
    """Doubling is spelled out, so that each version's adjoint has that version's own length."""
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


def _blank(tracer: Tracer, form: Value, length: Node) -> DynamicList:
    zero, pools = tracer.build.constant(0), list(_pools_in(form))
    columns = [
        tracer.allocate(_atom(hole), [tracer.build("imax", length, 0)], narrow=hole.narrow) for hole in holes_in(form)
    ]
    cells = [*columns, *(tracer.allocate(pool.element, [zero], narrow=pool.narrow) for pool in pools)]
    return _assembled(tracer, form, length, cells, [zero] * len(pools))


def over(tracer: Tracer, array: Array, python: bool = True) -> DynamicList:
    """A list of the numbers of a whole array, in that array's own memory."""
    return _assembled(tracer, Hole(array.element, python, array.cell.narrow), array.shape[0], [array.cell])


def numbers_of(tracer: Tracer, vector: DynamicList) -> Array:
    """A view of a list of numbers."""
    return _stretch(tracer, _layout(vector)[0][0], vector.start, vector.length)


def rebuilt(tracer: Tracer, vector: DynamicList, change: Callable[[Array], Value]) -> DynamicList:
    """The same list, with a whole array that `change` makes in place of each buffer."""
    columns, pools, used = _layout(vector)
    given = [_stretch(tracer, cell, vector.start, vector.length) for cell in columns]
    given += [_stretch(tracer, cell, tracer.build.constant(0), size) for cell, size in zip(pools, used, strict=True)]
    return _assembled(
        tracer, vector.form, vector.length, [arrays.as_array(tracer, change(x)).cell for x in given], used
    )


def copied(tracer: Tracer, vector: DynamicList) -> DynamicList:
    return rebuilt(tracer, vector, lambda array: arrays.operand(tracer, array))


# ---- Items


def item_at(tracer: Tracer, vector: DynamicList, position: Node) -> Value:
    """The item at a position that is known to be in range."""
    if vector.form is ABSENT:
        raise tracer.throw(IndexError, "list index out of range")
    build, (columns, pools) = tracer.build, map(iter, _layout(vector)[:2])

    def read(form: Value) -> Value:
        if isinstance(form, Hole):
            place = build("iadd", vector.start, position)
            return mixed.filled(
                form, [build("load", tracer.version(next(columns)), place) for _ in mixed.columns(form)]
            )
        if not isinstance(form, Compound):
            return form
        parts = [read(part) for part in form.parts]
        if not isinstance(form, Pooled):
            return form.with_parts(parts)
        start, shape = node_of(parts[0]), [build("imax", node_of(length), 0) for length in parts[1:]]
        if form.tag.is_list:
            return DynamicList(form.tag.hole, (Scalar(shape[0]), Scalar(start), Ref(next(pools))))
        flat = _stretch(tracer, next(pools), start, views.size_of(build, shape), _FROZEN)
        if len(shape) == 1:
            return flat
        return views.all_of(tracer, views.reshaped(tracer, flat, shape).base, shape, form.tag.flag, _FROZEN)

    return read(vector.form)


def _to_pool(tracer: Tracer, pool: Cell, used: Node, source: Array) -> Node:
    end = tracer.build("iadd", used, views.size_of(tracer.build, source.shape))
    _reserve(tracer, [pool], used, end)

    def copy(index: Index) -> None:
        place = tracer.build("iadd", used, views.ravel(tracer.build, index, source.shape))
        _store(tracer, pool, place, arrays.load(tracer, source, index).node)

    tracer.for_each(source.shape, copy)
    return end


def _split(tracer: Tracer, form: Value, value: Value, pools: Sequence[tuple[Cell, Node]]) -> Value:
    """A pair: a number for each column of a form, and the new extent of each of its pools."""
    if isinstance(value, Object):
        tracer.seal(value.cell, _SEALED, "put a copy in the list, or keep the numbers in one array")
    if isinstance(value, Object | Union):
        return flow.each(tracer, lambda option: _split(tracer, form, option, pools), tracer.contents(value))
    numbers: list[Value] = []
    extents: list[Value] = []
    if isinstance(form, Hole):
        is_rounded = isinstance(form, mixed.MixedHole) and form.type is REAL and not form.is_large
        if is_rounded and isinstance(value, Scalar) and mixed.is_large(value):
            tracer.context.list_large_ints()
        zeros = [tracer.build.zero(_atom(column)) for column in mixed.columns(form)]
        numbers.extend(map(Scalar, mixed.placed(tracer.build, value, form) if isinstance(value, Scalar) else zeros))
    elif isinstance(form, Pooled) and value is not ABSENT:
        if isinstance(value, Array) and value.tag.frozen != _FROZEN:
            tracer.seal(value.cell, _SEALED, "put a `.copy()` of it in the list")
            kind = "new" if not value.cell.ambient else "input" if value.is_whole else "view"
            tracer.context.listed.setdefault(_sort(value), set()).add(kind)
        ((pool, used),), source = pools, arrays.as_array(tracer, value)
        numbers, extents = [*map(Scalar, (used, *source.shape))], [Scalar(_to_pool(tracer, pool, used, source))]
    elif isinstance(form, Pooled):
        numbers, extents = [tracer.scalar(0)] * len(form.parts), [Scalar(pools[0][1])]
    elif isinstance(form, Compound):
        for part, given in zip(form.parts, _parts_for(tracer, form, value), strict=True):
            own = pools[len(extents) :][: len(list(_pools_in(part)))]
            more, further = _pair(_split(tracer, part, given, own))
            numbers, extents = [*numbers, *more], [*extents, *further]
    return tuple_of([tuple_of(numbers), tuple_of(extents)])


def _pair(value: Value) -> list[tuple[Value, ...]]:
    assert isinstance(value, Tuple)
    return [part.parts for part in value.parts if isinstance(part, Tuple)]


def _parts_for(tracer: Tracer, form: Compound, value: Value) -> Sequence[Value]:
    if isinstance(form, Union):
        sort = _sort(form_of(tracer, value) if isinstance(value, Array) else value)
        fits = [_sort(option) == sort for option in _options(form)]
        return [part for is_it in fits for part in (tracer.scalar(is_it), value if is_it else ABSENT)]
    return value.parts if isinstance(value, Compound) else [ABSENT] * len(form.parts)


def _written(tracer: Tracer, vector: DynamicList, position: Node, item: Value) -> DynamicList:
    columns, pools, used = _layout(vector)
    numbers, extents = _pair(_split(tracer, vector.form, item, list(zip(pools, used, strict=True))))
    for cell, number in zip(columns, numbers, strict=True):
        _store(tracer, cell, position, node_of(number))
    return _assembled(tracer, vector.form, vector.length, [*columns, *pools], [node_of(extent) for extent in extents])


def converted(tracer: Tracer, contents: Value, form: Value) -> DynamicList:
    """A list's contents in a form that has room for them."""
    if isinstance(contents, Union):
        merged = flow.each(tracer, lambda option: converted(tracer, option, form), contents, keeps_apart=False)
        assert isinstance(merged, DynamicList)
        return merged
    if isinstance(contents, Tuple):
        vector = _blank(tracer, form, tracer.build.constant(len(contents.parts)))
        for position, item in enumerate(contents.parts):
            vector = _written(tracer, vector, tracer.build.constant(position), item)
        return vector
    assert isinstance(contents, DynamicList)
    if contents.form == form:
        return contents
    return filled(tracer, form, contents.length, lambda position: item_at(tracer, contents, position))


def filled(tracer: Tracer, form: Value, length: Node, item: Callable[[Node], Value]) -> DynamicList:
    made = tracer.new_cell(_blank(tracer, form, length))

    def copy(position: Node) -> None:
        vector = tracer.state.contents[made]
        assert isinstance(vector, DynamicList)
        tracer.state.contents[made] = _written(tracer, vector, position, item(position))

    flow.repeat(tracer, length, copy)
    vector = tracer.state.contents.pop(made)
    assert isinstance(vector, DynamicList)
    return vector


def with_item(tracer: Tracer, contents: Value, position: Node, item: Value) -> DynamicList:
    return _written(
        tracer,
        converted(tracer, contents, joined(tracer, items_form(tracer, contents), form_of(tracer, item))),
        position,
        item,
    )


def appended(tracer: Tracer, vector: DynamicList, item: Value) -> DynamicList:
    vector = converted(tracer, vector, joined(tracer, vector.form, form_of(tracer, item)))
    length = tracer.build("iadd", vector.length, 1)
    _reserve(tracer, _layout(vector)[0], vector.length, length)
    return _written(tracer, vector, vector.length, item).with_length(length)


def is_plain(form: Value) -> bool:
    """Whether items of this form are no more than their numbers, so that a copy is as good as they are."""
    if isinstance(form, Compound):
        return (isinstance(form, Union) or isinstance(form, Tuple) and form.tag is not list) and all(
            map(is_plain, form.parts)
        )
    return True


def as_array(tracer: Tracer, vector: DynamicList) -> Array:
    """`np.array` of a list."""
    build = tracer.build
    if vector.form is ABSENT:
        return arrays.from_sequence(tracer, tuple_of(()))
    if isinstance(vector.form, Hole):
        return arrays.materialise(tracer, arrays.operand(tracer, numbers_of(tracer, vector)))
    cause = "an array is made of an empty list, whose items would have decided its rank"
    tracer.refuse_unless(build("lt", 0, vector.length), cause, "test for the empty list first")

    def row(position: Node) -> Array:
        item = item_at(tracer, vector, position)
        if isinstance(item, Union) and all(isinstance(option, Array) for option in item.parts[1::2]):
            item = flow.each(
                tracer, lambda x: arrays.materialise(tracer, arrays.operand(tracer, x)), item, keeps_apart=False
            )
        if isinstance(item, Union):
            raise tracer.refuse("an array is made of a list of unlike items", "give all the items one type")
        return numbers_of(tracer, item) if isinstance(item, DynamicList) else arrays.as_array(tracer, item)

    first = row(build.constant(0))
    array = arrays.new_array(
        tracer, first.element, [build("imax", vector.length, 0), *first.shape], narrow=first.cell.narrow
    )

    def copy(index: Index) -> None:
        source = row(index[0])
        for length, wanted in zip(source.shape, first.shape, strict=True):
            tracer.require(build("eq", length, wanted), ValueError, "the requested array has an inhomogeneous shape")
        tracer.for_each(
            first.shape, lambda i: arrays.store(tracer, array, [*index, *i], arrays.load(tracer, source, i).node)
        )

    tracer.for_each(array.shape[:1], copy)
    return array
