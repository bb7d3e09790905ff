"""What compiled code is compared with: plain Python, and its finite differences."""

import copy
import functools
import itertools
import linecache
import math
import textwrap

import numpy as np
import pytest

import satgrad as sg

_serial = itertools.count()
PUBLIC_ERRORS = ("builtins", "numpy.exceptions", "numpy.linalg")


def program(parameters, body, **names):
    """The function with this body, which may be a lone expression. Its body starts on line 2 of its file."""
    body = textwrap.dedent(body).strip()
    text = f"def f({parameters}):\n{textwrap.indent(body if 'return' in body else f'return {body}', '    ')}\n"
    file = f"program_{next(_serial)}.py"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"functools": functools, "math": math, "np": np, "sg": sg, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace["f"]


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def assert_same(found, wanted, rtol=1e-12):
    """The same structure, shapes, kinds of number and values."""
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        assert_same(list(found.values()), list(wanted.values()), rtol)
    elif isinstance(wanted, tuple | list):
        assert type(found) is type(wanted) and len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_same(*pair, rtol)
    elif wanted is None:
        assert found is None
    elif np.asarray(wanted).dtype.kind == "f":
        np.testing.assert_allclose(found, wanted, rtol=rtol, strict=True)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


def assert_like_python(f, *args, compiled=None, rtol=1e-12):
    """The same result and the same writes, or an exception of the same class."""
    compiled, ours, theirs = compiled or sg.jit(f), copy.deepcopy(args), copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            wanted = f(*theirs)
    except Exception as error:
        with pytest.raises(next(cls for cls in type(error).__mro__ if cls.__module__ in PUBLIC_ERRORS)):
            compiled(*ours)
    else:
        assert_same((compiled(*ours), ours), (wanted, theirs), rtol)


def differences(f, args, position, step=1e-6):
    """The gradient of a scalar function by central differences."""

    def moved(index, by):
        changed = [copy.deepcopy(arg) for arg in args]
        if index:
            changed[position][index] += by
        else:
            changed[position] += by
        return f(*changed)

    shape = np.shape(args[position])
    return np.reshape([(moved(i, step) - moved(i, -step)) / (2 * step) for i in np.ndindex(shape)], shape)


def assert_gradient(f, *args, forward=True, **options):
    """Value and derivatives of a scalar function, by every argument made of floats, which stay unchanged."""
    positions = tuple(k for k, arg in enumerate(args) if np.asarray(arg).dtype == float)
    before, wanted = copy.deepcopy(args), {k: differences(f, args, k) for k in positions}
    value, slopes = sg.value_and_grad(f, positions, **options)(*args)
    assert value == pytest.approx(f(*copy.deepcopy(args)), rel=1e-12)
    noise = 1e-8 * (1 + abs(value))
    for k, slope in zip(positions, slopes, strict=True):
        np.testing.assert_allclose(slope, wanted[k], rtol=1e-6, atol=noise, strict=True)
    if forward:
        tangents = [numbers(*np.shape(arg), seed=k)[()] if k in positions else None for k, arg in enumerate(args)]
        along = sum(np.vdot(slope, tangents[k]) for k, slope in zip(positions, slopes))
        assert sg.jvp(f, args, tuple(tangents), **options)[1] == pytest.approx(along, rel=1e-9)
    assert_same(args, before, rtol=0)
