"""Replacing calls, and primitives that have a definition, by copies of their bodies; and reshaping signatures.

These are the mechanics. `driver/resolve/inlining.py` decides which calls are inlined.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from satgrad.passes.tidy import tidy
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Leaves, callee_of, leaf_places, leaf_types
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import EFFECT, Product, Type


def calls_in(function: Function) -> list[Node]:
    return [node for node in live_nodes(function.result) if node.op == "call"]


def inline_calls(function: Function, primitives: Primitives, body_of: Callable[[Node], Function | None]) -> Function:
    """`body_of` gives the body to put in place of a call, or None to leave it."""
    build, nodes_of = Builder(primitives), functools.cache(live_nodes)

    def regrouped(node: Node, type: Type) -> Node:
        return node if node.type == type else build.grouped(iter(build.leaves(node)), type)

    def inlined(call: Node, args: tuple[Node, ...]) -> Node | None:
        if call.op != "call" or not (body := body_of(call)):
            return None
        given = regrouped(build.pack(args), Product(body.parameters)).args

        def argument(node: Node, _: object) -> Node | None:
            return build.field(given[node.place.parameter], *node.place.path) if node.op == "parameter" else None

        copier = Copier(build, build.pack(args).scope, argument)
        return regrouped(copier.copy(nodes_of(body.result), body.result), call.type)

    return Copier(build, replace=inlined).function(function)


def unordered(function: Function, primitives: Primitives, callees: Collection[Function]) -> Function:
    """Take calls that cannot fail out of the order of effects, so that one whose result is dead is dropped."""
    build = Builder(primitives)

    def pinned(node: Node, args: tuple[Node, ...]) -> Node | None:
        if node.op != "call" or callee_of(node) not in callees:
            return None
        (effect,) = (arg for arg in args if arg.type is EFFECT)
        pin = build("pinned", build.site(build.pack(args).scope))
        call = build.node("call", tuple(pin if arg is effect else arg for arg in args), node.type, node.data)
        return build.grouped(iter([effect, *build.leaves(call)[1:]]), node.type)

    return Copier(build, replace=pinned).function(function) if callees else function


def by_leaves(function: Function, primitives: Primitives) -> Function:
    """A function whose tuples have been split, with its parameters and results numbered in a row."""
    build, types = Builder(primitives), leaf_types(function.parameters)
    numbers = {place: number for number, place in enumerate(leaf_places(function.parameters))}

    def renumbered(node: Node, _: object) -> Node | None:
        return build.parameter(Place(numbers[node.place]), node.type) if node.op == "parameter" else None

    result = Copier(build, replace=renumbered).function(function).result
    return Function(function.name, types, build.pack(build.leaves(result)))


def with_seeds(flat: Function, seeded: Leaves, primitives: Primitives, keeps_results: bool) -> Function:
    """A function of leaves whose last result is a tuple of the `seeded` ones, as a `Derivative` needs."""
    build = Builder(primitives)
    seeds = build.pack([flat.result.args[leaf] for leaf in seeded])
    return Function(flat.name, flat.parameters, build.pack([flat.result, seeds] if keeps_results else [seeds]))


def expand_definitions(function: Function, primitives: Primitives, kept: Collection[str] = ()) -> Function:
    """Write each primitive out as its definition, but for those `kept`, and tidy the result.

    This comes only after the last derivative, because a definition's own slope may be wrong or unstable.
    """
    formulas = {name: p.definition for name, p in primitives.items() if p.definition is not None and name not in kept}

    def expanded(node: Node, args: tuple[Node, ...]) -> Node | None:
        if node.op in formulas:
            return build.formula(formulas[node.op], dict(zip(primitives[node.op].parameters, args, strict=True)))
        return build.constant(0.0) if node.op == "zero" else args[0] if node.op == "checkpointed" else None

    while any(node.op in formulas or node.op in ("zero", "checkpointed") for node in live_nodes(function.result)):
        function = Copier(build := Builder(primitives), replace=expanded).function(function)
    return tidy(function, primitives)
