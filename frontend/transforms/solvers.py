"""Calls of `implicit` solvers, whose solution is differentiated by the implicit function theorem, not step by step.

The solver is compiled if it can be, and otherwise runs in Python. Its solution then goes through a function of
`api/roots.py`, whose custom derivative solves with the residual's Jacobian.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from satgrad.frontend.boundary.inputs import ARRAY
from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Bound, Native, Scalar, Static, Text, Value, node_of, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.frontend.datamodel import containers
from satgrad.frontend.externs.calling import call_python, kind_of
from satgrad.frontend.externs.sites import Request
from satgrad.frontend.python.signatures import Key, call_with, name_of, unkeyed
from satgrad.frontend.python.summaries import Call
from satgrad.frontend.transforms import conventions
from satgrad.frontend.transforms.python_derivatives import compiled_or_not
from satgrad.terms.addresses import python_function_at
from satgrad.terms.support.errors import Fault, UnsupportedError
from satgrad.terms.support.registry import DEFINITIONS, Transformation
from satgrad.terms.types import REAL


def _require_convergence(tracer: Tracer, call: Static, has_converged: Value) -> Value:
    message = f"{call.obj}: the solver has not converged, so its derivative would be wrong"
    remedy = "tighten its tolerance, or let it take more steps"
    tracer.check(node_of(has_converged), Fault(ArithmeticError, ((f"{message}; {remedy}",),), call.obj), ())
    return NONE


_CHECK = Native("require convergence", _require_convergence)


def implicit(tracer: Tracer, solver: Value, _: Transformation, arguments: dict[Key, Value], *others: Value) -> Value:
    (residual, like, address), position = others, tracer.build.position
    positional, keywords = unkeyed(arguments)
    args = tuple_of(positional)

    def in_python(why: UnsupportedError) -> Value:
        if address == NONE and like != NONE:
            raise why
        rank = 1 if like != NONE else _rank(tracer, residual, arguments)
        wanted = f"an array with {rank} axes" if rank else "a number"
        message = f"the residual suggests that the solver gives {wanted}; say what it gives, with `like=`"
        result = (ARRAY, np.dtype(float), rank, True) if rank else np.float64
        request = Request(f"`{name_of(solver)}`", why, is_pure=True, expected=(result, lambda: TypeError(message)))
        callee = solver if address == NONE else Text(python_function_at, (address,))
        x = call_python(tracer, request, callee, positional, keywords)
        return x if like == NONE else conventions.unravel(tracer, like, x)

    key = kind_of(solver), *map(kind_of, arguments.values())
    x = compiled_or_not(tracer, key, lambda: call_with(tracer, solver, arguments).settled(tracer), in_python)
    before: Sequence[Value] = ()
    if isinstance(residual, Bound):  # What it was given beforehand may have a derivative too.
        before, preset = residual.arguments()
        residual, keywords = residual.parts[0], preset | keywords
    check = Bound((), (Static(_CHECK), Static(position)))
    as_root = tracer.lookup(DEFINITIONS, "implicit")
    return tracer.call(as_root, x, residual, tuple_of(before), args, containers.new_dict(tracer, keywords), check)


def _rank(tracer: Tracer, residual: Value, arguments: dict[Key, Value]) -> int:
    """The rank of the solution, guessed from what the residual gives for a number."""

    def body(tracer: Tracer, values: Sequence[Value]) -> Value:
        at_number = Bound((), (values[0], Scalar(tracer.build.zero(REAL), python=False)))
        return call_with(tracer, at_number, dict(zip(arguments, values[1:], strict=True))).settled(tracer)

    call, position = Call(tracer, [residual, *arguments.values()]), tracer.build.position
    with contextlib.suppress(UnsupportedError, Unreachable), tracer.context.strictly():
        summary = call.summary(("rank", tuple(arguments)), name_of(residual), body)
        if summary.returns:
            result = call.run(summary, call.arguments(summary.ambients, False), is_shape_only=True)
            return len(result.shape) if isinstance(result, Array) else 0 if isinstance(result, Scalar) else 1
    tracer.build.position = position
    return 1
