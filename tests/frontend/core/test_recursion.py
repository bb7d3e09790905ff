"""Calls that stay calls: recursion, and chains of helpers too long to inline."""

import linecache

import numpy as np
import pytest

import satgrad as sg


def legendre(n, x):
    if n < 2:
        return x if n else 1.0
    return ((2 * n - 1) * x * legendre(n - 1, x) - (n - 1) * legendre(n - 2, x)) / n


def even_steps(x, n):
    return x if n == 0 else np.sin(odd_steps(x * 1.1, n - 1))


def odd_steps(x, n):
    return x * x if n == 0 else even_steps(x + 0.3, n - 1) * x


def pairwise(x, low, high):
    if high - low == 1:
        return np.sin(x[low])
    middle = (low + high) // 2
    return pairwise(x, low, middle) * 0.9 + pairwise(x, middle, high) ** 2


def by_slices(x):
    return x[0] if len(x) == 1 else x[0] * np.cos(by_slices(x[1:]))


def smooth(x, depth):
    if depth == 0:
        return x
    return smooth(np.tanh(x) + 0.5 * x[::-1], depth - 1) * x


def relax(u, k):
    if k < len(u):
        u[k] = u[k] * u[k - 1] + 0.1
        relax(u, k + 1)
        u[k - 1] += np.sin(u[k])


def relaxed_twice(u):
    total = 0.0
    for _ in range(2):
        relax(u, 1)
        total += np.sum(u * u)
    return total


def laplace(a, row, used):
    if row == len(a):
        return 1.0
    total, sign = 0.0, 1.0
    for column in range(len(a)):
        if not used[column]:
            used[column] = True
            total += sign * a[row, column] * laplace(a, row + 1, used)
            used[column] = False
            sign = -sign
    return total


def nested_recursion(x):
    def power(n):
        return 1.0 if n == 0 else x * power(n - 1)

    return power(4) + power(2)


V = np.array([0.7, -0.4, 1.2, 0.5, 0.9])
CASES = [
    (lambda x: legendre(6, x), (0.35,)),
    (even_steps, (0.4, 5)),
    (lambda x: pairwise(x, 0, len(x)), (V,)),
    (by_slices, (V,)),
    (lambda x: np.sum(smooth(x, 3)), (V,)),
    (relaxed_twice, (V,)),
    (lambda a: laplace(a, 0, np.zeros(3, bool)), (np.sin(np.arange(9.0) ** 2).reshape(3, 3),)),
    (nested_recursion, (1.3,)),
]


@pytest.mark.parametrize(("f", "args"), CASES)
def test_a_recursion_has_pythons_value_and_derivatives(f, args):
    copies = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    assert sg.value_and_grad(f)(*args)[0] == pytest.approx(f(*copies), rel=1e-12)
    sg.check_grads(f, args)


@pytest.mark.parametrize("case", [0, 2, 5])
@pytest.mark.sweep
def test_a_recursion_has_second_derivatives(case):
    sg.check_grads(*CASES[case], order=2)


@pytest.mark.compiled
@pytest.mark.parametrize("case", [1, 5, 6])
def test_a_compiled_recursion(case):
    sg.check_grads(*CASES[case])


def test_a_recursion_writes_its_callers_array():
    given, expected = V.copy(), V.copy()
    sg.jit(relax)(given, 1)
    relax(expected, 1)
    np.testing.assert_allclose(given, expected, rtol=1e-14)


def test_the_depth_is_not_compiled_in():
    slope = sg.grad(legendre, 1)
    assert [slope(n, 1.0) for n in (1, 2, 7)] == pytest.approx([1, 3, 28])
    assert slope.inspect(2, 1.0).source == slope.inspect(9, 1.0).source


@pytest.mark.compiled
def test_endless_recursion_raises_and_leaves_the_next_call_unharmed():
    slope = sg.grad(even_steps)
    with pytest.raises(RecursionError):
        slope(0.4, -1)
    assert slope(0.4, 1) == pytest.approx(np.cos(0.44**2) * 2 * 0.44 * 1.1)


def test_an_error_deep_in_a_recursion_has_its_class():
    with pytest.raises(IndexError):
        sg.grad(pairwise)(V, 0, 8)


def test_a_function_that_calls_its_own_derivative_is_refused():
    def f(x, n):
        return x * x if n == 0 else sg.grad(f)(x, n - 1)

    with pytest.raises(sg.CompileError, match="own derivative"):
        sg.jit(f)(1.0, 2)


def test_a_chain_of_helpers_that_each_call_the_next_twice_stays_small():
    lines = ["def f0(x, n):\n    return 0.5 * x\n"]
    lines += [
        f"def f{k}(x, n):\n    return x * x if n == 0 else f{k - 1}(x, n - 1) + f{k - 1}(0.5 * x, n - 1)\n"
        for k in range(1, 25)
    ]
    source, namespace = "".join(lines), {}
    linecache.cache["<chain>"] = (len(source), None, source.splitlines(True), "<chain>")
    exec(compile(source, "<chain>", "exec"), namespace)
    slope = sg.grad(namespace["f24"])
    assert slope(2.0, 5) == pytest.approx(4.0 * 1.25**5)
    assert len(slope.inspect(2.0, 5).source.splitlines()) < 5000


def optional_result(x, n):
    if n == 0:
        return None
    rest = optional_result(x * x, n - 1)
    return x if rest is None else rest + x


def guarded(x, n):
    if x > 2:
        raise ValueError("too big")
    if n == 0:
        return x
    try:
        return x * guarded(x * 1.5, n - 1)
    except ValueError:
        return x * x


def collect(x, n, before, after):
    if n > 0:
        before.append(x * n)
        collect(np.sin(x), n - 1, before, after)
        after.append(x + n)


def collected(x, n):
    before, after = [], []
    collect(x, n, before, after)
    return sum(a * b for a, b in zip(before, after))


@pytest.mark.parametrize("f", [lambda x, n: 2.0 * optional_result(x, n), guarded, collected])
def test_a_recursion_with_optionals_handlers_or_lists(f):
    assert sg.value_and_grad(f)(0.7, 4)[0] == pytest.approx(f(0.7, 4))
    sg.check_grads(f, (0.7, 4))


def test_a_differential_of_a_recursion_is_checked_at_a_tie():
    def f(x, depth=3):
        return x * x if depth == 0 else x * f(x, int(depth - 1 + 0 * x))

    assert sg.jvp(f, (0.5,), (1.0,))[1] == pytest.approx(5 * 0.5**4)
