"""A limit on the work of SymPy and mpmath, either of which may never return."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType


class Exhausted(BaseException):
    """Not an Exception, which those libraries would catch."""


@contextlib.contextmanager
def at_most(calls: int) -> Iterator[Callable[[], int]]:
    """Raise `Exhausted` after so many calls of Python functions. Unlike a timer, this ignores the machine's load.

    Gives a function that says how many have been made.
    """
    made = 0

    def count(frame: FrameType, event: str, argument: object) -> None:
        nonlocal made
        made += 1
        if made > calls and not frame.f_code.co_flags & inspect.CO_GENERATOR:  # A dying one would swallow it.
            raise Exhausted

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        yield lambda: made
    finally:
        sys.settrace(tracer)
