"""Making one call of a call and its pullback, when the cotangents are known before the result is.

A pullback runs its function again. In a recursion that would repeat each call once for every level above it.
"""

from __future__ import annotations

import dataclasses

from satgrad.passes.iterations import is_given
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Callee, signature
from satgrad.terms.program import Node
from satgrad.terms.traverse import prerequisites, redirect
from satgrad.terms.types import EFFECT, Product


def join_calls(schedule: Schedule, build: Builder) -> bool:
    """Changes the program in place, and tells whether it did. One join may bar another, so it makes only one."""
    calls = [node for node in schedule.nodes if node.op == "call"]
    by_operands = {_key(call, call.data): call for call in calls}
    for pullback in calls:
        callee = pullback.data
        if not isinstance(callee, CallDerivative) or not callee.reverse or callee.gives_values:
            continue
        call = by_operands.get(_key(pullback, callee.function))
        if call and not _waits_for(pullback, call, schedule):
            _join(call, pullback, schedule, build)
            return True
    return False


def _waits_for(pullback: Node, call: Node, schedule: Schedule) -> bool:
    """A region runs as a whole, so one of its results waits for whatever the others need."""
    seen, pending = set[Node](), [pullback]
    while pending:
        if (node := pending.pop()) not in seen and not is_given(node, call.scope):
            seen.add(node)
            pending += prerequisites(node)
            pending += [slot.out for slot in schedule.slots[node.slot.region]] if node.op == "out" else []
    return call in seen


def _key(call: Node, callee: Callee) -> tuple[object, ...]:
    return callee, call.scope, *(arg for arg in call.args[: len(signature(callee)[0])] if arg.type is not EFFECT)


def _join(call: Node, pullback: Node, schedule: Schedule, build: Builder) -> None:
    callee, build.position = dataclasses.replace(pullback.data, gives_values=True), call.position
    args = *call.args, *pullback.args[len(call.args) :]
    joint = build.node("call", args, Product(signature(callee)[1]), callee, call.scope)
    for old, first in (call, 0), (pullback, len(signature(call.data)[1])):
        for field, _ in schedule.uses[old]:
            assert isinstance(field, Node)
            redirect(field, build.field(joint, first + field.data))
