"""Calling the kernel that `lowering/module.py` wrote.

A `Kernel` holds source, and makes machine code for each layout of arguments that it meets. A call goes straight to the
function that served last, which tests its arguments itself. Only a mismatch or a failure comes back to Python, which
then compiles or raises.
"""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from satgrad.runtime.compiling import compiling, is_disabled
from satgrad.runtime.llvm.entry import Leaf
from satgrad.runtime.machine_code import MachineCode, layout_of, leaf_of
from satgrad.runtime.system import cpython, heap
from satgrad.terms.support import progress
from satgrad.terms.support.errors import Fault, Position
from satgrad.terms.support.internal_errors import contained

_INTERRUPTED = "This interrupted compiled code."
Fallback = Callable[[], "Kernel"] | None


class Kernel:
    """`function(*arguments)` gives the leaves of the result, or else bytes for `recover`."""

    def __init__(
        self, source: str, faults: Sequence[Fault], safe: Fallback = None, position: Position | None = None
    ) -> None:
        """If this kernel is speculative, `safe()` takes over after a fault that is not listed: Note [Speculation]."""
        self.source, self._faults, self._safe, self._position = source, faults, safe, position
        self._code: dict[tuple[Leaf, ...], MachineCode] = {}
        self._functions: dict[object, Any] = {}
        self.is_compiled = not is_disabled()
        self.function: Any = (lambda *_: b"") if self.is_compiled else _uncompiled(source)

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self.function(*arguments)
        return results if type(results) is tuple else self.recover(results, arguments)

    def recover(self, failure: Any, arguments: Sequence[Any]) -> Sequence[Any]:
        """Raise what went wrong, or run again if the function was one for other kinds of arguments."""
        if not failure:
            leaves = tuple(map(leaf_of, arguments))
            key = leaves, *(layout_of(x) for x in arguments)
            if key not in self._functions:
                self._functions[key] = self.machine_code(leaves).function(arguments)
            function = self.function = self._functions[key]
            if type(failure := function(*arguments)) is tuple:
                return failure
        if not failure:
            raise OverflowError("Python int too large to convert to C long")
        frame = np.frombuffer(failure, np.int64)
        site = frame[heap.CONTEXT_WORDS :].view(np.float64)[0]
        if self._safe and frame[heap.STATUS] == heap.FAILED and site == len(self._faults):
            return self._safe()(arguments)
        raise self.error(failure)

    def error(self, failure: Any) -> BaseException:
        """What to raise, given the context and the fault of a call that failed. Ask only once for each."""
        frame = np.frombuffer(failure, np.int64)
        if frame[heap.STATUS] in (heap.RAISED, heap.INTERRUPTED):
            exception: BaseException = ctypes.cast(int(frame[heap.EXCEPTION]), ctypes.py_object).value
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(exception))  # The frame's reference passes to Python.
            if frame[heap.STATUS] == heap.INTERRUPTED:
                exception.add_note(_INTERRUPTED)
            return exception
        if frame[heap.STATUS] == heap.TOO_DEEP:
            message = "compiled code has filled this thread's stack; see `threading.stack_size`"
            return Fault(RecursionError, ((message,),), self._position).build(())
        if frame[heap.STATUS] == heap.NO_MEMORY:
            size = int(frame[heap.REFUSED_BYTES])
            message = f"unable to allocate {f'{size:,} bytes' if size > 0 else 'so much'} for an array"
            return Fault(MemoryError, ((message,),), self._position).build(())
        site, *numbers = frame[heap.CONTEXT_WORDS :].view(np.float64).tolist()
        return self._faults[int(site)].build(numbers)

    @compiling()
    @progress.stage("making machine code")
    def machine_code(self, leaves: tuple[Leaf, ...]) -> MachineCode:
        if leaves not in self._code:
            with contained(lambda: None, lambda: "the kernel that `.inspect(*args).source` shows"):
                self._code[leaves] = MachineCode(self.source, leaves)
        return self._code[leaves]

    @property
    def allocations(self) -> int:
        """How many arrays the last call took from the heap."""
        return int(self.function.__self__[cpython.ALLOCATIONS])


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal's handler raised it while a kernel ran."""
    return _INTERRUPTED in getattr(error, "__notes__", ())


class _PlainPython(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Call(ast.Name("float", ast.Load()), [node], []) if isinstance(node.value, float) else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = []
        return self.generic_visit(node)


def _uncompiled(source: str) -> Callable[..., Any]:
    """Under NUMBA_DISABLE_JIT the source runs as Python, on NumPy's floats, which never raise."""
    module: dict[str, Any] = {"float": np.float64}
    tree = ast.fix_missing_locations(_PlainPython().visit(ast.parse(source)))
    exec(compile(tree, "<satgrad kernel>", "exec"), module)

    def run(*arguments: Any) -> Any:
        fault, *tapes = module["workspace"]()
        given = (np.float64(x) if isinstance(x, float) else x for x in arguments)
        with np.errstate(all="ignore"):
            results = module["kernel"](*given, fault, *tapes)
        if results is None:
            context = np.zeros(heap.CONTEXT_WORDS, np.int64)
            context[heap.STATUS] = heap.FAILED
            return context.tobytes() + fault.tobytes()
        return tuple(x.item() if isinstance(x, np.generic) else x for x in results[: len(results) - len(tapes)])

    return run
