# mypy: ignore-errors
"""`np.vectorize`, whether it is called inside compiled code or before."""

import math

import numpy as np

from satgrad.frontend.library import defines
from satgrad.frontend.numba_idioms import vectorized


def call_vectorized(function, otypes, /, *args):
    """What an instance of `np.vectorize` does. Its function is given Python's numbers."""
    if otypes is None and not math.prod(np.broadcast_shapes(*[np.shape(arg) for arg in args])):
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    results = vectorized(lambda *numbers: function(*[x.item() for x in numbers]), "", *args)
    return results if otypes is None else results.astype(otypes[0])


@defines(np.vectorize)
def vectorize(pyfunc, otypes=None):
    return lambda *args: call_vectorized(pyfunc, otypes, *args)
