"""Python's side of Note [Delegation]: running a compound program's derivatives one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from satgrad.terms.callees import Extern
from satgrad.terms.externs import Port

Derivative = tuple[Extern, Callable[[Sequence[Any]], Sequence[Any]]]  # What stands for one, and what runs it.


class Delegate(Port):
    """The port that one run of a delegating kernel calls."""

    def __init__(self, derivative: Callable[[int], Derivative]) -> None:
        super().__init__()
        self.derivative = derivative

    def extern(self, number: int) -> Extern:
        return self.derivative(number)[0]

    def answer(self, number: int, flows: int, operands: Sequence[Any]) -> Sequence[Any]:
        return self.derivative(number)[1](operands)
