"""satgrad on plain Python beside the fastest of several JAX forms, in float64."""

import os
import statistics
import tempfile

import jax
import numpy as np
from timing import best_times
from workloads import workloads
from workloads_jax import FORMS

import satgrad as sg

TOLERANCE = 1e-7  # Relative to the largest entry of the gradient.
FORWARD_MODE_LIMIT = 8  # JAX also tries forward mode, up to this many inputs.
SATGRAD = "satgrad"
ROW = "{:15} {:>11} {:>11} {:>12}  {}"


def jax_call(differentiate, form, args):
    """A jitted gradient on inputs that are already on the device. Integers are static."""
    dynamic = [index for index, arg in enumerate(args) if not isinstance(arg, int)]
    inputs = [jax.device_put(np.array(args[index])) for index in dynamic]

    @jax.jit
    def gradient(*values):
        given = dict(zip(dynamic, values, strict=True))
        return differentiate(form)(*(given.get(index, arg) for index, arg in enumerate(args)))

    return lambda: gradient(*inputs).block_until_ready()


def contenders(name):
    """Each way to the gradient, not yet compiled. JAX's first form comes first."""
    function, args = workloads()[name]
    calls = {form.__name__: jax_call(jax.grad, form, args) for form in FORMS[name]}
    if np.size(args[0]) <= FORWARD_MODE_LIMIT:
        calls |= {f"{form.__name__} (jacfwd)": jax_call(jax.jacfwd, form, args) for form in FORMS[name]}
    gradient = sg.grad(function)
    return calls | {SATGRAD: lambda: gradient(*args)}


def check(calls):
    results = {name: np.asarray(call()) for name, call in calls.items()}
    expected = next(iter(results.values()))
    for name, result in results.items():
        if result.shape != expected.shape:
            raise AssertionError(f"{name} has shape {result.shape}, not {expected.shape}")
        error, scale = np.abs(result - expected).max(), np.abs(expected).max()
        if not error <= TOLERANCE * scale < np.inf:  # NaN fails too.
            raise AssertionError(f"{name} is off by {error:.2e}, where the largest entry is {scale:.2e}")


def measure(name):
    """Print a workload's row, and return how many times as fast as JAX satgrad is."""
    calls = contenders(name)
    check(calls)
    times = best_times(calls)
    check(calls)  # Again, to catch state that a call leaves behind.
    ours = times.pop(SATGRAD)
    form = min(times, key=times.get)
    figures = times[form] * 1e6, ours * 1e6, times[form] / ours
    print(ROW.format(name, *(f"{figure:.2f}" for figure in figures), form), flush=True)
    return times[form] / ours


def run(keyword):
    names, ratios = [name for name in FORMS if keyword in name], {}
    print(ROW.format("workload", "JAX us", "satgrad us", "JAX/satgrad", "JAX form"))
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["SATGRAD_CACHE_DIR"] = cache
            try:
                ratios[name] = measure(name)
            except (AssertionError, sg.CompileError) as error:
                print(f"{name:15} FAILED: {error}", flush=True)
    if ratios:
        worst = min(ratios, key=ratios.get)
        mean = statistics.geometric_mean(ratios.values())
        print(f"JAX/satgrad: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")
    if not names:
        print(f"no workload's name contains {keyword!r}")
    return len(ratios) == len(names)
