import sys

import numpy as np
import pytest
import sympy
from sympy.abc import x, y

import satgrad as sg
from satgrad.rules.ruleset import Engine, built_in_rules
from satgrad.sympy_writer import NATURAL
from satgrad.terms.hosts import evaluate

SMOOTH = [
    x * sympy.sin(y) + sympy.exp(-(x**2) / 3) / y,
    sympy.pi * sympy.sqrt(x) + sympy.atan(x * y) + sympy.tanh(x),
    sympy.erf(x) * sympy.loggamma(y) + x**y,
]
OTHERS = [
    sympy.Piecewise((1 / (x - 1), (x > 1) & (y > 0)), (y, True)),
    sympy.Max(x, y, 1) + sympy.Abs(x) * sympy.Heaviside(y),
    sympy.factorial(x) + sympy.sec(y) + sympy.besselj(1, x) + sympy.polygamma(1, y),
    sympy.Float(0.12345678901234568) * x + 10**30 * y + sympy.E,
    sympy.Integer(2),
]


def test_a_round_trip_gives_the_expressions_back():
    assert list(sg.to_sympy(sg.from_sympy(SMOOTH, [x, y]), 1.0, 2.0)) == SMOOTH


def test_a_gradient_is_the_one_that_sympy_finds():
    total = sum(SMOOTH)
    found = sg.to_sympy(sg.grad(sg.from_sympy(total, [x, y]), wrt=("x", "y")), x, y)
    assert [sympy.expand(slope - total.diff(by)) for slope, by in zip(found, (x, y))] == [0, 0]


def test_values_are_sympys():
    function = sg.from_sympy(sympy.Matrix(OTHERS), [[x, y]])
    back = sg.to_sympy(function, [x, y])
    for point in ([1.0, 2.0], [2.5, 0.5]):
        expected, returned = (np.array(m.subs(zip((x, y), point)), float) for m in (sympy.Matrix(OTHERS), back))
        np.testing.assert_allclose(sg.jit(function)(np.array(point)), expected, rtol=1e-13)
        np.testing.assert_allclose(returned, expected, rtol=1e-13)


def test_any_name_is_only_a_name():
    symbols = [*map(sympy.Symbol, ("lambda", "numpy", "a): pass\n", "σ", "x")), sympy.Dummy("x")]
    function = sg.from_sympy(sum(k * sympy.sin(s) for k, s in enumerate(symbols, 1)), symbols)
    assert function(0.0, 0.0, 0.0, 0.0, 0.0, np.pi / 2) == 6.0
    assert sg.grad(function, wrt="σ")(*[0.0] * 6) == 4.0


def test_arrays_records_and_branches():
    def f(v, p, n):
        if p["a"] < 0:
            raise ValueError
        if p["a"] > 1:
            size = v @ v
        else:
            size = v[0] ** n
        return {"size": size, "scaled": 0.5 * v}

    v0, v1, a = sympy.symbols("v_0 v_1 p_a")
    assert sg.to_sympy(f, np.ones(2), {"a": 1.0}, 3) == {
        "size": sympy.Piecewise((v0**3, a <= 1), (v0**2 + v1**2, True)),
        "scaled": sympy.Matrix([v0 / 2, v1 / 2]),
    }


@pytest.mark.parametrize("name", NATURAL)
def test_a_natural_form_equals_the_definition(name):
    primitives = Engine(built_in_rules()).primitives
    point = [1.7, 0.6][: len(primitives[name].parameters)]
    expected = float(evaluate(name, point, primitives))
    assert float(NATURAL[name](*map(sympy.Float, point))) == pytest.approx(expected, rel=1e-13)


def halved(x):
    while x > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("call", "exception", "words"),
    [
        (lambda: sg.to_sympy(halved, 5.0), sg.UnsupportedError, r"test_sympy.py:\d+: the number of this loop's trips"),
        (lambda: sg.from_sympy(x + y, [x]), TypeError, "`y`, which is not among"),
        (lambda: sg.from_sympy(x, [sympy.Symbol("x", real=True)]), TypeError, "other assumptions"),
        (lambda: sg.from_sympy(x + y, {x, y}), TypeError, "in a list or a tuple"),
        (lambda: sg.from_sympy("x + 1", [x]), TypeError, "not text"),
        (lambda: sg.from_sympy(sympy.I * x, [x]), sg.UnsupportedError, "complex"),
        (lambda: sg.from_sympy(sympy.Function("g")(x), [x]), sg.UnsupportedError, "no counterpart"),
    ],
)
def test_refusals(call, exception, words):
    with pytest.raises(exception, match=words):
        call()


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_missing_extra_names_the_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{library}\]"'):
        getattr(sg, f"to_{library}")(halved)
