"""Derivatives by the shapes of distributions and by the orders of Bessel functions, against mpmath."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import satgrad as sg

BESSEL = {
    "jv": mp.besselj,
    "yv": mp.bessely,
    "iv": mp.besseli,
    "kv": mp.besselk,
    "ive": lambda v, x: mp.besseli(v, x) * mp.exp(-x),
    "kve": lambda v, x: mp.besselk(v, x) * mp.exp(x),
}


def exact(function, point, orders, digits=30):
    """The steps are in proportion to the arguments."""
    with mp.workdps(digits):
        found = mp.diff(lambda *u: function(*(x * k for x, k in zip(point, u))), [mp.mpf(1)] * len(point), orders)
        return float(mp.re(found) / mp.fprod(mp.mpf(x) ** k for x, k in zip(point, orders)))


def assert_partials(ours, theirs, points, rel, digits=30):
    """The gradient of a function of a vector, and its Hessian with a digit fewer."""
    both = sg.jit(lambda p: (sg.grad(ours)(p), sg.hessian(ours)(p)))
    faults = []
    for point in points:
        gradient, hessian = both(np.array(point, float))
        units = np.eye(len(point), dtype=int)
        found = [*zip(gradient, units), *((hessian[i, j], units[i] + units[j]) for i, j in np.ndindex(hessian.shape))]
        wanted = {by: exact(theirs, point, by, digits) for by in {tuple(by.tolist()) for _, by in found}}
        faults += [
            f"{point} by {by}: {x}, not {wanted[tuple(by)]}"
            for x, by in found
            if x != pytest.approx(wanted[tuple(by)], rel=rel * 10 ** (by.sum() - 1), abs=0)
        ]
    assert not faults, "\n".join(faults)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def smaller_beta_tail(a, b, x):
    return lower_beta(a, b, x) if x < (a + 1) / (a + b + 2.1) else -lower_beta(b, a, 1 - x)


def student(df, t):
    if t * t > df:
        return (t > 0) - mp.sign(t) * lower_beta(df / 2, 0.5, df / (df + t * t)) / 2
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.beta(df / 2, 0.5) / mp.sqrt(df)


def test_machine_code_has_each_first_derivative(backend):
    def f(p):
        bessel = special.jv(p[0], 9.0) + special.yv(p[1], 0.5) + special.ive(p[2], 40.0) + special.kv(p[3], 2.0)
        return bessel + special.betainc(p[4], p[5], 0.35) + special.betaincc(p[6], 3.0, 0.1) + special.stdtr(p[7], 1.5)

    wanted = [
        exact(mp.besselj, (2, 9), (1, 0)),
        exact(mp.bessely, (-1.5, 0.5), (1, 0)),
        exact(BESSEL["ive"], (3, 40), (1, 0)),
        exact(mp.besselk, (0.7, 2), (1, 0)),
        exact(lower_beta, (2.5, 4, 0.35), (1, 0, 0)),
        exact(lower_beta, (2.5, 4, 0.35), (0, 1, 0)),
        -exact(lower_beta, (0.5, 3, 0.1), (1, 0, 0)),
        exact(student, (5, 1.5), (1, 0)),
    ]
    assert sg.grad(f)(np.array([2, -1.5, 3, 0.7, 2.5, 4, 0.5, 5])) == pytest.approx(wanted, rel=1e-13, abs=0)


@pytest.mark.sweep
@pytest.mark.compiled
@pytest.mark.parametrize("name", BESSEL)
def test_bessel_functions(name):
    function = getattr(special, name)
    points = [*itertools.product((1e-3, 1, 2.5, -0.3, -3), (1e-8, 0.7, 21.0)), (1.2, 1e-80), (2, 600), (0.3, 400)]
    points += [(150.2, 150.2), (150.2, 140), (150, 170), (40, 1e-3), *[(2.5, 1e7)] * (name not in ("iv", "kv"))]
    assert_partials(lambda p: function(p[0], p[1]), BESSEL[name], points, 2e-12)
    by_order = sg.grad(lambda v, x: function(v, x))
    for point in itertools.product((1e-12, 1 + 1e-12), (0.01, 30.0)):
        assert by_order(*point) == pytest.approx(exact(BESSEL[name], point, (1, 0)), rel=1e-13, abs=0)


@pytest.mark.sweep
@pytest.mark.compiled
def test_bessel_functions_at_order_zero_and_at_the_ends():
    slopes = sg.jit(lambda v, x: [sg.grad(f)(v, x) for f in (special.jv, special.yv, special.iv, special.kv)])
    for x in (1e-6, 0.5, 3.0, 300.0):
        wanted = [mp.pi / 2 * mp.bessely(0, x), -mp.pi / 2 * mp.besselj(0, x), -mp.besselk(0, x), 0]
        assert slopes(0.0, x) == pytest.approx(list(map(float, wanted)), rel=1e-12, abs=0)
    assert slopes(2.0, 0.0) == [0, -math.inf, 0, math.inf]
    assert slopes(2.0, math.inf) == [0, 0, -math.inf, 0]
    assert np.isnan(slopes(2.0, -1.0)).all()  # Beside a whole order, the function is not real there.


@pytest.mark.sweep
@pytest.mark.compiled
def test_the_incomplete_beta_function():
    points = [*itertools.product((1e-9, 0.5, 3, 45.5), (1e-6, 2, 300), (1e-30, 0.01, 0.6, 1 - 1e-9)), (2e3, 3e3, 0.41)]
    points = [(a, b, x) for a, b, x in points if a * math.log10(x) + b * math.log10(1 - x) > -250 or a > 1e3]
    assert_partials(lambda p: special.betainc(p[0], p[1], p[2]), smaller_beta_tail, points, 1e-12, digits=50)
    for end in (0.0, 1.0):
        assert sg.grad(lambda a, b, x: special.betainc(a, b, x), (0, 1))(2.0, 3.0, end) == (0, 0)


@pytest.mark.sweep
@pytest.mark.compiled
def test_students_distribution():
    def f(p):
        return special.stdtr(p[0], p[1])

    assert_partials(f, student, [*itertools.product((0.01, 1, 4, 60), (-1e4, -3, 1e-5, 0.6)), (0.5, 1e100)], 1e-12, 150)
    assert_partials(f, student, itertools.product((3e3, 2e4, 5e5, 1e9, 1e18), (-2.0, 0.6)), 1e-9, 60)
    assert sg.grad(f)(np.array([math.inf, 1.0]))[0] == sg.grad(f)(np.array([3.0, math.inf]))[0] == 0


@pytest.mark.sweep
@pytest.mark.compiled
@pytest.mark.parametrize(
    ("ours", "theirs", "points"),
    [
        (
            lambda p: stats.beta.logcdf(p[2], p[0], p[1]),
            lambda a, b, x: mp.log(lower_beta(a, b, x)),
            [(2.5, 4, 0.3), (200, 3, 0.1), (2000, 30, 0.1)],
        ),
        (
            lambda p: stats.beta.logsf(p[2], p[0], p[1]),
            lambda a, b, x: mp.log(lower_beta(b, a, 1 - x)),
            [(2.5, 4, 0.3), (3, 2000, 0.9)],
        ),
        (
            lambda p: stats.t.logcdf(p[1], p[0]),
            lambda df, t: mp.log(student(df, t)),
            [(4, 1.5), (4, -1e30), (200, -100), (3, -1e120)],
        ),
        (
            lambda p: stats.nbinom.cdf(3, p[0], p[1]),
            lambda n, p: lower_beta(n, 4, p),
            [(2.5, 0.3), (40, 0.9)],
        ),
        (
            lambda p: stats.f.cdf(p[2], p[0], p[1]) - 2 * stats.f.sf(p[2], p[0], p[1]),
            lambda m, n, x: 3 * lower_beta(m / 2, n / 2, m * x / (n + m * x)),
            [(3, 7.5, 0.4), (3, 7.5, 2.5), (3, 7.5, 1e6)],
        ),
    ],
)
def test_distribution_functions_and_far_tails(ours, theirs, points):
    assert_partials(ours, theirs, points, 1e-10, digits=60)


def test_a_constant_shape_beyond_the_range_of_the_reference():
    slope = sg.grad(lambda s, x: special.gammainc(s, x))
    assert sg.jit(lambda: slope(2e4, 2e4))() == slope(2e4, 2e4) == pytest.approx(-stats.norm(0, 2e4**0.5).pdf(0), 1e-4)
