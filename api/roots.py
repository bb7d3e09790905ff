"""The public solvers of equations, whose solutions are differentiated by the implicit function theorem.

If F(x, a) = 0 defines x, then ∂F/∂x dx = -∂F/∂a da. The functions in the first half of this module are compiled
like a user's code. They apply that formula by means of the other transformations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from satgrad.driver.compiler_functions import constant_copy, ravel, unravel
from satgrad.driver.options import Keywords, transformation_of
from satgrad.driver.pickling import Wrapper
from satgrad.frontend.boundary.trees import ordered_as
from satgrad.function_values import differentiable_function
from satgrad.terms.addresses import address_of
from satgrad.terms.support.registry import DEFINITIONS, Transformation, Transformed, known_by_name
from satgrad.transformations import jacfwd, jvp, vjp

Function = Callable[..., Any]
_TOLERANCE = 3e-3  # About the largest relative error that a solver may leave in a derivative.


def _as_root(x: Any, residual: Function, before: Any, after: Any, keywords: Any, check: Function) -> Any:
    """`x`, which solves `residual(*before, x, *after, **keywords) = 0`, with the derivatives that follow from that."""
    x = constant_copy(x)

    def equations(z: Any) -> Any:
        gap = residual(*before, z if _is_flat(x) else unravel(x, z), *after, **keywords)
        return gap if _is_flat(gap) and isinstance(gap, float) == isinstance(x, float) else ravel(gap)

    return 1.0 * _root(equations, x, check) if _is_flat(x) else unravel(x, _root(equations, ravel(x), check))


def _is_flat(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.ndim == 1)


def _found(equations: Function, z: Any, check: Function | None) -> Any:
    """The root as a function of the equations. Its value is the solver's, and its derivatives are the two below."""
    return z


def _forward(equations: Function, z: Any, check: Function | None) -> tuple[Any, Function]:
    found, z, slope = _linearised(equations, z, check)
    return found, lambda change: -_divided(jvp(lambda f: f(z), (equations,), (change,))[1], slope)


def _reverse(equations: Function, z: Any, check: Function | None) -> tuple[Any, Function]:
    found, z, slope = _linearised(equations, z, check)
    pullback = vjp(lambda f: f(z), equations)[1]
    return found, lambda cotangent: pullback(-_divided(cotangent, slope if isinstance(slope, float) else slope.T))


def _linearised(equations: Function, z: Any, check: Function | None) -> tuple[Any, Any, Any]:
    """The solver's result, the point to take derivatives at, and the Jacobian by the unknowns.

    `check`, if given, is told whether the solver has converged, and raises if not.
    """
    z = _root(equations, z, None)  # Higher derivatives need no second check.
    slope = jacfwd(equations)(z)
    if not isinstance(slope, float) and (slope.ndim != 2 or len(slope) != slope.shape[1]):
        raise ValueError("implicit needs a residual with as many numbers as the solution has")
    if check is None:
        return z, z, slope
    point = z - _distance_to_root(constant_copy(equations), constant_copy(z), constant_copy(slope), check)
    return z, point if isinstance(z, float) else point.astype(z.dtype), slope


def _distance_to_root(equations: Function, z: Any, slope: Any, check: Function) -> Any:
    """Newton's step, or zero if it is negligible. `check` raises if it is too long for a converged solver.

    The step does not depend on the residual's units. It must leave the Jacobian as it is, and be short beside each
    unknown. An unknown near zero has no size of its own to compare with. It passes if its step is as short as solvers
    usually make it, or ends at zero to within Newton's own error, or is lost among the other terms of its equations.
    """
    newton_step = _scalar_step if isinstance(z, float) else _vector_step
    step, drift = newton_step(equations, z, equations(z), slope)
    length, size, weights = np.abs(step), np.abs(z), np.abs(slope)
    uncertainty = np.fmin(drift, _TOLERANCE) * np.max(length, initial=0.0) + 1e-6 * length
    is_at_zero = (length <= _TOLERANCE) & (np.abs(z - step) <= uncertainty)
    is_short = (length <= _TOLERANCE * size) | (length <= (1e-6 if np.result_type(z) == np.float32 else 2e-8))
    error, largest = np.where(is_short | is_at_zero, 0.0, length)[()], np.max(size, initial=0.0)
    is_lost = np.all((error <= _TOLERANCE * largest) & (np.dot(weights, error) <= 1e-5 * np.dot(weights, size)))
    is_off = (drift > _TOLERANCE) | np.logical_not(np.all(error == 0) | is_lost)
    check(np.logical_not(np.isfinite(largest) & is_off))
    return step if drift == drift else 0.0 * step  # Otherwise the step leaves the residual's domain.


def _scalar_step(equations: Function, z: Any, gap: Any, slope: Any) -> tuple[Any, Any]:
    """The step, and how much it changes the Jacobian."""
    step = np.where(np.abs(gap) > 1e-10 * np.abs(slope * z), np.divide(gap, slope), 0.0 * gap)[()]
    change = np.abs(np.divide(jvp(equations, (z - step,), (1.0,))[1], slope) - 1.0)
    drift = np.where(np.abs(step) > 1e-6 * np.abs(z), change, 0.0)[()]  # No branch, so that a loop may vectorise.
    return step, drift


def _vector_step(equations: Function, z: Any, gap: Any, slope: Any) -> tuple[Any, Any]:
    """The counterpart of `_scalar_step` for a vector of unknowns."""
    step, drift, is_root = np.zeros(len(z)), 0.0, True
    for i in range(len(z)):
        reach = 0.0
        for j in range(len(z)):
            reach += abs(slope[i, j] * z[j])
        is_root &= abs(gap[i]) <= 1e-10 * reach
    # Each turn solves with the Jacobian. The first finds the step. The second moves all the unknowns by it, and the
    # third only those that are far off for their size, which may be tiny.
    part = np.zeros(len(z))
    for turn in range(0 if is_root else 3):
        pushed = jvp(equations, (z - part,), (part,))[1]
        solved = np.linalg.solve(slope, np.where(turn == 0, gap, pushed))
        change, moved, is_far = 0.0, 0.0, False
        for i in range(len(z)):
            if turn == 0:
                step[i] = solved[i]
            elif turn == 1 or part[i] != 0:
                change, moved = np.maximum(change, abs(solved[i] - part[i])), max(moved, abs(part[i]))
            is_off = abs(step[i]) > (1e-6 if turn == 0 else _TOLERANCE) * abs(z[i])
            part[i] = step[i] if turn == 0 or is_off else 0.0
            is_far |= is_off
        drift = np.maximum(drift, change / moved if moved else 0.0)
        if not is_far:
            break
    return step, drift


def _divided(b: Any, a: Any) -> Any:
    """The solution x of a x = b, for a number or a matrix a."""
    return np.divide(b, a) if isinstance(a, float) else np.linalg.solve(a, b)


_root = differentiable_function(_found, _forward, _reverse, wrt="equations")
DEFINITIONS["implicit"] = _as_root


class Implicit(Transformed, Wrapper):
    """A solver together with its residual. Called from plain Python, it only calls the solver."""

    def __init__(self, solver: Function, residual: Function, like: Any, transformation: Transformation) -> None:
        functools.update_wrapper(self, solver, updated=())
        self.function, self.transformation = solver, transformation

        def flat(*args: Any, **keywords: Any) -> Any:
            return ravel(ordered_as(like, solver(*args, **keywords), "the solution"))

        self._in_python = functools.partial(solver) if like is None else flat
        self.others = residual, like, address_of(self._in_python)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._rebuilt_from(*self.others[:2], self.transformation)


@known_by_name
def implicit(solver: Function, residual: Function, *, like: Any = None, **options: Unpack[Keywords]) -> Implicit:
    """`solver`, differentiated through `residual(x, *args) = 0` rather than through its iterations.

    A solver that cannot be compiled is called in Python. `like`, an example, then gives its result's structure.
    """
    if not (callable(solver) and callable(residual)):
        raise TypeError("implicit needs two functions: a solver, and a residual that is zero at its result")
    return Implicit(solver, residual, like, transformation_of(solver, "implicit", options))
