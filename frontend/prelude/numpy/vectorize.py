# mypy: ignore-errors
"""`np.vectorize`, whether it is called inside compiled code or before."""

import math

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.core.refusals import refuse_at_run_unless
from satgrad.frontend.libraries.numba_idioms import vectorized


def call_vectorized(function, otypes, /, *args):
    """What an instance of `np.vectorize` does. Its function is given Python's numbers."""
    if otypes is None and not math.prod(np.broadcast_shapes(*[np.shape(arg) for arg in args])):
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    # NumPy takes the dtype from one more call, on the first elements.
    first = function(*[np.asarray(arg).flat[0] for arg in args]) if otypes is None else None
    results = vectorized(lambda *numbers: function(*[x.item() for x in numbers]), "", *args)
    if otypes is not None:
        return results.astype(otypes[0])
    if isinstance(first, int | np.integer | np.bool_):
        kept = results != 0 if isinstance(first, bool | np.bool_) else np.trunc(results)
        cause = "`np.vectorize` would truncate the results, since the first of them is an integer"
        refuse_at_run_unless(np.all(kept == results), cause, "give it `otypes=[float]`")
    return np.asarray(results, np.result_type(first))


@defines(np.vectorize)
def vectorize(pyfunc, otypes=None):
    return lambda *args: call_vectorized(pyfunc, otypes, *args)
