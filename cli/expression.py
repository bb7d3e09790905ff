"""`--expr`: a formula, checked node by node and then compiled. Python never evaluates it.

The formula becomes the body of a function whose parameters are its free names, in the order of their first use.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from satgrad import Rules
from satgrad.cli.errors import ProgramError
from satgrad.frontend.core.library import FUNCTIONS
from satgrad.frontend.source.session import define
from satgrad.rules.dsl.ruleset import Engine
from satgrad.terms.support.errors import suggestion

_MODULES = {"math": math, "np": np, "numpy": np}
# `e` and `tau` are too often the names of parameters.
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_STRUCTURE = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def _functions(rules: Rules) -> dict[str, Any]:
    """All that a formula may call, by each way to spell it."""
    modules = {"math": math, "np": np, "np.linalg": np.linalg, "numpy": np, "numpy.linalg": np.linalg}
    qualified = {
        f"{prefix}.{name}": obj
        for prefix, module in modules.items()
        for name, obj in vars(module).items()
        if callable(obj) and name[0] != "_" and (module is math or isinstance(obj, np.ufunc) or obj in FUNCTIONS)
    }
    bare = {name.rpartition(".")[2]: obj for name, obj in qualified.items()}
    # NumPy's `max(x, y)` would take `y` for an axis.
    python: dict[str, Any] = {"len": len, "max": max, "min": min}
    return qualified | bare | python | {name: getattr(rules, name) for name in Engine(rules).callable_names}


class _Formula:
    def __init__(self, rules: Rules) -> None:
        self.functions = _functions(rules)
        self.names: dict[str, Any] = {}
        self.parameters: list[ast.Name] = []

    def check(self, node: ast.AST) -> None:
        match node:
            case ast.Constant(value=int() | float() | None):
                pass
            case ast.Name(id=name) if name in _CONSTANTS:
                self.names[name] = _CONSTANTS[name]
            case ast.Name():
                self.parameters.append(node)
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
                constants = [key for key, x in vars(_MODULES[module]).items() if isinstance(x, float)]
                if name not in constants:
                    remedy = suggestion(name, constants, "call it, if it is a function")
                    raise ProgramError(f"--expr: `{module}.{name}` is not a constant; {remedy}")
                self.names[module] = _MODULES[module]
            case ast.Attribute(value=array, attr="T" | "shape" | "size"):
                self.check(array)
            case ast.Call(func=callee, args=args, keywords=keywords) if all(k.arg for k in keywords):
                self._check_callee(ast.unparse(callee))
                for argument in (*args, *(keyword.value for keyword in keywords)):
                    self.check(argument)
            case ast.BitXor():
                raise ProgramError("--expr: `^` is not a power in Python; write `**`")
            case _ if isinstance(node, _STRUCTURE):
                for child in ast.iter_child_nodes(node):
                    self.check(child)
            case _:
                remedy = "use numbers, names, operators and the functions of math and NumPy, or write it in a file"
                raise ProgramError(f"--expr: `{ast.unparse(node)}` cannot be part of a formula; {remedy}")

    def _check_callee(self, spelling: str) -> None:
        if spelling not in self.functions:
            remedy = suggestion(spelling, self.functions, "use those of math and NumPy, or declare it in --rules")
            raise ProgramError(f"--expr: `{spelling}` is not a known function; {remedy}")
        root = spelling.partition(".")[0]
        self.names[root] = _MODULES.get(root) or self.functions[spelling]


def expression_function(text: str, rules: Rules) -> Callable[..., Any]:
    formula = _Formula(rules)
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        formula.check(tree)
        body = ast.unparse(tree)
    except SyntaxError as error:
        pointer = f"\n    {error.text.rstrip()}\n    {'^':>{error.offset or len(error.text)}}" if error.text else ""
        raise ProgramError(f"--expr: {error.msg}{pointer}") from None
    except (RecursionError, MemoryError):
        raise ProgramError("--expr: the formula is nested too deeply; write it as a function in a file") from None

    in_order = sorted(formula.parameters, key=lambda name: (name.lineno, name.col_offset))
    parameters = list(dict.fromkeys(name.id for name in in_order))
    for name in formula.names.keys() & parameters:
        raise ProgramError(f"--expr: `{name}` is both a function and a parameter; rename the parameter")
    return define(f"def expr({', '.join(parameters)}): return {body}\n", "expr", formula.names)
