# mypy: ignore-errors
"""The convolutions and filters of `scipy.signal` and `scipy.ndimage`."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import cut, held, refuse_if, require
from satgrad.frontend.libraries.special_intrinsics import primitive
from satgrad.frontend.prelude.numpy.rows import each_row, inexact, lying_along


def _box(a, corner, shape):
    for axis in range(a.ndim):
        a = cut(a, axis, corner[axis], shape[axis])
    return a


def _slid(a, weights, margins, mode, fill, times=np.multiply):
    """The weighted sum at each place where the weights fit in the padded array. `mode` is that of `np.pad`."""
    padded = np.pad(a, margins, constant_values=fill) if mode == "constant" else np.pad(a, margins, mode)
    shape = tuple([max(padded.shape[axis] - weights.shape[axis] + 1, 0) for axis in range(a.ndim)])
    total = np.zeros(shape, np.result_type(a, weights))
    if total.size:
        for corner in np.ndindex(weights.shape):
            total += times(weights[corner], _box(padded, corner, shape))
    return total


# ---- scipy.signal


def _convolved(a, kernel, mode, boundary, fill, leans_right):
    a, kernel = np.asarray(a), np.asarray(kernel)
    require(a.ndim == kernel.ndim, ValueError, "the inputs must have the same number of dimensions")
    require(mode in ("full", "same", "valid"), ValueError, "acceptable modes are 'valid', 'same' and 'full'")
    require(boundary in ("fill", "wrap", "symm"), ValueError, "acceptable boundaries are 'fill', 'wrap' and 'symm'")
    refuse_if(a.ndim == 0 or not (a.size and kernel.size), "an input is empty or a number", "use `np.convolve`")
    if mode == "valid":
        spare = np.array(a.shape) - np.array(kernel.shape)
        require(np.all(spare >= 0) or np.all(spare <= 0), ValueError, "one input must be as large in every dimension")
        a, kernel = a.astype(np.result_type(a, kernel)), kernel.astype(np.result_type(a, kernel))
        if np.any(spare < 0):
            a, kernel = kernel, a
    reach = np.array(kernel.shape) - 1
    after = reach if mode == "full" else (reach + leans_right) // 2 if mode == "same" else 0 * reach
    margins = np.column_stack([reach - after if mode == "same" else after, after])
    padding = "constant" if boundary == "fill" else "wrap" if boundary == "wrap" else "symmetric"
    return _slid(a, np.flip(kernel), margins, padding, fill)


@defines("scipy.signal.convolve")
def convolve(in1, in2, mode="full", method="auto"):
    """Every method gives the same sums."""
    require(method in ("auto", "direct", "fft"), ValueError, "acceptable methods are 'auto', 'direct' and 'fft'")
    return _convolved(in1, in2, mode, "fill", 0, 0)


@defines("scipy.signal.correlate")
def correlate(in1, in2, mode="full", method="auto"):
    return convolve(in1, np.flip(in2), mode, method)


@defines("scipy.signal.convolve2d")
def convolve2d(in1, in2, mode="full", boundary="fill", fillvalue=0):
    require(np.ndim(in1) == 2, ValueError, "the inputs must both be 2-D arrays")
    return _convolved(in1, in2, mode, boundary, fillvalue, 0)


@defines("scipy.signal.correlate2d")
def correlate2d(in1, in2, mode="full", boundary="fill", fillvalue=0):
    require(np.ndim(in1) == 2, ValueError, "the inputs must both be 2-D arrays")
    return _convolved(in1, np.flip(in2), mode, boundary, fillvalue, 1)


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
    each_row(run, np.moveaxis(y, axis, -1), np.moveaxis(x, axis, -1))
    return y


# ---- scipy.ndimage


def _filtered(image, weights, mode, fill, leans_right, times=np.multiply):
    a, weights = np.asarray(image), np.asarray(weights, float)
    refuse_if(a.dtype.kind != "f", "SciPy truncates a filtered image of integers", "convert it with `.astype(float)`")
    is_known = mode in ("reflect", "mirror", "nearest", "wrap", "constant")
    refuse_if(not is_known, "this `mode` is not supported", "use reflect, mirror, nearest, wrap or constant")
    require(weights.ndim == a.ndim and weights.size, RuntimeError, "filter weights array has incorrect shape")
    if not a.size:
        return a.copy()
    reach = np.array(weights.shape) - 1
    after = (reach + leans_right) // 2
    padding = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}.get(mode, mode)
    return _slid(a, weights, np.column_stack([reach - after, after]), padding, fill, times).astype(a.dtype)


def _filtered_by_footprint(image, weights, mode, fill, leans_right):
    """SciPy leaves out any weight that is NaN or below the precision of a double, and so any NaN that it would meet.

    Such a weight keeps its slope, since a kernel that is being fitted may start at zero.
    """
    weights = np.asarray(weights, float)
    vanishing = np.where(np.isnan(weights), 0, weights - held(weights))
    weights = np.where(np.abs(held(weights)) > 2.0**-52, weights, vanishing)
    return _filtered(image, weights, mode, fill, leans_right, lambda weight, box: primitive("chain", weight, box))


@defines("scipy.ndimage.convolve")
def convolve_image(input, weights, *, mode="reflect", cval=0.0):
    return _filtered_by_footprint(input, np.flip(weights), mode, cval, 1)


@defines("scipy.ndimage.correlate")
def correlate_image(input, weights, *, mode="reflect", cval=0.0):
    return _filtered_by_footprint(input, weights, mode, cval, 0)


@defines("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(input, sigma, axis=-1, *, mode="reflect", cval=0.0, truncate=4.0, radius=None):
    radius, rank = int(truncate * sigma + 0.5) if radius is None else radius, np.ndim(input)
    require(radius >= 0, ValueError, "Radius must be a nonnegative integer.")
    require(sigma != 0, ZeroDivisionError, "float division by zero")
    bell = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / sigma))
    return _filtered(input, lying_along(bell / np.sum(bell), normalize_axis_index(axis, rank), rank), mode, cval, 0)


@defines("scipy.ndimage.gaussian_filter")
def gaussian_filter(input, sigma, *, mode="reflect", cval=0.0, truncate=4.0):
    a = np.array(input)
    require(np.ndim(sigma) == 0 or len(sigma) == a.ndim, RuntimeError, "sigma must have one entry for each axis")
    widths = np.broadcast_to(inexact(sigma), (a.ndim,))
    for axis in range(a.ndim):
        if widths[axis] > 1e-15:
            a = gaussian_filter1d(a, widths[axis], axis, mode=mode, cval=cval, truncate=truncate)
    return a


@defines("scipy.ndimage.uniform_filter1d")
def uniform_filter1d(input, size, axis=-1, *, mode="reflect", cval=0.0):
    require(size >= 1, RuntimeError, "incorrect filter size")
    rank = np.ndim(input)
    return _filtered(input, lying_along(np.full(size, 1 / size), normalize_axis_index(axis, rank), rank), mode, cval, 0)


@defines("scipy.ndimage.uniform_filter")
def uniform_filter(input, size=3, *, mode="reflect", cval=0.0):
    a = np.array(input)
    require(np.ndim(size) == 0 or len(size) == a.ndim, RuntimeError, "size must have one entry for each axis")
    widths = np.broadcast_to(size, (a.ndim,))
    for axis in range(a.ndim):
        if widths[axis] > 1:
            a = uniform_filter1d(a, widths[axis], axis, mode=mode, cval=cval)
    return a
