"""float32 arrays are stored as such, and assumptions about broadcasting change no result."""

import numpy as np
import pytest
from support.oracles import assert_same, numbers, program

import satgrad as sg


def singles(*shape, seed=0):
    return numbers(*shape, seed=seed).astype(np.float32)


def assert_near(found, wanted, tolerance=2e-5):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.max(np.abs(wanted)))


def network(w, b, x):
    hidden = np.tanh(0.1 * x @ w + b)
    return np.sum(np.log(np.sum(np.exp(hidden @ w.T[:, ::-1] * 0.1), axis=1)))


def test_a_network_runs_in_single_precision(backend):
    w, b, x = singles(9, 7), singles(7, seed=1), singles(11, 9, seed=2)
    gradient = sg.value_and_grad(network, (0, 1, 2))
    value, found = gradient(w, b, x)
    wanted = gradient(*(each.astype(float) for each in (w, b, x)))[1]
    assert_near(value, network(w, b, x))
    for pair in zip(found, wanted, strict=True):
        assert_near(*pair)
    assert "np.float32)" in gradient.inspect(w, b, x).source


@pytest.mark.parametrize(
    "body",
    [
        "np.sum((x.astype(float) @ w.astype(float)) ** 2 * y[0])",
        "np.sum(np.linalg.solve((w.T @ w + 9 * np.eye(7, dtype=w.dtype)).astype(float), y[:7]))",
        "z = x\nfor k in range(3):\n    z = z * y[k]\nreturn np.sum(z * z)",
        "np.sum(np.exp(x.astype(float) * y[0]))",
    ],
)
def test_doubles_keep_their_precision_beside_float32(body):
    f = program("y, w, x", body)
    y, w, x = numbers(9), np.round(singles(9, 7, seed=1) * 8) / 8, np.round(singles(11, 9, seed=2) * 8) / 8
    assert_same(sg.value_and_grad(f)(y, w, x), sg.value_and_grad(f)(y, w.astype(float), x.astype(float)))


@pytest.mark.compiled
@pytest.mark.parametrize("body", ["np.sum(p[0] * x)", "np.sum(p * x)", "np.sum(p[np.zeros(len(x), int)] * x)"])
def test_a_long_sum_in_one_entry_of_a_gradient_keeps_its_digits(body):
    x = np.full(3_000_000, 0.1, np.float32)
    assert_near(sg.grad(program("p, x", body))(singles(1), x), [np.sum(x, dtype=float)], 1e-7)


@pytest.mark.compiled
@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh])
def test_functions_in_single_precision_are_within_a_few_units(function):
    x = np.arange(0, 2**32, 40_009, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate([x, np.array([0.0, -0.0, np.inf, -np.inf, 1.0, 88.72, 88.73, -103.9], np.float32)])
    with np.errstate(all="ignore"):
        wanted = function(x.astype(float)).astype(np.float32)
    found, is_number = sg.jit(lambda x: function(x))(x), ~np.isnan(wanted)
    assert np.array_equal(np.isnan(found), ~is_number)
    np.testing.assert_array_max_ulp(found[is_number], wanted[is_number], 3)


def test_float32_passes_through_tapes_pullbacks_ties_and_writes(backend):
    def steps(w, h):
        for _ in range(len(w)):
            h = np.maximum(h @ w * 0.1, 0) + h
        return np.sum(h * h)

    def shifted(out, w):
        out += (w @ w)[0]
        return w

    w, h = singles(6, 6), singles(5, 6, seed=1)
    h[0] = 0  # Its row of the product is then at the corner of `maximum`.
    wanted = sg.grad(steps)(w.astype(float), h.astype(float))
    assert_near(sg.grad(steps)(w, h), wanted)
    assert_near(sg.vjp(steps, w, h)[1](np.float32(1))[0], wanted)
    assert_near(sg.grad(steps)(np.asfortranarray(w), h[:, ::-1][:, ::-1]), wanted)
    out = h[1].copy()
    assert sg.jit(shifted)(out, w) is w
    assert_near(out, h[1] + (w @ w)[0])


def test_one_gradient_serves_every_way_of_broadcasting():
    gradient = sg.grad(lambda a, b: np.sum(np.sin(a * b)), (0, 1))
    for first, second in [((3, 4), (3, 4)), ((3, 1), (3, 4)), ((1, 4), (3, 1)), ((1, 1), (1, 1)), ((0, 4), (1, 4))]:
        a, b = numbers(*first), numbers(*second, seed=1)
        slope = np.cos(a * b)
        sums = (
            np.sum(slope * other, tuple(k for k in (0, 1) if own.shape[k] == 1), keepdims=True)
            for own, other in [(a, b), (b, a)]
        )
        assert_same(gradient(a, b), tuple(sums))
    with pytest.raises(ValueError, match="broadcast"):
        gradient(numbers(3, 4), numbers(2, 4))
