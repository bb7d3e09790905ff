"""A kernel as Numba compiles it, for one kind of arguments. It is used as `machine_code.MachineCode` is."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from satgrad.runtime.compiling import acquire_with, compiling, release_with
from satgrad.runtime.leaves import Leaf, form_of, leaf_of
from satgrad.runtime.numba import caching, guards, threads
from satgrad.runtime.numba.failures import attempt, fault_in
from satgrad.runtime.system import frames
from satgrad.runtime.text.outlining import outline_chunks
from satgrad.runtime.text.polling import add_polls
from satgrad.runtime.text.syntax import kernel_functions
from satgrad.terms.support.errors import UnsupportedError
from satgrad.terms.support.forks import at_fork
from satgrad.terms.support.internal_errors import contained

_LONGEST_TUPLE = 1000
_acquire, _release = (functools.partial(action, global_compiler_lock) for action in (acquire_with, release_with))
at_fork(before=_acquire, after_in_parent=_release, after_in_child=global_compiler_lock.release)


@contextlib.contextmanager
def compiling_in_numba() -> Iterator[None]:
    """Compile with Numba's lock too. Numba holds that while it has satgrad compile a function that its code calls."""
    _acquire()
    try:
        with compiling():
            yield
    finally:
        _release()


def _type(leaf: Leaf) -> Any:
    number = numba.from_dtype(np.dtype(leaf.dtype))
    return types.Array(number, leaf.rank, "C" if leaf.is_dense else "A") if leaf.rank else number


def _leaf(kind: Any) -> Leaf:
    if isinstance(kind, types.Array):
        return Leaf(kind.dtype.name, kind.ndim, kind.layout == "C")
    return Leaf(types.unliteral(kind).name)


def _aligned(argument: Any) -> Any:
    return argument.copy() if isinstance(argument, np.ndarray) and not argument.flags.aligned else argument


def _refuse_long_tuples(kernel: ast.FunctionDef) -> None:
    if any(isinstance(node, ast.Tuple) and len(node.elts) > _LONGEST_TUPLE for node in ast.walk(kernel)):
        cause = f"a kernel that Numba compiles cannot give more than {_LONGEST_TUPLE:,} numbers and arrays"
        raise UnsupportedError(cause, "keep the numbers in an array")


class NumbaCode:
    def __init__(self, source: str, arguments: Sequence[Leaf]) -> None:
        self.arguments, self._source = arguments, source
        self._loops: list[str] = []  # The names of the functions that run on threads.
        self._workers: dict[object, Callable[..., Any]] = {}
        self._module = self._defined(source)
        fault, *self.tapes = self._module["workspace"]()  # The tapes are empty, so calls can share them.
        self.kernel = self._module["kernel"]
        self.blank_frame = np.concatenate([np.zeros(frames.CONTEXT_WORDS, np.int64), fault.view(np.int64)])

        compiled = self._compiled("kernel", [*arguments, *map(leaf_of, (fault, *self.tapes))])
        self._entry, returns = compiled.entry_point, compiled.signature.return_type
        given = [] if returns == types.none else list(getattr(returns, "type", returns))  # It may be optional.
        self.results = list(map(_leaf, given[: len(given) - len(self.tapes)]))

    def _defined(self, source: str) -> dict[str, Any]:
        """The module's globals, with each function guarded and given to Numba."""
        module: dict[str, Any] = {"__name__": __name__, "numba": numba, **guards.FUNCTIONS}
        *routines, kernel = kernel_functions(source, module)
        _refuse_long_tuples(kernel)
        workers = []

        def launch(function: ast.FunctionDef, count: ast.expr, shared: Sequence[str]) -> ast.stmt:
            threads.as_worker(function)
            function.decorator_list = kernel.decorator_list
            workers.append(function)
            self._loops.append(function.name)
            return threads.launching(len(workers) - 1, count, shared)

        for function in (*routines, kernel):
            add_polls(function, module | dict.fromkeys(routine.name for routine in routines))
        outline_chunks(kernel, launch)
        module |= threads.functions(self._worker) if workers else {}
        functions: list[Any] = [*routines, *workers, kernel]
        for function in functions:
            guards.add_guards(function, is_routine=function in routines)
        # Numba makes a function's symbol from its name, and the symbols of two cached kernels must differ.
        tag = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:20]
        tree = ast.fix_missing_locations(ast.Module(functions, []))
        for node in ast.walk(tree):  # `compile` rejects a node that ends before it starts, as some new ones do.
            if isinstance(node, ast.stmt | ast.expr):
                node.end_lineno, node.col_offset, node.end_col_offset = node.lineno, 0, 0
        exec(compile(tree, "<satgrad kernel>", "exec"), module)
        for number, function in enumerate(functions):
            module[function.name].py_func.__qualname__ = f"kernel_{tag}_{number}"
        return module

    def _compiled(self, name: str, leaves: Sequence[Leaf]) -> Any:
        return caching.compiled(self._module[name], tuple(map(_type, leaves)), f"{name}\n{self._source}")

    def _worker(self, loop: int, arguments: Sequence[Any]) -> Callable[..., Any]:
        """The machine code that a loop's threads run. It is compiled when the loop is first long enough for them."""
        key = loop, tuple(map(leaf_of, arguments))
        if key not in self._workers:
            with compiling_in_numba(), contained(lambda: None, lambda: "a loop on threads under backend='numba'"):
                self._workers[key] = self._compiled(self._loops[loop], key[1]).entry_point
        return self._workers[key]

    def function(self, examples: Sequence[Any]) -> Callable[..., Any]:
        """A function that gives the tuple of the results, for arguments of the very forms of these.

        A failure gives the frame as bytes. Other arguments give empty bytes.
        """
        forms, are_aligned = list(map(form_of, examples)), all(_aligned(x) is x for x in examples)
        integers = [place for place, example in enumerate(examples) if type(example) is int]

        def run(*arguments: Any) -> Any:
            if list(map(form_of, arguments)) != forms or not all(-(2**63) <= arguments[k] < 2**63 for k in integers):
                return b""
            frame = self.blank_frame.copy()
            frame[frames.HEARS_SIGNALS] = threading.current_thread() is threading.main_thread()
            given = arguments if are_aligned else map(_aligned, arguments)
            results = attempt(self._entry, frame, (*given, fault_in(frame), *self.tapes))
            return frame.tobytes() if results is None else results[: len(self.results)]

        return run
