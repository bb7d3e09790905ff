"""The intrinsics through which the prelude refuses a program, at compile time or at run time.

Note [Squeezed results]. SciPy gives a number where a result would have one element, so a length decides a rank. Each
rank gets a path of its own. If the rest of the program cannot be traced with both, as when a Jacobian needs one
structure, it is traced again for the array alone, and the length of one is refused at run time.
"""

from __future__ import annotations

from satgrad.frontend.core import scalars
from satgrad.frontend.core.known import known_integer
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Foreign, Scalar, Static, Tuple, Value


@intrinsic
def refuse(tracer: Tracer, cause: Static, remedy: Static) -> Value:
    raise tracer.refuse(cause.obj, remedy.obj)


@intrinsic
def refuse_unless(tracer: Tracer, condition: Value, cause: Static, remedy: Static) -> Value:
    if not known_integer(tracer, condition, "this option"):
        raise tracer.refuse(cause.obj, remedy.obj)
    return NONE


@intrinsic
def only_numbers(tracer: Tracer, function: Value, held: Value) -> Value:
    """`function(held[0])`. What cannot be compiled stays as it is, to be refused if it is used."""
    assert isinstance(held, Tuple)
    result: Value = held.parts[0] if isinstance(held.parts[0], Foreign) else tracer.call(function, held.parts[0])
    return result


@intrinsic
def refuse_at_run_unless(tracer: Tracer, condition: Scalar, cause: Static, remedy: Static) -> Value:
    tracer.refuse_unless(scalars.truth(tracer, condition), cause.obj, remedy.obj)
    return NONE


@intrinsic
def is_certain(tracer: Tracer, condition: Scalar) -> Value:
    """Whether a condition is known while tracing to be true."""
    truth = scalars.truth(tracer, condition)
    return tracer.scalar(truth.is_constant and bool(truth.value))


@intrinsic
def may_squeeze(tracer: Tracer) -> Value:
    """See Note [Squeezed results]."""
    tracer.observed.has_squeezed = tracer.assumed.squeezes
    return tracer.scalar(tracer.observed.has_squeezed)
