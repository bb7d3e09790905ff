"""Replacing calls, and primitives that have a definition, by copies of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Collection

from satgrad.terms.builder import Builder
from satgrad.terms.callees import leaf_places, leaf_types
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Place, Region
from satgrad.terms.traverse import Copier, live_nodes
from satgrad.terms.types import EFFECT, Product, Type


def _cast(node: Node, type: Type, build: Builder) -> Node:
    return node if node.type == type else build.grouped(iter(build.leaves(node)), type)


class _Substitution(Copier):
    def __init__(self, build: Builder, region: Region, argument: Callable[[Place], Node]) -> None:
        super().__init__(build, region)
        self.argument = argument

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        return self.argument(node.data) if node.op == "parameter" else super().visit(node, args)


class _Inliner(Copier):
    def __init__(self, primitives: Primitives, body_of: Callable[[Node], Function | None]) -> None:
        super().__init__(Builder(primitives))
        self.body_of = body_of
        self._nodes: dict[Function, list[Node]] = {}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        body, build = self.body_of(node) if node.op == "call" else None, self.build
        if body is None:
            return super().visit(node, args)
        if body not in self._nodes:
            self._nodes[body] = live_nodes(body.result)
        given = _cast(build.pack(args), Product(body.parameters), build).args
        region = build.pack(args).scope
        substitution = _Substitution(build, region, lambda place: build.field(given[place.parameter], *place.path))
        return _cast(substitution.copy(self._nodes[body], body.result), node.type, build)


def inline_calls(function: Function, primitives: Primitives, body_of: Callable[[Node], Function | None]) -> Function:
    """`body_of` gives the body to put in place of a call, or None to leave it."""
    return _Inliner(primitives, body_of).function(function)


class _Unordered(Copier):
    def __init__(self, primitives: Primitives, callees: Collection[Function]) -> None:
        super().__init__(Builder(primitives))
        self.callees = callees

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op != "call" or node.data not in self.callees:
            return super().visit(node, args)
        build = self.build
        (effect,) = (arg for arg in args if arg.type is EFFECT)
        pin = build("pinned", build.site(build.pack(args).scope))
        call = build.node("call", tuple(pin if arg is effect else arg for arg in args), node.type, node.data)
        return build.grouped(iter([effect, *build.leaves(call)[1:]]), node.type)


def unordered(function: Function, primitives: Primitives, callees: Collection[Function]) -> Function:
    """Take calls that cannot fail out of the order of effects, so that one whose result is dead is dropped."""
    return _Unordered(primitives, callees).function(function) if callees else function


def calls_in(function: Function) -> list[Node]:
    return [node for node in live_nodes(function.result) if node.op == "call"]


def by_leaves(function: Function, primitives: Primitives) -> Function:
    """A function whose tuples have been split, with its parameters and results numbered in a row."""
    build, types = Builder(primitives), leaf_types(function.parameters)
    numbers = {place: number for number, place in enumerate(leaf_places(function.parameters))}
    renumber = _Substitution(
        build, function.result.scope, lambda p: build.parameter(Place(numbers[p]), types[numbers[p]])
    )
    result = renumber.copy(live_nodes(function.result), function.result)
    return Function(function.name, types, build.pack(build.leaves(result)))


class _Expander(Copier):
    def __init__(self, build: Builder, defined: Collection[str]) -> None:
        super().__init__(build)
        self.defined = defined

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        primitive = self.build.primitives.get(node.op)
        if node.op == "zero":
            return self.build.constant(0.0)
        if node.op == "checkpointed":
            return args[0]
        if node.op not in self.defined or primitive is None or primitive.definition is None:
            return super().visit(node, args)
        return self.build.formula(primitive.definition, dict(zip(primitive.parameters, args, strict=True)))


def expand_definitions(function: Function, primitives: Primitives, kept: Collection[str] = ()) -> Function:
    """Only after the last derivative: a definition's own slope may be wrong or unstable."""
    defined = {name for name, primitive in primitives.items() if primitive.definition is not None}
    defined = defined.difference(kept) | {"zero", "checkpointed"}
    while any(node.op in defined for node in live_nodes(function.result)):
        function = _Expander(Builder(primitives), defined).function(function)
    return function
