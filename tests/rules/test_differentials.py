"""Operations on arrays: the rules that are made from a declaration, and how a wrong one is reported."""

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_same, numbers

import satgrad as sg
from satgrad.driver.rule_tests.runner import on_arrays
from satgrad.driver.rule_tests.verification import verdicts

FORMULAS = """
operation row_squares(a[i, j]) -> y[i] = a * a
d row_squares(a) = 2 * diagonal_vector(da @ a.T)

operation ramp(x[i], c) -> y[i] = (i + c) * x
    linear in x with transpose ramp(dy, c)
d ramp(x, c) = dc * x

operation blend(a[...], b[...]) -> y[...] = a + 2 * b
    linear in a, b with transpose dy, 2 * dy

operation quotients(a[...], b[...]) -> y[...] = a / b
d quotients(a, b) = (da - y * db) / b

operation form(u[i], a[i, j], v[j]) -> y = u * a * v
d form(u, a, v) = du @ a @ v + inner(da, outer(u, v)) + u @ (a @ dv)
"""


def declared(rules, a, x):
    cube = a[:, :, None] * x
    mixed = rules.quotients(rules.blend(cube, np.sin(cube)), 2 + cube**2)
    squares = rules.row_squares(mixed[..., 0])
    return np.sum(mixed) * rules.form(squares, a, rules.ramp(x, a[0, 0]))


def in_numpy(a, x):
    cube = a[:, :, None] * x
    mixed = (cube + 2 * np.sin(cube)) / (2 + cube**2)
    return np.sum(mixed) * (np.sum(mixed[..., 0] ** 2, 1) @ a @ ((np.arange(len(x)) + a[0, 0]) * x))


def test_both_modes_and_second_derivatives_follow_from_the_declarations(load):
    rules, a, x = load(FORMULAS), numbers(2, 3), numbers(3, seed=1)

    def f(a, x):
        return declared(rules, a, x)

    assert_same(f(a, x), in_numpy(a, x))
    assert_gradient(f, a, x, rules=rules)
    assert_same(sg.hessian(f, rules=rules)(a, x), sg.hessian(in_numpy)(a, x), 1e-10)


def test_a_differential_may_use_a_length(load):
    rules = load("operation twice(a[i, n]) -> y[i, n] = 2 * a\nd twice(a) = n * da")
    assert_same(sg.grad(lambda a: np.sum(rules.twice(a)), rules=rules)(numbers(2, 5)), np.full((2, 5), 5.0))


def test_an_operand_that_no_differential_names_is_refused(load):
    rules, x = load("operation paired(a[n], b[n]) -> y[n] = a * b\nd paired(a, b) = da * b"), numbers(3)

    def f(a, b):
        return np.sum(rules.paired(a, b))

    assert_same(sg.grad(f, rules=rules)(x, 2 * x), 2 * x)
    with pytest.raises(sg.NotDifferentiableError, match="`paired` by `b`"):
        sg.grad(f, 1, rules=rules)(x, x)


def test_an_operation_outside_its_guard_adds_nothing_whatever_the_shapes(backend):
    def f(a, b):
        total = np.sum(a * a) + np.sum(b)
        if len(b) == len(a):
            total += np.sum(np.linalg.solve(a, b) @ b.T) + np.linalg.slogdet(a @ b @ b.T)[1]
        return total

    a, b = numbers(3, 3), numbers(5, 2)
    assert_same(sg.grad(f, (0, 1), backend=backend)(a, b), (2 * a, np.ones_like(b)))


def test_the_checker_refutes_a_missing_transpose(load):
    rules = load("d inverse(a) = -(y.T @ da @ y)\n" + FORMULAS)
    assert {verdict.name for verdict in verdicts(rules) if not verdict.passes} == {"push_inverse", "pull_inverse"}


def test_the_checker_refutes_a_false_independent_clause(load):
    rules = load("operation down(a[m, n]) -> y[m, n] = numpy.cumsum(a, axis=0)\n    independent m, n")
    assert [(each.name, each.passes) for each in verdicts(rules)] == [
        ("down: independent m", False),
        ("down: independent n", True),
    ]


def test_formulas_mean_the_same_in_kernels_and_in_python(load):
    rules = load("operation repeated(a[i], w[j]) -> y[i] = a")
    a, w = numbers(3, 3), numbers(2, 2)
    assert_same(sg.jit(lambda a, w: rules.repeated(a[0], w[0]), rules=rules)(a, w), 2 * a[0])
    assert_same(sg.jit(lambda a, w: on_arrays(rules, "fitted", a @ a, w), rules=rules)(a, w), (a @ a)[:2, :2])


def test_a_routine_that_takes_factors_can_be_given_their_transpose(backend):
    rules, a, b = sg.load_rules(), numbers(3, 3) + np.eye(3), numbers(3, 2)
    flipped = np.ascontiguousarray(on_arrays(rules, "lu", a).T)
    solve = sg.jit(lambda flipped, a, b: on_arrays(rules, "solve_by_factors", flipped.T, 0.0, 0.0, a, b))
    assert_same(solve(flipped, a, b), np.linalg.solve(a, b))


TIMES = "operation f(a[m, n], x[n]) -> y[m] = a * x\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("operation f(x[n]) -> y[m] = x", "1:24: no operand gives the length `m`"),
        ("operation f(x[n]) -> x[n] = x", "the name `x` is used twice"),
        ("operation f(x[n]) -> y[n / 2] = numpy.sin(x)", "cannot be part of a length"),
        ("operation f(x[n]) -> y[...] = x", "`...` cannot stand here"),
        ("operation f(x) -> y = x", "takes and gives no array"),
        ("operation f(x[n]) -> y[n + 1] = x", "a formula cannot give the entries"),
        ("operation f(x[n]) -> y[n] = numpy.sin(2 * x)", "cannot be passed to a routine"),
        ("operation f(x[n]) = x", "not well formed"),
        ("operation f(x[n, n]) -> y[n] = numpy.diag(x)\n    independent n", "cannot be independent"),
        (TIMES + "    constant z", "unknown parameter `z`"),
        (TIMES + "    lineer in x", "unknown clause"),
        (TIMES + "    linear in x with transpose a @ dy", "shapes do not fit"),
        (TIMES + "    linear in x with transpose dy", r"shape \[m\], but the operand is an array of shape \[n\]"),
        (TIMES + "d f(a, x) = da @ dx", "more than one operand"),
        (TIMES + "d f(a, x) = a @ dx + y", "has no differential"),
        (TIMES + "d f(a, x) = dx", r"but the result is an array of shape \[m\]"),
        (TIMES + "d f(a, x) = f(a, dx)", "`f` has no transpose in `x`"),
        (TIMES + "d f(a, x) = cos(y) * (a @ dx)", "takes numbers"),
        (TIMES + "d f(a, x) = exp(x @ dx) * y", "`exp` is not linear"),
        (TIMES + "d f(a, x) = a @ dz", "`dz` is not bound"),
        (TIMES + "d f(a) = da", "takes 2 argument"),
        (TIMES + "d f(a, x) / dx = a", "has a differential"),
        ("d eigh(a, driver) = da", "name one of its results"),
        ("d sin(x) = cos(x) * dx", "a line for each partial"),
        ("primitive g(x) = det(x)", "is an operation on arrays"),
        ("define g(a) = g(a).T", "in terms of itself"),
        ("define g(a) = a @ b", "`b` is not bound"),
        ("rule r [exact]: tril(a, a) => a", "takes 1 argument"),
    ],
)
def test_a_wrong_declaration_is_reported_as_it_is_loaded(load, text, message):
    with pytest.raises(sg.RuleError, match=message):
        load(text)
