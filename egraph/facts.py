"""Describing a program to the rules, as facts about numbered nodes.

The rules are given no terms, only rows of relations, which `rules/structure/terms.rules` declares and turns into terms.
So the rules can still tell two nodes apart after proving their values equal, which differentiation needs.

    y = sin(x) * 2.0        parameter(1)   Def1(2, "sin", 1)   constant(3, 2.0)   Def2(4, "mul", 2, 3)
"""

from __future__ import annotations

import functools
from collections import defaultdict

from satgrad.rules.dsl.compiler import is_plain, quote, symbol
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.analysis.precision import single_terms
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.callees import Callee, callee_of, leaf_types
from satgrad.terms.operations import CORE
from satgrad.terms.program import TOP, Function, Kind, Node, Region
from satgrad.terms.types import REAL, Product, Type

Row = tuple[int | float | str, ...]
_KINDS = {Kind.ASCENDING: "ascends", Kind.DESCENDING: "descends", Kind.PROVIDED: "branches"}


class Facts:
    """The facts that `terms.rules`, `split.rules` and `calls.rules` need of any function."""

    def __init__(self, function: Function, engine: Engine) -> None:
        self.function, self.engine = function, engine
        self.schedule = Schedule(function.result)
        self.nodes: list[Node | None] = [None]  # By number. A subscript has a number too, and None here.
        self.numbers: dict[Node, int] = {}
        self.regions = [TOP, *self.schedule.regions]
        self.region_numbers = {region: number for number, region in enumerate(self.regions)}
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self.callees: dict[Callee, int] = {}
        self._types: dict[Type, int] = {}
        self._subscripts: dict[tuple[Node, ...], int] = {}

        for node in self.schedule.nodes:
            self.number(node)
        for node in self.schedule.nodes:
            self.describe(node)
        for region in self.schedule.regions:
            self.add(_KINDS[region.kind], region, region.control)
            if region.proceed:
                self.add("continues_while", region, region.proceed)
        self.add("result", function.result)
        self.add("typed", function.result, self._type(function.result.type))

    @functools.cached_property
    def singles(self) -> set[Node]:
        """See Note [Single precision]."""
        return single_terms(self.schedule.nodes)

    def take(self) -> dict[str, list[Row]]:
        """The facts stated since the last call."""
        rows, self._rows = self._rows, defaultdict(list)
        return rows

    def add(self, relation: str, *row: Node | Region | float | str) -> None:
        """State a fact. Nodes and regions go by their numbers."""
        self._rows[relation].append(tuple(map(self._cell, row)))

    def _cell(self, x: Node | Region | float | str) -> float | str:
        return self.numbers[x] if isinstance(x, Node) else self.region_numbers[x] if isinstance(x, Region) else x

    def number(self, node: Node | None) -> int:
        """A new number. If the node has one already, the new one is a proxy for it."""
        self.nodes.append(node)
        if node:
            self.numbers.setdefault(node, len(self.nodes) - 1)
        return len(self.nodes) - 1

    def describe(self, node: Node) -> None:
        match node.op:
            case "const" if node.type is REAL and is_plain(node.value):
                self.add("constant", node, node.value)
            case "const":
                self.add("Def0", node, repr(node.data))
            case "parameter":
                self.add("parameter", node)
                self.add("typed", node, self._type(node.type))
            case "counter":
                self.add("counts", node.scope, node)
            case "site":
                self.add("allocates", node.scope, node)
            case "carry":
                self.add("carries", node.scope, node, node.slot.initial, node.slot.next, node.slot.out)
                self.add("typed", node, self._type(node.type))
            case "tuple":
                for index, item in enumerate(node.args):
                    self.add("element", node, index, item)
            case "call":
                self.describe_call(node, callee_of(node), node.type)
                self.add("takes", node, len(node.args))
            case "field":
                self.add("field", node, node.args[0], node.index)
            case op if op in CORE and CORE[op].variadic:
                arity = CORE[op].arity
                self.add(f"Def{arity + 1}", node, op, *node.args[:arity], self.subscript(node.args[arity:]))
            case op if op != "out":
                self.add(f"Def{len(node.args)}", node, op, *node.args)

    def describe_call(self, call: Node, callee: Callee, result: Type) -> None:
        self.add("invokes", call, self.callee_number(callee), self._type(result))
        for index, argument in enumerate(call.args):
            self.add("given", call, index, argument, self._type(argument.type))

    def callee_number(self, callee: Callee) -> int:
        return self.callees.setdefault(callee, len(self.callees))

    def subscript(self, items: tuple[Node, ...]) -> int:
        """The number of a subscript or a shape, which rules see as the list `at(i, at(j, end))`."""
        if items not in self._subscripts:
            number = self._subscripts[items] = self.number(None)
            if items:
                self.add("Def2", number, "at", items[0], self.subscript(items[1:]))
            else:
                self.add("Def0", number, "end")
        return self._subscripts[items]

    def _type(self, type: Type) -> int:
        if type not in self._types:
            number = self._types[type] = len(self._types)
            if isinstance(type, Product):
                self.add("width", number, len(type.items))
                offset = 0
                for index, item in enumerate(type.items):
                    self.add("component", number, index, self._type(item))
                    self.add("offset", number, index, offset)
                    offset += len(leaf_types([item]))
            else:
                self.add("leaf", number)
        return self._types[type]


def fact_text(relation: str, row: Row) -> str:
    """A fact in egglog's syntax."""
    cells = (quote(x) if isinstance(x, str) else number_text(x) for x in row)
    return f"({' '.join([symbol(relation), *cells])})"


def number_text(number: float) -> str:
    return repr(number).replace("e+", "e")
