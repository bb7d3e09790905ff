"""Stretches of a rule file, and the expressions in them.

Every piece of a statement keeps its `Span`, so that later stages can report a fault with its file, line and column.
Expressions go through Python's own parser, and are never run.
"""

from __future__ import annotations

import ast
import keyword
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from satgrad.terms.support.errors import LimitError, Position, RuleError

DEEPEST = 100  # The limit on the depth of a formula, since formulas are walked by recursion.
_TYPESET = {"−": "-", "–": "-", "×": "*", "·": "*", "÷": "/", "≥": ">=", "≤": "<=", "≠": "!=", "²": "**2", "³": "**3"}
_TYPESET |= {"⇒": "=>", "→": "=>", "&&": "and", "||": "or"}
_TYPESET_SIGN = re.compile("|".join(map(re.escape, _TYPESET)))


@dataclass(frozen=True)
class Span:
    """A stretch of a file whose comments have been blanked out."""

    file: str
    whole: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def name(self) -> str:
        """The text as Python reads a name, to which the micro sign and the letter mu are one."""
        if not self.text.isidentifier() or keyword.iskeyword(self.text):
            raise self.error(f"`{self.text}` cannot be a name", "use letters, digits and `_`, and no keyword of Python")
        return unicodedata.normalize("NFKC", self.text)

    def among(self, names: Sequence[str], what: str) -> str:
        """The name, which must be one of these."""
        if self.name not in names:
            raise self.error(f"unknown {what} `{self.text}`", f"use {', '.join(names)}")
        return self.name

    def cut(self, start: int, end: int | None = None) -> Span:
        """A part of this span, without the space around it."""
        text = self.text[start:end]
        first = self.start + start + len(text) - len(text.lstrip())
        return Span(self.file, self.whole, first, first + len(text.strip()))

    @property
    def position(self) -> Position:
        line_start = self.whole.rfind("\n", 0, self.start) + 1
        text = self.whole[line_start:].partition("\n")[0]
        return Position(self.file, self.whole.count("\n", 0, self.start) + 1, text, self.start - line_start + 1)

    def error(self, cause: str, remedy: str) -> RuleError:
        return RuleError(cause, remedy, self.position)

    def match(self, pattern: str, example: str) -> tuple[Span, ...]:
        """The groups of a pattern that the whole span must match."""
        found = re.fullmatch(pattern, self.text, re.DOTALL)
        if not found:
            raise self.error("this line is not well formed", f"write it like `{example}`")
        return tuple(self.cut(*(max(i, 0) for i in found.span(k + 1))) for k in range(len(found.groups())))

    def outside_brackets(self, pattern: str) -> list[re.Match[str]]:
        text, depth, counted, outside = self.text, 0, 0, []
        for found in re.finditer(pattern, text):
            depth += sum(
                text.count(a, counted, found.start()) - text.count(b, counted, found.start()) for a, b in ("()", "[]")
            )
            counted = found.start()
            if depth <= 0:
                outside.append(found)
        return outside

    def split(self, pattern: str) -> list[Span]:
        """The pieces between the matches of a pattern that are not within brackets."""
        edges = [0, *(edge for found in self.outside_brackets(pattern) for edge in found.span()), None]
        return [self.cut(start or 0, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def at(self, line: int, column: int) -> Span:
        """The place that Python's parser means by a line and a column. It was given this span in brackets."""
        before = sum(len(text) + 1 for text in self.text.split("\n")[: line - 1])
        start = min(self.start + max(before + column - (line == 1), 0), self.end)
        return Span(self.file, self.whole, start, self.end)

    def expression(self) -> Expression:
        if not self.text:
            raise self.error("an expression is missing here", "write one, in Python's syntax")
        for sign in _TYPESET_SIGN.finditer(self.text):
            raise self.cut(sign.start()).error(f"`{sign[0]}` is not an operator", f"write `{_TYPESET[sign[0]]}`")
        for arrow in re.finditer("=>", self.text):
            remedy = "write `>=` to compare, and give each conclusion its own line"
            raise self.cut(arrow.start()).error("`=>` cannot stand here", remedy)
        for stray in self.outside_brackets(r"\)"):
            raise self.cut(stray.start()).error("this `)` closes nothing", "remove it, or add its `(`")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"({self.text})", mode="eval").body
        except SyntaxError as error:
            place = self.at(error.lineno or 1, (error.offset or 1) - 1)
            raise place.error(error.msg, "expressions have Python's syntax") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise self.error(f"this expression cannot be read: {error}", "make it simpler") from None
        if len(self.text) >= DEEPEST and _is_too_deep(tree):  # A shorter text cannot be that deep.
            raise LimitError(f"this expression is over {DEEPEST} operations deep", "make it simpler", self.position)
        return Expression(tree, self)


def _is_too_deep(tree: ast.AST) -> bool:
    level = [tree]
    for _ in range(DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)


@dataclass(frozen=True)
class Expression:
    """A part of Python's syntax tree, with the span of the whole expression that it was parsed from."""

    tree: ast.expr
    span: Span

    def part(self, tree: ast.expr) -> Expression:
        return Expression(tree, self.span)

    def error(self, cause: str, remedy: str) -> RuleError:
        line = f"({self.span.text}".split("\n")[self.tree.lineno - 1]
        column = len(line.encode()[: self.tree.col_offset].decode())  # Python counts bytes.
        return self.span.at(self.tree.lineno, column).error(cause, remedy)
