"""Which inputs of a linear map reach which of its results.

Note [Tangents as sets]. The map's term is copied with another meaning for its tangents. Each becomes
the number of a set of inputs, held as a float so that no type changes; 0.0 is the empty set. Arithmetic
on tangents becomes a union, by a call of a C function, and their factors are dropped. Loops, branches
and subscripts stay, so the copy follows the same path as the map. Nothing can cancel, and a factor that
happens to be zero loses nothing, unless it is *steady*: that is, computed from no *varying* parameter.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from satgrad.passes.ad.sets import SetBuilder
from satgrad.passes.entries import has_formula, written_out
from satgrad.passes.inline import calls_in
from satgrad.terms.builder import Builder
from satgrad.terms.callees import Callee, callee_of, is_extern, origin, owned, signature
from satgrad.terms.operations import Primitives
from satgrad.terms.program import Function, Node, Slot
from satgrad.terms.support.errors import InternalError, UnsupportedError
from satgrad.terms.traverse import Copier, live_nodes, sources, users_of
from satgrad.terms.types import EFFECT, INT, REAL, Buffer, is_real

Positions = frozenset[int]
RECORDER = (INT, REAL)  # Two more parameters: the address of `union(record, a, b)`, and its first argument.
_PRODUCTS = ("mul", "chain")


class Use(NamedTuple):
    """A function of leaves, and which of its parameters hold tangents, and which vary."""

    function: Function
    tangents: Positions
    varying: Positions


class Dependence:
    """The copy of a linear map in which tangents are sets, as `function`, and the copies of its `routines`."""

    def __init__(self, use: Use, routines: Mapping[Callee, Function], primitives: Primitives) -> None:
        self.bodies, self.primitives = routines, primitives
        self.routines: dict[Callee, Function] = {}
        self.is_steered = False  # Whether a tangent decides the path, so that one path says nothing of others.
        self._callees: dict[Use, Function] = {}
        self._results: dict[tuple[Function, Positions], Positions] = {}
        known = None
        while known != self._results:  # A recursive routine's results depend on themselves.
            known = dict(self._results)
            self.tangents(use.function, use.tangents)
            for function, parameters in list(self._results):
                found = self.tangents(function, parameters)
                self._results[function, parameters] = _positions(function.result.args, found)
        self.function = self._copy(use, gives_sets=True)

    def tangents(self, function: Function, parameters: Positions) -> set[Node]:
        """The terms that are computed from these parameters' contents."""
        nodes, found = live_nodes(function.result), set[Node]()

        def results_of(call: Node) -> Positions:
            if is_extern(call):
                return frozenset(range(len(signature(callee_of(call))[1])))
            return self._results.setdefault((self.bodies[callee_of(call)], _positions(call.args, found)), frozenset())

        _spread(nodes, parameters, found, lambda user: user.op != "field" or user.index in results_of(user.args[0]))
        for call in calls_in(function):
            results_of(call)  # So that it is analysed with all its tangents, even if fewer reach every result.
        return found

    def callee(self, original: Callee, tangents: Positions, varying: Positions) -> Function:
        use = Use(self.bodies[original], tangents, varying)
        if use not in self._callees:
            body, is_recursive = use.function, origin(original).is_recursive
            callee = Function(body.name, (*body.parameters, *RECORDER), body.result, owned(original), is_recursive)
            self._callees[use] = callee
            self.routines[callee] = self._copy(use, gives_sets=False)
        return self._callees[use]

    def _with_loops(self, use: Use) -> Function:
        """Loops show exactly what reaches what. For a product of two factors that vary, the shapes show it sooner."""
        function, nodes = use.function, live_nodes(use.function.result)
        varying = _spread(nodes, use.varying | use.tangents, set(), lambda _: True)

        def is_dense(node: Node) -> bool:
            return bool(node.operation and node.operation.routine and node.args[1:] and varying.issuperset(node.args))

        chosen = {node for node in self.tangents(function, use.tangents) if has_formula(node) and not is_dense(node)}
        return dataclasses.replace(function, result=written_out(function.result, Builder(self.primitives), chosen))

    def _copy(self, use: Use, gives_sets: bool) -> Function:
        """With `gives_sets`, every real result is a set, even one that no tangent reaches."""
        use = use._replace(function=self._with_loops(use))
        function, nodes = use.function, live_nodes(use.function.result)
        copier = _Sets(self, use, nodes)
        result = copier.copy(nodes, function.result)
        if gives_sets:
            olds = function.result.args
            result = copier.build.pack([copier.as_set(x) if is_real(x.type) else copier.copies[x] for x in olds])
        self.is_steered |= not copier.decisions.isdisjoint(live_nodes(result))
        return Function(function.name, (*function.parameters, *RECORDER), result)


def _positions(nodes: Sequence[Node], among: Collection[Node]) -> Positions:
    return frozenset(index for index, node in enumerate(nodes) if node in among)


def _sources(node: Node) -> Iterable[Node]:
    return () if node.op == "dim" else node.args[0].args if node.op == "field" else sources(node)


def _spread(
    nodes: Sequence[Node], parameters: Positions, found: set[Node], is_reached: Callable[[Node], bool]
) -> set[Node]:
    """Add the parameters to `found`, and then each term that is reached from those already there."""
    users = users_of(nodes, _sources)
    pending = [node for node in nodes if node.op == "parameter" and node.place.parameter in parameters]
    found.update(pending)
    while pending:
        for user in users[pending.pop()]:
            if user not in found and user.type is not EFFECT and is_reached(user):
                found.add(user)
                pending.append(user)
    return found


class _Sets(Copier):
    def __init__(self, whole: Dependence, use: Use, nodes: Sequence[Node]) -> None:
        super().__init__(build := Builder(whole.primitives))
        self.whole, self.tangents = whole, whole.tangents(use.function, use.tangents)
        self.varying = _spread(nodes, use.varying | use.tangents, set(), lambda _: True)
        self.sets = SetBuilder(build, build.parameters(use.function.parameters + RECORDER)[-len(RECORDER) :])
        self.vanishes: dict[Node, Node] = {}  # For a factor, a test that it is zero whatever the point.
        self.decisions: set[Node] = set()  # The truth values and integers that come from tangents.

    def visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node.op == "tuple":
            return self.build.pack(args)
        if node.op == "require" and not self.tangents.isdisjoint(node.args):
            return args[0]
        if is_extern(node) and not self.tangents.isdisjoint(node.args):
            cause = "Python computes a derivative here, so its pattern cannot be found"
            raise UnsupportedError(cause, "use `jacobian` or `hessian`, which are dense", node.position)
        if node.op == "call" and not is_extern(node):
            tangents, varying = _positions(node.args, self.tangents), _positions(node.args, self.varying)
            callee = self.whole.callee(callee_of(node), tangents, varying)
            return self.build.node("call", (*args, *self.sets.recorder), node.type, callee)
        if node in self.tangents and is_real(node.type):
            return self._set(node, args)
        copy = super().visit(node, args)
        if node in self.tangents:
            self.decisions.add(copy)
        elif node.type is REAL and (test := self._vanishing(node, copy)):
            self.vanishes[node] = test
        return copy

    def as_set(self, old: Node) -> Node:
        """A term's copy as a set. That is empty unless the term is a tangent, or a tape that has yet to be written."""
        copy = self.copies[old]
        if old in self.tangents or old.op == "tape":
            return copy
        return self.sets.empties(self.build.shape(copy), copy) if isinstance(old.type, Buffer) else self.sets.empty

    def _vanishing(self, factor: Node, copy: Node) -> Node | None:
        if factor not in self.varying:
            return self.build("eq", copy, 0.0)
        parts = factor.args if factor.op in _PRODUCTS else factor.args[:1] if factor.op in ("neg", "div") else ()
        tests = [self.vanishes[part] for part in parts if part in self.vanishes]
        return self.build.fold("either", tests) if tests else None

    def _set(self, node: Node, args: tuple[Node, ...]) -> Node:
        sets, olds = self.sets, node.args
        moving = [index for index, old in enumerate(olds) if old in self.tangents]
        match node.op:
            case "parameter" | "field" | "load" | "reserve" | "reshape":
                return super().visit(node, args)
            case "carry":
                return Slot(self.region(node.scope), self.as_set(node.slot.initial)).carry
            case "out":
                out = super().visit(node, args)
                out.slot.next = self.as_set(node.slot.next)
                return out
            case "select":
                return self.build("select", args[0], *map(self.as_set, olds[1:]))
            case "store":
                return self.build("store", *map(self.as_set, olds[:2]), *args[2:])
            case "add_at":
                return sets.merged_at(self.as_set(olds[0]), self.as_set(olds[1]), args[2:])
            case "add_arrays":
                return functools.reduce(sets.merged, (args[k] for k in moving))
            case _ if node.operation:
                shares = (sets.through(node.operation, args, k) for k in moving)
                return functools.reduce(sets.union if node.type is REAL else sets.merged, shares)
        if any(isinstance(part.type, Buffer) for part in (node, *olds)):
            raise InternalError(f"it is not known how dependences pass through `{node.op}`")
        union = functools.reduce(sets.union, (args[k] for k in moving))
        for factor in olds if node.op in _PRODUCTS else ():
            if factor in self.vanishes:
                union = sets.unless(self.vanishes[factor], union)
        return union
