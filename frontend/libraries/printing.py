"""`print`, warnings and logging.

The kernel sends the numbers of a statement's arguments to Python (see `boundary/transfer.py`), and then the
statement's index. Python rebuilds the arguments and prints them. Each print also bears a running count, so that one
that a checkpoint or a reverse sweep runs a second time is recognised and dropped: see Note [Streams].
"""

from __future__ import annotations

import functools
import logging
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary import transfer
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.outputs import Maker, Outputs
from satgrad.frontend.core.heap import EFFECTS
from satgrad.frontend.core.library import implements, method
from satgrad.frontend.core.streams import Stream
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import NONE, Static, Value, node_of, tuple_of
from satgrad.frontend.core.views import Array
from satgrad.terms.addresses import address_of
from satgrad.terms.builder import Operand
from satgrad.terms.program import Node
from satgrad.terms.support.errors import Position
from satgrad.terms.types import REAL, Type

_NUMBER = -1.0  # In place of a statement's index: what comes with it is one more of its numbers.
_UNCOUNTED = -1.0  # In place of a print's number: it is never taken for a repeat.
_NEVER = 2**62


class _Progress(threading.local):
    """The numbers received for the next statement in this thread, and how many statements have been printed."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.count = 0
        self.start = 0  # The count when the present call began.


class _Countdown(threading.local):
    """How many statements the last call got through before one of them raised. See Note [Failed calls]."""

    remaining = _NEVER

    def get(self, name: str, default: Any = None) -> Any:
        return Stream.of([self.remaining])


class _FailedAgain(BaseException):
    """Stands for what a statement raised, when the call is run again."""


_COUNTDOWN: Any = _Countdown()


class Printer(dict[str, Any]):
    """The `print` statements of one program. It is also the namespace of the two hidden inputs that they need."""

    def __init__(self) -> None:
        self.statements: list[tuple[Callable[..., None], list[Type], Maker]] = []
        self._progress = _Progress()
        self._callback = self._receive
        self["printer"] = address_of(self._callback)

    def get(self, name: str, default: Any = None) -> Any:
        if name != "printed":
            return self[name]
        self._progress.start, _COUNTDOWN.remaining = self._progress.count, _NEVER
        return Stream.of([self._progress.count])

    def _receive(self, statement: float, number: float) -> float:
        progress = self._progress
        if statement == _NUMBER:
            progress.numbers.append(number)
            return 0.0
        numbers, progress.numbers = iter(progress.numbers), []
        if number == _UNCOUNTED or number >= progress.count:  # See Note [Streams].
            progress.count = max(progress.count, int(number) + 1)
            action, types, make = self.statements[int(statement)]
            _COUNTDOWN.remaining = _NEVER if number == _UNCOUNTED else int(number) - progress.start
            action(*make([transfer.received(type, numbers) for type in types], Inputs()))
            _COUNTDOWN.remaining = _NEVER
        return 0.0


def _counted(tracer: Tracer, printer: Printer) -> Operand:
    if not tracer.returns_streams:
        return _UNCOUNTED
    counter, first = tracer.lookup(printer, "printed", owner=Printer), [tracer.build.constant(0)]
    assert isinstance(counter, Array)
    count = arrays.load(tracer, counter, first).node
    arrays.store(tracer, counter, first, tracer.build("iadd", count, 1))
    return tracer.build.convert(count, REAL)


def _count_down(tracer: Tracer) -> Value:
    if tracer.returns_streams:
        counter, first = tracer.lookup(_COUNTDOWN, "remaining"), [tracer.build.constant(0)]
        assert isinstance(counter, Array)
        remaining = arrays.load(tracer, counter, first).node
        tracer.require(tracer.build("lt", 0, remaining), _FailedAgain)
        arrays.store(tracer, counter, first, tracer.build("isub", remaining, 1))
    return NONE


def _in_python(tracer: Tracer, action: Callable[..., None], *args: Value) -> Value:
    if tracer.context.rerun:  # The failed call has printed already.
        return _count_down(tracer)
    printer = tracer.context.receivers.setdefault(Printer, Printer())
    tracer.observed.calls_back = True
    outputs = Outputs(tracer, None)
    make = outputs.maker(tuple_of(arg.settled(tracer) for arg in args))
    printer.statements.append((action, [node.type for node in outputs.nodes], make))

    address = node_of(tracer.lookup(printer, "printer", owner=Printer))

    def push(effect: Node, number: Node) -> Node:
        return tracer.build("perform", effect, address, _NUMBER, number)

    effect = functools.reduce(functools.partial(transfer.send, tracer, push), outputs.nodes, tracer.version(EFFECTS))
    statement, number = float(len(printer.statements) - 1), _counted(tracer, printer)
    tracer.layer.versions[EFFECTS] = tracer.build("perform", effect, address, statement, number)
    return NONE


@implements(print)
def _print(
    tracer: Tracer, *items: Value, sep: Value = NONE, end: Value = NONE, file: Value = NONE, flush: Value = NONE
) -> Value:
    if file not in (NONE, Static(sys.stdout), Static(sys.stderr)):
        raise tracer.refuse("`print` to this file cannot be compiled", "print to `sys.stdout` or `sys.stderr`")
    stream = "stderr" if file == Static(sys.stderr) else "stdout"

    def write(sep: str | None, end: str | None, flush: bool, *items: object) -> None:
        print(*items, sep=sep, end=end, flush=flush, file=getattr(sys, stream))

    return _in_python(tracer, write, sep, end, flush, *items)


def _place(position: Position | None) -> tuple[str, int]:
    return (position.file, position.line) if position else ("<compiled>", 0)


@implements(warnings.warn)
def _warn(tracer: Tracer, message: Value, category: Value = NONE, stacklevel: Value = NONE) -> Value:
    """A kernel has no stack of callers, so a warning names its own line at any `stacklevel`."""
    place, given_before = _place(tracer.build.position), dict[Any, Any]()

    def warn(message: str, category: type[Warning] | None) -> None:
        warnings.warn_explicit(message, category or UserWarning, *place, registry=given_before)

    return _in_python(tracer, warn, message, category)


def _log(level: int, tracer: Tracer, logger: Static, msg: Value, *args: Value) -> Value:
    place, own = _place(tracer.build.position), logger.obj

    def log(message: object, *args: object) -> None:
        if own.isEnabledFor(level):
            own.handle(own.makeRecord(own.name, level, *place, message, args, None))

    return _in_python(tracer, log, msg, *args)


for _name in ("debug", "info", "warning", "error", "critical"):
    for _owner in (logging.Logger, logging.RootLogger):
        method(_owner, _name)(functools.partial(_log, getattr(logging, _name.upper())))
