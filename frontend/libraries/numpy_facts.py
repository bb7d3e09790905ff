"""NumPy's questions about types, which are answered while tracing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core.library import PROPERTIES, implements
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Scalar, Static, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.libraries.numpy_shapes import viewable


def _example(tracer: Tracer, value: Value) -> Any:
    """A real object with a value's dtype, to ask NumPy about. Python's numbers stay Python's, since they promote
    weakly.
    """
    if isinstance(value, Scalar) and value.python:
        return objects.class_of(value)()
    return value.obj if isinstance(value, Static) else arrays.operand(tracer, value).dtype


def _answer(question: Callable[..., Any], tracer: Tracer, *args: Value) -> Value:
    try:
        return objects.constant(tracer, question(*(_example(tracer, arg) for arg in args)))
    except (TypeError, ValueError) as error:
        raise tracer.throw(type(error), str(error)) from None


for _question in (np.result_type, np.promote_types, np.can_cast, np.issubdtype, np.finfo, np.iinfo, np.dtype):
    implements(_question)(functools.partial(_answer, _question))


@implements(np.isscalar)
def _isscalar(tracer: Tracer, element: Value) -> Value:
    return tracer.scalar(isinstance(element, Scalar) or (isinstance(element, Static) and np.isscalar(element.obj)))


@implements(np.real)
def _real(tracer: Tracer, val: Value) -> Value:
    return val if isinstance(val, Scalar) else viewable(tracer, val)


PROPERTIES[np.ndarray, "real"] = _real
