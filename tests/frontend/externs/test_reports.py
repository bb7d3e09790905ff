"""What a user is told about the calls that are left to Python, and about those that cannot be."""

import logging
import time

import numpy as np
import pytest
from scipy import signal
from scipy.spatial import ConvexHull

import satgrad as sg

X = np.array([0.7, -1.3, 0.4, 2.1, -0.2, 0.9])


def line(f, offset):
    return f.__code__.co_firstlineno + offset


def area(x):
    return ConvexHull(x.reshape(3, 2)).volume


def gain(x):
    return signal.butter(2, 0.5 * abs(x[0]))[0][0]


def both(x):
    first = area(x)
    return first + gain(x)


def refusal(f):
    with pytest.raises(sg.UnsupportedError) as caught:
        sg.grad(f)(X)
    return caught.value


def test_all_refusals_come_at_once_with_their_callers():
    error = refusal(both)
    found = [(each.position.line, [caller.line for caller in each.callers]) for each in (error, *error.others)]
    assert found == [(line(area, 1), [line(both, 1)]), (line(gain, 1), [line(both, 2)])]
    assert "ConvexHull" in str(error)
    assert "butter" in str(error)
    assert "sg.derivative" in str(error)


def test_a_refusal_in_a_branch_waits_until_it_is_reached():
    def f(x):
        return area(x) if x[0] < 0 else np.sum(x**2)

    gradient = sg.grad(f)
    assert gradient(X) == pytest.approx(2 * X)
    with pytest.raises(sg.UnsupportedError, match="ConvexHull"):
        gradient(-X)
    assert gradient(X) == pytest.approx(2 * X)


def test_explain_lists_the_calls_and_says_which_are_in_a_loop():
    def f(x):
        began = time.perf_counter()
        for step in range(len(x)):
            logging.debug("step %d after %f", step, began)
            x = np.sin(x)
        return np.sum(x)

    rows = sg.grad(f).inspect(X).explain().splitlines()
    (clock,), (log,) = (
        [row for row in rows if name in row and "`" in row] for name in ("perf_counter", "logging.debug")
    )
    assert f":{line(f, 1)}" in clock and "in a loop" not in clock
    assert f":{line(f, 3)}" in log and "in a loop" in log


def test_statements_that_cannot_be_compiled_are_reported_together():
    def f(x):
        class Local:
            pass

        y = np.sin(x)
        try:
            y = y * 2
        except* ValueError:
            pass
        return np.sum(y)

    error = refusal(f)
    assert [each.position.line for each in (error, *error.others)] == [line(f, 1), line(f, 5)]
