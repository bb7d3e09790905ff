"""Turning operations on whole arrays into loops, or into calls of their routines.

A call is a `fill` of its first result. Its operands are that result, a test that the shapes fit, the other results, and
the routine's arguments. Each other result is then a `fill` with no operation, which only waits for the first.
Results go into ordinary allocations, which a loop can reuse. A transpose becomes a flag of the routine that reads it.
A reshape of a routine's operand or result is a view that is made for the call, and any other is a copy.
Where a result is only added to an array, a routine `name_onto` does that in place, if there is one beside `name_into`.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Sequence
from typing import NamedTuple, cast

from satgrad.passes.entries import has_formula, written_out
from satgrad.passes.inline import expand_definitions
from satgrad.terms.analysis.precision import single_terms
from satgrad.terms.analysis.shapes import Shapes
from satgrad.terms.array_operations import TRANSPOSES, ArrayOperation, Routine, Shaped
from satgrad.terms.builder import Builder
from satgrad.terms.formulas import evaluate_formula
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Kind, Node, Region, Slot
from satgrad.terms.traverse import Copier, live_nodes, sources, users_of
from satgrad.terms.types import Buffer


def without_array_operations(function: Function, primitives: Primitives, for_threads: bool = False) -> Function:
    nodes = live_nodes(function.result)
    users = users_of(nodes, sources)

    def is_added_by_routine(total: Node) -> bool:
        """Threads can share a loop only if they see each entry that it adds."""
        share, source = total.args[1], _unfitted(total.args[1])
        is_here = source.scope is total.scope and not (for_threads and total.scope.loop_depth)
        is_apart = all(_unflipped(arg)[0] is not total.args[0] for arg in (source, *source.args))
        return is_here and is_apart and len(users[share]) == len(users[source]) == 1 and bool(_adding(source))

    def is_loop(node: Node) -> bool:
        if (source := _unfitted(node)) is not node and _has_routine(source) and len(users[source]) == 1:
            return any(user.op == "add_arrays" and user.args[0] is not node and is_loop(user) for user in users[node])
        if node.op == "add_arrays":
            return not is_added_by_routine(node)
        if node.op in TRANSPOSES and has_formula(source := _unfitted(node.args[0])) and not _has_routine(source):
            return len(users[node.args[0]]) == 1 and not any(map(_has_routine, users[node]))  # It is made only once.
        return has_formula(node) and not _has_routine(node)

    if loops := set(filter(is_loop, nodes)):
        function = dataclasses.replace(function, result=written_out(function.result, Builder(primitives), loops))
        function = expand_definitions(function, primitives) if any(map(has_formula, loops)) else function
        nodes = live_nodes(function.result)
    if not any(node.operation or node.op == "reshape" for node in nodes):
        return function
    return _Calls(Builder(primitives), nodes).function(function)


def _has_routine(node: Node) -> bool:
    return node.operation is not None and node.operation.routine is not None


def _adding(node: Node) -> ArrayOperation | None:
    """A term's operation, with the routine that adds its result to an array. None if there is no such routine."""
    if not (node.operation and (routine := node.operation.routine) and routine.is_compiled):
        return None
    module, _, name = routine.name.replace("_into", "_onto").rpartition(".")
    adding = dataclasses.replace(node.operation, routine=routine._replace(name=f"{module}.{name}"))
    return adding if hasattr(importlib.import_module(module), name) else None


def _ignores(routine: Routine, place: int) -> bool:
    return list(inspect.signature(pkgutil.resolve_name(routine.name)).parameters)[place].startswith("_")


def _unfitted(node: Node) -> Node:
    """A share without its fitting. If its shape is wrong its adjoint is zero, so zeros will do in place of a part."""
    return node.args[0] if node.op == "fitted" and _unflipped(node.args[1])[0].op == "full" else node


def _unflipped(node: Node) -> tuple[Node, bool]:
    """The array that a term is a transpose of, or is itself; and which of those."""
    is_flipped = False
    while node.op in TRANSPOSES:
        node, is_flipped = node.args[0], not is_flipped
    return node, is_flipped


def _swapped(shape: Sequence[Node]) -> Sequence[Node]:
    return [*shape[:-2], shape[-1], shape[-2]]


class _Operand(NamedTuple):
    node: Node
    shape: Sequence[Node] = ()
    is_flipped: bool = False
    is_single: bool = False  # See Note [Single precision].
    stored: Sequence[Node] | None = None  # The shape of the node, if a routine sees it in another.

    @property
    def view(self) -> Sequence[Node]:
        """The shape in which a routine is given the node, if that is not its own."""
        return () if self.stored is None else _swapped(self.shape) if self.is_flipped else self.shape


_COPY = ArrayOperation(
    "copy",
    (Shaped("a", ("n",)),),
    (Shaped("y", ("n",)),),
    routine=Routine("satgrad.runtime.library.products.vector_into", ("a",)),
    has_single_routine=True,
)


class _Calls(Copier):
    def __init__(self, build: Builder, nodes: Sequence[Node]) -> None:
        super().__init__(build)
        self.shapes, self.singles, self.users = Shapes(nodes), single_terms(nodes), users_of(nodes, sources)
        self._filled: dict[tuple[object, ...], list[Node]] = {}

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "add_arrays":
            return self._added(args[0], self._shape(node), _unfitted(node.args[1]))
        if node.op == "reshape":
            return self._reshaped(node.args[0], self._shape(node), node.scope)
        return super().visit(node, args) if node.operation is None else self._computed(node)

    def _computed(self, node: Node, stored: Sequence[Node] | None = None) -> Node:
        # What is fitted needs no copy: its routine fills an array of the wanted shape, if that is the one it gives.
        source, shape = _unfitted(node), self._shape(node) if node.op == "fitted" else None
        operation = cast(ArrayOperation, source.operation)
        is_compiled = cast(Routine, operation.routine).is_compiled
        return self._result(operation, [self._operand(arg, is_compiled) for arg in source.args], shape, stored).node

    def _reshaped(self, array: Node, shape: Sequence[Node], scope: Region) -> Node:
        operation = _unfitted(array).operation
        is_direct = operation and operation.routine and operation.routine.is_compiled and not operation.results[1:]
        if is_direct and len(self.users[array]) == 1 and array.scope is scope:
            return self._computed(array, shape)
        own = self._shape(array)
        flat = _Operand(self.copies[array], [self.build.fold("imul", own)], False, array in self.singles, own)
        return self._result(_COPY, [flat], None, shape).node

    def _shape(self, node: Node) -> Sequence[Node]:
        return self.shapes.of(node, self.build, self.copies.__getitem__) if isinstance(node.type, Buffer) else ()

    def _operand(self, node: Node, is_compiled: bool) -> _Operand:
        source, is_flipped = _unflipped(node) if is_compiled else (node, False)
        stored = self._shape(source := source.args[0]) if is_compiled and source.op == "reshape" else None
        return _Operand(self.copies[source], self._shape(node), is_flipped, node in self.singles, stored)

    def _added(self, total: Node, shape: Sequence[Node], share: Node) -> Node:
        build, operation = self.build, cast(ArrayOperation, _adding(share))
        operands = [self._operand(arg, True) for arg in share.args]
        fits, _ = self._fit(operation, operands, shape)
        arguments = self._arguments(operation, cast(Routine, operation.routine), operands)
        region = build.pack([total, fits, *_terms(arguments)]).scope
        slot = Slot(region.child(Kind.PROVIDED, fits, build.position), total)
        slot.next = self._fill(operation, build.constant(True), [_Operand(slot.carry), *arguments])
        return slot.out

    def _holds(self, stored: Sequence[Node], shape: Sequence[Node]) -> Node:
        """Whether an array has as many entries as another shape, whose lengths a false rule may have changed."""
        build, size, tests = self.build, shape[0], [self.build("le", 0, length) for length in shape]
        for length in shape[1:]:
            tests.append(build("product_fits", size, length))
            size = build("wrapping_product", size, length)
        return build.fold("both", [*tests, build("eq", size, build.fold("imul", stored))])

    def _fit(
        self, operation: ArrayOperation, operands: list[_Operand], wanted: Sequence[Node] | None
    ) -> tuple[Node, list[list[Node]]]:
        """Whether the operands' shapes fit, and the shapes of the results."""
        build = self.build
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
        views = (self._holds(x.stored, x.shape) for x in operands if x.stored is not None)
        return build.fold("both", [*(build("eq", *pair) for pair in equal), *views]), shapes

    def _result(
        self,
        operation: ArrayOperation,
        operands: list[_Operand],
        wanted: Sequence[Node] | None = None,
        stored: Sequence[Node] | None = None,
    ) -> _Operand:
        """`wanted` is a shape to fit the result to, and `stored` is one to reshape it to."""
        build, routine = self.build, cast(Routine, operation.routine)
        fits, shapes = self._fit(operation, operands, wanted)
        fits = fits if stored is None else build("both", fits, self._holds(stored, shapes[0]))
        read = (x for p, x in zip(operation.parameters, operands, strict=True) if p.axes and p.name in operation.reads)
        is_single = operation.keeps_single and all(operand.is_single for operand in read)
        arguments = self._arguments(operation, routine, operands)
        inputs = (fits, *(length for shape in (*shapes, stored or ()) for length in shape), *_terms(arguments))
        # The routine runs once for all the terms that need its results.
        if (key := (operation.stem, *inputs)) not in self._filled:
            region, results = build.pack(inputs).scope, []
            for shape in shapes:
                blank = build("blank", build.site(region, is_single), 0.0, *(stored or shape or [build.constant(1)]))
                results.append(_Operand(blank, shape, stored=stored))
            call = self._fill(operation, fits, [*results, *arguments])
            self._filled[key] = [call, *(build.node("fill", (x.node, call), x.node.type) for x in results[1:])]
        result = self._filled[key][operation.index]
        if not operation.result.axes:
            result = build.convert(build("load", result, build("trusted", 0)), operation.result.type)
        return _Operand(result, shapes[operation.index], is_single=is_single)

    def _arguments(self, operation: ArrayOperation, routine: Routine, operands: Sequence[_Operand]) -> list[_Operand]:
        build, named = self.build, dict(zip((p.name for p in operation.parameters), operands, strict=True))

        def inner(name: str, args: list[_Operand]) -> _Operand:
            return self._result(build.primitives.arrays[name], args)

        arguments: list[_Operand] = []
        for formula in routine.arguments:
            operand = evaluate_formula(formula, named, inner, lambda number: _Operand(build.constant(number)))
            has_flag = routine.is_compiled and len(operand.shape) > 1
            if operand.is_flipped and _ignores(routine, len(operation.results) + len(arguments) + 1):
                stored = operand._replace(shape=_swapped(operand.shape), is_flipped=False)
                operand = self._result(build.primitives.arrays[TRANSPOSES[len(operand.shape) - 2]], [stored])
            arguments += [operand, *[_Operand(build.constant(operand.is_flipped))] * has_flag]
        return arguments

    def _fill(self, operation: ArrayOperation, fits: Node, given: Sequence[_Operand]) -> Node:
        if views := tuple((place, len(x.view)) for place, x in enumerate(given) if x.view):
            operation = dataclasses.replace(operation, routine=cast(Routine, operation.routine)._replace(views=views))
        first, *others = _terms(given)
        return self.build.node("fill", (first, fits, *others), first.type, operation)


def _terms(given: Sequence[_Operand]) -> list[Node]:
    """The terms that a call takes: its arrays and numbers, and then the lengths of its views."""
    return [*(x.node for x in given), *(length for x in given for length in x.view)]
