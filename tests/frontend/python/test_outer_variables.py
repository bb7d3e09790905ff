"""Assignment to globals, to attributes of modules, classes and functions, and to the variables of closures."""

import sys
import types

import numpy as np
import pytest

import satgrad as sg
from satgrad.driver import dispatch

SOURCE = """
import sys
import numpy as np
CALLS, RATE = 0, None
itself = sys.modules[__name__]

class Base:
    made = 0
    def __init__(self):
        type(self).made += 1

class Derived(Base):
    pass

def counter():
    total = 0.0
    def add(x):
        nonlocal total
        total += x
    return add, lambda: total

add, total = counter()
add_other, other_total = counter()

def decay(t):
    decay.calls += 1
    return np.exp(-RATE * t)
decay.calls = 0

def loss(p):
    global CALLS, RATE, LARGE
    CALLS += 1
    RATE = p[0] * p[1]
    itself.last = p * 2
    for v in p:
        Derived()
        add(v * v)
    if p[1] > 1:
        LARGE = p[1]
    add_other(1.0)
    if p[0] < 0:
        raise ValueError("negative")
    return decay(p[1]) * CALLS * Derived.made + total() * other_total() + last[0]

def state():
    seen = CALLS, RATE, globals().get("LARGE"), last.tolist(), Base.made, Derived.made
    return *seen, total(), other_total(), decay.calls
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    (path := tmp_path / "model.py").write_text(SOURCE)

    def load():
        monkeypatch.setitem(sys.modules, "assigning", module := types.ModuleType("assigning"))
        exec(compile(SOURCE, str(path), "exec"), vars(module))
        return module

    return load


def test_writes_are_made_once_and_derivatives_flow_through_them(fresh, monkeypatch):
    points = [np.array(p) for p in ([0.5, 0.7], [0.2, 1.5], [0.3, 0.4], [0.9, 1.1], [0.4, 0.6])]

    def after(earlier, p):
        module = fresh()
        return [module.loss(x) for x in (*earlier, p)][-1], module

    compiled = fresh()
    both = sg.value_and_grad(compiled.loss)
    for k, p in enumerate(points):
        if k == 3:  # By now every variable has its lasting type.
            monkeypatch.setattr(dispatch, "trace", None)
        (value, gradient), (wanted, plain) = both(p), after(points[:k], p)
        slopes = [(after(points[:k], p + h)[0] - after(points[:k], p - h)[0]) / 2e-6 for h in 1e-6 * np.eye(2)]
        assert value == pytest.approx(wanted) and gradient == pytest.approx(slopes, rel=1e-6)
        assert compiled.state() == plain.state()


def test_a_call_that_raises_has_made_the_earlier_writes(fresh):
    plain, compiled = fresh(), fresh()
    for loss in plain.loss, sg.jit(compiled.loss):
        with pytest.raises(ValueError, match="negative"):
            loss(np.array([-0.5, 0.7]))
    assert compiled.state() == plain.state()


def test_closures_share_a_variable_only_if_they_do_in_python(fresh):
    module = fresh()
    step = sg.jit(lambda add, read, x: (add(x), read(), read)[1:])
    assert step(module.add, module.other_total, 2.0)[0] == 0.0
    value, read = step(module.add, module.total, 3.0)
    module.add(1.0)
    assert (value, read()) == (5.0, 6.0)
    assert sg.grad(lambda read: read() ** 2)(module.total) == {"total": 12.0}


def test_a_singleton_is_made_once_and_changed_at_each_call():
    class Tally:
        only = None

        def __new__(cls):
            if cls.only is None:
                cls.only = super().__new__(cls)
                cls.only.count = 0
            return cls.only

    def f(x):
        Tally().count += 1
        return x * Tally().count

    assert [sg.grad(f)(1.0) for _ in range(3)] == [1.0, 2.0, 3.0] and Tally().count == 3


def test_a_deleted_field_is_gone_for_the_caller():
    def f(box):
        del box.cached
        return vars(box)

    box = types.SimpleNamespace(kept=1.0, cached=2.0)
    assert sg.jit(f)(box) is vars(box) and vars(box) == {"kept": 1.0}


def test_a_flag_that_is_left_to_its_default_is_not_traced():
    def f(x, plot=False, *, squares=True):
        if plot:

            class Figure:
                pass

        return x * x if squares else x

    slope = sg.grad(f)
    assert slope(3.0) == 6.0
    f.__kwdefaults__["squares"] = False
    assert slope(3.0) == 1.0
