"""Assuming that no argument is broadcast from a length of 1, for a speculative kernel. See Note [Speculation].

One kernel serves all shapes, so in `x + b` either array may turn out to be stretched. That hides from the loop passes
that each entry is written once. Here the lengths are tested on entry instead, and the safe kernel takes any other call.

    n = select(len(x) == 1, len(b), len(x))             require len(x) != 1 and len(b) == len(x)
    for i in range(n):                          =>      for i in range(len(x)):
        y[i] = x[stretch(i)] + b[stretch(i)]                y[i] = x[i] + b[i]
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from satgrad.passes.tidy import tidy
from satgrad.terms.builder import Builder
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Node
from satgrad.terms.traverse import Copier, has_effects, live_nodes
from satgrad.terms.types import EFFECT

Axis = tuple[int, int]  # A parameter, and one of its axes.


def without_broadcasting(function: Function, primitives: Primitives, fault: int, units: Collection[Axis]) -> Function:
    """Nothing is assumed of the axes in `units`, which have been seen with a length of 1. A wrong guess is `fault`."""
    nodes = live_nodes(function.result)
    if has_effects(nodes) or not any(node.op == "stretch" for node in nodes):
        return function
    compared = (node.args[node.op == "stretch"] for node in nodes if _tests_for_one(node))
    long = {axis for axis in map(_axis_of, compared) if axis and axis not in units}
    if not long:
        return function
    plain = tidy(_Assuming(Builder(primitives), long, {}).function(function), primitives)
    assuming = _Assuming(Builder(primitives), long, _equal_axes(live_nodes(plain.result)))
    assuming.test(function, fault)
    return tidy(assuming.function(function), primitives)


def _tests_for_one(node: Node) -> bool:
    return node.op == "stretch" or (node.op == "eq" and node.args[1].is_constant and node.args[1].data == 1)


def _axis_of(length: Node) -> Axis | None:
    is_given = length.op == "dim" and length.args[0].op == "parameter" and not length.args[0].place.path
    return (length.args[0].place.parameter, length.args[1].index) if is_given else None


def _equal_axes(nodes: Sequence[Node]) -> dict[Axis, Axis]:
    """For each axis, the first one that the program's own checks hold to the same length."""
    firsts: dict[Axis, Axis] = {}
    for test in (node.args[1] for node in nodes if node.op == "require" and node.scope is TOP):
        a, b = map(_axis_of, test.args) if test.op == "eq" else (None, None)
        if a and b:
            kept, merged = sorted((firsts.setdefault(a, a), firsts.setdefault(b, b)))
            firsts = {axis: kept if first == merged else first for axis, first in firsts.items()}
    return {axis: first for axis, first in firsts.items() if axis != first}


class _Assuming(Copier):
    def __init__(self, build: Builder, long: set[Axis], firsts: dict[Axis, Axis]) -> None:
        super().__init__(build)
        self.long, self.firsts = {firsts.get(axis, axis) for axis in long}, firsts
        self.lengths: dict[Axis, Node] = {}
        self.start = build.constant(None)

    def test(self, function: Function, fault: int) -> None:
        """Test the assumptions. These are the copy's first terms, so they run ahead of all that relies on them."""
        build, parameters = self.build, self.build.parameters(function.parameters)
        axes = sorted({*self.long, *self.firsts, *self.firsts.values()})
        self.lengths = {(k, axis): build("dim", parameters[k], axis) for k, axis in axes}
        tests = [build("ne", self.lengths[axis], 1) for axis in sorted(self.long)]
        tests += [build("eq", self.lengths[axis], self.lengths[first]) for axis, first in sorted(self.firsts.items())]
        self.start = build("require", self.start, build.fold("both", tests), fault)

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.is_constant and node.type is EFFECT:
            return self.start
        if (axis := _axis_of(node)) in self.firsts:
            return self.lengths[self.firsts[axis]]
        if _tests_for_one(node) and _axis_of(args[node.op == "stretch"]) in self.long:
            return args[0] if node.op == "stretch" else self.build.constant(False)
        return super().visit(node, args)
