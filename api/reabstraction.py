"""Functions under other calling conventions: results into buffers, one flat vector, or a C signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from satgrad.compiled import Compiled
from satgrad.driver.options import Keywords, for_function
from satgrad.driver.structures import children, is_real
from satgrad.frontend.boundary.outputs import assemble
from satgrad.tangents import run_marker
from satgrad.terms.support.registry import Thunked, Transformation, marker

Function = Callable[..., Any]


@marker
def ravel(x: Any) -> Any:
    """The real leaves of `x`, end to end."""
    return run_marker(ravel, x)


@marker
def unravel(example: Any, vector: Any) -> Any:
    return run_marker(unravel, example, vector)


def ordered_as(example: Any, value: Any, path: str) -> Any:
    """The vector's layout is the example's, whatever order a dict's keys are in."""
    wanted, given = (None, None) if callable(example) else (children(example), children(value))
    if wanted is None:
        if is_real(example) and value is not None and np.shape(value) != np.shape(example):
            raise ValueError(f"{path} must have the example's shape, {np.shape(example)}")
        return np.asarray(value, float)[()] if is_real(example) and value is not None else example
    if given is None or given.keys() != wanted.keys():
        raise TypeError(f"{path} must have the example's entries, {list(wanted)}")
    items = [ordered_as(part, given[key], f"{path}[{key!r}]") for key, part in wanted.items()]
    return assemble(type(example), None if isinstance(example, tuple | list) else list(wanted), items)


class Flat(Compiled):
    """A function of one vector."""

    example: Any
    _pickled = ("example",)

    def ravel(self, x: Any) -> Any:
        """The vector for a value that has the example's structure."""
        return ravel(ordered_as(self.example, x, "x"))

    def unravel(self, vector: Any) -> Any:
        """The value for a vector."""
        return unravel(self.example, vector)


def _unwrapped(g: Function) -> Function:
    """Thunks stack directly, so that the rules see them all at once."""
    return g.function if isinstance(g, Compiled) and isinstance(g.function, Thunked) else g


@marker
def reabstract(g: Function, *, out: bool = False, flat: Any = None, c: Any = None, **options: Unpack[Keywords]) -> Any:
    """`g` under another convention.

    With `out`, it takes `out=`: arrays that receive its results. With `flat`, an example, its first argument
    and the gradient by that are one vector. With `c`, a Numba signature, it is a `cfunc`.
    """
    if not callable(g) or not (out or flat is not None or c is not None):
        raise TypeError("reabstract needs a function, and one of `out=True`, `flat=example` and `c=signature`")
    transformation = Transformation("jit", options=tuple(for_function(g, options).items()))
    example, function = flat if flat is not None else getattr(g, "example", None), _unwrapped(g)
    if flat is not None:
        function = Thunked(function, ("flat", (), False), flat)
    if out:
        function = Thunked(function, ("out", (), False))
    if c is not None:
        from satgrad.interop.c_functions import CFunction  # It needs Numba, which is slow to import.

        return CFunction(function, transformation, c).compile()
    if example is None:
        return Compiled(function, transformation)
    compiled = Flat(function, transformation)
    compiled.example = example
    return compiled
