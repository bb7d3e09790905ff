"""What `debug=True` adds to a traced program.

Note [Finding the first NaN]. An operation on values is checked here, where its line and the conditions under which it
runs are exact. Its derivatives do not exist yet, so its operands and its result go through `nan_watch`. The chain rule
then multiplies each tangent or adjoint that passes by a `nan_alarm`, which `passes/ad/alarms.py` turns into a check.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from satgrad.frontend.core.tracer import Machine
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Fault
from satgrad.terms.types import REAL


def watched(m: Machine, number: Node) -> Node:
    if number.is_constant:
        return number
    message = f"{m.build.position}: a derivative became NaN here"
    fault = m.context.fault_number(Fault(FloatingPointError, ((message,),), m.build.position))
    return m.build("nan_watch", number, float(fault))


def require_no_new_nan(m: Machine, name: str, had_none: Node, has_none: Node, shown: Sequence[Node] = ()) -> None:
    operands = [part for number in shown for part in (", ", number)]
    message = [f"{m.build.position}: `{name}` made a NaN", *([" of ", *operands[1:]] if shown else [])]
    m.limit(m.build("either", has_none, m.build("negate", had_none)), FloatingPointError, *message)


def computed(m: Machine, name: str, operands: Sequence[Node]) -> Node:
    """A primitive of some reals."""
    build = m.build
    if not m.is_watched or build.primitives[name].result is not REAL:
        return build(name, *operands)
    result = build(name, *(watched(m, operand) for operand in operands))
    had_none = functools.reduce(functools.partial(build, "both"), (build("eq", x, x) for x in operands))
    require_no_new_nan(m, name, had_none, build("eq", result, result), operands)
    return watched(m, result)
