"""Programs that go on to compute with their derivatives, such as an optimiser's loop or a `vmap` of a gradient.

Note [Delegation]. A probe can correct a derivative that is a program's result, but not one on which the rest of the
program has already acted. So when such a *compound* program meets a tie, it is run again from the start by a kernel
that hands each outermost derivative to Python. There the derivative is a program of its own, and is checked as usual.

It does so through an extern for each derivative, which `driver/ties/delegation.py` answers.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from satgrad.passes.inline import calls_in, inline_calls
from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Derivative, Extern, callee_of, leaf_types, origin
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import Copier, live_nodes, prerequisites, reached
from satgrad.terms.types import EFFECT, Path, Product, is_real

_COPYING = ("tuple", "field", "load", "store", "carry", "out", "single")


def _derived(root: Function) -> set[Node]:
    """The terms of a traced program that may be computed from a derivative."""
    nodes, users = live_nodes(root.result), defaultdict[Node, list[Node]](list)
    for node in nodes:
        for source in prerequisites(node):
            users[source] += [node] * (source.type is not EFFECT and node.op != "dim")
        users[node] += [node.slot.carry] if node.op == "out" else []
    holds_derivative = functools.cache(derivative_calls)
    inner = (node for node in nodes if node.op == "call" and holds_derivative(origin(callee_of(node))))
    fields = (n for n in nodes if n.op == "field" and n.index == 2 and isinstance(n.args[0].data, Derivative))
    return reached([*inner, *fields], users)


def derived_results(root: Function) -> list[int]:
    """The places, among the leaves of a traced program's result, of those that a probe may correct."""
    derived = functools.cache(_derived)

    def is_derived(function: Function, node: Node, path: Path) -> bool:
        """Whether a leaf comes from a derivative. Calls are searched, as they may also give plain values."""
        if node.op == "tuple" and path:
            return is_derived(function, node.args[path[0]], path[1:])
        if node.op == "field":
            return is_derived(function, node.args[0], (node.index, *path)) and node in derived(function)
        if node.op == "call" and path[:1] == (1,) and derived(function).isdisjoint(node.args):
            inner = origin(callee_of(node))
            if not inner.is_recursive:
                return is_derived(inner, inner.result, path)
        return node.op == "call" or node in derived(function)

    results = enumerate(root.result.args[1].args)
    return [place for place, leaf in results if is_real(leaf.type) and is_derived(root, leaf, ())]


def derivative_calls(root: Function) -> list[Node]:
    """A call of each derivative in a traced program, always in the same order."""
    calls = (call for calls in CallGraph(root).calls.values() for call in calls if isinstance(call.data, Derivative))
    return list({call.data: call for call in calls}.values())


def is_compound(root: Function, primitives: Primitives) -> bool:
    """Whether a traced program takes a derivative in a loop, or does more with one than give it back."""
    large = CallGraph(root).too_large_to_inline()

    @functools.cache
    def inlined(function: Function) -> Function:
        def body_of(call: Node) -> Function | None:
            if not isinstance(callee := callee_of(call), Function) or callee.is_recursive or callee in large:
                return None
            return inlined(callee) if derivative_calls(callee) else None

        return inline_calls(function, primitives, body_of)

    if len(root.result.args) > 2:  # A linear map is one derivative.
        return False
    derived = _derived(flat := inlined(root))
    calls = [call for call in calls_in(flat) if isinstance(call.data, Derivative)]
    is_computed = any(node.op not in _COPYING for node in derived.difference(calls))
    return is_computed or any(call.scope.loop_depth or derived.intersection(call.args) for call in calls)


def standing_alone(call: Node, primitives: Primitives) -> Function:
    """A call of a derivative as a traced program. It takes and gives the call's leaves, but for the effects."""
    build, given = Builder(primitives), Product(tuple(arg.type for arg in call.args))
    types = [type for type in leaf_types([given]) if type is not EFFECT]
    parameters = (build.parameter(Place(index), type) for index, type in enumerate(types))
    leaves = [build.constant(None) if type is EFFECT else next(parameters) for type in leaf_types([given])]
    effect, *results = build.leaves(build.node("call", build.grouped(iter(leaves), given).args, call.type, call.data))
    return Function(origin(callee_of(call)).name, tuple(types), build.pack([effect, build.pack(results)]))


def extern_for(call: Node, number: int, build: Builder) -> Extern:
    """The extern that stands for the derivative that a call takes."""
    operands = (type for type in leaf_types([arg.type for arg in call.args]) if type is not EFFECT)
    return build.extern(number, operands, leaf_types([call.type])[1:])


def delegated(call: Node, number: int, primitives: Primitives) -> Function:
    """A body for the derivative that a call takes, which asks Python for its results."""
    build, types = Builder(primitives), leaf_types([arg.type for arg in call.args])
    parameters, address = build.parameters(types), build("integer", build("setting", 0))
    given = (
        parameters[types.index(EFFECT)],
        address,
        build.constant(0),
        *(x for x in parameters if x.type is not EFFECT),
    )
    return Function(origin(callee_of(call)).name, types, build.call(extern_for(call, number, build), given))


class _Stopper(Copier):
    def __init__(self, build: Builder, counters: Sequence[int], fault: int) -> None:
        super().__init__(build)
        self.counters, self.fault = counters, fault

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "note" and args[1].data in self.counters:
            return self.build("require", args[0], self.build("negate", args[2]), self.fault)
        return super().visit(node, args)


def stopping_at(function: Function, counters: Sequence[int], fault: int, primitives: Primitives) -> Function:
    """Make a function fail at its first tie, so that it cannot print a derivative that has not been checked."""
    return _Stopper(Builder(primitives), counters, fault).function(function)
