"""Source text that no importable file holds: notebook cells, `python -c`, the prompt, and what other processes sent.

These are only places to look. `definitions.py` accepts a text if it compiles to the very code that Python is running.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.util
import linecache
import os
import re
import stat
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

FunctionTree = ast.FunctionDef | ast.Lambda
_CONTINUES = re.compile(r"[\s)\]}]|(else|elif|except|finally)\b")
_DEFINES = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_received: dict[str, None] = {}


def texts() -> Iterator[str]:
    """Every text that may define a function of this session, the latest first."""
    kept = [*linecache.cache.values(), *getattr(linecache, "_interactive_cache", {}).values()]
    yield from ("".join(entry[2]) for entry in reversed(kept) if len(entry) == 4 and entry[1] is None)
    yield from reversed([*_received])
    main = vars(sys.modules["__main__"])
    if main.get("__file__"):
        yield "".join(linecache.getlines(main["__file__"]))
    yield from (textwrap.dedent(re.sub(r"^-\w*?c", "", argument)) for argument in sys.orig_argv)
    yield from _magic_bodies(main.get("In"))
    if sys.argv[:1] in ([""], ["-"]):
        yield from _statements(_redirected_input().splitlines()) if hasattr(sys, "ps1") else [_redirected_input()]
    if hasattr(sys, "ps1") and (readline := sys.modules.get("readline")):
        history = (readline.get_history_item(k + 1) for k in range(readline.get_current_history_length()))
        # The history goes back to earlier sessions, whose functions are of no concern.
        yield from (text for text in _statements(filter(None, history)) if set(_DEFINES.findall(text)) <= main.keys())


def _magic_bodies(cells: object) -> Iterator[str]:
    """IPython rewrites `%%time` and its like as a call with the code in a string, and compiles that unrecorded."""
    for cell in reversed(cells) if isinstance(cells, list) else ():
        if isinstance(cell, str) and "_magic(" in cell:
            for node in ast.walk(parsed(cell)):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value.lstrip("\n")


def _redirected_input() -> str:
    """What `python < script.py` reads. A pipe cannot be read again."""
    with contextlib.suppress(OSError, AttributeError, SyntaxError, UnicodeError):
        if stat.S_ISREG((status := os.fstat(0)).st_mode):
            return importlib.util.decode_source(os.pread(0, status.st_size, 0))
    return ""


def _statements(lines: Iterable[str]) -> Iterator[str]:
    """Lines, grouped as the prompt compiles them."""
    statements: list[list[str]] = []
    for line in filter(None, lines):
        if not statements or not (_CONTINUES.match(line) or statements[-1][-1].startswith("@")):
            statements.append([])
        statements[-1].append(line)
    return map("\n".join, reversed(statements))


def parsed(text: str) -> ast.Module:
    """The syntax tree of a text. It is empty if the text is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def define(source: str, label: str, names: Mapping[str, Any]) -> Callable[..., Any]:
    """The function of one generated `def`, with its text kept for the front end. Its body is not run."""
    file = f"<{label} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(source, file, "exec", dont_inherit=True), {**vars(ModuleType(file)), **names}, defined)
    (function,) = defined.values()
    return function


class SessionSource:
    """In a pickle, the text of this session's functions. cloudpickle sends only their bytecode."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (tuple(dict.fromkeys(excerpt for text in texts() for excerpt in _excerpts(text))),)


def _receive(excerpts: Iterable[str]) -> SessionSource:
    _received.update(dict.fromkeys(excerpts))
    return SessionSource()


@functools.cache
def _excerpts(text: str) -> list[str]:
    """The text of each outermost function, padded to its own line numbers. The rest of a cell is never sent."""
    found, lines = [], text.split("\n")
    for function, owner in outermost_functions(parsed(text)):
        before = [""] * (first_line(function) - 1)
        if isinstance(function, ast.Lambda):
            own = [f"{f'class {owner}: ' if owner else ''}({ast.get_source_segment(text, function)})"]
        else:
            own = lines[len(before) : function.end_lineno]
            if function.col_offset:
                before[-1] = f"class {owner}:" if owner else "if True:"
        found.append("\n".join(before + own))
    return found


def outermost_functions(tree: ast.AST, owner: str | None = None) -> Iterator[tuple[FunctionTree, str | None]]:
    """The functions in a tree that lie within no other function of it, each with the class around it."""
    pending = [(child, owner) for child in ast.iter_child_nodes(tree)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, FunctionTree):
            yield node, owner
        else:
            inner = node.name if isinstance(node, ast.ClassDef) else owner
            pending.extend((child, inner) for child in ast.iter_child_nodes(node))


def first_line(function: FunctionTree) -> int:
    return min(node.lineno for node in (function, *getattr(function, "decorator_list", ())))
