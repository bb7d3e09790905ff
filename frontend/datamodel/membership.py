"""How `in`, `index` and the comparison of containers match their items.

Python tests `a is b or a == b`, so a NaN matches itself but not another NaN. Compiled numbers have no identity, so
the cases that depend on it are refused at run time.
"""

from __future__ import annotations

import functools
import operator

from satgrad.frontend.core import flow
from satgrad.frontend.core.library import intrinsic
from satgrad.frontend.core.mixed import classes_of
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Object, Scalar, Static, Value, node_of
from satgrad.frontend.core.views import Array
from satgrad.terms.program import Node
from satgrad.terms.types import REAL

_UNDECIDED = "Python's answer depends on whether two items that are unequal, such as NaNs, are one object"
_REMEDY = "compare the items with `==`, and test for NaN with `math.isnan`"


def _compare(tracer: Tracer, a: Value, b: Value) -> Value:
    def equal() -> Value:
        return Scalar(node_of(tracer.call(Static(bool), tracer.call(Static(operator.eq), a, b))))

    if isinstance(a, Object) and isinstance(b, Object):
        return flow.branch(tracer, node_of(tracer.call(Static(operator.is_), a, b)), lambda: tracer.scalar(True), equal)
    if isinstance(a, Array) and a.is_whole and a == b:
        return tracer.scalar(True)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        refuse_two_nans(tracer, a, b)
        return equal()
    result = equal()
    if a == b:  # Other values have no identity in compiled code.
        tracer.refuse_unless(node_of(result), _UNDECIDED, _REMEDY)
    return result


def refuse_two_nans(tracer: Tracer, a: Scalar, b: Scalar) -> None:
    build = tracer.build
    if any(cls.type is REAL and cls in classes_of(b) for cls in classes_of(a)):
        tracer.refuse_unless(build("either", *(build("eq", x.node, x.node) for x in (a, b))), _UNDECIDED, _REMEDY)


def same_or_equal(tracer: Tracer, a: Value, b: Value) -> Node:
    return node_of(flow.each(tracer, functools.partial(_compare, tracer), a, b))


@intrinsic
def is_match(tracer: Tracer, a: Value, b: Value) -> Value:
    """`a is b or a == b`, for the prelude."""
    return Scalar(same_or_equal(tracer, a, b))
