"""Streams: the state that a program uses up, which is the position of a random generator or the count of its
calls into Python.

Note [Streams]. How far a stream has got is a small buffer, and so a value like any other. Whatever runs code a
second time, as a checkpoint or the reverse of a recursion does, runs it from the buffer of the first time: it draws
the same numbers, and it counts its calls as it did then, so that Python does not make them again (Note [The journal]).
Unlike other writes, those to a stream outlast a derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_WORD = 2**64


class Stream(np.ndarray[Any, Any]):
    """A stream's position, as a leaf of the inputs."""

    generator: np.random.Generator | None = None

    @classmethod
    def of(cls, words: Sequence[int], generator: np.random.Generator | None = None) -> Stream:
        stream = np.array(words, np.uint64).view(cls)
        stream.generator = generator
        return stream

    def commit(self) -> None:
        if self.generator:
            _advanced(self.generator, self)


def counts_calls(leaf: Any) -> bool:
    """Whether an input is the hidden count of the calls into Python, which is nothing that the caller can see."""
    return isinstance(leaf, Stream) and not leaf.generator


def words_of(generator: np.random.Generator) -> list[int]:
    """PCG64's state and increment, high word first, and then the half of a draw that it may have kept."""
    whole = generator.bit_generator.state
    state, increment = whole["state"]["state"], whole["state"]["inc"]
    return [*divmod(state, _WORD), *divmod(increment, _WORD), whole["has_uint32"], whole["uinteger"]]


def words_without_waiting(generator: np.random.Generator) -> list[int]:
    """A generator's words, or those of another if some thread is using it. A call reads them again before it draws.

    NumPy 2.5 waits for the generator's lock to read them, and the thread that has it may be waiting to compile.
    """
    if not (lock := generator.bit_generator.lock).acquire(blocking=False):
        return words_of(np.random.default_rng(0))
    try:
        return words_of(generator)
    finally:
        lock.release()


def generator_at(words: Any) -> np.random.Generator:
    """The caller's own generator, or one that compiled code made."""
    return getattr(words, "generator", None) or _advanced(np.random.default_rng(0), words)


def _advanced(generator: np.random.Generator, words: Any) -> np.random.Generator:
    high, low, increment_high, increment_low, has_half, half = words.astype(np.uint64).tolist()
    state = {"state": high * _WORD + low, "inc": increment_high * _WORD + increment_low}
    generator.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": has_half, "uinteger": half}
    return generator
