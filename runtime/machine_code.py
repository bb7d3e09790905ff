"""The direct route's machine code for one kind of arguments: made or found in the cache, and wrapped for Python.

To Python the kernel is a built-in function. Its C code is always `cpython.enter`, and its `self` is a plan: a table
that says how to unpack this kernel's arguments and to build its results. So no wrapper is compiled for each kernel.
"""

from __future__ import annotations

import ctypes
import functools
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.runtime.cache import cached
from satgrad.runtime.leaves import Leaf, form_of
from satgrad.runtime.llvm import linker
from satgrad.runtime.llvm.entry import kernel_module, support_module
from satgrad.runtime.system import cpython, frames, heap, interpreter, stack
from satgrad.terms.support.forks import at_fork

_MOST_TO_OPTIMISE = 10_000  # Instructions of a kernel that is seldom run. So many take LLVM several seconds.
_SUPPORT = (
    *(heap.allocate, heap.release, heap.release_all, stack.prepare, stack.check_stack, interpreter.poll),
    *(cpython.set_main_thread, cpython.enter, cpython.destroy),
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
        ctypes.CFUNCTYPE(None)(self.address(stack.prepare))()
        set_main_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address(cpython.set_main_thread))
        set_main_thread(threading.main_thread().ident)
        at_fork(after_in_child=lambda: set_main_thread(threading.get_ident()))
        self._name = ctypes.create_string_buffer(b"kernel")
        # A `PyMethodDef`.
        self.method = np.array([ctypes.addressof(self._name), self.address(cpython.enter), _METH_FASTCALL, 0])
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def address(self, function: Any) -> int:
        return int(self.addresses[heap.symbol(function)])


@functools.cache
def support() -> _Support:
    return _Support()


class _Plan(np.ndarray[Any, Any]):
    """See `runtime/system/cpython.py`."""

    referents: Any  # The objects whose addresses it holds.


class MachineCode:
    def __init__(self, source: str, arguments: Sequence[Leaf], is_seldom_run: bool = False) -> None:
        def make() -> tuple[bytes, Any]:
            module, fault_words, results = kernel_module(source, arguments)
            size = sum(len(block.instructions) for function in module.functions for block in function.blocks)
            code, needed = linker.object_file(module, 0 if is_seldom_run and size > _MOST_TO_OPTIMISE else 3)
            return code, (needed, fault_words, results)

        code, (needed, fault_words, results) = _load(f"{arguments} {is_seldom_run}\n{source}", make)
        self._library = linker.load(code, needed, support().addresses, ["entry"])
        self.entry: int = self._library["entry"]
        self.arguments, self.results = arguments, [Leaf(*result) for result in results]
        self.start = frames.CONTEXT_WORDS + fault_words  # Where the arguments are in the frame.
        self.frame_words = self.start + sum(leaf.words for leaf in (*self.arguments, *self.results))

    def function(self, examples: Sequence[Any]) -> Any:
        """`cpython.enter`, for arguments of the very classes and dtypes of these."""
        words = [self.entry, support().address(cpython.destroy), len(examples), len(self.results)]
        words += self.start, self.frame_words, 0
        forms = [(type(x), getattr(x, "dtype", None), form_of(x)[3]) for x in examples]
        forms += [(np.ndarray, np.dtype(leaf.dtype), 0) for leaf in self.results]
        for leaf, (cls, dtype, layout) in zip((*self.arguments, *self.results), forms, strict=True):
            array_kind = cpython.DENSE if leaf.is_dense else cpython.STRIDED
            kind = cpython.MAYBE_ARGUMENT if leaf.may_be_argument else array_kind
            words += kind if leaf.rank else _NUMBER_KINDS[leaf.dtype], id(cls), id(dtype), layout, leaf.rank, leaf.words
        plan = np.array(words).view(_Plan)
        plan.referents = forms, self._library
        return _new_function(support().method.ctypes.data, plan, None)
