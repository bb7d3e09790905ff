"""Python's signals and exceptions, as a running kernel meets them. This serves both back ends.

A kernel runs without the GIL, and takes it only for a moment. If Python raises, the kernel keeps the address of the
exception, with one reference to it, and ends. Its caller then takes the exception back.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from satgrad.runtime.ir.marks import jitable
from satgrad.runtime.system import c, frames
from satgrad.runtime.system.raw import on_stack, words

# Taking the GIL from a busy thread takes 5 ms, so signals are looked for only this often.
_NANOSECONDS_BETWEEN_CHECKS = 200_000_000


@jitable
def _monotonic_raw() -> Any:
    time = on_stack(1)
    c.PyTime_MonotonicRaw(time)
    return words(time)[0]


_nanoseconds = _monotonic_raw if sys.version_info >= (3, 13) else c.PyTime_GetMonotonicClock


@jitable
def poll(context: int) -> int:
    """Run the handlers of any signals that have come. See Note [Polling]."""
    state = words(context)
    if state[frames.STOP] and words(state[frames.STOP])[0]:
        return frames.INTERRUPTED
    if not state[frames.HEARS_SIGNALS]:
        return frames.DONE
    now = _nanoseconds()
    state[frames.LAST_CHECK] = state[frames.LAST_CHECK] or now
    if now - state[frames.LAST_CHECK] < _NANOSECONDS_BETWEEN_CHECKS:
        return frames.DONE
    state[frames.LAST_CHECK] = now
    gil = c.PyGILState_Ensure()
    if c.PyErr_CheckSignals():
        state[frames.EXCEPTION] = caught()
    c.PyGILState_Release(gil)
    return frames.INTERRUPTED if state[frames.EXCEPTION] else frames.DONE


@jitable
def caught() -> Any:
    """The address of the exception that is being raised, which then no longer is. The caller holds the GIL."""
    found = on_stack(3)
    c.PyErr_Fetch(found, found + 8, found + 16)
    c.PyErr_NormalizeException(found, found + 8, found + 16)
    exception, traceback = words(found)[1], words(found)[2]
    if traceback:
        c.PyException_SetTraceback(exception, traceback)
    c.Py_DecRef(words(found)[0])
    c.Py_DecRef(traceback)
    return exception


@jitable
def print_exception(exception: int) -> None:
    """Print a kept exception and drop it, since a C caller cannot receive it."""
    gil = c.PyGILState_Ensure()
    c.PyErr_Restore(c.PyObject_Type(exception), exception, c.PyException_GetTraceback(exception))
    c.PyErr_WriteUnraisable(0)
    c.PyGILState_Release(gil)


def kept(exception: BaseException) -> int:
    """An exception's address, with a reference to it, as `caught` gives."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(exception))
    return id(exception)


def taken_back(address: int) -> BaseException:
    """The exception that a kernel kept. Its reference passes to Python, so ask only once."""
    exception: BaseException = ctypes.cast(address, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(exception))
    return exception
