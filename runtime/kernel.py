"""Calling the kernel that `lowering/module.py` wrote.

A `Kernel` holds source, and has its back end make machine code for each layout of arguments that it meets. A call goes
straight to the function that served last, which tests its arguments itself. Only a mismatch or a failure comes back
here, to be compiled or raised.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from satgrad.runtime.backends import NUMBA, default_backend
from satgrad.runtime.compiling import compiling, is_disabled
from satgrad.runtime.leaves import Leaf, form_of, leaf_of
from satgrad.runtime.library.callbacks import RAISED
from satgrad.runtime.library.lapack import BEYOND_32_BITS
from satgrad.runtime.machine_code import MachineCode
from satgrad.runtime.system import cpython, frames
from satgrad.runtime.system.interpreter import taken_back
from satgrad.terms.support import progress
from satgrad.terms.support.errors import CompileError, Fault, Position
from satgrad.terms.support.internal_errors import contained

if TYPE_CHECKING:
    from satgrad.runtime.numba.code import NumbaCode

_INTERRUPTED = "This interrupted compiled code."
_TOO_DEEP = "compiled code has filled this thread's stack; see `threading.stack_size`"
Fallback = Callable[[], "Kernel"] | None


class Kernel:
    """`function(*arguments)` gives the leaves of the result, or else bytes for `recover`."""

    def __init__(
        self,
        source: str,
        faults: Sequence[Fault],
        safe: Fallback = None,
        position: Position | None = None,
        backend: str | None = None,
        is_seldom_run: bool = False,
    ) -> None:
        """If this kernel is speculative, `safe()` takes over after a fault that is not listed: Note [Speculation]."""
        self.source, self._faults, self._safe, self._position = source, faults, safe, position
        self.backend, self._is_seldom_run = backend or default_backend(), is_seldom_run
        self._code: dict[tuple[Leaf, ...], MachineCode | NumbaCode] = {}
        self._functions: dict[object, Any] = {}
        self.is_compiled = not is_disabled()
        self.function: Any = (lambda *_: b"") if self.is_compiled else _uncompiled(source)

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self.function(*arguments)
        return results if type(results) is tuple else self.recover(results, arguments)

    def recover(self, failure: Any, arguments: Sequence[Any]) -> Sequence[Any]:
        """Raise what went wrong, or run again if the function was one for other kinds of arguments."""
        if not failure:
            if (key := tuple(map(form_of, arguments))) not in self._functions:
                self._functions[key] = self.machine_code(tuple(map(leaf_of, arguments))).function(arguments)
            function = self.function = self._functions[key]
            if type(failure := function(*arguments)) is tuple:
                return failure
        if not failure:
            raise OverflowError("Python int too large to convert to C long")
        frame = np.frombuffer(failure, np.int64)
        site = frame[frames.CONTEXT_WORDS :].view(np.float64)[0]
        if self._safe and frame[frames.STATUS] == frames.FAILED and site == len(self._faults):
            return self._safe()(arguments)
        raise self.error(failure)

    def error(self, failure: Any) -> BaseException:
        """What to raise, given the context and the fault of a call that failed. Ask only once for each."""
        frame = np.frombuffer(failure, np.int64)
        status, (site, *numbers) = frame[frames.STATUS], frame[frames.CONTEXT_WORDS :].view(np.float64).tolist()
        if status == frames.FAILED:
            return taken_back(int(numbers[0])) if site == RAISED else self._faults[int(site)].build(numbers)
        if status == frames.INTERRUPTED:
            exception = taken_back(int(frame[frames.EXCEPTION]))
            if not isinstance(exception, CompileError):  # Numba compiles a loop for threads when it first runs there.
                exception.add_note(_INTERRUPTED)
            return exception
        size = f"{frame[frames.REFUSED_BYTES]:,} bytes" if frame[frames.REFUSED_BYTES] > 0 else "the memory"
        kind, message = {
            frames.NO_MEMORY: (MemoryError, f"unable to allocate {size} for an array"),
            frames.TOO_DEEP: (RecursionError, _TOO_DEEP),
            frames.TOO_LARGE: (OverflowError, BEYOND_32_BITS),
        }[status]
        return Fault(kind, ((message,),), self._position).build(())

    def machine_code(self, leaves: tuple[Leaf, ...]) -> MachineCode | NumbaCode:
        make: Callable[[str, Sequence[Leaf]], MachineCode | NumbaCode]
        make = functools.partial(MachineCode, is_seldom_run=self._is_seldom_run)
        lock = compiling
        if self.backend == NUMBA:
            from satgrad.runtime.numba import code  # Numba is slow to import.

            make, lock = code.NumbaCode, code.compiling_in_numba
        with lock(), progress.stage("making machine code"):
            if leaves not in self._code:
                with contained(
                    lambda: self._position, lambda: f"the kernel that `.inspect(*args).source` shows, by {self.backend}"
                ):
                    self._code[leaves] = make(self.source, leaves)
            return self._code[leaves]

    @property
    def allocations(self) -> int:
        """How many arrays the last call took from the direct route's heap."""
        return int(self.function.__self__[cpython.LAST_ALLOCATIONS])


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
            context = np.zeros(frames.CONTEXT_WORDS, np.int64)
            context[frames.STATUS] = frames.FAILED
            return context.tobytes() + fault.tobytes()
        return tuple(x.item() if isinstance(x, np.generic) else x for x in results[: len(results) - len(tapes)])

    return run
