"""Turning a `primitive` statement into the `Primitive` that the rest of the compiler uses, and checking it.

A primitive is evaluated either by a host function, such as `numpy.sin`, or by a formula of other primitives. The checks
make sure that the host function exists, and that formulas written out in full are neither circular nor enormous.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from satgrad.rules.dsl.formulas import Functions
from satgrad.rules.dsl.spans import DEEPEST
from satgrad.rules.dsl.statements import Partial, PrimitiveStatement
from satgrad.terms.formulas import Applied, Formula
from satgrad.terms.hosts import host_function, imported
from satgrad.terms.operations import Primitive, Primitives
from satgrad.terms.support import limits
from satgrad.terms.support.errors import LimitError, suggestion
from satgrad.terms.support.scipy_ufuncs import ScipyUfunc
from satgrad.terms.types import BOOL, REAL

_SPELLED_IN = ("math", "numpy", "scipy.special")
# The other functions that the front end lets a primitive stand for, with their numbers of operands.
_NOT_UFUNCS = {"numpy.sinc": (1,), "numpy.i0": (1,), "scipy.special.lambertw": (1, 2)}


def primitive_of(statement: PrimitiveStatement, functions: Functions) -> Primitive:
    cause = f"`{statement.name}` has {len(statement.parameters)} parameters"
    limits.PRIMITIVE_PARAMETERS.check(len(statement.parameters), cause, "split it", statement.span.position)
    parameters, body, definition = statement.parameters, statement.body, None
    for condition in statement.domain:
        functions.condition(condition, parameters)
    if not (host := _host(statement)):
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


def _host(statement: PrimitiveStatement) -> str | None:
    """The name of the host function that the body calls, unless the body is a formula."""
    body, choices = statement.body, ""
    call = body.tree
    while isinstance(call, ast.Attribute | ast.Subscript):
        choice = call.attr if isinstance(call, ast.Attribute) else ast.unparse(call.slice)
        call, choices = call.value, f"__{choice}{choices}"
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    called = ast.unparse(call.func)
    function = host_function(called + choices)
    is_real = not isinstance(function, np.ufunc) or _has_loop(function, len(statement.parameters), "d")
    if function is None or not is_real or ast.unparse(call) != f"{called}({', '.join(statement.parameters)})":
        remedy = "write a formula such as `exp(x)`, or pass the parameters straight to a ufunc: `numpy.sin(x)`"
        raise body.error(f"`{ast.unparse(body.tree)}` cannot evaluate a primitive", remedy)
    return called + choices


def _has_loop(ufunc: np.ufunc, count: int, result: str) -> bool:
    """The loop of a ufunc with a signature, such as `matmul`, walks over arrays."""
    return f"{'d' * count}->{result}" in ufunc.types and not ufunc.signature


def _check_scipy_host(statement: PrimitiveStatement) -> None:
    module, _, name = (_host(statement) or "").rpartition(".")
    if module == "scipy.special" and not ((host := ScipyUfunc.named(name)) and host.takes(len(statement.parameters))):
        cause = f"`{ast.unparse(statement.body.tree)}` cannot evaluate a primitive"
        raise statement.body.error(cause, _remedy_for_scipy(name.partition("__")[0]))


def _remedy_for_scipy(name: str) -> str:
    known = importlib.import_module("scipy.special").__all__
    if host := ScipyUfunc.named(name) or ScipyUfunc.named(f"{name}__0"):
        count = host.ufunc.nin - len(host.defaults)
        call = f"scipy.special.{name}({', '.join('abcdefgh'[: count - 1] + 'x')}){'[0]' * (host.ufunc.nout > 1)}"
        return f"pass all the parameters straight to it, and take one real result: `{call}`"
    if name in known:
        return "it is no ufunc of floats, so call it from Python and give that function a derivative: `sg.derivative`"
    return suggestion(name, known, "name a ufunc of `scipy.special`")


def partials_of_linear(statement: PrimitiveStatement) -> Iterator[Partial]:
    """`linear in x, y` stands for the `d` lines that are not written: the slope by x is the value at x = 1, y = 0."""
    for group in statement.linear_in:
        for by in group:
            arguments = (str(int(name == by)) if name in group else name for name in statement.parameters)
            body = statement.body.part(ast.parse(f"{statement.name}({', '.join(arguments)})", mode="eval").body)
            yield Partial(statement.name, statement.parameters, statement.parameters.index(by), body, statement.span)


def check_spellings(statements: Sequence[PrimitiveStatement]) -> None:
    """SciPy must have the ufuncs that a file calls, and each function in `names` must fit its primitive."""
    for statement in statements:
        _check_scipy_host(statement)
    owners: dict[Any, str] = {}
    for statement, spelling in ((each, name) for each in statements for name in each.spellings):
        module, _, name = spelling.rpartition(".")
        known = dir(importlib.import_module(module)) if module in _SPELLED_IN else []
        place = statement.span.cut(statement.span.text.rindex(spelling))
        if name not in known:
            remedy = suggestion(name, known, f"name a function of {', '.join(_SPELLED_IN)}")
            raise place.error(f"`{spelling}` is unknown", remedy)
        count, function = len(statement.parameters), imported(spelling)
        if not _is_alike(spelling, function, count, statement.is_test):
            kind = "function" if module == "math" else "ufunc"
            shape = f"from {count} float{'s' * (count != 1)} to one {'bool' if statement.is_test else 'float'}"
            remedy = f"take it out of `names`, and have the program call `rules.{statement.name}`"
            raise place.error(f"`{spelling}` is no {kind} {shape}, as `{statement.name}` is", remedy)
        if owners.setdefault(function, statement.name) != statement.name:
            raise place.error(f"`{spelling}` already stands for `{owners[function]}`", "name it only once")


def _is_alike(spelling: str, function: Any, count: int, is_test: bool) -> bool:
    """Whether a function takes so many floats, and gives what the primitive does."""
    if isinstance(function, np.ufunc):
        return _has_loop(function, count, "?" if is_test else "d")
    if not spelling.startswith("math."):
        return count in _NOT_UFUNCS.get(spelling, ()) and not is_test
    for number in (0.5, 1.5):  # One of them is in the domain of each function.
        with contextlib.suppress(TypeError, ValueError):
            return type(function(*[number] * count)) is (bool if is_test else float)
    return False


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
