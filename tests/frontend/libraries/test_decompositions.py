"""QR, the SVD, pseudoinverses and least squares: at any rank, on stacks, and with the columns that complete a basis."""

import numpy as np
import pytest
import scipy.linalg
from support.oracles import assert_like_python, assert_same, differences, numbers, program

import satgrad as sg

SWEEP = pytest.mark.sweep
WEIGHTS = np.sin(1.0 + np.arange(81.0) ** 2).reshape(9, 9)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def of_rank(rank, rows, columns):
    return normal(rows, rank) @ normal(rank, columns, seed=1)


def score(matrix):
    return np.sum(np.sin(matrix) * WEIGHTS[: len(matrix), : matrix.shape[1]])


def function(body):
    return program("a", body, la=np.linalg, sl=scipy.linalg, score=score)


# LAPACK bidiagonalises the last four as they are, and starts with QR on the other oblong ones.
FULL = [normal(*shape) for shape in ((3, 3), (5, 2), (1, 3), (4, 3), (6, 4), (5, 8), (9, 6))]
LOW = [of_rank(1, 5, 3), of_rank(2, 3, 5), of_rank(2, 4, 4)]
EMPTY = [np.zeros((0, 2)), np.zeros((2, 0))]
# Each has a body, and matrices at which it is smooth. `a[:, :2] @ a[:2]` has rank 2 whatever `a` is.
SMOOTH = {
    "svd": ("u, s, vt = la.svd(a)\nreturn score(u) + score(vt) + s[-1]", FULL),
    "qr": ("q, r = la.qr(a, 'complete')\nreturn score(q) + score(r)", FULL),
    "first columns of qr": ("q, r = la.qr(a)\nreturn score(q[:, :2]) + score(r[:2])", [*LOW[1:], FULL[3] * [1, 1, 0]]),
    "rest of a triangle": ("score(la.qr(a, 'complete')[0][:, 2:])", [np.triu(FULL[1])]),
    "truncated": ("score(la.pinv(a, 0.5)) + score(la.lstsq(a, np.cos(a[:, :2]), 0.5)[0])", FULL),
    "pinv": ("score(sl.pinv(a[:, :2] @ a[:2], rtol=1e-10))", [FULL[0], *FULL[4:6]]),
    "lstsq": ("x, r, _, s = la.lstsq(a, np.cos(a[:, :2]))\nreturn score(x) + r.sum() + s[0]", FULL),
    "lstsq at rank 2": ("score(la.lstsq(a[:, :2] @ a[:2], np.cos(a[:, :2]), 1e-10)[0])", [FULL[0], *FULL[4:6]]),
    "leading pair": ("u, s, vt = la.svd(a, False)\nreturn score(s[0] * np.outer(u[:, 0], vt[0]))", LOW),
    "leading pair at rank 2": (
        "u, s, vt = la.svd(a[:, :2] @ a[:2], False)\nreturn score(np.outer(u[:, 0], vt[0])) + s.sum()",
        FULL[4:6],
    ),
    "lasting tie": ("w, v = la.eigh(a @ a.T + np.eye(len(a)))\nreturn score(v * np.log(w) @ v.T)", FULL[:2]),
}
QUICK = ("svd", "first columns of qr", "truncated", "lasting tie")


@pytest.mark.parametrize(
    ("body", "matrices"),
    [
        ("la.qr(a), la.qr(a, 'complete'), la.qr(a, 'r'), sl.qr(a)", [*FULL, *EMPTY, np.eye(4, 3), np.zeros((3, 2))]),
        (
            "la.pinv(a, 1e-10), la.pinv(a, 0.5), sl.pinv(a, atol=0.3, return_rank=True), "
            "la.lstsq(a, np.cos(np.arange(len(a))))[:3], sl.lstsq(a, np.ones((len(a), 2)), 0.3)[:3]",
            [*FULL, *LOW, *EMPTY, np.full((2, 2), np.nan)],
        ),
        pytest.param(
            "la.svd(a), la.qr(a, 'complete'), la.pinv(a, np.array([0.0, 0.5])), la.cond(a), la.norm(a, 'nuc', (2, 0))",
            [normal(2, 4, 2), normal(2, 2, 3), normal(2, 3, 3).astype(np.float32)],
            marks=SWEEP,
        ),
    ],
    ids=["qr", "least squares", "stacks"],
)
def test_values_are_those_of_numpy_and_scipy(body, matrices):
    compiled = sg.jit(f := function(body))
    for a in matrices:
        assert_like_python(f, a, compiled=compiled, rtol=1e-9 if a.dtype == float else 1e-4)


def test_scipy_s_one_residual_is_an_empty_array_at_low_rank():
    residual = sg.jit(lambda a, b: scipy.linalg.lstsq(a, b)[1])
    a, b = numbers(3, 2), np.arange(3.0)
    assert_same(residual(a, b), np.linalg.lstsq(a, b)[1][0])
    assert residual(np.ones((3, 2)), b).shape == (0,)


@pytest.mark.parametrize("name", [name if name in QUICK else pytest.param(name, marks=SWEEP) for name in SMOOTH])
def test_gradients(name):
    slope = sg.grad(f := function(SMOOTH[name][0]))
    for a in SMOOTH[name][1]:
        np.testing.assert_allclose(slope(a), differences(f, (a,), 0), rtol=1e-6, atol=1e-7)


@SWEEP
@pytest.mark.parametrize("name", SMOOTH)
def test_both_modes_to_second_order(name):
    slope = sg.grad(f := function(SMOOTH[name][0]))
    ahead = sg.jit(program("a, e", "sg.jvp(g, (a,), (e,))[1]", g=f))
    over_reverse = sg.jit(program("a, e", "sg.jvp(slope, (a,), (e,))[1]", slope=slope))
    twice_reverse = sg.grad(program("a, e", "np.sum(slope(a) * e)", slope=slope))
    for a in SMOOTH[name][1]:
        e = normal(*a.shape, seed=2)
        assert ahead(a, e) == pytest.approx(np.vdot(slope(a), e))
        wanted = (slope(a + 1e-6 * e) - slope(a - 1e-6 * e)) / 2e-6
        for found in over_reverse(a, e), twice_reverse(a, e):
            np.testing.assert_allclose(found, wanted, atol=1e-6 * np.abs(wanted).max())


@SWEEP
@pytest.mark.parametrize(
    ("body", "matrices"),
    [
        ("u, s, vt = la.svd(a, False)\nreturn score(u * np.sin(s) @ vt)", [*LOW, np.zeros((3, 2))]),
        ("u, s, vt = la.svd(a[:, :2] @ a[:2], False)\nreturn score(u * np.sin(s) @ vt)", FULL[4:6]),
        ("vt = la.svd(a[:, :2] @ a[:2])[2]\nreturn score(vt[2:].T @ vt[2:])", FULL[4:6]),
    ],
)
def test_what_is_the_same_for_every_basis_of_a_null_space_has_its_gradient(body, matrices):
    slope = sg.grad(f := function(body))
    for a in matrices:
        np.testing.assert_allclose(slope(a), differences(f, (a,), 0), atol=1e-6)


def test_a_singular_value_of_zero_is_a_corner():
    slope = sg.grad(function("la.norm(a, 'nuc')"))
    for a, rank in zip(LOW, (1, 2, 2), strict=True):
        u, _, vt = np.linalg.svd(a)
        np.testing.assert_allclose(slope(a), u[:, :rank] @ vt[:rank], atol=1e-12)


@pytest.mark.parametrize(
    ("body", "a"),
    [
        ("score(la.qr(a)[0])", LOW[0]),
        pytest.param("score(la.svd(a[:, :2] @ a[:2], False)[0])", FULL[4], marks=SWEEP),
        # A move of these matrices is lost in rounding, so their ties only seem to last.
        pytest.param("w, v = la.eigh(a + np.eye(3))\nreturn score(v * np.log(w) @ v.T)", FULL[0] * 1e-16, marks=SWEEP),
        pytest.param("u, s, vt = la.svd(a, False)\nreturn score(u * s @ vt)", FULL[3] * [1e-40, 1e-20, 1], marks=SWEEP),
    ],
)
def test_what_rounding_decides_has_no_gradient(body, a):
    assert np.isnan(sg.grad(function(body))(a)).any()


@SWEEP
def test_a_lasting_tie_is_settled_in_a_pullback_and_within_a_program():
    f, a = function(SMOOTH["lasting tie"][0]), FULL[1]
    wanted = differences(f, (a,), 0)
    np.testing.assert_allclose(sg.vjp(f, a)[1](1.0)[0], wanted, atol=1e-7)
    np.testing.assert_allclose(sg.jit(program("a", "a - sg.grad(g)(a)", g=f))(a), a - wanted, atol=1e-7)


def test_values_alone_are_found_without_vectors():
    source = sg.jit(function("la.svdvals(a), la.eigvalsh(a)")).inspect(FULL[0]).source
    assert "svdvals_into" in source and "svd_into" not in source and "eigh_into" not in source


@SWEEP
@pytest.mark.compiled
@pytest.mark.usefixtures("backend")
def test_every_routine_compiles():
    a = FULL[4]
    f = function("la.svd(a)[0][0, -1] + la.qr(a)[1][0, 1] + la.lstsq(a, a[:, 0], 0.5)[0][0] + sl.eigvalsh(a[:4])[0]")
    np.testing.assert_allclose(sg.grad(f)(a), differences(f, (a,), 0), atol=1e-7)
    assert_like_python(function("la.svdvals(a), la.eigvalsh(a[:4])"), a)
