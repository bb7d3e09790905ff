"""Loading a generated module, and calling its kernel with a workspace."""

from __future__ import annotations

import ast
import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError

from satgrad.terms.errors import Fault, InternalError


class Kernel:
    def __init__(self, source: str, path: Path | None, faults: Sequence[Fault]) -> None:
        self._faults = faults
        module = ModuleType(path.stem if path else "satgrad_kernel")
        self.function = _uncompiled(source, module) if numba.config.DISABLE_JIT else _compiled(source, path, module)
        self.new_workspace = module.workspace
        self.tape_count = len(module.workspace()) - 1
        self._idle: list[tuple[Any, ...]] = []  # Calls that overlap never share a workspace.

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The leaves of the result, followed by whatever the kernel keeps for itself."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        try:
            results: Sequence[Any] | None = self.function(*arguments, *workspace)
        except NumbaError as error:
            raise InternalError("Numba rejected the generated kernel") from error
        if results is None:
            site, *numbers = workspace[0].tolist()
            raise self._faults[int(site)].build(numbers)
        self._idle.append((workspace[0], *results[-self.tape_count :]) if self.tape_count else workspace)
        return results


class CallingBack(Kernel):
    """A kernel that calls opaque Python functions. An exception cannot pass through it, so it waits."""

    failures = threading.local()

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        try:
            return super().__call__(arguments)
        finally:
            if failure := vars(self.failures).pop("first", None):
                raise failure from None


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A damaged entry or a full disk costs only a compilation."""

    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(*args)


def _compiled(source: str, path: Path | None, module: ModuleType) -> Callable[..., Any]:
    exec(compile(source, str(path or "<satgrad kernel>"), "exec"), module.__dict__)
    kernel: Any = module.kernel
    sys.modules[module.__name__] = module  # Numba finds a cached or a recursive function by its module's name.
    if path and not hasattr(module, "HAS_ROUTINES"):
        with contextlib.suppress(RuntimeError):  # It has nowhere to write.
            kernel._cache = _ForgivingCache(kernel.py_func)
    function: Callable[..., Any] = kernel
    return function


class _NumpyConstants(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Call(ast.Name("float", ast.Load()), [node], []) if isinstance(node.value, float) else node


def _uncompiled(source: str, module: ModuleType) -> Callable[..., Any]:
    """Under NUMBA_DISABLE_JIT the source runs as Python, on NumPy's floats, which never raise."""
    module.__dict__["float"] = np.float64
    tree = ast.fix_missing_locations(_NumpyConstants().visit(ast.parse(source)))
    exec(compile(tree, "<satgrad kernel>", "exec"), module.__dict__)

    def run(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            results = module.kernel(*(np.float64(x) if isinstance(x, float) else x for x in arguments))
        return results and tuple(x.item() if isinstance(x, np.generic) else x for x in results)

    return run
