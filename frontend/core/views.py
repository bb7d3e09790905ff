"""Traced arrays. Each is a view: an affine map from its own indices to those of a buffer, or of a reshaped array.

Slicing and transposing only compose such maps, so they emit no loop and share memory just as NumPy's views do. For
example, if `a` is a whole buffer, then element `i` of `a[2, 1::3]` is `load(buffer, 2, 1 + 3 * i)`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Cell, Compound, Narrow, Ref, Scalar, Tuple, Value, constant_of, node_of
from satgrad.terms.builder import Builder
from satgrad.terms.program import Node
from satgrad.terms.types import Atom, Buffer

Index = Sequence[Node]
# The reasons why a view cannot be written through.
READ_ONLY = "this array is a read-only view in NumPy, and is written"
RESHAPED = "this array comes from a reshape that may have copied it, and is written"
RAVELLED = "this array comes from a ravel that may have copied it, and is written"
HELD = "this array comes from `stop_gradient`, and is written under a derivative"  # See Note [Held values].


class Axis(NamedTuple):
    """Where a view lies along one axis of its base: offset + step * index[source]."""

    offset: Node
    step: Node
    source: int | None


class _Layout(NamedTuple):
    element: Atom
    rank: int
    sources: tuple[int | None, ...]
    base: object
    frozen: str | None  # Why it cannot be written through.


class Array(Compound):
    """A view. Its parts are the base, the flags `is_dense` and `covers_base`, the shape, and each axis's offset
    and step.
    """

    tag: _Layout

    @classmethod
    def over(
        cls, base: Ref | Reshaped, shape: Index, axes: Sequence[Axis], flags: Sequence[Value], frozen: str | None
    ) -> Array:
        buffer = (base if isinstance(base, Ref) else base.inner).cell.type
        assert isinstance(buffer, Buffer)
        numbers = (*shape, *(node for axis in axes for node in axis[:2]))
        layout = _Layout(buffer.element, len(shape), tuple(axis.source for axis in axes), base.kind, frozen)
        return cls(layout, (base, *flags, *map(Scalar, numbers)))

    @property
    def element(self) -> Atom:
        return self.tag.element

    @property
    def base(self) -> Ref | Reshaped:
        assert isinstance(self.parts[0], Ref | Reshaped)
        return self.parts[0]

    @property
    def cell(self) -> Cell:
        return self.base.cell if isinstance(self.base, Ref) else self.base.inner.cell

    @property
    def is_dense(self) -> bool:
        """Whether it is known to be contiguous and in C order."""
        return bool(constant_of(self.parts[1]))

    @property
    def is_whole(self) -> bool:
        """Whether it is known to be its buffer, element for element."""
        return self.covers_buffer and self.is_in_order

    @property
    def is_in_order(self) -> bool:
        """Whether its axes are those of its base, in the same order."""
        return self.tag.sources == tuple(range(self.tag.rank))

    @property
    def covers_buffer(self) -> bool:
        """Whether it is known to be its buffer, but for the order of the axes."""
        return self.covers_base and isinstance(self.base, Ref)

    @property
    def covers_base(self) -> bool:
        """The same, of its buffer or of the reshaped array that it is a view of."""
        return bool(constant_of(self.parts[2]))

    @property
    def shape(self) -> tuple[Node, ...]:
        return tuple(map(node_of, self.parts[3 : 3 + self.tag.rank]))

    @property
    def axes(self) -> list[Axis]:
        numbers = [node_of(part) for part in self.parts[3 + self.tag.rank :]]
        return list(map(Axis, numbers[::2], numbers[1::2], self.tag.sources))

    def locate(self, build: Builder, index: Index) -> Index:
        """The buffer's subscript for an element."""
        position = [at if k is None else build("iadd", build("imul", index[k], step), at) for at, step, k in self.axes]
        if isinstance(self.base, Ref):
            return position
        inner = self.base.inner
        return inner.locate(build, unravel(build, build.offset(self.base.shape, position), inner.shape))

    def view(self, tracer: Tracer, shape: Index, axes: Sequence[Axis], dense: bool) -> Array:
        """A view of this view. `axes` has one entry for each of this one's axes."""
        build = tracer.build

        def composed(axis: Axis) -> Axis:
            if axis.source is None:
                return axis
            offset, step, source = axes[axis.source]
            start = build("iadd", build("imul", offset, axis.step), axis.offset)
            return Axis(start, build.constant(1) if source is None else build("imul", step, axis.step), source)

        flags = tracer.scalar(dense), tracer.scalar(False)
        return Array.over(self.base, shape, list(map(composed, self.axes)), flags, self.tag.frozen)


class Flat(Array):
    """An array's `flat`, whose slices are copies."""


class KeptFlat(Flat):
    """A `flat` that may be read twice. It can be subscripted, but a second loop over it would go on from the first."""


class Reshaped(Compound):
    """An array's elements in row-major order, under another shape."""

    @property
    def inner(self) -> Array:
        assert isinstance(self.parts[0], Array)
        return self.parts[0]

    @property
    def shape(self) -> tuple[Node, ...]:
        return tuple(map(node_of, self.parts[1:]))


def all_of(tracer: Tracer, base: Ref | Reshaped, shape: Index, dense: bool = True, frozen: str | None = None) -> Array:
    """The view of all of a buffer, or of all of a reshaped array."""
    axes = [Axis(tracer.build.constant(0), tracer.build.constant(1), axis) for axis in range(len(shape))]
    return Array.over(base, shape, axes, (tracer.scalar(dense), tracer.scalar(True)), frozen)


def of_term(tracer: Tracer, buffer: Node, shape: Index, narrow: Narrow = None, dense: bool = True) -> Array:
    """A new array whose contents are this term."""
    return all_of(tracer, Ref(tracer.new_buffer(buffer, narrow)), shape, dense)


def reshaped(tracer: Tracer, array: Array, shape: Index, frozen: str | None = None) -> Array:
    base = Reshaped(array.kind, (array, *map(Scalar, shape)))
    return all_of(tracer, base, shape, array.is_dense, HELD if array.tag.frozen == HELD else frozen or array.tag.frozen)


def rearranged(tracer: Tracer, array: Array, shape: Index, sources: Sequence[int | None], keeps_order: bool) -> Array:
    """A view in which each of the array's axes follows a given one of the new axes, or stays at 0."""
    axes = [Axis(tracer.build.constant(0), tracer.build.constant(1), source) for source in sources]
    return array.view(tracer, shape, axes, array.is_dense and keeps_order)


def with_lengths(array: Array, shape: Index) -> Array:
    """Give an array other terms for its lengths, which are known to equal its own."""
    return array.with_parts((*array.parts[:3], *map(Scalar, shape), *array.parts[3 + len(shape) :]))


def read_only(array: Array, cause: str) -> Array:
    return array if array.tag.frozen == HELD else Array(array.tag._replace(frozen=cause), array.parts)


def held(tracer: Tracer, array: Array) -> Array:
    """A view whose elements are read as constants. It does not count as its buffer, which has a derivative."""
    return Array(array.tag._replace(frozen=HELD), (*array.parts[:2], tracer.scalar(False), *array.parts[3:]))


def laid_out_like(tracer: Tracer, result: Value, arguments: Iterable[Value]) -> Value:
    """NumPy's new arrays often follow the layout of their arguments, so a result may not be in C order either."""
    given = [tracer.contents(argument) for argument in arguments]
    given += [part for argument in given if isinstance(argument, Tuple) for part in argument.parts]
    is_in_doubt = any(isinstance(x, Array) and x.shape[1:] and not x.is_dense for x in given)
    if not (is_in_doubt and isinstance(result, Array) and result.shape[1:]):
        return result
    return result.with_parts((result.base, tracer.scalar(False), *result.parts[2:]))


def transposed(tracer: Tracer, array: Array, order: Sequence[int]) -> Array:
    sources = [order.index(axis) for axis in range(len(order))]
    view = rearranged(tracer, array, [array.shape[axis] for axis in order], sources, list(order) == sorted(order))
    return view.with_parts((*view.parts[:2], array.parts[2], *view.parts[3:]))  # It covers as much of the buffer.


def size_of(build: Builder, shape: Index) -> Node:
    return build.fold("imul", shape)


def have_same_size(build: Builder, shape: Index, other: Index) -> Node:
    return build("eq", size_of(build, shape), size_of(build, other))


def unravel(build: Builder, flat: Node, shape: Index) -> Index:
    index = []
    for length in reversed(shape[1:]):
        index.append(build("imod", flat, length))
        flat = build("idiv", flat, length)
    return [flat, *reversed(index)]
