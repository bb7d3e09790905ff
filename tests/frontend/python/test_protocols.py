"""Iterators that are kept, objects that iterate or convert themselves, and lists and tuples of run-time length."""

import collections.abc
import math
import operator

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees, collector

import satgrad as sg

PROGRAMS = []
case = collector(PROGRAMS)


class Halving:
    def __init__(self, level):
        self.level = level

    def __iter__(self):
        return self

    def __next__(self):
        if self.level < 0.2:
            raise StopIteration
        self.level /= 2
        return self.level


class Squares:
    def __init__(self, values):
        self.values = values

    def __getitem__(self, k):
        return self.values[k] ** 2


class Quantity:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value)

    def __index__(self):
        return 2

    def __abs__(self):
        return Quantity(abs(self.value))

    def __round__(self):
        return 7


@case
def objects_that_iterate(x):
    levels = Halving(9 * x[0] ** 2)
    total = next(levels) + next(iter(levels), 1.0)
    for level, square in zip(levels, x, strict=False):
        total += level * square
    return total + next(levels, 5.0) + sum(Squares(x)) + max(Squares([x[1], x[2]]))


@case
def kept_iterators(x):
    items, steps = iter(x), {"next": iter([np.sin, "skipped", np.cos])}
    total = next(steps["next"])(next(items)) * len(next(steps["next"]))
    for v in items:
        total += v * total
        if v > 1:
            break
    total += next(steps["next"])(next(items, 3.0)) + sum(items) + next(steps["next"], 2.0)
    a = b = enumerate(grown := [x[0], x[1]])
    total += next(a)[1] * next(b)[1] + next(a, (0, 4.0))[1]
    grown.append(x[2])
    total += next(rest := iter(x)) * sum(p * q for p, q in zip(rest, rest, strict=False))
    return total * next(b, (0, 6.0))[1]


@case
def an_iterator_that_runs_out(x):
    items = iter(x)
    return next(items) * next(items) * next(items) * next(items)


@case
def conversions(x):
    q = Quantity(x[1])
    whole = int(q) + operator.index(q) + round(q) + math.floor(q) + len(range(q)) + [1, 2, 3][q]
    return float(abs(q)) * math.sin(q) * whole * issubclass(Halving, collections.abc.Iterator | int)


@case
def placeholders(x):
    n = len(x)
    numbers, rows, table = [None] * n, [None] * n, [[None] * n for _ in range(2)]
    for i in range(n - 1, -1, -1):
        beyond = numbers[i + 1] if i + 1 < n else 0.0
        numbers[i] = table[0][i] = table[1][i] = 1 / (3 + x[i] + beyond**2)
        rows[i] = x * x[i]
    return sum(numbers) * np.sum(numbers) + np.array(table).sum() + np.array(rows).sum() * rows[1][0]


@case
def tuples_of_arrays(x):
    whole = tuple(x)
    a, b, *rest = whole
    total = a * b * sum(rest) + whole[-1] * len(whole) + np.array(whole[1:]).prod() + operator.mul(*tuple(x[:2]))
    return total * (whole + whole)[len(x)] * (whole == tuple(x))


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_python(f):
    for x in POINTS[:2]:
        assert_agrees(f, x)


def test_a_list_gains_strings_in_a_loop():
    def f(x, log):
        for k, v in enumerate(x):
            log.append(f"{k}: {v:.2f} V" if v > 0 else repr(v))
        return tuple(x)

    plain, compiled = ["start"], ["start"]
    assert sg.jit(f)(POINTS[0], compiled) == f(POINTS[0], plain) and compiled == plain


def test_a_placeholder_that_was_not_filled_is_refused():
    def f(x):
        items = [None] * len(x)
        for k in range(1, len(x)):
            items[k] = x[k]
        return np.array(items)

    with pytest.raises(sg.UnsupportedError, match="still holds None"):
        sg.jit(f)(POINTS[0])
