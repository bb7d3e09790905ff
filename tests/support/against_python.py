"""Comparing a compiled program with plain Python, and its derivatives with finite differences."""

import copy

import numpy as np
import pytest

import satgrad as sg

POINTS = [np.array([0.7, -1.3, 0.4, 2.1, -0.2, 0.9]), np.array([-0.6, 1.7, 1.1]), np.linspace(-1.03, 2.31, 21)]


def collector(programs):
    """A decorator that lists the functions under it."""
    return lambda f: (programs.append(pytest.param(f, id=f.__name__)), f)[1]


def assert_agrees(f, x, *args):
    """`f` takes an array first, and gives a number or raises."""

    def plain(x):
        return f(x.copy(), *copy.deepcopy(args))

    try:
        wanted = plain(x)
    except Exception as error:
        for compiled in (sg.jit(f), sg.grad(f)):
            with pytest.raises(type(error)) as caught:
                compiled(x.copy(), *copy.deepcopy(args))
            assert not isinstance(caught.value, sg.CompileError)
        return
    slopes = np.array([(plain(x + step) - plain(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])
    close = {"rel": 1e-5, "abs": 1e-7 * (1 + abs(wanted))}
    value, gradient = sg.value_and_grad(f)(x, *args)
    assert value == pytest.approx(wanted, rel=1e-12)
    assert gradient == pytest.approx(slopes, **close)
    direction = np.cos(np.arange(len(x)))
    _, slope = sg.jvp(f, (x, *args), (direction, *[None] * len(args)))
    assert slope == pytest.approx(gradient @ direction)


def assert_agrees_everywhere(f):
    for x in POINTS:
        assert_agrees(f, x)


def assert_refused(f, cause):
    with pytest.raises(sg.UnsupportedError, match=cause) as caught:
        sg.jit(f)(POINTS[0].copy())
    assert caught.value.position.file == f.__code__.co_filename
