# mypy: ignore-errors
"""SciPy's layer over array libraries, for when its own source is traced. The library is always NumPy."""

import numpy as np

from satgrad.frontend.core.refusals import refuse
from satgrad.frontend.libraries.numpy_intrinsics import known, refuse_if, require
from satgrad.frontend.libraries.sources import replaces


@replaces("array_namespace")
def array_namespace(*arrays, **options):
    return np


@replaces("is_numpy_namespace")
def is_numpy(xp):
    return True


_OTHERS = "cupy", "torch", "jax", "dask", "ndonnx", "pydata_sparse", "array_api_strict"


@replaces("is_marray", "is_lazy_array", *(f"is_{name}_{kind}" for name in _OTHERS for kind in ("namespace", "array")))
def is_other(x):
    return False


@replaces("device", "xp_device", "xp_result_device")
def device(*arrays):
    return "cpu"


@replaces("size")
def size(x):
    return x.size


@replaces("eager_shape")
def shape(x, /, axis=None):
    return x.shape if axis is None else tuple([x.shape[k] for k in ((axis,) if isinstance(axis, int) else axis)])


@replaces("_asarray")
def as_array(array, dtype=None, order=None, copy=None, *, xp=None, check_finite=False, subok=False):
    array = (np.array if copy is True else np.asarray)(array, dtype, order=order)
    return np.asarray_chkfinite(array) if check_finite else array


@replaces("_asarray_validated")
def validated(a, check_finite=True, sparse_ok=False, objects_ok=False, mask_ok=False, as_inexact=False):
    a = np.asarray_chkfinite(a) if check_finite else np.asarray(a)
    return np.asarray(a, float) if as_inexact and a.dtype.kind != "f" else a


@replaces("xp_result_type")
def result_type(*args, force_floating=False, xp):
    given = [np.asarray(x) if np.iterable(x) else x for x in args if x is not None]
    return np.result_type(*given, 1.0) if force_floating else np.result_type(*given)


@replaces("xp_promote")
def promote(*args, broadcast=False, force_floating=False, xp):
    if not args:
        return args
    dtype = result_type(*args, force_floating=force_floating, xp=xp)
    arrays = [None if x is None else np.asarray(x, dtype) for x in args]
    if broadcast and len(args) > 1:
        shape = np.broadcast_shapes(*[x.shape for x in arrays if x is not None])
        arrays = [None if x is None else np.broadcast_to(x, shape) for x in arrays]
    return arrays[0] if len(args) == 1 else tuple(arrays)


class _At:
    """Updates that are made in place, unless a copy is asked for."""

    def __init__(self, x, index):
        self.x, self.index = x, index

    def __getitem__(self, index):
        return _At(self.x, index)

    def _updated(self, y, copy, combine=None):
        x, index = self.x, self.index
        if np.ndim(x) == 0:
            is_chosen = True if index is ... or isinstance(index, tuple) else index
            return np.where(is_chosen, y if combine is None else combine(x, y), x).astype(x.dtype)
        target = x.copy() if copy else x
        target[index] = y if combine is None else combine(target[index], y)
        return target

    def set(self, y, /, copy=None, xp=None):
        return self._updated(y, copy)

    def add(self, y, /, copy=None, xp=None):
        return self._updated(y, copy, np.add)

    def subtract(self, y, /, copy=None, xp=None):
        return self._updated(y, copy, np.subtract)

    def multiply(self, y, /, copy=None, xp=None):
        return self._updated(y, copy, np.multiply)

    def divide(self, y, /, copy=None, xp=None):
        return self._updated(y, copy, np.divide)

    def __getattr__(self, name):
        refuse("this update of SciPy's `at` cannot be compiled", "write out the formula")


@replaces("at")
def at(x, idx=None, /):
    return _At(x, idx)


@replaces("axis_nan_policy_wrapper")
def statistic(function, names, /, *args, _no_deco=False, **keywords):
    """A function of `scipy.stats` without the decorator that deals with NaNs, tiny samples and several axes.

    `names` are those of its own parameters.
    """
    if not _no_deco:
        if "nan_policy" not in names:
            keywords.pop("nan_policy", None)
        if "keepdims" not in names and not known(keywords.get("keepdims", False), "`keepdims`"):
            keywords.pop("keepdims", None)
        is_plain = all(name in names or name not in keywords for name in ("axis", "keepdims"))
        refuse_if(not is_plain, "this option of a statistic cannot be compiled", "leave it out")
        for given in (*args, *keywords.values()):
            if isinstance(given, (np.ndarray, list, tuple)):
                sample = np.asarray(given)
                refuse_if(sample.ndim > 1 and "axis" not in names, "a statistic is given a matrix", "pass each row")
                is_special = min(sample.shape) < 2 or np.any(np.isnan(sample))
                refuse_if(is_special, "a sample has a NaN, or fewer than two values", "deal with that case first")
    return function(*args, **keywords)


# SciPy gathers the elements for each formula, to avoid warnings. Kernels give none, and an elementwise choice fuses.


def _applied(formula, arrays):
    """What SciPy gathers has an axis even if the operands have none, and a formula may rely on that."""
    if not arrays or np.ndim(arrays[0]):
        return formula(*arrays)
    return np.ravel(formula(*[np.ravel(x) for x in arrays]))[0]


@replaces("apply_where")
def apply_where(cond, args, f1, f2=None, /, *, fill_value=None, kwargs=None, xp=None):
    refuse_if(bool(kwargs), "`apply_where` with `kwargs` cannot be compiled", "use `np.where`")
    require((f2 is None) != (fill_value is None), TypeError, "Exactly one of `fill_value` or `f2` must be given.")
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))
    return np.where(cond, _applied(f1, arrays), fill_value if f2 is None else _applied(f2, arrays))


@replaces("_lazywhere")
def lazy_where(cond, arrays, f, fillvalue=None, f2=None):
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)


@replaces("_lazyselect")
def lazy_select(condlist, choicelist, arrays, default=0):
    """Where several conditions hold, the last one counts."""
    arrays = np.broadcast_arrays(*arrays)
    chosen = np.full_like(arrays[0], default, np.result_type(*arrays, 1.0))
    for function, condition in zip(choicelist, condlist):  # noqa: B905
        chosen = np.where(condition, _applied(function, arrays), chosen)
    return chosen
