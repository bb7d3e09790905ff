"""Turning operations on whole arrays into loops, or into calls of their routines.

A call is a `fill` of its first result. Its operands are that result, a test that the shapes fit, the other results, and
the routine's arguments. Each other result is then a `fill` with no operation, which only waits for the first.
Results go into ordinary allocations, which a loop can reuse. A transpose becomes a flag of the routine that reads it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, cast

from satgrad.passes.entries import has_formula, written_out
from satgrad.passes.inline import expand_definitions
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.array_operations import ArrayOperation, Routine
from satgrad.terms.builder import Builder
from satgrad.terms.formulas import evaluate_formula
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node
from satgrad.terms.traverse import Copier, live_nodes, sources, users_of
from satgrad.terms.types import Buffer


def without_array_operations(function: Function, primitives: Primitives) -> Function:
    nodes = live_nodes(function.result)
    users = users_of(nodes, sources)

    def is_loop(node: Node) -> bool:
        if node.op == "fitted" and _has_routine(source := node.args[0]) and len(users[source]) == 1:
            return any(user.op == "add_arrays" and user.args[0] is not node for user in users[node])
        return node.op == "add_arrays" or (has_formula(node) and not _has_routine(node))

    if loops := set(filter(is_loop, nodes)):
        function = dataclasses.replace(function, result=written_out(function.result, Builder(primitives), loops))
        function = expand_definitions(function, primitives) if any(map(has_formula, loops)) else function
        nodes = live_nodes(function.result)
    if not any(node.operation for node in nodes):
        return function
    return _Calls(Builder(primitives), Shapes(nodes)).function(function)


def _has_routine(node: Node) -> bool:
    return node.operation is not None and node.operation.routine is not None


class _Operand(NamedTuple):
    node: Node
    shape: Sequence[Node] = ()
    is_flipped: bool = False


class _Calls(Copier):
    def __init__(self, build: Builder, shapes: Shapes) -> None:
        super().__init__(build)
        self.shapes = shapes
        self._filled: dict[tuple[object, ...], list[Node]] = {}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.operation is None:
            return super().visit(node, args)
        # What is fitted needs no copy: its routine fills an array of the wanted shape, if that is the one it gives.
        source, shape = (node.args[0], self._shape(node)) if node.op == "fitted" else (node, None)
        operation = cast(ArrayOperation, source.operation)
        takes_flags = cast(Routine, operation.routine).is_compiled
        return self._result(operation, [self._operand(arg, takes_flags) for arg in source.args], shape).node

    def _shape(self, node: Node) -> Sequence[Node]:
        return self.shapes.of(node, self.build, self.copies.__getitem__) if isinstance(node.type, Buffer) else ()

    def _operand(self, node: Node, takes_flags: bool) -> _Operand:
        source, is_flipped = node, False
        while takes_flags and source.op == "transpose":
            source, is_flipped = source.args[0], not is_flipped
        return _Operand(self.copies[source], self._shape(node), is_flipped)

    def _result(
        self, operation: ArrayOperation, operands: list[_Operand], wanted: Sequence[Node] | None = None
    ) -> _Operand:
        build, routine = self.build, cast(Routine, operation.routine)
        lengths = {
            name: build("imax", operands[k].node, 0) if axis is None else operands[k].shape[axis]
            for name, (k, axis) in operation.sources.items()
        }
        equal = [
            (operands[k].shape[axis], build.length(length, lengths))
            for k, axis, length in operation.constraints
            if operation.parameters[k].name in operation.reads
        ]
        shapes = [[build.length(length, lengths) for length in result.axes] for result in operation.results]
        if wanted is not None:
            equal += zip(shapes[operation.index], wanted, strict=True)
            shapes[operation.index] = list(wanted)
        fits = build.fold("both", (build("eq", *pair) for pair in equal))
        result = self._call(operation, fits, shapes, self._arguments(operation, routine, operands))[operation.index]
        if not operation.result.axes:
            result = build.convert(build("load", result, build("trusted", 0)), operation.result.type)
        return _Operand(result, shapes[operation.index])

    def _arguments(self, operation: ArrayOperation, routine: Routine, operands: Sequence[_Operand]) -> list[Node]:
        build, named = self.build, dict(zip((p.name for p in operation.parameters), operands, strict=True))

        def inner(name: str, args: list[_Operand]) -> _Operand:
            return self._result(build.primitives.arrays[name], args)

        arguments = []
        for formula in routine.arguments:
            operand = evaluate_formula(formula, named, inner, lambda number: _Operand(build.constant(number)))
            has_flag = routine.is_compiled and len(operand.shape) == 2
            arguments += [operand.node, *[build.constant(operand.is_flipped)] * has_flag]
        return arguments

    def _call(
        self, operation: ArrayOperation, fits: Node, shapes: list[list[Node]], arguments: list[Node]
    ) -> list[Node]:
        """The results of a routine, which runs once for all the terms that need them."""
        build, inputs = self.build, (fits, *(length for shape in shapes for length in shape), *arguments)
        if (key := (operation.stem, *inputs)) not in self._filled:
            region = build.pack(inputs).scope
            first, *others = (
                build("blank", build.site(region), 0.0, *(shape or [build.constant(1)])) for shape in shapes
            )
            call = build.node("fill", (first, fits, *others, *arguments), first.type, operation)
            self._filled[key] = [call, *(build.node("fill", (other, call), other.type) for other in others)]
        return self._filled[key]
