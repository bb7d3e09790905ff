"""Keeping a gradient's cotangents clear of the subnormal numbers, on which some processors are very slow.

Note [Headroom]. An exponential, such as the weight of a distant component in a mixture, may be subnormal, and so is
then every cotangent that it multiplies. So a hasty kernel starts from a seed that is larger by a power of two, and
divides the gradient by it. That rounds nothing more. If a cotangent overflows, the check of Note [Speculation] finds
it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from satgrad.terms.analysis.call_graph import CallGraph
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Bundle, Derivative, origin
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.traverse import Copier, live_nodes, prerequisites
from satgrad.terms.types import Buffer

_FACTOR = 2.0**128
_SHALLOWEST_NEST = 3  # In fewer loops, a small cotangent meets few products.


def with_scaled_seed(function: Function, primitives: Primitives) -> Function | None:
    """None unless the function is one gradient, which has much more work than entries, and an exponential in a loop."""
    graph = CallGraph(function)
    if len(function.result.args) != 2 or len(graph.calls[function]) != 1:
        return None
    (gradient,) = graph.calls[function]
    if not (isinstance(gradient.data, Derivative) and gradient.data.at_once and gradient.scope is TOP):
        return None
    nodes = {each: live_nodes(each.result) for each in graph.calls}
    # A custom pullback need not be linear, and an effect cannot be repeated.
    is_barred = (isinstance(n.data, Bundle) or n.op in ("perform", "foreign") for each in nodes.values() for n in each)
    if any(is_barred) or any(each.is_recursive for each in nodes) or not _is_only_returned(gradient, function):
        return None

    @functools.cache
    def depth(each: Function, op: str | None) -> float:
        """Of the deepest loop around such an operation, or around any."""
        own = [n.scope.loop_depth for n in nodes[each] if op in (None, n.op)]
        return max([-math.inf, *own, *(c.scope.loop_depth + depth(origin(c.data), op) for c in graph.calls[each])])

    entries = map(gradient.data.function.type_at, gradient.data.active)
    rank = max((type.rank for type in entries if isinstance(type, Buffer)), default=0)
    if depth(function, "exp") < 1 or depth(function, None) < max(_SHALLOWEST_NEST, rank + 1):
        return None
    return _Magnifier(Builder(primitives)).function(function)


def _is_only_returned(call: Node, function: Function) -> bool:
    """So that nothing can hide an overflow from the check of the results."""
    parts = {call}
    for node in live_nodes(function.result):
        if parts.intersection(prerequisites(node)):
            if node.op not in ("field", "tuple"):
                return False
            parts.add(node)
    return True


class _Magnifier(Copier):
    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op != "call":
            return super().visit(node, args)
        build, (*given, seeds) = self.build, args
        call = super().visit(node, (*given, build.pack([build.constant(seed.data * _FACTOR) for seed in seeds.args])))
        gradient = [self._reduced(leaf) for leaf in build.leaves(build.field(call, 2))]
        return build.pack([build.field(call, 0), build.field(call, 1), build.pack(gradient)])

    def _reduced(self, leaf: Node) -> Node:
        build = self.build
        if not isinstance(leaf.type, Buffer):
            return build("mul", leaf, 1 / _FACTOR)

        def reduce(buffer: Node, index: Sequence[Node]) -> Node:
            return build("store", buffer, self._reduced(build("load", buffer, *index)), *index)

        return over_elements(build, TOP, build.shape(leaf), leaf, reduce)
