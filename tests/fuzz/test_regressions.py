"""Programs that once went wrong."""

import math

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, numbers, program

import satgrad as sg
from satgrad.egraph.extraction.extractor import Extraction
from satgrad.lowering.module import lower
from satgrad.passes.order import Passes
from satgrad.rules.dsl.ruleset import Engine, built_in_rules
from satgrad.runtime.kernel import Kernel
from satgrad.terms.builder import Builder
from satgrad.terms.program import Function, Place
from satgrad.terms.types import REAL, Buffer


def test_a_loop_that_only_an_error_ends():
    def f(x):
        while True:
            x = math.sqrt(x - 0.5)

    with pytest.raises(ValueError):
        sg.jit(f)(1.0)


def test_an_early_error_does_not_wait_for_a_long_loop():
    def f(x, n):
        for _ in range(n):
            x = math.sqrt(x - 0.5)
        return x

    assert sg.jit(f)(4.5, 1) == 2.0
    for n in 10, 10**15:
        with pytest.raises(ValueError):
            sg.jit(f)(1.0, n)


def test_a_result_does_not_share_memory_with_a_written_argument():
    primitives, vector = Engine(built_in_rules()).primitives, Buffer(REAL, 1)
    build = Builder(primitives)
    final = build("store", build.parameter(Place(0), vector), 7.0, 0)
    source = lower(Function("f", (vector,), build.pack([final, final])), ["x"], {0: 1}, {}, Passes(primitives), {})
    x = np.zeros(2)
    result, written = Kernel(source, [])([x])
    assert written is x and not np.shares_memory(result, x)
    assert result.tolist() == x.tolist() == [7, 0]


def test_a_nest_of_loops_whose_width_is_found_within_a_branch():
    def f(x):
        total = 0.0
        if x[0] > 0:
            width = int(np.sum(x > 0))
            for i in range(len(x)):
                for j in range(width):
                    total = np.sin(total) + x[i] * x[j]
        return total * total

    assert_gradient(f, np.array([0.5, -1.0, 2.0]))


def test_stacking_a_variable_that_is_a_different_view_on_each_path():
    def f(m, c):
        u = m[0, ::-1] if c else m[:, 1].copy()
        return np.stack([u, m[1]])

    for c in True, False:
        assert_like_python(f, np.arange(4.0).reshape(2, 2), c)


def test_two_nests_that_both_run_in_blocks():
    assert_gradient(lambda a: np.sum(np.sin(a.prod(1))), np.flip(np.linspace(0.5, 1.5, 210).reshape(70, 3)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("place", ["0", "0, ...", ":1"])
def test_an_array_of_one_element_is_stored_as_numpy_stores_it(place):
    assert_like_python(program("x, y", f"x[{place}] = y\nreturn x"), np.zeros(2), np.ones(1))


def test_a_check_that_always_passes_is_not_borrowed_from_another_loop(monkeypatch):
    # Both conditions are in the class of True. The search from the written program is made to win.
    monkeypatch.setattr(Extraction, "_keep_cheaper", lambda self, earlier: self._count_references())
    body = """
        total = 0.0
        for i in range(len(x)):
            total += math.log(1.5 + x[i] * x[i])
        for i in range(1, len(x)):
            total = math.log(2.5 + total * total) / 4.0 + x[i]
        return total"""
    assert_gradient(program("x", body), numbers(4))


def test_a_check_in_a_loop_is_not_borrowed_from_after_the_loop(monkeypatch):
    monkeypatch.setattr(Extraction, "_keep_cheaper", lambda self, earlier: self._count_references())
    body = """
        total = 0.0
        for i in range(len(x)):
            total += math.sqrt(1.0 + x[i] ** 2)
        return math.sqrt(total**2)"""
    assert_gradient(program("x", body), numbers(4))


@pytest.mark.parametrize(
    "body",
    [
        "np.cos(max(x, default=1.0))",
        "items = [x[0]]\nfor v in x:\n    items.extend([max(items), np.array(items).sum()])\nreturn items[-1]",
        "best = None\nfor v in x:\n    if best is None or v > best:\n        best = v\nreturn np.cos(best)",
    ],
)
def test_a_number_that_began_as_none(body):
    assert_gradient(program("x", body), numbers(3))
    assert_like_python(program("x", body), np.zeros(0))


@pytest.mark.parametrize(
    "body", ["np.zeros((True, 3))", "np.ones(x[0] > 0)", "x.reshape(len(x) > 0, -1)", "np.eye(2).sum(True)"]
)
def test_a_bool_is_neither_a_length_nor_an_axis(body):
    for function in (program("x", body), sg.jit(program("x", body))):
        with pytest.raises(TypeError):
            function(numbers(3))


@pytest.mark.parametrize("body", ["np.tile(x, True)", "x.repeat(x[0] > 0)"])
def test_a_bool_is_a_number_of_copies(body):
    assert_like_python(program("x", body), numbers(3))


def test_a_variable_that_may_hold_a_numpy_float_divides_like_one():
    mean = sg.jit(program("x", "total = 0.0\nfor v in x:\n    total += v\nreturn total / len(x)"))
    assert math.isnan(mean(np.zeros(0)))
