"""Distributions at huge parameters, at the ends of their ranges and far out in their tails, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg


def jet(expression):
    """The value and two derivatives by `x`."""
    f = program("x", expression, stats=stats, special=special)
    return sg.jit(program("x", "g(x), sg.grad(g)(x), sg.grad(sg.grad(g))(x)", g=f))


def exact_jet(reference, x):
    with mp.workdps(120):
        step = mp.mpf(abs(x) or 1) * mp.mpf(10) ** -35
        low, middle, high = (reference(x + k * step) for k in (-1, 0, 1))
        return [float(y) for y in (middle, (high - low) / (2 * step), (high - 2 * middle + low) / step**2)]


def binomial(k, n, p):
    return mp.binomial(n, k) * p**k * (1 - p) ** (n - k)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("expression", "reference", "points"),
    [
        ("stats.binom.pmf(1, 3, x)", lambda p: binomial(1, 3, p), (0, 1e-12, 0.4, 1)),
        ("stats.poisson.pmf(1, x) + stats.poisson.cdf(1, x)", lambda m: (2 * m + 1) * mp.exp(-m), (0, 1e-12, 3)),
        ("stats.bernoulli.pmf(1, x) + stats.geom.pmf(2, 1 - x / 2)", lambda p: p + p / 2 * (1 - p / 2), (0, 1)),
        ("stats.nbinom.pmf(1, 2.5, x)", lambda p: 2.5 * p**2.5 * (1 - p), (0.5, 1)),
        ("stats.gamma.pdf(x, 2) + stats.weibull_min.pdf(x, 2)", lambda x: x / mp.exp(x) + 2 * x / mp.exp(x * x), (0,)),
        ("stats.beta.pdf(x, 2, 3) + stats.beta.cdf(x, 1, 2)", lambda x: (12 * x - 1) * (1 - x) ** 2 + 1, (0, 1)),
        ("stats.binom.pmf(1, 1000, x)", lambda p: binomial(1, 1000, p), (0, 1e-12)),
        ("stats.binom.pmf(5e11, 1e12, x)", lambda p: binomial(5 * 10**11, 10**12, p), (0.5 + 2.0**-20,)),
        (
            "stats.nbinom.pmf(3, 1e14, x)",
            lambda p: mp.binomial(10**14 + 2, 3) * p**10**14 * (1 - p) ** 3,
            (1 - 2.0**-44,),
        ),
        ("stats.gamma.logsf(x, 2.5)", lambda x: mp.log(upper_gamma(2.5, x)), (3, 400, 724)),
        slow("stats.gamma.logsf(700, x)", lambda a: mp.log(upper_gamma(a, 700)), (0.5, 30)),
        slow("stats.gamma.logcdf(x, 4000)", lambda x: mp.log(lower_gamma(4000, x)), (2150, 2750)),
        slow("stats.invgamma.logcdf(x, 3)", lambda x: mp.log(upper_gamma(3, 1 / x)), (0.0015,)),
        slow("stats.poisson.logsf(100, x)", lambda m: mp.log(lower_gamma(101, m)), (0.05,)),
        slow("stats.beta.logcdf(x, 900, 700)", lambda x: mp.log(lower_beta(900, 700, x)), (0.15, 0.29)),
        slow("stats.binom.logcdf(2, 1000, x)", lambda p: mp.log(lower_beta(998, 3, 1 - p)), (0.49,)),
        slow("stats.t.logsf(x, 900)", lambda x: mp.log(lower_beta(450, 0.5, 900 / (900 + x * x)) / 2), (26, 55)),
        slow("stats.cauchy.logcdf(x)", lambda x: mp.log(mp.atan(-1 / x) / mp.pi), (-1e140,)),
        slow("stats.laplace.logsf(x) - x * x", lambda x: -x - mp.log(2) - x * x, (720,)),
        slow("stats.weibull_min.logcdf(x, 50)", lambda x: mp.log(-mp.expm1(-(x**50))), (1e-6,)),
    ],
)
@pytest.mark.sweep
def test_value_and_two_derivatives(expression, reference, points):
    found = jet(expression)
    for x in map(float, points):
        np.testing.assert_allclose(found(x), exact_jet(reference, x), rtol=1e-8, atol=1e-13 * (x in (0, 1)))


def test_slopes_of_distribution_functions_at_huge_shapes():
    f = program("x", "special.gammainc(1e14, x[0]) + special.stdtr(1e18, x[1])", special=special)
    with mp.workdps(50):
        x = mp.mpf(1e14 + 1e7)
        wanted = [mp.exp((10**14 - 1) * mp.log(x) - x - mp.loggamma(10**14)), mp.npdf(2)]
    np.testing.assert_allclose(sg.grad(f)(np.array([1e14 + 1e7, 2.0])), np.array(wanted, float), rtol=1e-8)


def test_densities_keep_the_digits_that_scipy_keeps():
    body = "stats.t.logpdf(1, 5e5 / x), stats.beta.sf(x * 1e-20, 1e-3, 2), stats.nbinom.logpmf(2, x * 1e-20, 0.5)"
    assert_like_python(program("x", body, stats=stats), 1.0, rtol=1e-13)


@pytest.mark.sweep
def test_a_singular_covariance():
    body = "np.sum(normal.logpdf(x - x.mean(1)[:, None], None, s * (np.eye(3) - 1 / 3), allow_singular=True))"
    assert_gradient(program("x, s", body, normal=stats.multivariate_normal), numbers(2, 3), 1.5, forward=False)
    flat = stats.multivariate_normal(cov=np.diag([2.0, 0.0]), allow_singular=True)
    assert_like_python(program("x", "flat.logpdf(x)", flat=flat), np.array([[1.0, 0.0], [1.0, 0.5]]))


@pytest.mark.parametrize("use", ["", ".sum()", " + x[:, 0]"])
def test_one_row_of_points_gives_a_number(use):
    f = program("x", f"normal.logpdf(x, np.zeros(2)){use}", normal=stats.multivariate_normal)
    for rows in (1, 3):
        assert_like_python(f, numbers(rows, 2))
        assert np.shape(sg.jit(f)(numbers(rows, 2))) == np.shape(f(numbers(rows, 2)))


def test_densities_are_written_into_an_array_for_any_rows():
    f = program("x", "normal.logpdf(x, np.zeros(2))", normal=stats.multivariate_normal)
    for rows in (1, 3):
        sg.reabstract(f, out=True)(numbers(rows, 2), out=(out := np.zeros(rows)))
        np.testing.assert_allclose(out, f(numbers(rows, 2)), rtol=1e-12)


def test_one_row_of_points_is_not_given_the_wrong_rank():
    f = sg.jacobian(program("x", "normal.logpdf(x, np.zeros(2))", normal=stats.multivariate_normal))
    assert f(np.ones((3, 2))).shape == (3, 3, 2)
    with pytest.raises(sg.UnsupportedError, match="one row"):
        f(np.ones((1, 2)))
    assert_like_python(program("x", "normal.pdf(x[None], 0 * x)", normal=stats.multivariate_normal), np.ones(2))
