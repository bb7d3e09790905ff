"""What each optional pass is worth: a derivative's time with the pass off, over its time with all on."""

import os
import statistics
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import arrays
import kinds
import numpy as np
from timing import best_times
from workloads import workloads

import satgrad as sg
from satgrad.driver.dispatch import dispatcher
from satgrad.passes import order

sys.path.append(str(Path(__file__).parent / "gradbench"))
from evals import EVALS
from inputs import INPUTS

# GradBench's own sizes would take minutes with some passes off.
GRADBENCH_SIZES = {
    "det": {"ell": 8},
    "gmm": {"n": 256},
    "kmeans": {"k": 100},
    "llsq": {},
    "lse": {},
    "lstm": {"length": 512},
    "ode": {"n": 10_000},
}
ALL_ON = "all on"
TOLERANCE = 1e-7  # Relative to the largest entry.
ROW = "{:21} {:>7} {:>6}  {:26} {}"


def huber(slope, x, y):
    """This and `cutoff` sum under a condition, as no other section's workloads do."""
    total = 0.0
    for i in range(len(x)):
        error = y[i] - slope[0] * x[i]
        if abs(error) < 1.0:
            total += 0.5 * error * error
        else:
            total += abs(error) - 0.5
    return total


def cutoff(positions):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            square = 0.0
            for k in range(3):
                square += (positions[i, k] - positions[j, k]) ** 2
            if square < 6.25:
                energy += 1.0 / square**6 - 1.0 / square**3
    return energy


def gradient(function, args):
    return partial(sg.grad(function), *args)


def from_gradbench(name):
    make, function = INPUTS[name]
    return EVALS[name](make(**GRADBENCH_SIZES[name]))[function].run


def cases():
    """For each workload, a function that makes a new call of its derivative."""
    found = {name: partial(gradient, *workload) for name, workload in workloads().items()}
    found |= {function.__name__: partial(gradient, function, args) for function, _, args in kinds.cases()}
    found |= {function.__name__: partial(gradient, function, args) for function, _, args in arrays.models().values()}
    found["huber"] = partial(gradient, huber, (np.ones(1), *np.random.default_rng(0).normal(size=(2, 100_000))))
    found["cutoff"] = partial(gradient, cutoff, workloads()["lennard_jones"].args)
    return found | {name: partial(from_gradbench, name) for name in GRADBENCH_SIZES}


def without(make, *names):
    """A call that is compiled without some passes, and the text of its kernel."""
    dispatcher.cache_clear()
    with mock.patch.object(order, "SWITCHED_OFF", names):
        call = make()
        return call, call.func._specialised(*call.args)[0].first.source


def entries(result):
    return np.concatenate(result, axis=None) if isinstance(result, tuple) else np.ravel(result)


def measure(make, names):
    """The seconds with all passes on, and what each is worth that changes the kernel. None if the results differ."""
    call, source = without(make)
    calls = {ALL_ON: call} | {name: found[0] for name in names if (found := without(make, name))[1] != source}
    expected = entries(call())
    if not all(
        np.abs(entries(other()) - expected).max() <= TOLERANCE * np.abs(expected).max() for other in calls.values()
    ):
        return None
    times = best_times(calls)
    seconds = times.pop(ALL_ON)
    return seconds, {name: time / seconds for name, time in times.items()}


def run(keyword):
    """The keyword picks passes if it is part of a pass's name, and otherwise workloads."""
    names = [name for name in order.NAMES if keyword in name]
    chosen = {name: make for name, make in cases().items() if names or keyword in name}
    worth, passed = defaultdict(dict), True
    for workload, make in chosen.items():
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SATGRAD_CACHE_DIR=cache):
            found = measure(make, names or order.NAMES)
        if not found:
            print(f"{workload:18} FAILED: a pass changes the result")
            passed = False
            continue
        seconds, ratios = found
        listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        print(f"{workload:18} {seconds * 1e6:8.1f} us  {listed}", flush=True)
        for name, ratio in ratios.items():
            worth[name][workload] = ratio

    print("\n" + ROW.format("pass", "changes", "mean", "best", "worst"))
    for name in names or order.NAMES:
        if ratios := worth[name]:
            ends = (f"{ratios[end]:.2f} ({end})" for end in (max(ratios, key=ratios.get), min(ratios, key=ratios.get)))
            print(ROW.format(name, len(ratios), f"{statistics.geometric_mean(ratios.values()):.2f}", *ends))
        else:
            print(ROW.format(name, 0, "-", "-", "-"))
    print("The mean is geometric, over the workloads whose kernel the pass changes.")
    return passed
