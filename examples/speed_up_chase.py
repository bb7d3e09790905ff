"""Speed up a gradient with a rule file, `bearings.rules`, without touching the model: a dog that runs at a hare."""

import timeit
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import satgrad as sg

STEP = 0.001  # Seconds.


def chase(p, hare):
    speed, x, y = p
    track = np.zeros(hare.shape)
    for t in range(len(hare)):
        bearing = np.arctan2(hare[t, 1] - y, hare[t, 0] - x)
        x += speed * STEP * np.cos(bearing)
        y += speed * STEP * np.sin(bearing)
        track[t, 0], track[t, 1] = x, y
    return track


def loss(p, hare, observed):
    return np.mean((chase(p, hare) - observed) ** 2)


def plot(track, hare, observed, seconds):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    left.plot(*hare.T, ":", color="C1", label="hare")
    left.plot(*observed[::100].T, ".", color="lightgrey", label="dog, observed")
    left.plot(*track.T, label="dog, fitted")
    left.set(xlabel="metres", aspect="equal")
    left.legend(loc="upper left")
    right.bar_label(right.bar(list(seconds), [1000 * time for time in seconds.values()]), fmt="%.2f")
    right.set(ylabel="milliseconds for one gradient", ymargin=0.1)
    figure.savefig("speed_up_chase.png")
    print("drew speed_up_chase.png")


if __name__ == "__main__":
    angles = np.linspace(0, 7, 20_000)
    hare = 30 * np.column_stack([np.cos(angles), np.sin(angles)])
    data = hare, chase([7.0, -70.0, -20.0], hare) + np.random.default_rng(0).normal(0, 2, hare.shape)

    rules = sg.load_rules(Path(__file__).with_name("bearings.rules"))
    plain, fast = sg.value_and_grad(loss), sg.value_and_grad(loss, rules=rules, math="algebra")
    fitted = minimize(fast, [5.0, -50.0, 0.0], args=data, jac=True).x
    print("the dog's speed and starting point:", fitted.round(2))

    seconds = {}
    for name, gradient in {"built-in rules": plain, "with bearings.rules": fast}.items():
        seconds[name] = min(timeit.repeat(lambda g=gradient: g(fitted, *data), number=1, repeat=20))
        print(f"{name:20}{1000 * seconds[name]:6.2f} ms")
    plot(chase(fitted, hare), *data, seconds)
