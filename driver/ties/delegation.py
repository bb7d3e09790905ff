"""Python's side of Note [Delegation]: running a compound program's derivatives one by one.

The delegating kernel can call out only through a function of doubles. So it opens an exchange, sends a derivative's
arguments a number at a time, asks for the derivative to be run, and reads the results back in the same way.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.frontend.boundary import transfer
from satgrad.passes.ties.delegation import Exchange
from satgrad.terms.types import Type

# The types of a derivative's arguments, and what runs it.
Derivative = tuple[Sequence[Type], Callable[[Sequence[Any]], Sequence[Any]]]
_KEPT = 16  # A call's results are read before many more calls are made.


class Delegate:
    """The function that one run of a delegating kernel calls."""

    def __init__(self, inputs: Sequence[Any], derivative: Callable[[int], Derivative]) -> None:
        self.inputs, self.derivative = inputs, derivative
        self._handles = itertools.count()
        self._received: dict[float, deque[Any]] = {}  # Each item is a double, or a list of one whole input.
        self._results: dict[float, list[list[Any]]] = {}

    def __call__(self, step: float, handle: float, a: float, b: float) -> float:
        if step == Exchange.PULL:
            number = self._results[handle][int(a)][int(b) // 2]
            return float(divmod(number, 2**32)[int(b) % 2] if type(number) is int else number)
        if step == Exchange.PUSH:
            self._received[handle].append(a)
        elif step == Exchange.INPUT:
            self._received[handle].append([self.inputs[int(a)]])
        elif step == Exchange.OPEN:
            self._received[handle := next(self._handles)] = deque([int(a)])
        else:
            types, run = self.derivative((received := self._received.pop(handle)).popleft())
            results = run([_argument(kind, received) for kind in types])
            self._results[handle] = [[*np.shape(leaf), *np.ravel(leaf).tolist()] for leaf in results]
            self._results.pop(handle - _KEPT, None)
        return handle


def _argument(type: Type, received: deque[Any]) -> Any:
    """Take a value of some type from what was received."""
    if isinstance(received[0], list):
        return received.popleft()[0]
    return transfer.received(type, iter(received.popleft, None))
