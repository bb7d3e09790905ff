"""The contents of a list whose length or order only the run will tell.

Note [Vectors]. All the items have one form. Each number in that form has a buffer, its column.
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
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    ABSENT,
    Cell,
    Compound,
    Hole,
    Narrow,
    Object,
    Ref,
    Scalar,
    Static,
    Tuple,
    Union,
    Value,
    Vector,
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


def _unstorable(m: Machine) -> Unstorable:
    cause = "a list that changes at run time cannot hold such items"
    return Unstorable(cause, "keep numbers, arrays, or tuples and records of them in it", m.build.position)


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
    return isinstance(contents, Vector) or (isinstance(contents, Tuple) and contents.tag is list)


def _widened(place: Hole) -> Hole:
    """A column of a narrow dtype would wrap the Python ints among mixed numbers."""
    return replace(place, narrow=None) if isinstance(place, mixed.MixedHole) and place.type is INT else place


def form_of(m: Machine, value: Value, within: tuple[Value, ...] = ()) -> Value:
    match value:
        case Scalar(node) if node.type in NUMBERS:
            return _widened(value.hole)
        case Static():
            return value
        case Array() as array if array.cell.ambient and _sort(array) in m.context.assumed.listed_by_reference:
            return _reference(m, array)
        case Array() as array:
            return Pooled.of(_Pool(array.element, len(array.shape), False, array.is_dense, array.cell.narrow))
        case Object() if value not in within:
            return form_of(m, m.contents(value), (*within, value))
        case Vector(tag=form):
            return _inner_list(m, form)
        case Union(alternatives=alternatives):
            return joined(m, *(form_of(m, option, within) for _, option in alternatives))
        case Compound(parts=parts):
            return value.with_parts(form_of(m, part, within) for part in parts)
    raise _unstorable(m)


def _reference(m: Machine, array: Array) -> Array:
    base = array.base
    if isinstance(base, views.Reshaped):
        base = base.with_parts((_reference(m, base.inner), *(Hole(INT) for _ in base.shape)))
    flags = m.scalar(array.is_dense), m.scalar(array.covers_buffer)
    return array.with_parts((base, *flags, *(Hole(INT) for _ in array.parts[3:])))


def sorts_to_refer_to(m: Machine, form: Value) -> set[object]:
    """The sorts of array in a form that have been copied from views of inputs, or from nothing but inputs."""
    sorts = {_sort(Pooled.of(pool)) for pool in _pools_in(form) if not pool.is_list}
    return {sort for sort in sorts if "view" in (kinds := m.context.listed.get(sort, ())) or kinds == {"input"}}


def is_listed(m: Machine, cell: Cell) -> bool:
    """Whether a list that changes at run time has a copy of it."""
    return cell in m.seals and m.seals[cell][0] == _SEALED


def _inner_list(m: Machine, form: Value) -> Pooled:
    form = Hole(BOOL) if form is ABSENT else form
    if not isinstance(form, Hole):
        raise _unstorable(m)
    return Pooled.of(_Pool(_atom(form), 1, True, form.python, form.narrow))


def items_form(m: Machine, contents: Value) -> Value:
    """The form that has room for every item of a list."""
    if isinstance(contents, Vector):
        return contents.form
    if isinstance(contents, Union):
        return joined(m, *(items_form(m, option) for _, option in contents.alternatives))
    return joined(m, *(form_of(m, part) for part in getattr(contents, "parts", ())))


def _options(form: Value) -> Sequence[Value]:
    return form.parts[1::2] if isinstance(form, Union) else [] if form is ABSENT else [form]


def joined(m: Machine, *forms: Value) -> Value:
    options: dict[object, Value] = {}
    for option in (option for form in forms for option in _options(form)):
        options[_sort(option)] = _joined_alike(m, options.get(_sort(option), option), option)
    return Union.of((Hole(BOOL), option) for option in options.values()) if options else ABSENT


def _joined_alike(m: Machine, a: Value, b: Value) -> Value:
    if a == b:
        return a
    if isinstance(a, Hole) and isinstance(b, Hole):
        place = mixed.joined(a, b)
        # A form has forgotten its constants, and most such ints are 0. `_split` sees whether one may be large.
        if isinstance(place, mixed.MixedHole) and not m.context.assumed.lists_large_ints:
            place = replace(place, is_large=any(isinstance(x, mixed.MixedHole) and x.is_large for x in (a, b)))
        # It is not worth two more columns to tell Python's floats from NumPy's.
        return mixed.shared(place) if all(cls.type is REAL for cls in mixed.classes_of(place)) else _widened(place)
    assert isinstance(a, Compound) and isinstance(b, Compound)
    if a.kind == b.kind:
        return a.with_parts(map(functools.partial(joined, m), a.parts, b.parts))
    x, y = (form.tag if isinstance(form, Pooled) else _inner_list(m, joined(m, *form.parts)).tag for form in (a, b))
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


def _assembled(m: Machine, form: Value, length: Node, cells: Sequence[Cell], used: Sequence[Node] = ()) -> Vector:
    return Vector(form, (Scalar(length), m.scalar(0), *map(Ref, cells), *map(Scalar, used)))


def _layout(vector: Vector) -> tuple[list[Cell], list[Cell], list[Node]]:
    """The columns, the pools, and how much of each pool is used."""
    cells, count = [part.cell for part in vector.parts if isinstance(part, Ref)], len(holes_in(vector.form))
    return cells[:count], cells[count:], [node_of(part) for part in vector.parts[2 + len(cells) :]]


def _element(cell: Cell) -> Atom:
    assert isinstance(cell.type, Buffer)
    return cell.type.element


def _stretch(m: Machine, cell: Cell, start: Node, length: Node, frozen: str | None = None) -> Array:
    axis = Axis(start, m.build.constant(1), 0)
    return Array.over(Ref(cell), [length], [axis], (m.scalar(True), m.scalar(False)), frozen)


def _store(m: Machine, cell: Cell, position: Node, number: Node) -> None:
    m.update(cell, lambda version: m.build("store", version, m.build.convert(number, _element(cell)), position))


def _reserve(m: Machine, cells: Sequence[Cell], used: Node, needed: Node) -> None:
    """Doubling is spelled out, so that each version's adjoint has that version's own length."""
    if not cells:
        return
    build = m.build
    capacity = build("dim", m.version(cells[0]), 0)

    def grown(element: Atom, old: Node) -> Node:
        size = build("imax", build("imax", needed, build("imul", capacity, 2)), _SMALLEST_BUFFER)
        longer = m.allocate(element, [size])
        m.for_each([used], lambda index: _store(m, longer, index[0], build("load", old, *index)))
        return m.version(longer)

    with m.region(Kind.PROVIDED, build("lt", capacity, needed)):
        for cell in cells:
            m.update(cell, functools.partial(grown, _element(cell)))


def _blank(m: Machine, form: Value, length: Node) -> Vector:
    zero, pools = m.build.constant(0), list(_pools_in(form))
    columns = [m.allocate(_atom(hole), [m.build("imax", length, 0)], narrow=hole.narrow) for hole in holes_in(form)]
    cells = [*columns, *(m.allocate(pool.element, [zero], narrow=pool.narrow) for pool in pools)]
    return _assembled(m, form, length, cells, [zero] * len(pools))


def over(m: Machine, array: Array, python: bool = True) -> Vector:
    """A list of the numbers of a whole array, in that array's own memory."""
    return _assembled(m, Hole(array.element, python, array.cell.narrow), array.shape[0], [array.cell])


def numbers_of(m: Machine, vector: Vector) -> Array:
    """A view of a list of numbers."""
    return _stretch(m, _layout(vector)[0][0], vector.start, vector.length)


def rebuilt(m: Machine, vector: Vector, change: Callable[[Array], Value]) -> Vector:
    """The same list, with a whole array that `change` makes in place of each buffer."""
    columns, pools, used = _layout(vector)
    given = [_stretch(m, cell, vector.start, vector.length) for cell in columns]
    given += [_stretch(m, cell, m.build.constant(0), size) for cell, size in zip(pools, used, strict=True)]
    return _assembled(m, vector.form, vector.length, [arrays.as_array(m, change(x)).cell for x in given], used)


def copied(m: Machine, vector: Vector) -> Vector:
    return rebuilt(m, vector, lambda array: arrays.operand(m, array))


# ---- Items


def item_at(m: Machine, vector: Vector, position: Node) -> Value:
    """The item at a position that is known to be in range."""
    if vector.form is ABSENT:
        raise m.throw(IndexError, "list index out of range")
    build, (columns, pools) = m.build, map(iter, _layout(vector)[:2])

    def read(form: Value) -> Value:
        if isinstance(form, Hole):
            place = build("iadd", vector.start, position)
            return mixed.filled(form, [build("load", m.version(next(columns)), place) for _ in mixed.columns(form)])
        if not isinstance(form, Compound):
            return form
        parts = [read(part) for part in form.parts]
        if not isinstance(form, Pooled):
            return form.with_parts(parts)
        start, shape = node_of(parts[0]), [build("imax", node_of(length), 0) for length in parts[1:]]
        if form.tag.is_list:
            return Vector(form.tag.hole, (Scalar(shape[0]), Scalar(start), Ref(next(pools))))
        flat = _stretch(m, next(pools), start, views.size_of(build, shape), _FROZEN)
        if len(shape) == 1:
            return flat
        return views.all_of(m, views.reshaped(m, flat, shape).base, shape, form.tag.flag, _FROZEN)

    return read(vector.form)


def _to_pool(m: Machine, pool: Cell, used: Node, source: Array) -> Node:
    end = m.build("iadd", used, views.size_of(m.build, source.shape))
    _reserve(m, [pool], used, end)

    def copy(index: Index) -> None:
        place = m.build("iadd", used, views.ravel(m.build, index, source.shape))
        _store(m, pool, place, arrays.load(m, source, index).node)

    m.for_each(source.shape, copy)
    return end


def _split(m: Machine, form: Value, value: Value, pools: Sequence[tuple[Cell, Node]]) -> Value:
    """A pair: a number for each column of a form, and the new extent of each of its pools."""
    if isinstance(value, Object):
        m.seal(value.cell, _SEALED, "put a copy in the list, or keep the numbers in one array")
    if isinstance(value, Object | Union):
        return flow.each(m, lambda option: _split(m, form, option, pools), m.contents(value))
    numbers: list[Value] = []
    extents: list[Value] = []
    if isinstance(form, Hole):
        is_rounded = isinstance(form, mixed.MixedHole) and form.type is REAL and not form.is_large
        if is_rounded and isinstance(value, Scalar) and mixed.is_large(value):
            m.context.list_large_ints()
        zeros = [m.build.zero(_atom(column)) for column in mixed.columns(form)]
        numbers.extend(map(Scalar, mixed.placed(m.build, value, form) if isinstance(value, Scalar) else zeros))
    elif isinstance(form, Pooled) and value is not ABSENT:
        if isinstance(value, Array) and value.tag.frozen != _FROZEN:
            m.seal(value.cell, _SEALED, "put a `.copy()` of it in the list")
            kind = "new" if not value.cell.ambient else "input" if value.is_whole else "view"
            m.context.listed.setdefault(_sort(value), set()).add(kind)
        ((pool, used),), source = pools, arrays.as_array(m, value)
        numbers, extents = [*map(Scalar, (used, *source.shape))], [Scalar(_to_pool(m, pool, used, source))]
    elif isinstance(form, Pooled):
        numbers, extents = [m.scalar(0)] * len(form.parts), [Scalar(pools[0][1])]
    elif isinstance(form, Compound):
        for part, given in zip(form.parts, _parts_for(m, form, value), strict=True):
            own = pools[len(extents) :][: len(list(_pools_in(part)))]
            more, further = _pair(_split(m, part, given, own))
            numbers, extents = [*numbers, *more], [*extents, *further]
    return tuple_of([tuple_of(numbers), tuple_of(extents)])


def _pair(value: Value) -> list[tuple[Value, ...]]:
    assert isinstance(value, Tuple)
    return [part.parts for part in value.parts if isinstance(part, Tuple)]


def _parts_for(m: Machine, form: Compound, value: Value) -> Sequence[Value]:
    if isinstance(form, Union):
        sort = _sort(form_of(m, value) if isinstance(value, Array) else value)
        fits = [_sort(option) == sort for option in _options(form)]
        return [part for is_it in fits for part in (m.scalar(is_it), value if is_it else ABSENT)]
    return value.parts if isinstance(value, Compound) else [ABSENT] * len(form.parts)


def _written(m: Machine, vector: Vector, position: Node, item: Value) -> Vector:
    columns, pools, used = _layout(vector)
    numbers, extents = _pair(_split(m, vector.form, item, list(zip(pools, used, strict=True))))
    for cell, number in zip(columns, numbers, strict=True):
        _store(m, cell, position, node_of(number))
    return _assembled(m, vector.form, vector.length, [*columns, *pools], [node_of(extent) for extent in extents])


def converted(m: Machine, contents: Value, form: Value) -> Vector:
    """A list's contents in a form that has room for them."""
    if isinstance(contents, Union):
        merged = flow.each(m, lambda option: converted(m, option, form), contents, keeps_apart=False)
        assert isinstance(merged, Vector)
        return merged
    if isinstance(contents, Tuple):
        vector = _blank(m, form, m.build.constant(len(contents.parts)))
        for position, item in enumerate(contents.parts):
            vector = _written(m, vector, m.build.constant(position), item)
        return vector
    assert isinstance(contents, Vector)
    if contents.form == form:
        return contents
    return filled(m, form, contents.length, lambda position: item_at(m, contents, position))


def filled(m: Machine, form: Value, length: Node, item: Callable[[Node], Value]) -> Vector:
    made = m.new_cell(_blank(m, form, length))

    def copy(position: Node) -> None:
        vector = m.state.contents[made]
        assert isinstance(vector, Vector)
        m.state.contents[made] = _written(m, vector, position, item(position))

    flow.repeat(m, length, copy)
    vector = m.state.contents.pop(made)
    assert isinstance(vector, Vector)
    return vector


def with_item(m: Machine, contents: Value, position: Node, item: Value) -> Vector:
    return _written(m, converted(m, contents, joined(m, items_form(m, contents), form_of(m, item))), position, item)


def appended(m: Machine, vector: Vector, item: Value) -> Vector:
    vector = converted(m, vector, joined(m, vector.form, form_of(m, item)))
    length = m.build("iadd", vector.length, 1)
    _reserve(m, _layout(vector)[0], vector.length, length)
    return _written(m, vector, vector.length, item).with_length(length)


def is_plain(form: Value) -> bool:
    """Whether items of this form are no more than their numbers, so that a copy is as good as they are."""
    if isinstance(form, Compound):
        return (isinstance(form, Union) or isinstance(form, Tuple) and form.tag is not list) and all(
            map(is_plain, form.parts)
        )
    return True


def as_array(m: Machine, vector: Vector) -> Array:
    """`np.array` of a list."""
    build = m.build
    if vector.form is ABSENT:
        return arrays.from_sequence(m, tuple_of(()))
    if isinstance(vector.form, Hole):
        return arrays.materialise(m, arrays.operand(m, numbers_of(m, vector)))
    cause = "an array is made of an empty list, whose items would have decided its rank"
    m.refuse_unless(build("lt", 0, vector.length), cause, "test for the empty list first")

    def row(position: Node) -> Array:
        item = item_at(m, vector, position)
        if isinstance(item, Union) and all(isinstance(option, Array) for option in item.parts[1::2]):
            item = flow.each(m, lambda x: arrays.materialise(m, arrays.operand(m, x)), item, keeps_apart=False)
        if isinstance(item, Union):
            raise m.refuse("an array is made of a list of unlike items", "give all the items one type")
        return numbers_of(m, item) if isinstance(item, Vector) else arrays.as_array(m, item)

    first = row(build.constant(0))
    array = arrays.new_array(
        m, first.element, [build("imax", vector.length, 0), *first.shape], narrow=first.cell.narrow
    )

    def copy(index: Index) -> None:
        source = row(index[0])
        for length, wanted in zip(source.shape, first.shape, strict=True):
            m.require(build("eq", length, wanted), ValueError, "the requested array has an inhomogeneous shape")
        m.for_each(first.shape, lambda i: arrays.store(m, array, [*index, *i], arrays.load(m, source, i).node))

    m.for_each(array.shape[:1], copy)
    return array
