"""A user's primitives that wrap SciPy's ufuncs, their `names` clauses, and Lambert's W."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special
from support.oracles import assert_same, program

import satgrad as sg
from satgrad.rules.check.verdicts import verdict_on
from satgrad.rules.dsl.ruleset import Engine

OMEGA = """
primitive omega(x) = scipy.special.wrightomega(x)
    names scipy.special.wrightomega
d omega(x) / dx = omega(x) / (1 + omega(x))
"""
AIRY = """
primitive ai(x) = scipy.special.airy(x)[0]
primitive ai_slope(x) = scipy.special.airy(x)[1]
d ai(x) / dx = ai_slope(x)
d ai_slope(x) / dx = x * ai(x)
"""


def test_ufuncs_in_machine_code_and_on_threads(load, backend):
    rules = load(OMEGA + AIRY)

    def f(x):
        total = 0.0
        for scipy_wrightomega in x:  # The kernel has a function of this name.
            v = scipy_wrightomega
            total += special.wrightomega(v) + rules.ai(v) + special.lambertw(v).real
        return total

    x = np.linspace(-3, 3, 50_000)
    omega, w = special.wrightomega(x), special.lambertw(x)
    value, slopes = sg.value_and_grad(f, rules=rules, parallel=True)(x)
    assert value == pytest.approx(np.sum(omega + special.airy(x)[0] + w.real), rel=1e-12)
    np.testing.assert_allclose(slopes, omega / (1 + omega) + special.airy(x)[1] + (w / (x + x * w)).real, 1e-11, 1e-14)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
def test_machine_code_has_the_value_of_every_ufunc(load, backend):
    bodies = []
    for name in special.__all__:
        ufunc = getattr(special, name)
        if isinstance(ufunc, np.ufunc) and not name.startswith(("eval_hermite", "sph_harm")):
            operands = ", ".join("abcdx"[-ufunc.nin :])
            results = [f"[{k}]" for k in range(ufunc.nout)] if ufunc.nout > 1 else [""]
            parts = [""] if any(loop.endswith("d") for loop in ufunc.types) else [".real", ".imag"]
            bodies += [(operands, f"special.{name}({operands}){k}{part}") for k in results for part in parts]
    rules = load("".join(f"primitive p{k}({xs}) = scipy.{body}\n" for k, (xs, body) in enumerate(bodies)))
    calls = ", ".join(f"rules.p{k}({xs})" for k, (xs, _) in enumerate(bodies))
    compiled = sg.jit(program("a, b, c, d, x", f"np.array([{calls}])", rules=rules), rules=rules)
    plain = program("a, b, c, d, x", f"np.array([{', '.join(body for _, body in bodies)}])", special=special)
    for point in [(1.0, 2.0, 3.0, 4.0, 0.3), (1.0, 1.0, 2.0, 0.4, 2.0), (0.0, 2.0, 0.5, -3.0, -0.7), (math.nan,) * 5]:
        found, wanted = compiled(*point), plain(*point)
        assert [bodies[k][1] for k in np.flatnonzero(~np.isclose(found, wanted, 1e-14, 0, equal_nan=True))] == []


def test_lambert_w_has_the_derivatives_of_its_real_part():
    def f(x, k):
        return special.lambertw(x, k).real + np.real(special.lambertw(z=x, k=k))

    derivatives = sg.jit(lambda x, k: (f(x, k), sg.grad(f)(x, k), sg.grad(sg.grad(f))(x, k)))
    for x, k in [(0.0, 0), (2.0, 0), (1e30, 0), (-0.2, 0), (-0.2, -1), (-2.0, 0), (3.0, 2)]:
        with mp.workdps(100):
            wanted = [2 * float(mp.diff(lambda x, k=k: mp.lambertw(x, k).real, x, n)) for n in range(3)]
        assert derivatives(x, k) == pytest.approx(wanted, rel=1e-13, abs=0)


@pytest.mark.parametrize("expression", ["abs(W(x))", "W(x).imag", "(W(x) * W(x)).real", "np.real(np.exp(W(x)))"])
def test_an_imaginary_part_that_is_seen_is_kept_or_refused(expression):
    f = program("x", expression, W=special.lambertw)
    assert sg.jit(f)(-2.0) == f(-2.0)
    with pytest.raises(sg.UnsupportedError, match=r"lambertw\(x\)\.real"):
        sg.grad(f)(-2.0)


def test_lambert_w_of_complex_data_is_left_to_python():
    assert sg.grad(lambda x: x * special.lambertw(1 + 2j).real)(1.0) == special.lambertw(1 + 2j).real


@pytest.mark.compiled
def test_a_wrapped_lambert_w_is_nan_where_it_is_not_real(load):
    rules = load("primitive w(x) = scipy.special.lambertw(x)\n    names scipy.special.lambertw\nd w(x) / dx = 7")
    x, wanted = np.array([-2.0, 2.0]), np.array([math.nan, special.lambertw(2.0).real])
    assert_same(sg.jit(rules.w, rules=rules)(x), wanted)
    assert_same(np.array([rules.w(v) for v in x]), wanted)
    assert sg.grad(lambda x: special.lambertw(x).real, rules=rules)(2.0) == 7


def test_a_name_comes_before_what_satgrad_knows_of_a_function(load):
    names = "scipy.special.cosm1, numpy.square, numpy.sinc, math.log"
    rules = load(f"primitive f(x) = 2 * x\n    names {names}\nprimitive g(x, y) = x * y\n    names math.hypot")

    def f(x):
        return special.cosm1(x), np.square(x), np.sinc(x), math.log(x), math.hypot(x, 5.0), math.hypot(x, 4.0, 0.0)

    assert sg.jit(f, rules=rules)(3.0) == (6.0, 6.0, 6.0, 6.0, 15.0, 5.0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("primitive f(x) = x\n    names numpy.sum", "no ufunc from 1 float to one float"),
        ("primitive f(x) = x\n    names scipy.special.airy", "call `rules.f`"),
        ("primitive f(x) = x\n    names scipy.special.zeta", "no ufunc"),
        ("primitive f(x) = x\n    names scipy.special.struve", "no ufunc from 1 float"),
        ("primitive f(x) = x\n    names numpy.isnan", "to one float"),
        ("primitive f(x) = x\n    names math.floor", "no function"),
        ("primitive f(x) = x\n    names math.pi", "no function"),
        ("primitive f(x) = x\n    names numpy.abs\nprimitive g(x) = x\n    names numpy.absolute", "stands for `f`"),
        ("primitive f(x) = scipy.special.airy(x)", r"airy\(x\)\[0\]"),
        ("primitive f(x) = scipy.special.airy(x)[4]", r"airy\(x\)\[0\]"),
        ("primitive f(x) = scipy.special.struve(x)", r"struve\(a, x\)"),
        ("primitive f(x) = scipy.special.logsumexp(x)", "no ufunc of floats"),
        ("primitive f(x) = scipy.special.wrightomeg(x)", "did you mean `wrightomega`"),
        ("primitive f(x) = numpy.sin(x).real", "cannot evaluate"),
    ],
)
def test_what_cannot_be_wrapped_or_named_is_refused(load, text, words):
    with pytest.raises(sg.RuleError, match=words):
        load(text)


@pytest.mark.parametrize(
    ("text", "outcome", "evidence"),
    [
        ("primitive f(x) = scipy.special.wrightomega(x)\nd f(x) / dx = f(x) / (1 + f(x))", "sampled", "accurate"),
        ("primitive f(x) = scipy.special.dawsn(x)\nd f(x) / dx = 1 - 2 * x * f(x)", "sampled", "mpmath lacks"),
        ("primitive f(x) = scipy.special.dawsn(x)\nd f(x) / dx = 1 - 2.001 * x * f(x)", "refuted", "the slope is"),
        ("primitive f(x) = scipy.special.dawsn(x)\n    domain x > 100\nd f(x) / dx = 1", "unchecked", "mpmath lacks"),
        # mpmath's `ber` is another function.
        ("primitive f(x) = scipy.special.ber(x)\nd f(x) / dx = 1", "refuted", "the slope is"),
    ],
)
def test_the_checker_judges_a_wrapped_ufunc(load, text, outcome, evidence):
    verdict = verdict_on("d f/dx", Engine(load(text)), proofs=False)
    assert verdict.outcome == outcome and evidence in verdict.evidence, verdict
