"""A custom derivative serves for what it covers, and the body for the rest."""

import functools
import math

import numpy as np
import pytest

import satgrad as sg

V = np.array([0.3, -0.7, 1.1])


def quantiser(kind):
    def quantise(x, step):
        return np.round(x) * step

    sg.derivative(of=quantise, wrt="x", kind=kind)(lambda x, step: (quantise(x, step), lambda seed: seed * step))
    return quantise


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_another_argument_is_active(kind):
    quantise = quantiser(kind)
    assert sg.grad(quantise, (0, 1))(1.2, 2.0) == (2.0, 1.0)
    assert sg.jvp(quantise, (1.2, 2.0), (1.0, 10.0)) == (2.0, 12.0)
    assert "no custom derivative covers `step`" in sg.grad(quantise, (0, 1)).inspect(1.2, 2.0).explain()


def blind_wave():
    """Its body has no slope by `x` that means anything."""

    def wave(x, s):
        return sg.stop_gradient(np.sin(x)) * s * s

    sg.derivative(of=wave, wrt="x")(lambda x, s: (wave(x, s), lambda ct: ct * np.cos(x) * s * s))
    return wave


@pytest.mark.sweep
@pytest.mark.parametrize("outer", [sg.jacfwd, sg.jacrev])
@pytest.mark.parametrize("inner", [sg.jacfwd, sg.jacrev])
def test_mixed_second_derivatives(outer, inner):
    wave, (x, s) = blind_wave(), V[:2]
    expected = [[-np.sin(x) * s * s, 2 * s * np.cos(x)], [2 * s * np.cos(x), 2 * np.sin(x)]]
    np.testing.assert_allclose(outer(inner(lambda p: wave(p[0], p[1])))(V[:2]), expected)


def test_one_argument_at_each_order():
    assert sg.grad(sg.grad(sg.grad(blind_wave(), 1), 0), 1)(0.3, 2.0) == pytest.approx(2 * math.cos(0.3))


def test_arrays_in_a_loop_with_a_scratch_array():
    def step(u, rate, scratch):
        scratch[:] = 0.5 * scratch + rate
        return sg.stop_gradient(np.sin(u)) * rate + scratch

    def plain(u, rate, scratch):
        scratch[:] = 0.5 * scratch + rate
        return np.sin(u) * rate + scratch

    @sg.derivative(of=step, wrt="u")
    def step_vjp(u, rate, scratch):
        return step(u, rate, scratch), lambda ct: ct * np.cos(u) * rate

    def loss(u, rate, advance):
        scratch = np.zeros(3)
        for _ in range(len(u)):
            u = advance(u, rate, scratch)
        return u @ u

    for transform in (sg.grad, sg.jacfwd):
        found, expected = (np.hstack(transform(loss, (0, 1))(V, 0.8, f)) for f in (step, plain))
        np.testing.assert_allclose(found, expected)


def test_other_results_and_declarations():
    def slopes(k):
        @sg.differentiable
        def f(x):
            return x * x * k, 3.0 * x

        sg.derivative(of=f, results=0)(lambda x: (f(x), lambda ct: 7.0 * ct))
        return sg.grad(lambda g, x: sum(g(x)), 1)(f, 2.0)

    assert slopes(1.0) == 10.0


def test_two_witnesses_of_an_opaque_function():
    power = sg.opaque(lambda x, y: x**y)
    sg.derivative(of=power, wrt="x")(lambda x, y: (power(x, y), lambda ct: ct * y * power(x, y - 1)))
    with pytest.raises(sg.NotDifferentiableError, match="its body is not visible"):
        sg.grad(power, (0, 1))(2.0, 3.0)
    sg.derivative(of=power, wrt="y")(lambda x, y: (power(x, y), lambda ct: ct * np.log(x) * power(x, y)))
    assert sg.grad(power, (0, 1))(2.0, 3.0) == pytest.approx((12, 8 * math.log(2)))


def test_a_recursion():
    def power(x, k, n):
        return 1.0 if n == 0 else k * sg.stop_gradient(x) * power(x, k, n - 1)

    sg.derivative(of=power, wrt="x")(lambda x, k, n: (power(x, k, n), lambda ct: ct * n * k**n * x ** (n - 1)))
    assert sg.grad(power, (0, 1))(2.0, 3.0, 2) == (36.0, 24.0)


def test_the_function_prints_once(capsys):
    def f(x, k):
        print("called")
        return x * k

    sg.derivative(of=f, wrt="x")(lambda x, k: (f(x, k), lambda ct: 7.0 * ct))
    assert sg.grad(f, (0, 1))(2.0, 3.0) == (7.0, 2.0)
    assert capsys.readouterr().out == "called\n"


def test_no_registration_is_ignored():
    def register(f):
        sg.derivative(of=f)(lambda x: (np.round(x), lambda ct: ct))

    partial = functools.partial(np.round)
    for f in (
        sg.jit(lambda x: np.round(x)),
        np.errstate(all="ignore")(lambda x: np.round(x)),
        sg.differentiable(partial),
    ):
        register(f)
        assert sg.grad(f)(1.2) == 1.0
    for f in (partial, sg.grad(np.sin), np.vectorize(round)):
        with pytest.raises(TypeError, match="cannot carry a derivative"):
            register(f)
