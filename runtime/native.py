"""The library's own inner loops, compiled on first use."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def native(function: F) -> F:
    """Unlike `numba.njit`, this costs nothing on import, and obeys NUMBA_DISABLE_JIT as it is at each call."""

    @functools.cache
    def compiled() -> Any:
        dispatcher = numba.njit(nogil=True)(function)
        with contextlib.suppress(RuntimeError):  # It has nowhere to write.
            dispatcher.enable_caching()
        return dispatcher

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        return (function if numba.config.DISABLE_JIT else compiled())(*args)

    return cast(F, run)
