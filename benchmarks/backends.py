"""The two back ends side by side: a new process's first call, with an empty cache and a full one, and later calls."""

import functools
import os
import statistics
import tempfile
from unittest import mock

import numpy as np
from starting import start
from timing import best_times
from workloads import workloads

import satgrad as sg

BACKENDS = ("llvm", "numba")
ROW = "{:15}" + "{:>12}" * 9


def starts(name, backend, bytecode):
    """The seconds of a first call with an empty cache, and those of the import and a first call with a full one."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SATGRAD_BACKEND=backend):
        cold, warm = (start("satgrad", name, cache, bytecode) for _ in range(2))
    return cold[1], warm.sum()


def microseconds(function, args):
    calls = {backend: functools.partial(sg.grad(function, backend=backend), *args) for backend in BACKENDS}
    direct, other = (call() for call in calls.values())
    np.testing.assert_allclose(other, direct, rtol=0, atol=1e-9 * np.abs(direct).max())
    return [1e6 * seconds for seconds in best_times(calls).values()]


def run(keyword):
    print(ROW.format("", *(title for group in ("cold, s", "warm, s", "call, us") for title in (group, "", ""))))
    print(ROW.format("", *(*BACKENDS, "ratio") * 3))
    ratios = []
    with tempfile.TemporaryDirectory() as bytecode:
        starts(next(iter(workloads())), "numba", bytecode)  # This writes the bytecode.
        for name, (function, args) in workloads().items():
            if keyword in name:
                cold, warm = zip(*(starts(name, backend, bytecode) for backend in BACKENDS), strict=True)
                pairs = cold, warm, microseconds(function, args)
                ratios.append([other / direct for direct, other in pairs])
                figures = (x for pair, ratio in zip(pairs, ratios[-1], strict=True) for x in (*pair, ratio))
                print(ROW.format(name, *(f"{x:.2f}" for x in figures)), flush=True)
    if ratios:
        means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        print(ROW.format("geometric mean", *(cell for mean in means for cell in ("", "", mean))))
    return True
