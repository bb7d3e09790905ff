"""Gradients through factorisations of a 500 x 500 matrix, beside JAX's, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_times

import satgrad as sg

SIZE = 500
ROW = "{:10} {:>8} {:>11} {:>12}"


def cases(xp):
    """The functions to time, written with `xp`, which is NumPy or JAX's version of it."""

    def cholesky(a, b):
        return xp.sum(xp.linalg.cholesky(a) ** 3)

    def solve(a, b):
        return xp.sum(xp.linalg.solve(a, b) ** 2)

    return {"cholesky": cholesky, "solve": solve}


def measure(name):
    rng = np.random.default_rng(0)
    root, b = rng.normal(size=(SIZE, SIZE)), rng.normal(size=SIZE)
    a = root @ root.T / SIZE + np.eye(SIZE)
    ours, theirs, on_device = sg.grad(cases(np)[name]), jax.jit(jax.grad(cases(jnp)[name])), jax.device_put((a, b))
    found, wanted = ours(a, b), np.asarray(theirs(*on_device))
    times = best_times({"ours": lambda: ours(a, b), "JAX": lambda: theirs(*on_device).block_until_ready()})
    figures = times["JAX"] * 1e3, times["ours"] * 1e3, times["ours"] / times["JAX"]
    print(ROW.format(name, *(f"{figure:.2f}" for figure in figures)), flush=True)
    # NumPy's Cholesky reads the lower triangle, and JAX's the mean of both.
    return np.allclose(found + found.T, wanted + wanted.T)


def run(keyword):
    print(ROW.format("gradient", "JAX ms", "satgrad ms", "satgrad/JAX"))
    return all([measure(name) for name in cases(np) if keyword in name])  # noqa: C419
