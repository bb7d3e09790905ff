"""Comparing a compiled program with plain Python, and its derivatives with finite differences."""

import copy
import numbers
import random
import re
import warnings

import numpy as np
import pytest
from support.oracles import assert_same, differences
from support.strictness import strictly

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
    """Not even Python's help lets `f` run."""
    with pytest.raises(sg.UnsupportedError, match=cause) as caught:
        sg.jit(f)(POINTS[0].copy())
    assert caught.value.position.file == f.__code__.co_filename


def assert_not_compiled(f, *args, cause):
    """`f` cannot be compiled, and this gives the refusal that says why.

    With Python's help, its value and its derivative are each either right or refused for that same cause.
    """
    with strictly(), pytest.raises(sg.UnsupportedError, match=cause) as caught:
        sg.jit(f)(*copy.deepcopy(args))
    with strictly(False), warnings.catch_warnings(action="ignore"):
        try:
            _assert_does_the_same(f, args)
        except sg.UnsupportedError as refusal:
            assert re.search(cause, str(refusal)), refusal
    return caught.value


def _assert_does_the_same(f, args):
    found, wanted = _outcome(sg.jit(f), args), _outcome(f, args)
    assert_same(_exposed(found), _exposed(wanted))
    if _is_real(args[0]) and _is_real(wanted[0]):

        def total(*given):
            return np.sum(f(*given))

        slope = sg.grad(total)(*copy.deepcopy(args))
        np.testing.assert_allclose(slope, differences(total, args, 0), rtol=1e-5, atol=1e-7)


def _is_real(x):
    return type(x) in (float, np.float64, np.ndarray) and np.result_type(x) == np.float64


def _outcome(f, args):
    """The result or the class of the exception, the arguments afterwards, and how far the global generators moved."""
    args = copy.deepcopy(args)
    np.random.seed(0)
    random.seed(0)
    try:
        result = f(*args)
    except sg.CompileError:
        raise
    except Exception as error:
        result = f"raises {type(error).__name__}"
    return result, args, np.random.rand(), random.random()


def _exposed(x):
    """An object as its class and its contents, since many have no `==` that compares those."""
    match x:
        case _ if type(x) in (np.float64, np.int64, np.bool):  # Compiled code gives these as Python's numbers.
            return _exposed(x.item())
        case np.ndarray(ndim=0) if x.dtype != object:
            return _exposed(x[()])
        case dict():
            contents = {key: _exposed(item) for key, item in x.items()}
        case list() | tuple():
            contents = [*map(_exposed, x)]
        case np.ndarray():
            contents = _exposed(x.tolist()) if x.dtype == object else np.asarray(x)
        case np.random.Generator() | np.random.RandomState():
            contents = x.random()
        case numbers.Number() | np.generic() | str() | bytes() | set() | type() | None:
            contents = x
        case _ if hasattr(x, "to_dict"):
            contents = _exposed(x.to_dict())
        case _:
            contents = _exposed(getattr(x, "__dict__", None)) if type(x).__repr__ is object.__repr__ else repr(x)
    return type(x).__name__, contents
