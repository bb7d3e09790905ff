"""A signal's handler runs while a kernel does, and what it raises stops the kernel."""

import contextlib
import math
import signal

import numba
import numpy as np
import pytest
from support.oracles import program

import satgrad as sg

pytestmark = [pytest.mark.compiled, pytest.mark.usefixtures("backend")]
ENDLESS = 10**15


@contextlib.contextmanager
def signals(handler):
    """They come by processor time, so a busy machine changes nothing."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def halving(x, n):
    while x * n > 10:
        x = 0.5 * x + 0.25
    return x


def series(x, n):
    total = 0.0
    for i in range(n):
        total += math.sin(x * i)
    return total


def sweeps(x, n):
    u = np.full(1000, x)
    for _ in range(n):
        u = 0.5 * u + x
    return u.sum()


def products(x, n):
    a = np.full((200, 200), x / 100)
    for _ in range(n):
        a = a @ a
    return a[0, 0]


def tree(x, n):
    return x if n < 2 else math.cos(tree(x, n // 2)) + tree(-x, n // 2)


def lopsided(x, n):
    """Only the last iteration is long, so the first thread may well be left waiting."""
    out = np.zeros(2)
    for k in range(2):
        for i in range(10**6 + k * n):
            out[k] += math.sin(x * i)
    return out.sum()


@pytest.mark.parametrize(
    ("f", "parallel"),
    [*((f, False) for f in (halving, series, sweeps, products, tree)), (series, True), (lopsided, True)],
)
def test_an_endless_kernel_is_stopped_and_can_be_called_again(f, parallel):
    compiled = sg.jit(f, parallel=parallel)
    before = compiled(0.5, 8)
    with pytest.raises(KeyboardInterrupt), signals(signal.default_int_handler):
        compiled(0.5, ENDLESS)
    assert compiled(0.5, 8) == before


def test_a_handler_that_returns_lets_the_kernel_go_on():
    compiled, seen = sg.jit(series), []

    def handler(*_):
        seen.append(compiled(0.5, 8))
        if len(seen) == 2:
            raise TimeoutError("enough")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    compiled(0.5, 8)
    with pytest.raises(TimeoutError, match="enough"), signals(handler):
        compiled(0.5, ENDLESS)
    assert seen == [pytest.approx(series(0.5, 8))] * 2


def test_strips_leave_out_no_iteration():
    def checksum(x, n):
        for i in range(n):
            x = x + x * 1e-9 * i
        return x

    both = sg.value_and_grad(checksum, math="exact")
    for n in (-1, 0, 1, 2**14 - 1, 2**14, 2**15, 2**16 + 1):
        assert both(1.0, n) == (checksum(1.0, n), pytest.approx(checksum(1.0, n), rel=1e-12))


def test_a_call_that_writes_is_not_run_again_after_a_signal():
    def fill(out, n):
        out[0] = series(0.5, n)
        out[n] = 1.0

    def handler(*_):
        raise TimeoutError

    compiled, out = sg.jit(fill), np.zeros(2)
    compiled(out, 1)
    with pytest.raises(TimeoutError), signals(handler):
        compiled(out, ENDLESS)


def test_a_kernel_that_calls_python_or_that_numba_calls():
    blind, inner = sg.opaque(lambda x: x / 2 + 0.25), sg.jit(series)

    def calling(x, n):
        while n > 10 or x != x:
            x = blind(x)
        return x

    for compiled in (sg.jit(calling), numba.njit(lambda x, n: inner(x, n))):
        compiled(0.5, 8)
        with pytest.raises(KeyboardInterrupt), signals(signal.default_int_handler):
            compiled(0.5, ENDLESS)


@pytest.mark.parametrize("term", ["(a[i] if i < 3 else 1.0)", "a[i * (len(a) - 3)]", "a[i - i // 2 * 2]"])
def test_a_loop_is_stopped_although_it_has_a_subscript(term):
    compiled = sg.jit(program("a, n", f"x = 0.5\nfor i in range(n):\n    x = 0.5 * x + {term}\nreturn x"))
    compiled(np.ones(3), 2)
    with pytest.raises(KeyboardInterrupt), signals(signal.default_int_handler):
        compiled(np.ones(3), ENDLESS)
