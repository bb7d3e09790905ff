"""Reshaped arrays are read without divisions, and reach BLAS without copies."""

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, assert_same, numbers, program

import satgrad as sg

BODIES = [
    "np.sin(a.reshape(len(a), -1)) * np.arange(a[0].size)",
    "np.exp(a.reshape(-1, 2, len(a)).transpose(2, 0, 1) / 9).sum(axis=1)",
    "np.sin(a.transpose(1, 0, 2).copy().reshape(4, -1).reshape(len(a), -1) + 1)",
    "np.sin(a.transpose(1, 0, 2).reshape(len(a), -1))",
    "np.sin(a.reshape(-1, len(w)) @ w) + (a @ w).reshape(-1, w.shape[1])",
    "np.sin(np.einsum('kj,mnk->jnm', w, a))",
    "np.sin(np.tensordot(a, a, ((2, 0), (2, 0))))",
    "np.einsum('nhwi,iwn->h', np.lib.stride_tricks.sliding_window_view(a, 2, 1), a[:, :2].transpose(1, 2, 0))",
    "b = a.copy()\nr = b.reshape(len(a), -1)\nb[0] *= b[1]\nr += np.sin(r)\nr[:] = r[::-1] * r\nreturn r * 2",
    "b = a.copy()\nfor k in range(len(w)):\n    b[0] += np.sin(b.reshape(len(a), -1) * w[k, 0]).sum() / 9\nreturn b",
    "sg.stop_gradient(a).reshape(len(a), -1) * 0 + a.reshape(len(a), -1)",
]


@pytest.mark.parametrize("body", BODIES)
def test_reshapes_agree_with_numpy(body):
    inner, a, w = program("a, w", body), numbers(2, 3, 4), numbers(4, 5, seed=1)
    assert_like_python(inner, a, w)
    assert_gradient(lambda a, w: np.sum(np.cos(inner(a, w))), a, w)


def layer(a, w):
    return np.sum(np.sin(a @ w).reshape(len(a), -1) ** 2 * np.arange(a.shape[1] * w.shape[1]))


def test_a_stack_times_a_matrix_copies_nothing_for_blas(backend):
    gradient, w = sg.grad(layer, (0, 1)), numbers(8, 5, seed=1)
    for a in (numbers(3, 4, 8), numbers(8, 4, 3).T, numbers(3, 4, 8)[:, :1]):
        scale = np.arange(a.shape[1] * 5).reshape(-1, 5)
        slope = np.sin(2 * a @ w) * scale
        assert_same(gradient(a, w), (slope @ w.T, np.einsum("ijk,ijl->kl", a, slope)), 1e-11)
    assert "np.ascontiguousarray(a).reshape(" in gradient.inspect(a, w).source


def test_a_hessian_passes_through_reshapes():
    a, w = numbers(2, 2, 3), numbers(3, 2, seed=1)
    found = sg.hessian(layer)(a, w).reshape(12, 12)
    curvature = 2 * np.cos(2 * a @ w) * np.arange(4).reshape(2, 2)
    wanted = np.einsum("ijl,kl,nl,ij,ia,jb->ijkabn", curvature, w, w, np.ones((2, 2)), np.eye(2), np.eye(2))
    assert_same(found, wanted.reshape(12, 12), 1e-11)


def test_a_reshape_in_a_branch_that_is_not_taken_needs_no_memory():
    def f(a, n):
        if a.size == n * n:
            return np.sum(np.sin(a.reshape(n, n)) @ a.reshape(n, n)) + np.sum(a.reshape(n, n, 1, 1) @ a[None, 0])
        try:
            return np.sum(np.sin(a.reshape(n, n)))
        except ValueError:
            return np.sum(a * a)

    for n in (10**7, 4):
        assert_gradient(f, numbers(2, 8), n)
