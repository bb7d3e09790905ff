"""Nests that pass over the same rows are joined only where each still sees what it would have seen alone."""

import ast

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg

NESTS = """
    n, m = a.shape
    b, c, s = a * 2.0, a + 1.0, 0.0
    s += b[0, 0]
    for i in range(n - 1):
        for j in range(m):
            {first}
    {between}
    for i in range(n - 1):
        for j in range(m):
            {second}
    return s, b, c"""


def outer_loops(compiled, *args):
    (kernel,) = (x for x in ast.parse(compiled.inspect(*args).source).body if getattr(x, "name", "") == "kernel")
    return sum(isinstance(statement, ast.For) for statement in kernel.body)


@pytest.mark.parametrize(
    ("first", "between", "second", "is_joined"),
    [
        ("b[i + 1, j] += b[i + 1, 0]", "pass", "c[i, j] = b[i, j] * b[i + 1, m - 1 - j]", True),
        ("b[i + 1, j] += a[i, j]", "pass", "b[i, j] *= b[i + 1, j]", True),
        ("b[i, j] += a[i, j]", "pass", "c[i, j] = b[i + 1, j] * a[i, j]", False),
        ("b[i + 1, j] += b[i, j]", "pass", "b[i + 1, j] *= 3.0", False),
        ("b[i, j] += a[i, j]", "pass", "c[i, j] = b[n - 1 - i, j] * a[i, j]", False),
        ("b[i, j] += a[i, j]", "s += b[1, 0]", "c[i, j] = b[i, j] * s", False),
        ("s += a[i, j]", "pass", "c[i, j] = a[i, j] * s", False),
        ("c[i, j] = b[i + 1, j] + b[0, j]", "pass", "b[i, j] = c[i, j]", False),
    ],
)
def test_two_nests(first, between, second, is_joined):
    f = program("a", NESTS.format(first=first, between=between, second=second))
    compiled = sg.jit(f)
    assert outer_loops(compiled, numbers(4, 3)) == 3 - is_joined
    for a in numbers(4, 3), numbers(1, 1), numbers(2, 0), np.full((2, 2), np.nan):
        assert_like_python(f, a, compiled=compiled)


def test_a_gradient_through_two_products_with_one_matrix():
    f = program("a, x", "y = (a @ x) @ a\nreturn y @ y")
    assert_gradient(f, numbers(4, 3), numbers(3), forward=False)
    assert_like_python(f, numbers(4, 3), numbers(2))
