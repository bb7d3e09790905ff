"""The cost of leaving work to Python, beside plain Python's own time for that work."""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from timing import best_times

import satgrad as sg

SIZE, STEPS = 100_000, 1000
FACTORS = splu(sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(SIZE, SIZE), format="csc"))
COUNTER = itertools.count()


def solve(load):
    return FACTORS.solve(load)


@sg.derivative(of=solve)
def _(load):
    return FACTORS.solve(load), FACTORS.solve


def energy(load):
    return load @ solve(load)


def report(name, ours, plain, unit, scale):
    times = best_times({"ours": ours, "plain": plain})
    print(f"{name}: {scale * times['ours']:.2f} {unit}, and {scale * times['plain']:.2f} {unit} in plain Python")


def adjoint():
    """The gradient of a function of a sparse solve, beside its two solves."""
    load, gradient = np.sin(np.arange(SIZE)), sg.grad(energy)
    is_right = np.allclose(gradient(load), 2 * solve(load))
    report("adjoint", lambda: gradient(load), lambda: solve(load) + solve(load), "ms", 1e3)
    return is_right


def implicit():
    """A root that Python finds."""
    load = 1 + np.sin(np.arange(SIZE)) ** 2

    def solver(a):
        return a / 4 + 0 * FACTORS.solve(a)

    root = sg.jit(sg.implicit(solver, lambda x, a: 4 * x - a))
    is_right = np.allclose(root(load), load / 4)
    report("implicit", lambda: root(load), lambda: solver(load), "ms", 1e3)
    return is_right


def step():
    """A small call in each step of a loop."""

    def counted(x):
        for _ in range(STEPS):
            x = 0.5 * x + (next(COUNTER) >= 0)
        return x

    compiled = sg.jit(counted)
    is_right = compiled(1.0) == counted(1.0)
    report("step", lambda: compiled(1.0), lambda: counted(1.0), "µs", 1e6 / STEPS)
    return is_right


def run(keyword):
    return all([case() for case in (adjoint, implicit, step) if keyword in case.__name__])  # noqa: C419
