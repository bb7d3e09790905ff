# mypy: ignore-errors
"""The distances between points of `scipy.spatial.distance`."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import refuse_if, require


@defines("scipy.spatial.distance.cdist")
def cdist(XA, XB, metric="euclidean"):
    is_known = metric in ("euclidean", "sqeuclidean", "cityblock")
    refuse_if(not is_known, "this `metric` is not supported", "use euclidean, sqeuclidean or cityblock")
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    require(a.ndim == b.ndim == 2, ValueError, "XA and XB must be 2-dimensional arrays")
    require(a.shape[1] == b.shape[1], ValueError, "XA and XB must have the same number of columns")
    totals = np.sum((np.abs if metric == "cityblock" else np.square)(a[:, None] - b), -1)
    return np.sqrt(totals) if metric == "euclidean" else totals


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
