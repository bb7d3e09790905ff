"""Functions under other calling conventions: results into buffers, one flat vector, or a C signature.

`reabstract` only wraps the function in a thunk that names the convention. The conversions are compiled along with the
function, where `rules/structure/reabstraction.rules` cancels those that undo one another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from satgrad.compiled import Compiled
from satgrad.driver.compiler_functions import ravel, unravel
from satgrad.driver.options import Keywords, transformation_of
from satgrad.frontend.boundary.trees import ordered_as
from satgrad.terms.support.registry import Thunked, known_by_name

Function = Callable[..., Any]


class Flat(Compiled):
    """A compiled function of one vector, which converts between that vector and the structure that it stands for."""

    example: Any
    _pickled = ("example",)

    def ravel(self, x: Any) -> Any:
        """The vector for a value that has the example's structure."""
        return ravel(ordered_as(self.example, x, "x"))

    def unravel(self, vector: Any) -> Any:
        """The value for a vector."""
        return unravel(self.example, vector)


def _unwrapped(g: Function) -> Function:
    """The thunk inside a function that was reabstracted before, so that the rules see all its thunks at once."""
    return g.function if isinstance(g, Compiled) and isinstance(g.function, Thunked) else g


@known_by_name
def reabstract(g: Function, *, out: bool = False, flat: Any = None, c: Any = None, **options: Unpack[Keywords]) -> Any:
    """`g` under another convention.

    With `out`, it takes `out=`: arrays that receive its results. With `flat`, an example, its first argument
    and the gradient by that are one vector. With `c`, a Numba signature, it is a `cfunc`.
    """
    if not callable(g) or not (out or flat is not None or c is not None):
        raise TypeError("reabstract needs a function, and one of `out=True`, `flat=example` and `c=signature`")
    transformation = transformation_of(g, "jit", options)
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
