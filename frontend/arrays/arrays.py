"""Operations on whole arrays: broadcasting, elementwise functions, assignment and reduction.

An array expression is `Lazy`: it stays a function from an index to a term until it is stored or reduced. That fuses
the loops of one statement, with no temporaries:

    y[:] = a * x + b         for i in range(n):
                                 y[i] = a * x[i] + b[i]

`settled` computes such an expression into a new buffer, which is done before it is kept in a variable or passed on.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from satgrad.frontend.core import dtypes, scalars
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Hole, Narrow, Ref, Scalar, Static, Tuple, Value
from satgrad.frontend.core.views import HELD, Array, Index, Reshaped, all_of, have_same_size, of_term, transposed
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Atom


@dataclass(frozen=True, eq=False)
class Lazy(Value):
    """An array expression over the buffers as they were when it was made. It never outlives its statement."""

    shape: tuple[Node, ...]
    element: Atom
    # Given an index, and the array being assigned, if any: that one is read as it now is.
    at: Callable[[Index, Array | None], Node]
    # The buffer versions that it reads, each with the view if it reads only the element at its own index.
    reads: tuple[tuple[Node, Array | None], ...] = ()
    is_dense: bool = True
    is_computed: bool = False
    narrow: Narrow = None

    @property
    def dtype(self) -> dtypes.DType:
        return dtypes.dtype_for(self.element, self.narrow)

    def number(self, index: Index, assigned: Array | None = None) -> Scalar:
        return Scalar(self.at(index, assigned), False, self.narrow)

    def settled(self, tracer: Tracer) -> Value:
        return materialise(tracer, self) if self.shape else self.number(())

    def gathered(self, shape: Index, locate: Callable[[Index], Index], *others: Lazy) -> Lazy:
        """The elements at other indices."""
        reads = tuple((version, None) for source in (self, *others) for version, _ in source.reads)
        return Lazy(tuple(shape), self.element, lambda i, _: self.at(locate(i), None), reads, narrow=self.narrow)


def is_array(value: Value) -> bool:
    return isinstance(value, Array | Lazy)


def is_numeric(value: Value) -> bool:
    return isinstance(value, Scalar | Array | Lazy)


def flattened(tracer: Tracer, values: Iterable[Value]) -> Iterator[Value]:
    """The contents of some values, with each tuple or list of known length replaced by its items."""
    for contents in map(tracer.contents, values):
        yield from flattened(tracer, contents.parts) if isinstance(contents, Tuple) else [contents]


def narrow_of(value: Value) -> Narrow:
    return value.cell.narrow if isinstance(value, Array) else value.narrow if isinstance(value, Scalar | Lazy) else None


def new_array(
    tracer: Tracer, element: Atom, shape: Index, op: str = "blank", dense: bool = True, narrow: Narrow = None
) -> Array:
    return all_of(tracer, Ref(tracer.allocate(element, shape, op, narrow)), shape, dense)


def load(tracer: Tracer, array: Array, index: Index) -> Scalar:
    return Scalar(_element(tracer, array, tracer.version(array.cell), index), False, array.cell.narrow)


def _element(tracer: Tracer, array: Array, buffer: Node, index: Index) -> Node:
    element = tracer.build("load", buffer, *array.locate(tracer.build, index))
    return tracer.build("stop_gradient", element) if array.tag.frozen == HELD else element


def store(tracer: Tracer, array: Array, index: Index, value: Node) -> None:
    if array.tag.frozen:
        raise tracer.refuse(array.tag.frozen, "call `.copy()` on it first, or write into the array that it came from")
    subscript, element = array.locate(tracer.build, index), tracer.build.convert(value, array.element)
    element = dtypes.narrowed(tracer.build, element, array.cell.narrow)
    tracer.update(array.cell, lambda version: tracer.build("store", version, element, *subscript))


def materialise(tracer: Tracer, value: Value, element: Atom | None = None) -> Array:
    """A new array, with a buffer of its own, that holds the elements of any operand."""
    source = whole_operand(tracer, value)
    source = _in_dtype(tracer, source, dtypes.dtype_for(element, None)) if element else source
    dense = source.is_dense or len(source.shape) == 1
    array = new_array(tracer, source.element, source.shape, dense=dense, narrow=source.narrow)
    tracer.for_each(source.shape, lambda index: store(tracer, array, index, source.at(index, None)))
    return array


def _in_dtype(tracer: Tracer, source: Lazy, dtype: dtypes.DType) -> Lazy:
    return source if source.dtype == dtype else operand(tracer, cast(tracer, source, dtype))


def cast(tracer: Tracer, value: Value, dtype: dtypes.DType) -> Value:
    """NumPy's `astype`."""
    return elementwise(tracer, lambda x: dtypes.cast(tracer.build, x, dtype), value)


def member_as_number(tracer: Tracer, value: Value, enums: type[enum.Enum] = enum.IntEnum) -> Value:
    """The number that a member of one of these enums also is. Other values stay as they are."""
    if not (isinstance(value, Static) and isinstance(value.obj, enums) and isinstance(value.obj, int | float)):
        return value
    if isinstance(value.obj, float):
        return tracer.scalar(float(value.obj))
    return tracer.scalar(int(value.obj)) if scalars.fits_in_64_bits(int(value.obj)) else Static(int(value.obj))


def operand(tracer: Tracer, value: Value) -> Lazy:
    """Anything that NumPy takes for an array, as an expression to read elements from. A number has no axes."""
    value = member_as_number(tracer, tracer.contents(value))
    if isinstance(value, Lazy):
        return value
    if isinstance(value, Scalar):
        return Lazy((), scalars.type_of(value), lambda *_: value.node, narrow=value.narrow)
    array = value if isinstance(value, Array) else from_sequence(tracer, value)
    version = tracer.version(array.cell)

    def at(index: Index, assigned: Array | None) -> Node:
        return _element(tracer, array, tracer.version(array.cell) if array == assigned else version, index)

    is_dense = array.is_dense or len(array.shape) == 1
    return Lazy(array.shape, array.element, at, ((version, array),), is_dense, narrow=array.cell.narrow)


def whole_operand(tracer: Tracer, value: Value) -> Lazy:
    """An operand of which every element will be read. A reshaped array is then read from a buffer of its own shape,
    since to find each element in the old one would take divisions.
    """
    source = operand(tracer, value)
    if not (isinstance(value, Array) and isinstance(base := value.base, Reshaped) and value.covers_base):
        return source
    is_small = any(all(length.is_constant for length in shape) for shape in (base.shape, base.inner.shape))
    if is_small or value.element is not REAL or value.tag.frozen == HELD or not _takes_divisions(value):
        return source
    term = reshaped_term(tracer, base.inner, _empty_unless_it_fits(tracer, base, base.shape))
    copy = of_term(tracer, term, base.shape, value.cell.narrow)
    order = [value.tag.sources.index(axis) for axis in range(len(base.shape))]
    read = operand(tracer, transposed(tracer, copy, order)).at
    return replace(source, at=lambda index, assigned: (source.at if assigned == value else read)(index, assigned))


def _takes_divisions(array: Array) -> bool:
    return isinstance(base := array.base, Reshaped) and (len(base.inner.shape) > 1 or _takes_divisions(base.inner))


def _empty_unless_it_fits(tracer: Tracer, base: Reshaped, shape: Index) -> Index:
    """A term may be computed outside its branch, where a reshape's lengths can be anything."""
    fits = have_same_size(tracer.build, base.shape, base.inner.shape)
    return tuple(n if n.is_constant else tracer.build("select", fits, n, 0) for n in shape)


def reshaped_term(tracer: Tracer, array: Array, shape: Index) -> Node:
    """The term for a real array's elements in row-major order, under a shape of the same size."""
    while (
        isinstance(base := array.base, Reshaped)
        and array.covers_base
        and array.is_in_order
        and array.tag.frozen != HELD
    ):
        array, shape = base.inner, _empty_unless_it_fits(tracer, base, shape)
    return tracer.build(
        "reshape", tracer.version((array if array.is_whole else materialise(tracer, array)).cell), *shape
    )


def as_array(tracer: Tracer, value: Value) -> Array:
    """The array itself if it is one, else a new one. It has at least one axis."""
    if isinstance(value, Array):
        return value
    if not is_numeric(value):
        return from_sequence(tracer, tracer.contents(value))
    source = operand(tracer, value)
    if not source.shape:
        raise tracer.refuse("a number stands where an array is needed", "put it in an array, as in `np.array([x])`")
    array = source.settled(tracer)
    assert isinstance(array, Array)
    return array


def _is_plain_sequence(value: Value) -> TypeGuard[Tuple]:
    """Whether NumPy takes its items as they are stored. A subclass of tuple may give others."""
    if not isinstance(value, Tuple) or hasattr(value.tag, "__array__"):
        return False
    return value.tag is list or value.tag.__iter__ is tuple.__iter__


def from_sequence(tracer: Tracer, sequence: Value, element: Atom | None = None, narrow: Narrow = None) -> Array:
    """`np.array` of nested tuples and lists."""
    if not _is_plain_sequence(sequence):
        made: Array = tracer.array_from(sequence)
        return made
    dtype = dtypes.dtype_for(element, narrow) if element else None
    entries: list[tuple[tuple[int, ...], Lazy]] = []
    lengths: list[set[int]] = []

    def collect(value: Value, path: tuple[int, ...]) -> None:
        value = tracer.contents(value)
        if not _is_plain_sequence(value):
            entries.append((path, operand(tracer, value) if dtype is None else _for_storing(tracer, value, dtype)))
            return
        lengths.extend(set() for _ in range(len(lengths), len(path) + 1))
        lengths[len(path)].add(len(value.parts))
        for position, part in enumerate(value.parts):
            collect(part, (*path, position))

    collect(sequence, ())
    ragged = "setting an array element with a sequence: the requested array has an inhomogeneous shape"
    outer = [tracer.build.constant(max(level)) for level in lengths]
    shape = max([outer, *([*outer[: len(path)], *entry.shape] for path, entry in entries)], key=len)
    tracer.require(all(len(level) == 1 for level in lengths), ValueError, ragged)
    for path, entry in entries:
        require_shape(tracer, entry.shape, shape[len(path) :], ragged)

    if dtype is None:
        dtype = np.result_type(*({entry.dtype for _, entry in entries} or [float]))
    array = new_array(tracer, dtypes.element_of(dtype), shape, narrow=dtypes.narrow_of(dtype))
    for path, entry in ((path, _in_dtype(tracer, entry, dtype)) for path, entry in entries):

        def copy(index: Index, path: tuple[int, ...] = path, entry: Lazy = entry) -> None:
            store(tracer, array, [*map(tracer.build.constant, path), *index], entry.at(index, None))

        tracer.for_each(entry.shape, copy)
    return array


def shape_text(shape: Index) -> list[str | Node]:
    entries: list[tuple[str | Node, ...]] = [(length, ",") for length in shape]
    return ["(", *itertools.chain.from_iterable(entries), ")"]


def require_shape(tracer: Tracer, shape: Index, wanted: Index, *message: str | Node) -> None:
    """Raise `ValueError` unless two shapes are the same."""
    tracer.require(len(shape) == len(wanted), ValueError, *message)
    for length, other in zip(shape, wanted, strict=True):
        tracer.require(tracer.build("eq", length, other), ValueError, *message)


def broadcast_shapes(tracer: Tracer, a: Index, b: Index, exception: type[Exception] = ValueError) -> tuple[Node, ...]:
    build, shape = tracer.build, []
    for x, y in itertools.zip_longest(reversed(a), reversed(b), fillvalue=build.constant(1)):
        fits = build("either", build("eq", x, y), build("either", build("eq", x, 1), build("eq", y, 1)))
        message = "operands could not be broadcast together with shapes "
        tracer.require(fits, exception, message, *shape_text(a), " ", *shape_text(b))
        x, y = (y, x) if y.is_constant else (x, y)
        shape.append(build("select", build("eq", x, 1), y, x))
    return tuple(reversed(shape))


def stretched(tracer: Tracer, source: Lazy, shape: Index) -> Lazy:
    """An expression repeated to a shape that it is known to fit."""
    if source.shape == tuple(shape):
        return source
    if source.is_computed and 0 < len(source.shape) < len(shape):  # Or it would be computed again for each row.
        source = operand(tracer, materialise(tracer, source))

    def at(index: Index, assigned: Array | None) -> Node:
        pairs = itertools.zip_longest(reversed(source.shape), reversed(index), reversed(shape))
        own = [
            tracer.build.constant(0) if i is None else i if length is wanted else tracer.build("stretch", i, length)
            for length, i, wanted in pairs
            if length is not None
        ]
        return source.at(own[::-1], assigned)

    return Lazy(tuple(shape), source.element, at, source.reads, source.is_dense, narrow=source.narrow)


def elementwise(tracer: Tracer, action: Callable[..., Scalar], *values: Value) -> Value:
    """A ufunc: a NumPy number if all the operands are numbers, else an array expression."""
    sources = [whole_operand(tracer, value) for value in values]
    shape = functools.reduce(functools.partial(broadcast_shapes, tracer), (source.shape for source in sources))
    sources = [stretched(tracer, source, shape) for source in sources]
    position = tracer.build.position
    # Python's numbers differ from NumPy's only beside narrow ones, whose dtype they take.
    is_narrow = any(source.narrow for source in sources)
    holes = [
        Hole(source.element, is_narrow and isinstance(value, Scalar) and value.python, source.narrow)
        for source, value in zip(sources, values, strict=True)
    ]

    def number(index: Index, assigned: Array | None) -> Scalar:
        args = [hole.filled(source.at(index, assigned)) for hole, source in zip(holes, sources, strict=True)]
        tracer.build.position, outer = position, tracer.build.position
        result, tracer.build.position = action(*args), outer
        return Scalar(result.node, False, result.narrow)

    if not shape:
        return number((), None)
    with tracer.dry_run():
        model = action(*(hole.filled(tracer.unknown(hole.type)) for hole in holes))
    reads = tuple(read for source in sources for read in source.reads)
    is_dense = all(source.is_dense for source in sources)
    return Lazy(shape, scalars.type_of(model), lambda *at: number(*at).node, reads, is_dense, True, model.narrow)


def fitted(tracer: Tracer, source: Lazy, shape: Index) -> Lazy:
    """An expression broadcast to the shape of what it is assigned to."""
    build = tracer.build
    for length, wanted in itertools.zip_longest(reversed(source.shape), reversed(shape), fillvalue=build.constant(1)):
        fits = build("either", build("eq", length, wanted), build("eq", length, 1))
        given, target = shape_text(source.shape), shape_text(shape)
        tracer.require(fits, ValueError, "could not broadcast input array from shape ", *given, " into shape ", *target)
    return stretched(tracer, source, shape)


def apart_from(tracer: Tracer, source: Lazy, target: Array, allowed: Array | None = None) -> Lazy:
    """An expression that is safe to read while `target` is written. It is computed first if the two overlap."""
    version = tracer.version(target.cell)
    overlaps = any(read is version and (view is None or view != allowed) for read, view in source.reads)
    return operand(tracer, source.settled(tracer)) if overlaps else source


def storable(tracer: Tracer, source: Lazy, element: Atom) -> Lazy:
    """NumPy casts an array blindly, but makes an integer of a lone float as `int` does."""
    tracer.observed.tells_dtypes |= source.element is REAL and element is not REAL
    if source.shape or element is not INT or source.element is not REAL:
        return source
    return operand(tracer, Scalar(scalars.integer(tracer, Scalar(source.at((), None)))))


def _for_storing(tracer: Tracer, value: Value, dtype: dtypes.DType) -> Lazy:
    """NumPy casts an array blindly, but a lone number must fit, unless it is NumPy's and the dtype unsigned."""
    if dtype.kind != "f" and is_numeric(value):
        tracer.observed.tells_dtypes |= operand(tracer, value).element is REAL
    if isinstance(value, Scalar) and value.narrow is np.uint64 and dtype.kind == "i":
        value = Scalar(scalars.integer(tracer, value))
    if isinstance(value, Scalar) and value.narrow is not np.uint64 and (value.python or dtype.kind == "i"):
        is_same = value.narrow is dtypes.narrow_of(dtype) and value.node.type is dtypes.element_of(dtype)
        value = value if is_same else scalars.converted(tracer, replace(value, python=True, narrow=None), dtype)
    return _in_dtype(tracer, whole_operand(tracer, value), dtype)


def assign(tracer: Tracer, target: Array, value: Value) -> None:
    source = apart_from(tracer, _for_storing(tracer, value, operand(tracer, target).dtype), target, allowed=target)
    # A view that is read as it was before an earlier write is not the target as it is now.
    is_current = all(read is tracer.version(target.cell) for read, view in source.reads if view == target)
    source = fitted(tracer, source, target.shape)
    tracer.for_each(target.shape, lambda i: store(tracer, target, i, source.at(i, target if is_current else None)))


def _check_cast(tracer: Tracer, result: dtypes.DType, target: dtypes.DType) -> None:
    if not np.can_cast(result, target, "same_kind"):
        message = f"Cannot cast ufunc output from {result} to {target} with casting rule 'same_kind'"
        raise tracer.throw(TypeError, message)


def spread_over(tracer: Tracer, value: Value, target: Array) -> Lazy:
    """Broadcast to an output, which is never stretched itself."""
    source = operand(tracer, value)
    tracer.require(len(source.shape) <= len(target.shape), ValueError, "non-broadcastable output operand")
    return fitted(tracer, source, target.shape)


def write_result(tracer: Tracer, target: Array, result: Value) -> Array:
    """Store a result as a ufunc's `out=` does, which is also what `+=` does."""
    _check_cast(tracer, operand(tracer, result).dtype, operand(tracer, target).dtype)
    assign(tracer, target, spread_over(tracer, result, target))
    return target


def reduce(
    tracer: Tracer,
    source: Lazy,
    axes: Sequence[int],
    keepdims: bool,
    element: Atom,
    fold: Callable[[Index, Callable[[Index], Node]], Node],
) -> Value:
    """Reduce an expression along some axes. `fold` is given their shape, and a function that reads along them."""
    rank = len(source.shape)
    kept = [axis for axis in range(rank) if keepdims or axis not in axes]

    def at(index: Index, _: Array | None) -> Node:
        def read(inner: Index) -> Node:
            positions = dict(zip(kept, index, strict=True)) | dict(zip(axes, inner, strict=True))
            return source.at([positions[axis] for axis in range(rank)], None)

        return fold([source.shape[axis] for axis in axes], read)

    shape = tuple(tracer.build.constant(1) if axis in axes else source.shape[axis] for axis in kept)
    return Lazy(shape, element, at, is_dense=source.is_dense).settled(tracer)


def nonzero(tracer: Tracer, mask: Lazy) -> list[Array]:
    """The indices of the true elements, an array for each axis."""
    build, zero = tracer.build, tracer.build.constant(0)

    def counted(index: Index, count: Sequence[Node]) -> list[Node]:
        return [build("iadd", count[0], build.convert(build.convert(mask.at(index, None), BOOL), INT))]

    length = build("imax", tracer.fold(mask.shape, [zero], counted)[0], 0)
    found = [new_array(tracer, INT, [length]) for _ in mask.shape]

    def place(index: Index, count: Sequence[Node]) -> list[Node]:
        # A false element's index is overwritten by the next true one, or falls past the end.
        for array, position in zip(found, index, strict=True):
            store(tracer, array, count, position)
        return counted(index, count)

    tracer.fold(mask.shape, [zero], place)
    return found
