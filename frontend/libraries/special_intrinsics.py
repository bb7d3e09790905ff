"""The intrinsic through which the prelude applies a primitive of the rule files by name, so that it need not import
SciPy, and the real part of Lambert's W.
"""

from __future__ import annotations

import functools

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import implements, intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Static, Value
from satgrad.terms.hosts import imported
from satgrad.terms.support.scipy_ufuncs import real_lambertw


def on_elements(tracer: Tracer, name: str, *operands: Value) -> Value:
    return arrays.elementwise(tracer, functools.partial(scalars.primitive, tracer, name), *operands)


@intrinsic
def primitive(tracer: Tracer, name: Static, *operands: Value) -> Value:
    return on_elements(tracer, name.obj, *operands)


@implements(real_lambertw)
def _real_lambertw(tracer: Tracer, z: Value, k: Value | None = None) -> Value:
    # The result is a double for any dtype.
    operands = [arrays.cast(tracer, x, np.dtype(float)) for x in (z, k or tracer.scalar(0))]
    name = tracer.context.spelled.get(imported("scipy.special.lambertw"))
    if name and (count := len(tracer.build.primitives[name].parameters)) >= 1 + (k is not None):
        return on_elements(tracer, name, *operands[:count])
    return on_elements(tracer, "lambertw_real", *operands)
