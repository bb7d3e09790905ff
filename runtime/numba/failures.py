"""Calling Numba's code from Python, so that each of its failures ends up in the call's frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from satgrad.runtime.library.lapack import BEYOND_32_BITS
from satgrad.runtime.system import frames


def fault_in(frame: Any) -> Any:
    return frame[frames.CONTEXT_WORDS :].view(np.float64)


def attempt(entry: Callable[..., Any], frame: Any, arguments: Iterable[Any]) -> Any:
    """What a function gives, or None if it fails. Only the routines of linear algebra raise, for one of two causes."""
    try:
        if (results := entry(*arguments)) is not None:
            return results
        frame[frames.STATUS] = frame[frames.STATUS] or frames.FAILED
    except MemoryError:
        frame[frames.STATUS] = frames.NO_MEMORY
    except OverflowError as error:
        if error.args != (BEYOND_32_BITS,):
            raise
        frame[frames.STATUS] = frames.TOO_LARGE
    return None
