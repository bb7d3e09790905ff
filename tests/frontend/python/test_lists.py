import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support.against_python import (
    POINTS,
    assert_agrees,
    assert_agrees_everywhere,
    assert_not_compiled,
    collector,
)

import satgrad as sg

PROGRAMS = []
program = collector(PROGRAMS)


def weighed(items):
    total = 0.0
    for k, item in enumerate(items):
        total += np.sin(k + 1.0) * item * item
    return total


class Point(NamedTuple):
    time: int
    height: float


@dataclass
class Particle:
    mass: float
    speed: float


@program
def recurrence(x):
    history = [1, 2]
    for v in x:
        history.append(0.5 * history[-1] * v + np.sin(history[-2]))
    return weighed(history)


@program
def monotonic_stack(x):
    stack, total = [], 0.0
    for v in x:
        while stack and stack[-1] < v:
            total += stack.pop() * v
        stack.append(v)
    return total + weighed(stack)


@program
def inserted_and_deleted(x):
    items = list(x)
    items.insert(1, x[0] * x[1])
    items.insert(-100, x[2])
    items.insert(100, 3.0)
    del items[2]
    first = items.pop(0)
    items.reverse()
    items.extend(items)
    return first * weighed(items)


@program
def sliced(x):
    items = [v * 2 for v in x]
    head, *rest, last = items
    return weighed(items[1::2] + items[::-1] + items[5:2] + rest * 2) * head + last


@program
def slices_written(x):
    items = list(x)
    items[1:2] = [x[0] ** 2, x[1], 4.0]
    del items[::3]
    items[::-1] = list(items)
    return weighed(items)


@program
def preallocated(x):
    table = [0] * (len(x) + 1)
    for k in range(len(x)):
        table[k + 1] = table[k] * 0.5 + x[k]
        table[k // 2] *= x[k]
    return weighed(table)


@program
def histogram(x):
    bins = [0.0, 0.0, 0.0]
    for v in x:
        bins[int(abs(v) * 3.1) % 3] += v
    a, b, c = bins
    return a * b + c


@program
def written_while_iterated(x):
    items = [x[0], x[1], x[2]]
    total = 0.0
    for v in items:
        items[len(x) % 2 + 1] = v * v
        total += v
    return total


@program
def rebound(x):
    run, total = [], 0.0
    for v in x:
        if v < 0:
            total += weighed(run)
            run = []
        else:
            run = run + [v]
    return total + weighed(run)


@program
def born_in_the_loop(x):
    best = None
    for v in x.tolist():
        best = [v] if best is None else best + [v * best[-1]]
    return weighed(best)


@program
def aliased(x):
    low, high = [], [1.0]
    for v in x:
        target = low if v < 0.5 else high
        target.append(v * len(low))
    return weighed(low) + 2 * weighed(high)


@program
def swapped(x):
    old, new = [x[0]], []
    for v in x[:4]:
        new.clear()
        for item in old:
            new.append(item * v)
        new.append(v)
        old, new = new, old
    return weighed(old) - weighed(new)


def push(items, v):
    if v > 0:
        items.append(v * v)
    return items


@program
def through_helpers(x):
    items = []
    for v in x:
        same = push(items, v)
        same.append(v)
    spare = copy.copy(items)
    spare[0] = 5.0
    return weighed(items) + weighed(spare)


@program
def of_records(x):
    points = [Point(k, v) for k, v in enumerate(x) if v > 0]
    particles = [Particle(p.height, p.time * 0.5) for p in points]
    return sum(p.mass * p.speed for p in particles) + np.sum(np.array(points)[:, 1] ** 3)


@program
def of_optionals(x):
    items = [v if v > 0 else None for v in x]
    return sum(1.0 if item is None else item * item for item in items)


@program
def trajectory(x):
    states = [x[:2]]
    for v in x:
        states.append(np.sin(states[-1]) * v + states[0])
    last = states.pop()
    states.append(2 * last)
    return np.sum(np.array(states) ** 2) + last[0]


@program
def of_matrices(x):
    blocks = [np.outer(x[:k], x[:2]) for k in range(1, len(x))]
    return sum(np.sum(block[-1] * block[0]) for block in blocks)


@program
def triangle(x):
    rows = [[x[0]]]
    for k in range(1, len(x)):
        rows.append([0.3 * a * x[k] for a in rows[-1]] + [x[k]])
    return sum(weighed(row) for row in rows)


@program
def short_loops_keep_their_arrays(x):
    buffers = [np.zeros(len(x)) for _ in range(3)]
    for k in range(3):
        buffers[k][k] = x[k]
    return np.sum(buffers[0] + buffers[1] * buffers[1]) + weighed(tuple(x[k] for k in range(2)))


@program
def ordered(x):
    items = sorted(x)
    pairs = sorted([(v > 0, v) for v in x], reverse=True)
    items.sort(key=lambda v: np.cos(3 * v))
    return weighed(items) + max(items) * min(items) + pairs[1][1]


@program
def searched(x):
    signs = [int(v > 0) for v in x]
    signs.remove(1)
    return x[signs.index(0)] * signs.count(1) + (2 in signs) + (signs == [0, 1])


@program
def mapped(x):
    products = list(map(lambda a, b: a * b, x, x[1:]))  # noqa: C417
    return weighed(products) + sum(map(np.sin, filter(lambda v: v > 0, x)))


@program
def generators_are_lazy(x):
    items, v = [x[0]], 2.0
    items.extend(items[-1] * v + 1 for v in x[:5])
    for k in (k + 1 for k in range(100) if items[k] != 0):
        items[k] += v * items[k - 1]
        if k == len(items) - 1:
            break
    return weighed(items)


@program
def dict_operations(x):
    table = {"a": x[0], "b": x[1], "c": 1.0}
    table.setdefault("log", []).append(table.pop("a"))
    for v in x:
        table.setdefault("log", []).append(v * table["b"])
    del table["c"]
    return weighed(table["log"]) * len(table) + table.pop("z", 2.0)


@program
def popped_too_often(x):
    items = list(x)
    return sum(items.pop() for _ in range(5))


@program
def read_past_the_end(x):
    return [v for v in x if v > 0][3]


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_python(f):
    assert_agrees_everywhere(f)


def test_lists_return_to_python():
    def f(x):
        return [v for v in x if v > 0], [Point(k, v) if v > 0 else None for k, v in enumerate(x)], [[v] for v in x]

    assert sg.jit(f)(POINTS[0]) == f(POINTS[0])
    arrays = sg.jit(lambda x: [x[:k] for k in range(len(x))])(POINTS[1])
    assert [a.tolist() for a in arrays] == [[], [-0.6], [-0.6, 1.7]]


def test_jit_changes_the_callers_list():
    def f(items, n):
        for _ in range(n):
            items.append(items[-1] * 2)

    for length in (1, 40):
        given, wanted = [1.0] * length, [1.0] * length
        sg.jit(f)(given, 5), f(wanted, 5)
        assert given == wanted


def test_a_long_list_is_one_leaf():
    gradient = sg.grad(weighed)
    for length in (40, 70):
        items = np.linspace(0, 1, length).tolist()
        wanted = (2 * np.sin(np.arange(length) + 1.0) * items).tolist()
        assert type(gradient(items)) is list and gradient(items) == pytest.approx(wanted)
        assert sg.jvp(weighed, (items,), ([1.0] * length,))[1] == pytest.approx(sum(wanted))
        assert sg.linearize(weighed, items)[1]([1.0] * length) == pytest.approx(sum(wanted))
    assert gradient.inspect([1.0] * 40).source == gradient.inspect([1.0] * 70).source


def test_pullback_of_a_list():
    value, pullback = sg.vjp(lambda x: [v * v for v in x if v > 0], POINTS[1])
    assert value == pytest.approx([1.7**2, 1.1**2])
    assert pullback([1.0, 2.0])[0] == pytest.approx([0, 3.4, 4.4])


def test_stop_gradient_holds_a_list():
    gradient = sg.grad(lambda x: sum(sg.stop_gradient([v * v for v in x])) * x[0])
    assert gradient(POINTS[1]) == pytest.approx([np.sum(POINTS[1] ** 2), 0, 0])


def test_what_only_the_run_can_refuse():
    with pytest.raises(sg.UnsupportedError, match="NaN is sorted"):
        sg.jit(lambda x: sorted(x))(np.array([1.0, np.nan]))
    with pytest.raises(sg.UnsupportedError, match="empty list"):
        sg.jit(lambda x: np.array([(v, v) for v in x if v > 5]))(POINTS[0])


def test_second_derivatives():
    x, gradient = POINTS[2], sg.grad(recurrence)
    wanted = (gradient(x + 1e-6) - gradient(x - 1e-6)) / 2e-6
    assert sg.jvp(gradient, (x,), (np.ones(21),))[1] == pytest.approx(wanted, rel=1e-5)
    assert sg.grad(lambda x: np.sum(gradient(x)))(x) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("f", [recurrence, monotonic_stack, preallocated, through_helpers, trajectory])
def test_no_buffer_is_copied_in_a_loop(f):
    lines = sg.grad(f).inspect(POINTS[0]).source.splitlines()
    assert not [line for line in lines if line.startswith(" " * 8) and (".copy()" in line)]


def source_written(x):
    states = []
    for _ in x:
        x += 1.0
        states.append(x)
    return states[0][0]


def item_written(x):
    states = [x * v for v in x]
    states[0][0] = 1.0


def row_written(x):
    rows = [[0.0] * len(x) for _ in x]
    rows[0][0] = 1.0


def record_written(x):
    for particle in [Particle(v, v) for v in x]:
        particle.mass = 1.0


def grown_while_iterated(x):
    items = list(x)
    for v in items:
        if v > 2:
            items.append(v - 1)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (source_written, "changed after it was put in a list"),
        (item_written, "item of a list"),
        (row_written, "growing list"),
        (record_written, "growing list"),
        (grown_while_iterated, "changes its length"),
    ],
)
def test_what_could_tell_a_copy_from_a_reference_is_refused(f, cause):
    assert_not_compiled(f, POINTS[0], cause=cause)


@pytest.mark.compiled
def test_compiled():
    assert_agrees(monotonic_stack, POINTS[2])
