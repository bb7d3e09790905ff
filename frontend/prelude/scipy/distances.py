# mypy: ignore-errors
"""Simpson's rule, SciPy's distances and filters, and NumPy's windows."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import require
from satgrad.frontend.prelude.linalg.norms import cdist
from satgrad.frontend.prelude.numpy.rows import each_lane, inexact, lying_along, with_axis

# ---- scipy.integrate


def _samples(y, x, dx, axis):
    """The samples and the gaps between them, both along the last axis."""
    y, own = with_axis(inexact(y), axis)
    require(y.shape[own], ValueError, "At least one point is required along `axis`")
    if x is None:
        return np.moveaxis(y, own, -1), np.full(y.shape[own] - 1, dx)
    x = lying_along(inexact(x), own, y.ndim) if np.ndim(x) == 1 else inexact(x)
    require(x.ndim == y.ndim and x.shape[own] == y.shape[own], ValueError, "x must be as long as y along the axis")
    return np.moveaxis(y, own, -1), np.diff(np.moveaxis(x, own, -1))


@defines("scipy.integrate.simpson")
def simpson(y, x=None, *, dx=1.0, axis=-1):
    """A parabola over each pair of gaps. A gap that is left over takes the parabola through the last three samples."""
    y, gaps = _samples(y, x, dx, axis)
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    a, b = gaps[..., 0:end:2], gaps[..., 1:end:2]
    ends = y[..., 0:end:2] * (2 - _ratio(b, a)) + y[..., 2 : end + 1 : 2] * (2 - _ratio(a, b))
    total = np.sum((a + b) / 6 * (ends + y[..., 1:end:2] * (a + b) * _ratio(a + b, a * b)), -1)
    if count == 2:
        return total + gaps[..., 0] * (y[..., 0] + y[..., 1]) / 2
    if count % 2:
        return total
    a, b = gaps[..., -2], gaps[..., -1]
    last = y[..., -1] * _ratio(2 * b + 3 * a, a + b) + y[..., -2] * _ratio(b + 3 * a, a)
    return total + b / 6 * (last - y[..., -3] * _ratio(b * b, a * (a + b)))


def _ratio(top, bottom):
    """SciPy's quotient where two samples coincide is 0."""
    return np.where(bottom == 0, 0.0, top / bottom)


# ---- scipy.spatial.distance


@defines("scipy.spatial.distance.pdist")
def pdist(X, metric="euclidean"):
    require(np.ndim(X) == 2, ValueError, "the points must be the rows of a 2-dimensional array")
    x = np.asarray(X)
    distances, start = np.empty(len(x) * (len(x) - 1) // 2), 0
    for i in range(1, len(x)):
        distances[start : start + len(x) - i] = cdist(x[i - 1 : i], x[i:], metric)[0]
        start += len(x) - i
    return distances


@defines("scipy.spatial.distance.squareform")
def squareform(X, *, checks=True):
    x = np.asarray(X)
    if x.ndim == 2:
        is_valid = np.array_equal(x, x.T) and not np.any(np.diag(x)) if checks else len(x) == x.shape[1]
        require(is_valid, ValueError, "a distance matrix must be symmetric, with a diagonal of zeros")
        return x[np.triu_indices(len(x), 1)]
    size = int(np.sqrt(2 * len(x))) + 1
    require(x.ndim == 1 and size * (size - 1) == 2 * len(x), ValueError, "Incompatible vector size")
    square, (rows, columns) = np.zeros((size, size), x.dtype), np.triu_indices(size, 1)
    square[rows, columns] = square[columns, rows] = x
    return square


# ---- scipy.signal


@defines("scipy.signal.lfilter")
def lfilter(b, a, x, axis=-1):
    b, a, x = inexact(np.atleast_1d(b)), inexact(np.atleast_1d(a)), inexact(x)
    require(a.ndim == b.ndim == 1 and len(a) and len(b), ValueError, "the coefficients must be vectors, and not empty")
    b, a = b / a[0], a / a[0]

    def run(outputs, inputs):
        for n in range(len(inputs)):
            total = 0.0
            for k in range(min(len(b), n + 1)):
                total += b[k] * inputs[n - k]
            for k in range(1, min(len(a), n + 1)):
                total -= a[k] * outputs[n - k]
            outputs[n] = total

    y = np.zeros(x.shape, np.result_type(a, b, x))
    each_lane(run, np.moveaxis(y, axis, -1), np.moveaxis(x, axis, -1))
    return y


# ---- NumPy's windows


def _window(length, *weights):
    """A sum of cosines."""
    angles, total = np.pi * np.arange(1 - length, length, 2) / (length - 1), 0.0
    for k, weight in enumerate(weights):
        total = total + weight * np.cos(k * angles)
    return np.where(length == 1, 1.0, total)


@defines(np.hanning)
def hanning(M):
    return _window(M, 0.5, 0.5)


@defines(np.hamming)
def hamming(M):
    return _window(M, 0.54, 0.46)


@defines(np.blackman)
def blackman(M):
    return _window(M, 0.42, 0.5, 0.08)
