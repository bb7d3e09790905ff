"""NumPy's questions about types and layouts, which are answered while tracing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.library import PROPERTIES, implements, method
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Foreign, Record, Scalar, Static, Tuple, Value
from satgrad.frontend.core.views import READ_ONLY, Array, read_only, size_of
from satgrad.frontend.datamodel import objects
from satgrad.frontend.libraries.numpy_creation import dtype_from
from satgrad.frontend.libraries.numpy_shapes import viewable


def _example(tracer: Tracer, value: Value) -> Any:
    """A real object with a value's dtype, to ask NumPy about. Python's numbers stay Python's, since they promote
    weakly.
    """
    if isinstance(value, Scalar) and value.python:
        return objects.class_of(value)()
    if isinstance(value, Tuple) and all(isinstance(part, Static) for part in value.parts):
        return tuple(_example(tracer, part) for part in value.parts)
    return value.obj if isinstance(value, Static) else arrays.operand(tracer, value).dtype


def _answer(question: Callable[..., Any], tracer: Tracer, *args: Value) -> Value:
    try:
        return objects.constant(tracer, question(*(_example(tracer, arg) for arg in args)))
    except (TypeError, ValueError) as error:
        raise tracer.throw(type(error), str(error)) from None


_QUESTIONS = np.result_type, np.promote_types, np.can_cast, np.issubdtype, np.isdtype, np.finfo, np.iinfo, np.dtype
for _question in _QUESTIONS:
    implements(_question)(functools.partial(_answer, _question))


@implements(np.common_type)
def _common_type(tracer: Tracer, *given: Value) -> Value:
    return _answer(lambda *types: np.common_type(*(np.empty(0, dtype) for dtype in types)), tracer, *given)


@implements(np.isscalar)
def _isscalar(tracer: Tracer, element: Value) -> Value:
    return tracer.scalar(isinstance(element, Scalar) or (isinstance(element, Static) and np.isscalar(element.obj)))


@implements(np.real)
def _real(tracer: Tracer, val: Value) -> Value:
    return val if isinstance(val, Scalar) else viewable(tracer, val)


@implements(np.imag)
def _imag(tracer: Tracer, val: Value) -> Value:
    if isinstance(val, Scalar) and val.python:
        return tracer.scalar(0.0 if objects.class_of(val) is float else 0)
    zeros = tracer.call(Static(np.zeros_like), val)
    return read_only(zeros, READ_ONLY) if isinstance(zeros, Array) else zeros


@implements(np.iscomplexobj)
def _iscomplexobj(tracer: Tracer, x: Value) -> Value:
    arrays.operand(tracer, x)  # Whatever can be traced as an array is real.
    return tracer.scalar(False)


@implements(np.isrealobj)
def _isrealobj(tracer: Tracer, x: Value) -> Value:
    arrays.operand(tracer, x)
    return tracer.scalar(True)


@implements(np.iterable)
def _iterable(tracer: Tracer, y: Value) -> Value:
    if isinstance(y, Static) and not isinstance(y.obj, type):
        return tracer.scalar(np.iterable(y.obj))
    if arrays.is_numeric(y):
        return tracer.scalar(bool(arrays.operand(tracer, y).shape))
    cls = objects.class_of(y)
    if cls in (object, type) or objects.special_method(tracer, y, "__iter__"):
        raise tracer.refuse("only `iter` can tell whether this is iterable", "use `isinstance`")
    return tracer.scalar(getattr(cls, "__iter__", getattr(cls, "__getitem__", None)) is not None)


@implements("scipy.sparse.issparse", "numpy.ma.isMaskedArray")
def _is_special_array(tracer: Tracer, x: Value) -> Value:
    """No such array can be traced."""
    return tracer.scalar(False)


@method(np.ndarray, "view")
def _view(tracer: Tracer, a: Value, /, dtype: Value = NONE, type: Value = NONE) -> Value:
    plain, own = (NONE, Static(np.ndarray)), arrays.operand(tracer, a).dtype
    if type not in plain or (dtype not in plain and dtype_from(tracer, dtype, own) != own):
        raise tracer.refuse("a view as another dtype or class cannot be compiled", "convert it with `.astype`")
    return _real(tracer, a)


@method(np.ndarray, "__array_namespace__")
def _namespace(tracer: Tracer, a: Value, /, *, api_version: Value = NONE) -> Value:
    return Static(np)


def _nbytes(tracer: Tracer, a: Value) -> Value:
    source = arrays.operand(tracer, a)
    return Scalar(tracer.build("imul", size_of(tracer.build, source.shape), source.dtype.itemsize))


def _flag(name: str, tracer: Tracer, flags: Record) -> Value:
    """A view knows only that it is in C order. Whether any other is contiguous depends on its lengths and strides."""
    array = flags.parts[0]
    if name != "writeable":
        is_in_c_order = not isinstance(array, Array) or array.is_dense
        is_either = name != "f_contiguous" or len(arrays.operand(tracer, array).shape) < 2
        if name.endswith("contiguous") and is_in_c_order and is_either:
            return tracer.scalar(True)
    elif isinstance(array, Array) and array.tag.frozen == READ_ONLY:
        return tracer.scalar(False)
    elif isinstance(array, Array) and array.tag.frozen is None and _is_new(tracer, array):
        return tracer.scalar(True)
    raise tracer.refuse(f"`flags.{name}` of this array is not known while compiling", "copy the array instead")


def _is_new(tracer: Tracer, array: Array) -> bool:
    return not array.cell.ambient and array.cell.stamp >= 0 and not tracer.state.partners(array.cell)


def _flag_by_key(tracer: Tracer, flags: Record, key: Value) -> Value:
    names = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
    if not (isinstance(key, Static) and isinstance(key.obj, str) and key.obj.isupper()):
        raise tracer.refuse("this key of `flags` cannot be compiled", "use an attribute, such as `flags.c_contiguous`")
    return _flag(names.get(key.obj, key.obj.lower()), tracer, flags)


_FLAGS = type(np.empty(0).flags)
_REST = Foreign("the whole of an array's `flags`", "read one flag")  # This keeps the record from leaving the kernel.
method(_FLAGS, "__getitem__")(_flag_by_key)
for _name in ("c_contiguous", "contiguous", "f_contiguous", "writeable"):
    PROPERTIES[_FLAGS, _name] = functools.partial(_flag, _name)
PROPERTIES[np.ndarray, "flags"] = lambda tracer, a: Record.of(_FLAGS, {"of array": a.settled(tracer), "rest": _REST})
PROPERTIES[np.ndarray, "real"] = _real
PROPERTIES[np.ndarray, "imag"] = _imag
PROPERTIES[np.ndarray, "itemsize"] = lambda tracer, a: tracer.scalar(arrays.operand(tracer, a).dtype.itemsize)
PROPERTIES[np.ndarray, "nbytes"] = _nbytes
PROPERTIES[np.ndarray, "device"] = lambda tracer, a: Static("cpu")
