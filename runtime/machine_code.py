"""A kernel's machine code for one kind of arguments: made or found in the cache, loaded, and wrapped for Python.

To Python the kernel is a built-in function. Its C code is always `cpython.enter`, and its `self` is a plan: a table
that says how to unpack this kernel's arguments and to build its results. So no wrapper is compiled for each kernel.
"""

from __future__ import annotations

import ctypes
import functools
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.runtime.cache import cached
from satgrad.runtime.llvm import linker
from satgrad.runtime.llvm.entry import Leaf, kernel_module, support_module
from satgrad.runtime.system import cpython, heap, interpreter
from satgrad.terms.support.errors import InternalError

_SUPPORT = (
    *(heap.allocate, heap.release, heap.release_all, heap.prepare, heap.check_stack, cpython.enter, cpython.destroy),
    *(interpreter.set_main_thread, interpreter.poll, interpreter.call_python),
)
_NUMBER_KINDS = {"float64": cpython.REAL, "int64": cpython.INTEGER, "bool": cpython.TRUTH}
_METH_FASTCALL = 0x80
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _load(description: str, make: Callable[[], tuple[bytes, Any]]) -> tuple[bytes, Any]:
    """An object file and some facts about it, from the cache if it has them."""

    def entry() -> bytes:
        code, facts = make()
        return json.dumps(facts).encode() + b"\n" + code

    facts, _, code = cached("code", f"{linker.target()} {description}", entry).partition(b"\n")
    return code, json.loads(facts)


class _Support:
    """What all kernels share. It is never unloaded: arrays that outlive their kernels need it."""

    def __init__(self) -> None:
        code, needed = _load("support", lambda: linker.object_file(support_module(_SUPPORT), effort=1))
        symbols = list(map(heap.symbol, _SUPPORT))
        self._library = linker.load(code, needed, {}, symbols)
        self.addresses = {symbol: self._library[symbol] for symbol in symbols}
        ctypes.CFUNCTYPE(None)(self.address(heap.prepare))()
        set_main_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address(interpreter.set_main_thread))
        set_main_thread(threading.main_thread().ident)
        os.register_at_fork(after_in_child=lambda: set_main_thread(threading.get_ident()))
        self._name = ctypes.create_string_buffer(b"kernel")
        # A `PyMethodDef`.
        self.method = np.array([ctypes.addressof(self._name), self.address(cpython.enter), _METH_FASTCALL, 0])
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def address(self, function: Any) -> int:
        return int(self.addresses[heap.symbol(function)])


@functools.cache
def support() -> _Support:
    return _Support()


def leaf_of(argument: Any) -> Leaf:
    if isinstance(argument, np.ndarray):
        name = argument.dtype.name if argument.dtype.isnative else argument.dtype.str
        leaf = Leaf(name, argument.ndim, argument.flags.c_contiguous and argument.flags.aligned)
    else:
        leaf = Leaf("int64" if type(argument) is int else np.result_type(argument).name)
    if leaf.dtype not in _NUMBER_KINDS:
        raise InternalError(f"a kernel was given {leaf.dtype} data")
    return leaf


def layout_of(argument: Any) -> tuple[type, str, int]:
    """The class, dtype and layout that a plan tests for."""
    if isinstance(argument, np.ndarray):
        return type(argument), argument.dtype.byteorder + argument.dtype.char, argument.flags.num & cpython.LAYOUT_FLAGS
    return type(argument), "", 0


class _Plan(np.ndarray[Any, Any]):
    """See `runtime/system/cpython.py`."""

    referents: Any  # The objects whose addresses it holds.


class MachineCode:
    def __init__(self, source: str, arguments: Sequence[Leaf]) -> None:
        def make() -> tuple[bytes, Any]:
            module, fault_words, results = kernel_module(source, arguments)
            code, needed = linker.object_file(module)
            return code, (needed, fault_words, results)

        code, (needed, fault_words, results) = _load(f"{arguments}\n{source}", make)
        self._library = linker.load(code, needed, support().addresses, ["entry"])
        self.entry: int = self._library["entry"]
        self.arguments, self.results = arguments, [Leaf(*result) for result in results]
        self.start = heap.CONTEXT_WORDS + fault_words  # Where the arguments are in the frame.
        self.frame_words = self.start + sum(leaf.words for leaf in (*self.arguments, *self.results))

    def function(self, examples: Sequence[Any]) -> Any:
        """`cpython.enter`, for arguments of the very classes and dtypes of these."""
        words = [self.entry, support().address(cpython.destroy), len(examples), len(self.results)]
        words += self.start, self.frame_words, 0
        forms = [(type(x), getattr(x, "dtype", None), layout_of(x)[2]) for x in examples]
        forms += [(np.ndarray, np.dtype(leaf.dtype), 0) for leaf in self.results]
        for leaf, (cls, dtype, layout) in zip((*self.arguments, *self.results), forms, strict=True):
            array_kind = cpython.DENSE if leaf.is_dense else cpython.STRIDED
            kind = cpython.MAYBE_ARGUMENT if leaf.may_be_argument else array_kind
            words += kind if leaf.rank else _NUMBER_KINDS[leaf.dtype], id(cls), id(dtype), layout, leaf.rank, leaf.words
        plan = np.array(words).view(_Plan)
        plan.referents = forms, self._library
        return _new_function(support().method.ctypes.data, plan, None)
