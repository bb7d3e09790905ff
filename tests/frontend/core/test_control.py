"""Branches, loops and calls: the value is plain Python's, and both modes match finite differences."""

import functools

import numba
import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, numbers

import satgrad as sg


def branches(x, s):
    if s < 0 or 1 < s <= x[0] + 1:
        y = x[0] * s
    elif not s > 5 and x[1]:
        return x[1] / s
    else:
        y = 2
    return y * (x[2] if s > 0 else s)


def ranges(x, s):
    for i in range(len(x) - 1, -1, -2):
        for j in range(i):
            s = np.sin(s) + x[i] * x[j]
    return s * i


def iterators(x, s):
    for i, (a, b) in enumerate(zip(x, reversed(x[1:])), 1):
        s = s * a + b / i
    for weight in (0.5, s):
        s += weight * x[0]
    return s


def break_continue_else(x, s):
    for item in x:
        if item < 0.52:
            continue
        if item > s:
            break
        s *= 1 + item / 50
    else:
        s = s * s
    return s * item


def newton(x, s):
    root = 1.0
    while abs(root * root - s * s - x[0]) > 1e-14:
        root = (root + (s * s + x[0]) / root) / 2
    return root


def return_from_nested_loops(x, s):
    while True:
        for item in x:
            s = abs(s) * 1.1 + item
            if s > 12:
                return s * item


def while_else(x, s):
    n = 0
    while (step := x[n] * s) < 2:
        n += 1
        s += step
        if n == 3:
            break
    else:
        return step
    return s


def tuples(x, s):
    state = (s, (x[0], 1))
    for item in x:
        a, (b, n) = state
        state = (b * item, (a + b, n + 1))
    first, *rest = state
    return first * rest[0][0] / rest[-1][1]


def affine(x, scale=2.0, *, shift=0.5):
    return x * scale + shift, scale


@numba.njit
def cube(x):
    return x * x * x


halved = functools.partial(affine, scale=0.5)


def helpers(x, s):
    def twice(f, y):
        return f(f(y)) * s

    total = affine(s)[0] + affine(shift=s, x=x[0])[0] * halved(s, shift=x[1])[0] + affine(*(s, x[2]))[1]
    return total + twice(cube, x[3]) + twice(lambda y: y * x[4], s) + functools.partial(affine, s)(x[0])[0]


def guarded(x, s):
    assert len(x) > 1, "too short"
    if s == 0:
        raise ValueError("zero")
    total = 0
    for item in x[:0]:
        total += item
    return total + sum(item * s for item in x if item > 1) + (s > 0 and s * s)


PROGRAMS = [branches, ranges, iterators, break_continue_else, newton, return_from_nested_loops, while_else]


@pytest.mark.parametrize("f", [*PROGRAMS, tuples, helpers, guarded])
def test_program(f):
    for s in (-0.7, 0.8, 1.2, 6.0):
        assert_gradient(f, numbers(6), s)


@pytest.mark.compiled
def test_a_while_loop_needs_no_bound():
    def decay(rate, floor):
        level = 1.0
        while level > floor:
            level *= rate
        return level

    slope = sg.value_and_grad(decay)
    for floor in (0.5, 1e-30, 2.0, 1e-3):
        level, found = slope(0.9999, floor)
        assert level == decay(0.9999, floor)
        assert found == pytest.approx(round(np.log(level) / np.log(0.9999)) * level / 0.9999, rel=1e-9, abs=0)


def test_a_variable_that_no_iteration_has_set():
    assert_like_python(ranges, numbers(0), 1.0)
