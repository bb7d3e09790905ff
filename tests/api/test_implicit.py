"""Solvers differentiated through their equations, against closed forms."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
import scipy.optimize
from support.oracles import assert_same, numbers

import satgrad as sg


def bisect(a, n=3):
    """Its own derivative is zero."""
    low, high = 0.0, 10.0
    for _ in range(60):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if middle**n < a else (low, middle)
    return low


def power_gap(x, a, n=3):
    return x**n - a


cube_root = sg.implicit(bisect, power_gap)


def iterate(a, b):
    x = np.zeros(len(b))
    while np.abs(a @ x + b - x).max() > 1e-14:
        x = a @ x + b
    return x


fixed_point = sg.implicit(iterate, lambda x, a, b: a @ x + b - x)
A, B = 0.1 * numbers(3, 3), numbers(3, seed=1)


def exact_point(a, b):
    return np.linalg.inv(np.eye(len(b)) - a) @ b


@pytest.mark.sweep
def test_scalar_root_in_both_modes_and_to_third_order():
    assert cube_root(8.0) == pytest.approx(2.0)
    assert sg.value_and_grad(cube_root)(8.0) == pytest.approx((2.0, 1 / 12))
    assert sg.jvp(cube_root, (8.0,), (3.0,))[1] == pytest.approx(1 / 4)
    assert sg.grad(cube_root, wrt="a")(a=9.0, n=2) == pytest.approx(1 / 6)
    assert sg.hessian(cube_root)(8.0) == pytest.approx(-2 / 9 / 32)
    assert sg.grad(sg.grad(sg.jacfwd(cube_root)))(8.0) == pytest.approx(10 / 27 / 256)
    assert sg.grad(pickle.loads(pickle.dumps(cube_root)))(8.0) == pytest.approx(1 / 12)


@pytest.mark.parametrize("transform", [sg.jacfwd, sg.jacrev])
def test_fixed_point(transform):
    inverse, x = np.linalg.inv(np.eye(3) - A), exact_point(A, B)
    assert_same(transform(fixed_point, (0, 1))(A, B), (inverse[:, :, None] * x, inverse), 1e-9)


@pytest.mark.sweep
def test_fixed_point_at_second_order():
    found, wanted = (sg.hvp(lambda a, f=f: np.sin(f(a, B)).sum())(A, A) for f in (fixed_point, exact_point))
    assert_same(found, wanted, 1e-9)


@pytest.mark.sweep
def test_structured_solution():
    def solver(p):
        return {"r": bisect(p["a"]), "v": p["b"] / bisect(p["a"]), "steps": 60}

    solve = sg.implicit(solver, lambda x, p: (x["r"] ** 3 - p["a"], x["r"] * x["v"] - p["b"]))
    slopes = sg.grad(lambda p: solve(p)["v"].sum() * solve(p)["steps"])({"a": 8.0, "b": B})
    assert_same(slopes, {"a": -60 * B.sum() / 48, "b": np.full(3, 30.0)}, 1e-9)


@dataclasses.dataclass
class Cube:
    volume: float

    def gap(self, x):
        return x**3 - self.volume


@pytest.mark.parametrize(
    "residual_for",
    [
        lambda a: lambda x: x**3 - a,
        lambda a: functools.partial(power_gap, a=a),
        lambda a: Cube(a).gap,
        lambda a: sg.grad(lambda x: x**4 / 4 - a * x),
    ],
)
@pytest.mark.sweep
def test_what_the_residual_captures_has_derivatives(residual_for):
    assert sg.grad(lambda a: sg.implicit(lambda: bisect(a), residual_for(a))())(8.0) == pytest.approx(1 / 12)


@pytest.mark.compiled
def test_solver_that_cannot_be_compiled_in_a_loop():
    root = sg.implicit(lambda a: scipy.optimize.brentq(power_gap, 0, 10, (a,), xtol=1e-14), power_gap)
    slopes = sg.grad(lambda xs: sum([root(x) ** 2 for x in xs]))
    assert_same(slopes(B), 2 / 3 * B ** (-1 / 3), 1e-9)
    with pytest.raises(ValueError, match="different signs"):
        slopes(-B)


def test_vector_solver_that_cannot_be_compiled():
    def residual(x, a, b):
        return a @ x + b - x

    solve = sg.implicit(lambda a, b: scipy.optimize.fsolve(residual, np.zeros(3), (a, b)), residual)
    assert_same(sg.jacrev(solve, 1)(A, B), np.linalg.inv(np.eye(3) - A), 1e-7)


@pytest.mark.sweep
def test_example_gives_the_structure_of_a_solution_from_python():
    def solver(a):
        return {"x": scipy.optimize.brentq(power_gap, 0, 10, (a,))}

    def residual(found, a):
        return found["x"] ** 3 - a

    assert sg.jacfwd(sg.implicit(solver, residual, like={"x": 0.0}))(8.0) == pytest.approx({"x": 1 / 12})
    with pytest.raises(TypeError, match="like="):
        sg.jit(sg.implicit(solver, residual))(8.0)


@pytest.mark.sweep
def test_equations_must_determine_the_solution():
    with pytest.raises(ValueError, match="as many numbers"):
        sg.jacfwd(sg.implicit(iterate, lambda x, a, b: (a @ x + b - x)[1:]))(A, B)
    with pytest.raises(np.linalg.LinAlgError):
        sg.jacrev(sg.implicit(iterate, lambda x, a, b: a @ b + 0.0 * x))(A, B)


def heron(steps):
    def solver(a):
        x = a + 0.0
        for _ in range(steps):
            x = 0.5 * (x + a / x)
        return x

    return solver


@pytest.mark.parametrize("transform", [sg.grad, sg.jacfwd, sg.hessian])
def test_a_solver_that_has_not_converged_gives_no_derivative(transform):
    early = transform(lambda a, unit: sg.implicit(heron(3), lambda x, a: unit * (x * x - a))(a))
    for a, unit in [(1e4, 1.0), (1e4, 1e-30), (1e-20, 1.0), (1e20, 1e30)]:
        with pytest.raises(ArithmeticError, match=r"test_implicit.py:\d+: the solver has not converged"):
            early(a, unit)
    assert np.isfinite(early(1.1, 1e30))


def test_a_linear_solver_that_has_not_converged():
    early = sg.implicit(lambda a, b: a @ b + b, lambda x, a, b: a @ x + b - x)
    assert_same(sg.jit(early)(A, B), A @ B + B)
    with pytest.raises(ArithmeticError, match="has not converged"):
        sg.grad(lambda b: np.sum(early(A, b) ** 2))(B)


@pytest.mark.sweep
def test_unknowns_of_unlike_sizes_and_single_precision():
    solve = sg.implicit(
        lambda a: np.array([np.sqrt(a[0]) + 1e-2, heron(3)(a[1] * 1e16) * 1e-8]), lambda x, a: x * x - a
    )
    with pytest.raises(ArithmeticError, match="has not converged"):
        sg.jacrev(solve)(np.array([1e12, 1e-12]))
    a = np.array([1.1, 1.2], np.float32)
    root = sg.implicit(heron(3), lambda x, a: x * x - a)
    np.testing.assert_allclose(sg.grad(lambda a: root(a).sum())(a), 0.5 / np.sqrt(a), rtol=1e-6)


def test_ordinary_tolerances_pass_at_any_root():
    def rough(a, error):
        return np.arcsinh(a) + error

    slopes = sg.grad(sg.implicit(rough, lambda x, a, error: np.sinh(x) - a))
    for a, error in [(2.0, 1e-4), (0.0, 1e-5), (0.0, 1e-17), (1e-9, 1e-8), (1e100, 1e-6)]:
        assert slopes(a, error) == pytest.approx(1 / np.hypot(1, a), rel=2e-4)
    slopes = sg.jacrev(sg.implicit(lambda a: rough(a, 1e-7), lambda x, a: np.sinh(x) - a))
    assert_same(slopes(np.array([0.0, 0.75])), np.diag([1.0, 0.8]), 1e-6)


def test_each_unknown_is_judged_by_its_own_size():
    solve = sg.implicit(lambda a, b, found: found, lambda x, a, b, found: a @ x - b)
    slopes, apart, coupled = sg.jacrev(solve, 1), np.eye(2), np.array([[1.0, 1.0], [1.0, -1.0]])
    for a, root, found in [
        (apart, [1e3, 2], [1e3, 0.5]),
        (coupled, [1e3, 2], [1e3, 0.5]),
        (apart, [1, 1e-8], [1, 5e-7]),
    ]:
        with pytest.raises(ArithmeticError, match="has not converged"):
            slopes(a, a @ root, np.array(found))
    for a, root in [(apart, [1e3, 0]), (coupled, [1e3, 0]), (coupled, [1e3, 1e-5]), (apart, [0, 0])]:
        assert_same(slopes(a, a @ root, np.array(root) + 1e-5), np.linalg.inv(a))


def test_a_small_root_is_not_taken_for_zero():
    solve = sg.implicit(lambda a, error: a + error, lambda x, a, error: x - a)
    slope = sg.grad(lambda a, error: np.log(solve(a, error)))
    for a in (1e-5, 1e-8, 1e-11):
        assert slope(a, 1e-6 * a) == pytest.approx(1 / a, rel=1e-5)
        with pytest.raises(ArithmeticError, match="has not converged"):
            slope(a, 5e-7)
