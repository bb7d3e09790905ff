"""Solvers that are differentiated by the implicit function theorem.

If F(x, a) = 0 defines x, then ∂F/∂x dx = -∂F/∂a da. The functions in the first half of this module are compiled
as a user's are: they say that in terms of the other transformations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from satgrad.function_values import differentiable_function
from satgrad.options import Keywords, for_function
from satgrad.pickling import Wrapper
from satgrad.reabstraction import ordered_as, ravel, unravel
from satgrad.terms.addresses import address_of
from satgrad.terms.markers import DEFINITIONS, Transformation, Transformed, marker
from satgrad.transformations import constant_copy, jacfwd, jvp, vjp

Function = Callable[..., Any]


def _as_root(x: Any, residual: Function, before: Any, after: Any, keywords: Any, place: str) -> Any:
    """`x`, which solves `residual(*before, x, *after, **keywords) = 0`, with the derivatives that follow from that."""
    x = constant_copy(x)

    def equations(z: Any) -> Any:
        gap = residual(*before, z if _is_flat(x) else unravel(x, z), *after, **keywords)
        return gap if _is_flat(gap) and isinstance(gap, float) == isinstance(x, float) else ravel(gap)

    return 1.0 * _root(equations, x, place) if _is_flat(x) else unravel(x, _root(equations, ravel(x), place))


def _is_flat(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.ndim == 1)


def _found(equations: Function, z: Any, place: str | None) -> Any:
    return z


def _forward(equations: Function, z: Any, place: str | None) -> tuple[Any, Function]:
    found, z, slope = _linearised(equations, z, place)
    return found, lambda change: -_divided(jvp(lambda f: f(z), (equations,), (change,))[1], slope)


def _reverse(equations: Function, z: Any, place: str | None) -> tuple[Any, Function]:
    found, z, slope = _linearised(equations, z, place)
    pullback = vjp(lambda f: f(z), equations)[1]
    return found, lambda cotangent: pullback(-_divided(cotangent, slope if isinstance(slope, float) else slope.T))


def _linearised(equations: Function, z: Any, place: str | None) -> tuple[Any, Any, Any]:
    """The solver's result, the point to take derivatives at, and the Jacobian by the unknowns.

    Given the `place` of the user's call, it checks that the solver has converged.
    """
    z = _root(equations, z, None)  # Higher derivatives need no second check.
    slope = jacfwd(equations)(z)
    if not isinstance(slope, float) and (slope.ndim != 2 or len(slope) != slope.shape[1]):
        raise ValueError("implicit needs a residual with as many numbers as the solution has")
    if place is None:
        return z, z, slope
    point = z - _distance_to_root(constant_copy(equations), constant_copy(z), constant_copy(slope), place)
    return z, point if isinstance(z, float) else point.astype(z.dtype), slope


def _distance_to_root(equations: Function, z: Any, slope: Any, place: str) -> Any:
    """Newton's step, or zero if that is negligible. Raises if it is so long that the solver cannot have converged.

    The step does not depend on the residual's units. It must be short beside the solution, and leave the Jacobian as
    it is. A root near zero has no size of its own to compare with, so there only the second test is free of units.
    """
    gap, step = equations(z), 0.0 * np.isnan(z)
    reach = np.abs(slope) * np.abs(z) if isinstance(z, float) else np.abs(slope) @ np.abs(z)
    if np.all(np.isfinite(z)) and not np.all(np.abs(gap) <= 1e-10 * reach):
        step = step + _divided(gap, slope)
        length, drift = np.max(np.abs(step)), 0.0
        # All the unknowns, and then by themselves those that are far off for their size, which may be tiny.
        for attempt in range(2):
            if np.any(np.abs(step) > (3e-3 if attempt else 1e-6) * np.abs(z)):
                moves = np.abs(step) >= 3e-3 * attempt * np.abs(z)
                part = step * moves
                change = _divided(jvp(equations, (z - part,), (part,))[1], slope) - part
                drift = np.maximum(drift, np.max(np.abs(change * moves)) / np.max(np.abs(part)))
        is_at_zero = length <= 1e-6 or (length <= 3e-3 and np.max(np.abs(z - step)) <= 3e-3 * length)
        if drift > 3e-3 or not (length <= 3e-3 * np.max(np.abs(z)) or is_at_zero):
            raise ArithmeticError(
                f"{place}: the solver has not converged: its result is about {length:.2g} from a root of the "
                "residual, so its derivative would be wrong; tighten its tolerance or let it take more steps"
            )
        if drift != drift:  # The step leaves the residual's domain.
            step = 0.0 * step
    return step


def _divided(b: Any, a: Any) -> Any:
    return np.divide(b, a) if isinstance(a, float) else np.linalg.solve(a, b)


_root = differentiable_function(_found, _forward, _reverse, wrt="equations")
DEFINITIONS["implicit"] = _as_root


class Implicit(Transformed, Wrapper):
    """In plain Python, it is its solver."""

    def __init__(self, solver: Function, residual: Function, like: Any, transformation: Transformation) -> None:
        functools.update_wrapper(self, solver, updated=())
        self.function, self.transformation = solver, transformation

        def flat(*args: Any, **keywords: Any) -> Any:
            return ravel(ordered_as(like, solver(*args, **keywords), "the solution"))

        self._in_python = solver if like is None else flat
        self.others = residual, like, address_of(self._in_python)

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
