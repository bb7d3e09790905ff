"""Checkpointed loops give the gradients of ordinary ones, in bounded memory."""

import math
import tracemalloc
from textwrap import indent

import numpy as np
import pytest
from support.against_python import POINTS, assert_agrees, collector
from support.oracles import program

import satgrad as sg

PROGRAMS = []
listed = collector(PROGRAMS)


@listed
def heat(x, n, snapshots):
    u = x.copy()
    for t in sg.checkpoint(range(n), snapshots):
        flow = np.tanh(u[1:] - u[:-1]) * 0.3
        u[:-1] += flow
        u[1:] -= flow * math.cos(t * x[0] / 9)
    return np.sum(u**3)


@listed
def swapped_buffers_and_a_running_loss(x, n, snapshots):
    u, new, total = x.copy(), np.zeros(len(x)), 0.0
    for k, t in enumerate(sg.checkpoint(range(2 * n, 0, -2), snapshots=snapshots)):
        for i in range(len(x)):
            new[i] = np.sin(u[i - 1] + u[i] / t) if k % 3 else u[i] * x[i] / 2
        u, new = new, u
        total += u[k % len(u)] ** 2
    return total


@listed
def breaks_early(x, n, snapshots):
    y = x[0]
    for t in sg.checkpoint(range(10**12), snapshots):
        if t >= n:
            break
        z = y
        while abs(z) > 0.3:
            z = z * np.cos(x[1]) / 2
        y = np.sin(y + z) + x[2]
    return y


@listed
def nested(x, n, snapshots):
    u = x.copy()
    for outer in range(2):
        rate = x[outer] / 5
        for t in sg.checkpoint(range(n), snapshots):
            for _ in sg.checkpoint(range(t % 4), 2):
                u = u + rate * np.sin(u[::-1])
    return u @ u


@listed
def growing_list(x, n, snapshots):
    history = [x[0]]
    if x[1] < 5:
        for t in sg.checkpoint(range(n), snapshots):
            history.append(np.sin(history[-1] * x[1] + history[t // 2]))
    return sum(history)


@listed
def matrices(x, n, snapshots):
    a = np.eye(len(x)) * 3 + np.outer(x, x) / 9
    p = a.copy()
    for _ in sg.checkpoint(range(n), snapshots):
        p = a + np.linalg.solve(p, a @ p) / 4
    return p.sum()


@pytest.mark.parametrize("f", PROGRAMS)
def test_gradients(f):
    slope = sg.grad(f)
    assert_agrees(f, POINTS[1], 11, 3)
    for n in (0, 1, 2, 7):
        ample = slope(POINTS[1], n, 100)
        assert ample == pytest.approx([sg.jvp(f, (POINTS[1], n, 1), (e, None, None))[1] for e in np.eye(3)], rel=1e-9)
        for snapshots in (1, 2, 3):
            np.testing.assert_array_equal(slope(POINTS[1], n, snapshots), ample)


def test_second_derivatives_and_pullbacks():
    x, along, slope = POINTS[1], np.array([1.0, -2.0, 0.5]), sg.grad(heat)
    wanted = (slope(x + 1e-6 * along, 6, 2) - slope(x - 1e-6 * along, 6, 2)) / 2e-6
    assert sg.hvp(heat)(along, x, 6, 2) == pytest.approx(wanted, rel=1e-6)
    assert sg.grad(lambda x: slope(x, 6, 2) @ along)(x) == pytest.approx(wanted, rel=1e-6)
    assert sg.hessian(heat)(x, 6, 2) @ along == pytest.approx(wanted, rel=1e-6)
    assert sg.vjp(heat, x, 6, 2)[1](1.0)[0] == pytest.approx(slope(x, 6, 2))


@pytest.mark.parametrize(("n", "snapshots"), [(10, 1), (10, 3), (36, 2), (57, 3), (100, 5), (20, 64)])
def test_the_schedule_repeats_the_fewest_steps(n, snapshots, monkeypatch):
    f = program("x, n, s", "for _ in sg.checkpoint(range(n), s):\n    x = np.arctan(x)\nreturn x")
    steps, arctan, slope = [], np.arctan, sg.grad(f)
    slope(1.0, 1, 1)
    source, namespace = slope.inspect(1.0, 1, 1).source, {}
    exec(source, namespace)
    monkeypatch.setattr(np, "arctan", lambda x: (steps.append(x), arctan(x))[1])
    namespace["kernel"](1.0, n, snapshots, *namespace["workspace"]())
    # Griewank's bound, for a reverse step that needs only the state before it.
    r = next(r for r in range(n) if math.comb(snapshots + r, r) >= n)
    assert len(steps) == r * n - math.comb(snapshots + r, r - 1)


@pytest.mark.sweep
def test_memory_does_not_grow_with_the_iterations():
    slope, x, peaks = sg.grad(heat), np.linspace(0, 1, 100), []
    slope(x, 1, 1)
    for n in (10, 40):
        tracemalloc.start()
        slope(x, n, 4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10 * x.nbytes


def noisy(x, rng, n, snapshots):
    u = x.copy()
    for t in sg.checkpoint(range(n), snapshots):
        u = np.sin(u) + rng.normal(0.0, x[0] ** 2, len(u)) * rng.uniform(0.0, u[1] ** 2 + 1)
        print("step", t)
        if rng.random() < 0.05:
            break
    return u @ u * rng.random()


@pytest.mark.parametrize("snapshots", [1, 3, 64])
def test_a_loop_draws_and_prints_once(snapshots, capsys):
    def run(f, x=POINTS[1]):
        rng = np.random.default_rng(5)
        return f(x, rng, 9, snapshots), rng.random(), capsys.readouterr().out

    (value, slope), *ours = run(sg.value_and_grad(noisy))
    wanted, *theirs = run(noisy)
    assert ours == theirs and ours[1].count("step") > 4
    assert value == pytest.approx(wanted, rel=1e-12)
    steps = [(run(noisy, POINTS[1] + h)[0] - run(noisy, POINTS[1] - h)[0]) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert slope == pytest.approx(steps, rel=1e-6)


LONG_LOOPS = {
    "numbers": "for t in range(n * n):\n    y = np.sin(y)",
    "a length that overflows": "for t in range(2**32):\n    for k in range(2**32):\n        y = np.sin(y)",
    "within a branch": "for t in range(n):\n    for k in range(n * n):\n        if y > 0:\n            y = np.sin(y)",
}


@pytest.mark.parametrize("loop", [*LONG_LOOPS, pytest.param("numbers", marks=pytest.mark.compiled)])
def test_a_tape_that_is_too_long_names_its_loop(loop):
    f = program("y, n", f"for _ in range(3):\n    y = np.cos(y)\nif n:\n{indent(LONG_LOOPS[loop], '    ')}\nreturn y")
    slope = sg.grad(f, optimize=False)  # With one input, the optimiser would run forward, and need no tape.
    with pytest.raises(MemoryError, match=r"program_\d+.py:5: .*checkpoint"):
        slope(0.5, 10**9)
    assert slope(0.5, 0) == pytest.approx((f(0.5 + 1e-6, 0) - f(0.5 - 1e-6, 0)) / 2e-6)


def test_it_is_the_same_range_in_plain_python():
    steps = range(3, 9, 2)
    assert sg.checkpoint(steps) is steps
    for run in (lambda f: f, sg.jit):
        with pytest.raises(ValueError, match="at least one"):
            run(heat)(POINTS[1], 3, 0)
        with pytest.raises(TypeError, match="needs a range"):
            run(lambda x: sum(sg.checkpoint(x)))(POINTS[1])
