# mypy: ignore-errors
"""SciPy's layer over array libraries, for when its own source is traced. The library is always NumPy."""

import numpy as np

from satgrad.frontend.libraries.numpy_intrinsics import require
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


# SciPy gathers the elements for each formula, to avoid warnings. Kernels give none, and an elementwise choice fuses.


@replaces("apply_where")
def apply_where(cond, args, f1, f2=None, /, *, fill_value=None, xp=None):
    require((f2 is None) != (fill_value is None), TypeError, "Exactly one of `fill_value` or `f2` must be given.")
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else (args,)))
    return np.where(cond, f1(*arrays), fill_value if f2 is None else f2(*arrays))


@replaces("_lazywhere")
def lazy_where(cond, arrays, f, fillvalue=None, f2=None):
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)


@replaces("_lazyselect")
def lazy_select(condlist, choicelist, arrays, default=0):
    """Where several conditions hold, the last one counts."""
    arrays = np.broadcast_arrays(*arrays)
    chosen = np.full(np.shape(arrays[0]), default, float)
    for function, condition in zip(choicelist, condlist):  # noqa: B905
        chosen = np.where(condition, function(*arrays), chosen)
    return chosen
