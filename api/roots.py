"""Solvers that are differentiated by the implicit function theorem.

If F(x, a) = 0 defines x, then ∂F/∂x dx = -∂F/∂a da. The functions in the first half of this module are compiled
as a user's are: they say that in terms of the other transformations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from satgrad.frontend.solvers import PythonSolver
from satgrad.function_values import differentiable_function
from satgrad.options import Keywords, for_function
from satgrad.pickling import Wrapper
from satgrad.reabstraction import ordered_as, ravel, unravel
from satgrad.terms.markers import DEFINITIONS, Transformation, Transformed, marker
from satgrad.transformations import jacfwd, jvp, stop_gradient, vjp

Function = Callable[..., Any]


def _as_root(x: Any, residual: Function, before: Any, after: Any, keywords: Any) -> Any:
    """`x`, which solves `residual(*before, x, *after, **keywords) = 0`, with the derivatives that follow from that."""
    x = stop_gradient(x)

    def equations(z: Any) -> Any:
        gap = residual(*before, z if _is_flat(x) else unravel(x, z), *after, **keywords)
        return gap if _is_flat(gap) and isinstance(gap, float) == isinstance(x, float) else ravel(gap)

    return 1.0 * _root(equations, x) if _is_flat(x) else unravel(x, _root(equations, ravel(x)))


def _is_flat(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.ndim == 1)


def _found(equations: Function, z: Any) -> Any:
    return z


def _forward(equations: Function, z: Any) -> tuple[Any, Function]:
    z = _root(equations, z)
    slope = jacfwd(equations)(z)
    return z, lambda change: -_divided(jvp(lambda f: f(z), (equations,), (change,))[1], slope)


def _reverse(equations: Function, z: Any) -> tuple[Any, Function]:
    z = _root(equations, z)
    slope = jacfwd(equations)(z)
    pullback = vjp(lambda f: f(z), equations)[1]
    return z, lambda cotangent: pullback(-_divided(cotangent, slope if isinstance(slope, float) else slope.T))


def _divided(b: Any, a: Any) -> Any:
    if isinstance(a, float):
        return np.divide(b, a)
    if a.ndim != 2 or len(a) != a.shape[1]:
        raise ValueError("implicit needs a residual with as many numbers as the solution has")
    return np.linalg.solve(a, b)


_root = differentiable_function(_found, _forward, _reverse, wrt="equations")
DEFINITIONS["implicit"] = _as_root


class Implicit(Transformed, Wrapper):
    """In plain Python, it is its solver."""

    def __init__(self, solver: Function, residual: Function, like: Any, transformation: Transformation) -> None:
        functools.update_wrapper(self, solver, updated=())
        self.function, self.transformation = solver, transformation

        def flat(*args: Any, **keywords: Any) -> Any:
            return ravel(ordered_as(like, solver(*args, **keywords), "the solution"))

        self._in_python = PythonSolver(solver if like is None else flat)
        self.others = residual, like, self._in_python.address

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuilt_from(*self.others[:2], self.transformation)


@marker
def implicit(solver: Function, residual: Function, *, like: Any = None, **options: Unpack[Keywords]) -> Implicit:
    """`solver`, differentiated through `residual(x, *args) = 0` rather than through its iterations.

    A solver that cannot be compiled is called in Python. `like`, an example, then gives its result's structure.
    """
    if not (callable(solver) and callable(residual)):
        raise TypeError("implicit needs two functions: a solver, and a residual that is zero at its result")
    return Implicit(
        solver, residual, like, Transformation("implicit", options=tuple(for_function(solver, options).items()))
    )
