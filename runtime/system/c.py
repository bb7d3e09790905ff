"""The prototypes of the C functions that machine code calls, as a header would give them.

To its caller every pointer and integer is a word. A call converts each to the type that its prototype has.
"""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import DOUBLE, INT64, f64, i64
from satgrad.runtime.system.raw import instruction

_POINTER, _INT, _LONG = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(8 * ctypes.sizeof(ctypes.c_long))
_TYPES = {"void": ir.VoidType(), "double": DOUBLE, "int": _INT, "long": _LONG, "long long": INT64, "size_t": INT64}
_TYPES |= {"pthread_t": INT64, "pthread_key_t": _LONG if sys.platform == "darwin" else _INT}


def _type(text: str) -> Any:
    return _POINTER if text.endswith("*") else _TYPES[text.strip()]


def _prototype(declaration: str) -> Callable[..., Any]:
    result, name, listed = re.findall(r"(.+?)(\w+)\((.*)\)", declaration)[0]
    result, parameters = _type(result), [_type(parameter) for parameter in listed.split(", ") if parameter]

    def emit(code: Any, *args: Any) -> Any:
        pairs = zip(args, parameters, strict=True)
        given = [code.inttoptr(x, kind) if kind is _POINTER else code.trunc(x, kind) for x, kind in pairs]
        value = call(code, name, result, *given)
        if result is _POINTER:
            return code.ptrtoint(value, INT64)
        return INT64(0) if result is _TYPES["void"] else value if result is DOUBLE else code.sext(value, INT64)

    returns, *takes = (f64 if kind is DOUBLE else i64 for kind in (result, *parameters))
    return instruction(returns(*takes), emit)


# ---- Python, on every platform

Py_DecRef = _prototype("void Py_DecRef(PyObject *)")
Py_IncRef = _prototype("void Py_IncRef(PyObject *)")
PyBool_FromLong = _prototype("PyObject *PyBool_FromLong(long)")
PyBytes_FromStringAndSize = _prototype("PyObject *PyBytes_FromStringAndSize(char *, size_t)")
PyCapsule_GetPointer = _prototype("void *PyCapsule_GetPointer(PyObject *, char *)")
PyCapsule_New = _prototype("PyObject *PyCapsule_New(void *, char *, void *)")
PyErr_CheckSignals = _prototype("int PyErr_CheckSignals()")
PyErr_Clear = _prototype("void PyErr_Clear()")
PyErr_Fetch = _prototype("void PyErr_Fetch(PyObject **, PyObject **, PyObject **)")
PyErr_NormalizeException = _prototype("void PyErr_NormalizeException(PyObject **, PyObject **, PyObject **)")
PyErr_Occurred = _prototype("PyObject *PyErr_Occurred()")
PyErr_Restore = _prototype("void PyErr_Restore(PyObject *, PyObject *, PyObject *)")
PyErr_WriteUnraisable = _prototype("void PyErr_WriteUnraisable(PyObject *)")
PyEval_RestoreThread = _prototype("void PyEval_RestoreThread(PyThreadState *)")
PyEval_SaveThread = _prototype("PyThreadState *PyEval_SaveThread()")
PyException_GetTraceback = _prototype("PyObject *PyException_GetTraceback(PyObject *)")
PyException_SetTraceback = _prototype("int PyException_SetTraceback(PyObject *, PyObject *)")
PyFloat_AsDouble = _prototype("double PyFloat_AsDouble(PyObject *)")
PyFloat_FromDouble = _prototype("PyObject *PyFloat_FromDouble(double)")
PyGILState_Ensure = _prototype("int PyGILState_Ensure()")
PyGILState_Release = _prototype("void PyGILState_Release(int)")
PyImport_ImportModule = _prototype("PyObject *PyImport_ImportModule(char *)")
PyLong_AsLongLong = _prototype("long long PyLong_AsLongLong(PyObject *)")
PyLong_FromLongLong = _prototype("PyObject *PyLong_FromLongLong(long long)")
PyObject_GetAttrString = _prototype("PyObject *PyObject_GetAttrString(PyObject *, char *)")
PyObject_IsTrue = _prototype("int PyObject_IsTrue(PyObject *)")
PyObject_Type = _prototype("PyObject *PyObject_Type(PyObject *)")
PyTuple_New = _prototype("PyObject *PyTuple_New(size_t)")
PyTuple_SetItem = _prototype("int PyTuple_SetItem(PyObject *, size_t, PyObject *)")
PyTime_MonotonicRaw = _prototype("int PyTime_MonotonicRaw(PyTime_t *)")  # From Python 3.13.
PyTime_GetMonotonicClock = _prototype("long long _PyTime_GetMonotonicClock()")  # Before it.

# ---- NumPy

PyArray_NewFromDescr = _prototype(
    "PyObject *PyArray_NewFromDescr(PyTypeObject *, PyArray_Descr *, int, size_t *, size_t *, void *, int, PyObject *)"
)
PyArray_SetBaseObject = _prototype("int PyArray_SetBaseObject(PyArrayObject *, PyObject *)")

# ---- POSIX

atol = _prototype("long atol(char *)")
calloc = _prototype("void *calloc(size_t, size_t)")
clock_gettime = _prototype("int clock_gettime(int, struct timespec *)")
free = _prototype("void free(void *)")
getenv = _prototype("char *getenv(char *)")
madvise = _prototype("int madvise(void *, size_t, int)")
malloc = _prototype("void *malloc(size_t)")
memmove = _prototype("void *memmove(void *, void *, size_t)")
pthread_attr_destroy = _prototype("int pthread_attr_destroy(pthread_attr_t *)")
pthread_attr_getstack = _prototype("int pthread_attr_getstack(pthread_attr_t *, void **, size_t *)")
pthread_attr_init = _prototype("int pthread_attr_init(pthread_attr_t *)")
pthread_attr_setstacksize = _prototype("int pthread_attr_setstacksize(pthread_attr_t *, size_t)")
pthread_cond_destroy = _prototype("int pthread_cond_destroy(pthread_cond_t *)")
pthread_cond_init = _prototype("int pthread_cond_init(pthread_cond_t *, pthread_condattr_t *)")
pthread_cond_signal = _prototype("int pthread_cond_signal(pthread_cond_t *)")
pthread_cond_timedwait = _prototype(
    "int pthread_cond_timedwait(pthread_cond_t *, pthread_mutex_t *, struct timespec *)"
)
pthread_create = _prototype("int pthread_create(pthread_t *, pthread_attr_t *, void *, void *)")
pthread_getspecific = _prototype("void *pthread_getspecific(pthread_key_t)")
pthread_join = _prototype("int pthread_join(pthread_t, void **)")
pthread_key_create = _prototype("int pthread_key_create(pthread_key_t *, void *)")
pthread_mutex_destroy = _prototype("int pthread_mutex_destroy(pthread_mutex_t *)")
pthread_mutex_init = _prototype("int pthread_mutex_init(pthread_mutex_t *, pthread_mutexattr_t *)")
pthread_mutex_lock = _prototype("int pthread_mutex_lock(pthread_mutex_t *)")
pthread_mutex_unlock = _prototype("int pthread_mutex_unlock(pthread_mutex_t *)")
pthread_self = _prototype("pthread_t pthread_self()")
pthread_setspecific = _prototype("int pthread_setspecific(pthread_key_t, void *)")
sysconf = _prototype("long sysconf(int)")

# ---- Linux

pthread_getattr_np = _prototype("int pthread_getattr_np(pthread_t, pthread_attr_t *)")
sched_cpucount = _prototype("int __sched_cpucount(size_t, cpu_set_t *)")
sched_getaffinity = _prototype("int sched_getaffinity(int, size_t, cpu_set_t *)")

# ---- macOS

pthread_get_stackaddr_np = _prototype("void *pthread_get_stackaddr_np(pthread_t)")
pthread_get_stacksize_np = _prototype("size_t pthread_get_stacksize_np(pthread_t)")
