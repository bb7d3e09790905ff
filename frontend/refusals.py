"""How the prelude refuses."""

from __future__ import annotations

from satgrad.frontend import scalars
from satgrad.frontend.known import known_integer
from satgrad.frontend.library import intrinsic
from satgrad.frontend.machine import Machine
from satgrad.frontend.values import NONE, Scalar, Static, Value


@intrinsic
def refuse(m: Machine, cause: Static, remedy: Static) -> Value:
    raise m.refuse(cause.obj, remedy.obj)


@intrinsic
def refuse_unless(m: Machine, condition: Value, cause: Static, remedy: Static) -> Value:
    if not known_integer(m, condition, "this option"):
        raise m.refuse(cause.obj, remedy.obj)
    return NONE


@intrinsic
def refuse_at_run_unless(m: Machine, condition: Scalar, cause: Static, remedy: Static) -> Value:
    m.refuse_unless(scalars.truth(m, condition), cause.obj, remedy.obj)
    return NONE
