"""The transformations and their keywords, and when a function is compiled again."""

import dataclasses
import functools
import math
import subprocess
import sys
from collections import namedtuple
from typing import Annotated, NamedTuple

import numba
import numpy as np
import pytest
import sympy
from support.oracles import assert_same, numbers, program

import satgrad as sg
from satgrad.driver import dispatch

X, W = numbers(3), numbers(3, seed=1)
Pair = namedtuple("Pair", "a b")


def model(x, w, scale=2.0, *, shift=1.0):
    return np.sum(x * x * w) * scale + shift * shift


@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({}, 4 * X * W),
        ({"argnums": -1}, 2 * X * X),
        ({"argnums": (1, 0)}, (2 * X * X, 4 * X * W)),
        ({"argnums": (1,)}, (2 * X * X,)),
        ({"wrt": "w"}, 2 * X * X),
        ({"wrt": ("shift", "scale")}, (6.0, np.sum(X * X * W))),
        *(({"math": tier}, 4 * X * W) for tier in ("exact", "algebra")),
        ({"optimize": False, "rules": sg.load_rules()}, 4 * X * W),
    ],
)
def test_keywords(keywords, wanted):
    assert_same(sg.grad(model, **keywords)(X, W, shift=3.0), wanted)
    assert_same(sg.value_and_grad(model, **keywords)(X, W, shift=3.0), (model(X, W, shift=3.0), wanted))


def test_arguments_by_name():
    assert_same(sg.grad(model, wrt="x")(w=W, x=X), 4 * X * W)
    assert_same(sg.jit(model)(w=W, x=X, scale=3), model(X, W, 3))


def test_has_aux():
    f = lambda x: (x @ x, {"twice": 2 * x, "n": len(x)})
    assert_same(sg.grad(f, has_aux=True)(X), (2 * X, f(X)[1]))
    assert_same(sg.value_and_grad(f, has_aux=True)(X), (f(X), 2 * X))


def test_a_gradient_has_its_arguments_structure():
    f = lambda p: p["pair"].a * p["pair"].b + p["list"][0] @ p["list"][0]
    found = sg.grad(f)({"pair": Pair(2.0, 3), "list": [X, 1.0], "name": "a"})
    assert_same(found, {"pair": Pair(3.0, None), "list": [2 * X, 0.0], "name": None})


def test_gradients_share_no_memory():
    slopes = sg.grad(lambda x, w: np.sum(x + w), (0, 1))
    first, second = slopes(X, W)
    first += 1
    assert_same((second, slopes(X, W)), (np.ones(3), (np.ones(3), np.ones(3))))


class Spring:
    stiffness = 3.0

    def energy(self, x):
        return self.stiffness * x * x


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (Spring().energy, 3.0),
        (functools.partial(lambda k, x, n: k * x**n, 4.0, n=2), 4.0),
        (numba.njit(lambda x: x * x), 1.0),
        (np.exp, math.exp(0.5)),
        (sg.jit(lambda x: x * x), 1.0),
        (lambda x: x * sg.grad(lambda y: x * y * y)(x), 1.5),
        pytest.param(lambda x: x * sg.stop_gradient(x * x), 0.25, id="d stop_gradient/dx"),
        (lambda x: np.sum(sg.stop_gradient((x * X, 1))[0] * x), 0.5 * X.sum()),
    ],
)
def test_kinds_of_function(f, slope):
    assert_same(sg.grad(f)(0.5), slope)
    assert_same(sg.jvp(f, (0.5,), (2.0,))[1], 2 * slope)


@pytest.mark.parametrize("text", ["sin(x) * exp(-x * x) / (1 + x)", "x ** x + tanh(x) * erf(x)", "gamma(x) * sqrt(x)"])
def test_higher_derivatives_match_sympy(text):
    f = program("x", text, **{name: getattr(math, name) for name in dir(math) if name.isalpha()})
    for order in (1, 2):
        f = sg.grad(f)
        assert_same(f(0.7), float(sympy.diff(text, "x", order).subs("x", 0.7)), rtol=1e-11)


def test_second_derivative_of_a_loop():
    def power(x):
        y = 1.0
        while y < 10:
            y *= x
        return y

    assert sg.grad(sg.grad(power))(2.0) == 48.0


def test_jvp_takes_none_for_zero():
    f = lambda p, n: (p[0] * p[1] * n, n)
    assert_same(sg.jvp(f, ((X, 2.0), 3), ((None, 1.0), None)), ((6 * X, 3), (3 * X, None)))
    assert_same(sg.jvp(f, ((X, 2.0), 3), (None, None))[1], (0 * X, None))


def test_a_pullback_outlives_its_arguments_and_other_calls():
    def scan(x, w):
        y = np.ones(len(x))
        for i in range(1, len(x)):
            y[i] = y[i - 1] * x[i] * w[i]
        return y

    x, w, seed = X.copy(), W.copy(), np.array([0.0, 0.0, 1.0])
    value, pullback = sg.vjp(scan, x, w)
    wanted = tuple(value[2] / each * [0, 1, 1] for each in (X, W))
    x[:] = w[:] = value[:] = 7.0
    sg.vjp(scan, x, w)[1](seed)
    assert_same([pullback(seed), pullback(seed), seed], [wanted, wanted, np.array([0.0, 0.0, 1.0])])


def test_only_jit_changes_its_arguments():
    def step(u, rate):
        u *= rate
        return u[0]

    u = X.copy()
    value, pullback = sg.vjp(step, u, 2.0, writes=("u",))
    assert_same((value, pullback((None, W))), ((2 * X[0], 2 * X), (2 * W, X @ W)))
    assert_same(sg.jvp(step, (u, 2.0), (None, 1.0), writes=("u",))[1], (X[0], X))
    assert_same((sg.grad(step, 1)(u, 2.0), u), (X[0], X))
    assert_same((sg.jit(step)(u, 2.0), u), (2 * X[0], 2 * X))


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], dispatch.trace
    monkeypatch.setattr(dispatch, "trace", lambda *args: made.append(args) or trace(*args))
    return made


def test_another_shape_or_number_compiles_nothing(traces):
    for length, scale in ((3, 2), (1, 0), (0, -1), (50, 1)):
        x = numbers(length)
        assert_same(sg.grad(model)(x, x, scale, shift=0.5 * length), 2 * x * x * scale)
    assert len(traces) == 1


def test_a_number_that_decides_a_type_compiles_again():
    total, a = sg.jit(lambda a, axis: a.sum(axis)), numbers(2, 3)
    for axis in (0, 1, 0, None):
        assert_same(total(a, axis), a.sum(axis))


def test_captures_and_globals_are_read_at_each_call(traces):
    helper = program("x", "x * RATE * TABLE['w'][0][-1]", RATE=2.0, TABLE={"w": (X.copy(), 1)})
    names, captured = helper.__globals__, 1.0
    slope = sg.grad(lambda x: helper(x) * captured)
    assert_same(slope(1.0), 2 * X[-1])
    captured, names["RATE"] = 3.0, 5.0
    names["TABLE"]["w"][0][-1] = 7.0
    assert slope(1.0) == 105.0
    names["TABLE"]["w"] = (np.ones(9), 2)
    assert slope(1.0) == 15.0 and len(traces) == 1
    names["RATE"] = 4
    assert slope(1.0) == 12.0
    helper = math.sin
    assert slope(0.0) == 3.0


def test_inspect_compiles_without_running():
    f = program("x", "assert x > 0\nreturn math.sin(x)")
    seen = sg.grad(f).inspect(-1.0)
    assert "cos" in seen.term and "cos" in seen.source and "d sin/dx" in seen.explain()
    assert seen.stats["stop_reason"] == "saturated"


@pytest.mark.parametrize(
    ("body", "args"),
    [
        ("x[0] *= p['a']\nreturn np.sin(x), p['n']", (X, {"a": 1e-9, "n": 2})),
        ("p * np.log(x)", (np.array([1e-8, 1e8]), 0.0)),
        ("(x + p) - x - p", (0.3, 0.4)),
        ("x + np.sin(p)", (1e3, 1e-12)),
        ("np.log(np.sum(np.exp(x + p))) - p", (X, 300.0)),
        ("np.sin(1e4 * x) + abs(p - 1.0001)", (1.0, 1.0)),
        ("x * p, None, 'label'", (np.float64(2.0), np.arange(3))),
    ],
)
def test_check_grads_accepts_right_derivatives(body, args):
    sg.check_grads(program("x, p", body), args)


@pytest.mark.parametrize(
    ("expression", "args"),
    [
        ("x * sg.stop_gradient(p)", (2.0, 3.0)),
        ("x + sg.stop_gradient(p)", (2.0, 1e-9)),
        ("x * x + sg.stop_gradient(p)", (1e4, 1.0)),
        ("np.sqrt(x) + p", (-1.0, 1.0)),
    ],
)
def test_check_grads_finds_wrong_derivatives(expression, args):
    with pytest.raises(AssertionError, match="finite differences"), np.errstate(all="ignore"):
        sg.check_grads(program("x, p", expression), args)


@dataclasses.dataclass
class Tagged:
    a: float
    b: Annotated[float, sg.NoDerivative]


class Crossed(NamedTuple):
    a: float
    b: float


@sg.tangent_type(of=Crossed, fields={"a": "da", "b": "db"})
class CrossedTangent(NamedTuple):
    db: float
    da: float


@pytest.mark.parametrize("cls", [Tagged, Crossed])
def test_check_grads_follows_tangent_types(cls):
    sg.check_grads(lambda p: cls(p.a * p.a * p.b, p.b), (cls(1.5, 2.0),), order=2)
    with pytest.raises(AssertionError):
        sg.check_grads(lambda p: cls(p.a * sg.stop_gradient(p.a), p.b), (cls(1.5, 2.0),))


def test_check_grads_draws_the_same_numbers_each_time():
    generator = np.random.default_rng(0)
    sg.check_grads(lambda x, rng: rng.normal(x, x * x), (2.0, generator), order=2)
    assert generator.random() == np.random.default_rng(0).random()


def test_check_grads_of_second_order():
    sg.check_grads(lambda x: np.sin(x) * x, (0.5,), order=2)
    tangent_line = lambda x: 2 * sg.stop_gradient(x) * x - sg.stop_gradient(x * x)
    sg.check_grads(tangent_line, (0.5,))
    with pytest.raises(AssertionError):
        sg.check_grads(tangent_line, (0.5,), order=2)


def test_a_function_given_to_python_dash_c(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    script = "import satgrad as sg; f, g = lambda x: x * x, lambda x: 5 * x; print(sg.grad(f)(3.0), sg.grad(g)(3.0))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6.0", "5.0"]
