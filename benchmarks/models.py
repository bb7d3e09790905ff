"""`value_and_grad` of whole-array models, three of them in float32, beside the fastest of several JAX forms."""

import statistics

import jax
import numpy as np
from models_jax import FORMS
from models_numpy import models
from timing import best_times

import satgrad as sg

TOLERANCES = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-7}  # Relative to a result's largest entry.
SATGRAD = "satgrad"
ROW = "{:13} {:>8} {:>11} {:>12}  {}"


def jax_call(form, args, argnums):
    static = [index for index, arg in enumerate(args) if isinstance(arg, int)]
    inputs = [arg if isinstance(arg, int) else jax.device_put(arg) for arg in args]
    compiled = jax.jit(jax.value_and_grad(form, argnums), static_argnums=static)
    return lambda: jax.block_until_ready(compiled(*inputs))


def agree(found, wanted, tolerance):
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True)
    return all(np.max(np.abs(ours - exact)) <= tolerance * np.max(np.abs(exact)) for ours, exact in pairs)


def measure(function, args, count):
    """Print a model's row. Returns how many times as fast as JAX satgrad is, and whether their results agree."""
    name, argnums = function.__name__, tuple(range(count))
    ours = sg.value_and_grad(function, argnums)
    calls = {form.__name__: jax_call(form, args, argnums) for form in FORMS[name]}
    is_right = all(agree(ours(*args), call(), TOLERANCES[args[0].dtype]) for call in calls.values())
    times = best_times(calls | {SATGRAD: lambda: ours(*args)})
    own = times.pop(SATGRAD)
    form = min(times, key=times.get)
    figures = times[form] * 1e3, own * 1e3, times[form] / own
    print(ROW.format(name, *(f"{figure:.2f}" for figure in figures), form if is_right else "WRONG"), flush=True)
    return times[form] / own, is_right


def run(keyword):
    print(ROW.format("model", "JAX ms", "satgrad ms", "JAX/satgrad", "JAX form"))
    results = [measure(*case) for name, case in models().items() if keyword in name]
    if results:
        print(f"JAX/satgrad: geometric mean {statistics.geometric_mean(ratio for ratio, _ in results):.2f}")
    return all(is_right for _, is_right in results)
