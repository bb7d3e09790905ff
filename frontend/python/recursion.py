"""Tracing a callee that may call itself.

A recursive call needs the summary of a function that is still being traced. So the function is first assumed never
to return. Each pass then gives a summary that becomes the next pass's assumption, until two agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from satgrad.frontend.core.faults import Unreachable
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Cell
from satgrad.terms.support.errors import LimitError
from satgrad.terms.support.limits import NESTING
from satgrad.terms.types import INT

DEPTH = Cell(INT, "depth", ambient=True, stamp=-1)  # How many recursive calls are open at run time.
DEEPEST_RECURSION = 3000  # A kernel's frames live on the C stack.
_MOST_PASSES = 12
_SAME_TYPES = "keep the types of a recursion's arguments and result the same"


class Traced(Protocol):
    def agrees_with(self, other: Self) -> bool: ...

    def complete(self, final: Self) -> None:
        """Take the body of the last pass, since the calls in that body name this object."""


T = TypeVar("T", bound=Traced)


@dataclass
class Assumption(Generic[T]):
    about: T | None = None  # At first, that the callee never returns.
    is_used: bool = False


def traced_once(tracer: Tracer, key: object, name: str, attempt: Callable[[Assumption[T]], T]) -> T:
    """The cached summary for a key. It is made by `attempt` if need be, or is the assumed one in a recursive call."""
    context, position = tracer.context, tracer.build.position
    if key in context.calls.stack:
        assumption: Assumption[T] = context.calls.stack[key]
        assumption.is_used = True
        if assumption.about is None:
            raise Unreachable
        return assumption.about
    if key not in context.calls.summaries:
        cause = f"calls are nested too deeply, or `{name}` takes new types at every level"
        NESTING.check(len(context.calls.stack) + 1, cause, _SAME_TYPES, position)
        assumption = context.calls.stack[key] = Assumption()
        known = len(context.calls.summaries)
        try:
            if result := _fixed_point(tracer, assumption, attempt):
                context.calls.summaries[key] = result
        except BaseException:
            while assumption.is_used and len(context.calls.summaries) > known:  # These may rest on it.
                context.calls.summaries.popitem()
            raise
        finally:
            del context.calls.stack[key]
            tracer.build.position = position
    if key not in context.calls.summaries:
        raise LimitError(f"`{name}` gives new types at every level", _SAME_TYPES, position)
    found: T = context.calls.summaries[key]
    return found


def _fixed_point(tracer: Tracer, assumption: Assumption[T], attempt: Callable[[Assumption[T]], T]) -> T | None:
    summaries = tracer.context.calls.summaries
    for _ in range(_MOST_PASSES):
        known, assumption.is_used = len(summaries), False
        result = attempt(assumption)
        if not assumption.is_used:
            return result
        if assumption.about and assumption.about.agrees_with(result):
            assumption.about.complete(result)
            return assumption.about
        assumption.about = result
        while len(summaries) > known:  # These may rest on the old assumption.
            summaries.popitem()
    return None


def deeper(tracer: Tracer) -> None:
    """Check the depth before a recursive call."""
    is_shallow = tracer.build("lt", tracer.ambient(DEPTH), DEEPEST_RECURSION)
    message = f"maximum recursion depth of {DEEPEST_RECURSION} exceeded in compiled code"
    tracer.require(is_shallow, RecursionError, message)
