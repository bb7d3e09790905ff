"""Checking an identity on arrays or indices, by trying instances of it.

Such a rule has no formula to sample. So its variables are given small random arrays, subscripts and numbers, both sides
are built as terms, and the reference interpreter must give them the same value.
"""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from satgrad.rules.check.claims import Refuted, Structural
from satgrad.rules.dsl.formulas import COMPARISONS, NAMED_NUMBERS, Functions, literal, operation
from satgrad.rules.dsl.sorts import operand_sorts
from satgrad.rules.dsl.syntax import Expression, Rule
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

_TRIALS = 60
_SIDE = 2  # The length of each axis. It is short, so that two subscripts are often equal.
_TYPES: dict[str, Type] = {"array": Buffer(REAL, 2), "real": REAL, "index": INT, "truth": BOOL}


def has_instances(rule: Rule, primitives: Primitives) -> bool:
    """Whether it is a plain identity, whose sides and guard can be built as terms."""
    try:
        _Instance(primitives, np.random.default_rng(0)).built(rule)
    except Structural:
        return False
    return True


def try_instances(rule: Rule, primitives: Primitives) -> int:
    """How many random instances satisfied the guard. Raises `Refuted` if the sides differ in one of them."""
    random, tried = np.random.default_rng(0), 0
    for _ in range(_TRIALS):
        instance = _Instance(primitives, random)
        first, second, guard = instance.built(rule)
        if not instance.value(guard):
            continue
        tried += 1
        left, right = instance.value(first), instance.value(second)
        tolerance = 0 if rule.tier == "exact" else 1e-9
        if first.type != second.type or not np.allclose(left, right, tolerance, tolerance, equal_nan=True):
            where = ", ".join(f"{name} = {_shown(value)}" for name, value in instance.given.items())
            raise Refuted(f"at {where} the left side is {_shown(left)} and the right side is {_shown(right)}")
    return tried


def _shown(value: Any) -> str:
    return str(np.round(value, 6).tolist() if np.asarray(value).dtype == float else value)


class _Instance:
    """Random values for a rule's variables."""

    def __init__(self, primitives: Primitives, random: np.random.Generator) -> None:
        self.primitives, self.random, self.build = primitives, random, Builder(primitives)
        self.variables: dict[str, list[Node]] = {}
        self.given: dict[str, Any] = {}
        self.arguments: dict[Node, Any] = {}

    def value(self, term: Node) -> Any:
        function = Function("side", tuple(node.type for node in self.arguments), term)
        return interpret(function, list(self.arguments.values()), self.primitives, ())

    def built(self, rule: Rule) -> tuple[Node, Node, Node]:
        """The two sides of a rule and its guard, as terms."""
        conclusion, *others = rule.conclusions
        premises = ast.walk(rule.guard.tree) if rule.guard else ()
        if others or conclusion.right is None or any(isinstance(node, ast.Is) for node in premises):
            raise Structural
        (left,) = self.terms(conclusion.left, "real")
        (right,) = self.terms(conclusion.right, next(sort for sort, type in _TYPES.items() if type == left.type))
        return left, right, self.terms(rule.guard, "truth")[0] if rule.guard else self.build.constant(True)

    def terms(self, expression: Expression, sort: str) -> list[Node]:
        """One term, or for a subscript or a shape, one for each axis."""
        if (number := literal(expression)) is not None:
            return [self.build.constant(number)]
        if isinstance(expression.tree, ast.Name):
            name = expression.tree.id
            if name == "zero" or name in NAMED_NUMBERS:
                return [self.build("zero") if name == "zero" else self.build.constant(NAMED_NUMBERS[name])]
            if name not in self.variables:
                self.variables[name] = self._fresh(name, sort)
            return self.variables[name]
        if isinstance(expression.tree, ast.Starred):
            raise Structural
        name, operands = operation(expression)
        if name == "number":
            return self.terms(operands[0], "real")
        sorts = operand_sorts(name, self.primitives) or [
            self._sort_of_operand(name, k, sort) for k in range(len(operands))
        ]
        return [self.build(name, *(term for pair in zip(operands, sorts, strict=True) for term in self.terms(*pair)))]

    def _sort_of_operand(self, op: str, index: int, result: str) -> str:
        if Functions.wants_truth(op, index):
            return "truth"
        if op == "select":
            return result
        if op in self.primitives or op in COMPARISONS:
            return "real"
        if op not in CORE or CORE[op].evaluate is None:
            raise Structural
        return "index"

    def _fresh(self, name: str, sort: str) -> list[Node]:
        random = self.random
        if sort in ("site", "shape"):
            return [self.build.site(TOP)] if sort == "site" else [self.build.constant(_SIDE)] * 2
        values: dict[str, Any] = {
            "array": np.round(random.uniform(-1, 1, (_SIDE, _SIDE)) + 3 * np.eye(_SIDE), 2),
            "real": round(random.normal(0, 2), int(random.choice([0, 2]))) + 0.0,  # Often whole, for guards.
            "index": int(random.integers(-4, 5)),
            "truth": bool(random.integers(2)),
            "subscript": random.integers(_SIDE, size=2).tolist(),
        }
        self.given[name] = values[sort]
        if sort == "subscript":
            return [self._parameter(index, INT) for index in values[sort]]
        return [self._parameter(values[sort], _TYPES[sort])]

    def _parameter(self, value: Any, type: Type) -> Node:
        node = self.build.parameter(Place(len(self.arguments)), type)
        self.arguments[node] = value
        return node
