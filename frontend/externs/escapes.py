"""Containers that are left to Python from the start, because the program does to them what a kernel cannot.

A set of indices that only the run knows is one, and so is a table that is merged or grouped. The tracer notes where the
container came from, which is the line that made it or the input that it is, and traces the program again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from satgrad.frontend.arrays import arrays
from satgrad.frontend.core import stand_ins
from satgrad.frontend.core.context import Retrace
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Arrival, Foreign, Object, Record, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.externs import variation


def try_to_escape(tracer: Tracer, operands: Sequence[Value], changes_first: bool) -> None:
    """Ask for another trace, if some operands of a refused operation are better left to Python than copied."""
    values, originals = list(arrays.flattened(tracer, operands)), tracer.context.inputs.containers
    has_lost_part = any(isinstance(x, Foreign) for x in values)  # Such as a table's column of text.
    libraries = {entry.module for x in values if (entry := stand_ins.defined_in(objects.class_of(x).__module__))}
    if libraries or has_lost_part:  # A stand-in does not have all that its original has.
        entries = ((x, stand_ins.for_class(type(x))) for x in originals)
        leave_inputs(tracer, (x for x, entry in entries if entry and (has_lost_part or entry.module in libraries)))
    if changes_first and operands and issubclass(objects.class_of(operands[0]), dict | set):
        escape(tracer, operands[0])


def escape(tracer: Tracer, container: Value) -> None:
    """Ask for another trace with a handle in place of a container, unless a derivative may need what it holds."""
    if isinstance(container, Record):
        tracer.context.share_globals()
    if not isinstance(container, Object) or variation.may_vary(tracer, [container]):
        return
    if isinstance(origin := tracer.origin_of(container.cell), Arrival):
        leave_inputs(tracer, [origin.obj])
    elif origin and (origin, container.tag) not in tracer.assumed.escaped:
        tracer.assumed.escaped.add((origin, container.tag))
        raise Retrace


def leave_inputs(tracer: Tracer, originals: Iterable[Any]) -> None:
    left = tracer.assumed.left_inputs
    if new := {id(obj): obj for obj in originals if id(obj) not in left}:
        left |= new
        tracer.assumed.unread = frozenset()  # The containers after these have moved.
        raise Retrace
