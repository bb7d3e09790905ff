"""What a gradient costs over the value, what each option is worth, and how both grow with the work."""

import functools
import statistics

import numba
import numpy as np
from timing import best_times, in_new_process, peak_megabytes
from workloads import workloads

import satgrad as sg

RATIOS = {  # Each of one contender's time to another's.
    "gradient/value": ("gradient", "value"),
    "value/njit": ("value", "njit"),
    "algebra/default": ("algebra", "gradient"),
    "unoptimised/default": ("unoptimised", "gradient"),
}
# How the arguments of each workload grow with its work.
SCALED = {
    "rosenbrock_1e6": lambda k, x: [np.tile(x, k)],
    "logsumexp": lambda k, x: [np.tile(x, k)],
    "garch": lambda k, p, returns: [p, np.tile(returns, k)],
    "wave": lambda k, stiffness, initial, steps: [stiffness, initial, k * steps],
    "lennard_jones": lambda k, x: [np.random.default_rng(0).uniform(0, 20, (round(len(x) * k**0.5), 3))],
    "logistic": lambda k, weights, features, labels: [weights, np.tile(features, (k, 1)), np.tile(labels, k)],
}
SCALES = 1, 10, 100


def ratios(function, args):
    compiled = {
        "njit": numba.njit(function),
        "value": sg.jit(function),
        "gradient": sg.grad(function),
        "algebra": sg.grad(function, math="algebra"),
        "unoptimised": sg.grad(function, optimize=False),
    }
    calls = {name: functools.partial(call, *args) for name, call in compiled.items()}
    results = {name: call() for name, call in calls.items()}
    for ours, theirs in list(RATIOS.values())[1:]:
        np.testing.assert_allclose(results[ours], results[theirs], atol=1e-7 * np.abs(results[theirs]).max())
    times = best_times(calls)
    return [times[ours] / times[theirs] for ours, theirs in RATIOS.values()]


def at_scale(name, scale):
    """Seconds for a gradient, and the peak memory of the process."""
    function, args = workloads()[name]
    gradient = sg.grad(function)
    gradient(*args)
    args = SCALED[name](scale, *args)
    seconds = best_times({name: lambda: gradient(*args)})[name]
    return seconds, peak_megabytes()


def print_row(name, cells):
    print(f"{name:15}", *(f"{cell:>20}" if isinstance(cell, str) else f"{cell:20.2f}" for cell in cells), flush=True)


def run(keyword):
    print_row("workload", RATIOS)
    rows = []
    for name, (function, args) in workloads().items():
        if keyword in name:
            rows.append(ratios(function, args))
            print_row(name, rows[-1])
    print_row("geometric mean", map(statistics.geometric_mean, zip(*rows, strict=True)))

    print_row("workload", ["time 10x/1x", "time 100x/10x", "memory 100x/10x"])
    for name in (name for name in SCALED if keyword in name):
        (once, _), (tenfold, memory), (hundredfold, more_memory) = (in_new_process(at_scale, name, k) for k in SCALES)
        print_row(name, [tenfold / once, hundredfold / tenfold, more_memory / memory])
    return True
