"""Tracing `try` and `raise`.

A kernel has no exceptions that it could catch. Inside a `try`, a failed check records a pending fault, and the rest
of the body is skipped (see Note [Pending faults]). Each `except` then becomes a branch on that fault's code. A
function that is called inside a `try` is traced under the same handlers, and returns its pending fault beside its
result.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import Thrown
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import (
    ABSENT,
    NONE,
    UNBOUND,
    Caught,
    CaughtTag,
    Scalar,
    Static,
    Text,
    Tuple,
    Union,
    Value,
    node_of,
    tuple_of,
)
from satgrad.frontend.datamodel import python_functions
from satgrad.frontend.externs.calling import call_python
from satgrad.frontend.externs.outcomes import NOTHING, Mode
from satgrad.frontend.externs.sites import Request, Role
from satgrad.frontend.python.blocks import Blocks
from satgrad.frontend.python.summaries import Body, call_traced
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Fault, RelayedFault

Classes = tuple[type[BaseException], ...]
Caller = Callable[[Tracer, object, str, Body, Sequence[Value]], Value]


@contextlib.contextmanager
def pending_cell(tracer: Tracer) -> Iterator[None]:
    if tracer.pending:
        yield
        return
    cell = tracer.pending = tracer.new_cell(NONE, "fault")
    tracer.clear_fault()
    try:
        yield
    finally:
        tracer.pending = None
        tracer.state.contents.pop(cell, None)


def protected(frame: Blocks, classes: Classes, body: flow.Thunk) -> list[Fault]:
    """Trace with handlers open. Gives the faults that may be pending afterwards."""
    tracer, outer = frame.tracer, (frame.tracer.handlers, frame.tracer.noted)
    tracer.handlers, tracer.noted = tuple(dict.fromkeys((*classes, *tracer.handlers))), {}
    frame.tries += 1
    try:
        body()
        return list(tracer.noted)
    finally:
        tracer.handlers, tracer.noted = outer
        frame.tries -= 1


def is_among(tracer: Tracer, pending: Sequence[Node], faults: Sequence[Fault]) -> Node:
    tests = (tracer.build("eq", pending[0], tracer.fault_code(fault)) for fault in faults)
    return tracer.build.fold("either", tests)


def raise_again(tracer: Tracer, pending: Sequence[Node], faults: Sequence[Fault], is_certain: bool) -> Value:
    build = tracer.build
    for fault in faults:
        numbers = pending[1:][: fault.blank_count]
        is_it = build.constant(True) if is_certain and fault is faults[-1] else is_among(tracer, pending, [fault])
        tracer.check(build("negate", is_it), fault, numbers)
    return NONE


def raise_caught(tracer: Tracer, error: Value) -> Value:
    if not isinstance(error, Caught):
        raise tracer.throw(TypeError, "exceptions must derive from BaseException")
    return raise_again(tracer, list(map(node_of, error.parts)), error.tag.faults, True)


def raise_from(tracer: Tracer, fault: Fault, numbers: Sequence[Node], cause: Value) -> Value:
    """`raise ... from cause`."""
    never = tracer.build.constant(False)
    if isinstance(cause, Caught):
        pending, faults = list(map(node_of, cause.parts)), cause.tag.faults
        for earlier in faults:
            is_other = never if earlier is faults[-1] else tracer.build("negate", is_among(tracer, pending, [earlier]))
            tracer.check(is_other, replace(fault, causes=(earlier,)), [*numbers, *pending[1:][: earlier.blank_count]])
    elif isinstance(cause, Static) and isinstance(cause.obj, type) and issubclass(cause.obj, BaseException):
        tracer.check(never, replace(fault, causes=(Fault(cause.obj, (), None),)), numbers)
    elif cause == NONE:
        tracer.check(never, replace(fault, causes=(None,)), numbers)
    else:
        raise tracer.refuse("this cause cannot be compiled", "write `from None`, or name what was caught")
    return NONE


def _raise(exception: Any, args: tuple[Any, ...] | None, causes: tuple[Any, ...], /, **keywords: Any) -> None:
    exception = exception if args is None else exception(*args, **keywords)
    if causes:
        raise exception from causes[0]
    raise exception


def raise_in_python(
    tracer: Tracer, exception: Value, args: Sequence[Value] | None, keywords: Mapping[str, Value], cause: Value | None
) -> None:
    """Have Python raise an exception that a `Fault` cannot describe. With `args`, it calls `exception` first."""
    refusal = tracer.refuse("this `raise` cannot be compiled", 'write it like `raise ValueError("text")`')
    given = NONE if args is None else tuple_of(arg.settled(tracer) for arg in args)
    role = Role.CALL if tracer.handlers else Role.REPORT  # A handler could read the numbers back.
    request = Request("`raise`", refusal, role, is_used=False, guesses=[NOTHING])
    call_python(tracer, request, Static(_raise), [exception, given, tuple_of([cause] if cause else [])], keywords)
    tracer.limit(False, RuntimeError, "Python did not raise")


def _classes(frame: Blocks, handler: ast.ExceptHandler) -> Classes:
    if handler.type is None:
        return (BaseException,)
    classes = python_functions.classes_in(frame.tracer, frame.value(handler.type))
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise frame.tracer.refuse("this `except` names something that is not an exception class", "name such a class")
    return classes


def _is_examined(handler: ast.ExceptHandler) -> bool:
    """Whether a handler uses its exception other than in a `raise`."""
    raising = {node for x in ast.walk(handler) if isinstance(x, ast.Raise) for node in ast.walk(x)}
    return any(isinstance(x, ast.Name) and x.id == handler.name and x not in raising for x in ast.walk(handler))


def caught(tracer: Tracer, pending: Sequence[Node], faults: Sequence[Fault]) -> Value:
    """The exception of a pending fault, which is one of these."""
    groups = dict[type, tuple[Fault, ...]]()
    for fault in faults:
        groups[fault.exception] = (*groups.get(fault.exception, ()), fault)
    parts = tuple(map(Scalar, pending))
    flags = (Scalar(is_among(tracer, pending, own)) for own in groups.values())
    return Union.of(zip(flags, (Caught(CaughtTag(*group), parts) for group in groups.items()), strict=True))


def _in_python(tracer: Tracer, error: Value) -> Value:
    """The handle of an exception. Of one that Python raised, the kernel knows only which handler catches it."""
    return call_python(
        tracer, Request("the exception", mode=Mode.NOTHING), Static(next), [Text(iter, (tuple_of([error]),))]
    )


def _handle(frame: Blocks, handler: ast.ExceptHandler, pending: Sequence[Node], faults: Sequence[Fault]) -> Value:
    tracer, error = frame.tracer, caught(frame.tracer, pending, faults)
    tracer.clear_fault()
    if handler.name:
        is_relayed = any(isinstance(fault, RelayedFault) for fault in faults)
        frame.write(handler.name, _in_python(tracer, error) if is_relayed and _is_examined(handler) else error)
    frame.handling.append(error)
    try:
        frame.resume(handler.body)
    finally:
        frame.handling.pop()
    if handler.name:
        tracer.state.contents[frame.cells[handler.name]] = UNBOUND
    return NONE


def _with_handlers(frame: Blocks, tree: ast.Try) -> Value:
    tracer, named = frame.tracer, [_classes(frame, handler) for handler in tree.handlers]
    faults = protected(frame, sum(named, ()), lambda: frame.block(tree.body))
    pending = tracer.fault()

    def choose(index: int, remaining: list[Fault]) -> Value:
        if index < len(named):
            own = [fault for fault in remaining if issubclass(fault.exception, named[index])]
            others = [fault for fault in remaining if fault not in own]
            handle = functools.partial(_handle, frame, tree.handlers[index], pending, own)
            return flow.branch(tracer, is_among(tracer, pending, own), handle, lambda: choose(index + 1, others))
        tracer.noted |= dict.fromkeys(remaining)
        if not remaining:
            tracer.clear_fault()
        return frame.unless_skipping(tree.orelse) if tree.orelse else NONE

    return choose(0, faults)


def attempt(frame: Blocks, tree: ast.Try) -> None:
    """Trace a `try` statement."""
    tracer = frame.tracer
    with pending_cell(tracer):
        if not tree.finalbody:
            _with_handlers(frame, tree)
            return
        frame.finals += (count := 1 if tree.handlers else 2)  # `_with_handlers` opens another.
        try:
            faults = protected(frame, (BaseException,), lambda: _with_handlers(frame, tree))
        finally:
            frame.finals -= count
        pending, exits = tracer.fault(), {cell: tracer.state.contents[cell] for cell in frame.exits()}

        def carry_on() -> Value:
            tracer.state.contents |= exits
            return raise_again(tracer, pending, faults, is_certain=False)

        # A bare `raise` there would mean the pending fault only if there is one.
        outer, frame.handling = frame.handling, []
        try:
            frame.resume(tree.finalbody)
        finally:
            frame.handling = outer
        flow.branch(tracer, frame.goes_on(), carry_on)


def fails(tracer: Tracer, action: Callable[[], object]) -> Value:
    """Trace an action that stops at its first fault, and give whether it met one. See Note [Failed calls]."""
    with pending_cell(tracer):
        tracer.handlers = (BaseException,)
        with contextlib.suppress(Thrown):
            action()
        is_sound, tracer.handlers = tracer.no_fault(), ()
    return Scalar(tracer.build("negate", is_sound))


def call_catching(
    tracer: Tracer, key: object, name: str, body: Body, arguments: Sequence[Value], call: Caller = call_traced
) -> Value:
    """Call a function under the caller's handlers. It gives back its pending fault along with its result."""
    if not tracer.handlers:
        return call(tracer, key, name, body, arguments)

    def run() -> Value:
        return outcome_of(tracer, call(tracer, (key, catching.__name__), name, catching(tracer, body), arguments))

    return flow.unless_failed(tracer, run)


def catching(caller: Tracer, body: Body) -> Body:
    """A body that runs under its caller's handlers, and gives an outcome for `outcome_of`."""

    def run(tracer: Tracer, values: Sequence[Value]) -> Value:
        tracer.handlers, tracer.out_of_reach = caller.handlers, caller.out_of_reach
        result: Value = ABSENT
        with pending_cell(tracer):
            with contextlib.suppress(Thrown):
                result = body(tracer, values).settled(tracer)
            return tuple_of([result, tuple_of(map(Scalar, tracer.fault())), Static(tuple(tracer.noted))])

    return run


def outcome_of(tracer: Tracer, outcome: Value) -> Value:
    """The result of a callee that `catching` wrapped. Its pending fault becomes the caller's."""

    def note(faults: Value) -> Value:
        assert isinstance(faults, Static)
        tracer.noted |= dict.fromkeys(faults.obj)
        return NONE

    assert isinstance(outcome, Tuple) and tracer.pending
    result, tracer.state.contents[tracer.pending], faults = outcome.parts
    flow.each(tracer, note, faults)
    if result is ABSENT:
        raise Thrown
    return result
