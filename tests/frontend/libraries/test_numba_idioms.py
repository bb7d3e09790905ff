"""Code that was written for Numba, and `np.errstate`."""

import numba
import numpy as np
import pytest
from numba import float32, literal_unroll
from numba.experimental import jitclass
from numba.typed import Dict, List
from support.against_python import POINTS, assert_agrees, assert_not_compiled

import satgrad as sg

X = POINTS[0]


@numba.njit(parallel=True, fastmath=True)
def parallel(x):
    total = numba.float64(0)
    out = np.zeros(len(x), dtype=numba.float64)
    for i in numba.prange(len(x)):
        out[i] = np.sin(x[i]) * float32(0.5) * numba.int32(i)
    for weight in literal_unroll((1, 2.5)):
        total += weight * out.sum()
    return total


def test_njit_prange_and_types():
    assert sg.grad(parallel)(X) == pytest.approx(1.75 * np.arange(6) * np.cos(X))


@numba.vectorize
def huber(r, delta):
    if abs(r) < delta:
        return 0.5 * r * r
    return delta * (abs(r) - 0.5 * delta)


def test_vectorize():
    def f(x):
        return huber(x[:, None], np.abs(x[:2]) + 0.05).sum() + huber(x[0], 2.0)

    def plain(x):
        return np.vectorize(huber.__wrapped__)(x[:, None], np.abs(x[:2]) + 0.05).sum() + 0.5 * x[0] ** 2

    value, gradient = sg.value_and_grad(f)(X)
    assert value == pytest.approx(plain(X))
    assert gradient == pytest.approx([(plain(X + h) - plain(X - h)) / 2e-6 for h in 1e-6 * np.eye(6)])


@pytest.mark.compiled
def test_vectorize_keeps_to_its_signatures():
    twice = numba.vectorize(["f4(f4)", "f8(f8)"])(lambda x: 2 * x + 0.1)
    for x in (np.arange(3, dtype=np.int16), np.arange(3)):
        np.testing.assert_array_equal(sg.jit(twice)(x), twice(x), strict=True)


@pytest.mark.compiled
def test_typed_lists():
    def f(given):
        made, other = List(), List.empty_list(numba.float64)
        for x in given:
            made.append(x * x)
        other.append(given[0])
        given.append(made[1])
        return made[0] * other[0]

    given = List([2.0, 3.0])
    assert sg.grad(f)(given) == [12.0, 0.0]
    assert (sg.jit(f)(given), list(given)) == (8.0, [2.0, 3.0, 9.0])


@pytest.mark.compiled
def test_refusals():
    @numba.guvectorize("(n)->(n)")
    def doubled(x, out):
        out[:] = 2 * x

    @jitclass
    class Box:
        def __init__(self):
            pass

    box, table = Box(), Dict()
    assert_not_compiled(lambda x: doubled(x, x), X, cause="in a loop")
    assert_not_compiled(lambda x: box.size, X, cause="without `@jitclass`")
    assert_not_compiled(lambda x: table[1], X, cause="pass `dict`")


def test_errstate():
    @np.errstate(divide="ignore")
    def f(x):
        with np.errstate(invalid="ignore", over="warn"):
            return np.where(x > 0, np.log(x), 0.0).sum()

    def raising(x):
        with np.errstate(all="raise"):
            return x

    assert_agrees(f, X)
    assert_not_compiled(raising, X, cause="isfinite")
