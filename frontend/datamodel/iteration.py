"""Iteration over any traced value.

Terms have only counted loops, so every iterable is turned into an `Iteration`: a length, and a function from a
position to an item. `zip`, `enumerate` and `reversed` combine these. Generators are the exception, since their items
have no positions: their bodies are traced around the loop's body, by `python/statements.py`.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.core import flow, scalars, stand_ins
from satgrad.frontend.core.known import LONGEST_UNROLL, try_to_know
from satgrad.frontend.core.library import METHODS, in_prelude, intrinsic, method
from satgrad.frontend.core.mixed import Mixed
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    Cell,
    DynamicList,
    Handle,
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
    View,
    node_of,
    options_of,
    tuple_of,
)
from satgrad.frontend.core.views import Array, KeptFlat
from satgrad.frontend.datamodel import builtins_in_python, folding, native_types, objects, texts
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


def is_resumable(tracer: Tracer, value: Value) -> bool:
    """Whether it is an iterator that remembers its position, and so has a `__next__` to call."""
    return objects.class_of(value) is objects.Cursor or bool(objects.special_method(tracer, value, "__next__"))


def own_iterator(tracer: Tracer, value: Value) -> Value | None:
    """What `iter` gives for a kept iterator, or for an object of the user's that can be iterated. Otherwise None."""
    cls = objects.class_of(value)
    if cls is objects.Cursor:
        return value
    if own := objects.special_method(tracer, value, "__iter__"):
        iterator = tracer.call(own)
        if not isinstance(iterator, OneShot) and not is_resumable(tracer, iterator):
            raise tracer.refuse("this `__iter__` cannot be compiled", "have it yield, or return `iter(...)` of a list")
        return iterator
    if not hasattr(cls, "__iter__") and objects.special_method(tracer, value, "__getitem__"):
        if stand_ins.defined_in(cls.__module__):
            raise tracer.refuse(f"a loop over a `{cls.__name__}` cannot be compiled", "loop over its positions")
        return in_prelude(tracer, builtins_in_python.indexed, value)
    return None


def opened(tracer: Tracer, value: Value) -> Value:
    """A `OneShot` for an object that has its own way to be iterated. Any other value is itself."""
    if isinstance(value, Handle):
        return METHODS[Handle, "__iter__"].handler(tracer, value)
    iterator = own_iterator(tracer, value)
    if iterator is None or isinstance(iterator, OneShot):
        return iterator or value
    if objects.class_of(iterator) is objects.Cursor:
        return in_prelude(tracer, builtins_in_python.remaining, iterator, Static(_has_more))
    return in_prelude(tracer, builtins_in_python.stepped, iterator)


def _move(tracer: Tracer, cursor: Value, change: Callable[[Node], Node]) -> None:
    objects.replace_contents(tracer, cursor, lambda x: x.with_parts((x.parts[0], Scalar(change(node_of(x.parts[1]))))))


@intrinsic
def _has_more(tracer: Tracer, cursor: Value) -> Value:
    """An iterator that has once had no item stays at its end, even if its list then grows."""
    has_more = objects.with_contents(
        tracer, cursor, lambda x: flow.each(tracer, functools.partial(has_item.handler, tracer), *x.parts)
    )
    _move(tracer, cursor, lambda position: tracer.build("select", node_of(has_more), position, LARGEST_INT))
    return has_more


@method(objects.Cursor, "__next__")
def _advance(tracer: Tracer, cursor: Value, /) -> Value:
    def take() -> Value:
        before = tracer.contents(cursor)
        _move(tracer, cursor, lambda position: tracer.build("iadd", position, 1))
        return flow.each(
            tracer, lambda x: flow.each(tracer, functools.partial(item_at.handler, tracer), *x.parts), before
        )

    tracer.require(node_of(_has_more.handler(tracer, cursor)), StopIteration)
    return flow.unless_failed(tracer, take)


@intrinsic
def has_next(tracer: Tracer, iterator: Value) -> Value:
    """Whether `next` is to call `__next__`. If not, it runs a loop as far as the first item."""
    if is_resumable(tracer, iterator):
        return tracer.scalar(True)
    if not isinstance(objects.usable(tracer, iterator), OneShot) and not issubclass(
        cls := objects.class_of(iterator), Iterator
    ):
        raise tracer.throw(TypeError, f"'{cls.__name__}' object is not an iterator")
    return tracer.scalar(False)


def iterate(tracer: Tracer, value: Value) -> Iteration:
    value = opened(tracer, value)
    build, contents = tracer.build, tracer.contents(objects.usable(tracer, texts.known(tracer, value)))
    match contents:
        case Range(parts=(start, stop, step)):
            length = indexing.range_length(tracer, node_of(start), node_of(stop), node_of(step))
            return Iteration(length, lambda k: Scalar(build("iadd", build("imul", k, node_of(step)), node_of(start))))
        case KeptFlat():
            cause = "a loop runs over a `flat` that is kept, and may be read twice"
            raise tracer.refuse(cause, "write `a.flat` in each loop")
        case Array():
            return Iteration(contents.shape[0], lambda k: indexing.get_item(tracer, contents, Scalar(k)))
        case Tuple(parts=parts):
            return _over_items(tracer, value, parts)
        case DynamicList() | Union() if objects.class_of(value) in (list, tuple):
            counts = [len(x.parts) if isinstance(x, Tuple) else math.inf for x in options_of(contents)]
            unrolled, lists = None if math.inf in counts else int(max(counts)), (value,) * isinstance(value, Object)
            length = length_of(tracer, contents)
            return Iteration(length, lambda k: item_of(tracer, tracer.contents(value), k), unrolled, lists)
        case Union(alternatives=options) if all(isinstance(option, Array | Range) for _, option in options):
            length = node_of(flow.each(tracer, lambda x: Scalar(iterate(tracer, x).length), contents))
            return Iteration(length, lambda k: flow.each(tracer, lambda x: iterate(tracer, x).item(k), contents))
        case Union():
            raise tracer.refuse("the structure of this depends on the path taken", "loop over it in each branch")
        case Record(owner=owner) if native_types.is_keyed(owner):
            keys = native_types.items_in(contents)
            return _over_items(tracer, contents, [folding.key_value(tracer, key) for key in keys])
        case Static(range() as known):
            return iterate(tracer, Range(None, tuple(map(tracer.scalar, (known.start, known.stop, known.step)))))
        case Static(str() | bytes() | frozenset() | enum.EnumType() as known):
            return _over_items(tracer, contents, [folding.key_value(tracer, item) for item in known])
        case Suspended() if is_expression(contents):
            return _computed_early(tracer, contents)
        case Suspended():
            raise tracer.refuse("a generator's items are needed side by side", "wrap it in `list(...)`")
        case OneShot(tag=name) if name != "manager":
            return _combined(tracer, contents)
        case Static(obj) if isinstance(obj, Iterable):
            cause = f"a loop over a `{type(obj).__name__}` cannot be compiled"
            raise tracer.refuse(cause, "make a tuple of it outside")
    raise tracer.throw(TypeError, f"'{objects.class_of(value).__name__}' object is not iterable")


def is_expression(value: Value) -> bool:
    """Whether it is the value of a generator expression."""
    return isinstance(value, Suspended) and value.tag.definition.name == GENERATOR_EXPRESSION


def _global_arrays(tracer: Tracer) -> list[Cell]:
    """The arrays in the globals that the program has read so far. Any function may read them again."""
    cells = (tracer.context.cells[leaf] for found in tracer.context.globals.values() for leaf in found.leaves)
    return [cell for cell in cells if isinstance(cell.type, Buffer) and cell.name != "printed"]


def _computed_early(tracer: Tracer, generator: Suspended) -> Iteration:
    """List the items of a generator expression that runs beside another iterator. It is refused if that could show."""
    was_sound, captured = tracer.no_fault(), tracer.state.reachable([generator, *tracer.shared.values()])
    earlier = dict.fromkeys(_global_arrays(tracer))
    with unchanged(tracer, [*captured, *earlier]):
        items = tracer.call(Static(list), generator)
    if any(cell in tracer.written for cell in _global_arrays(tracer) if cell not in earlier):
        raise tracer.refuse(*_CHANGED)
    if tracer.no_fault() is not was_sound:
        raise tracer.refuse("this iterator may fail part of the way, inside a `try`", "write it as a `for` loop")
    return replace(iterate(tracer, items), premises=(*captured, *_global_arrays(tracer)))


@contextlib.contextmanager
def unchanged(tracer: Tracer, cells: Sequence[Cell]) -> Iterator[None]:
    """Refuse a change to what a generator expression reads, since its items were computed early."""

    def held() -> list[object]:
        return [tracer.version(cell) if cell.type else tracer.state.contents.get(cell) for cell in cells]

    before = held()
    yield
    if any(old != new and new != ABSENT for old, new in zip(before, held(), strict=True)):
        raise tracer.refuse(*_CHANGED)


def within_reach(tracer: Tracer, source: Value) -> Value:
    """What a loop runs over. A range that is meant to be endless is cut, so that its length fits in 64 bits."""
    if not isinstance(source, Range):
        return source
    build, (start, stop, step) = tracer.build, map(node_of, source.parts)
    if not (stop.is_constant and step.is_constant and abs(step.value) < 2**16 and stop.value * step.value > 2**62):
        return source
    nearer, edge, reach = ("imin", 1, LARGEST_INT - 1) if step.value > 0 else ("imax", -2, 1 - LARGEST_INT)
    farthest = build("iadd", build(nearer, start, edge), reach)
    return source.with_parts((Scalar(start), Scalar(build(nearer, stop, farthest)), Scalar(step)))


def stored_items(value: Value) -> Value:
    """A tuple as its own operators and methods see it, which is past any `__iter__` or `__len__` of a subclass."""
    return tuple_of(value.parts) if isinstance(value, Tuple) and value.tag is not list else value


def length_of(tracer: Tracer, contents: Value) -> Node:
    """The length of a tuple or a list: always the same term, for as long as it does not change."""
    if isinstance(contents, Union):
        (flag, first), *others = contents.alternatives
        return tracer.build("select", node_of(flag), length_of(tracer, first), length_of(tracer, Union.of(others)))
    assert isinstance(contents, Tuple | DynamicList)
    return contents.length if isinstance(contents, DynamicList) else tracer.build.constant(len(contents.parts))


def item_of(tracer: Tracer, contents: Value, position: Node) -> Value:
    """The item of a tuple or a list, at a position that is in range on the path taken."""

    def item(option: Tuple | DynamicList) -> Value:
        if isinstance(option, DynamicList):
            return dynamic_lists.item_at(tracer, option, position)
        if not option.parts or (position.is_constant and not 0 <= position.index < len(option.parts)):
            raise tracer.throw(IndexError, "list index out of range")
        return choose_item(tracer, option.parts, position)

    return flow.each(tracer, item, contents)


def _over_items(tracer: Tracer, source: Value, items: Sequence[Value]) -> Iteration:
    may_change = isinstance(source, Object | View)

    def item(position: Node) -> Value:
        return item_of(tracer, tracer.contents(source) if may_change else tuple_of(items), position)

    length = tracer.build.constant(len(items))
    if _are_many_numbers(items) and not may_change:
        return Iteration(length, _tabulated(tracer, items))
    return Iteration(length, item, len(items), (source,) if may_change else ())


def _are_many_numbers(items: Sequence[Value]) -> bool:
    kinds = {item.hole if isinstance(item, Scalar) and not isinstance(item, Mixed) else None for item in items}
    return len(items) > _LONGEST_CHOICE and len(kinds) == 1 and None not in kinds


def _tabulated(tracer: Tracer, items: Sequence[Value]) -> Callable[[Node], Value]:
    table, first = arrays.from_sequence(tracer, tuple_of(items)), items[0]
    assert isinstance(first, Scalar)
    return lambda k: first.with_node(arrays.load(tracer, table, [k]).node)


def choose_item(tracer: Tracer, items: Sequence[Value], position: Node) -> Value:
    """The item at a position that is known to be in range."""
    if position.is_constant or len(items) == 1:
        return items[position.index if position.is_constant else 0]
    if _are_many_numbers(items):
        return _tabulated(tracer, items)(position)
    numbers = [item for item in items if isinstance(item, Scalar)]
    if len(numbers) == len(items) and len({number.kind for number in numbers}) == 1:
        chosen = numbers[-1]
        for index in reversed(range(len(numbers) - 1)):
            chosen = scalars.choose(tracer, tracer.build("eq", position, index), numbers[index], chosen)
        return chosen
    try_to_know(tracer, position)

    def between(low: int, high: int) -> Value:
        middle = (low + high) // 2
        if middle == low:
            return items[low]
        halves = functools.partial(between, low, middle), functools.partial(between, middle, high)
        return flow.branch(tracer, tracer.build("lt", position, middle), *halves)

    return between(0, len(items))


def _combined(tracer: Tracer, iterator: OneShot) -> Iteration:
    build = tracer.build
    if iterator.tag == "enumerate":
        inner, start = iterate(tracer, iterator.parts[0]), node_of(iterator.parts[1])
        if not start.is_constant or start.value > SMALL:  # The sum is made only to raise if it overflows.
            scalars.apply(tracer, "add", Scalar(start), Scalar(build("isub", inner.length, 1)))
        return replace(inner, item=lambda k: tuple_of([Scalar(build("iadd", k, start)), inner.item(k)]))
    if iterator.tag == "reversed":
        inner = iterate(tracer, iterator.parts[0])
        last = build("isub", inner.length, 1)
        return replace(inner, item=lambda k: inner.item(build("isub", last, k)))
    if iterator.tag == "map":
        function, inner = iterator.parts[0], iterate(tracer, iterator.parts[1])
        return replace(inner, item=lambda k: tracer.call(function, *all_items(tracer, inner.item(k))).settled(tracer))
    if iterator.tag == "generator":
        return iterate(tracer, iterator.parts[0])

    sources = [iterate(tracer, part) for part in iterator.parts]
    lengths = [source.length for source in sources] or [build.constant(0)]
    if iterator.tag == "strict zip":
        for length in lengths:
            tracer.require(build("eq", length, lengths[0]), ValueError, "the arguments of zip() have different lengths")
    return Iteration(
        functools.reduce(functools.partial(build, "imin"), lengths),
        lambda k: tuple_of(source.item(k) for source in sources),
        min((source.unrolled for source in sources if source.unrolled is not None), default=None),
        tuple(each for source in sources for each in source.lists),
        tuple(cell for source in sources for cell in source.premises),
    )


@intrinsic
def as_tuple(tracer: Tracer, items: Object) -> Value:
    """The tuple of a new list. If only the run knows its length, it is an object that holds the list's dynamic list."""

    def frozen(contents: Value) -> Value:
        return tuple_of(contents.parts) if isinstance(contents, Tuple) else tracer.new_object(tuple, contents)

    return objects.with_contents(tracer, items, frozen)


def tuple_from(tracer: Tracer, source: Value) -> Value:
    """`tuple(source)`. Its length is made known if it can be."""
    if is_long_tuple(source):
        return source
    if (items := known_items(tracer, source := drained(tracer, source))) is not None:
        return tuple_of(items)
    iteration = iterate(tracer, source)
    try_to_know(tracer, iteration.length)
    if isinstance(source, OneShot) and iteration.unrolled is not None:
        return tuple_of(all_items(tracer, source))
    return as_tuple.handler(tracer, tracer.call(Static(list), source))


def is_long_tuple(value: Value) -> bool:
    """Whether it is a tuple whose length only the run knows."""
    return isinstance(value, Object) and value.tag is tuple


@intrinsic
def has_item(tracer: Tracer, source: Value, position: Scalar) -> Value:
    return Scalar(tracer.build("lt", position.node, iterate(tracer, source).length))


@intrinsic
def item_at(tracer: Tracer, source: Value, position: Scalar) -> Value:
    return iterate(tracer, source).item(position.node)


def known_items(tracer: Tracer, value: Value) -> list[Value] | None:
    """The items, if their number is known and small."""
    contents = tracer.contents(value := opened(tracer, value))
    if isinstance(contents, Tuple):
        return list(contents.parts)
    if isinstance(contents, Suspended):
        return None
    iteration = iterate(tracer, value)
    if not iteration.length.is_constant or iteration.length.index > max(LONGEST_UNROLL, iteration.unrolled or 0):
        return None
    return [iteration.item(tracer.build.constant(index)) for index in range(iteration.length.index)]


def all_items(tracer: Tracer, value: Value) -> list[Value]:
    """The items of something whose length must be known while tracing."""
    items = known_items(tracer, value := drained(tracer, value))
    if items is not None:
        return items
    iteration = iterate(tracer, value)
    try_to_know(tracer, iteration.length)
    if not isinstance(value, OneShot) or iteration.unrolled is None:
        cause = "the number of these items is not known until the program runs"
        raise tracer.refuse(cause, "use a list, or index them")
    # As in `dict(zip(names, array))`.
    is_full = tracer.build("eq", iteration.length, iteration.unrolled)
    tracer.refuse_unless(is_full, "this ends before its tuple or list does", "give the arguments of `zip` one length")
    return [iteration.item(tracer.build.constant(index)) for index in range(iteration.unrolled)]


def drained(tracer: Tracer, value: Value) -> Value:
    """A generator's items as a list. Any other value is itself."""
    return tracer.call(Static(list), value) if isinstance(value := opened(tracer, value), Suspended) else value


def unpacked(tracer: Tracer, value: Value, count: int) -> list[Value]:
    """The items of something that must have exactly this many, as in `a, b = pair`."""
    iteration = iterate(tracer, drained(tracer, value))
    message = f"too many values to unpack (expected {count})"
    tracer.require(tracer.build("le", iteration.length, count), ValueError, message)
    message = f"not enough values to unpack (expected {count})"
    tracer.require(tracer.build("le", count, iteration.length), ValueError, message)
    return [iteration.item(tracer.build.constant(index)) for index in range(count)]
