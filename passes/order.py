"""The passes that reshape a split function's loops without changing what it computes."""

from __future__ import annotations

from collections.abc import Callable

from satgrad.passes.loops.small_arrays import size_placeholders, split_small_arrays
from satgrad.passes.loops.unrolling import unroll
from satgrad.passes.tidy import tidy
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function
from satgrad.terms.traverse import Copier, live_nodes

# A pass changes the program in place, and tells whether it did.
Pass = Callable[[Schedule, Builder], bool]
_MOST_ROUNDS = 8


def short_loops_and_small_arrays(schedule: Schedule, build: Builder) -> bool:
    """Each may uncover work for another."""
    return any(change(schedule, build) for change in (size_placeholders, unroll, split_small_arrays))


def once(change: Pass) -> Pass:
    """For a pass that would find more to do in its own result."""
    turns = iter([change])
    return lambda schedule, build: any(turn(schedule, build) for turn in turns)


def restructure(function: Function, primitives: Primitives, *passes: Pass) -> Function:
    """Run each pass until it has nothing to do. The given function is left as it is."""
    if not any(node.scope.loop_depth or node.op in ("store", "call") for node in live_nodes(function.result)):
        return function
    schedule = None
    for change in passes:
        for _ in range(_MOST_ROUNDS):
            if not schedule:
                function = Copier(build := Builder(primitives)).function(function)
                schedule = Schedule(function.result)
            if not change(schedule, build):
                break
            function, schedule = tidy(Copier(Builder(primitives)).function(function), primitives), None
    return function
