"""Tracing Python's statements.

`blocks.py` handles their sequence and the jumps between them, `handlers.py` handles `try`, `managers.py` handles
`with`, and `patterns.py` handles `match`. A generator is never suspended: its body is traced with the consuming loop's
body in place of each `yield`.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from satgrad.frontend.core import flow
from satgrad.frontend.core.dtypes import PYTHON_TYPES
from satgrad.frontend.core.library import is_prelude
from satgrad.frontend.core.values import (
    NONE,
    UNBOUND,
    Caught,
    Handle,
    Scalar,
    Static,
    Suspended,
    Value,
    node_of,
    options_of,
)
from satgrad.frontend.datamodel import containers, objects
from satgrad.frontend.python import handlers, imports, leaving, managers, operations, patterns, unrolling
from satgrad.frontend.python.blocks import Blocks
from satgrad.frontend.python.expressions import OPERATORS
from satgrad.frontend.source.definitions import RELAYED
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Blank, Fault

_DEEPEST_GENERATOR = 8
_REFUSED: dict[type, tuple[str, str]] = {
    ast.ClassDef: ("a class statement", "define the class outside the function"),
    ast.TryStar: ("`except*`", "use `except`"),
}


def _relaying(source: ast.expr) -> ast.stmt:
    """`yield from source`, as a loop."""
    loop = ast.For(ast.Name(RELAYED, ast.Store()), source, [ast.Expr(ast.Yield(ast.Name(RELAYED, ast.Load())))], [])
    return ast.fix_missing_locations(ast.copy_location(loop, source))


class _Consumer(NamedTuple):
    visit: Callable[[Value], object]
    going: Callable[[], Node]
    throws: bool  # Whether its faults are raised at the `yield`, as those of a `with` statement's body are.


class Statements(Blocks):
    consumer: _Consumer | None = None  # The loop that a generator yields to.

    def statement(self, tree: ast.stmt) -> None:
        tracer = self.tracer
        match tree:
            case ast.Assign(targets=targets):
                value = self.lazy(tree.value) if len(targets) == 1 else objects.storable(tracer, self.value(tree.value))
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
                self.discarded = tree.value
                self.value(tree.value)
            case ast.If():
                then, otherwise = (functools.partial(self.block, arm) for arm in (tree.body, tree.orelse))
                flow.branch(tracer, self.condition(tree.test), then, otherwise)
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
                function = functools.reduce(lambda f, wrap: tracer.call(wrap, f), decorators[::-1], self.closure(tree))
                self.write(tree.name, function)
            case ast.Delete(targets=targets):
                for target in targets:
                    self.delete(target)
            case ast.Import() | ast.ImportFrom():
                imports.imported(self, tree)
            case ast.With():
                managers.enter(self, tree)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
                pass
            case _:
                what, remedy = _REFUSED.get(type(tree), ("this statement", "move it outside the compiled function"))
                raise tracer.refuse(f"{what} cannot be compiled", remedy)

    def delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            operations.delete_item(self.tracer, owner, key)
        elif isinstance(target, ast.Attribute):
            name = Static(self.mangled(target.attr))
            leaving.call(self.tracer, Static(delattr), [self.value(target.value), name], {}, is_used=False)
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self.delete(part)
        elif isinstance(target, ast.Name) and target.id not in self.cells:
            raise self.tracer.refuse(f"the global `{target.id}` is deleted", "assign None to it")
        else:
            self.value(target)
            self.bind(target, UNBOUND)

    def augmented(self, tree: ast.AugAssign) -> None:
        tracer, target = self.tracer, tree.target

        def update(current: Value, store: Callable[[Value], object], holds: Callable[[], bool]) -> Value:
            """An object that was changed in place is stored only if the target does not hold it already."""

            def apply(old: Value, operand: Value) -> Value:
                new = operations.apply_in_place(tracer, OPERATORS[type(tree.op)], old, operand)
                if new or not holds():
                    store(new or old)
                return NONE

            return flow.each(tracer, apply, current, self.lazy(tree.value))

        def update_item(owner: Value, key: Value) -> Value:
            store = functools.partial(self.store_item, owner, key)
            return update(operations.get_item(tracer, owner, key), store, lambda: containers.holds_item(owner, key))

        def update_attribute(name: str, owner: Value) -> Value:
            holds = functools.partial(objects.holds_attribute, tracer, owner, self.mangled(name))
            return update(self.attribute(owner, name), functools.partial(self.store_attribute, owner, name), holds)

        if isinstance(target, ast.Name):
            update(self.read(target.id), functools.partial(self.write, target.id), lambda: True)
        elif isinstance(target, ast.Subscript):
            flow.each(tracer, update_item, self.value(target.value), self.value(target.slice))
        else:
            flow.each(tracer, functools.partial(update_attribute, target.attr), self.value(target.value))

    # ---- Generators

    def resume_generator(
        self, source: Suspended, visit: Callable[[Value], object], going: Callable[[], Node], throws: bool = False
    ) -> Value:
        """Trace a generator's body here, with the body of the loop over it in place of each `yield`."""
        tracer, definition = self.tracer, source.tag.definition
        if (
            not is_prelude(definition.namespace)
            and tracer.context.calls.resumed.count(definition) == _DEEPEST_GENERATOR
        ):
            raise tracer.refuse(f"the generator `{definition.name}` is recursive", "have it fill a list")

        def run() -> Value:
            frame = Statements(tracer, definition, source.tag.captured, source.tag.parameters, source.parts)
            frame.consumer = _Consumer(visit, going, throws)
            frame.run()
            return NONE

        tracer.context.calls.resumed.append(definition)
        try:
            return flow.branch(tracer, going(), run)
        finally:
            tracer.context.calls.resumed.pop()

    def hand_over(self, item: Value) -> None:
        """Trace a `yield`. The generator ends as soon as the loop over it does."""
        tracer = self.tracer
        assert self.consumer
        if self.tries > self.finals and not self.consumer.throws:
            cause = "a `yield` stands inside `with`, or inside a `try` that has an `except`"
            raise tracer.refuse(cause, "move the `yield` after it, or use only `finally`")

        def end() -> Value:
            tracer.state.contents[self.result] = NONE
            self._leave()
            return NONE

        self.consumer.visit(item)
        flow.branch(tracer, tracer.build("negate", self.consumer.going()), end)

    # ---- Loops

    def loop(
        self, tree: ast.For | ast.While, repeat: Callable[[Callable[[Value], Value], Callable[[], Node]], None]
    ) -> Node:
        """Trace a loop statement, and give whether a `break` ended it. `repeat` is given its body and the test for
        going on.
        """
        tracer, build = self.tracer, self.tracer.build
        broke = tracer.new_cell(tracer.scalar(False), "broke")

        def visit(item: Value) -> Value:
            self.clear_exits()
            if isinstance(tree, ast.For):
                self.bind(tree.target, item)
            self.block(tree.body)
            self.set_flag(self.skipping, False)
            return NONE

        def going() -> Node:
            has_left = build("either", self.flag(broke), self.flag(self.returned))
            return build("both", build("negate", has_left), tracer.no_fault())

        self.loops.append(broke)
        try:
            repeat(visit, going)
        finally:
            self.loops.pop()
        ended_normally, was_broken = going(), node_of(tracer.state.contents.pop(broke))
        self.set_flag(self.skipping, self.flag(self.returned))
        if tree.orelse:
            flow.branch(tracer, ended_normally, lambda: self.resume(tree.orelse))
        return was_broken

    def while_loop(self, tree: ast.While) -> None:
        tracer, tests = self.tracer, list[Node]()

        def repeat(visit: Callable[[Value], Value], going: Callable[[], Node]) -> None:
            def test() -> Node:
                self.clear_exits()
                tests.append(self.condition(tree.test))
                return tests[-1]

            unrolling.repeat_while(tracer, test, lambda: visit(NONE), going)

        was_broken = self.loop(tree, repeat)
        never, always = tracer.build.constant(False), tracer.build.constant(True)
        if was_broken is never and (not tests or tests[-1] is always):  # Only `return` or `raise` gets out.
            if self.flag(self.returned) is never:
                tracer.limit(False, RuntimeError, "this loop never ends")
            self._leave()

    # ---- Errors

    def assertion(self, tree: ast.Assert) -> None:
        def check(holds: Node) -> Value:
            self.tracer.check(holds, *self.fault(AssertionError, [tree.msg] if tree.msg else []))
            return NONE

        build, holds = self.tracer.build, self.condition(tree.test)
        if tree.msg is None or isinstance(tree.msg, ast.Constant):
            check(holds)
        else:  # Python evaluates the message only if the assertion fails.
            flow.branch(self.tracer, build("negate", holds), lambda: check(build.constant(False)))

    def fail(self, tree: ast.expr, cause: ast.expr | None) -> None:
        """Trace `raise`."""
        is_call = isinstance(tree, ast.Call)
        named = self.value(tree.func if isinstance(tree, ast.Call) else tree)
        is_plain = not cause or (
            isinstance(cause, ast.Constant | ast.Name) and not isinstance(self.value(cause), Handle)
        )
        if not is_call and not cause and any(isinstance(option, Caught) for option in options_of(named)):
            flow.each(self.tracer, functools.partial(handlers.raise_caught, self.tracer), named)
        cls = named.obj if isinstance(named, Static) else None
        if isinstance(tree, ast.Call):
            is_plain &= not tree.keywords and not any(isinstance(arg, ast.Starred) for arg in tree.args)
            is_plain &= (
                self.tracer.context.is_strict
                or not inspect.isfunction(getattr(cls, "__init__", None))
                or all(isinstance(arg, ast.Constant) for arg in tree.args)
            )
        if not (isinstance(cls, type) and issubclass(cls, BaseException) and is_plain):
            return handlers.raise_in_python(
                self.tracer, named, *self.raised(tree), self.value(cause) if cause else None
            )
        fault, numbers = self.fault(cls, getattr(tree, "args", []))
        if cause:
            raise_from = functools.partial(handlers.raise_from, self.tracer, fault, numbers)
            flow.each(self.tracer, raise_from, self.value(cause))
        self.tracer.check(self.tracer.build.constant(False), fault, numbers)

    def raised(self, tree: ast.expr) -> tuple[list[Value] | None, dict[str, Value]]:
        """The arguments and the keywords of the call that makes an exception, if it is a call."""
        return self.arguments(tree) if isinstance(tree, ast.Call) else (None, {})

    def fault(self, exception: type[BaseException], arguments: Sequence[ast.expr]) -> tuple[Fault, list[Node]]:
        """An exception, with the numbers of its message."""
        numbers: list[Node] = []

        def piece(tree: ast.expr, spec: ast.expr | None = None) -> object:
            has_text = any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in ast.walk(tree))
            value = None if has_text and isinstance(tree, ast.BinOp | ast.Call) else self.value(tree)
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
