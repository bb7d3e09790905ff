"""Derivatives of derivatives, in every mix of modes."""

import math

import mpmath
import numpy as np
import pytest

import satgrad as sg


def forward(f):
    return lambda x: sg.jvp(f, (x,), (1.0,))[1]


def pulled(f):
    return lambda x: sg.vjp(f, x)[1](1.0)[0]


def linearised(f):
    return lambda x: sg.linearize(f, x)[1](1.0)


MODES = {"r": sg.grad, "f": forward, "v": pulled, "l": linearised, "F": sg.jacfwd}


def nested(f, modes):
    for mode in reversed(modes):
        f = MODES[mode](f)
    return sg.jit(f)


# These use only arithmetic, so that mpmath can run them too.


def overwrites(x):
    a = [x, x * x, 1 / (2 + x)]
    for t in range(4):
        a[t % 3] = a[t % 3] * a[(t + 1) % 3] + x / (1 + t)
    return a[0] * a[2]


def searches(x):
    y, total = x, 0 * x
    while y < 9:
        y = y * y + x
        if y < 2:
            continue
        total += x / y
    return total


def recurses(x, n=3):
    return x if n == 0 else x / (1 + recurses(x * x, n - 1))


def closes_over(x):
    def scaled(factor):
        return lambda y: factor * y * x

    first, second = scaled(x * x), scaled(1 / (1 + x))
    return (first if x > 1 else second)(first(x))


@pytest.mark.parametrize(
    ("f", "orders"),
    [
        (overwrites, "rr lv rfr"),
        (searches, "vr Fr frr"),
        (recurses, "rv rF rrf"),
        (closes_over, "ff vl rrrr"),
    ],
)
def test_against_mpmath(f, orders):
    for modes in orders.split():
        assert nested(f, modes)(0.8) == pytest.approx(float(mpmath.diff(f, 0.8, len(modes))), rel=1e-10), modes


@pytest.mark.parametrize("modes", ["rr", "rf", "fr", "ff", "Fv", "lF"])
def test_perturbations_never_mix(modes):
    outer, inner = (MODES[mode] for mode in modes)

    def f(x):
        held = np.array([x, 1.0])

        def writes(y):
            held[1] = held[0] * y * y
            return held[1]

        return x * inner(lambda y: x + y)(1.0) + inner(lambda y: x * y * y)(x) + inner(writes)(x * x)

    assert outer(f)(3.0) == 1 + 4 * 3 + 6 * 3**2


@pytest.mark.parametrize("modes", ["rr", "rf", "fr", "ff", "Fr", "rfr"])
def test_what_is_held_or_not_taken_counts_at_no_order(modes):
    def f(x):
        total = sg.stop_gradient(x**4) * x + sg.stop_gradient(x) * x**3
        total += np.where(x > 0, x**3, np.sqrt(-x)) + max(x**3, 1 / (x - x - 1e-300))
        for _ in range(2):
            total += math.log(-x) if x < 0 else x**3
        return total

    assert nested(f, modes)(2.0) == {2: 12.0, 3: 6.0}[len(modes)] * (2 + 4)


def rounded(x):
    return float(math.floor(x))


def smooth_vjp(x):
    return as_if_cubic["vjp"](x), lambda ct: 3 * x**2 * ct


def smooth_jvp(x):
    return as_if_cubic["jvp"](x), lambda dx: 3 * x**2 * dx


as_if_cubic = {
    "vjp": sg.differentiable_function(rounded, vjp=smooth_vjp),
    "jvp": sg.differentiable_function(rounded, jvp=smooth_jvp),
}


@pytest.mark.parametrize("kind", as_if_cubic)
@pytest.mark.parametrize("modes", ["rr", "ff", "Fr", "rfr"])
def test_custom_derivatives_hold_at_every_order(kind, modes):
    g = as_if_cubic[kind]

    def f(x):
        total = 0.0
        for k in range(1, 3):
            total += g(k * x) ** 2
        return total

    def stand_in(t):
        return sum((math.floor(k * 1.7) + (k * t) ** 3 - (k * mpmath.mpf(1.7)) ** 3) ** 2 for k in (1, 2))

    assert nested(f, modes)(1.7) == pytest.approx(float(mpmath.diff(stand_in, 1.7, len(modes))), rel=1e-10)


def test_gradient_through_steps_of_gradient_descent():
    def tuned(rate, w, slope):
        for _ in range(3):
            w = w - rate * slope(lambda w, rate=rate: np.sum(w**4) * rate)(w)
        return w @ w

    w = np.array([0.5, -0.8])

    def plain(rate):
        return tuned(rate, w, lambda _: lambda w: 4 * w**3 * rate)

    for inner in (sg.grad, sg.jacfwd):
        assert sg.grad(tuned)(0.3, w, inner) == pytest.approx(plain(0.3 + 1e-20j).imag * 1e20, rel=1e-12)


def test_endless_recursion_is_an_error_at_every_order():
    for modes in ("r", "rr", "Fr"):
        with pytest.raises(RecursionError):
            nested(lambda x: recurses(x, -1), modes)(0.5)
