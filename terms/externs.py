"""How the leaves of an `Extern` pass between a kernel and Python. `lowering/externs.py` writes the kernel's side.

The kernel calls a `Port` by its address (Note [Addresses]) with the extern's number and its operands. An array goes as
the address of its data and its lengths, so Python sees the kernel's own memory. The results come back through two small
vectors, of integers and of reals, unless there is only one real. If there are arrays among them, the kernel allocates
those by the lengths that it was told, and calls again to have them filled.
"""

from __future__ import annotations

import ctypes
import enum
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from satgrad.terms.addresses import array_at
from satgrad.terms.callees import Extern
from satgrad.terms.types import BOOL, INT, REAL, Buffer, Type

DELIVER = -1  # In place of an extern's number: the addresses that follow are to receive the last call's arrays.
_DTYPES: dict[Type, np.dtype[Any]] = {BOOL: np.dtype(bool), INT: np.dtype(np.int64), REAL: np.dtype(float)}


class Flows(enum.IntEnum):
    """Bits that say what the derivatives around an extern need of it. See Note [No silent zero]."""

    VARIED = 1  # An operand depends on a differentiated input.
    USEFUL = 2  # A differentiated value depends on a result.
    FED = 4  # An operand depends on the result of an extern.
    FEEDS = 8  # The operand of an extern depends on a result.


def blank(type: Type) -> Any:
    """A result that nothing will read."""
    return (
        np.empty((0,) * type.rank, _DTYPES[type.element]) if isinstance(type, Buffer) else _DTYPES[type].type().item()
    )


def _flag_or_array(type: Type, words: Iterator[Any]) -> Any:
    if isinstance(type, Buffer):
        return array_at(next(words), list(itertools.islice(words, type.rank)), _DTYPES[type.element])
    return bool(next(words))


class Port:
    """Python's side of some externs."""

    def __init__(self) -> None:
        self._pending = threading.local()

    def extern(self, number: int) -> Extern:
        raise NotImplementedError

    def answer(self, number: int, flows: int, operands: Sequence[Any]) -> Sequence[Any]:
        """The results of a call. The operands' arrays must be neither written nor kept."""
        raise NotImplementedError

    def __call__(self, number: int, *words: Any) -> float:
        if number == DELIVER:
            for address, (array, dtype) in zip(words, vars(self._pending).pop("arrays"), strict=True):
                np.copyto(array_at(address, array.shape, dtype), array, "unsafe")
            return 0.0
        extern, rest = self.extern(number), iter(words)
        flows = next(rest)
        operands = [next(rest) if x is REAL or x is INT else _flag_or_array(x, rest) for x in extern.operands]
        results = self.answer(number, flows, operands)
        if extern.results in ((), (REAL,)):
            return float(results[0]) if results else 0.0
        pairs = list(zip(results, extern.results, strict=True))
        wholes = [n for x, type in pairs if type is not REAL for n in (x.shape if isinstance(type, Buffer) else [x])]
        for numbers, element in ((wholes, ctypes.c_int64), ([x for x, type in pairs if type is REAL], ctypes.c_double)):
            (element * len(numbers)).from_address(next(rest))[:] = numbers
        if arrays := [(x, _DTYPES[type.element]) for x, type in pairs if isinstance(type, Buffer)]:
            self._pending.arrays = arrays
        return 0.0
