"""A compiled function follows what Python would find at each call, and keeps nothing alive for ever."""

import collections
import dataclasses
import enum
import gc
import sys
import types
import weakref

import numpy as np
import pytest
from support.oracles import program

import satgrad as sg
from satgrad.driver import dispatch

pytestmark = pytest.mark.compiled  # Only machine code has the shortcut that takes arguments apart.


def surroundings():
    class Base:
        rate = 2.0

        def law(self, x):
            return x * x

    class Model(Base):
        pass

    class Tabled(type):
        @property
        def twice(cls):
            return 2 * cls.once

    class Table(metaclass=Tabled):
        once = 1.0

    class Gas(enum.Enum):
        NEON = [1.0, 2.0]

        def __init__(self, value):
            self.mass = 20.0

    names = {"model": Model(), "settings": types.ModuleType("settings"), "skipped": {0}, "steps": range(0, 1, 2)}
    return names | {"Model": Model, "Table": Table, "Gas": Gas, "weights": {1: 1.0}}


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("model.rate * x", "Model.rate = 5.0"),
        ("model.law(x)", "Model.law = cubed"),
        ("getattr(model, 'extra', 1.0) * x", "Model.extra = 4.0"),
        ("getattr(Model, 'extra', 1.0) * x", "Model.extra = 4.0"),
        ("getattr(settings, 'extra', 1.0) * x", "settings.extra = 4.0"),
        ("x * x if 3 in skipped else x", "skipped.add(3)"),
        ("Table.twice * x", "Table.once = 3.0"),
        ("Gas.NEON.mass * x", "Gas.NEON.mass = 22.0"),
        ("Gas.NEON.value[0] * x", "Gas.NEON.value[0] = 4.0"),
        ("steps.stop * x", "steps = range(0, 2, 2)"),
        ("sum([x * (1 + isinstance(k, float)) for k in weights])", "weights = {1.0: 1.0}"),
    ],
)
def test_a_change_between_calls_is_seen(body, change):
    f = program("x", body, cubed=lambda self, x: x**3, **surroundings())
    compiled = sg.jit(f)
    assert [compiled(1.5) for _ in range(3)] == [before := f(1.5)] * 3
    exec(change, f.__globals__)
    assert compiled(1.5) == f(1.5) != before


def test_a_module_that_is_imported_inside_and_then_replaced(monkeypatch):
    compiled = sg.jit(program("x", "from settings import rate\nreturn rate * x"))
    for rate in 2.0, 3.0:
        monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
        sys.modules["settings"].rate = rate
        assert compiled(1.0) == rate


def test_a_global_that_is_rebound_is_let_go():
    f = program("x", "x * data[0]", data=np.ones(3))
    compiled, old = sg.jit(f), weakref.ref(f.__globals__["data"])
    assert compiled(2.0) == 2.0
    f.__globals__["data"] = np.zeros(3)
    gc.collect()
    assert old() is None and compiled(2.0) == 0.0


def test_a_module_goes_with_the_last_kernel_that_was_compiled_from_it(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_SPECIALISATIONS", 2)
    held = []
    for _ in range(6):
        f = program("x", "x * data[0]", data=np.ones(3), **surroundings())
        assert sg.grad(f)(2.0) == 1.0
        held.append(weakref.ref(f.__globals__["data"]))
    gc.collect()
    assert [each() is None for each in held] == [True] * 4 + [False] * 2


def test_a_patched_library_is_noticed(monkeypatch):
    slope = sg.grad(lambda x: np.tanh(x) * np.pi)
    assert slope(0.0) == slope(0.0) == np.pi
    monkeypatch.setattr(np, "tanh", lambda x: 3 * x)
    assert slope(0.0) == 3 * np.pi
    monkeypatch.setattr(np, "pi", 2.0)
    assert slope(0.0) == 6.0


def test_replaced_defaults_of_a_generated_constructor_are_noticed():
    @dataclasses.dataclass
    class Spring:
        stiffness: float = 1.0

    pair = collections.namedtuple("pair", "a b", defaults=[1.0])
    energy = sg.jit(lambda x: Spring().stiffness * pair(x).b)
    assert energy(0.0) == energy(0.0) == 1.0
    Spring.__init__.__defaults__, pair.__new__.__defaults__ = (2.0,), (5.0, 3.0)
    assert energy(0.0) == 6.0
