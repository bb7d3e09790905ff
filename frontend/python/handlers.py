"""`try` and `raise`. See Note [Pending faults]."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from satgrad.frontend.core import flow
from satgrad.frontend.core.tracer import Machine, Thrown
from satgrad.frontend.core.values import ABSENT, NONE, UNBOUND, Caught, Scalar, Static, Tuple, Union, Value, tuple_of
from satgrad.frontend.datamodel import python_functions
from satgrad.frontend.python.summaries import Body
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Fault, RelayedFault

if TYPE_CHECKING:
    from satgrad.frontend.python.statements import Statements

Classes = tuple[type[BaseException], ...]


@contextlib.contextmanager
def _pending_cell(m: Machine) -> Iterator[None]:
    if m.pending:
        yield
        return
    cell = m.pending = m.new_cell(NONE, "fault")
    m.clear_fault()
    try:
        yield
    finally:
        m.pending = None
        m.state.contents.pop(cell, None)


def _protected(frame: Statements, classes: Classes, body: flow.Thunk) -> list[Fault]:
    """Trace with handlers open. Gives the faults that may be pending afterwards."""
    m, outer = frame.m, (frame.m.handlers, frame.m.noted)
    m.handlers, m.noted = tuple(dict.fromkeys((*classes, *m.handlers))), {}
    frame.tries += 1
    try:
        body()
        return list(m.noted)
    finally:
        m.handlers, m.noted = outer
        frame.tries -= 1


def _is_among(m: Machine, pending: Sequence[Node], faults: Sequence[Fault]) -> Node:
    tests = (m.build("eq", pending[0], m.fault_code(fault)) for fault in faults)
    return functools.reduce(functools.partial(m.build, "either"), tests, m.build.constant(False))


def _raise_again(m: Machine, pending: Sequence[Node], faults: Sequence[Fault], is_certain: bool) -> Value:
    for fault in faults:
        numbers = pending[1:][: fault.blank_count]
        is_it = m.build.constant(True) if is_certain and fault is faults[-1] else _is_among(m, pending, [fault])
        m.check(m.build("negate", is_it), fault, numbers)
    return NONE


def raise_caught(m: Machine, caught: Value) -> Value:
    if not isinstance(caught, Caught):
        raise m.throw(TypeError, "exceptions must derive from BaseException")
    return _raise_again(m, [part.node for part in caught.parts if isinstance(part, Scalar)], caught.tag[1], True)


def raise_from(m: Machine, fault: Fault, numbers: Sequence[Node], cause: Value) -> Value:
    """`raise ... from cause`."""
    never = m.build.constant(False)
    if isinstance(cause, Caught):
        pending, faults = [part.node for part in cause.parts if isinstance(part, Scalar)], cause.tag[1]
        for earlier in faults:
            is_other = never if earlier is faults[-1] else m.build("negate", _is_among(m, pending, [earlier]))
            m.check(is_other, replace(fault, causes=(earlier,)), [*numbers, *pending[1:][: earlier.blank_count]])
    elif isinstance(cause, Static) and isinstance(cause.obj, type) and issubclass(cause.obj, BaseException):
        m.check(never, replace(fault, causes=(Fault(cause.obj, (), None),)), numbers)
    elif cause == NONE:
        m.check(never, replace(fault, causes=(None,)), numbers)
    else:
        raise m.refuse("this cause cannot be compiled", "write `from None`, or name what was caught")
    return NONE


def _classes(frame: Statements, handler: ast.ExceptHandler) -> Classes:
    if handler.type is None:
        return (BaseException,)
    classes = python_functions.classes_in(frame.m, frame.value(handler.type))
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise frame.m.refuse("this `except` names something that is not an exception class", "name such a class")
    return classes


def _is_examined(handler: ast.ExceptHandler) -> bool:
    """Whether its exception is used other than in a `raise`."""
    raising = {node for x in ast.walk(handler) if isinstance(x, ast.Raise) for node in ast.walk(x)}
    return any(isinstance(x, ast.Name) and x.id == handler.name and x not in raising for x in ast.walk(handler))


def _handle(frame: Statements, handler: ast.ExceptHandler, pending: Sequence[Node], faults: Sequence[Fault]) -> Value:
    m, groups = frame.m, dict[type, tuple[Fault, ...]]()
    for fault in faults:
        groups[fault.exception] = (*groups.get(fault.exception, ()), fault)
    parts = tuple(map(Scalar, pending))
    error = Union.of((Scalar(_is_among(m, pending, own)), Caught((cls, own), parts)) for cls, own in groups.items())
    m.clear_fault()
    if handler.name:
        frame.write(handler.name, error)
        if (relayed := [fault for fault in faults if isinstance(fault, RelayedFault)]) and _is_examined(handler):
            cause = f"`{handler.name}` was raised by a Python function, so compiled code cannot look into it"
            m.refuse_unless(m.build("negate", _is_among(m, pending, relayed)), cause, "catch each class by its name")
    frame.handling.append(error)
    try:
        frame.resume(handler.body)
    finally:
        frame.handling.pop()
    if handler.name:
        m.state.contents[frame.cells[handler.name]] = UNBOUND
    return NONE


def _with_handlers(frame: Statements, tree: ast.Try) -> Value:
    m, caught = frame.m, [_classes(frame, handler) for handler in tree.handlers]
    faults = _protected(frame, sum(caught, ()), lambda: frame.block(tree.body))
    pending = m.fault()

    def choose(index: int, remaining: list[Fault]) -> Value:
        if index < len(caught):
            own = [fault for fault in remaining if issubclass(fault.exception, caught[index])]
            return flow.branch(
                m,
                _is_among(m, pending, own),
                lambda: _handle(frame, tree.handlers[index], pending, own),
                lambda: choose(index + 1, [fault for fault in remaining if fault not in own]),
            )
        m.noted |= dict.fromkeys(remaining)
        if not remaining:
            m.clear_fault()
        return frame.unless_skipping(tree.orelse) if tree.orelse else NONE

    return choose(0, faults)


def attempt(frame: Statements, tree: ast.Try) -> None:
    m = frame.m
    with _pending_cell(m):
        if not tree.finalbody:
            _with_handlers(frame, tree)
            return
        faults = _protected(frame, (BaseException,), lambda: _with_handlers(frame, tree))
        pending, exits = m.fault(), {cell: m.state.contents[cell] for cell in frame.exits()}

        def carry_on() -> Value:
            m.state.contents |= exits
            return _raise_again(m, pending, faults, is_certain=False)

        # A bare `raise` there would mean the pending fault only if there is one.
        outer, frame.handling = frame.handling, []
        try:
            frame.resume(tree.finalbody)
        finally:
            frame.handling = outer
        flow.branch(m, frame.goes_on(), carry_on)


def fails(m: Machine, action: Callable[[], object]) -> Value:
    """Whether an action raises. It stops there, and the program goes on. See Note [Failed calls]."""
    with _pending_cell(m):
        m.handlers = (BaseException,)
        with contextlib.suppress(Thrown):
            action()
        is_sound, m.handlers = m.is_sound(), ()
    return Scalar(m.build("negate", is_sound))


def call_catching(
    call: Callable[[Machine, object, str, Body, Sequence[Value]], Value],
    m: Machine,
    key: object,
    name: str,
    body: Body,
    arguments: Sequence[Value],
) -> Value:
    """Call a function under the caller's handlers. It gives back its pending fault along with its result."""
    if not m.handlers:
        return call(m, key, name, body, arguments)

    def run() -> Value:
        return outcome_of(m, call(m, (key, catching.__name__), name, catching(m, body), arguments))

    return flow.unless_failed(m, run)


def catching(caller: Machine, body: Body) -> Body:
    """A body that runs under its caller's handlers, and gives an outcome for `outcome_of`."""

    def run(m: Machine, values: Sequence[Value]) -> Value:
        m.handlers, m.out_of_reach = caller.handlers, caller.out_of_reach
        result: Value = ABSENT
        with _pending_cell(m):
            with contextlib.suppress(Thrown):
                result = body(m, values).settled(m)
            return tuple_of([result, tuple_of(map(Scalar, m.fault())), Static(tuple(m.noted))])

    return run


def outcome_of(m: Machine, outcome: Value) -> Value:
    """A callee's result. Its pending fault becomes the caller's."""

    def note(faults: Value) -> Value:
        assert isinstance(faults, Static)
        m.noted |= dict.fromkeys(faults.obj)
        return NONE

    assert isinstance(outcome, Tuple) and m.pending
    result, m.state.contents[m.pending], faults = outcome.parts
    flow.each(m, note, faults)
    if result is ABSENT:
        raise Thrown
    return result
