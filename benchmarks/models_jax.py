"""The models of models_numpy.py in JAX, several of them in more than one form."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular


def _blocked_scan(step, state, inputs):
    """A scan that stores every tenth state, and recomputes the rest."""
    block = jax.checkpoint(partial(lax.scan, step), prevent_cse=False)
    state, outputs = lax.scan(block, state, inputs.reshape(-1, 10))
    return state, outputs.reshape(-1, *outputs.shape[2:])


def _entries(stack):
    """A stack of matrices as nested lists, with one vector per entry."""
    rows = jnp.unstack(jnp.moveaxis(stack, -3, -1), axis=-3)
    return [list(jnp.unstack(row, axis=-2)) for row in rows]


def _product(a, b):
    return [[sum(x * y for x, y in zip(row, column, strict=True)) for column in zip(*b, strict=True)] for row in a]


def mlp(w1, b1, w2, b2, w3, b3, images, labels):
    hidden = jax.nn.relu(images @ w1 + b1)
    hidden = jax.nn.relu(hidden @ w2 + b2)
    log_p = jax.nn.log_softmax(hidden @ w3 + b3)
    return -jnp.take_along_axis(log_p, labels[:, None], axis=1).mean()


def conv_library(kernel, bias, images, target):
    layout = ("NHWC", "HWIO", "NHWC")
    out = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=layout)
    return jnp.mean((jnp.tanh(out + bias) - target) ** 2)


def conv_patches(kernel, bias, images, target):
    """Lay the windows side by side, for one matrix product."""
    _, h, w, _ = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = [padded[:, i : i + h, j : j + w] for i in range(3) for j in range(3)]
    kernel = kernel.reshape(-1, len(bias))
    out = jnp.concatenate(shifts, axis=-1).reshape(-1, len(kernel)) @ kernel
    return jnp.mean((jnp.tanh(out + bias) - target.reshape(out.shape)) ** 2)


def _covariance(log_params, points):
    params = jnp.exp(log_params)
    squared = sum((z[:, None] - z) ** 2 for z in (points / params[2:]).T)
    return params[0] * jnp.exp(-0.5 * squared) + params[1] * jnp.eye(len(points))


def gp_cholesky(log_params, points, y):
    covariance = _covariance(log_params, points)
    lower = jnp.linalg.cholesky(covariance, symmetrize_input=False)
    white = solve_triangular(lower, y, lower=True)
    return 0.5 * white @ white + jnp.sum(jnp.log(jnp.diag(lower)))


def gp_lu(log_params, points, y):
    """The derivatives of solve and slogdet bypass the factorisation."""
    covariance = _covariance(log_params, points)
    log_det = jnp.linalg.slogdet(covariance)[1]
    return 0.5 * (y @ jnp.linalg.solve(covariance, y) + log_det)


def attention_library(wq, wk, wv, wo, x, target, heads):
    q, k, v = ((x @ w).reshape(*x.shape[:2], heads, -1) for w in (wq, wk, wv))
    mixed = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
    return jnp.mean((mixed @ wo - target) ** 2)


def _attend(wq, wk, wv, wo, x, heads):
    """Attention within one sequence."""
    q, k, v = ((x @ w).reshape(len(x), heads, -1).swapaxes(0, 1) for w in (wq, wk, wv))
    weights = jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1]))
    return (weights @ v).swapaxes(0, 1).reshape(x.shape) @ wo


def attention_batched(wq, wk, wv, wo, x, target, heads):
    out = jax.vmap(lambda row: _attend(wq, wk, wv, wo, row, heads))(x)
    return jnp.mean((out - target) ** 2)


def attention_mapped(wq, wk, wv, wo, x, target, heads):
    """One sequence at a time, which stays in the cache."""
    out = lax.map(lambda row: _attend(wq, wk, wv, wo, row, heads), x)
    return jnp.mean((out - target) ** 2)


def _neo_hookean(squares, volume):
    log_volume = jnp.log(volume)
    return jnp.sum(0.5 * (squares - 3.0) - log_volume + 2.0 * log_volume**2)


def elasticity_library(increments, rest):
    shape = rest
    for increment in increments:
        shape = (jnp.eye(3) + increment) @ shape
    stretch = jnp.linalg.solve(rest, shape)
    return _neo_hookean(jnp.sum(stretch**2, (1, 2)), jnp.linalg.det(stretch))


def _adjugate_and_det(a):
    others = [(1, 2), (2, 0), (0, 1)]
    adjugate = [[a[i][k] * a[j][m] - a[i][m] * a[j][k] for i, j in others] for k, m in others]
    return adjugate, sum(a[0][k] * adjugate[k][0] for k in range(3))


def elasticity_entries(increments, rest):
    """Write out the 3 x 3 algebra, vectorised over the elements."""

    def step(shape, increment):
        return jax.tree.map(jnp.add, shape, _product(increment, shape)), None

    shape, _ = lax.scan(step, _entries(rest), _entries(increments))
    adjugate, det = _adjugate_and_det(_entries(rest))
    stretch = _product(jax.tree.map(lambda x: x / det, adjugate), shape)
    squares = sum(x * x for row in stretch for x in row)
    return _neo_hookean(squares, _adjugate_and_det(stretch)[1])


def nuclear_norm(estimate, observed, mask):
    singular = jnp.linalg.svd(estimate, full_matrices=False, compute_uv=False)
    misfit = jnp.sum((mask * (estimate - observed)) ** 2)
    return 0.5 * misfit + 0.3 * singular.sum()


def _acoustic(scan, speed, wavelet, recorded):
    # The state is the interior alone, since the edges stay zero.
    courant = (0.4 * speed[1:-1, 1:-1]) ** 2

    def step(state, amplitude):
        previous, u = state
        p = jnp.pad(u, 1)
        around = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]
        new = 2 * u - previous + courant * (around - 4 * u)
        new = new.at[39, 74].add(amplitude)
        return (u, new), new[4]

    still = jnp.zeros_like(courant)
    _, traces = scan(step, (still, still), wavelet)
    return 0.5 * jnp.sum((jnp.pad(traces, ((0, 0), (1, 1))) - recorded) ** 2)


def acoustic_stored(speed, wavelet, recorded):
    return _acoustic(lax.scan, speed, wavelet, recorded)


def acoustic_recomputed(speed, wavelet, recorded):
    return _acoustic(_blocked_scan, speed, wavelet, recorded)


FORMS = {
    "mlp": [mlp],
    "conv": [conv_library, conv_patches],
    "gp": [gp_cholesky, gp_lu],
    "attention": [attention_library, attention_batched, attention_mapped],
    "elasticity": [elasticity_library, elasticity_entries],
    "nuclear_norm": [nuclear_norm],
    "acoustic": [acoustic_stored, acoustic_recomputed],
}
