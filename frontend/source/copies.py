"""Functions that cloudpickle has sent to this process, as Dask, joblib and Ray do.

Note [Copied globals]. Each copy of a function comes with a new dict of the globals that it names. Were a copy known by
that dict, as other functions are, every task on a worker would be traced again and its data kept for ever.
So the globals of a copy count as its captures, and all its copies share one namespace, which holds only their names.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

CAPTURED = "globals that count as captures"


def is_copy(namespace: dict[str, Any]) -> bool:
    return "__package__" in namespace and "__spec__" not in namespace


def file_of(namespace: dict[str, Any]) -> str | None:
    """The file of a copy, whose code does not name one: where this process has its module, or where the sender had."""
    if not is_copy(namespace):
        return None
    with contextlib.suppress(ImportError, ValueError):
        module = namespace.get("__name__") or "__main__"
        if module != "__main__" and (spec := importlib.util.find_spec(module)) and spec.has_location:
            return spec.origin
    return namespace.get("__file__")


def namespace_of(function: FunctionType) -> dict[str, Any]:
    """The namespace that a function is known by."""
    own, code = function.__globals__, function.__code__
    if not is_copy(own):
        return own
    names = tuple(name for name in _global_names(code) if name in own)
    is_shadowed = not set(names).isdisjoint(code.co_varnames + code.co_cellvars + code.co_freevars)
    return own if is_shadowed else _shared(own.get("__name__"), own.get("__file__"), names)


@functools.cache
def _shared(module: str | None, file: str | None, names: tuple[str, ...]) -> dict[str, Any]:
    return {"__name__": module, "__file__": file, "__package__": None, CAPTURED: names}


@functools.cache
def _global_names(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.argval for step in _steps(code) if step.opname == "LOAD_GLOBAL"))


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)
