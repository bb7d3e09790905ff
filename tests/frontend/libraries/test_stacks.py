"""Stacks of matrices that are long enough for small ones to be computed side by side, against NumPy."""

import numpy as np
import pytest
from support.oracles import assert_like_python, numbers, program

import satgrad as sg

COUNT = 19  # Two full blocks, and some left over.
ON_SQUARES = [
    "a @ b",
    "a.mT @ b * (a @ a.mT @ b)",
    "la.solve(a, b) * la.solve(a.mT, b)",
    "la.inv(a) * la.inv(a.mT)",
    "la.det(a) * la.det(a.mT)",
    "la.slogdet(a)[0] * la.slogdet(a)[1]",
    "la.cholesky(a @ a.mT) * la.cholesky(a.mT @ a, upper=True).mT",
]


def function(body):
    return program("a, b", body, la=np.linalg)


def shuffled(*shape):
    """Well-conditioned matrices, whose rows each need their own exchanges."""
    rng, n = np.random.default_rng(0), shape[-1]
    a = rng.uniform(-1, 1, shape) + 2 * n**0.5 * np.eye(n)
    return np.take_along_axis(a, rng.random(shape[:-1]).argsort(-1)[..., None], -2)


def total_of(expressions):
    return function(" + ".join(f"np.sum(np.sin(0.1 * np.tanh(0.1 * ({x}))))" for x in expressions))


def assert_slopes(f, slopes, a, b):
    """The gradient, along one direction."""
    da, db = (np.random.default_rng(1).normal(size=x.shape) for x in (a, b))
    ahead, behind = (f(a + step * da, b + step * db) for step in (1e-6, -1e-6))
    by_a, by_b = slopes(a, b)
    assert np.sum(by_a * da) + np.sum(by_b * db) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-8)


def assert_every_size(**options):
    f, total = function(", ".join(ON_SQUARES)), total_of(ON_SQUARES)
    values, slopes = sg.jit(f, **options), sg.grad(total, (0, 1), **options)
    for n, k in (3, 3), (2, 2), (0, 2), (1, 1), (2, 0), (2, 5), (4, 1), (8, 8), (3, 9), (9, 2):
        for count in COUNT, 0, 1:
            a, b = shuffled(count, n, n), numbers(count, n, k)
            assert_like_python(f, a, b, compiled=values, rtol=1e-9)
            assert_slopes(total, slopes, a, b)


def test_values_and_gradients_side_by_side():
    total = total_of(["la.solve(a, a.mT @ b) * la.det(a)[:, None, None]", "la.cholesky(a @ a.mT)"])
    assert_slopes(total, sg.grad(total, (0, 1)), shuffled(COUNT, 3, 3), numbers(COUNT, 3, 2))


@pytest.mark.sweep
def test_values_and_gradients_at_every_size():
    assert_every_size()


@pytest.mark.compiled
@pytest.mark.sweep
def test_values_and_gradients_in_machine_code(backend):
    assert_every_size(backend=backend)


@pytest.mark.sweep
@pytest.mark.parametrize("expression", ON_SQUARES)
def test_second_derivatives(expression):
    slopes, a, b = sg.grad(total_of([expression]), (0, 1)), shuffled(9, 3, 3), numbers(9, 3, 2)
    along = numbers(*a.shape, seed=2), numbers(*b.shape, seed=3)

    def directional(a, b):
        by_a, by_b = slopes(a, b)
        return np.sum(by_a * along[0]) + np.sum(by_b * along[1])

    assert_slopes(directional, sg.grad(directional, (0, 1)), a, b)
    assert_slopes(directional, lambda a, b: sg.jvp(slopes, (a, b), along)[1], a, b)


@pytest.mark.sweep
def test_stacks_broadcast_and_nest():
    expressions = ["a @ b", "a.mT @ b", "la.solve(a, b)", "la.solve(a, b[0, 0, :, 0])", "la.det(a)"]
    f, total = function(", ".join(expressions)), total_of(expressions)
    values, slopes = sg.jit(f), sg.grad(total, (0, 1))
    for first, second in ((5, 2), (5, 2)), ((1, 2), (5, 1)), ((5, 2), (1, 1)), ((0, 2), (1, 2)):
        a, b = shuffled(*first, 3, 3), numbers(*second, 3, 2)
        assert_like_python(f, a, b, compiled=values, rtol=1e-9)
        assert_slopes(total, slopes, a, b)
    assert_like_python(f, shuffled(5, 2, 3, 3), numbers(4, 2, 3, 2), compiled=values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "expression", ["la.solve(a, b), la.inv(a)", "a @ b, la.det(a), la.slogdet(a)", "la.cholesky(a)"]
)
def test_one_awkward_matrix_gives_what_numpy_gives(expression):
    f, good = function(expression), np.array([[4.0, 1, 2], [1, 5, 1], [2, 1, 6]])
    compiled, ramp = sg.jit(f), np.arange(1.0, 10).reshape(3, 3)
    edited = [np.where(ramp == place, x, good) for place in (1, 4, 9) for x in (np.nan, np.inf)]
    for awkward in 0 * good, np.ones((3, 3)), ramp, -good, 1e-200 * good, 1e200 * good, *edited:
        a = np.tile(good, (9, 1, 1))
        a[5] = awkward
        assert_like_python(f, a, numbers(9, 3, 2), compiled=compiled, rtol=1e-9)


def test_matrices_that_are_not_used_get_no_slope():
    a, b = shuffled(COUNT, 3, 3), numbers(COUNT, 3, 3)
    slopes = sg.grad(function("np.sum((a @ b)[1:]) + np.sum(la.solve(a, b)[1:]) + np.sum(la.det(a)[1:])"), (0, 1))
    wanted = slopes(a, b)
    a[0, 0, 0] = b[0, 1, 1] = np.inf
    for found, expected in zip(slopes(a, b), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.sweep
def test_a_chain_of_products_in_float32():
    f = function("for step in a:\n    b = step @ b\nreturn np.sum(b * b)")
    a, b = numbers(2, COUNT, 3, 3), numbers(COUNT, 3, 2)
    slopes = sg.grad(f, (0, 1))
    found = slopes(a.astype(np.float32), b.astype(np.float32))
    assert_slopes(f, slopes, a, b)
    for single, double in zip(found, slopes(a, b), strict=True):
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, double, rtol=1e-5)


@pytest.mark.sweep
def test_a_sparse_jacobian_keeps_the_matrices_apart():
    f, a = program("a", "np.linalg.inv(a) @ a.mT * np.linalg.det(a)[:, None, None]"), shuffled(9, 2, 2)
    found = sg.sparse_jacobian(f)(a)
    assert found.nnz == 9 * 4 * 4
    np.testing.assert_allclose(found.toarray(), sg.jacobian(f)(a).reshape(36, 36), atol=1e-12)
