import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees, assert_agrees_everywhere, collector

PROGRAMS = []
program = collector(PROGRAMS)


class Phase(Enum):
    SOLID = 0.5
    LIQUID = 1.5
    GAS = 4.0

    def heated(self):
        return Phase.LIQUID if self is Phase.SOLID else Phase.GAS

    @property
    def is_fluid(self):
        return self in (Phase.LIQUID, Phase.GAS)


class Level(IntEnum):
    LOW = 0
    MIDDLE = 1
    HIGH = 2


@runtime_checkable
class Round(Protocol):
    radius: float


class Shape(Protocol):
    def area(self): ...

    def doubled(self):
        return 2 * self.area()


@dataclass
class Circle(Shape):
    radius: float

    def area(self):
        return 3.0 * self.radius**2


@dataclass(frozen=True)
class Box(Shape):
    width: float
    height: float = 2.0

    def area(self):
        return self.width * self.height


class Pair(NamedTuple):
    left: float
    right: float


@dataclass(frozen=True)
class Vec:
    x: float
    y: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        if not isinstance(factor, int | float):
            return NotImplemented
        return Vec(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return -1 * self

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __abs__(self):
        return np.sqrt(self @ self)

    def __lt__(self, other):
        return abs(self) < abs(other)


class Filter(ABC):
    gain = 0.5

    def __init__(self, state):
        self._state = state

    @property
    def state(self):
        return self._state

    @state.setter
    def state(self, value):
        self._state = np.tanh(value)

    @abstractmethod
    def shaped(self, v): ...

    def __call__(self, v):
        self.state += self.gain * self.shaped(v)
        return self.state

    @classmethod
    def at_rest(cls):
        return cls(0.0)


class Linear(Filter):
    def shaped(self, v):
        return v


class Cubic(Linear):
    gain = 0.25

    def __init__(self, state, weight=2.0):
        super().__init__(state)
        self.weight = weight

    def shaped(self, v):
        return super().shaped(v) + self.weight * v**3

    @classmethod
    def at_rest(cls):
        made = super().at_rest()
        made.weight = 3.0
        return made


@dataclass
class Account:
    balance: float
    log: list = field(default_factory=list)

    def add(self, amount):
        self.balance += amount * (1 + 0.1 * self.balance)
        self.log.append(self.balance)


def shape_of(v):
    return None if v < -1 else Circle(v) if v < 0.5 else Box(v) if v < 2 else Pair(v, 2 * v)


@program
def class_patterns(x):
    total = 0.0
    for v in x:
        match shape_of(v):
            case None:
                total *= v
            case Circle(radius=r) if r < 0:
                total -= r**3
            case Circle(r) | Box(r, 3.0):
                total += r
            case Box(w, height=h) as box:
                total += w * h * box.area()
            case Pair(a, b):
                total += a * b
    return total


@program
def value_patterns(x):
    total = 0.0
    for k, v in enumerate(x):
        match k % 4, bool(v > 0):
            case (0, True):
                total += v
            case (1 | 2 as n, _):
                total += n * v * v
            case (_, False):
                continue
            case _:
                break
        total *= 0.9
    return total


@program
def sequence_patterns(x):
    match [v for v in x if v > 0]:
        case []:
            return 0.0
        case [a, b]:
            return a * b
        case [first, *middle, last] if len(middle) < 3:
            return first * sum(middle) + last
        case [*_, float(last)]:
            return last**2


@program
def mapping_patterns(x):
    message = {"kind": "scale", "by": x[0], "and": x[1]} if x[0] > 0 else {"kind": "shift", "to": (x[1], x[2])}
    match message:
        case {"kind": "scale", "by": factor, **rest}:
            return factor * rest["and"]
        case {"to": [a, b]}:
            return a * b * b


@program
def state_machine(x):
    phase, total = Phase.SOLID, 0.0
    for v in x:
        phase = phase.heated() if v > 0.5 else Phase.SOLID
        total += phase.value * v + len(phase.name) * phase.is_fluid * v * v
        match phase:
            case Phase.GAS:
                total *= 0.5
            case Phase.SOLID | Phase.LIQUID if phase.name == "SOLID":
                total += {Phase.SOLID: v, Phase.LIQUID: 2.0}[phase]
    return total + Phase["GAS"].value + sum(member.value for member in Phase)


@program
def integer_enums(x):
    total = 0.0
    for k, v in enumerate(x):
        level = Level(k % 3)
        if level >= Level.MIDDLE:
            total += x[level] * (level + 1) * v + (1.0, 2.0, 3.0)[level] * int(level)
        total += np.sum(x * level) * (level == 2)
    return total + x[Level(len(x) // 7)]


def first_above(x, bound):
    for v in x:
        if v > bound:
            return v
    return None


@program
def optionals(x):
    previous, best, total = None, None, 0.0
    for v in x:
        if previous is not None:
            total += previous * v
        previous = v if v > 0 else None
        if best is None or v > best[1]:
            best = (total, v)
    return total + best[0] * best[1] + (first_above(x, 2.0) or x[0])


@program
def receiver_chosen_at_run_time(x):
    total = 0.0
    for v in x:
        shape = Circle(v) if v > 0 else Box(v, total)
        total += 0.1 * shape.doubled() + isinstance(shape, Round) * v + isinstance(shape, Box | Pair)
        total += v * (shape == Circle(v))
    return total


@program
def operators(x):
    position = longest = Vec(0.1, 0.2)
    for v in x:
        position += -(0.5 * Vec(v, position.x)) + position * 0.1
        longest = max(longest, position)
    return abs(position) + longest @ position


@program
def inheritance(x):
    soft, hard, total = Linear.at_rest(), Cubic.at_rest(), 0.0
    for v in x:
        chosen = soft if v > 0 else hard
        total += chosen(v) * soft.state
    return total + hard.state


@program
def mutable_records(x):
    a, b = Account(1.0), Account(x[0])
    for v in x[:6]:
        a.add(v)
        if v > 1:
            b = a
        elif v < -1:
            a = Account(b.balance)
        a, b = b, a
    return a.balance + 2 * b.balance + sum(a.log) + len(b.log)


def counter():
    total = 0

    def add(v):
        nonlocal total
        total = 0.5 * total + v * v
        return total

    return add


@program
def nonlocal_state(x):
    first, second = counter(), counter()
    return sum(first(v) * second(first(1.0)) for v in x)


def scaled(f):
    @functools.wraps(f)
    def wrapper(*args, scale=1.0, **keywords):
        return scale * f(*args, **keywords)

    return wrapper


@scaled
def polynomial(v, *coefficients, **named):
    return sum(c * v**k for k, c in enumerate(coefficients)) + sum(named.values()) * named.get("a", 1.0)


@program
def star_arguments(x):
    return polynomial(x[0], *(x[1], 2.0), x[2], scale=x[1], **{"a": x[0]}, b=3.0) + polynomial(x[0], x[1])


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_python(f):
    assert_agrees_everywhere(f)


@pytest.mark.compiled
def test_compiled():
    assert_agrees(class_patterns, POINTS[2])
