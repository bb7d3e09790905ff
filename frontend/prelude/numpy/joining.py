# mypy: ignore-errors
"""NumPy's functions that join, split, repeat and pad arrays."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import cut, flat, into, known, picked, place, refuse_if, require
from satgrad.frontend.prelude.numpy.rows import along, as_tuple, replaced, with_axis

# ---- Ranks and views


def _one_or_all(results):
    return results[0] if len(results) == 1 else tuple(results)


def _with_rank(a, rank):
    a = np.asarray(a)
    return a if a.ndim >= rank else np.expand_dims(a, tuple(range(rank - a.ndim)))


@defines(np.atleast_1d)
def atleast_1d(*arys):
    return _one_or_all([_with_rank(a, 1) for a in arys])


@defines(np.atleast_2d)
def atleast_2d(*arys):
    return _one_or_all([_with_rank(a, 2) for a in arys])


@defines(np.atleast_3d)
def atleast_3d(*arys):
    return _one_or_all([np.asarray(a) if np.ndim(a) > 2 else _with_rank(a, 2)[..., None] for a in arys])


@defines(np.broadcast_arrays)
def broadcast_arrays(*args):
    shape = np.broadcast_shapes(*[np.shape(a) for a in args])
    return tuple(np.broadcast_to(a, shape) for a in args)


@defines(np.flipud)
def flipud(m):
    return np.flip(m, 0)


@defines(np.fliplr)
def fliplr(m):
    return np.flip(m, 1)


@defines(np.rot90)
def rot90(m, k=1, axes=(0, 1)):
    m, (first, second) = np.asarray(m), normalize_axis_tuple(axes, np.ndim(m))
    for _ in tuple(range(known(k, "`k`") % 4)):
        m = np.swapaxes(np.flip(m, second), first, second)
    return m


# ---- Joining


@defines(np.concatenate)
def concatenate(arrays, /, axis=0, out=None, *, dtype=None):
    require(len(arrays), ValueError, "need at least one array to concatenate")
    if axis is None:
        return concatenate([flat(piece) for piece in arrays], 0, out, dtype=dtype)
    first = np.asarray(arrays[0])
    require(first.ndim, ValueError, "zero-dimensional arrays cannot be concatenated")
    axis, length, common = normalize_axis_index(axis, first.ndim), 0, first.dtype
    for piece in arrays:
        shape = np.shape(piece)
        require(len(shape) == first.ndim, ValueError, "all the input arrays must have same number of dimensions")
        fits = replaced(shape, axis, 0) == replaced(first.shape, axis, 0)
        require(fits, ValueError, "all the input array dimensions except for the concatenation axis must match exactly")
        length, common = length + shape[axis], np.promote_types(common, np.result_type(piece))
    if dtype is not None:
        require(np.can_cast(common, dtype, "same_kind"), TypeError, "cannot cast according to the rule 'same_kind'")
    joined, start = np.empty(replaced(first.shape, axis, length), common if dtype is None else dtype), 0
    for piece in arrays:
        place(joined, piece, replaced((0,) * first.ndim, axis, start))
        start += np.shape(piece)[axis]
    return into(out, joined)


@defines(np.stack)
def stack(arrays, axis=0, out=None, *, dtype=None):
    require(len(arrays), ValueError, "need at least one array to stack")
    if known(axis, "an axis") == 0 and dtype is None:
        return into(out, np.array(arrays))
    return concatenate([np.expand_dims(piece, axis) for piece in arrays], axis, out, dtype=dtype)


@defines(np.vstack)
def vstack(tup, *, dtype=None):
    return concatenate([_with_rank(piece, 2) for piece in tup], dtype=dtype)


@defines(np.hstack)
def hstack(tup, *, dtype=None):
    require(len(tup), ValueError, "need at least one array to concatenate")
    return concatenate([_with_rank(piece, 1) for piece in tup], int(np.ndim(tup[0]) > 1), dtype=dtype)


@defines(np.dstack)
def dstack(tup):
    return concatenate([atleast_3d(piece) for piece in tup], 2)


def _as_columns(a):
    return np.asarray(a) if np.ndim(a) > 1 else _with_rank(a, 1)[:, None]


@defines(np.column_stack)
def column_stack(tup):
    return concatenate([_as_columns(piece) for piece in tup], 1)


@defines(np.append)
def append(arr, values, axis=None):
    return concatenate((arr, values), axis)


def _depth(blocks):
    return 1 + _depth(blocks[0]) if isinstance(blocks, list) else 0


def _highest_rank(blocks):
    return max([_highest_rank(part) for part in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks, depth, rank):
    require(not isinstance(blocks, tuple), TypeError, "only lists can be used to arrange blocks")
    require(isinstance(blocks, list) == (depth > 0), ValueError, "list depths are mismatched")
    if depth == 0:
        return _with_rank(blocks, rank)
    return concatenate([_assembled(part, depth - 1, rank) for part in blocks], -depth)


@defines(np.block)
def block(arrays):
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _highest_rank(arrays))) if depth else np.array(arrays)


def stepping_through(bounds):
    """What a slice stands for in `np.r_` and `np.mgrid`."""
    return np.arange(0 if bounds.start is None else bounds.start, bounds.stop, bounds.step)


@defines(method="__getitem__", owner=type(np.r_))
@defines(method="__getitem__", owner=type(np.c_))
def _joined_by_subscript(joiner, key):
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        refuse_if(isinstance(item, str), "a directive in `np.r_` or `np.c_` is not supported", "use `np.concatenate`")
        items.append(stepping_through(item) if isinstance(item, slice) else item)
    dtype = np.result_type(*items)
    if joiner is np.r_:
        return concatenate([_with_rank(np.asarray(item, dtype), 1) for item in items])
    return concatenate([_as_columns(np.asarray(item, dtype)) for item in items], -1)


# ---- Splitting


@defines(np.array_split)
def array_split(ary, indices_or_sections, axis=0):
    ary, axis = with_axis(ary, axis)
    if np.ndim(indices_or_sections):
        edges = (0, *indices_or_sections, None)
    else:
        count = known(indices_or_sections, "the number of sections")
        require(count > 0, ValueError, "number sections must be larger than 0")
        size, longer = divmod(ary.shape[axis], count)
        edges = tuple(k * size + min(k, longer) for k in tuple(range(count + 1)))
    return [ary[along(axis, slice(start, stop))] for start, stop in zip(edges, edges[1:])]  # noqa: B905


@defines(np.split)
def split(ary, indices_or_sections, axis=0):
    if not np.ndim(indices_or_sections):
        is_even = np.shape(ary)[axis] % indices_or_sections == 0
        require(is_even, ValueError, "array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@defines("numpy.unstack")
def unstack(x, /, *, axis=0):
    require(np.ndim(x), ValueError, "Input array must be at least 1-d.")
    return tuple(np.moveaxis(x, axis, 0))


@defines(np.hsplit)
def hsplit(ary, indices_or_sections):
    require(np.ndim(ary), ValueError, "hsplit only works on arrays of 1 or more dimensions")
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@defines(np.vsplit)
def vsplit(ary, indices_or_sections):
    require(np.ndim(ary) > 1, ValueError, "vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections)


# ---- Repeating


@defines(np.tile)
def tile(A, reps):
    reps = as_tuple(reps)
    a = _with_rank(A, len(reps))
    lengths, spread, shape = (), (), ()
    for count, length in zip((1,) * (a.ndim - len(reps)) + reps, a.shape):  # noqa: B905
        lengths, spread, shape = (*lengths, int(count), length), (*spread, None, slice(None)), (*shape, count * length)
    tiled = np.empty(shape, a.dtype)
    tiled.reshape(lengths)[...] = a[spread]
    return tiled


@defines(np.repeat, method="repeat")
def repeat(a, repeats, axis=None):
    a, axis = with_axis(_with_rank(a, 1), axis)
    require(np.result_type(repeats).kind != "f", TypeError, "`repeats` must be integers")
    if not np.ndim(repeats):
        repeated = np.empty(replaced(a.shape, axis, a.shape[axis] * repeats), a.dtype)
        repeated.reshape((*a.shape[: axis + 1], int(repeats), *a.shape[axis + 1 :]))[...] = np.expand_dims(a, axis + 1)
        return repeated
    counts = np.broadcast_to(repeats, a.shape[axis])
    require(np.all(counts >= 0), ValueError, "repeats may not contain negative values")
    origins, filled = np.empty(np.sum(counts), int), 0
    for k, count in enumerate(counts):
        for _ in range(count):
            origins[filled] = k
            filled += 1
    return picked(a, origins, axis)


@defines(np.resize)
def resize(a, new_shape):
    items = np.ravel(a)
    resized = np.zeros(np.size(np.empty(new_shape, bool)), items.dtype)
    for k in range(len(resized) if len(items) else 0):
        resized[k] = items[k % len(items)]
    return resized.reshape(new_shape)


@defines(np.roll)
def roll(a, shift, axis=None):
    a = np.asarray(a)
    if axis is None and a.ndim != 1:
        return roll(flat(a), shift).reshape(a.shape)
    shifts, axes = as_tuple(shift), as_tuple(0 if axis is None else axis)
    shifts, axes = shifts * (len(axes) if len(shifts) == 1 else 1), axes * (len(shifts) if len(axes) == 1 else 1)
    for steps, k in zip(shifts, axes, strict=True):
        a = _rolled(a, int(steps), normalize_axis_index(k, a.ndim))
    return a if axes else a.copy()


def _rolled(a, steps, axis):
    """Roll one axis by two copies of slices. Those can be vectorised, unlike a subscript that wraps around."""
    length, rolled = a.shape[axis], np.empty_like(a)
    moved = steps % max(length, 1)
    cut(rolled, axis, 0, moved)[...] = cut(a, axis, length - moved, moved)
    cut(rolled, axis, moved, length - moved)[...] = cut(a, axis, 0, length - moved)
    return rolled


# ---- Padding


def _before_and_after(given, axis, rank):
    """One axis's pair, from a number, a pair, or a pair for each axis."""
    if np.ndim(given) > 1:
        require(len(given) == 1 or len(given) == rank, ValueError, "one pair is needed for each axis")
        given = given[min(axis, len(given) - 1)]
    if not np.ndim(given):
        return given, given
    require(1 <= len(given) <= 2, ValueError, "a number or a pair is needed for each axis")
    return given[0], given[-1]


def _folded(positions, length, mode):
    """Where in an axis the positions beyond its ends take their values."""
    if mode == "edge":
        return np.minimum(np.maximum(positions, 0), length - 1)
    if mode == "wrap":
        return positions % length
    repeated = int(mode == "symmetric")
    period = max(2 * (length - 1 + repeated), 1)
    return np.minimum(positions % period, period - repeated - positions % period)


@defines(np.pad)
def pad(array, pad_width, mode="constant", *, constant_values=None):
    is_known = mode in ("constant", "edge", "wrap", "reflect", "symmetric")
    refuse_if(not is_known, "this `mode` of `pad` is not supported", "use constant, edge, wrap, reflect or symmetric")
    require(mode == "constant" or constant_values is None, ValueError, "unsupported keyword arguments for this mode")
    require(np.result_type(pad_width).kind in "iu", TypeError, "`pad_width` must be of integral type")
    a, corner, shape = np.asarray(array), (), ()
    if a.ndim == 0:
        return a
    for axis, length in enumerate(a.shape):
        before, after = _before_and_after(pad_width, axis, a.ndim)
        require(min(before, after) >= 0, ValueError, "index can't contain negative values")
        corner, shape = (*corner, before), (*shape, before + length + after)
        if mode != "constant":
            require(length or not shape[axis], ValueError, "can't extend an empty axis except by constants")
            a = picked(a, _folded(np.arange(shape[axis]) - before, length, mode), axis)
    if mode != "constant":
        return a
    padded = np.zeros(shape, a.dtype)
    place(padded, a, corner)
    if constant_values is not None:
        for axis, length in enumerate(a.shape):
            before, after = _before_and_after(constant_values, axis, a.ndim)
            padded[along(axis, slice(corner[axis]))] = before
            padded[along(axis, slice(corner[axis] + length, None))] = after
    return padded
