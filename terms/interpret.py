"""The reference interpreter, which defines what terms mean.

It is as simple as possible, and copies an array for every write. Tests and the rule checker compare generated code with
it, and the export to SymPy runs it on symbols. A call's results never come from it.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from satgrad.terms.addresses import called_at, python_function_at
from satgrad.terms.analysis.schedule import Schedule
from satgrad.terms.array_values import values_of
from satgrad.terms.callees import Callee, Extern, callee_of, origin
from satgrad.terms.externs import Port
from satgrad.terms.hosts import evaluate
from satgrad.terms.operations import Primitives
from satgrad.terms.program import TOP, Function, Kind, Node, Region
from satgrad.terms.support.errors import Fault
from satgrad.terms.types import Product, Type


def interpret(
    function: Function,
    arguments: Sequence[Any],
    primitives: Primitives,
    faults: Sequence[Fault],
    bodies: Mapping[Callee, Function] | None = None,
) -> Any:
    """Run a function whose derivatives have been resolved. `bodies` has those of the callees that remain."""
    run = Run(function, arguments, primitives, faults)
    run.bodies = bodies or {}
    return run.result()


class Run:
    def __init__(
        self,
        function: Function,
        arguments: Sequence[Any],
        primitives: Primitives,
        faults: Sequence[Fault],
    ) -> None:
        self.primitives, self.faults, self._schedule_of = primitives, faults, functools.cache(Schedule)
        self.bodies: Mapping[Callee, Function] = {}
        self._start(function, arguments)

    def _start(self, function: Function, arguments: Sequence[Any]) -> None:
        self.arguments, self.schedule = arguments, self._schedule_of(function.result)
        self.values: dict[Node, Any] = {}

    def result(self) -> Any:
        with np.errstate(all="ignore"):
            self.block(TOP)
        return self.values[self.schedule.result]

    def called(self, callee: Callee, args: list[Any]) -> Any:
        inner, body = copy.copy(self), self.bodies.get(callee) or origin(callee)
        inner._start(body, _grouped(_leaves(tuple(args)), Product(body.parameters)))
        inner.block(TOP)
        return inner.values[body.result]

    def block(self, region: Region) -> None:
        for item in self.schedule.blocks[region]:
            if isinstance(item, Region):
                self.region(item)
            else:
                self.values[item] = self.value(item, [self.values[arg] for arg in item.args])

    def region(self, region: Region) -> None:
        values, slots = self.values, self.schedule.slots[region]
        state = [values[slot.initial] for slot in slots]
        iterations = range(int(values[region.control]))
        for iteration in reversed(iterations) if region.kind is Kind.DESCENDING else iterations:
            values.update(zip((slot.carry for slot in slots), state, strict=True))
            if region in self.schedule.counters:
                values[self.schedule.counters[region]] = iteration
            self.block(region)
            state = [values[slot.next] for slot in slots]
            if region.proceed and not values[region.proceed]:
                break
        values.update(zip((slot.out for slot in slots), state, strict=True))

    def value(self, node: Node, args: list[Any]) -> Any:
        match node.op, args:
            case "const" | "site", _:
                return node.data
            case "parameter", _:
                value = self.arguments[node.place.parameter]
                for index in node.place.path:
                    value = value[index]
                return value
            case "tuple", _:
                return tuple(args)
            case "field", [whole]:
                return whole[node.index]
            case "call", [_, address, flows, *operands] if isinstance(extern := callee_of(node), Extern):
                port = cast(Port, python_function_at(address))
                return None, *port.answer(extern.number, flows, operands)
            case "flow_marks", [inherited, own]:
                return inherited | own
            case "call", _:
                return _grouped(_leaves(self.called(callee_of(node), args)), node.type)
            case "checkpointed", [stop, _]:
                return stop
            case "pinned" | "join" | "note", _:
                return None
            case "foreign", [_, address, *numbers]:
                return called_at(address, numbers)
            case "require", [_, holds, fault, *numbers]:
                if not holds:
                    raise self.faults[fault].build(numbers)
                return None
            case "full" | "blank", [_, fill, *shape]:
                return np.full(shape, fill)
            case "tape", [_, fill]:
                return np.full(0, fill)
            case "reserve", [tape, length]:
                return np.pad(tape, (0, max(length - len(tape), 0)))
            case "dim", [buffer, axis]:
                return buffer.shape[axis]
            case "reshape", [buffer, *shape]:
                return buffer.reshape(shape) if buffer.size == math.prod(shape) else np.zeros(shape)
            case "add_arrays", [a, b]:
                return a + b
            case "load", [buffer, *index]:
                return buffer[*index].item() if _inside(buffer, index) else buffer.dtype.type(0).item()
            case "store" | "add_at", [buffer, value, *index]:
                written = buffer.copy()
                if _inside(buffer, index):
                    written[*index] = value if node.op == "store" else buffer[*index] + value
                return written
        if node.operation:
            return values_of(node.operation, args, self.primitives)[node.operation.index]
        return evaluate(node.op, args, self.primitives)


def _inside(buffer: Any, index: list[int]) -> bool:
    return all(0 <= i < length for i, length in zip(index, buffer.shape, strict=True))


def _leaves(value: Any) -> Iterator[Any]:
    yield from (leaf for item in value for leaf in _leaves(item)) if isinstance(value, tuple) else (value,)


def _grouped(leaves: Iterator[Any], type: Type) -> Any:
    return tuple(_grouped(leaves, item) for item in type.items) if isinstance(type, Product) else next(leaves)
