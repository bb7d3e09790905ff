"""SciPy's distributions, integrals, distances, filters and matrix functions, against SciPy."""

import inspect
import sys

import numpy as np
import pytest
from scipy import integrate, linalg, ndimage, optimize, signal, special, stats
from scipy.spatial import distance
from support.against_python import assert_not_compiled
from support.oracles import assert_gradient, assert_like_python, numbers
from support.oracles import program as plain_program

import satgrad as sg
from satgrad.frontend.libraries import sources
from satgrad.frontend.prelude.scipy.distributions import FAMILIES

MODULES = {
    m.__name__.rpartition(".")[2]: m for m in (integrate, linalg, ndimage, optimize, signal, special, stats, distance)
}
TAILS = "cdf sf logcdf logsf"
# The shapes, and the methods besides the density.
DISTRIBUTIONS = {
    **dict.fromkeys(("norm", "logistic", "expon", "uniform"), ("", f"{TAILS} ppf")),
    **dict.fromkeys(("cauchy", "laplace"), ("", TAILS)),
    **dict.fromkeys(("halfnorm", "halfcauchy"), ("", "cdf sf ppf")),
    **dict.fromkeys(("lognorm", "weibull_min"), ("a,", f"{TAILS} ppf")),
    **dict.fromkeys(("t", "gamma", "chi2", "invgamma"), ("a,", TAILS)),
    "poisson": ("a,", "cdf sf logsf"),  # SciPy's `logcdf` loses its digits close to 0.
    **dict.fromkeys(("bernoulli", "geom"), ("a / 2,", "cdf sf logsf")),
    **{"beta": ("a, 1.5,", TAILS), "binom": ("6, a / 2,", "cdf sf logsf"), "nbinom": ("2.5, a / 2,", "cdf sf")},
}


def program(parameters, body, **names):
    return plain_program(parameters, body, **MODULES, **names)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.sweep
def test_distribution(name):
    (shapes, others), is_discrete = DISTRIBUTIONS[name], isinstance(getattr(stats, name), stats.rv_discrete)
    density, place = ("pmf", "loc=-1") if is_discrete else ("pdf", "a / 8 - 0.25, scale=a + 1")
    methods = ", ".join(f"d.{method}(x)" for method in (density, f"log{density}", *others.split()))
    x = np.array([-3.0, -1.0, -0.125, 0.0, 1e-3, 0.3, 1.0, 1.875, 2.5, 5.0, 20.0, np.nan])
    f = program("x, a", f"d = stats.{name}({shapes} {place})\nreturn {methods}")
    assert_like_python(f, x, np.array([[-1.0], [0.0], [0.6], [1.0], [2.0]]), rtol=1e-11)
    point = {"geom": "np.array([0, 2])", "bernoulli": "-1"}.get(name, "np.array([-1, 0])") if is_discrete else "x / 2"
    tail = f"+ stats.{name}.logsf({point}, {shapes.replace('a', '3') if name in ('t', 'beta') else shapes} {place})"
    body = f"np.sum(stats.{name}.log{density}({point}, {shapes} {place}) {tail if others else ''})"
    assert_gradient(program("x, a", body), numbers(2), 0.9, forward=False)


def test_every_distribution_with_our_own_formulas_is_compared():
    assert set(FAMILIES) - set(DISTRIBUTIONS) == {"multivariate_normal"}


def test_distributions_from_outside():
    body = "np.sum(prior.logpdf(x) + cdf(x, scale=2) + survival(x) + family.pmf(k=2, mu=x) + joint.pdf(x))"
    prior = stats.gamma(2.5, scale=np.array([1.0, 2.0]))
    names = {"prior": prior, "cdf": stats.norm.cdf, "survival": prior.sf, "family": stats.poisson}
    assert_gradient(program("x", body, joint=stats.multivariate_normal([1, 2], [[2, 1], [1, 3]]), **names), numbers(2))


def test_a_prior_chosen_at_run_time():
    priors = [stats.norm(0, 2), stats.gamma(2), stats.expon(), stats.norm(1, 3)]
    assert_gradient(program("x", "sum(priors[k].logpdf(x[k]) for k in range(len(x)))", priors=priors), numbers(4))


def test_a_point_outside_the_support_adds_no_slope():
    f = program("x, s", "np.sum(stats.lognorm.pdf(x, s) + stats.gamma.cdf(x, s) + stats.beta.pdf(x, s, 2))")
    by_x, by_s = sg.grad(f, (0, 1))(np.array([-1.0, -2.0]), 1.5)
    assert not by_x.any() and by_s == 0


# `numpy_table.py` has the plain uses.
EXPRESSIONS = [
    "stats.multivariate_normal.logpdf(a, v, np.eye(4) + a.T @ a), stats.multivariate_normal(v, v * v).pdf(a[0])",
    "distance.squareform(a @ a.T * (1 - np.eye(3))), linalg.expm(np.stack([0 * a, a / 9])[:, :, 1:])",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients(expression):
    args = numbers(3, 4), numbers(4, seed=1)
    assert_like_python(program("a, v", expression), *args, rtol=1e-10)
    total = f"sum(np.sum(np.log1p(np.square(1 + part))) for part in ({expression}))"
    assert_gradient(program("a, v", total), *args, forward=False)


@pytest.mark.parametrize(
    "expression",
    [
        "signal.convolve2d(a, k, 'same', 'wrap'), signal.correlate2d(a, k, 'valid'), signal.correlate(a, k, 'same')",
        "ndimage.convolve(a, k), ndimage.correlate(a, k, mode='nearest'), signal.correlate2d(a, k, 'same', 'symm')",
    ],
)
def test_kernels_of_odd_and_even_sizes_are_centred_as_scipy_s(expression):
    compiled = sg.jit(f := program("a, k", expression))
    for shape in ((1, 2), (3, 4), (5, 6), (2, 6)):
        assert_like_python(f, numbers(4, 5), numbers(*shape, seed=1), compiled=compiled)


def test_simpsons_rule_with_few_samples_or_equal_points():
    compiled = sg.jit(f := program("y, x", "integrate.simpson(y, x=x)"))
    for x in ([0.5], [0, 1.5], [0, 1, 1], [0, 1, 1, 3], [0, 0, 1, 2, 2], [0, 1, 2, 4, 5, 5]):
        assert_like_python(f, numbers(len(x)), np.array(x, float), compiled=compiled)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("stats.ncx2.pdf(x, 10, 2)", "cannot be compiled|have to pass"),
        ("stats.norm.rvs(x, random_state=0)", "`rvs` of this distribution"),
        ("stats.t(3).ppf(x)", "stdtrit"),
        ("optimize.brentq(np.sin, 3, 4)", "(?s)`scipy.optimize.brentq` cannot.*sg.implicit"),
        ("integrate.quad(np.sin, 0, x)", "leggauss"),
        ("special.gammasgn(x)", "(?s)`scipy.special.gammasgn`.*`gammaln`"),
        ("distance.pdist(np.eye(2), 'cosine')", "metric"),
    ],
)
def test_refusals(expression, words):
    assert_not_compiled(program("x", expression), 0.5, cause=words)


# ---- Traced from the libraries' own source


def test_formulas_are_traced_from_the_source():
    parts = [
        "optimize.rosen(x), distance.cosine(x, y), stats.entropy(x, y), stats.sem(x), np.polysub(x, y[:2])",
        "np.polynomial.polynomial.polyder(x), np.polynomial.polynomial.polyval2d(x, y, np.outer(x, y))",
        "optimize.rosen_hess(x) / 1000, np.polynomial.Chebyshev(x, domain=[0, 2])(y)",
    ]
    f = program("x, y", f"sum(np.sum(np.sin(part)) for part in ({', '.join(parts)}))")
    assert_gradient(f, numbers(4), numbers(4, seed=1), forward=False)


def test_a_library_s_constants_are_not_read_at_each_call():
    compiled, x = sg.jit(program("x", "optimize.rosen(x)")), numbers(3)
    specialisation, _ = compiled._dispatcher.find(compiled, (x,), {})
    assert not {"array_namespace", "xp_promote", "np"} & {read.name for read in specialisation.trace.globals}


def test_a_refusal_within_a_library_names_the_user_s_line_and_the_cause():
    with pytest.raises(sg.UnsupportedError, match=r"(?s)^program.*`scipy.linalg.hankel` cannot.*strides.*hankel\(x\)"):
        sg.jit(program("x", "linalg.hankel(x)"))(numbers(3))


@pytest.mark.parametrize("shape", [-0.3, 0.0])
def test_a_shape_that_scipy_treats_as_a_special_case_keeps_its_slope(shape):
    body = "d = stats.genextreme(c, scale=2)\nreturn np.sum(d.logpdf(x) + stats.vonmises.logpdf(x, 1 + c)) + d.ppf(0.9)"
    assert_gradient(program("x, c", body), numbers(3), shape, forward=False)


def test_a_traced_distribution_outside_its_support_and_range():
    f = program("x, c", "d = stats.genpareto(c, 1, c + 1)\nreturn d.logpdf(x), d.cdf(x), d.isf(x), d.support()")
    assert_like_python(f, np.array([-1, 0, 0.5, 1, 1.5, 9, np.nan]), np.array([[-2], [-0.5], [0], [np.inf]]))


def test_debug_overlooks_the_nans_that_a_distribution_drops():
    f = program("x", "np.sum(stats.pareto.pdf(x, 2.5))")
    assert_gradient(f, np.array([-1.0, 2.0]), forward=False, debug=True)


class Decay(stats.rv_continuous):
    def _pdf(self, x, rate):
        return rate * np.exp(-rate * x)


class Unnormalised(Decay):
    def logpdf(self, x, rate):
        return super().logpdf(x, rate) - np.log(rate)


def test_a_user_s_distribution_and_its_overrides():
    body = "np.sum(plain.logpdf(x, a) + own.logpdf(x, a) + own(a).logpdf(x) + frozen.pdf(x))"
    plain = Decay(a=0)
    f = program("x, a", body, plain=plain, own=Unnormalised(a=0), frozen=plain(2, scale=3))
    assert_gradient(f, numbers(3), 1.5, forward=False)
    compiled = sg.jit(g := program("x", "plain.pdf(x, 2)", plain=plain))
    for plain.a in (0.0, 1.0):
        assert_like_python(g, 0.5, compiled=compiled)


def test_a_leading_zero_that_polymul_drops_keeps_its_slope():
    f = program("p", "np.polyval(np.polymul(p, [2.0, 1.0]), 3.0)")
    np.testing.assert_allclose(sg.grad(f)(np.array([0.0, 1.0, 2.0])), [63, 21, 7])


def test_a_truncated_normal_in_either_tail():
    f = program("a, b", "np.sum(stats.truncnorm.logpdf(a + 0.25, a, b))")
    assert_gradient(f, np.array([-40.0, -1.0, 0.0, 30.0]), np.array([-39.0, 2.0, 50.0, 31.0]), forward=False)
    assert_gradient(program("s", "stats.truncnorm.logpdf(1, -1 / s, np.inf, 1, s)"), 2.0, forward=False)


def test_a_band_in_which_scipy_ignores_a_shape_is_refused_under_a_derivative():
    f = program("c", "stats.genextreme.mean(c)")
    assert_like_python(f, 0.0)
    with pytest.raises(sg.UnsupportedError, match="so close to 0"):
        sg.grad(f)(0.0)


def test_our_definitions_of_scipy_s_helpers_cover_this_release():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("scipy.stats._")]
    helpers = {x for module in modules for x in vars(module).values() if inspect.isfunction(x)}
    helpers |= {module.xpx.apply_where for module in modules if hasattr(vars(module).get("xpx"), "apply_where")}
    ours = {x: sources._REPLACED[x.__qualname__] for x in helpers if x.__qualname__ in sources._REPLACED}
    assert ours and [x for x, own in ours.items() if not sources._covers(own, x)] == []
