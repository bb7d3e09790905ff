"""Plain products in place of the chain rule's, with a check of the results.

Note [Haste]. The two differ only where zero meets infinity or NaN, and there the plain product is NaN. So if it
passes only through operations that keep a number from being finite, every result is either right or not finite.
A hasty kernel fails when it finds such a result, and the careful one is then run in its place. Neither may have
effects. The same check covers a factor `a / b / b` taken by the reciprocal of b, which at worst is infinite.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.traverse import Copier, earlier_versions, live_nodes, reached, sources
from satgrad.terms.types import Buffer, is_real

_TRANSPARENT = {"add", "sub", "neg", "mul", "chain", "select", "carry", "out", "tuple", "dim"}
_TRANSPARENT |= {"load", "store", "add_at", "add_arrays", "reserve", "transpose", "fitted"}
_SCAN_COST = 1.5  # Of looking through an array, over that of making one product in a loop safe.


def hasty(function: Function, primitives: Primitives, fault: int, may_overflow: bool = False) -> Function:
    """The function itself, if there is too little to gain. With `may_overflow`, every result is checked."""
    build = Builder(primitives)
    result = Copier(build).function(function).result
    nodes, (effect, *parts) = live_nodes(result), result.args
    operands = {node: [source for source in sources(node) if is_real(source.type)] for node in nodes}
    results = [leaf for part in parts for leaf in build.leaves(part) if is_real(leaf.type)]
    # A tape is longer than what was written on it.
    watched = [leaf for leaf in results if [*earlier_versions(leaf)][-1].op == "tape"]
    watched += (x for node in nodes if node.op not in _TRANSPARENT for x in operands[node] if not _is_dividend(x, node))
    exact = reached(watched, operands)
    products = [node for node in nodes if node.op == "chain" and node not in exact]

    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in operands[node] if node.op != "dim" else ():
            users[source].append(node)
    factors = {x for product in products for x in product.args if x not in exact}
    quotients = [x for x in nodes if x in factors and _is_over_square(x) and all(y.op == "chain" for y in users[x])]
    affected = reached(products, users)
    suspects = [leaf for leaf in dict.fromkeys(results) if may_overflow or leaf in affected]
    gain = sum(10 ** (node.scope.loop_depth - 1) for node in products if node.scope.loop_depth)
    cost = _SCAN_COST * sum(10 ** (leaf.type.rank - 1) for leaf in suspects if isinstance(leaf.type, Buffer))
    if (gain <= cost and not may_overflow) or any(node.op in ("perform", "foreign") for node in nodes):
        return function
    for product in products:
        product.op = "mul"
    for quotient, (dividend, divisor) in [(x, x.args[0].args) for x in quotients]:
        reciprocal = build("div", 1.0, divisor)
        quotient.op, quotient.args = "mul", (build("mul", dividend, reciprocal), reciprocal)
    build.position = None  # No line of the program asks for these loops.
    for suspect in suspects:
        effect = build("require", effect, _is_finite(suspect, build), fault)
    return Function(function.name, function.parameters, build.pack([effect, *parts]))


def _is_over_square(node: Node) -> bool:
    return node.op == "div" and node.args[0].op == "div" and node.args[0].args[1] is node.args[1]


def _is_dividend(operand: Node, node: Node) -> bool:
    return node.op == "div" and operand is not node.args[1]


def _is_finite(result: Node, build: Builder) -> Node:
    if not isinstance(result.type, Buffer):
        return build("lt", build("abs", result), math.inf)

    def look(so_far: Node, index: Sequence[Node]) -> Node:
        return build("both", so_far, _is_finite(build("load", result, *index), build))

    return over_elements(build, TOP, build.shape(result), build.constant(True), look)
