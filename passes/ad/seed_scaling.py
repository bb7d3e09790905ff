"""Seed scaling: keeping a gradient's cotangents clear of the subnormal numbers, on which Intel's processors are slow.

A tiny exponential, such as the weight of a distant component of a mixture, makes every cotangent that it multiplies
subnormal. In GradBench's mixture that is one vector in five, and it makes the gradient ten times as slow on those
processors. AMD's lose far less, so the benchmarks show only a small gain there.

    grad(f)(x)      =>      vjp(f, x)(2.0**128) / 2.0**128

Scaling by a power of two is exact, so it adds no rounding error. Only a speculative kernel scales its seed, so that if
a cotangent overflows, the check of Note [Speculation] finds it.
"""

from __future__ import annotations

import functools
import math

from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.analysis.precision import is_marked
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Derivative, callee_of, origin
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Index, Node
from satgrad.terms.traverse import Copier, has_effects, prerequisites, reached, users_of
from satgrad.terms.types import REAL, Buffer

_FACTOR = 2.0**128
_SHALLOWEST_NEST = 3  # In fewer loops, a small cotangent meets few products.


def with_scaled_seed(function: Function, primitives: Primitives) -> Function | None:
    """A copy of the function that scales its gradient's seed up and the result down, or None if that would not pay.

    It pays if the function is one gradient, with much more work than entries, and with an exponential in a loop.
    """
    graph, build = CallGraph(function), Builder(primitives)
    if len(function.result.args) != 2 or len(graph.calls[function]) != 1:
        return None
    (call,) = graph.calls[function]
    if not (isinstance(gradient := callee_of(call), Derivative) and gradient.at_once and call.scope is TOP):
        return None
    users = users_of(graph.nodes[function], prerequisites)
    # Whatever is computed from the gradient could hide an overflow. A custom pullback need not be linear in its seed.
    is_used = any(user.op not in ("field", "tuple") for user in reached(users[call], users))
    is_custom = any(isinstance(node.data, Bundle) for node in graph.all_nodes())
    if any(map(is_marked, graph.all_nodes())):  # The scaled seed would overflow a float32.
        return None
    if is_used or is_custom or has_effects(graph.all_nodes()) or any(each.is_recursive for each in graph.nodes):
        return None

    @functools.cache
    def depth(each: Function, op: str | None) -> float:
        """The depth of the deepest loop around such an operation, or around any."""
        inner = (call.scope.loop_depth + depth(origin(callee_of(call)), op) for call in graph.calls[each])
        return max([-math.inf, *(node.scope.loop_depth for node in graph.nodes[each] if op in (None, node.op)), *inner])

    entries = map(gradient.function.type_at, gradient.active)
    rank = max((type.rank for type in entries if isinstance(type, Buffer)), default=0)
    if depth(function, "exp") < 1 or depth(function, None) < max(_SHALLOWEST_NEST, rank + 1):
        return None
    return Copier(build, replace=functools.partial(_scaled, build)).function(function)


def _scaled(build: Builder, call: Node, args: tuple[Node, ...]) -> Node | None:
    if call.op != "call":
        return None

    def divide(buffer: Node, index: Index) -> Node:
        return build("store", buffer, divided(build("load", buffer, *index)), *index)

    def divided(leaf: Node) -> Node:
        shape = build.shape(leaf)
        return build("mul", leaf, 1 / _FACTOR) if leaf.type is REAL else over_elements(build, TOP, shape, leaf, divide)

    seeds = build.pack([build.constant(seed.value * _FACTOR) for seed in args[-1].args])
    scaled = build.node("call", (*args[:-1], seeds), call.type, call.data)
    gradient = [divided(leaf) for leaf in build.leaves(build.field(scaled, 2))]
    return build.pack([build.field(scaled, 0), build.field(scaled, 1), build.pack(gradient)])
