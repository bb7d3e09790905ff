"""Custom derivatives over arrays, for functions that only Python can run."""

import numpy as np
import pytest
from scipy import fft, sparse
from scipy.sparse import linalg
from support.oracles import assert_gradient, differences

import satgrad as sg

K, LOAD = np.array([1.0, 2.0, 0.5, 1.5]), np.array([1.0, -1.0, 2.0, 0.5])
FACTORISED = []


def stiffness(k):
    return sparse.diags_array([k + 2, -np.ones(len(k) - 1)], offsets=[0, 1], format="csc")


def solve(k, load):
    return linalg.spsolve(stiffness(k), load)


@sg.derivative(of=solve)
def _(k, load):
    factors = linalg.splu(stiffness(k))
    FACTORISED.append(len(k))
    u = factors.solve(load)

    def pullback(du):
        adjoint = factors.solve(du, trans="T")
        return -adjoint * u, adjoint

    return u, pullback


def energy(k, load):
    return np.sum(np.sin(solve(k**2, load)) * load)


def test_a_sparse_solve():
    assert_gradient(energy, K, LOAD)
    assert sg.jit(energy)(K, LOAD) == pytest.approx(energy(K, LOAD))


@pytest.mark.compiled
@pytest.mark.usefixtures("backend")
def test_a_sparse_solve_in_machine_code_factorises_once():
    gradient, wanted = sg.grad(energy), differences(energy, (K, LOAD), 0)
    for _ in range(2):
        FACTORISED.clear()
        assert gradient(K, LOAD) == pytest.approx(wanted, rel=1e-6)
    assert FACTORISED == [4]


def test_in_a_loop():
    def f(k, u):
        for _ in range(3):
            u = solve(k + u**2, u)
        return u @ u

    assert_gradient(f, K, LOAD)


def test_in_a_checkpointed_loop():
    def f(k, u):
        for _ in sg.checkpoint(range(5), 2):
            u = 2 * solve(k + u**2, u)
        return u @ u

    assert_gradient(f, K, LOAD, forward=False)


@pytest.mark.parametrize("jacobian", [sg.jacrev, sg.jacfwd])
def test_a_jacobian(jacobian):
    assert jacobian(solve, 1)(K, LOAD) == pytest.approx(np.linalg.inv(stiffness(K).toarray()))


def test_a_second_derivative_is_refused():
    with pytest.raises(sg.UnsupportedError, match="custom derivative"):
        sg.hessian(energy)(K, LOAD)


def test_the_other_mode_is_refused_when_it_would_take_too_many_calls():
    k = np.ones(10_001)
    assert sg.grad(energy)(k, k).shape == k.shape
    with pytest.raises(sg.NotDifferentiableError, match="10001 times"):
        sg.jvp(energy, (k, k), (k, None))


def test_check_grads_accepts_it():
    sg.check_grads(energy, (K, LOAD))


def spectrum(x, scale):
    return fft.dct(x, norm="ortho") * scale, float(fft.dct(x, norm="ortho")[0])


@sg.derivative(of=spectrum, kind="jvp")
def _(x, scale):
    def differential(dx, dscale):
        change = fft.dct(dx, norm="ortho")
        return change * scale + fft.dct(x, norm="ortho") * dscale, change[0]

    return spectrum(x, scale), differential


def test_a_differential_with_a_tuple_of_results():
    def f(x, scale):
        modes, first = spectrum(x, scale)
        return np.sum(modes**3) * first

    assert_gradient(f, K, 0.7)


def smooth(field):
    field[:] = fft.dct(field, norm="ortho")


@sg.derivative(of=smooth, writes="field")
def _(field):
    smooth(field)
    return None, lambda seeds: (fft.idct(seeds[1], norm="ortho"),)


def test_a_function_that_writes_its_argument():
    def f(x):
        y = x**2
        smooth(y)
        return y @ np.sin(x)

    assert_gradient(f, K)


def cosines(x):
    return fft.dct(x, norm="ortho")


@sg.transpose(of=cosines)
def _(y):
    return fft.idct(y, norm="ortho")


def test_a_transpose_serves_every_order():
    matrix = fft.dct(np.eye(4), norm="ortho", axis=0)
    wanted = matrix.T @ np.diag(6 * matrix @ K) @ matrix
    assert sg.hessian(lambda x: np.sum(cosines(x) ** 3))(K) == pytest.approx(wanted)


def symmetric_solve(k, load):
    return linalg.spsolve(sparse.diags_array([k + 2, -np.ones(3), -np.ones(3)], offsets=[0, 1, -1], format="csc"), load)


@sg.derivative(of=symmetric_solve)
def _(k, load):
    u = symmetric_solve(k, load)

    def pullback(du):
        adjoint = symmetric_solve(k, du)
        return -adjoint * u, adjoint

    return u, pullback


def test_a_map_that_calls_its_own_function_serves_every_order():
    def f(k):
        return np.sum(symmetric_solve(k**2, LOAD) ** 2)

    gradient = sg.grad(f)
    wanted = [differences(lambda k, row=row: gradient(k)[row], (K,), 0) for row in range(4)]
    assert gradient(K) == pytest.approx(differences(f, (K,), 0), rel=1e-6)
    assert sg.hessian(f)(K) == pytest.approx(np.array(wanted), rel=1e-5)


def test_a_map_that_gives_the_wrong_shape_is_refused():
    def f(x):
        return fft.dct(x)

    @sg.derivative(of=f)
    def _(x):
        return fft.dct(x), lambda dy: fft.idct(dy)[:2]

    with pytest.raises((ValueError, sg.NotDifferentiableError), match="shape"):
        sg.grad(lambda x: np.sum(f(x)))(K)
