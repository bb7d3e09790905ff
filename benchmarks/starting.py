"""The time to a first gradient beside JAX's, the cost of a call, and how compiling grows with the program."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import best_times, in_new_process
from workloads import workloads

ROUNDS = 2
# Each prints the processor seconds of its imports, and of its first call. Neither counts NumPy or the inputs.
SETUP = """
import sys, time
import numpy as np
from workloads import workloads
function, args = workloads()[sys.argv[1]]
start = time.process_time()
"""
SCRIPTS = {
    "satgrad": """
import satgrad as sg
imported = time.process_time()
sg.grad(function)(*args)
""",
    "jax": """
import jax
from workloads_jax import FORMS
imported = time.process_time()
static = [index for index, arg in enumerate(args) if isinstance(arg, int)]
jax.jit(jax.grad(FORMS[sys.argv[1]][0]), static_argnums=static)(*args).block_until_ready()
""",
}
ROW = "{:15}" + "{:>14}" * 6


def start(tool, name, cache, bytecode):
    script = f"{SETUP}{SCRIPTS[tool]}print(imported - start, time.process_time() - imported)"
    # An installed package has its bytecode.
    settings = {"SATGRAD_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", script, name]
    output = subprocess.check_output(command, cwd=Path(__file__).parent, env=os.environ | settings)
    return np.array(output.split(), float)


def first_gradient():
    print(ROW.format("seconds", "JAX 1st call", "satgrad", "ratio", "JAX + import", "satgrad, warm", "ratio"))
    ratios = []
    with tempfile.TemporaryDirectory() as bytecode:
        for name in workloads():
            rounds = []
            for _ in range(ROUNDS):
                with tempfile.TemporaryDirectory() as cache:
                    rounds.append([start(tool, name, cache, bytecode) for tool in ("jax", "satgrad", "satgrad")])
            jax, cold, warm = np.min(rounds, axis=0)
            ratios.append((cold[1] / jax[1], warm.sum() / jax.sum()))
            figures = jax[1], cold[1], ratios[-1][0], jax.sum(), warm.sum(), ratios[-1][1]
            print(ROW.format(name, *(f"{figure:.2f}" for figure in figures)), flush=True)
    cold, warm = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    print(ROW.format("geometric mean", "", "", cold, "", "", warm))


def small_call():
    import jax
    import numba
    from workloads_jax import FORMS

    import satgrad as sg

    name, (function, (x,)) = next(iter(workloads().items()))
    ours, peer, empty = sg.grad(function), jax.jit(jax.grad(FORMS[name][0])), numba.njit(lambda x: (x.copy(),))
    on_device = jax.device_put(x)
    calls = {
        "satgrad": lambda: ours(x),
        "JAX": lambda: peer(on_device).block_until_ready(),
        "a Numba function that only copies it": lambda: empty(x),
    }
    for call in calls.values():
        call()
    print(f"{name}:", ", ".join(f"{tool} {seconds * 1e6:.2f} us" for tool, seconds in best_times(calls).items()))


def seconds_to_compile(count):
    from calls import defined

    import satgrad as sg

    def slope_of(count, folder):
        chance, lines = random.Random(count), ["def f(x):", "    a, b, c = x[0], x[1], x[2]"]
        for k in range(count):
            target, factor = chance.sample("abc", 2)
            lines.append(f"    {target} = np.sin({target}) * {factor} + {chance.random():.3f} * x[{k % 50}]")
        return sg.grad(defined("\n".join([*lines, "    return a + b + c\n"]), folder))

    x = np.full(50, 0.1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SATGRAD_CACHE_DIR"] = folder
        slope_of(3, folder)(x)  # Loads egglog and the rules.
        slope, begun = slope_of(count, folder), time.process_time()
        slope(x)
        return time.process_time() - begun


def scaling():
    few, many = (in_new_process(seconds_to_compile, count) for count in (1_000, 10_000))
    print(f"scaling: 1,000 statements compile in {few:.1f} s, and 10,000 in {many:.1f} s: {many / few:.1f}x")


def run(keyword):
    for case in (first_gradient, small_call, scaling):
        if keyword in case.__name__:
            case()
    return True
