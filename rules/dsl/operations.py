"""Turning an `operation` statement into the `ArrayOperation` of each of its results, and checking it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from satgrad.rules.dsl.formulas import Functions, literal, operation
from satgrad.rules.dsl.spans import Expression
from satgrad.rules.dsl.statements import OperationStatement, Signature
from satgrad.terms.array_operations import ANY_AXES, ON_LENGTHS, ON_NUMBERS, ArrayOperation, Routine, Shaped
from satgrad.terms.formulas import Applied, Formula, variables_of
from satgrad.terms.python_routines import Place, PythonName, PythonRoutine
from satgrad.terms.support import limits
from satgrad.terms.support.errors import Position, suggestion
from satgrad.terms.types import INT, REAL

_LIBRARY = "satgrad.runtime.library"


def operations_of(statement: OperationStatement, functions: Functions, is_built_in: bool) -> Iterator[ArrayOperation]:
    cause = f"`{statement.name}` has {len(statement.parameters)} parameters"
    limits.PRIMITIVE_PARAMETERS.check(len(statement.parameters), cause, "split it", statement.span.position)
    lengths = _length_names(statement)
    parameters, results = (_shaped(each, lengths) for each in (statement.parameters, statement.results))
    names = [parameter.name for parameter in parameters]
    entry, routine = None, None
    if _is_routine(statement.body):
        if statement.routines:
            raise statement.routines[0].error("this operation has a routine already", "remove one of the two")
        routine = _routine(statement.body, names, results, is_built_in)
    else:
        entry = _entry(statement, parameters, results, functions)
        routine = _routine(statement.routines[-1], names, results, is_built_in) if statement.routines else None
    cost = _arithmetic(statement.costs[-1], lengths, ON_NUMBERS) if statement.costs else None
    constants = frozenset(name.among(names, "parameter") for name in statement.constants)
    independent = _independent(statement, parameters, results, entry)
    clauses = cost, constants, independent, tuple(_spellings(statement, routine))
    if statement.keeps_single and not is_built_in:
        raise statement.keeps_single[0].error("a function of Python is always given doubles", "remove this clause")
    for index in range(len(results)):
        yield ArrayOperation(
            statement.name, parameters, results, index, entry, routine, *clauses, bool(statement.keeps_single)
        )


def _length_names(statement: OperationStatement) -> list[str]:
    """The names that the operands give to lengths. Each name of the statement must mean one thing."""
    axes = (axis.tree for parameter in statement.parameters for axis in parameter.axes)
    names = [
        axis.id if isinstance(axis, ast.Name) else ANY_AXES
        for axis in axes
        if _is_any(axis) or isinstance(axis, ast.Name)
    ]
    integers = [parameter.name.name for parameter in statement.parameters if parameter.is_int]
    taken = set(names) - set(integers)
    for each in (*statement.parameters, *statement.results):
        if each.name.name in taken:
            raise each.name.error(f"the name `{each.name.text}` is used twice", "give each its own name")
        taken.add(each.name.name)
    if not any(each.axes for each in (*statement.parameters, *statement.results)):
        remedy = "give an operand's shape, as in `x[n]`, or declare a `primitive`"
        raise statement.span.error(f"`{statement.name}` takes and gives no array", remedy)
    return list(dict.fromkeys([*names, *integers]))


def _is_any(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Constant) and tree.value is Ellipsis


def _shaped(signatures: Sequence[Signature], lengths: Collection[str]) -> tuple[Shaped, ...]:
    def shape(axes: Sequence[Expression]) -> tuple[Formula, ...]:
        if len(axes) == 1 and _is_any(axes[0].tree) and ANY_AXES in lengths:
            return (ANY_AXES,)
        return tuple(_arithmetic(axis, lengths, ON_LENGTHS) for axis in axes)

    return tuple(Shaped(each.name.name, shape(each.axes), INT if each.is_int else REAL) for each in signatures)


def _arithmetic(expression: Expression, lengths: Collection[str], allowed: Collection[str]) -> Formula:
    """A length or a cost, in terms of the named lengths."""
    number = literal(expression)
    if number is not None and abs(number) < 2**31 and (number.is_integer() or "div" in allowed):
        return number
    if _is_any(expression.tree):
        raise expression.error("`...` cannot stand here", "write it as the whole shape, of an operand too: `x[...]`")
    if isinstance(expression.tree, ast.Name):
        if (name := expression.tree.id) not in lengths:
            remedy = suggestion(name, lengths, f"name it in an operand's shape, or add the operand `{name}: int`")
            raise expression.error(f"no operand gives the length `{name}`", remedy)
        return name
    name, operands = operation(expression) if number is None else ("", [])
    is_power = name == "pow" and literal(operands[-1]) not in (1, 2, 3, 4)
    if name not in allowed or len(operands) != 2 or is_power:
        remedy = "use lengths, small whole numbers, `+ - * //`, `min` and `max`"
        raise expression.error(f"`{ast.unparse(expression.tree)}` cannot be part of a length or a cost", remedy)
    return Applied(name, tuple(_arithmetic(operand, lengths, allowed) for operand in operands))


def _is_routine(body: Expression) -> bool:
    return isinstance(body.tree, ast.Call) and isinstance(body.tree.func, ast.Attribute)


def _routine(call: Expression, parameters: Sequence[str], results: Sequence[Shaped], is_built_in: bool) -> Routine:
    name = ast.unparse(call.tree.func) if isinstance(call.tree, ast.Call) else ""
    if not (isinstance(call.tree, ast.Call) and "." in name and all(map(str.isidentifier, name.split(".")))):
        raise call.error("this is not the call of a routine", "name it with its module, as in `numpy.cumsum(x)`")
    if is_built_in:
        return Routine(f"{_LIBRARY}.{name}", tuple(_argument(call.part(x)) for x in call.tree.args))
    operands: dict[Place, str] = {}
    literals: dict[Place, str] = {}
    given: list[tuple[Place | None, ast.expr]] = [*enumerate(call.tree.args)]
    for place, tree in [*given, *((keyword.arg, keyword.value) for keyword in call.tree.keywords)]:
        if place is None or place in operands or place in literals:
            raise call.part(tree).error("a routine's keywords must be written out, each once", 'write `mode="full"`')
        if isinstance(tree, ast.Name) and tree.id in parameters:
            operands[place] = tree.id
            continue
        try:
            ast.literal_eval(tree)
        except (ValueError, TypeError):
            remedy = f"pass only literals and {', '.join(parameters)}; do anything else in a function of your own"
            raise call.part(tree).error(f"`{ast.unparse(tree)}` cannot be passed to a routine", remedy) from None
        literals[place] = ast.unparse(tree)
    kinds = tuple((x.name, np.ndarray if x.axes else int if x.element is INT else float) for x in results)
    python = PythonRoutine(_python_name(name, call.span.position), tuple(operands), tuple(literals.items()), kinds)
    return Routine(name, tuple(operands.values()), python)


def _python_name(text: str, position: Position) -> PythonName:
    name = PythonName(text, position, str(Path(position.file).absolute().parent))
    name.check()
    return name


def _spellings(statement: OperationStatement, routine: Routine | None) -> Iterator[PythonName]:
    parameters = sorted(parameter.name.name for parameter in statement.parameters)
    for text in statement.spellings:
        place = statement.span.cut(statement.span.text.rindex(text))
        name = _python_name(text, place.position)
        is_routine = routine and routine.python and routine.python.name.function() is name.function()
        if routine and is_routine and sorted(map(str, routine.arguments)) != parameters:
            cause = f"a call of `{text}` cannot tell the operands, since the routine is not given each just once"
            raise place.error(cause, f"remove this name, and call `rules.{statement.name}`")
        yield name


def _argument(expression: Expression) -> Formula:
    if isinstance(expression.tree, ast.Name):
        return expression.tree.id
    if (number := literal(expression)) is not None:
        return number
    name, operands = operation(expression)
    return Applied(name, tuple(map(_argument, operands)))


def _entry(
    statement: OperationStatement, parameters: Sequence[Shaped], results: Sequence[Shaped], functions: Functions
) -> Formula:
    if (
        isinstance(statement.body.tree, ast.Call)
        and (name := operation(statement.body)[0]) not in functions.all_arities
    ):
        remedy = suggestion(name, functions.arities, f"if it is a routine, write its module too, as in `mine.{name}`")
        raise statement.body.error(f"unknown function `{name}`", remedy)
    named = {axis for parameter in parameters for axis in parameter.axes}
    integers = [parameter.name for parameter in parameters if parameter.element is INT]
    is_plain = all(isinstance(axis, str) for axis in named) and named.union(integers).issuperset(results[0].axes)
    if results[1:] or results[0].element is not REAL or not is_plain or named & {p.name for p in parameters}:
        remedy = "give it one real result, and let each axis be the name of a length or of an int; or name a routine"
        raise statement.body.error(f"a formula cannot give the entries of `{statement.name}`", remedy)
    return functions.formula(statement.body, dict.fromkeys([*(p.name for p in parameters), *map(str, named)], False))


def _independent(
    statement: OperationStatement, parameters: Sequence[Shaped], results: Sequence[Shaped], entry: Formula | None
) -> frozenset[str]:
    """Those that the clause names. A formula shows them by itself."""

    def count(name: str, each: Shaped) -> int:
        """A length that is computed from it counts as too many."""
        return each.axes.count(name) + 2 * (name in variables_of(*(axis for axis in each.axes if axis != name)))

    possible = [
        name
        for name in results[0].axes
        if isinstance(name, str) and all(name != each.name and count(name, each) <= 1 for each in parameters)
        if all(count(name, each) == 1 for each in results)
    ]
    for name in statement.independent:
        if name.text not in possible:
            remedy = "name the length of one axis of each result, and of at most one of each operand"
            raise name.error(f"slices along `{name.text}` cannot be independent", remedy)
    if entry is not None:
        return frozenset(possible) - set(variables_of(entry))
    return frozenset(name.text for name in statement.independent)
