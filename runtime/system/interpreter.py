"""Running Python from within a kernel: signal handlers and callbacks. These functions run only as machine code.

A kernel runs without the GIL, so each takes it for a moment. If Python raises, the exception is left in the context,
and the kernel ends with the status INTERRUPTED or RAISED.
"""

from __future__ import annotations

from satgrad.runtime.system import cpython, heap
from satgrad.runtime.system.raw import c, on_stack, reals, static, words

# Taking the GIL from a busy thread takes 5 ms, so signals are looked for only this often.
_NANOSECONDS_BETWEEN_CHECKS = 200_000_000


def set_main_thread(thread: int) -> None:
    words(static("main thread", 1))[0] = thread


def poll(context: int) -> int:
    """Run the handlers of any signals that have come. See Note [Polling]."""
    state, clock = words(context), on_stack(2)
    if state[heap.STOP] and words(state[heap.STOP])[0]:
        return heap.INTERRUPTED
    if not state[heap.MAY_RAISE] or c("pthread_self") != words(static("main thread", 1))[0]:
        return heap.DONE  # Python runs handlers only on its main thread.
    c("clock_gettime", 0, clock)
    now = 1_000_000_000 * words(clock)[0] + words(clock)[1]
    state[heap.LAST_CHECK] = state[heap.LAST_CHECK] or now
    if abs(now - state[heap.LAST_CHECK]) < _NANOSECONDS_BETWEEN_CHECKS:
        return heap.DONE
    state[heap.LAST_CHECK] = now
    gil = c("PyGILState_Ensure")
    status = heap.INTERRUPTED if c("PyErr_CheckSignals") & 1 else heap.DONE
    if status:
        _keep_exception(context)
    c("PyGILState_Release", gil)
    return status


def call_python(context: int, function: int, numbers: int, count: int) -> int:
    """Call an object with some floats. The float that it gives takes the place of the first."""
    gil = c("PyGILState_Ensure")
    args = c("PyTuple_New", count)
    is_whole = args != 0
    for index in range(count):
        number = c("PyFloat_FromDouble", reals(numbers)[index]) if is_whole else 0
        is_whole = number != 0
        if is_whole:
            c("PyTuple_SetItem", args, index, number)
    result = c("PyObject_CallObject", function, args) if is_whole else 0
    number = c("PyNumber_Float", result) if result else 0
    if number:
        words(numbers)[0] = words(number)[cpython.FLOAT_VALUE]
    else:
        _keep_exception(context)
    c("Py_DecRef", number)
    c("Py_DecRef", result)
    c("Py_DecRef", args)
    c("PyGILState_Release", gil)
    return heap.DONE if number else heap.RAISED


def _keep_exception(context: int) -> None:
    if not words(context)[heap.MAY_RAISE]:  # A C caller cannot receive it, so it is printed.
        c("PyErr_WriteUnraisable", 0)
        return
    found = on_stack(3)
    c("PyErr_Fetch", found, found + 8, found + 16)
    c("PyErr_NormalizeException", found, found + 8, found + 16)
    exception, traceback = words(found)[1], words(found)[2]
    if traceback:
        c("PyException_SetTraceback", exception, traceback)
    c("Py_DecRef", words(found)[0])
    c("Py_DecRef", traceback)
    words(context)[heap.EXCEPTION] = exception
