"""Moving the body of each `for chunk in on_threads(count)` to a function that threads run: see Note [Chunks].

The variables that the body reads become the function's parameters, and the loop becomes a call of `threads.launch`:

    for chunk in on_threads(n):    ->    def chunk(chunk, fault, x): use(x, chunk)
        use(x, chunk)                    launch(chunk, n, fault, x)
"""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from satgrad.runtime.ir.marks import INT64, lowered
from satgrad.runtime.ir.values import POINTER, Array, Definition, Value, parts, type_of
from satgrad.runtime.llvm.code import NeverReturns
from satgrad.runtime.llvm.memory import Memory
from satgrad.runtime.llvm.pieces import names_in
from satgrad.runtime.system import heap, threads


class _Outliner(ast.NodeTransformer):
    def __init__(self, kernel: Definition) -> None:
        self.namespace = dict(kernel.namespace)
        self.variables = {*(parameter.arg for parameter in kernel.tree.args.args), *names_in(kernel.tree, ast.Store)}

    def visit_For(self, loop: ast.For) -> ast.AST:
        match loop:
            case ast.For(ast.Name(chunk), ast.Call(ast.Name("on_threads"), [count])):
                shared = sorted(self.variables.intersection(names_in(loop)) - {*names_in(loop, ast.Store), "fault"})
                (body,) = ast.parse(f"def chunk({', '.join([chunk, 'fault', *shared])}): return ()").body
                assert isinstance(body, ast.FunctionDef)
                body.body[:0], name = loop.body, f"chunk at {loop.lineno}"
                self.namespace[name] = Definition(body, self.namespace, is_kernel=True)
                args = [ast.Name(name), count, *map(ast.Name, ("fault", *shared))]
                call = ast.Expr(ast.Call(ast.Name("on_threads"), args, []))
                return ast.fix_missing_locations(ast.copy_location(call, loop))
        return self.generic_visit(loop)


def with_chunks_outlined(kernel: Definition) -> Definition:
    """The kernel with its threaded loops outlined. This changes the given tree in place."""
    if "on_threads" not in kernel.namespace:
        return kernel
    outliner = _Outliner(kernel)
    outliner.namespace["on_threads"] = _launch
    return Definition(outliner.visit(kernel.tree), outliner.namespace, is_kernel=True)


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
    own_fault = Array(fault.dtype, work.word(context, heap.CONTEXT_WORDS), shape)
    with contextlib.suppress(NeverReturns):
        code.module.invoke(work, chunk, (number, own_fault, *received))
        work.ret(INT64(heap.DONE))

    start = _internal(code, "start", [INT64])
    start.ret(code.module.invoke(start, threads.serve, start.function.args))

    addresses = (code.ptrtoint(x, INT64) for x in (code.context, start.function, work.function, arguments))
    status = code.module.invoke(code, threads.launch, (*addresses, *fault.shape, count))
    code.propagate(status)


@lowered(None, _emit_launch)
def _launch() -> None:
    """Stands for the loop."""
