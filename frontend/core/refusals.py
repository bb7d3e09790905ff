"""How the prelude refuses.

Note [Squeezed results]. SciPy gives a number where a result would have one element, so a length decides a rank. Each
rank gets a path of its own. If the rest of the program cannot be traced with both, as when a Jacobian needs one
structure, it is traced again for the array alone, and the length of one is refused at run time.
"""

from __future__ import annotations

from satgrad.frontend.core import scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Machine
from satgrad.frontend.core.values import NONE, Foreign, Scalar, Static, Tuple, Value


@intrinsic
def refuse(m: Machine, cause: Static, remedy: Static) -> Value:
    raise m.refuse(cause.obj, remedy.obj)


@intrinsic
def refuse_unless(m: Machine, condition: Value, cause: Static, remedy: Static) -> Value:
    if not known_integer(m, condition, "this option"):
        raise m.refuse(cause.obj, remedy.obj)
    return NONE


@intrinsic
def only_numbers(m: Machine, function: Value, held: Value) -> Value:
    """`function(held[0])`. What cannot be compiled stays as it is, to be refused if it is used."""
    assert isinstance(held, Tuple)
    result: Value = held.parts[0] if isinstance(held.parts[0], Foreign) else m.call(function, held.parts[0])
    return result


@intrinsic
def refuse_at_run_unless(m: Machine, condition: Scalar, cause: Static, remedy: Static) -> Value:
    m.refuse_unless(scalars.truth(m, condition), cause.obj, remedy.obj)
    return NONE


@intrinsic
def is_certain(m: Machine, condition: Scalar) -> Value:
    """Whether it is known while tracing to hold. A case that decides a rank need then not be refused."""
    truth = scalars.truth(m, condition)
    return m.scalar(truth.is_constant and bool(truth.data))


@intrinsic
def may_squeeze(m: Machine) -> Value:
    """See Note [Squeezed results]."""
    m.context.has_squeezed = m.context.assumed.squeezes
    return m.scalar(m.context.has_squeezed)
