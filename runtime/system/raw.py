"""Memory by its address, and the C library. Only machine code can use these.

These let `heap.py`, `threads.py` and their neighbours be written in Python, as one would write them in C. Every address
and every argument of a C function is a 64-bit integer, called a word.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from satgrad.runtime.ir.marks import INT64, call, lowered
from satgrad.runtime.ir.values import BYTE, NULL, POINTER, Array


def _instruction(emit: Callable[..., Any]) -> Callable[..., Any]:
    def in_python(*_: Any) -> Any:
        raise NotImplementedError("this has a meaning only in machine code")

    return lowered(None, emit)(in_python)


def _at(dtype: type) -> Callable[..., Any]:
    nothing = Array(np.dtype(dtype), NULL, (INT64(0),))  # A view of this is never freed.
    return _instruction(lambda code, at: dataclasses.replace(nothing, data=code.inttoptr(at, POINTER), base=nothing))


def _static(code: Any, name: str, count: Any) -> Any:
    if name not in code.module.globals:
        room = ir.GlobalVariable(code.module, ir.ArrayType(INT64, count.constant), name)
        room.linkage, room.initializer = "internal", ir.Constant(room.value_type, None)
    return code.ptrtoint(code.module.globals[name], INT64)


def _text(code: Any, text: str) -> Any:
    data = bytearray(f"{text}\0".encode())
    room = ir.GlobalVariable(code.module, ir.ArrayType(BYTE, len(data)), code.module.get_unique_name("text"))
    room.linkage, room.global_constant, room.initializer = "internal", True, ir.Constant(room.value_type, data)
    return code.ptrtoint(room, INT64)


def _atomically(operation: str, code: Any, address: Any, word: Any) -> Any:
    return code.atomic_rmw(operation, code.inttoptr(address, POINTER), word, "acq_rel")


def _call_at(code: Any, address: Any, *args: Any) -> Any:
    return code.call(code.inttoptr(address, ir.FunctionType(INT64, [arg.type for arg in args]).as_pointer()), args)


words, half_words, reals = _at(np.int64), _at(np.int32), _at(np.float64)  # The array at an address.
on_stack = _instruction(lambda code, count: code.ptrtoint(code.alloca(INT64, count), INT64))  # So many words.
static = _instruction(_static)  # So many words under a name, at first zero.
text = _instruction(_text)  # The address of a C string.
exchange, fetch_add = (_instruction(functools.partial(_atomically, operation)) for operation in ("xchg", "add"))
c = _instruction(lambda code, name, *args: call(code, name, INT64, *args))  # A C function, by name.
c_at = _instruction(_call_at)
