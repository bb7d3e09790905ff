"""Tracing `with`.

The body is traced as that of a `try` which catches everything, and `__exit__` is called in a branch on whether a fault
is pending (see Note [Pending faults]). A manager that `contextlib.contextmanager` made is a generator, so its body is
traced with the statement's body in place of its `yield`, and its own handlers then see the body's faults.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable

import numpy as np

from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Foreign, Handle, Static, Suspended, Text, Union, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.python import handlers, leaving, operations
from satgrad.frontend.python.blocks import Blocks
from satgrad.frontend.python.generator_managers import Managed

_QUIET = Static("ignore"), Static("warn"), NONE
_TRACEBACK = Foreign("a traceback", "use the exception's class")
Body = Callable[[Value], Value]  # Given what `__enter__` returned.


def enter(frame: Blocks, tree: ast.With) -> None:
    """Trace a `with` statement. Its later items count as a statement within the first."""
    item, *others = tree.items
    inner = [ast.copy_location(ast.With(others, tree.body), tree)] if others else tree.body

    def body(entered: Value) -> Value:
        if item.optional_vars:
            with contextlib.suppress(Thrown):
                frame.bind(item.optional_vars, entered)
        return frame.block(inner)

    def manage(manager: Value) -> Value:
        if isinstance(manager, Managed):
            return _with_generator(frame, manager.generator, body)
        return _with_methods(frame, manager, body)

    if _only_silences_warnings(frame, item):
        frame.block(inner)
    else:
        manager = frame.value(item.context_expr)
        flow.unless_failed(frame.tracer, lambda: flow.each(frame.tracer, manage, manager))


def _only_silences_warnings(frame: Blocks, item: ast.withitem) -> bool:
    match item:
        case ast.withitem(ast.Call(ast.Name() | ast.Attribute(attr="errstate") as function, [], settings), None):
            if frame.value(function) != Static(np.errstate):
                return False
            if any(frame.value(setting.value) not in _QUIET for setting in settings):
                cause = "`np.errstate` can only ignore here, since compiled code does not watch the flags"
                raise frame.tracer.refuse(cause, "test the result with `np.isfinite`, or pass `debug=True`")
            return True
    return False


def _protocol_method(tracer: Tracer, manager: Value, name: str) -> Callable[..., Value]:
    """A function that calls a manager's `__enter__` or `__exit__`."""
    cls = objects.class_of(manager)
    if cls is not object and not hasattr(cls, name):
        raise tracer.throw(TypeError, f"'{cls.__name__}' object does not support the context manager protocol")
    method = leaving.method(tracer, manager, name)
    return lambda *args, is_used=True: leaving.call(tracer, method, args, {}, is_used).settled(tracer)


def _with_methods(frame: Blocks, manager: Value, body: Body) -> Value:
    tracer = frame.tracer
    start, finish = (_protocol_method(tracer, manager, name) for name in ("__enter__", "__exit__"))
    entered = start()

    def run() -> Value:
        faults = handlers.protected(frame, (BaseException,), lambda: body(entered))
        pending = tracer.fault()
        tracer.clear_fault()

        def failed() -> Value:
            error = handlers.caught(tracer, pending, faults)
            parts = error.alternatives if isinstance(error, Union) else [(tracer.scalar(True), error)]
            cls = Union.of((flag, Static(objects.class_of(option))) for flag, option in parts)
            if isinstance(manager, Handle):  # Python must see the exception's own class.
                answer = finish(Text(type, (error,)), error, NONE)
            else:
                answer = finish(cls, error, _TRACEBACK)
            again = functools.partial(handlers.raise_again, tracer, pending, faults, is_certain=True)
            return flow.branch(tracer, operations.truth(tracer, answer), lambda: frame.resume([]), again)

        def ended() -> Value:
            finish(NONE, NONE, NONE, is_used=False)
            return NONE

        return flow.branch(tracer, handlers.is_among(tracer, pending, faults), failed, ended)

    with handlers.pending_cell(tracer):
        return flow.unless_failed(tracer, run)


def _with_generator(frame: Blocks, generator: Suspended, body: Body) -> Value:
    tracer, build = frame.tracer, frame.tracer.build
    always = functools.partial(build.constant, True)  # It runs to its end, even after a `return` in the body.
    has_yielded = tracer.new_cell(tracer.scalar(False), "entered")

    def forget_skipping() -> Value:
        frame.clear_exits()
        return NONE

    def visit(entered: Value) -> Value:
        tracer.limit(build("negate", frame.flag(has_yielded)), RuntimeError, "generator didn't stop")
        frame.set_flag(has_yielded, True)
        frame.tries += 1  # The generator may catch a fault, and then the variables are read again.
        try:
            body(entered)
        finally:
            frame.tries -= 1
        return flow.branch(tracer, build("negate", tracer.no_fault()), forget_skipping)

    frame.resume_generator(generator, lambda item: flow.unless_failed(tracer, lambda: visit(item)), always, throws=True)
    tracer.require(frame.flag(has_yielded), RuntimeError, "generator didn't yield")
    del tracer.state.contents[has_yielded]
    return NONE
