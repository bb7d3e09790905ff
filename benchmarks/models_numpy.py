"""Models written with whole arrays and library calls, as NumPy's users write them."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_triangular


def mlp(w1, b1, w2, b2, w3, b3, images, labels):
    """Cross-entropy of a classifier with two hidden layers."""
    hidden = np.maximum(images @ w1 + b1, 0)
    hidden = np.maximum(hidden @ w2 + b2, 0)
    logits = hidden @ w3 + b3
    logits = logits - logits.max(axis=1, keepdims=True)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(labels)), labels].mean()


def conv(kernel, bias, images, target):
    """Squared error of a 3 x 3 convolution layer, channels last."""
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    out = np.einsum("nhwcij,ijco->nhwo", windows, kernel, optimize=True)
    return np.mean((np.tanh(out + bias) - target) ** 2)


def gp(log_params, points, y):
    """Negative log marginal likelihood, with a length scale per input."""
    params = np.exp(log_params)
    signal, noise, lengths = params[0], params[1], params[2:]
    z = points / lengths
    squared = np.sum((z[:, None, :] - z[None, :, :]) ** 2, axis=-1)
    covariance = signal * np.exp(-0.5 * squared) + noise * np.eye(len(y))
    lower = np.linalg.cholesky(covariance)
    white = solve_triangular(lower, y, lower=True)
    return 0.5 * white @ white + np.sum(np.log(np.diag(lower)))


def attention(wq, wk, wv, wo, x, target, heads):
    """Squared error of a layer of multi-head self-attention."""
    batch, length, width = x.shape

    def split(a):
        return a.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3)

    q, k, v = split(x @ wq), split(x @ wk), split(x @ wv)
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(width // heads)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    mixed = (weights @ v).transpose(0, 2, 1, 3).reshape(x.shape)
    return np.mean((mixed @ wo - target) ** 2)


def elasticity(increments, rest):
    """Neo-Hookean energy of elements, each after a chain of deformations."""
    shape = rest
    for increment in increments:
        shape = (np.eye(3) + increment) @ shape
    stretch = np.linalg.solve(rest, shape)
    log_volume = np.log(np.linalg.det(stretch))
    shear = np.sum(stretch**2, axis=(1, 2)) - 3.0
    return np.sum(0.5 * shear - log_volume + 2.0 * log_volume**2)


def nuclear_norm(estimate, observed, mask):
    """Matrix completion: misfit of the seen entries, plus the nuclear norm."""
    singular = np.linalg.svd(estimate, compute_uv=False)
    misfit = np.sum((mask * (estimate - observed)) ** 2)
    return 0.5 * misfit + 0.3 * singular.sum()


def acoustic(speed, wavelet, recorded):
    """Misfit of the traces that a row of receivers takes from one shot."""
    courant = (0.4 * speed[1:-1, 1:-1]) ** 2
    previous, u = np.zeros(speed.shape), np.zeros(speed.shape)
    misfit = 0.0
    for t in range(len(wavelet)):
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        new = np.zeros(speed.shape)
        new[1:-1, 1:-1] = 2 * inner - previous[1:-1, 1:-1] + courant * laplacian
        new[40, 75] += wavelet[t]
        previous, u = u, new
        misfit += np.sum((u[5] - recorded[t]) ** 2)
    return 0.5 * misfit


def models():
    """By name: the function, its arguments, and how many of the first ones it is differentiated by."""
    # With this seed, no input of a ReLU is within rounding of its kink.
    rng = np.random.default_rng(0)

    def single(*shape, scale=1.0):
        return (scale * rng.normal(size=shape)).astype(np.float32)

    layers = []
    for fan_in, fan_out in [(784, 256), (256, 256), (256, 10)]:
        layers.append(single(fan_in, fan_out, scale=math.sqrt(2 / fan_in)))
        layers.append(single(fan_out, scale=0.1))
    mlp_args = (*layers, single(256, 784), rng.integers(10, size=256))

    conv_args = (
        single(3, 3, 16, 32, scale=1 / 12),
        single(32, scale=0.1),
        single(16, 32, 32, 16),
        single(16, 32, 32, 32, scale=0.5),
    )

    points = rng.uniform(-2.0, 2.0, size=(600, 3))
    y = np.sin(points @ [1.0, 0.5, -2.0]) + 0.2 * rng.normal(size=600)
    gp_args = (np.log([1.0, 0.1, 1.0, 1.5, 0.7]), points, y)

    projections = [single(128, 128, scale=128**-0.5) for _ in range(4)]
    attention_args = (*projections, single(8, 128, 128), single(8, 128, 128), 4)

    elasticity_args = (
        0.05 * rng.normal(size=(6, 5000, 3, 3)),
        np.eye(3) + 0.1 * rng.normal(size=(5000, 3, 3)),
    )

    low_rank = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 100))
    estimate = low_rank + 0.5 * rng.normal(size=(200, 100))
    mask = (rng.random((200, 100)) < 0.4).astype(float)

    depth = np.linspace(1.0, 1.5, 150)[:, None]
    phase = ((np.arange(300) - 30.0) / 8.0) ** 2
    acoustic_args = (
        depth + 0.02 * rng.normal(size=(150, 150)),
        (1.0 - 2.0 * phase) * np.exp(-phase),
        0.01 * rng.normal(size=(300, 150)),
    )

    cases = [
        (mlp, mlp_args, 6),
        (conv, conv_args, 3),
        (gp, gp_args, 1),
        (attention, attention_args, 4),
        (elasticity, elasticity_args, 1),
        (nuclear_norm, (estimate, low_rank, mask), 1),
        (acoustic, acoustic_args, 1),
    ]
    return {case[0].__name__: case for case in cases}
