"""Which operand carries out an operator, and what an augmented assignment stores."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from oracles import assert_gradient, assert_like_python, program

import satgrad as sg

X = np.array([0.7, -1.3])
SERIES = pd.Series([3.0, 4.0])


class Reflecting:
    def __init__(self, u):
        self.u = u

    def __radd__(self, other):
        return self.u**3

    __rmul__ = __radd__


class Outranking(Reflecting):
    __array_priority__ = 1


class WithoutUfuncs(Reflecting):
    __array_ufunc__ = None


class Declining(Reflecting):
    def __iadd__(self, other):
        return NotImplemented

    def __add__(self, other):
        return self.u * other


class Pair(NamedTuple):
    u: float
    v: float

    def __rmul__(self, other):
        return Pair(self.v, self.u)

    def __radd__(self, other):
        return NotImplemented


class Halved:
    """What is read from it is a copy."""

    def __init__(self, u):
        self.half = u / 2

    @property
    def whole(self):
        return self.half * 2

    @whole.setter
    def whole(self, u):
        self.half = u / 2

    def __getitem__(self, key):
        return self.whole[key]

    def __setitem__(self, key, u):
        self.half[key] = u / 2


class Capped(Reflecting):
    def __setattr__(self, name, u):
        object.__setattr__(self, name, np.tanh(u))


def function(start, statement, result="np.sum(np.sin(a)) + len(before) * before[0]"):
    return program("x", f"a = before = {start}\n{statement}\nreturn {result}", **globals())


@pytest.mark.parametrize("start", ["[x[0], 2.0]", "[v * v for v in x]"])
@pytest.mark.parametrize("operand", ["x", "x[:, None]", "Reflecting(x)"])
@pytest.mark.parametrize("operator", ["+=", "*="])
def test_the_right_operand_goes_before_a_list(start, operator, operand):
    assert_gradient(function(start, f"a {operator} {operand}"), X, forward=False)


@pytest.mark.parametrize("statement", ["a += Pair(x[0], x[1])", "a += x.tolist()", "a *= np.argmin(x) + 1"])
def test_a_list_grows_if_the_right_operand_leaves_it_to(statement):
    assert_like_python(function("[x[0], 2.0]", statement, "a, before"), X)


@pytest.mark.parametrize("start", ["[x[0], 2.0]", "(x[0], 2.0)", "[v * v for v in x]", "[[x[0]], [2.0]]", "range(3)"])
def test_one_of_numpys_numbers_makes_an_array_of_a_sequence(start):
    results = "a, before == x[0], np.argmin(x) != before, before < x[0], x[0] - before, before == float(x[0])"
    assert_like_python(function(start, "a += x[1]", results), X)


def test_each_element_differs_from_what_is_no_number():
    assert_like_python(program("x", "x == None, 'a' != x, None in x, 'a' in range(2), [0, 1] in range(2)"), X)


def test_a_list_plus_a_series_is_a_series():
    assert_gradient(function("[x[0], 2.0]", "a += SERIES", "np.sum(a * a)"), X, forward=False)


@pytest.mark.parametrize("operand", ["Pair(x[0], x[1] ** 2)", "Outranking(x)", "WithoutUfuncs(x)"])
def test_an_array_yields_only_to_a_class_that_asks(operand):
    assert_gradient(function("x", f"a = a * {operand}"), X, forward=False)


@pytest.mark.parametrize(("start", "statement"), [("x", "a = a * Reflecting(x)"), ("(1.0, 2.0)", "a += range(2)")])
def test_operands_that_give_no_numbers_are_refused(start, statement):
    with pytest.raises(sg.UnsupportedError, match="is not supported on"):
        sg.jit(function(start, statement))(X)


@pytest.mark.parametrize(
    ("start", "statement", "result"),
    [
        ("Halved(x)", "a.whole *= x", "a.half"),
        ("Halved(x)", "a[1:] += x[0] ** 2", "a.half"),
        ("Capped(x)", "a.u *= x", "a.u"),
        ("[x[0], 2.0]", "a[:1] += [x[1]]", "before"),
        ("[v * v for v in x]", "a[1:] *= 2", "before"),
    ],
)
def test_an_update_of_a_copy_is_assigned_back(start, statement, result):
    assert_gradient(function(start, statement, f"np.sum(np.sin({result}))"), X, forward=False)


@pytest.mark.parametrize("operand", ["x", "[1.0, 2.0]", "np.outer(x, x)"])
def test_a_product_in_place_needs_a_matrix(operand):
    assert_like_python(function("x.copy()", f"a @= {operand}", "before"), X)


def test_an_update_that_declines_falls_back_to_the_operator():
    assert_gradient(function("Declining(x)", "a += x", "a.sum()"), X, forward=False)
