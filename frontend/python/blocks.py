"""Sequences of statements, and the jumps out of them.

Terms have regions but no jumps. So `return`, `break` and `continue` set flags, which are ordinary traced variables,
and the statements after a possible jump are traced in a branch on those flags:

    if x < 0:                if x < 0:
        return 0.0               result, skipped, returned = 0.0, True, True
    return sqrt(x)           if not skipped:
                                 result, skipped, returned = sqrt(x), True, True

A pending fault skips statements in the same way: see Note [Pending faults].
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from satgrad.frontend.core import flow
from satgrad.frontend.core.context import Consequence
from satgrad.frontend.core.faults import Thrown, Unreachable
from satgrad.frontend.core.values import ABSENT, NONE, Cell, Foreign, Value, node_of
from satgrad.frontend.python.expressions import Expressions
from satgrad.terms.builder import Operand
from satgrad.terms.program import Node
from satgrad.terms.support.errors import UnsupportedError

_UNKNOWN = Foreign("the result of a statement that is refused", "mend that statement")


class Blocks(Expressions):
    def run(self) -> Value:
        """Trace the function's body, and give its result."""
        tracer, tree = self.tracer, self.definition.tree
        if isinstance(tree, ast.Lambda):
            return self.value(tree.body)
        self.skipping, self.returned = (tracer.new_cell(tracer.scalar(False), name) for name in ("skipped", "returned"))
        self.result = tracer.new_cell(ABSENT, "result")
        self.loops: list[Cell] = []  # For each open loop, whether it has met a `break`.
        self.handling: list[Value] = []  # For each open handler, what it caught.
        self.block([*tree.body, ast.copy_location(ast.Return(None), tree.body[-1])])
        result = tracer.state.contents[self.result]
        for cell in (self.skipping, self.returned, self.result, *self._private()):
            del tracer.state.contents[cell]
        if result is ABSENT and tracer.handlers:
            raise Thrown
        return result

    def _private(self) -> list[Cell]:
        return [self.cells[name] for name in self.definition.locals if name not in self.definition.shared]

    def flag(self, cell: Cell) -> Node:
        return node_of(self.tracer.state.contents[cell])

    def set_flag(self, cell: Cell, value: Operand) -> None:
        self.tracer.state.contents[cell] = self.tracer.scalar(value)

    def goes_on(self) -> Node:
        """Whether the next statement runs."""
        return self.tracer.build("both", self.tracer.build("negate", self.flag(self.skipping)), self.tracer.no_fault())

    def block(self, statements: Sequence[ast.stmt]) -> Value:
        always = self.tracer.build.constant(True)
        if statements and self.tracer.no_fault() is not always:
            return self.unless_skipping(statements)
        for index, statement in enumerate(statements):
            with self.at(statement):
                try:
                    self._statement_or_trap(statement)
                except Thrown:
                    return self._skip()
                goes_on = self.goes_on()
                if not goes_on.is_constant and statements[index + 1 :]:
                    return self.unless_skipping(statements[index + 1 :])
            if goes_on is not always:
                break
        return NONE

    def _statement_or_trap(self, tree: ast.stmt) -> None:
        """A statement that is refused but may never run raises its refusal only if it does."""
        tracer, position = self.tracer, self.tracer.build.position
        try:
            self.statement(tree)
        except UnsupportedError as error:
            tracer.build.position = position
            if self.is_prelude:
                raise
            if tracer.may_trap(error):
                raise tracer.trap(error) from None
            if not tracer.assumed.collects or tracer.context.calls.leavable or tracer.context.is_strict:
                raise
            self._go_on_after(tree, error)

    def _go_on_after(self, tree: ast.stmt, refusal: UnsupportedError) -> None:
        """Only to find the function's other refusals. Those that follow from this one are not among them."""
        self.tracer.observed.refusals += [refusal] * (not isinstance(refusal, Consequence))
        for node in ast.walk(tree):
            name = (
                node.id
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                else getattr(node, "name", None)
            )
            if name in self.cells:
                self.tracer.state.contents[self.cells[name]] = _UNKNOWN
        if isinstance(tree, ast.Return):
            raise Unreachable

    def read(self, name: str) -> Value:
        if (value := super().read(name)) is _UNKNOWN:
            raise Consequence(_UNKNOWN.description, _UNKNOWN.remedy)
        return value

    def unless_skipping(self, statements: Sequence[ast.stmt]) -> Value:
        return flow.branch(self.tracer, self.goes_on(), functools.partial(self.resume, statements), self._skip)

    def resume(self, statements: Sequence[ast.stmt]) -> Value:
        """Trace statements on a path where no jump has been taken and no fault is pending."""
        self.clear_exits()
        self.tracer.clear_fault()
        return self.block(statements)

    def exits(self) -> list[Cell]:
        """The cells that record a jump."""
        return [self.result, self.skipping, self.returned, *self.loops[-1:]]

    def clear_exits(self) -> None:
        for cell in self.exits()[1:]:
            self.set_flag(cell, False)
        self.tracer.state.contents[self.result] = ABSENT

    def _skip(self) -> Value:
        self.set_flag(self.skipping, True)
        if not self.loops:
            self._leave()
        return NONE

    def _leave(self) -> None:
        self.set_flag(self.skipping, True)
        self.set_flag(self.returned, True)
        if not self.tries:  # Else a handler or a `finally` may yet read them.
            self.tracer.state.contents |= dict.fromkeys(self._private(), ABSENT)

    def statement(self, tree: ast.stmt) -> None:
        raise NotImplementedError
