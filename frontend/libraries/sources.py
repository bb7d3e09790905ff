"""The Python source of NumPy and SciPy, which is traced where there is no handler and the prelude has no definition.

Such a function is traced as a user's is, except that it is no input of the kernel: nor are its defaults, captures and
globals, unless they can change. Where a library's private helper only chooses among array libraries, or is slow to
trace, the prelude `replaces` it.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from satgrad.frontend.core.library import Function, prelude_function
from satgrad.frontend.core.provenance import SOURCES, WRAPPERS, has_traced_source, is_fixed
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import UNBOUND, Bound, Closure, ClosureTag, Static, Value
from satgrad.frontend.datamodel import objects
from satgrad.frontend.source.definitions import definition_of
from satgrad.terms.hosts import module_of
from satgrad.terms.support.errors import Position, UnsupportedError

_REPLACED: dict[str, Callable[..., Any]] = {}
# Where those helpers are. SciPy moves them among these modules from one release to the next.
_HELPERS = "scipy._lib.", "scipy._external.", "scipy.stats._", "numpy.polynomial.polyutils"


def replaces(*names: str) -> Callable[[Function], Function]:
    """Let a function of the prelude stand for the libraries' private helpers that have these qualified names."""

    def register(function: Function) -> Function:
        _REPLACED.update(dict.fromkeys(names, function))
        return function

    return register


def source_of(tracer: Tracer, obj: Any) -> Value | None:
    """What to trace for a call of one of NumPy's or SciPy's functions or bound methods. None if it has no source."""
    if isinstance(obj, MethodType):
        return Bound((), (Static(obj.__func__), Static(obj.__self__))) if _is_readable(obj.__func__) else None
    function = inspect.unwrap(obj, stop=lambda f: not isinstance(f, WRAPPERS))
    if module_of(function).startswith(_HELPERS) and (own := _REPLACED.get(getattr(function, "__qualname__", ""))):
        return prelude_function(own)
    if not _is_readable(function):
        return None
    code, namespace = function.__code__, function.__globals__
    if code.co_name == "axis_nan_policy_wrapper":
        inner = vars(function)["__wrapped__"]
        names = Static(frozenset(inspect.signature(inner).parameters))
        return Bound((), (prelude_function(_REPLACED[code.co_name]), Static(inner), names))
    try:
        definition = definition_of(code, namespace)
    except UnsupportedError:
        return None
    captures = dict(zip(code.co_freevars, map(_contents, function.__closure__ or ()), strict=True))
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    parts = (_held(tracer, function, name, x) for name, x in (captures | defaults).items())
    return Closure(ClosureTag(definition, tuple(captures), tuple(defaults)), tuple(parts))


def is_in_library(position: Position | None) -> bool:
    folders = (folder for name in SOURCES for folder in getattr(sys.modules.get(name), "__path__", ()))
    return position is not None and position.file.startswith(tuple(folder + os.sep for folder in folders))


def _is_readable(function: Any) -> bool:
    return isinstance(function, FunctionType) and has_traced_source(function.__globals__)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _held(tracer: Tracer, function: FunctionType, name: str, obj: Any) -> Value:
    if obj is UNBOUND:
        return Static(UNBOUND.obj)
    return objects.constant(tracer, obj) if is_fixed(obj) else tracer.lookup({name: obj}, name, owner=function)
