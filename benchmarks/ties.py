"""What the check at ties costs: `value_and_grad` beside the same kernel with the check taken out."""

import functools
import os
import tempfile
from unittest import mock

import numpy as np
from timing import best_times

import satgrad as sg
from satgrad.driver import dispatch
from satgrad.driver.resolve import resolver

ROW = "{:52} {:>12} {:>10} {:>6}"


def network(relu):
    def loss(p, x, y):
        hidden = relu(relu(x @ p[0] + p[1]) @ p[2] + p[3])
        return np.mean((hidden @ p[4] - y) ** 2)

    return loss


def wave(friction):
    def energy(stiffness, initial):
        u, v = initial.copy(), np.zeros(len(initial))
        for _ in range(200):
            for i in range(1, len(u) - 1):
                v[i] += stiffness[i] * (u[i - 1] - 2 * u[i] + u[i + 1]) - 0.01 * friction(u[i])
            u += v
        return u @ u

    return energy


def distances(p):
    return np.sum(np.exp(-np.sqrt(np.sum((p[:, None] - p[None]) ** 2, -1))))


def logistic(w, x, y):
    total = 0.0
    for i in range(len(y)):
        z = x[i] @ w
        total += max(z, 0.0) + np.log1p(np.exp(-abs(z))) - z * y[i]
    return total


def cases():
    """Each is a function, its arguments, and the one to differentiate by."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(256, 32)), rng.integers(2, size=256).astype(float)
    padded = x * (np.arange(256) % 8 > 0)[:, None]
    weights = rng.normal(size=(32, 64)), np.zeros(64), rng.normal(size=(64, 64)), np.zeros(64), rng.normal(size=64)
    field = np.full(2000, 0.25), np.eye(2000)[1000]
    by_maximum, by_where = network(lambda z: np.maximum(z, 0.0)), network(lambda z: np.where(z > 0, z, 0.0))
    by_sign = wave(lambda u: np.sign(u) * u * u)
    return {
        "network with np.where, no tie": (by_where, (weights, x, y), 0),
        "logistic loss with max, no tie": (logistic, (rng.normal(size=32), x, y), 0),
        "roots and logarithms, no tie": (lambda v: np.sum(np.log(v) / v + np.sqrt(v)), (1 + rng.random(10**4),), 0),
        "network with np.maximum, rows of zeros": (by_maximum, (weights, padded, y), 0),
        "network with np.where, rows of zeros": (by_where, (weights, padded, y), 0),
        "wave with abs, mostly zero, by its start": (wave(lambda u: u * abs(u)), field, 1),
        "wave with if, mostly zero, by its start": (wave(lambda u: u if u > 0 else 0.5 * u), field, 1),
        "wave with sign, mostly zero, by its stiffness": (by_sign, field, 0),
        "wave with sign, mostly zero, by its start": (by_sign, field, 1),
        "distances with their diagonal": (distances, (rng.normal(size=(200, 3)),), 0),
        "logistic loss with max at zero, which is corrected": (logistic, (np.zeros(32), x, y), 0),
    }


def unchecked(f, args, argnums):
    """Compiled afresh, with no tie noted."""
    dispatch.dispatcher.cache_clear()
    without_notes = mock.patch.object(resolver, "with_ties_noted", lambda function, *_, **__: function)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SATGRAD_CACHE_DIR=cache), without_notes:
        (compiled := sg.value_and_grad(f, argnums))(*args)
    dispatch.dispatcher.cache_clear()
    return compiled


def measure(name, f, args, argnums):
    contenders = {"unchecked": unchecked(f, args, argnums), "checked": sg.value_and_grad(f, argnums)}
    values = [compiled(*args)[0] for compiled in contenders.values()]
    times = best_times({key: functools.partial(compiled, *args) for key, compiled in contenders.items()})
    before, after = times["unchecked"] * 1e6, times["checked"] * 1e6
    print(ROW.format(name, f"{before:.1f}", f"{after:.1f}", f"{after / before:.2f}"), flush=True)
    return np.isclose(*values)


def run(keyword):
    print(ROW.format("case", "unchecked µs", "checked µs", "ratio"))
    return all([measure(name, *case) for name, case in cases().items() if keyword in name])  # noqa: C419
