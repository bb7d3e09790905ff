"""The parser of the rule language, which turns the text of a rule file into statements.

A file is cut into statements by its indentation, and each statement is matched by a regular expression.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from satgrad.rules.dsl.spans import Span
from satgrad.rules.dsl.statements import (
    PHASES,
    SIMPLIFY,
    TIERS,
    Conclusion,
    Cost,
    Declaration,
    Differential,
    Drop,
    Linear,
    Notation,
    OperationStatement,
    Partial,
    PrimitiveStatement,
    Rule,
    Signature,
    Statement,
)
from satgrad.terms.support.errors import RuleError, suggestion

_DECLARATIONS = ("sort", "constructor", "marker", "relation", "bound")
_NAME = r"[^\W\d]\w*"
_SINGULARITIES = ("kinks", "jumps", "singular")
_OPERATION_CLAUSES = ("routine", "linear", "constant", "independent", "keeps", "cost", "names")
_CLAUSES = ("names", "raises", "cost", "domain", "linear", *_SINGULARITIES)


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
