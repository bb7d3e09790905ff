"""NumPy's functions and methods that make arrays, and the reading of their `shape`, `dtype` and `order` arguments."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays, dynamic_lists, indexing
from satgrad.frontend.arrays.arrays import Lazy
from satgrad.frontend.core import dtypes, flow, scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import FUNCTIONS, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, DynamicList, Native, Scalar, Static, Union, Value, tuple_of
from satgrad.frontend.core.views import Array, Flat, Index, Reshaped
from satgrad.frontend.datamodel import iteration, operators
from satgrad.frontend.datamodel.objects import class_of, constant, get_attribute, special_method, usable
from satgrad.frontend.datamodel.python_functions import number
from satgrad.terms.program import Node
from satgrad.terms.types import BOOL, INT, REAL, Atom, promote

C_ORDER = Static("C")
_ANY_ORDER = NONE, Static("K"), Static("A")


def dtype_from(tracer: Tracer, dtype: Value, default: Any) -> dtypes.DType:
    if not isinstance(dtype, Static):
        raise tracer.refuse("this is not a dtype", "name one, such as `np.float64`")
    try:
        named: dtypes.DType = np.dtype(default if dtype == NONE else dtype.obj)
    except TypeError as error:
        raise tracer.throw(TypeError, str(error)) from None
    if not dtypes.is_supported(named):
        raise tracer.refuse(f"the dtype {named} cannot be compiled", dtypes.remedy_for(named))
    return named


def element_of(tracer: Tracer, dtype: Value, default: Atom) -> Atom:
    """The type of the terms that hold a dtype."""
    return dtypes.element_of(dtype_from(tracer, dtype, dtypes.WIDE[default]))


def is_bool(value: Value) -> bool:
    return isinstance(value, Scalar) and value.node.type is BOOL


def shape_from(tracer: Tracer, shape: Value) -> list[Node]:
    lengths = [shape] if isinstance(shape, Scalar) else iteration.all_items(tracer, shape.settled(tracer))
    tracer.require(not any(map(is_bool, lengths)), TypeError, "a length must be an integer, not a bool")
    return [indexing.whole_number(tracer, length, "a length") for length in lengths]


def _new_shape(tracer: Tracer, given: Value) -> Index:
    shape = shape_from(tracer, given)
    for length in shape:
        tracer.require(tracer.build("le", 0, length), ValueError, "negative dimensions are not allowed")
    return [tracer.build("imax", length, 0) for length in shape]


def _filled(tracer: Tracer, shape: Index, dtype: dtypes.DType, fill: Value | None, dense: bool = True) -> Value:
    if not shape:  # See Note [Arrays with no axes].
        if fill and arrays.operand(tracer, fill).shape:
            raise tracer.refuse("an array with no axes is filled from one with axes", "fill it with a number")
        return arrays.cast(tracer, fill or tracer.scalar(0), dtype)
    # `empty` is zeroed too, so that no result ever depends on what was in memory.
    element, narrow = dtypes.element_of(dtype), dtypes.narrow_of(dtype)
    array = arrays.new_array(tracer, element, shape, "blank" if fill else "full", dense, narrow)
    if fill:
        arrays.assign(tracer, array, fill)
    return array


def is_c_order(tracer: Tracer, order: Value) -> bool:
    if order not in [*map(Static, "CcFf")]:
        raise tracer.refuse("this `order` is not supported", 'use "C" or "F"')
    return order in (C_ORDER, Static("c"))


@implements(np.zeros, np.empty)
def _zeros(tracer: Tracer, shape: Value, dtype: Value = NONE, order: Value = C_ORDER) -> Value:
    return _filled(tracer, _new_shape(tracer, shape), dtype_from(tracer, dtype, float), None, is_c_order(tracer, order))


@implements(np.full)
def _full(tracer: Tracer, shape: Value, fill_value: Value, dtype: Value = NONE, order: Value = C_ORDER) -> Value:
    fill, lengths = operators.unsigned(tracer, fill_value), _new_shape(tracer, shape)
    wanted = dtype_from(tracer, dtype, arrays.operand(tracer, fill).dtype)
    return _filled(tracer, lengths, wanted, fill, is_c_order(tracer, order))


@implements(np.ones)
def _ones(tracer: Tracer, shape: Value, dtype: Value = NONE, order: Value = C_ORDER) -> Value:
    return _full(tracer, shape, tracer.scalar(1.0), dtype, order)


@implements(np.ndarray)
def _ndarray(tracer: Tracer, shape: Value, dtype: Value = NONE, *, order: Value = NONE) -> Value:
    return _zeros(tracer, shape, dtype, C_ORDER if order == NONE else order)


def _like(tracer: Tracer, model: Value, fill: Value | None, dtype: Value, order: Value, shape: Value) -> Value:
    source = arrays.operand(tracer, model)
    wanted = dtype_from(tracer, dtype, source.dtype)
    dense = source.is_dense if order in _ANY_ORDER else is_c_order(tracer, order)
    return _filled(tracer, source.shape if shape == NONE else _new_shape(tracer, shape), wanted, fill, dense)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(tracer: Tracer, a: Value, dtype: Value = NONE, order: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(tracer, a, None, dtype, order, shape)


@implements(np.ones_like)
def _ones_like(tracer: Tracer, a: Value, dtype: Value = NONE, order: Value = NONE, *, shape: Value = NONE) -> Value:
    return _like(tracer, a, tracer.scalar(1), dtype, order, shape)


@implements(np.full_like)
def _full_like(
    tracer: Tracer, a: Value, fill_value: Value, dtype: Value = NONE, order: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _like(tracer, a, fill_value, dtype, order, shape)


def converted(element: Atom, tracer: Tracer, x: Value, /) -> Value:
    return arrays.cast(tracer, x, dtypes.dtype_for(element, None))


def _construct(dtype: dtypes.DType, tracer: Tracer, x: Value | None = None, /) -> Value:
    """A call such as `np.float32(x)`."""
    if isinstance(x, Static) and (isinstance(x.obj, str) or (type(x.obj) is int and dtype.kind == "f")):
        return constant(tracer, dtype.type(x.obj))
    return _asarray(tracer, x or tracer.scalar(0), Static(dtype))


FUNCTIONS.update({cls: Native(cls.__name__, functools.partial(_construct, np.dtype(cls))) for cls in dtypes.CLASSES})


@implements(np.array)
def _array(
    tracer: Tracer,
    object: Value,
    dtype: Value = NONE,
    *,
    copy: Value | None = None,
    order: Value = NONE,
    ndmin: Value | None = None,
) -> Value:
    if ndmin:
        array = _array(tracer, object, dtype, copy=copy, order=order).settled(tracer)
        added = known_integer(tracer, ndmin, "`ndmin`") - len(arrays.operand(tracer, array).shape)
        return tracer.call(Static(np.expand_dims), array, tuple_of(map(tracer.scalar, range(added))))
    if isinstance(copy, Static) and isinstance(copy.obj, np._CopyMode):
        copy = NONE if copy.obj is np._CopyMode.IF_NEEDED else tracer.scalar(bool(copy.obj))
    if copy == NONE or (copy and not known_integer(tracer, copy, "`copy`")):
        return _asarray(tracer, object, dtype, order, copy=copy or NONE)
    if order not in _ANY_ORDER:
        return _copy(tracer, _array(tracer, object, dtype), order)
    object = operators.unsigned(tracer, object)
    if isinstance(object, Scalar):
        return scalars.converted(tracer, object, dtype_from(tracer, dtype, arrays.operand(tracer, object).dtype))
    if arrays.is_array(object):
        return arrays.cast(tracer, object, dtype_from(tracer, dtype, arrays.operand(tracer, object).dtype))
    if dtype == NONE:
        return arrays.from_sequence(tracer, tracer.contents(object))
    wanted = dtype_from(tracer, dtype, None)
    array = arrays.from_sequence(tracer, tracer.contents(object), dtypes.element_of(wanted), dtypes.narrow_of(wanted))
    return _asarray(tracer, array, dtype)


@implements(np.asarray, np.asanyarray)
def _asarray(tracer: Tracer, a: Value, dtype: Value = NONE, order: Value = NONE, *, copy: Value = NONE) -> Value:
    if copy != NONE and known_integer(tracer, copy, "`copy`"):
        return _array(tracer, a, dtype, order=order)
    array = _in_dtype(tracer, a := a if copy == NONE else a.settled(tracer), dtype)
    if order not in _ANY_ORDER:
        array = _in_order(tracer, array.settled(tracer), order)
    if copy != NONE and not (isinstance(a, Array) and array is a):
        raise tracer.refuse("`copy=False` is given where NumPy may need a copy", "pass `copy=None`")
    return array


def _in_order(tracer: Tracer, a: Value, order: Value) -> Value:
    """NumPy copies exactly where `ravel` does, so this goes through it."""
    is_c = is_c_order(tracer, order)
    if not isinstance(a, Array) or (a.is_dense and (is_c or len(a.shape) == 1)):
        return a
    flat = tracer.call(Static(np.ravel), a, order)
    return tracer.call(Static(np.reshape), flat, tuple_of(map(Scalar, a.shape)), order)


def _in_dtype(tracer: Tracer, a: Value, dtype: Value) -> Value:
    if isinstance(a, Flat):  # NumPy gives a view if the array is contiguous, as `ravel` does.
        assert isinstance(a.base, Reshaped)
        a = tracer.call(Static(np.ravel), a.base.inner).settled(tracer)
    if isinstance(a, Array) and dtype_from(tracer, dtype, own := arrays.operand(tracer, a).dtype) == own:
        return a
    return _array(tracer, a, dtype)


@implements("numpy.astype")
@method(np.ndarray, "astype")
def _astype(tracer: Tracer, a: Value, /, dtype: Value, order: Value = NONE, *, copy: Value | None = None) -> Value:
    convert = _asarray if copy and not known_integer(tracer, copy, "`copy`") else _array
    return convert(tracer, a, dtype, order=order)


@implements(np.copy)
def _copy_function(tracer: Tracer, a: Value, order: Value = NONE) -> Value:
    return _array(tracer, a, order=order)


@method(np.ndarray, "copy")
def _copy(tracer: Tracer, a: Value, order: Value = C_ORDER) -> Value:
    source = arrays.operand(tracer, a)
    dense = source.is_dense if order in _ANY_ORDER[1:] else is_c_order(tracer, order)
    return Lazy(source.shape, source.element, source.at, source.reads, dense, narrow=source.narrow).settled(tracer)


@method(np.ndarray, "fill")
def _fill(tracer: Tracer, a: Array, value: Value) -> Value:
    arrays.assign(tracer, arrays.as_array(tracer, a), number(tracer, value))
    return NONE


@implements(np.arange)
def _arange(tracer: Tracer, start: Value, stop: Value = NONE, step: Value = NONE, dtype: Value = NONE) -> Value:
    build = tracer.build
    given = (tracer.scalar(0), start, step) if stop == NONE else (start, stop, step)
    bounds = [tracer.scalar(1) if bound == NONE else number(tracer, bound) for bound in given]
    element = promote(INT, *map(scalars.type_of, bounds))
    first, end, stride = (build.convert(bound.node, element) for bound in bounds)
    tracer.require(build.convert(stride, BOOL), ZeroDivisionError, "division by zero")
    if element is INT:
        length, add, mul = indexing.range_length(tracer, first, end, stride), "iadd", "imul"
    else:
        count = scalars.integer(tracer, Scalar(build("ceil", build("div", build("sub", end, first), stride))))
        length, add, mul = build("imax", count, 0), "add", "mul"
        stride = build("sub", build("add", first, stride), first)  # As NumPy rounds it.
        if element_of(tracer, dtype, REAL) is not REAL:
            raise tracer.refuse("`arange` of floats into integers", "give it integer bounds")
    steps = Lazy((length,), element, lambda i, _: build(add, build(mul, build.convert(i[0], element), stride), first))
    return converted(element_of(tracer, dtype, element), tracer, steps)


def array_from(tracer: Tracer, value: Value) -> Array:
    """An array of anything but an array, a number or a sequence of known length."""
    if isinstance(value, DynamicList):
        return dynamic_lists.as_array(tracer, value)
    if isinstance(value, Union):
        merged = flow.each(tracer, lambda x: arrays.materialise(tracer, x), value, keeps_apart=False)
        if not isinstance(merged, Array):
            cause = "the dtype or rank of this array depends on the path taken"
            raise tracer.refuse(cause, "give all the items one type")
        return merged
    if own := special_method(tracer, usable(tracer, value), "__array__"):
        return arrays.as_array(tracer, tracer.call(own))
    if issubclass(class_of(value), tuple):
        return arrays.as_array(tracer, tracer.call(Static(list), value))
    if class_of(value) is not range:
        raise tracer.refuse(f"a `{class_of(value).__name__}` stands where an array is needed", "pass an array")
    bounds = (get_attribute(tracer, value, name) for name in ("start", "stop", "step"))
    return arrays.as_array(tracer, _arange(tracer, *bounds))


@implements(np.eye)
def _eye(tracer: Tracer, N: Value, M: Value = NONE, k: Value | None = None, dtype: Value = NONE) -> Value:
    build = tracer.build
    shape = _new_shape(tracer, tuple_of([N, N if M == NONE else M]))
    offset = indexing.whole_number(tracer, k or tracer.scalar(0), "`k`")
    ones = Lazy(tuple(shape), BOOL, lambda i, _: build("eq", build("iadd", i[0], offset), i[1]))
    return _filled(tracer, shape, dtype_from(tracer, dtype, float), ones)


@implements(np.identity)
def _identity(tracer: Tracer, n: Value, dtype: Value = NONE) -> Value:
    return _eye(tracer, n, dtype=dtype)
