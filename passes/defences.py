"""Making a program safe to run although false rules may have shaped it.

Note [Defensive kernels]. A user's rule may be false, and one false equation can change any term: a loop's count, a
tape's length, an overflow check, or an address. Even a rule on reals can, by way of `integer` or a comparison. So no
check of a rule file can tell which rules are harmless. Instead, under any rules but the built-in ones and new
primitives, a kernel relies on nothing that has passed through the e-graph:

- no index is `trusted`, and `lowering/defensive.py` proves one in range only by arithmetic that cannot overflow;
- no array has a negative length;
- a call goes only to a known address (Note [Addresses]).

A false rule then gives wrong numbers or an exception. `rules/dsl/safety.py` refuses the plainest such rules.
"""

from __future__ import annotations

import functools

from satgrad.terms.addresses import CHECKER
from satgrad.terms.analysis.bounds import Prover
from satgrad.terms.builder import Builder
from satgrad.terms.callees import is_extern
from satgrad.terms.operations import ALLOCATIONS, Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier


def defended(function: Function, primitives: Primitives) -> Function:
    """The function with its lengths clamped and its addresses checked. No rule may run after this."""
    build, prover = Builder(primitives), Prover(may_overflow=True)

    @functools.cache
    def checked(address: Node, count: int) -> Node:
        """It is looked up outside as many loops as it can be."""
        numbers = build("real", address), float(count)
        return build("integer", build("foreign", build.site(address.scope), CHECKER, *numbers))

    def replace(node: Node, args: tuple[Node, ...]) -> Node | None:
        if node.op in ALLOCATIONS:
            return build(node.op, *args[:2], *(n if prover.nonnegative(n) else build("imax", n, 0) for n in args[2:]))
        if node.op == "foreign":
            return build(node.op, args[0], checked(args[1], len(args) - 2), *args[2:])
        if is_extern(node):  # No C function takes so many numbers.
            return build.node("call", (args[0], checked(args[1], -1), *args[2:]), node.type, node.data)
        return None

    return Copier(build, replace=replace).function(function)


def without_trust(function: Function, primitives: Primitives) -> Function:
    """The function with plain indices for its `trusted` ones. This comes last, since loop passes make more."""
    copier = Copier(Builder(primitives), replace=lambda node, args: args[0] if node.op == "trusted" else None)
    return copier.function(function)
