"""Calls from a kernel into Python: of `opaque` functions, and of solvers that cannot be compiled.

A kernel passes only doubles: see Note [Addresses]. Anything more goes through the program's `Relay`. A call with
arrays is a *conversation* of calls of `exchange(step, handle, number)`: it is opened, the arguments are pushed (see
`transfer.py`), the function is called, and the result is pulled. Each step gives the handle that the next one takes,
which keeps these pure terms in order.

Inside a `try`, the relay catches what a handler would. It keeps the exception under a ticket, and gives a NaN whose
payload says which. The kernel then has the pending fault for that handler's class: see Note [Pending faults].
"""

from __future__ import annotations

import enum
import itertools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from satgrad.frontend.arrays import arrays
from satgrad.frontend.boundary import transfer
from satgrad.frontend.boundary.inputs import Inputs
from satgrad.frontend.boundary.outputs import Maker, Outputs
from satgrad.frontend.core import flow
from satgrad.frontend.core.faults import MOVE_THE_TRY
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Value, node_of
from satgrad.frontend.core.views import Array
from satgrad.terms.addresses import address_of, python_function_at
from satgrad.terms.builder import Operand
from satgrad.terms.program import Kind, Node, Slot
from satgrad.terms.support.errors import Blank, Position, RelayedFault, UnsupportedError
from satgrad.terms.types import INT, REAL, Atom, Type

Classes = tuple[type[BaseException], ...]
_QUIET_NAN, _MARK, _PAYLOAD = 0x7FF8 << 48, 0x5A7 << 39, (1 << 39) - 1
# A conversation is taken to be over once there are so many later ones, or so many numbers in more than a few.
_MOST_OPEN, _FEW_OPEN, _MOST_NUMBERS = 256, 8, 1 << 20


class _Step(enum.IntEnum):
    OPEN, PUSH, CALL, PULL = range(4)


class _ArrayCall(NamedTuple):
    """What Python needs to know of one call with arrays in the program."""

    make: Maker  # Of its arguments and keywords.
    types: Sequence[Type]
    rank: int
    mismatch: Callable[[], Exception]  # For a result of another rank.


class _Site(NamedTuple):
    """A call of a Python function, and the `try` statements around it."""

    handlers: Classes  # The innermost first.
    out_of_reach: Classes
    position: Position | None
    types: Sequence[Type]  # Of the arguments.


class _Conversations(threading.local):
    """The numbers of each conversation that is open in this thread, by its handle."""

    def __init__(self) -> None:
        self.numbers: dict[float, Any] = {}
        self.handles = itertools.count()


class Relay(dict[str, int]):
    """Python's side of these calls. It is also the namespace of the hidden inputs that give its methods' addresses."""

    def __init__(self) -> None:
        self.calls: list[_ArrayCall] = []
        self.sites: list[_Site] = []
        self._open = _Conversations()
        self._methods: dict[str, Any] = {"exchange": self._exchange, "attempt": self._attempt, "outcome": self._outcome}
        self.update({name: address_of(method) for name, method in self._methods.items()})

    def _attempt(self, site: float, address: float, *numbers: float) -> float:
        handlers, out_of_reach, position, types = self.sites[int(site)]
        doubles = iter(numbers)
        try:
            return float(python_function_at(int(address))(*[transfer.received(type, doubles) for type in types]))
        except UnsupportedError as error:  # A refusal is not the program's to catch.
            error.position = error.position or position
            raise
        except handlers as error:
            # The most specific class that the same handler catches, in case the exception is raised again.
            chosen = next(cls for cls in handlers if isinstance(error, cls))
            for cls in handlers:
                chosen = cls if isinstance(error, cls) and issubclass(cls, chosen) else chosen
            code = RelayedFault.keep(error) * len(handlers) + handlers.index(chosen) + 1
            return float(struct.unpack("d", struct.pack("Q", _QUIET_NAN | _MARK | code))[0])
        except out_of_reach as error:
            if not isinstance(error, Exception):
                raise
            cause = f"the `{type(error).__name__}` that this raised would be caught outside a derivative"
            raise UnsupportedError(cause, MOVE_THE_TRY, position) from error

    def _outcome(self, nan: float) -> float:
        (bits,) = struct.unpack("Q", struct.pack("d", nan))
        return float(bits & _PAYLOAD) if bits & ~_PAYLOAD == _QUIET_NAN | _MARK else 0.0

    def _exchange(self, step: float, handle: float, number: float) -> float:
        numbers = self._open.numbers
        if step == _Step.PULL:
            return float(numbers[handle][int(number)])
        if step == _Step.CALL:
            numbers[handle] = self._called(python_function_at(int(number)), iter(numbers[handle]))
            return handle
        if step == _Step.OPEN:
            size = sum(map(len, numbers.values()))
            while len(numbers) >= (_FEW_OPEN if size > _MOST_NUMBERS else _MOST_OPEN):
                size -= len(numbers.pop(next(iter(numbers))))
            numbers[handle := next(self._open.handles)] = []
        numbers[handle].append(number)
        return handle

    def _called(self, function: Callable[..., Any], numbers: Iterator[float]) -> Any:
        call = self.calls[int(next(numbers))]
        args, keywords = call.make(tuple(transfer.received(type, numbers) for type in call.types), Inputs())
        result = np.asarray(function(*args, **keywords))
        if result.ndim != call.rank or result.dtype.kind not in "fiub":
            raise call.mismatch()
        return np.concatenate([result.shape, result.ravel()])


def _relay(tracer: Tracer) -> Relay:
    relay: Relay = tracer.context.receivers.setdefault(Relay, Relay())
    return relay


def _address(tracer: Tracer, relay: Relay, name: str) -> Node:
    return node_of(tracer.lookup(relay, name, owner=Relay))


def _foreign(tracer: Tracer, address: Node, *numbers: Operand) -> Node:
    reals = (tracer.build.convert(tracer.scalar(number).node, REAL) for number in numbers)
    return tracer.build("foreign", tracer.build.site(tracer.layer.region), address, *reals)


def call_with_numbers(tracer: Tracer, address: Node, *numbers: Operand, is_python: bool = True) -> Node:
    """Call a function of numbers. One of Python's gets each in its own type, and open handlers catch what it raises."""
    tracer.observed.calls_back |= is_python
    if not is_python:
        return _foreign(tracer, address, *numbers)
    build, relay, handlers = tracer.build, _relay(tracer), tracer.handlers
    nodes = [tracer.scalar(number).node for number in numbers]
    relay.sites.append(_Site(handlers, tracer.out_of_reach, build.position, [node.type for node in nodes]))
    doubles = [double for node in nodes for double in build.doubles(node)]
    result = _foreign(tracer, _address(tracer, relay, "attempt"), len(relay.sites) - 1, address, *doubles)
    if handlers:
        outcome = _address(tracer, relay, "outcome")
        with tracer.region(Kind.PROVIDED, build("ne", result, result)) as region:
            slot = Slot(region, build.constant(-1))
            slot.next = build("isub", build.convert(_foreign(tracer, outcome, build("stop_gradient", result)), INT), 1)
        ticket, which = build("idiv", slot.out, len(handlers)), build("imod", slot.out, len(handlers))
        for index, cls in enumerate(handlers):
            passes = build("either", build("lt", slot.out, 0), build("ne", which, index))
            tracer.check(passes, RelayedFault(cls, (Blank(int),), build.position), [ticket])
    return result


def call_with_arrays(
    tracer: Tracer, function: Node, given: Value, rank: int, mismatch: Callable[[], Exception], element: Atom = REAL
) -> Value:
    """The number or the array that a Python function gives. `given` is an isolated pair of arguments and keywords."""
    build, outputs, relay = tracer.build, Outputs(tracer, None), _relay(tracer)
    make, exchange = outputs.maker(given), _address(tracer, relay, "exchange")
    relay.calls.append(_ArrayCall(make, [node.type for node in outputs.nodes], rank, mismatch))
    call = len(relay.calls) - 1

    def push(handle: Node, number: Node) -> Node:
        return _foreign(tracer, exchange, _Step.PUSH, handle, number)

    def pulled(handle: Node) -> Value:
        # This keeps the call, and so what it may raise, even if nothing reads its result.
        tracer.limit(build("eq", handle, handle), RuntimeError, "a call into Python failed")
        lengths = (build("stop_gradient", _foreign(tracer, exchange, _Step.PULL, handle, axis)) for axis in range(rank))
        shape = [build("imax", build.convert(length, INT), 0) for length in lengths]

        def item(index: Sequence[Node], _: Array | None) -> Node:
            place = build("iadd", build.offset(shape, index), rank)
            return build.convert(_foreign(tracer, exchange, _Step.PULL, handle, place), element)

        return arrays.Lazy(tuple(shape), element, item).settled(tracer)

    def converse() -> Value:
        handle = _foreign(tracer, exchange, _Step.OPEN, 0.0, call)
        for node in outputs.nodes:
            handle = transfer.send(tracer, push, handle, node)
        handle = call_with_numbers(tracer, exchange, _Step.CALL, handle, function)
        return flow.unless_failed(tracer, lambda: pulled(handle))

    return flow.unless_failed(tracer, converse)
