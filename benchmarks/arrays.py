"""The gradient of a whole-array model beside that of the same model written as loops."""

import math

import numpy as np
from timing import best_times

import satgrad as sg

ROW = "{:12} {:>10} {:>10} {:>13}"


def decay_arrays(p, t, y):
    fast = p[0] * np.exp(-p[1] * t)
    slow = p[2] / (1.0 + p[3] * t)
    residual = y - (fast + slow)
    return np.mean(residual**2)


def decay_loops(p, t, y):
    total = 0.0
    for i in range(len(t)):
        total += (y[i] - (p[0] * np.exp(-p[1] * t[i]) + p[2] / (1.0 + p[3] * t[i]))) ** 2
    return total / len(t)


def rosenbrock_arrays(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def rosenbrock_loops(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100.0 * (x[i + 1] - x[i] ** 2) ** 2 + (1.0 - x[i]) ** 2
    return total


def logistic_arrays(w, features, labels):
    scores = features @ w
    losses = np.log(1.0 + np.exp(scores)) - labels * scores
    return losses.sum() + 0.5 * (w @ w)


def logistic_loops(w, features, labels):
    total = 0.0
    for i in range(len(features)):
        score = 0.0
        for j in range(len(w)):
            score += features[i, j] * w[j]
        total += np.log(1.0 + np.exp(score)) - labels[i] * score
    for j in range(len(w)):
        total += 0.5 * w[j] * w[j]
    return total


def diffusion_arrays(rate, initial, steps):
    u = initial.copy()
    for _ in range(steps):
        flux = rate * np.diff(u)
        u[1:-1] += np.diff(flux)
    return np.sum(u**2)


def diffusion_loops(rate, initial, steps):
    u, flux = initial.copy(), np.empty(len(rate))
    for _ in range(steps):
        for i in range(len(rate)):
            flux[i] = rate[i] * (u[i + 1] - u[i])
        for i in range(1, len(u) - 1):
            u[i] += flux[i] - flux[i - 1]
    total = 0.0
    for i in range(len(u)):
        total += u[i] ** 2
    return total


def gravity_arrays(positions):
    gaps = positions[:, None, :] - positions[None, :, :]
    distances = np.sqrt(np.sum(gaps**2, axis=-1) + 0.01)
    return -np.sum(1.0 / distances)


def gravity_loops(positions):
    total = 0.0
    for i in range(len(positions)):
        for j in range(len(positions)):
            square = 0.0
            for k in range(positions.shape[1]):
                square += (positions[i, k] - positions[j, k]) ** 2
            total -= 1.0 / math.sqrt(square + 0.01)
    return total


def lorenz_arrays(u, steps):
    for _ in range(steps):
        u = u + 0.01 * ((np.roll(u, -1) - np.roll(u, 2)) * np.roll(u, 1) - u + 8.0)
    return u[0]


def lorenz_loops(initial, steps):
    u, new, n = initial.copy(), np.empty(len(initial)), len(initial)
    for _ in range(steps):
        for i in range(n):
            new[i] = u[i] + 0.01 * ((u[(i + 1) % n] - u[i - 2]) * u[i - 1] - u[i] + 8.0)
        u, new = new, u
    return u[0]


def springs_arrays(positions, starts, ends):
    return np.sum((np.linalg.norm(positions[starts] - positions[ends], axis=1) - 1.0) ** 2)


def springs_loops(positions, starts, ends):
    total = 0.0
    for edge in range(len(starts)):
        square = 0.0
        for k in range(positions.shape[1]):
            square += (positions[starts[edge], k] - positions[ends[edge], k]) ** 2
        total += (np.sqrt(square) - 1.0) ** 2
    return total


def models():
    random = np.random.default_rng(0).random
    return {
        "decay": (decay_arrays, decay_loops, (random(4), random(100_000), random(100_000))),
        "rosenbrock": (rosenbrock_arrays, rosenbrock_loops, (random(100_000),)),
        "logistic": (logistic_arrays, logistic_loops, (random(30) - 0.5, random((5000, 30)), random(5000).round())),
        "diffusion": (diffusion_arrays, diffusion_loops, (0.4 * random(999), random(1000), 200)),
        "gravity": (gravity_arrays, gravity_loops, (random((300, 3)),)),
        "lorenz": (lorenz_arrays, lorenz_loops, (random(1000), 100)),
        "springs": (springs_arrays, springs_loops, (random((1000, 3)), *(1000 * random((2, 20_000))).astype(int))),
    }


def measure(name, with_arrays, with_loops, args):
    """Print a model's row, and return whether its two gradients agree."""
    arrays, loops = sg.grad(with_arrays), sg.grad(with_loops)
    found, wanted = arrays(*args), loops(*args)
    if not np.abs(found - wanted).max() <= 1e-9 * np.abs(wanted).max():
        print(f"{name:12} FAILED: the gradients differ")
        return False
    times = best_times({"arrays": lambda: arrays(*args), "loops": lambda: loops(*args)})
    figures = times["arrays"] * 1e6, times["loops"] * 1e6, times["arrays"] / times["loops"]
    print(ROW.format(name, *(f"{figure:.2f}" for figure in figures)), flush=True)
    return True


def run(keyword):
    print(ROW.format("model", "arrays us", "loops us", "arrays/loops"))
    agreements = [measure(name, *model) for name, model in models().items() if keyword in name]
    return all(agreements)
