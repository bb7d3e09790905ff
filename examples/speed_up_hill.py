"""Speed up a gradient with a rule file, `hill.rules`, without touching the model."""

import timeit
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import satgrad as sg


def response(p, doses):
    top, half, steepness = p
    doses, half = np.maximum(doses, 1e-12), np.maximum(half, 1e-12)
    return top * (doses**steepness / (half**steepness + doses**steepness))


def loss(p, doses, observed):
    return np.mean((response(p, doses) - observed) ** 2)


def plot(p, doses, observed, seconds):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    left.semilogx(doses[::200], observed[::200], ".", color="lightgrey")
    left.semilogx(doses, response(p, doses))
    left.set(xlabel="dose", ylabel="response", title="the fit")
    right.bar_label(right.bar(list(seconds), [1000 * time for time in seconds.values()]), fmt="%.2f")
    right.set(ylabel="milliseconds", title="one gradient")
    figure.savefig("speed_up_hill.png")
    print("drew speed_up_hill.png")


if __name__ == "__main__":
    doses = np.geomspace(0.01, 100, 100_000)
    data = doses, response([2.0, 1.5, 1.8], doses) + np.random.default_rng(0).normal(0, 0.1, len(doses))

    rules = sg.load_rules(Path(__file__).with_name("hill.rules"))
    plain, fast = sg.value_and_grad(loss), sg.value_and_grad(loss, rules=rules, math="algebra")
    fitted = minimize(fast, np.ones(3), args=data, jac=True).x
    print("top, half-way dose and steepness:", fitted.round(3))

    seconds = {}
    for name, gradient in {"built-in rules": plain, "with hill.rules": fast}.items():
        seconds[name] = min(timeit.repeat(lambda g=gradient: g(fitted, *data), number=1, repeat=20))
        print(f"{name:16}{1000 * seconds[name]:6.2f} ms")
    plot(fitted, *data, seconds)
