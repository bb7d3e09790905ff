"""Between Python's objects and a kernel's frame, for any kernel. These functions run only as machine code.

A plan is an array of words that describes one kernel: a head, and then a row for each argument and each result.
"""

from __future__ import annotations

from typing import Any

from satgrad.runtime.system import c, frames, heap
from satgrad.runtime.system.raw import call_at, half_words, on_stack, reals, static, words

# The head of a plan.
ENTRY, DESTRUCTOR, ARGUMENTS, RESULTS, START, FRAME_WORDS, LAST_ALLOCATIONS, HEAD_WORDS = range(8)
# A row. DTYPE is the address of one.
KIND, CLASS, DTYPE, LAYOUT, RANK, WORDS, ROW_WORDS = range(7)
REAL, INTEGER, TRUTH, DENSE, STRIDED, MAYBE_ARGUMENT = range(6)  # The kinds.

# The words of Python's objects, of NumPy's arrays and of its dtypes, which `layout.py` checks.
TYPE, FLOAT_VALUE = 1, 2
DATA, NDIM, SHAPE, STRIDES, DESCR, FLAGS = 2, 3, 4, 5, 7, 8
CODES = 3  # A dtype's kind, character, byte order and number.
LAYOUT_FLAGS, _WRITEABLE = 0x101, 0x400  # The first says C-contiguous and aligned.


def set_main_thread(thread: int) -> None:
    words(static("main thread", 1))[0] = thread


def enter(plan_object: int, args: int, count: int) -> Any:
    """Call a kernel, and give the tuple of its results.

    A failure gives the start of the frame as bytes. Arguments that do not fit the plan give empty bytes.
    """
    address = words(plan_object)[DATA]
    plan = words(address)
    frame, row = on_stack(plan[FRAME_WORDS]), address + 8 * HEAD_WORDS
    place = frame + 8 * plan[START]
    if count != plan[ARGUMENTS]:
        return c.PyBytes_FromStringAndSize(frame, 0)
    for index in range(count):
        if not _unpack(words(args)[index], row, place):
            return c.PyBytes_FromStringAndSize(frame, 0)
        place, row = place + 8 * words(row)[WORDS], row + 8 * ROW_WORDS
    for index in range(frames.CONTEXT_WORDS):
        words(frame)[index] = 0
    # Python runs its signal handlers only on its main thread.
    words(frame)[frames.HEARS_SIGNALS] = c.pthread_self() == words(static("main thread", 1))[0]

    thread = c.PyEval_SaveThread()
    status = call_at(plan[ENTRY], frame)
    c.PyEval_RestoreThread(thread)
    words(frame)[frames.STATUS], plan[LAST_ALLOCATIONS] = status, words(frame)[frames.ALLOCATIONS]
    if status == frames.DONE:
        outcome = _results(address, row, place, args)
    else:
        outcome = c.PyBytes_FromStringAndSize(frame, 8 * plan[START])
    heap.release_all(frame)
    return outcome


def _unpack(obj: int, address: int, place: int) -> bool:
    row, fields, parts = words(address), words(obj), words(place)
    kind, rank = row[KIND], row[RANK]
    if fields[TYPE] != row[CLASS]:
        return False
    if kind == REAL:
        parts[0] = fields[FLOAT_VALUE]
    elif kind == TRUTH:
        parts[0] = c.PyObject_IsTrue(obj)
    elif kind == INTEGER:
        parts[0] = c.PyLong_AsLongLong(obj)
        if parts[0] == -1 and c.PyErr_Occurred():
            c.PyErr_Clear()
            return False
    else:
        if half_words(obj)[2 * NDIM] != rank or words(fields[DESCR])[CODES] != words(row[DTYPE])[CODES]:
            return False
        if fields[FLAGS] & LAYOUT_FLAGS != row[LAYOUT]:
            return False
        parts[0] = fields[DATA]
        for axis in range(rank):
            parts[1 + axis] = words(fields[SHAPE])[axis]
            if kind == STRIDED:
                parts[1 + rank + axis] = words(fields[STRIDES])[axis]
    return True


def _results(address: int, row: int, place: int, args: int) -> Any:
    plan = words(address)
    results = c.PyTuple_New(plan[RESULTS])
    for index in range(plan[RESULTS] if results else 0):
        kind, word = words(row)[KIND], words(place)[0]
        if kind == REAL:
            result = c.PyFloat_FromDouble(reals(place)[0])
        elif kind < DENSE:
            result = c.PyLong_FromLongLong(word) if kind == INTEGER else c.PyBool_FromLong(word)
        else:
            result = _argument(address, row, place, args) if kind == MAYBE_ARGUMENT else 0
            result = result or _new_array(row, place, plan[DESTRUCTOR])
        if not result:
            c.Py_DecRef(results)
            return 0
        c.PyTuple_SetItem(results, index, result)
        place, row = place + 8 * words(row)[WORDS], row + 8 * ROW_WORDS
    return results


def _argument(plan: int, row: int, place: int, args: int) -> Any:
    """The argument that a result is, if any."""
    rank, parts = words(row)[RANK], words(place)
    for index in range(words(plan)[ARGUMENTS]):
        obj = words(args)[index]
        if words(plan)[HEAD_WORDS + index * ROW_WORDS + RANK] == rank and words(obj)[DATA] == parts[0]:
            is_same = True
            for axis in range(rank):
                is_same &= words(words(obj)[SHAPE])[axis] == parts[1 + axis]
            if is_same:
                c.Py_IncRef(obj)
                return obj
    return 0


def _new_array(address: int, place: int, destructor: int) -> Any:
    """An array that owns a block, through a capsule. An empty one may have no block."""
    row, block = words(address), words(place)[0]
    c.Py_IncRef(row[DTYPE])
    array = c.PyArray_NewFromDescr(row[CLASS], row[DTYPE], row[RANK], place + 8, 0, block, block and _WRITEABLE, 0)
    if not (array and block):
        return array
    fields = words(heap.header(block))
    if fields[heap.OWNER]:
        c.Py_IncRef(fields[heap.OWNER])
    else:
        fields[heap.OWNER] = c.PyCapsule_New(block, 0, destructor)
        if not fields[heap.OWNER]:
            c.Py_DecRef(array)
            return 0
        heap.detach(block)
    c.PyArray_SetBaseObject(array, fields[heap.OWNER])
    return array


def destroy(capsule: int) -> None:
    heap.discard(c.PyCapsule_GetPointer(capsule, 0))
