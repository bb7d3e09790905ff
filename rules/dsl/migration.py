"""Bringing a user's rule file up to date as it is loaded, so that files of version 1 keep their meaning.

A file has no mark of its version. None is needed, since nothing that is rewritten here is valid otherwise.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import replace

from satgrad.rules.dsl.notation import Notations, without_notation
from satgrad.rules.dsl.statements import ON_TERMS, Notation, Rule, Statement, calls_in
from satgrad.rules.dsl.syntax import parse

OLD_NAMES = {"bent": "nonlinear", "mould": "shape_only", "trips": "iterations"}
# What the markers and relations that are gone stood for.
_MEANINGS = """
define eigenvalues(a) = eigh(a, 0).w
define eigenvectors(a) = eigh(a, 0).v
define folded(a) = half_tril(symmetrised(a))
define under_transpose(l, b) = chain_solve_upper(l.T, b)
define in_eigenbasis(a, b) = eigenvectors(a).T @ mirrored(b) @ eigenvectors(a)
define from_eigenbasis(a, b) = folded(eigenvectors(a) @ b @ eigenvectors(a).T)
define multiplies(y, a, b) = y is matmul(a, b) or y is a @ b
define solves(x, a, b) = x is solve(a, b)
define solves_lower(x, a, b) = x is solve_lower(a, b) or x is chain_solve_lower(a, b)
define solves_upper(x, a, b) = x is solve_upper(a, b) or x is chain_solve_upper(a, b)
"""
# The endings of the `push_` and `pull_` rules that were written by hand, and of those that are now made in their place.
_ENDINGS = {
    "left_factor": "matmul_a compose_a",
    "right_factor": "matmul_b compose_b",
    "scale": "scaled_c",
    "scaled": "scaled_a",
    "inner_left": "inner_a",
    "inner_right": "inner_b",
    "system": "solve_a",
    "right_side": "solve_b",
    "lower_system": "solve_lower_a chain_solve_lower_a",
    "lower_right_side": "solve_lower_b chain_solve_lower_b",
    "upper_system": "solve_upper_a chain_solve_upper_a",
    "upper_right_side": "solve_upper_b chain_solve_upper_b",
    "cofactor_change": "cofactor_change_a",
    "cofactor_direction": "cofactor_change_b",
    "eigenvalues": "eigh_w",
    "eigenvectors": "eigh_v",
    "over_gaps": "over_gaps_a",
    "gaps": "over_gaps_values",
}
# The other rules that are gone, by the phase in which a file's own version of one still runs.
_PHASES = {
    **dict.fromkeys(("matrix_negation", "lower_triangle", "upper_triangle", "diagonal_part"), "derivatives"),
    **dict.fromkeys(("half_triangle", "symmetrising", "mirroring", "folding", "commuting"), "derivatives"),
    **dict.fromkeys(("eigenbasis", "dividing_by_transpose", "standard_basis", "bending_of_cofactors"), "derivatives"),
    **dict.fromkeys(("matrix_map_is_additive", "matrix_product_is_bilinear", "solving_divides"), "linearity"),
}
# These only gave the relations above their meanings.
_ABSORBED = ("matrix_product", "matrix_composition", "general_system", "lower_system", "upper_system")


@functools.cache
def retired() -> Notations:
    return {each.name: each for each in parse(_MEANINGS, "version 1") if isinstance(each, Notation)}


def present_names(rule: str) -> list[str]:
    """The rules that do the work of one that version 1 knew by this name."""
    if rule in _PHASES or rule in _ABSORBED:
        return []
    verb, _, ending = rule.partition("_")
    return [f"{verb}_{each}" for each in _ENDINGS.get(ending, ending).split()] if verb in ("push", "pull") else [rule]


def migrated(statement: Statement) -> Iterator[Statement]:
    if not isinstance(statement, Rule):
        yield statement
        return
    rule = without_notation(statement, retired())
    for function, operands in calls_in(rule):
        if function.id == "over_gaps" and len(operands) == 2:
            operands.extend(ast.copy_location(ast.Constant(0), function) for _ in range(2))
    takes_a_phase = rule.is_identity and not rule.tier  # That of the rule which it replaces.
    if takes_a_phase and rule.name in _PHASES:
        rule = replace(rule, phase=_PHASES[rule.name])
    is_replacement = takes_a_phase or (rule.phase in ("forward", "reverse") and rule.name not in _ABSORBED)
    names = present_names(rule.name) if is_replacement and rule.name not in _PHASES else [rule.name]
    if rule.guard and (rule.phase not in ON_TERMS or takes_a_phase):
        rule = replace(rule, guard=rule.guard.part(_NodePatterns().visit(rule.guard.tree)))
    yield from (replace(rule, name=name) for name in names)


class _NodePatterns(ast.NodeTransformer):
    """In `y is f(a)` the operands are nodes, not numbers, so one that was added is matched by a variable."""

    def visit_Compare(self, test: ast.Compare) -> ast.expr:
        added = ast.copy_location(ast.Name(f"added_{test.lineno}_{test.col_offset}"), test)
        match test.comparators[0]:
            case ast.Call(ast.Name("chain_solve") as function):  # It is now notation, and no node has it.
                function.id = "solve"
            case ast.Call(ast.Name("over_gaps"), [_, _, ast.Constant() as parity, ast.Constant()] as operands):
                operands[2:] = added, ast.copy_location(ast.Name(f"{added.id}_choice"), test)
                return _with_constant(test, added, parity)
            case ast.Attribute(ast.Call(ast.Name("eigh"), [_, ast.Constant() as driver] as operands)):
                # Another of LAPACK's routines gives other signs, for which the old rule would be wrong.
                operands[-1] = added
                return _with_constant(test, added, driver)
        return test


def _with_constant(test: ast.Compare, node: ast.Name, value: ast.Constant) -> ast.expr:
    both = ast.BoolOp(ast.And(), [test, ast.Call(ast.Name("constant"), [node, value], [])])
    return ast.fix_missing_locations(ast.copy_location(both, test))
