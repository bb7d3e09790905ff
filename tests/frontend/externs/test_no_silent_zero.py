"""Python may see differentiated values, but no float that depends on them comes back as a constant."""

import contextlib
import functools
import io
import json
import math
import os
import pickle
import queue
import statistics
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal, sparse
from scipy.spatial import ConvexHull, cKDTree
from support.against_python import assert_agrees, collector

import satgrad as sg

X = np.array([0.7, -1.3, 0.4, 2.1, -0.2, 0.9])
LOST, KEPT = [], []
lost, kept = collector(LOST), collector(KEPT)
MAILBOX = queue.SimpleQueue()


def hidden(function):
    """A function that only Python can run."""

    def run(*args):
        class Unreadable:
            pass

        return function(*args)

    return run


@lost
def through_a_result(x):
    return ConvexHull(x.reshape(3, 2)).volume


@lost
def beside_a_compiled_path(x):
    return np.sum(x**2) + 1e-3 * signal.butter(2, 0.5 * abs(x[0]))[0][0]


@lost
def through_an_object(x):
    return cKDTree(x.reshape(3, 2)).query(np.zeros(2))[0]


@lost
def through_text(x):
    return float(repr(float(x[0]))) * x[1]


@lost
def through_bytes(x):
    return np.sum(pickle.loads(pickle.dumps(x)))


@lost
def through_json(x):
    return json.loads(json.dumps({"a": float(x[0])}))["a"]


@lost
def through_a_queue(x):
    MAILBOX.put(x[0])
    return MAILBOX.get() * 2


@lost
def through_a_queue_on_a_later_trip(x):
    total, box = 0.0, queue.SimpleQueue()
    box.put(1.0)
    for k in range(len(x)):
        total += box.get()
        box.put(x[k])
    return total


@lost
def through_two_calls(x):
    return math.fsum(statistics.quantiles([ConvexHull(x.reshape(3, 2)).volume, 1.0, 2.0]))


def double(a):
    a *= 2


@lost
def through_a_write(x):
    y = x.copy()
    hidden(double)(y)
    return np.sum(y)


@lost
def through_a_write_that_changes_nothing(x):
    y = x - X
    hidden(double)(y)
    return np.sum(y)


@lost
def through_a_write_beside_another(x):
    y, z = x.copy(), x - X
    hidden(lambda: (y.__iadd__(1), double(z)))()
    return np.sum(z)


def double_if_possible(a):
    with contextlib.suppress(ValueError):
        a *= 2


@lost
def through_a_write_whose_failure_is_ignored(x):
    y = x.copy()
    hidden(double_if_possible)(y)
    return np.sum(y)


@lost
def through_a_librarys_write(x):
    y = x.copy()
    np.random.RandomState(1).shuffle(y)
    return y[0]


@lost
def through_printed_text(x):
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        print(x[0])
    return 2 * float(shown.getvalue())


@lost
def through_the_environment(x):
    os.environ["SATGRAD_TEST_NUMBER"] = str(x[0])
    return 2 * float(os.getenv("SATGRAD_TEST_NUMBER"))


class Done(Exception):
    def __init__(self, loss):
        self.loss = loss


@lost
def through_an_exception(x):
    try:
        raise Done(np.sum(x**2))
    except Done as done:
        return done.loss


STORE = {}


def put(value):
    STORE["value"] = value


def got():
    return STORE["value"]


@lost
def through_a_global_of_pythons(x):
    hidden(put)(x[0])
    return hidden(got)() * 2


@pytest.mark.parametrize("f", LOST)
def test_a_derivative_through_python_is_refused(f):
    for derivative in (sg.grad(f), sg.jacfwd(f)):
        with pytest.raises(sg.UnsupportedError) as caught:
            derivative(X)
        assert caught.value.position.file == __file__


@pytest.mark.parametrize("f", [p for p in LOST if p.id != "through_a_global_of_pythons"])
def test_the_value_alone_needs_none(f):
    assert sg.jit(f)(X) == pytest.approx(f(X))


def test_an_array_that_is_kept_on_a_later_trip_cannot_be_changed():
    def f(x):
        box, y = queue.SimpleQueue(), np.ones(2)
        for k in range(len(x)):
            hidden(lambda a, k: box.put(a) if k == 1 else None)(y, k)
        y[0] = 5
        return box.get()[0] * x[0]

    with pytest.raises(sg.UnsupportedError, match="while Python keeps it"):
        sg.grad(f)(X)


def test_a_stored_result_does_not_hide_the_derivative():
    def f(x):
        return 2.0 if np.allclose(x, X, rtol=1e-15, atol=1e-15) else ConvexHull(x.reshape(3, 2)).volume

    with pytest.raises(sg.UnsupportedError, match="special case"):
        sg.grad(f)(X)


def test_a_file_carries_no_derivative_away(tmp_path):
    path, other = tmp_path / "x.txt", tmp_path / "weights.txt"
    np.savetxt(other, X**2)

    def f(x, read):
        np.savetxt(path, x)
        return x[0] * np.sum(read())

    def by_another_program():
        return np.loadtxt(subprocess.check_output([sys.executable, "-c", f"print(open({str(path)!r}).read())"]).split())

    for read in (lambda: np.loadtxt(path), hidden(lambda: np.loadtxt(path)), by_another_program):
        with pytest.raises(sg.UnsupportedError, match="was given differentiated values"):
            sg.grad(f)(X, read)
    assert sg.grad(f)(X, lambda: np.loadtxt(other))[0] == pytest.approx(X @ X)


def stored_root(a):
    return optimize.brentq(lambda t: t**3 + STORE["k"] * t - a, -5, 5)


@sg.derivative(of=stored_root)
def _(a):
    u = stored_root(a)
    return u, lambda du: du / (3 * u * u + STORE["k"])


def test_a_custom_derivative_does_not_overlook_a_global():
    settings = {"k": 1.0}

    def root(a):
        return optimize.brentq(lambda t: t**3 + settings["k"] * t - a, -5, 5)

    @sg.derivative(of=root)
    def _(a):
        u = root(a)
        return u, lambda du: du / (3 * u * u + settings["k"])

    def f(x):
        settings["k"] = x[0]
        return root(x[1])

    def g(x):
        STORE["k"] = x[0]
        return stored_root(x[1])

    for h in (f, g):
        with pytest.raises(sg.UnsupportedError, match="root`"):
            sg.grad(h)(X)


def test_a_result_that_stays_in_python_is_refused():
    for f in (np.fft.fft, lambda x: (x, sparse.diags(x)), lambda x: {"table": pd.DataFrame({"a": x}).describe()}):
        with pytest.raises(sg.UnsupportedError):
            sg.jvp(f, (X,), (X,))


def test_an_argument_that_is_left_to_python_is_refused():
    def f(given):
        return given["scale"] * given["table"].groupby("group")["size"].sum().max()

    with pytest.raises(sg.UnsupportedError, match="DataFrame"):
        sg.grad(f)({"scale": 2.0, "table": pd.DataFrame({"group": [1, 1, 2], "size": X[:3]})})


@kept
def indices_from_a_tree(x):
    points = x.reshape(3, 2)
    nearest = cKDTree(points).query(points, 2)[1][:, 1]
    return np.sum((points - points[nearest]) ** 2)


@kept
def a_tree_that_keeps_its_points(x):
    points = x.reshape(3, 2).copy()
    tree = cKDTree(points)
    points *= 2
    return np.sum(points[tree.query(np.ones(2))[1]] ** 2)


@kept
def a_float_that_only_steers(x):
    return np.sum(x**2) if ConvexHull(x.reshape(3, 2)).volume > 0.5 else np.sum(x)


@kept
def a_float_that_is_only_reported(x):
    json.dumps(ConvexHull(x.reshape(3, 2)).volume)
    return np.sum(x**2)


@kept
def a_design_from_constants(x):
    b, a = signal.butter(2, 0.3)
    return x[:3] @ b + x[3:] @ a


@kept
def a_constant_beside_a_tainted_object(x):
    seen, weights = queue.SimpleQueue(), queue.SimpleQueue()
    seen.put(x)
    weights.put(3.0)
    return weights.get() * np.sum(x**2)


@functools.lru_cache
def cube(a):
    return a**3


@kept
def a_cache_of_differentiated_arguments(x):
    return cube(x[0]) + cube(x[0]) * cube(2.0)


@pytest.mark.parametrize("f", KEPT)
def test_what_needs_no_derivative_is_left_to_python(f):
    assert_agrees(f, X)


def test_a_stopped_gradient_may_go_to_python():
    volume = ConvexHull(X.reshape(3, 2)).volume
    found = sg.grad(lambda x: ConvexHull(sg.stop_gradient(x).reshape(3, 2)).volume * np.sum(x))(X)
    assert found == pytest.approx(np.full(6, volume))


def test_only_the_differentiated_argument_matters():
    def f(x, points):
        return x * ConvexHull(points).volume

    points = X.reshape(3, 2)
    assert sg.grad(f)(2.0, points) == pytest.approx(ConvexHull(points).volume)
    with pytest.raises(sg.UnsupportedError, match="ConvexHull"):
        sg.grad(f, 1)(2.0, points)
