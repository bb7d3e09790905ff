"""Python's hooks on attributes, construction and copying are followed, or refused."""

import abc
import copy
import dataclasses
import functools  # noqa: F401
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
from support.against_python import assert_not_compiled
from support.oracles import assert_gradient, program

import satgrad as sg


class Positive:
    def __get__(self, instance, owner=None):
        return np.exp(instance.log_rate)

    def __set__(self, instance, value):
        instance.log_rate = np.log(value)


class Described:
    rate = Positive()

    def __init__(self, rate):
        self.rate = rate


class InItsOwnField:
    def __init__(self, rate):
        self.__dict__["rate"] = rate
        self.other = 3.0

    @property
    def rate(self):
        return np.exp(self.__dict__["rate"])


@dataclasses.dataclass
class Squaring:
    a: float

    def __setattr__(self, name, value):
        super().__setattr__(name, value * value)


@dataclasses.dataclass
class WithSetter:
    a: float

    @property
    def a(self):
        return self._a

    @a.setter
    def a(self, value):
        self._a = value * value


@dataclasses.dataclass
class Finished:
    a: float
    s: dataclasses.InitVar[float] = 2.0
    t: dataclasses.InitVar[float] = 3.0

    def __post_init__(self, s, t):
        self.a = self.a * s + t * self.a**2


class Pair(NamedTuple):
    a: float
    b: float


class SquaredPair(Pair):
    @property
    def a(self):
        return self[0] ** 2


class RemadePair(Pair):
    def __new__(cls, a, b):
        return super().__new__(cls, a * a, b)


class Owning:
    def __init__(self, u):
        self.u = u

    def __copy__(self):
        return Owning(self.u.copy())

    def __add__(self, other):
        return self.u


class Overruling(Owning):
    def __radd__(self, other):
        return self.u**2


class Lenient:
    def __getattr__(self, name):
        if name == "known":
            return 2.0
        raise AttributeError(name)


class Doubling:
    a = 1.5

    def __getattribute__(self, name):
        found = object.__getattribute__(self, name)
        return 2 * found if name == "a" else found


class Calling(type):
    def __call__(cls, u):
        return super().__call__(u * u)


class Called(Owning, metaclass=Calling):
    pass


class Chosen(abc.ABC):  # noqa: B024
    def __new__(cls, u):
        return 2.0 if u is None else super().__new__(Negative if u < 0 else cls)

    def __init__(self, u):
        self.u = u


class Negative(Chosen):
    def __init__(self, u):
        super(Negative, self).__init__(u * u)  # noqa: UP008


def scaled(x):
    return x


scaled.scale = 3.0
NAMES = globals() | {"own": InItsOwnField(2.0)}


@pytest.mark.parametrize(
    "body",
    [
        "Described(x).rate * Described(x).log_rate",
        "Squaring(x).a",
        "WithSetter(x).a",
        "Finished(x).a + Finished(x, t=x).a",
        "SquaredPair(x, 1.0).a",
        "own.rate * x * InItsOwnField(x).rate * Called(x).u",
        "scaled.scale * x * getattr(scaled, 'scale', 1.0) * getattr(scaled, 'shift', 5.0) * len(scaled.__name__)",
        "a = Owning(x)\nd = vars(a)\nd.update(v=x * x)\nd['u'] *= 3\nsetattr(a, 'w', a.v * a.u)\ndel a.v\n"
        "return sum(d.values()) * a.__dict__.get('v', 2.0) * len(d)",
        "Chosen(x).u * Chosen(-x).u + Chosen(None)",
        "f = functools.wraps(scaled)(lambda y: y * y)\nreturn f(x) * f.__wrapped__(x) * len(f.__name__)",
        "def f():\n    'Text.'\nreturn x * len(f.__doc__) * len(f.__name__) + x * x * hasattr(f, 'scale')",
        "a = Owning(np.ones(2) * x)\nb = copy.copy(a)\nb.u[0] = x * x\nreturn a.u[0]",
        "Owning(x) + Overruling(x)",
        "x * getattr(Lenient(), 'known', 5.0) + x * x * hasattr(Lenient(), 'unknown')",
        "d = {'a': x}\nv = d.values()\nd['a'] = x * x\nreturn sum(v)",
        "d = {'a': x}\nkeys = d.keys()\nd['b'] = x * x\nreturn sum(d[k] for k in keys)",
        "d, t = {'a': x, 'b': x}, 0.0\nfor k, v in d.items():\n    t += v\n    d['b'] = v * v\nreturn t",
    ],
)
def test_hooks_are_followed(body):
    assert_gradient(program("x", body, **NAMES), 1.5)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Doubling().a * x", "`Doubling.__getattribute__`"),
        ("RemadePair(x, 1.0).a", "its own constructor"),
        ("f = lambda: x\nf.scale = 2.0\nreturn x", "an attribute of a function"),
        ("Owning.__add__ = scaled\nreturn x", "not a plain variable"),
        ("d = {'a': x}\nfor v in d.values():\n    d['b'] = v\nreturn x", "changes its length"),
    ],
)
def test_hooks_that_cannot_be_followed_are_refused(body, cause, monkeypatch):
    monkeypatch.setattr(Owning, "__add__", Owning.__add__)  # One of the programs replaces it.
    assert_not_compiled(program("x", body, **NAMES), 1.5, cause=cause)


def test_a_gradient_holds_its_fields_as_they_are_stored():
    assert vars(sg.grad(lambda p: p.other**2)(InItsOwnField(2.0))) == {"rate": 0.0, "other": 6.0}


def test_a_shallow_copy_shares_its_arrays():
    def f(x):
        a = Described(1.0)
        a.u = np.ones(2) * x
        copy.copy(a).u[0] = x * x
        return a.u[0]

    assert_gradient(f, 1.5)


def test_a_class_whose_module_is_a_descriptor_as_in_cython():
    class Opaque:
        __module__ = property(lambda _: "elsewhere")
        rate = 2.0

    holder = ModuleType("holder")
    holder.opaque = Opaque()
    assert_gradient(program("x", "holder.opaque.rate * x * x", holder=holder), 1.5)


def test_a_refused_change_names_the_one_reason_for_it():
    @dataclasses.dataclass(frozen=True)
    class Fixed:
        rate: float

    @dataclasses.dataclass
    class Settings:
        rate: float

        def __get__(self, instance, owner):
            return self

    class Model:
        settings = Settings(1.0)

    bodies = {"is frozen": "object.__setattr__(Fixed(x), 'rate', x)", "belongs to a class": "Model.settings.rate = x"}
    for reason, body in bodies.items():
        f = program("x", f"{body}\nreturn x", Fixed=Fixed, Model=Model)
        assert_not_compiled(f, 1.5, cause=f"is changed, but {reason}")
