"""Speed workloads: plain Python, written the way a Numba user would."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100.0 * (x[i + 1] - x[i] ** 2) ** 2 + (1.0 - x[i]) ** 2
    return total


def logsumexp(x):
    largest = x[0]
    for i in range(len(x)):
        largest = max(largest, x[i])
    total = 0.0
    for i in range(len(x)):
        total += math.exp(x[i] - largest)
    return largest + math.log(total)


def garch(params, returns):
    """Negative log-likelihood of a GARCH(1, 1) model."""
    variance = 1.0
    total = 0.0
    for t in range(len(returns)):
        square = returns[t] * returns[t]
        total += math.log(variance) + square / variance
        variance = params[0] + params[1] * square + params[2] * variance
    return 0.5 * total


def wave(stiffness, initial, steps):
    """Squared displacement of a string after in-place leapfrog steps."""
    n = len(initial)
    u = initial.copy()
    v = np.zeros(n)
    for _ in range(steps):
        for i in range(1, n - 1):
            v[i] += stiffness[i] * (u[i - 1] - 2.0 * u[i] + u[i + 1])
        for i in range(1, n - 1):
            u[i] += v[i]
    return (u * u).sum()


def lennard_jones(positions):
    """Potential energy of all pairs of atoms."""
    n = len(positions)
    energy = 0.0
    for i in range(n):
        for j in range(i + 1, n):
            r2 = (
                (positions[i, 0] - positions[j, 0]) ** 2
                + (positions[i, 1] - positions[j, 1]) ** 2
                + (positions[i, 2] - positions[j, 2]) ** 2
            )
            inv_r6 = 1.0 / r2**3
            energy += 4.0 * (inv_r6 * inv_r6 - inv_r6)
    return energy


def logistic(weights, features, labels):
    """Logistic regression loss, for labels of -1 and 1."""
    return np.log(1.0 + np.exp(-labels * (features @ weights))).sum()


class Workload(NamedTuple):
    """A function to differentiate by its first argument."""

    function: Callable
    args: tuple


def workloads() -> dict[str, Workload]:
    rng = np.random.default_rng(0)
    short = rng.normal(size=10)
    long = rng.normal(size=1_000_000)
    returns = rng.normal(size=100_000)
    stiffness = rng.uniform(0.2, 0.3, size=1000)
    initial = 1.0 + np.sin(np.linspace(0.0, 30.0, 1000))
    lattice = np.stack(np.meshgrid(*[np.arange(8.0)] * 3), -1).reshape(-1, 3)
    positions = 1.12 * lattice[:500] + 0.03 * rng.normal(size=(500, 3))
    features = rng.normal(size=(10_000, 100))
    weights = 0.1 * rng.normal(size=100)
    labels = np.sign(rng.normal(size=10_000))

    return {
        "rosenbrock_10": Workload(rosenbrock, (short,)),
        "rosenbrock_1e6": Workload(rosenbrock, (long,)),
        "logsumexp": Workload(logsumexp, (long,)),
        "garch": Workload(garch, (np.array([0.1, 0.1, 0.8]), returns)),
        "wave": Workload(wave, (stiffness, initial, 1000)),
        "lennard_jones": Workload(lennard_jones, (positions,)),
        "logistic": Workload(logistic, (weights, features, labels)),
    }
