"""NumPy's functions and methods that make arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import dtypes, flow, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import FUNCTIONS, implements, method
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import NONE, Native, Scalar, Static, Union, Value, Vector, tuple_of
from satgrad.frontend.core.views import Array, Flat, Index, Reshaped
from satgrad.frontend.datamodel import iteration, operators
from satgrad.frontend.datamodel.objects import class_of, constant, get_attribute, special_method, usable
from satgrad.frontend.datamodel.python_functions import number
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Atom, promote

_C_ORDER = Static("C")


def dtype_from(m: Machine, dtype: Value, default: Any) -> dtypes.DType:
    if not isinstance(dtype, Static):
        raise m.refuse("this is not a dtype", "name one, such as `np.float64`")
    try:
        named: dtypes.DType = np.dtype(default if dtype == NONE else dtype.obj)
    except TypeError as error:
        raise m.throw(TypeError, str(error)) from None
    if not dtypes.is_supported(named):
        raise m.refuse(f"the dtype {named} cannot be compiled", dtypes.remedy_for(named))
    return named


def element_of(m: Machine, dtype: Value, default: Atom) -> Atom:
    """The type of the terms that hold a dtype."""
    return dtypes.element_of(dtype_from(m, dtype, dtypes.WIDE[default]))


def is_bool(value: Value) -> bool:
    return isinstance(value, Scalar) and value.node.type is BOOL


def shape_from(m: Machine, shape: Value) -> list[Node]:
    lengths = [shape] if isinstance(shape, Scalar) else iteration.all_items(m, shape.settled(m))
    m.require(not any(map(is_bool, lengths)), TypeError, "a length must be an integer, not a bool")
    return [indexing.whole_number(m, length, "a length") for length in lengths]


def _new_shape(m: Machine, given: Value) -> Index:
    if not (shape := shape_from(m, given)):
        raise m.refuse("an array with no axes cannot be compiled", "use a number, or an array of shape (1,)")
    for length in shape:
        m.require(m.build("le", 0, length), ValueError, "negative dimensions are not allowed")
    return [m.build("imax", length, 0) for length in shape]


def _filled(m: Machine, shape: Index, dtype: dtypes.DType, fill: Value | None, dense: bool = True) -> Value:
    # `empty` is zeroed too, so that no result ever depends on what was in memory.
    array = arrays.new_array(
        m, dtypes.element_of(dtype), shape, "blank" if fill else "full", dense, dtypes.narrow_of(dtype)
    )
    if fill:
        arrays.assign(m, array, fill)
    return array


def _is_c_order(m: Machine, order: Value) -> bool:
    if order not in (_C_ORDER, Static("F")):
        raise m.refuse("this `order` is not supported", "leave it out")
    return order == _C_ORDER


@implements(np.zeros, np.empty)
def _zeros(m: Machine, shape: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    return _filled(m, _new_shape(m, shape), dtype_from(m, dtype, float), None, _is_c_order(m, order))


@implements(np.full)
def _full(m: Machine, shape: Value, fill_value: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    fill_value = operators.unsigned(m, fill_value)
    fill = arrays.operand(m, fill_value)
    return _filled(m, _new_shape(m, shape), dtype_from(m, dtype, fill.dtype), fill_value, _is_c_order(m, order))


@implements(np.ones)
def _ones(m: Machine, shape: Value, dtype: Value = NONE, order: Value = _C_ORDER) -> Value:
    return _full(m, shape, m.scalar(1.0), dtype, order)


def _like(m: Machine, model: Value, fill: Value | None, dtype: Value, shape: Value) -> Value:
    source = arrays.operand(m, model)
    wanted = dtype_from(m, dtype, source.dtype)
    if not source.shape and shape == NONE:
        return arrays.cast(m, fill or m.scalar(0), wanted)
    return _filled(m, source.shape if shape == NONE else _new_shape(m, shape), wanted, fill, source.is_dense)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(m: Machine, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, None, dtype, shape)


@implements(np.ones_like)
def _ones_like(m: Machine, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, m.scalar(1), dtype, shape)


@implements(np.full_like)
def _full_like(m: Machine, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(m, a, fill_value, dtype, shape)


def converted(element: Atom, m: Machine, x: Value, /) -> Value:
    return arrays.cast(m, x, dtypes.dtype_for(element, None))


def _construct(dtype: dtypes.DType, m: Machine, x: Value | None = None, /) -> Value:
    """A call such as `np.float32(x)`."""
    if isinstance(x, Static) and (isinstance(x.obj, str) or (type(x.obj) is int and dtype.kind == "f")):
        return constant(m, dtype.type(x.obj))
    return _asarray(m, x or m.scalar(0), Static(dtype))


FUNCTIONS.update({cls: Native(cls.__name__, functools.partial(_construct, np.dtype(cls))) for cls in dtypes.CLASSES})


@implements(np.array)
def _array(
    m: Machine,
    object: Value,
    dtype: Value = NONE,
    *,
    copy: Value | None = None,
    order: Value = NONE,
    ndmin: Value | None = None,
) -> Value:
    if ndmin:
        array = _array(m, object, dtype, copy=copy, order=order).settled(m)
        added = known_integer(m, ndmin, "`ndmin`") - len(arrays.operand(m, array).shape)
        expanded: Value = m.call(Static(np.expand_dims), array, tuple_of(map(m.scalar, range(added))))
        return expanded
    if order != NONE and copy is None:
        return _copy(m, _array(m, object, dtype), order)
    if order != NONE:
        raise m.refuse("`array` is given both `order` and `copy`", "leave `copy` out")
    if copy == NONE:
        return _asarray(m, object, dtype)
    if copy and not known_integer(m, copy, "`copy`"):
        raise m.refuse("`copy=False` is not supported", "use `np.asarray`")
    object = operators.unsigned(m, object)
    if isinstance(object, Scalar):
        return scalars.converted(m, object, dtype_from(m, dtype, arrays.operand(m, object).dtype))
    if arrays.is_array(object):
        return arrays.cast(m, object, dtype_from(m, dtype, arrays.operand(m, object).dtype))
    if dtype == NONE:
        return arrays.from_sequence(m, m.contents(object))
    wanted = dtype_from(m, dtype, None)
    array = arrays.from_sequence(m, m.contents(object), dtypes.element_of(wanted), dtypes.narrow_of(wanted))
    return _asarray(m, array, dtype)


@implements(np.asarray, np.asanyarray)
def _asarray(m: Machine, a: Value, dtype: Value = NONE) -> Value:
    if isinstance(a, Flat):  # NumPy gives a view if the array is contiguous, as `ravel` does.
        assert isinstance(a.base, Reshaped)
        a = m.call(Static(np.ravel), a.base.inner).settled(m)
    if isinstance(a, Array) and dtype_from(m, dtype, own := arrays.operand(m, a).dtype) == own:
        return a
    return _array(m, a, dtype)


@implements("numpy.astype")
@method(np.ndarray, "astype")
def _astype(m: Machine, a: Value, /, dtype: Value, *, copy: Value | None = None) -> Value:
    return (_asarray if copy and not known_integer(m, copy, "`copy`") else _array)(m, a, dtype)


@implements(np.copy)
def _copy_function(m: Machine, a: Value, order: Value = NONE) -> Value:
    return _array(m, a, order=order)


@method(np.ndarray, "copy")
def _copy(m: Machine, a: Value, order: Value = _C_ORDER) -> Value:
    source = arrays.operand(m, a)
    return Lazy(
        source.shape, source.element, source.at, source.reads, _is_c_order(m, order), narrow=source.narrow
    ).settled(m)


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
    return converted(element_of(m, dtype, element), m, steps)


def array_from(m: Machine, value: Value) -> Array:
    """An array of anything but an array, a number or a sequence of known length."""
    if isinstance(value, Vector):
        return dynamic_lists.as_array(m, value)
    if isinstance(value, Union):
        merged = flow.each(m, lambda x: arrays.materialise(m, arrays.operand(m, x)), value, keeps_apart=False)
        if not isinstance(merged, Array):
            raise m.refuse("the dtype or rank of this array depends on the path taken", "give all the items one type")
        return merged
    if own := special_method(m, usable(m, value), "__array__"):
        return arrays.as_array(m, m.call(own))
    if issubclass(class_of(value), tuple):
        return arrays.as_array(m, m.call(Static(list), value))
    if class_of(value) is not range:
        raise m.refuse(f"a `{class_of(value).__name__}` stands where an array is needed", "pass an array")
    return arrays.as_array(m, _arange(m, *(get_attribute(m, value, name) for name in ("start", "stop", "step"))))


@implements(np.eye)
def _eye(m: Machine, N: Value, M: Value = NONE, k: Value | None = None, dtype: Value = NONE) -> Value:
    build, element = m.build, element_of(m, dtype, REAL)
    shape = _new_shape(m, tuple_of([N, N if M == NONE else M]))
    offset = indexing.whole_number(m, k or m.scalar(0), "`k`")
    ones = Lazy(
        tuple(shape), element, lambda i, _: build.convert(build("eq", build("iadd", i[0], offset), i[1]), element)
    )
    return _filled(m, shape, dtype_from(m, dtype, float), ones)


@implements(np.identity)
def _identity(m: Machine, n: Value, dtype: Value = NONE) -> Value:
    return _eye(m, n, dtype=dtype)
