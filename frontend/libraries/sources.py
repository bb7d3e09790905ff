"""The Python source of NumPy and SciPy, which is traced where there is no handler and the prelude has no definition.

Such a function is traced as a user's is, except that it is no input of the kernel: nor are its defaults, captures and
globals, unless they can change. Where a library's private helper only chooses among array libraries, or is slow to
trace, the prelude `replaces` it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from satgrad.frontend.core.library import Function, prelude_function
from satgrad.frontend.core.provenance import WRAPPERS, has_traced_source
from satgrad.frontend.core.tracer import Tracer
from satgrad.frontend.core.values import Bound, Static, Value
from satgrad.frontend.datamodel import objects
from satgrad.terms.hosts import module_of
from satgrad.terms.support.errors import UnsupportedError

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
    own = _REPLACED.get(getattr(function, "__qualname__", "")) if module_of(function).startswith(_HELPERS) else None
    if own and _covers(own, function):
        return prelude_function(own)
    if not _is_readable(function):
        return None
    code = function.__code__
    if code.co_name == "axis_nan_policy_wrapper":
        inner = vars(function)["__wrapped__"]
        names = Static(frozenset(inspect.signature(inner).parameters))
        return Bound((), (prelude_function(_REPLACED[code.co_name]), Static(inner), names))
    try:
        return objects.function_as_it_is(tracer, function)
    except UnsupportedError:  # Its source cannot be found.
        return None


def _covers(own: Callable[..., Any], original: Any) -> bool:
    """A helper that has gained a parameter in a later release is traced as it is."""
    ours, theirs = inspect.signature(own).parameters.values(), inspect.signature(original).parameters
    return len(theirs) <= len(ours) or any(p.kind is p.VAR_POSITIONAL for p in ours)


def _is_readable(function: Any) -> bool:
    return isinstance(function, FunctionType) and has_traced_source(function.__globals__)
