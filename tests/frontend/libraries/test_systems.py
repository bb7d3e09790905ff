"""LU, banded systems and Cholesky's derivatives, against SciPy and its finite differences."""

import re

import numpy as np
import pytest
import scipy.linalg
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
A, B = numbers(4, 4) + 3 * np.eye(4), numbers(4, 2, seed=1)
SHUFFLED = A[[2, 0, 3, 1]]


def function(body):
    return program("a, b", body, la=np.linalg, sl=scipy.linalg)


def bands(rows, n, diagonal=None):
    """Bands that need exchanges of rows, or with a `diagonal` those of a positive definite matrix."""
    ab = numbers(rows, n, seed=rows) * np.arange(1, rows + 1)[:, None]
    if diagonal is not None:
        ab[diagonal] += 2 * rows**2
    return ab


def takes_stacks():
    try:
        scipy.linalg.cholesky(np.ones((1, 1, 1)))
    except ValueError:
        return False
    return True


CASES = {
    "sl.lu_factor(a)[0]": (SHUFFLED, B),
    "sl.lu_factor(a[:, :2])[0].T * sl.lu_factor(a[:2])[0]": (SHUFFLED, B),
    "sl.lu(a, permute_l=True)[0] * sl.lu(a)[2]": (SHUFFLED, B),
    "sl.lu_solve(sl.lu_factor(a), b) * sl.lu_solve(sl.lu_factor(a), b[:, 0], trans=1)[:, None]": (SHUFFLED, B),
    "sl.lu_solve((a, [2, 1, 3, 3]), b) * sl.lu_solve((a, [2, 1, 3, 3]), b, trans=1)": (A, B),
    "sl.solve(a, b, assume_a='pos') * sl.solve(a, b, lower=True, assume_a='pos')": (A, B),
    "sl.solve_banded((2, 1), a, b)": (bands(4, 4), B),
    "sl.solve_banded((1, 1), a, b[:, 0])": (bands(3, 4), B),
    "sl.solveh_banded(a, b)": (bands(3, 4, -1), B),
    "sl.solveh_banded(a, b, lower=True)": (bands(2, 4, 0), B),
    "sl.cholesky_banded(a)": (bands(3, 4, -1), B),
    "sl.cho_solve_banded((sl.cholesky_banded(a, lower=True), True), b)": (bands(3, 4, 0), B),
}


def assert_two_orders(f, a, b, **options):
    along, slopes = (numbers(*a.shape, seed=2), numbers(*b.shape, seed=3)), sg.grad(f, (0, 1), **options)
    assert_gradient(f, a, b, **options)

    def directional(a, b):
        by_a, by_b = slopes(a, b)
        return np.sum(by_a * along[0]) + np.sum(by_b * along[1])

    def slope(a, b):
        return sg.jvp(f, (a, b), along)[1]

    ahead, behind = (slopes(a + step * along[0], b + step * along[1]) for step in (1e-6, -1e-6))
    for found in (
        sg.jvp(slopes, (a, b), along, **options)[1],
        sg.grad(directional, (0, 1), **options)(a, b),
        sg.grad(slope, (0, 1), **options)(a, b),
    ):
        for k in range(2):
            np.testing.assert_allclose(found[k], (ahead[k] - behind[k]) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.sweep
@pytest.mark.parametrize("expression", CASES)
def test_two_orders_of_derivatives(expression):
    assert_two_orders(function(f"np.sin({expression}).sum()"), *CASES[expression])


@pytest.mark.sweep
@pytest.mark.compiled
@pytest.mark.parametrize(
    ("expression", "a"),
    [
        ("sl.lu_factor(a)[0]", SHUFFLED),
        ("sl.solve(a, b, assume_a='pos') + la.cholesky(a) @ b", numbers(40, 40) / 10 + 3 * np.eye(40)),
        ("sl.solve_banded((len(a) - 2, 1), a, b)", bands(3, 9)),
        ("sl.solveh_banded(a, b, lower=True)", bands(2, 9, 0)),
        ("sl.cho_solve_banded((sl.cholesky_banded(a, lower=True), True), b)", bands(3, 9, 0)),
    ],
)
def test_every_routine_compiles(backend, expression, a):
    f, b, along = function(f"np.sum(({expression}) ** 2)"), numbers(a.shape[1], 2), numbers(*a.shape, seed=1)
    gradient, curvature = sg.jvp(sg.grad(f), (a, b), (along, None))
    ahead, here, behind = (f(a + step * along, b) for step in (1e-5, 0, -1e-5))
    assert np.vdot(gradient, along) == pytest.approx((ahead - behind) / 2e-5, rel=1e-6)
    assert np.vdot(curvature, along) == pytest.approx((ahead - 2 * here + behind) / 1e-10, rel=1e-3)


def test_factors_are_scipy_s_at_any_shape_and_rank():
    f = function("list(sl.lu_factor(a)), sl.lu(a), sl.lu(a, True), sl.lu(a, p_indices=True)")
    compiled = sg.jit(f)
    for a in SHUFFLED, SHUFFLED[:2], SHUFFLED[:, :3], np.ones((3, 3)), np.eye(3, k=1), np.zeros((0, 0)), A * np.inf:
        assert_like_python(f, a.copy(), B, compiled=compiled)


def test_a_solve_reads_the_factors_and_pivots_as_they_now_are():
    f = function(
        """
        lu, pivots = sl.lu_factor(a)
        pivots[0] = 1
        x = sl.lu_solve((lu, pivots), b) + sl.lu_solve((lu, pivots), b, 1)
        for _ in range(2):
            x = sl.lu_solve((lu, pivots), x)
            lu[1, 2] *= 2
        return np.sin(x).sum()
        """
    )
    assert_gradient(f, SHUFFLED, B, forward=False)


@pytest.mark.parametrize(
    "solution",
    [
        "la.solve(a + b[0, 0], b)",
        "sl.solve(a + b[0, 0], b, assume_a='pos')",
        "sl.lu_solve(sl.lu_factor(a + b[0, 0]), b)",
        "sl.solve_banded((2, 1), a + b[0, 0], b)",
    ],
)
def test_an_adjoint_in_a_loop_reuses_the_factors_and_meets_no_tie(solution):
    f = function(f"for _ in range(len(a)):\n    b = {solution}\nreturn b.sum()")
    source = sg.grad(f).inspect(A, B).source
    assert len(re.findall(r"(lu|cholesky)_into\(", source)) == 1
    assert "ties" not in source


def test_pivots_out_of_range_are_an_error():
    with pytest.raises(ValueError, match="pivot"):
        sg.jit(function("sl.lu_solve((a, [0, 1, 2, 4]), b)"))(A, B)


def test_smooth_functions_of_singular_factors():
    weights = numbers(3, 3)
    f = program("a", "pl, u = sl.lu(a, permute_l=True)\nreturn np.sum(np.sin(pl @ u) * w)", sl=scipy.linalg, w=weights)
    slope = sg.grad(f)
    for a in np.array([[1.0, 2, 3], [2, 4, 6], [1, 0.5, -1]]), np.ones((3, 3)), np.eye(3, k=1):
        np.testing.assert_allclose(slope(a), np.cos(a) * weights, rtol=1e-6)


def test_banded_solutions_and_errors_are_scipy_s():
    f = program("lower, upper, ab, b", "sl.solve_banded((lower, upper), ab, b, check_finite=False)", sl=scipy.linalg)
    compiled, unused_corner = sg.jit(f), bands(4, 4)
    unused_corner[0, 0] = unused_corner[3, 2:] = np.nan
    for lower, upper, ab in [
        *((lower, upper, bands(lower + upper + 1, 4)) for lower, upper in [(1, 1), (0, 0), (0, 2), (3, 0), (5, 4)]),
        *((2, 1, ab) for ab in (unused_corner, np.zeros((4, 4)), bands(3, 4), bands(4, 5), bands(4, 1), A[:, :0])),
        (1, 1, np.zeros((3, 4))),
        (1, 1, np.zeros((3, 1))),
    ]:
        assert_like_python(f, lower, upper, ab.copy(), B[: ab.shape[1]], compiled=compiled, rtol=1e-11)


def test_definite_banded_solutions_and_errors_are_scipy_s():
    factored = "c = sl.cholesky_banded(ab, lower=lower)\nreturn c, sl.cho_solve_banded((c, lower), b)"
    for body in factored, "sl.solveh_banded(ab, b, lower=lower)":
        f = program("lower, ab, b", body, sl=scipy.linalg)
        compiled = sg.jit(f)
        for lower in True, False:
            for rows, n in (1, 4), (2, 4), (3, 4), (6, 4), (3, 5):
                for sign in 1, -1:
                    assert_like_python(f, lower, sign * bands(rows, n, lower - 1), B, compiled=compiled)


STACKED = [
    "sl.solve(a, b), sl.solve(a, b[0, 0, :, 0], assume_a='pos'), sl.inv(a), sl.det(a), sl.cholesky(a)",
    "sl.solve_triangular(a, b, unit_diagonal=True), sl.cho_solve((sl.cho_factor(a)[0], False), b)",
    "list(sl.lu_factor(a)), sl.lu_solve(sl.lu_factor(a), b), sl.lu(a[..., :3]), sl.lu(a, True)",
    "sl.solve_banded((1, 2), a, b), sl.solveh_banded(a[:, :1], b), sl.cholesky_banded(a[:, :1])",
]


@pytest.mark.skipif(not takes_stacks(), reason="this SciPy takes no stacks")
@pytest.mark.parametrize("expression", STACKED)
@pytest.mark.parametrize("dtype", [float, pytest.param(np.float32, marks=pytest.mark.sweep)])
def test_stacks_broadcast_as_in_scipy(expression, dtype):
    a, b = np.stack([A, A.T + 1]).astype(dtype), numbers(3, 1, 4, 2).astype(dtype)
    assert_like_python(function(expression), a, b, rtol=1e4 * np.finfo(dtype).eps)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["diagonal", "tridiagonal", "banded", "upper triangular", "lower triangular", "her"])
def test_a_solve_reads_only_what_it_is_told_to_assume(kind):
    assert_like_python(function(f"sl.solve(a, b, assume_a={kind!r})"), A, B)


def test_cholesky_s_derivatives_by_blocks():
    a, weights, along = numbers(70, 70) / 10 + 3 * np.eye(70), numbers(70, 70, seed=1), numbers(70, 70, seed=2)
    f = function("np.sum(la.cholesky(a) * b)")
    wanted = (np.linalg.cholesky(a + 1e-6 * along) - np.linalg.cholesky(a - 1e-6 * along)) / 2e-6
    np.testing.assert_allclose(sg.jvp(np.linalg.cholesky, (a,), (along,))[1], wanted, atol=1e-8)
    assert np.vdot(sg.grad(f)(a, weights), along) == pytest.approx(np.vdot(wanted, weights), rel=1e-8)
