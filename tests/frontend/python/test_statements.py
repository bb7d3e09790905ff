"""`with`, `import` inside a function, and `while` loops that are unrolled."""

import contextlib
import importlib
import sys

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees, assert_not_compiled, collector

import satgrad as sg

PROGRAMS = []
case = collector(PROGRAMS)


class Scaled:
    def __init__(self, state, factor, swallows=None):
        self.state, self.factor, self.swallows = state, factor, swallows

    def __enter__(self):
        self.state["scale"] = self.state["scale"] * self.factor
        return self.factor, 2.0

    def __exit__(self, cls, error, traceback):
        self.state["scale"] = self.state["scale"] + (1.0 if traceback is None else 3.0)
        return cls is not None and cls is self.swallows and isinstance(error, Exception)

    @contextlib.contextmanager
    def doubled(self):
        with self:
            yield 2 * self.factor


@contextlib.contextmanager
def shifted(state, by):
    state["scale"] += by
    try:
        yield by * by
    except IndexError:
        state["scale"] *= 5.0
    finally:
        state["scale"] *= by


def first_large(x, state, manager):
    for v in x:
        with manager(state, v):
            if v < 0:
                continue
            if v > 2:
                return v * state["scale"]
            if v > 1.5:
                break
    return state["scale"]


@case
def managers_with_methods(x):
    state, y = {"scale": x[0]}, 1.0
    with Scaled(state, x[1], IndexError) as (a, b), np.errstate(all="ignore"), Scaled(state, x[2]):
        y = a * b * state["scale"]
        y = y * x[4]
    return y + first_large(x, state, Scaled) * state["scale"]


@case
def managers_that_are_generators(x):
    state, y = {"scale": x[0]}, 1.0
    with shifted(state, x[1]) as a, Scaled(state, x[2]).doubled() as b:
        y = a * b * state["scale"]
        y = y * x[4]
    with contextlib.suppress(KeyError, IndexError), contextlib.nullcontext(x[1]) as c:
        y += c
        y += x[5]
    return y + first_large(x, state, shifted) * state["scale"]


@case
def while_over_names(x):
    below, flow = {"a": "c", "b": "c", "c": "d"}, {"a": x[0], "b": x[1], "c": x[2]}
    ready, k, total = ["a", "b"], 0, 0.0
    while ready:
        name = ready.pop(0)
        if name in below:
            flow[below[name]] = flow.get(below[name], 0.5) * flow[name]
            ready += [below[name]] * (name != "a")
    steps = [np.sin, lambda v: v * v, np.cos]
    while steps:
        total = steps.pop()(total + flow["d"])
        if total > 0.99:
            break
    else:
        total *= 2
    while k < 2:
        total += np.sum(np.outer(x, x[:2]), axis=k)[0]
        k += 1
    log = ["start"]
    while total < 50:
        total = 2 * abs(total) + 1
        log.append("doubled")
    return total * len(log)


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_python(f):
    for x in POINTS[:2]:
        assert_agrees(f, x)


def test_a_manager_is_left_when_its_body_raises():
    def f(x, state):
        with Scaled(state, 2.0), shifted(state, 3.0):
            if x > 0:
                raise ValueError(f"{x} is positive")

    plain, compiled = {"scale": 1.0}, {"scale": 1.0}
    for function, state in (f, plain), (sg.jit(f), compiled):
        with pytest.raises(ValueError, match=r"1\.5 is positive"):
            function(1.5, state)
    assert compiled == plain == {"scale": 18.0}


def test_a_generator_manager_is_entered_once():
    def f(x):
        manager = shifted({"scale": 1.0}, x[0])
        with manager, manager:
            return x[0]

    assert_not_compiled(f, POINTS[0], cause="kept in a variable")


def test_imports_inside_a_function(tmp_path, monkeypatch):
    (package := tmp_path / "importing").mkdir()
    (package / "__init__.py").write_text("")
    (package / "rates.py").write_text("RATE = 3.0")
    (package / "model.py").write_text(
        "def f(x):\n"
        "    from . import rates\n"
        "    try:\n"
        "        from .rates import RATE, OTHER\n"
        "    except ImportError:\n"
        "        OTHER = 2.0\n"
        "    if x < 0:\n"
        "        import importing.missing\n"
        "    from importlib import import_module\n"
        "    return x * RATE * OTHER * import_module('.rates', __package__).RATE + rates.RATE\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        slope = sg.grad(importlib.import_module("importing.model").f)
        assert slope(1.0) == 18.0
        with pytest.raises(ModuleNotFoundError, match=r"importing\.missing"):
            slope(-1.0)
    finally:
        for name in [name for name in sys.modules if name.startswith("importing")]:
            del sys.modules[name]
