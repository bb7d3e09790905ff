"""Letting signals, such as that of Ctrl-C, stop a running kernel.

Note [Polling]. A kernel counts its work in its context, roughly in lines run. After every `QUANTUM` of them it calls
`interpreter.poll`, which looks at the clock and now and then lets Python run its signal handlers. An exit from an
innermost loop would keep it from being vectorised, so such a loop is cut into strips, with a poll after each:

    for i in range(n):            for strip in range(0, n, 4096):
        total += sin(i)     ->        for i in range(strip, strip + min(n - strip, 4096)):
                                          total += sin(i)
                                      spend(min(n - strip, 4096))

A short, cheap body that walks through an array ends soon enough as it is, and is only counted.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from satgrad.runtime.library import intrinsics, vector_calls, vector_math
from satgrad.runtime.text.syntax import length, names_in, statement_at

QUANTUM = 1 << 16
CALL_OF_ADDRESS = QUANTUM >> 6  # A guess at the work of a function that cannot be seen.
# The functions that each back end defines, under names that no variable can have. `spend` counts, and then may poll.
COUNT, SPEND = "_count", "_spend"
_SHORTEST_STRIP, _LONGEST_PLAIN_BODY = 256, 40
# In lines. Any other function of the runtime or of SciPy may be slow.
_WORK_OF_CALLS = {**dict.fromkeys(intrinsics.__all__, 0), "single": 0, "library_power": 15}
_WORK_OF_CALLS |= dict.fromkeys((*vector_math.__all__, *vector_calls.__all__), 5)
_WORK_OF_UFUNC = 5


class Strips(ast.For):
    """The loop over the strips of another."""


def _statement(text: str, line: int, **parts: str | ast.AST) -> Any:
    return statement_at(line, text, count=COUNT, spend=SPEND, **parts)


def _iterations(loop: ast.For | ast.While) -> int | None:
    """The number of a loop's iterations, if its text gives that."""
    match loop:
        case ast.For(iter=ast.Call(args=[ast.Constant(int(stop))])):
            return stop
        case ast.For(iter=ast.Call(args=[ast.BinOp(ast.Constant(int(stop)), ast.Sub(), ast.Constant(1)), _, _])):
            return stop  # It descends from `stop - 1`.
    return None


def _walks(index: ast.expr, moving: Set[str], varying: Set[str]) -> bool:
    """Whether an index moves in every iteration, as the `moving` names do. A stride that is unknown may be zero."""
    match index:
        case ast.Name(name):
            return name in moving
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            pairs = (left, right), (right, left)
            return any(_walks(a, moving, varying) and varying.isdisjoint(names_in(b)) for a, b in pairs)
        case ast.BinOp(other, ast.Mult(), ast.Constant(stride)) | ast.BinOp(ast.Constant(stride), ast.Mult(), other):
            return bool(stride) and _walks(other, moving, varying)
        case ast.Call(ast.Name("unsigned" | "wrap"), [first, *_]):
            return _walks(first, moving, varying)
        case ast.Tuple(items):
            return any(_walks(item, moving, varying) for item in items)
    return False


def _always_run(tree: ast.AST) -> Iterator[ast.AST]:
    """A tree, and its parts that no condition guards."""
    yield tree
    match tree:
        case ast.If(test=first) | ast.IfExp(test=first) | ast.For(iter=first) | ast.BoolOp(values=[first, *_]):
            yield from _always_run(first)
        case _:
            for part in ast.iter_child_nodes(tree):
                yield from _always_run(part)


def _is_bounded_by_an_array(loop: ast.For, counter: str) -> bool:
    """Whether every iteration reaches a new element of an array."""
    moving, assigned = {counter}, names_in(loop, ast.Store)
    varying = set(assigned)
    for node in (node for statement in loop.body for node in _always_run(statement)):
        match node:
            case ast.Assign([ast.Name(name)], value) if assigned.count(name) == 1 and _walks(value, moving, varying):
                moving.add(name)
            case ast.Subscript(slice=index) if _walks(index, moving, varying):
                return True
    return False


class _Poller:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.namespace = namespace

    def block(self, statements: list[ast.stmt], in_loop: bool) -> int | None:
        """Add polls to some statements, in place. Gives their work, or None if they count some of it themselves."""
        works: list[int | None] = []
        for place, statement in enumerate(statements):
            if isinstance(statement, ast.If):
                works += 1, self.block(statement.body, in_loop), self.block(statement.orelse, in_loop)
            elif isinstance(statement, ast.For | ast.While):
                statements[place], work = self._loop(statement, in_loop)
                works.append(work)
            else:
                works.append(1)
        return None if None in works else sum(filter(None, works))

    def _loop(self, loop: ast.For | ast.While, in_loop: bool) -> tuple[ast.stmt, int | None]:
        work, iterations, end = self.block(loop.body, True), _iterations(loop), loop.end_lineno or 0
        if work is not None and iterations is not None and iterations * work <= QUANTUM // 16:
            return loop, iterations * work  # LLVM may unroll it, and vectorise the loop around it.
        match loop:
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), args)) if work is not None:
                if not any(isinstance(node, ast.Break) for node in ast.walk(loop)):
                    return self._innermost(loop, counter, args, work, in_loop), None
            case ast.For(iter=ast.Call(ast.Name("on_threads"))):
                return self._together(loop, [loop, _statement(f"spend({QUANTUM})", end)]), None
        loop.body.insert(0, _statement(f"spend({work or length(loop.body)})", loop.body[0].lineno))
        return loop, None

    def _innermost(self, loop: ast.For, counter: str, args: Sequence[ast.expr], work: int, in_loop: bool) -> ast.stmt:
        line, end = loop.lineno, loop.end_lineno or 0
        names = {name: f"_{name}_{line}" for name in ("start", "stop", "strip", "iterations")}
        start, stop = args[:2] if args[1:] else (ast.copy_location(ast.Constant(0), loop), args[0])
        step = ast.literal_eval(args[2]) if args[2:] else 1  # A kernel's loops go up or down by one.
        bounds = _statement("start, stop = first, last", line, first=start, last=stop, **names)
        if self._is_plain_pass(loop, counter, work):
            action = "count" if in_loop else "spend"  # A loop around this one polls.
            counted = _statement(f"{action}({work} * max((stop - start) * {step}, 0))", end, **names)
            loop.iter = _statement(f"range(start, stop, {step})", line, **names).value
            return self._together(loop, [bounds, loop, counted])
        size = max(1 << (QUANTUM // work).bit_length() >> 1, _SHORTEST_STRIP)
        header = _statement(f"for strip in range(start, stop, {step * size}): pass", line, **names)
        loop.iter = _statement(f"range(strip, strip + {step} * iterations, {step})", line, **names).value
        iterations = _statement(f"iterations = min((stop - strip) * {step}, {size})", line, **names)
        body = [iterations, loop, _statement(f"spend({work} * iterations)", end, **names)]
        return self._together(loop, [bounds, ast.copy_location(Strips(header.target, header.iter, body, []), loop)])

    @staticmethod
    def _together(loop: ast.stmt, statements: list[ast.stmt]) -> ast.stmt:
        """Some statements as one, so that no cut into pieces comes between them."""
        return ast.copy_location(ast.If(ast.copy_location(ast.Constant(True), loop), statements, []), loop)

    def _is_plain_pass(self, loop: ast.For, counter: str, work: int) -> bool:
        """Whether each iteration is cheap, and the length of an array bounds their number."""
        for node in (node for statement in loop.body for node in ast.walk(statement)):
            match node:
                case ast.Call(ast.Name(name)) if name in self.namespace:
                    work += _WORK_OF_CALLS.get(name, _LONGEST_PLAIN_BODY)
                case ast.Call(ast.Attribute()):
                    work += _WORK_OF_UFUNC
        return work <= _LONGEST_PLAIN_BODY and _is_bounded_by_an_array(loop, counter)


def add_polls(function: ast.FunctionDef, namespace: Mapping[str, Any]) -> None:
    """Add polls to a function of a kernel's text, in place. `namespace` has the module's globals."""
    _Poller(namespace).block(function.body, False)
