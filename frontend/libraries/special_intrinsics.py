"""The intrinsic through which the prelude applies a primitive of the rule files by name, so that it need not import
SciPy.
"""

from __future__ import annotations

import functools

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Static, Value


def on_elements(tracer: Tracer, name: str, *operands: Value) -> Value:
    return arrays.elementwise(tracer, functools.partial(scalars.primitive, tracer, name), *operands)


@intrinsic
def primitive(tracer: Tracer, name: Static, *operands: Value) -> Value:
    return on_elements(tracer, name.obj, *operands)
