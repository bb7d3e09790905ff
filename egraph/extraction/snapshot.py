"""A saturated e-graph as plain Python data, for extraction to search.

A *class* is a set of terms that the rules have proved equal, and is known by its number. Each *member* (an e-node) is
one way to compute the class from other classes. A *marker*, such as `adjoint(7)`, only names a class: it is never a
member, so it cannot be extracted, and a needed class that holds only markers is an error.
"""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from satgrad.egraph.facts import Facts
from satgrad.egraph.saturate import EGraph
from satgrad.terms.callees import Callee
from satgrad.terms.costs import frequency
from satgrad.terms.formulas import Applied, evaluate_formula
from satgrad.terms.program import TOP, Node, Region
from satgrad.terms.support.errors import CompileError, NotDifferentiableError, Position, RuleError


class Scope(NamedTuple):
    """A region of the source, or the reverse region that mirrors it in the reverse sweep."""

    region: Region
    is_reversed: bool = False

    @property
    def parent(self) -> Scope:
        parent = self.region.parent
        return Scope(parent, self.is_reversed and parent is not TOP)

    @property
    def frequency(self) -> float:
        return frequency(self.region.loop_depth)


TOP_SCOPE = Scope(TOP)
_TUPLE_MARKERS = ("item", "inside", "after", "spread", "spread_items", "received")


class Marker(NamedTuple):
    """A marker applied to its operands, such as `adjoint(7)`. Each operand is a number, a `Scope` or a `SlotName`."""

    name: str
    operands: tuple[Any, ...]


class SlotName(NamedTuple):
    """A term of the sort `Slot`, such as `part(bar(7), 0)`."""

    role: str  # The constructor: own, dot, bar, shape_only or cotangent.
    number: int
    path: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Member:
    """One way to compute a class. The subclasses are for operations that hold something besides their operands."""

    op: str
    args: tuple[int, ...] = ()
    scope: Scope | None = None  # Where it stands, if its operands do not decide that.
    needs: tuple[int, ...] = ()  # The classes that define its slot and its region, or that its routine makes.

    @property
    def inputs(self) -> tuple[int, ...]:
        return *self.args, *self.needs


@dataclass(frozen=True, slots=True, kw_only=True)
class Constant(Member):
    value: bool | int | float


@dataclass(frozen=True, slots=True, kw_only=True)
class OfSlot(Member):
    """A `parameter`, `carry`, `out` or `site`."""

    owner: Scope  # The region that the slot belongs to. An `out` stands just outside it.
    slot: SlotName


@dataclass(frozen=True, slots=True, kw_only=True)
class Call(Member):
    callee: Callee


@dataclass(frozen=True, slots=True, kw_only=True)
class Output(Member):
    index: int  # Which leaf of a call's result it is.


class Snapshot:
    def __init__(self, graph: EGraph, facts: Facts) -> None:
        self.facts = facts
        declarations = facts.engine.declarations
        declared = {name: d for name, d in declarations.items() if d.result not in (None, "Number", "Tree")}
        operations = [f"Op{arity}" for arity in range(facts.engine.compiler.widest + 1)]
        self._tables = graph.tables([*declared, "Number", *operations])
        self._scopes = {c: Scope(facts.regions[r], r != 0) for r, c in self._tables["back"]}
        self._scopes |= {c: Scope(facts.regions[r]) for r, c in self._tables["ahead"]}
        self._slots = self._slot_names()

        self._named: dict[Marker, int] = {}
        self.markers: dict[int, list[Marker]] = defaultdict(list)
        readers: dict[str, Any] = {"Scope": self._scopes.get, "Slot": self._slots.get}
        for name, declaration in declared.items():
            for *row, result in self._tables[name] if declaration.kind == "marker" else ():
                operands = (readers.get(sort, int)(x) for sort, x in zip(declaration.operands, row, strict=True))
                marker = Marker(name, tuple(operands))
                self._named[marker] = result
                self.markers[result].append(marker)

        self.members: dict[int, list[Member]] = defaultdict(list)
        self._read_members(operations)
        self._add_by_products()

    def named(self, name: str, *operands: Any) -> int:
        return self.class_of(Marker(name, operands))

    def class_of(self, marker: Marker) -> int:
        """The class of a marker. If no rule mentioned it, a class that holds nothing else."""
        if marker not in self._named:
            self._named[marker] = number = -len(self._named) - 1
            self.markers[number].append(marker)
        return self._named[marker]

    def _slot_names(self) -> dict[int, SlotName]:
        roles = ("own", "dot", "bar", "shape_only", "cotangent")
        names = {slot: SlotName(role, number) for role in roles for number, slot in self._tables[role]}
        parts = {slot: (whole, index) for whole, index, slot in self._tables["part"]}

        def name(slot: int) -> SlotName:
            if slot not in names:
                whole = name(parts[slot][0])
                names[slot] = whole._replace(path=(*whole.path, parts[slot][1]))
            return names[slot]

        for slot in parts:
            name(slot)
        return names

    def _read_members(self, operations: list[str]) -> None:
        tables, members = self._tables, self.members
        for number, result in tables["Number"]:
            members[result].append(Constant("const", value=number + 0.0))
        callees = list(self.facts.callees)
        for number, arguments, result in tables["call"]:
            members[result].append(Call("call", (arguments,), callee=callees[number]))
        for call, index, result in tables["output"]:
            members[result].append(Output("output", (call,), index=index))
        for table in operations:
            for op, *args, result in tables[table]:
                is_literal = not args and op not in ("end", "zero")
                members[result].append(Constant("const", value=_literal(op)) if is_literal else Member(op, tuple(args)))
        for number, result in tables["counter"]:
            scope = self._scopes[number]
            members[result].append(Member("counter", (), scope, self._controls(scope)))
        for number, slot, result in tables["site"]:
            scope, name = self._scopes[number], self._slots[slot]
            members[result].append(OfSlot("site", (), scope, self._controls(scope), owner=scope, slot=name))
        for op in ("carry", "out"):
            for number, slot, result in tables[op]:
                scope, name = self._scopes[number], self._slots[slot]
                if scope == TOP_SCOPE:
                    members[result].append(OfSlot("parameter", owner=scope, slot=name))
                    continue
                needs = (self.named("initial", scope, name), self.named("next", scope, name), *self._controls(scope))
                home = scope if op == "carry" else scope.parent
                members[result].append(OfSlot(op, (), home, needs, owner=scope, slot=name))
        for number, value, result in tables["taped"]:
            region = self.facts.regions[number]
            needs = (*self._controls(Scope(region)), *self._controls(Scope(region, True)))
            members[result].append(Member("taped", (value,), scope=Scope(region, True), needs=needs))

    def _add_by_products(self) -> None:
        """Give a class to what a routine makes on the way, such as `lu(a)`, so that its cost counts, and only once."""
        arrays = self.facts.engine.primitives.arrays
        classes = {m: number for number, listed in self.members.items() for m in listed if m.op in arrays}
        numbers = itertools.count(max([*self.members, *self.markers]) + 1)

        def class_of(member: Member) -> int:
            if member not in classes:
                classes[member] = next(numbers)
                self.members[classes[member]].append(member)
            return classes[member]

        def applied(op: str, args: list[int]) -> int:
            return class_of(Member(op, tuple(args)))

        def constant(number: float) -> int:
            return class_of(Constant("const", value=number))

        for member, number in list(classes.items()):
            operation, listed = arrays[member.op], self.members[number]
            operands = dict(zip((each.name for each in operation.parameters), member.args, strict=True))
            made = [x for x in operation.routine.arguments if isinstance(x, Applied)] if operation.routine else ()
            if needs := tuple(evaluate_formula(x, operands, applied, constant) for x in made):
                listed[listed.index(member)] = replace(member, needs=needs)

    def _controls(self, scope: Scope) -> tuple[int, ...]:
        """The classes that decide how often a region and those around it run."""
        if scope == TOP_SCOPE:
            return ()
        exits = [self.named("proceed", scope)] if scope.region.proceed and not scope.is_reversed else []
        return (self.named("control", scope), *exits, *self._controls(scope.parent))

    def source(self, marker: Marker) -> Node | Region | None:
        """The part of the program that a marker speaks of."""
        sorts = self.facts.engine.declarations[marker.name].operands
        for sort, operand in reversed(list(zip(sorts, marker.operands, strict=True))):
            if sort == "Node" or (sort == "Slot" and operand.role != "cotangent" and operand.number):
                return self.facts.nodes[int(operand if sort == "Node" else operand.number)]
            if sort == "Scope":
                return Scope(*operand).region
        return None

    def refusal(self, markers: list[Marker], fallback: Position | None) -> CompileError:
        """The error for a class that holds only markers."""
        marker = min(markers, key=lambda each: (each.name != "slope", self.source(each) is None))
        source = self.source(marker)
        position = (source and source.position) or fallback
        if marker.name == "slope" and isinstance(source, Node):
            _mode, _node, index = marker.operands
            name = self.facts.engine.partial_name(source.op, index)
            remedy = f"give the rule `{name}` in a rule file, or wrap the operand in `stop_gradient`"
            return NotDifferentiableError(f"no rule gives the derivative of `{source.op}`", remedy, position)
        for share in (each for each in markers if each.name in ("push", "pull")):
            node = self.source(share)
            if isinstance(node, Node) and node.operation:
                operand = node.operation.parameters[share.operands[1]].name
                cause = f"no rule gives the derivative of `{node.op}` by `{operand}`"
                remedy = f"give it a `d` line with `d{operand}` in a rule file, or wrap the operand in `stop_gradient`"
                return NotDifferentiableError(cause, remedy, node.position or position)
        remedy = "restore the rule that was dropped or replaced"
        is_part = any(isinstance(operand, SlotName) and operand.path for operand in marker.operands)
        if is_part or any(each.name in _TUPLE_MARKERS for each in markers):
            return RuleError("no rule splits this tuple", remedy, position)
        what = "loop or branch" if isinstance(source, Region) else "operation"
        kind = RuleError if marker.name == "value" else NotDifferentiableError
        return kind(f"no rule resolves `{marker.name}` for this {what}", remedy, position)


def _literal(text: str) -> bool | int | float:
    number: bool | int | float = float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
    return number
