"""Compiled functions behave as functions: to Python, to a type checker, to pickle and to Numba."""

import functools
import inspect
import math
import pickle
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from support.oracles import assert_same

import satgrad as sg

X = np.array([1.0, 2.0, 3.0])


def energy(x: np.ndarray, v: float = 2.0, *, shift: float = 0.0) -> float:
    """Of a spring."""
    return v * np.sum((x - shift) ** 2)


@sg.jit
@sg.grad
def cube_slope(x):
    return x**3


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @sg.jit
    def energy(self, x):
        """Half k x squared."""
        return 0.5 * self.stiffness * x * x

    force = sg.grad(energy, wrt="x")

    @sg.differentiable(wrt="x")
    def pull(self, x):
        return self.stiffness * x


def test_name_docstring_and_signature():
    slope = sg.grad(energy)
    assert (slope.__name__, slope.__doc__, slope.__module__) == ("energy", "Of a spring.", __name__)
    assert inspect.signature(sg.jit(energy)) == inspect.signature(energy)
    assert inspect.signature(slope) == inspect.signature(energy).replace(return_annotation=inspect.Signature.empty)
    assert list(inspect.signature(sg.hvp(energy)).parameters) == ["v_1", "x", "v", "shift"]
    assert sg.grad(functools.partial(energy, v=1.0)).__name__ == "partial"


def test_methods():
    spring = Spring(4.0)
    assert (spring.energy(3.0), spring.force(x=3.0), Spring.force(spring, 3.0)) == (18.0, 12.0, 12.0)
    assert (spring.energy.__name__, spring.energy.__doc__) == ("energy", "Half k x squared.")
    assert list(inspect.signature(spring.force).parameters) == ["x"]
    assert "d_x" in spring.force.inspect(3.0).source
    assert sg.grad(lambda s, x: s.force(x))(spring, 3.0).stiffness == 3.0


def test_pickles():
    def again(obj):
        return pickle.loads(pickle.dumps(obj))

    assert again(cube_slope) is cube_slope
    assert again(sg.grad(cube_slope, math="exact"))(2.0) == again(Spring(4.0).force)(3.0) == 12.0
    flat = again(sg.reabstract(sg.grad(energy), flat=X))
    assert_same(flat.unravel(flat(X)), 4 * X)


@sg.differentiable
def declared(x):
    return x


@sg.opaque
def hidden(x):
    return x


@sg.derivative(of=declared)
@sg.derivative(of=hidden)
def steeper(x):
    return x, lambda cotangent: 5 * cotangent


def gap(x, a):
    return x - 5 * a


@functools.partial(sg.implicit, residual=gap)
def solved(a):
    return 5 * a


@sg.linear_function
def scaled(x):
    return 5 * x


@sg.sparse_jacobian
def sparse_slope(x):
    return 5 * x


@pytest.mark.parametrize("function", [declared, hidden, solved, scaled, Spring(5.0).pull])
def test_a_function_under_any_decorator_pickles_with_its_derivative(function):
    assert pickle.loads(pickle.dumps(sg.grad(function)))(1.0) == 5.0


def test_a_decorated_sparse_jacobian_pickles():
    assert pickle.loads(pickle.dumps(sparse_slope))(1.0)[0, 0] == 5.0


SCRIPT = """
import pickle, subprocess, sys, cloudpickle, satgrad as sg

@sg.jit
def power(x, n):
    return x * power(x, n - 1) if n else 1.0

def custom(x, n):
    return x

@sg.differentiable
def declared(x, n):
    return x

@sg.derivative(of=custom, wrt="x")
@sg.derivative(of=declared, wrt="x")
def steeper(x, n):
    return x, lambda cotangent: 12 * cotangent

custom = sg.jit(custom)
slopes = [sg.grad(f) for f in (power, custom, declared)]
assert [f(2.0, 3) for f in pickle.loads(pickle.dumps(slopes))] == [12.0] * 3
worker = "import pickle, sys; print(*{f(2.0, 3) for f in pickle.load(sys.stdin.buffer)})"
subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(slopes), check=True)
"""


def test_a_decorated_function_of_a_script_pickles_by_name_and_by_value(tmp_path):
    pytest.importorskip("cloudpickle")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "12.0\n"


@pytest.mark.compiled
def test_each_change_of_a_call_is_noticed():
    """A call like the last one takes a shortcut."""
    scale = 2.0

    def f(p, x):
        return scale * p["a"] * p["b"][0] * x.sum() // 2

    compiled, p = sg.jit(f), {"a": 3.0, "b": (5, None)}
    others = X[::-1], X.astype(int), X.astype(np.float32), X.astype(">f8"), np.ones((2, 2)), np.float64(7.0)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1)
    changes = [(p, x) for x in (*others, unaligned, X.astype(X.dtype.newbyteorder("<")))]
    changes += [(q, X) for q in ({"b": (1.5, None), "a": 1}, {"a": True, "b": (7, None)}, {"a": 3.0, "b": [5]})]
    for args in changes:
        for given in ((p, X), (p, X), args, args):
            assert compiled(*given) == f(*given)
    for scale in (2.0, 2.0, 5.0, 3):  # noqa: B020
        assert compiled(p, X) == f(p, X)
    huge = {"a": 3.0, "b": (2**70, None)}
    assert compiled(huge, X) == f(huge, X)


class Point(NamedTuple):
    x: np.ndarray
    t: float


@pytest.mark.compiled
def test_calls_from_numba():
    weights = np.array([1, 2, 3], np.int32)

    def loss(point, shift=0.0):
        return math.log(point.t) * np.sum(weights * (point.x - shift) ** 2)

    both = sg.value_and_grad(loss)
    caller = numba.njit(lambda x, t: both(Point(x, t), shift=0.5))
    x = np.arange(6, dtype=np.float32)[::2]
    value, slope = caller(x, 2.0)
    assert_same((value, slope), both(Point(x, 2.0), shift=0.5))
    assert type(slope) is Point and slope.x.dtype == np.float32
    with pytest.raises(ValueError, match="domain"):
        caller(x, -1.0)
    assert numba.njit(lambda f, x: f(x))(cube_slope, 2.0) == 12.0
    with pytest.raises(sg.UnsupportedError, match="Numba can take only"):
        numba.njit(lambda f, x: f(x))(sg.jit(lambda x: {"x": x}), 2.0)


@pytest.mark.compiled
def test_numba_sees_writes():
    @sg.jit
    def add(total, x):
        total += x[::-1]

    caller, total = numba.njit(lambda a, b: add(a, b)), X.copy()
    caller(total, X)
    assert total.tolist() == [4.0] * 3
    table = np.zeros((3, 2))
    caller(table[::-1, 0], X)
    assert table.tolist() == [[x, 0.0] for x in X]
    with pytest.raises(ValueError, match="overlap"):
        caller(total, total)
