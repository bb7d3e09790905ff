"""The partial derivatives of Bessel functions by their order, which SciPy lacks.

With p and q each 1 or -1, every Bessel function of order v >= 0 is an integral of exp(f(t)) in the complex plane, where
f(t) = x (p exp(t) + q exp(-t)) / 2 - v t. A derivative by v multiplies the integrand by -t, so a whole order is no
special case. The path is made of straight legs that fall away from a saddle point of f. The integrand then decays as
fast as it oscillates, and Gauss's quadrature meets little cancellation.

Kernels have no complex numbers, so each is a pair of floats here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from satgrad.runtime.ir.marks import jitable, offered
from satgrad.runtime.library.special import is_order

_J, _Y, _I, _K, _SCALED_I, _SCALED_K = 0, 1, 2, 3, 4, 5
_NODES, _WEIGHTS = (tuple(half.tolist()) for half in np.polynomial.legendre.leggauss(16))
_MOST_PANELS = 2000  # Each is up to 2 long, and the doubles span 1500 in t.


@jitable
def _complex_product(a: Any, b: Any) -> Any:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@jitable
def _hyperbolic(a: float, b: float) -> Any:
    """cosh(a + i b) - 1, and sinh(a + i b)."""
    excess, sinh, half_sin, sin = 2 * np.sinh(0.5 * a) ** 2, np.sinh(a), np.sin(0.5 * b), np.sin(b)
    cos = 1 - 2 * half_sin * half_sin
    return (excess * cos - 2 * half_sin * half_sin, sinh * sin), (sinh * cos, (1 + excess) * sin)


@jitable
def _exponent(problem: Any, saddle: Any, a: float, b: float) -> Any:
    """f less its value at the saddle, and its slope, at a + i b from there."""
    family, _, _, _, v, x = problem
    place, curvature, _ = saddle
    if abs(a) < 1:
        excess, sinh = _hyperbolic(a, b)
        even, odd = _complex_product(curvature, excess), _complex_product(curvature, sinh)
        change = even[0] + v * (sinh[0] - a), even[1] + v * (sinh[1] - b)
        return change, (odd[0] + v * excess[0], odd[1] + v * excess[1])
    t, log_x, cos, sin = place[0] + a, np.log(x), np.cos(place[1] + b), np.sin(place[1] + b)
    rising = np.exp(log_x + t) * (-0.5 if family == _K else 0.5)
    falling = np.exp(log_x - t) * (0.5 if family == _I else -0.5)
    change = (rising + falling) * cos - curvature[0] - v * a, (rising - falling) * sin - curvature[1] - v * b
    return change, ((rising - falling) * cos - v, (rising + falling) * sin)


@jitable
def _factor(problem: Any, a: float, b: float) -> Any:
    """What the derivatives multiply the integrand by, at t = a + i b."""
    family, shift, m, n, v, _ = problem
    factor = 1.0, 0.0
    if family == _K:  # Its integral over t > 0 is folded onto t < 0, since at a small order they would cancel.
        factor = (-np.expm1(2 * v * a) if n % 2 else 1 + np.exp(2 * v * a)), 0.0
    for _ in range(n):
        factor = _complex_product(factor, (-a, -b))
    if m:
        excess, by_x = _hyperbolic(a, b)
        if family >= _I:
            sign = 1.0 if family == _I else -1.0
            by_x = sign * excess[0] + (sign + shift), sign * excess[1]
        for _ in range(m):
            factor = _complex_product(factor, by_x)
    return factor


@jitable
def _leg(problem: Any, saddle: Any, start: Any, direction: Any, length: float) -> Any:
    """The integral along a leg on which the integrand falls, without its phase at the saddle."""
    place, curvature, level = saddle
    v, first = problem[4], _exponent(problem, saddle, start[0], start[1])[0][0]
    if not (first > -1500 and level + first > -1500):
        return 0.0, 0.0
    real, imaginary, done = 0.0, 0.0, 0.0
    for _ in range(_MOST_PANELS):
        a, b = start[0] + done * direction[0], start[1] + done * direction[1]
        change, slope = _exponent(problem, saddle, a, b)
        if done >= length or not change[0] - first > -40 - 3 * (problem[2] + problem[3]):
            break
        # Within a panel, no term of the Taylor series of f may grow large.
        second = np.hypot(change[0] + curvature[0] + v * a, change[1] + curvature[1] + v * b)
        third = np.hypot(slope[0] + v, slope[1])
        pace = max(0.5, np.hypot(slope[0], slope[1]) / 12, np.sqrt(second) / 3, np.cbrt(third) / 2.5)
        width = min(1 / pace, length - done)
        for k in range(len(_NODES)):
            along = done + 0.5 * width * (1 + _NODES[k])
            a, b = start[0] + along * direction[0], start[1] + along * direction[1]
            change = _exponent(problem, saddle, a, b)[0]
            size = 0.5 * width * _WEIGHTS[k] * np.exp(change[0] - first)
            wave = size * np.cos(change[1]), size * np.sin(change[1])
            term = _complex_product(wave, _factor(problem, place[0] + a, place[1] + b))
            real, imaginary = real + term[0], imaginary + term[1]
        done = length if width == length - done else done + width
    real, imaginary = _complex_product((real, imaginary), direction)
    root = np.exp(0.5 * (level + first))  # Its square may overflow although the result does not.
    return (real * root * root if real else 0.0), (imaginary * root * root if imaginary else 0.0)


@jitable
def _to_infinity(problem: Any, saddle: Any, run: float, height: float, side: float) -> Any:
    """The integral from the saddle to Im t = `height`, `run` sideways for each unit up, and then to that side."""
    rise, stretch = height - saddle[0][1], np.hypot(1.0, run)
    direction = side * run / stretch, np.copysign(1 / stretch, rise)
    first = _leg(problem, saddle, (0.0, 0.0), direction, abs(rise) * stretch)
    second = _leg(problem, saddle, (side * run * abs(rise), rise), (side, 0.0), np.inf)
    return first[0] + second[0], first[1] + second[1]


@jitable
def _on_real_line(problem: Any, saddle: Any, reach: float) -> Any:
    """The integral from minus infinity to so far beyond the saddle."""
    left = _leg(problem, saddle, (0.0, 0.0), (-1.0, 0.0), np.inf)
    return _leg(problem, saddle, (0.0, 0.0), (1.0, 0.0), reach)[0] - left[0]


@jitable
def _of_positive_order(family: int, shift: float, m: int, n: int, v: float, x: float) -> Any:
    """A partial of the function times exp(shift * x)."""
    problem = family, shift, m, n, v, x
    root = np.hypot(v, x) if family >= _I else np.sqrt(abs(v - x)) * np.sqrt(v + x)
    side = v if family >= _I else root
    place = np.arcsinh(side / x) if side < 1e9 * x else np.log(2 * side) - np.log(x)
    if family >= _I:
        level = v * (v / (root + x) - place)
        if family == _K:
            return 0.5 * _on_real_line(problem, ((-place, 0.0), (-root, 0.0), (shift - 1) * x - level), place)
        return _to_infinity(problem, ((place, 0.0), (root, 0.0), (shift + 1) * x + level), 0.0, np.pi, 1.0)[1] / np.pi
    # The slopes of these legs also suit x = v, where two saddles meet.
    if x <= v:
        level = root - v * place
        real, imaginary = _to_infinity(problem, ((place, 0.0), (root, 0.0), level), 0.6, np.pi, 1.0)
        if family == _Y:
            real += _on_real_line(problem, ((-place, 0.0), (-root, 0.0), -level), 2 * place)
    else:
        angle = np.arctan2(root, v)
        saddle, lag = ((0.0, angle), (0.0, root), 0.0), v * (v / (root + x) + angle)
        up, down = _to_infinity(problem, saddle, 0.6, np.pi, 1.0), _to_infinity(problem, saddle, 2.5, 0.0, -1.0)
        phase = _complex_product((np.cos(x), np.sin(x)), (np.cos(lag), -np.sin(lag)))
        real, imaginary = _complex_product(phase, (up[0] - down[0], up[1] - down[1]))
    return (imaginary if family == _J else -real) / np.pi


@jitable
def _of_any_order(family: int, shift: float, m: int, n: int, v: float, x: float) -> Any:
    """A negative order is reflected, and Leibniz's rule gives its partials."""
    whole = np.rint(abs(v))
    part, weight = abs(v) - whole, -1.0 if whole % 2 else 1.0
    cos, sin = np.sin(np.pi * (0.5 - abs(part))), np.sin(np.pi * part)  # Their zeros are exact.
    other, mixed = (_Y, -1.0) if family == _J else (_J, 1.0) if family == _Y else (_K, 2 / np.pi)
    total = _of_positive_order(family, shift, m, n, abs(v), x) if v >= 0 or family >= _I else 0.0
    for k in range(n + 1 if v < 0 and family != _K else 0):
        if cos and family < _I:
            total += weight * cos * _of_positive_order(family, shift, m, n - k, -v, x)
        if sin:
            total += weight * sin * mixed * _of_positive_order(other, shift, m, n - k, -v, x)
        cos, sin, weight = -sin, cos, weight * np.pi * (n - k) / (k + 1)
    return -total if v < 0 and n % 2 else total


@jitable
def bessel_partial(kind: float, by_x: float, by_order: float, v: float, x: float) -> Any:
    """The kinds are jv, yv, iv, kv, ive and kve. Near x = 0, a partial by x is accurate only for kv and kve."""
    is_known = is_order(kind) and kind <= _SCALED_K and is_order(by_x) and is_order(by_order)
    if not (is_known and abs(v) < 1e15 and x >= 0):
        return np.nan
    family = int(kind) - (2 if kind >= _SCALED_I else 0)
    shift = -1.0 if kind == _SCALED_I else 1.0 if kind == _SCALED_K else 0.0
    if (x == np.inf and kind != _I) or (x == 0 and v > by_x and family in (_J, _I)):
        return 0.0
    # The other limits at the ends are 0 or infinite, and a point close by shows which.
    inside = 1e-300 if x == 0 else min(x, 1e100) if kind == _I else x
    found = _of_any_order(family, shift, int(by_x), int(by_order), v, inside)
    return found * np.inf if x == 0 and found else found


__all__ = offered(globals())
