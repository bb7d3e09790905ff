"""Which operand carries out an operator, and what an augmented assignment stores."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support.against_python import assert_not_compiled
from support.oracles import assert_gradient, assert_like_python, program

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


class Cached(Reflecting):
    @functools.cached_property
    def doubled(self):
        return self.u * 2

    @functools.cached_property
    def parts(self):
        return {"list": [self.u[0]], "fresh": self.u * 2, "old": self.u}

    @functools.cached_property
    def rng(self):
        return np.random.default_rng(0)

    def __getattr__(self, name):
        return self.u * 3


@dataclass(frozen=True)
class Frozen:
    u: np.ndarray


class Shifted(NamedTuple):
    first: float
    second: float

    def __radd__(self, number):
        return Shifted(number + self.first, self.second)

    __rmul__ = __radd__


class Sized(Reflecting):
    def __len__(self):
        return len(self.u)

    def __getitem__(self, key):
        return self.u[key]


class Flags(enum.IntFlag):
    FIRST = 1


class Levels(float, enum.Enum):
    LOW = 0.5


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


@pytest.mark.parametrize(
    ("start", "statement", "cause"),
    [("x", "a = a * Reflecting(x)", "not call its `__rmul__`"), ("(1.0, 2.0)", "a += range(2)", "is not supported on")],
)
def test_operands_that_give_no_numbers_are_refused(start, statement, cause):
    assert_not_compiled(function(start, statement), X, cause=cause)


@pytest.mark.parametrize(
    ("start", "statement", "result"),
    [
        ("Halved(x)", "a.whole *= x", "a.half"),
        ("Halved(x)", "a[1:] += x[0] ** 2", "a.half"),
        ("Capped(x)", "a.u *= x", "a.u"),
        ("Cached(x)", "a.tripled *= x", "a.tripled"),
        ("Cached(x * x)", "a.parts['old'][0] *= x[1]", "a.u"),
        ("[x[0], 2.0]", "a[:1] += [x[1]]", "before"),
        ("[v * v for v in x]", "a[1:] *= 2", "before"),
    ],
)
def test_an_update_of_a_copy_is_assigned_back(start, statement, result):
    assert_gradient(function(start, statement, f"np.sum(np.sin({result}))"), X, forward=False)


@pytest.mark.parametrize(
    "statement",
    [
        "a.doubled /= x.sum()",
        "a.doubled[0] += x[1]",
        "a.doubled[::2].fill(1.0)",
        "a.parts['list'].append(1.0)",
        "a.parts['fresh'][0] = 1.0",
        "a.parts['new'] = 1.0",
        "a.rng.random()",
    ],
)
def test_a_change_to_what_a_cached_property_makes_is_kept(statement):
    result = "a.doubled.sum() + len(a.parts) + len(a.parts['list']) + a.parts['fresh'][0] + a.rng.random()"
    assert_like_python(function("Cached(x)", statement, result), X)


def test_a_cached_property_can_be_read_and_replaced():
    f = function("Cached(x)", "a.doubled = a.doubled * a.parts['list'][0]\na.doubled *= x", "a.doubled.sum()")
    assert_gradient(f, X, forward=False)


@pytest.mark.parametrize(("start", "statement"), [("(x * 2,)", "a[0] += x"), ("Frozen(x * 2)", "a.u += x")])
def test_an_update_of_what_cannot_be_assigned_raises(start, statement):
    assert_like_python(function(start, statement, "x"), X)


@pytest.mark.parametrize("operand", ["x", "[1.0, 2.0]", "np.outer(x, x)", "x[:, None]"])
def test_a_product_in_place_needs_a_square_matrix(operand):
    assert_like_python(function("np.outer(x, x)", f"a @= {operand}", "before"), X)


@pytest.mark.parametrize("start", ["[]", "[1.0]"])
def test_flat_extends_a_list(start):
    assert_gradient(function(start, "a += np.outer(x, x).flat"), X, forward=False)
    assert_like_python(function(start, "a += x.flat", "a, x.flat == [x[0], 0.0], x.flat + x"), X)


def test_an_update_of_flat_leaves_its_array():
    assert_like_python(function("x.flat", "a += x[0]", "a, x"), X)


def test_one_of_numpys_numbers_yields_to_no_sequence():
    results = "x[0] + a, np.argmax(x) * a, float(x[0]) + a, x[0] * Reflecting(x), x + a"
    assert_like_python(function("Shifted(x[1], 2.0)", "pass", results), X)
    assert_not_compiled(function("Sized(x)", "a = x[0] * a", "a"), X, cause="__array_ufunc__ = None")


def test_an_array_takes_a_member_of_an_enum_for_its_number():
    assert_like_python(function("np.arange(3)", "pass", "a == Flags.FIRST, a / 2 != Levels.LOW, x * Levels.LOW"), X)


def test_an_update_that_declines_falls_back_to_the_operator():
    assert_gradient(function("Declining(x)", "a += x", "a.sum()"), X, forward=False)
