"""Calls of `implicit` solvers, which run in Python if they cannot be compiled.

A kernel can pass only numbers to Python, so the two converse through one callback: `exchange(step, handle, number)`.
Each step gives the handle that the next one takes, which keeps them in order.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from satgrad.frontend import arrays, containers, conventions, tangents, views
from satgrad.frontend.inputs import Inputs
from satgrad.frontend.linearisation import called
from satgrad.frontend.machine import PYTHON_TYPES, Machine, Unreachable
from satgrad.frontend.outputs import Maker, Outputs
from satgrad.frontend.signatures import Key, call_with, name_of
from satgrad.frontend.summaries import Call
from satgrad.frontend.values import NONE, Bound, Scalar, Value, node_of, tuple_of
from satgrad.frontend.views import Array
from satgrad.terms.errors import CALLBACK_FAILURES, UnsupportedError
from satgrad.terms.markers import DEFINITIONS, Transformation
from satgrad.terms.program import Node
from satgrad.terms.types import INT, REAL, Buffer, Type

_MOST_OPEN = 256  # Conversations. An older one is over.
_FORMS: list[tuple[Maker, Sequence[Type], int]] = []  # For each call: how to make its arguments, and its result's rank.


class _Step(enum.IntEnum):
    OPEN, PUSH, SOLVE, PULL = range(4)


def implicit(m: Machine, solver: Value, _: Transformation, arguments: dict[Key, Value], *others: Value) -> Value:
    (residual, like, address), position = others, m.build.position
    args = tuple_of(value for key, value in arguments.items() if isinstance(key, int))
    keywords = {key: value for key, value in arguments.items() if isinstance(key, str)}
    try:
        x = call_with(m, solver, arguments).settled(m)
    except UnsupportedError:
        if address == NONE:
            raise
        m.build.position, given = position, tuple_of([args, containers.new_dict(m, keywords)])
        x = _in_python(m, node_of(address), given, 1 if like != NONE else _rank(m, residual, arguments))
        x = x if like == NONE else conventions.unravel(m, like, x)

    before: Sequence[Value] = ()
    if isinstance(residual, Bound):  # What it was given beforehand may have a derivative too.
        count = len(residual.parts) - len(residual.tag)
        keywords = dict(zip(residual.tag, residual.parts[count:], strict=True)) | keywords
        residual, *before = residual.parts[:count]
    as_root = m.context.lookup(m, DEFINITIONS, "implicit")
    root: Value = m.call(as_root, x, residual, tuple_of(before), args, containers.new_dict(m, keywords))
    return root


def _rank(m: Machine, residual: Value, arguments: dict[Key, Value]) -> int:
    """That of the solution, as the residual shows it when it is given a number."""

    def body(m: Machine, values: Sequence[Value]) -> Value:
        at_number = Bound((), (values[0], Scalar(m.build.zero(REAL), python=False)))
        return call_with(m, at_number, dict(zip(arguments, values[1:], strict=True))).settled(m)

    call, position = Call(m, [residual, *arguments.values()]), m.build.position
    with contextlib.suppress(UnsupportedError, Unreachable):
        summary = call.summary(("rank", tuple(arguments)), name_of(residual), body)
        if summary.returns:
            result = called(call, summary, call.arguments(summary.ambients, False), is_foreseen=True)
            return len(result.shape) if isinstance(result, Array) else 0 if isinstance(result, Scalar) else 1
    m.build.position = position
    return 1


def _in_python(m: Machine, address: Node, given: Value, rank: int) -> Value:
    build, outputs = m.build, Outputs(m, ())
    _FORMS.append((outputs.maker(tangents.isolated(m, given, {})), [node.type for node in outputs.nodes], rank))
    m.context.calls_back = True

    def exchange(step: _Step, handle: Node, number: Node) -> Node:
        operands = (build.convert(x, REAL) for x in (build.constant(step), handle, number))
        return build("foreign", build.site(m.layer.region), address, *operands)

    def sent(handle: Node, node: Node) -> Node:
        if not isinstance(node.type, Buffer):
            return exchange(_Step.PUSH, handle, node)
        shape = [build("dim", node, axis) for axis in range(node.type.rank)]
        for length in shape:
            handle = sent(handle, length)
        return m.fold(shape, [handle], lambda index, last: [sent(last[0], build("load", node, *index))])[0]

    handle = exchange(_Step.OPEN, build.zero(REAL), build.constant(len(_FORMS) - 1))
    for node in outputs.nodes:
        handle = sent(handle, node)
    handle = exchange(_Step.SOLVE, handle, build.zero(REAL))
    m.limit(build("eq", handle, handle), RuntimeError, "the solver failed")  # Its own exception takes this one's place.
    shape = [build.convert(exchange(_Step.PULL, handle, build.constant(axis)), INT) for axis in range(rank)]
    shape = [build("imax", length, 0) for length in shape]

    def element(index: Sequence[Node], _: Array | None) -> Node:
        return exchange(_Step.PULL, handle, build("iadd", views.ravel(build, index, shape), rank))

    return arrays.Lazy(tuple(shape), REAL, element).settled(m)


class PythonSolver:
    """Python's side of the conversation."""

    def __init__(self, solver: Callable[..., Any]) -> None:
        self._solver, self._handles = solver, itertools.count()
        self._numbers: dict[float, list[float]] = {}
        self._callback = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(self._guarded)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _guarded(self, step: float, handle: float, number: float) -> float:
        try:
            return self._exchange(step, handle, number)
        except BaseException as error:
            vars(CALLBACK_FAILURES).setdefault("first", error)
            return math.nan

    def _exchange(self, step: float, handle: float, number: float) -> float:
        if step == _Step.PULL:
            return self._numbers[handle][int(number)]
        if step == _Step.SOLVE:
            self._numbers[handle] = self._solved(iter(self._numbers[handle]))
            return handle
        if step == _Step.OPEN:
            handle = next(self._handles)
            self._numbers.pop(handle - _MOST_OPEN, None)
        self._numbers.setdefault(handle, []).append(number)
        return handle

    def _solved(self, numbers: Iterator[float]) -> list[float]:
        def received(type: Type) -> Any:
            if not isinstance(type, Buffer):
                return PYTHON_TYPES[type](next(numbers))
            shape = [received(INT) for _ in range(type.rank)]
            return np.fromiter(numbers, PYTHON_TYPES[type.element], math.prod(shape)).reshape(shape)

        make, types, rank = _FORMS[int(next(numbers))]
        args, keywords = make(tuple(map(received, types)), Inputs())
        solution = np.asarray(self._solver(*args, **keywords))
        if solution.ndim != rank or solution.dtype.kind not in "fiu":
            wanted = f"an array with {rank} axes" if rank else "a number"
            raise TypeError(f"the residual suggests that the solver gives {wanted}; say what it gives, with `like=`")
        return [*solution.shape, *solution.ravel().tolist()]
