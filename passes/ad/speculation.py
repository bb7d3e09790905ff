"""Speculation: a quicker kernel that is right whenever its results are finite, and that checks that they are.

Note [Speculation]. The chain rule's product is zero if either factor is, which costs two comparisons. A plain product
differs from it only where zero meets infinity or NaN, and there the plain product is NaN. If that passes only through
operations that keep a number from being finite, every result is either right or not finite. A *speculative* kernel
fails when it finds such a result, and the *safe* kernel is then run in its place. So the function must have no effects.

    for i: g[i] += chain(s[i], w)     ->     for i: g[i] += s[i] * w
                                             require that every g[i] is finite

`rules/identities/speculation.rules` has the quicker forms, and says which arithmetic passes on a number that is not
finite. This pass finds the terms that may take those forms, weighs the gain against the cost of the check, and adds
the check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.costs import SCAN_COST, frequency
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.traverse import (
    Copier,
    earlier_versions,
    has_effects,
    live_nodes,
    reached,
    redirect,
    sources,
    users_of,
)
from satgrad.terms.types import Buffer, is_real

# These only hold, move or pick numbers, or add them element by element. Each ignores a number or passes it on.
_BOOKKEEPING = {"select", "carry", "out", "tuple", "dim", "reserve", "transpose", "stacked_transpose", "fitted"}
_BOOKKEEPING |= {"load", "store", "add_at", "add_arrays", "reshape"}

Speculations = Callable[[frozenset[Formula]], Mapping[Formula, Formula]]  # The rules' quicker form for some formulas.
PassedOn = Callable[[], Collection[tuple[str, int]]]  # Which primitives pass on which operands, by the rules.


def speculative(
    function: Function,
    primitives: Primitives,
    ask: Speculations,
    passed_on: PassedOn,
    fault: int,
    may_overflow: bool = False,
) -> Function:
    """The speculative form, or the function itself if there is too little to gain. A failed check raises `fault`.

    With `may_overflow`, every result is checked.
    """
    build = Builder(primitives)
    result = Copier(build).function(function).result
    nodes, (effect, *parts) = live_nodes(result), result.args
    if not may_overflow and not any(node.op == "chain" and node.scope.loop_depth for node in nodes):
        return function
    operands = {node: [source for source in sources(node) if is_real(source.type)] for node in nodes}
    results = [leaf for part in parts for leaf in build.leaves(part) if is_real(leaf.type)]
    # A tape cannot be checked, since it is longer than what was written on it.
    unchecked = [leaf for leaf in results if [*earlier_versions(leaf)][-1].op == "tape"]
    unchecked += _hidden_operands(nodes, passed_on())
    must_stay_safe = reached(unchecked, operands)
    products = [node for node in nodes if node.op == "chain" and node not in must_stay_safe]

    users = users_of((node for node in nodes if node.op != "dim"), operands.__getitem__)
    affected = reached(products, users)
    suspects = [leaf for leaf in dict.fromkeys(results) if may_overflow or leaf in affected]
    gain = sum(frequency(node.scope.loop_depth) for node in products if node.scope.loop_depth)
    cost = SCAN_COST * sum(frequency(leaf.type.rank) for leaf in suspects if isinstance(leaf.type, Buffer))
    if (gain <= cost and not may_overflow) or has_effects(nodes):
        return function
    # A factor that anything else uses may be one of the program's own values, which must not change.
    factors = [
        x for y in products for x in y.args if x not in must_stay_safe and all(user.op == "chain" for user in users[x])
    ]
    if not _rewrite([*products, *factors], ask, build) and not may_overflow:
        return function
    build.position = None  # No line of the program asks for these loops.
    for suspect in suspects:
        effect = build("require", effect, _is_finite(suspect, build), fault)
    checked = Function(function.name, function.parameters, build.pack([effect, *parts]))
    return Copier(Builder(primitives)).function(checked)


def _rewrite(nodes: Sequence[Node], ask: Speculations, build: Builder) -> bool:
    """Put in place of each term the quicker form that the rules give it. False if they give none."""
    variables: dict[Node, dict[Node, str]] = {node: {} for node in nodes}
    formulas = {node: _formula(node, names, build.primitives) for node, names in variables.items()}
    quicker = ask(frozenset(formulas.values()))
    for node, formula in formulas.items():
        if formula in quicker:
            build.position = node.position
            quick = build.formula(quicker[formula], {name: x for x, name in variables[node].items()})
            if node not in live_nodes(quick, known=variables[node]):  # A user's rule may define a term by itself.
                redirect(node, quick)
    return bool(quicker)


def _formula(node: Node, names: dict[Node, str], primitives: Primitives) -> Formula:
    """The top two levels of a term. The terms below them become variables, which are entered in `names`."""
    below = {x for operand in node.args if operand.op in primitives for x in operand.args}

    def formula(term: Node) -> Formula:
        if term.op in primitives and term not in below:
            return Applied(term.op, tuple(map(formula, term.args)))
        return names.setdefault(term, f"x{len(names)}")

    return formula(node)


def _hidden_operands(nodes: Sequence[Node], passed_on: Collection[tuple[str, int]]) -> Iterator[Node]:
    """The real operands that could fail to be finite, and make their user's result wrong and yet finite."""
    for node in nodes:
        if node.op not in _BOOKKEEPING and node.op != "chain":  # What `chain` absorbs does not affect its result.
            yield from (x for k, x in enumerate(node.args) if is_real(x.type) and (node.op, k) not in passed_on)


def _is_finite(result: Node, build: Builder) -> Node:
    if not isinstance(result.type, Buffer):
        return build("lt", build("abs", result), math.inf)

    def look(so_far: Node, index: Sequence[Node]) -> Node:
        return build("both", so_far, _is_finite(build("load", result, *index), build))

    return over_elements(build, TOP, build.shape(result), build.constant(True), look)
