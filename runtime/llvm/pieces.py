"""Cutting a very long block into functions.

Note [Pieces]. LLVM's time grows faster than the length of a function, and with the count of values that are alive
in it. So a long block runs as a series of short functions, which leave their numbers for one another in an array.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from satgrad.runtime.ir.marks import lowered
from satgrad.runtime.ir.values import Array, Type, Value
from satgrad.runtime.text.syntax import length

LONGEST_BLOCK, LONGEST_PIECE = 1500, 250  # In lines.
SHELF = "the shelf"  # The name of the array through which pieces pass numbers. No variable of a kernel has it.


@dataclasses.dataclass(frozen=True)
class Shelved:
    """A variable whose number is in the shelf, and is loaded when it is read."""

    place: int
    type: Type


def _jumps_out(statement: ast.AST, in_loop: bool = False) -> bool:
    """Whether it may jump out of itself, other than by the kernel's failure."""
    if isinstance(statement, ast.Return):
        return not (isinstance(statement.value, ast.Constant) and statement.value.value is None)
    if isinstance(statement, ast.Break | ast.Continue):
        return not in_loop
    inner = (child for field in ("body", "orelse", "handlers") for child in getattr(statement, field, ()))
    return any(_jumps_out(child, in_loop or isinstance(statement, ast.For | ast.While)) for child in inner)


class Piece(ast.stmt):
    body: list[ast.stmt]


def in_pieces(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Group as a `Piece` each sequence of statements that can become a function, and give the others as they are."""
    run: list[ast.stmt] = []
    for statement in statements:
        stays = length([statement]) > LONGEST_PIECE or _jumps_out(statement)
        if run and (stays or length([run[0], statement]) > LONGEST_PIECE):
            yield from _finished(run)
            run = []
        if stays:
            yield statement
        else:
            run.append(statement)
    yield from _finished(run)


def _finished(run: list[ast.stmt]) -> list[ast.stmt]:
    if length(run) <= LONGEST_PIECE // 10:
        return run
    piece = Piece()
    piece.body, piece.lineno, piece.end_lineno = run, run[0].lineno, run[-1].end_lineno
    return [piece]


def surely_assigned(statements: Iterable[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for statement in statements:
        if isinstance(statement, ast.If):
            names |= surely_assigned(statement.body) & surely_assigned(statement.orelse)
        for target in getattr(statement, "targets", ()):
            names |= {x.id for x in getattr(target, "elts", [target]) if isinstance(x, ast.Name)}
    return names


def _emit_shelve(code: Any, shelf: Array, place: Any, value: Value) -> Value:
    if not isinstance(value, ir.Value):
        return value
    code.write(shelf.data, value, place.constant)
    return Shelved(place.constant, value.type)


@lowered(None, _emit_shelve)
def _shelve() -> None:
    """Stands for putting a variable on the shelf, if it is a number."""


def function_of(piece: Piece, given: Collection[str], made: Sequence[str], first_place: int) -> ast.FunctionDef:
    """A piece as a function, which takes the shelf, the `given` variables and the fault, and gives the `made` ones."""
    tree: Any = ast.parse("def piece(): return ()").body[0]
    tree.args.args = [ast.arg(name) for name in (SHELF, *given, "fault")]
    (ending,), known = tree.body, ast.Constant
    ending.value.elts = [
        ast.Call(known(_shelve), [ast.Name(SHELF), known(place), ast.Name(name)], [])  # type: ignore[arg-type]
        for place, name in enumerate(made, first_place)
    ]
    for node in ast.walk(ending):
        node.lineno = node.end_lineno = (piece.end_lineno or 0) + 1  # type: ignore[attr-defined]
    tree.body[:0] = piece.body
    function: ast.FunctionDef = tree
    return function
