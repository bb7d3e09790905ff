"""A limit on the work of SymPy and mpmath, either of which may never return.

Work is counted in calls of Python functions, so a verdict does not depend on the speed or the load of the machine.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType


class Exhausted(BaseException):
    """The limit was reached. It is not an `Exception`, because those libraries would catch that."""


@contextlib.contextmanager
def at_most(calls: int) -> Iterator[Callable[[], int]]:
    """Raise `Exhausted` after so many calls of Python functions. Gives a function that says how many were made."""
    made = 0

    def count(frame: FrameType, event: str, argument: object) -> None:
        nonlocal made
        made += 1
        if made > calls and not frame.f_code.co_flags & inspect.CO_GENERATOR:  # Closing one would swallow it.
            raise Exhausted

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        yield lambda: made
    finally:
        sys.settrace(tracer)
