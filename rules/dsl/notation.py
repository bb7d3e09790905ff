"""Writing out the notation that `define` statements introduce, wherever an expression uses it."""

from __future__ import annotations

import ast
import copy
import dataclasses
from collections.abc import Mapping

from satgrad.rules.dsl.formulas import NAMED_NUMBERS
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Conclusion, Notation, Rule
from satgrad.terms.support import limits
from satgrad.terms.support.errors import suggestion

Notations = Mapping[str, Notation]


def check_notation(notation: Notation, notations: Notations) -> None:
    """Its formula may use no variables but its parameters, and must come to an end."""
    nodes = list(ast.walk(notation.body.tree))
    functions = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    for node in (node for node in nodes if isinstance(node, ast.Name) and id(node) not in functions):
        if node.id not in (*notation.parameters, *NAMED_NUMBERS, "zero"):
            remedy = suggestion(node.id, notation.parameters, "make it a parameter")
            raise notation.body.part(node).error(f"`{node.id}` is not bound", remedy)
    expanded(notation.body, notations)


def expanded(expression: Expression, notations: Notations) -> Expression:
    """Each part that is written out is placed at its call, so that a fault in it is reported there."""
    room = limits.PRIMITIVE_SIZE.value

    def visit(tree: ast.AST, values: Mapping[str, ast.AST], path: tuple[str, ...], place: ast.expr | None) -> ast.AST:
        nonlocal room
        if (room := room - bool(path)) < 0:
            cause = "this is too large, once its notation is written out"
            raise limits.PRIMITIVE_SIZE.error(cause, "declare an operation for a part", expression.span.position)
        match tree:
            case ast.Name(id=name) if name in values:
                return visit(values[name], {}, ("",), place)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in notations:
                notation, call = notations[name], expression.part(place or tree)
                if name in path:
                    raise call.error(f"`{name}` is defined in terms of itself", "define it by other operations")
                if len(args) != len(notation.parameters):
                    cause = f"`{name}` takes {len(notation.parameters)} argument(s), not {len(args)}"
                    raise call.error(cause, "give it one for each of its parameters")
                given = dict(zip(notation.parameters, (visit(x, values, path, place) for x in args), strict=True))
                return visit(notation.body.tree, given, (*path, name), call.tree)
        new = ast.copy_location(copy.copy(tree), place or tree)
        for field, part in ast.iter_fields(tree):
            if isinstance(part, list):
                setattr(new, field, [visit(item, values, path, place) for item in part])
            elif isinstance(part, ast.expr):
                setattr(new, field, visit(part, {} if field == "func" else values, path, place))
        return new

    if not any(isinstance(node, ast.Name) and node.id in notations for node in ast.walk(expression.tree)):
        return expression
    tree = visit(expression.tree, {}, (), None)
    assert isinstance(tree, ast.expr)
    return expression.part(tree)


def without_notation(rule: Rule, notations: Notations) -> Rule:
    def side(expression: Expression | None) -> Expression | None:
        return expression and expanded(expression, notations)

    conclusions = tuple(Conclusion(expanded(c.left, notations), c.arrow, side(c.right)) for c in rule.conclusions)
    return dataclasses.replace(rule, conclusions=conclusions, guard=side(rule.guard))
