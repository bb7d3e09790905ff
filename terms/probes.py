"""What a probe has that the program itself has not. See Note [Ties].

A probe moves the inputs of each derivative by a step along a heading. It sums the values of the functions that are
differentiated, so that a jump in them can be seen. And it gives up on a loop that the move has made endless.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.call_graph import CallGraph
from satgrad.terms.callees import Derivative, origin
from satgrad.terms.inline import calls_in, inline_calls, leaf_nodes
from satgrad.terms.lanes import shape_of
from satgrad.terms.notes import Counter, Setting, Steps, counters_of
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Kind, Node, Place, Region
from satgrad.terms.tapes import flat_index, over_elements
from satgrad.terms.traverse import Copier, live_nodes, prerequisites, reached, slots_of
from satgrad.terms.types import EFFECT, REAL, Buffer, is_real

_LEAF_STRIDE = 1000.1  # Keeps the scattered numbers of different inputs apart.
_COPYING = ("tuple", "field", "load", "store", "carry", "out", "single")


def _shape(leaf: Node, build: Builder) -> Sequence[Node]:
    return shape_of(build, leaf) if isinstance(leaf.type, Buffer) else ()


def _index(rank: int, shape: Sequence[Node], index: Sequence[Node], build: Builder) -> Node:
    return build("add", build("real", flat_index(build, shape, index)), rank * _LEAF_STRIDE)


class _Mover(Copier):
    def __init__(self, build: Builder, ranks: Mapping[Place, int]) -> None:
        super().__init__(build)
        self.ranks = ranks

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        build, leaf = self.build, super().visit(node, args)
        if node.op != "parameter" or node.data not in self.ranks:
            return leaf
        rank, shape = self.ranks[node.data], _shape(leaf, build)
        size = build("real", functools.reduce(functools.partial(build, "imul"), shape, build.constant(1)))
        step, heading = (build("setting", int(setting)) for setting in (Setting.STEP, Setting.HEADING))

        def moved(x: Node, index: Sequence[Node]) -> Node:
            place = build("add", float(rank), build("div", build("real", flat_index(build, shape, index)), size))
            held = build("stop_gradient", x)
            return build("add", x, build("probe_offset", held, step, heading, _index(rank, shape, index, build), place))

        def write(copy: Node, index: Sequence[Node]) -> Node:
            return build("store", copy, moved(build("load", leaf, *index), index), *index)

        if not shape:
            return moved(leaf, ())
        return over_elements(build, TOP, shape, build("blank", build.site(TOP), 0.0, *shape), write)


def with_inputs_moved(derivative: Function, ranks: Mapping[Place, int], primitives: Primitives) -> Function:
    """No two inputs in a program may have the same rank, or a tie between them would move along with them."""
    return _Mover(Builder(primitives), ranks).function(derivative)


def _note_sum(steps: Steps, leaves: Sequence[Node], counter: Counter, outer: Region = TOP) -> None:
    """Add the finite numbers of some leaves to a counter, with weights that keep them from cancelling."""
    build = steps.build
    for rank, leaf in enumerate(leaves):
        region, index, shape = outer, list[Node](), _shape(leaf, build)
        for length in shape:
            index.append(build.counter(region := region.child(Kind.ASCENDING, length)))
        value = build("load", leaf, *index) if shape else leaf
        weighted = build("mul", build("scatter", _index(rank, shape, index, build)), value)
        steps.note(region, counter, build("select", build("isfinite", value), weighted, 0.0))
        if counter is Counter.CHECKSUM:
            steps.note(region, Counter.UNDEFINED, build("negate", build("isfinite", value)))


def with_checksum(function: Function, primitives: Primitives) -> Function:
    """Only the innermost function has one: the Hessian of `abs(x) + x**2` has a limit, although its gradient jumps."""
    if Counter.CHECKSUM in counters_of(function):
        return function
    _note_sum(steps := Steps(Builder(primitives)), function.result.args[-1].args, Counter.CHECKSUM)
    return steps.added_to(function)


class _Clamper(Copier):
    """An integer that is made from a real may be the length of a loop or of an array."""

    def __init__(self, steps: Steps, fault: int) -> None:
        super().__init__(steps.build)
        self.steps, self.fault = steps, fault
        self.budget = self.build("setting", int(Setting.BUDGET))

    def spend(self, spent: Node, amount: Node) -> Node:
        build = self.build
        is_over = build("both", build("lt", self.budget, spent), build("isfinite", spent))
        self.steps[spent.scope].append(lambda effect: build("require", effect, build("negate", is_over), self.fault))
        self.steps.note(spent.scope, Counter.WORK, build("select", build("isfinite", amount), amount, 0.0))
        return is_over

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "integer" and args[0].type is REAL:
            size = self.build("abs", *args)
            args = (self.build("select", self.spend(size, size), 0.0, *args),)
        return super().visit(node, args)


def with_budget(function: Function, primitives: Primitives, fault: int) -> Function:
    """It fails if a `while` loop makes more iterations than the budget, or a real beyond it becomes an integer."""
    steps = Steps(build := Builder(primitives))
    clamper = _Clamper(steps, fault)
    copy = clamper.function(function)
    for loop in dict.fromkeys(slot.region for slot in slots_of(live_nodes(copy.result))):
        if loop.proceed:
            clamper.spend(build("real", build.counter(loop)), build.constant(1.0))
    return steps.added_to(copy) if steps else function


def _derived(root: Function) -> set[Node]:
    """The terms of a traced program that may be computed from a derivative."""
    calls = CallGraph(root).calls

    @functools.cache
    def holds_derivative(function: Function) -> bool:
        return any(isinstance(call.data, Derivative) for part in CallGraph(function).calls for call in calls[part])

    nodes, users = live_nodes(root.result), defaultdict[Node, list[Node]](list)
    for node in nodes:
        for source in prerequisites(node):
            users[source] += [node] * (source.type is not EFFECT and node.op != "dim")
        users[node] += [node.data.carry] if node.op == "out" else []
    inner = (call for call in calls[root] if holds_derivative(origin(call.data)))
    fields = (n for n in nodes if n.op == "field" and n.data == 2 and isinstance(n.args[0].data, Derivative))
    return reached([*inner, *fields], users)


def derived_results(root: Function) -> list[int]:
    """The places, among the leaves of a traced program's result, of those that a probe may correct."""
    derived = _derived(root)
    return [place for place, leaf in enumerate(root.result.args[1].args) if leaf in derived and is_real(leaf.type)]


def with_slopes_summed(root: Function, primitives: Primitives) -> Function:
    """For a traced program that goes on to compute with its derivatives, a sum of the derivatives themselves.

    Its results cannot tell whether those are right: the square of a slope is the same on both sides of a corner.
    """
    large = CallGraph(root).too_large_to_inline()

    @functools.cache
    def inlined(function: Function) -> Function:
        def body_of(call: Node) -> Function | None:
            is_plain = isinstance(callee := call.data, Function) and not callee.is_recursive and callee not in large
            return inlined(callee) if is_plain else None

        return inline_calls(function, primitives, body_of)

    derived = _derived(flat := inlined(root))
    if all(node.op in _COPYING or isinstance(node.data, Derivative) for node in derived):
        return root
    steps = Steps(build := Builder(primitives))
    for call in (call for call in calls_in(flat) if isinstance(call.data, Derivative)):
        _note_sum(steps, leaf_nodes(build.field(call, 2), build), Counter.SLOPES, call.scope)
    return steps.added_to(flat)
