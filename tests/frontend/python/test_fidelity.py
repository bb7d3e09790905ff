"""Corners of Python, NumPy and pandas in which compiled code must agree with them, or refuse."""

import dataclasses
import enum
import itertools
import math
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support.against_python import assert_not_compiled
from support.oracles import assert_like_python, program
from support.releases import skip_if_unmended

import satgrad as sg
from satgrad.frontend.datamodel import summation

X, SQUARE, MAX = np.arange(1.0, 5.0), np.arange(16.0).reshape(4, 4), sys.maxsize


def agrees(body, *args, **names):
    """The body's parameters are `x` and `y`."""
    assert_like_python(program("x=None, y=None", body, sys=sys, it=itertools, **names), *args)


def is_refused(cause, body, *args, **names):
    assert_not_compiled(program("x=None, y=None", body, **names), *args, cause=cause)


# ---- Integers near the limits of 64 bits


@pytest.mark.compiled
def test_ranges_and_slices_with_extreme_bounds():
    body = "list(it.islice(range(a, b, step), 3)), len(range(a, b, step)), 7 in range(a, b, step)"
    ranged, sliced = program("a, b, step", body, it=itertools), lambda *key: (X[slice(*key)], [1, 2, 3][slice(*key)])
    compiled, bounds = (sg.jit(ranged), sg.jit(sliced)), [-MAX - 1, -(2**62), -5, 1, 2**62, MAX]
    for a, b, step in itertools.product(bounds, bounds, [-MAX - 1, -3, 1, 3, MAX]):
        assert_like_python(sliced, a, b, step, compiled=compiled[1])
        if abs(b - a) <= MAX:
            assert compiled[0](a, b, step) == ranged(a, b, step)
        elif abs(b - a) > MAX + 1:
            with pytest.raises(OverflowError):
                compiled[0](a, b, step)


@pytest.mark.parametrize("numbers", ["1, sys.maxsize, 3", "-5, sys.maxsize", "5, -sys.maxsize, -2"])
def test_a_range_without_end(numbers):
    agrees(f"for i in range({numbers}):\n    if abs(i) > 10:\n        return i")


@pytest.mark.parametrize("use", ["x[y]", "x[:y]", "[1, 2][y]", "[1, 2][y:]", "{-1: 2}.get(y, 0)", "np.array([y], int)"])
def test_a_uint64_does_not_wrap(use):
    agrees(use, X, np.uint64(2**64 - 1))


@pytest.mark.compiled
def test_an_int_is_compared_with_a_float_exactly():
    f = program("i, x", "i < x, i <= x, i == x, i != x, x < i, x <= i, 10**30 > x, i < 10**30")
    compiled = sg.jit(f)
    for i in (2**53 + 1, -(2**53) - 1, 2**53 + 3, MAX, -MAX - 1, 3):
        for x in (float(i), math.nan, math.inf, 1e30):
            assert compiled(i, x) == f(i, x)


# ---- Sums


@pytest.mark.parametrize("is_compensated", [False, True])
@pytest.mark.parametrize("total", ["sum(x)", "sum(v for v in x)", "sum(x[1:], x[0])"])
def test_sum_is_compensated_where_pythons_is(total, is_compensated, monkeypatch):
    if is_compensated == summation.IS_COMPENSATED:
        agrees(total, [1e100, 1.0, -1e100])
    monkeypatch.setattr(summation, "IS_COMPENSATED", is_compensated)
    f = program("x", total)
    assert sg.value_and_grad(f)([1e100, 1.0, -1e100]) == (float(is_compensated), [1.0, 1.0, 1.0])
    assert sg.jit(f)([1e100, 1.0, math.inf]) == math.inf
    assert sg.jit(f)([np.float64(v) for v in (1e100, 1.0, -1e100)]) == 0.0


@pytest.mark.parametrize("total", ["sum(x)", "sum(v for v in x)", "math.fsum(x)"])
def test_a_compensated_sum_is_linear(total, monkeypatch):
    monkeypatch.setattr(summation, "IS_COMPENSATED", True)
    assert sg.linear_transpose(program("x", f"3 * {total}"), [0.0, 0.0, 0.0])(2.0) == ([6.0, 6.0, 6.0],)
    with pytest.raises(sg.NotDifferentiableError, match="linear"):
        sg.linear_transpose(program("x", f"1 + {total}"), [0.0, 0.0, 0.0])(2.0)


def test_fsum_is_exact_or_refused():
    agrees("math.fsum(x)", [1e100, 1.0, -1e100])
    is_refused("cancel", "math.fsum(x)", [1e100, 1.0, -1e100, 1e-100, 1e50, -1.0, -1e50])


def test_einsum_with_an_infinity():
    rows, weights = np.array([[1.0, -2.0, 4.0], [1.0, 1.0, 1.0]]), np.array([np.inf, 1.0])
    agrees("np.einsum('ij,i->i', x, y), np.einsum('ji,i->i', x.T.copy(), y)", rows, weights)
    is_refused("infinity", "np.einsum('ij,i->i', x[:, :2], y)", rows, weights)
    is_refused("infinity", "np.einsum('i,ij,jk,k->', y, x, x.T, y)", rows, weights)


# ---- Identity in containers


class Unequal:
    def __eq__(self, other):
        return False


def test_an_item_is_found_by_identity():
    agrees("x in [x], [x] == [x], [x].index(x)", X)
    agrees("v = Unequal()\nreturn v in [v], [v] == [v], v in [Unequal()]", Unequal=Unequal)
    agrees("x in [1.0, 2.0], y[0] in [x]", math.nan, np.array([math.nan]))


@pytest.mark.parametrize("test", ["x in [x]", "[x] == [x]", "(x, 1) < (x, 2)", "[x].count(x)"])
def test_two_nans_have_no_identity(test):
    is_refused("one object", test, math.nan)


# ---- Iterators


def added_up(items, x):
    for item in items:
        x[2] += item


@pytest.mark.parametrize(
    "body",
    [
        "for i, v in enumerate(2 * x[k] for k in range(3)):\n    x[i + 1] = v\nreturn x",
        "for i, v in zip(range(3), (2 * x[k] for k in range(3))):\n    x[i + 1] = v\nreturn x",
        "added_up((v for v in x), x)",
        "c = 1.0\nitems = (c * v for v in x)\nc = 5.0\nreturn sum(items)",
        "sum((lambda c: (c * v for v in x if v > 1))(2.0))",
        "list(it.islice((k * k for k in it.count()), 3))",
        "t = 0.0\nreturn list(enumerate((t := t + v) for v in x)), t",
        "list(zip((v for v in x), (v * v for v in x))), dict(zip('ab', (v for v in x)))",
        "a, b = zip(*[(v, 2 * v) for v in x])\nc = a\na += (1.0,)\nreturn a, c, b[1:], c == (1, 2, 3, 4), c == list(c)",
        "f = x.flat\nf[1] = 5\nreturn f[1] + f[2], sum(x.flat), isinstance(f, np.ndarray)",
    ],
)
def test_iterators(body):
    agrees(body, X, added_up=added_up)


def test_iterators_that_cannot_be_followed():
    side_by_side = "for u, v in zip((w for w in x), (w for w in x)):\n    x[2] = v\nreturn x"
    is_refused("changes meanwhile", side_by_side, X.copy())
    is_refused("read twice", "f = x.flat\nreturn sum(f) + sum(f)", X)
    is_refused("subscript", "i, j = zip(*[(int(v), 0) for v in y[:2]])\nreturn x[i]", SQUARE, X)


# ---- Subclasses and protocols


class Swapped(NamedTuple):
    a: float
    b: float

    def __iter__(self):
        return iter((self.b, self.a))


class Stubborn(NamedTuple):
    a: float
    b: float

    def __getitem__(self, key):
        return 9.0

    def __eq__(self, other):
        return True

    def __array__(self, dtype=None, copy=None):
        return np.array([5.0, 6.0])


@pytest.mark.parametrize("cls", [Swapped, Stubborn])
def test_a_tuple_subclass_is_honoured_where_python_honours_it(cls):
    uses = "x[0], x.a, list(x), x + (1.0,), x * 2, x < (1.5, 0.0), x != (1.0, 3.0), x.index(1.0), list(reversed(x))"
    f = program("x", f"{uses}, np.array(x).tolist(), np.cumsum(x).tolist(), math.dist(x, (0.0, 1.0))")
    assert sg.jit(f)(cls(1.0, 2.0)) == f(cls(1.0, 2.0))


class Reflecting(NamedTuple):
    a: float

    def __radd__(self, other):
        return 9.0

    def __gt__(self, other):
        return 9.0


def test_the_order_in_which_operands_are_asked():
    f = program("x, y", "x + x, (1.0,) + x, x < x, (1.0,) < x, y < x")
    assert sg.jit(f)(Reflecting(1.0), Swapped(1.0, 2.0)) == f(Reflecting(1.0), Swapped(1.0, 2.0))
    agrees("x * y, x[0] * y", np.array([200], np.uint8), enum.IntEnum("Count", "one two").two)


@pytest.mark.parametrize("base", [list, float, int, np.float64, np.ndarray, pd.Series])
def test_other_subclasses_are_refused(base):
    cls = type("Odd", (base,), {"__add__": lambda *_: 7.0, "_constructor": property(type), "__module__": __name__})
    record = dataclasses.dataclass(init=False, repr=False, eq=False)(type("Odder", (cls,), {}))
    for made in [cls] if base is pd.Series else [cls, record]:
        is_refused("Odd", "x + 1", made(1) if base is np.ndarray else made())


class Backwards:
    def __iter__(self):
        return iter([1.0, 2.0])

    def __reversed__(self):
        return iter([7.0])


class Wrapper:
    def __array__(self, dtype=None, copy=None):
        return np.array([1.0, 100.0])


class Masked(Wrapper):
    shape = (7,)

    def sum(self, axis=None, out=None):
        return 1.0

    def cumsum(self, **options):
        return 1.0


class Urgent:
    __array_priority__ = 100

    def __radd__(self, other):
        return other * 2


def test_own_methods_are_honoured():
    agrees("list(reversed(Backwards()))", Backwards=Backwards)
    agrees("v = Masked()\nreturn np.sum(v), np.shape(v), np.max(v), np.concatenate([v, v])", Masked=Masked)
    agrees("a = x\na += Urgent()\nreturn a", X, Urgent=Urgent)
    is_refused("cumsum", "np.cumsum(x)", Masked())


@pytest.mark.parametrize("protocol", ["__array_ufunc__", "__array_function__", "__array_wrap__"])
def test_numpys_protocols_are_refused(protocol):
    cls = type("Own", (Wrapper,), {protocol: lambda *args, **keywords: 3.0, "__module__": __name__})
    assert sg.jit(lambda x: np.asarray(x).sum())(cls()) == 101.0
    is_refused(protocol, "np.sum(x)", cls())


# ---- Arrays


def test_arithmetic_on_bools():
    agrees("x**2, x**3, x**x, x // True, x % True, x << x, np.square(x), np.log(x) + y", X > 2, X)
    is_refused("float16", "np.sin(x)", X > 2)


@pytest.mark.parametrize(
    "write", ["m[i] = {}m[:, j])", "m[:, j] = {}m[i])", "m.ravel()[i::2][:4] = {}m.ravel()[j:][:4])"]
)
def test_an_overlapping_assignment_is_refused_only_where_numpy_smears(write):
    direct, copying = (program("m, i, j", f"{write.format(call)}\nreturn m") for call in ("(", "np.copy("))
    compiled, refusals = sg.jit(direct), 0
    for i, j in itertools.product(range(4), repeat=2):
        if np.array_equal(direct(SQUARE.copy(), i, j), copying(SQUARE.copy(), i, j)):
            assert_like_python(direct, SQUARE, i, j, compiled=compiled)
        else:
            refusals += 1
            with pytest.raises(sg.UnsupportedError, match="overlap"):
                compiled(SQUARE.copy(), i, j)
    assert refusals


def test_raise_from_sets_the_cause():
    def f(x, k):
        try:
            return x[k] / k + 1 / k
        except (IndexError, ZeroDivisionError) as error:
            raise ValueError(f"bad {k}") from error

    for k, cause in (0, "division by zero"), (9, "index 9"):
        with pytest.raises(ValueError, match=f"bad {k}") as caught:
            sg.jit(f)(X, k)
        assert cause in str(caught.value.__cause__)


# ---- pandas

SHUFFLED = pd.Series([3.0, math.nan, 1.0, 7.0], index=[3, 1, 2, 0])


@pytest.mark.parametrize(
    "body",
    [
        "list(reversed(x)), list(enumerate(x)), list(zip(x, reversed(x))), 1 in x, 7.0 in x, x[0], x.iloc[[0, 3]][3]",
        "np.fix(x)[0]",
        "np.polynomial.polynomial.polyval(x, [1.0, 2.0])[0], x.var(ddof=5)",
        "((x > 2) | 2).sum(), (-(x > 2)).sum()",
        "a = np.ones(4)\nb = a\na += x\nreturn a.sum(), a[3], b",
    ],
)
def test_a_series_goes_by_its_labels(body):
    skip_if_unmended(body)
    f = program("x", body)
    np.testing.assert_equal(sg.jit(f)(SHUFFLED), f(SHUFFLED))


def test_returned_data_has_its_labels():
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": [4.0, 5.0, 6.0]}, index=list("zxy"))
    pd.testing.assert_frame_equal(sg.jit(lambda t: t[t.a > 1])(table), table[table.a > 1])
    pd.testing.assert_series_equal(
        sg.jit(lambda s, t: t.a.iloc[::-1] * t.b[::-1])(SHUFFLED, table), (table.a * table.b)[::-1]
    )
    is_refused("repeated", "x.iloc[[0, 0]][3]", SHUFFLED)
