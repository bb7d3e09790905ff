"""The intrinsics behind Python's `sum` and `math.fsum`.

Both keep track of what rounding loses, and add it back at the end (`sum` only since Python 3.12). Compiled code does
the same so that it gets the same value.
"""

from __future__ import annotations

import operator
import sys

from satgrad.frontend.core import flow, mixed, scalars
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Scalar, Static, Value, tuple_of
from satgrad.terms.types import REAL

IS_COMPENSATED = sys.version_info >= (3, 12)  # Whether this Python's `sum` compensates.
_COMPENSATES_INTS = sys.version_info >= (3, 14)  # Whether it also does so when it adds an int to a float.


def _rounding_error(tracer: Tracer, a: Scalar, b: Scalar) -> Scalar:
    return Scalar(tracer.build("sum_error", scalars.real(tracer, a), scalars.real(tracer, b)))


rounding_error = intrinsic(_rounding_error)


@intrinsic
def add_item(tracer: Tracer, total: Value, lost: Scalar, item: Value) -> Value:
    """One step of `sum`: the new total, and all that has been lost. Only Python's own numbers are compensated."""
    result = tracer.call(Static(operator.add), total, item).settled(tracer)
    numbers = [x for x in (total, item) if isinstance(x, Scalar) and x.python]
    are_floats = [x.node.type is REAL for x in numbers]
    if IS_COMPENSATED and len(numbers) == 2 and are_floats[0] and (are_floats[1] or _COMPENSATES_INTS):
        lost = Scalar(tracer.build("add", lost.node, _rounding_error(tracer, *numbers).node))
    return tuple_of([result, lost])


@intrinsic
def with_lost(tracer: Tracer, total: Value, lost: Scalar) -> Value:
    """The result of `sum`. What was lost is NaN if the total is not finite."""
    build = tracer.build
    if lost.node is build.constant(0.0):
        return total

    def corrected(total: Value) -> Value:
        if not isinstance(total, Scalar) or total.node.type is not REAL:
            return total
        is_needed = build("both", build("ne", lost.node, 0.0), build("isfinite", lost.node))
        return mixed.with_equal_term(total, build("add", total.node, build("select", is_needed, lost.node, -0.0)))

    return flow.each(tracer, corrected, total)
