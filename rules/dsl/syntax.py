"""The parser of the rule language, which turns the text of a rule file into statements.

A file is cut into statements by its indentation, and each statement is matched by a regular expression. The
expressions within it go through Python's own parser, and are never run. Every piece keeps its `Span`, so that later
stages can report a fault with its file, line and column. docs/rules.md is the reference for the language.
"""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from satgrad.terms.support.errors import LimitError, Position, RuleError, suggestion

TIERS = ("exact", "rounding", "normwise", "algebra")
SIMPLIFY, OPTIMISE = "simplify", "optimise"
TIERED = (SIMPLIFY, OPTIMISE)  # The second runs only once every derivative has been taken.
# In the first of these groups of phases, `y is f(x)` speaks of the program's nodes. In the second it speaks of terms.
ON_NODES = ("load", "activity", "derivatives", "forward", "reverse", "linearity", "types", "questions", "choice")
ON_TERMS = ("speculation", "ranges", "invariance", *TIERED)
PHASES = (*ON_NODES, *ON_TERMS)
_DECLARATIONS = ("sort", "constructor", "marker", "relation", "bound")
_NAME = r"[^\W\d]\w*"
_SINGULARITIES = ("kinks", "jumps", "singular")
_OPERATION_CLAUSES = ("routine", "linear", "constant", "independent", "keeps", "cost", "names")
_CLAUSES = ("names", "raises", "cost", "domain", "linear", *_SINGULARITIES)
DEEPEST = 100  # The limit on the depth of a formula, since formulas are walked by recursion.
_TYPESET = {"−": "-", "–": "-", "×": "*", "·": "*", "÷": "/", "≥": ">=", "≤": "<=", "≠": "!=", "²": "**2", "³": "**3"}
_TYPESET |= {"⇒": "=>", "→": "=>", "&&": "and", "||": "or"}
_TYPESET_SIGN = re.compile("|".join(map(re.escape, _TYPESET)))


@dataclass(frozen=True)
class Span:
    """A stretch of a file whose comments have been blanked out."""

    file: str
    whole: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def name(self) -> str:
        """The text as Python reads a name, to which the micro sign and the letter mu are one."""
        if not self.text.isidentifier() or keyword.iskeyword(self.text):
            raise self.error(f"`{self.text}` cannot be a name", "use letters, digits and `_`, and no keyword of Python")
        return unicodedata.normalize("NFKC", self.text)

    def among(self, names: Sequence[str], what: str) -> str:
        """The name, which must be one of these."""
        if self.name not in names:
            raise self.error(f"unknown {what} `{self.text}`", f"use {', '.join(names)}")
        return self.name

    def cut(self, start: int, end: int | None = None) -> Span:
        """A part of this span, without the space around it."""
        text = self.text[start:end]
        first = self.start + start + len(text) - len(text.lstrip())
        return Span(self.file, self.whole, first, first + len(text.strip()))

    @property
    def position(self) -> Position:
        line_start = self.whole.rfind("\n", 0, self.start) + 1
        text = self.whole[line_start:].partition("\n")[0]
        return Position(self.file, self.whole.count("\n", 0, self.start) + 1, text, self.start - line_start + 1)

    def error(self, cause: str, remedy: str) -> RuleError:
        return RuleError(cause, remedy, self.position)

    def match(self, pattern: str, example: str) -> tuple[Span, ...]:
        """The groups of a pattern that the whole span must match."""
        found = re.fullmatch(pattern, self.text, re.DOTALL)
        if not found:
            raise self.error("this line is not well formed", f"write it like `{example}`")
        return tuple(self.cut(*(max(i, 0) for i in found.span(k + 1))) for k in range(len(found.groups())))

    def outside_brackets(self, pattern: str) -> list[re.Match[str]]:
        text, depth, counted, outside = self.text, 0, 0, []
        for found in re.finditer(pattern, text):
            depth += sum(
                text.count(a, counted, found.start()) - text.count(b, counted, found.start()) for a, b in ("()", "[]")
            )
            counted = found.start()
            if depth <= 0:
                outside.append(found)
        return outside

    def split(self, pattern: str) -> list[Span]:
        """The pieces between the matches of a pattern that are not within brackets."""
        edges = [0, *(edge for found in self.outside_brackets(pattern) for edge in found.span()), None]
        return [self.cut(start or 0, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def at(self, line: int, column: int) -> Span:
        """The place that Python's parser means by a line and a column. It was given this span in brackets."""
        before = sum(len(text) + 1 for text in self.text.split("\n")[: line - 1])
        start = min(self.start + max(before + column - (line == 1), 0), self.end)
        return Span(self.file, self.whole, start, self.end)

    def expression(self) -> Expression:
        if not self.text:
            raise self.error("an expression is missing here", "write one, in Python's syntax")
        for sign in _TYPESET_SIGN.finditer(self.text):
            raise self.cut(sign.start()).error(f"`{sign[0]}` is not an operator", f"write `{_TYPESET[sign[0]]}`")
        for arrow in re.finditer("=>", self.text):
            remedy = "write `>=` to compare, and give each conclusion its own line"
            raise self.cut(arrow.start()).error("`=>` cannot stand here", remedy)
        for stray in self.outside_brackets(r"\)"):
            raise self.cut(stray.start()).error("this `)` closes nothing", "remove it, or add its `(`")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"({self.text})", mode="eval").body
        except SyntaxError as error:
            place = self.at(error.lineno or 1, (error.offset or 1) - 1)
            raise place.error(error.msg, "expressions have Python's syntax") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise self.error(f"this expression cannot be read: {error}", "make it simpler") from None
        if len(self.text) >= DEEPEST and _is_too_deep(tree):  # A shorter text cannot be that deep.
            raise LimitError(f"this expression is over {DEEPEST} operations deep", "make it simpler", self.position)
        return Expression(tree, self)


def _is_too_deep(tree: ast.AST) -> bool:
    level = [tree]
    for _ in range(DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)


@dataclass(frozen=True)
class Expression:
    """A part of Python's syntax tree, with the span of the whole expression that it was parsed from."""

    tree: ast.expr
    span: Span

    def part(self, tree: ast.expr) -> Expression:
        return Expression(tree, self.span)

    def error(self, cause: str, remedy: str) -> RuleError:
        line = f"({self.span.text}".split("\n")[self.tree.lineno - 1]
        column = len(line.encode()[: self.tree.col_offset].decode())  # Python counts bytes.
        return self.span.at(self.tree.lineno, column).error(cause, remedy)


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


def parse(text: str, file: str) -> Iterator[Statement]:
    """A statement starts at the margin, and goes on over indented lines."""
    text = re.sub(r"[^\S\n]|[\u200b\ufeff]", " ", re.sub(r"#.*", "", text))
    for stray in re.finditer("[\0\ufffd]", text):
        position = replace(Span(file, text, *stray.span()).position, text="")
        raise RuleError("this file is not UTF-8 text", "save it as UTF-8", position)
    phase = SIMPLIFY
    starts = r"(?m)^(?=[^\s)])"
    starts += r"|^[ \t]+(?=(?:rule|primitive|operation|define|d|drop|phase)[ \t]+(?!(?:if|else|and|or|is)\b)\w)"
    starts += r"|^[ \t]+(?=cost +\w+ *=)"
    edges = [0, *(found.start() for found in re.finditer(starts, text)), len(text)]
    for start, end in zip(edges, edges[1:], strict=False):
        span = Span(file, text, start, end).cut(0)
        word = re.split(r"\W", span.text)[0]
        if word == "phase":
            (name,) = span.match(r"phase\s+(\w+)", "phase simplify")
            phase = _one_of(name, PHASES, "phase")
        elif word in _DECLARATIONS:
            yield _declaration(span)
        elif word == "primitive":
            yield _primitive(span)
        elif word == "operation":
            yield _operation(span)
        elif word == "define":
            name, listed, body = span.match(
                rf"define\s+({_NAME})\s*\((.*?)\)\s*=(.*)", "define twice(a) = scaled(2, a)"
            )
            yield Notation(name.name, _parameters(listed), body.expression(), span)
        elif word == "cost":
            name, cost = span.match(rf"cost\s+({_NAME})\s*=(.*)", "cost exp = 40")
            yield Cost(name.name, _cost(cost), span)
        elif word == "drop":
            (name,) = span.match(r"drop\s+(\w+|d\s+\w+\s*/\s*d\w+)", "drop even_power` or `drop d sin/dx")
            yield Drop(name.text, name)
        elif word in _CLAUSES:
            raise span.error(f"`{word}` is a clause of a primitive", "indent it under its `primitive` line")
        elif word in _OPERATION_CLAUSES:
            raise span.error(f"`{word}` is a clause of an operation", "indent it under its `operation` line")
        elif word == "d":
            yield _partial(span) if re.match(r"[^=]*/", span.text) else _differential(span)
        elif word == "rule":
            yield _rule(span, phase)
        elif span.text:
            known = ("primitive", "operation", "define", "d", "rule", "cost", "drop", "phase", *_DECLARATIONS)
            remedy = "begin with `primitive`, `d` or `rule`, or indent a line that continues the one before"
            raise span.error(f"no statement begins with {word or span.text[0]!r}", suggestion(word, known, remedy))


def _one_of(span: Span, known: tuple[str, ...], what: str) -> str:
    if span.text not in known:
        raise span.error(f"unknown {what} `{span.text}`", suggestion(span.text, known, f"use {', '.join(known)}"))
    return span.text


def _parameters(span: Span) -> tuple[str, ...]:
    names = tuple(part.name for part in span.split(",") if part.text)
    if len(set(names)) <= span.text.count(","):
        raise span.error("parameters must be distinct names", "write them like `(x, y)`")
    return names


def _declaration(span: Span) -> Declaration:
    pattern = rf"(\w+)\s+({_NAME})(?:\((.*?)\))?(?:\s*->\s*(\w+))?(?:\s+by\s+(min|max))?(?:\s+means\b(.*))?"
    kind, name, listed, result, merge, means = span.match(pattern, "marker value(node: Node) -> Term")
    columns = [column.split(":") for column in listed.split(",") if column.text]
    sorts, names = tuple(parts[-1].text for parts in columns), tuple(parts[0].name for parts in columns if parts[1:])
    if names and (len(set(names)) < len(columns) or "" in sorts or any(parts[2:] for parts in columns)):
        remedy = "write them like `(node: Node, use: Count)`, or with no names, like `(Node, Count)`"
        raise listed.error("each column needs a name of its own and a sort", remedy)
    meaning = means.expression() if means.text else None
    return Declaration(kind.text, name.text, sorts, names, result.text or None, merge.text or None, span, meaning)


def _cost(span: Span) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", span.text) or not float(span.text):
        raise span.error(f"`{span.text}` is not a cost", "write a positive number; an addition costs 1")
    return float(span.text)


def _clauses(span: Span, known: Sequence[str]) -> list[Span]:
    """A statement's head, and then its clauses."""
    # A line that begins with two words is a clause, even a misspelt one. In a formula, one of them is a keyword.
    word_of_ours = r"(?!(?:if|else|and|or|not)\b)\w+"
    return span.split(rf"\n(?= *(?:(?:{'|'.join(known)}) |{word_of_ours} +{word_of_ours}))")


def _spellings(span: Span) -> list[str]:
    (names,) = span.match(r"(\w+(?:\.\w+)+(?:\s*,\s*\w+(?:\.\w+)+)*)", "names math.sin, numpy.sin")
    return [name.strip() for name in names.text.split(",")]


def _primitive(span: Span) -> PrimitiveStatement:
    head, *clauses = _clauses(span, _CLAUSES)
    pattern = rf"primitive\s+({_NAME})\s*\((.*?)\)\s*(->\s*bool)?\s*=(.*)"
    name, parameters, test, body = head.match(pattern, "primitive softplus(x) = log1p(exp(x))")
    statement = PrimitiveStatement(name.name, _parameters(parameters), bool(test.text), body.expression(), span)
    for clause in clauses:
        word, rest = clause.match(r"(\w+)(.*)", "cost 25")
        if _one_of(word, _CLAUSES, "clause") == "names":
            statement.spellings.extend(_spellings(rest))
        elif word.text == "cost":
            statement.costs.append(_cost(rest))
        elif word.text == "domain":
            statement.domain.append(rest.expression())
        elif word.text == "linear":
            (listed,) = rest.match(r"in\s(.*)", "linear in x")
            for part in listed.split(","):
                part.among(statement.parameters, "parameter")
            statement.linear_in.append(_parameters(listed))
        elif word.text in _SINGULARITIES:
            (condition,) = rest.match(r"if\b(.*)", f"{word.text} if x == 0")
            statement.singularities.append((word.text, condition.expression()))
        else:
            error, condition = clause.match(r"raises\s+(\w+)\s+if\b(.*)", "raises ValueError if x < 0")
            exception = _one_of(error, ("ValueError", "OverflowError"), "exception")
            statement.raises.append((exception, condition.expression()))
    return statement


def _partial(span: Span) -> Partial:
    pattern = rf"d\s+({_NAME})\s*\((.*?)\)\s*/\s*d\s*({_NAME})\s*=(.*)"
    name, listed, by, body = span.match(pattern, "d sin(x) / dx = cos(x)")
    parameters = _parameters(listed)
    return Partial(name.name, parameters, parameters.index(by.among(parameters, "parameter")), body.expression(), span)


def _signatures(span: Span) -> tuple[Signature, ...]:
    def signature(part: Span) -> Signature:
        name, axes, whole = part.match(rf"({_NAME})\s*(?:\[\s*(\S.*)\]|(:\s*int))?", "a[m, n]`, `x` or `count: int")
        return Signature(name, tuple(axis.expression() for axis in axes.split(",") if axes.text), bool(whole.text))

    is_bracketed = span.text.startswith("(") and span.text.endswith(")")
    return tuple(map(signature, (span.cut(1, -1) if is_bracketed else span).split(",")))


def _operation(span: Span) -> OperationStatement:
    head, *clauses = _clauses(span, _OPERATION_CLAUSES)
    pattern = rf"operation\s+({_NAME})\s*\(([^=]*)\)\s*->([^=]*)=(.*)"
    name, parameters, results, body = head.match(pattern, "operation running_sum(x[n]) -> y[n] = numpy.cumsum(x)")
    statement = OperationStatement(name.name, _signatures(parameters), _signatures(results), body.expression(), span)
    for clause in clauses:
        word, rest = clause.match(r"(\w+)(.*)", "cost n * n")
        match _one_of(word, _OPERATION_CLAUSES, "clause"):
            case "routine":
                statement.routines.append(rest.expression())
            case "cost":
                statement.costs.append(rest.expression())
            case "names":
                statement.spellings.extend(_spellings(rest))
            case "constant":
                statement.constants.extend(rest.split(","))
            case "independent":
                statement.independent.extend(rest.split(","))
            case "keeps":
                statement.keeps_single.extend(clause.match(r"(keeps\s+float32)", "keeps float32"))
            case "linear":
                statement.linear_in.append(_linear(clause))
    return statement


def _linear(clause: Span) -> Linear:
    listed, formulas = clause.match(r"linear\s+in\s(.*?)(?:\swith\s+transpose\s(.*))?", "linear in x with transpose dy")
    operands, transposes = listed.split(","), formulas.split(",") if formulas.text else []
    if transposes and len(transposes) != len(operands):
        raise formulas.error("each operand needs its own transpose", "give them in the same order, between commas")
    return Linear(tuple(operands), tuple(formula.expression() for formula in transposes), clause)


def _differential(span: Span) -> Differential:
    pattern = rf"d\s+({_NAME})\s*\(([^=]*)\)\s*(?:\.({_NAME})\s*)?=(.*)"
    name, listed, result, body = span.match(pattern, "d sin(x) / dx = cos(x)` or `d inverse(a) = -(y @ da @ y)")
    return Differential(name.name, _parameters(listed), result.text and result.name, body.expression(), span)


def _rule(span: Span, phase: str) -> Rule:
    pattern = rf"rule\s+({_NAME})\s*(?:\[(.*?)\])?\s*:(.*)"
    name, tier, body = span.match(pattern, "rule name [algebra]: sqrt(x)**2 => x if x >= 0")

    guard = None
    keywords = body.outside_brackets(r"\b(?:if|else)\b")
    if keywords and keywords[-1].group() == "if":  # An `if` with an `else` is part of an expression.
        body, guard = body.cut(0, keywords[-1].start()), body.cut(keywords[-1].end()).expression()

    # A line that begins or ends with an operator continues its neighbour.
    lines = body.split(r"(?<=[\w)])[ \t]*\n\s*(?=[\w(])(?!(?:if|else|and|or)\b)")
    conclusions = tuple(map(_conclusion, lines))
    return Rule(name.text, phase, _one_of(tier, TIERS, "tier") if tier.text else None, conclusions, guard, span)


def _conclusion(span: Span) -> Conclusion:
    arrows = span.outside_brackets(r"=>|(?<![=<>!])=(?!=)")
    if not arrows:
        for arrow in re.finditer("->", span.text):
            raise span.cut(arrow.start()).error("`->` is not a rule's arrow", "write `=>`")
        return Conclusion(span.expression())
    left, right = span.cut(0, arrows[0].start()), span.cut(arrows[0].end())
    return Conclusion(left.expression(), arrows[0].group(), right.expression())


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
