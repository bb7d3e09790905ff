"""Making a *probe*: a copy of a program that takes its derivatives beside the given point. See Note [Ties].

A probe moves the inputs of each derivative by a step along a heading. It sums the values of the functions that are
differentiated, so that a jump in them can be seen. And it gives up on a loop that the move has made endless.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from satgrad.passes.ties.notes import Counter, Setting, Steps, counters_of
from satgrad.terms.builder import Builder
from satgrad.terms.nests import over_elements
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Kind, Node, Place
from satgrad.terms.traverse import Copier, live_nodes, slots_of, sources
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

_INFINITE = 2.0**-20  # An infinity counts apart from NaN, or a pole would pass for the edge of the domain.
_LEAF_STRIDE = 1000.1  # Keeps the scattered numbers of different inputs apart.


def _shape(leaf: Node, build: Builder) -> Sequence[Node]:
    return build.shape(leaf) if isinstance(leaf.type, Buffer) else ()


def _index(rank: int, shape: Sequence[Node], index: Sequence[Node], build: Builder) -> Node:
    return build("add", build("real", build.offset(shape, index)), rank * _LEAF_STRIDE)


class _Mover(Copier):
    def __init__(self, build: Builder, ranks: Mapping[Place, int]) -> None:
        super().__init__(build)
        self.ranks = ranks

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        build, leaf = self.build, super().visit(node, args)
        if node.op != "parameter" or node.place not in self.ranks:
            return leaf
        rank, shape = self.ranks[node.place], _shape(leaf, build)
        size = build("real", functools.reduce(functools.partial(build, "imul"), shape, build.constant(1)))
        step, heading = (build("setting", int(setting)) for setting in (Setting.STEP, Setting.HEADING))

        def moved(x: Node, index: Sequence[Node]) -> Node:
            place = build("add", float(rank), build("div", build("real", build.offset(shape, index)), size))
            held = build("stop_gradient", x)
            return build("add", x, build("probe_offset", held, step, heading, _index(rank, shape, index, build), place))

        def write(copy: Node, index: Sequence[Node]) -> Node:
            return build("store", copy, moved(build("load", leaf, *index), index), *index)

        if not shape:
            return moved(leaf, ())
        return over_elements(build, TOP, shape, build("blank", build.site(TOP), 0.0, *shape), write)


def with_inputs_moved(derivative: Function, ranks: Mapping[Place, int], primitives: Primitives) -> Function:
    """`ranks` numbers the inputs to move. Two with the same number would move together, and stay tied."""
    return _Mover(Builder(primitives), ranks).function(derivative)


def with_checksum(function: Function, primitives: Primitives) -> Function:
    """Sum the finite numbers of a function's value, with weights that keep them from cancelling.

    Only the innermost function has a sum: the Hessian of `abs(x) + x**2` has a limit, although its gradient jumps.
    """
    if Counter.CHECKSUM in counters_of(function):
        return function
    steps = Steps(build := Builder(primitives))
    for rank, leaf in enumerate(function.result.args[-1].args):
        region, index, shape = TOP, list[Node](), _shape(leaf, build)
        for length in shape:
            index.append(build.counter(region := region.child(Kind.ASCENDING, length)))
        value = build("load", leaf, *index) if shape else leaf
        weighted = build("mul", build("scatter", _index(rank, shape, index, build)), value)
        kind = build("select", build("eq", value, value), _INFINITE, 1.0)
        steps.note(region, Counter.CHECKSUM, build("select", build("isfinite", value), weighted, 0.0))
        steps.note(region, Counter.UNDEFINED, build("select", build("isfinite", value), 0.0, kind))
    effect, *results = steps.added_to(function).result.args
    effect = build("note", effect, int(Counter.EVALUATIONS), True)
    return Function(function.name, function.parameters, build.pack([effect, *results]))


def _is_fixed_integer(node: Node) -> bool:
    return node.type is INT and (node.args[0] if node.op == "dim" else node).op in ("const", "parameter")


def _compares_reals(condition: Node) -> bool:
    """Whether a condition compares reals, and no integer that a probe may change, on which an access might rely."""
    seen, pending, types = {condition}, [condition], set[Type]()
    while pending:
        node = pending.pop()
        operands = [*sources(node), *([node.slot.region.control] if node.op == "out" else [])]
        types.update(x.type for x in operands if x.type is not BOOL and node.op != "out" and not _is_fixed_integer(x))
        fresh = {x for x in operands if x.type is BOOL} - seen
        seen |= fresh
        pending += fresh
    return types == {REAL}


class _Budgeter(Copier):
    """Charges the budget for each integer that is made from a real, since it may be a loop's or an array's length."""

    def __init__(self, steps: Steps, fault: int) -> None:
        super().__init__(steps.build)
        self.steps, self.fault = steps, fault
        budget = self.build("setting", int(Setting.BUDGET))
        self.budget, self.is_lenient = self.build("abs", budget), self.build("lt", budget, 0.0)

    def spend(self, spent: Node, amount: Node) -> Node:
        build = self.build
        is_over = build("both", build("lt", self.budget, spent), build("isfinite", spent))
        self.steps[spent.scope].append(lambda effect: build("require", effect, build("negate", is_over), self.fault))
        self.steps.note(spent.scope, Counter.WORK, build("select", build("isfinite", amount), amount, 0.0))
        return is_over

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "integer" and args[0].type is REAL:
            size = self.build("abs", *args)
            args = (self.build("select", self.spend(size, size), 0.0, *args),)
        elif node.op == "require":
            is_in_branch = node.args[1].is_constant and node.scope is not TOP and not node.scope.is_loop
            if _compares_reals(node.scope.control if is_in_branch else node.args[1]):
                args = (args[0], self.build("either", args[1], self.is_lenient), *args[2:])
        return super().visit(node, args)


def with_budget(function: Function, primitives: Primitives, fault: int) -> Function:
    """Make a probe fail if a `while` loop outruns its budget of iterations, or a larger real becomes an integer.

    A negative budget also waives the checks on reals, such as `assert x[0] == 0`, that no point close by would pass.
    """
    steps = Steps(build := Builder(primitives))
    budgeter = _Budgeter(steps, fault)
    copy = budgeter.function(function)
    for loop in dict.fromkeys(slot.region for slot in slots_of(live_nodes(copy.result))):
        if loop.proceed:
            budgeter.spend(build("real", build.counter(loop)), build.constant(1.0))
    return steps.added_to(copy) if steps else copy
