import contextlib
import itertools
import sys

import numpy as np
import pytest
import scipy.special
import sympy
from support.oracles import program
from sympy.abc import j, k, x, y

import satgrad as sg
from satgrad.interop.sympy_writer import NATURAL
from satgrad.rules.dsl.ruleset import Engine, built_in_rules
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


def at(expression, point):
    """SymPy's value at exact numbers, or None if it is not a finite real."""
    try:
        exact = expression.subs(dict(zip((x, y), map(sympy.Rational, point))), simultaneous=True).doit()
        value = complex(exact.replace(sympy.erfcinv, lambda p: sympy.erfinv(1 - p)).evalf(30))
    except (TypeError, ValueError, ZeroDivisionError, RecursionError):  # The last, for a range that is not whole.
        return None
    return value.real if np.isfinite(value) and abs(value.imag) <= 1e-25 * max(1, abs(value)) else None


POINTS = [(0.75, 2.5), (2.5, 0.25), (-0.5, 1.5), (-3.0, 2.0), (0.0, 2.0), (1.5, 0.0), (4.0, -2.0), (-2.5, -0.75)]
OF_ONE = """sin cos tan cot sec csc asin acos atan acot asec acsc sinh cosh tanh coth sech csch asinh acosh atanh acoth
asech acsch exp log sqrt cbrt Abs sign floor ceiling frac re im arg conjugate sinc Heaviside erf erfc erfinv erfcinv
gamma loggamma digamma factorial harmonic catalan"""
OF_TWO = "atan2 Mod Max Min Pow beta binomial lowergamma uppergamma KroneckerDelta erf2 Heaviside"
MAPPED = [
    *(getattr(sympy, name)(x) for name in OF_ONE.split()),
    *(getattr(sympy, name)(x, y) for name in OF_TWO.split()),
    *(getattr(sympy, name)(2, x) for name in ("besselj", "besseli", "besselk", "polygamma")),
    *(sympy.binomial(x, 2), sympy.log(x, y, evaluate=False), sympy.UnevaluatedExpr(x + y), sympy.im(sympy.sqrt(x))),
    *(sympy.betainc(2, 3, 0.125, x / 5), sympy.betainc_regularized(2, 3, 0.125, x / 5)),
    sympy.Piecewise((x, sympy.Xor(x > 0, y > 1)), (y + 1, sympy.ITE(x < 0, y > 0, y < 0)), (2, True)),
    *(sympy.Sum(x**k, (k, 0, 3)), sympy.Sum(sympy.sin(k * x) + (k * x) ** 2 / k**45, (k, 1, 3))),
    *(sympy.Sum(k * x, (k, 1, y)), sympy.Sum(j * x + k, (j, 0, k), (k, 1, 3)), sympy.Sum(x * y, (x, 1, 3))),
    *(sympy.Product(x + k, (k, 1, 3)), sympy.Product(x + k + 5, (k, 1, y))),
]
# SymPy continues these beyond the domains of SciPy's functions and of a finite range.
MAY_BE_NAN = sympy.lowergamma, sympy.uppergamma, sympy.betainc, sympy.betainc_regularized, sympy.Sum, sympy.Product


@pytest.mark.sweep
@pytest.mark.parametrize("part", MAPPED, ids=str)
def test_each_function_from_sympy_in_a_product_and_a_quotient(part):
    expressions = [(y + 3) * part, 1 / (y + 3) / part]
    functions = [sg.from_sympy(expression, [x, y]) for expression in expressions]
    compared = 0
    for (expression, function), point in itertools.product(zip(expressions, functions), POINTS):
        if (expected := at(expression, point)) is not None and at(part, point) is not None:
            with np.errstate(all="ignore"):
                found = [function(*point), sg.jit(function)(*point)]
            if not (np.isnan(found).all() and part.has(sympy.catalan, sympy.im, *MAY_BE_NAN)):
                np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, err_msg=f"{expression} at {point}")
                compared += 1
    assert compared


def test_from_sympy_where_sympys_printer_is_wrong():
    for expression, point in [
        (y * sympy.harmonic(x), (0.75, 2.5)),
        (1 / sympy.uppergamma(x, y), (0.75, 2.5)),
        (y * sympy.binomial(x, 2) + sympy.binomial(x, y), (-3.0, 3.0)),
        (y / sympy.Sum(sympy.exp(k * x) + k * x, (k, 0, 3)), (0.75, 2.0)),
        (sympy.coth(x) * sympy.csch(y), (800.0, 2.0**-60)),
    ]:
        assert sg.jit(sg.from_sympy(expression, [x, y]))(*point) == pytest.approx(at(expression, point), rel=1e-13)
    assert np.isnan(sg.jit(sg.from_sympy(sympy.loggamma(x), x))(-0.5))  # It is complex.
    assert sg.grad(sg.from_sympy(sympy.binomial(x, 2), x))(1.0) == 0.5


def assert_written_alike(call):
    function = program("x, y", f"(y + 3) * {call}, 1 / (y + 3) / (7 + {call})", scipy=scipy)
    for point, (place, expression) in itertools.product(POINTS, enumerate(sg.to_sympy(function, x, y))):
        with np.errstate(all="ignore"), contextlib.suppress(ValueError):  # `math` raises outside a domain.
            if np.isfinite(values := function(*map(np.float64, point))).all():
                assert at(expression, point) == pytest.approx(values[place], rel=1e-12), f"{expression} at {point}"


SPELLINGS = {p.spellings[-1]: p for p in Engine(built_in_rules()).primitives.values() if p.spellings}
WITHOUT_EXPRESSION = {
    "numpy.spacing",
    "math.ulp",
    *(f"scipy.special.{x}" for x in ("stdtr", "gammaincinv", "gammainccinv")),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_function_to_sympy_in_a_product_and_a_quotient(name):
    parameters = SPELLINGS[name].parameters
    operands = {("x", "n"): "x, 3", ("n", "x"): "2, x"}.get(parameters) or ("x", "x, y", "2.0, y, x")[
        len(parameters) - 1
    ]
    call = f"{name.replace('numpy', 'np')}({operands})"
    if name in WITHOUT_EXPRESSION:
        with pytest.raises(sg.UnsupportedError, match="SymPy has no expression"):
            assert_written_alike(call)
    else:
        assert_written_alike(call)


@pytest.mark.parametrize(
    "call", ["scipy.special.gammaln(x)", "np.copysign(x, y)", "np.copysign(x, -0.0)", "int(x)", "round(x)", "(x > y)"]
)
def test_to_sympy_at_negative_numbers_and_zero(call):
    assert_written_alike(call)


def halved(x):
    while x > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("call", "exception", "words"),
    [
        (
            lambda: sg.to_sympy(halved, 5.0),
            sg.UnsupportedError,
            r"test_sympy.py:\d+: the number .* iterations",
        ),
        (lambda: sg.from_sympy(x + y, [x]), TypeError, "`y`, which is not among"),
        (lambda: sg.from_sympy(x, [sympy.Symbol("x", real=True)]), TypeError, "other assumptions"),
        (lambda: sg.from_sympy(x + y, {x, y}), TypeError, "in a list or a tuple"),
        (lambda: sg.from_sympy("x + 1", [x]), TypeError, "not text"),
        (lambda: sg.from_sympy(sympy.I * x, [x]), sg.UnsupportedError, "complex"),
        (lambda: sg.from_sympy(sympy.Function("g")(x), [x]), sg.UnsupportedError, "no counterpart"),
        (lambda: sg.from_sympy(sympy.Function("g")(x * y).diff(x), [x, y]), sg.UnsupportedError, "no counterpart"),
        (lambda: sg.from_sympy(sympy.Derivative(sympy.floor(x), x), [x]), sg.UnsupportedError, "no counterpart"),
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


def test_derivatives_and_substitutions_are_evaluated():
    slope = sympy.Derivative(sympy.sin(x * y), x)
    f = sg.from_sympy([slope * y, sympy.Subs(x * y, x, y + 1) * x, sympy.Subs(slope, x, 0)], [x, y])
    np.testing.assert_allclose(f(0.5, 2.0), [4 * np.cos(1.0), 3.0, 2.0])


def test_linear_algebra_has_the_expression_of_the_formula_as_written():
    def f(a):
        return np.sum(np.linalg.inv(a.T @ a) @ a @ a) + np.sum(np.linalg.solve(a, a[0]) ** 2 * a[1])

    a = np.array([[2.0, 1.0], [0.5, 3.0]])
    expression = sg.to_sympy(sg.grad(f), a)
    values = dict(zip(sorted(expression.free_symbols, key=str), a.ravel(), strict=True))
    np.testing.assert_allclose(np.array(expression.subs(values), float), sg.grad(f)(a), rtol=1e-10)
