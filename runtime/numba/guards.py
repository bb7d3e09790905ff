"""What the Numba back end adds to a kernel's text, so that a call can be stopped, and can fail without a leak.

Numba frees nothing when an exception passes. So each way of stopping notes a status in the call's context and returns,
as a failed check does:

    a = np.empty(n)      ->      a = allocated(context, np.empty, (n,), (0,))
                                 if must_stop(context, a.size): return None

A `try` in the kernel itself would do, but it makes Numba several times slower.
"""

from __future__ import annotations

import ast
from typing import Any

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.library import bands, definite, inverses, least_squares, linalg, products, reflections, spectra
from satgrad.runtime.system import frames
from satgrad.runtime.system.interpreter import poll
from satgrad.runtime.system.raw import data_address, on_stack, reals, words
from satgrad.runtime.system.stack import stack_limit
from satgrad.runtime.text.polling import CALL_OF_ADDRESS, COUNT, QUANTUM, SPEND
from satgrad.runtime.text.syntax import length, statement_at

_ON_ARRAYS = bands, definite, inverses, least_squares, linalg, products, reflections, spectra
# Guesses at the work of a call. A poll is cheap beside either.
_WORK_OF_CALLS = {
    "call_address": CALL_OF_ADDRESS,
    **{name: QUANTUM >> 3 for module in _ON_ARRAYS for name in module.__all__},
}
_UNCHECKED_STACK = 32 << 10  # In bytes. Most recursions stay within it, and so need not look for the stack's limit.


@jitable
def context_of(fault: Any) -> Any:
    return data_address(fault) - 8 * frames.CONTEXT_WORDS


@jitable
def stop(context: int, status: int) -> bool:
    """Note a status if it is a failure. Callers test only the fault, so that gets a number, which goes unread."""
    if status:
        words(context)[frames.STATUS], reals(context)[frames.CONTEXT_WORDS] = status, 0.0
    return status != frames.DONE


@jitable
def must_stop(context: int, work: int) -> bool:
    """Whether the call has failed, or a signal stops it. This counts some work, and polls if it is time."""
    state = words(context)
    state[frames.WORK] += work
    if reals(context)[frames.CONTEXT_WORDS] >= 0:
        return True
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


@jitable
def allocated(context: int, allocate: Any, arguments: Any, of_nothing: Any) -> Any:
    """A new array. If there is no memory, it is an empty one of the same type."""
    try:
        return allocate(*arguments)
    except Exception:  # Numba cannot catch a narrower class.
        stop(context, frames.NO_MEMORY)
        return allocate(*of_nothing)


@jitable
def copied(context: int, array: Any) -> Any:
    try:
        return array.copy()
    except Exception:
        stop(context, frames.NO_MEMORY)
        return array[:0].copy()


# What the added statements call. No variable of a kernel starts with an underscore.
FUNCTIONS = {
    f"_{function.__name__}": function for function in (context_of, must_stop, is_stack_full, allocated, copied)
}


class _Calls(ast.NodeTransformer):
    """Makes the allocations in a statement safe, and notes what else its calls need."""

    def __init__(self) -> None:
        self.allocates, self.work = False, 0

    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        match call:
            case ast.Call(ast.Attribute(array, "copy")):
                safe: ast.Expr = statement_at(call.lineno, "_copied(_context, array)", array=array)
            case ast.Call(ast.Attribute(_, "empty" | "zeros" | "full"), [shape, *contents]):
                nothing: Any = (0,) * len(shape.elts) if isinstance(shape, ast.Tuple) else 0
                given, other = (ast.Tuple([first, *contents], ast.Load()) for first in (shape, ast.Constant(nothing)))
                text = "_allocated(_context, allocate, given, other)"
                safe = statement_at(call.lineno, text, allocate=call.func, given=given, other=other)
            case _:
                self.work += _WORK_OF_CALLS.get(ast.unparse(call.func), 0)
                return call
        self.allocates = True
        return safe.value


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
                return self._guarded(node)
        return node if isinstance(node, ast.expr) else self.generic_visit(node)

    def _guarded(self, statement: ast.stmt) -> list[ast.stmt]:
        """A simple statement, with a poll after it if it may fail or take much longer than a line does."""
        (calls := _Calls()).visit(statement)
        match statement:
            case ast.Return(ast.expr() as results) if calls.allocates:
                noted = statement_at(statement.lineno, "_results = results", results=results)
                guard = self.failing_if(statement, "_must_stop(_context, 0)")
                return [noted, guard, statement_at(statement.lineno, "return _results")]
            case ast.Assign([ast.Name(array)], ast.Call(ast.Name("_allocated" | "_copied"))):
                return [statement, self.failing_if(statement, f"_must_stop(_context, {array}.size)")]
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(array), "fill"))):
                return [statement, self.failing_if(statement, f"_must_stop(_context, {array}.size)")]
            case ast.Assign() | ast.AugAssign() | ast.Expr() if calls.allocates or calls.work:
                return [statement, self.failing_if(statement, f"_must_stop(_context, {calls.work})")]
        return [statement]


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
