"""Other common kinds of loop beside JAX, which gets a scan or whole-array form of each."""

import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from gradients import check, jax_call
from jax import lax
from timing import best_times

import satgrad as sg

ROW = "{:12} {:>11} {:>11} {:>12}"


def kalman(p, ys):
    """A local linear trend."""
    move, noise = np.array([[1.0, 1.0], [0.0, p[0]]]), np.array([[p[1], 0.0], [0.0, p[2]]])
    mean, spread, total = np.zeros(2), np.eye(2), 0.0
    for y in ys:
        mean, spread = move @ mean, move @ spread @ move.T + noise
        error, variance = y - mean[0], spread[0, 0] + p[3]
        gain = spread[:, 0] / variance
        mean, spread = mean + gain * error, spread - np.outer(gain, spread[0])
        total += np.log(variance) + error * error / variance
    return total


def kalman_jax(p, ys):
    move, noise = jnp.array([[1.0, 1.0], [0.0, p[0]]]), jnp.diag(p[1:3])

    def step(state, y):
        mean, spread = move @ state[0], move @ state[1] @ move.T + noise
        error, variance = y - mean[0], spread[0, 0] + p[3]
        gain = spread[:, 0] / variance
        return (mean + gain * error, spread - jnp.outer(gain, spread[0])), jnp.log(variance) + error**2 / variance

    return lax.scan(step, (jnp.zeros(2), jnp.eye(2)), ys)[1].sum()


def markov(moves, emissions):
    states, total = len(moves), 0.0
    belief = np.full(states, 1.0 / states)
    for t in range(len(emissions)):
        following = np.zeros(states)
        for j in range(states):
            for i in range(states):
                following[j] += belief[i] * moves[i, j]
            following[j] *= emissions[t, j]
        scale = following.sum()
        belief = following / scale
        total += math.log(scale)
    return total


def markov_jax(moves, emissions):
    def step(belief, emission):
        following = belief @ moves * emission
        return following / following.sum(), jnp.log(following.sum())

    return lax.scan(step, jnp.full(len(moves), 1.0 / len(moves)), emissions)[1].sum()


def heat(k, initial, steps):
    u, new = initial.copy(), initial.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = u[i, j] + k[i, j] * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])
        u, new = new, u
    return (u * u).sum()


def heat_jax(k, initial, steps):
    def step(u, _):
        bend = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        return u + jnp.pad(k[1:-1, 1:-1] * bend, 1), None

    return (lax.scan(step, initial, length=steps)[0] ** 2).sum()


def _runge_kutta(p, state, array):
    def slope(s):
        return array([p[0] * (s[1] - s[0]), s[0] * (p[1] - s[2]) - s[1], s[0] * s[1] - p[2] * s[2]])

    a = slope(state)
    b = slope(state + 0.0005 * a)
    c = slope(state + 0.0005 * b)
    return state + 0.001 / 6 * (a + 2 * b + 2 * c + slope(state + 0.001 * c))


def lorenz(p, seen):
    state, total = np.ones(3), 0.0
    for row in seen:
        state = _runge_kutta(p, state, np.array)
        total += ((state - row) ** 2).sum()
    return total


def lorenz_jax(p, seen):
    def step(state, row):
        state = _runge_kutta(p, state, jnp.array)
        return state, ((state - row) ** 2).sum()

    return lax.scan(step, jnp.ones(3), seen)[1].sum()


def mixture(means, points):
    total = 0.0
    for i in range(len(points)):
        density = 0.0
        for k in range(len(means)):
            square = 0.0
            for d in range(points.shape[1]):
                square += (points[i, d] - means[k, d]) ** 2
            density += math.exp(-0.5 * square)
        total += math.log(density)
    return total


def mixture_jax(means, points):
    squares = sum((points[:, d] - means[:, d, None]) ** 2 for d in range(points.shape[1]))
    return jnp.log(jnp.exp(-0.5 * squares).sum(0)).sum()


def gravity(x, mass):
    energy = 0.0
    for i in range(len(x)):
        for j in range(i):
            gap = x[i] - x[j]
            energy -= mass[i] * mass[j] / np.sqrt(np.sum(gap * gap) + 0.01)
    return energy


def gravity_jax(x, mass):
    squares = sum((x[:, d] - x[:, d, None]) ** 2 for d in range(x.shape[1]))
    return -(jnp.tril(jnp.outer(mass, mass), -1) / jnp.sqrt(squares + 0.01)).sum()


def cases():
    rng = np.random.default_rng(0)
    yield kalman, kalman_jax, (np.array([0.9, 0.1, 0.01, 1.0]), rng.normal(size=20_000))
    yield markov, markov_jax, (rng.dirichlet(np.ones(8), 8), rng.random((20_000, 8)))
    yield heat, heat_jax, (rng.uniform(0.1, 0.2, (128, 128)), rng.random((128, 128)), 100)
    yield lorenz, lorenz_jax, (np.array([10.0, 28.0, 8 / 3]), rng.normal(size=(5000, 3)))
    yield mixture, mixture_jax, (rng.normal(size=(10, 3)), rng.normal(size=(50_000, 3)))
    yield gravity, gravity_jax, (rng.normal(size=(500, 3)), rng.random(500))


def measure(function, form, args):
    gradient = sg.grad(function)
    calls = {"reverse": jax_call(jax.grad, form, args), "satgrad": lambda: gradient(*args)}
    calls |= {"forward": jax_call(jax.jacfwd, form, args)} if args[0].size <= 8 else {}
    check(calls)
    times = best_times(calls)
    ours, theirs = times.pop("satgrad"), min(times.values())
    print(ROW.format(function.__name__, f"{theirs * 1e6:.0f}", f"{ours * 1e6:.0f}", f"{theirs / ours:.2f}"), flush=True)
    return theirs / ours


def run(keyword):
    print(ROW.format("workload", "JAX us", "satgrad us", "JAX/satgrad"))
    ratios = [measure(*case) for case in cases() if keyword in case[0].__name__]
    if ratios:
        print(f"JAX/satgrad: geometric mean {statistics.geometric_mean(ratios):.2f}")
    return True
