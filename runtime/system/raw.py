"""Memory by its address. Only machine code can use these.

They let `heap.py`, `threads.py` and their neighbours be written in Python, as one would write them in C. Every address
is a 64-bit integer, called a word.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from satgrad.runtime.ir.instructions import call
from satgrad.runtime.ir.marks import DOUBLE, INT64, Kind, Signature, i64, lowered


def instruction(signature: Signature | None, emit: Callable[..., Any]) -> Callable[..., Any]:
    def in_python(*_: Any) -> Any:
        raise NotImplementedError("this has a meaning only in machine code")

    return lowered(signature, emit)(in_python)


def _at(name: str, element: Any) -> Callable[..., Any]:
    pointer = Kind(name, element.as_pointer(), is_pointer=True)
    return instruction(pointer(i64), lambda code, address: code.inttoptr(address, pointer.type))


def _static(code: Any, name: str, count: Any) -> Any:
    if name not in code.module.globals:
        room = ir.GlobalVariable(code.module, ir.ArrayType(INT64, count.constant), name)
        room.linkage, room.initializer = "internal", ir.Constant(room.value_type, None)
    return code.ptrtoint(code.module.globals[name], INT64)


def c_string(code: Any, text: str) -> Any:
    """The address of a constant string."""
    data = bytearray(f"{text}\0".encode())
    room = ir.GlobalVariable(code.module, ir.ArrayType(ir.IntType(8), len(data)), code.module.get_unique_name("text"))
    room.linkage, room.global_constant, room.initializer = "internal", True, ir.Constant(room.value_type, data)
    return code.ptrtoint(room, INT64)


def _atomically(operation: str, code: Any, address: Any, word: Any) -> Any:
    return code.atomic_rmw(operation, code.inttoptr(address, INT64.as_pointer()), word, "acq_rel")


def _call_at(code: Any, address: Any, *args: Any) -> Any:
    return code.call(code.inttoptr(address, ir.FunctionType(INT64, [arg.type for arg in args]).as_pointer()), args)


words, half_words, reals = _at("int64", INT64), _at("int32", ir.IntType(32)), _at("float64", DOUBLE)  # To be indexed.
data_address = instruction(i64(...), lambda code, array: code.ptrtoint(array, INT64))
on_stack = instruction(i64(i64), lambda code, count: code.ptrtoint(code.alloca(INT64, count), INT64))  # So many words.
exchange, fetch_add = (instruction(i64(i64, i64), functools.partial(_atomically, name)) for name in ("xchg", "add"))

# These serve only the direct route.
static = instruction(None, _static)  # So many words under a name, at first zero.
text = instruction(None, c_string)
# One of satgrad's own functions of words, by its address or by its symbol.
call_at = instruction(None, _call_at)
call_symbol = instruction(None, lambda code, symbol, *args: call(code, symbol, INT64, *args))
