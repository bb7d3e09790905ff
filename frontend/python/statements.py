"""Tracing Python's statements. `break`, `continue` and `return` set flags that guard what follows."""

from __future__ import annotations

import ast
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from satgrad.frontend.core import flow
from satgrad.frontend.core.library import is_prelude
from satgrad.frontend.core.tracer import PYTHON_TYPES, Thrown, Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    NONE,
    UNBOUND,
    Caught,
    Cell,
    Scalar,
    Static,
    Suspended,
    Union,
    Value,
    node_of,
)
from satgrad.frontend.datamodel import containers, objects, operators
from satgrad.frontend.python import handlers, patterns
from satgrad.frontend.python.expressions import OPERATORS, Expressions
from satgrad.frontend.source.definitions import RELAYED
from satgrad.terms.builder import Operand
from satgrad.terms.operations import LARGEST_INT
from satgrad.terms.program import Node, Region
from satgrad.terms.support.errors import Blank, Fault

_DEEPEST_GENERATOR = 8
_QUIET = Static("ignore"), Static("warn"), NONE
_REFUSED: dict[type, tuple[str, str]] = {
    ast.ClassDef: ("a class statement", "define the class outside the function"),
    ast.With: ("a `with` statement", "enter the context outside the compiled function"),
    ast.TryStar: ("`except*`", "use `except`"),
    ast.Delete: ("this `del`", "delete only variables, and items of lists and dicts"),
}


def _relaying(source: ast.expr) -> ast.stmt:
    """`yield from source`, as a loop."""
    loop = ast.For(ast.Name(RELAYED, ast.Store()), source, [ast.Expr(ast.Yield(ast.Name(RELAYED, ast.Load())))], [])
    return ast.fix_missing_locations(ast.copy_location(loop, source))


class _Consumer(NamedTuple):
    trip: Callable[[Value], object]
    going: Callable[[], Node]


class Statements(Expressions):
    consumer: _Consumer | None = None  # The loop that a generator yields to.

    def run(self) -> Value:
        """The function's result."""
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
        return self.tracer.build("both", self.tracer.build("negate", self.flag(self.skipping)), self.tracer.is_sound())

    def block(self, statements: Sequence[ast.stmt]) -> Value:
        always = self.tracer.build.constant(True)
        if statements and self.tracer.is_sound() is not always:
            return self.unless_skipping(statements)
        for index, statement in enumerate(statements):
            with self.at(statement):
                try:
                    self.statement(statement)
                except Thrown:
                    return self._skip()
                goes_on = self.goes_on()
                if not goes_on.is_constant and statements[index + 1 :]:
                    return self.unless_skipping(statements[index + 1 :])
            if goes_on is not always:
                break
        return NONE

    def unless_skipping(self, statements: Sequence[ast.stmt]) -> Value:
        return flow.branch(self.tracer, self.goes_on(), functools.partial(self.resume, statements), self._skip)

    def resume(self, statements: Sequence[ast.stmt]) -> Value:
        self._clear_exits()
        self.tracer.clear_fault()
        return self.block(statements)

    def exits(self) -> list[Cell]:
        return [self.result, self.skipping, self.returned, *self.loops[-1:]]

    def _clear_exits(self) -> None:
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
        tracer = self.tracer
        match tree:
            case ast.Assign(targets=targets):
                value = self.lazy(tree.value) if len(targets) == 1 else self.value(tree.value)
                for target in targets:
                    self.bind(target, value)
            case ast.AnnAssign(value=ast.expr() as source):
                self.bind(tree.target, self.lazy(source))
            case ast.AugAssign():
                self.augmented(tree)
            case ast.Expr(value=ast.Yield(value=item)):
                self.hand_over(self.value(item) if item else NONE)
            case ast.Expr(value=ast.YieldFrom(value=source)):
                self.statement(_relaying(source))
            case ast.Expr():
                self.value(tree.value)
            case ast.If():
                flow.branch(
                    tracer, self.condition(tree.test), lambda: self.block(tree.body), lambda: self.block(tree.orelse)
                )
            case ast.For(iter=ast.GeneratorExp() as generator):
                self.loop(tree, functools.partial(self.generate, generator))
            case ast.For():
                self.loop(tree, functools.partial(self.for_each, self.value(tree.iter)))
            case ast.While():
                self.while_loop(tree)
            case ast.Break() | ast.Continue():
                self.set_flag(self.skipping, True)
                self.set_flag(self.loops[-1], isinstance(tree, ast.Break))
            case ast.Return():
                result = self.value(tree.value) if tree.value else NONE
                tracer.state.contents[self.result] = result
                self._leave()
            case ast.Raise(exc=ast.expr() as exception):
                self.fail(exception, tree.cause)
            case ast.Raise() if self.handling:
                flow.each(tracer, functools.partial(handlers.raise_caught, tracer), self.handling[-1])
            case ast.Raise():
                raise tracer.refuse("a bare `raise` stands outside an `except` block", "name the exception")
            case ast.Try():
                handlers.attempt(self, tree)
            case ast.Match(cases=cases):
                flow.each(tracer, lambda x: patterns.choose_case(self, x, cases, self.block), self.value(tree.subject))
            case ast.Assert():
                self.assertion(tree)
            case ast.FunctionDef():
                decorators = [self.value(decorator) for decorator in tree.decorator_list]
                self.write(
                    tree.name,
                    functools.reduce(lambda f, wrap: tracer.call(wrap, f), decorators[::-1], self.closure(tree)),
                )
            case ast.Delete(targets=targets) if all(isinstance(x, ast.Name | ast.Subscript) for x in targets):
                for target in targets:
                    self.delete(target)
            case ast.Import() | ast.ImportFrom(level=0):
                self.imported(tree)
            case ast.With(items=items) if all(map(self._only_silences_warnings, items)):
                self.block(tree.body)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
                pass
            case _:
                what, remedy = _REFUSED.get(type(tree), ("this statement", "move it outside the compiled function"))
                raise tracer.refuse(f"{what} cannot be compiled", remedy)

    def delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            flow.each(self.tracer, functools.partial(containers.delete_item, self.tracer), owner, key)
        else:
            self.value(target)
            self.bind(target, UNBOUND)

    def augmented(self, tree: ast.AugAssign) -> None:
        tracer, name, target = self.tracer, OPERATORS[type(tree.op)], tree.target
        if isinstance(target, ast.Name):
            current = self.read(target.id)
            operators.apply_in_place(
                tracer, name, current, self.lazy(tree.value), functools.partial(self.write, target.id)
            )
            return
        owner, get, put = self.value(target.value), containers.get_item, containers.set_item
        if isinstance(target, ast.Subscript):
            key = self.value(target.slice)
            holds: Callable[[Value, Value], bool] = containers.holds_item
        else:
            key, holds = Static(self.mangled(target.attr)), functools.partial(_holds_attribute, tracer)
            get, put = _get_attribute, _set_attribute

        def update(owner: Value, key: Value) -> Value:
            def rebind(value: Value) -> None:
                flow.each(tracer, functools.partial(put, tracer, owner, key), value)

            is_stored = holds(owner, key)
            operators.apply_in_place(tracer, name, get(tracer, owner, key), self.lazy(tree.value), rebind, is_stored)
            return NONE

        flow.each(tracer, update, owner, key)

    def imported(self, tree: ast.Import | ast.ImportFrom) -> None:
        for alias in tree.names:
            module = self._module(getattr(tree, "module", None) or alias.name)
            if isinstance(tree, ast.ImportFrom):
                self.write(alias.asname or alias.name, self.attribute(module, alias.name))
            else:
                root = alias.name.partition(".")[0]
                self.write(alias.asname or root, module if alias.asname else self._module(root))

    def _module(self, name: str) -> Value:
        importlib.import_module(name)
        return self.tracer.context.lookup(self.tracer, sys.modules, name)

    def _only_silences_warnings(self, item: ast.withitem) -> bool:
        match item:
            case ast.withitem(context_expr=ast.Call(func=function, args=[], keywords=settings), optional_vars=None):
                if self.value(function) != Static(np.errstate):
                    return False
                if any(self.value(setting.value) not in _QUIET for setting in settings):
                    cause = "`np.errstate` can only ignore here, since compiled code does not watch the flags"
                    raise self.tracer.refuse(cause, "test the result with `np.isfinite`, or pass `debug=True`")
                return True
        return False

    # ---- Generators

    def resume_generator(self, source: Suspended, trip: Callable[[Value], object], going: Callable[[], Node]) -> Value:
        """Its body is traced here, with the body of the loop over it in place of each `yield`."""
        tracer, (definition, *groups), given = self.tracer, source.tag, iter(source.parts)
        if not is_prelude(definition.namespace) and tracer.context.resumed.count(definition) == _DEEPEST_GENERATOR:
            raise tracer.refuse(f"the generator `{definition.name}` is recursive", "have it fill a list")
        frame = Statements(tracer, definition, *(dict(zip(names, given, strict=False)) for names in groups))
        frame.consumer = _Consumer(trip, going)
        tracer.context.resumed.append(definition)
        try:
            return flow.branch(tracer, going(), lambda: (frame.run(), NONE)[1])
        finally:
            tracer.context.resumed.pop()

    def hand_over(self, item: Value) -> None:
        """A generator ends as soon as the loop over it does."""
        tracer = self.tracer
        assert self.consumer
        if self.tries:
            raise tracer.refuse("a `yield` stands inside `try`", "move the `yield` after the `try`")

        def end() -> Value:
            tracer.state.contents[self.result] = NONE
            self._leave()
            return NONE

        self.consumer.trip(item)
        flow.branch(tracer, tracer.build("negate", self.consumer.going()), end)

    # ---- Loops

    def loop(
        self, tree: ast.For | ast.While, repeat: Callable[[Callable[[Value], Value], Callable[[], Node]], None]
    ) -> Node:
        """`repeat` is given a trip, and the test for going on. Gives whether a `break` ended the loop."""
        tracer, build = self.tracer, self.tracer.build
        broke = tracer.new_cell(tracer.scalar(False), "broke")

        def trip(item: Value) -> Value:
            self._clear_exits()
            if isinstance(tree, ast.For):
                self.bind(tree.target, item)
            self.block(tree.body)
            self.set_flag(self.skipping, False)
            return NONE

        def going() -> Node:
            has_left = build("either", self.flag(broke), self.flag(self.returned))
            return build("both", build("negate", has_left), tracer.is_sound())

        self.loops.append(broke)
        try:
            repeat(trip, going)
        finally:
            self.loops.pop()
        ended_normally, was_broken = going(), node_of(tracer.state.contents.pop(broke))
        self.set_flag(self.skipping, self.flag(self.returned))
        if tree.orelse:
            flow.branch(tracer, ended_normally, lambda: self.resume(tree.orelse))
        return was_broken

    def while_loop(self, tree: ast.While) -> None:
        tracer, tests = self.tracer, list[Node]()

        def repeat(trip: Callable[[Value], Value], going: Callable[[], Node]) -> None:
            def body(_: Region) -> Node:
                self._clear_exits()
                tests.append(test := self.condition(tree.test))
                flow.branch(tracer, test, lambda: trip(NONE))
                return tracer.build("both", test, going())

            flow.loop(tracer, tracer.build.constant(LARGEST_INT), body)

        was_broken = self.loop(tree, repeat)
        never, always = tracer.build.constant(False), tracer.build.constant(True)
        if was_broken is never and (not tests or tests[-1] is always):  # Only `return` or `raise` gets out.
            if self.flag(self.returned) is never:
                tracer.limit(False, RuntimeError, "this loop never ends")
            self._leave()

    # ---- Errors

    def assertion(self, tree: ast.Assert) -> None:
        def fail() -> Value:
            self.raise_fault(AssertionError, [tree.msg] if tree.msg else [], self.tracer.build.constant(False))
            return NONE

        holds = self.condition(tree.test)
        if tree.msg is None or isinstance(tree.msg, ast.Constant):
            self.raise_fault(AssertionError, [tree.msg] if tree.msg else [], holds)
        else:
            flow.branch(self.tracer, self.tracer.build("negate", holds), fail)

    def fail(self, tree: ast.expr, cause: ast.expr | None) -> None:
        is_call = isinstance(tree, ast.Call)
        named = self.value(tree.func if isinstance(tree, ast.Call) else tree)
        if cause and not isinstance(cause, ast.Name | ast.Constant):
            raise self.tracer.refuse("this cause cannot be compiled", "write `from None`, or name what was caught")
        options = named.parts[1::2] if isinstance(named, Union) else (named,)
        if not is_call and any(isinstance(option, Caught) for option in options):
            flow.each(self.tracer, functools.partial(handlers.raise_caught, self.tracer), named)
        cls = named.obj if isinstance(named, Static) else None
        has_keywords = isinstance(tree, ast.Call) and tree.keywords
        if not (isinstance(cls, type) and issubclass(cls, BaseException)) or has_keywords:
            raise self.tracer.refuse("this `raise` cannot be compiled", 'write it like `raise ValueError("text")`')
        fault, numbers = self.fault(cls, getattr(tree, "args", []))
        if cause:
            flow.each(
                self.tracer, functools.partial(handlers.raise_from, self.tracer, fault, numbers), self.value(cause)
            )
        self.tracer.check(self.tracer.build.constant(False), fault, numbers)

    def raise_fault(self, exception: type[BaseException], arguments: Sequence[ast.expr], unless: Node) -> None:
        self.tracer.check(unless, *self.fault(exception, arguments))

    def fault(self, exception: type[BaseException], arguments: Sequence[ast.expr]) -> tuple[Fault, list[Node]]:
        """An exception, with the numbers of its message."""
        numbers: list[Node] = []

        def piece(tree: ast.expr, spec: ast.expr | None = None) -> object:
            is_formatting = isinstance(tree, ast.BinOp | ast.Call) and any(
                isinstance(node, ast.Constant) and isinstance(node.value, str) for node in ast.walk(tree)
            )
            value = None if is_formatting else self.value(tree)
            formats = [part.value for part in getattr(spec, "values", ()) if isinstance(part, ast.Constant)]
            if isinstance(value, Scalar):
                numbers.append(value.node)
                return Blank(PYTHON_TYPES[value.node.type], "".join(map(str, formats)))
            # Only numbers leave a kernel that fails, so anything else is shown as it was written.
            return value.obj if isinstance(value, Static) else f"<{ast.unparse(tree)}>"

        def argument(tree: ast.expr) -> tuple[object, ...] | Blank:
            if not isinstance(tree, ast.JoinedStr):
                return whole if isinstance(whole := piece(tree), Blank) else (whole,)
            return tuple(
                piece(p.value, p.format_spec) if isinstance(p, ast.FormattedValue) else piece(p) for p in tree.values
            )

        return Fault(exception, tuple(map(argument, arguments)), self.tracer.build.position), numbers


def _get_attribute(tracer: Tracer, value: Value, key: Value) -> Value:
    assert isinstance(key, Static)
    return objects.get_attribute(tracer, value, key.obj)


def _holds_attribute(tracer: Tracer, value: Value, key: Value) -> bool:
    assert isinstance(key, Static)
    return objects.holds_attribute(tracer, value, key.obj)


def _set_attribute(tracer: Tracer, value: Value, key: Value, item: Value) -> Value:
    assert isinstance(key, Static)
    return objects.set_attribute(tracer, value, key.obj, item.settled(tracer))
