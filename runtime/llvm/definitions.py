"""The syntax trees of the Python functions that the direct route translates."""

from __future__ import annotations

import ast
import functools
import inspect
from pathlib import Path
from typing import Any

from satgrad.runtime.ir.marks import Jitable
from satgrad.runtime.ir.values import Definition, Untranslatable


@functools.cache
def _functions_in(file: str) -> dict[str, ast.FunctionDef]:
    return {x.name: x for x in ast.parse(Path(file).read_bytes()).body if isinstance(x, ast.FunctionDef)}


@functools.cache
def definition_of(function: Any) -> Definition:
    function = function.source if isinstance(function, Jitable) else function
    if not inspect.isfunction(function):
        raise Untranslatable(f"a call of {function!r}")
    return Definition(_functions_in(function.__code__.co_filename)[function.__name__], function.__globals__)


@functools.cache
def formula_of(function: Jitable) -> ast.expr | None:
    """What a function returns, if that is all that it does."""
    tree = definition_of(function).tree
    first = tree.body[ast.get_docstring(tree) is not None]
    return first.value if isinstance(first, ast.Return) else None
