"""Eigenvalue and singular value decompositions and `expm`: LAPACK's signs, tied values, and extreme scales."""

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
from support.oracles import assert_gradient, assert_like_python, differences, numbers, program

import satgrad as sg
from satgrad.runtime.library import linalg

SWEEP = pytest.mark.sweep
WEIGHTS = np.sin(1.0 + np.arange(36.0) ** 2).reshape(6, 6)
ROTATION = np.linalg.qr(WEIGHTS[:3, :3])[0]
TIED = ROTATION * [0.5, 0.5, 2.0] @ ROTATION.T  # Its eigenvalues differ in the last bits, or not at all.


def function(body, parameters="a"):
    return program(parameters, body, la=np.linalg, sl=scipy.linalg, w=WEIGHTS)


def test_vectors_have_the_signs_of_numpy_and_scipy():
    f = function("la.eigh(a, 'U')[1], sl.eigh(a)[1], sl.eigh(a, lower=False)[1], sl.eigh(a, b, lower=False)[1]", "a, b")
    compiled, random = sg.jit(f), np.random.default_rng(0)
    for n in (1, 2, 3, 4, 7):
        assert_like_python(f, random.normal(size=(n, n)), np.eye(n) + 0.5, compiled=compiled, rtol=1e-9)
    compiled = sg.jit(f := function("la.svd(a)"))
    for shape in ((3, 3), (5, 2), (2, 5), (8, 6), (6, 8), (0, 2)):
        assert_like_python(f, random.normal(size=shape), compiled=compiled, rtol=1e-9)


@SWEEP
def test_singular_vectors_have_two_orders_of_derivatives():
    f = function("u, s, vt = la.svd(a, False)\nreturn np.sum(np.sin(u * s) @ vt**3 * w[: len(a), : a.shape[1]])")
    slope, ahead = sg.grad(f), sg.jit(program("a, e", "sg.jvp(g, (a,), (e,))[1]", g=f))
    twice = sg.jit(program("a, e", "sg.jvp(slope, (a,), (e,))[1], sg.grad(ahead)(a, e)", slope=slope, ahead=ahead))
    for shape in ((4, 2), (2, 3), (3, 3)):
        a, along = WEIGHTS[1 : 1 + shape[0], : shape[1]].copy(), numbers(*shape)
        np.testing.assert_allclose(slope(a), differences(f, (a,), 0), atol=1e-7)
        assert ahead(a, along) == pytest.approx(np.vdot(slope(a), along))
        for found in twice(a, along):
            np.testing.assert_allclose(found, (slope(a + 1e-6 * along) - slope(a - 1e-6 * along)) / 2e-6, atol=1e-6)


def test_small_singular_values_of_a_graded_matrix_keep_their_digits():
    assert_like_python(function("la.svdvals(a), la.cond(a)"), WEIGHTS[:4, :3] * [1, 1e-20, 1e-40], rtol=1e-9)


@pytest.mark.parametrize(
    ("body", "points"),
    [
        ("s, v = la.eigh((a + a.T) / 2)\nreturn (v * np.log(s) @ v.T)[0, 1]", (TIED, np.eye(3))),
        pytest.param("u, _, vt = la.svd(a, False)\nreturn np.sum(w[:3, :3] * (u @ vt))", (ROTATION,), marks=SWEEP),
    ],
)
def test_a_function_of_a_matrix_has_its_gradient_at_tied_values(body, points):
    slope = sg.grad(f := function(body))
    for a in points:
        np.testing.assert_allclose(slope(a), differences(f, (a,), 0), atol=1e-7)


@SWEEP
def test_a_symmetric_function_has_its_hessian_at_tied_values():
    hessian, units = (
        sg.hessian(function("np.sum((la.eigvalsh((a + a.T) / 2) - 1) ** 2)")),
        np.eye(9).reshape(3, 3, 3, 3),
    )
    for a in TIED, np.eye(3):
        np.testing.assert_allclose(hessian(a), units + units.swapaxes(0, 1), atol=1e-7)


@SWEEP
def test_ties_are_judged_in_the_precision_of_the_matrix():
    f = function("s, v = la.eigh((a + a.T) / 2)\nreturn (v * np.sqrt(s) @ v.T)[0, 1]")
    np.testing.assert_allclose(sg.grad(f)(TIED.astype(np.float32)), differences(f, (TIED,), 0), atol=1e-3)


def test_a_vector_of_a_tied_value_has_no_derivative():
    assert np.isnan(sg.grad(function("la.eigh(a)[1][:, 0] @ w[0, :3]"))(TIED)).any()


def test_what_does_not_depend_on_the_basis_of_a_tie_keeps_its_derivative():
    body = "np.log(la.eigvalsh(a)).sum() + (la.eigh(a)[1][:, 2] @ w[0, :3]) ** 2 + (la.svdvals(a) ** 3).sum()"
    assert_gradient(function(body), TIED)
    f = function("s, v = la.eigh(t * a)\nreturn np.sum(w[:3, :3] * (v * np.sqrt(s) @ v.T))", "t, a")
    assert sg.jvp(f, (1.0, TIED), (1.0, None))[1] == pytest.approx(f(1.0, TIED) / 2)


def test_small_eigenvalues_of_a_graded_matrix_are_not_tied():
    slope = sg.grad(function("la.eigh(a)[1][1, 0]"))(np.diag([1e-20, 3e-20, 1.0]))
    assert slope[1, 0] == pytest.approx(-1 / 2e-20)


def test_the_third_derivative_of_a_nearly_singular_determinant_is_not_rounding_error():
    f = program("t", "np.linalg.det(a + t * b)", a=np.arange(1, 10).reshape(3, 3) / 10, b=WEIGHTS[:3, :3])
    third = sg.grad(sg.grad(sg.grad(f)))(0.0)
    assert np.isnan(third) or third == pytest.approx(6 * np.linalg.det(WEIGHTS[:3, :3]))


def test_cofactors_are_nan_if_lapack_fails(monkeypatch):
    works = linalg.fortran
    monkeypatch.setattr(linalg, "fortran", lambda routine, args: works(routine, args) + (routine is linalg.dgesvd))
    assert np.isnan(sg.grad(np.linalg.det)(np.ones((2, 2)))).all()


def test_a_solve_with_infinities_gives_what_numpy_gives():
    compiled, random = sg.jit(f := function("la.solve(a, b), la.solve(a.T, b)", "a, b")), np.random.default_rng(0)
    for _ in range(50):
        a, b = random.integers(-2, 3, (3, 3)) + 5 * np.eye(3), random.normal(size=3)
        b[random.integers(3)] = np.inf
        assert_like_python(f, a, b, compiled=compiled)


def test_expm_keeps_small_entries_beside_large_ones():
    f = function("sl.expm(a)")
    value, change = sg.jit(f), sg.jit(program("a", "sg.jvp(g, (a,), (a,))[1]", g=f))
    scales = np.array([1e-30, 1.0, 1e25])
    for rows in (
        [[0, 1e-9], [-1e9, -0.1]],
        [[1, 1e17], [0, -1]],
        [[-1e10, 0, 0], [1e10, -1e-5, 0], [0, 1e-5, -40]],
        WEIGHTS[:3, :3] * scales / scales[:, None],
        WEIGHTS - 200 * np.eye(6),
        np.zeros((2, 2)),
    ):
        a = np.array(rows, float)
        with mp.workdps(150):
            exact = mp.expm(mp.matrix(a.tolist()))
            wanted = [np.array(x.tolist(), float) for x in (exact, mp.matrix(a.tolist()) * exact)]
        np.testing.assert_allclose(value(a), wanted[0], rtol=1e-12)
        np.testing.assert_allclose(change(a), wanted[1], rtol=1e-9)
    with pytest.raises(sg.UnsupportedError, match="differ too much in size"):
        value(np.array([[0, 1e-200], [-1e200, 0]]))
