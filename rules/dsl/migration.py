"""Bringing a user's rule file up to date as it is loaded, so that files of version 1 keep their meaning.

A file has no mark of its version. None is needed, since nothing that is rewritten here is valid otherwise.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from satgrad.rules.dsl.syntax import ON_TERMS, Rule, calls_in

OLD_NAMES = {"bent": "nonlinear", "mould": "shape_only", "trips": "iterations"}
# For each function that has gained an operand: how many it had, and where a 0 now gives the old meaning.
_NEW_OPERANDS = {
    "eigenvalues": (1, 1),
    "eigenvectors": (1, 1),
    "over_gaps": (2, 2),
    "in_eigenbasis": (2, 1),
    "from_eigenbasis": (2, 1),
}


def with_new_operands(rule: Rule) -> Rule:
    """The rule, whose phase must be known, with the operands that version 1 did not have."""
    if rule.guard and rule.phase not in ON_TERMS:
        rule = replace(rule, guard=rule.guard.part(_NodePatterns().visit(rule.guard.tree)))
    for function, operands in calls_in(rule):
        count, place = _NEW_OPERANDS.get(function.id, (None, 0))
        if len(operands) == count:
            operands.insert(place, ast.copy_location(ast.Constant(0), function))
    return rule


class _NodePatterns(ast.NodeTransformer):
    """In `y is f(a)` the operands are nodes, not numbers, so the new one is matched by a variable."""

    def visit_Compare(self, test: ast.Compare) -> ast.expr:
        match test.comparators[0]:
            case ast.Call(ast.Name(name), operands) if len(operands) == _NEW_OPERANDS.get(name, (None,))[0]:
                operands.append(added := ast.Name(f"added_{test.lineno}_{test.col_offset}"))
                # Another of LAPACK's routines gives other signs, for which the old rule would be wrong.
                is_zero = ast.Call(ast.Name("constant"), [added, ast.Constant(0)], [])
                both = test if name == "over_gaps" else ast.BoolOp(ast.And(), [test, is_zero])
                return ast.fix_missing_locations(ast.copy_location(both, test))
        return test
