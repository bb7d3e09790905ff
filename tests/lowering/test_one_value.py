"""One function of one number has one value throughout a kernel."""

import numpy as np
import pytest
from scipy import special
from support.oracles import program

import satgrad as sg
from satgrad.runtime.ir import host

pytestmark = pytest.mark.compiled
FORMS = "np.exp(#)", "np.expm1(#)", "np.log(#)", "np.log1p(#)", "np.tanh(#)", "np.sin(#)", "np.cos(#)"
FORMS += "np.power(#, 0.37)", "np.power(10.0, #)", "np.power(#, 5)", "special.expit(#)", "special.gamma(#)"
POINTS = np.random.default_rng(0).uniform(0.01, 3, 203)


def each(operand, forms=FORMS):
    return f"({', '.join(form.replace('#', operand) for form in forms)},)"


@pytest.mark.parametrize("is_plain", [False, True], ids=["this processor", "the plainest of its kind"])
def test_in_a_vector_a_remainder_and_outside_loops(is_plain, monkeypatch):
    if is_plain:
        triple = host.processor()[0]
        monkeypatch.setattr(host, "processor", lambda: (triple, "generic", ""))
    f = sg.jit(program("x, k", f"{each('x')}, {each('x[k]')}", special=special))
    for k in range(len(POINTS)):
        arrays, numbers = f(POINTS, k)
        assert [array[k] for array in arrays] == list(numbers)


def test_of_constants():
    constants = POINTS[:10].tolist()
    body = f"{each('x')}, ({', '.join(each(repr(c)) for c in constants)})"
    arrays, numbers = sg.jit(program("x", body, special=special))(POINTS)
    assert np.transpose(arrays)[:10].tolist() == list(map(list, numbers))


def test_in_a_recurrence_and_a_recursion():
    def last(x, n):
        return (np.sin(x), np.log(x)) if n == 0 else last(x, n - 1)

    def f(x):
        misses, waves, logs = 0.0, np.sin(x), np.log(x)
        for i in range(len(x)):
            wave, log = last(x[i], 1)
            misses += abs(np.sin(x[i] + misses) - waves[i]) + abs(wave - waves[i]) + abs(log - logs[i])
        return misses

    assert sg.jit(f)(POINTS) == 0


def test_the_librarys_sine_with_and_without_its_cosine():
    def f(x, y):
        misses = 0.0
        for i in range(len(x)):
            angle = x[i] + misses
            misses += abs(np.sin(angle) - np.sin(y[i] + misses)) * (2 + np.cos(angle))
        return misses

    x = np.random.default_rng(1).uniform(-7, 7, 10**6)
    assert sg.jit(f)(x, x.copy()) == 0


def test_in_a_function_and_its_pullback():
    def wave(x):
        return np.sum(x), np.sin(x[0])

    # Only the pullback has a loop over sines.
    sg.derivative(of=wave)(lambda x: (wave(x), lambda ct: np.sin(x * ct[0])))
    for start in range(40):
        (_, first), pullback = sg.vjp(wave, POINTS[start:])
        assert pullback((1.0, 0.0))[0][0] == first
