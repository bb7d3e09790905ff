"""The lock and the interpreter's settings under which everything is compiled.

Neither egglog nor LLVM may be used by two threads at once, and a fork must not happen in the middle of either.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

from satgrad.terms.support.forks import at_fork
from satgrad.terms.support.limits import NESTING

T = TypeVar("T")
_FRAMES_PER_LEVEL = 130
_LOCK = threading.RLock()
# A child would inherit the lock, and egglog's and LLVM's state, from a thread that it does not have.
at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=lambda: _LOCK._at_fork_reinit())  # type: ignore[attr-defined]


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Compile on one thread at a time, with a deep stack and without the garbage collector.

    The collector would search the millions of new objects again and again.
    """
    with _LOCK:
        collects, limit, deepest = gc.isenabled(), sys.getrecursionlimit(), _FRAMES_PER_LEVEL * NESTING.value
        gc.disable()
        sys.setrecursionlimit(max(limit, deepest))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collects:
                gc.enable()


def acquire_with(other: Any) -> None:
    """Take another lock and this one. Threads come to the two in either order, so neither is held while waiting."""
    while True:
        other.acquire()
        if _LOCK.acquire(blocking=False):
            return
        other.release()
        with _LOCK:
            pass


def release_with(other: Any) -> None:
    _LOCK.release()
    other.release()


class compiled_once(functools.cached_property[T]):
    """A cached property that is computed under `compiling`.

    In Python 3.11 a cached property has a lock of its own, which a fork must never find held.
    """

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> T:  # type: ignore[override]
        with compiling():
            return super().__get__(instance, owner)  # type: ignore[no-any-return]


def is_disabled() -> bool:
    """Whether NUMBA_DISABLE_JIT asks for kernels to run as Python. Numba is slow to import, so it may not be there."""
    if config := sys.modules.get("numba.core.config"):
        return bool(config.DISABLE_JIT)
    return os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
