"""The instructions that start the threads of a loop, whose body `text/outlining.py` has made a function."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Sequence
from typing import Any

from satgrad.runtime.ir.marks import INT64
from satgrad.runtime.ir.values import POINTER, Array, Definition, Value, parts, type_of
from satgrad.runtime.llvm.code import NeverReturns
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.system import frames, threads
from satgrad.runtime.system.raw import instruction
from satgrad.runtime.text.outlining import outline_chunks


def outline(kernel: ast.FunctionDef, namespace: dict[str, Any]) -> None:
    """Replace a kernel's threaded loops in place, and add their functions to its namespace."""

    def launch(function: ast.FunctionDef, count: ast.expr, shared: Sequence[str]) -> ast.stmt:
        namespace[function.name] = Definition(function, namespace, is_kernel=True)
        args = [ast.Name(function.name), count, *map(ast.Name, ("fault", *shared))]
        return ast.Expr(ast.Call(ast.Name("on_threads"), args, []))

    if "on_threads" in namespace:
        namespace["on_threads"] = instruction(None, _emit_launch)
        outline_chunks(kernel, launch)


def _internal(code: Memory, name: str, parameters: list[Any]) -> Memory:
    other: Memory = code.module.function(code.module.get_unique_name(name), parameters)
    other.function.linkage = "internal"
    other.function.attributes.add("noinline")  # What it tells LLVM about overlap holds only within one run of it.
    return other


def _emit_launch(code: Memory, chunk: Definition, count: Value, fault: Array, *shared: Value) -> None:
    given = fault.shape, shared
    code.write(arguments := code.words(len(parts(given))), given)

    work = _internal(code, "work", [POINTER, POINTER, INT64])
    context, address, number = work.function.args
    shape, received = work.read(address, type_of(given))
    own_fault = Array(fault.dtype, work.word(context, frames.CONTEXT_WORDS), shape)
    with contextlib.suppress(NeverReturns):
        code.module.invoke(work, chunk, (number, own_fault, *received))
        work.ret(INT64(frames.DONE))

    start = _internal(code, "start", [INT64])
    start.ret(code.module.invoke(start, threads.serve, start.function.args))

    addresses = (code.ptrtoint(x, INT64) for x in (code.context, start.function, work.function, arguments))
    status = code.module.invoke(code, threads.launch, (*addresses, *fault.shape, count))
    code.propagate(status)
