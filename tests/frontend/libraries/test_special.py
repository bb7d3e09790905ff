"""SciPy's special functions and the rarer ufuncs, against SciPy, NumPy and mpmath."""

import itertools
import math
import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats
from support.oracles import assert_gradient, assert_like_python, assert_same, numbers
from support.oracles import program as plain_program
from support.releases import skip_if_unmended

import satgrad as sg
from satgrad.rules.dsl.ruleset import Engine
from satgrad.runtime import backends
from satgrad.terms.hosts import imported

INF, NAN = math.inf, math.nan
EDGES = np.array([0.0, 0.3, -0.7, 1.0, -1.0, 2.0, 2.5, -3.0, 1e-12, 40.0, -40.0, 700.0, -800.0, INF, -INF, NAN])
PRIMITIVES = Engine(sg.load_rules()).primitives.values()
UFUNCS = [name for p in PRIMITIVES for name in p.spellings if name.startswith("scipy.")]


def program(parameters, body):
    return plain_program(parameters, body, special=special, stats=stats, norm=stats.norm)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc_has_scipys_values(name):
    ufunc = imported(name)
    assert_like_python(ufunc, *np.meshgrid(*[EDGES] * ufunc.nin))


@pytest.mark.parametrize(
    "expression",
    [
        "np.heaviside(x, y), np.logaddexp2(x, y), np.spacing(x), np.conjugate(x), x.conj(), np.fix(x), np.sinc(x)",
        "np.round(17 * x, -1), np.round(x, 2), np.clip(x, max=y), x.clip(min=y), np.i0(np.clip(x, -50, 50))",
        "special.softplus(x), special.factorial(x), special.comb(x, y), special.comb(5, 2), special.factorial(4)",
        "special.loggamma(x), special.multigammaln(4 + np.tanh(x[:, :-1]), 3), special.multigammaln(2.5, 2)",
        "special.multigammaln(x, 2)",
        "special.fdtr(3, x[:, :-3], y[:, :-3]), special.fdtrc(x[:, :-3], 2.5, y[:, :-3])",
        "special.huber(x[1:-3, 1:-3], y[1:-3, 1:-3]), special.log1p(x), special.expm1(x)",
        "np.add(x > 0, 1, dtype=np.int8), np.sqrt(y > 0, dtype=np.float32), np.gcd.reduce(np.array([12, 18]))",
        "np.add(x, y, dtype=int)",
        "special.polygamma(0, x), special.polygamma(1, x[:, :-3]), special.polygamma(2, x[:, :-3])",
        "norm.pdf(x), norm.logpdf(x, y), norm.cdf(x, 0.5, y), stats.norm.logcdf(x, scale=2), norm.ppf(x, 1, y)",
        "norm.sf(x, loc=y), norm.logsf(x), norm.logpdf(0.3, x, y)",
        "np.divide(x, y, out=np.ones_like(x), where=y != 0), np.add(x > 0, y > 0, dtype=float)",
    ],
)
def test_elementwise_values(expression):
    skip_if_unmended(expression)
    assert_like_python(program("x, y", expression), *np.meshgrid(EDGES, EDGES))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_ufuncs_of_integers(dtype):
    a, b = np.meshgrid(*[np.array([0, 1, -1, 6, -15, 28, 127]).astype(dtype)] * 2)
    assert_like_python(program("a, b", "np.gcd(a, b), np.lcm(a, b), np.bitwise_count(a), np.round(a, -1)"), a, b)
    assert_like_python(program("a, b", "np.gcd(a, b * 1.0)"), a, b)


def test_every_elementwise_ufunc_of_numpy_compiles():
    ufuncs = {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature and u is not np.isnat}
    operands = {u: ["x" if any(t.startswith("d") for t in u.types) else "n"] * u.nin for u in ufuncs}
    calls = [f"np.{u.__name__}({', '.join(['x', 'n'] if u is np.ldexp else operands[u])})" for u in ufuncs]
    assert_like_python(program("x, n", ", ".join(sorted(calls))), np.array([0.3, -2.5]), np.array([3, 12]))


def test_gradients_of_formulas():
    body = """
        density = norm.logpdf(x, y, 2 * y) + norm.pdf(x, y) + norm.logcdf(x, 0, y) + norm.ppf(x / 2, scale=y)
        counts = special.comb(x + 3, y) + special.factorial(x) + special.polygamma(1, y)
        counts = counts + special.multigammaln(x + 1, 3) + special.huber(y, x) + special.gammainc(x, 2 * y)
        return np.sum(density + counts + special.softplus(x) + np.sinc(x) + np.i0(y) + np.heaviside(0 * x, y))
    """
    assert_gradient(program("x, y", body), numbers(3), numbers(3, seed=1))


def test_the_elements_that_a_ufunc_skips_add_nothing_to_a_gradient():
    f = program("x", "np.sum(np.log(x, out=3 * x, where=x > 0))")
    assert_same(sg.grad(f)(np.array([2.0, 0.0, -1.0])), np.array([0.5, 3.0, 3.0]))


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("special.comb(5, 2, exact=True) * x", sg.UnsupportedError, "math.comb"),
        ("special.struve(1, x)", sg.UnsupportedError, "struve"),
        ("np.log(x, where=x > 0)", sg.UnsupportedError, "out="),
    ],
)
def test_refusals(expression, error, words):
    with pytest.raises(error, match=words):
        sg.grad(program("x", expression))(1.5)


@pytest.mark.parametrize(
    ("ours", "theirs", "points"),
    [
        (np.sinc, mp.sincpi, [0.0, 1e-5, 0.7, 3.0]),
        (special.exprel, lambda x: mp.hyp1f1(1, 2, x), [0.0, -1e-5, 30.0]),
        (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-2.0, 0.9, 1.1, 1e4]),
        (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-3.0, 0.0, 5.0]),
        (special.j1, mp.j1, [0.0, 2.0]),
        (special.i0e, lambda x: mp.besseli(0, x) / mp.exp(x), [0.5, 1e4]),
        (lambda x: special.betaln(x, 0.1), lambda x: mp.log(mp.beta(x, 0.1)), [0.5, 1e6]),
    ],
)
def test_fourth_derivatives(ours, theirs, points):
    fourth = sg.grad(sg.grad(sg.grad(sg.grad(ours))))
    with mp.workdps(50):
        assert [fourth(x) for x in points] == pytest.approx(
            [float(mp.diff(theirs, x, 4)) for x in points], 1e-11, 1e-50
        )


# ---- logsumexp and softmax

ROWS = np.array(list(itertools.product([0.0, -40.0, 0.5, 1000.0, -INF, INF, NAN], repeat=3)))


@pytest.mark.parametrize(
    "expression",
    [
        "special.logsumexp(a, axis=1), special.logsumexp(a.T, 0, keepdims=True), special.logsumexp(a[:3])",
        "special.softmax(a, axis=-1), 1 + special.log_softmax(a.T, 0), special.softmax(a[:3])",
        "special.logsumexp(a[:4], 1, b=np.array([2.0, 0.5, 0.0])), special.logsumexp(a, 1, b=2.0)",
        "special.logsumexp(a[:3], 1, np.array([2.0, -4.0, 0.5]), return_sign=True)",
        "special.logsumexp(a[:3], 1, np.array([2.0, -3.0, 0.5])), special.logsumexp(a[:3], return_sign=True)",
        "special.logsumexp(a[:4].reshape(2, 3, 2), (0, 2)), special.softmax(a[:4].reshape(2, 3, 2), (2, 0))",
        "special.logsumexp([a[1, 2], 3]), special.logsumexp(a[1, 2]), special.softmax(a[1, 2])",
        "special.softmax([1, 2])",
        "special.logsumexp(a[:, :0], axis=1), special.softmax(a[:0], axis=1), special.logsumexp(a[0, :0])",
        "special.softmax(a[:3].astype(np.float32), 1) > 0.1, special.logsumexp(a[0, :1].astype(np.float32))",
        *("special.softmax(a[:0])", "special.logsumexp(a, axis=2)", "special.logsumexp(a, b=np.ones(2))"),
    ],
)
def test_normalising_values(expression):
    assert_like_python(program("a", f"return {expression}"), ROWS)


@pytest.mark.parametrize(
    "expression",
    [
        "special.logsumexp(4 * a, axis=0) @ b + special.logsumexp(a * b)",
        "np.sum(special.logsumexp(a, 1, b=b, keepdims=True) ** 2) + special.logsumexp(a, b=-b, return_sign=True)[0]",
        "np.sum(special.softmax(4 * a, 1) * b) + np.sum(special.log_softmax(a, axis=0) * b)",
    ],
)
def test_normalising_gradients(expression):
    assert_gradient(program("a, b", f"return {expression}"), numbers(2, 3), numbers(3, seed=1))


def test_slopes_with_infinite_terms_ties_and_no_weight():
    slopes = sg.grad(program("a", "np.sum(special.logsumexp(a, axis=1))"))
    rows = [[2.0, -INF, 2.0], [-INF, -INF, -INF], [-INF, 1e300, 0.0], [1.0, INF, 0.0]]
    assert_same(slopes(np.array(rows)), np.array([[0.5, 0, 0.5], [0, 0, 0], [0, 1, 0], [0, 1, 0]]))
    masked = sg.grad(program("a", "np.sum(special.entr(special.softmax(a))) + special.log_softmax(a)[0]"))
    assert_same(masked(np.array([1.0, -INF, 1.0])), np.array([0.5, 0.0, -0.5]))
    weighted = sg.grad(program("a, b", "special.logsumexp(a, b=b)"), (0, 1))
    assert_same(weighted(np.array([0.0, 1.0]), np.array([2.0, 0.0])), (np.array([1.0, 0]), np.array([0.5, np.e / 2])))
    for unweighted in (INF, NAN, 1e3):
        assert_same(weighted(np.array([0.0, unweighted]), np.array([2.0, 0.0]))[0], np.array([1.0, 0]))


def test_slopes_survive_saturation():
    a, small = np.array([3.0, -97.0]), math.exp(-100)
    for expression in ("special.softmax(a)[0]", "special.log_softmax(a)[0]", "sg.grad(special.logsumexp)(a)[0]"):
        f = program("a", expression)
        assert_same(sg.grad(f)(a), np.array([small, -small]))
        assert_same(sg.jvp(f, (a,), (np.array([1.0, 0.0]),))[1], small)


# ---- Machine code


SCRIPT = """
import sys
import numpy as np
import satgrad as sg

def plain(x):
    return np.sinc(x) + np.sum(np.gcd(np.arange(3), 4))

sg.grad(plain)(0.0)
assert "scipy.special" not in sys.modules
from scipy import special

def f(x):
    terms = special.log_ndtr(x) + special.i0e(x) + special.betaln(x, 0.1) + special.jv(2, x) + special.erfcx(x)
    return special.logsumexp(terms + special.lambertw(x).real) + special.softmax(x)[0]

linker, made = sys.modules["satgrad.runtime.llvm.linker"], []
linker.object_file = lambda *args, make=linker.object_file, **keywords: made.append(1) or make(*args, **keywords)
print(*sg.grad(f)(np.array([0.5, 2.0])), len(made))
"""


def test_kernels_that_link_scipy_are_cached(tmp_path):
    (tmp_path / "model.py").write_text(SCRIPT)
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, tmp_path / "model.py"]
    first, second = (subprocess.check_output(command, env=environment, text=True).split() for _ in range(2))
    assert first[:2] == second[:2] and int(second[2]) == 0
    assert int(first[2]) > 0 or backends.default_backend() == backends.NUMBA  # Only the direct route is counted.
    f = program("x", SCRIPT[SCRIPT.index("    terms") : SCRIPT.index("linker, made")])
    assert_same(np.array(first[:2], float), sg.grad(f)(np.array([0.5, 2.0])))
    assert_gradient(f, np.array([0.5, 2.0]))
