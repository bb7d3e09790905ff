"""Putting a guard into disjunctive normal form.

An egglog query is a conjunction, so a guard with `or` becomes several egglog rules, one for each way that it may hold:
`a and (b or c)` gives the premises `[a, b]` and `[a, c]`. Each `not` is pushed inwards on the way.
"""

from __future__ import annotations

import ast

from satgrad.rules.dsl.formulas import operation
from satgrad.rules.dsl.spans import Expression
from satgrad.terms.support import limits

_OPPOSITES: dict[type, type[ast.cmpop]] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Gt,
    ast.Gt: ast.LtE,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}


def check_cases(count: int, guard: Expression) -> None:
    """Refuse a guard that would become too many egglog rules."""
    if count > limits.GUARD_CASES.value:
        raise limits.GUARD_CASES.error("this guard can hold in too many ways", "split the rule", guard.span.position)


def alternatives(guard: Expression | None, negated: bool = False) -> list[list[Expression]]:
    """A guard as a choice between lists of premises. `not` is left only in front of calls."""
    if guard is None:
        return [[]]
    match tree := guard.tree:
        case ast.UnaryOp(op=ast.Not()):
            return alternatives(guard.part(tree.operand), not negated)
        case ast.BoolOp() | ast.Compare(ops=[_, _, *_]):
            name, operands = operation(guard)
            left, right = (alternatives(operand, negated) for operand in operands)
            ways = left + right if (name == "either") != negated else [a + b for a in left for b in right]
            check_cases(len(ways), guard)
            return ways
        case ast.Compare(ops=[op]) if negated and type(op) in _OPPOSITES:
            # A comparison of terms says nothing about NaN, so its negation is the opposite comparison.
            tree = ast.Compare(tree.left, [_OPPOSITES[type(op)]()], tree.comparators)
        case _ if negated:
            tree = ast.UnaryOp(ast.Not(), tree)
    return [[guard.part(ast.copy_location(tree, guard.tree))]]
