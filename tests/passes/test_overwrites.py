"""Loops that update an array need no tape for the elements that they read from before or after their writes."""

import random
import re

import numpy as np
import pytest
from support.oracles import assert_gradient, assert_like_python, differences, numbers, program

import satgrad as sg

TRIANGULAR_PRODUCT = """
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += a[i + 1 :, i] @ b[i + 1 :, j]
    return np.sum(b * b)"""

ELIMINATION = """
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return np.sum(a * a)"""


def taped(f, *args):
    """The variables that the gradient keeps on tapes."""
    return set(re.findall(r"(\w+)_tape", sg.grad(f).inspect(*args).source))


def test_elements_that_are_not_written_yet_are_read_from_a_copy():
    f = program("a, b", TRIANGULAR_PRODUCT)
    assert not taped(f, numbers(3, 3), numbers(3, 2))
    for a, b in ((numbers(n, n), numbers(n, m)) for n, m in [(3, 17), (1, 1), (0, 2), (2, 0)]):
        assert_like_python(f, a, b)
        assert_gradient(f, a, b, forward=False)
    assert_like_python(f, numbers(2, 2), numbers(3, 17))
    assert_like_python(f, np.full((2, 2), np.nan), numbers(2, 17))
    assert_like_python(f, *[numbers(3, 3)] * 2)


def test_elements_that_are_never_written_again_are_read_from_the_result():
    f, a = program("a", ELIMINATION), numbers(4, 4) + 3 * np.eye(4)
    assert not [name for name in taped(f, a) if "item" in name]
    assert_gradient(f, a, forward=False)


@pytest.mark.parametrize("body", [TRIANGULAR_PRODUCT, ELIMINATION], ids=["before", "after"])
def test_a_pullback_does_not_see_later_changes_to_the_array(body):
    f, a, b = program("a, b", body), numbers(3, 3) + 3 * np.eye(3), numbers(3, 2)
    wanted, (_, pullback) = differences(f, (a, b), 0), sg.vjp(f, a, b)
    a[:], b[:] = 7.0, 7.0
    np.testing.assert_allclose(pullback(1.0)[0], wanted, rtol=1e-6, atol=1e-7)


def _random_nest(rng):
    """Loops in either direction, whose reads and writes lie on or just beside the diagonals of their counters."""

    def counting(name, outer):
        low, high = rng.choice([("0", "n"), *(pair for x in outer for pair in [("0", x), (x, "n"), (f"{x} + 1", "n")])])
        return f"for {name} in " + rng.choice([f"range({low}, {high}):", f"range({high} - 1, {low} - 1, -1):"])

    def element(names):
        return f"a[{', '.join(rng.choice(names) + rng.choice(['', '', '', ' + 1']) for _ in range(2))}]"

    def write(names):
        return f"{rng.choice([f'a[{names[0]}, {names[-1]}]'] * 3 + [element(names)])} = np.sin(s + {element(names)})"

    lines = ["n, s = len(a) - 1, 0.5", counting("i", "")]
    for _ in range(rng.choice([1, 1, 2])):
        steps = [f"{counting('k', 'ij')}\n            s += 0.3 * {element('ijk')} * {element('kij')}", write("ij")]
        lines += [f"    {counting('j', 'i')}", *(f"        {step}" for step in rng.sample(steps, 2))]
        lines += [f"    {write('i')}"] * (rng.random() < 0.3)
    return "\n".join([*lines, "return s + np.sum(a * a)"])


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40))
def test_random_nests_that_read_what_they_write(seed):
    assert_gradient(program("a", _random_nest(random.Random(seed))), numbers(5, 5), forward=False)


def test_an_argument_is_copied_only_as_far_as_a_nest_leaves_it_unchanged():
    body = """
        for i in range(n):
            for j in range(m):
                a[i, j] = a[i, j] * a[i, j] + i
        return np.sum(a * a[::-1])"""
    f = program("a, n, m", body)
    assert ".copy()" not in sg.value_and_grad(f).inspect(numbers(3, 2), 3, 2).source
    for n, m in (3, 2), (2, 2), (3, 1), (0, 0):
        assert_gradient(f, numbers(3, 2), n, m, forward=False)
    assert_gradient(f, numbers(0, 2), 0, 2, forward=False)
    with pytest.raises(IndexError):
        sg.value_and_grad(f)(numbers(3, 2), 4, 2)
