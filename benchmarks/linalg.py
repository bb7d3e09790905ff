"""Gradients through factorisations, and of textbook formulas written naively, beside JAX's, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_times

import satgrad as sg

SIZE = 500
ROW = "{:10} {:>8} {:>11} {:>12}"
TEXTBOOK_ROW = "{:12} {:>8} {:>12} {:>12} {:>6} {:>12}"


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


def textbook(xp):
    """Each formula as a book prints it. It is differentiated by its first argument."""

    def kalman(p, x, h, r, z):
        gain = p @ h.T @ xp.linalg.inv(h @ p @ h.T + r)
        mean, covariance = x + gain @ (z - h @ x), p - gain @ h @ p
        return mean @ mean + xp.sum(covariance**2)

    def ridge(penalty, x, y, x_held, y_held):
        weights = xp.linalg.inv(x.T @ x + penalty * xp.eye(x.shape[1])) @ x.T @ y
        return xp.sum((x_held @ weights - y_held) ** 2)

    def gaussian(mean, covariance, x):
        distance = (x - mean) @ xp.linalg.inv(covariance) @ (x - mean)
        return -0.5 * (distance + xp.linalg.slogdet(covariance)[1] + len(x) * np.log(2 * np.pi))

    def divergence(a, b):
        return 0.5 * (xp.trace(xp.linalg.inv(b) @ a) - len(a) + xp.linalg.slogdet(b)[1] - xp.linalg.slogdet(a)[1])

    def gp_variance(across, kernel):
        return xp.sum(xp.log(1.0 - xp.diag(across @ xp.linalg.inv(kernel) @ across.T)))

    def low_rank(u, v, x, y):
        return xp.sum((u @ v.T @ x - y) ** 2)

    return {each.__name__: each for each in (kalman, ridge, gaussian, divergence, gp_variance, low_rank)}


def textbook_arguments():
    rng, n = np.random.default_rng(0), SIZE

    def normal(*shape):
        return rng.normal(size=shape)

    def covariance(size):
        root = normal(size, size)
        return root @ root.T / size + np.eye(size)

    return {
        "kalman": (covariance(n), normal(n), normal(50, n), covariance(50), normal(50)),
        "ridge": (np.float64(0.5), normal(2000, n), normal(2000), normal(200, n), normal(200)),
        "gaussian": (normal(n), covariance(n), normal(n)),
        "divergence": (covariance(n), covariance(n)),
        "gp_variance": (0.02 * normal(200, n), covariance(n)),
        "low_rank": (normal(n, 20), normal(n, 20), normal(n, n), normal(n, n)),
    }


def measure_formula(name, args):
    """Time `value_and_grad` in JAX, in the tier that leaves the formula as it is written, and in the default one."""
    theirs, on_device = jax.jit(jax.value_and_grad(textbook(jnp)[name])), jax.device_put(args)
    written, rewritten = (sg.value_and_grad(textbook(np)[name], math=tier) for tier in ("rounding", "normwise"))
    calls = {
        "JAX": lambda: jax.block_until_ready(theirs(*on_device)),
        "written": lambda: written(*args),
        "rewritten": lambda: rewritten(*args),
    }
    wanted, *found = (call() for call in calls.values())
    times = best_times(calls)
    ratios = times["written"] / times["rewritten"], times["rewritten"] / times["JAX"]
    figures = *(times[key] * 1e3 for key in calls), *ratios
    print(TEXTBOOK_ROW.format(name, *(f"{figure:.2f}" for figure in figures)), flush=True)
    pairs = (pair for results in found for pair in zip(results, wanted, strict=True))
    return all(np.max(np.abs(ours - exact)) <= 1e-9 * np.max(np.abs(exact)) for ours, exact in pairs)


def run(keyword):
    print(ROW.format("gradient", "JAX ms", "satgrad ms", "satgrad/JAX"))
    agreements = [measure(name) for name in cases(np) if keyword in name]
    print(TEXTBOOK_ROW.format("formula", "JAX ms", "rounding ms", "normwise ms", "gain", "satgrad/JAX"))
    agreements += [measure_formula(name, args) for name, args in textbook_arguments().items() if keyword in name]
    return all(agreements)
