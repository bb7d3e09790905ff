"""SciPy's routines, given satgrad's derivatives, do what they do with derivatives written out."""

import math

import numpy as np
import pytest
import scipy.sparse
from numba import types
from scipy import LowLevelCallable
from scipy.integrate import quad, solve_ivp
from scipy.optimize import least_squares, minimize, root, rosen, rosen_der, rosen_hess, rosen_hess_prod

import satgrad as sg


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_minimize():
    product, start = sg.hvp(rosenbrock), [-1, 1, 2]
    for method, ours, theirs in [
        ("BFGS", {}, {}),
        ("trust-exact", {"hess": sg.hessian(rosenbrock)}, {"hess": rosen_hess}),
        ("trust-ncg", {"hessp": lambda x, v, *args: product(v, x, *args)}, {"hessp": rosen_hess_prod}),
    ]:
        found = minimize(sg.value_and_grad(rosenbrock), start, (100.0,), method, jac=True, **ours)
        expected = minimize(rosen, start, method=method, jac=rosen_der, **theirs)
        assert found.success and found.nit == expected.nit
        np.testing.assert_allclose(found.x, expected.x, rtol=1e-8)


def broyden(x, offset):
    residuals = (3 - 2 * x) * x + offset
    residuals[1:] -= x[:-1]
    residuals[:-1] -= 2 * x[1:]
    return residuals


def broyden_slopes(x, offset):
    return scipy.sparse.diags_array([-1.0, 3 - 4 * x, -2.0], offsets=[-1, 0, 1], shape=(len(x), len(x))).tocsr()


@pytest.mark.parametrize(
    ("solve", "ours", "theirs"),
    [
        (least_squares, sg.jacobian, lambda *args: broyden_slopes(*args).toarray()),
        (least_squares, sg.sparse_jacobian, broyden_slopes),
        (root, sg.jacobian, lambda *args: broyden_slopes(*args).toarray()),
    ],
    ids=["dense", "sparse", "root"],
)
def test_equations(solve, ours, theirs):
    found, expected = (solve(broyden, -np.ones(12), jac=jac, args=(1.0,)) for jac in (ours(broyden), theirs))
    assert found.success and found.nfev == expected.nfev and np.abs(found.fun).max() < 1e-7
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-9)


def van_der_pol(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)]


def van_der_pol_slopes(t, y, mu):
    return [[0, 1], [-2 * mu * y[0] * y[1] - 1, mu * (1 - y[0] ** 2)]]


@pytest.mark.parametrize(
    ("method", "transformation"), [("Radau", sg.jacobian), ("LSODA", sg.jacobian), ("BDF", sg.sparse_jacobian)]
)
def test_solve_ivp(method, transformation):
    found, expected = (
        solve_ivp(van_der_pol, (0, 3), [2, 0], method, jac=jac, args=(100,))
        for jac in (transformation(van_der_pol, argnums=1), van_der_pol_slopes)
    )
    assert found.success and found.njev == expected.njev > 0
    np.testing.assert_allclose(found.y[:, -1], expected.y[:, -1], rtol=1e-8)


@pytest.mark.compiled
def test_quad():
    def bell(x, width):
        return math.exp(-((x / width) ** 2))

    signature = types.float64(types.intc, types.CPointer(types.float64))
    integrand = sg.reabstract(sg.grad(bell, wrt="width"), c=signature)
    assert quad(LowLevelCallable(integrand.ctypes), -np.inf, np.inf, args=(2.0,))[0] == pytest.approx(math.pi**0.5)
