"""The library's own inner loops, compiled on first use.

The sparse derivatives' colouring and set operations need growing lists, so Numba itself compiles them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from satgrad.runtime.compiling import is_disabled

F = TypeVar("F", bound=Callable[..., Any])


def native(function: F) -> F:
    """Unlike `numba.njit`, this costs nothing on import, and obeys NUMBA_DISABLE_JIT as it is at each call."""

    @functools.cache
    def compiled() -> Any:
        import numba

        dispatcher = numba.njit(nogil=True)(function)
        with contextlib.suppress(RuntimeError):  # It has nowhere to write.
            dispatcher.enable_caching()
        return dispatcher

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        return (function if is_disabled() else compiled())(*args)

    return cast(F, run)
