"""The checks for NaN that `debug=True` adds to operations on single numbers.

Note [Finding the first NaN]. An operation on values is checked here, where its line and the conditions under which it
runs are exact. Its derivatives do not exist yet, so its operands and its result go through `nan_watch`. The chain rule
then multiplies each tangent or adjoint that passes by a `nan_alarm`, which `passes/ad/alarms.py` turns into a check.
"""

from __future__ import annotations

from collections.abc import Sequence

from satgrad.frontend.core.tracer import Tracer
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Fault
from satgrad.terms.types import REAL


def watched(tracer: Tracer, number: Node) -> Node:
    """Mark a number, so that a derivative that becomes NaN here is reported with this line."""
    if number.is_constant:
        return number
    message = f"{tracer.build.position}: a derivative became NaN here"
    fault = tracer.context.fault_number(Fault(FloatingPointError, ((message,),), tracer.build.position))
    return tracer.build("nan_watch", number, float(fault))


def require_no_new_nan(tracer: Tracer, name: str, had_none: Node, has_none: Node, shown: Sequence[Node] = ()) -> None:
    operands = [part for number in shown for part in (", ", number)]
    message = [f"{tracer.build.position}: `{name}` made a NaN", *([" of ", *operands[1:]] if shown else [])]
    tracer.limit(tracer.build("either", has_none, tracer.build("negate", had_none)), FloatingPointError, *message)


def computed(tracer: Tracer, name: str, operands: Sequence[Node]) -> Node:
    """Apply a primitive to some reals. With `debug=True`, it raises if it makes a NaN without being given one."""
    build = tracer.build
    if not tracer.is_watched or build.primitives[name].result is not REAL:
        return build(name, *operands)
    result = build(name, *(watched(tracer, operand) for operand in operands))
    had_none = build.fold("both", (build("eq", x, x) for x in operands))
    require_no_new_nan(tracer, name, had_none, build("eq", result, result), operands)
    return watched(tracer, result)
