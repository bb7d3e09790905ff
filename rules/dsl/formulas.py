"""Reading the expressions of a rule file as operations on terms.

`operation` takes one step into Python's syntax tree: it reads `a > b` as the operation `lt` on `b` and `a`.
`Functions.formula` reads a whole expression as a `Formula`, and checks its names, its arities, and that no truth value
stands where a number should. The compiler and the checker both read rules through this file, so they cannot disagree.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Partial
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.support.errors import suggestion

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "compose",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.Mod: "mod",
    ast.FloorDiv: "floor_divide",
    ast.USub: "neg",
    ast.Not: "negate",
    ast.And: "both",
    ast.Or: "either",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_MIRRORED: dict[type, str] = {ast.Gt: "lt", ast.GtE: "le"}
SYNONYMS = {"max": "maximum", "min": "minimum", "where": "select", "fabs": "abs"}
NAMED_NUMBERS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
COMPARISONS = ("lt", "le", "eq", "ne")
LOGIC = ("both", "either", "negate")


def literal(expression: Expression) -> float | None:
    """The number that an expression spells out, if it is one."""
    match expression.tree:
        case ast.Constant(value=int() | float() as number) if abs(number) < 2**1023 or number == math.inf:
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant() as operand):
            positive = literal(expression.part(operand))
            return -positive if positive else positive
    return None


def operation(expression: Expression) -> tuple[str, list[Expression]]:
    """The name and operands of a call or an operator."""
    name: str
    operands: list[ast.expr]
    match tree := expression.tree:
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            name = SYNONYMS.get(name, name)
        case ast.Attribute(value=operand, attr="T"):
            name, operands = "transpose", [operand]
        case ast.Attribute(value=ast.Call(func=ast.Name(id=stem), args=operands, keywords=[]), attr=result):
            name = f"{stem}.{result}"
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            name, operands = _OPERATORS[type(op)], [tree.left, tree.right]
        case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
            name, operands = _OPERATORS[type(op)], [tree.operand]
        case ast.BoolOp(op=op, values=[*earlier, last]):
            first = ast.copy_location(ast.BoolOp(op, earlier), tree) if earlier[1:] else earlier[0]
            name, operands = _OPERATORS[type(op)], [first, last]
        case ast.Compare(ops=[op], comparators=[right]) if type(op) in _MIRRORED:
            name, operands = _MIRRORED[type(op)], [right, tree.left]
        case ast.Compare(ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            name, operands = _OPERATORS[type(op)], [tree.left, right]
        case ast.Compare(ops=[first_op, *ops], comparators=[middle, *others]) if ops:
            halves = ast.Compare(tree.left, [first_op], [middle]), ast.Compare(middle, ops, others)
            name, operands = "both", [ast.copy_location(half, tree) for half in halves]
        case ast.IfExp():
            name, operands = "select", [tree.test, tree.body, tree.orelse]
        case ast.Name() | ast.Constant(value=int() | float()):
            cause = f"`{ast.unparse(tree)}` stands alone where an operation is needed"
            raise expression.error(cause, "in a guard, compare it, as in `x != 0`; in a pattern, apply something to it")
        case _:
            is_caret = isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitXor)
            remedy = "write a power with `**`" if is_caret else "use numbers, operators and calls such as `exp(x)`"
            if any(isinstance(x, ast.Call) and isinstance(x.func, ast.Attribute) for x in ast.walk(tree)):
                remedy += "; a dotted name can only be the whole body of a `primitive` or an `operation`"
            raise expression.error(f"`{ast.unparse(tree)}` has no meaning in a rule", remedy)
    return name, [expression.part(operand) for operand in operands]


def operations_in(expression: Expression) -> Iterator[str]:
    if not isinstance(expression.tree, ast.Name | ast.Starred) and literal(expression) is None:
        name, operands = operation(expression)
        yield name
        yield from (inner for operand in operands for inner in operations_in(operand))


class Functions:
    """The functions of numbers that formulas may use, and beside them the operations on arrays."""

    def __init__(self, arities: Mapping[str, int], tests: Collection[str], on_arrays: Mapping[str, int]) -> None:
        self.arities = {**dict.fromkeys((*COMPARISONS, *LOGIC), 2), "negate": 1, "select": 3, **arities}
        self.tests = {*COMPARISONS, *LOGIC, *tests}  # Those that give a truth value.
        self.on_arrays, self.all_arities = on_arrays, {**self.arities, **on_arrays}

    def check_call(self, expression: Expression, name: str, count: int) -> None:
        if name in self.on_arrays:
            raise expression.error(f"`{name}` is an operation on arrays", "use only functions of numbers here")
        self.check_any_call(expression, name, count)

    def check_any_call(self, expression: Expression, name: str, count: int) -> None:
        if name not in self.all_arities:
            remedy = suggestion(name, self.all_arities, f"declare it with `primitive {name}(...) = ...`")
            results = [each.partition(".")[2] for each in self.on_arrays if each.startswith(f"{name}.")]
            if results:
                raise expression.error(f"`{name}` has several results", f"name one, as in `{name}(...).{results[0]}`")
            raise expression.error(f"unknown function `{name}`", remedy)
        if count != self.all_arities[name]:
            cause = f"`{name}` takes {self.all_arities[name]} argument(s), not {count}"
            raise expression.error(cause, "give it one for each of its parameters")

    @staticmethod
    def wants_truth(name: str, index: int) -> bool:
        return name in LOGIC or (name == "select" and index == 0)

    def slope(self, partial: Partial) -> Formula:
        """The right side of a `d` line."""
        kinds = {name: self.wants_truth(partial.primitive, index) for index, name in enumerate(partial.parameters)}
        return self.formula(partial.body, {**kinds})

    def condition(self, expression: Expression, variables: Iterable[str]) -> Formula:
        """A test on variables that are all numbers."""
        return self.formula(expression, dict.fromkeys(variables, False), True)

    def formula(self, expression: Expression, kinds: dict[str, bool | None], truth: bool = False) -> Formula:
        """Read an expression that must be a number, or with `truth` a truth value.

        `kinds` says whether each variable is a truth value. Where it says None, the variable's first use decides.
        """
        formula: Formula | None = literal(expression)
        is_truth = False
        if isinstance(expression.tree, ast.Name):
            name = expression.tree.id
            if name in kinds:
                kinds[name] = is_truth = truth if kinds[name] is None else bool(kinds[name])
            elif name not in NAMED_NUMBERS:
                remedy = suggestion(name, kinds, f"use only {', '.join(kinds) or 'numbers'} here")
                raise expression.error(f"`{name}` is not bound", remedy)
            formula = name if name in kinds else NAMED_NUMBERS[name]
        elif formula is None:
            name, operands = operation(expression)
            self.check_call(expression, name, len(operands))
            args = (self.formula(x, kinds, self.wants_truth(name, k)) for k, x in enumerate(operands))
            formula, is_truth = Applied(name, tuple(args)), name in self.tests
        if is_truth != truth:
            wanted, remedy = ("truth value", "compare it") if truth else ("number", "write `1 if test else 0`")
            raise expression.error(f"a {wanted} is needed here", remedy)
        return formula
