"""Turning a `primitive` statement into the `Primitive` that the rest of the compiler uses, and checking it.

A primitive is evaluated either by a host function, such as `numpy.sin`, or by a formula of other primitives. The checks
make sure that the host function exists, and that formulas written out in full are neither circular nor enormous.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Iterator, Mapping

import numpy as np

from satgrad.rules.dsl.formulas import Functions
from satgrad.rules.dsl.syntax import DEEPEST, Partial, PrimitiveStatement
from satgrad.terms.hosts import host_function
from satgrad.terms.operations import Applied, Formula, Primitive, Primitives
from satgrad.terms.support import limits
from satgrad.terms.support.errors import LimitError, suggestion
from satgrad.terms.types import BOOL, REAL

_SPELLED_IN = ("math", "numpy", "scipy.special")


def primitive_of(statement: PrimitiveStatement, functions: Functions) -> Primitive:
    cause = f"`{statement.name}` has {len(statement.parameters)} parameters"
    limits.PRIMITIVE_PARAMETERS.check(len(statement.parameters), cause, "split it", statement.span.position)
    parameters, body, host, definition = statement.parameters, statement.body, None, None
    for condition in statement.domain:
        functions.condition(condition, parameters)
    if isinstance(body.tree, ast.Call) and isinstance(body.tree.func, ast.Attribute):
        host = ast.unparse(body.tree.func)
        function = host_function(host)
        is_real = not isinstance(function, np.ufunc) or f"{'d' * len(parameters)}->d" in function.types
        is_real &= not getattr(function, "signature", None)  # The loop of a ufunc like `matmul` walks over arrays.
        if function is None or not is_real or ast.unparse(body.tree) != f"{host}({', '.join(parameters)})":
            remedy = "write a formula such as `exp(x)`, or pass the parameters straight to a ufunc: `numpy.sin(x)`"
            raise body.error(f"`{ast.unparse(body.tree)}` cannot evaluate a primitive", remedy)
    else:
        definition = functions.formula(body, dict.fromkeys(parameters, False), statement.is_test)
    return Primitive(
        statement.name,
        parameters,
        BOOL if statement.is_test else REAL,
        host,
        definition,
        statement.costs[-1] if statement.costs else None,
        tuple(statement.spellings),
        tuple((error, functions.condition(condition, parameters)) for error, condition in statement.raises),
        tuple((kind, functions.condition(condition, parameters)) for kind, condition in statement.singularities),
    )


def partials_of_linear(statement: PrimitiveStatement) -> Iterator[Partial]:
    """`linear in x, y` stands for the `d` lines that are not written: the slope by x is the value at x = 1, y = 0."""
    for group in statement.linear_in:
        for by in group:
            arguments = (str(int(name == by)) if name in group else name for name in statement.parameters)
            body = statement.body.part(ast.parse(f"{statement.name}({', '.join(arguments)})", mode="eval").body)
            yield Partial(statement.name, statement.parameters, statement.parameters.index(by), body, statement.span)


def check_spellings(statement: PrimitiveStatement) -> None:
    """Each function in a `names` clause must exist."""
    for spelling in statement.spellings:
        module, _, name = spelling.rpartition(".")
        known = dir(importlib.import_module(module)) if module in _SPELLED_IN else []
        if name not in known:
            remedy = suggestion(name, known, f"name a function of {', '.join(_SPELLED_IN)}")
            raise statement.span.cut(statement.span.text.rindex(spelling)).error(f"`{spelling}` is unknown", remedy)


def check_definitions(primitives: Primitives, statements: Mapping[str, PrimitiveStatement]) -> None:
    """Each primitive must come down to host functions, in a formula of bounded size and depth."""
    measures: dict[str, tuple[int, int]] = {}

    def measure(formula: Formula | None, path: tuple[str, ...], level: int) -> tuple[int, int]:
        """The size and the depth of a formula, once the primitives in it are written out."""
        if not isinstance(formula, Applied):
            return 0, 0
        if formula.op in path:
            span = statements[formula.op].span
            raise span.error(f"`{formula.op}` is defined in terms of itself", "define it by other primitives")
        if formula.op not in measures and formula.op in primitives and level <= DEEPEST:
            size, depth = measure(primitives[formula.op].definition, (*path, formula.op), level + 1)
            measures[formula.op] = max(size, 1), depth + 1
        size, depth = measures.get(formula.op, (1, 1))
        operands = [measure(arg, path, level + 1) for arg in formula.args]
        return size + sum(each for each, _ in operands), max([depth, *(1 + each for _, each in operands)])

    for name, statement in statements.items():
        size, depth = measure(Applied(name, ()), (), 0)
        if depth > DEEPEST:
            cause = f"`{name}` is over {DEEPEST} operations deep, with the primitives that it uses"
            raise LimitError(cause, "make it simpler, or write it as a Python function", statement.span.position)
        if size > limits.PRIMITIVE_SIZE.value:
            cause = f"`{name}` has {size:,} operations, with the primitives that it uses"
            raise limits.PRIMITIVE_SIZE.error(cause, "write it as a Python function", statement.span.position)
