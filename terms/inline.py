"""Replacing calls, and primitives that have a definition, by copies of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from satgrad.terms.builder import Builder
from satgrad.terms.errors import Position
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Derivative, Function, Node, Region
from satgrad.terms.traverse import Copier, live_nodes

BodyOf = Callable[[Function | Derivative, Position | None], Function]


class _Substitution(Copier):
    def __init__(self, build: Builder, region: Region, arguments: Sequence[Node]) -> None:
        super().__init__(build, region)
        self.arguments = arguments

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "parameter":
            return self.build.field(self.arguments[node.data.parameter], *node.data.path)
        return super().visit(node, args)


class _Inliner(Copier):
    def __init__(self, primitives: Primitives, body_of: BodyOf) -> None:
        super().__init__(Builder(primitives))
        self.body_of = body_of

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op != "call":
            return super().visit(node, args)
        body = self.body_of(node.data, node.position)
        region = max((arg.scope for arg in args), key=lambda scope: scope.depth, default=TOP)
        return _Substitution(self.build, region, args).copy(live_nodes(body.result), body.result)


def inline_calls(function: Function, primitives: Primitives, body_of: BodyOf) -> Function:
    """`body_of` gives each callee's body, itself free of calls."""
    return _Inliner(primitives, body_of).function(function)


class _Expander(Copier):
    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        primitive = self.build.primitives.get(node.op)
        if primitive is None or primitive.definition is None:
            return super().visit(node, args)
        return self.build.formula(primitive.definition, dict(zip(primitive.parameters, args, strict=True)))


def expand_definitions(function: Function, primitives: Primitives) -> Function:
    """Only after the last derivative: a definition's own slope may be wrong or unstable."""
    defined = {name for name, primitive in primitives.items() if primitive.definition is not None}
    while any(node.op in defined for node in live_nodes(function.result)):
        function = _Expander(Builder(primitives)).function(function)
    return function
