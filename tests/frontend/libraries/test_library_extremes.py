"""NumPy's and SciPy's functions at extreme scales, with their rarer keywords, and at zeros and ties."""

import numpy as np
import pytest
import scipy.linalg
from scipy import ndimage, signal, special
from scipy.spatial import distance
from support.oracles import assert_like_python, differences, numbers, program
from support.releases import skip_if_unmended

import satgrad as sg

MODULES = {"sl": scipy.linalg, "ndimage": ndimage, "signal": signal, "special": special, "distance": distance}
MASKED = np.array([[1.0, np.nan, 2.0], [0.5, 3.0, -1.0], [2.0, 1.0, 4.0]])


@pytest.mark.parametrize(
    ("expression", "a"),
    [
        ("np.gradient(a[0], np.cumsum(a[1]), edge_order=2)", numbers(2, 5) * 1e-120),
        ("np.gradient(a[0], 1e200, edge_order=2), np.linalg.matrix_power(a * np.inf, 3)", numbers(3, 3)),
        ("np.interp(np.arange(7) / 2, a[0], a[1])", np.array([[-np.inf, 1, 2, 3], [1, 2, np.inf, np.inf]])),
        ("ndimage.correlate(a, np.array([[1e-17, 1.0, 0.0]])), ndimage.convolve(np.eye(3), a * 1e-15)", MASKED),
    ],
)
def test_extreme_values(expression, a):
    assert_like_python(program("a", expression, **MODULES), a)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "expression",
    [
        "np.cov(q, aweights=x), np.cov(q, None, False, True, fweights=[1, 2, 3], aweights=x)",
        "np.var(q, 0, mean=x[None], correction=1), np.std(x, correction=0.5), np.median(q.copy(), 0, None, True)",
        "np.nansum(a, 0, initial=2, where=x > 0.6), np.nanprod(a, where=x > 0.6), np.nanstd(a, where=x > 0.6)",
        "np.nanmean(a, where=x > 0.6), np.isin(x, x[:2], True, True), np.intersect1d(x, x[:2], True)",
        "np.polyfit(x, q, 1, 1e-9, w=x), np.polyint(x, 2, k=3), np.polyint(x, 2, x)",
        "np.linalg.pinv(q, hermitian=True, rtol=1e-9), sl.solve(q, x, transposed=True)",
        "sl.cho_factor(q + 9 * np.eye(3)), sl.eigvalsh(q.copy(), overwrite_a=True)",
        "signal.correlate(x, x, method='direct'), ndimage.gaussian_filter1d(q, 2.0, radius=1)",
        "distance.squareform(q, checks=False)",
        "special.comb(np.arange(3)[:, None], np.arange(3), repetition=True)",
    ],
)
def test_keywords(expression):
    skip_if_unmended(expression)
    assert_like_python(program("a, q, x", expression, **MODULES), MASKED, numbers(3, 3), numbers(3), rtol=1e-9)


@pytest.mark.parametrize("last", [6.0, 9.0])
def test_interp_at_a_repeated_last_knot(last):
    f = program("x, y", "np.interp(x, np.array([0.0, 1.0, 2.0, 2.0]), y)")
    value, (by_x, by_y) = sg.value_and_grad(f, (0, 1))(2.0, np.array([1.0, 4.0, 6.0, last]))
    assert (value, by_x, by_y.tolist()) == (last, 2.0, [0, 0, 0, 1])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("np.prod(x) + np.sum(np.cumprod(x)) + np.nanprod(x[1:])", [0, 2, 0, 3]),
        ("special.logsumexp(x[:2], b=x[2:]) + special.logsumexp(x[[0, 3]])", [0, 1, 2, 0]),
        ("special.softmax(x)[1] + special.log_softmax(x)[0] + np.logaddexp(x[0], x[1])", [0, 0, 0, 0]),
        ("special.xlogy(x[0], x[1]) + special.xlog1py(x[2], x[3])", [0, 2, 0, 0]),
        ("np.linalg.det(np.outer(x[:3], x[1:]) + np.diag(x[:3]))", [0, 0, 1, 1]),
        ("sl.expm(x.reshape(2, 2))[0] @ np.array([1.0, 2.0])", [0, 0, 0, 0]),
        (
            "np.linalg.matrix_power(x.reshape(2, 2), 2)[0].sum() + np.polyval(x, x[0]) + np.vander(x).sum()",
            [0, 0, 0, 0],
        ),
        ("np.corrcoef(x, np.array([0.1, 0.2, 0.3, 0.7]))[0, 1]", [0.3, 0.6, 0.9, 2.1]),
        ("np.sum(ndimage.convolve(np.arange(5.0), x) ** 2) + ndimage.correlate(np.arange(5.0), x)[0]", [0, 0, 0, 0]),
        (
            "sl.solve_banded((1, 0), x.reshape(2, 2), np.ones(2))[1] + sl.lu_factor(x.reshape(2, 2))[0][1, 1]",
            [1, 2, 0, 1],
        ),
    ],
)
def test_smooth_functions_at_zeros_and_ties(expression, x):
    skip_if_unmended(expression)
    f, x = program("x", expression, **MODULES), np.array(x, float)
    np.testing.assert_allclose(sg.grad(f)(x), differences(f, (x,), 0), atol=1e-7)
    rows = [differences(lambda x, k=k: differences(f, (x,), 0, 1e-4)[k], (x,), 0, 1e-4) for k in range(len(x))]
    np.testing.assert_allclose(sg.hessian(f)(x), rows, atol=1e-5)


@pytest.mark.parametrize("n", [0, 1, 2])
def test_a_result_is_its_argument_only_where_numpys_is(n):
    def f(x, n):
        m = x * x
        np.linalg.matrix_power(m, n)[0, 0] = 5.0
        np.roll(m, (), ())[1, 1] = 7.0
        return m.sum()

    x = numbers(2, 2)
    value, gradient = sg.value_and_grad(f)(x, n)
    assert value == pytest.approx(f(x, n))
    np.testing.assert_allclose(gradient, 2 * x * [[n != 1, 1], [1, 1]])


def test_a_histogram_with_even_bins_counts_numbers_on_and_beside_their_edges():
    f = program("a, n", "np.histogram(a, n, (0.1, 0.8), weights=np.arange(len(a)) + 0.5)[0]")
    for n in 1, 7, 49:
        edges = np.linspace(0.1, 0.8, n + 1)
        a = np.r_[edges, np.nextafter(edges, 1), np.nextafter(edges, 0), -1e300, np.inf, -np.inf, np.nan]
        assert_like_python(f, a, n)
    f = program("a", "np.histogram(a, 3)[0]")
    for a in np.arange(10), np.ones(2), np.zeros(0):
        assert_like_python(f, a)
