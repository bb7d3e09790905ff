"""What the Numba back end adds to a kernel's text, so that a call can be stopped, and can fail without a leak.

Numba frees nothing when an exception passes. So each way of stopping notes a status in the call's context and returns,
as a failed check does:

    a = np.empty(n)      ->      try:
                                     a = np.empty(n)
                                 except Exception:
                                     stop(context, NO_MEMORY); return None
                                 if must_stop(context, a.size): return None
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.library import linalg, spectra
from satgrad.runtime.system import frames
from satgrad.runtime.system.interpreter import poll
from satgrad.runtime.system.raw import address_of, on_stack, reals, words
from satgrad.runtime.system.stack import stack_limit
from satgrad.runtime.text.polling import CALL_OF_ADDRESS, COUNT, QUANTUM, SPEND
from satgrad.runtime.text.syntax import length, statement_at

_ALLOCATORS = ("empty", "zeros", "full", "copy")
# Guesses at the work of a call. A poll is cheap beside either.
_WORK_OF_CALLS = {"call_address": CALL_OF_ADDRESS, **dict.fromkeys((*linalg.__all__, *spectra.__all__), QUANTUM >> 3)}
_UNCHECKED_STACK = 32 << 10  # In bytes. Most recursions stay within it, and so need not look for the stack's limit.


@jitable
def context_of(fault: Any) -> Any:
    return address_of(fault) - 8 * frames.CONTEXT_WORDS


@jitable
def stop(context: int, status: int) -> bool:
    """Note a status, if it is a failure. Callers see that from the fault."""
    if status:
        words(context)[frames.STATUS], reals(context)[frames.CONTEXT_WORDS] = status, 0.0
    return status != frames.DONE


@jitable
def must_stop(context: int, work: int) -> bool:
    """Count some work, and poll if it is time."""
    state = words(context)
    state[frames.WORK] += work
    if state[frames.WORK] < QUANTUM:
        return False
    state[frames.WORK] = 0
    return stop(context, poll(context))


@jitable
def is_stack_full(context: int) -> bool:
    state, top = words(context), on_stack(1)
    state[frames.STACK_START] = state[frames.STACK_START] or top
    if state[frames.STACK_START] - top < _UNCHECKED_STACK:
        return False
    state[frames.STACK_LIMIT] = state[frames.STACK_LIMIT] or stack_limit()
    return stop(context, frames.TOO_DEEP if top < state[frames.STACK_LIMIT] else frames.DONE)


# What the added statements call. No variable of a kernel starts with an underscore.
FUNCTIONS = {f"_{function.__name__}": function for function in (context_of, stop, must_stop, is_stack_full)}


def _calls_in(statement: ast.stmt) -> Iterator[ast.expr]:
    return (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))


class _Guards(ast.NodeTransformer):
    def __init__(self, failure: ast.stmt) -> None:
        self.failure = failure  # The function's `return` after a failed check.

    def failing_if(self, beside: ast.stmt, condition: str, **parts: str | ast.AST) -> ast.stmt:
        guard: ast.If = statement_at(beside.lineno, f"if {condition}: pass", **parts)
        guard.body = [self.failure]
        return guard

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Expr(ast.Call(ast.Name(name), [work])) if name in (COUNT, SPEND):
                return self.failing_if(node, "_must_stop(_context, work)", work=work)
            case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.Return() if ast.dump(node) != ast.dump(self.failure):
                return [self._attempted(node), *(() if isinstance(node, ast.Return) else self._polls(node))]
        return node if isinstance(node, ast.expr) else self.generic_visit(node)

    def _attempted(self, statement: ast.stmt) -> ast.stmt:
        if not any(isinstance(f, ast.Attribute) and f.attr in _ALLOCATORS for f in _calls_in(statement)):
            return statement
        attempt: ast.Try = statement_at(
            statement.lineno, f"try: pass\nexcept Exception: _stop(_context, {frames.NO_MEMORY})"
        )
        attempt.body = [statement]
        attempt.handlers[0].body.append(self.failure)
        return attempt

    def _polls(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """Count the work of a statement that may take much longer than a line does."""
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(array), "fill"))) | ast.Assign(
                [ast.Name(array)], ast.Call(ast.Attribute(attr="zeros" | "full" | "copy"))
            ):
                yield self.failing_if(statement, "_must_stop(_context, array.size)", array=array)
            case _ if work := sum(_WORK_OF_CALLS.get(ast.unparse(f), 0) for f in _calls_in(statement)):
                yield self.failing_if(statement, f"fault[0] < 0 and _must_stop(_context, {work})")


def add_guards(function: ast.FunctionDef, is_routine: bool) -> None:
    """Guard a function, in place. A routine starts with a test of the fault, which shows what it gives on a failure."""
    first = function.body[0]
    guards = _Guards(first.body[0] if is_routine and isinstance(first, ast.If) else statement_at(1, "return None"))
    prologue = [statement_at(first.lineno, "_context = _context_of(fault)")]
    if is_routine:
        prologue.append(
            guards.failing_if(first, f"_is_stack_full(_context) or _must_stop(_context, {length(function.body)})")
        )
    guards.generic_visit(function)
    function.body[:0] = prologue
