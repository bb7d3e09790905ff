"""Comparing both modes with finite differences of the plain function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from satgrad.frontend.outputs import assemble
from satgrad.linear import children, is_real
from satgrad.options import Keywords
from satgrad.transformations import jvp, vjp

_STEPS = (1e-3, 1e-4, 1e-5, 1e-6)  # Relative to each entry. One of them must suit the function.
_TINY_STEP = 1e-9  # Over this, all that bends a function is its rounding.


def _mapped(change: Callable[..., Any], other: Callable[[Any], Any], value: Any, *alike: Any) -> Any:
    parts = None if callable(value) else children(value)
    if parts is None:
        return change(value, *alike) if is_real(value) else other(value)
    items = [_mapped(change, other, part, *((children(x) or {})[key] for x in alike)) for key, part in parts.items()]
    return assemble(type(value), None if isinstance(value, tuple | list) else list(parts), items)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, id, value)
    return found


def _inner_product(a: Any, b: Any) -> float:
    terms: list[float] = []
    _mapped(lambda x, y: terms.append(float(np.vdot(x, y))), id, a, b)
    return sum(terms)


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

    direction = _mapped(lambda x: like(x, np.where(x == 0, 1.0, np.abs(x))), lambda _: None, args)
    if not _leaves(direction):
        raise TypeError("no argument has a gradient; pass a float or an array of floats")
    value, pullback = vjp(f, *args, **options)
    weights = _mapped(like, lambda _: None, value)
    gradient = pullback(weights)

    def check(moved: Any) -> None:
        only = _mapped(lambda v: v if v is moved else 0.0 * v, lambda _: None, direction)

        def along(step: float) -> float:
            return _inner_product(weights, f(*_mapped(lambda x, v: x + step * v, copy.deepcopy, args, only)))

        estimates, noise = _differences(along)
        forward = _inner_product(weights, jvp(f, args, only, **options)[1])
        for mode, slope in (("forward", forward), ("reverse", _inner_product(only, gradient))):
            if not any(abs(slope - estimate) <= rtol * abs(estimate) + noise for estimate in estimates):
                found = ", ".join(f"{estimate:.10g}" for estimate in estimates)
                raise AssertionError(f"{mode} mode gives the slope {slope:.10g}, but finite differences give {found}")

    for leaf in _leaves(direction):  # One at a time, or a steep slope would hide a wrong shallow one.
        check(leaf)

    if order > 1:
        check_grads(lambda *xs: jvp(f, xs, direction)[1], args, order - 1, rtol=rtol, **options)
        check_grads(lambda *xs: vjp(f, *xs)[1](weights), args, order - 1, rtol=rtol, **options)
