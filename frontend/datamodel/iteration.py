"""What a `for` loop needs of the thing that it runs over: a length, and the item at each position."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.core import flow, scalars
from satgrad.frontend.core.known import LONGEST_UNROLL, try_to_know
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import (
    ABSENT,
    Cell,
    Object,
    OneShot,
    Range,
    Record,
    Scalar,
    Static,
    Suspended,
    Tuple,
    Union,
    Value,
    Vector,
    View,
    node_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, KeptFlat
from satgrad.frontend.datamodel import objects, texts
from satgrad.frontend.source.definitions import GENERATOR_EXPRESSION
from satgrad.terms.analysis.bounds import SMALL
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Node
from satgrad.terms.types import Buffer

_LONGEST_CHOICE = 100  # A longer tuple of numbers is indexed through an array.
_CHANGED = (
    "a generator expression runs beside another iterator, and what it reads changes meanwhile",
    "compute its items in the body of the loop, or make it a list comprehension",
)


@dataclass(frozen=True)
class Iteration:
    length: Node
    item: Callable[[Node], Value]
    unrolled: int | None = None  # At most this many items, if each must be traced by itself.
    lists: tuple[Value, ...] = ()  # Those whose length must not change meanwhile.
    premises: tuple[Cell, ...] = ()  # What its items were computed from beforehand, which must not change either.


def opened(m: Machine, value: Value) -> Value:
    """What an object's own `__iter__` gives; anything else is itself."""
    if not (own := objects.special_method(m, value, "__iter__")):
        return value
    if not isinstance(iterator := m.call(own), OneShot):
        raise m.refuse("this `__iter__` cannot be compiled", "have it yield, or return `iter(...)` of a list")
    return iterator


def iterate(m: Machine, value: Value) -> Iteration:
    value = opened(m, value)
    build, contents = m.build, m.contents(objects.usable(m, texts.known(m, value)))
    match contents:
        case Range(parts=(start, stop, step)):
            length = indexing.trip_count(m, node_of(start), node_of(stop), node_of(step))
            return Iteration(length, lambda k: Scalar(build("iadd", build("imul", k, node_of(step)), node_of(start))))
        case KeptFlat():
            raise m.refuse(
                "a loop runs over a `flat` that is kept, and may be read twice", "write `a.flat` in each loop"
            )
        case Array():
            return Iteration(contents.shape[0], lambda k: indexing.get_item(m, contents, Scalar(k)))
        case Tuple(parts=parts):
            return _over_items(m, value, parts)
        case Vector() | Union() if objects.class_of(value) in (list, tuple):
            counts = [len(x.parts) if isinstance(x, Tuple) else math.inf for x in _options(contents)]
            return Iteration(
                length_of(m, contents),
                lambda k: item_of(m, m.contents(value), k),
                None if math.inf in counts else int(max(counts)),
                (value,) if isinstance(value, Object) else (),
            )
        case Union(alternatives=options) if all(isinstance(option, Array | Range) for _, option in options):
            count = flow.each(m, lambda option: Scalar(iterate(m, option).length), contents)
            return Iteration(
                node_of(count), lambda k: flow.each(m, lambda option: iterate(m, option).item(k), contents)
            )
        case Union():
            raise m.refuse("the structure of this depends on the path taken", "loop over it in each branch")
        case Record(tag=(owner, keys)) if owner is dict:
            return _over_items(m, contents, [objects.constant(m, key) for key in keys])
        case Static(range() as known):
            return iterate(m, Range(None, tuple(map(m.scalar, (known.start, known.stop, known.step)))))
        case Static(str() | enum.EnumType() as known):
            return _over_items(m, contents, [Static(item) for item in known])
        case Suspended() if is_expression(contents):
            return _computed_early(m, contents)
        case Suspended():
            raise m.refuse("a generator's items are needed side by side", "wrap it in `list(...)`")
        case OneShot():
            return _combined(m, contents)
        case Static(obj) if isinstance(obj, Iterable):
            raise m.refuse(f"a loop over a `{type(obj).__name__}` cannot be compiled", "make a tuple of it outside")
    if objects.special_method(m, value, "__getitem__"):
        raise m.refuse("a loop over an object that has only `__getitem__` cannot be compiled", "give it an `__iter__`")
    raise m.throw(TypeError, f"'{objects.class_of(value).__name__}' object is not iterable")


def is_expression(value: Value) -> bool:
    """Whether it is the value of a generator expression."""
    return isinstance(value, Suspended) and value.tag[0].name == GENERATOR_EXPRESSION


def _global_arrays(m: Machine) -> list[Cell]:
    """Those that the program has read so far, which any function may read again."""
    cells = (m.context.cells[leaf] for found in m.context.globals.values() for leaf in found.leaves)
    return [cell for cell in cells if isinstance(cell.type, Buffer) and cell.name != "printed"]


def _computed_early(m: Machine, generator: Suspended) -> Iteration:
    """A generator expression whose items are needed beside another's. Nothing may tell that they were listed first."""
    was_sound, captured = m.is_sound(), m.state.reachable([generator, *m.shared.values()])
    earlier = dict.fromkeys(_global_arrays(m))
    with unchanged(m, [*captured, *earlier]):
        items = m.call(Static(list), generator)
    if any(cell in m.written for cell in _global_arrays(m) if cell not in earlier):
        raise m.refuse(*_CHANGED)
    if m.is_sound() is not was_sound:
        raise m.refuse("this iterator may fail part of the way, inside a `try`", "write it as a `for` loop")
    return replace(iterate(m, items), premises=(*captured, *_global_arrays(m)))


@contextlib.contextmanager
def unchanged(m: Machine, cells: Sequence[Cell]) -> Iterator[None]:
    """Refuse a change to what a generator expression reads, since its items were computed early."""

    def held() -> list[object]:
        return [m.version(cell) if cell.type else m.state.contents.get(cell) for cell in cells]

    before = held()
    yield
    if any(old != new and new != ABSENT for old, new in zip(before, held(), strict=True)):
        raise m.refuse(*_CHANGED)


def within_reach(m: Machine, source: Value) -> Value:
    """What a loop runs over. A range that is meant to be endless is cut, so that its length fits in 64 bits."""
    if not isinstance(source, Range):
        return source
    build, (start, stop, step) = m.build, map(node_of, source.parts)
    if not (stop.is_constant and step.is_constant and abs(step.data) < 2**16 and stop.data * step.data > 2**62):
        return source
    nearer, edge, reach = ("imin", 1, LARGEST_INT - 1) if step.data > 0 else ("imax", -2, 1 - LARGEST_INT)
    farthest = build("iadd", build(nearer, start, edge), reach)
    return source.with_parts((Scalar(start), Scalar(build(nearer, stop, farthest)), Scalar(step)))


def stored_items(value: Value) -> Value:
    """A tuple as its own operators and methods see it, which is past any `__iter__` or `__len__` of a subclass."""
    return tuple_of(value.parts) if isinstance(value, Tuple) and value.tag is not list else value


def _options(contents: Value) -> Sequence[Value]:
    return contents.parts[1::2] if isinstance(contents, Union) else [contents]


def length_of(m: Machine, contents: Value) -> Node:
    """The length of a tuple or a list: always the same term, for as long as it does not change."""
    if isinstance(contents, Union):
        (flag, first), *others = contents.alternatives
        return m.build("select", node_of(flag), length_of(m, first), length_of(m, Union.of(others)))
    assert isinstance(contents, Tuple | Vector)
    return contents.length if isinstance(contents, Vector) else m.build.constant(len(contents.parts))


def item_of(m: Machine, contents: Value, position: Node) -> Value:
    """The item of a tuple or a list, at a position that is in range on the path taken."""

    def item(option: Tuple | Vector) -> Value:
        if isinstance(option, Vector):
            return dynamic_lists.item_at(m, option, position)
        if not option.parts or (position.is_constant and not 0 <= position.data < len(option.parts)):
            raise m.throw(IndexError, "list index out of range")
        return choose_item(m, option.parts, position)

    return flow.each(m, item, contents)


def _over_items(m: Machine, source: Value, items: Sequence[Value]) -> Iteration:
    may_change = isinstance(source, Object | View)

    def item(position: Node) -> Value:
        return item_of(m, m.contents(source) if may_change else tuple_of(items), position)

    length = m.build.constant(len(items))
    if _are_many_numbers(items) and not may_change:
        return Iteration(length, _tabulated(m, items))
    return Iteration(length, item, len(items), (source,) if may_change else ())


def _are_many_numbers(items: Sequence[Value]) -> bool:
    kinds = {item.hole if isinstance(item, Scalar) and not isinstance(item, Mixed) else None for item in items}
    return len(items) > _LONGEST_CHOICE and len(kinds) == 1 and None not in kinds


def _tabulated(m: Machine, items: Sequence[Value]) -> Callable[[Node], Value]:
    table, first = arrays.from_sequence(m, tuple_of(items)), items[0]
    assert isinstance(first, Scalar)
    return lambda k: first.with_node(arrays.load(m, table, [k]).node)


def choose_item(m: Machine, items: Sequence[Value], position: Node) -> Value:
    """The item at a position that is known to be in range."""
    if position.is_constant or len(items) == 1:
        return items[position.data if position.is_constant else 0]
    if _are_many_numbers(items):
        return _tabulated(m, items)(position)
    numbers = [item for item in items if isinstance(item, Scalar)]
    if len(numbers) == len(items) and len({number.kind for number in numbers}) == 1:
        chosen = numbers[-1]
        for index in reversed(range(len(numbers) - 1)):
            chosen = scalars.choose(m, m.build("eq", position, index), numbers[index], chosen)
        return chosen
    try_to_know(m, position)

    def between(low: int, high: int) -> Value:
        middle = (low + high) // 2
        if middle == low:
            return items[low]
        halves = functools.partial(between, low, middle), functools.partial(between, middle, high)
        return flow.branch(m, m.build("lt", position, middle), *halves)

    return between(0, len(items))


def _combined(m: Machine, iterator: OneShot) -> Iteration:
    build = m.build
    if iterator.tag == "enumerate":
        inner, start = iterate(m, iterator.parts[0]), node_of(iterator.parts[1])
        if not start.is_constant or start.data > SMALL:
            scalars.apply(m, "add", Scalar(start), Scalar(build("isub", inner.length, 1)))  # It raises on overflow.
        return replace(inner, item=lambda k: tuple_of([Scalar(build("iadd", k, start)), inner.item(k)]))
    if iterator.tag == "reversed":
        inner = iterate(m, iterator.parts[0])
        last = build("isub", inner.length, 1)
        return replace(inner, item=lambda k: inner.item(build("isub", last, k)))
    if iterator.tag == "map":
        function, inner = iterator.parts[0], iterate(m, iterator.parts[1])
        return replace(inner, item=lambda k: m.call(function, *all_items(m, inner.item(k))).settled(m))
    if iterator.tag == "generator":
        return iterate(m, iterator.parts[0])

    sources = [iterate(m, part) for part in iterator.parts]
    lengths = [source.length for source in sources] or [build.constant(0)]
    if iterator.tag == "strict zip":
        for length in lengths:
            m.require(build("eq", length, lengths[0]), ValueError, "the arguments of zip() have different lengths")
    return Iteration(
        functools.reduce(functools.partial(build, "imin"), lengths),
        lambda k: tuple_of(source.item(k) for source in sources),
        min((source.unrolled for source in sources if source.unrolled is not None), default=None),
        tuple(each for source in sources for each in source.lists),
        tuple(cell for source in sources for cell in source.premises),
    )


@intrinsic
def as_tuple(m: Machine, items: Object) -> Value:
    """The tuple of a new list. If only the run knows its length, it is an object that holds the list's vector."""
    return objects.with_contents(
        m,
        items,
        lambda contents: tuple_of(contents.parts) if isinstance(contents, Tuple) else m.new_object(tuple, contents),
    )


def is_long_tuple(value: Value) -> bool:
    """Whether it is a tuple whose length only the run knows."""
    return isinstance(value, Object) and value.tag is tuple


@intrinsic
def has_item(m: Machine, source: Value, position: Scalar) -> Value:
    return Scalar(m.build("lt", position.node, iterate(m, source).length))


@intrinsic
def item_at(m: Machine, source: Value, position: Scalar) -> Value:
    return iterate(m, source).item(position.node)


def known_items(m: Machine, value: Value) -> list[Value] | None:
    """The items, if their number is known and small."""
    contents = m.contents(value := opened(m, value))
    if isinstance(contents, Tuple):
        return list(contents.parts)
    if isinstance(contents, Suspended):
        return None
    iteration = iterate(m, value)
    if not iteration.length.is_constant or iteration.length.data > max(LONGEST_UNROLL, iteration.unrolled or 0):
        return None
    return [iteration.item(m.build.constant(index)) for index in range(iteration.length.data)]


def all_items(m: Machine, value: Value) -> list[Value]:
    items = known_items(m, value := drained(m, value))
    if items is not None:
        return items
    iteration = iterate(m, value)
    try_to_know(m, iteration.length)
    if not isinstance(value, OneShot) or iteration.unrolled is None:
        raise m.refuse("the number of these items is not known until the program runs", "use a list, or index them")
    # As in `dict(zip(names, array))`.
    is_full = m.build("eq", iteration.length, iteration.unrolled)
    m.refuse_unless(is_full, "this ends before its tuple or list does", "give the arguments of `zip` one length")
    return [iteration.item(m.build.constant(index)) for index in range(iteration.unrolled)]


def drained(m: Machine, value: Value) -> Value:
    """A generator's items as a list; anything else is itself."""
    listed: Value = m.call(Static(list), value) if isinstance(value := opened(m, value), Suspended) else value
    return listed


def unpacked(m: Machine, value: Value, count: int) -> list[Value]:
    iteration = iterate(m, drained(m, value))
    m.require(m.build("le", iteration.length, count), ValueError, f"too many values to unpack (expected {count})")
    m.require(m.build("le", count, iteration.length), ValueError, f"not enough values to unpack (expected {count})")
    return [iteration.item(m.build.constant(index)) for index in range(count)]
