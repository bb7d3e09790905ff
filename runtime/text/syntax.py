"""Reading and writing the syntax tree of a kernel's text."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any


def length(statements: Sequence[ast.stmt]) -> int:
    """How many lines some statements take."""
    return (statements[-1].end_lineno or 0) - statements[0].lineno + 1 if statements else 0


def names_in(tree: ast.AST, context: type = ast.Load) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def statement_at(line: int, text: str, /, **parts: str | ast.AST) -> Any:
    """A statement that starts on a line, with some of its names replaced by others or by trees."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.AST:
            part = parts.get(name.id, name)
            return ast.copy_location(ast.Name(part, name.ctx), name) if isinstance(part, str) else part

    return Filler().visit(ast.increment_lineno(ast.parse(text).body[0], line - 1))


def kernel_functions(source: str, namespace: dict[str, Any]) -> list[ast.FunctionDef]:
    """The functions that a module has to compile. The rest of it runs in the namespace, but for Numba's import."""
    functions = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "workspace":
            statement.decorator_list = []  # Its decorator only lets Numba's code call it too.
        if isinstance(statement, ast.FunctionDef) and statement.decorator_list:
            functions.append(statement)
        elif not (isinstance(statement, ast.Import) and statement.names[0].name == "numba"):
            exec(compile(ast.Module([statement], []), "<satgrad kernel>", "exec"), namespace)
    return functions
