"""Kernels with `parallel=True` beside the serial ones, on all the cores that this process was given."""

import numpy as np
from timing import best_times, on_all_cores
from workloads import workloads

import satgrad as sg

ROW = "{:20} {:>6} {:>11} {:>13} {:>9}"


def pendulum(start, steps):
    angle, speed = start[0], start[1]
    for _ in range(steps):
        speed -= 0.01 * np.sin(angle)
        angle += 0.01 * speed
    return angle**2 + speed**2


def mixture(means, data):
    return sum(np.log(np.exp(-((x - means) ** 2)).sum()) for x in data)


def example_loss(w, x, y):
    return (np.tanh(w @ x).sum() - y) ** 2


def cases():
    """For each: a transformation that takes the options, and the arguments."""
    random, pairs = np.random.default_rng(0), workloads()["lennard_jones"].function

    def atoms(side):
        return [1.1 * np.indices((side,) * 3).reshape(3, -1).T + 0.1 * random.random((side**3, 3))]

    def pair_slopes(**options):
        return sg.grad(pairs, **options)

    return {
        "pairs_512": (pair_slopes, atoms(8)),
        "pairs_1331": (pair_slopes, atoms(11)),
        "pairs_4096": (pair_slopes, atoms(16)),
        "mixture": (
            lambda **options: sg.grad(mixture, **options),
            [random.normal(size=10), random.normal(size=200_000)],
        ),
        "vmap_pendulum": (
            lambda **options: sg.vmap(sg.grad(pendulum), (0, None), **options),
            [random.random((1000, 2)), 1000],
        ),
        "vmap_examples": (
            lambda **options: sg.vmap(sg.grad(example_loss, 1), (None, 0, 0), **options),
            [random.normal(size=(64, 32)), random.normal(size=(20_000, 32)), random.normal(size=20_000)],
        ),
    }


def run(keyword):
    print(ROW.format("case", "cores", "serial ms", "parallel ms", "speed-up"))
    passed = True
    for name, (transform, args) in cases().items():
        if keyword in name:
            kernels = {"serial": transform(), "parallel": transform(parallel=True)}
            calls = {kind: lambda f=f, args=args: f(*args) for kind, f in kernels.items()}
            with on_all_cores() as cores:
                wanted, found = (call() for call in calls.values())
                serial, parallel = best_times(calls).values()
            is_right = np.abs(found - wanted).max() <= 1e-10 * np.abs(wanted).max()
            figures = f"{serial * 1e3:.3f}", f"{parallel * 1e3:.3f}", f"{serial / parallel:.2f}"
            print(ROW.format(name, cores, *figures), "" if is_right else "WRONG", flush=True)
            passed &= is_right
    return passed
