"""Reading a rule as claims about numbers, which `sampling` tests and `proving` tries to prove.

A claim has two formulas and some premises. For `sqrt(x)**2 => x if x >= 0` these are `sqrt(x)**2`, `x` and
`x >= 0 or isnan(x)`, since that is all that the guard makes sure of. A `d` line claims that one formula is the slope of
the other, and a rule of an analysis claims what the `means` clause of its conclusion says. A rule that speaks of arrays
or of the program's structure has no claims, and raises `Structural`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from satgrad.rules.dsl.formulas import NAMED_NUMBERS, Functions, literal, operation
from satgrad.rules.dsl.guards import alternatives
from satgrad.rules.dsl.ruleset import Engine
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Conclusion, Partial, PrimitiveStatement, Rule
from satgrad.terms.formulas import Applied, Formula, substituted


class Kind(Enum):
    """What a variable ranges over."""

    FLOAT = "float"
    CONSTANT = "constant"  # Finite, and never -0.0.
    TRUTH = "truth"


@dataclass(frozen=True)
class Claim:
    """Wherever the premises hold, the two sides are as close as the tier demands."""

    left: Formula
    right: Formula
    premises: tuple[Formula, ...]
    kinds: Mapping[str, Kind]
    tier: str | None  # None for a fact of an analysis: the left side is true.
    by: str | None = None  # If given, the right side is the slope of the left by this variable.
    unread: str | None = None  # A premise with no meaning for numbers. Leaving it out makes the claim stronger.

    @functools.cached_property
    def parts(self) -> list[Formula]:
        return [part for formula in (self.left, self.right, *self.premises) for part in parts(formula)]


class Refuted(Exception):
    """A claim is false. The text is a counterexample."""


class Structural(Exception):
    """The rule speaks of more than numbers."""


def call(op: str, *args: Formula) -> Applied:
    return Applied(op, args)


def parts(formula: Formula) -> Iterator[Formula]:
    yield formula
    for arg in formula.args if isinstance(formula, Applied) else ():
        yield from parts(arg)


TRUE, ZERO = call("le", 0.0, 0.0), call("zero")


def claims_of(rule: Rule | Partial, engine: Engine) -> list[Claim]:
    """A claim for each conclusion and each way that the guard may hold. Raises `Structural` if there are none."""
    if isinstance(rule, Partial):
        return [_slope(rule, engine)]
    return [
        _Reader(engine).claim(rule, conclusion, premises)
        for conclusion in rule.conclusions
        for premises in alternatives(rule.guard)
    ]


def _slope(partial: Partial, engine: Engine) -> Claim:
    op, slope = partial.primitive, engine.functions.slope(partial)
    kinds = {x: Kind.TRUTH if Functions.wants_truth(op, k) else Kind.FLOAT for k, x in enumerate(partial.parameters)}
    value = call(op, *partial.parameters)
    return Claim(value, slope, _domain(value, engine), kinds, "algebra", partial.parameters[partial.index])


def linearity_claim(statement: PrimitiveStatement, group: Sequence[str], engine: Engine) -> Claim:
    """The claim of a `linear in` clause: f(k x + x') = k f(x) + f(x')."""
    value = call(statement.name, *statement.parameters)
    other = substituted(value, {x: f"{x}'" for x in group})
    mixed = substituted(value, {x: call("add", call("mul", "factor'", x), f"{x}'") for x in group})
    kinds = {name: Kind.FLOAT for name in parts(mixed) if isinstance(name, str)}
    premises = _domain(call("both", value, other), engine)
    return Claim(mixed, call("add", call("mul", "factor'", value), other), premises, kinds, "algebra")


def _domain(formula: Formula, engine: Engine) -> tuple[Formula, ...]:
    """The conditions that `domain` clauses put on the calls in a formula."""
    return tuple(
        substituted(
            engine.functions.condition(condition, statement.parameters),
            dict(zip(statement.parameters, part.args, strict=True)),
        )
        for part in parts(formula)
        if isinstance(part, Applied) and (statement := engine.statements.get(part.op))
        for condition in statement.domain
    )


class _Reader:
    """Reads one conclusion of a rule, under one list of premises."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.functions = engine, engine.functions
        self.kinds: dict[str, Kind] = {}
        self.equals: dict[str, Formula] = {}  # The variables that premises such as `y is f(x)` have defined.
        self.premises: list[Formula] = []
        self.in_guard = False

    def claim(self, rule: Rule, conclusion: Conclusion, premises: Sequence[Expression]) -> Claim:
        for rewrite in (c for c in rule.conclusions if c.arrow == "=>"):
            self.read(rewrite.left)
        self.in_guard = True
        unread = None
        for premise in premises:
            try:
                self.premise(premise)
            except Structural:
                if not rule.is_identity:
                    raise
                unread = ast.unparse(premise.tree)
        self.in_guard = False
        left, right, tier = conclusion.left, conclusion.right, None
        sides: tuple[Formula, Formula]
        if right is None:
            sides = self.fact(left), TRUE
        elif isinstance(left.tree, ast.Call) and operation(left)[0] in self.engine.declarations:
            sides = self.fact(left, self.read(right, Kind.CONSTANT)), TRUE
        else:
            first = self.read(left)
            sides, tier = (first, self.read(right, self.kind_of(first))), rule.tier or "exact"
        kinds = {name: kind for name, kind in self.kinds.items() if name not in self.equals}
        first, second, *conditions = (substituted(formula, self.equals) for formula in (*sides, *self.premises))
        return Claim(first, second, tuple(conditions), kinds, tier, None, unread)

    def premise(self, premise: Expression) -> None:
        match premise.tree:
            case ast.Compare(left=left, ops=[ast.Is() | ast.Eq()], comparators=[right]):
                self.equate(premise.part(left), premise.part(right))
            case ast.Compare():
                name, operands = operation(premise)
                a, b = map(self.read, operands)
                # The bounds of a term say nothing of whether it is NaN.
                unknown = call("either", call("isnan", a), call("isnan", b))
                self.premises.append(call("either", call(name, a, b), unknown))
            case ast.Call() if operation(premise)[0] in self.engine.declarations:
                self.premises.append(self.fact(premise))
            case _:
                self.premises.append(self.read(premise, Kind.TRUTH))

    def equate(self, subject: Expression, pattern: Expression) -> None:
        """`y is f(x)` defines y where it can, since random points would seldom satisfy it as an equation."""
        value, name = (substituted(self.read(side), self.equals) for side in (pattern, subject))
        if isinstance(name, str) and name not in parts(value):
            if self.kinds[name] is Kind.CONSTANT:
                self.premises.append(call("isfinite", value))
            self.equals = {other: substituted(known, {name: value}) for other, known in self.equals.items()}
            self.equals[name] = value
        else:
            self.premises.append(call("eq", name, value))

    def fact(self, fact: Expression, *value: Formula) -> Formula:
        """What a relation, or a bound with that value, means."""
        name, operands = operation(fact)
        declared = self.engine.declarations[name]
        if declared.meaning is None:
            raise Structural
        meaning = self.functions.condition(declared.meaning, declared.variables)
        kinds = (Kind.FLOAT if sort == "Term" else Kind.CONSTANT for sort in declared.operands)
        values = [*map(self.read, operands, kinds), *value]
        return substituted(meaning, dict(zip(declared.variables, values, strict=False)))

    def kind_of(self, formula: Formula) -> Kind:
        formula = substituted(formula, self.equals)
        return Kind.TRUTH if isinstance(formula, Applied) and formula.op in self.functions.tests else Kind.FLOAT

    def is_constant(self, formula: Formula) -> bool:
        variables = (part for part in parts(substituted(formula, self.equals)) if isinstance(part, str))
        return all(self.kinds[name] is Kind.CONSTANT for name in variables)

    def read(self, expression: Expression, kind: Kind = Kind.FLOAT) -> Formula:
        number = literal(expression)
        if number is not None:
            return number
        if isinstance(expression.tree, ast.Name):
            name = expression.tree.id
            if name == "zero" or name in NAMED_NUMBERS:
                return NAMED_NUMBERS.get(name, ZERO)
            if name == "end" or (name in self.engine.declarations and not self.engine.declarations[name].operands):
                raise Structural
            if self.kinds.get(name, Kind.FLOAT) is Kind.FLOAT:
                self.kinds[name] = kind
            return name
        if isinstance(expression.tree, ast.Starred):
            raise Structural
        name, operands = operation(expression)
        if name == "number":
            value = self.read(operands[0], Kind.CONSTANT)
            return call("add", value, 0.0) if isinstance(value, Applied) else value  # egglog has no -0.0.
        if name in self.engine.declarations:
            return self.bound(expression)
        if name not in self.functions.arities:
            raise Structural
        inherited = kind if kind is Kind.CONSTANT or name == "select" else Kind.FLOAT
        args = [
            self.read(x, Kind.TRUTH if Functions.wants_truth(name, k) else inherited) for k, x in enumerate(operands)
        ]
        is_by_egglog = kind is Kind.CONSTANT or (self.in_guard and all(map(self.is_constant, args)))
        return call("fmod" if name == "mod" and is_by_egglog else name, *args)  # egglog's `%` is C's `fmod`.

    def bound(self, expression: Expression) -> str:
        """`lower(a)` may be any number that is a true bound of a."""
        name = ast.unparse(expression.tree)
        if name not in self.kinds:
            self.premises.append(self.fact(expression, name))
            self.kinds[name] = Kind.CONSTANT
        return name
