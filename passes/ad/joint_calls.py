"""Merging a call with its pullback, when the cotangents are known before the result is.

A pullback runs its function again. In a recursion that would repeat each call once for every level above it.

    y = f(x)
    ...                           =>    y, dx = f_with_pullback(x, dy)
    dx = f_pullback(x, dy)
"""

from __future__ import annotations

import dataclasses

from satgrad.passes.iterations import is_given
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.callees import CallDerivative, Callee, callee_of, signature
from satgrad.terms.program import Node
from satgrad.terms.traverse import prerequisites, reached, redirect
from satgrad.terms.types import EFFECT, Product


def join_calls(schedule: Schedule, build: Builder) -> bool:
    """Join one call with its pullback. One join may rule out another, so any other waits for the next round."""
    calls = [node for node in schedule.nodes if node.op == "call"]
    by_operands = {_key(call, callee_of(call)): call for call in calls}
    for pullback in calls:
        callee = callee_of(pullback)
        if not isinstance(callee, CallDerivative) or not callee.reverse or callee.gives_values:
            continue
        call = by_operands.get(_key(pullback, callee.function))
        if call and not _waits_for(pullback, call, schedule):
            _join(call, pullback, dataclasses.replace(callee, gives_values=True), schedule, build)
            return True
    return False


def _waits_for(pullback: Node, call: Node, schedule: Schedule) -> bool:
    """Whether the pullback needs the call's result. A region runs as a whole, so each result needs all the others."""

    def needs(node: Node) -> list[Node]:
        siblings = [slot.out for slot in schedule.slots[node.slot.region]] if node.op == "out" else []
        return [] if is_given(node, call.scope) else [*prerequisites(node), *siblings]

    return call in reached([pullback], needs)


def _key(call: Node, callee: Callee) -> tuple[object, ...]:
    return callee, call.scope, *(arg for arg in call.args[: len(signature(callee)[0])] if arg.type is not EFFECT)


def _join(call: Node, pullback: Node, callee: CallDerivative, schedule: Schedule, build: Builder) -> None:
    build.position, args = call.position, (*call.args, *pullback.args[len(call.args) :])
    joint = build.node("call", args, Product(signature(callee)[1]), callee, call.scope)
    for old, first in (call, 0), (pullback, len(signature(callee.function)[1])):
        for field in schedule.users(old):
            redirect(field, build.field(joint, first + field.index))
