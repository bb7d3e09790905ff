"""Checking an identity on arrays or indices, by trying instances of it.

Such a rule has no formula to sample. So its variables are given small random arrays, subscripts and numbers, both sides
are built as terms, and the reference interpreter must give them the same value, as closely as the tier demands.
The arrays have any ranks and lengths that the left side allows.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.rules.check.claims import Refuted, Structural
from satgrad.rules.dsl.formulas import COMPARISONS, NAMED_NUMBERS, Functions, literal, operation, operations_in
from satgrad.rules.dsl.sorts import GIVE_ARRAYS, operand_sorts
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Rule
from satgrad.terms.array_operations import ANY_AXES, number_of, rank_of
from satgrad.terms.builder import Builder
from satgrad.terms.interpret import interpret
from satgrad.terms.operations import CORE, Primitives
from satgrad.terms.program import TOP, Function, Node, Place
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

Shape = tuple[int, ...]
_TRIALS, _ATTEMPTS = 60, 5000
_LENGTHS = (1, 2, 2, 3, 3)  # They are short, so that two subscripts are often equal.
_TOLERANCE = 1e-9
# Under `normwise`, the sides may differ by as much as the left one does if its operands change by this much of their
# norms. Every other instance has matrices of this condition, so that a rule which squares it fails.
_BACKWARD_ERROR, _CONDITION, _PERTURBATIONS = 1e-13, 1e7, 3
_TYPES: dict[str, Type] = {"real": REAL, "index": INT, "truth": BOOL}
_OF_CHAIN_RULE = {"compose", "scaled", "transpose", "fitted"}


class _Misfit(Exception):
    """The shapes that were drawn do not suit the rule."""


def has_instances(rule: Rule, primitives: Primitives) -> bool:
    """Whether it is a plain identity, whose sides and guard can be built as terms."""
    try:
        with contextlib.suppress(Refuted):
            next(_instances(rule, primitives), None)
    except Structural:
        return False
    return True


def try_instances(rule: Rule, primitives: Primitives) -> int:
    """How many random instances satisfied the guard. Raises `Refuted` if the sides differ in one of them."""
    tried = 0
    for instance in itertools.islice(_instances(rule, primitives), _TRIALS):
        if not instance.value(instance.guard):
            continue
        tried += 1
        left, right = instance.value(instance.left), instance.value(instance.right)
        is_alike = instance.left.type == instance.right.type and np.shape(left) == np.shape(right)
        if not (is_alike and _agree(left, right, instance, _tier_of(rule))):
            where = ", ".join(f"{name} = {_shown(value)}" for name, value in instance.given.items())
            raise Refuted(f"at {where} the left side is {_shown(left)} and the right side is {_shown(right)}")
    return tried


def _tier_of(rule: Rule) -> str | None:
    """The chain rule's own products of matrices have no written order, so no tier promises their bits."""
    operations = set(operations_in(rule.conclusions[0].left))
    return "normwise" if rule.tier == "exact" and "compose" in operations <= _OF_CHAIN_RULE else rule.tier


def _instances(rule: Rule, primitives: Primitives) -> Iterator[_Instance]:
    random, count = np.random.default_rng(0), 0
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(_Misfit):
            yield _Instance(rule, primitives, random, _tier_of(rule) == "normwise" and count % 2 == 1)
            count += 1


def _agree(left: Any, right: Any, instance: _Instance, tier: str | None) -> bool:
    if tier != "normwise" or not np.all(np.isfinite(left)):
        tolerance = 0 if tier == "exact" else _TOLERANCE
        return np.allclose(left, right, tolerance, tolerance, equal_nan=True)
    nearby = (instance.value(instance.left, instance.perturbed()) for _ in range(_PERTURBATIONS))
    bound = max(_norm(np.subtract(each, left, dtype=float)) for each in nearby) + _BACKWARD_ERROR * _norm(left)
    return _norm(np.subtract(right, left, dtype=float)) <= bound


def _norm(value: Any) -> float:
    return float(np.linalg.norm(np.ravel(value)))


def _shown(value: Any) -> str:
    return str(np.round(value, 6).tolist() if np.asarray(value).dtype == float else value)


class _Instance:
    """A rule's two sides and its guard as terms, with random values for its variables."""

    def __init__(self, rule: Rule, primitives: Primitives, random: np.random.Generator, is_ill_conditioned: bool):
        self.primitives, self.random, self.build = primitives, random, Builder(primitives)
        self.is_ill_conditioned = is_ill_conditioned
        self.variables: dict[str, tuple[list[Node], Shape]] = {}
        self.given: dict[str, Any] = {}
        self.arguments: dict[Node, Any] = {}

        conclusion, *others = rule.conclusions
        premises = ast.walk(rule.guard.tree) if rule.guard else ()
        if others or conclusion.right is None or any(isinstance(node, ast.Is) for node in premises):
            raise Structural
        self.is_drawing = True  # The left side decides the shapes, and the rest must take them as they are.
        (self.left,) = self.terms(conclusion.left, "real", self._shape())
        self.is_drawing = False
        sort = next((sort for sort, type in _TYPES.items() if type == self.left.type), "array")
        (self.right,) = self.terms(conclusion.right, sort)
        (self.guard,) = self.terms(rule.guard, "truth") if rule.guard else [self.build.constant(True)]

    def value(self, term: Node, arguments: Sequence[Any] | None = None) -> Any:
        function = Function("side", tuple(node.type for node in self.arguments), term)
        return interpret(function, list(arguments or self.arguments.values()), self.primitives, ())

    def perturbed(self) -> list[Any]:
        def moved(x: Any) -> Any:
            return x + _BACKWARD_ERROR * _norm(x) * self.random.normal(size=np.shape(x))

        return [moved(x) if node.element is REAL else x for node, x in self.arguments.items()]

    def _shape(self) -> Shape:
        return tuple(self._length() for _ in range(self.random.choice([1, 2, 2])))

    def _length(self) -> int:
        return _LENGTHS[self.random.integers(len(_LENGTHS))]

    def _require(self, fits: bool) -> None:
        if self.is_drawing and not fits:
            raise _Misfit

    def terms(self, expression: Expression, sort: str, shape: Shape = ()) -> list[Node]:
        """One term, or for a subscript or a shape, one for each axis. `shape` is the array's, or the indexed one's."""
        if (number := literal(expression)) is not None:
            return [self.build.constant(number)]
        if isinstance(expression.tree, ast.Name):
            return self._named(expression.tree.id, sort, shape)
        if isinstance(expression.tree, ast.Starred):
            raise Structural
        name, operands = operation(expression)
        if name == "number":
            return self.terms(operands[0], "real")
        if name == "at":
            self._require(bool(shape))
            return [*self.terms(operands[0], "index", shape[:1]), *self.terms(operands[1], sort, shape[1:])]
        count = len(operands)
        sorts = operand_sorts(name, self.primitives) or [self._sort_of_operand(name, k, sort) for k in range(count)]
        if name in self.primitives.arrays:
            shapes = self._shapes_of_operands(name, shape if sort == "array" else None)
        else:
            whole = shape if name in (*GIVE_ARRAYS, "select") else self._shape()
            shapes = [whole if each in ("array", "subscript", "shape") else () for each in sorts]
        term = self.build(name, *(x for each in zip(operands, sorts, shapes, strict=True) for x in self.terms(*each)))
        if term.operation and any(
            rank_of(x.type) != len(p.axes) for x, p in zip(term.args, term.operation.parameters, strict=True)
        ):
            self._require(False)
            raise Refuted(f"`{name}` is given an array of the wrong rank on the right side")
        return [term]

    def _shapes_of_operands(self, name: str, result: Shape | None) -> list[Shape]:
        """Shapes that fit the operation's declaration, and give its result the shape that is wanted, if one is."""
        declared = self.primitives.arrays[name]
        rank = len(result if result and declared.result.axes == (ANY_AXES,) else self._shape())
        declared = declared.at_ranks([rank] * len(declared.parameters))
        lengths = {length: self._length() for length in declared.sources}
        lengths |= {n: k for n, k in zip(declared.result.axes, result or (), strict=False) if isinstance(n, str)}
        self._require(result is None or result == _lengths_of(declared.result.axes, lengths))
        return [_lengths_of(parameter.axes, lengths) for parameter in declared.parameters]

    def _sort_of_operand(self, op: str, index: int, result: str) -> str:
        if Functions.wants_truth(op, index):
            return "truth"
        if op == "select":
            return result
        if op in self.primitives or op in COMPARISONS:
            return "real"
        if op == "dim":
            return ("array", "index")[index]
        if op not in CORE or CORE[op].evaluate is None:
            raise Structural
        return "index"

    def _named(self, name: str, sort: str, shape: Shape) -> list[Node]:
        if name == "zero" or name in NAMED_NUMBERS:
            return [self.build("zero") if name == "zero" else self.build.constant(NAMED_NUMBERS[name])]
        if name == "end":
            self._require(not shape)
            return []
        if name not in self.variables:
            self.variables[name] = self._fresh(name, sort, shape), shape
        terms, drawn = self.variables[name]
        self._require(drawn == shape or sort not in ("array", "subscript", "shape"))
        return terms

    def _fresh(self, name: str, sort: str, shape: Shape) -> list[Node]:
        random = self.random
        if sort in ("site", "shape"):
            return [self.build.site(TOP)] if sort == "site" else list(map(self.build.constant, shape))
        if sort == "array":
            self.given[name] = self._array(shape)
            return [self._parameter(self.given[name], Buffer(REAL, len(shape)))]
        if sort == "subscript":
            self.given[name] = [int(random.integers(length)) for length in shape]
            return [self._parameter(index, INT) for index in self.given[name]]
        self.given[name] = {
            "real": round(random.normal(0, 2), int(random.choice([0, 2]))) + 0.0,  # Often whole, for guards.
            "index": int(random.integers(shape[0]) if shape else random.integers(-4, 5)),
            "truth": bool(random.integers(2)),
        }[sort]
        return [self._parameter(self.given[name], _TYPES[sort])]

    def _array(self, shape: Shape) -> Any:
        array = np.round(self.random.uniform(-1, 1, shape) + (3 * np.eye(*shape) if len(shape) == 2 else 0), 2)
        if not (self.is_ill_conditioned and len(shape) == 2):
            return array
        u, values, vt = np.linalg.svd(self.random.normal(size=shape), full_matrices=False)
        return u * np.geomspace(1, 1 / _CONDITION, len(values)) @ vt

    def _parameter(self, value: Any, type: Type) -> Node:
        node = self.build.parameter(Place(len(self.arguments)), type)
        self.arguments[node] = value
        return node


def _lengths_of(axes: Sequence[Any], lengths: Mapping[str, int]) -> Shape:
    return tuple(int(number_of(length, lengths)) for length in axes)
