"""Instructions that `lowered` functions share. They need only llvmlite's builder, and so serve both back ends."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from satgrad.runtime.ir.marks import DOUBLE, INT64


def call(code: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an intrinsic of LLVM or a C function, whose parameters have the very types of these arguments."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return code.call(code.module.globals.get(name) or ir.Function(code.module, signature, name), args)


def hidden(code: Any, real: Any) -> Any:
    """Pass a number through empty assembly that LLVM cannot see into."""
    nothing = ir.InlineAsm(ir.FunctionType(INT64, [INT64]), "", "=r,0")
    return code.bitcast(code.call(nothing, [code.bitcast(real, INT64)]), DOUBLE)


def by_address(code: Any, value: Any) -> Any:
    """A pointer to a copy of a value. Its room on the stack is the same on each iteration of a loop."""
    with code.goto_entry_block():
        room = code.alloca(value.type)
    code.store(value, room)
    return room
