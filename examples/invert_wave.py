"""Recover the wave speed along a string from what a few receivers record, in memory that does not grow with time."""

import numpy as np
from scipy.optimize import minimize

import satgrad as sg

CELLS, STEPS, SOURCE, COURANT = 200, 1000, 10, 0.5
RECEIVERS = np.arange(20, CELLS, 19)
PLACES = np.linspace(0, 1, CELLS)
TRUE = 1 + 0.12 * np.exp(-(((PLACES - 0.4) / 0.06) ** 2)) - 0.08 * np.exp(-(((PLACES - 0.65) / 0.05) ** 2))


def record(speed):
    """The displacement at each receiver after each step."""
    u, v = np.zeros(CELLS), np.zeros(CELLS)
    traces = np.zeros((STEPS, len(RECEIVERS)))
    for t in sg.checkpoint(range(STEPS), snapshots=16):  # The reverse sweep keeps 16 states, not 1000.
        v[SOURCE] += 0.01 * (40 - t) * np.exp(-(((t - 40) / 12) ** 2))
        for i in range(1, CELLS - 1):
            v[i] += (COURANT * speed[i]) ** 2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u += v
        traces[t] = u[RECEIVERS]
    return traces


def misfit(speed, observed):
    roughness = np.sum((speed[1:] - speed[:-1]) ** 2)
    return np.mean((record(speed) - observed) ** 2) + 0.02 * roughness


def plot(speed, observed, traces):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    left.plot(PLACES, TRUE, color="lightgrey", linewidth=5, label="true")
    left.plot(PLACES, speed, label="recovered")
    left.plot(PLACES[RECEIVERS], np.full(len(RECEIVERS), 0.9), "kv", label="receivers")
    left.set(xlabel="place", ylabel="wave speed")
    right.plot(observed[:, -1], color="lightgrey", label="observed")
    right.plot(traces[:, -1], label="fitted")
    right.set(xlabel="step", ylabel="displacement at the last receiver")
    left.legend(), right.legend()
    figure.savefig("invert_wave.png")
    print("drew invert_wave.png")


if __name__ == "__main__":
    simulate = sg.jit(record)
    observed = simulate(TRUE) + np.random.default_rng(0).normal(0, 0.05, (STEPS, len(RECEIVERS)))
    bounds = [(0.5, 1.5)] * CELLS  # These keep the steps stable.
    found = minimize(sg.value_and_grad(misfit), np.ones(CELLS), args=(observed,), jac=True, bounds=bounds, tol=1e-8)
    print(f"after {found.nfev} gradients, the largest error in the speed is {np.abs(found.x - TRUE).max():.3f}")
    plot(found.x, observed, simulate(found.x))
