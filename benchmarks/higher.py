"""Hessian-vector products beside gradients, and Jacobians and Hessians beside JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import workloads_jax
from gradients import check, jax_call
from timing import best_times, seconds_per_call
from workloads import workloads

import satgrad as sg

MOST_HVP_COST = 3.0  # In gradients.
STEP = 1e-5
ROW = "{:24} {:>12} {:>12} {:>14} {:>14} {:>8}"


def decays(p, t):
    """A curve to fit: a sum of exponentials."""
    y = np.zeros(len(t))
    for i in range(len(t)):
        for k in range(0, len(p), 2):
            y[i] += p[k] * np.exp(-p[k + 1] * t[i])
    return y


def decays_jax(p, t):
    return jnp.exp(-t[:, None] * p[1::2]) @ p[::2]


def lorenz(x, steps):
    """The Lorenz 96 system, after some Euler steps."""
    n, x, rate = len(x), x.copy(), np.empty(len(x))
    for _ in range(steps):
        for i in range(n):
            rate[i] = (x[i + 1 - n] - x[i - 2]) * x[i - 1] - x[i] + 8.0
        x += 0.001 * rate
    return x


def lorenz_jax(x, steps):
    def step(x, _):
        return x + 0.001 * ((jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8.0), None

    return jax.lax.scan(step, x, length=steps)[0]


def matrices():
    """For each case: the transformation, our function, JAX's, and the arguments."""
    random, (garch, garch_args) = np.random.default_rng(0), workloads()["garch"]
    state, rosenbrock = random.normal(size=40), workloads()["rosenbrock_10"].function
    return {
        "jacfwd_decays": ("jacfwd", decays, decays_jax, (random.uniform(size=16), np.linspace(0, 5, 10_000))),
        "jacfwd_lorenz": ("jacfwd", lorenz, lorenz_jax, (state, 1000)),
        "jacrev_lorenz": ("jacrev", lorenz, lorenz_jax, (state, 1000)),
        "hessian_rosenbrock": ("hessian", rosenbrock, workloads_jax.rosenbrock, (random.normal(size=300),)),
        "hessian_garch": ("hessian", garch, workloads_jax.garch_split, garch_args),
    }


def compare(name, calls):
    """Print the row of two calls, and return how many times as long the second takes."""
    firsts = [seconds_per_call(call) for call in calls.values()]
    peer, ours = best_times(calls).values()
    print(ROW.format(name, *(f"{x:.2f}" for x in (*firsts, peer * 1e6, ours * 1e6, ours / peer))), flush=True)
    return ours / peer


def hvp_cost(name, function, args):
    x, *rest = args
    gradient, hvp, v = sg.grad(function), sg.hvp(function), np.random.default_rng(1).uniform(size=x.shape)
    cost = compare(name, {"gradient": lambda: gradient(*args), "hvp": lambda: hvp(v, *args)})
    wanted = (gradient(x + STEP * v, *rest) - gradient(x - STEP * v, *rest)) / (2 * STEP)
    assert np.linalg.norm(hvp(v, *args) - wanted) < 1e-4 * np.linalg.norm(wanted), f"{name} is wrong"
    return cost


def run(keyword):
    print(ROW.format("hvp", "grad 1st s", "hvp 1st s", "grad us", "hvp us", "ratio"))
    costs = {name: hvp_cost(name, *workload) for name, workload in workloads().items() if keyword in f"hvp_{name}"}
    for name in (name for name, cost in costs.items() if cost > MOST_HVP_COST):
        print(f"{name}: over {MOST_HVP_COST:g} gradients")
    print(ROW.format("matrix", "JAX 1st s", "satgrad 1st", "JAX us", "satgrad us", "ratio"))
    for name, (kind, function, twin, args) in matrices().items():
        if keyword in name:
            ours = getattr(sg, kind)(function)
            calls = {"JAX": jax_call(getattr(jax, kind), twin, args), "satgrad": lambda f=ours, args=args: f(*args)}
            compare(name, calls)
            check(calls)
    return True
