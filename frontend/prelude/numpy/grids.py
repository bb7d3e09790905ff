# mypy: ignore-errors
"""NumPy's ranges, windows, grids, triangles and indices."""

import math

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import flat, known, refuse_if, require
from satgrad.frontend.prelude.numpy.joining import stepping_through
from satgrad.frontend.prelude.numpy.rows import as_tuple, lying_along

# ---- Ranges


@defines(np.linspace)
def linspace(start, stop, num=50, endpoint=True, retstep=False, dtype=None, axis=0):
    require(num >= 0, ValueError, "Number of samples, ", num, ", must be non-negative.")
    common = np.result_type(start, stop, 1.0)
    start, stop, gaps = np.asarray(start, common), np.asarray(stop, common), num - int(endpoint)
    step = (stop - start) / max(gaps, 1)
    k = lying_along(np.arange(len(range(num))), 0, step.ndim + 1)
    samples = np.moveaxis(np.where((k == gaps) & (k > 0), stop, k.astype(common) * step + start), 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, np.where(gaps > 0, step, np.nan)) if known(retstep, "`retstep`") else samples


@defines(np.logspace)
def logspace(start, stop, num=50, endpoint=True, base=10.0, dtype=None, axis=0):
    refuse_if(np.ndim(base), "`logspace` is given an array as its `base`", "write `base ** np.linspace(...)`")
    return np.asarray(np.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@defines(np.geomspace)
def geomspace(start, stop, num=50, endpoint=True, dtype=None, axis=0):
    start, stop = np.asarray(start, float), np.asarray(stop, float)
    require(np.all((start != 0) & (stop != 0)), ValueError, "Geometric sequence cannot include zero")
    sign = np.sign(start)
    samples = sign * logspace(np.log10(sign * start), np.log10(sign * stop), num, endpoint)
    samples[num - int(endpoint) :] = stop
    samples[:1] = start
    return np.asarray(np.moveaxis(samples, 0, axis), dtype)


@defines(np.fromiter)
def fromiter(iter, dtype, count=-1):
    items = np.array(list(iter), dtype)
    require(count <= len(items), ValueError, "iterator too short")
    return items[: count if count >= 0 else len(items)]


@defines(np.ascontiguousarray)
def ascontiguousarray(a, dtype=None):
    """NumPy copies exactly where `ravel` does, so this goes through it."""
    a = np.atleast_1d(np.asarray(a, dtype))
    return a.ravel().reshape(a.shape)


@defines(np.asfortranarray)
def asfortranarray(a, dtype=None):
    return np.asarray(np.atleast_1d(a), dtype, "F")


@defines(np.asarray_chkfinite)
def asarray_chkfinite(a, dtype=None, order=None):
    a = np.asarray(a, dtype, order)
    require(np.all(np.isfinite(a)), ValueError, "array must not contain infs or NaNs")
    return a


@defines(np.require)
def with_requirements(a, dtype=None, requirements=None):
    letters = [name[0].upper() for name in requirements or ()]
    is_known = all(letter in ("C", "F", "A", "E", "W") for letter in letters)
    refuse_if(not is_known, "this requirement cannot be compiled", "copy the array")
    require(not ("C" in letters and "F" in letters), ValueError, 'Cannot specify both "C" and "F" order')
    a = np.asarray(a, dtype, "C" if "C" in letters else "F" if "F" in letters else None)
    return a.copy("F" if "F" in letters else "K") if "W" in letters and not a.flags.writeable else a


# ---- Windows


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


# ---- Grids


def _open_grid(vectors):
    return tuple(lying_along(vector, k, len(vectors)) for k, vector in enumerate(vectors))


def _full_grid(open_grid):
    return tuple(a.copy() for a in np.broadcast_arrays(*open_grid))


@defines(np.meshgrid)
def meshgrid(*xi, sparse=False, indexing="xy"):
    require(indexing in ("xy", "ij"), ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    grid = _open_grid([flat(x) for x in xi])
    if indexing == "xy" and len(xi) > 1:
        grid = tuple(np.swapaxes(a, 0, 1) for a in grid)
    return tuple(a.copy() for a in grid) if known(sparse, "`sparse`") else _full_grid(grid)


@defines(np.indices)
def indices(dimensions, dtype=int, sparse=False):
    grid = _open_grid([np.arange(length, dtype=dtype) for length in tuple(dimensions)])
    return grid if known(sparse, "`sparse`") else np.array(np.broadcast_arrays(*grid))


@defines(method="__getitem__", owner=type(np.mgrid))
@defines(method="__getitem__", owner=type(np.ogrid))
def _grid_by_subscript(maker, key):
    if isinstance(key, slice):
        return stepping_through(key)
    vectors = [stepping_through(bounds) for bounds in key]
    grid = _open_grid([vector.astype(np.result_type(*vectors)) for vector in vectors])
    return grid if maker is np.ogrid else np.array(np.broadcast_arrays(*grid))


@defines(np.fromfunction)
def fromfunction(function, shape, *, dtype=float, **kwargs):
    return function(*indices(shape, dtype), **kwargs)


@defines(np.ix_)
def ix_(*args):
    for vector in args:
        require(np.ndim(vector) == 1, ValueError, "Cross index must be 1 dimensional")
    return _open_grid([np.nonzero(x)[0] if np.result_type(x).kind == "b" else np.asarray(x) for x in args])


# ---- Triangles and diagonals


@defines(np.tri)
def tri(N, M=None, k=0, dtype=float):
    return np.greater_equal.outer(np.arange(N), np.arange(N if M is None else M) - k).astype(dtype)


@defines(np.tril)
def tril(m, k=0):
    m = np.asarray(m)
    return np.where(tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))


@defines(np.triu)
def triu(m, k=0):
    m = np.asarray(m)
    return np.where(tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)


@defines(np.tril_indices)
def tril_indices(n, k=0, m=None):
    return np.nonzero(tri(n, m, k, bool))


@defines(np.triu_indices)
def triu_indices(n, k=0, m=None):
    return np.nonzero(~tri(n, m, k - 1, bool))


def _matrix_shape(arr):
    require(arr.ndim == 2, ValueError, "input array must be 2-d")
    return arr.shape


@defines(np.tril_indices_from)
def tril_indices_from(arr, k=0):
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


@defines(np.triu_indices_from)
def triu_indices_from(arr, k=0):
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)


@defines(np.diag_indices)
def diag_indices(n, ndim=2):
    return (np.arange(n),) * known(ndim, "`ndim`")


def _side(arr):
    require(arr.ndim >= 2, ValueError, "input array must be at least 2-d")
    require(min(arr.shape) == max(arr.shape), ValueError, "All dimensions of input must be of equal length")
    return len(arr)


@defines(np.diag_indices_from)
def diag_indices_from(arr):
    return diag_indices(_side(arr), arr.ndim)


@defines(np.diag)
def diag(v, k=0):
    require(np.ndim(v) in (1, 2), ValueError, "Input must be 1- or 2-d.")
    return diagflat(v, k) if np.ndim(v) == 1 else np.diagonal(v, k)


@defines(np.diagflat)
def diagflat(v, k=0):
    v = flat(v)
    matrix = np.zeros((len(v) + abs(k),) * 2, v.dtype)
    for i in range(len(v)):
        matrix[i + max(-k, 0), i + max(k, 0)] = v[i]
    return matrix


@defines(np.fill_diagonal)
def fill_diagonal(a, val):
    length, values = min(a.shape) if a.ndim == 2 else _side(a), np.asarray(val).flatten()
    for i in range(length if len(values) else 0):
        a[(i,) * a.ndim] = values[i % len(values)]


@defines(np.vander)
def vander(x, N=None, increasing=False):
    x = np.asarray(x)
    require(x.ndim == 1, ValueError, "x must be a one-dimensional array or sequence.")
    columns = len(x) if N is None else N
    powers = np.empty((len(x), columns), np.promote_types(x.dtype, int))
    for i in range(len(x)):
        power = powers.dtype.type(1)
        for j in range(columns):
            powers[i, j if increasing else columns - 1 - j] = power
            power *= x[i]
    return powers


# ---- Indices


def _unravelled(position, shape):
    index = ()
    for length in shape[:0:-1]:
        position, index = position // length, (position % length, *index)
    return (position, *index)[: len(shape)]


@defines(np.unravel_index)
def unravel_index(indices, shape):
    indices, shape = np.asarray(indices), as_tuple(shape)
    require(indices.dtype.kind != "f", TypeError, "only int indices permitted")
    require(np.all((indices >= 0) & (indices < math.prod(shape))), ValueError, "index is out of bounds")
    return _unravelled(indices.astype(int), shape)


@defines(np.ravel_multi_index)
def ravel_multi_index(multi_index, dims):
    position = 0
    for index, length in zip(multi_index, tuple(dims), strict=True):
        index = np.asarray(index)
        require(index.dtype.kind != "f", TypeError, "only int indices permitted")
        require(np.all((index >= 0) & (index < length)), ValueError, "invalid entry in coordinates array")
        position = position * length + index.astype(int)
    return position


@defines(np.ndindex)
def ndindex(*shape):
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    require(min((0, 0, *shape)) == 0, ValueError, "negative dimensions are not allowed")
    return map(lambda position: _unravelled(position, shape), range(math.prod(shape)))  # noqa: C417


@defines(np.ndenumerate)
def ndenumerate(arr):
    return zip(ndindex(np.shape(arr)), np.asarray(arr).flat)  # noqa: B905
