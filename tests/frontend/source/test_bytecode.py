"""Functions that `exec` and `eval` made, whose syntax trees are rebuilt from their bytecode."""

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees

import satgrad as sg

GENERATED = """
def parse(self, a, /, loc=0, scale=1.5, *, size=None):
    "A docstring."
    return (a,), loc, scale, size

def relay(f, *args, **kwargs):
    return f(*args, **kwargs)

def spread(x, *rest, **named):
    return relay(parse, None, *rest, scale=x, **named), relay(*rest[:0], abs, x), max(*[x, 0.1])

def model(x):
    ((a,), loc, scale, size), b, c = spread(x[0], x[1], loc=-x[2])
    y = np.sum(x[1:] * x[:-1] + x[::2].sum(axis=0),
               axis=0)
    y += (-2) ** 2 * +a / scale
    table = {"p": y, "q": [b, c, 1.0]}
    table["r"] = np.clip(a_min=-1.0, a=loc, a_max=1.0)
    table["q"].append(x[1] % 3)
    return table["p"] * sum(table["q"]) + table["r"] * (size is None) * (not a > 0) * (1 in (1, 2))
"""


def test_straight_line_code_is_read_back():
    exec(GENERATED, names := {"np": np})
    assert_agrees(names["model"], POINTS[0])


def test_a_refusal_shows_the_line_that_was_rebuilt():
    exec("def f(x):\n    y = 2 * x\n    return (y * 1j).imag", names := {})
    with pytest.raises(sg.UnsupportedError, match="complex") as refusal:
        sg.grad(names["f"])(1.0)
    assert refusal.value.position.text.strip() == "return (y * 1j).imag"
