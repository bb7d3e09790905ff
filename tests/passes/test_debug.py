"""`debug=True` names the line that makes the first NaN, and otherwise changes nothing."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
from fuzz.cases import drawn
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg

X = np.array([2.0, 0.5, 3.0])
WAYS = {
    "jit": lambda f, x: sg.jit(f, debug=True)(x),
    "grad": lambda f, x: sg.grad(f, debug=True)(x),
    "jvp": lambda f, x: sg.jvp(f, (x,), (np.ones_like(x),), debug=True),
    "vjp": lambda f, x: sg.vjp(f, x, debug=True)[1](1.0),
    "linearize": lambda f, x: sg.linearize(f, x, debug=True)[1](np.ones_like(x)),
    "jacfwd": lambda f, x: sg.jacfwd(f, debug=True)(x),
    "hessian": lambda f, x: sg.hessian(f, debug=True)(x),
}


def assert_blames_marked_line(body, way, message, x=X):
    f = program("x", body, scipy=scipy)
    line = 2 + [row.endswith("# here") for row in body.strip().splitlines()].index(True)
    with pytest.raises(FloatingPointError, match=f"^{f.__code__.co_filename}:{line}: {message}"):
        WAYS[way](f, x)


IN_A_VALUE = """
    total = 0.0
    for v in x:
        total += np.sqrt(2.5 - v)
        total += np.log(v - 1.0)  # here
    return total
"""
IN_A_DERIVATIVE = """
    total = 0.0
    for v in x:
        base = v - 1.0
        power = base ** x[0]  # here
        total += np.sin(power)
    return total
"""


@pytest.mark.parametrize("way", WAYS)
def test_the_first_nan_of_the_run_is_named_with_its_operands(way):
    assert_blames_marked_line(IN_A_VALUE, way, r"`log` made a NaN of -0\.5")


@pytest.mark.parametrize("way", list(WAYS)[1:])
def test_a_nan_that_only_the_derivative_has(way):
    assert_blames_marked_line(IN_A_DERIVATIVE, way, "a derivative became NaN")


@pytest.mark.compiled
def test_both_kinds_in_machine_code():
    assert_blames_marked_line(IN_A_VALUE, "grad", "`log` made a NaN")
    assert_blames_marked_line(IN_A_DERIVATIVE, "grad", "a derivative became NaN")


@pytest.mark.parametrize(
    "line",
    [
        "y = x[0] * np.inf - np.inf",
        "y = np.sum(np.sqrt(x - 1.0))",
        "y = np.where(x > 1.0, np.log(x - 1.0), 0.0).sum()",
        "y = (np.outer(x - 1.0, x) * np.inf).sum(axis=0)[0]",
        "y = (x - 2.0) @ np.full(3, np.inf)",
        "y = (np.outer(x - 2.0, x) @ np.full((3, 3), np.inf))[0, 0]",
        "y = scipy.special.softmax(x * np.inf)[0]",
        "y = scipy.stats.gamma.logpdf(x, -x[0]).sum()",
        "np.divide(x - 2.0, x - 2.0, out=x.copy()); y = 1.0",
    ],
)
def test_every_kind_of_operation_is_watched(line):
    assert_blames_marked_line(f"z = x * 2.0\n{line}  # here\nreturn y + z[0]", "jit", "`.*` made a NaN")


@pytest.mark.parametrize("x", [0.0, np.zeros(1)])
def test_opposite_infinities_that_meet_in_an_adjoint(x):
    body = "a = np.sqrt(x)  # here\nb = np.sqrt(2.0 * x)\nreturn np.sum(a - b)"
    assert_blames_marked_line(body, "grad", "a derivative became NaN", x)


def test_a_nan_in_a_recursive_helper_or_a_custom_pullback():
    def power(x, n):
        if n == 0:
            return (-x) ** x
        return np.sin(power(x, n - 1))

    with pytest.raises(FloatingPointError, match=f":{power.__code__.co_firstlineno + 2}: a derivative"):
        sg.grad(power, debug=True)(np.float64(2.0), 2)

    def double(x):
        return 2.0 * x

    @sg.derivative(of=double)
    def double_vjp(x):
        return double(x), lambda ct: ct * np.sqrt(-x)

    with pytest.raises(FloatingPointError, match=f":{double_vjp.__code__.co_firstlineno + 2}: `sqrt`"):
        sg.grad(lambda x: double(x) + 1.0, debug=True)(1.0)


def test_what_does_not_run_raises_nothing():
    def f(x, s):
        total = s
        for v in x:
            total += v * s
            if s > 0.0:
                total += np.log(s) + s ** x[0]
        return total

    assert_gradient(f, X, -1.0, debug=True)


def test_a_density_outside_its_support_raises_nothing():
    assert_gradient(lambda x, shape: scipy.stats.gamma.pdf(x - 1.0, shape).sum(), X, 2.5, debug=True)


def test_a_nan_that_is_only_passed_on_raises_nothing():
    def f(w, data):
        total = 0.0
        for scaled in 2.0 * data:
            if not math.isnan(scaled):
                total += w * scaled
        return total

    assert sg.value_and_grad(f, debug=True)(3.0, np.array([1.0, np.nan, 4.0])) == (30.0, 10.0)


def test_pythons_own_errors_come_first_and_no_handler_hides_a_nan():
    assert_like_python(f := program("x", "math.log(x)"), -1.0, compiled=sg.jit(f, debug=True))
    body = "try:\n    return np.log(-x[0])  # here\nexcept Exception:\n    return 0.0"
    assert_blames_marked_line(body, "jit", "`log`")


def test_a_zero_still_absorbs_and_a_transpose_is_still_found():
    assert not sg.grad(lambda v: np.sqrt(v @ v) ** 2, debug=True)(np.zeros(3)).any()
    a = numbers(3, 3)
    np.testing.assert_allclose(sg.linear_transpose(lambda v: 2.0 * (a @ v), X, debug=True)(X)[0], 2.0 * X @ a)


@pytest.mark.parametrize("check", ["gradient", "forward_mode", "pullback", "jacobian", "sparse_jacobian"])
def test_a_sound_program_has_the_same_derivatives(check):
    assert dataclasses.replace(drawn(len(check), check), options={"debug": True}).run()
