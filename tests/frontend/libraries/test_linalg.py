"""Linear algebra, against NumPy and SciPy and their finite differences."""

import numpy as np
import pytest
import scipy.linalg
from support.oracles import assert_gradient, assert_like_python, differences, numbers, program

import satgrad as sg

A = numbers(3, 3) + 2 * np.eye(3)  # Not symmetric, but either triangle stands for a positive definite matrix.
B = numbers(3, 2, seed=1)
SINGULAR = np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.5, -1.0]])

EXPRESSIONS = [
    "a @ b",
    "b.T @ a.T @ a",
    "la.solve(a, b)",
    "la.solve(a.T[::-1], b[:, 0])",
    "la.inv(a.T) @ b",
    "la.det(a[::-1]) * b",
    "la.slogdet(-a).logabsdet * la.slogdet(-a)[0] * b",
    "la.cholesky(a) @ b",
    "la.cholesky(a, upper=True) @ b",
    "la.eigvalsh(a, 'U') * b[:, 0]",
    "la.eigh(a).eigenvectors @ b * la.eigh(a)[0][:2]",
    "sl.solve_triangular(a, b)",
    "sl.solve_triangular(a, b[:, 1], lower=True, trans='T', unit_diagonal=True)",
    "sl.cho_solve(sl.cho_factor(a), b)",
    "sl.cho_solve(sl.cho_factor(a, lower=True), b[:, 0])",
]


def function(body):
    return program("a, b", body, la=np.linalg, sl=scipy.linalg)


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.sweep
def test_values_and_two_orders_of_derivatives(expression):
    f = function(f"np.sin({expression}).sum()")
    assert_gradient(f, A, B)
    along, slopes = (numbers(3, 3, seed=2), numbers(3, 2, seed=3)), sg.grad(f, (0, 1))

    def slope(a, b):
        return sg.jvp(f, (a, b), along)[1]

    def directional(a, b):
        by_a, by_b = slopes(a, b)
        return np.sum(by_a * along[0]) + np.sum(by_b * along[1])

    wanted = differences(sg.jit(slope), (A, B), 0)
    np.testing.assert_allclose(sg.jvp(slopes, (A, B), along)[1][0], wanted, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(sg.grad(directional)(A, B), wanted, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "expression",
    [
        "la.solve(a * b[:, 0, None, None], b)",
        "la.solve(a, b * b[:, :1, None])",
        "la.inv(a * b[:, 0, None, None])",
        "la.det(a * b[:, :, None, None])",
        "la.eigh(a * b[:, 0, None, None])[0]",
        "la.matrix_power(a, -3) + la.matrix_power(a / 4, 5)",
        "la.multi_dot([a, b, b.T])",
        "sl.solve(a, b) + sl.solve(a, b, assume_a='pos') + sl.inv(a) @ sl.cholesky(a) @ b * sl.det(a)",
    ],
)
def test_stacks_and_compositions(expression):
    assert_gradient(function(f"np.sin({expression}).sum()"), A, B, forward=False)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_awkward_matrices_give_what_numpy_gives(expression):
    f = function(expression)
    compiled = sg.jit(f)
    for a, b in [(-A, B), (np.zeros((3, 3)), B), (B, B), (A, B[:2]), (np.zeros((0, 0)), B[:0])]:
        assert_like_python(f, a, b, compiled=compiled, rtol=1e-11)


def test_failures_are_numpy_s():
    for name in ("inv", "cholesky"):
        with pytest.raises(np.linalg.LinAlgError):
            sg.grad(function(f"la.{name}(a).sum()"))(SINGULAR, B)
    with pytest.raises(ValueError, match="infs or NaNs"):
        sg.jit(function("sl.solve_triangular(a, b)"))(A, B * np.inf)


@pytest.mark.parametrize("a", [SINGULAR, np.ones((3, 3)), np.eye(3, k=1), np.zeros((1, 1)), A])
def test_det_has_two_derivatives_even_where_singular(a):
    along, slope = numbers(*a.shape), sg.grad(np.linalg.det)
    np.testing.assert_allclose(slope(a), differences(np.linalg.det, (a,), 0), atol=1e-8)
    wanted = (slope(a + 1e-3 * along) - slope(a - 1e-3 * along)) / 2e-3  # Exact: cofactors are quadratic.
    np.testing.assert_allclose(sg.jvp(slope, (a,), (along,))[1], wanted, atol=1e-9)


def test_a_singular_matrix_has_cofactors_whose_squares_overflow():
    np.testing.assert_allclose(sg.grad(np.linalg.det)(np.diag([1e200, 0.0])), np.diag([0.0, 1e200]))


@pytest.mark.parametrize("body", ["la.det(a + t * b)", "la.eigh(a + t * b)[1][0, 2] ** 2"])
def test_third_derivatives(body):
    f = program("t", body, la=np.linalg, a=A, b=numbers(3, 3, seed=4))
    second = sg.grad(sg.grad(f))
    wanted = differences(second, (0.3,), 0)
    assert sg.grad(second)(0.3) == pytest.approx(wanted, rel=1e-6)
    assert sg.jvp(second, (0.3,), (1.0,))[1] == pytest.approx(wanted, rel=1e-6)


def test_equal_eigenvalues_do_not_spoil_the_others():
    f = function("la.eigh(a)[0].sum() + (b[:, 0] @ la.eigh(a)[1][:, 2]) ** 2")
    assert_gradient(f, np.diag([1.0, 1.0, 3.0]), B)


def test_unselected_rows_of_a_product_contribute_nothing():
    data = numbers(20, 3)
    data[4] = np.nan
    slope = sg.grad(function("np.where(np.isnan(b @ a), 0.0, b @ a).sum()"))(A, data)
    np.testing.assert_allclose(slope, np.nansum(data, axis=0)[:, None] * np.ones(3))


def test_products_and_solves_can_be_transposed():
    (found,) = sg.linear_transpose(lambda b: np.linalg.solve(A, A.T @ b), B)(B)
    np.testing.assert_allclose(found, A @ np.linalg.solve(A.T, B))
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.linear_transpose(lambda a: np.linalg.solve(a, B), A)


def kalman(transition, observations):
    mean, covariance, total = np.zeros(3), np.eye(3), 0.0
    for seen in observations:
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + np.eye(3)
        spread = covariance + np.eye(3)
        weighted = np.linalg.solve(spread, seen - mean)
        total += (seen - mean) @ weighted + np.linalg.slogdet(spread)[1]
        mean = mean + covariance @ weighted
        covariance = covariance - covariance @ np.linalg.solve(spread, covariance)
    return total


@pytest.mark.compiled
@pytest.mark.direct
def test_a_filter_allocates_nothing_per_step():
    transition, slope, counts = A / 6, sg.grad(kalman), []
    np.testing.assert_allclose(slope(transition, B.T.copy()), differences(kalman, (transition, B.T), 0), rtol=1e-6)
    slope(transition, numbers(100, 3))
    for steps in (10, 100):
        slope(transition, observed := numbers(steps, 3))
        counts.append(slope._specialised(transition, observed)[0].first.allocations)
    assert 0 < counts[0] == counts[1]


@pytest.mark.compiled
@pytest.mark.sweep
def test_every_routine_compiles():
    f = function(
        "(la.inv(a) + la.eigh(a)[1] * la.eigvalsh(a) + sl.cho_solve(sl.cho_factor(a), a @ a)).sum() * la.det(a)"
    )
    a, along = numbers(7, 7) / 7 + np.diag(np.arange(1.0, 8.0)), numbers(7, 7)
    gradient, curvature = sg.jvp(sg.grad(f), (a, B), (along, None))
    np.testing.assert_allclose(gradient, differences(f, (a, B), 0), rtol=1e-5, atol=1e-3)
    wanted = (f(a + 1e-4 * along, B) - 2 * f(a, B) + f(a - 1e-4 * along, B)) / 1e-8
    assert np.vdot(curvature, along) == pytest.approx(wanted, rel=1e-4)


def test_eliminations_that_exchange_rows():
    banded = function("sl.solve_banded((2, 1), a, b)")
    assert_like_python(banded, numbers(4, 7) * [[1], [0.1], [1], [2]], numbers(7, 2), rtol=1e-9)
    assert_like_python(banded, np.zeros((4, 7)), numbers(7, 2))
    assert_like_python(function("sl.lu_solve(sl.lu_factor(a), b, trans=1)"), A[[1, 2, 0]], B)
    assert_like_python(function("sl.solve(a, b, lower=True, assume_a='sym')"), A, B)


def test_qr_keeps_its_slopes_at_a_triangular_matrix():
    f = program("a", "q, r = np.linalg.qr(a)\nreturn np.sum(q**2 * w + np.sin(r**2))", w=A)
    assert_like_python(program("a", "np.linalg.qr(a, 'complete')"), np.triu(A))
    assert_gradient(f, np.triu(A), forward=False)


def test_singular_values_and_vectors_near_a_lower_rank():
    u, _, vt = np.linalg.svd(numbers(5, 4), full_matrices=False)
    a = u * [1, 0.5, 2e-12, 1e-12] @ vt
    decomposed = sg.jit(lambda a: np.linalg.svd(a))
    u, s, vt = decomposed(a)
    for found, wanted in ((u[:, :4] * s @ vt, a), (u.T @ u, np.eye(5)), (vt @ vt.T, np.eye(4))):
        np.testing.assert_allclose(found, wanted, atol=1e-14)
    lower = np.column_stack([np.zeros(3), B[:, 0]])
    assert_gradient(lambda a: np.linalg.norm(a, 2), lower, forward=False)


UNFIT = {
    "singular": (np.zeros((3, 3)), B),
    "not_finite": (np.where(np.eye(3), A, np.nan), B),
    "wide": (numbers(2, 4), B),
    "tall": (numbers(4, 2), B),
    "too_small": (A[:2, :2], B),
}
GUARDS = ["if b[0, 0] > 100", "for i in range(int(b[0, 0] > 100))"]


def guarded(guard, expression):
    """Its guard fails, so it is the sum of the cubes of `b` and of the diagonal of `a`."""
    lines = ["r = np.sum(np.diag(a.T) ** 3) + np.sum(b**3)", f"{guard}:", f"    r += np.sin({expression}).sum()"]
    return function("\n".join([*lines, "return r"]))


def on_diagonal(a):
    return np.where(np.eye(*a.shape), a, 0.0)


def assert_guard_holds(f, a, b):
    by_a, by_b = sg.grad(f, (0, 1))(a, b)
    np.testing.assert_allclose(by_a, on_diagonal(3 * a**2))
    np.testing.assert_allclose(by_b, 3 * b**2)


@pytest.mark.sweep
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_operation_that_is_not_reached_adds_nothing_to_any_derivative(expression):
    f = guarded(GUARDS[EXPRESSIONS.index(expression) % 2], expression)
    slopes = sg.grad(f, (0, 1))
    twice = sg.grad(lambda a, b: sum(part.sum() for part in slopes(a, b)), (0, 1))
    ahead = sg.jit(lambda a, b: sg.jvp(slopes, (a, b), (np.ones_like(a), np.ones_like(b)))[1])
    for a, b in UNFIT.values():
        with np.errstate(all="ignore"):
            assert_guard_holds(f, a, b)
            for by_a, by_b in twice(a, b), ahead(a, b):
                np.testing.assert_allclose(by_a, on_diagonal(6 * a))
                np.testing.assert_allclose(by_b, 6 * b)


@pytest.mark.compiled
def test_operations_that_are_not_reached_add_nothing_in_machine_code():
    f = guarded(GUARDS[0], "la.solve(a, b) + la.cholesky(a.T) @ b + a.T @ b + la.det(a)")
    for a, b in UNFIT.values():
        assert_guard_holds(f, a, b)


@pytest.mark.parametrize("expression", ["a.T @ b", "la.solve(a, b)", "la.cholesky(a)"])
def test_an_operation_that_is_not_reached_adds_nothing_to_a_hessian(expression):
    hessian = sg.hessian(guarded(GUARDS[1], expression))
    for a, b in UNFIT.values():
        with np.errstate(all="ignore"):
            wanted = np.diag(on_diagonal(6 * a).ravel())
            np.testing.assert_allclose(hessian(a, b).reshape(a.size, a.size), wanted)


def test_a_product_of_unfit_shapes_leaves_the_other_shares_whole():
    f = function("r = (a.T @ a).sum()\nif len(a) == len(b):\n    r += (a.T @ b).sum()\nreturn r")
    for a in A, numbers(4, 3), numbers(2, 3):
        assert_gradient(f, a, B)


def test_a_product_of_a_matrix_that_is_an_alias_only_on_the_first_iteration():
    f = function("w = a.T\nfor i in range(0, len(a), 2):\n    w.T[i] = 1.0\n    w = w @ w\nreturn w[-1, 0] * b[0, 0]")
    assert_gradient(f, A, B)


@pytest.mark.parametrize("size", [3, 35])
@pytest.mark.parametrize("expression", ["la.eigvalsh(a)", "la.eigh(a)[1]", "la.svdvals(a)"])
def test_a_nan_does_not_leave_other_eigenvalues_that_look_right(expression, size):
    a = numbers(size, size) + 2 * size * np.eye(size)
    a[0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        sg.jit(function(expression))(a, B)
