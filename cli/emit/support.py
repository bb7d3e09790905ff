"""Copying definitions out of satgrad's own modules, with all that they need and nothing else.

Each top-level statement is taken as text, after the statements that bind the names it uses. An import from satgrad is
followed into its module, and any other is kept as an import.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from satgrad.runtime.text.syntax import names_in
from satgrad.terms.support.errors import InternalError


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


def _bound(tree: ast.stmt) -> set[str]:
    return {tree.name} if isinstance(tree, ast.FunctionDef | ast.ClassDef) else set(names_in(tree, ast.Store))


def _free(tree: ast.stmt) -> set[str]:
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    header = (name for node in getattr(tree, "decorator_list", ()) for name in names_in(node))
    return set(names_in(tree)) - {*names_in(tree, ast.Store), *parameters} | set(header)


def _served(tree: ast.stmt) -> set[str]:
    """The names that a statement overloads or registers. Nothing refers to it, but they cannot do without it."""
    if isinstance(tree, ast.Expr | ast.For):
        return _free(tree)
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
        """The module's import statements: those of the standard library, and then the others."""
        groups: dict[bool, list[str]] = {True: [], False: []}
        for source, pairs in itertools.groupby(sorted(self._imports), key=lambda pair: pair[0]):
            names = [name for _, name in pairs]
            for line in [f"from {source} import {', '.join(names)}"] if source else (f"import {x}" for x in names):
                groups[re.split(r"[ .]", line)[1] in sys.stdlib_module_names].append(line)
        return "\n\n".join("\n".join(lines) for lines in groups.values() if lines)

    def add_module(self, module: str, source: str) -> list[str]:
        """Take all that a generated module needs. Its functions are given back, to be put ahead of the rest."""
        self._modules[module] = list(_statements(source))
        for statement in self._modules[module]:
            if not isinstance(statement.tree, ast.Import | ast.ImportFrom):
                self._take(module, statement)
        functions = [s.text for s in self._modules[module] if isinstance(s.tree, ast.FunctionDef)]
        self.definitions = [text for text in self.definitions if text not in functions]
        return functions

    def add(self, module: str, name: str) -> None:
        """Take one global of a module. Python's built-in names need nothing."""
        if module not in self._modules:
            self._modules[module] = list(_statements(inspect.getsource(importlib.import_module(module))))
        is_defined = any(name in _bound(statement.tree) for statement in self._modules[module])
        for statement in self._modules[module]:
            if isinstance(tree := statement.tree, ast.Import | ast.ImportFrom):
                for alias in tree.names:
                    if (alias.asname or alias.name.partition(".")[0]) == name:
                        self.add_import(getattr(tree, "module", None) or "", alias)
            elif is_defined and name in _bound(tree) | _served(tree):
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
