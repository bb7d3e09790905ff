"""Type checking of a user's identities.

To egglog, arrays, numbers, subscripts and truth values are all of the one sort `Term`. So it would accept
`det(a) => a`, and the fault would show only in a broken program. This check refuses such a rule as it is loaded.
"""

from __future__ import annotations

import ast

from satgrad.rules.dsl.formulas import NAMED_NUMBERS, Functions, literal, operation
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import Rule
from satgrad.terms.operations import Primitives

# What each operand of an operation on arrays or indices must be. A `site` is the identity of an allocation.
_OPERANDS = {
    "load": ("array", "subscript"),
    "store": ("array", "real", "subscript"),
    "add_at": ("array", "real", "subscript"),
    "add_arrays": ("array", "array"),
    "full": ("site", "real", "shape"),
    "real": ("index",),
    "integer": ("real",),
}
GIVE_ARRAYS = ("store", "add_at", "add_arrays", "full")
_NOUNS = {"array": "an array", "real": "a number", "index": "a number", "subscript": "a subscript"}


def operand_sorts(name: str, primitives: Primitives) -> tuple[str, ...]:
    """It is empty if the operation is not one on arrays or indices."""
    if operation := primitives.arrays.get(name):
        return tuple("array" if parameter.axes else "real" for parameter in operation.parameters)
    return _OPERANDS.get(name, ())


def check_identity(rule: Rule, functions: Functions, primitives: Primitives) -> None:
    for conclusion in rule.conclusions if rule.is_identity else ():
        sides = [conclusion.left, conclusion.right or conclusion.left]
        nodes = [node for side in sides for node in ast.walk(side.tree)]
        called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
        if not called <= functions.arities.keys() or any(
            isinstance(node, ast.MatMult | ast.Attribute) for node in nodes
        ):
            variables: dict[str, str] = {}
            if conclusion.right:
                _noun(
                    conclusion.right,
                    _noun(conclusion.left, None, variables, functions, primitives),
                    variables,
                    functions,
                    primitives,
                )
        elif conclusion.arrow == "=":
            raise conclusion.left.error("an identity needs a direction", "write `=>` in place of `=`")
        elif not isinstance(tree := conclusion.left.tree, ast.Compare | ast.BoolOp):
            # In a rule over numbers alone, truth values and numbers must not be confused either.
            names = {node.id for node in nodes if isinstance(node, ast.Name)} - called
            kinds: dict[str, bool | None] = dict.fromkeys(names)
            is_test = not isinstance(tree, ast.Name | ast.Constant) and operation(sides[0])[0] in functions.tests
            for side in sides:
                functions.formula(side, kinds, is_test)


def _noun(
    term: Expression, wanted: str | None, variables: dict[str, str], functions: Functions, primitives: Primitives
) -> str | None:
    """What a term is, in the words of an error message, or None if that is unknown. It must be what is `wanted`."""
    found, text = None, ast.unparse(term.tree)
    if literal(term) is not None or text in (*NAMED_NUMBERS, "zero"):
        found = _NOUNS["real"]
    elif isinstance(term.tree, ast.Name):
        found = variables.setdefault(text, wanted) if wanted else variables.get(text)
    elif not isinstance(term.tree, ast.Starred):
        name, operands = operation(term)
        is_numeric = name in functions.arities and name != "select"
        sorts = ["real"] * len(operands) if is_numeric else operand_sorts(name, primitives)
        for operand, sort in zip(operands, [*sorts, *[""] * len(operands)], strict=False):
            _noun(operand, _NOUNS.get(sort), variables, functions, primitives)
        is_array = primitives.arrays[name].result.axes if name in primitives.arrays else name in GIVE_ARRAYS
        found = _NOUNS["array"] if is_array else _NOUNS["real"] if sorts else None
    if found and wanted and found != wanted:
        remedy = "arrays have their own operations, such as `load(a, i)`, `add_arrays(a, b)` and `scaled(c, a)`"
        raise term.error(f"`{text}` is {found}, but {wanted} is needed here", remedy)
    return found
