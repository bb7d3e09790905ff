"""The functions that code written for Numba calls. Each is traced as the plain Python that it stands for.

Numba's objects, when they are inputs, are described by `stand_ins/wrappers.py`.
"""

from __future__ import annotations

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import dtypes
from satgrad.frontend.core.library import implements, intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Scalar, Static, Value, tuple_of


@intrinsic
def vectorized(tracer: Tracer, function: Value, declared: Static, /, *args: Value) -> Value:
    """A `numba.vectorize` function. Its signatures, if it declares any, are written as "dd->d"."""
    given = [arrays.operand(tracer, arg).dtype for arg in args]
    loops = (loop.split("->") for loop in declared.obj.split())
    fitting = (loop for loop in loops if len(loop[0]) == len(args) and all(map(np.can_cast, given, loop[0])))
    inputs, output = next(fitting, (given, None))
    tracer.require(bool(output or not declared.obj), TypeError, "the ufunc has no signature for these operands")

    def apply(*numbers: Scalar) -> Scalar:
        converted = (arrays.cast(tracer, x, np.dtype(dtype)) for x, dtype in zip(numbers, inputs, strict=True))
        result = tracer.call(function, *converted)
        if not isinstance(result, Scalar):
            raise tracer.refuse("a vectorized function gives something other than one number", "return a number")
        return dtypes.cast(tracer.build, result, np.dtype(output)) if output else result

    return arrays.elementwise(tracer, apply, *args).settled(tracer)


@implements("numba.literal_unroll")
def _literal_unroll(tracer: Tracer, container: Value) -> Value:
    return container


@implements("numba.typed.typedlist.List")
def _typed_list(tracer: Tracer, items: Value = tuple_of(()), /) -> Value:  # noqa: B008
    return tracer.call(Static(list), items)


@implements("numba.typed.typedlist.List.empty_list")
def _empty_list(tracer: Tracer, item_type: Value, allocated: Value = NONE) -> Value:
    return _typed_list(tracer)
