# mypy: ignore-errors
"""NumPy's functions that test, pick and replace elements."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import flat, into, picked, refuse_if, require
from satgrad.frontend.prelude.numpy.rows import along, replaced, with_axis

# ---- Tests


@defines(np.isclose)
def isclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False):
    a, b = np.asarray(a), np.multiply(b, 1.0)
    is_near = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b)
    return is_near | (a == b) | (np.isnan(a) & np.isnan(b) & bool(equal_nan))


@defines(np.allclose)
def allclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=False):
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@defines(np.array_equal)
def array_equal(a1, a2, equal_nan=False):
    a, b = np.asarray(a1), np.asarray(a2)
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b) & bool(equal_nan))))


@defines(np.isposinf)
def isposinf(x):
    return np.equal(x, np.inf)


@defines(np.isneginf)
def isneginf(x):
    return np.equal(x, -np.inf)


# ---- Choosing values


@defines(np.nan_to_num)
def nan_to_num(x, copy=True, nan=0.0, posinf=None, neginf=None):
    refuse_if(not copy, "`nan_to_num` in place is not supported", "write `x[...] = np.nan_to_num(x)`")
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return np.array(x)
    largest = np.finfo(x.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, high, low), x)).astype(x.dtype)


@defines(np.select)
def select(condlist, choicelist, default=0):
    require(len(condlist) == len(choicelist) > 0, ValueError, "there must be conditions, and a case for each")
    chosen = default
    for condition, choice in zip(reversed(condlist), reversed(choicelist)):  # noqa: B905
        require(np.result_type(condition).kind == "b", TypeError, "the conditions must be truth values")
        chosen = np.where(condition, choice, chosen)
    return chosen


@defines(np.piecewise)
def piecewise(x, condlist, funclist, *args, **kw):
    x = np.asarray(x)
    is_single = np.ndim(condlist) <= x.ndim
    masks = [np.asarray(mask, bool).flatten() for mask in ((condlist,) if is_single else tuple(condlist))]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, 0))
    points = x.flatten()
    values = np.zeros_like(points)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            values[mask] = piece
        elif np.any(mask):
            values[mask] = piece(points[mask], *args, **kw)
    return values.reshape(x.shape)


@defines(np.choose, method="choose")
def choose(a, choices):
    a = np.asarray(a)
    require(a.dtype.kind != "f", TypeError, "the choices are numbered by integers")
    require(np.all((a >= 0) & (a < len(choices))), ValueError, "invalid entry in choice array")
    chosen = np.where(a == 0, choices[0], choices[0])
    for k, choice in enumerate(choices):
        chosen = np.where(a == k, choice, chosen)
    return chosen


# ---- Reading by index


def _within(indices, length, mode):
    require(mode in ("raise", "wrap", "clip"), ValueError, "clipmode must be one of 'clip', 'raise', or 'wrap'")
    indices = np.asarray(indices)
    require(indices.dtype.kind != "f", TypeError, "indices must be integers")
    indices = np.asarray(indices, int)
    return indices if mode == "raise" else indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@defines(np.take, method="take")
def take(a, indices, axis=None, out=None, mode="raise"):
    a, axis = with_axis(np.atleast_1d(a), axis)
    return into(out, np.array(a[along(axis, _within(indices, a.shape[axis], mode))]))


def _subscript_along(arr, indices, axis):
    require(indices.dtype.kind in "iu", IndexError, "`indices` must be an integer array")
    require(indices.ndim == arr.ndim, ValueError, "`indices` and `arr` must have the same number of dimensions")
    return replaced(np.indices(arr.shape, sparse=True), axis, indices)


@defines(np.take_along_axis)
def take_along_axis(arr, indices, axis=-1):
    arr, axis = with_axis(arr, axis)
    return arr[_subscript_along(arr, indices, axis)]


@defines(np.flatnonzero)
def flatnonzero(a):
    return np.nonzero(flat(a))[0]


@defines(np.argwhere)
def argwhere(a):
    return np.transpose(np.nonzero(np.atleast_1d(a)))[:, : np.ndim(a)]


@defines(np.compress)
def compress(condition, a, axis=None):
    require(np.ndim(condition) == 1, ValueError, "condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis)


@defines(np.extract)
def extract(condition, arr):
    return take(arr, flatnonzero(condition))


@defines(np.delete)
def delete(arr, obj, axis=None):
    arr, axis = with_axis(arr, axis)
    is_kept = np.ones(arr.shape[axis], bool)
    if not isinstance(obj, slice) and np.result_type(obj).kind == "b":
        require(np.shape(obj) == is_kept.shape, ValueError, "a mask must be a vector that matches the axis")
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return picked(arr, flatnonzero(is_kept), axis)


@defines(np.insert)
def insert(arr, obj, values, axis=None):
    is_numbered = not isinstance(obj, slice) and np.result_type(obj).kind in "iu" and np.ndim(obj) < 2
    refuse_if(not is_numbered, "`insert` is given a slice or a mask", "give it an integer, or a vector of them")
    arr, axis = with_axis(arr, axis)
    length, places, values = arr.shape[axis], flat(obj), np.asarray(values, arr.dtype)
    require(np.all(np.abs(places) <= length), IndexError, "an index is out of bounds for its axis")
    values = values[(None,) * (arr.ndim - values.ndim)]
    values = values if np.ndim(obj) else np.moveaxis(values, 0, axis)
    places = np.where(places < 0, places + length, places)
    places = np.repeat(places, values.shape[axis] if len(places) == 1 else 1)
    places[np.argsort(places) if np.ndim(obj) else ...] += np.arange(len(places))
    joined = np.empty(replaced(arr.shape, axis, length + len(places)), arr.dtype)
    joined[along(axis, places)] = values
    joined[along(axis, delete(np.arange(joined.shape[axis]), places))] = arr
    return joined


@defines(np.apply_along_axis)
def apply_along_axis(func1d, axis, arr, *args, **kwargs):
    arr, axis = with_axis(arr, axis)
    rows = np.moveaxis(arr, axis, -1)
    require(min((1, *rows.shape[:-1], 1)), ValueError, "Cannot apply_along_axis when any iteration dimensions are 0")
    results = np.array([func1d(rows[index], *args, **kwargs) for index in np.ndindex(rows.shape[:-1])])
    outer, inner = arr.ndim - 1, results.ndim - 1
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, tuple(range(outer, outer + inner)), tuple(range(axis, axis + inner)))


# ---- Writing by index


@defines(np.put, method="put")
def put(a, ind, v, mode="raise"):
    places, values = _within(flat(ind), a.size, mode), np.asarray(v).flatten()
    for k in range(len(places) if len(values) else 0):
        a.flat[places[k]] = values[k % len(values)]


@defines(np.put_along_axis)
def put_along_axis(arr, indices, values, axis):
    arr, axis = (arr.flat, 0) if axis is None else with_axis(arr, axis)
    arr[_subscript_along(arr, indices, axis)] = values


@defines(np.putmask)
def putmask(a, /, mask, values):
    require(np.size(mask) == a.size, ValueError, "putmask: mask and data must be the same size")
    places, values = flatnonzero(mask), np.asarray(values).flatten()
    put(a, places, values[places % len(values)] if len(values) else values)


@defines(np.place)
def place(arr, mask, vals):
    require(np.size(mask) == arr.size, ValueError, "place: mask and data must be the same size")
    is_safe = not isinstance(vals, np.ndarray) or np.can_cast(vals.dtype, arr.dtype)
    require(is_safe, TypeError, "Cannot cast array data according to the rule 'safe'")
    places = flatnonzero(mask)
    require(np.size(vals) or not len(places), ValueError, "Cannot insert from an empty array!")
    put(arr, places, vals)


@defines(np.copyto)
def copyto(dst, src, *, where=None):
    require(np.can_cast(np.result_type(dst, src), dst.dtype, "same_kind"), TypeError, "cannot cast to the destination")
    dst[...] = src if where is None else np.where(where, np.asarray(src, dst.dtype), dst)
