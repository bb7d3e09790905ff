"""Copying definitions out of satgrad's own modules, with all that they need and nothing else.

Each top-level statement is taken as it is written, after the statements that bind the names it uses. An import from
satgrad is followed into its module, and any other is kept as an import. The modules are only read, and never run.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import itertools
import symtable
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from satgrad.cli.emit import generated
from satgrad.runtime.text.syntax import names_in
from satgrad.terms.support.errors import InternalError


def _imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@dataclass(frozen=True)
class Statement:
    tree: ast.stmt
    text: str  # With the comment above it.

    @functools.cached_property
    def bound(self) -> set[str]:
        if isinstance(tree := self.tree, ast.Import | ast.ImportFrom):
            return set(map(_imported_as, tree.names))
        if isinstance(tree, ast.FunctionDef | ast.ClassDef):
            return {tree.name}
        targets = [tree.target] if isinstance(tree, ast.AnnAssign) else getattr(tree, "targets", [])
        return {name for target in targets for name in names_in(target, ast.Store)}

    @functools.cached_property
    def overloaded(self) -> set[str]:
        """Nothing refers to an overload, but its function cannot do without it."""
        calls = (node for node in getattr(self.tree, "decorator_list", ()) if isinstance(node, ast.Call))
        return {ast.unparse(call.args[0]) for call in calls if ast.unparse(call.func) == "overload"}

    @property
    def free(self) -> set[str]:
        tables = [symtable.symtable(self.text, "<statement>", "exec")]
        for table in tables:
            tables.extend(table.get_children())
        symbols = (symbol for table in tables for symbol in table.get_symbols())
        return {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}


def statements(source: str) -> Iterator[Statement]:
    lines = source.split("\n")
    for tree in ast.parse(source).body:
        start = min(node.lineno for node in (tree, *getattr(tree, "decorator_list", ()))) - 1
        while start and lines[start - 1].startswith("#"):
            start -= 1
        yield Statement(tree, "\n".join(lines[start : tree.end_lineno]))


@functools.cache
def _statements_of(module: str) -> list[Statement]:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    return list(statements(Path(spec.origin).read_text(encoding="utf-8")))


class Support:
    """Gathers what some names of a generated source need into one namespace, each definition after those it uses."""

    def __init__(self, source: str, roots: Iterable[str]) -> None:
        self.definitions: list[Statement] = []
        self.origins: dict[str, set[str]] = {}  # Of each name in the namespace. More than one is a collision.
        self._imports: set[tuple[str, str]] = set()
        self._generated = list(statements(source))
        self._taken: set[tuple[str, str]] = set()
        for name in roots:
            self._add(generated.__name__, name)

    @property
    def imports(self) -> str:
        """The module's import statements: those of the standard library, and then the others."""
        groups: dict[bool, list[str]] = {True: [], False: []}
        for source, pairs in itertools.groupby(sorted(self._imports), key=lambda pair: pair[0]):
            names = [name for _, name in pairs]
            for line in [f"from {source} import {', '.join(names)}"] if source else (f"import {x}" for x in names):
                groups[line.split()[1].partition(".")[0] in sys.stdlib_module_names].append(line)
        return "\n\n".join("\n".join(lines) for lines in groups.values() if lines)

    @property
    def borrowed(self) -> set[str]:
        """The names that come from other modules than the generated one."""
        return {name for name, origins in self.origins.items() if origins != {generated.__name__}}

    def check_names(self) -> None:
        for name, origins in self.origins.items():
            if len(origins) > 1:
                raise InternalError(f"`{name}` means different things in {' and '.join(sorted(origins))}")

    def _add(self, module: str, name: str) -> None:
        """Take one global of a module. Python's built-in names need nothing."""
        for statement in self._generated if module == generated.__name__ else _statements_of(module):
            if isinstance(tree := statement.tree, ast.Import | ast.ImportFrom):
                for alias in tree.names:
                    if _imported_as(alias) == name:
                        self._import(getattr(tree, "module", None) or "", alias, name)
            elif name in statement.bound or name in statement.overloaded:
                self._take(module, statement)

    def _import(self, source: str, alias: ast.alias, name: str) -> None:
        if source.partition(".")[0] == "satgrad":
            self._add(source, alias.name)
        else:
            self.origins.setdefault(name, set()).add(f"{source}.{alias.name}")
            self._imports.add((source, ast.unparse(alias)))

    def _take(self, module: str, statement: Statement) -> None:
        if (key := (module, statement.text)) in self._taken:
            return
        self._taken.add(key)
        for name in sorted(statement.free - statement.bound):
            self._add(module, name)
        for name in statement.bound:
            self.origins.setdefault(name, set()).add(module)
        self.definitions.append(statement)
