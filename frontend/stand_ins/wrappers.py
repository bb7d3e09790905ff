"""Numba's functions, types and lists, and `np.vectorize`. Each is described as the plain Python that it wraps."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from satgrad.frontend.boundary.inputs import Inputs, Signature
from satgrad.frontend.core.stand_ins import STAND_INS, StandIn
from satgrad.frontend.core.values import Bound, Foreign, Static, Tuple
from satgrad.frontend.libraries.numba_idioms import vectorized
from satgrad.frontend.prelude.numpy.vectorize import call_vectorized
from satgrad.terms.hosts import imported, module_of


def _vectorized(inputs: Inputs, ufunc: Any) -> Signature:
    try:  # Numba documents neither attribute.
        function, declared = ufunc._dispatcher.py_func, " ".join(ufunc.types) if ufunc._frozen else ""
    except AttributeError:
        return Foreign, "a `vectorize` function of this version of Numba", "call the function behind it in a loop"
    return inputs.compound(ufunc, Bound, (), (Static(vectorized), function, declared))


def _numpy_vectorized(inputs: Inputs, f: np.vectorize) -> Signature:
    if f.excluded or f.signature:
        return Foreign, "an `np.vectorize` with `excluded` or `signature`", "call its `.pyfunc` in a loop"
    return inputs.compound(f, Bound, (), (Static(call_vectorized), f.pyfunc, f.otypes and tuple(f.otypes)))


def _typed_list(inputs: Inputs, items: Any) -> Signature:
    return inputs.compound(items, Tuple, list, list(items))


def _is_numbas(name: str, cls: type) -> bool:
    return cls.__name__ == name and module_of(cls).startswith("numba.")


def _is_number_type(cls: type) -> bool:
    types = imported("numba.core.types")
    return types is not None and issubclass(cls, types.Number | types.Boolean)


def _numpy_class(named: Any) -> Any:
    """NumPy's class for a type such as `numba.float64`."""
    return np.dtype(named.name).type


STAND_INS.append(StandIn(functools.partial(_is_numbas, "CPUDispatcher"), lambda inputs, f: inputs.describe(f.py_func)))
STAND_INS.append(StandIn(functools.partial(_is_numbas, "DUFunc"), _vectorized))
STAND_INS.append(StandIn(_is_number_type, lambda _, named: (Static, Static(_numpy_class(named))), _numpy_class))
STAND_INS.append(StandIn(lambda cls: cls is imported("numba.typed.typedlist.List"), _typed_list))
STAND_INS.append(StandIn(lambda cls: cls is np.vectorize, _numpy_vectorized))
