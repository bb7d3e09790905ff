"""NumPy's functions, and the methods and attributes of its arrays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend import arrays, flow, indexing, iteration, prelude, scalars, vectors, views
from satgrad.frontend.arrays import Lazy
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import FUNCTIONS, METHODS, implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.objects import NUMPY_TYPES, PROPERTIES, class_of, get_attribute, usable
from satgrad.frontend.python_functions import in_prelude, number
from satgrad.frontend.values import NONE, Native, Scalar, Static, Union, Value, Vector, tuple_of
from satgrad.frontend.views import Array, Index
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Atom, promote

# The ufuncs that are operators, or that keep integers. A rule file names all the others.
OPERATOR_UFUNCS: dict[Any, str] = {
    **{np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge"},
    **{np.equal: "eq", np.not_equal: "ne", np.positive: "pos", np.square: "square", np.reciprocal: "reciprocal"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.invert: "invert"},
    **{np.left_shift: "lshift", np.right_shift: "rshift"},
    **{getattr(np, name): name for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
}
_ALWAYS_REAL = (np.fabs, np.float_power)
_C_ORDER = Static("C")
_MAYBE_COPIED = "this array comes from a reshape or a ravel that may have copied it, and is written"


def element_of(m: Machine, dtype: Value, default: Atom) -> Atom:
    if dtype == NONE:
        return default
    for element, cls in NUMPY_TYPES.items():
        if isinstance(dtype, Static) and isinstance(dtype.obj, type | str | np.dtype) and np.dtype(cls) == dtype.obj:
            assert isinstance(element, Atom)
            return element
    raise m.refuse("this dtype is not supported", "use float64, int64 or bool")


# ---- Ufuncs


def ufunc_operation(m: Machine, ufunc: Any) -> str | None:
    return OPERATOR_UFUNCS.get(ufunc) or m.context.spelled.get(ufunc)


def call_ufunc(ufunc: np.ufunc, m: Machine, *args: Value, out: Value = NONE) -> Value:
    name = ufunc_operation(m, ufunc) or ""
    m.require(ufunc.nin <= len(args) <= ufunc.nin + 1, TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands")
    action = functools.partial(scalars.primitive if ufunc in _ALWAYS_REAL else scalars.apply, m, name)
    return _into(m, args[ufunc.nin] if args[ufunc.nin :] else out, arrays.elementwise(m, action, *args[: ufunc.nin]))


def _into(m: Machine, out: Value, result: Value) -> Value:
    if out in (NONE, tuple_of([NONE])):
        return result
    (target,) = [out] if isinstance(out, Array | Scalar) else iteration.unpacked(m, out.settled(m), 1)
    if not isinstance(target, Array):
        raise m.throw(TypeError, "return arrays must be of ArrayType")
    return arrays.write_result(m, target, result)


@method(np.ufunc, "at")
def _at(m: Machine, ufunc: Static, array: Value, indices: Value, /, *values: Value) -> Value:
    name = ufunc_operation(m, ufunc.obj)
    if name is None or not isinstance(array, Array) or len(values) != ufunc.obj.nin - 1:
        raise m.refuse(f"this use of `{ufunc.obj.__name__}.at` is not supported", "write it as a loop")
    indexing.apply_at(m, name, array, indices, *values)
    return NONE


@implements(np.where)
def _where(m: Machine, condition: Value, x: Value | None = None, y: Value | None = None, /) -> Value:
    if x is None or y is None:
        return _nonzero(m, condition)
    return arrays.elementwise(m, lambda c, a, b: scalars.choose(m, scalars.truth(m, c), a, b), condition, x, y)


@implements(np.nonzero)
@method(np.ndarray, "nonzero")
def _nonzero(m: Machine, a: Value, /) -> Value:
    return tuple_of(arrays.nonzero(m, arrays.operand(m, a)))


@implements(np.clip)
@method(np.ndarray, "clip")
def _clip(m: Machine, a: Value, a_min: Value = NONE, a_max: Value = NONE, out: Value = NONE) -> Value:
    a = arrays.elementwise(m, lambda x: x, a)
    for ufunc, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        a = a if bound == NONE else call_ufunc(ufunc, m, a, bound)
    return _into(m, out, a)


@implements(np.round, np.around)
@method(np.ndarray, "round")
def _round(m: Machine, a: Value, decimals: Value | None = None) -> Value:
    places = known_integer(m, decimals, "`decimals`") if decimals else 0
    if not 0 <= places <= 22:
        raise m.refuse("this number of decimals is not supported", "write `np.round(x / 100) * 100` or the like")
    scale = m.scalar(10.0**places)

    def rounded(x: Scalar) -> Scalar:
        return scalars.apply(m, "div", scalars.primitive(m, "rint", scalars.apply(m, "mul", x, scale)), scale)

    return arrays.elementwise(m, lambda x: rounded(x) if x.node.type is REAL else x, a)


@implements(np.modf)
def _modf(m: Machine, x: Value, /) -> Value:
    def fraction(x: Scalar) -> Scalar:
        node = scalars.real(m, x)
        return Scalar(m.build("select", m.build("isinf", node), 0.0, m.build("sub", node, m.build("trunc", node))))

    parts = fraction, functools.partial(scalars.primitive, m, "trunc")
    return tuple_of(arrays.elementwise(m, part, x).settled(m) for part in parts)


@implements(np.divmod)
def _divmod(m: Machine, a: Value, b: Value, /) -> Value:
    return tuple_of(call_ufunc(ufunc, m, a, b).settled(m) for ufunc in (np.floor_divide, np.remainder))


@implements(np.frexp)
def _frexp(m: Machine, x: Value, /) -> Value:
    exponent = arrays.elementwise(m, functools.partial(scalars.primitive, m, "binary_exponent"), x).settled(m)
    mantissa = _ldexp(m, x, call_ufunc(np.negative, m, exponent))
    return tuple_of([mantissa.settled(m), _converted(INT, m, exponent).settled(m)])


@implements(np.ldexp)
def _ldexp(m: Machine, x: Value, exponent: Value, /, out: Value = NONE) -> Value:
    return _into(m, out, arrays.elementwise(m, functools.partial(scalars.primitive, m, "ldexp"), x, exponent))


# ---- Making arrays


def _shape(m: Machine, shape: Value) -> list[Node]:
    lengths = [shape] if isinstance(shape, Scalar) else iteration.all_items(m, shape.settled(m))
    return [indexing.whole_number(m, length, "a length") for length in lengths]


def _filled(m: Machine, shape: Index, element: Atom, fill: Value | None, dense: bool = True) -> Value:
    if not shape:
        raise m.refuse("an array with no axes cannot be compiled", "use a number, or an array of shape (1,)")
    for length in shape:
        m.require(m.build("le", 0, length), ValueError, "negative dimensions are not allowed")
    shape = [m.build("imax", length, 0) for length in shape]
    # `empty` is zeroed too, so that no result ever depends on what was in memory.
    array = arrays.new_array(m, element, shape, "blank" if fill else "full", dense)
    if fill:
        arrays.assign(m, array, fill)
    return array


def _is_c_order(m: Machine, order: Value) -> bool:
    if order not in (_C_ORDER, Static("F")):
        raise m.refuse("this `order` is not supported", "leave it out")
    return order == _C_ORDER


@implements(np.zeros, np.empty)
def _zeros(m: Machine, shape: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    return _filled(m, _shape(m, shape), element_of(m, dtype, REAL), None, _is_c_order(m, order))


@implements(np.full)
def _full(m: Machine, shape: Value, fill_value: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    fill = arrays.operand(m, fill_value)
    return _filled(m, _shape(m, shape), element_of(m, dtype, fill.element), fill, _is_c_order(m, order))


@implements(np.ones)
def _ones(m: Machine, shape: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    return _full(m, shape, m.scalar(1.0), dtype, order)


def _like(m: Machine, model: Value, fill: Value | None, dtype: Value, shape: Value) -> Value:
    source = arrays.operand(m, model)
    element = element_of(m, dtype, source.element)
    if not source.shape and shape == NONE:
        return _converted(element, m, fill or m.scalar(0))
    return _filled(m, source.shape if shape == NONE else _shape(m, shape), element, fill, source.is_dense)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(m: Machine, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, None, dtype, shape)


@implements(np.ones_like)
def _ones_like(m: Machine, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, m.scalar(1), dtype, shape)


@implements(np.full_like)
def _full_like(m: Machine, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, fill_value, dtype, shape)


def _converted(element: Atom, m: Machine, x: Value, /) -> Value:
    return arrays.elementwise(m, lambda y: Scalar(m.build.convert(y.node, element)), x)


def _as_type(element: Atom, m: Machine, x: Value, /) -> Value:
    return x if isinstance(x, Array) and x.element is element else _converted(element, m, x)


for _element, _class in NUMPY_TYPES.items():
    assert isinstance(_element, Atom)
    FUNCTIONS[_class] = Native(_class.__name__, functools.partial(_as_type, _element))


@implements(np.array)
def _array(m: Machine, object: Value, dtype: Value = NONE, *, copy: Value | None = None) -> Value:
    if copy == NONE:
        return _asarray(m, object, dtype)
    if copy and not known_integer(m, copy, "`copy`"):
        raise m.refuse("`copy=False` is not supported", "use `np.asarray`")
    element = None if dtype == NONE else element_of(m, dtype, REAL)
    if arrays.is_array(object) or isinstance(object, Scalar):
        return _converted(element or arrays.operand(m, object).element, m, object)
    array = arrays.from_sequence(m, m.contents(object), element)
    return _as_type(element or array.element, m, array)


@implements(np.asarray, np.asanyarray)
def _asarray(m: Machine, a: Value, dtype: Value = NONE) -> Value:
    return a if isinstance(a, Array) and element_of(m, dtype, a.element) is a.element else _array(m, a, dtype)


@method(np.ndarray, "astype")
def _astype(m: Machine, a: Value, dtype: Value, *, copy: Value | None = None) -> Value:
    return (_asarray if copy and not known_integer(m, copy, "`copy`") else _array)(m, a, dtype)


@implements(np.copy)
def _copy_function(m: Machine, a: Value) -> Value:
    return _array(m, a)


@method(np.ndarray, "copy")
def _copy(m: Machine, a: Value, order: Value = _C_ORDER) -> Value:
    source = arrays.operand(m, a)
    return Lazy(source.shape, source.element, source.at, source.reads, _is_c_order(m, order)).settled(m)


@method(np.ndarray, "fill")
def _fill(m: Machine, a: Array, value: Value) -> Value:
    arrays.assign(m, arrays.as_array(m, a), number(m, value))
    return NONE


@implements(np.arange)
def _arange(m: Machine, start: Value, stop: Value = NONE, step: Value = NONE, dtype: Value = NONE) -> Value:
    build = m.build
    given = (m.scalar(0), start, step) if stop == NONE else (start, stop, step)
    bounds = [m.scalar(1) if bound == NONE else number(m, bound) for bound in given]
    element = promote(INT, *map(scalars.type_of, bounds))
    first, end, stride = (build.convert(bound.node, element) for bound in bounds)
    m.require(build.convert(stride, BOOL), ZeroDivisionError, "division by zero")
    if element is INT:
        length, add, mul = indexing.trip_count(m, first, end, stride), "iadd", "imul"
    else:
        count = scalars.integer(m, Scalar(build("ceil", build("div", build("sub", end, first), stride))))
        length, add, mul = build("imax", count, 0), "add", "mul"
        stride = build("sub", build("add", first, stride), first)  # As NumPy rounds it.
        if element_of(m, dtype, REAL) is not REAL:
            raise m.refuse("`arange` of floats into integers", "give it integer bounds")
    steps = Lazy((length,), element, lambda i, _: build(add, build(mul, build.convert(i[0], element), stride), first))
    return _converted(element_of(m, dtype, element), m, steps)


def array_from(m: Machine, value: Value) -> Array:
    """An array of anything but an array, a number or a sequence of known length."""
    if isinstance(value, Vector):
        return vectors.as_array(m, value)
    if isinstance(value, Union):
        merged = flow.each(m, functools.partial(arrays.as_array, m), value, keeps_apart=False)
        if not isinstance(merged, Array):
            raise m.refuse("the dtype or rank of this array depends on the path taken", "give all the items one type")
        return merged
    if class_of(usable(m, value)) is not range:
        raise m.refuse(f"a `{class_of(value).__name__}` stands where an array is needed", "pass an array")
    return arrays.as_array(m, _arange(m, *(get_attribute(m, value, name) for name in ("start", "stop", "step"))))


@implements(np.eye, np.identity)
def _eye(m: Machine, N: Value, M: Value = NONE, k: Value | None = None, dtype: Value = NONE) -> Value:
    build, element = m.build, element_of(m, dtype, REAL)
    shape = _shape(m, tuple_of([N, N if M == NONE else M]))
    offset = indexing.whole_number(m, k or m.scalar(0), "`k`")
    ones = Lazy(
        tuple(shape), element, lambda i, _: build.convert(build("eq", build("iadd", i[0], offset), i[1]), element)
    )
    return _filled(m, shape, element, ones)


# ---- Shapes


def _shape_of(m: Machine, a: Value) -> Value:
    return tuple_of(map(Scalar, arrays.operand(m, a).shape))


def _size(m: Machine, a: Value) -> Value:
    return Scalar(views.size_of(m.build, arrays.operand(m, a).shape))


def _ndim(m: Machine, a: Value) -> Value:
    return m.scalar(len(arrays.operand(m, a).shape))


def _axis(m: Machine, axis: Value, rank: int) -> int:
    known = known_integer(m, axis, "an axis")
    message = f"axis {known} is out of bounds for array of dimension {rank}"
    m.require(-rank <= known < rank, np.exceptions.AxisError, message)
    return known % rank


@implements(np.transpose)
def _transpose(m: Machine, a: Value, axes: Value = NONE) -> Value:
    if isinstance(a, Scalar):
        return a
    array = arrays.as_array(m, a)
    rank = len(array.shape)
    order = range(rank)[::-1] if axes == NONE else [_axis(m, axis, rank) for axis in iteration.all_items(m, axes)]
    m.require(sorted(order) == list(range(rank)), ValueError, "axes don't match array")
    return views.transposed(m, array, list(order))


@method(np.ndarray, "transpose")
def _transpose_method(m: Machine, a: Value, *axes: Value) -> Value:
    return _transpose(m, a, tuple_of(axes) if axes[1:] else axes[0] if axes else NONE)


@implements(np.reshape)
def _reshape(m: Machine, a: Value, shape: Value) -> Value:
    build, lengths = m.build, _shape(m, shape)
    array = arrays.from_sequence(m, tuple_of([a])) if isinstance(a, Scalar) else arrays.as_array(m, a)
    size = views.size_of(build, array.shape)
    known = views.size_of(build, [build("select", build("lt", n, 0), 1, n) for n in lengths])
    unknowns = functools.reduce(
        functools.partial(build, "iadd"), (build.convert(build("lt", n, 0), INT) for n in lengths), build.constant(0)
    )
    m.require(build("le", unknowns, 1), ValueError, "can only specify one unknown dimension")
    lengths = [build("select", build("lt", n, 0), build("idiv", size, known), n) for n in lengths]
    fits = build("both", build("eq", views.size_of(build, lengths), size), build("le", unknowns, known))
    m.require(fits, ValueError, "cannot reshape array of size ", size, " into shape ", *arrays.shape_text(lengths))
    if not lengths:
        return arrays.load(m, array, [build.constant(0)] * len(array.shape))
    if array.is_dense or len(array.shape) == 1:
        return views.reshaped(m, array, lengths)
    # Whether NumPy copies depends on the strides, so nothing may be done that could tell.
    m.seal(array.cell, "this array is written after a reshape that may have copied it", "`.copy()` it before reshaping")
    return views.reshaped(m, array, lengths, _MAYBE_COPIED)


@method(np.ndarray, "reshape")
def _reshape_method(m: Machine, a: Value, shape: Value, /, *more: Value) -> Value:
    return _reshape(m, a, tuple_of([shape, *more]) if more else shape)


@implements(np.ravel)
@method(np.ndarray, "ravel")
def _ravel(m: Machine, a: Value) -> Value:
    if not isinstance(a, Array):
        return _flatten(m, a)
    if a.is_dense:
        return _reshape(m, a, _size(m, a))
    copied = arrays.materialise(m, _flat(m, a))  # NumPy gives a view if the strides happen to allow one.
    return views.all_of(m, copied.base, copied.shape, frozen=_MAYBE_COPIED)


@method(np.ndarray, "flatten")
def _flatten(m: Machine, a: Value) -> Value:
    return _flat(m, a).settled(m)


def _flat(m: Machine, a: Value) -> Lazy:
    source = arrays.operand(m, a)
    if len(source.shape) == 1:
        return source
    size = views.size_of(m.build, source.shape)
    return source.gathered([size], lambda i: views.unravel(m.build, i[0], source.shape)[: len(source.shape)])


@method(np.ndarray, "item")
def _item(m: Machine, a: Value) -> Value:
    source = _flat(m, a)
    m.require(m.build("eq", source.shape[0], 1), ValueError, "can only convert an array of size 1 to a Python scalar")
    return Scalar(source.at([m.build.constant(0)], None))


for _name, _getter in (("shape", _shape_of), ("size", _size), ("ndim", _ndim)):
    PROPERTIES[np.ndarray, _name] = implements(getattr(np, _name))(_getter)
PROPERTIES[np.ndarray, "T"] = _transpose
PROPERTIES[np.ndarray, "dtype"] = lambda m, a: Static(np.dtype(NUMPY_TYPES[arrays.operand(m, a).element]))


# ---- Reductions


def _axes(m: Machine, axis: Value, rank: int) -> list[int]:
    if axis == NONE:
        return list(range(rank))
    axes = [_axis(m, each, rank) for each in ([axis] if isinstance(axis, Scalar) else iteration.all_items(m, axis))]
    m.require(len(set(axes)) == len(axes), ValueError, "duplicate value in 'axis'")
    return sorted(axes)


def _flag(m: Machine, flag: Value | None) -> bool:
    return bool(flag and known_integer(m, flag, "`keepdims`"))


def _require_elements(m: Machine, source: Lazy, axes: Sequence[int], message: str) -> None:
    m.require(m.build("lt", 0, views.size_of(m.build, [source.shape[axis] for axis in axes])), ValueError, message)


def _reduction(
    name: str,
    m: Machine,
    a: Value,
    axis: Value = NONE,
    *,
    dtype: Value = NONE,
    out: Value = NONE,
    keepdims: Value | None = None,
) -> Value:
    build, source = m.build, arrays.operand(m, a)
    axes = _axes(m, axis, len(source.shape))
    element = BOOL if name.startswith("logical") else source.element
    element = element_of(m, dtype, promote(element, INT) if name in ("add", "mul") else element)
    if name in ("maximum", "minimum"):
        _require_elements(m, source, axes, f"zero-size array to reduction operation {name} which has no identity")
    lowest = {REAL: -math.inf, INT: -(2**63), BOOL: False}[element]
    highest = {REAL: math.inf, INT: 2**63 - 1, BOOL: True}[element]
    identity = {"maximum": lowest, "minimum": highest}.get(name, name in ("mul", "logical_and"))

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, total: Sequence[Node]) -> list[Node]:
            best, item = total[0], build.convert(read(index), element)
            if element is REAL and name in ("maximum", "minimum"):  # The first of equals, as with Python's `max`.
                is_better = build("lt", *((best, item) if name == "maximum" else (item, best)))
                return [build("select", build("either", is_better, build("isnan", item)), item, best)]
            return [scalars.apply(m, name, Scalar(best, False), Scalar(item, False)).node]

        return m.fold(shape, [build.convert(build.constant(identity), element)], step)[0]

    return _into(m, out, arrays.reduce(m, source, axes, _flag(m, keepdims), element, fold))


def _position_of(name: str, m: Machine, a: Value, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    build, source = m.build, arrays.operand(m, a)
    axes = _axes(m, axis, len(source.shape))
    _require_elements(m, source, axes, f"attempt to get {name} of an empty sequence")

    def fold(shape: Index, read: Callable[[Index], Node]) -> Node:
        def step(index: Index, found: Sequence[Node]) -> list[Node]:
            (best, place), item = found, read(index)
            is_better = scalars.apply(m, "gt" if name == "argmax" else "lt", Scalar(item), Scalar(best)).node
            is_first_nan = build("both", build("ne", item, item), build("eq", best, best))
            moves = build("either", is_better, is_first_nan)
            return [build("select", moves, item, best), build("select", moves, views.ravel(build, index, shape), place)]

        return m.fold(shape, [read([build.constant(0)] * len(shape)), build.constant(0)], step)[1]

    return arrays.reduce(m, source, axes, _flag(m, keepdims), INT, fold)


_REDUCTIONS = {
    "sum": "add",
    "prod": "mul",
    "max": "maximum",
    "min": "minimum",
    "any": "logical_or",
    "all": "logical_and",
}
for _name in (*_REDUCTIONS, "argmax", "argmin"):
    _handler = (
        functools.partial(_reduction, _REDUCTIONS[_name])
        if _name in _REDUCTIONS
        else functools.partial(_position_of, _name)
    )
    FUNCTIONS[getattr(np, _name)] = METHODS[np.ndarray, _name] = Native(_name, _handler)
FUNCTIONS[np.amax], FUNCTIONS[np.amin] = FUNCTIONS[np.max], FUNCTIONS[np.min]


@implements(np.mean)
@method(np.ndarray, "mean")
def _mean(m: Machine, a: Value, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    source = arrays.operand(m, a)
    count = views.size_of(m.build, [source.shape[each] for each in _axes(m, axis, len(source.shape))])
    return call_ufunc(
        np.divide, m, _reduction("add", m, source, axis, dtype=Static(float), keepdims=keepdims), Scalar(count)
    )


# ---- Products


@implements(np.outer)
def _outer(m: Machine, a: Value, b: Value, out: Value = NONE) -> Value:
    left, right = (_flat(m, x.settled(m)) for x in (a, b))
    column = left.gathered([*left.shape, m.build.constant(1)], lambda index: index[:1])
    return call_ufunc(np.multiply, m, column, right, out=out)


def _stacked_product(m: Machine, a: Array, b: Array, dtype: Value) -> Value:
    """`@` over stacks of matrices, as a sum along the shared axis."""
    left, right, one = arrays.operand(m, a), arrays.operand(m, b), m.build.constant(1)
    inner, other = a.shape[-1], b.shape[-2:][0]
    message = "shapes are not aligned: one has ", inner, " where the other has ", other
    m.require(m.build("eq", inner, other), ValueError, *message)
    if len(b.shape) > 1:
        left = left.gathered([*a.shape, one], lambda index: index[:-1])
    if len(b.shape) > 1 and len(a.shape) > 1:
        right = right.gathered([*b.shape[:-2], one, *b.shape[-2:]], lambda index: [*index[:-3], *index[-2:]])
    axis = m.scalar(-2 if len(b.shape) > 1 else -1)
    return _reduction("add", m, call_ufunc(np.multiply, m, left, right), axis, dtype=dtype)


@implements(np.matmul, operator.matmul)
def _matmul(m: Machine, a: Value, b: Value, /, out: Value = NONE) -> Value:
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        raise m.throw(ValueError, "matmul: an operand does not have enough dimensions")
    left, right = arrays.as_array(m, a), arrays.as_array(m, b)
    dtype = Static(np.dtype(NUMPY_TYPES[promote(left.element, right.element)]))
    match len(left.shape), len(right.shape):
        case 1, 1:
            return _into(m, out, in_prelude(m, prelude.vector_dot_vector, left, right))
        case 2, 1:
            product = prelude.matrix_dot_vector
        case 1, 2:
            product = prelude.vector_dot_matrix
        case 2, 2:
            product = prelude.matrix_dot_matrix
        case _:
            return _into(m, out, _stacked_product(m, left, right, dtype))
    return _into(m, out, in_prelude(m, product, left, right, dtype))


@implements(np.dot)
@method(np.ndarray, "dot")
def _dot(m: Machine, a: Value, b: Value, out: Value = NONE) -> Value:
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        return call_ufunc(np.multiply, m, a, b, out=out)
    left, right = arrays.as_array(m, a), arrays.as_array(m, b)
    if len(left.shape) > 1 and len(right.shape) > 2:
        raise m.refuse("`dot` with a stack of matrices on its right is not supported", "use `@`, or a loop")
    return _matmul(m, left, right, out)
