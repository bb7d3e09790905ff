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


def _mapped(change: Callable[..., Any], other: Callable[[Any], Any], value: Any, *alike: Any) -> Any:
    parts = None if callable(value) else children(value)
    if parts is None:
        return change(value, *alike) if is_real(value) else other(value)
    items = [_mapped(change, other, part, *((children(x) or {})[key] for x in alike)) for key, part in parts.items()]
    return assemble(type(value), None if isinstance(value, tuple | list) else list(parts), items)


def _inner_product(a: Any, b: Any) -> float:
    terms: list[float] = []
    _mapped(lambda x, y: terms.append(float(np.vdot(x, y))), id, a, b)
    return sum(terms)


def check_grads(
    f: Callable[..., Any], args: Sequence[Any], order: int = 1, *, rtol: float = 1e-5, **options: Unpack[Keywords]
) -> None:
    """Raise AssertionError unless both modes match finite differences, up to derivatives of that order."""
    if order < 1:
        raise ValueError("order must be at least 1")
    args, random = tuple(args), np.random.default_rng(order)

    def like(x: Any, size: Any = 1.0) -> Any:
        entries = size * random.uniform(0.5, 1.5, np.shape(x)) * random.choice([-1.0, 1.0], np.shape(x))
        return entries if np.ndim(x) else float(entries)

    direction = _mapped(lambda x: like(x, np.where(x == 0, 1.0, np.abs(x))), lambda _: None, args)
    value, tangent = jvp(f, args, direction, **options)
    weights = _mapped(like, lambda _: None, value)
    if not _inner_product(direction, direction):
        raise TypeError("no argument has a gradient; pass a float or an array of floats")

    def along(step: float) -> float:
        return _inner_product(weights, f(*_mapped(lambda x, v: x + step * v, copy.deepcopy, args, direction)))

    noise = 20 * np.finfo(float).eps * abs(along(0.0))
    estimates = {h: (8 * (along(h) - along(-h)) - (along(2 * h) - along(-2 * h))) / (12 * h) for h in _STEPS}
    forward = _inner_product(weights, tangent)
    reverse = _inner_product(direction, vjp(f, *args, **options)[1](weights))
    for mode, slope in (("forward", forward), ("reverse", reverse)):
        if not any(abs(slope - estimate) <= rtol * abs(estimate) + noise / h for h, estimate in estimates.items()):
            found = ", ".join(f"{estimate:.10g}" for estimate in estimates.values())
            raise AssertionError(f"{mode} mode gives the slope {slope:.10g}, but finite differences give {found}")

    if order > 1:
        check_grads(lambda *xs: jvp(f, xs, direction)[1], args, order - 1, rtol=rtol, **options)
        check_grads(lambda *xs: vjp(f, *xs)[1](weights), args, order - 1, rtol=rtol, **options)
