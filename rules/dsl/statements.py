"""The statements of the rule language, as the parser gives them. docs/rules.md says what each means."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from satgrad.rules.dsl.spans import Expression, Span

TIERS = ("exact", "rounding", "normwise", "algebra")
SIMPLIFY, OPTIMISE = "simplify", "optimise"
TIERED = (SIMPLIFY, OPTIMISE)  # The second runs only once every derivative has been taken.
# In the first of these groups of phases, `y is f(x)` speaks of the program's nodes. In the second it speaks of terms.
ON_NODES = ("load", "activity", "derivatives", "forward", "reverse", "linearity", "types", "questions", "choice")
ON_TERMS = ("speculation", "ranges", "invariance", *TIERED)
PHASES = (*ON_NODES, *ON_TERMS)


@dataclass(frozen=True)
class Declaration:
    """A `sort`, `constructor`, `marker`, `relation` or `bound` statement."""

    kind: str
    name: str
    operands: tuple[str, ...]  # The sort of each column.
    columns: tuple[str, ...]  # The name of each column. It is empty if they have none.
    result: str | None
    merge: str | None
    span: Span
    meaning: Expression | None  # The `means` clause, to which the checker holds the rules.

    @property
    def variables(self) -> tuple[str, ...]:
        """The names by which a `means` clause knows the columns, and after them the value of a bound."""
        return (*self.columns, self.name) if self.columns else ("x", "y", "z")


@dataclass(frozen=True)
class PrimitiveStatement:
    """A `primitive` line, with its clauses."""

    name: str
    parameters: tuple[str, ...]
    is_test: bool
    body: Expression
    span: Span
    spellings: list[str] = field(default_factory=list)
    raises: list[tuple[str, Expression]] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    domain: list[Expression] = field(default_factory=list)
    linear_in: list[tuple[str, ...]] = field(default_factory=list)
    singularities: list[tuple[str, Expression]] = field(default_factory=list)


@dataclass(frozen=True)
class Partial:
    """A `d` line, which gives the partial derivative of a primitive by the parameter at `index`."""

    primitive: str
    parameters: tuple[str, ...]
    index: int
    body: Expression
    span: Span


@dataclass(frozen=True)
class Signature:
    """An operand or a result of an operation, such as `a[m, n]` or `count: int`."""

    name: Span
    axes: tuple[Expression, ...]
    is_int: bool


@dataclass(frozen=True)
class Linear:
    """A `linear in` clause of an operation, with a transpose for each of its operands or for none."""

    operands: tuple[Span, ...]
    transposes: tuple[Expression, ...]
    span: Span


@dataclass(frozen=True)
class OperationStatement:
    """An `operation` line, with its clauses."""

    name: str
    parameters: tuple[Signature, ...]
    results: tuple[Signature, ...]
    body: Expression
    span: Span
    routines: list[Expression] = field(default_factory=list)
    linear_in: list[Linear] = field(default_factory=list)
    constants: list[Span] = field(default_factory=list)
    independent: list[Span] = field(default_factory=list)
    keeps_single: list[Span] = field(default_factory=list)
    costs: list[Expression] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Differential:
    """The `d` line of an operation, or of one of its several results."""

    operation: str
    parameters: tuple[str, ...]
    result: str
    body: Expression
    span: Span


@dataclass(frozen=True)
class Notation:
    """A `define` line."""

    name: str
    parameters: tuple[str, ...]
    body: Expression
    span: Span


@dataclass(frozen=True)
class Conclusion:
    """One line of what a rule concludes: an equation, or a fact."""

    left: Expression
    arrow: str | None = None  # "=>" matches the left side, "=" builds it, and None asserts it.
    right: Expression | None = None


@dataclass(frozen=True)
class Rule:
    name: str
    phase: str
    tier: str | None
    conclusions: tuple[Conclusion, ...]
    guard: Expression | None
    span: Span
    operation: str | None = None  # The operation on arrays from whose differential it was made, if it was.

    @property
    def is_identity(self) -> bool:
        """Whether it is in a phase whose rules have tiers. The other rules are structural."""
        return self.phase in TIERED


@dataclass(frozen=True)
class Cost:
    """A new cost for an existing primitive."""

    primitive: str
    cost: float
    span: Span


@dataclass(frozen=True)
class Drop:
    name: str
    span: Span


Named = Declaration | PrimitiveStatement | OperationStatement | Notation  # These each introduce a name.
Statement = Named | Partial | Differential | Rule | Cost | Drop


def calls_in(statement: Statement) -> Iterator[tuple[ast.Name, list[ast.expr]]]:
    """The function's name and the operands of each call in a statement. Changing them changes the statement."""
    expressions: list[Expression | None] = []
    match statement:
        case PrimitiveStatement():
            conditions = (condition for _, condition in (*statement.raises, *statement.singularities))
            expressions = [statement.body, *statement.domain, *conditions]
        case Declaration():
            expressions = [statement.meaning]
        case Partial() | Differential() | Notation():
            expressions = [statement.body]
        case OperationStatement():
            expressions = [statement.body, *(each for clause in statement.linear_in for each in clause.transposes)]
        case Rule():
            expressions = [statement.guard, *(side for c in statement.conclusions for side in (c.left, c.right))]
    for node in (node for expression in expressions if expression for node in ast.walk(expression.tree)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func, node.args


def renamed(statement: Statement, names: Mapping[str, str]) -> Statement:
    """The statement with other names for some functions. Its expressions are changed in place."""
    for function, _ in calls_in(statement):
        function.id = names.get(function.id, function.id)
    match statement:
        case Differential():
            return replace(statement, operation=names.get(statement.operation, statement.operation))
        case PrimitiveStatement() | Declaration() | OperationStatement() | Notation():
            return replace(statement, name=names.get(statement.name, statement.name))
        case Cost() | Partial():
            return replace(statement, primitive=names.get(statement.primitive, statement.primitive))
    return statement
