"""Copying definitions out of satgrad's own modules, with all that they need and nothing else."""

from __future__ import annotations

import ast
import importlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass

from satgrad.terms.errors import InternalError


@dataclass(frozen=True)
class _Statement:
    tree: ast.stmt
    text: str


def _statements(source: str) -> Iterator[_Statement]:
    lines = source.split("\n")
    for tree in ast.parse(source).body:
        start = min(node.lineno for node in (tree, *getattr(tree, "decorator_list", ()))) - 1
        while start and lines[start - 1].startswith("#"):
            start -= 1
        yield _Statement(tree, "\n".join(lines[start : tree.end_lineno]))


def _names(tree: ast.AST, context: type) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _bound(tree: ast.stmt) -> set[str]:
    return {tree.name} if isinstance(tree, ast.FunctionDef | ast.ClassDef) else _names(tree, ast.Store)


def _free(tree: ast.stmt) -> set[str]:
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    header = (name for node in getattr(tree, "decorator_list", ()) for name in _names(node, ast.Load))
    return _names(tree, ast.Load) - _names(tree, ast.Store) - parameters | set(header)


def _overloaded(tree: ast.stmt) -> set[str]:
    """Nothing refers to a Numba overload, but its subject cannot be compiled without it."""
    calls = (node for node in getattr(tree, "decorator_list", ()) if isinstance(node, ast.Call) and node.args)
    return {ast.unparse(call.args[0]) for call in calls if ast.unparse(call.func).endswith("overload")}


class Support:
    """Gathers source text into one namespace, each definition after those that it uses."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.origins: dict[str, str] = {}  # Of each name in the namespace.
        self._imports: set[tuple[str, str]] = set()
        self._modules: dict[str, list[_Statement]] = {}
        self._taken: set[tuple[str, int]] = set()

    @property
    def imports(self) -> str:
        sources = sorted({source for source, _ in self._imports if source})
        plain = sorted(f"import {name}" for source, name in self._imports if not source)
        names = {source: sorted(name for other, name in self._imports if other == source) for source in sources}
        return "\n".join([*plain, *(f"from {source} import {', '.join(names[source])}" for source in sources)])

    def add_module(self, module: str, source: str) -> None:
        """Take the whole of a generated module, in place of its imports from satgrad their definitions."""
        self._modules[module] = list(_statements(source))
        for statement in self._modules[module]:
            if not isinstance(statement.tree, ast.Import | ast.ImportFrom):
                self._take(module, statement)

    def add(self, module: str, name: str) -> None:
        """Take one global of a module. Python's built-in names need nothing."""
        if module not in self._modules:
            self._modules[module] = list(_statements(inspect.getsource(importlib.import_module(module))))
        for statement in self._modules[module]:
            if isinstance(tree := statement.tree, ast.Import | ast.ImportFrom):
                for alias in tree.names:
                    if (alias.asname or alias.name.partition(".")[0]) == name:
                        self.add_import(getattr(tree, "module", None) or "", alias)
            elif name in _bound(tree) | _overloaded(tree):
                self._take(module, statement)

    def add_import(self, source: str, alias: ast.alias) -> None:
        if source.partition(".")[0] == "satgrad":
            self.add(source, alias.name)
        else:
            self._claim(alias.asname or alias.name.partition(".")[0], f"{source}.{alias.name}")
            self._imports.add((source, ast.unparse(alias)))

    def _take(self, module: str, statement: _Statement) -> None:
        if (key := (module, statement.tree.lineno)) in self._taken:
            return
        self._taken.add(key)
        for name in sorted(_free(statement.tree)):
            self.add(module, name)
        for name in _bound(statement.tree):
            self._claim(name, module)
        self.definitions.append(statement.text)

    def _claim(self, name: str, origin: str) -> None:
        if self.origins.setdefault(name, origin) != origin:
            raise InternalError(f"`{name}` means one thing in {self.origins[name]} and another in {origin}")
