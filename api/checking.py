"""`check_grads`: comparing both modes with finite differences of the plain function.

Each real leaf of the arguments is moved in a random direction, and the results are summed with random weights, so that
every comparison is of one number. Tangents are built here in plain Python, and not by the rules, so that the check
shares as little as it can with what it checks.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from satgrad.driver.dispatch import find_linear
from satgrad.driver.options import Keywords, complete, for_function
from satgrad.driver.writes import snapshot
from satgrad.frontend.boundary.outputs import assemble
from satgrad.frontend.boundary.trees import children, is_real
from satgrad.terms.support.registry import TANGENT_CLASSES, marked_fields
from satgrad.transformations import jvp, vjp

_STEPS = (1e-3, 1e-4, 1e-5, 1e-6)  # Relative to each entry. One of them must suit the function.
_TINY_STEP = 1e-9  # Over so short a step, a function's second differences are only its rounding error.


def _parts(value: Any) -> dict[Any, Any] | None:
    """A container's parts as `children` gives them, except that a NamedTuple's have names and a callable has none."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None if callable(value) else children(value)


def _assembled(cls: Any, parts: dict[Any, Any]) -> Any:
    if issubclass(cls, tuple | list):
        return assemble(cls, None, [parts[key] for key in getattr(cls, "_fields", parts)])
    return assemble(cls, list(parts), list(parts.values()))


def _accessors(cls: type, parts: dict[Any, Any]) -> tuple[type, dict[Any, Any]]:
    """The class of a container's tangent, and for each part of the container, its key in that tangent."""
    return TANGENT_CLASSES.get(cls) or (cls, {key: key for key in parts})


def _tangent(make: Callable[[Any], Any], value: Any, other: Callable[[Any], Any] = lambda _: None) -> Any:
    """A tangent for a value, with `make(leaf)` for each real leaf and `other(leaf)` for the rest."""
    if (parts := _parts(value)) is None:
        return make(value) if is_real(value) else other(value)
    (cls, accessors), held = _accessors(type(value), parts), marked_fields(value.__class__)
    entries = {to: None if key in held else _tangent(make, parts[key], other) for key, to in accessors.items()}
    return _assembled(cls, entries)


def _mapped(change: Callable[..., Any], value: Any, tangent: Any) -> Any:
    """A copy of a value, in which each number or array that has a tangent is changed."""
    if (parts := _parts(value)) is None:
        return change(value, tangent) if tangent is not None else value if callable(value) else copy.deepcopy(value)
    entries, accessors = _parts(tangent) or {}, _accessors(type(value), parts)[1]
    changed = {key: _mapped(change, part, entries.get(accessors.get(key))) for key, part in parts.items()}
    return _assembled(type(value), changed)


def _leaves(tangent: Any) -> list[Any]:
    if (parts := _parts(tangent)) is None:
        return [] if tangent is None else [tangent]
    return [leaf for part in parts.values() for leaf in _leaves(part)]


def _inner_product(a: Any, b: Any) -> float:
    """The inner product of two tangents, over the entries that the first has."""
    if (parts := _parts(a)) is None:
        return 0.0 if a is None else float(np.vdot(a, b))
    others = _parts(b) or {}
    return sum(_inner_product(part, others.get(key)) for key, part in parts.items())


def _differences(along: Callable[[float], float]) -> tuple[list[float], float]:
    """The slope at 0 by each step, and how far rounding alone may move the best of them."""
    estimates = [(8 * (along(h) - along(-h)) - (along(2 * h) - along(-2 * h))) / (12 * h) for h in _STEPS]
    nearby = [along(k * _TINY_STEP) for k in range(6)]
    jitter = max(np.finfo(float).eps * abs(nearby[0]), *np.abs(np.diff(nearby, 2)))
    return estimates, 20 * float(jitter) / max(_STEPS)


def check_grads(
    f: Callable[..., Any], args: Sequence[Any], order: int = 1, *, rtol: float = 1e-5, **options: Unpack[Keywords]
) -> None:
    """Raise AssertionError unless both modes match finite differences, up to derivatives of that order."""
    if order < 1:
        raise ValueError("order must be at least 1")
    if not isinstance(args, tuple | list):
        raise TypeError("args must be a tuple of the function's arguments, such as `(x,)`")
    args, random = tuple(args), np.random.default_rng(order)

    def like(x: Any, size: Any = 1.0) -> Any:
        entries = size * random.uniform(0.5, 1.5, np.shape(x)) * random.choice([-1.0, 1.0], np.shape(x))
        return entries if np.ndim(x) else float(entries)

    direction = _tangent(lambda x: like(x, np.where(x == 0, 1.0, np.abs(x))), args)
    if not _leaves(direction):
        raise TypeError("no argument has a gradient; pass a float or an array of floats")

    def fresh() -> Any:
        """Every call must start from the same state, and a generator must draw the same numbers in each."""
        rewind()
        return _mapped(operator.add, args, None)

    found, inputs = find_linear("vjp", f, args, complete(for_function(f, options)))
    rewind = snapshot(found.trace, inputs) if found.trace.has_writes else lambda: None
    value, pullback = vjp(f, *fresh(), **options)
    weights = _tangent(like, value)
    gradient = pullback(weights)

    def check(moved: Any) -> None:
        only = _tangent(lambda v: v if v is moved else 0.0 * v, direction)

        def along(step: float) -> float:
            rewind()
            result = f(*_mapped(lambda x, v: x + step * v, args, only))
            return _inner_product(weights, _tangent(lambda y: y, result, lambda y: y))

        estimates, noise = _differences(along)
        forward = _inner_product(weights, jvp(f, fresh(), only, **options)[1])
        for mode, slope in (("forward", forward), ("reverse", _inner_product(only, gradient))):
            if not any(abs(slope - estimate) <= rtol * abs(estimate) + noise for estimate in estimates):
                found = ", ".join(f"{estimate:.10g}" for estimate in estimates)
                raise AssertionError(f"{mode} mode gives the slope {slope:.10g}, but finite differences give {found}")

    try:
        for leaf in _leaves(direction):  # One at a time, or a steep slope would hide a wrong shallow one.
            check(leaf)
        if order > 1:
            for slope in (lambda *xs: jvp(f, xs, direction)[1], lambda *xs: vjp(f, *xs)[1](weights)):
                check_grads(slope, fresh(), order - 1, rtol=rtol, **options)
    finally:
        vjp(f, *fresh(), **options)  # So that what `f` writes is written once.
